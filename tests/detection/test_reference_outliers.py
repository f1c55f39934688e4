"""Faults in the reference are named, and do not become the normal range."""

import numpy as np
import pandas as pd
import pytest

from tests.memory.daily_table import DailyTable

BAD_DAYS = [10, 11, 12]


def list_outlier_notes(notes):
    return [note for note in notes if "outlier" in note]


def test_three_bad_reference_days_are_named_and_their_recurrence_pages():
    table = DailyTable()
    for day in range(42):
        if day in BAD_DAYS or day >= 40:
            table.write_day(day, 100, x=np.nan)
        else:
            table.write_day(day, 1000)
    monitor = table.create_monitor()
    expected_notes = [
        "The reference has outlier windows, 2024-01-11, 2024-01-12 and 2024-01-13, in the row count of the table; "
        "the missing rate of 'x'. They are excluded from those thresholds"
    ]
    assert list_outlier_notes(monitor.check().notes) == expected_notes
    assert list_outlier_notes(monitor.run().notes) == expected_notes
    assert list_outlier_notes(monitor.check().notes) == expected_notes
    assert set(table.list_alerts()) == {
        (day, kind, "critical") for day in (40, 41) for kind in ("volume", "missing_values")
    }


@pytest.mark.parametrize("bad_value", [np.nan, 0.5, 1e6])
def test_clean_windows_are_not_drift_from_a_reference_with_bad_days(bad_value):
    table = DailyTable()
    for day in range(41):
        if day in [*BAD_DAYS, 17, 40]:
            table.write_day(day, 1000, x=bad_value)
        else:
            table.write_day(day, 1000)
    assert len(list_outlier_notes(table.create_monitor().run().notes)) == 1
    assert {(day, severity) for day, _, severity in table.list_alerts()} == {(40, "critical")}
    results = table.platform.read_table("results").query("feature == 'x' and status == 'ok'")
    assert len(results) == 12
    assert (results.psi <= results.threshold).all()


@pytest.mark.parametrize("weekend_row_counts", [(0, 0), (100, 4), (3000, 3000)])
def test_weekly_pattern_is_not_an_outlier(weekend_row_counts):
    table = DailyTable()
    for day in range(28):
        if day % 7 < 5:
            table.write_day(day, 500)
        else:
            table.write_day(day, weekend_row_counts[day % 7 - 5], x=np.nan)
    assert list_outlier_notes(table.create_monitor().check().notes) == []


def test_hourly_outlier_is_found_within_a_daily_pattern():
    table = DailyTable()
    hours = pd.date_range("2024-01-01", periods=21 * 24, freq="h", tz="UTC")
    row_counts = table.rng.poisson(np.where(hours.hour < 6, 5, 150))
    row_counts[8 * 24 + 14] = 5
    timestamps = hours.repeat(row_counts)
    table.platform.write_file("all", pd.DataFrame({"ts": timestamps, "x": table.rng.normal(size=len(timestamps))}))
    table.advance_to_day(21)
    [note] = list_outlier_notes(table.create_monitor(reference_days=21, window="1h", features=["x"]).check().notes)
    assert "an outlier window, 2024-01-09 14:00, in the row count of the table" in note
