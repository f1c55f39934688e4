"""Draws a bounded sample of each window's rows, as cell indices, in one Spark job.

Whether a row is sampled depends only on its cells and its window's start, so neither partitioning nor the other
windows in the job change a sample. Identical rows have the same hash, so either all or none of them would be sampled.
They are therefore counted first, and each distinct row contributes count * rate copies, rounded by its hash.
"""

from collections.abc import Sequence

import numpy as np
from pyspark.sql import DataFrame

from drift_spark.core.bins import IntArray
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.bucketize import (
    BucketSpec,
    add_window_and_buckets,
    build_bucket_sql,
    build_feature_buckets,
)
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.store.spark_arrow import dataframe_to_arrow

_BITS_PER_BUCKET = 12
"""Enough for any bucket index."""
_BUCKET_MASK = 2**_BITS_PER_BUCKET - 1
_BUCKETS_PER_WORD = 5
"""The number of bucket indices that are packed into one 64-bit integer."""
_OVERSAMPLING_FACTOR = 1.1
"""The sample size is random, so Spark samples more rows than requested and the driver drops the excess."""


def sample_binned_rows(
    source: Source, request: CountRequest, row_counts: Sequence[int], sample_sizes: Sequence[int]
) -> list[IntArray]:
    """Return, for each window, the cell indices of sampled rows, with shape [row, bin spec].

    Window i has about `row_counts[i]` rows, and its sample has at most `sample_sizes[i]`.
    """
    features = [build_feature_buckets(bin_spec, request.privacy) for bin_spec in request.bin_specs]
    frame, word_columns = _select_packed_buckets(source, request, features)
    frame = _sample_distinct_rows(frame, word_columns, request, row_counts, sample_sizes)
    table = dataframe_to_arrow(frame).sort_by([("window_index", "ascending"), ("place", "ascending")])
    window_indices, _, copy_counts, *words = (column.to_numpy() for column in table.columns)

    window_bounds = np.searchsorted(window_indices, np.arange(len(sample_sizes) + 1))
    samples = []
    for start, end, sample_size in zip(window_bounds, window_bounds[1:], sample_sizes, strict=False):
        row_indices = start + _subsample_copies(copy_counts[start:end], sample_size)
        cell_columns = []
        for feature_index, buckets in enumerate(features):
            word_values = words[feature_index // _BUCKETS_PER_WORD][row_indices]
            bucket_indices = (word_values >> _get_bit_offset(feature_index)) & _BUCKET_MASK
            cell_columns.append(buckets.targets[bucket_indices])
        samples.append(np.column_stack(cell_columns))
    return samples


def _get_bit_offset(feature_index: int) -> int:
    return (feature_index % _BUCKETS_PER_WORD) * _BITS_PER_BUCKET


def _select_packed_buckets(
    source: Source, request: CountRequest, features: Sequence[BucketSpec]
) -> tuple[DataFrame, list[str]]:
    """Return a frame of `window_index` and each row's buckets packed into words, and the word columns' names."""
    buckets_by_alias = {f"v{index}": buckets for index, buckets in enumerate(features)}

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        return [f"{buckets.build_value_sql(schema_group)} AS {alias}" for alias, buckets in buckets_by_alias.items()]

    frame = source.select_rows(build_columns, request.spans)
    frame = add_window_and_buckets(frame, buckets_by_alias, request)
    shifted_buckets = []
    for feature_index, (alias, buckets) in enumerate(buckets_by_alias.items()):
        bucket_sql = build_bucket_sql(alias, buckets.null_bucket)
        shifted_buckets.append(f"shiftleft(CAST({bucket_sql} AS BIGINT), {_get_bit_offset(feature_index)})")
    word_sql_by_alias = {}
    for start in range(0, len(features), _BUCKETS_PER_WORD):
        word_sql_by_alias[f"p{start}"] = " | ".join(shifted_buckets[start : start + _BUCKETS_PER_WORD])
    word_columns = [f"{word_sql} AS {alias}" for alias, word_sql in word_sql_by_alias.items()]
    return frame.selectExpr("window_index", *word_columns), list(word_sql_by_alias)


def _sample_distinct_rows(
    frame: DataFrame,
    word_columns: Sequence[str],
    request: CountRequest,
    row_counts: Sequence[int],
    sample_sizes: Sequence[int],
) -> DataFrame:
    """Return sampled rows as (window_index, place, copies, *word_columns). `place` is a random rank in the window."""
    rate_literals = []
    for sample_size, row_count in zip(sample_sizes, row_counts, strict=True):
        rate = min(_OVERSAMPLING_FACTOR * sample_size / max(row_count, 1), 1.0)
        rate_literals.append(f"{rate}D")
    rate_sql = f"array({', '.join(rate_literals)})[window_index]"
    start_literals = [f"{start}L" for start, _ in request.windows]
    window_start_sql = f"array({', '.join(start_literals)})[window_index]"

    frame = frame.groupBy(*frame.columns).count()
    frame = frame.selectExpr("*", f"xxhash64({window_start_sql}, {', '.join(word_columns)}) AS draw")
    frame = frame.selectExpr("*", f"floor(`count` * {rate_sql} + shiftrightunsigned(draw, 32) / {2**32}D) AS copies")
    frame = frame.where("copies > 0")
    # Bounds the result even if the source has grown since `row_counts` was computed.
    frame = frame.selectExpr("*", "row_number() OVER (PARTITION BY window_index ORDER BY xxhash64(draw)) AS place")
    frame = frame.where(f"place <= {2 * max(sample_sizes)}")
    return frame.select("window_index", "place", "copies", *word_columns)


def _subsample_copies(copy_counts: IntArray, sample_size: int) -> IntArray:
    """Draw up to `sample_size` copies without replacement, and return each one's index into `copy_counts`."""
    total_count = int(copy_counts.sum())
    copy_indices = np.random.default_rng(0).choice(total_count, min(sample_size, total_count), replace=False)
    return np.searchsorted(np.cumsum(copy_counts), copy_indices, side="right")
