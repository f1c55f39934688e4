"""Losses of rows alert whatever the history: steps, gradual declines, and both across a new baseline."""

import numpy as np
import pandas as pd
import pytest

from tests.memory.daily_table import DailyTable, get_day_start

REFERENCE_DAYS = 28


def run_backfill(row_counts, **settings):
    table = DailyTable()
    for day, row_count in enumerate(row_counts):
        table.write_day(day, int(row_count))
    table.advance_to_day(len(row_counts), hour=23)
    table.create_monitor(features=["x"], **settings).run()
    return table


def find_first_day(table, severity=None):
    alerts = table.read_alerts().query("kind == 'volume'")
    return (alerts[alerts.severity == severity] if severity else alerts).day.min()


def compute_decline(daily_rate):
    """Return each day's remaining proportion: 1 until day 35, and then falling to under a tenth."""
    day_count = int(np.log(0.09) / np.log(1 - daily_rate)) + 2
    return np.concatenate([np.ones(35), (1 - daily_rate) ** np.arange(1, day_count)])


@pytest.mark.parametrize(
    ("daily_rate", "weekday_factors"), [(0.03, [1]), (0.05, [1, 1, 1, 1, 1, 0, 0]), (0.08, [1, 1, 1, 1, 1, 0.4, 0.3])]
)
def test_declining_table_warns_by_half_and_pages_by_a_tenth(daily_rate, weekday_factors):
    remaining = compute_decline(daily_rate)
    noise = np.random.default_rng(1).normal(1, 0.06, len(remaining))
    table = run_backfill(1000 * remaining * noise * np.resize(weekday_factors, len(remaining)))
    assert 35 <= find_first_day(table) <= np.argmax(remaining < 0.5)
    assert find_first_day(table, "critical") <= np.argmax(remaining < 0.1)
    assert table.platform.read_table("incidents").state.tolist() == ["open"]


def test_declining_segment_warns_by_half_and_pages_by_a_tenth():
    remaining = compute_decline(0.04)
    table = DailyTable()
    for day, proportion in enumerate(remaining):
        shops = np.repeat(["a", "b"], table.rng.poisson([1200, 300 * proportion]))
        table.write_day(day, len(shops), shop=shops)
    table.create_monitor(features=["x"], segments=["shop"]).run()
    assert set(table.read_alerts().query("kind == 'volume'").segment_value) == {"b"}
    assert 35 <= find_first_day(table) <= np.argmax(remaining < 0.5)
    assert find_first_day(table, "critical") <= np.argmax(remaining < 0.1)


def test_season_is_a_warning_that_ends_and_does_not_page():
    days = np.arange(180)
    season = np.exp(-1.1 * np.sin(np.pi * np.clip(days - REFERENCE_DAYS, 0, 140) / 140) ** 2)
    table = run_backfill(900 * season * np.random.default_rng(2).normal(1, 0.05, len(days)))
    incidents = table.platform.read_table("incidents")
    assert incidents[["severity", "state"]].to_numpy().tolist() == [["warning", "ended"]]


def test_accepted_decline_is_the_new_level():
    table = run_backfill(1000 * compute_decline(0.04)[:75])
    monitor = table.create_monitor(features=["x"])
    [incident_id] = table.platform.read_table("incidents").incident_id
    monitor.accept(incident_id, reason="A product was discontinued")
    for day in range(75, 90):
        table.write_day(day, 195)
    monitor.run()
    assert table.read_alerts().query("kind == 'volume'").day.max() == 74


def test_steady_table_warns_for_a_loss_that_a_noisy_table_tolerates():
    rng = np.random.default_rng(3)
    assert run_backfill([*rng.normal(4005, 54, 35), 2833]).list_alerts() == [(35, "volume", "warning")]
    assert run_backfill([*rng.normal(4005, 400, 35), 2833]).list_alerts() == []


def test_loss_of_most_rows_pages_although_a_third_of_the_reference_had_it():
    row_counts = [300 if day % 3 == 1 and day < REFERENCE_DAYS else 1000 for day in range(36)]
    assert run_backfill([*row_counts, 300]).list_alerts() == [(36, "volume", "critical")]


def test_few_rows_on_an_idle_day_are_no_loss():
    assert run_backfill([*[1000, 1000, 1000, 1000, 1000, 0, 0] * 5, *[1000] * 5, 3, 0, 1000]).list_alerts() == []


@pytest.mark.parametrize("drop_day", [35, 38])
def test_loss_is_reported_across_a_new_baseline_on_a_training_set(drop_day):
    row_counts = [2000 if day < drop_day else 800 for day in range(43)]
    table = run_backfill(row_counts[:38])
    table.platform.write_file("training", {"x": table.rng.normal(size=5000)}, directory="training")
    reference = {"source": {"path": table.platform.get_path("training")}}
    monitor = table.create_monitor(features=["x"], reference=reference)
    monitor.baseline(reason="Retrained")
    for day in range(38, 43):
        table.write_day(day, row_counts[day])
        monitor.run()
    assert table.list_alerts() == [(day, "volume", "critical") for day in range(drop_day, 43)]
    assert table.platform.read_table("incidents").state.tolist() == ["open"]


def test_hourly_loss_is_compared_with_its_own_time_of_day():
    table = DailyTable()
    hours = pd.date_range(get_day_start(0), periods=16 * 24, freq="h")
    row_counts = np.where(hours.hour < 6, 8, 600)
    row_counts[14 * 24 + 20 :] = row_counts[14 * 24 + 20 :] * 0.62
    timestamps = hours.repeat(row_counts)
    table.platform.write_file("all", pd.DataFrame({"ts": timestamps, "x": table.rng.normal(size=len(timestamps))}))
    table.advance_to_day(16, hour=0.5)
    table.create_monitor(reference_days=14, window="1h", features=["x"]).run()
    incidents = table.platform.read_table("incidents")
    assert incidents[["severity", "state"]].to_numpy().tolist() == [["warning", "open"]]


@pytest.mark.parametrize("first_day", [0, 5])
def test_idle_weekend_at_an_end_of_a_one_week_reference_is_no_gap(first_day):
    row_counts = [1000 if day % 7 < 5 and day >= first_day else 0 for day in range(22)]
    reference = {"start": get_day_start(first_day).date(), "end": get_day_start(first_day + 7).date()}
    assert run_backfill(row_counts, reference=reference).list_alerts() == []
