"""Computes exact counts per window, segment, feature and cell with the Arrow scan."""

import math

import numpy as np

from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.arrow.counting_task import CountingTask
from drift_spark.spark.counting.arrow.task_distribution import map_row_groups, to_arrow_bucket_spec
from drift_spark.spark.counting.bucketize import build_feature_buckets, build_segment_buckets
from drift_spark.spark.counting.sql_counter import CellCounts
from drift_spark.spark.sources.source import Source
from drift_spark.store.spark_arrow import dataframe_to_arrow


def count_with_arrow(source: Source, request: CountRequest) -> CellCounts:
    """Return the same counts as `count_with_sql`, from one Spark job. pyarrow must be able to read every column."""
    features = [build_feature_buckets(bin_spec, request.privacy) for bin_spec in request.bin_specs]
    segment_columns = [build_segment_buckets(column, request) for column in request.segment_columns]
    task = CountingTask(
        window_count=len(request.windows),
        segment_count=len(request.segments),
        features=[to_arrow_bucket_spec(buckets) for buckets in features],
        segment_columns=[to_arrow_bucket_spec(buckets) for buckets in segment_columns],
    )
    is_categorical_by_column = {buckets.name: buckets.hashed for buckets in (*features, *segment_columns)}
    task_counts = map_row_groups(
        source, request, is_categorical_by_column, task.count_row_groups, "position long, rows long"
    )
    positions, row_counts = dataframe_to_arrow(task_counts.groupBy("position").sum("rows")).columns

    sizes = [math.prod(shape) for shape in task.shapes]
    flat_counts = np.zeros(sum(sizes), dtype=np.int64)
    flat_counts[positions.to_numpy()] = row_counts.to_numpy()
    flat_arrays = np.split(flat_counts, np.cumsum(sizes[:-1]))
    *cells, nan_counts = (array.reshape(shape) for array, shape in zip(flat_arrays, task.shapes, strict=True))
    return CellCounts(cells, nan_counts)
