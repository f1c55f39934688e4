"""The time at which a simulated monitor stops waiting for a simulated source's incomplete windows."""

import math

from drift_spark.core.calendar.arrivals import DEFAULT_WAIT_SECONDS, ArrivalHistory, ArrivalObservation
from drift_spark.core.calendar.windows import DAY, HOUR, Calendar

MONDAY = 1_704_067_200
FULL_ROW_COUNT = 100


def observe_window(window, get_loads, now, has_file_times):
    loads = [(load_time, row_count) for load_time, row_count in get_loads(window) if load_time <= now]
    write_time_range = None
    if has_file_times and loads:
        write_time_range = (loads[0][0], loads[-1][0])
    return ArrivalObservation(window, sum(row_count for _, row_count in loads), write_time_range)


def find_overdue_runs(get_loads, run_hours, window_width="1d", has_file_times=False):
    """Return those `run_hours`, counted from MONDAY, at which the oldest incomplete window is overdue.

    `get_loads` returns the loads of a window as (time, row count) pairs.
    """
    calendar = Calendar(window_width, "UTC")
    history = ArrivalHistory()
    overdue_hours = []
    for run_hour in run_hours:
        now = MONDAY + run_hour * HOUR
        start = max(MONDAY - 7 * DAY, calendar.get_window_at(now - 9 * DAY).start)
        windows = calendar.get_contained_windows(start, now)
        observations = [observe_window(window, get_loads, now, has_file_times) for window in windows]
        history = history.with_observations(observations, now)
        incomplete = [observation for observation in observations if observation.row_count < FULL_ROW_COUNT]
        if not incomplete:
            continue
        oldest = incomplete[0]
        if not history.is_loading(oldest.window, oldest.row_count, now, FULL_ROW_COUNT, DEFAULT_WAIT_SECONDS):
            overdue_hours.append(run_hour)
    return overdue_hours


def create_nightly_source(load_hour, failed_day=None):
    def get_loads(window):
        next_midnight = math.ceil(window.end / DAY) * DAY
        if (next_midnight - MONDAY) // DAY == failed_day:
            return []
        return [(next_midnight + load_hour * HOUR, FULL_ROW_COUNT)]

    return get_loads


def schedule_daily_runs(hour, day_count=20):
    return range(hour, day_count * 24, 24)


def test_run_before_regular_load_time_waits():
    assert find_overdue_runs(create_nightly_source(3), schedule_daily_runs(1)) == []


def test_failed_load_is_overdue_at_next_run():
    source = create_nightly_source(3, failed_day=10)
    assert find_overdue_runs(source, schedule_daily_runs(1))[0] == 11 * 24 + 1


def test_hourly_runs_detect_failed_load_within_two_hours():
    source = create_nightly_source(3, failed_day=10)
    assert find_overdue_runs(source, range(12 * 24))[0] in (10 * 24 + 3, 10 * 24 + 4, 10 * 24 + 5)


def test_long_lag_is_learned_from_one_load_or_from_file_times():
    source = create_nightly_source(11)
    assert find_overdue_runs(source, schedule_daily_runs(9)) == [9]
    assert find_overdue_runs(source, schedule_daily_runs(9), has_file_times=True) == []


def test_source_without_lag_is_overdue_immediately():
    source = create_nightly_source(0, failed_day=10)
    assert find_overdue_runs(source, schedule_daily_runs(1))[0] == 10 * 24 + 1


def test_partial_window_is_overdue_only_if_its_second_load_fails():
    def get_loads(window):
        loads = [(window.end - HOUR, 50)]
        if window.end != MONDAY + 10 * DAY:
            loads.append((window.end + 3 * HOUR, 50))
        return loads

    assert find_overdue_runs(get_loads, schedule_daily_runs(1))[0] == 11 * 24 + 1


def test_outage_does_not_increase_learned_lag():
    outage_days = range(5, 12)

    def get_loads(window):
        day = (window.end - MONDAY) // DAY
        if day == 15:
            return []
        if day in outage_days:
            return [(MONDAY + 12 * DAY, FULL_ROW_COUNT)]
        return [(window.end, FULL_ROW_COUNT)]

    expected_hours = [day * 24 + 1 for day in (*outage_days, 15)]
    assert find_overdue_runs(get_loads, schedule_daily_runs(1, 16)) == expected_hours


def test_nightly_load_of_hourly_windows_is_learned():
    overdue_hours = find_overdue_runs(create_nightly_source(3), range(6 * 24), "1h")
    assert [hour for hour in overdue_hours if hour > 28] == []


def test_weekend_lag_is_learned_in_two_weeks():
    lag_days_by_weekday = {5: 2, 6: 1}

    def get_loads(window):
        weekday = (window.end - MONDAY) // DAY % 7
        return [(window.end + lag_days_by_weekday.get(weekday, 0) * DAY, FULL_ROW_COUNT)]

    assert max(find_overdue_runs(get_loads, schedule_daily_runs(1, 35))) < 14 * 24
