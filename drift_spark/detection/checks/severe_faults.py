"""Detect severe faults: a column that is mostly null, constant, or off by orders of magnitude.

The test uses no forecast and no learned tolerance, so no history can mask such a fault. A state is exempt only if it is
normal in the reference, recurs on a calendar, or was accepted and has lasted since.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.findings import Acceptance
from drift_spark.core.magnitude import Magnitude, compute_proportion_magnitude
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.checks.severe_states import SevereState, SevereStateCounter, StateCounts
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.index import get_missing_group, get_present_group
from drift_spark.detection.severe_breaks import SevereFault
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindows
from drift_spark.stats.dispersion import estimate_dispersion
from drift_spark.stats.distances import compute_bernoulli_divergence

_DOMINANT_LEVEL = 0.5
"""From this normal proportion, a value may fill a window by chance, especially if rows arrive in clusters."""


@dataclass(frozen=True)
class _Series:
    """One state of one feature in one segment, over the whole history."""

    state: SevereState
    feature_index: int
    segment_index: int
    counts: StateCounts
    proportions: FloatArray
    """[window]. NaN without rows."""

    @property
    def group(self) -> int:
        if self.state is SevereState.MISSING:
            return get_missing_group(self.feature_index)
        return get_present_group(self.feature_index)


class SevereFaultDetector:
    """The test for severe faults in the new windows of a history. It reads `break_tracker`, and does not change it."""

    def __init__(self, history: WindowHistory, break_tracker: BreakTracker) -> None:
        self.history = history
        self.break_tracker = break_tracker
        window_starts = break_tracker.window_starts
        self._is_calibration = np.isin(window_starts, window_starts[: history.first_scored_index])
        self._counters: list[SevereStateCounter] = []
        self._series_by_window: dict[int, list[_Series]] = defaultdict(list)
        """The series that are in their state in a window, whether or not that is normal."""
        for feature_index, feature in enumerate(history.proportion_index.features):
            cell_slice = history.proportion_index.get_cell_slice(feature_index)
            counter = SevereStateCounter(feature, history.reference_counts.numerators[0, :, cell_slice])
            self._counters.append(counter)
            for state in counter.list_states():
                # The version column is constant after each rollout.
                if state is not SevereState.CONSTANT or feature.bin_spec.name != history.layout.version_column:
                    self._screen_windows(state, feature_index)

    def detect_faults(self, window_index: int, comparison: ComparisonWindows) -> list[SevereFault]:
        """Return the window's faults, one for each group and segment. Call it before the tracker advances."""
        faults_by_group: dict[int, dict[int, SevereFault]] = defaultdict(dict)
        series_by_fault = {}
        for series in self._series_by_window.get(window_index, ()):
            fault = self._evaluate_series(series, window_index, comparison)
            if fault is not None:
                faults_by_group[fault.group].setdefault(fault.segment_index, fault)
                series_by_fault[fault] = series

        faults = []
        for fault_by_segment in faults_by_group.values():
            group_faults = list(fault_by_segment.values())
            for fault in group_faults:
                if not self._is_accepted(fault, series_by_fault[fault], window_index, comparison):
                    is_reported = not self._is_explained(fault, group_faults, window_index)
                    faults.append(replace(fault, is_reported=is_reported))
        return faults

    def _screen_windows(self, state: SevereState, feature_index: int) -> None:
        new_counts = self._count_state(state, feature_index, self.history.first_new_index)
        if state is SevereState.CONSTANT:
            is_in_state = new_counts.proportions >= tuning.STUCK_PROPORTION
            is_in_state &= new_counts.affected >= tuning.MIN_SEVERE_CONSTANT_ROWS
        else:
            is_in_state = new_counts.proportions >= tuning.SEVERE_PROPORTION
            is_in_state &= new_counts.affected >= tuning.MIN_SEVERE_ROWS
        if not is_in_state.any():
            return
        counts = self._count_state(state, feature_index, first_index=0)
        proportions = counts.proportions
        for segment_index in np.flatnonzero(is_in_state.any(axis=0)).tolist():
            series = _Series(state, feature_index, segment_index, counts, proportions[:, segment_index])
            for offset in np.flatnonzero(is_in_state[:, segment_index]).tolist():
                self._series_by_window[self.history.first_new_index + offset].append(series)

    def _count_state(self, state: SevereState, feature_index: int, first_index: int) -> StateCounts:
        """Count a state in the windows from `first_index` on."""
        history = self.history
        cell_slice = history.proportion_index.get_cell_slice(feature_index)
        cell_counts = history.proportion_counts.numerators[first_index:, :, cell_slice]
        profiles = [history.profiles.get((index, feature_index)) for index in range(first_index, len(history.windows))]
        calibration_count = max(history.first_scored_index - first_index, 0)
        return self._counters[feature_index].count_state(state, cell_counts, profiles, calibration_count)

    def _evaluate_series(self, series: _Series, window_index: int, comparison: ComparisonWindows) -> SevereFault | None:
        """Return the fault, or None if the state is normal, may be sampling noise, or recurs on a calendar."""
        window_indices = comparison.flat_indices
        source_index = self.history.get_source_segment_index(series.segment_index)
        past_proportions = series.counts.proportions[window_indices, source_index]
        is_normal = (window_indices != NO_WINDOW) & np.isfinite(past_proportions)
        is_normal &= ~self.break_tracker.is_broken[window_indices, series.group]
        is_calibration = is_normal & self._is_calibration[window_indices]

        level = self._compute_normal_level(series, past_proportions[is_calibration])
        observed = float(series.proportions[window_index])
        is_constant = series.state is SevereState.CONSTANT
        min_affected = tuning.SEVERE_CONSTANT_PROPORTION if is_constant else tuning.SEVERE_PROPORTION
        is_magnitude = series.state in (SevereState.TOO_LARGE, SevereState.TOO_SMALL)
        # No forecast follows the values of another magnitude, so their growth from a normal level is tested here.
        has_grown = is_magnitude and _is_unprecedented(observed, level, past_proportions[is_normal])
        if not (level < 1 and observed - level >= min_affected * (1 - level)) and not has_grown:
            return None

        # A dominant value or a magnitude may change with the season, so later normal windows are precedents too.
        is_dominant = is_constant and level >= _DOMINANT_LEVEL
        is_precedent = is_calibration
        # Values far below the whole reference are no season, and a smaller fault that opened no break is no precedent.
        is_below_range = series.state is SevereState.TOO_SMALL and not self._may_arise_from_clusters(series)
        if is_dominant or (is_magnitude and not is_below_range):
            is_precedent = is_calibration | (is_normal & ~self._is_since_acceptance(series.group, window_indices))
        if is_dominant and is_precedent.sum() < tuning.MIN_CALIBRATED_WINDOWS:
            return None

        row_count = float(series.counts.total[window_index, series.segment_index])
        effective_row_count = row_count
        if is_dominant or self._may_arise_from_clusters(series):
            past_counts = self.history.get_cell_counts(window_indices[is_precedent], source_index, series.feature_index)
            effective_row_count /= estimate_dispersion(past_counts[:, :-1].astype(float)).design_effect
        divergence = compute_bernoulli_divergence(observed, level)
        if effective_row_count * divergence < -math.log(tuning.SEVERE_ALPHA):
            return None

        is_similar = past_proportions >= level + tuning.SIMILAR_STATE_FRACTION * (observed - level)
        if _is_common(is_similar, is_precedent, comparison):
            return None
        # In a feature that spans orders of magnitude, a shift can move many rows past the bound, but not nearly all.
        is_partial = is_magnitude and observed < tuning.SEVERE_CONSTANT_PROPORTION
        is_comparable = past_proportions >= observed / tuning.MIN_SEVERE_INCREASE_RATIO
        if is_partial and not has_grown and _is_common(is_comparable, is_precedent, comparison):
            return None
        if _recurs_on_calendar(is_similar, is_normal, is_calibration, comparison):
            return None
        if self._is_normal_for_segment(series, window_index, window_indices[is_normal]):
            return None
        cell = int(series.counts.cell[window_index, series.segment_index])
        magnitude = compute_proportion_magnitude(observed, level, row_count)
        return SevereFault(series.group, series.feature_index, series.segment_index, cell, magnitude)

    def _is_normal_for_segment(self, series: _Series, window_index: int, normal_indices: IntArray) -> bool:
        """Return whether the reference shows no normal state for the segment, or the state is ordinary for few rows."""
        history = self.history
        segment = history.segments[series.segment_index]
        if segment.key is None or history.layout.is_version(segment):
            return False
        calibration_rows = history.row_counts[: history.first_scored_index]
        window_counts = np.count_nonzero(calibration_rows, axis=0)
        if window_counts[series.segment_index] < tuning.MIN_HISTORY_WINDOWS <= window_counts[0]:
            return True
        if series.counts.affected[window_index, series.segment_index] >= tuning.MIN_SEGMENT_CRITICAL_ROWS:
            return False
        if series.state is SevereState.MISSING and segment.key in self._columns_with_outages:
            return True
        return self._is_ordinary_cluster(series, window_index, normal_indices)

    def _is_ordinary_cluster(self, series: _Series, window_index: int, normal_indices: IntArray) -> bool:
        """Return whether a segment's rows are a few clusters of a value that is frequent in the whole table.

        One order has one quantity, and one sensor stays at its lowest reading for a day. `normal_indices` lists the
        normal comparison windows, newest first.
        """
        cell = series.counts.cell[window_index, series.segment_index]
        feature = self.history.proportion_index.features[series.feature_index]
        # The frequency of a range says nothing about one value in it.
        is_in_range = series.state is SevereState.CONSTANT and not feature.single_valued_mask[cell]
        if is_in_range or not len(normal_indices):
            return False
        table_counts = self.history.get_cell_counts(normal_indices, 0, series.feature_index).astype(float)
        recent_counts = table_counts[: tuning.LEVEL_WINDOWS]
        frequency = max(counts[:, cell].sum() / counts.sum() for counts in (table_counts, recent_counts))
        row_count = series.counts.total[window_index, series.segment_index]
        if frequency < tuning.MIN_POINT_MASS_INCREASE:
            return False
        return bool(row_count / estimate_dispersion(table_counts).design_effect < tuning.MIN_SEVERE_ROWS)

    @cached_property
    def _columns_with_outages(self) -> set[str]:
        """The segment columns in which, in many calibration windows, one small segment or another loses a feature."""
        history = self.history
        index = history.proportion_index
        missing_indices = [index.get_cell_slice(i).stop - 1 for i in range(len(index.features))]
        calibration = slice(history.first_scored_index)
        # The next arrays are [window, segment, feature].
        missing_counts = history.proportion_counts.numerators[calibration][..., missing_indices]
        row_counts = history.row_counts[calibration, :, None]
        is_outage = missing_counts >= np.maximum(tuning.SEVERE_PROPORTION * row_counts, tuning.MIN_SEVERE_ROWS)
        is_outage &= missing_counts < tuning.MIN_SEGMENT_CRITICAL_ROWS
        # A feature that is often null in one segment says nothing about the other segments.
        is_outage &= is_outage.sum(axis=0) <= tuning.COMMON_STATE_FRACTION * np.count_nonzero(row_counts, axis=0)

        max_window_count = tuning.COMMON_STATE_FRACTION * np.count_nonzero(row_counts[:, 0])
        columns = set()
        for column in {segment.key for segment in history.segments if segment.key is not None}:
            is_in_column = [segment.key == column for segment in history.segments]
            if is_outage[:, is_in_column].any(axis=(1, 2)).sum() > max_window_count:
                columns.add(column)
        return columns

    def _may_arise_from_clusters(self, series: _Series) -> bool:
        """Return whether a few clusters of ordinary rows can give the state, so that the design effect applies."""
        if series.state is SevereState.TOO_SMALL:
            return self._counters[series.feature_index].spans_small_values(series.segment_index)
        return series.state is SevereState.CONSTANT and series.segment_index != 0

    def _is_since_acceptance(self, group: int, window_indices: IntArray) -> BoolArray:
        accepted_from = self.break_tracker.accepted_from[group]
        return np.asarray(
            np.isfinite(accepted_from) & (self.break_tracker.window_starts[window_indices] >= accepted_from)
        )

    def _compute_normal_level(self, series: _Series, calibration_proportions: FloatArray) -> float:
        """Return the median of the calibration windows, or without enough of them the reference's proportion.

        It is NaN if the reference has no rows in the segment, and otherwise at least one row of the reference.
        """
        counter = self._counters[series.feature_index]
        reference = counter.count_state(series.state, counter.reference_counts[None], [None], calibration_count=1)
        reference_rows = reference.total[0, series.segment_index]
        if not reference_rows:
            return math.nan
        level = reference.proportions[0, series.segment_index]
        if len(calibration_proportions) >= tuning.MIN_HISTORY_WINDOWS:
            level = np.median(calibration_proportions)
        return float(max(level, 1 / (reference_rows + 2)))

    def _is_accepted(
        self, fault: SevereFault, series: _Series, window_index: int, comparison: ComparisonWindows
    ) -> bool:
        """Return whether the state was accepted at about this magnitude, and has lasted since without a break."""
        history = self.history
        tracker = self.break_tracker
        segment = history.get_segment(window_index, fault.segment_index)
        for state in tracker.get_open_breaks(fault.group):
            if state.signal.is_severe and state.signal.segment in (segment, history.segments[0]):
                return False

        earlier_indices = np.append(history.list_preceding_indices(window_index), comparison.flat_indices)
        earlier_indices = earlier_indices[earlier_indices != NO_WINDOW]
        has_enough_rows = series.counts.total[earlier_indices, fault.segment_index] >= tuning.MIN_SEVERE_ROWS
        earlier_indices = earlier_indices[has_enough_rows]
        feature_name = history.proportion_index.bin_specs[fault.feature_index].name
        for acceptance in tracker.applied_acceptances:
            if acceptance.feature != feature_name or acceptance.segment not in (segment, history.segments[0]):
                continue
            if acceptance.measures_missing not in (None, series.state is SevereState.MISSING):
                continue
            if not _covers_magnitude(acceptance, fault.magnitude, is_same_segment=acceptance.segment == segment):
                continue
            later_indices = earlier_indices[tracker.window_starts[earlier_indices] >= acceptance.start]
            if not len(later_indices):
                return True
            latest_index = later_indices[tracker.window_starts[later_indices].argmax()]
            if series.proportions[latest_index] >= tuning.SIMILAR_STATE_FRACTION * series.proportions[window_index]:
                return True
        return False

    def _is_explained(self, fault: SevereFault, group_faults: Sequence[SevereFault], window_index: int) -> bool:
        """Return whether other faults of the group describe the same rows better.

        The whole table is explained by a minority of one column's segments if its other rows are normal. A segment is
        explained by the whole table, or by the segments of another column that hold more of the affected rows.
        """
        segments = self.history.segments
        excess_rows, row_counts = self._count_excess_rows(fault, window_index)
        indices_by_column: dict[str | None, list[int]] = defaultdict(list)
        for other in group_faults:
            indices_by_column[segments[other.segment_index].key].append(other.segment_index)
        has_table_fault = bool(indices_by_column.pop(None, None))

        def explains_table(column: str | None) -> bool:
            indices = indices_by_column[column]
            segment_count = sum(bool(row_counts[i]) for i, segment in enumerate(segments) if segment.key == column)
            other_rows = row_counts[0] - row_counts[indices].sum()
            other_excess = excess_rows[0] - excess_rows[indices].sum()
            is_minority = 2 * len(indices) <= max(segment_count, 2)
            return bool(is_minority and other_rows and other_excess < tuning.CRITICAL_INCREASE * other_rows)

        columns = list(indices_by_column)
        if has_table_fault:
            columns = [column for column in columns if explains_table(column)]
        if not fault.segment_index:
            return bool(columns)
        if not columns:
            return True
        main_column = max(columns, key=lambda column: excess_rows[indices_by_column[column]].sum())
        if segments[fault.segment_index].key == main_column:
            return False
        unexplained_rows = excess_rows[0] - excess_rows[indices_by_column[main_column]].sum()
        return bool(unexplained_rows < excess_rows[fault.segment_index] / 2)

    def _count_excess_rows(self, fault: SevereFault, window_index: int) -> tuple[FloatArray, FloatArray]:
        """Return, by segment, the rows of the fault's cell beyond the reference's proportion, and the group's rows."""
        history = self.history
        proportion_index = history.proportion_index.feature_offsets[fault.feature_index] + fault.cell
        segment_indices = np.arange(len(history.segments))
        expected = history.get_reference_proportions(segment_indices, np.full_like(segment_indices, proportion_index))
        row_counts = history.proportion_counts.denominators[window_index, :, fault.group].astype(float)
        cell_counts = history.proportion_counts.numerators[window_index, :, proportion_index]
        return cell_counts - np.nan_to_num(expected) * row_counts, row_counts


def _is_unprecedented(observed: float, level: float, normal_proportions: FloatArray) -> bool:
    """Return whether `observed` is far above `level`, and clearly above each of enough `normal_proportions`."""
    if len(normal_proportions) < tuning.MIN_PRECEDENT_WINDOWS or observed - level < tuning.MIN_UNPRECEDENTED_INCREASE:
        return False
    return bool(observed >= tuning.UNPRECEDENTED_MARGIN * normal_proportions.max())


def _find_weekly_pattern(is_similar: BoolArray, is_selected: BoolArray, comparison: ComparisonWindows) -> BoolArray:
    """Return, as [comparison window], the weekdays that have several selected windows, all of them similar."""
    shape = comparison.indices.shape
    similar_counts = (is_similar & is_selected).reshape(shape).sum(axis=0)
    window_counts = is_selected.reshape(shape).sum(axis=0)
    is_pattern = comparison.is_seasonal & (similar_counts == window_counts) & (window_counts > 1)
    return np.tile(is_pattern, shape[0])


def _is_common(is_similar: BoolArray, is_selected: BoolArray, comparison: ComparisonWindows) -> bool:
    """Return whether the selected windows are often similar, apart from a weekly pattern."""
    is_counted = is_selected & ~_find_weekly_pattern(is_similar, is_selected, comparison)
    return bool((is_similar & is_counted).sum() > tuning.COMMON_STATE_FRACTION * is_counted.sum())


def _recurs_on_calendar(
    is_similar: BoolArray, is_normal: BoolArray, is_calibration: BoolArray, comparison: ComparisonWindows
) -> bool:
    """Return whether normal windows on the same weekday or day of the month are similar, unlike the rest of their week.

    The masks are [comparison window].
    """
    if not comparison.is_seasonal:
        return False
    shape = comparison.indices.shape
    normal_by_week = is_normal.reshape(shape)
    similar_by_week = is_similar.reshape(shape) & normal_by_week
    calibration_by_week = is_calibration.reshape(shape)
    # A week that is similar throughout belongs to an accepted break, which says nothing about the calendar.
    is_exception = 2 * similar_by_week.sum(axis=1, keepdims=True) < shape[1]
    is_recurrence = similar_by_week & (is_exception | calibration_by_week)

    same_weekday = is_recurrence[normal_by_week[:, -1], -1]
    if 2 * same_weekday.sum() > len(same_weekday) or same_weekday[:2].sum() == 2:
        return True
    is_unexplained = is_recurrence & ~_find_weekly_pattern(is_similar, is_normal, comparison).reshape(shape)
    is_same_day = comparison.is_same_day_of_month & normal_by_week
    # One month is evidence only if it is in the calibration period, and no other day was similar.
    is_only_precedent = (is_same_day & calibration_by_week).any() and not is_unexplained[~is_same_day].any()
    has_evidence = is_same_day.sum() > 1 or is_only_precedent
    return bool(has_evidence and is_unexplained[is_same_day].all())


def _covers_magnitude(acceptance: Acceptance, magnitude: Magnitude, is_same_segment: bool) -> bool:
    """Return whether a severe state is no larger than what was accepted, which may have been just short of severe."""
    if acceptance.magnitude is None:
        return True
    if not is_same_segment:
        return acceptance.is_severe  # The whole table's magnitude does not compare with a segment's.
    if acceptance.is_severe:
        return acceptance.covers_magnitude(magnitude.value, magnitude.error, is_severe=True)
    return math.exp(-acceptance.magnitude) - math.exp(-magnitude.value) <= tuning.CRITICAL_INCREASE
