"""Reads the time range of a Parquet file from its footer, which can avoid a scan of the timestamp column."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from drift_spark.core.calendar.windows import DAY

_UNITS_PER_SECOND = {"milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}


class FileTimeRange(NamedTuple):
    """The row count and the closed range of a time column without nulls.

    Times are in seconds since 1970: UTC for a column with a time zone, and otherwise wall-clock time.
    """

    row_count: int
    first: int
    last: int


def read_footer_time_ranges(footer: pq.FileMetaData, schema: pa.Schema) -> dict[str, FileTimeRange]:
    """Return the range of each top-level timestamp or date column with no nulls and statistics in every row group."""
    leaf_names = footer.schema.names
    row_groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    row_groups = [row_group for row_group in row_groups if row_group.num_rows]
    time_ranges = {}
    for name, arrow_type in zip(schema.names, schema.types, strict=True):
        is_time = pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type)
        if not is_time or leaf_names.count(name) != 1:
            continue
        if bounds := _get_column_bounds(row_groups, leaf_names.index(name)):
            time_ranges[name] = FileTimeRange(footer.num_rows, *bounds)
    return time_ranges


def get_min_max_seconds(statistics: pq.Statistics | None) -> tuple[int, int] | None:
    """Return the minimum and the maximum of a timestamp or date column in a row group, if `statistics` has them."""
    if not (statistics and statistics.has_min_max):
        return None
    logical_type = statistics.logical_type
    if logical_type.type == "TIMESTAMP":
        time_unit = json.loads(logical_type.to_json())["timeUnit"]
        units_per_second = _UNITS_PER_SECOND[time_unit]
        return statistics.min_raw // units_per_second, statistics.max_raw // units_per_second
    if logical_type.type == "DATE":
        return statistics.min_raw * DAY, statistics.max_raw * DAY
    return None


def _get_column_bounds(row_groups: Sequence[pq.RowGroupMetaData], column_index: int) -> tuple[int, int] | None:
    """Return a time column's minimum and maximum in seconds, or None if any row group has nulls or no statistics."""
    if not row_groups:
        return None
    minimums = []
    maximums = []
    for row_group in row_groups:
        statistics = row_group.column(column_index).statistics
        bounds = get_min_max_seconds(statistics)
        if bounds is None or statistics.null_count != 0:
            return None
        minimums.append(bounds[0])
        maximums.append(bounds[1])
    return min(minimums), max(maximums)
