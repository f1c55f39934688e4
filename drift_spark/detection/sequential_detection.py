"""Detect breaks one window at a time, because a window's forecast depends on the breaks found before it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray
from drift_spark.core.counts import Segment
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.checks.break_tracking import track_open_breaks
from drift_spark.detection.checks.feature_breaks import FeatureBreakDetector
from drift_spark.detection.checks.row_count_forecast import VolumeForecast
from drift_spark.detection.checks.severe_faults import SevereFaultDetector
from drift_spark.detection.checks.standing_breaks import BreakExclusions, find_break_exclusions
from drift_spark.detection.checks.volume import VolumeBreakDetector
from drift_spark.detection.diagnosis.cause_grouping import assign_cause_keys
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportion_errors import forecast_proportions
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.detection.proportions.index import ProportionCounts
from drift_spark.detection.severe_breaks import SevereFault, attach_severe_faults
from drift_spark.detection.signals import BreakState, Detections, Signal
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import ComparisonWindows


class SequentialBreakDetector:
    """The break checks for all new windows of a history. Running them updates `break_tracker`."""

    def __init__(
        self,
        history: WindowHistory,
        break_tracker: BreakTracker,
        alpha: FloatArray,
        volume_alpha: FloatArray,
        min_rows: int,
    ) -> None:
        """Create the checks. `alpha` and `volume_alpha` have one entry for each segment of the baseline."""
        self.history = history
        self.break_tracker = break_tracker
        self.min_rows = min_rows
        reference_indices = history.layout.reference_indices
        self.feature_detector = FeatureBreakDetector(history, break_tracker, alpha[reference_indices], min_rows)
        self.volume_detector = VolumeBreakDetector(history, break_tracker, volume_alpha[reference_indices])
        self.severe_detector = SevereFaultDetector(history, break_tracker)
        self.break_exclusions: dict[int, BreakExclusions] = {}
        """By window index, what the drift test excludes. `detect_breaks` fills it."""
        new_shape = history.proportion_counts.numerators[history.first_new_index :].shape
        self.latest_counts = np.zeros(new_shape, dtype=np.float32)
        """[new window, segment, proportion]: the sum of the latest normal windows. `detect_breaks` fills it."""
        self.same_weekday_counts = np.zeros(new_shape, dtype=np.float32)
        """As `latest_counts`, for the latest normal windows on the same weekday."""

    def detect_breaks(self) -> Detections:
        """Evaluate the new windows in ascending order."""
        detections = Detections()
        for window_index in self.history.new_window_indices:
            window_detections = self._evaluate_window(window_index)
            self.break_exclusions[window_index] = find_break_exclusions(self.history, self.break_tracker, window_index)
            detections.breaks += window_detections.breaks
            detections.signals += window_detections.signals
        return detections

    def _evaluate_window(self, window_index: int) -> Detections:
        tracker = self.break_tracker
        comparison = self.history.comparison_index.get_comparison_windows(window_index)
        tracker.apply_acceptances(window_index)
        feature_comparison = self.history.select_feature_comparison(comparison, window_index)
        faults = self.severe_detector.detect_faults(window_index, comparison)
        snapshot = tracker.create_snapshot()
        had_feature_breaks = any(state.signal.feature is not None for state in snapshot.open_breaks)
        continuing_breaks = self._track_feature_breaks(window_index, feature_comparison, faults)
        volume_breaks, volume_forecast = self._track_volume_breaks(window_index, comparison)
        continuing_breaks += volume_breaks
        tracker.advance_to_window(window_index, continuing_breaks)

        window_starts = tracker.window_starts[:, None]
        is_abnormal = tracker.is_broken | (window_starts < tracker.accepted_from)
        latest, same_weekday = self._sum_recent_counts(comparison, is_abnormal)
        new_window_index = window_index - self.history.first_new_index
        self.latest_counts[new_window_index] = latest.numerators
        self.same_weekday_counts[new_window_index] = same_weekday.numerators
        if had_feature_breaks:
            # A second break is detected against the windows of the first.
            is_outdated = tracker.is_discarded | (window_starts < tracker.changed_at)
            latest, same_weekday = self._sum_recent_counts(comparison, is_outdated, fallback=latest)

        volume_forecast = volume_forecast or self.volume_detector.forecast_volume(comparison)
        volume_detections = self.volume_detector.detect_breaks(window_index, volume_forecast)
        feature_detections = self.feature_detector.detect_breaks(window_index, feature_comparison, latest, same_weekday)
        new_breaks = volume_detections.breaks + feature_detections.breaks
        new_breaks = attach_severe_faults(self.history, window_index, faults, continuing_breaks, new_breaks)
        if new_breaks:
            new_breaks = self._assign_causes(window_index, comparison, volume_forecast, new_breaks)
        window_start = self.history.windows[window_index].start
        open_breaks = _carry_masked_breaks(snapshot.open_breaks, continuing_breaks + new_breaks, window_start)
        tracker.restore_snapshot(snapshot)
        tracker.advance_to_window(window_index, open_breaks)
        return Detections(tracker.open_breaks, volume_detections.signals + feature_detections.signals)

    def _track_feature_breaks(
        self, window_index: int, comparison: ComparisonWindows, faults: Sequence[SevereFault]
    ) -> list[BreakState]:
        """Return the updated state of each feature's break that stays open in this window."""
        tracker = self.break_tracker
        breaks = [state for state in tracker.open_breaks if state.signal.feature is not None]
        return track_open_breaks(self.history, tracker, window_index, comparison, breaks, faults, self.min_rows)

    def _track_volume_breaks(
        self, window_index: int, comparison: ComparisonWindows
    ) -> tuple[list[BreakState], VolumeForecast | None]:
        """Return the updated state of each row count's break that stays open in this window, and the forecast used.

        The forecast is None if none was needed, or if a break has ended, since that changes the usable windows.
        """
        volume_breaks = [state for state in self.break_tracker.open_breaks if state.signal.feature is None]
        if not volume_breaks:
            return [], None
        volume_forecast = self.volume_detector.forecast_volume(comparison)
        continuing_breaks = []
        for state in volume_breaks:
            updated_state = self.volume_detector.track_break(window_index, volume_forecast, state)
            if updated_state is not None:
                continuing_breaks.append(updated_state)
        is_unchanged = [state.identity for state in continuing_breaks] == [state.identity for state in volume_breaks]
        return continuing_breaks, volume_forecast if is_unchanged else None

    def _sum_recent_counts(
        self, comparison: ComparisonWindows, is_excluded: BoolArray, fallback: ProportionCounts | None = None
    ) -> tuple[ProportionCounts, ProportionCounts]:
        """Sum the latest windows, and the latest on the same weekday. `is_excluded` is [window, group]."""
        is_usable = ~self.break_tracker.reduce_to_features(is_excluded)
        latest = self.history.sum_recent_counts(comparison.flat_indices, is_usable, fallback)
        if not comparison.is_seasonal:
            return latest, latest
        same_weekday_indices = comparison.indices[: tuning.SAME_WEEKDAY_WEEKS, -1]
        return latest, self.history.sum_recent_counts(same_weekday_indices, is_usable, latest)

    def _assign_causes(
        self,
        window_index: int,
        comparison: ComparisonWindows,
        volume_forecast: VolumeForecast,
        new_breaks: Sequence[BreakState],
    ) -> list[BreakState]:
        history = self.history

        def compute_past_errors(signal: Signal) -> FloatArray:
            if signal.feature is None:
                segment_index = history.find_segment_index(signal.segment) or 0
                volume_errors: FloatArray = volume_forecast.forecast.past_errors[segment_index]
                return volume_errors
            location = history.locate_proportion(signal, window_index)
            if location is None or get_check(signal.check).is_extreme_value:
                return np.full(len(comparison.flat_indices), np.nan)
            segment_indices = np.array([location.segment_index])
            proportion_indices = np.array([location.proportion_index])
            forecast = forecast_proportions(
                history, self.break_tracker, comparison, segment_indices, proportion_indices
            )
            return forecast.past_errors.ravel()

        earliest_index = max(window_index - tuning.COMMON_CAUSE_WINDOWS, history.first_scored_index)
        earliest_start = min(
            history.windows[earliest_index].start, history.windows[window_index].start - tuning.COMMON_CAUSE_SECONDS
        )
        recent_breaks = [state for state in self.break_tracker.open_breaks if state.since >= earliest_start]
        features = history.proportion_index.features
        output_names = {feature.bin_spec.name for feature in features if feature.is_model_output}
        return assign_cause_keys(new_breaks, recent_breaks, output_names, compute_past_errors)


def _carry_masked_breaks(
    earlier_breaks: Sequence[BreakState], breaks: Sequence[BreakState], window_start: int
) -> list[BreakState]:
    """Return this window's `breaks`, with those of `earlier_breaks` carried that a later break masks.

    A later fault in the same values must neither count as growth of an earlier break, nor end one that has lasted
    several windows and would then page again.
    """
    state_by_identity = {state.identity: state for state in breaks}
    breaks_by_values = defaultdict(list)
    for state in breaks:
        if state.signal.feature is not None and not state.carried:
            breaks_by_values[_get_values_key(state.signal)].append(state)

    updated_breaks = []
    for earlier in earlier_breaks:
        current_state = state_by_identity.pop(earlier.identity, None)
        later_signals = []
        if earlier.signal.feature is not None:
            related_breaks = breaks_by_values[_get_values_key(earlier.signal)]
            later_signals = [other.signal for other in related_breaks if other.since > earlier.since]
        includes_later_fault = any(signal.has_same_proportion(earlier.signal) for signal in later_signals)
        has_lasted = earlier.since < earlier.signal.window_start
        is_masked = bool(later_signals) and current_state is None and has_lasted
        if is_masked or includes_later_fault:
            updated_breaks.append(earlier.carry_to_window(window_start))
        elif current_state is not None:
            updated_breaks.append(current_state)
    return updated_breaks + list(state_by_identity.values())


def _get_values_key(signal: Signal) -> tuple[Segment, str | None, bool]:
    """Return a key that is equal for a feature's signals in the same segment and group."""
    return signal.segment, signal.feature, get_check(signal.check).measures_missing
