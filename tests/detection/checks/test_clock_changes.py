"""Volume alerts around a change of the clocks."""

from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from drift_spark.config.model import AlertsConfig
from drift_spark.core.calendar.windows import DAY, HOUR, Calendar
from drift_spark.detection.detector import DriftDetector
from drift_spark.pipeline.planning.planner import find_stale_source_window
from tests.detection.synthetic import build_baseline, build_counts, run_detector

BERLIN_AUTUMN = ("Europe/Berlin", "2021-10-31")
BERLIN_SPRING = ("Europe/Berlin", "2021-03-28")
LORD_HOWE_AUTUMN = ("Australia/Lord_Howe", "2021-04-04")
HAVANA_AUTUMN = ("America/Havana", "2021-11-07")
BERLIN_CHANGE_INSTANT = int(pd.Timestamp("2021-10-31 01:00", tz="UTC").timestamp())
ROWS_PER_MINUTE = 20
SECOND_OCCURRENCE = (BERLIN_CHANGE_INSTANT, BERLIN_CHANGE_INSTANT + HOUR)


def find_alerts(change, window_size, clock, outage=(0, 0), days_after_change=0):
    """Score one day of steady traffic against the four days before it, and return (kind, window start) pairs.

    `clock` is "zoned", "naive" (a real local clock) or "wall" (one batch of rows for each wall-clock minute).
    """
    zone, change_date = change
    calendar = Calendar(window_size, zone)
    scored_day = datetime.fromisoformat(change_date) + timedelta(days=days_after_change)
    first_day = scored_day - timedelta(days=4)
    windows = calendar.get_overlapping_windows(
        calendar.to_instant(first_day), calendar.to_instant(scored_day + timedelta(hours=12))
    )
    instants = [instant for instant in range(windows[0].start, windows[-1].end, 60) if instant not in range(*outage)]
    if clock == "naive":
        instants = [
            calendar.to_instant(calendar.to_local_datetime(instant).replace(tzinfo=None, fold=0))
            for instant in instants
        ]
    if clock == "wall":
        instants = [calendar.to_instant(first_day + timedelta(minutes=minute)) for minute in range(5 * 24 * 60)]
    window_starts = [window.start for window in windows]
    minute_counts, _ = np.histogram(instants, [*window_starts, windows[-1].end - 1])

    rng = np.random.default_rng(0)
    row_counts = rng.poisson(minute_counts * ROWS_PER_MINUTE)
    data = [{"x": rng.integers(0, 3, row_count).astype(float)} for row_count in row_counts]
    reference_count = sum(start < calendar.to_instant(scored_day) for start in window_starts)
    baseline = build_baseline(data[:reference_count], windows[:reference_count], calendar=calendar)
    counts = build_counts(baseline.bin_specs, baseline.segments, windows[reference_count:], data[reference_count:])
    detector = DriftDetector(baseline, AlertsConfig(min_rows=100), calendar)
    result = run_detector(detector, counts, data[reference_count:], naive_times=clock != "zoned")
    return [(finding.kind, finding.window_start) for finding in result.findings if not finding.carried]


@pytest.mark.parametrize(
    ("change", "window_size", "clock"),
    [
        (BERLIN_AUTUMN, "1h", "naive"),
        (BERLIN_AUTUMN, "1h", "wall"),
        (BERLIN_AUTUMN, "1h", "zoned"),
        (BERLIN_AUTUMN, "15m", "naive"),
        (BERLIN_AUTUMN, "45m", "naive"),
        (BERLIN_AUTUMN, "90m", "wall"),
        (BERLIN_AUTUMN, "2h", "naive"),
        (BERLIN_SPRING, "1h", "naive"),
        (BERLIN_SPRING, "1h", "wall"),
        (BERLIN_SPRING, "2h", "wall"),
        (LORD_HOWE_AUTUMN, "30m", "naive"),
        (LORD_HOWE_AUTUMN, "1h", "wall"),
        (HAVANA_AUTUMN, "1h", "naive"),
    ],
)
def test_clock_change_raises_no_alert(change, window_size, clock):
    assert find_alerts(change, window_size, clock) == []


def test_outage_in_repeated_hour_is_detected_with_zoned_timestamps():
    assert find_alerts(BERLIN_AUTUMN, "1h", "zoned", SECOND_OCCURRENCE) == [("gap", BERLIN_CHANGE_INSTANT)]


def test_outage_over_both_occurrences_is_detected_with_naive_timestamps():
    outage = (BERLIN_CHANGE_INSTANT - HOUR, BERLIN_CHANGE_INSTANT + HOUR)
    assert find_alerts(BERLIN_AUTUMN, "1h", "naive", outage) == [("gap", outage[0])]


def test_repeated_hour_in_reference_neither_raises_nor_hides_an_alert():
    same_hour_next_day = BERLIN_CHANGE_INSTANT + DAY
    outage = (same_hour_next_day, same_hour_next_day + HOUR)
    assert find_alerts(BERLIN_AUTUMN, "1h", "naive", days_after_change=1) == []
    assert find_alerts(BERLIN_AUTUMN, "1h", "naive", outage, days_after_change=1) == [("gap", same_hour_next_day)]


@pytest.mark.parametrize(("minutes_after_change", "is_stale"), [(59, False), (89, False), (90, True)])
def test_repeated_hour_does_not_count_towards_stale_alert(minutes_after_change, is_stale):
    schedule = SimpleNamespace(delay="0s", stale_after=2)
    config = SimpleNamespace(calendar=Calendar("15m", "Europe/Berlin"), schedule=schedule)
    plan = SimpleNamespace(no_data_since=BERLIN_CHANGE_INSTANT)
    window = find_stale_source_window(config, plan, [], BERLIN_CHANGE_INSTANT + 60 * minutes_after_change)
    assert (window is not None) == is_stale
