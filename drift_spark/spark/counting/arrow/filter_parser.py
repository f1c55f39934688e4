"""Parses the subset of `where` that the Arrow scan supports.

That subset is =, <>, IN and NOT IN, on text, integer and boolean columns, joined by AND. Such a condition only
partitions categories into two sets, so the code that finds a row's segment can also evaluate it.
"""

import re
from collections.abc import Sequence

from pyspark.sql import types as T

from drift_spark.core.columns.text_format import truncate_category
from drift_spark.spark.counting.arrow.scan_spec import ValueFilter
from drift_spark.spark.sources.expressions.sql_syntax import SqlToken, get_keyword, tokenize_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup

_LITERAL = re.compile(r"'[^'\\$]*'|0|-?[1-9][0-9]*|true|false", re.IGNORECASE)
"""The literals whose text is their category. Escapes, `${...}` and double quotes depend on Spark's settings."""


def parse_value_filters(where: str, schema_groups: Sequence[SchemaGroup]) -> list[ValueFilter] | None:
    """Parse `where`. Return None if it has an unsupported form, or if Spark would cast or pad a value to compare it."""
    if not where:
        return []
    filters = []
    for condition in _split_tokens(tokenize_sql(where), "AND"):
        value_filter = _parse_condition(condition, schema_groups)
        if value_filter is None:
            return None
        filters.append(value_filter)
    return filters


def _parse_condition(tokens: Sequence[SqlToken], schema_groups: Sequence[SchemaGroup]) -> ValueFilter | None:
    """Parse a top-level column, an operator and its literals. Return None for anything else."""
    if not tokens or not tokens[0].is_name or "." in tokens[0].value:
        return None
    column = tokens[0].value
    has_not = get_keyword(tokens, 1) == "NOT"
    operator_index = 2 if has_not else 1
    operator = get_keyword(tokens, operator_index)
    right_tokens = tokens[operator_index + 1 :]
    if operator in ("=", "==", "<>", "!=") and not has_not:
        operands = [list(right_tokens)]
    elif operator == "IN" and get_keyword(right_tokens, 0) == "(" and right_tokens[-1].text == ")":
        operands = _split_tokens(right_tokens[1:-1], ",")
    else:
        return None

    literals = [_get_operand_text(operand) for operand in operands]
    if not all(map(_LITERAL.fullmatch, literals)):
        return None
    for schema_group in schema_groups:
        if not all(_matches_column_type(schema_group, column, literal) for literal in literals):
            return None
    values = [_to_category_label(literal) for literal in literals]
    return ValueFilter(column, values, has_not or operator in ("<>", "!="))


def _split_tokens(tokens: Sequence[SqlToken], separator: str) -> list[list[SqlToken]]:
    """Split `tokens` at each keyword `separator`. No tokens give one empty part."""
    parts: list[list[SqlToken]] = [[]]
    for token in tokens:
        if token.keyword == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _get_operand_text(tokens: Sequence[SqlToken]) -> str:
    """Join `tokens` with spaces. The sign of a negative number is a separate token, and gets no space."""
    text = " ".join(token.text for token in tokens)
    return text.replace("- ", "-", 1) if get_keyword(tokens, 0) == "-" else text


def _to_category_label(literal: str) -> str:
    if literal.startswith("'"):
        return truncate_category(literal[1:-1])
    return literal.lower()


def _matches_column_type(schema_group: SchemaGroup, column: str, literal: str) -> bool:
    """Return whether Spark compares `literal` with `column` without a cast and without CHAR padding."""
    field = schema_group.find_field(column)
    if field is None or field.alias not in schema_group.frame.columns:
        return False
    if literal.startswith("'"):
        declared_type = schema_group.frame.schema[field.alias].metadata.get("__CHAR_VARCHAR_TYPE_STRING", "")
        return field.type == T.StringType() and not declared_type.startswith("char")
    if literal.isalpha():
        return field.type_category == "boolean"
    return field.type_category == "number" and isinstance(field.type, T.IntegralType)
