"""Aggregate labelled rows by series, and read the collected aggregates. A series is one window and one segment."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift_spark.stats.performance.metrics import MomentSums
from drift_spark.store.arrow_conversion import list_column_to_arrays
from drift_spark.store.spark_arrow import dataframe_to_arrow

AggregateRow = dict[str, Any]
SeriesKey = tuple[int, int]
"""The window index and the segment index."""

ALL_WINDOWS = -1
"""The window index of the total over all windows."""
ROW_COUNT_AGGREGATES = {
    "n_rows": "count(1)",
    "n_matched": "count_if(matched)",
    "n_conflicting": "count_if(conflicting)",
}


def aggregate_by_series(frame: DataFrame, keys: Sequence[str], aggregates: Mapping[str, str]) -> DataFrame:
    """Group `frame` by window, segment and `keys`. `aggregates` maps each output column to its SQL."""
    columns = [F.expr(sql).alias(name) for name, sql in aggregates.items()]
    return frame.groupBy("window_index", "segment", *keys).agg(*columns)


def build_moments_sql(prefix: str, value_sql: str) -> dict[str, str]:
    """Return the aggregates that `sum_moments` reads: the count, sum and sum of squares of non-null `value_sql`."""
    return {
        f"{prefix}_n": f"count({value_sql})",
        f"{prefix}_1": f"sum({value_sql})",
        f"{prefix}_2": f"sum(pow({value_sql}, 2))",
    }


def collect_by_series(frame: DataFrame, list_columns: Sequence[str] = ()) -> dict[SeriesKey, list[AggregateRow]]:
    """Collect `frame` and group its rows by series. The values of `list_columns` become numpy arrays."""
    table = dataframe_to_arrow(frame)
    arrays_by_column = {name: list_column_to_arrays(table[name]) for name in list_columns}
    scalar_rows = table.drop_columns(list(list_columns)).to_pylist()
    rows_by_series = defaultdict(list)
    for row_index, row in enumerate(scalar_rows):
        arrays = {name: arrays_by_column[name][row_index] for name in list_columns}
        rows_by_series[row["window_index"], row["segment"]].append(row | arrays)
    return rows_by_series


def sum_column(rows: Iterable[AggregateRow], name: str) -> Any:
    """Sum the column `name`, counting null as 0. The result is an int if every value is, and else a float."""
    values = [row[name] or 0 for row in rows]
    if all(isinstance(value, int) for value in values):
        return sum(values)
    return math.fsum(values)


def sum_row_counts(rows: Sequence[AggregateRow], labelled_column: str) -> dict[str, Any]:
    """Return the row count fields of LabelSums. `labelled_column` counts the rows with both a label and an output."""
    row_counts = {name: sum_column(rows, name) for name in ROW_COUNT_AGGREGATES}
    row_counts["n_labelled"] = sum_column(rows, labelled_column)
    return row_counts


def sum_moments(rows: Sequence[AggregateRow], prefix: str) -> MomentSums:
    """Sum the three columns that `build_moments_sql` defines for `prefix`."""
    return MomentSums(
        row_count=sum_column(rows, f"{prefix}_n"),
        total=sum_column(rows, f"{prefix}_1"),
        sum_of_squares=sum_column(rows, f"{prefix}_2"),
    )
