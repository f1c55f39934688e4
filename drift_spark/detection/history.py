"""The counts that the checks read: the calibration windows, the previous windows, and the windows to evaluate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.calendar.holidays import get_public_holidays
from drift_spark.core.calendar.windows import DAY, Calendar, Window
from drift_spark.core.counts import BROKEN_COLUMN_STATES, Counts, FeatureState, Segment, ValueProfile, WindowDetails
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.profile_requests import list_profile_requests
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.detection.proportions.index import GROUPS_PER_FEATURE, ProportionCounts, ProportionIndex
from drift_spark.detection.proportions.scale import CountArray, divide_counts
from drift_spark.detection.signals import Signal
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindowIndex, ComparisonWindows


class ProportionLocation(NamedTuple):
    segment_index: int
    proportion_index: int


@dataclass(frozen=True)
class WindowHistory:
    """The calibration windows, then the previously scored windows, then the new windows, on one window axis."""

    windows: Sequence[Window]
    first_scored_index: int
    """The index of the first window after the calibration windows."""
    first_new_index: int
    comparison_index: ComparisonWindowIndex
    layout: SegmentLayout
    row_counts: IntArray
    """[window, segment]"""
    proportion_index: ProportionIndex
    proportion_counts: ProportionCounts
    reference_counts: ProportionCounts
    """The reference, as a single window."""
    profiles: Mapping[tuple[int, int], ValueProfile]
    """By window and feature index. Only the profiles that `list_profile_requests` names are included."""
    details: Sequence[WindowDetails]
    has_broken_column: BoolArray
    """[window, feature]: whether the column is absent, or has another type."""
    is_monitored: BoolArray
    """[window, feature]"""
    calendar: Calendar
    is_holiday: BoolArray
    """[window]"""
    has_naive_timestamps: bool
    """Whether the source's timestamps have no UTC offset. Only windows at a clock change depend on it."""

    @property
    def new_window_indices(self) -> range:
        return range(self.first_new_index, len(self.windows))

    @property
    def segments(self) -> Sequence[Segment]:
        return self.layout.segments

    def get_segment(self, window_index: int, segment_index: int) -> Segment:
        return self.layout.get_segment(segment_index, self.details[window_index])

    def find_segment_index(self, segment: Segment) -> int | None:
        return self.layout.find_index(segment)

    def get_source_segment_index(self, segment_index: int) -> int:
        """Return the segment whose history and reference apply."""
        return int(self.layout.reference_indices[segment_index])

    def get_cell_counts(self, windows: int | slice | IntArray, segment_index: int, feature_index: int) -> CountArray:
        """Return a feature's counts: [cell] for one window index, and otherwise [window, cell]."""
        cell_slice = self.proportion_index.get_cell_slice(feature_index)
        return self.proportion_counts.numerators[windows, segment_index, cell_slice]

    def locate_proportion(self, signal: Signal, window_index: int) -> ProportionLocation | None:
        """Locate a signal's proportion. Return None if its feature or its model version is retired in the window."""
        index = self.proportion_index
        feature_index = index.feature_index_by_name[str(signal.feature)]
        segment_index = self.find_segment_index(signal.segment)
        if segment_index is None or not self.is_monitored[window_index, feature_index]:
            return None
        row_counts = self.row_counts[window_index]
        if self.layout.is_version(signal.segment) and row_counts[0] and not row_counts[segment_index]:
            return None
        check = get_check(signal.check)
        if check.is_extreme_value:
            # These checks have no proportion, so use the cell that contains the values.
            return ProportionLocation(segment_index, index.feature_offsets[feature_index] + (signal.first_cell or 0))
        proportion_index = index.find_proportion(feature_index, check, signal.first_cell, signal.last_cell)
        if proportion_index is None:
            return None
        return ProportionLocation(segment_index, proportion_index)

    @cached_property
    def first_counted_index(self) -> int:
        """The index of the first scored window with cell counts. Those of an earlier baseline have only row counts."""
        has_cells = self.is_monitored[self.first_scored_index : self.first_new_index].any(axis=-1)
        return self.first_scored_index + int(np.append(has_cells, True).argmax())

    def select_feature_comparison(self, comparison: ComparisonWindows, window_index: int) -> ComparisonWindows:
        """Drop the windows without cell counts, and those whose few rows would inflate this window's tolerances."""
        indices = comparison.indices
        row_counts = self.row_counts[indices, 0]
        full_row_count = min(self.row_counts[window_index, 0], self._compute_full_row_count(comparison.flat_indices))
        is_small = (row_counts > 0) & (row_counts < tuning.SMALL_WINDOW_FRACTION * full_row_count)
        lacks_cells = (indices >= self.first_scored_index) & (indices < self.first_counted_index)
        return replace(comparison, indices=np.where(is_small | lacks_cells, NO_WINDOW, indices))

    def is_small_window(self, window_index: int) -> bool:
        """Return whether the window has under `SMALL_WINDOW_FRACTION` of the rows of a full earlier window."""
        comparison = self.comparison_index.get_comparison_windows(window_index)
        window_indices = np.append(comparison.flat_indices, self.list_preceding_indices(window_index))
        full_row_count = self._compute_full_row_count(window_indices)
        return bool(self.row_counts[window_index, 0] < tuning.SMALL_WINDOW_FRACTION * full_row_count)

    def list_preceding_indices(self, window_index: int) -> IntArray:
        """Return the indices of up to `CONSECUTIVE_WINDOWS` scored windows that precede this one, ascending."""
        return np.arange(max(window_index - tuning.CONSECUTIVE_WINDOWS, self.first_scored_index), window_index)

    def _compute_full_row_count(self, window_indices: IntArray) -> float:
        """Return the upper quartile of the non-empty windows' row counts, or 0. NO_WINDOW entries are ignored."""
        row_counts = self.row_counts[window_indices[window_indices != NO_WINDOW], 0]
        row_counts = np.sort(row_counts[row_counts > 0])
        return float(row_counts[3 * len(row_counts) // 4]) if len(row_counts) else 0.0

    def get_reference_proportions(self, segment_indices: IntArray, proportion_indices: IntArray) -> FloatArray:
        """Return one value for each pair of indices. It is NaN where the reference has no rows."""
        group_indices = self.proportion_index.group_indices[proportion_indices]
        numerators = self.reference_counts.numerators[0, segment_indices, proportion_indices]
        denominators = self.reference_counts.denominators[0, segment_indices, group_indices]
        return divide_counts(numerators, denominators)

    def get_comparison_counts(
        self, comparison: ComparisonWindows, segment_indices: IntArray, proportion_indices: IntArray
    ) -> tuple[CountArray, CountArray]:
        """Return numerators and denominators, both [pair of indices, comparison window], of the source segments."""
        source_indices = self.layout.reference_indices[segment_indices, None]
        group_indices = self.proportion_index.group_indices[proportion_indices, None]
        window_indices = comparison.flat_indices
        numerators = self.proportion_counts.numerators[window_indices, source_indices, proportion_indices[:, None]]
        denominators = self.proportion_counts.denominators[window_indices, source_indices, group_indices]
        return numerators, denominators

    def sum_recent_counts(
        self, window_indices: IntArray, is_usable: BoolArray, fallback: ProportionCounts | None = None
    ) -> ProportionCounts:
        """Sum, for each feature, the first `LEVEL_WINDOWS` usable windows among `window_indices`.

        `is_usable` is [window, feature]. The result has no window axis. A feature and segment without rows takes the
        counts of `fallback`, which defaults to the reference.
        """
        feature_indices = self.proportion_index.feature_indices
        reference = ProportionCounts(self.reference_counts.numerators[0], self.reference_counts.denominators[0])
        is_selected = is_usable[window_indices] & (window_indices != NO_WINDOW)[:, None]
        is_selected &= np.cumsum(is_selected, axis=0) <= tuning.LEVEL_WINDOWS

        is_group_selected = is_selected.repeat(GROUPS_PER_FEATURE, axis=1)
        has_all_features = is_selected.all(axis=1).tolist()
        numerators = np.zeros_like(reference.numerators)
        denominators = np.zeros_like(reference.denominators)
        for offset in np.flatnonzero(is_selected.any(axis=1)).tolist():
            window_index = window_indices[offset]
            window_numerators = self.proportion_counts.numerators[window_index]
            window_denominators = self.proportion_counts.denominators[window_index]
            if not has_all_features[offset]:
                window_numerators = window_numerators * is_selected[offset][feature_indices]
                window_denominators = window_denominators * is_group_selected[offset]
            numerators += window_numerators
            denominators += window_denominators
        numerators = numerators[self.layout.reference_indices]
        denominators = denominators[self.layout.reference_indices]

        is_empty = denominators[:, ::GROUPS_PER_FEATURE] == 0
        if is_empty.any():
            fallback = fallback or reference
            is_group_empty = np.repeat(is_empty, GROUPS_PER_FEATURE, axis=1)
            numerators = np.where(is_empty[:, feature_indices], fallback.numerators, numerators)
            denominators = np.where(is_group_empty, fallback.denominators, denominators)
        return ProportionCounts(numerators, denominators)


def build_window_history(
    baseline: Baseline,
    index: ProportionIndex,
    previous_counts: Counts,
    new_counts: Counts,
    *,
    calendar: Calendar,
    history_weeks: int,
    layout: SegmentLayout,
    holiday_country: str | None,
    has_naive_timestamps: bool,
) -> WindowHistory:
    """Concatenate the calibration windows, `previous_counts` and `new_counts`, and compute their proportions."""
    calibration = baseline.calibration
    periods = (calibration, previous_counts, new_counts)
    scored_windows = [*previous_counts.windows, *new_counts.windows]
    windows = [*calibration.windows, *scored_windows]
    first_scored_index = len(calibration.windows)
    first_new_index = first_scored_index + len(previous_counts.windows)

    def count_proportions(cell_counts: Sequence[IntArray], is_calibration: bool = False) -> ProportionCounts:
        extended_counts = [layout.extend_array(counts) for counts in cell_counts]
        is_in_reference = is_calibration and baseline.calibrated_on_reference
        return index.count_proportions(extended_counts, is_calibration, is_in_reference)

    period_counts = [
        count_proportions(calibration.cells, is_calibration=True),
        count_proportions(previous_counts.cells),
        count_proportions(new_counts.cells),
    ]
    proportion_counts = ProportionCounts(
        np.concatenate([counts.numerators for counts in period_counts]),
        np.concatenate([counts.denominators for counts in period_counts]),
    )
    reference_counts = index.count_proportions(
        [counts[None, layout.reference_indices] for counts in baseline.reference]
    )

    profiles = _collect_profiles(baseline, previous_counts, first_scored_index)
    profiles |= _collect_profiles(baseline, new_counts, first_new_index)
    for (window_index, feature_index), profile in profiles.items():
        index.apply_value_profile(proportion_counts, window_index, feature_index, profile)

    return WindowHistory(
        windows=windows,
        first_scored_index=first_scored_index,
        first_new_index=first_new_index,
        comparison_index=ComparisonWindowIndex(calibration.windows, scored_windows, calendar.width, history_weeks),
        layout=layout,
        row_counts=np.concatenate([layout.extend_array(period.rows) for period in periods]),
        proportion_index=index,
        proportion_counts=proportion_counts,
        reference_counts=reference_counts,
        profiles=profiles,
        details=[*calibration.details, *previous_counts.details, *new_counts.details],
        is_monitored=np.concatenate([period.state != FeatureState.UNMONITORED for period in periods]),
        has_broken_column=np.isin(np.concatenate([period.state for period in periods]), BROKEN_COLUMN_STATES),
        calendar=calendar,
        is_holiday=find_holidays(windows, calendar, holiday_country),
        has_naive_timestamps=has_naive_timestamps,
    )


def _collect_profiles(baseline: Baseline, counts: Counts, first_index: int) -> dict[tuple[int, int], ValueProfile]:
    """Return the requested profiles that `counts` has, with window indices that start at `first_index`.

    Profiles that were fetched only for diagnosis are excluded, so that results do not depend on batching.
    """
    profiles = {}
    for window_index, feature_index in list_profile_requests(baseline, counts):
        profile = counts.details[window_index].value_profiles.get(baseline.bin_specs[feature_index].name)
        if profile is not None:
            profiles[first_index + window_index, feature_index] = profile
    return profiles


def find_holidays(windows: Sequence[Window], calendar: Calendar, country: str | None) -> BoolArray:
    """Return whether each window starts on a public holiday. Always False for windows longer than a day."""
    if not country or calendar.width > DAY:
        return np.zeros(len(windows), dtype=bool)
    holidays = get_public_holidays(country)
    return np.array([calendar.to_local_datetime(window.start).date() in holidays for window in windows])
