"""Compute the label sums of a classifier with scores. A multiclass model is one one-vs-rest problem for each class.

An AUC needs the rows in order of score. Spark first groups the rows by a rounded score, so that it sorts few groups.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from pyspark.sql import DataFrame

from drift_spark.core.bins import BinSpec
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.labels.class_sql import UNKNOWN_CLASS
from drift_spark.spark.labels.grouped_sums import (
    ALL_WINDOWS,
    ROW_COUNT_AGGREGATES,
    AggregateRow,
    SeriesKey,
    aggregate_by_series,
    build_moments_sql,
    collect_by_series,
    sum_column,
    sum_moments,
    sum_row_counts,
)
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.stats.performance.metrics import (
    CALIBRATION_BINS,
    DEFAULT_CUTOFF,
    MIN_PROBABILITY,
    ClassCounts,
    LabelsByCell,
    LabelSums,
    MomentSums,
    RankSums,
)

AUC_TOLERANCE = 0.0005
"""The largest error in an AUC that rounding the scores may cause. Above it, the query is repeated without rounding."""
MAX_SERIES_BY_CELL = 2000
"""If a reference has more windows times segments, single windows are counted by cell only for the whole table."""

_ROUNDED_SCORE_SQL = (
    "rint(2000 * (signum(score) * ln(1 + abs(score) * 1e9) - signum(1 - score) * ln(1 + abs(1 - score) * 1e9)))"
)
"""Monotonic in the score over all real numbers. Between 0 and 1, it approximates the log odds in steps of 1/2000."""
_CELL_COUNTS_SQL = "array(cell, n_rows, scored0 + scored1, scored1, n01 + n11, n11)"
"""The cell index, followed by the fields of LabelsByCell."""

_RowsByClass = Sequence[Sequence[AggregateRow]]
"""The aggregate rows of one series, by class index. A binary model has one class."""


def sum_scores(
    frame: DataFrame, label_join: LabelJoin, request: CountRequest, all_windows: bool
) -> dict[SeriesKey, LabelSums]:
    """Return the label sums of each series, in one Spark job, or two if AUC_TOLERANCE is exceeded.

    `frame` has the columns of `label_join`, with each row's window index, segment index and score cells.
    """
    class_count = len(label_join.class_scores)
    select_scored_rows = _select_one_vs_rest_rows if class_count else _select_binary_rows
    scored_rows = select_scored_rows(frame, label_join)
    cell_condition = _build_cell_condition(request, class_count) if all_windows else "true"

    def collect_aggregates(order_sql: str) -> dict[SeriesKey, _RowsByClass]:
        aggregated = _aggregate_scores(scored_rows, order_sql, cell_condition, is_multiclass=class_count > 0)
        rows_by_series = collect_by_series(aggregated, ["by_cell"])
        return {key: _group_by_class(rows, class_count or 1) for key, rows in rows_by_series.items()}

    series = collect_aggregates(_ROUNDED_SCORE_SQL)
    if any(_exceeds_auc_tolerance(rows_by_class) for rows_by_class in series.values()):
        series = collect_aggregates("exact_order")
    if class_count:
        return {key: _build_multiclass_sums(rows_by_class, request.bin_specs) for key, rows_by_class in series.items()}
    uses_cutoff = not label_join.model.prediction
    return {key: _build_binary_sums(rows, request.bin_specs, uses_cutoff) for key, (rows,) in series.items()}


def _build_cell_condition(request: CountRequest, class_count: int) -> str:
    """Return a SQL condition for the reference's series that are counted by cell.

    Only the calibration of a binary model uses single windows.
    """
    if class_count:
        return f"window_index = {ALL_WINDOWS}"
    if len(request.windows) * len(request.segments) <= MAX_SERIES_BY_CELL:
        return "true"
    return f"window_index = {ALL_WINDOWS} OR segment = 0"


def _select_binary_rows(frame: DataFrame, label_join: LabelJoin) -> DataFrame:
    """Orient the score so that higher values mean the positive class. Cells keep the order of the raw score."""
    score = "score0"
    order = "score0"
    if label_join.model.score_direction == "lower_is_positive":
        score = "(1 - score0)"
        order = "-score0"  # Subtraction from 1 would round tiny scores into ties.
    if label_join.model.prediction:
        predicted = f"nullif(prediction, {UNKNOWN_CLASS})"
    else:
        predicted = f"CAST({score} >= {DEFAULT_CUTOFF}D AS INT)"
    return frame.selectExpr(
        "window_index",
        "segment",
        "matched",
        "conflicting",
        "0 AS class",
        "cell0 AS cell",
        f"{score} AS any_score",
        f"{order} AS any_order",
        f"label = {UNKNOWN_CLASS} OR prediction = {UNKNOWN_CLASS} AS unreadable",
        f"nullif(label, {UNKNOWN_CLASS}) AS label",
        f"{predicted} AS predicted",
    )


def _select_one_vs_rest_rows(frame: DataFrame, label_join: LabelJoin) -> DataFrame:
    """Repeat each row for each class. An unknown label is a negative of every class.

    If one of a row's scores is null, all of them become null.
    """
    score_columns = label_join.score_columns
    cell_columns = [f"cell{index}" for index in range(len(score_columns))]
    has_null_score = " OR ".join(f"{name} IS NULL" for name in score_columns)
    most_probable_class = "array_position(scores, array_max(scores)) - 1"
    predicted_class = "prediction" if label_join.model.prediction else most_probable_class

    frame = frame.selectExpr("*", f"IF({has_null_score}, NULL, array({', '.join(score_columns)})) AS scores")
    frame = frame.selectExpr("*", f"array({', '.join(cell_columns)}) AS cells", f"{predicted_class} AS chosen")
    frame = frame.selectExpr("*", f"explode(sequence(0, {len(score_columns) - 1})) AS class")
    return frame.selectExpr(
        "window_index",
        "segment",
        "matched",
        "conflicting",
        "class",
        "scores[class] AS any_score",
        "cells[class] AS cell",
        f"label = {UNKNOWN_CLASS} AS unreadable",
        "scores[class] AS any_order",
        "CAST(label = class AS INT) AS label",
        "CAST(chosen = class AS INT) AS predicted",
    )


def _aggregate_scores(frame: DataFrame, order_sql: str, cell_condition: str, is_multiclass: bool) -> DataFrame:
    """Aggregate by series, class and calibration bin. Rows with equal `order_sql` count as tied in the AUC."""
    frame = _add_score_columns(frame, order_sql, cell_condition, is_multiclass)
    row_aggregates = _build_row_aggregates()
    group_attributes = {"cell": "min(score_cell)", "merges_scores": "min(exact_order) < max(exact_order)"}
    score_groups = aggregate_by_series(
        frame, ["class", "rounded", "bin", "unlabelled_cell"], row_aggregates | group_attributes
    )

    # `below0` and `below1` count the negatives and the positives with a lower score. Ties count half.
    running = "OVER (PARTITION BY window_index, segment, class ORDER BY rounded, bin ROWS UNBOUNDED PRECEDING)"
    rank_columns = [f"sum(scored{label}) {running} - scored{label} / 2 AS below{label}" for label in (0, 1)]
    ranked_groups = score_groups.selectExpr("*", *rank_columns)

    rank_aggregates = _build_rank_aggregates()
    cell_totals = {name: f"sum({name})" for name in row_aggregates}
    by_cell = aggregate_by_series(ranked_groups, ["class", "bin", "cell"], cell_totals | rank_aggregates)

    bin_totals = {name: f"sum({name})" for name in row_aggregates | rank_aggregates}
    bin_totals["by_cell"] = f"flatten(collect_list(IF(cell IS NULL, NULL, {_CELL_COUNTS_SQL})))"
    return aggregate_by_series(by_cell, ["class", "bin"], bin_totals)


def _add_score_columns(frame: DataFrame, order_sql: str, cell_condition: str, is_multiclass: bool) -> DataFrame:
    """Add each row's sort key, calibration bin, log loss and cell. `score` is null unless the row has a label."""
    label_probability = f"least(greatest(IF(label = 1, score, 1 - score), {MIN_PROBABILITY}D), 1D)"
    has_loss = "score IS NOT NULL"
    if is_multiclass:
        has_loss += " AND label = 1"  # A row has one loss, that of its labelled class.
    frame = frame.selectExpr(
        "*",
        "IF(label IS NULL, NULL, any_score) AS score",
        "IF(label IS NULL, NULL, any_order) AS exact_order",
        f"IF(any_score IS NOT NULL AND ({cell_condition}), cell, NULL) AS score_cell",
    )
    return frame.selectExpr(
        "*",
        f"{order_sql} AS rounded",
        f"CAST(ceil(least(greatest(score * {CALIBRATION_BINS}, 1), {CALIBRATION_BINS})) AS INT) AS bin",
        f"IF({has_loss}, -ln({label_probability}), NULL) AS loss",
        # Labelled rows with one rounded score form one group, in their lowest cell, so that cells change no AUC.
        "IF(label IS NULL, score_cell, NULL) AS unlabelled_cell",
    )


def _build_row_aggregates() -> dict[str, str]:
    """Return the additive aggregates over rows.

    `n<label><predicted>` is an entry of the confusion matrix, and `scored<label>` counts the rows that have a score.
    """
    aggregates = dict(ROW_COUNT_AGGREGATES)
    aggregates |= build_moments_sql("loss", "loss")
    aggregates |= build_moments_sql("residual", "score - label")
    for label in (0, 1):
        for predicted in (0, 1):
            aggregates[f"n{label}{predicted}"] = f"count_if(label = {label} AND predicted = {predicted})"
    for label in (0, 1):
        aggregates[f"scored{label}"] = f"count_if(label = {label} AND score IS NOT NULL)"
    aggregates["n_labelled"] = "count_if(label IS NOT NULL AND (score IS NOT NULL OR predicted IS NOT NULL))"
    aggregates["out_of_range_count"] = "count_if(score < 0 OR score > 1)"
    aggregates["unreadable_count"] = "count_if(unreadable)"
    return aggregates


def _build_rank_aggregates() -> dict[str, str]:
    """Return the aggregates over score groups from which an AUC and its error are computed.

    `rank<label>_<power>` sums, over the rows with that label, a power of the number of rows with the other label and
    a lower score. `false_ties` is half the number of (positive, negative) pairs in groups that merge distinct scores.
    """
    aggregates = {}
    for label in (0, 1):
        for power in (1, 2):
            aggregates[f"rank{label}_{power}"] = f"sum(scored{label} * pow(below{1 - label}, {power}))"
    aggregates["false_ties"] = "sum(IF(merges_scores, scored0 / 2 * scored1, 0))"
    return aggregates


def _group_by_class(rows: Sequence[AggregateRow], class_count: int) -> _RowsByClass:
    rows_by_class = []
    for class_index in range(class_count):
        rows_by_class.append([row for row in rows if row["class"] == class_index])
    return rows_by_class


def _exceeds_auc_tolerance(rows_by_class: _RowsByClass) -> bool:
    return any(_compute_max_auc_error(rows) > AUC_TOLERANCE for rows in rows_by_class)


def _compute_max_auc_error(rows: Sequence[AggregateRow]) -> float:
    """Return an upper bound on the AUC's error from pairs of distinct scores that were counted as tied."""
    pair_count = sum_column(rows, "scored0") * sum_column(rows, "scored1")
    return float(sum_column(rows, "false_ties") / max(pair_count, 1))


def _build_binary_sums(rows: Sequence[AggregateRow], bin_specs: Sequence[BinSpec], uses_cutoff: bool) -> LabelSums:
    """Build the sums of one series. `uses_cutoff` means that predictions come from the score and DEFAULT_CUTOFF."""
    true_negatives = sum_column(rows, "n00")
    false_positives = sum_column(rows, "n01")
    false_negatives = sum_column(rows, "n10")
    out_of_range_count = sum_column(rows, "out_of_range_count")
    negative_counts = ClassCounts(true_negatives + false_positives, true_negatives + false_negatives, true_negatives)
    class_counts: tuple[ClassCounts, ...] = (_sum_class_counts(rows), negative_counts)
    if uses_cutoff and out_of_range_count:
        class_counts = ()  # The cutoff applies only to scores that are probabilities.
    return LabelSums(
        **sum_row_counts(rows, "n_labelled"),
        unreadable_count=sum_column(rows, "unreadable_count"),
        classes=class_counts,
        ranks=(_sum_ranks(rows),),
        by_cell=_sum_by_cell([rows], bin_specs),
        losses=sum_moments(rows, "loss"),
        residuals=sum_moments(rows, "residual"),
        calibration_gap=math.fsum(abs(row["residual_1"] or 0) for row in rows),
        out_of_range_count=out_of_range_count,
    )


def _build_multiclass_sums(rows_by_class: _RowsByClass, bin_specs: Sequence[BinSpec]) -> LabelSums:
    """Build the sums of one series. Every class covers all source rows, so row counts come from the first class."""
    first_class_rows = rows_by_class[0]
    all_rows = list(itertools.chain.from_iterable(rows_by_class))
    class_counts = [_sum_class_counts(rows) for rows in rows_by_class]
    compared_count = sum(sum_column(first_class_rows, name) for name in ("n00", "n01", "n10", "n11"))
    unknown_label_count = compared_count - sum(counts.actual for counts in class_counts)
    unknown_prediction_count = compared_count - sum(counts.predicted for counts in class_counts)
    class_counts.append(ClassCounts(unknown_label_count, unknown_prediction_count, 0))
    return LabelSums(
        **sum_row_counts(first_class_rows, "n_labelled"),
        unreadable_count=sum_column(first_class_rows, "unreadable_count"),
        classes=tuple(counts for counts in class_counts if counts.actual or counts.predicted),
        ranks=tuple(_sum_ranks(rows) for rows in rows_by_class),
        by_cell=_sum_by_cell(rows_by_class, bin_specs),
        losses=sum_moments(all_rows, "loss"),
        out_of_range_count=sum_column(all_rows, "out_of_range_count"),
    )


def _sum_class_counts(rows: Sequence[AggregateRow]) -> ClassCounts:
    false_positives = sum_column(rows, "n01")
    false_negatives = sum_column(rows, "n10")
    true_positives = sum_column(rows, "n11")
    return ClassCounts(false_negatives + true_positives, false_positives + true_positives, true_positives)


def _sum_ranks(rows: Sequence[AggregateRow]) -> RankSums:
    return RankSums(positives=_sum_rank_moments(rows, label=1), negatives=_sum_rank_moments(rows, label=0))


def _sum_rank_moments(rows: Sequence[AggregateRow], label: int) -> MomentSums:
    """Return the moments, over the rows with `label`, of the proportion of the other rows that have a lower score."""
    other_count = max(sum_column(rows, f"scored{1 - label}"), 1)
    return MomentSums(
        row_count=sum_column(rows, f"scored{label}"),
        total=sum_column(rows, f"rank{label}_1") / other_count,
        sum_of_squares=sum_column(rows, f"rank{label}_2") / other_count**2,
    )


def _sum_by_cell(rows_by_class: _RowsByClass, bin_specs: Sequence[BinSpec]) -> tuple[LabelsByCell, ...]:
    """Return each class's label counts by score cell. Empty if the series has no score or was not counted by cell."""
    field_count = len(LabelsByCell._fields)
    counts_by_class = []
    for rows, bin_spec in zip(rows_by_class, bin_specs, strict=False):
        flattened = np.concatenate([row["by_cell"] for row in rows])
        records = flattened.reshape(-1, 1 + field_count)
        if not len(records):
            return ()
        cell_indices = records[:, 0]
        counts = np.zeros((bin_spec.cell_count - 1, field_count), dtype=np.int64)
        np.add.at(counts, cell_indices, records[:, 1:])
        counts_by_class.append(LabelsByCell(*counts.T))
    return tuple(counts_by_class)
