"""Marks the embeddings that belong to a new topic. That depends on their whole window, which is scanned first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pyspark.sql import functions as F

from drift_spark.core.bins import FloatArray
from drift_spark.core.calendar.windows import Span
from drift_spark.core.columns.descriptors import KNOWN_TOPIC, NEW_TOPIC, FittedDescriptors, get_topic_feature_name
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.bucketize import add_window_and_buckets
from drift_spark.spark.descriptors.embeddings import (
    InnerProductBuilder,
    build_norm_sql,
    build_vector_error_sql,
    build_vector_sql,
    get_inner_product_builder,
)
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import (
    build_array_literal_sql,
    build_matrix_literal_sql,
    build_span_lookup_sql,
    prevent_pushdown,
)
from drift_spark.stats.topics import FOLD_COUNT, compute_topic_boundaries
from drift_spark.store.spark_arrow import dataframe_to_arrow

_FIXED_POINT_SCALE = 2**20
"""Vectors are summed as integers, because a sum of doubles would depend on the order of the rows."""


class _VectorSpace(NamedTuple):
    """The reference's mean vector, and the inner product to use with vectors of its dimension."""

    mean: Sequence[float]
    build_inner_product: InnerProductBuilder

    def build_fold_sql(self, vector_sql: str) -> str:
        """Return SQL for the fold index. Identical vectors share a fold, so one repeated item is not a topic.

        It hashes the inner product with `mean`, because hashing every element would be slow.
        """
        projection_sql = self.build_inner_product(vector_sql, build_array_literal_sql(self.mean, "FLOAT"))
        return f"pmod(xxhash64({projection_sql}), {FOLD_COUNT})"


class TopicAssigner:
    """Fills in the `topic` descriptors of one source, which are null until then. Each window is scanned only once."""

    def __init__(self, descriptors: FittedDescriptors) -> None:
        self.descriptors = descriptors
        self._boundaries: dict[tuple[str, Span], tuple[FloatArray, FloatArray]] = {}
        """By (column, window): weights of shape [fold, dimension] and thresholds of shape [fold]."""

    def assign_topics(self, source: Source, request: CountRequest) -> Source:
        """Return `source` with the topic descriptors in `request.bin_specs` filled in for `request.windows`.

        Runs one Spark job per descriptor, unless all its windows are cached.
        """
        requested_names = {bin_spec.name for bin_spec in request.bin_specs}
        for column, clusters in self.descriptors.clusters.items():
            if get_topic_feature_name(column) not in requested_names:
                continue
            space = _VectorSpace(clusters.covariance.mean, get_inner_product_builder(source.schema_groups[0].frame))
            self._fit_missing_boundaries(source, column, space, request.windows)
            weights, thresholds = zip(*(self._boundaries[column, window] for window in request.windows), strict=True)
            topic_sql = _build_topic_sql(np.array(weights), np.array(thresholds), request.windows, space)
            schema_groups = [
                _set_topic_column(source, schema_group, column, topic_sql) for schema_group in source.schema_groups
            ]
            source = replace(source, schema_groups=schema_groups)
        return source

    def _fit_missing_boundaries(
        self, source: Source, column: str, space: _VectorSpace, windows: Sequence[Span]
    ) -> None:
        missing_windows = [window for window in windows if (column, window) not in self._boundaries]
        if not missing_windows:
            return
        sums, row_counts = _sum_unit_vectors(source, column, space, CountRequest(missing_windows))
        covariance = self.descriptors.clusters[column].covariance
        weights, thresholds = compute_topic_boundaries(covariance, sums, row_counts)
        for window, window_weights, window_thresholds in zip(missing_windows, weights, thresholds, strict=True):
            self._boundaries[column, window] = (window_weights, window_thresholds)


def _sum_unit_vectors(
    source: Source, column: str, space: _VectorSpace, request: CountRequest
) -> tuple[FloatArray, FloatArray]:
    """Normalize and sum the valid vectors. Return sums [window, fold, dimension] and row counts [window, fold]."""
    dimension = len(space.mean)

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        return [f"{build_vector_sql(schema_group, column)} AS v"]

    # A key is a flat index into [window, fold, dimension].
    first_key_sql = prevent_pushdown(f"(window_index * {FOLD_COUNT}L + {space.build_fold_sql('v')}) * {dimension}")
    norm_sql = prevent_pushdown(build_norm_sql("v", space.build_inner_product))
    frame = source.select_rows(build_columns, request.spans)
    frame = add_window_and_buckets(frame, {}, request)
    frame = frame.where(f"size(v) = {dimension}")
    frame = frame.selectExpr("v", f"{norm_sql} AS norm", f"{first_key_sql} AS key")
    frame = frame.where(f"{build_vector_error_sql('v', 'norm', dimension)} IS NULL")
    frame = frame.selectExpr("key", "norm", "posexplode(v) AS (position, number)")
    frame = frame.selectExpr("key + position AS key", f"floor(number / norm * {_FIXED_POINT_SCALE}D + 0.5D) AS term")
    table = dataframe_to_arrow(frame.groupBy("key").agg(F.sum("term"), F.count("*")))
    keys, fixed_point_sums, term_counts = (table_column.to_numpy() for table_column in table.columns)

    shape = (len(request.windows), FOLD_COUNT, dimension)
    sums = np.zeros(shape)
    sums.flat[keys] = fixed_point_sums / _FIXED_POINT_SCALE
    row_counts = np.zeros(shape)
    row_counts.flat[keys] = term_counts
    return sums, row_counts[..., 0]


def _build_topic_sql(weights: FloatArray, thresholds: FloatArray, windows: Sequence[Span], space: _VectorSpace) -> str:
    """Return SQL for the topic of the vector `input.v` at time `input.t`. It is null for an invalid vector.

    `weights` has shape [window, fold, dimension], and `thresholds` has shape [window, fold].
    """
    dimension = weights.shape[-1]
    window_index = build_span_lookup_sql("input.t", windows, [str(index) for index in range(len(windows))])
    boundary_index = f"CAST({window_index} * {FOLD_COUNT} + {space.build_fold_sql('input.v')} AS INT)"
    norm = build_norm_sql("input.v", space.build_inner_product)
    # Spark evaluates a lambda's argument once, so these two values are passed to one, as `own`.
    argument = f"array(named_struct('place', {boundary_index}, 'norm', {norm}))"

    rounded_weights = weights.reshape(-1, dimension).round(3)
    row_weights = f"{build_matrix_literal_sql(rounded_weights.tolist())}[own.place]"
    row_threshold = f"{build_array_literal_sql(thresholds.ravel().tolist(), 'DOUBLE')}[own.place]"
    is_new = f"{space.build_inner_product('input.v', row_weights)} / own.norm > {row_threshold}"
    is_valid = f"{build_vector_error_sql('input.v', 'own.norm', dimension)} IS NULL"
    topic = f"IF({is_valid}, IF({is_new}, '{NEW_TOPIC}', '{KNOWN_TOPIC}'), NULL)"
    return f"IF(size(input.v) = {dimension}, transform({argument}, own -> {topic})[0], NULL)"


def _set_topic_column(source: Source, schema_group: SchemaGroup, column: str, topic_sql: str) -> SchemaGroup:
    """Replace the null placeholder for the topic of `column` by `topic_sql`, with `input` bound to the row."""
    placeholder = schema_group.find_field(get_topic_feature_name(column))
    if placeholder is None or placeholder.type_category == "unsupported":
        return schema_group
    seconds_sql = "0L"
    if source.timestamp_parser:
        seconds_sql = f"coalesce({source.timestamp_parser.build_epoch_seconds_sql(schema_group)}, 0L)"
    argument_sql = f"array(named_struct('v', {build_vector_sql(schema_group, column)}, 't', {seconds_sql}))"
    topic_field = replace(placeholder, alias=f"transform({argument_sql}, input -> {topic_sql})[0]")
    return schema_group.with_synonym(placeholder.name, topic_field)
