"""Builds SQL conditions that are shown to users, who can run them unchanged on the source."""

import json
import re
from collections.abc import Sequence

from pyspark.sql import types as T

from drift_spark.core.sql import quote_display_literal, quote_identifier, quote_literal
from drift_spark.spark.profiling.example_rows import fetch_example_rows
from drift_spark.spark.sources.expressions.timestamp_parser import ZONE_SUFFIX_PATTERN, ZONED_ISO_PATTERN
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sources.source import Source

_PLAIN_NAME = re.compile(r"(?!(?:true|false|null|not|and|or|in|is|case|end|user|current_\w+)$)[a-z_]\w*", re.I | re.A)
"""An identifier that needs no quotes."""
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_EPOCH_FUNCTIONS_BY_MAX_DIGITS = {10: "timestamp_seconds", 13: "timestamp_millis", 16: "timestamp_micros"}


def build_value_condition_sql(source: Source, column: str, values: Sequence[str | None]) -> str:
    """Return a condition that `column` has one of `values`.

    `values` are category labels, so they are strings whatever the column's type. None matches null.
    """
    column_sql = _build_column_sql(source, column)
    type_category = source.get_type_category(column)
    literals = sorted(value for value in values if value is not None)
    are_numbers = type_category == "number" and all(map(_NUMBER.fullmatch, literals))
    if type_category != "boolean" and not are_numbers:
        literals = [quote_display_literal(value) for value in literals]

    conditions = []
    if len(literals) == 1:
        conditions.append(f"{column_sql} = {literals[0]}")
    elif literals:
        conditions.append(f"{column_sql} IN ({', '.join(literals)})")
    if None in values:
        conditions.append(f"{column_sql} IS NULL")
    if len(conditions) == 1:
        return conditions[0]
    return f"({' OR '.join(conditions)})"


def build_hour_condition_sql(source: Source, first_hour: int, last_hour: int) -> str:
    """Return a condition that a row's hour is from `first_hour` to `last_hour`, both inclusive.

    Hours are in the monitor's time zone, whatever the time zone of the session that runs the condition.
    """
    hour_sql = f"hour({_build_local_time_sql(source)})"
    if first_hour == last_hour:
        return f"{hour_sql} = {first_hour}"
    return f"{hour_sql} BETWEEN {first_hour} AND {last_hour}"


def build_disjunction_sql(alternatives: Sequence[Sequence[str]]) -> str:
    """Return a condition that all terms of at least one of `alternatives` hold. It is safe as an operand of AND."""
    if len(alternatives) == 1:
        return " AND ".join(alternatives[0])
    operands = [terms[0] if len(terms) == 1 else f"({' AND '.join(terms)})" for terms in alternatives]
    return f"({' OR '.join(operands)})"


def _build_local_time_sql(source: Source) -> str:
    """Return SQL for the timestamp in the monitor's time zone. Reads one row unless the column has a time type."""
    parser = source.timestamp_parser
    assert parser is not None
    field = source.find_field(parser.column)
    assert field is not None
    time_sql = _build_column_sql(source, parser.column)
    if field.type_category == "time":
        is_utc_nanoseconds = isinstance(field.type, T.LongType) and not field.is_naive_nanoseconds
        has_zone = isinstance(field.type, T.TimestampType) or is_utc_nanoseconds
    else:
        example = _fetch_example_timestamp(source, field)
        has_zone = bool(re.search(f"{ZONED_ISO_PATTERN}|{ZONE_SUFFIX_PATTERN}", example))
        if parser.pattern:
            time_sql = f"to_timestamp({time_sql}, {quote_display_literal(parser.pattern)})"
        elif _NUMBER.fullmatch(example):
            if not isinstance(field.type, T.IntegralType):  # The epoch functions reject text, and most reject doubles.
                time_sql = f"CAST(CAST({time_sql} AS DECIMAL(25, 6)) AS BIGINT)"
            time_sql = _build_epoch_timestamp_sql(time_sql, example)
            has_zone = True
    if not has_zone:
        return time_sql
    return f"convert_timezone({quote_literal(parser.zone)}, CAST({time_sql} AS TIMESTAMP))"


def _fetch_example_timestamp(source: Source, field: SourceField) -> str:
    """Return one parsable value of the timestamp column as text, which shows the column's format."""
    parser = source.timestamp_parser
    assert parser is not None

    def build_condition(schema_group: SchemaGroup) -> str:
        return f"{parser.build_epoch_seconds_sql(schema_group)} IS NOT NULL"

    (row,) = fetch_example_rows(source, build_condition, spans=None, limit=1)
    return str(row[field.name])


def _build_epoch_timestamp_sql(epoch_sql: str, example: str) -> str:
    """Return SQL that converts an epoch number to a timestamp. The digit count of `example` determines the unit."""
    digit_count = len(example.split(".")[0])
    for max_digits, function in _EPOCH_FUNCTIONS_BY_MAX_DIGITS.items():
        if digit_count <= max_digits:
            return f"{function}({epoch_sql})"
    return f"timestamp_micros({epoch_sql} DIV 1000)"


def _build_column_sql(source: Source, column: str) -> str:
    """Return SQL for `column` in terms of the source's own column names, quoted only where necessary."""
    field = source.find_field(column)
    if field and field.keys:
        return _build_element_sql(source, field)
    path = field.path if field else [column]
    return ".".join(name if _PLAIN_NAME.fullmatch(name) else quote_identifier(name) for name in path)


def _build_element_sql(source: Source, field: SourceField) -> str:
    """Return SQL for an element of a map, an array or a JSON string."""
    subscripts = ""
    for key in field.keys:
        subscript = key.step if isinstance(key.step, int) else quote_literal(key.step)
        subscripts += f"[{subscript}]"
    container = field.keys[0].container
    container_sql = _build_column_sql(source, container)
    if source.get_type_category(container) in ("text", "untyped"):
        json_path = json.dumps("$" + subscripts, ensure_ascii=False)
        return f"get_json_object({container_sql}, {json_path})"
    return container_sql + subscripts
