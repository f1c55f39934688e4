import re
from datetime import datetime
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drift_spark.core.calendar.windows import DAY, HOUR, Calendar, parse_window_width
from drift_spark.core.errors import ConfigError
from drift_spark.pipeline.planning import planner

NEW_YORK = Calendar("1d", "America/New_York")
UTC = Calendar("1d", "UTC")


def list_window_hours(calendar, start, end):
    windows = calendar.get_overlapping_windows(calendar.to_instant(start), calendar.to_instant(end))
    return [(window.end - window.start) / HOUR for window in windows]


def test_day_length_follows_clock_changes():
    assert list_window_hours(NEW_YORK, datetime(2013, 3, 9), datetime(2013, 3, 12)) == [24, 23, 24]
    assert list_window_hours(NEW_YORK, datetime(2013, 11, 2), datetime(2013, 11, 5)) == [24, 25, 24]


def test_repeated_hour_is_a_separate_hourly_window():
    start = datetime(2013, 11, 3)
    end = datetime(2013, 11, 4)
    assert list_window_hours(Calendar("1h", "America/New_York"), start, end) == [1] * 25
    assert list_window_hours(Calendar("6h", "America/New_York"), start, end) == [7, 6, 6, 6]


def test_weeks_begin_on_monday_and_months_on_the_first():
    wednesday = UTC.to_instant(datetime(2024, 2, 14, 9))
    assert UTC.format_instant(Calendar("1w", "UTC").get_window_at(wednesday).start) == "2024-02-12"
    assert list_window_hours(Calendar("1mo", "UTC"), datetime(2024, 2, 14), datetime(2024, 3, 2)) == [29 * 24, 31 * 24]


@given(
    st.sampled_from(["15m", "1h", "2h", "6h", "1d", "1w", "1mo"]),
    st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu"]),
    st.integers(1_300_000_000, 1_900_000_000),
)
def test_windows_are_contiguous_and_aligned_to_ticks(window_width, zone, instant):
    calendar = Calendar(window_width, zone)
    windows = calendar.get_overlapping_windows(instant, instant + 20 * DAY)
    assert windows[0].start <= instant < windows[0].end
    for earlier, later in pairwise(windows):
        assert earlier.start < earlier.end == later.start
    for window in windows[::37]:
        assert window.start % calendar.tick_seconds == 0
        assert calendar.get_window_at(window.end - 1) == window


def get_day_window(*date):
    return UTC.get_window_at(UTC.to_instant(datetime(*date)))


def test_windows_in_1970_the_future_or_years_later_are_outliers():
    january = {get_day_window(2024, 1, day): 1000 for day in range(1, 20)}
    outliers = {get_day_window(1970, 1, 1): 5000, get_day_window(2025, 6, 1): 2, get_day_window(2099, 1, 1): 1000}
    assert planner.find_outlier_windows(january | outliers, get_day_window(2026, 1, 1).start, {}) == set(outliers)


def test_source_that_resumes_after_months_has_no_outliers():
    scored_windows = {get_day_window(2024, 1, day): 1000 for day in range(1, 20)}
    assert (
        planner.find_outlier_windows(
            {get_day_window(2024, 6, 1): 900}, get_day_window(2026, 1, 1).start, scored_windows
        )
        == set()
    )


def test_scoring_starts_at_first_unscored_window():
    scored_windows = [get_day_window(2024, 1, day) for day in (1, 2, 4)]
    assert (
        planner.find_first_unscored_start(UTC, scored_windows[0].start, scored_windows)
        == get_day_window(2024, 1, 3).start
    )


def test_batches_are_contiguous_and_bounded():
    windows = [get_day_window(2024, 1, day) for day in (1, 2, 3, 5, 6)]
    assert [len(batch) for batch in planner.split_into_batches(windows, 2, lambda _: 1)] == [2, 1, 2]


def test_too_many_windows_are_rejected_without_enumerating_them():
    with pytest.raises(ConfigError, match="more than 50,000 windows"):
        planner.list_windows_in_range(Calendar("1m", "UTC"), 0, 2_000_000_000)


@pytest.mark.parametrize("text", ["1q", "7d", "5h", "daily"])
def test_error_for_a_window_size_gives_only_valid_examples(text):
    with pytest.raises(ValueError, match="not a supported window size") as error:
        parse_window_width(text)
    examples = re.findall(r"\d+[a-z]+", str(error.value).split(";")[1])
    assert [parse_window_width(example) for example in examples] == [DAY, 7 * DAY, 30 * DAY, 900, 6 * HOUR]
