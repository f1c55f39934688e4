"""Thresholds and verdicts for a model's performance, relative to its reference."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from drift_spark.core.baseline import SeasonalPhases
from drift_spark.core.bins import BoolArray, FloatArray
from drift_spark.core.evidence import Evidence, Figure, Measure
from drift_spark.core.formatting import format_distinct_numbers, format_percent
from drift_spark.core.magnitude import Magnitude
from drift_spark.core.metric_direction import (
    HIGHER_IS_BETTER,
    get_metric_direction,
    is_worse_than_threshold,
)
from drift_spark.stats.performance.chance import CHANCE_AUC
from drift_spark.stats.performance.metrics import MetricValue, ModelTask
from drift_spark.stats.variation import MAD_TO_SD, compute_nan_median, compute_phase_medians, select_outliers

MIN_RELATIVE_CHANGE = 0.02
"""A metric must worsen by this fraction of its reference value. With many rows, even a trivial loss is significant."""
MIN_REFERENCE_WINDOWS = 3
"""Fewer reference windows are not enough to estimate the variance between windows."""
SEVERE_SKILL_FRACTION = 0.5
"""A metric that falls this fraction of the way from its reference to chance is a severe fault."""
MIN_OUTLIER_SKILL_FRACTION = 0.25
"""A reference window is an outlier only if it deviates by this fraction of that distance."""
_AUC_METRICS = ("roc_auc", "macro_auc")

AWAITING_LABELS = "awaiting_labels"
NEXT_ACTIONS = {
    "healthy": "Nothing to do.",
    "benign_drift": "The model needs no action: its metrics are within their thresholds.",
    "harmful_drift": "Investigate the drift, then retrain.",
    "check_labels": "Check the labels and their join; if they are right, suspect a concept change.",
    AWAITING_LABELS: "Wait for labels.",
}
_METRIC_TITLES = {
    "roc_auc": "ROC AUC",
    "macro_auc": "Macro AUC",
    "f1": "F1",
    "macro_f1": "Macro F1",
    "rmse": "RMSE",
    "mae": "MAE",
}


@dataclass(frozen=True)
class MetricBaseline:
    """The distribution of one metric in one segment of the reference. The field names are stored as JSON keys."""

    value: float
    """The metric over all the segment's rows."""
    n: float
    """The sample size of `value`."""
    row_variance: float
    """The sampling variance of the metric on a sample is this value divided by the sample size."""
    centre: float
    """The mean of the windows' values."""
    window_variance: float = 0.0
    """The variance between windows, minus sampling variance."""
    n_windows: int = 0
    worst: float = 0.0
    """The distance of the worst window from `centre`, in standard deviations."""
    chance: float | None = None
    """The metric of a model without skill. None if the metric does not measure skill."""
    robust_variance: float = 0.0
    """As `window_variance`, from the median absolute deviation, which a minority of the windows cannot raise."""


class MetricDegradation(NamedTuple):
    metric: str
    value: float
    threshold: float
    reference_value: float


class SkillLoss(NamedTuple):
    """How far a window's metrics have fallen from the reference (0) to chance (1)."""

    magnitude: Magnitude
    is_severe: bool
    """Whether a metric has fallen halfway, and further than the reference's robust variation explains."""


def fit_metric_baseline(
    metric: str, overall: MetricValue, windows: Sequence[MetricValue], chance: float | None = None
) -> MetricBaseline | None:
    """Fit a random-effects model, in which `windows` differ by sampling noise and by a variance between windows.

    Return None if the `overall` value is undefined, or its standard error has overflowed.
    """
    if overall.value is None or math.isinf(overall.standard_error):
        return None
    row_variance = overall.standard_error**2 * overall.sample_size
    observations = []
    for window in windows:
        if window.value is not None and math.isfinite(window.standard_error):
            observations.append((window.value, window.standard_error**2))
    if len(observations) < MIN_REFERENCE_WINDOWS:
        return MetricBaseline(overall.value, overall.sample_size, row_variance, centre=overall.value, chance=chance)

    values, sampling_variances = np.array(observations).T
    window_variance = max(float(values.var(ddof=1) - sampling_variances.mean()), 0.0)
    standard_deviations = np.sqrt(np.maximum(window_variance + sampling_variances, 1e-300))
    standardized_losses = get_metric_direction(metric) * (values.mean() - values) / standard_deviations
    robust_spread = MAD_TO_SD * np.median(np.abs(values - np.median(values)))
    return MetricBaseline(
        value=overall.value,
        n=overall.sample_size,
        row_variance=row_variance,
        centre=float(values.mean()),
        window_variance=window_variance,
        n_windows=len(observations),
        worst=float(standardized_losses.max()),
        chance=chance,
        robust_variance=max(float(robust_spread**2 - np.median(sampling_variances)), 0.0),
    )


def find_metric_outliers(
    metric: str, windows: Sequence[MetricValue], chance: float, phases: SeasonalPhases
) -> BoolArray:
    """Return whether each of `windows` is an outlier by at least MIN_OUTLIER_SKILL_FRACTION of the model's skill."""
    values = np.array([[window.value for window in windows]], dtype=float)
    if np.isfinite(values).sum() < MIN_REFERENCE_WINDOWS:
        return np.zeros(len(windows), dtype=bool)
    # An outlier inflates its own standard error, so the typical variance of a row is used.
    sample_sizes = np.array([[max(window.sample_size, 1) for window in windows]])
    row_variances: FloatArray = np.array([[window.standard_error for window in windows]]) ** 2 * sample_sizes
    row_variance = compute_nan_median(np.where(np.isfinite(values), row_variances, np.nan))
    skill = get_metric_direction(metric) * (float(compute_nan_median(values)[0]) - chance)
    if skill <= 0:
        return np.zeros(len(windows), dtype=bool)
    distances = np.abs(values - compute_phase_medians(values, phases))
    standard_errors = np.sqrt(row_variance / sample_sizes)
    return np.asarray(select_outliers(distances, standard_errors, MIN_OUTLIER_SKILL_FRACTION * skill)[0])


def fit_estimate_baselines(
    overall: Mapping[str, MetricValue], windows: Sequence[Mapping[str, MetricValue]]
) -> dict[str, MetricBaseline]:
    """Fit a baseline to the estimates of each metric. Estimates use no labels, so standard errors are set to 0."""
    baselines = {}
    for metric, overall_estimate in overall.items():
        window_estimates = [_clear_standard_error(estimates[metric]) for estimates in windows if metric in estimates]
        baseline = fit_metric_baseline(metric, _clear_standard_error(overall_estimate), window_estimates)
        if baseline is not None:
            baselines[metric] = baseline
    return baselines


def shift_metric_baselines(
    baselines: Mapping[str, MetricBaseline], before: Mapping[str, MetricValue], after: Mapping[str, MetricValue]
) -> dict[str, MetricBaseline]:
    """Shift each of `baselines` by the change in its metric's estimate from `before` to `after`, if both have one."""
    shifted_baselines = {}
    for metric, baseline in baselines.items():
        shift: float = 0
        if metric in before and metric in after:
            shift = (after[metric].value or 0) - (before[metric].value or 0)
        shifted_baselines[metric] = replace(baseline, value=baseline.value + shift, centre=baseline.centre + shift)
    return shifted_baselines


def compute_metric_threshold(
    metric: str, baseline: MetricBaseline, measurement: MetricValue, alpha: float
) -> float | None:
    """Compute the value that an unchanged window of the size of `measurement` is worse than with probability `alpha`.

    It is never beyond a severe loss. Return None if `metric` has no threshold, or if `measurement` is undefined.
    """
    direction = get_metric_direction(metric)
    if not direction or measurement.value is None:
        return None

    window_variance = baseline.window_variance * (1 + 1 / max(baseline.n_windows, 1))
    total_variance = window_variance + _compute_sampling_variance(metric, baseline, measurement)

    # Satterthwaite's approximation: only the variance between windows is treated as an uncertain estimate.
    degrees_of_freedom = math.inf
    if window_variance:
        degrees_of_freedom = (baseline.n_windows - 1) * (total_variance / window_variance) ** 2
    t_quantile = -special.stdtrit(min(degrees_of_freedom, 1e6), alpha)
    statistical_margin = max(t_quantile, baseline.worst) * math.sqrt(total_variance)
    margin = min(statistical_margin, _compute_severe_margin(metric, baseline, measurement, alpha))
    margin = max(margin, MIN_RELATIVE_CHANGE * abs(baseline.centre))
    return max(float(baseline.centre - direction * margin), 0.0)


def compute_skill_loss(
    measurements: Mapping[str, MetricValue], baselines: Mapping[str, MetricBaseline], alpha: float
) -> SkillLoss | None:
    """Return the largest loss among the metrics that measure skill, or None if none of them has a value."""
    magnitudes = []
    is_severe = False
    for metric, baseline in baselines.items():
        measurement = measurements.get(metric)
        skill = _compute_skill(metric, baseline)
        if measurement is None or measurement.value is None or skill is None:
            continue
        loss = get_metric_direction(metric) * (baseline.centre - measurement.value)
        variance = baseline.robust_variance + _compute_sampling_variance(metric, baseline, measurement)
        magnitudes.append(Magnitude(max(loss, 0) / skill, math.sqrt(variance) / skill))
        is_severe |= bool(loss > _compute_severe_margin(metric, baseline, measurement, alpha))
    return SkillLoss(max(magnitudes), is_severe) if magnitudes else None


def find_degradations(
    measurements: Mapping[str, MetricValue],
    baselines: Mapping[str, MetricBaseline],
    thresholds: Mapping[str, float | None],
) -> list[MetricDegradation]:
    """Find the metrics that are strictly worse than their threshold, in the order of `thresholds`."""
    degradations = []
    for metric, threshold in thresholds.items():
        if threshold is None:
            continue
        value = measurements[metric].value
        if value is not None and is_worse_than_threshold(metric, value, threshold):
            degradations.append(MetricDegradation(metric, value, threshold, baselines[metric].value))
    return degradations


def find_estimated_degradations(
    estimates: Mapping[str, MetricValue], baseline_sets: Sequence[Mapping[str, MetricBaseline]], alpha: float
) -> list[MetricDegradation]:
    """Find the `estimates` that are worse than the thresholds of all `baseline_sets`.

    The first set gives the reference value.
    """
    loosest_thresholds = {}
    for metric, estimate in estimates.items():
        if not all(metric in baselines for baselines in baseline_sets):
            continue
        thresholds = []
        for baselines in baseline_sets:
            threshold = compute_metric_threshold(metric, baselines[metric], _clear_standard_error(estimate), alpha)
            if threshold is not None:
                thresholds.append(threshold)
        if thresholds:
            loosest_thresholds[metric] = min(thresholds) if metric in HIGHER_IS_BETTER else max(thresholds)
    return find_degradations(estimates, baseline_sets[0], loosest_thresholds)


def classify_performance(drifted: bool, degraded: bool) -> str:
    """Return the verdict, which is a key of NEXT_ACTIONS."""
    if degraded:
        return "harmful_drift" if drifted else "check_labels"
    return "benign_drift" if drifted else "healthy"


def build_metric_evidence(degradations: Sequence[MetricDegradation], measure: Measure, row_count: int) -> Evidence:
    """Return one figure for each of `degradations`. `row_count` is the number of labels, or of scores if estimated."""
    return tuple(
        Figure(measure, value, reference_value, "reference", label=metric, threshold=threshold, n_rows=row_count)
        for metric, value, threshold, reference_value in degradations
    )


def format_degradation_message(evidence: Evidence, drifted: bool) -> str:
    """Describe the first metric of `evidence`, list the others, and recommend an action."""
    first = evidence[0]
    verb = "fell" if first.label in HIGHER_IS_BETTER else "rose"
    change, threshold = _format_metric_change(first)
    cause = "No drift was detected in the model's output, and its data has no critical alert."
    if drifted:
        cause = "The model's output drifted too, or its data has a critical alert."
    next_action = NEXT_ACTIONS[classify_performance(drifted, degraded=True)]
    return (
        f"{_get_metric_title(str(first.label))} {verb} {change} on {first.n_rows:,} labels, {threshold}."
        f"{_format_other_metrics(evidence[1:])} {cause} {next_action}"
    )


def format_estimate_message(evidence: Evidence) -> str:
    """Describe the first estimated metric of `evidence`, and list the others."""
    first = evidence[0]
    verb = "fallen" if first.label in HIGHER_IS_BETTER else "risen"
    change, threshold = _format_metric_change(first)
    return (
        f"{_get_metric_title(str(first.label))} is estimated to have {verb} {change}, {threshold}."
        f"{_format_other_metrics(evidence[1:])} "
        f"This comes from the scores of {first.n_rows:,} rows, whose labels allow no verdict yet. "
        "Check what moved the scores."
    )


def format_excluded_rows_message(task: ModelTask, figure: Figure) -> str:
    """Describe the proportion of the rows with a label that are not in the metrics."""
    reason = "the prediction is infinite or null"
    if task != "regression":
        reason = "the model's output is infinite or null, or a class is unknown"
    return (
        f"The metrics exclude {format_percent(figure.observed)} of the rows with a label, against "
        f"{format_percent(figure.expected or 0)} in the reference, because {reason}. Check the model's outputs."
    )


def _compute_skill(metric: str, baseline: MetricBaseline) -> float | None:
    """Return by how much the reference is better than chance, or None if that is unknown or not positive."""
    chance = CHANCE_AUC if metric in _AUC_METRICS else baseline.chance
    if chance is None:
        return None
    skill = get_metric_direction(metric) * (baseline.centre - chance)
    return skill if skill > 0 else None


def _compute_severe_margin(metric: str, baseline: MetricBaseline, measurement: MetricValue, alpha: float) -> float:
    """Return the smallest severe loss in `metric`. It is infinite if the metric does not measure skill."""
    skill = _compute_skill(metric, baseline)
    if skill is None:
        return math.inf
    variance = baseline.robust_variance + _compute_sampling_variance(metric, baseline, measurement)
    return max(SEVERE_SKILL_FRACTION * skill, float(-special.ndtri(alpha)) * math.sqrt(variance))


def _compute_sampling_variance(metric: str, baseline: MetricBaseline, measurement: MetricValue) -> float:
    """Return the sampling variance of the difference between `measurement` and the reference."""
    expected_variance = baseline.row_variance / measurement.sample_size
    observed_variance = min(measurement.standard_error**2, _get_max_sampling_variance(metric, baseline, measurement))
    return max(expected_variance, observed_variance) + baseline.row_variance / baseline.n


def _format_metric_change(figure: Figure) -> tuple[str, str]:
    """Return the phrases "from x to y" and "below the threshold of z"."""
    values = [figure.expected or 0, figure.observed, figure.threshold or 0]
    expected, observed, threshold = format_distinct_numbers(values)
    side = "below" if figure.label in HIGHER_IS_BETTER else "above"
    return f"from {expected} to {observed}", f"{side} the threshold of {threshold}"


def _format_other_metrics(figures: Sequence[Figure]) -> str:
    """Return a sentence with a leading space that lists the metrics of `figures`, or "" if there are none."""
    if not figures:
        return ""
    titles = ", ".join(_get_metric_title(str(figure.label)) for figure in figures)
    return f" Also worse: {titles}."


def _clear_standard_error(estimate: MetricValue) -> MetricValue:
    return estimate._replace(standard_error=0.0)


def _get_max_sampling_variance(metric: str, baseline: MetricBaseline, measurement: MetricValue) -> float:
    """Return the cap on a window's observed sampling variance.

    A few very large losses also inflate the window's standard error, which would otherwise mask them.
    """
    if metric in HIGHER_IS_BETTER:
        return math.inf
    return 4 * baseline.row_variance / measurement.sample_size


def _get_metric_title(metric: str) -> str:
    return _METRIC_TITLES.get(metric, metric.replace("_", " ").capitalize())
