"""Adds the columns that a source's `columns` defines in Spark SQL."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift_spark.core.errors import ConfigError
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.sources.expressions.row_filter import bind_expression_columns, filter_schema_groups
from drift_spark.spark.sources.expressions.sql_syntax import (
    ColumnReference,
    find_column_references,
    list_function_names,
    parse_sole_reference,
    replace_references,
)
from drift_spark.spark.sources.schema_groups import ContainerKey, SchemaGroup, SourceField
from drift_spark.spark.sources.source import Source

_GENERATOR_FUNCTION = re.compile(r"((pos|variant_)?explode|inline)(_outer)?|stack")
_INVALID_SQL_ERROR = re.compile(r"\[(PARSE_|UNRESOLVED_ROUTINE|MISSING_GROUP_BY|WRONG_NUM_ARGS)")
_MISSING_INPUT_ERROR = re.compile(
    r"\[(UNRESOLVED_COLUMN|UNRESOLVED_FIELD|FIELD_NOT_FOUND|INVALID_EXTRACT_BASE_FIELD_TYPE)"
)
_INTERNAL_ALIAS = re.compile(r", `_ds\w+`|`_ds\w+`, ")
"""A generated alias in the list of columns that a Spark error suggests."""


def add_derived_columns(source: Source, definitions: Mapping[str, str], where: str | None) -> Source:
    """Add `definitions`, which map column names to SQL, and then filter by `where`.

    Each definition may use the ones before it, and `where` may use them all. A schema group that lacks an expression's
    input lacks that column, as if the column itself had been dropped.
    """
    schema_groups = list(source.schema_groups)
    for name, expression in definitions.items():
        schema_groups = _add_column(schema_groups, name, expression.strip())
    if not where:
        return replace(source, schema_groups=schema_groups)
    reapply_filter = partial(filter_schema_groups, schema_groups, where) if source.text_format else None
    return replace(source, schema_groups=filter_schema_groups(schema_groups, where), reapply_filter=reapply_filter)


def describe_unresolved_columns(source: Source) -> list[str]:
    """Return an error message for each definition that cannot be computed on any schema group."""
    reasons = {}
    for schema_group in source.schema_groups:
        for name, reason in schema_group.unresolved_columns:
            if not source.find_field(name):
                reasons[name] = reason
    return [f"columns: {name!r} cannot be computed on {source.location}: {reason}" for name, reason in reasons.items()]


def _add_column(schema_groups: Sequence[SchemaGroup], name: str, expression: str) -> list[SchemaGroup]:
    """Add the column `name` to each schema group.

    An expression that only names a column or an element becomes a synonym: it keeps its values, and needs no Spark.
    """
    reference = parse_sole_reference(expression)
    fields = [group.find_field(reference.path) if reference else None for group in schema_groups]
    groups_to_compute = [group for group, field in zip(schema_groups, fields, strict=True) if not field]
    bindings = iter(bind_expression_columns(groups_to_compute, expression))

    result = []
    for schema_group, field in zip(schema_groups, fields, strict=True):
        if field:
            result.append(schema_group.with_synonym(name, field))
        else:
            bound_frame, bound_sql = next(bindings)
            result.append(_compute_column(schema_group, name, expression, bound_frame, bound_sql))
    return result


def _compute_column(
    schema_group: SchemaGroup, name: str, expression: str, bound_frame: DataFrame, bound_sql: str
) -> SchemaGroup:
    """Add `expression` as the column `name`. `bound_frame` and `bound_sql` come from `bind_expression_columns`."""
    input_fields = _find_input_fields(schema_group, expression)
    alias = schema_group.generate_alias()
    if any(map(_GENERATOR_FUNCTION.fullmatch, list_function_names(expression))):
        raise ConfigError(f"columns: {name!r} must give one value for each row")

    sql = replace_references(bound_sql, partial(_find_element_sql, schema_group))
    try:
        frame = bound_frame.select(*schema_group.frame.columns, F.expr(sql).alias(alias))
        frame.schema  # noqa: B018 - Spark Connect analyses lazily
    except AnalysisException as error:
        reason = _INTERNAL_ALIAS.sub("", format_exception_message(error))
        if _INVALID_SQL_ERROR.search(reason):
            raise ConfigError(f"columns: {name!r} is not valid here: {reason}") from None
        # Files from before a schema change may store the column itself, under this name.
        stored_field = schema_group.find_field(name)
        if stored_field and stored_field not in input_fields and _MISSING_INPUT_ERROR.search(reason):
            return schema_group
        unresolved_columns = (*schema_group.unresolved_columns, (name, reason))
        return replace(schema_group.without_column(name), unresolved_columns=unresolved_columns)

    keys: list[ContainerKey] = []
    for field in input_fields:
        keys.extend(field.keys)
    # A string that is derived from JSON, a map or a CSV cell may hold a number.
    is_text = schema_group.is_text or bool(keys)
    return replace(schema_group, frame=frame).with_column(name, alias, is_text=is_text, keys=tuple(keys))


def _find_input_fields(schema_group: SchemaGroup, expression: str) -> list[SourceField]:
    """Return the columns and the elements that `expression` references."""
    references = find_column_references(expression)
    names = [reference.path for reference in references]
    names += [reference.lookup_path for reference in references if reference.lookup_path]
    fields = [schema_group.find_field(name) for name in names]
    return [field for field in fields if field]


def _find_element_sql(schema_group: SchemaGroup, reference: ColumnReference) -> str | None:
    """Return null-safe SQL for `reference` if it is a container's element, and otherwise None.

    In ANSI mode, Spark's `array[5]` fails on a shorter array. Spark does not support `json.key` at all.
    """
    field = schema_group.find_field(reference.path)
    return field.sql if field and field.keys else None
