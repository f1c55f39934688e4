"""Detects whether a source's timestamps lack a UTC offset."""

from dataclasses import replace

from pyspark.sql import types as T

from drift_spark.core.calendar.windows import Span
from drift_spark.spark.sources.source import Source

_OTHER_ZONE = "Etc/GMT+12"
"""A fixed offset that no zone with daylight saving time uses."""


def has_naive_times(source: Source, span: Span) -> bool:
    """Return False if the timestamps in `span` are known to have offsets. At most one Spark job, on that column.

    A timestamp is naive if its instant depends on the zone in which it is read. That covers every type and format.
    """
    parser = source.timestamp_parser
    assert parser is not None
    fields = (parser.get_timestamp_field(schema_group) for schema_group in source.schema_groups)
    if all(isinstance(field.type, T.TimestampType) for field in fields):
        return False
    other_parser = replace(parser, zone=_OTHER_ZONE)
    rows = source.select_rows(lambda group: [f"{other_parser.build_epoch_seconds_sql(group)} AS other_t"], [span])
    row_count, naive_count = rows.selectExpr("count(1)", "count_if(t <> other_t)").collect()[0]
    return bool(naive_count or not row_count)
