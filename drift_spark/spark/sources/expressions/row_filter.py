"""Applies `where`. Columns of CSV and JSON are first cast to the types that they would have in Parquet."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from drift_spark.core.errors import ConfigError
from drift_spark.core.sql import build_in_list_sql, quote_identifier, quote_literal
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.sources.expressions.sql_syntax import ColumnReference, find_column_references, replace_references
from drift_spark.spark.sources.expressions.timestamp_parser import (
    DATE_LIKE_PATTERN,
    NAIVE_ISO_PATTERN,
    ZONE_SUFFIX_PATTERN,
    ZONED_ISO_PATTERN,
    TimestampParser,
)
from drift_spark.spark.sources.expressions.value_sql import MISSING_NUMBER_TOKENS, build_number_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sql import NULL_TEXT, union_frames

SqlType = Literal["BIGINT", "DOUBLE", "BOOLEAN", "DATE", "TIMESTAMP", "TIMESTAMP_NTZ", "STRING"]
_INTERNAL_ALIAS = re.compile(r", `_ds_?[0-9]+`|`_ds_?[0-9]+`, ")
"""A generated alias in the list of columns that a Spark error suggests."""
_NTZ_EPOCH = "TIMESTAMP_NTZ'1970-01-01 00:00:00'"


class _ValueCounts(NamedTuple):
    """The number of values of each kind in an untyped column."""

    present: int
    numbers: int
    integers: int
    zero_padded: int
    booleans: int
    dates: int
    """With or without a time of day."""
    with_time_of_day: int
    with_zone: int

    def infer_sql_type(self, is_compared_with_number: bool) -> SqlType:
        if 2 * self.dates > self.present and not is_compared_with_number:
            if self.with_zone:
                return "TIMESTAMP"
            return "TIMESTAMP_NTZ" if self.with_time_of_day else "DATE"
        if self.present and self.booleans == self.present:
            return "BOOLEAN"
        if is_compared_with_number or (2 * self.numbers > self.present and not self.zero_padded):
            return "BIGINT" if self.integers == self.numbers else "DOUBLE"
        return "STRING"


def filter_frame(frame: DataFrame, condition: str | None) -> DataFrame:
    """Apply `condition` to a table or a DataFrame, whose columns are already typed."""
    with _translate_where_errors(""):
        if condition:
            frame = frame.where(condition)
        frame.schema  # noqa: B018 - Spark Connect analyses lazily
    return frame


def filter_schema_groups(
    schema_groups: Sequence[SchemaGroup], condition: str, parser: TimestampParser | None = None
) -> list[SchemaGroup]:
    """Apply `condition` to each schema group. Runs one Spark job if it needs the type of a column of CSV or JSON."""
    bindings = bind_expression_columns(schema_groups, condition, parser)
    filtered_groups = []
    for schema_group, (bound_frame, bound_sql) in zip(schema_groups, bindings, strict=True):
        with _translate_where_errors(f" (in {schema_group.location})"):
            frame = bound_frame.where(bound_sql).select(*schema_group.frame.columns)
            frame.schema  # noqa: B018 - Spark Connect analyses lazily
        filtered_groups.append(schema_group.with_filtered_frame(frame))
    return filtered_groups


def bind_expression_columns(
    schema_groups: Sequence[SchemaGroup], expression: str, parser: TimestampParser | None = None
) -> list[tuple[DataFrame, str]]:
    """Return, for each schema group, a frame with typed columns under their original names, and `expression` for it.

    A column that is matched against a string literal, as in `zip = '02134'` or LIKE, stays a string at that reference.
    """
    references = [reference for reference in find_column_references(expression) if reference.comparison != "text"]
    names = list(dict.fromkeys(map(_quote_column_name, references)))
    numeric_names = {_quote_column_name(reference) for reference in references if reference.comparison == "number"}
    untyped_names = [name for name in names if _is_untyped(schema_groups, name)]
    sql_types = {}
    for name, counts in zip(untyped_names, _count_value_kinds(schema_groups, untyped_names, parser), strict=True):
        sql_types[name] = counts.infer_sql_type(name in numeric_names)

    bindings = []
    for schema_group in schema_groups:
        sql_by_path = {}
        for name in names:
            field = _find_column(schema_group, name)
            if field is None:
                continue
            if field.type_category == "untyped":
                sql_by_path[field.path] = _build_cast_sql(schema_group, field, sql_types[name], parser)
            elif field.type_category == "time" and isinstance(field.type, T.LongType) and name not in numeric_names:
                sql_by_path[field.path] = _build_nanosecond_timestamp_sql(field)
            else:
                sql_by_path[field.path] = field.sql
        bound_frame = _add_named_columns(schema_group, sql_by_path)
        bound_sql = replace_references(expression, partial(_find_raw_text_sql, schema_group))
        bindings.append((bound_frame, bound_sql))
    return bindings


def _add_named_columns(schema_group: SchemaGroup, sql_by_path: Mapping[tuple[str, ...], str]) -> DataFrame:
    """Add each top-level column under its original name, with the fields in `sql_by_path` replaced by their SQL."""
    columns = []
    for name, alias in schema_group.top_level_columns:
        column = F.expr(sql_by_path.get((name,), alias))
        for path, sql in sql_by_path.items():
            if len(path) > 1 and path[0] == name:
                nested_name = ".".join(map(quote_identifier, path[1:]))
                column = column.withField(nested_name, F.expr(sql))
        columns.append(column.alias(name))
    return schema_group.frame.select("*", *columns)


def _find_raw_text_sql(schema_group: SchemaGroup, reference: ColumnReference) -> str | None:
    """Return SQL for the raw string if `reference` is an untyped column in a text comparison, and otherwise None."""
    if reference.comparison != "text":
        return None
    field = _find_column(schema_group, _quote_column_name(reference))
    return field.sql if field and field.type_category == "untyped" else None


@contextmanager
def _translate_where_errors(message_suffix: str) -> Iterator[None]:
    """Convert an AnalysisException to a ConfigError for the key `where`."""
    try:
        yield
    except AnalysisException as error:
        message = _INTERNAL_ALIAS.sub("", format_exception_message(error))
        raise ConfigError(f"where: {message}{message_suffix}") from None


def _quote_column_name(reference: ColumnReference) -> str:
    return ".".join(map(quote_identifier, reference.identifiers))


def _is_untyped(schema_groups: Sequence[SchemaGroup], name: str) -> bool:
    """Return whether the column `name` is untyped in any schema group."""
    for schema_group in schema_groups:
        field = _find_column(schema_group, name)
        if field and field.type_category == "untyped":
            return True
    return False


def _find_column(schema_group: SchemaGroup, name: str) -> SourceField | None:
    """Return the field with the quoted `name`. Return None for a map's key, which Spark resolves."""
    field = schema_group.find_field(name)
    return field if field in schema_group.all_fields else None


def _count_value_kinds(
    schema_groups: Sequence[SchemaGroup], names: Sequence[str], parser: TimestampParser | None
) -> list[_ValueCounts]:
    """Count the values of each column in `names` over all schema groups, with one Spark job."""
    if not names:
        return []
    frames = [_select_text_and_numbers(schema_group, names) for schema_group in schema_groups]
    first_group = schema_groups[0]
    aggregates = []
    for index, name in enumerate(names):
        has_timestamp_format = False
        if parser and parser.pattern:
            has_timestamp_format = _find_column(first_group, name) is first_group.find_field(parser.column)
        aggregates.append(_build_value_counts_sql(f"text{index}", f"number{index}", has_timestamp_format))
    row = union_frames(frames).selectExpr(*aggregates).collect()[0]
    return [_ValueCounts(*counts) for counts in row]


def _select_text_and_numbers(schema_group: SchemaGroup, names: Sequence[str]) -> DataFrame:
    """Select the i-th column of `names` as the string `text{i}` and as the double `number{i}`."""
    columns = []
    for index, name in enumerate(names):
        field = _find_column(schema_group, name)
        text_sql = f"CAST({field.sql} AS STRING)" if field else NULL_TEXT
        number_sql = build_number_sql(schema_group, field.name) if field else "NULL"
        columns.append(f"{text_sql} AS text{index}")
        columns.append(f"CAST({number_sql} AS DOUBLE) AS number{index}")
    return schema_group.frame.selectExpr(*columns)


def _build_value_counts_sql(text: str, number: str, has_timestamp_format: bool) -> str:
    """Return SQL for an array of the fields of _ValueCounts. With `has_timestamp_format`, every value is a date."""

    def build_match_sql(pattern: str) -> str:
        return f"{text} RLIKE {quote_literal(pattern)}"

    is_missing = build_in_list_sql(f"lower(trim({text}))", MISSING_NUMBER_TOKENS)
    is_date = f"{text} IS NOT NULL" if has_timestamp_format else build_match_sql(f"^(?:{DATE_LIKE_PATTERN.pattern})$")
    conditions = {
        "present": f"NOT {is_missing}",
        "numbers": f"NOT isnan({number}) AND {number} IS NOT NULL",
        "integers": build_match_sql("^[-+]?[0-9]{1,19}$") + f" AND try_cast({text} AS BIGINT) IS NOT NULL",
        "zero_padded": build_match_sql("^0[0-9]"),
        "booleans": f"lower({text}) IN ('true', 'false')",
        "dates": is_date,
        "with_time_of_day": f"contains({text}, ':')",
        "with_zone": build_match_sql(f"{ZONED_ISO_PATTERN}|{ZONE_SUFFIX_PATTERN}"),
    }
    counts = ", ".join(f"count_if({conditions[kind]})" for kind in _ValueCounts._fields)
    return f"array({counts})"


def _build_cast_sql(
    schema_group: SchemaGroup, field: SourceField, sql_type: SqlType, parser: TimestampParser | None
) -> str:
    """Return SQL that converts the untyped `field` to `sql_type`. A value that is not of that type gives null."""
    text = field.sql
    if sql_type == "DOUBLE":
        return f"nanvl({build_number_sql(schema_group, field.name)}, CAST(NULL AS DOUBLE))"
    if sql_type in ("BIGINT", "BOOLEAN", "STRING"):
        return f"try_cast({text} AS {sql_type})"

    pattern = parser.pattern if parser and schema_group.find_field(parser.column) is field else None
    zone = parser.zone if parser and sql_type == "TIMESTAMP" else "UTC"
    seconds_sql = TimestampParser(field.name, pattern, zone).build_epoch_seconds_sql(schema_group)
    if sql_type == "TIMESTAMP":
        iso_pattern = ZONED_ISO_PATTERN
        parsed_sql = f"timestamp_seconds({seconds_sql})"
    else:
        iso_pattern = NAIVE_ISO_PATTERN
        parsed_sql = f"CAST({_NTZ_EPOCH} + make_dt_interval(0, 0, 0, {seconds_sql}) AS {sql_type})"
    if pattern:
        return parsed_sql
    # Unlike the parser, the cast keeps fractions of a second.
    return f"IF({text} RLIKE {quote_literal(iso_pattern)}, try_cast({text} AS {sql_type}), {parsed_sql})"


def _build_nanosecond_timestamp_sql(field: SourceField) -> str:
    """Return SQL that converts a nanosecond timestamp, which Spark reads as a long, to a Spark timestamp."""
    microseconds_sql = f"{field.sql} DIV 1000"
    if field.is_naive_nanoseconds:
        return f"{_NTZ_EPOCH} + make_dt_interval(0, 0, 0, CAST({microseconds_sql} AS DECIMAL(20, 0)) / 1000000)"
    return f"timestamp_micros({microseconds_sql})"
