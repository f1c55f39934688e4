"""Estimate the model's metrics from stored counts, and detect degraded estimates. No Spark job runs."""

from collections.abc import Mapping, Sequence

import numpy as np

from drift_spark.config.model import ModelConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import FloatArray, IntArray
from drift_spark.core.columns.class_names import normalize_class
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.checks.performance import (
    MetricBaseline,
    MetricDegradation,
    find_estimated_degradations,
    fit_estimate_baselines,
)
from drift_spark.pipeline.performance.model_scores import ModelScores
from drift_spark.pipeline.performance.reference_performance import ReferencePerformance
from drift_spark.spark.labels.class_sql import UNKNOWN_CLASS, build_class_indices, is_positive_prediction
from drift_spark.stats.performance.calibration import ClassCalibration, ScoreCalibration
from drift_spark.stats.performance.estimation import (
    MetricEstimates,
    estimate_binary_metrics,
    estimate_multiclass_metrics,
)
from drift_spark.stats.performance.label_rates import LabelRates
from drift_spark.stats.performance.metrics import get_metric_names

CellCountsByColumn = Mapping[str, IntArray]
"""The cell counts of the model's outputs in one window and segment, by column name."""


class PerformanceEstimator:
    """An estimator of metrics without labels, based on the score calibrations of one baseline."""

    def __init__(
        self,
        model: ModelConfig,
        baseline: Baseline,
        layout: SegmentLayout,
        scores: ModelScores,
        reference: ReferencePerformance | None,
    ) -> None:
        self._model = model
        self._baseline = baseline
        self._layout = layout
        self._scores = scores
        self._prediction_categories = _get_prediction_categories(model, baseline)
        self._calibrations: dict[Segment, ScoreCalibration | list[ClassCalibration] | None] = {}
        if reference and scores.bin_specs:
            calibrations = reference.class_calibrations if scores.class_columns else reference.calibrations
            self._calibrations = dict(zip(baseline.segments, calibrations, strict=False))
        self._is_descending = bool(reference and reference.has_descending_cells)
        self._estimate_baselines: dict[Segment, dict[str, MetricBaseline]] = {}

    def get_reference_label_rates(self, segment: Segment) -> list[LabelRates]:
        """Return, for each score, the rates at which the rows of `segment` were labelled in the reference."""
        calibration = self._get_calibration(segment)
        if isinstance(calibration, ScoreCalibration):
            return [calibration.label_rates]
        return [class_calibration.actual.label_rates for class_calibration in calibration or []]

    def estimate_metrics(
        self, segment: Segment, cells: CellCountsByColumn, label_rates: Sequence[LabelRates]
    ) -> MetricEstimates:
        """Estimate the metrics of the rows that are labelled at `label_rates`, or of all rows if that is empty.

        The result is empty if `segment` has no calibration, or `cells` lacks one of the model's outputs.
        """
        calibration = self._get_calibration(segment)
        bin_specs = self._scores.bin_specs
        if not calibration or any(bin_spec.name not in cells for bin_spec in bin_specs):
            return {}
        predicted_proportions = None
        unknown_metrics: tuple[str, ...] = ()
        if self._model.prediction:
            prediction_cells = cells.get(self._model.prediction, np.zeros(1, dtype=np.int64))
            prediction_counts = prediction_cells[:-1]  # The last cell counts missing values.
            if not prediction_counts.any():
                return {}
            known_category_count = prediction_counts[: len(self._prediction_categories)].sum()
            if 2 * known_category_count >= prediction_counts.sum():
                predicted_proportions = self._count_predicted_classes(prediction_counts) / prediction_counts.sum()
            else:
                # Most predictions are in the cell of new values, such as "2.0" for 2, which hides their classes.
                unknown_metrics = get_metric_names("binary", has_score=False)
        score_counts = [cells[bin_spec.name] for bin_spec in bin_specs]
        label_rates = label_rates or [()] * len(bin_specs)
        if not isinstance(calibration, ScoreCalibration):
            return estimate_multiclass_metrics(bin_specs, calibration, score_counts, predicted_proportions, label_rates)
        positive_proportion = None if predicted_proportions is None else float(predicted_proportions[0])
        estimates = estimate_binary_metrics(
            bin_specs[0], calibration, score_counts[0], positive_proportion, label_rates[0], self._is_descending
        )
        return {metric: estimate for metric, estimate in estimates.items() if metric not in unknown_metrics}

    def find_degradations(
        self, segment: Segment, estimates: MetricEstimates, metric_baselines: Mapping[str, MetricBaseline], alpha: float
    ) -> list[MetricDegradation]:
        """Return the `estimates` that are degraded against both `metric_baselines` and the estimates' own baselines."""
        if not find_estimated_degradations(estimates, [metric_baselines], alpha):
            return []  # Most windows return here, so the estimates' baselines are fitted lazily.
        if segment not in self._estimate_baselines:
            self._estimate_baselines[segment] = self._fit_estimate_baselines(segment)
        return find_estimated_degradations(estimates, [metric_baselines, self._estimate_baselines[segment]], alpha)

    def _get_calibration(self, segment: Segment) -> ScoreCalibration | list[ClassCalibration] | None:
        """Return the calibration of `segment`, or that of the whole table if it is too small to have one.

        A model version has no fallback, because one model's calibration does not apply to another.
        """
        calibration = self._calibrations.get(segment)
        if calibration or self._layout.is_whole_model(segment):
            return calibration
        return self._calibrations.get(WHOLE_TABLE)

    def _count_predicted_classes(self, prediction_counts: IntArray) -> FloatArray:
        """Return the rows predicted as each class that has a score: shape (classes,), or (1,) for a binary model."""
        categories = self._prediction_categories
        category_counts = prediction_counts[: len(categories)]
        if self._scores.class_columns:
            classes = list(self._scores.class_columns)
            index_by_name = build_class_indices(classes)
            class_indices = np.array([index_by_name.get(normalize_class(name), UNKNOWN_CLASS) for name in categories])
            class_counts = [category_counts[class_indices == index].sum() for index in range(len(classes))]
            return np.array(class_counts, dtype=float)
        is_positive = [is_positive_prediction(category, self._model) for category in categories]
        if any(is_positive):
            return np.array([category_counts @ is_positive], dtype=float)
        # A class that was never predicted in the reference has no cell of its own.
        other_count = prediction_counts[len(categories) :].sum()
        return np.array([other_count], dtype=float)

    def _fit_estimate_baselines(self, segment: Segment) -> dict[str, MetricBaseline]:
        """Fit the variation of each estimate over the calibration windows, which need no labels for this."""
        baseline = self._baseline
        label_rates = self.get_reference_label_rates(segment)
        segment_index = baseline.segments.index(segment) if segment in baseline.segments else 0
        output_indices = {
            bin_spec.name: index for index, bin_spec in enumerate(baseline.bin_specs) if bin_spec.role != "feature"
        }
        # Each array has the shape (windows, cells).
        calibration_cells = {
            name: baseline.calibration.cells[index][:, segment_index] for name, index in output_indices.items()
        }
        row_counts = baseline.calibration.rows[:, segment_index]
        is_large_enough = 2 * row_counts >= self._model.labels.min_labels
        window_estimates = []
        for window_index in np.flatnonzero(is_large_enough):
            window_cells = {name: cells[window_index] for name, cells in calibration_cells.items()}
            window_estimates.append(self.estimate_metrics(segment, window_cells, label_rates))
        if window_estimates:
            total_cells = {name: cells.sum(axis=0) for name, cells in calibration_cells.items()}
        else:
            total_cells = {name: baseline.reference[index][segment_index] for name, index in output_indices.items()}
        total_estimates = self.estimate_metrics(segment, total_cells, label_rates)
        return fit_estimate_baselines(total_estimates, window_estimates)


def _get_prediction_categories(model: ModelConfig, baseline: Baseline) -> Sequence[str]:
    for bin_spec in baseline.bin_specs:
        if bin_spec.name == model.prediction:
            return bin_spec.categories
    return ()
