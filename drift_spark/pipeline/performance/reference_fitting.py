"""Fit one segment's metric baselines and score calibrations from its label sums. No Spark job runs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from drift_spark.config.model import ModelConfig
from drift_spark.core.calendar.windows import Calendar, Span, Window
from drift_spark.core.counts import Segment
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.checks.performance import MetricBaseline, find_metric_outliers, fit_metric_baseline
from drift_spark.detection.reference_outliers import assign_weekly_phases
from drift_spark.spark.labels.grouped_sums import ALL_WINDOWS
from drift_spark.spark.labels.label_sums import LabelSumsByIndex
from drift_spark.stats.performance import calibration
from drift_spark.stats.performance.chance import compute_chance_levels
from drift_spark.stats.performance.label_rates import LabelRates, compute_label_rates, sum_by_score_group
from drift_spark.stats.performance.metrics import LabelSums, MetricValue, compute_metrics

MIN_SEGMENT_CALIBRATION_LABELS = 2000
"""A segment with fewer labels uses the whole table's calibration, which is more accurate than its own would be."""


class SegmentSums(NamedTuple):
    """The label sums of one segment in the reference or calibration period."""

    segment: Segment
    total: LabelSums
    windows: dict[Span, LabelSums]
    """The sums of each window in which the segment has rows."""


def group_by_segment(sums: LabelSumsByIndex, segments: Sequence[Segment], spans: Sequence[Span]) -> list[SegmentSums]:
    """Regroup `sums`, which must include the totals at ALL_WINDOWS, in the order of `segments`."""
    grouped = []
    for segment_index, segment in enumerate(segments):
        total = sums.get((ALL_WINDOWS, segment_index), LabelSums())
        key_by_span = {span: (window_index, segment_index) for window_index, span in enumerate(spans)}
        windows = {span: sums[key] for span, key in key_by_span.items() if key in sums}
        grouped.append(SegmentSums(segment, total, windows))
    return grouped


def find_outlier_windows(
    model: ModelConfig, sums: SegmentSums, windows: Sequence[Window], calendar: Calendar
) -> list[Window]:
    """Return those of the calibration `windows` in which a metric that measures the segment's skill is an outlier."""
    metrics_by_window = [
        compute_metrics(model.task, window_sums) if window_sums and _is_large_enough(model, window_sums) else {}
        for window_sums in (sums.windows.get(window.span) for window in windows)
    ]
    phases = assign_weekly_phases(windows, calendar)
    is_outlier = np.zeros(len(windows), dtype=bool)
    for metric, chance in compute_chance_levels(model.task, sums.total).items():
        values = [metrics.get(metric, MetricValue(None)) for metrics in metrics_by_window]
        is_outlier |= find_metric_outliers(metric, values, chance, phases)
    return [windows[index] for index in np.flatnonzero(is_outlier).tolist()]


def exclude_windows(sums: SegmentSums, windows: Iterable[Window]) -> SegmentSums:
    """Remove `windows` from `sums.windows`. The total is unchanged."""
    spans = {window.span for window in windows}
    return sums._replace(windows={span: window for span, window in sums.windows.items() if span not in spans})


def fit_metric_baselines(model: ModelConfig, sums: SegmentSums) -> dict[str, MetricBaseline]:
    """Return the baseline of each metric that has one. Empty if the segment has fewer than `min_labels` labels.

    The variation between windows is fitted on those with at least half of `min_labels`.
    """
    if sums.total.n_labelled < model.labels.min_labels:
        return {}
    large_windows = [window for window in sums.windows.values() if _is_large_enough(model, window)]
    metrics_by_window = [compute_metrics(model.task, window) for window in large_windows]
    chance_levels = compute_chance_levels(model.task, sums.total)
    metric_baselines = {}
    for metric, total_value in compute_metrics(model.task, sums.total).items():
        window_values = [metrics[metric] for metrics in metrics_by_window]
        metric_baseline = fit_metric_baseline(metric, total_value, window_values, chance_levels.get(metric))
        if metric_baseline:
            metric_baselines[metric] = metric_baseline
    return metric_baselines


def fit_binary_calibration(layout: SegmentLayout, sums: SegmentSums) -> calibration.ScoreCalibration | None:
    """Return the calibration of a binary model's score, or None if the segment gets none of its own."""
    if not _can_calibrate(layout, sums):
        return None
    counts_by_window = [window.by_cell[0] for window in sums.windows.values() if window.by_cell]
    if not counts_by_window:
        # Single windows were not counted by cell, so the whole period counts as one window.
        counts_by_window = [sums.total.by_cell[0]]
    labelled = np.stack([counts.labelled for counts in counts_by_window])
    positives = np.stack([counts.positives for counts in counts_by_window])
    label_rates = _compute_label_rates(sums.total)
    return calibration.fit_score_calibration(labelled, positives, label_rates[0])


def fit_class_calibrations(layout: SegmentLayout, sums: SegmentSums) -> list[calibration.ClassCalibration] | None:
    """Return a calibration for each class of a multiclass model, or None if the segment gets none of its own.

    At least two classes must have MIN_LABELS_PER_CLASS labels.
    """
    if not _can_calibrate(layout, sums):
        return None
    counts_by_class = sums.total.by_cell
    common_class_count = sum(counts.positives.sum() >= calibration.MIN_LABELS_PER_CLASS for counts in counts_by_class)
    if common_class_count < 2:
        return None
    rates_by_class = _compute_label_rates(sums.total)
    return list(map(calibration.fit_class_calibration, counts_by_class, rates_by_class))


def _is_large_enough(model: ModelConfig, window: LabelSums | None) -> bool:
    return window is not None and 2 * window.n_labelled >= model.labels.min_labels


def _can_calibrate(layout: SegmentLayout, sums: SegmentSums) -> bool:
    """Return whether the segment gets its own calibration. The whole table and model versions have no minimum size."""
    if not sums.total.by_cell:
        return False
    return layout.is_whole_model(sums.segment) or sums.total.n_labelled >= MIN_SEGMENT_CALIBRATION_LABELS


def _compute_label_rates(total: LabelSums) -> list[LabelRates]:
    row_counts = [sum_by_score_group(counts.rows) for counts in total.by_cell]
    labelled_counts = [sum_by_score_group(counts.labelled) for counts in total.by_cell]
    return compute_label_rates(row_counts, labelled_counts)
