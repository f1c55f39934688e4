"""Builds SQL that reads a field as a number or as a category, with the same result whether ANSI mode is on or off."""

from pyspark.sql import types as T

from drift_spark.core.columns.text_format import KEPT_PREFIX_LENGTH, MAX_CATEGORY_LENGTH, DecimalMark
from drift_spark.core.sql import build_in_list_sql, quote_literal
from drift_spark.spark.sources.schema_groups import MONITORABLE_TYPE_CATEGORIES, SchemaGroup, SourceField
from drift_spark.spark.sql import NULL_NUMBER, NULL_TEXT

MISSING_NUMBER_TOKENS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", ".", '"nan"')
"""Lower-case strings that mean a missing number. Spark adds quotes to the bare NaN that Python writes into JSON."""
_GROUPED_NUMBER_PATTERNS = {
    ".": r"^[-+]?\d{1,3}([, '\u00a0\u202f]\d{3})+(\.\d*)?$",
    ",": r"^[-+]?\d{1,3}([. '\u00a0\u202f]\d{3})+(,\d*)?$",
}
"""For each decimal mark, a number with thousands separators."""
_MINUS_SIGN = "\u2212"
_NAN_SQL = "CAST('NaN' AS DOUBLE)"


def build_number_sql(schema_group: SchemaGroup, name: str) -> str:
    """Return SQL for the field `name` as a double, which is null if the field is missing or of another type.

    In CSV or JSON, text that is not a number gives NaN.
    """
    field = schema_group.find_field(name)
    if field is None or field.type_category not in ("number", "untyped"):
        return NULL_NUMBER
    if field.type_category == "number":
        return f"CAST({field.sql} AS DOUBLE)"
    return _build_number_parsing_sql(field.sql, _get_decimal_mark(schema_group, field))


def build_finite_sql(expression: str) -> str:
    """Return SQL that replaces NaN and the infinities in `expression` with null. Spark orders NaN above infinity."""
    return f"IF(abs({expression}) < CAST('Infinity' AS DOUBLE), {expression}, NULL)"


def build_category_sql(schema_group: SchemaGroup, name: str) -> str:
    """Return SQL for the field `name` as a string, which is null if the field is missing or cannot be monitored.

    11, 11.0 and 11.00 are one category, so a code is unaffected by a change of numeric type. Long text is truncated
    as by `truncate_category`.
    """
    field = schema_group.find_field(name)
    if field is None or field.type_category not in MONITORABLE_TYPE_CATEGORIES or field.type_category == "empty":
        return NULL_TEXT
    value = field.sql
    if field.type_category == "untyped":
        return _build_untyped_category_sql(value, _get_decimal_mark(schema_group, field))
    if isinstance(field.type, T.FractionalType):
        return _build_fractional_category_sql(value, field.type)
    text = f"CAST({value} AS STRING)"
    if field.type_category == "text":
        return f"CASE {_build_truncation_clause(text)} ELSE {text} END"
    return text


def _build_number_parsing_sql(text: str, decimal_mark: DecimalMark | None) -> str:
    """Return SQL that parses `text` as a double: null for a missing value, and NaN for an invalid one."""
    thousands_separator = "." if decimal_mark == "," else ","
    normalized = text
    if decimal_mark:
        grouped_pattern = quote_literal(_GROUPED_NUMBER_PATTERNS[decimal_mark])
        separators = quote_literal(thousands_separator + " '\u00a0\u202f")
        normalized = f"IF({text} RLIKE {grouped_pattern}, translate({text}, {separators}, ''), {text})"
    normalized = f"replace({normalized}, {quote_literal(_MINUS_SIGN)}, '-')"

    # Most values take the fast path, which needs no regular expression.
    is_simple = f"right({text}, 1) BETWEEN '0' AND '9' AND NOT contains({text}, '{thousands_separator}')"
    fast_path = f"IF({is_simple}, {_build_double_cast_sql(text, decimal_mark)}, NULL)"

    is_missing_token = build_in_list_sql(f"lower(trim({text}))", MISSING_NUMBER_TOKENS)
    # Java would parse 3d and 3f as numbers.
    has_type_suffix = f"right({text}, 1) IN ('d', 'D', 'f', 'F') AND lower(right({text}, 3)) <> 'inf'"
    slow_path = (
        f"CASE WHEN {text} IS NULL OR {is_missing_token} THEN NULL "
        f"WHEN {has_type_suffix} THEN {_NAN_SQL} "
        f"ELSE coalesce({_build_double_cast_sql(normalized, decimal_mark)}, {_NAN_SQL}) END"
    )
    return f"coalesce({fast_path}, {slow_path})"


def _build_double_cast_sql(text: str, decimal_mark: DecimalMark | None) -> str:
    if decimal_mark == ",":
        text = f"replace({text}, ',', '.')"
    return f"try_cast({text} AS DOUBLE)"


def _build_untyped_category_sql(text: str, decimal_mark: DecimalMark | None) -> str:
    """Return SQL that truncates long `text`, lower-cases booleans, and strips a fraction of zeros from integers."""
    integer_pattern = r"^(-?\d+)[.,]0+$" if decimal_mark == "," else r"^(-?\d+)\.0+$"
    without_fraction = f"regexp_replace({text}, {quote_literal(integer_pattern)}, {quote_literal('$1')})"
    return (
        f"CASE {_build_truncation_clause(text)} "
        f"WHEN lower({text}) IN ('true', 'false') THEN lower({text}) "
        f"WHEN endswith({text}, '0') THEN {without_fraction} "
        f"ELSE {text} END"
    )


def _build_fractional_category_sql(value: str, data_type: T.FractionalType) -> str:
    # A double is formatted as a float, so that 0.1 stays 0.1 when a float column is widened.
    format_type = "DOUBLE" if isinstance(data_type, T.DecimalType) else "FLOAT"
    fraction_text = f"CAST(CAST({value} AS {format_type}) AS STRING)"
    integer_text = f"coalesce(CAST(try_cast({value} AS DECIMAL(38, 0)) AS STRING), {fraction_text})"
    return f"CASE WHEN isnan({value}) THEN NULL WHEN {value} % 1 = 0 THEN {integer_text} ELSE {fraction_text} END"


def _build_truncation_clause(text: str) -> str:
    """Return a WHEN clause that replaces long `text` with its prefix and its hash."""
    # The length in bytes takes constant time, whereas characters must be counted.
    is_long = f"octet_length({text}) > {MAX_CATEGORY_LENGTH} AND length({text}) > {MAX_CATEGORY_LENGTH}"
    hash_sql = f"hex(xxhash64(CAST({text} AS BINARY)))"
    return f"WHEN {is_long} THEN concat(substring({text}, 1, {KEPT_PREFIX_LENGTH}), '...', {hash_sql})"


def _get_decimal_mark(schema_group: SchemaGroup, field: SourceField) -> DecimalMark | None:
    if schema_group.text_format and not field.keys:
        return schema_group.text_format.get_decimal_mark(field.name)
    return None
