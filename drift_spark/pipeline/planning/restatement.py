"""The windows that the user asks to process again, and the rule that protects a window whose rows were purged.

The drift, performance and joint drift steps share both. `staleness` decides which other windows are processed again.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

from drift_spark.core.calendar.windows import DAY, WEEK, Window

PURGE_RATIO_THRESHOLD = 0.9
"""A window with less than this fraction of its stored row count is treated as purged."""
_DUPLICATE_RATIO_THRESHOLD = 1.25
"""A window with this many times the expected row count may hold duplicates, whose removal is a repair."""
_NEAREST_WINDOW_COUNT = 8
_PERIODS = (WEEK, DAY, 1)


@dataclass(frozen=True)
class ScoreRequest:
    """The arguments of `score`. Without `start` and `end`, it selects the windows that are due."""

    start: int | None = None
    end: int | None = None
    rescore: bool = False
    allow_fewer_rows: bool = False

    @property
    def is_range(self) -> bool:
        return self.start is not None or self.end is not None

    def includes_window(self, window: Window) -> bool:
        """Return whether the request forces `window` to be read again."""
        if not self.is_range:
            return self.allow_fewer_rows
        return (self.start is None or window.end > self.start) and (self.end is None or window.start < self.end)

    def should_keep_stored(self, current_rows: float, stored_rows: float, expected_rows: float | None = None) -> bool:
        """Return whether a window that went from `stored_rows` to `current_rows` was purged, and keeps its result.

        A drop from well above `expected_rows` to about that count is a removal of duplicates, not a purge.
        """
        if self.allow_fewer_rows or current_rows >= PURGE_RATIO_THRESHOLD * stored_rows:
            return False
        if not expected_rows:
            return True
        had_duplicates = stored_rows >= _DUPLICATE_RATIO_THRESHOLD * expected_rows
        has_expected_rows = current_rows * _DUPLICATE_RATIO_THRESHOLD >= expected_rows
        return not (had_duplicates and has_expected_rows)


class RowCountIndex:
    """The row counts of the non-empty windows, indexed by time so that a lookup does not read them all."""

    def __init__(self, row_counts: Mapping[Window, int]) -> None:
        self._row_counts = row_counts
        self._windows_by_phase: dict[tuple[int, int], list[Window]] = defaultdict(list)
        for window in sorted(row_counts):
            if row_counts[window]:
                for period in _PERIODS:
                    self._windows_by_phase[period, window.wall % period].append(window)

    def estimate_expected_rows(self, window: Window) -> float | None:
        """Return the median row count of the nearest comparable other windows, or None if there are under two.

        Windows at the same time of the week are preferred, then those at the same time of the day, then any.
        """
        for period in _PERIODS:
            same_phase = self._windows_by_phase.get((period, window.wall % period), [])
            index = bisect_left(same_phase, window)
            nearby = same_phase[max(index - _NEAREST_WINDOW_COUNT, 0) : index + _NEAREST_WINDOW_COUNT + 1]
            neighbors = [other for other in nearby if other != window]
            neighbors.sort(key=lambda other: abs(other.start - window.start))
            if len(neighbors) >= 2:
                return float(median(self._row_counts[other] for other in neighbors[:_NEAREST_WINDOW_COUNT]))
        return None
