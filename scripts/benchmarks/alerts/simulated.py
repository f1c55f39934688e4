"""Simulations on independent normal features. Counts are drawn directly on drift-spark's bins, without rows.

In every function, `row_count` is the number of rows in each window, and `window_count` the number of scored windows.
`daily_mean_sd` is the standard deviation of each feature's daily mean. Arrays of means have the shape
[window, feature].
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from drift_spark.config.model import AlertsConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BinSpec, FloatArray, build_numeric_bin_spec, get_quantile_levels
from drift_spark.core.counts import WHOLE_TABLE, Counts
from drift_spark.core.findings import Finding
from drift_spark.detection.detector import DriftDetector
from drift_spark.pipeline.drift.detection import run_detection_stages
from tests.detection.synthetic import build_windows, run_detector
from tests.memory.stages import DAILY_CALENDAR, derive_incidents

REFERENCE_DAYS = 28
RAMP_PER_DAY = 0.01
"""The daily increase of a ramping feature's mean, in standard deviations."""


def _draw_counts(
    bin_specs: Sequence[BinSpec], first_window_index: int, row_count: int, means: FloatArray, rng: np.random.Generator
) -> Counts:
    """Draw the counts of daily windows whose values are N(mean, 1), without nulls."""
    counts = Counts.empty(build_windows(first_window_index, len(means)), 1, bin_specs)
    counts.rows[:] = row_count
    for feature_index, bin_spec in enumerate(bin_specs):
        cumulative_probabilities = special.ndtr(np.array(bin_spec.cuts) - means[:, [feature_index]])
        probabilities = np.diff(cumulative_probabilities, prepend=0, append=1)
        counts.cells[feature_index][:, 0, :-1] = rng.multinomial(row_count, probabilities)
    return counts


def _build_detector(row_count: int, reference_means: FloatArray, rng: np.random.Generator) -> DriftDetector:
    """Build a detector with default settings, calibrated on windows with `reference_means`."""
    window_count, feature_count = reference_means.shape
    tail_probability = 1 / (row_count * window_count)
    levels = np.clip(get_quantile_levels(10), tail_probability, 1 - tail_probability)
    template = build_numeric_bin_spec("x", special.ndtri(levels).tolist())
    bin_specs = [
        BinSpec(f"x{index}", "numeric", "feature", template.cuts, template.cut_values, template.edges)
        for index in range(feature_count)
    ]
    calibration_counts = _draw_counts(bin_specs, 0, row_count, reference_means, rng)
    reference_counts = [cells.sum(axis=0) for cells in calibration_counts.cells]
    baseline = Baseline(bin_specs, [WHOLE_TABLE], reference_counts, calibration_counts, True)
    return DriftDetector(baseline, AlertsConfig(), DAILY_CALENDAR)


def _simulate_findings(
    detector: DriftDetector, row_count: int, means: FloatArray, rng: np.random.Generator
) -> list[tuple[int, Finding]]:
    """Evaluate windows with `means`, and return (window index, finding) for each finding that is not carried."""
    baseline = detector.baseline
    counts = _draw_counts(baseline.bin_specs, len(baseline.calibration.windows), row_count, means, rng)
    index_by_start = {window.start: index for index, window in enumerate(counts.windows)}
    result = run_detection_stages(detector, counts, counts.select_windows([]), lambda *_: None)
    return [(index_by_start[finding.window_start], finding) for finding in result.findings if not finding.carried]


def measure_monthly_incidents(
    feature_count: int, row_count: int, window_count: int, seed: int, daily_mean_sd: float = 0.0
) -> float:
    """Measure the incidents per 30 days on features without faults."""
    rng = np.random.default_rng(seed)
    reference_means = rng.normal(0, daily_mean_sd, (REFERENCE_DAYS, feature_count))
    detector = _build_detector(row_count, reference_means, rng)
    means = rng.normal(0, daily_mean_sd, (window_count, feature_count))
    counts = _draw_counts(detector.baseline.bin_specs, REFERENCE_DAYS, row_count, means, rng)
    incidents = derive_incidents(detector, counts, run_detector(detector, counts, []))
    return len(incidents) * 30 / window_count


def measure_detection_rate(
    feature_count: int, row_count: int, window_count: int, seed: int, shift: float, daily_mean_sd: float = 0.0
) -> float:
    """Shift one feature by `shift` standard deviations in every second window, and return the fraction detected."""
    rng = np.random.default_rng(seed)
    shift_count = window_count // 2
    shifts = np.zeros((window_count, feature_count))
    shifts[np.arange(1, window_count, 2), rng.integers(feature_count, size=shift_count)] = shift
    reference_means = rng.normal(0, daily_mean_sd, (REFERENCE_DAYS, feature_count))
    detector = _build_detector(row_count, reference_means, rng)
    means = rng.normal(shifts, daily_mean_sd)
    detected_windows = set()
    for window_index, finding in _simulate_findings(detector, row_count, means, rng):
        if not finding.feature:
            continue
        feature_index = int(finding.feature.removeprefix("x"))
        if shifts[window_index, feature_index]:
            detected_windows.add(window_index)
    return len(detected_windows) / shift_count


def measure_ramp_delays(
    feature_count: int, row_count: int, seed: int, ramp_count: int = 20, day_count: int = 60
) -> list[int]:
    """Increase the means of `ramp_count` features by `RAMP_PER_DAY`, and return the day of each one's first alert.

    Days are numbered from 1. A feature without an alert gets `day_count + 1`.
    """
    rng = np.random.default_rng(seed)
    means = np.zeros((day_count, feature_count))
    means[:, :ramp_count] = RAMP_PER_DAY * np.arange(1, day_count + 1)[:, None]
    detector = _build_detector(row_count, np.zeros((REFERENCE_DAYS, feature_count)), rng)
    findings = _simulate_findings(detector, row_count, means, rng)
    first_alert_days = []
    for feature_index in range(ramp_count):
        alert_days = [window_index + 1 for window_index, finding in findings if finding.feature == f"x{feature_index}"]
        first_alert_days.append(min(alert_days, default=day_count + 1))
    return first_alert_days
