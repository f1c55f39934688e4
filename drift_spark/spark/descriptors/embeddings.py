"""Describes embeddings by the nearest reference cluster centre, in built-in SQL. Executors need no Python."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from drift_spark.core.columns.descriptors import EmbeddingClusters
from drift_spark.core.errors import ConfigError
from drift_spark.spark.profiling.column_sample import sample_reference_rows
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sql import NULL_TEXT, build_array_literal_sql, build_matrix_literal_sql
from drift_spark.stats.clusters import fit_clusters
from drift_spark.store.spark_arrow import dataframe_to_arrow

MAX_EMBEDDING_DIMENSION = 8192
_MAX_SAMPLE_ROWS = 20_000
_MAX_SAMPLE_ELEMENTS = 10_000_000
_PREVIEW_ROWS = 200
_NULL_VECTOR = "CAST(NULL AS ARRAY<FLOAT>)"

InnerProductBuilder = Callable[[str, str], str]
"""A function that returns SQL for the inner product of two float arrays."""


class _VectorMetrics(NamedTuple):
    """SQL for the intermediate values from which the descriptors are computed."""

    error: str
    """The reason why the vector is invalid, or null."""
    norm: str
    squared_distances: str
    """An array of the squared distance to each centre, or null for an invalid vector."""


def field_to_vector_sql(field: SourceField) -> str | None:
    """Return SQL for `field` as a float array, or None if its type cannot hold one. A string is parsed as JSON."""
    if isinstance(field.type, T.StringType):
        return f"from_json({field.sql}, 'array<float>')"
    is_array = isinstance(field.type, T.ArrayType) and isinstance(field.type.elementType, T.NumericType | T.StringType)
    if is_array or field.type.typeName() == "variant":
        return f"try_cast({field.sql} AS ARRAY<FLOAT>)"
    if field.type_category == "empty":
        return _NULL_VECTOR
    return None


def build_vector_sql(schema_group: SchemaGroup, column: str) -> str:
    """Return SQL for `column` as a float array. It is null if the column is absent or has another type."""
    field = schema_group.find_field(column)
    if field is None:
        return _NULL_VECTOR
    return field_to_vector_sql(field) or _NULL_VECTOR


def fit_embedding_clusters(reference: ReferenceRows, column: str) -> EmbeddingClusters:
    """Fit clusters to a sample of `column`, in two Spark jobs.

    Vectors that are zero, not finite, or not of the most common dimension are ignored.
    """
    estimated_dimension = _estimate_dimension(reference, column)
    sample_size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS // estimated_dimension)
    frame = _select_nonempty_vectors(sample_reference_rows(reference, sample_size), column)
    vectors = dataframe_to_arrow(frame.where(f"size(vector) <= {MAX_EMBEDDING_DIMENSION}"))["vector"]

    dimensions = pc.list_value_length(vectors).to_numpy()
    dimension_counts = np.bincount(dimensions, minlength=estimated_dimension + 1)
    dimension = int(dimension_counts.argmax()) or estimated_dimension  # The argmax is 0 for an empty sample.
    elements = pc.list_flatten(vectors.filter(dimensions == dimension)).to_numpy()
    clusters = fit_clusters(elements.reshape(-1, dimension))
    if clusters is None:
        raise ConfigError(f"embeddings: the reference has too few vectors in {column!r} that are finite and not zero")
    return clusters


def _select_nonempty_vectors(rows: ReferenceRows, column: str) -> DataFrame:
    def build_columns(schema_group: SchemaGroup) -> list[str]:
        return [f"{build_vector_sql(schema_group, column)} AS vector"]

    return rows.source.select_rows(build_columns, rows.spans).where("size(vector) > 0").select("vector")


def _estimate_dimension(reference: ReferenceRows, column: str) -> int:
    """Return the median dimension of the first vectors. Raise ConfigError if there are none, or it is too large."""
    rows = _select_nonempty_vectors(reference, column).selectExpr("size(vector)").take(_PREVIEW_ROWS)
    if not rows:
        raise ConfigError(f"embeddings: {column!r} holds no arrays of numbers in the reference")
    dimension = int(np.median([row[0] for row in rows]))
    if dimension > MAX_EMBEDDING_DIMENSION:
        raise ConfigError(
            f"embeddings: {column!r} has {dimension:,} dimensions, and the limit is {MAX_EMBEDDING_DIMENSION:,}"
        )
    return dimension


def build_embedding_descriptors(
    frame: DataFrame, vector_sql: str, clusters: EmbeddingClusters, prefix: str
) -> tuple[DataFrame, dict[str, str]]:
    """Return `frame` with intermediate columns whose names start with `prefix`, and SQL on it for each descriptor."""
    frame, metrics = _add_vector_metrics(frame, vector_sql, clusters, prefix)
    # A normalized vector has norm 1 up to rounding error, which differs between machines and must not count as drift.
    norm_decimals = 2 - math.floor(math.log10(1.5 * clusters.typical_norm))
    min_squared_distance = f"array_min({metrics.squared_distances})"
    cluster_number = f"array_position({metrics.squared_distances}, {min_squared_distance})"
    return frame, {
        "cluster": f"coalesce('cluster ' || {cluster_number}, {metrics.error})",
        "distance": f"round(sqrt(abs({min_squared_distance})), 3)",
        "topic": NULL_TEXT,  # It depends on the row's window, so `TopicAssigner` fills it in for each scan.
        "norm": f"IF({metrics.error} IS NULL, round({metrics.norm}, {norm_decimals}), NULL)",
    }


def _add_vector_metrics(
    frame: DataFrame, vector_sql: str, clusters: EmbeddingClusters, prefix: str
) -> tuple[DataFrame, _VectorMetrics]:
    """Add each intermediate value as a separate column, so that Spark computes it once for all descriptors."""
    centres = np.array(clusters.centres)
    build_inner_product = get_inner_product_builder(frame)
    vector_column = f"{prefix}_vector"
    norm_column = f"{prefix}_norm"
    distances_column = f"{prefix}_gaps"
    error_sql = build_vector_error_sql(vector_column, norm_column, centres.shape[1])

    # The squared distance from the vector's direction u to a centre c is 1 + |c|^2 - 2 u.c.
    constant_terms = 1 + (centres**2).sum(axis=1)
    constant_terms_sql = build_array_literal_sql(constant_terms.tolist(), "DOUBLE")
    distance_sql = f"{constant_terms_sql}[i] - 2 * {build_inner_product('own.vector', 'centre')} / own.norm"
    per_centre_sql = f"transform({build_matrix_literal_sql(clusters.centres)}, (centre, i) -> {distance_sql})"
    # Spark may inline a column's definition in the loop over the centres, but evaluates a lambda's argument once.
    argument_sql = f"array(named_struct('vector', {vector_column}, 'norm', {norm_column}))"
    distances_sql = f"transform({argument_sql}, own -> {per_centre_sql})[0]"
    is_valid_sql = f"{vector_column} IS NOT NULL AND {error_sql} IS NULL"

    frame = frame.selectExpr("*", f"{vector_sql} AS {vector_column}")
    frame = frame.selectExpr("*", f"{build_norm_sql(vector_column, build_inner_product)} AS {norm_column}")
    frame = frame.selectExpr("*", f"IF({is_valid_sql}, {distances_sql}, NULL) AS {distances_column}")
    return frame, _VectorMetrics(error_sql, norm_column, distances_column)


def build_norm_sql(vector_sql: str, build_inner_product: InnerProductBuilder) -> str:
    """Return SQL for the Euclidean norm. It is null for a null vector, and NaN if an element is null."""
    squared_norm_sql = build_inner_product(vector_sql, vector_sql)
    return f"sqrt(coalesce({squared_norm_sql}, IF({vector_sql} IS NULL, NULL, CAST('NaN' AS DOUBLE))))"


def build_vector_error_sql(vector_sql: str, norm_sql: str, dimension: int) -> str:
    """Return SQL for the reason why a vector has no direction. It is null for a valid or null vector.

    Spark orders NaN above infinity, so one comparison detects both.
    """
    return (
        f"CASE WHEN {vector_sql} IS NULL THEN NULL "
        f"WHEN size({vector_sql}) <> {dimension} THEN 'wrong length' "
        f"WHEN NOT {norm_sql} < CAST('Infinity' AS DOUBLE) THEN 'NaN' "
        f"WHEN {norm_sql} = 0 THEN 'zero vector' END"
    )


def get_inner_product_builder(frame: DataFrame) -> InnerProductBuilder:
    """Return a builder that uses `vector_inner_product` (Spark 4.2) if available, or else a much slower loop."""
    try:
        frame.selectExpr("vector_inner_product(array(1F), array(1F))").schema  # noqa: B018 - Connect analyses lazily
    except AnalysisException:
        return _build_loop_inner_product_sql
    return _build_native_inner_product_sql


def _build_loop_inner_product_sql(left_sql: str, right_sql: str) -> str:
    return f"aggregate(zip_with({left_sql}, {right_sql}, (x, y) -> x * y), 0D, (total, term) -> total + term)"


def _build_native_inner_product_sql(left_sql: str, right_sql: str) -> str:
    return f"CAST(vector_inner_product({left_sql}, {right_sql}) AS DOUBLE)"
