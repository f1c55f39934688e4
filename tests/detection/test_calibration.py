"""Thresholds accept unchanged data and still detect shifts, for many kinds of reference."""

import re
from dataclasses import replace

import numpy as np
import pytest

from drift_spark.config.model import AlertsConfig
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.findings import RESULT_STATUSES
from drift_spark.detection.detector import DriftDetector
from drift_spark.stats import distances
from drift_spark.stats.psi_thresholds import compute_psi_noise_bound
from drift_spark.stats.variation import compute_nan_median
from scripts.benchmarks.alerts import simulated
from tests.detection.synthetic import (
    DAILY_CALENDAR,
    build_baseline,
    build_counts,
    build_windows,
    list_alert_keys,
    run_detection,
    run_detector,
    sample_categories,
)

DRIFT = RESULT_STATUSES.index("drift")
WEEKDAY_MEANS = [0, 0, 0, 0, 0, 1, 1]
WEEKDAY_ROW_COUNTS = [2000] * 5 + [600] * 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_normal_windows(rng, means, row_counts=1000):
    """Draw one window of the feature `x` for each pair of the broadcast `means` and `row_counts`."""
    return [{"x": rng.normal(mean, 1, row_count)} for mean, row_count in np.broadcast(means, row_counts)]


def list_drifted_windows(result):
    return np.flatnonzero(result.status[:, 0, 0] == DRIFT).tolist()


@pytest.mark.parametrize("row_count", [400, 5000])
@pytest.mark.parametrize("window_count", [1, 3, 7, 14])
def test_short_reference_has_few_false_alarms_and_detects_a_large_shift(window_count, row_count):
    false_alarm_count = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        result = run_detection(
            draw_normal_windows(rng, [0] * window_count, row_count), draw_normal_windows(rng, [0] * 10 + [1], row_count)
        )
        assert (list_drifted_windows(result)[-1], result.findings[-1].severity) == (10, "critical")
        assert result.is_calibrated.all() == (window_count >= 5)
        if len(result.findings) > 1:
            false_alarm_count += 1
    assert false_alarm_count <= 1  # of 8 monitors


def test_shift_is_not_critical_without_history(rng):
    result = run_detection(draw_normal_windows(rng, [0] * 10), draw_normal_windows(rng, [1, 3, 10]), timed=False)
    assert [finding.severity for finding in result.findings] == ["warning"] * 3


def test_variation_between_reference_windows_raises_the_threshold(rng):
    result = run_detection(
        draw_normal_windows(rng, rng.normal(0, 0.25, 40)), draw_normal_windows(rng, [*rng.normal(0, 0.25, 100), 2])
    )
    assert list_drifted_windows(result) == [100]
    assert result.threshold.min() > distances.MAJOR_PSI


@pytest.mark.parametrize(("window_count", "outlier_count"), [(7, 1), (14, 2), (30, 2)])
def test_outlier_reference_windows_do_not_mask_a_shift(rng, window_count, outlier_count):
    reference = draw_normal_windows(rng, [0] * (window_count - outlier_count) + [3] * outlier_count)
    assert list_drifted_windows(run_detection(reference, draw_normal_windows(rng, [0] * 20 + [0.7]))) == [20]


def test_outage_in_the_reference_does_not_mask_missing_values(rng):
    reference = draw_normal_windows(rng, [0] * 30)
    reference[4]["x"][:] = np.nan
    reference[5]["x"][:600] = np.nan
    live = draw_normal_windows(rng, [0, 0])
    live[1]["x"][:150] = np.nan
    result = run_detection(reference, live)
    assert list_drifted_windows(result) == [1]
    assert list_alert_keys(result) == [("x", "missing_values")]


@pytest.mark.parametrize("weeks", [2, 4])
def test_weekend_distribution_is_drift_on_a_weekday(rng, weeks):
    live = draw_normal_windows(rng, WEEKDAY_MEANS * 4 + [1], WEEKDAY_ROW_COUNTS * 4 + [2000])
    reference = draw_normal_windows(rng, WEEKDAY_MEANS * weeks, WEEKDAY_ROW_COUNTS * weeks)
    result = run_detection(reference, live)
    assert list_drifted_windows(result) == [28]
    assert len(result.findings) == 1


def test_one_reference_week_is_enough_to_learn_the_weekend(rng):
    reference = draw_normal_windows(rng, WEEKDAY_MEANS, WEEKDAY_ROW_COUNTS)
    live = draw_normal_windows(rng, WEEKDAY_MEANS * 3, WEEKDAY_ROW_COUNTS * 3)
    assert list_alert_keys(run_detection(reference, live)) == []


def test_daily_seasonality_is_learned_by_the_hour(rng):
    hourly_means = np.sin(np.arange(24) / 24 * 2 * np.pi)
    means = np.tile(hourly_means, 3)
    means[60] += 1
    hourly = Calendar("1h", "UTC")
    assert list_drifted_windows(
        run_detection(
            draw_normal_windows(rng, np.tile(hourly_means, 7)), draw_normal_windows(rng, means), calendar=hourly
        )
    ) == [60]


def test_a_small_window_gets_a_higher_threshold_than_a_large_one(rng):
    row_counts = rng.choice([300, 1000, 20_000], 30)
    result = run_detection(
        draw_normal_windows(rng, 0, row_counts), draw_normal_windows(rng, [0, 0, 0.4], [300, 20_000, 20_000]), psi=0.01
    )
    assert list_drifted_windows(result) == [2]
    assert result.threshold[0, 0, 0] > 5 * result.threshold[1, 0, 0]


def test_skew_between_training_set_and_calibration_period_is_reported(rng):
    baseline = build_baseline(draw_normal_windows(rng, [0] * 10), None)
    calibration = build_counts(
        baseline.bin_specs, baseline.segments, build_windows(0, 20), draw_normal_windows(rng, [0.6] * 20)
    )
    live = draw_normal_windows(rng, [0.6] * 15 + [1.5])
    counts = build_counts(baseline.bin_specs, baseline.segments, build_windows(20, 16), live)
    detector = DriftDetector(replace(baseline, calibration=calibration), AlertsConfig(), DAILY_CALENDAR)
    result = run_detector(detector, counts, live)
    expected = [("frozen", "warning")] * 15 + [("recent", "critical")]
    assert [(finding.reference, finding.severity) for finding in result.findings] == expected


def test_psi_above_the_stored_threshold_is_always_drift(rng):
    baseline = build_baseline(draw_normal_windows(rng, rng.normal(0, 0.1, 20)), build_windows(0, 20))
    live = draw_normal_windows(rng, rng.uniform(0, 1, 100))
    counts = build_counts(baseline.bin_specs, baseline.segments, build_windows(20, 100), live)
    result = run_detector(DriftDetector(baseline, AlertsConfig(), DAILY_CALENDAR), counts, live)
    bin_spec = baseline.bin_specs[0]
    psi = distances.compute_psi(bin_spec.to_bins(baseline.reference[0]), bin_spec.to_bins(counts.cells[0]))
    exceeds_threshold = psi > result.threshold[..., 0]
    assert 0 < exceeds_threshold.sum() < 100
    assert (result.status[exceeds_threshold] == DRIFT).all()
    assert result.threshold.min() >= AlertsConfig().psi


def test_allowing_more_false_incidents_lowers_the_threshold(rng):
    data = draw_normal_windows(rng, rng.normal(0, 0.2, 31))
    strict_result = run_detection(data[:30], data[30:], false_incidents_per_month=0.01)
    lenient_result = run_detection(data[:30], data[30:], false_incidents_per_month=1)
    assert strict_result.threshold > lenient_result.threshold


@pytest.mark.parametrize("row_count", [300, 3000])
@pytest.mark.parametrize("weights", [np.ones(10), 1 / np.arange(1, 22), np.array([97, 3])])
def test_sampling_noise_stays_under_its_bound(rng, weights, row_count):
    proportions = weights / weights.sum()
    reference = np.round(proportions * 1e6).astype(int)
    psi = distances.compute_psi(reference, rng.multinomial(row_count, proportions, 100_000))
    noise_bound = compute_psi_noise_bound(reference, np.array(row_count), 1e-3, 1e-4)
    assert 0.95 <= noise_bound / np.quantile(psi, 0.999) < 3.5


def test_detection_limit_is_the_smallest_detectable_shift(rng):
    reference = [
        {**columns, "c": sample_categories(rng, 50_000, a=1, b=1)}
        for columns in draw_normal_windows(rng, [0] * 10, 50_000)
    ]
    detector = DriftDetector(build_baseline(reference, build_windows(0, 10)), AlertsConfig(), DAILY_CALENDAR)
    numeric_limit, categorical_limit = detector.compute_detection_limits()
    assert (numeric_limit.feature, numeric_limit.threshold, numeric_limit.calibrated) == ("x", 0.1, True)
    shift, standard_deviations = map(float, re.findall(r"[\d.]+", numeric_limit.detectable))
    assert standard_deviations == pytest.approx(shift, rel=0.1)
    assert list_drifted_windows(
        run_detection(reference, draw_normal_windows(rng, [0.8 * shift, 1.1 * shift], 50_000))
    ) == [1]
    # From 50/50, PSI is d ln((0.5 + d) / (0.5 - d)), which is 0.1 at d = 0.155.
    assert 15.5 <= float(categorical_limit.detectable.removesuffix("% of rows")) <= 17


@pytest.mark.parametrize("zero_proportion", [0, 0.15])
def test_detection_limit_of_integers_is_confirmed_by_an_injected_shift(rng, zero_proportion):
    def draw_window(shift=0):
        days = np.round(rng.gamma(2, 50, 20_000)) * (rng.random(20_000) >= zero_proportion)
        return {"x": days + shift}

    reference = [draw_window() for _ in range(10)]
    settings = AlertsConfig(psi=0.7)
    detector = DriftDetector(build_baseline(reference, build_windows(0, 10)), settings, DAILY_CALENDAR)
    (limit,) = detector.compute_detection_limits()

    shift = int(limit.detectable.split()[0])
    result = run_detection(reference, [draw_window(int(0.7 * shift)), draw_window(round(1.1 * shift))], psi=0.7)
    assert list_drifted_windows(result) == [1]


def test_many_features_have_few_false_incidents_and_one_shift_is_detected():
    assert simulated.measure_monthly_incidents(feature_count=200, row_count=500, window_count=90, seed=1) <= 1
    assert (
        simulated.measure_detection_rate(feature_count=200, row_count=500, window_count=60, seed=1, shift=0.5) >= 0.95
    )


def test_a_slow_ramp_is_found_within_a_month():
    assert max(simulated.measure_ramp_delays(feature_count=20, row_count=500, seed=1)) <= 30


def test_the_median_skips_nan(rng):
    values = np.where(rng.random((5, 4, 9)) < 0.3, np.nan, rng.normal(size=(5, 4, 9)))
    np.testing.assert_allclose(compute_nan_median(values), np.nanmedian(values, axis=-1))
