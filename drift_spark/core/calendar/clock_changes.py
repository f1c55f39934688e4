"""Changes of a time zone's UTC offset, and their effect on windows shorter than a day.

A naive timestamp in a repeated hour is read as the first occurrence, and one in a skipped hour is moved forward.
"""

from bisect import bisect_left
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from drift_spark.core.calendar.windows import DAY, Calendar, Span, Window


class ClockChange(NamedTuple):
    instant: int
    shift_seconds: int
    """Negative if the clocks go back."""

    @property
    def span_before(self) -> Span:
        """If the clocks go back, the first occurrence of the repeated local times."""
        return self.instant - abs(self.shift_seconds), self.instant

    @property
    def span_after(self) -> Span:
        """The second occurrence of the repeated local times, or the span to which skipped ones are moved."""
        return self.instant, self.instant + abs(self.shift_seconds)


def is_at_clock_change(calendar: Calendar, window: Window) -> bool:
    """Return whether the window's row count can differ between naive and zoned timestamps."""
    min_seconds, max_seconds = get_naive_duration_range(calendar, window)
    return min_seconds != max_seconds


def get_naive_duration_range(calendar: Calendar, window: Window) -> tuple[int, int]:
    """Return the minimum and maximum seconds of traffic that naive timestamps put into `window`.

    The first occurrence of a repeated hour holds one hour of rows until the second has passed, and then up to two.
    The second holds none. The hour after a skipped one also holds any rows that are stamped with skipped times.
    """
    duration = window.end - window.start
    min_seconds = duration
    max_seconds = duration
    for change in _find_clock_changes(calendar, window.span):
        seconds_after = _get_overlap_seconds(window.span, change.span_after)
        if change.shift_seconds > 0:
            max_seconds += seconds_after
        else:
            min_seconds -= seconds_after
            max_seconds += max(_get_overlap_seconds(window.span, change.span_before) - seconds_after, 0)
    return min_seconds, max_seconds


def count_repeated_seconds(calendar: Calendar, span: Span) -> int:
    """Return the length of the repeated hours whose second occurrence overlaps `span`."""
    repeated_seconds = 0
    for change in _find_clock_changes(calendar, span):
        if change.shift_seconds < 0 and _get_overlap_seconds(span, change.span_after):
            repeated_seconds += abs(change.shift_seconds)
    return repeated_seconds


def _find_clock_changes(calendar: Calendar, span: Span) -> list[ClockChange]:
    """Return the changes within a day of `span`. They are negligible, and omitted, for windows of a day or more."""
    if calendar.width >= DAY:
        return []
    day_numbers = range(span[0] // DAY - 1, span[1] // DAY + 2)
    changes = [_find_clock_change(calendar.zone, day_number) for day_number in day_numbers]
    return [change for change in changes if change is not None]


@lru_cache(maxsize=4096)
def _find_clock_change(zone: str, day_number: int) -> ClockChange | None:
    """Return the change on a UTC day, which is counted from 1970."""

    def get_offset(instant: int) -> timedelta:
        return datetime.fromtimestamp(instant, ZoneInfo(zone)).utcoffset() or timedelta()

    instants = range(day_number * DAY, (day_number + 1) * DAY + 1)
    old_offset = get_offset(instants[0])
    shift = get_offset(instants[-1]) - old_offset
    if not shift:
        return None
    index = bisect_left(instants, True, key=lambda instant: get_offset(instant) != old_offset)
    return ClockChange(instants[index], int(shift.total_seconds()))


def _get_overlap_seconds(first: Span, second: Span) -> int:
    overlap_start = max(first[0], second[0])
    overlap_end = min(first[1], second[1])
    return max(overlap_end - overlap_start, 0)
