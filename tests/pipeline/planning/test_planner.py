"""Selection of the windows that a run counts. Needs no Spark."""

from datetime import datetime

import pytest

from drift_spark.config.load import parse_config
from drift_spark.core.calendar.windows import DAY
from drift_spark.pipeline.planning.planner import MonitorHistory, ScoringPlanner
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.store.tables.scored_windows import ScoredWindow

CONFIG = parse_config(
    {
        "name": "m",
        "source": {"path": "/rows"},
        "timestamp": "t",
        "reference": {"start": "2024-01-01", "end": "2024-01-02"},
        "store": {"path": "/store"},
    }
)
START = CONFIG.calendar.to_instant(datetime(2024, 1, 1))
DAYS = CONFIG.calendar.get_overlapping_windows(START, START + 40 * DAY)


def plan_days(stored_counts, source_counts, request=None, unchanged_days=(), requested_version=None):
    """Plan a run on day 30, and return the indexes of the planned days and the plan's notes.

    `stored_counts` and `source_counts` map a day index to its row count. The files of `unchanged_days` have the same
    fingerprint as in the previous run.
    """
    scored = {DAYS[day]: ScoredWindow(DAYS[day], 1, 1, 1, count, 5, "", ()) for day, count in stored_counts.items()}
    fingerprints = {DAYS[day].start: "same" for day in unchanged_days}
    history = MonitorHistory(scored, 1, DAYS[1].start, fingerprints=fingerprints)
    planner = ScoringPlanner(CONFIG, request or ScoreRequest(), history, now=DAYS[30].start + 60)
    row_counts = {DAYS[day]: count for day, count in source_counts.items() if DAYS[day].start >= planner.scan_start}
    plan = planner.build_plan(row_counts, lambda _: "same", requested_version)
    return [DAYS.index(window) for window in plan.windows], plan.notes


def build_counts(first_day, end_day, row_count=1000):
    return dict.fromkeys(range(first_day, end_day), row_count)


def test_closed_windows_up_to_the_newest_row_are_planned_including_empty_ones():
    assert plan_days({}, {0: 1000, 1: 1000, 3: 1000})[0] == [1, 2, 3]
    assert plan_days(build_counts(1, 27), build_counts(0, 31), unchanged_days=range(27))[0] == [27, 28, 29]


def test_the_lookback_is_recounted_from_its_first_changed_window():
    assert plan_days(build_counts(1, 10), build_counts(0, 10))[0] == [7, 8, 9]
    assert plan_days(build_counts(1, 10), build_counts(0, 10), unchanged_days=[7, 9])[0] == [8, 9]


def test_requested_range_extends_beyond_the_lookback():
    assert plan_days(build_counts(1, 10), build_counts(0, 10), ScoreRequest(DAYS[2].start, DAYS[4].start))[0] == [2, 3]


@pytest.mark.parametrize(
    ("stored_count", "source_count", "is_restated"),
    [(1000, 950, True), (1000, 500, False), (2000, 1000, True), (2000, 300, False)],
)
def test_a_purged_window_keeps_its_result_and_a_deduplicated_one_does_not(stored_count, source_count, is_restated):
    windows, notes = plan_days(
        build_counts(1, 9) | {9: stored_count}, build_counts(0, 9) | {9: source_count}, unchanged_days=[7, 8]
    )
    assert (windows, bool(notes)) == ([9] if is_restated else [], not is_restated)


def test_duplicated_low_volume_day_is_compared_with_the_same_weekday():
    weekly_counts = {day: 400 if day % 7 == 0 else 1000 for day in range(1, 29)}
    assert plan_days(weekly_counts | {28: 800}, weekly_counts, unchanged_days=[26, 27])[0] == [28]


def test_allow_fewer_rows_restates_a_purged_window():
    assert 9 in plan_days(build_counts(1, 10), build_counts(0, 9) | {9: 10}, ScoreRequest(allow_fewer_rows=True))[0]


def test_an_older_version_of_the_source_restates_nothing():
    assert plan_days(build_counts(1, 10), build_counts(0, 10), requested_version=4)[0] == []


def test_any_changed_window_is_restated_but_retention_empties_none():
    scored = {DAYS[day]: ScoredWindow(DAYS[day], 1, 1, 1, 1000, 5, "", ()) for day in range(1, 30)}
    history = MonitorHistory(scored, 1, DAYS[1].start, needs_lookback=False)
    planner = ScoringPlanner(CONFIG, ScoreRequest(), history, now=DAYS[30].start + 60)
    assert planner.scan_start == DAYS[30].start
    plan = planner.build_plan({DAYS[9]: 4000}, lambda _: None, changed={DAYS[1], DAYS[2], DAYS[9]})
    assert plan.windows == [DAYS[9]]
    assert plan.notes[0].startswith("Kept the stored results of 2 older windows")
