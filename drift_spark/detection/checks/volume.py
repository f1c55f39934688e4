"""Detect breaks in the row count of the whole table and of each segment: a step, an empty window or a gradual decline.

The scale is the log of rows per nominal window.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.calendar.windows import DAY
from drift_spark.core.magnitude import GROWTH_Z, Magnitude
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.checks.row_count_forecast import RowCountForecaster, VolumeForecast
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.catalog import GAP_CHECK_NAME, VOLUME_CHECK_NAME
from drift_spark.detection.segment_attribution import is_loss_of_segments
from drift_spark.detection.severity import SeverityContext, decide_severity
from drift_spark.detection.signals import BreakState, Detections, Signal
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import ComparisonWindows
from drift_spark.stats.forecast import MEDIAN_VARIANCE_RATIO, compute_noise_z, compute_recent_median

DECLINE_CHECK_NAME = "decline"

MIN_STEADY_LOSS_RATIO = 4 / 3
"""A steady table's smallest loss is a quarter of its rows. Lower alerts on most public holidays."""
STEADY_MARGIN = 2.0
"""A loss under MIN_VOLUME_RATIO must be this many times the tolerance."""
SEVERE_LOSS_RATIO = 2.0
"""A sudden loss of more than half the rows is severe."""
SEVERE_LOSS_Z = 3.5
"""It must also be this many robust standard deviations, since some tables often halve."""
COLLAPSE_RATIO = 8.0
"""A fall by this factor is severe however gradual, and for a table's day however irregular the table."""
MIN_DECLINE_RATIO = 1.6
"""The smallest gradual decline. At 2, noise would often delay the warning until more than half the rows are gone."""
DECLINE_WINDOWS = 5
"""The median of this many windows must show a decline too. More would lag a fast one."""
MAX_SPREAD_RATIO = 2.0
"""That median's noise is at most this many robust deviations. A few erratic windows, such as idle days, add none."""
_EMPTY_ROW_COUNT = 0.5
"""The value that replaces a row count of 0 before taking the log."""
_WORKING_DAY_COUNT = 5


class _VolumeErrors(NamedTuple):
    """One window's forecast errors. All arrays are [segment]."""

    expected_rows: FloatArray
    error: FloatArray
    tolerance: FloatArray
    critical_tolerance: FloatArray


@dataclass(frozen=True)
class VolumeBreakDetector:
    history: WindowHistory
    break_tracker: BreakTracker
    alpha: FloatArray
    """[segment]: the probability of a false alarm in one window."""

    @cached_property
    def _forecaster(self) -> RowCountForecaster:
        return RowCountForecaster(self.history, self.break_tracker)

    def forecast_volume(self, comparison: ComparisonWindows) -> VolumeForecast:
        return self._forecaster.forecast_volume(comparison)

    def detect_breaks(self, window_index: int, volume_forecast: VolumeForecast) -> Detections:
        """Detect the row count changes in this window that no open break covers."""
        length = self._forecaster.get_effective_length(window_index, volume_forecast.forecast.expected[0], 0)
        if not length:
            return Detections()
        detections = self._detect_steps(window_index, volume_forecast, length)
        stepped_segments = {state.signal.segment for state in detections.breaks}
        for state in self._detect_declines(window_index, volume_forecast, length):
            if state.signal.segment not in stepped_segments:
                detections.breaks.append(state)
        open_breaks = self.break_tracker.open_breaks
        detections.breaks = [state for state in detections.breaks if not is_loss_of_segments(state, open_breaks)]
        return detections

    def track_break(self, window_index: int, volume_forecast: VolumeForecast, state: BreakState) -> BreakState | None:
        """Return a break's updated state, or None if it has ended. It is carried if the window is inconclusive."""
        history = self.history
        signal = state.signal
        assert signal.tolerance is not None
        segment_index = history.find_segment_index(signal.segment)
        if segment_index is None:
            return None
        window_start = history.windows[window_index].start
        row_count = int(history.row_counts[window_index, segment_index])
        log_rate = self._get_unbroken_log_rate(signal, volume_forecast, segment_index)
        length = self._forecaster.get_effective_length(window_index, log_rate, segment_index)
        expected_rows = math.exp(log_rate) * length
        if self._is_inconclusive(window_index, segment_index, volume_forecast, signal, expected_rows):
            return state.carry_to_window(window_start)

        new_signal = replace(signal, window_start=window_start, observed=row_count, expected=expected_rows)
        new_signal = new_signal.with_magnitude(_compute_magnitude(new_signal, volume_forecast, segment_index))
        if signal.check == DECLINE_CHECK_NAME:
            return self._track_decline(window_index, segment_index, volume_forecast, state, new_signal)

        direction = 1 if signal.rising else -1
        error = math.log(max(row_count, _EMPTY_ROW_COUNT) / expected_rows) * direction
        # After an empty window there is no hysteresis: any row count within the tolerance ends the break.
        tolerance_fraction = tuning.RECOVERY_TOLERANCE_FRACTION if signal.observed else 1
        can_end_break = bool(row_count or signal.rising)
        if can_end_break and error <= signal.tolerance * tolerance_fraction:
            return None

        is_significant_loss = not signal.rising and error > tuning.CRITICAL_MARGIN * signal.tolerance
        is_severe = not signal.rising and self._is_severe_step(
            window_index, segment_index, volume_forecast, new_signal, is_significant_loss
        )
        new_signal = replace(new_signal, is_severe=is_severe)
        context = SeverityContext(
            history,
            window_index,
            new_signal,
            has_critical_effect=is_significant_loss and _is_large_loss(row_count, expected_rows),
            previous_severity=state.severity,
        )
        return state.confirm_with_signal(new_signal, decide_severity(context))

    def _detect_steps(self, window_index: int, volume_forecast: VolumeForecast, length: float) -> Detections:
        """Detect the sudden changes and the empty windows. `length` is the window's, in nominal windows."""
        history = self.history
        detections = Detections()
        row_counts = history.row_counts[window_index]
        errors = self._compute_errors(row_counts, volume_forecast, length)
        for segment_index in np.flatnonzero(self._find_fired(window_index, volume_forecast, errors)).tolist():
            row_count = float(row_counts[segment_index])
            check_name = VOLUME_CHECK_NAME if row_count else GAP_CHECK_NAME
            is_version = history.layout.is_version(history.segments[segment_index])
            # A gap may follow a partial loss, but not the reverse.
            if is_version or self._has_open_break(segment_index, check_name, GAP_CHECK_NAME):
                continue
            open_losses = self._list_open_losses(segment_index)
            if row_count and any(state.severity == "critical" for state in open_losses):
                continue  # The open break measures any further loss.
            error = errors.error[segment_index]
            expected_rows = float(errors.expected_rows[segment_index])
            if not row_count:  # A gap during a partial loss lacks the normal rows, not only those that remained.
                normal_counts = [state.signal.expected or 0 for state in open_losses if not state.carried]
                expected_rows = max([expected_rows, *normal_counts])
            is_significant_loss = bool(-error > errors.critical_tolerance[segment_index] or not row_counts[0])
            signal = replace(
                self._build_signal(window_index, segment_index, volume_forecast, check_name, expected_rows),
                level=float(volume_forecast.forecast.level[segment_index]),
                tolerance=float(errors.tolerance[segment_index]),
            )
            is_severe = self._is_severe_step(window_index, segment_index, volume_forecast, signal, is_significant_loss)
            signal = replace(signal, is_severe=is_severe)
            if not volume_forecast.is_weekday_known and not (is_severe and self._is_working_day(window_index)):
                # The change may be the first weekend. Opening no break keeps the window in later forecasts.
                detections.signals.append(replace(signal, is_severe=False))
                continue
            has_critical_effect = is_significant_loss and _is_large_loss(row_count, expected_rows)
            context = SeverityContext(history, window_index, signal, has_critical_effect)
            detections.breaks.append(BreakState(signal, signal.window_start, decide_severity(context)))
        return detections

    def _compute_errors(self, row_counts: IntArray, volume_forecast: VolumeForecast, length: float) -> _VolumeErrors:
        forecast = volume_forecast.forecast
        expected_rows = np.exp(forecast.expected) * length
        positive_counts = np.maximum(row_counts, _EMPTY_ROW_COUNT)
        rates = positive_counts / length
        # A rise to the long-term level is the end of a decline, and no surge.
        long_term_forecast = volume_forecast.long_term_level + forecast.seasonal_effect
        upper_bound = np.fmax(forecast.upper_bound, long_term_forecast)
        error = replace(forecast, upper_bound=upper_bound).compute_error(np.log(rates))
        larger_count: FloatArray = np.maximum(row_counts, expected_rows)
        sampling_variance: FloatArray = 1 / np.maximum(larger_count, 1)
        tolerance, critical_tolerance = forecast.compute_tolerances(error > 0, sampling_variance, self.alpha)

        min_change = math.log(tuning.MIN_VOLUME_RATIO)
        min_loss = np.clip(STEADY_MARGIN * tolerance, math.log(MIN_STEADY_LOSS_RATIO), min_change)
        is_loss = error < 0
        min_tolerance = np.where(is_loss, min_loss, min_change)
        tolerance = np.maximum(tolerance, min_tolerance)
        may_be_severe = is_loss & ~_is_small_segment(expected_rows, row_counts[0])
        severe_losses = self._compute_severe_losses(volume_forecast, forecast.level)
        capped_tolerance = np.minimum(tolerance, severe_losses)
        tolerance = np.where(may_be_severe, capped_tolerance, tolerance)
        return _VolumeErrors(expected_rows, error, tolerance, critical_tolerance)

    def _find_fired(self, window_index: int, volume_forecast: VolumeForecast, errors: _VolumeErrors) -> BoolArray:
        """Return, for each segment, whether its row count is abnormal."""
        row_counts = self.history.row_counts[window_index]
        expected_rows = errors.expected_rows
        is_outlier = np.abs(errors.error) > errors.tolerance
        is_outlier &= _exceeds_sampling_noise(row_counts, expected_rows, self.alpha)
        has_history = volume_forecast.forecast.window_count >= tuning.MIN_HISTORY_WINDOWS
        severe_losses = self._compute_severe_losses(volume_forecast, volume_forecast.forecast.level)
        is_outlier &= has_history | (-errors.error >= severe_losses)
        is_outlier &= not self.history.is_holiday[window_index]
        is_outlier &= ~volume_forecast.may_be_empty | (errors.error > 0)

        requires_rows = ~volume_forecast.may_be_empty & (expected_rows >= tuning.MIN_EXPECTED_ROWS)
        # A segment's rows arrive in bursts, so an empty segment must also be an outlier.
        requires_rows[1:] &= is_outlier[1:]
        has_fired = np.where(row_counts > 0, is_outlier, requires_rows)
        has_fired[1:] &= _has_lost_table_share(row_counts, expected_rows)[1:] & (errors.error[1:] < 0)
        return has_fired

    def _compute_majority_losses(self, volume_forecast: VolumeForecast, level: FloatArray | float) -> FloatArray:
        """Return, for each segment, the log of the factor of loss from `level` beyond which most rows are lost.

        The forecast adopts a loss that was too small to alert, so what `level` lacks of the long-term level counts too.
        """
        level_deficits = volume_forecast.long_term_level - level
        earlier_losses = np.fmax(level_deficits, 0)
        remaining_losses = math.log(SEVERE_LOSS_RATIO) - earlier_losses * (self.history.calendar.width >= DAY)
        majority_losses: FloatArray = np.maximum(remaining_losses, math.log(MIN_STEADY_LOSS_RATIO))
        return majority_losses

    def _compute_severe_losses(self, volume_forecast: VolumeForecast, level: FloatArray | float) -> FloatArray:
        """Return, for each segment, the log of the smallest factor of loss that is severe whatever the tolerance."""
        forecast = volume_forecast.forecast
        majority_losses = self._compute_majority_losses(volume_forecast, level)
        outlier_losses = SEVERE_LOSS_Z * forecast.robust_spread
        losses = np.maximum(outlier_losses, majority_losses)
        losses = np.where(forecast.window_count >= tuning.MIN_CALIBRATED_WINDOWS, losses, np.inf)
        if self.history.calendar.width < DAY:
            # Within a day, rows arrive in bursts, and the spread does not describe their tails.
            critical_cap = forecast.tolerance_cap * tuning.CRITICAL_MARGIN
            return np.maximum(losses, critical_cap)
        losses[0] = min(losses[0], math.log(COLLAPSE_RATIO))
        return np.asarray(losses)

    def _is_severe_step(
        self,
        window_index: int,
        segment_index: int,
        volume_forecast: VolumeForecast,
        signal: Signal,
        is_significant_loss: bool,
    ) -> bool:
        """Return whether most rows are lost. `is_significant_loss`: the loss exceeds the critical tolerance."""
        assert signal.expected is not None and signal.level is not None
        loss = math.log(signal.expected / (signal.observed or _EMPTY_ROW_COUNT))
        if loss <= self._compute_majority_losses(volume_forecast, signal.level)[segment_index]:
            return False
        if not self._may_be_severe(window_index, segment_index, signal.expected):
            return False
        severe_loss = self._compute_severe_losses(volume_forecast, signal.level)[segment_index]
        return is_significant_loss or bool(loss >= severe_loss)

    def _may_be_severe(self, window_index: int, segment_index: int, expected_rows: float) -> bool:
        """Return False on a holiday, for a small segment, and for a loss that sampling noise explains."""
        row_counts = self.history.row_counts[window_index]
        if self.history.is_holiday[window_index] or _is_small_segment(expected_rows, row_counts[0]):
            return False
        return bool(_exceeds_sampling_noise(row_counts[segment_index], expected_rows, self.alpha[segment_index]))

    def _detect_declines(self, window_index: int, volume_forecast: VolumeForecast, length: float) -> list[BreakState]:
        """Open a break for each segment that has fallen below its long-term level, and has no open break."""
        history = self.history
        if history.is_holiday[window_index] or not volume_forecast.is_weekday_known:
            return []
        forecast = volume_forecast.forecast
        row_counts = history.row_counts[window_index]
        expected_rows = np.exp(volume_forecast.long_term_level + forecast.seasonal_effect) * length
        has_fired = (row_counts > 0) & (row_counts * MIN_DECLINE_RATIO < expected_rows)
        has_fired &= ~volume_forecast.may_be_empty
        has_fired[1:] &= _has_lost_table_share(row_counts, expected_rows)[1:]
        if not has_fired.any():
            return []

        robust_variance = np.fmin(forecast.variance, (MAX_SPREAD_RATIO * forecast.robust_spread) ** 2)
        window_variance: FloatArray = robust_variance + 1 / np.maximum(expected_rows, 1)
        median_weight: FloatArray = 1 / DECLINE_WINDOWS + 1 / np.maximum(forecast.window_count, 1)
        noise_bound = compute_noise_z(self.alpha) * np.sqrt(MEDIAN_VARIANCE_RATIO * median_weight * window_variance)
        tolerance = math.log(MIN_DECLINE_RATIO)
        recent_loss = volume_forecast.long_term_level - self._compute_recent_level(window_index, volume_forecast)
        min_loss = np.maximum(noise_bound, tuning.RECOVERY_TOLERANCE_FRACTION * tolerance)
        has_fired &= recent_loss > min_loss
        has_fired &= _exceeds_sampling_noise(row_counts, expected_rows, self.alpha)

        breaks = []
        for segment_index in np.flatnonzero(has_fired).tolist():
            is_version = history.layout.is_version(history.segments[segment_index])
            if is_version or self._has_open_break(segment_index, DECLINE_CHECK_NAME, VOLUME_CHECK_NAME, GAP_CHECK_NAME):
                continue
            expected = float(expected_rows[segment_index])
            signal = replace(
                self._build_signal(window_index, segment_index, volume_forecast, DECLINE_CHECK_NAME, expected),
                level=float(volume_forecast.long_term_level[segment_index]),
                tolerance=tolerance,
                is_severe=self._is_collapse(window_index, segment_index, expected, recent_loss[segment_index]),
            )
            severity = decide_severity(SeverityContext(history, window_index, signal))
            breaks.append(BreakState(signal, signal.window_start, severity))
        return breaks

    def _track_decline(
        self, window_index: int, segment_index: int, volume_forecast: VolumeForecast, state: BreakState, signal: Signal
    ) -> BreakState | None:
        """Update the decline `state` with this window's `signal`. In a noisy table, one window does not end it."""
        assert signal.observed and signal.expected and signal.tolerance
        loss = math.log(signal.expected / signal.observed)
        recent_level = self._compute_recent_level(window_index, volume_forecast)[segment_index]
        recent_loss = self._get_unbroken_level(signal, volume_forecast, segment_index) - recent_level
        max_recovered_loss = tuning.RECOVERY_TOLERANCE_FRACTION * signal.tolerance
        if loss <= max_recovered_loss:
            noise_bound = compute_noise_z(self.alpha[segment_index]) * (signal.magnitude_error or 0)
            is_conclusive = loss + noise_bound <= max(recent_loss, signal.tolerance)
            if is_conclusive or recent_loss <= max_recovered_loss:
                return None
            return state.carry_to_window(signal.window_start)
        if self._has_open_break(segment_index, VOLUME_CHECK_NAME, GAP_CHECK_NAME):
            return state.carry_to_window(signal.window_start)  # The later break reports the row count.
        signal = replace(signal, is_severe=self._is_collapse(window_index, segment_index, signal.expected, recent_loss))
        context = SeverityContext(self.history, window_index, signal, previous_severity=state.severity)
        return state.confirm_with_signal(signal, decide_severity(context))

    def _is_collapse(self, window_index: int, segment_index: int, expected_rows: float, recent_loss: float) -> bool:
        """Return whether the window has fallen by COLLAPSE_RATIO, and the recent level by half of that factor."""
        row_count = self.history.row_counts[window_index, segment_index]
        if row_count * COLLAPSE_RATIO > expected_rows or recent_loss < math.log(COLLAPSE_RATIO / 2):
            return False
        return self._may_be_severe(window_index, segment_index, expected_rows)

    def _compute_recent_level(self, window_index: int, volume_forecast: VolumeForecast) -> FloatArray:
        """Return each segment's median over DECLINE_WINDOWS windows that end with this one, without seasonality."""
        forecast = volume_forecast.forecast
        length = self._forecaster.get_effective_length(window_index, forecast.expected[0], 0)
        row_counts = self.history.row_counts[window_index]
        positive_counts = np.maximum(row_counts, _EMPTY_ROW_COUNT)
        rates = positive_counts / length
        values = np.column_stack([np.log(rates) - forecast.seasonal_effect, forecast.adjusted_values])
        return compute_recent_median(values, DECLINE_WINDOWS)

    def _get_unbroken_level(self, signal: Signal, volume_forecast: VolumeForecast, segment_index: int) -> float:
        """Return the level from before the break. For windows under a day, it is that of this time of day."""
        assert signal.level is not None
        if self.history.calendar.width >= DAY:
            return signal.level
        is_decline = signal.check == DECLINE_CHECK_NAME
        levels = volume_forecast.long_term_level if is_decline else volume_forecast.normal_level
        return float(np.nan_to_num(levels[segment_index], nan=signal.level))

    def _get_unbroken_log_rate(self, signal: Signal, volume_forecast: VolumeForecast, segment_index: int) -> float:
        seasonal_effect = float(volume_forecast.forecast.seasonal_effect[segment_index])
        return self._get_unbroken_level(signal, volume_forecast, segment_index) + seasonal_effect

    def _is_inconclusive(
        self,
        window_index: int,
        segment_index: int,
        volume_forecast: VolumeForecast,
        signal: Signal,
        expected_rows: float,
    ) -> bool:
        """Return whether the window can neither confirm nor end the break whose latest measurement is `signal`."""
        assert signal.tolerance is not None
        row_counts = self.history.row_counts[window_index]
        row_count = int(row_counts[segment_index])
        if not expected_rows or self.history.is_holiday[window_index]:
            return True
        if (row_count or signal.rising) and self._forecaster.has_ambiguous_length(window_index):
            return True
        if not row_count:
            is_part_of_table_gap = segment_index != 0 and not row_counts[0]
            is_decline = signal.check == DECLINE_CHECK_NAME
            return bool(volume_forecast.may_be_empty[segment_index]) or is_part_of_table_gap or is_decline
        is_loss = math.log(expected_rows / row_count) > tuning.RECOVERY_TOLERANCE_FRACTION * signal.tolerance
        if is_loss and volume_forecast.may_be_empty[segment_index]:
            return True

        # A night or a weekend may have too few rows to tell the break's level from the normal one. The square root of
        # a Poisson count has a standard error of 1/2.
        change = max(signal.tolerance, signal.magnitude or 0)
        broken_rows = expected_rows * math.exp(change if signal.rising else -change)
        distances = [abs(math.sqrt(count) - math.sqrt(expected_rows)) for count in (broken_rows, row_count)]
        return max(distances) < tuning.RECOVERY_Z / 2

    def _build_signal(
        self,
        window_index: int,
        segment_index: int,
        volume_forecast: VolumeForecast,
        check_name: str,
        expected_rows: float,
    ) -> Signal:
        row_count = float(self.history.row_counts[window_index, segment_index])
        signal = Signal(
            window_start=self.history.windows[window_index].start,
            segment=self.history.segments[segment_index],
            feature=None,
            check=check_name,
            reference="recent",
            observed=row_count,
            expected=expected_rows,
            rising=row_count > expected_rows,
        )
        return signal.with_magnitude(_compute_magnitude(signal, volume_forecast, segment_index))

    def _has_open_break(self, segment_index: int, *check_names: str) -> bool:
        open_breaks = self.break_tracker.get_open_breaks(self.break_tracker.first_volume_group + segment_index)
        return any(state.signal.check in check_names for state in open_breaks)

    def _list_open_losses(self, segment_index: int) -> list[BreakState]:
        open_breaks = self.break_tracker.get_open_breaks(self.break_tracker.first_volume_group + segment_index)
        return [state for state in open_breaks if not state.signal.rising]

    def _is_working_day(self, window_index: int) -> bool:
        """Return whether the window is a whole day from Monday to Friday."""
        calendar = self.history.calendar
        weekday = calendar.to_local_datetime(self.history.windows[window_index].start).weekday()
        return calendar.width == DAY and weekday < _WORKING_DAY_COUNT


def _compute_magnitude(signal: Signal, volume_forecast: VolumeForecast, segment_index: int) -> Magnitude:
    """Return the absolute log ratio of the observed and the expected row count, with its standard error."""
    assert signal.observed is not None and signal.expected is not None
    row_count = max(signal.observed, _EMPTY_ROW_COUNT)
    # The error of a few rows is skewed, so it is derived from the upper bound of a Poisson count.
    max_row_count = (math.sqrt(signal.observed + 1) + GROWTH_Z / 2) ** 2
    sampling_error = math.log(max_row_count / row_count) / GROWTH_Z
    variance = float(np.nan_to_num(volume_forecast.forecast.variance[segment_index])) + sampling_error**2
    return Magnitude(abs(math.log(row_count / signal.expected)), math.sqrt(variance))


def _is_small_segment(expected_rows: FloatArray | float, table_row_count: int) -> BoolArray:
    return np.asarray(expected_rows < tuning.CRITICAL_SEGMENT_PROPORTION * table_row_count)


def _is_large_loss(row_count: float, expected_rows: float) -> bool:
    return row_count * tuning.CRITICAL_VOLUME_RATIO <= expected_rows


def _exceeds_sampling_noise(row_counts: IntArray, expected_rows: FloatArray | float, alpha: FloatArray) -> BoolArray:
    poisson_deviance = 2 * special.kl_div(row_counts, expected_rows)
    return np.asarray(poisson_deviance > compute_noise_z(alpha) ** 2)


def _has_lost_table_share(row_counts: IntArray, expected_rows: FloatArray) -> BoolArray:
    """Return, for each segment, whether its proportion of the table fell by MIN_VOLUME_RATIO. False without rows."""
    return np.asarray(row_counts * expected_rows[0] * tuning.MIN_VOLUME_RATIO < expected_rows * row_counts[0])
