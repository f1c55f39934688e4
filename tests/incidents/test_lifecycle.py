"""How incidents of simulated data open, persist, merge and end, from detection through correlation."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from drift_spark.config.model import AlertsConfig
from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.core.counts import WHOLE_TABLE, FeatureState
from drift_spark.core.findings import Acceptance
from tests.detection.synthetic import (
    FIRST_MONDAY_EPOCH,
    MonitorSimulation,
    build_baseline,
    build_windows,
    derive_incidents,
    run_detector,
    sample_categories,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample_normal_days(rng, means, row_counts=1000):
    """Return days of a unit-variance feature `x`. `means` and `row_counts` are each per day, or a scalar."""
    return [{"x": rng.normal(mean, 1, row_count)} for mean, row_count in np.broadcast(means, row_counts)]


def inject_nulls(values, proportion):
    is_null = np.arange(len(values)) < proportion * len(values)
    return np.where(is_null, np.nan, values)


def build_acceptance(feature, start_day, end_day):
    return Acceptance(WHOLE_TABLE, feature, FIRST_MONDAY_EPOCH + start_day * DAY, FIRST_MONDAY_EPOCH + end_day * DAY)


@pytest.mark.parametrize(
    "inject_fault",
    [lambda x: x + 1, lambda x: x * 100, lambda x: inject_nulls(x, 0.3), lambda x: x[:300]],
    ids=["shift", "scale", "nulls", "volume"],
)
def test_break_longer_than_history_stays_open_until_data_recovers(rng, inject_fault):
    days = sample_normal_days(rng, [5] * 125)
    days[35:115] = [{"x": inject_fault(columns["x"])} for columns in days[35:115]]
    assert MonitorSimulation(days).incident_summaries == [("break", "critical", 35, 115)]


def test_fault_on_every_third_day_is_never_learned_as_normal(rng):
    means = [1.5 if day > 28 and day % 3 == 0 else 0 for day in range(100)]
    simulation = MonitorSimulation(sample_normal_days(rng, means))
    expected = [("break", "critical", day, day + 1) for day in range(30, 99, 3)]
    expected.append(("break", "critical", 99, None))
    assert simulation.incident_summaries == expected


def test_empty_windows_neither_end_a_break_nor_add_alerts(rng):
    means = [2 if 32 <= day < 37 else 0 for day in range(40)]
    row_counts = [1000 if day % 7 < 5 else 0 for day in range(40)]
    simulation = MonitorSimulation(sample_normal_days(rng, means, row_counts))
    assert simulation.incident_summaries == [("break", "critical", 32, 37)]
    assert len(simulation.incidents[0].alerts) == 3


def test_accepted_break_becomes_recent_reference_and_continues_as_drift(rng):
    days = sample_normal_days(rng, [0] * 35 + [1] * 25 + [2.5, 1])
    simulation = MonitorSimulation(days, accepted=[build_acceptance("x", 35, 37)])
    assert simulation.incident_summaries == [
        ("break", "critical", 35, 37),
        ("drift", "warning", 37, None),
        ("break", "critical", 60, 61),
    ]
    assert simulation.detection_result.psi_recent[40 - 28 : 60 - 28].max() < 0.05


@pytest.mark.parametrize(("placeholder", "row_count"), [(-999, 100), (0, 5)])
def test_accepted_placeholder_opens_no_further_break(rng, placeholder, row_count):
    days = sample_normal_days(rng, [50] * 60)
    for columns in days[35:]:
        columns["x"][:row_count] = placeholder
    simulation = MonitorSimulation(days, accepted=[build_acceptance("x", 35, 36)])
    assert [(start_day, end_day) for _, start_day, end_day in simulation.break_summaries] == [(35, 36)]


def test_break_ends_when_its_feature_is_no_longer_monitored(rng):
    simulation = MonitorSimulation(sample_normal_days(rng, [0] * 30 + [2] * 4))
    counts = simulation.counts
    counts.state[4:] = FeatureState.UNMONITORED
    counts.cells[0][4:] = 0
    [incident] = derive_incidents(simulation.detector, counts, run_detector(simulation.detector, counts, []))
    assert simulation.to_day_index(incident.ended_at) == 32


def test_rollout_of_version_with_different_scores_raises_no_critical_break(rng):
    def sample_day(rollout_proportion):
        version = sample_categories(rng, 2000, v1=1 - rollout_proportion, v2=rollout_proportion)
        return {"version": version, "as_feature": version, "score": rng.normal(version == "v2", 1)}

    days = [sample_day(proportion) for proportion in [0] * 30 + [0.05, 0.05, 0.5, 1, 1]]
    baseline = build_baseline(days[:28], build_windows(0, 28), "version", {"score": "score"})
    version_bin_spec = replace(baseline.bin_specs[0], name="version")
    baseline = replace(baseline, bin_specs=[version_bin_spec, baseline.bin_specs[1]])
    simulation = MonitorSimulation(days, segment_by="version", baseline=baseline)
    assert {severity for severity, *_ in simulation.break_summaries} == {"warning"}


def test_outage_is_separate_from_long_volume_break_but_not_from_its_own_onset(rng):
    long_volume_break = MonitorSimulation(sample_normal_days(rng, 0, [1000] * 30 + [400] * 10 + [0, 400]))
    assert long_volume_break.incident_summaries == [("break", "critical", 30, None), ("break", "critical", 40, 41)]
    gradual_outage = MonitorSimulation(sample_normal_days(rng, 0, [1000] * 30 + [400, 0, 0, 400, 1000]))
    assert gradual_outage.incident_summaries == [("break", "critical", 30, 34)]


def test_accepted_empty_weekday_raises_no_further_gap(rng):
    row_counts = [0 if day >= 30 and day % 7 == 6 else 1000 for day in range(60)]
    simulation = MonitorSimulation(sample_normal_days(rng, 0, row_counts), accepted=[build_acceptance(None, 34, 35)])
    assert simulation.incident_summaries == [("break", "critical", 34, 35)]


def test_volume_drop_is_measured_from_accepted_growth(rng):
    days = sample_normal_days(rng, 0, [500] * 35 + [2000] * 10 + [800, 2000])
    simulation = MonitorSimulation(days, accepted=[build_acceptance(None, 35, 36)])
    assert simulation.incident_summaries == [("break", "warning", 35, 36), ("break", "critical", 45, 46)]


def test_new_break_is_critical_during_open_drift_and_during_another_break(rng):
    means = 10 + np.clip(np.arange(110) - 28, 0, 50) / 50
    days = sample_normal_days(rng, means)
    days[90:] = [{"x": inject_nulls(columns["x"], 0.3)} for columns in days[90:]]
    days[100]["x"] *= 100
    assert MonitorSimulation(days).incident_summaries[1:] == [
        ("break", "critical", 90, None),
        ("break", "critical", 100, 101),
    ]


def test_psi_recent_is_small_in_a_trend_and_large_in_a_break(rng):
    trend = np.clip(np.arange(100) - 28, 0, None) / 70
    result = MonitorSimulation(sample_normal_days(rng, [*trend, 0, 2, 2], 5000)).detection_result
    assert result.psi_recent[:72].max() < 0.03
    assert result.psi_recent[-2:].min() > 0.5
    np.testing.assert_allclose(result.recent_proportions[0].sum(axis=-1), 1)


def test_drift_that_fluctuates_around_threshold_is_one_incident(rng):
    means = np.clip(np.arange(200) - 28, 0, 30) / 30 * 0.16
    simulation = MonitorSimulation(sample_normal_days(rng, means, 3000))
    assert [summary[:2] for summary in simulation.incident_summaries] == [("drift", "warning")]


def test_category_that_appears_only_on_saturdays_is_one_incident(rng):
    days = []
    for day in range(140):
        summer_weight = 0.5 if day > 35 and day % 7 == 5 else 0.0
        days.append({"to": sample_categories(rng, 1000, a=5, b=4, summer=summer_weight)})
    assert MonitorSimulation(days).incident_summaries == [("break", "warning", 40, None)]


@pytest.mark.parametrize(
    ("options", "expected_severity"),
    [({}, "warning"), ({"roles": {"x": "score"}}, "critical"), ({"importance": {"x": 0.7, "y": 0.3}}, "critical")],
)
def test_major_drift_is_critical_only_for_score_or_important_feature(rng, options, expected_severity):
    means = np.clip(np.arange(110) - 28, 0, None) / 100
    days = [{"x": rng.normal(mean, 1, 2000), "y": rng.normal(mean, 1, 2000)} for mean in means]
    simulation = MonitorSimulation(days, **options)
    [incident] = simulation.incidents
    assert incident.type == "drift"
    assert incident.severity == expected_severity
    assert set(incident.features) == {"x", "y"}
    # A normal shift of half a standard deviation has a PSI of about 0.25.
    for alert in incident.alerts:
        if alert.severity == "critical":
            assert alert.feature == "x"
            assert simulation.to_day_index(alert.window_start) > 75


def test_unrelated_faults_are_separate_incidents_and_score_joins_an_input(rng):
    def sample_day(is_faulty):
        a, b, c = rng.normal(10, 1, (3, 1000))
        score_mean = 0
        if is_faulty:
            a = inject_nulls(a, 0.3)
            b = b * 100
            score_mean = 1
        return {"a": a, "b": b, "c": c, "score": rng.normal(score_mean, 1, 1000)}

    simulation = MonitorSimulation([sample_day(day == 30) for day in range(32)], roles={"score": "score"})
    assert simulation.incident_summaries == [("break", "critical", 30, 31)] * 2
    assert sorted(len(incident.features) for incident in simulation.incidents) == [1, 2]


def test_shared_unit_change_is_one_incident_and_placeholder_is_another(rng):
    def sample_day(is_faulty):
        columns = {"a": rng.normal(50, 5, 1000), "b": rng.lognormal(0, 1.5, 1000), "c": rng.poisson(30, 1000) * 1.0}
        unrelated_values = rng.normal(size=1000)
        if is_faulty:
            columns = {name: values / 100 for name, values in columns.items()}
            unrelated_values[:50] = -999
        return columns | {"d": unrelated_values}

    simulation = MonitorSimulation([sample_day(day == 30) for day in range(32)])
    feature_lists = [sorted(incident.features) for incident in simulation.incidents]
    assert sorted(feature_lists) == [["a", "b", "c"], ["d"]]


def test_columns_that_go_missing_on_different_days_are_separate_incidents(rng):
    days = []
    for day in range(34):
        columns = {name: rng.normal(size=400) for name in "abc"}
        if day >= 30:
            del columns["a"]
        if day >= 32:
            del columns["b"]
        days.append(columns)
    assert MonitorSimulation(days).incident_summaries == [
        ("break", "critical", 30, None),
        ("break", "critical", 32, None),
    ]


def test_persistently_low_sample_opens_a_warning(rng):
    simulation = MonitorSimulation(sample_normal_days(rng, [0] * 60, [400] * 28 + [8] * 32), reference_days=28)
    incident = simulation.incidents[-1]
    assert "Drift cannot be evaluated" in incident.message
    assert incident.severity == "warning"
    assert incident.is_open


def test_unknown_holiday_country_is_rejected():
    with pytest.raises(ValidationError, match="'Narnia' has no known holidays"):
        AlertsConfig(holidays="Narnia")


def sample_windows_with_faults(rng, reference_count):
    """Return `reference_count` normal windows, then 85 with irregular volume, periodic faults and a score shift."""
    faults = [lambda x: x + 1.5, lambda x: x * 100, lambda x: inject_nulls(x, 0.4), lambda x: x * 0, lambda x: x + 0.4]
    windows = []
    for index in range(reference_count + 85):
        is_scored = index >= reference_count
        row_count = 1200
        if is_scored:
            row_count = rng.choice([0, 60, 400, 1200], p=[0.03, 0.03, 0.03, 0.91])
        shop = sample_categories(rng, row_count, a=1, b=1, c=1)
        x, score = rng.normal(5 + index / 150, 1, (2, row_count))
        cycle_index, cycle_offset = divmod(index, 12)
        if is_scored and cycle_offset < 3:
            affects_all_shops = cycle_index % 2 == 0
            inject_fault = faults[cycle_index % 5]
            x = np.where((shop == "a") | affects_all_shops, inject_fault(x), x)
        if index > reference_count + 10:
            score = score + 2
        windows.append({"shop": shop, "x": x, "score": score, "id": np.arange(row_count) + 2000.0 * index})
    return windows


def round_figures(findings):
    rounded_findings = []
    for finding in findings:
        figures = {
            name: round(getattr(finding, name) or 0, 9) for name in ("observed", "expected", "level", "tolerance")
        }
        rounded_findings.append(replace(finding, **figures))
    return rounded_findings


@pytest.mark.parametrize(
    ("window_width", "reference_count", "seed"), [("1d", 14, 0), ("1d", 3, 1), ("6h", 12, 2), ("1w", 8, 3)]
)
def test_backfill_equals_window_by_window_evaluation(window_width, reference_count, seed):
    calendar = Calendar(window_width, "UTC")
    windows = sample_windows_with_faults(np.random.default_rng(seed), reference_count)
    shift_start = FIRST_MONDAY_EPOCH + (reference_count + 11) * calendar.width
    acceptance = Acceptance(WHOLE_TABLE, "score", shift_start, shift_start + 70 * calendar.width)
    simulation = MonitorSimulation(
        windows, reference_count, "shop", {"score": "score"}, accepted=[acceptance], calendar=calendar
    )
    backfill_result = simulation.detection_result
    window_results = list(simulation.evaluate_incrementally())
    incremental_findings = []
    for result in window_results:
        incremental_findings.extend(result.findings)

    assert {"recent", "frozen"} <= {finding.reference for finding in backfill_result.findings}
    assert round_figures(backfill_result.findings) == round_figures(incremental_findings)
    for name in ("status", "threshold", "psi_recent", "is_evaluated"):
        incremental_values = np.concatenate([getattr(result, name) for result in window_results])
        np.testing.assert_array_equal(getattr(backfill_result, name), incremental_values)
