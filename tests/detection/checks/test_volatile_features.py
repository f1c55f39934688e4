"""Faults that the usual variation of a feature, or an unrelated event in its history, must not mask."""

import numpy as np
import pytest

from tests.detection.synthetic import MonitorSimulation
from tests.memory.daily_table import DailyTable

ROW_COUNT = 400


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def replace_rows(values, fraction, replacement):
    return np.where(np.arange(len(values)) < fraction * len(values), replacement, values)


def list_onsets(daily_values):
    """Return the day, the check and the severity of each new break. The first 28 days are the reference."""
    simulation = MonitorSimulation([{"x": values} for values in daily_values])
    return [
        (simulation.to_day_index(finding.since), finding.check, finding.severity)
        for finding in simulation.detection_result.findings
        if finding.since == finding.window_start
    ]


def draw_volatile_integers(rng, day_count, zero_fraction):
    """Draw days whose scale varies by a factor of 30."""
    scales = np.resize([3000, 100, 1000, 300, 2000], day_count)
    return [replace_rows(np.ceil(rng.uniform(0.1, 1, ROW_COUNT) * scale), zero_fraction, 0) for scale in scales]


@pytest.mark.parametrize("zero_fraction", [0, 0.6])
def test_change_of_unit_within_the_usual_range_is_critical(rng, zero_fraction):
    days = draw_volatile_integers(rng, 32, zero_fraction)
    days[30] = days[30] / 12
    assert list_onsets(days) == [(30, "finer", "critical")]


def test_increase_in_common_zeros_is_critical(rng):
    days = draw_volatile_integers(rng, 32, zero_fraction=0.25)
    days[30] = replace_rows(days[30], 0.55, 0)
    assert list_onsets(days) == [(30, "common_zero", "critical")]


def test_placeholder_is_critical_although_an_outlier_lies_beyond_it(rng):
    days = [np.round(rng.exponential(3, 2000)) for _ in range(30)]
    days[5][-1] = -9000
    days[29] = replace_rows(days[29], 0.05, -999)
    days[29][-1] = -1500
    assert list_onsets(days) == [(29, "placeholder", "critical")]


@pytest.mark.parametrize(("fault_day", "is_detected"), [(44, False), (63, True)])
def test_outages_in_the_reference_stop_being_precedents_after_28_windows(rng, fault_day, is_detected):
    missing_rates = np.zeros(fault_day + 1)
    missing_rates[:28] = np.resize([0, 0.05, 0.25, 0.1, 0, 0.18], 28)
    missing_rates[fault_day] = 0.26
    days = [replace_rows(rng.normal(size=ROW_COUNT), rate, np.nan) for rate in missing_rates]
    assert list_onsets(days) == [(fault_day, "missing", "critical")] * is_detected


def test_zeros_are_a_new_break_in_the_window_that_ends_an_earlier_break(rng):
    days = [rng.normal(50, 5, ROW_COUNT) for _ in range(46)]
    for day in range(34, 46):
        days[day] += 8
    for day in range(30, 45):
        days[day] = replace_rows(days[day], 0.05, -999)
    days[45] = replace_rows(days[45], 0.3, 0)
    assert (45, "zero", "critical") in list_onsets(days)


def draw_long_tail(rng, frequent_fraction):
    """Draw 2,000 product codes, of which `frequent_fraction` are among the 50 frequent ones."""
    is_frequent = rng.random(2000) < frequent_fraction
    codes = np.where(is_frequent, rng.integers(0, 50, 2000), rng.integers(50, 20_000, 2000))
    return np.array([f"Item {code}" for code in codes], dtype=object)


@pytest.mark.parametrize("respell", [lambda value: value + " ", str.upper, None], ids=["space", "case", "turnover"])
def test_respelling_in_a_long_tail_is_told_from_turnover(rng, respell):
    days = [draw_long_tail(rng, fraction) for fraction in np.resize([0.06, 0.15, 0.1, 0.05, 0.12], 29)]
    if respell is None:
        assert list_onsets([*days, draw_long_tail(rng, 0.05)]) == []
        return
    faulty_day = draw_long_tail(rng, 0.1)
    faulty_day[::2] = [respell(value) for value in faulty_day[::2]]
    assert list_onsets([*days, faulty_day]) == [(29, "respelled", "critical")]


def test_respelling_is_one_incident_across_runs_and_its_count_is_a_lower_bound(rng):
    table = DailyTable()
    monitor = table.create_monitor(features=["item"])
    for day, fraction in enumerate([*np.resize([0.06, 0.15, 0.1, 0.05, 0.12], 28), 0.1, 0.1, 0.1]):
        items = draw_long_tail(rng, fraction)
        if day in (28, 29):
            true_proportion = sum(int(item.split()[1]) < 50 for item in items[::2]) / len(items)
            items[::2] += " "
        table.write_day(day, len(items), item=items)
        if day >= 28:
            monitor.run()
    alerts = table.read_alerts()
    assert table.list_alerts() == [(28, "new_category", "critical"), (29, "new_category", "critical")]
    assert table.platform.read_table("incidents").end_reason.tolist() == ["recovered"]
    assert "with other spaces or letter case" in alerts.message.iloc[-1]
    assert true_proportion / 2 < alerts.observed.iloc[-1] <= true_proportion
