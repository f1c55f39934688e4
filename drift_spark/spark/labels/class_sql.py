"""Map the values of a label or prediction column to the model's classes, in SQL and in Python."""

import re
from collections.abc import Callable, Sequence

from pyspark.sql import types as T

from drift_spark.config.model import ModelConfig
from drift_spark.core.columns.class_names import (
    BOOLEAN_CLASSES,
    NEGATIVE_ALIASES,
    POSITIVE_ALIASES,
    WHOLE_NUMBER_PATTERN,
    find_positive_index,
    list_aliases,
    normalize_class,
)
from drift_spark.core.sql import build_in_list_sql, quote_literal
from drift_spark.spark.sources.expressions.value_sql import build_category_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup

UNKNOWN_CLASS = -1
"""The class index of a label or prediction that is none of the model's classes."""


def is_positive_prediction(value: str, model: ModelConfig) -> bool:
    """Return whether a category of the prediction column is the positive class."""
    positive_values, _ = list_binary_values(model, is_prediction=True)
    return normalize_class(value).lower() in positive_values


def build_class_indices(classes: Sequence[str]) -> dict[str, int]:
    """Map each normalized class name to its index. Named classes may also be given by index, as in Spark ML."""
    index_by_name = {normalize_class(name): index for index, name in enumerate(classes)}
    if any(_is_integer(name) for name in index_by_name):
        return index_by_name
    return index_by_name | {str(index): index for index in range(len(classes))}


def build_class_name_sql(schema_group: SchemaGroup, column_name: str) -> str:
    """Return SQL for a label or a prediction as text, normalized as by `normalize_class`."""
    text_sql = build_category_sql(schema_group, column_name)
    column = schema_group.find_field(column_name)
    if column is None or column.type_category == "number":
        return text_sql
    trimmed = f"trim({text_sql})"
    boolean_cases = " ".join(
        f"WHEN {quote_literal(word)} THEN {quote_literal(digit)}" for word, digit in BOOLEAN_CLASSES.items()
    )
    whole_number = f"regexp_replace({trimmed}, {quote_literal(WHOLE_NUMBER_PATTERN)}, {quote_literal('$1')})"
    return f"CASE lower({trimmed}) {boolean_cases} ELSE {whole_number} END"


def build_class_index_sql(class_name_sql: str, classes: Sequence[str]) -> str:
    """Return SQL for the index of `class_name_sql` in `classes`, or UNKNOWN_CLASS. Null stays null."""
    cases = " ".join(f"WHEN {quote_literal(name)} THEN {index}" for name, index in build_class_indices(classes).items())
    return f"IF({class_name_sql} IS NULL, NULL, CASE {class_name_sql} {cases} ELSE {UNKNOWN_CLASS} END)"


def build_binary_column_sql(
    schema_group: SchemaGroup, column_name: str | None, model: ModelConfig, is_prediction: bool = False
) -> str:
    """Return SQL for a binary label or prediction as 1, 0, UNKNOWN_CLASS or null. An empty label is null.

    An integer column is compared directly, because converting it to text would take longer than reading it.
    """
    if column_name is None:
        return "CAST(NULL AS INT)"
    column = schema_group.find_field(column_name)
    if column and column.type_category == "number" and isinstance(column.type, T.IntegralType):
        return build_binary_class_sql(column.sql, model, is_prediction, _build_integer_match_sql)
    class_name_sql = build_class_name_sql(schema_group, column_name)
    if not is_prediction:
        class_name_sql = f"nullif({class_name_sql}, '')"
    return build_binary_class_sql(class_name_sql, model, is_prediction)


def _build_text_match_sql(text_sql: str, values: Sequence[str]) -> str:
    return build_in_list_sql(f"lower({text_sql})", values)


def _build_integer_match_sql(integer_sql: str, values: Sequence[str]) -> str:
    integers = [value for value in values if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", value)]
    if not integers:
        return "false"
    return f"{integer_sql} IN ({', '.join(integers)})"


def build_binary_class_sql(
    value_sql: str,
    model: ModelConfig,
    is_prediction: bool = False,
    build_match_sql: Callable[[str, Sequence[str]], str] = _build_text_match_sql,
) -> str:
    """Return SQL that maps `value_sql` to 1 (positive), 0 (negative) or UNKNOWN_CLASS. Null stays null."""
    positive_values, negative_values = list_binary_values(model, is_prediction)
    is_positive = build_match_sql(value_sql, positive_values)
    is_negative = "true" if negative_values is None else build_match_sql(value_sql, negative_values)
    return (
        f"CASE WHEN {value_sql} IS NULL THEN NULL "
        f"WHEN {is_positive} THEN 1 WHEN {is_negative} THEN 0 ELSE {UNKNOWN_CLASS} END"
    )


def list_binary_values(model: ModelConfig, is_prediction: bool) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """Return the normalized values of the positive class and of the negative class. None means any other value."""
    positive_index = find_positive_index(model.classes or [], model.positive)
    if model.classes and positive_index is not None:
        aliases_by_class = [list_aliases(name) for name in model.classes]
        if not any(_contains_integer(aliases) for aliases in aliases_by_class):
            aliases_by_class = [(*aliases, str(index)) for index, aliases in enumerate(aliases_by_class)]
        return aliases_by_class[positive_index], aliases_by_class[1 - positive_index]
    if model.positive is None:
        return POSITIVE_ALIASES, NEGATIVE_ALIASES
    positive_aliases = list_aliases(model.positive)
    if is_prediction and not _contains_integer(positive_aliases):
        return (*positive_aliases, *POSITIVE_ALIASES), None  # A named class, such as fraud, may be predicted as 1.
    return positive_aliases, None


def _contains_integer(values: Sequence[str]) -> bool:
    return any(_is_integer(value) for value in values)


def _is_integer(text: str) -> bool:
    return text.lstrip("-").isdigit()
