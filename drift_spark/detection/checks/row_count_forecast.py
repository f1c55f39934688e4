"""Forecast the row count of the whole table and of each segment. The scale is the log of rows per nominal window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.calendar.clock_changes import get_naive_duration_range, is_at_clock_change
from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.reference_outliers import find_row_count_outliers
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindows
from drift_spark.stats.forecast import Forecast, compute_forecast, compute_recent_median
from drift_spark.stats.variation import compute_nan_median

_MAX_TOLERANCE = float(np.log(2))
"""The cap on the tolerance of a row count whose median error is small."""


@dataclass(frozen=True)
class VolumeForecast:
    """One window's forecast. All arrays are [segment], and levels exclude the seasonal effect."""

    forecast: Forecast
    may_be_empty: BoolArray
    """Whether zero rows are normal in this window."""
    is_weekday_known: bool
    """Whether the history has a window on the same weekday, or windows are longer than a day."""
    normal_level: FloatArray
    """The level of the latest windows without an open break. NaN if there are none."""
    long_term_level: FloatArray
    """The higher of the calibration windows' median and the normal scored windows' median. NaN with too few windows."""


@dataclass(frozen=True)
class RowCountForecaster:
    history: WindowHistory
    break_tracker: BreakTracker

    def forecast_volume(self, comparison: ComparisonWindows) -> VolumeForecast:
        """Forecast from `comparison` without its holidays, clock changes, empty windows and reference outliers."""
        history = self.history
        tracker = self.break_tracker
        window_indices = comparison.flat_indices
        row_counts = history.row_counts[window_indices].T
        groups = tracker.first_volume_group + np.arange(len(row_counts))
        is_usable, is_current = tracker.get_comparison_masks(comparison, groups)
        # A break in the table's row count is one in each segment's too.
        is_usable = is_usable & is_usable[0]
        is_current = is_current & is_current[0]
        is_usable = is_usable & ~history.is_holiday[window_indices] & ~self._is_at_clock_change[window_indices]
        # An outlier on the same day of the month may be a monthly batch, and one that was accepted is normal.
        is_outlier = self._is_outlier[window_indices].T & ~comparison.is_same_day_of_month.ravel()
        window_starts = tracker.window_starts[window_indices]
        accepted_from = tracker.accepted_from[groups, None]
        is_usable &= ~is_outlier | (np.isfinite(accepted_from) & (window_starts >= accepted_from))
        with np.errstate(divide="ignore"):
            log_rates = np.log(row_counts / self._window_lengths[window_indices])
        log_rates = np.where(is_usable & (row_counts > 0), log_rates, np.nan)
        sampling_variance = 1 / np.maximum(row_counts, 1)
        forecast = compute_forecast(
            log_rates, sampling_variance, is_current, comparison, monthly_dips=False, max_tolerance=_MAX_TOLERANCE
        )

        # The windows of an open break set the forecast, but never make an empty window normal.
        is_broken = tracker.is_broken[window_indices, tracker.first_volume_group :].T
        is_normal = is_usable & ~is_broken & ~is_broken[0]
        may_be_empty = find_often_empty_segments(row_counts, is_normal, is_current, comparison, history.calendar)
        is_weekday_known = _is_weekday_known(comparison, history.calendar)

        normal_values = np.where(is_normal & (window_starts >= accepted_from), forecast.adjusted_values, np.nan)
        normal_level = compute_recent_median(normal_values, tuning.LEVEL_WINDOWS)
        long_term_level = self._compute_long_term_level(normal_values, window_indices)
        return VolumeForecast(forecast, may_be_empty, is_weekday_known, normal_level, long_term_level)

    def has_ambiguous_length(self, window_index: int) -> bool:
        return self.history.has_naive_timestamps and bool(self._is_at_clock_change[window_index])

    def get_effective_length(self, window_index: int, log_rate: float, segment_index: int) -> float:
        """Return the time whose rows the window holds, in nominal windows. 0 means that no rows are expected.

        With naive timestamps, a window at a clock change has a range of possible lengths. The one that best explains
        the segment's row count at `log_rate`, the log of rows per nominal window, is chosen.
        """
        if not self.has_ambiguous_length(window_index):
            return float(self._window_lengths[window_index])
        history = self.history
        min_seconds, max_seconds = get_naive_duration_range(history.calendar, history.windows[window_index])
        row_count = history.row_counts[window_index, segment_index]
        implied_length = row_count / np.exp(log_rate)
        implied_length = np.nan_to_num(implied_length)
        width = history.calendar.width
        return float(np.clip(implied_length, min_seconds / width, max_seconds / width))

    def _compute_long_term_level(self, normal_values: FloatArray, window_indices: IntArray) -> FloatArray:
        """Compute the level from `normal_values`, [segment, comparison window].

        After an acceptance, only its last window and later ones count, since a decline is accepted at its final level.
        """
        history = self.history
        accepted_until = np.full(len(history.segments), -np.inf)
        for acceptance in self.break_tracker.applied_acceptances:
            segment_index = history.find_segment_index(acceptance.segment)
            if acceptance.feature is None and segment_index is not None:
                accepted_until[segment_index or slice(None)] = acceptance.until
        window_ends = self._window_ends[window_indices]
        is_scored = window_indices >= history.first_scored_index
        is_after_acceptance = window_ends >= accepted_until[:, None]

        levels = []
        for is_in_period in (~is_scored, is_scored):
            is_usable = is_in_period & is_after_acceptance
            values = np.where(is_usable, normal_values, np.nan)
            has_enough_windows = np.isfinite(values).sum(axis=-1) >= tuning.MIN_CALIBRATED_WINDOWS
            levels.append(np.where(has_enough_windows, compute_nan_median(values), np.nan))
        return np.asarray(np.fmax.reduce(levels))

    @cached_property
    def _is_outlier(self) -> BoolArray:
        """[window, segment]: whether it is a calibration window with an abnormal row count."""
        history = self.history
        calibration = slice(history.first_scored_index)
        is_outlier = np.zeros(history.row_counts.shape, dtype=bool)
        is_outlier[calibration] = find_row_count_outliers(
            history.row_counts[calibration], history.windows[calibration], history.calendar
        )
        return is_outlier

    @cached_property
    def _window_ends(self) -> IntArray:
        return np.array([window.end for window in self.history.windows])

    @cached_property
    def _window_lengths(self) -> FloatArray:
        """[window]: the duration as a multiple of the nominal width, since days and months vary in length."""
        return np.array([(window.end - window.start) / self.history.calendar.width for window in self.history.windows])

    @cached_property
    def _is_at_clock_change(self) -> BoolArray:
        """[window]. Forecasts exclude these windows, as their row counts depend on how timestamps were written."""
        return np.array([is_at_clock_change(self.history.calendar, window) for window in self.history.windows])


def find_often_empty_segments(
    row_counts: IntArray,
    is_normal: BoolArray,
    is_current: BoolArray,
    comparison: ComparisonWindows,
    calendar: Calendar,
) -> BoolArray:
    """Return, for each segment, whether its comparable normal windows were often empty.

    Arrays are [segment, comparison window]. Until the weekday has been seen, any empty normal window suffices.
    """
    if not _is_weekday_known(comparison, calendar):
        return np.asarray(_compute_empty_fraction(row_counts, is_normal) > 0)
    is_comparable = is_normal
    if comparison.is_seasonal:
        is_same_weekday = np.zeros(comparison.indices.shape, dtype=bool)
        is_same_weekday[:, -1] = True
        is_comparable = is_normal & is_same_weekday.ravel()
    # After an empty window has been accepted, the non-empty windows before it are no longer comparable.
    is_current_and_comparable = is_comparable & is_current
    has_current_window = is_current_and_comparable.any(axis=-1, keepdims=True)
    is_comparable = np.where(has_current_window, is_current_and_comparable, is_comparable)
    is_usually_empty = _compute_empty_fraction(row_counts, is_comparable) >= tuning.EMPTY_WINDOW_FRACTION

    # A small segment that is empty more often than the whole table may be empty on any weekday.
    empty_fractions = _compute_empty_fraction(row_counts, is_normal)
    is_sporadic = empty_fractions > empty_fractions[0] + tuning.MAX_OUTLIER_FRACTION
    return np.asarray(is_usually_empty | is_sporadic)


def _is_weekday_known(comparison: ComparisonWindows, calendar: Calendar) -> bool:
    if comparison.is_seasonal:
        return bool((comparison.indices[:, -1] != NO_WINDOW).any())
    return calendar.width > DAY


def _compute_empty_fraction(row_counts: IntArray, is_selected: BoolArray) -> FloatArray:
    """Return, for each segment, the fraction of the selected windows without rows. Inputs are [segment, window]."""
    is_empty: BoolArray = (row_counts == 0) & is_selected
    empty_count: IntArray = is_empty.sum(axis=-1)
    selected_count: IntArray = is_selected.sum(axis=-1)
    return np.asarray(empty_count / selected_count.clip(min=1))
