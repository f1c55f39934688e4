"""Build one window's rows of `performance` from its metrics and stored counts. No Spark job runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from drift_spark.config.model import ModelConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.evidence import Evidence, Figure
from drift_spark.core.findings import Finding
from drift_spark.core.magnitude import compute_proportion_magnitude
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.checks import performance as performance_checks
from drift_spark.detection.checks.performance import MetricBaseline, SkillLoss
from drift_spark.pipeline.performance.estimates import CellCountsByColumn, PerformanceEstimator
from drift_spark.pipeline.performance.findings import HEALTHY_VERDICTS
from drift_spark.pipeline.performance.inputs import MeasuredMetrics, ModelOutputCounts, Row
from drift_spark.pipeline.performance.model_scores import find_model_scores
from drift_spark.pipeline.performance.reference_checks import find_metric_baseline_problem
from drift_spark.pipeline.performance.reference_performance import ReferencePerformance
from drift_spark.stats import tuning
from drift_spark.stats.performance.estimation import MetricEstimates
from drift_spark.stats.performance.metrics import get_metric_names

SIGNIFICANT_DIGITS = 9
"""Later digits of a sum of doubles depend on row order, and such a difference must not create a revision."""
UNHASHED_COLUMNS = ("value_error", "value_n", "value_note", "label_rates")
"""The columns that are stored only to re-evaluate a window. A change in them alone creates no revision."""
_MIN_HEALTHY_PROPORTION = 0.25
"""If healthy segments hold this much of the labels, a severe drop belongs to the other segments, not to the table."""
_SUPPRESSED_COLUMNS = ("alert", "alert_is_severe", "alert_evidence")
"""A suppressed alert keeps its magnitude, which later shows whether a severe drop is new."""
SELECTIVE_LABELS_NOTE = "only some scores get labels, and the estimate covers the same rows as the value"


class _Alert(NamedTuple):
    message: str
    evidence: Evidence


@dataclass(frozen=True)
class _Evaluation:
    """The result of evaluating one window and segment."""

    verdict: str | None
    note: str | None
    """The reason why the verdict is absent or pending."""
    estimates: MetricEstimates
    is_selective: bool
    """Whether the estimates exclude the rows that get no labels."""
    thresholds: Mapping[str, float | None]
    alerts: Mapping[str, _Alert]
    """The alert, keyed by the metric that raises it."""
    loss: SkillLoss | None = None
    """The size of the alert's fault, if it is known."""


class PerformanceEvaluator:
    """An evaluator of windows against the reference performance of one baseline."""

    def __init__(
        self, model: ModelConfig, baseline: Baseline, reference: ReferencePerformance | None, alpha: float
    ) -> None:
        """Set up the evaluator. `alpha` is a window's false alarm probability, over all its segments and metrics."""
        self.model = model
        self.alpha = alpha
        self.scores = find_model_scores(model, baseline.bin_specs)
        self._layout = SegmentLayout(baseline.segments, model.version)
        self._estimator = PerformanceEstimator(model, baseline, self._layout, self.scores, reference)
        has_score = bool(self.scores.class_columns if model.task == "multiclass" else model.score)
        self._metrics = get_metric_names(model.task, has_score)
        self._segment_count = len(baseline.segments) - 1  # The whole table is not counted.
        self._allows_verdicts = not (reference and reference.estimates_only)
        fitted_baselines: dict[Segment, dict[str, MetricBaseline]] = {}
        self._reference_excluded_proportion = 0.0
        if reference:
            self._reference_excluded_proportion = max(1 - reference.n_labelled / max(reference.n_matched, 1), 0)
            fitted_baselines = dict(zip(baseline.segments, reference.norms, strict=False))
        self._below_chance_segments = {
            segment
            for segment, metric_baselines in fitted_baselines.items()
            if find_metric_baseline_problem(model, metric_baselines)
        }
        self._metric_baselines = {
            segment: metric_baselines
            for segment, metric_baselines in fitted_baselines.items()
            if metric_baselines and segment not in self._below_chance_segments
        }

    def build_rows(
        self,
        findings: Sequence[Finding],
        outputs: Mapping[Segment, ModelOutputCounts],
        metrics_by_segment: Mapping[Segment, MeasuredMetrics],
        mature: bool,
    ) -> list[Row]:
        """Return one row for each segment and metric of a window, the whole table's first.

        If the whole table raises an alert, the alerts of its segments are suppressed, except severe ones under an
        alert that is not. Once the whole table has a verdict, a segment with too few labels for one no longer alerts
        on its estimate.
        """
        critical_segments = {finding.segment for finding in findings if finding.severity == "critical"}
        has_new_version = any(self._get_reference_segment(segment) != segment for segment in outputs)
        table_awaits_labels = self._get_pending_reason(metrics_by_segment[WHOLE_TABLE], mature) is not None
        rows: list[Row] = []
        for segment in sorted(outputs, key=_get_segment_sort_key):
            measured = metrics_by_segment[segment]
            cells = outputs[segment].cells
            if has_new_version and not self._layout.is_version(segment):
                # The reference's calibration does not apply to a new version's scores, which this segment mixes in.
                cells = {}
            pending_reason = self._get_pending_reason(measured, mature)
            if pending_reason:
                evaluation = self._evaluate_estimates(
                    segment, measured, cells, pending_reason, may_warn=table_awaits_labels
                )
            else:
                drifted = outputs[segment].drifted or _has_critical_finding(segment, critical_segments)
                evaluation = self._evaluate_labels(segment, measured, cells, drifted)
            rows += self._build_segment_rows(segment, measured, evaluation)

        whole_table_rows = rows[: len(self._metrics)]
        segment_rows = rows[len(self._metrics) :]
        if any(row["alert"] for row in whole_table_rows):
            if _is_confined_to_segments(whole_table_rows[0]["n_labelled"], segment_rows):
                for row in whole_table_rows:
                    if row["alert"]:
                        row["alert_is_severe"] = False
            is_table_severe = any(row.get("alert_is_severe") for row in whole_table_rows)
            for row in segment_rows:
                if is_table_severe or not row.get("alert_is_severe"):
                    row.update({name: None for name in _SUPPRESSED_COLUMNS if name in row})
        return [_round_floats(row) for row in rows]

    def _get_reference_segment(self, segment: Segment) -> Segment:
        return self._layout.get_reference_segment(segment, self._metric_baselines)

    def _get_metric_baselines(self, segment: Segment) -> dict[str, MetricBaseline]:
        return self._metric_baselines.get(self._get_reference_segment(segment), {})

    def _compute_metric_alpha(self, segment: Segment) -> float:
        """Return the alpha of one metric. The whole table gets half of `alpha`, and the segments share the rest."""
        fraction = 1 / 2
        if segment.key and self._segment_count:
            fraction /= self._segment_count
        return self.alpha * fraction / len(self._metrics)

    def _get_pending_reason(self, measured: MeasuredMetrics, mature: bool) -> str | None:
        """Return why the labels allow no verdict yet, or None if they allow one."""
        labels = self.model.labels
        if not mature:
            return f"labels mature {labels.matures_after} after the window's end"
        if measured.n_labelled < labels.min_labels:
            return f"{measured.n_labelled:,} of the {labels.min_labels:,} labels that a verdict needs"
        return None

    def _compute_thresholds(
        self, segment: Segment, measured: MeasuredMetrics, metric_baselines: Mapping[str, MetricBaseline]
    ) -> dict[str, float | None]:
        if not self._allows_verdicts:
            return {}
        alpha = self._compute_metric_alpha(segment)
        thresholds = {}
        for metric in self._metrics:
            if metric in metric_baselines:
                thresholds[metric] = performance_checks.compute_metric_threshold(
                    metric, metric_baselines[metric], measured.measures[metric], alpha
                )
        return thresholds

    def _evaluate_estimates(
        self, segment: Segment, measured: MeasuredMetrics, cells: CellCountsByColumn, note: str, may_warn: bool
    ) -> _Evaluation:
        """Evaluate a segment that awaits labels.

        The estimates cover the rows that are expected to get a label, at the label rates of the reference.
        """
        metric_baselines = self._get_metric_baselines(segment)
        label_rates = self._estimator.get_reference_label_rates(segment)
        is_selective = any(label_rates)
        estimates = self._estimator.estimate_metrics(segment, cells, label_rates)
        if is_selective and metric_baselines:
            estimates = {metric: estimate for metric, estimate in estimates.items() if metric in metric_baselines}

        degradations = []
        if may_warn and measured.n_rows >= self.model.labels.min_labels:
            ordered_estimates = {metric: estimates[metric] for metric in self._metrics if metric in estimates}
            alpha = self._compute_metric_alpha(segment)
            degradations = self._estimator.find_degradations(segment, ordered_estimates, metric_baselines, alpha)
        thresholds = self._compute_thresholds(segment, measured, metric_baselines)
        for degradation in degradations:
            thresholds[degradation.metric] = degradation.threshold

        if not measured.n_rows:
            note = "the window has no rows"
            return _Evaluation(None, note, estimates={}, is_selective=False, thresholds=thresholds, alerts={})
        alerts = {}
        if degradations:
            evidence = performance_checks.build_metric_evidence(degradations, "estimated_metric", measured.n_rows)
            alerts[degradations[0].metric] = _Alert(performance_checks.format_estimate_message(evidence), evidence)
        return _Evaluation(performance_checks.AWAITING_LABELS, note, estimates, is_selective, thresholds, alerts)

    def _evaluate_labels(
        self, segment: Segment, measured: MeasuredMetrics, cells: CellCountsByColumn, drifted: bool
    ) -> _Evaluation:
        """Evaluate a segment that has enough mature labels."""
        metric_baselines = self._get_metric_baselines(segment)
        is_selective = bool(measured.label_rates)
        estimates = self._estimator.estimate_metrics(segment, cells, measured.label_rates)
        if is_selective:
            # The label rates may differ from those of the reference, which alone shifts a metric.
            reference_rates = self._estimator.get_reference_label_rates(segment)
            estimates_at_reference_rates = self._estimator.estimate_metrics(segment, cells, reference_rates)
            metric_baselines = performance_checks.shift_metric_baselines(
                metric_baselines, estimates_at_reference_rates, estimates
            )
            estimates = {
                metric: estimate
                for metric, estimate in estimates.items()
                if measured.measures[metric].value is not None
            }

        thresholds = self._compute_thresholds(segment, measured, metric_baselines)
        if all(threshold is None for threshold in thresholds.values()):
            note = "the reference has too few labels to compare with"
            if segment in self._below_chance_segments:
                note = "the model is worse than chance in this segment of the reference"
            return _Evaluation(None, note, estimates, is_selective, thresholds, alerts={})

        degradations = performance_checks.find_degradations(measured.measures, metric_baselines, thresholds)
        alerts = {}
        loss = None
        if degradations:
            evidence = performance_checks.build_metric_evidence(degradations, "metric", measured.n_labelled)
            message = performance_checks.format_degradation_message(evidence, drifted)
            alerts[degradations[0].metric] = _Alert(message, evidence)
            alpha = self._compute_metric_alpha(segment)
            loss = performance_checks.compute_skill_loss(measured.measures, metric_baselines, alpha)
        elif segment == WHOLE_TABLE and (exclusion := self._detect_excluded_rows(measured)):
            alerts[self._metrics[0]], loss = exclusion
        verdict = performance_checks.classify_performance(drifted, bool(alerts))
        return _Evaluation(verdict, None, estimates, is_selective, thresholds, alerts, loss)

    def _detect_excluded_rows(self, measured: MeasuredMetrics) -> tuple[_Alert, SkillLoss] | None:
        """Return an alert and a size if many more rows with a label than in the reference are not in the metrics."""
        row_count = max(measured.n_matched - measured.n_conflicting, 1)
        proportion = 1 - measured.n_labelled / row_count
        expected = self._reference_excluded_proportion
        if proportion < 2 * expected + tuning.MIN_MISSING_CHANGE:
            return None
        figure = Figure("row_proportion", proportion, expected, "reference", "excluded", n_rows=row_count)
        alert = _Alert(performance_checks.format_excluded_rows_message(self.model.task, figure), (figure,))
        magnitude = compute_proportion_magnitude(proportion, expected, row_count)
        return alert, SkillLoss(magnitude, is_severe=2 * measured.n_labelled < row_count)

    def _build_segment_rows(self, segment: Segment, measured: MeasuredMetrics, evaluation: _Evaluation) -> list[Row]:
        """Return one row for each metric. The order of the keys is part of the stored `figures_hash`."""
        metric_baselines = self._get_metric_baselines(segment)
        segment_columns = {
            "segment_key": segment.key,
            "segment_value": segment.value,
            "n_rows": measured.n_rows,
            "n_labelled": measured.n_labelled,
            "n_conflicting": measured.n_conflicting,
            "coverage": measured.n_labelled / measured.n_rows if measured.n_rows else None,
            "verdict": evaluation.verdict,
            "next_action": performance_checks.NEXT_ACTIONS.get(evaluation.verdict or ""),
        }
        rows: list[Row] = []
        for metric in self._metrics:
            metric_value = measured.measures[metric]
            estimate = evaluation.estimates.get(metric)
            alert = evaluation.alerts.get(metric)
            metric_columns: Row = {
                "metric": metric,
                "value": metric_value.value,
                "value_low": metric_value.low,
                "value_high": metric_value.high,
                "reference_value": metric_baselines[metric].value if metric in metric_baselines else None,
                "threshold": evaluation.thresholds.get(metric),
                "note": _format_note(metric, measured, evaluation),
                "alert": alert.message if alert else None,
                "value_error": metric_value.standard_error,
                "value_n": float(metric_value.sample_size),
                "value_note": metric_value.note,
                "estimate": estimate.value if estimate else None,
                "label_rates": None,
            }
            if alert:
                metric_columns["alert_evidence"] = [_round_floats(figure._asdict()) for figure in alert.evidence]
            if alert and evaluation.loss:
                metric_columns["alert_magnitude"] = evaluation.loss.magnitude.value
                metric_columns["alert_magnitude_error"] = evaluation.loss.magnitude.error
                metric_columns["alert_is_severe"] = evaluation.loss.is_severe
            rows.append(segment_columns | metric_columns)
        if measured.label_rates:
            rows[0]["label_rates"] = measured.label_rates  # They are stored once for each segment.
        return rows


def _is_confined_to_segments(labelled_count: int, segment_rows: Sequence[Row]) -> bool:
    """Return whether one column has a severe segment, and healthy ones with a good part of `labelled_count`."""
    for key in {row["segment_key"] for row in segment_rows if row.get("alert_is_severe")}:
        healthy_counts = {
            row["segment_value"]: row["n_labelled"]
            for row in segment_rows
            if row["segment_key"] == key and row["verdict"] in HEALTHY_VERDICTS
        }
        if sum(healthy_counts.values()) >= _MIN_HEALTHY_PROPORTION * labelled_count:
            return True
    return False


def _format_note(metric: str, measured: MeasuredMetrics, evaluation: _Evaluation) -> str | None:
    """Return the `note` of a metric's row. In a segment with rows, the metric's note overrides the evaluation's."""
    notes = []
    metric_note = measured.measures[metric].note
    if measured.n_rows and metric_note:
        notes.append(metric_note)
    elif evaluation.note:
        notes.append(evaluation.note)
    if evaluation.is_selective and evaluation.estimates.get(metric):
        notes.append(SELECTIVE_LABELS_NOTE)
    return "; ".join(notes) or None


def _has_critical_finding(segment: Segment, critical_segments: set[Segment]) -> bool:
    """Return whether a critical finding overlaps `segment`. The whole table overlaps every segment."""
    if segment == WHOLE_TABLE:
        return bool(critical_segments)
    return WHOLE_TABLE in critical_segments or segment in critical_segments


def _get_segment_sort_key(segment: Segment) -> tuple[bool, str, bool, str]:
    """Order by key and then by value, with None first."""
    return segment.key is not None, segment.key or "", segment.value is not None, segment.value or ""


def _round_floats(row: Row) -> Row:
    return {name: _round_float(value) for name, value in row.items()}


def _round_float(value: Any) -> Any:
    """Round a float to SIGNIFICANT_DIGITS. A value of another type is returned unchanged."""
    if isinstance(value, float):
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return value
