"""Draws a bounded sample of some windows' rows, for the search for the slice that a fault affects."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from drift_spark.core.calendar.windows import DAY, HOUR
from drift_spark.core.count_request import CountRequest
from drift_spark.core.sql import quote_literal
from drift_spark.spark.counting.bucketize import add_window_and_buckets, build_feature_buckets
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_number_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.store.spark_arrow import dataframe_to_arrow

_HASH_MODULUS = 2**20


def sample_slice_rows(
    source: Source,
    request: CountRequest,
    rates: Sequence[float],
    categorical_columns: Sequence[str],
    numeric_columns: Sequence[str],
    limit: int,
) -> pa.Table:
    """Return up to `limit` distinct sampled rows, from one Spark job. `Scanner` describes the columns.

    A row is sampled at its window's entry in `rates`, by a hash of its time, `categorical_columns` and
    `numeric_columns`. So a window's sample depends neither on partitioning nor on the rest of `request`. Rows that are
    equal in all hashed values are sampled together, and only `limit` bounds the result.
    """
    assert source.timestamp_parser is not None
    features = {
        f"v{index}": build_feature_buckets(bin_spec, request.privacy)
        for index, bin_spec in enumerate(request.bin_specs)
    }
    categories = {f"c{index}": name for index, name in enumerate(categorical_columns)}

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        numbers = [build_number_sql(schema_group, name) for name in numeric_columns]
        columns = [f"xxhash64({', '.join(['0', *numbers])}) AS numbers"]
        for alias, name in categories.items():
            columns.append(f"{build_category_sql(schema_group, name)} AS {alias}")
        for alias, buckets in features.items():
            columns.append(f"{buckets.build_value_sql(schema_group)} AS {alias}")
        return columns

    thresholds = ", ".join(str(round(rate * _HASH_MODULUS)) for rate in rates)
    hashed_columns = ", ".join(["t", "numbers", *categories])
    is_sampled = f"pmod(xxhash64({hashed_columns}), {_HASH_MODULUS}) < array({thresholds})[window_index]"
    zone = quote_literal(source.timestamp_parser.zone)
    local_seconds = f"unix_seconds(from_utc_timestamp(timestamp_seconds(t), {zone}))"

    frame = source.select_rows(build_columns, request.spans)
    frame = add_window_and_buckets(frame, {}, request).where(is_sampled)
    frame = frame.selectExpr("window_index", f"pmod({local_seconds}, {DAY}) DIV {HOUR} AS hour", *categories, *features)
    table = dataframe_to_arrow(frame.groupBy(*frame.columns).count().limit(limit))

    for alias, buckets in features.items():
        values = table[alias].to_numpy()
        bucket_indices = np.searchsorted(buckets.cuts, values, side="right")
        bucket_indices = np.where(np.isnan(values), buckets.nan_bucket, bucket_indices)
        table = table.append_column(f"cell_{alias}", pa.array(buckets.targets[bucket_indices]))
    return table
