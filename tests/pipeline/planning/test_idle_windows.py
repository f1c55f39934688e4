"""A source is stale only once a window that usually has rows is empty."""

import pytest

from tests.memory.daily_table import DailyTable


@pytest.mark.parametrize(("settings", "first_stale_day"), [({}, 49), ({"alerts": {"holidays": "US"}}, 50)])
def test_idle_weekend_and_holiday_are_not_stale(settings, first_stale_day):
    """Day 49 is Monday 2024-02-19, a public holiday in the US."""
    table = DailyTable()
    for day in range(47):
        table.write_day(day, 500 if day % 7 < 5 else 0)
    monitor = table.create_monitor(**settings)
    for day in range(47, first_stale_day):
        table.advance_to_day(day + 1)
        monitor.run()
        assert table.list_alerts() == []
    table.advance_to_day(first_stale_day + 1)
    monitor.run()
    assert table.list_alerts() == [(47, "stale", "critical")]


def test_repeated_outages_on_one_weekday_do_not_make_it_idle():
    table = DailyTable()
    for day in range(50):
        table.write_day(day, 0 if day in (29, 36, 43) else 500)
    monitor = table.create_monitor()
    monitor.run()
    table.advance_to_day(51)
    monitor.run()
    assert table.list_alerts()[-1] == (50, "stale", "critical")


def test_first_run_on_a_training_set_learns_the_idle_weekend_from_its_own_windows():
    table = DailyTable()
    for day in range(20):
        rows = table.write_day(day, 500 if day % 7 < 5 else 0)
        if day == 0:
            table.platform.write_file("rows", rows.drop(columns="ts"), "training")
    table.create_monitor(reference={"source": {"path": table.platform.get_path("training")}}).run()
    assert "stale" not in {kind for _, kind, _ in table.list_alerts()}
