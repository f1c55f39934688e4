"""Computes exact summaries of columns with either scan: log histograms, value ranges and most frequent categories.

Each public function runs one Spark job, and its result does not depend on how the rows are partitioned.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift_spark.core.bins import BoolArray, FeatureKind
from drift_spark.core.calendar.windows import Span
from drift_spark.core.count_request import CountRequest
from drift_spark.core.privacy.digests import HASH_BITS
from drift_spark.spark.column_batches import get_column_group_size, split_into_groups
from drift_spark.spark.counting.arrow import summary_tasks
from drift_spark.spark.counting.arrow.task_distribution import map_row_groups
from drift_spark.spark.counting.bucketize import add_window_and_buckets, build_hash_sql
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_finite_sql, build_number_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import build_array_literal_sql, build_bitset_lookup_sql, union_frames
from drift_spark.spark.unpivot import unpivot_columns
from drift_spark.stats.log_histogram import MAX_BUCKET_MAGNITUDE, VELTKAMP_FACTOR, LogHistogram
from drift_spark.store.spark_arrow import dataframe_to_arrow

ProfileRequest = tuple[Span, str]
"""A window and a column name. The windows of one call must not overlap."""
ValueFrequencies = list[tuple[str | None, int]]
"""(category, row count) pairs, in descending order of row count."""

_NULL_HASH = 1 << HASH_BITS
"""The hash that represents null. It is outside the range of category hashes."""
_KEY_HASH_BITS = HASH_BITS + 1
"""The width of a hash that may be `_NULL_HASH`."""


class SummaryScan:
    """The profile requests of one job, in which pyarrow reads the columns `arrow_names` and SQL the others.

    A request id is a flat index into [window, name]. The frames hold it in the column `question`.
    """

    def __init__(
        self, source: Source, requests: Collection[ProfileRequest], kind: FeatureKind, arrow_names: Sequence[str]
    ) -> None:
        self.source = source
        self.kind = kind
        windows = sorted({window for window, _ in requests})
        self.count_request = CountRequest(windows)
        self.names = sorted({name for _, name in requests})

        index_by_window = {window: index for index, window in enumerate(windows)}
        self.requests_by_id: dict[int, ProfileRequest] = {}
        for window, name in requests:
            request_id = index_by_window[window] * len(self.names) + self.names.index(name)
            self.requests_by_id[request_id] = (window, name)
        self.is_requested: BoolArray = np.zeros((len(windows), len(self.names)), dtype=bool)
        self.is_requested.flat[list(self.requests_by_id)] = True

        self.arrow_names = arrow_names
        self.sql_names = [name for name in self.names if name not in self.arrow_names]

    def scan_with_arrow(self, task: summary_tasks.SummaryTask, schema: str) -> list[DataFrame]:
        """Return one frame with the output of `task` for `arrow_names`, or no frame if that list is empty.

        `schema` describes the output columns that follow `question`.
        """
        if not self.arrow_names:
            return []
        is_categorical_by_column = dict.fromkeys(self.arrow_names, self.kind == "categorical")
        uses_arrow = [name in is_categorical_by_column for name in self.names]
        mapper = partial(task, self.names, self.is_requested & uses_arrow)
        output_schema = f"question long, {schema}"
        return [map_row_groups(self.source, self.count_request, is_categorical_by_column, mapper, output_schema)]

    def scan_with_sql(self, build_value_sql: Callable[[SchemaGroup, str], str]) -> list[DataFrame]:
        """Return one frame of (question, value) rows for `sql_names`, or no frame if that list is empty."""
        if not self.sql_names:
            return []
        rows = unpivot_columns(self.source, self.count_request.spans, self.sql_names, build_value_sql)
        rows = add_window_and_buckets(rows, {}, self.count_request)
        name_indices = [self.names.index(name) for name in self.sql_names]
        name_index_sql = f"{build_array_literal_sql(name_indices, 'INT')}[col]"
        rows = rows.selectExpr(f"window_index * {len(self.names)}L + {name_index_sql} AS question", "value")
        if not self.is_requested.all():
            rows = rows.where(build_bitset_lookup_sql("question", self.requests_by_id, self.is_requested.size))
        return [rows]


def compute_log_histograms(scan: SummaryScan) -> dict[ProfileRequest, LogHistogram]:
    """Return a histogram of the finite values for each request."""
    frames = scan.scan_with_arrow(summary_tasks.emit_log_histograms, "lowest double, highest double, rows long")
    for values in scan.scan_with_sql(_build_finite_number_sql):
        frames.append(values.dropna().selectExpr("question", "value AS lowest", "value AS highest", "1L AS rows"))

    clamped = f"least(greatest(lowest, {-MAX_BUCKET_MAGNITUDE}D), {MAX_BUCKET_MAGNITUDE}D)"
    rounded = f"{clamped} * {VELTKAMP_FACTOR}D - ({clamped} * {VELTKAMP_FACTOR}D - {clamped})"
    # Spark's fastest hash map distinguishes keys by their lowest bits, which are all zero in a rounded double.
    bucket_key = F.expr(f"xxhash64({rounded})").alias("pool")
    grouped = union_frames(frames).groupBy("question", bucket_key)
    buckets = grouped.agg(F.min("lowest").alias("lowest"), F.max("highest"), F.sum("rows")).drop("pool")
    table = dataframe_to_arrow(buckets).sort_by([("question", "ascending"), ("lowest", "ascending")])
    request_ids, *columns = (column.to_numpy() for column in table.columns)

    histograms = {}
    for request_id, request in scan.requests_by_id.items():
        start, end = request_ids.searchsorted([request_id, request_id + 1])
        histograms[request] = LogHistogram(*(column[start:end] for column in columns))
    return histograms


def compute_value_ranges(scan: SummaryScan) -> dict[str, tuple[float, float]]:
    """Return the minimum and maximum finite value of each column that has one. `scan` must have a single window."""
    # With a single window, a request id is an index into `scan.names`.
    source = scan.source

    def aggregate_group(group_names: Sequence[str]) -> DataFrame:
        """Aggregate the columns in wide format, which is faster than unpivoting them."""

        def build_columns(schema_group: SchemaGroup) -> list[str]:
            return [
                f"{_build_finite_number_sql(schema_group, name)} AS v{index}" for index, name in enumerate(group_names)
            ]

        rows = source.select_rows(build_columns, scan.count_request.spans)
        range_structs = [
            f"struct({scan.names.index(name)}L, min(v{index}), max(v{index}))" for index, name in enumerate(group_names)
        ]
        return rows.selectExpr(f"array({', '.join(range_structs)}) AS ends").selectExpr("inline(ends)")

    frames = scan.scan_with_arrow(summary_tasks.emit_value_ranges, "lowest double, highest double")
    for group_names in split_into_groups(scan.sql_names, get_column_group_size(source.expected_row_count)):
        frames.append(aggregate_group(group_names))
    partial_ranges = union_frames(frames).toDF("question", "lowest", "highest")
    ranges = partial_ranges.dropna().groupBy("question").agg(F.min("lowest"), F.max("highest"))
    return {scan.names[request_id]: (lowest, highest) for request_id, lowest, highest in ranges.collect()}


def find_most_frequent_values(
    scan: SummaryScan, limit: int, excluded_hashes: Mapping[str, Collection[range | None]]
) -> dict[ProfileRequest, ValueFrequencies]:
    """Return the `limit` most frequent categories for each request, as `Scanner` describes."""
    frames = scan.scan_with_arrow(summary_tasks.emit_value_frequencies, "value string, rows long")
    for values in scan.scan_with_sql(build_category_sql):
        frames.append(values.selectExpr("*", "1L AS rows"))
    rows = union_frames(frames)

    hash_sql = f"IF(value IS NULL, {_NULL_HASH}, {build_hash_sql('value')})"
    key_sql = f"shiftleft(question % {len(scan.names)}, {_KEY_HASH_BITS}) | {hash_sql}"
    for shift, excluded_keys in _build_excluded_keys(scan.names, excluded_hashes).items():
        key_literals = ", ".join(f"{key}L" for key in excluded_keys)
        rows = rows.where(f"shiftright({key_sql}, {shift}) NOT IN ({key_literals})")

    counts = rows.groupBy("question", "value").agg(F.sum("rows").alias("n"))
    rank_sql = f"row_number() OVER (PARTITION BY question ORDER BY n DESC, {hash_sql}, value)"
    top_values = counts.selectExpr("*", f"{rank_sql} AS place").where(f"place <= {limit}")
    frequencies_by_id = defaultdict[int, ValueFrequencies](list)
    for row in dataframe_to_arrow(top_values).sort_by("place").to_pylist():
        frequencies_by_id[row["question"]].append((row["value"], row["n"]))
    return {request: frequencies_by_id[request_id] for request_id, request in scan.requests_by_id.items()}


def _build_finite_number_sql(schema_group: SchemaGroup, name: str) -> str:
    return build_finite_sql(build_number_sql(schema_group, name))


def _build_excluded_keys(
    names: Sequence[str], excluded_hashes: Mapping[str, Collection[range | None]]
) -> dict[int, list[int]]:
    """Return the keys to skip, by the number of low bits to ignore. A key is a column's index followed by a hash."""
    keys_by_shift = defaultdict(list)
    for name_index, name in enumerate(names):
        for hashes in excluded_hashes.get(name, ()):
            if hashes is None:
                hashes = range(_NULL_HASH, _NULL_HASH + 1)
            if hashes:
                shift = len(hashes).bit_length() - 1
                first_key = (name_index << _KEY_HASH_BITS) | hashes.start
                keys_by_shift[shift].append(first_key >> shift)
    return keys_by_shift
