"""Inputs on which a comparison with only the frozen reference misses a fault or raises a false alarm."""

import unicodedata
from dataclasses import replace

import numpy as np
import pytest

from drift_spark.core.counts import Segment
from drift_spark.core.findings import RESULT_STATUSES
from drift_spark.pipeline.drift.detection import detect_skew
from drift_spark.store.tables.result_rows import build_result_rows
from tests.detection.synthetic import (
    MonitorSimulation,
    build_baseline,
    build_counts,
    build_windows,
    create_profile_fetcher,
    sample_categories,
)
from tests.memory.stages import IncidentHistory


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_normal_days(rng, row_counts):
    return [{"x": rng.normal(size=round(row_count))} for row_count in row_counts]


def draw_customers(rng, row_count=1000):
    return {
        "income": rng.lognormal(10.5, 0.6, row_count),
        "age": rng.normal(45, 12, row_count),
        "plan": sample_categories(rng, row_count, basic=5, plus=3, pro=2),
    }


def get_first_alerts(simulation):
    """Map each feature to its alert in the first window of its incident."""
    alerts_by_feature = {}
    for incident in simulation.incidents:
        for alert in incident.alerts:
            if alert.window_start == incident.since:
                alerts_by_feature[alert.feature] = alert
    return alerts_by_feature


def test_training_serving_skew_is_diagnosed_from_the_first_window(rng):
    def draw_serving_day():
        columns = draw_customers(rng)
        return {
            "income": columns["income"] / 12,
            "age": np.where(rng.random(1000) < 0.4, np.nan, columns["age"]),
            "plan": np.array([plan.upper() for plan in columns["plan"]], object),
        }

    days = [draw_serving_day() for _ in range(110)]
    windows = build_windows(0, 28)
    training = build_baseline([draw_customers(rng, 20_000)], None)
    baseline = replace(training, calibration=build_counts(training.bin_specs, training.segments, windows, days[:28]))
    simulation = MonitorSimulation(days, reference_days=0, baseline=baseline)
    skew_findings = detect_skew(simulation.detector, create_profile_fetcher(baseline.bin_specs, windows, days))

    causes = {"income": "unit_change", "age": "missing_values", "plan": "new_category"}
    assert {finding.feature: finding.kind for finding in skew_findings} == causes
    assert {name: alert.kind for name, alert in get_first_alerts(simulation).items()} == causes
    assert set(simulation.incident_summaries) == {("break", "critical", 0, None)}
    assert all(incident.message.startswith("Training-serving skew") for incident in simulation.incidents)
    assert "'basic' in another case" in get_first_alerts(simulation)["plan"].message


def test_severe_faults_in_100_rows_a_day_are_critical_on_their_first_day(rng):
    days = [{name: rng.normal(50, 10, 100) for name in "abc"} for _ in range(65)]
    for columns in days[40:60]:
        columns |= {"a": np.full(100, np.nan), "b": np.zeros(100), "c": columns["c"] * 100}
    simulation = MonitorSimulation(days)
    assert simulation.incident_summaries == [("break", "critical", 40, 60)] * 3
    assert {name: alert.kind for name, alert in get_first_alerts(simulation).items()} == {
        "a": "missing_values",
        "b": "stuck_value",
        "c": "unit_change",
    }


def test_small_shift_in_100_rows_a_day_is_detected_on_pooled_windows(rng):
    means = [0.0] * 40 + [0.3] * 20
    simulation = MonitorSimulation([{"x": rng.normal(mean, 1, 100)} for mean in means])
    ((_, severity, start_day, end_day),) = simulation.incident_summaries
    assert (severity, end_day) == ("warning", None)
    assert 40 < start_day <= 47
    assert RESULT_STATUSES[simulation.detection_result.status[0, 0, 0]] == "low_sample"


@pytest.mark.parametrize("fault", [lambda x: x * 100, lambda x: x * 0 - 999, lambda x: x * 0])
@pytest.mark.parametrize("seed", range(3))
def test_feature_with_one_value_a_day_has_a_break_only_during_a_fault(fault, seed):
    log_changes = np.random.default_rng(seed).normal(0, 0.005, 150)
    rates = 1.1 * np.exp(np.cumsum(log_changes)).round(4)
    rates[120:125] = fault(rates[120:125])
    simulation = MonitorSimulation([{"rate": np.full(500, rate)} for rate in rates])
    assert simulation.break_summaries == [("critical", 120, 125)]


def test_break_stays_open_when_a_new_baseline_is_frozen_on_a_clean_earlier_week(rng):
    days = [draw_customers(rng) for _ in range(45)]
    for columns in days[35:]:
        columns["income"] /= 12
    first_run = MonitorSimulation(days[:40])
    second_run = MonitorSimulation(days, reference_days=40, baseline=build_baseline(days[21:28], build_windows(21, 7)))
    reference_span = (first_run.windows[21].start, first_run.windows[28].start)

    history = IncidentHistory(first_run.detector)
    history.add_results(first_run.counts, first_run.detection_result)
    history.add_baseline(second_run.baseline, reference_span)
    assert [incident.is_open for incident in history.update_incidents()] == [True]

    history.add_results(second_run.counts, second_run.detection_result)
    (incident,) = history.update_incidents()
    assert incident.id == first_run.incidents[0].id
    assert incident.is_open
    assert len(incident.alerts) == 10


@pytest.mark.parametrize("is_broken", [True, False])
def test_canary_version_is_compared_with_the_whole_table(rng, is_broken):
    def draw_day(canary_proportion):
        version = sample_categories(rng, 4000, v1=1 - canary_proportion, v2=canary_proportion)
        x = np.where((version == "v2") & is_broken, 0, rng.normal(5, 2, 4000))
        return {"version": version, "x": x, "score": rng.beta(2, np.where(version == "v2", 3, 5))}

    days = [draw_day(canary_proportion) for canary_proportion in [0.0] * 35 + [0.05] * 10]
    simulation = MonitorSimulation(days, segment_by="version", roles={"score": "score"})
    critical_summaries = []
    for incident in simulation.incidents:
        if incident.severity == "critical":
            alert = incident.primary_alert
            critical_summaries.append(
                (alert.feature, alert.segment, simulation.to_day_index(incident.since), incident.is_open)
            )
    expected = [("x", Segment("version", "v2"), 35, True)] if is_broken else []
    assert critical_summaries == expected

    all_segments = np.ones(simulation.counts.rows.shape, bool)
    result_rows = build_result_rows(
        simulation.baseline, simulation.counts, simulation.detection_result, all_segments, 1e-4
    ).to_pandas()
    canary_rows = result_rows.query("segment_value == 'v2' and feature == 'x'")
    assert set(canary_rows.status) == {"drift" if is_broken else "low_sample"}
    assert set(canary_rows.psi > 1) == {is_broken}


def test_a_half_loaded_day_is_the_one_alert_of_a_growing_table(rng):
    row_counts = 1000 * 1.007 ** np.arange(150) * rng.normal(1, 0.03, 150)
    row_counts[125] /= 2
    simulation = MonitorSimulation(draw_normal_days(rng, row_counts))
    assert simulation.incident_summaries == [("break", "critical", 125, 126)]
    assert len(simulation.detection_result.findings) == 1


def test_outage_is_critical_after_a_year_of_growth(rng):
    trend = 400 * 1.02 ** (np.arange(375) / 7)
    weekday_factors = np.resize([1, 1, 1, 1, 1, 0.6, 0.5], 375)
    row_counts = trend * rng.normal(1, 0.03, 375) * weekday_factors
    row_counts[365:368] *= 0.4
    assert MonitorSimulation(draw_normal_days(rng, row_counts)).incident_summaries == [("break", "critical", 365, 368)]


def test_a_monthly_batch_is_expected_and_its_absence_alerts(rng):
    month_start_days = [0, 31, 60, 91, 121, 152, 182, 213, 244]
    row_counts = 600 * rng.normal(1, 0.04, 260)
    row_counts[[day for day in month_start_days if day != 213]] *= 3
    simulation = MonitorSimulation(draw_normal_days(rng, row_counts), reference_days=140)
    assert simulation.incident_summaries == [("break", "critical", 213, 214)]
    assert len(simulation.detection_result.findings) == 1


def test_public_holiday_raises_no_incident_when_its_country_is_configured(rng):
    memorial_day = 147
    row_counts = np.full(155, 1000.0)
    row_counts[memorial_day] *= 0.4
    days = draw_normal_days(rng, row_counts)
    assert MonitorSimulation(days).incident_summaries == [("break", "critical", memorial_day, memorial_day + 1)]
    assert MonitorSimulation(days, settings={"holidays": "US"}).incident_summaries == []


def test_empty_segment_is_a_break_that_names_the_segment(rng):
    days = [{"shop": sample_categories(rng, 2000, a=1, b=1, c=1, d=1), "x": rng.normal(size=2000)} for _ in range(50)]
    for day in range(40, 43):
        is_kept = days[day]["shop"] != "c"
        days[day] = {name: values[is_kept] for name, values in days[day].items()}
    simulation = MonitorSimulation(days, segment_by="shop")
    assert simulation.incident_summaries == [("break", "critical", 40, 43)]
    assert "no rows where 'shop' = 'c'" in simulation.incidents[0].message


def test_thirty_features_that_become_null_together_are_one_incident(rng):
    feature_names = [f"x{index}" for index in range(30)]
    days = [{name: rng.normal(size=400) for name in feature_names} for _ in range(32)]
    days[30] = {name: np.full(400, np.nan) for name in feature_names}
    simulation = MonitorSimulation(days)
    assert simulation.incident_summaries == [("break", "critical", 30, 31)]
    assert len(simulation.incidents[0].features) == 30
    assert simulation.incidents[0].message.endswith("and 24 more.")


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_that_doubles_for_ten_days_is_one_incident(seed):
    rng = np.random.default_rng(seed)
    fraud_rates = [0.004 if 35 <= day < 45 else 0.002 for day in range(65)]
    simulation = MonitorSimulation(
        [{"y": sample_categories(rng, 20_000, fine=1 - rate, fraud=rate)} for rate in fraud_rates],
        roles={"y": "prediction"},
    )
    (incident,) = simulation.incidents
    assert (incident.primary_alert.kind, incident.is_open) == ("rare_class", False)
    assert 35 <= simulation.to_day_index(incident.since) <= 37


def test_four_impossible_temperatures_are_a_warning_that_gives_the_value(rng):
    days = [{"kelvin": rng.uniform(245, 310, 700)} for _ in range(32)]
    days[30]["kelvin"][:4] = 0
    simulation = MonitorSimulation(days)
    assert simulation.incident_summaries == [("break", "warning", 30, 31)]
    assert "0.57% of values are 0, below the reference's range of 245 to 310" in simulation.incidents[0].message


def test_monotonically_growing_columns_raise_no_break(rng):
    def draw_day(day):
        cohort = np.round(rng.normal(100, 10, 1000)) + day
        age = rng.integers(0, 1000, 1000) + float(day)
        return {"id": np.arange(1000.0) + 1000 * day, "age": age, "cohort": cohort}

    assert MonitorSimulation([draw_day(day) for day in range(200)]).break_summaries == []


def test_price_that_halves_over_months_is_drift(rng):
    factors = [0.5 ** (max(day - 28, 0) / 150) for day in range(180)]
    simulation = MonitorSimulation([{"price": rng.lognormal(3, 0.5, 1000) * factor} for factor in factors])
    ((incident_type, severity, _, end_day),) = simulation.incident_summaries
    assert (incident_type, severity, end_day) == ("drift", "warning", None)
    assert {finding.kind for finding in simulation.detection_result.findings} <= {"slow_drift", "shift", "out_of_range"}


@pytest.mark.parametrize(
    ("spelling", "expected_text"),
    [(unicodedata.normalize("NFD", "Zürich"), "in decomposed Unicode"), ("Zürich ", "trailing space")],
)
def test_message_says_how_a_respelled_category_differs(rng, spelling, expected_text):
    cities = ["Zürich"] * 28 + [spelling]
    days = [{"city": sample_categories(rng, 500, **{"Bern": 1, city: 1})} for city in cities]
    assert expected_text in MonitorSimulation(days).incidents[0].message


def test_message_for_a_new_point_mass_has_no_former_proportion(rng):
    days = [{"x": rng.normal(size=1000)} for _ in range(29)]
    days[28]["x"][:400] = 0
    assert MonitorSimulation(days).incidents[0].message == "'x': the single value 0 is 40% of values."


def test_message_says_that_a_varying_feature_was_constant(rng):
    standard_deviations = [0.0] * 28 + [0.1] * 4
    days = [{"x": rng.normal(0.4149, standard_deviation, 500)} for standard_deviation in standard_deviations]
    (incident,) = MonitorSimulation(days).incidents
    assert "was constant at 0.4149 in the reference" in incident.message
