"""Selection of the earlier windows that a window is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drift_spark.core.bins import BoolArray, IntArray
from drift_spark.core.calendar.windows import DAY, WEEK, Window
from drift_spark.stats import tuning

DAYS_PER_WEEK = 7
NO_WINDOW = -1


@dataclass(frozen=True)
class ComparisonWindows:
    """The windows that one window is compared with, in rows of seven, newest first."""

    indices: IntArray
    """[week, day]: window indices, or NO_WINDOW where there is no window."""
    is_seasonal: bool
    """Whether the windows lie whole days back. The last column is then the weekday of the evaluated window."""
    has_previous_week: BoolArray
    """[week]: whether the next row is the week immediately before."""
    is_same_day_of_month: BoolArray
    """[week, day]: whether the window has the evaluated window's day of the month."""

    @property
    def flat_indices(self) -> IntArray:
        return self.indices.ravel()


class ComparisonWindowIndex:
    """A lookup from a window's index to its comparison windows.

    Indices run through the calibration windows and then through the scored windows, which are in ascending order.

    A window of one day or less is compared with the windows at the same time of day. Longer windows are compared with
    the immediately preceding windows, as are windows under a day until MIN_HISTORY_WINDOWS share their time of day.
    """

    def __init__(
        self, calibration_windows: Sequence[Window], scored_windows: Sequence[Window], width: int, history_weeks: int
    ) -> None:
        self.width = width
        self.history_weeks = history_weeks
        self.wall_times = np.array([window.wall for window in (*calibration_windows, *scored_windows)], dtype=np.int64)
        self.calibration_window_count = len(calibration_windows)

    def get_comparison_windows(self, window_index: int) -> ComparisonWindows:
        wall_time = int(self.wall_times[window_index])
        calibration_indices = np.arange(self.calibration_window_count)
        calibration_indices = calibration_indices[self.wall_times[calibration_indices] != wall_time]
        scored_indices = np.arange(self.calibration_window_count, window_index)

        if self.width <= DAY:
            same_time_indices = self._select_same_time_of_day(wall_time, calibration_indices, scored_indices)
            distinct_count = len(np.unique(self.wall_times[same_time_indices]))
            if self.width == DAY or distinct_count >= tuning.MIN_HISTORY_WINDOWS:
                return self._arrange_by_weekday(wall_time, same_time_indices)
        return self._arrange_consecutively(calibration_indices, scored_indices)

    def _select_same_time_of_day(
        self, wall_time: int, calibration_indices: IntArray, scored_indices: IntArray
    ) -> IntArray:
        """Select the calibration windows and recent scored windows that lie whole days from `wall_time`."""
        max_age = self.history_weeks * WEEK
        recent_indices = scored_indices[wall_time - self.wall_times[scored_indices] <= max_age]
        candidate_indices = np.concatenate([calibration_indices, recent_indices])
        ages = wall_time - self.wall_times[candidate_indices]
        return np.asarray(candidate_indices[(ages % DAY == 0) & (ages != 0)])

    def _arrange_consecutively(self, calibration_indices: IntArray, scored_indices: IntArray) -> ComparisonWindows:
        """Arrange the latest scored and calibration windows in rows of seven, regardless of their weekday."""
        scored_indices = scored_indices[-tuning.CONSECUTIVE_WINDOWS :]
        is_also_scored = np.isin(self.wall_times[calibration_indices], self.wall_times[scored_indices])
        calibration_indices = calibration_indices[~is_also_scored]
        calibration_indices = calibration_indices[-tuning.CALIBRATION_WEEKS * DAYS_PER_WEEK :]

        newest_first = np.concatenate([calibration_indices, scored_indices])[::-1]
        padding = np.full(DAYS_PER_WEEK - len(newest_first) % DAYS_PER_WEEK, NO_WINDOW)
        indices = np.append(newest_first, padding).astype(np.int64).reshape(-1, DAYS_PER_WEEK)
        return ComparisonWindows(
            indices=indices,
            is_seasonal=False,
            has_previous_week=np.arange(len(indices)) < len(indices) - 1,
            is_same_day_of_month=np.zeros(indices.shape, dtype=bool),
        )

    def _arrange_by_weekday(self, wall_time: int, window_indices: IntArray) -> ComparisonWindows:
        """Arrange `window_indices` by their distance from `wall_time`, with one row per week."""
        ages_in_days = (wall_time - self.wall_times[window_indices]) // DAY
        week_by_window, day_by_window = np.divmod(ages_in_days - 1, DAYS_PER_WEEK)

        # A calibration period may lie after the window. Its weeks are then negative and come last, the nearest first.
        weeks = np.unique(np.append(week_by_window, 0))
        earlier_weeks = weeks[weeks >= 0]
        later_weeks = weeks[weeks < 0]
        weeks = np.concatenate([earlier_weeks, later_weeks[::-1]])
        weeks = weeks[: self.history_weeks + tuning.CALIBRATION_WEEKS]

        indices = np.full((len(weeks), DAYS_PER_WEEK), NO_WINDOW, dtype=np.int64)
        week_rows, kept_windows = np.nonzero(weeks[:, None] == week_by_window)
        # A window that is both a calibration window and a scored window keeps its scored index, which is larger.
        np.maximum.at(indices, (week_rows, day_by_window[kept_windows]), window_indices[kept_windows])

        days_of_month = get_day_of_month(self.wall_times[indices])
        is_same_day = days_of_month == get_day_of_month(np.array(wall_time))
        return ComparisonWindows(
            indices=indices,
            is_seasonal=True,
            has_previous_week=np.append(np.diff(weeks) == 1, False),
            is_same_day_of_month=is_same_day & (indices != NO_WINDOW),
        )


def select_history_windows(
    windows: Sequence[Window], earlier_windows: Sequence[Window], width: int, history_weeks: int
) -> list[Window]:
    """Select the `earlier_windows` that the checks on `windows` read. Both sequences are in ascending order."""
    times_of_day = {window.wall % DAY for window in windows} if width <= DAY else set()
    history_start = windows[0].wall - history_weeks * WEEK
    first_consecutive_index = len(earlier_windows) - tuning.CONSECUTIVE_WINDOWS

    history_windows = []
    for index, window in enumerate(earlier_windows):
        is_seasonal_match = window.wall >= history_start and window.wall % DAY in times_of_day
        if index >= first_consecutive_index or is_seasonal_match:
            history_windows.append(window)
    return history_windows


def get_day_of_month(wall_times: IntArray) -> IntArray:
    """Return the day of the month, with 0 for the last day of any month, since monthly batch jobs run on that day."""
    next_dates = (wall_times // DAY + 1).astype("datetime64[D]")
    month_starts = next_dates.astype("datetime64[M]")
    return np.asarray((next_dates - month_starts).astype(np.int64))
