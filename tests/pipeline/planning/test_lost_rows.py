"""A scored window whose rows have changed, and which is not restated, raises an alert."""

import numpy as np
import pytest

from drift_spark.core.calendar.windows import DAY, HOUR, Window
from drift_spark.pipeline.planning.restatement import RowCountIndex
from tests.memory.daily_table import DailyTable


@pytest.fixture
def table():
    table = DailyTable()
    for day in range(34):
        table.write_day(day, 1000)
    table.create_monitor().run()
    return table


def list_incident_states(table):
    return table.platform.read_table("incidents").state.tolist()


def test_rewritten_file_with_fewer_rows_alerts_until_it_is_restated(table):
    monitor = table.create_monitor()
    table.write_day(33, 800, x=np.nan)
    table.write_day(34, 1000)
    monitor.run()
    assert table.list_alerts() == [(34, "not_restated", "critical")]
    assert "800 of the 1,000 rows that were scored for 2024-02-03" in table.read_alerts().message.item()

    for day in (35, 45):
        for new_day in range(36 if day == 45 else 35, day + 1):
            table.write_day(new_day, 1000)
        monitor.run()
        assert list_incident_states(table) == ["open"]

    monitor.score(start="2024-02-03", end="2024-02-04", allow_fewer_rows=True)
    assert table.list_alerts() == [(33, "missing_values", "critical")]


def test_deleted_file_alerts_until_its_rows_are_restored(table):
    monitor = table.create_monitor()
    table.platform.delete_file("day32")
    monitor.run()
    assert table.list_alerts() == [(33, "not_restated", "critical")]
    table.write_day(32, 1000)
    monitor.run()
    assert table.list_alerts() == []


@pytest.mark.parametrize("remedy", ["restore", "restate", "unmonitor"])
def test_column_dropped_from_a_scored_file_alerts_until_a_remedy(table, remedy):
    monitor = table.create_monitor()
    rows = table.write_day(34, 1000)
    monitor.run()
    table.platform.write_file("day34", rows.drop(columns="x"))
    table.write_day(35, 1000)
    monitor.run()
    assert table.list_alerts() == [(35, "not_restated", "critical")]
    assert (
        "dropped or retyped 'x' in the 1,000 rows that were scored for 2024-02-04" in table.read_alerts().message.item()
    )
    table.write_day(36, 1000)
    monitor.run()
    assert list_incident_states(table) == ["open"]

    if remedy == "restore":
        table.platform.write_file("day34", rows)
        monitor.run()
    elif remedy == "restate":
        monitor.score(start="2024-02-04", end="2024-02-05", allow_fewer_rows=True)
    else:
        table.create_monitor(features=["y"]).run()
    assert table.list_alerts() == ([(34, "missing_column", "critical")] if remedy == "restate" else [])


def test_column_dropped_from_old_and_new_files_raises_one_alert(table):
    monitor = table.create_monitor()
    rows = table.write_day(34, 1000)
    monitor.run()
    table.platform.write_file("day34", rows.drop(columns="x"))
    table.platform.write_file("day35", table.write_day(35, 1000).drop(columns="x"))
    monitor.run()
    assert table.list_alerts() == [(35, "missing_column", "critical")]


@pytest.mark.parametrize("retained_days", [1, 2, 5])
def test_retention_raises_no_alert(table, retained_days):
    monitor = table.create_monitor()
    for day in range(34 - retained_days):
        table.platform.delete_file(f"day{day}")
    for day in range(34, 37):
        table.write_day(day, 1000)
        table.platform.delete_file(f"day{day - retained_days}")
        monitor.run()
        assert table.list_alerts() == []


class CountingMapping(dict):
    """Counts the values that are read, by key or by iteration."""

    read_count = 0

    def __getitem__(self, key):
        self.read_count += 1
        return super().__getitem__(key)

    def items(self):
        self.read_count += len(self)
        return super().items()


def build_row_counts(window_count):
    starts = range(0, window_count * HOUR, HOUR)
    return CountingMapping({Window(start, start + HOUR, start): 100 + start % (7 * DAY) // HOUR for start in starts})


def test_work_of_expected_row_counts_is_linear_in_the_history():
    read_counts = []
    for window_count in (960, 9600):
        row_counts = build_row_counts(window_count)
        index = RowCountIndex(row_counts)
        assert [index.estimate_expected_rows(window) for window in row_counts] == list(row_counts.values())
        read_counts.append(row_counts.read_count)
    assert read_counts[1] <= 16 * read_counts[0]
    assert read_counts[1] <= 10 * 9600
