"""Calendar arithmetic. An instant is a whole number of seconds since 1970 UTC."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
_DURATION_PATTERN = re.compile(r"\s*(\d+) ?(mo|[smhdw])\s*", re.IGNORECASE | re.ASCII)
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": WEEK, "mo": 30 * DAY}


Span = tuple[int, int]
"""The instants in [start, end)."""
ALL_TIME: Span = (-(2**62), 2**62)
"""A span that selects every row of a table, including rows without a timestamp."""


class Window(NamedTuple):
    """The instants in [start, end). `wall` is the local wall-clock time at `start`, in seconds since 1970."""

    start: int
    end: int
    wall: int

    @property
    def span(self) -> Span:
        return self.start, self.end


def split_span(span: Span, windows: Iterable[Window]) -> list[Span]:
    """Split `span` at the boundaries of `windows`. The result covers all of `span`, including gaps between them."""
    span_start, span_end = span
    boundaries = {span_start, span_end}
    for window in windows:
        boundaries.update(instant for instant in window.span if span_start < instant < span_end)
    return list(itertools.pairwise(sorted(boundaries)))


def parse_duration(text: str) -> int:
    """Return the seconds in a duration such as 90m or 7d. A month counts as 30 days."""
    match = _DURATION_PATTERN.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a duration; write one such as 30m, 6h, 7d or 2w")
    amount, unit = match.groups()
    return int(amount) * _SECONDS_BY_UNIT[unit.lower()]


def parse_window_width(text: str) -> int:
    """Return the nominal seconds in a window: 1w, 1mo, or a whole number of minutes that divides a day."""
    width = parse_duration(text) if _DURATION_PATTERN.fullmatch(text) else 0
    divides_day = width >= 60 and width % 60 == 0 and DAY % width == 0
    if text in ("1w", "1mo") or divides_day:
        return width
    raise ValueError(f"{text!r} is not a supported window size; use 1d, 1w, 1mo, or a part of a day such as 15m or 6h")


@dataclass(frozen=True)
class Calendar:
    """Windows that follow the local time of one zone, so a day may last 23 or 25 hours."""

    window: str
    zone: str

    @cached_property
    def width(self) -> int:
        """The nominal length of a window in seconds."""
        return parse_window_width(self.window)

    @property
    def tick_seconds(self) -> int:
        """A number of seconds that divides every window boundary, since UTC offsets are multiples of 15 minutes."""
        return math.gcd(self.width, 900)

    def to_instant(self, timestamp: datetime) -> int:
        """Convert `timestamp` to an instant, rounding down. A naive `timestamp` is in this calendar's zone."""
        zone = timestamp.tzinfo or ZoneInfo(self.zone)
        return math.floor(timestamp.replace(tzinfo=zone).timestamp())

    def to_local_datetime(self, instant: float) -> datetime:
        """Convert `instant` to an aware datetime in this calendar's zone."""
        return datetime.fromtimestamp(instant, ZoneInfo(self.zone))

    def to_wall_seconds(self, instant: int) -> int:
        """Convert `instant` to local wall-clock time, in seconds since 1970."""
        utc_offset = self.to_local_datetime(instant).utcoffset()
        assert utc_offset is not None
        return instant + int(utc_offset.total_seconds())

    def format_instant(self, instant: float) -> str:
        """Format `instant` in local time. Midnight is omitted if windows last a day or more."""
        local_time = self.to_local_datetime(instant)
        is_midnight = local_time.hour == 0 and local_time.minute == 0
        if self.width >= DAY and is_midnight:
            return local_time.strftime("%Y-%m-%d")
        return local_time.strftime("%Y-%m-%d %H:%M")

    def get_window_at(self, instant: int) -> Window:
        """Return the window that contains `instant`."""
        return next(self._iterate_windows(instant))

    def get_overlapping_windows(self, start: int, end: int) -> list[Window]:
        """Return the windows that overlap [start, end), ascending."""
        windows = []
        for window in self._iterate_windows(start):
            if window.start >= end or start >= end:
                break
            windows.append(window)
        return windows

    def get_contained_windows(self, start: int, end: int) -> list[Window]:
        """Return the windows that lie entirely in [start, end), ascending."""
        overlapping_windows = self.get_overlapping_windows(start, end)
        return [window for window in overlapping_windows if window.start >= start and window.end <= end]

    def _iterate_windows(self, instant: int) -> Iterator[Window]:
        """Yield the window that contains `instant` and all later windows, without end."""
        period_start = self.to_local_datetime(instant).replace(tzinfo=None, hour=0, minute=0, second=0, fold=0)
        if self.window == "1mo":
            period_start = period_start.replace(day=1)
        elif self.window == "1w":
            period_start -= timedelta(days=period_start.weekday())
        while True:
            windows, period_start = _build_period_windows(self, period_start)
            yield from (window for window in windows if window.end > instant)


@lru_cache(maxsize=256)
def _build_period_windows(calendar: Calendar, period_start: datetime) -> tuple[list[Window], datetime]:
    """Return the windows of the day, week or month that begins at `period_start`, and the start of the next one.

    Both datetimes are naive local times.
    """
    width = calendar.width
    if calendar.window == "1mo":
        day_in_next_month = period_start + timedelta(days=32)
        next_period_start = day_in_next_month.replace(day=1)
    else:
        next_period_start = period_start + timedelta(seconds=max(width, DAY))

    window_starts = set()
    for offset_seconds in range(0, DAY, width):
        wall_time = period_start + timedelta(seconds=offset_seconds)
        first_occurrence = calendar.to_instant(wall_time)
        window_starts.add(first_occurrence)
        if width <= HOUR:
            # An hour that a clock change repeats has separate windows for its second occurrence.
            second_occurrence = calendar.to_instant(wall_time.replace(fold=1))
            window_starts.add(max(first_occurrence, second_occurrence))

    start_instant = calendar.to_instant(period_start)
    end_instant = calendar.to_instant(next_period_start)
    boundaries = sorted(start for start in window_starts if start_instant <= start < end_instant)
    boundaries.append(end_instant)
    windows = [Window(start, end, calendar.to_wall_seconds(start)) for start, end in itertools.pairwise(boundaries)]
    return windows, next_period_start
