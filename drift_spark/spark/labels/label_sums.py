"""Reduce labelled rows to sums by window and segment. Only aggregates reach the driver."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.bucketize import (
    BucketSpec,
    add_window_and_buckets,
    build_bucket_sql,
    build_feature_buckets,
    build_segment_buckets,
)
from drift_spark.spark.labels.grouped_sums import (
    ALL_WINDOWS,
    ROW_COUNT_AGGREGATES,
    AggregateRow,
    SeriesKey,
    aggregate_by_series,
    build_moments_sql,
    collect_by_series,
    sum_moments,
    sum_row_counts,
)
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.spark.labels.score_sums import sum_scores
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.stats.performance.metrics import ClassCounts, LabelSums

LabelSumsByIndex = dict[SeriesKey, LabelSums]
"""Sums by index into the request's windows and segments. A series without rows has no entry."""


def sum_labels(label_join: LabelJoin, request: CountRequest, all_windows: bool = False) -> LabelSumsByIndex:
    """Return the label sums of each window and segment of `request`.

    Runs one Spark job, and a second only if scores are so close that rounding them could change an AUC.

    `request.bin_specs` is empty or holds those of the model's scores, in which case labels are also counted by score
    cell. `all_windows` adds the total over all windows, at the window index ALL_WINDOWS.
    """
    frame = _select_rows_by_segment(label_join, request)
    if all_windows:
        frame = frame.withColumn("window_index", F.expr(f"explode(array(window_index, {ALL_WINDOWS}))"))
    if label_join.model.task == "regression":
        rows_by_series = collect_by_series(_aggregate_regression_errors(frame))
        return {key: _build_regression_sums(rows) for key, rows in rows_by_series.items()}
    if label_join.model.task == "multiclass" and not label_join.class_scores:
        rows_by_series = collect_by_series(_aggregate_class_counts(frame))
        return {key: _build_multiclass_sums(rows) for key, rows in rows_by_series.items()}
    return sum_scores(frame, label_join, request, all_windows)


def _select_rows_by_segment(label_join: LabelJoin, request: CountRequest) -> DataFrame:
    """Repeat each labelled row for the whole table and for each of its segments, and add each score's cell index."""
    segment_buckets = {
        f"s{index}": build_segment_buckets(column, request) for index, column in enumerate(request.segment_columns)
    }

    def build_segment_columns(schema_group: SchemaGroup) -> list[str]:
        return [f"{buckets.build_value_sql(schema_group)} AS {alias}" for alias, buckets in segment_buckets.items()]

    frame = label_join.select_labelled_rows(request.spans, build_segment_columns)

    segment_indices = ["0"]  # Every row belongs to the whole table.
    for alias, buckets in segment_buckets.items():
        targets = ", ".join(map(str, buckets.targets))
        bucket_sql = build_bucket_sql(alias, buckets.nan_bucket + 1)
        segment_indices.append(f"array({targets})[{bucket_sql}]")

    score_buckets: dict[str, BucketSpec] = {
        name: build_feature_buckets(bin_spec, request.privacy)
        for name, bin_spec in zip(label_join.counted_columns, request.bin_specs, strict=False)
    }
    cell_columns = []
    for index, name in enumerate(label_join.counted_columns):
        cell_sql = build_bucket_sql(name, 0) if score_buckets else "CAST(NULL AS INT)"
        cell_columns.append(f"{cell_sql} AS cell{index}")

    frame = add_window_and_buckets(frame, segment_buckets | score_buckets, request)
    frame = frame.selectExpr(
        "window_index",
        f"explode(array({', '.join(segment_indices)})) AS segment",
        *cell_columns,
        *label_join.score_columns,
        "prediction",
        "label",
        "matched",
        "conflicting",
    )
    return frame.where("segment >= 0")


def _aggregate_regression_errors(frame: DataFrame) -> DataFrame:
    """Aggregate the moments of the rows that have both a label and a prediction."""
    frame = frame.selectExpr("*", "prediction - label AS error")
    aggregates = {
        **ROW_COUNT_AGGREGATES,
        **build_moments_sql("residual", "error"),
        **build_moments_sql("loss", "abs(error)"),
        **build_moments_sql("square", "error * error"),
        **build_moments_sql("label", "IF(error IS NULL, NULL, label)"),
        **build_moments_sql("prediction", "IF(error IS NULL, NULL, prediction)"),
    }
    return aggregate_by_series(frame, [], aggregates)


def _build_regression_sums(rows: list[AggregateRow]) -> LabelSums:
    return LabelSums(
        **sum_row_counts(rows, "residual_n"),
        losses=sum_moments(rows, "loss"),
        residuals=sum_moments(rows, "residual"),
        squared_errors=sum_moments(rows, "square"),
        labels=sum_moments(rows, "label"),
        predictions=sum_moments(rows, "prediction"),
    )


def _aggregate_class_counts(frame: DataFrame) -> DataFrame:
    """Aggregate the margins and the diagonal of the confusion matrix.

    The full matrix is not collected: with many classes, it has about as many entries as there are rows.
    """
    confusion_matrix = aggregate_by_series(frame, ["label", "prediction"], ROW_COUNT_AGGREGATES)
    # Each entry appears twice: under its label (side 0) and under its prediction (side 1).
    entries_by_side = confusion_matrix.selectExpr(
        "*",
        "IF(label IS NULL OR prediction IS NULL, 0, n_rows) AS n",
        "posexplode(array(label, prediction)) AS (side, class)",
    )
    row_counts = {name: f"sum(IF(side = 0, {name}, 0))" for name in ROW_COUNT_AGGREGATES}
    class_counts = {
        "actual": "sum(IF(side = 0, n, 0))",
        "predicted": "sum(IF(side = 1, n, 0))",
        "hits": "sum(IF(side = 0 AND label = prediction, n, 0))",
    }
    return aggregate_by_series(entries_by_side, ["class"], row_counts | class_counts)


def _build_multiclass_sums(rows: list[AggregateRow]) -> LabelSums:
    class_counts = sorted(ClassCounts(row["actual"], row["predicted"], row["hits"]) for row in rows)
    return LabelSums(
        **sum_row_counts(rows, "actual"),
        classes=tuple(counts for counts in class_counts if counts.actual or counts.predicted),
    )
