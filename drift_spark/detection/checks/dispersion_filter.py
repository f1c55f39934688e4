"""Discard the changes that are unusual for one proportion, but within the usual variation of its feature.

For example, a temperature, a price or an id fills a few cells in one window and different cells in the next.
"""

from dataclasses import dataclass

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.check_spec import DispersionRule
from drift_spark.detection.proportions.index import get_present_group
from drift_spark.detection.proportions.monitored_feature import find_cell_index, find_mode
from drift_spark.detection.proportions.scale import divide_counts
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import NO_WINDOW
from drift_spark.stats.dispersion import Dispersion, estimate_dispersion


@dataclass(frozen=True)
class ProportionChanges:
    """Significant changes in the present values of one feature, in one segment and window."""

    segment_index: int
    feature_index: int
    proportion_indices: IntArray
    expected: FloatArray
    observed: FloatArray
    deviance_ratio: FloatArray
    """The likelihood ratio statistic divided by its critical value, assuming independent rows."""
    changed_at: float
    """The start of the latest open or accepted break in these values, or minus infinity."""


def exceeds_dispersion(
    history: WindowHistory, window_index: int, comparison_indices: IntArray, changes: ProportionChanges
) -> BoolArray:
    """Return whether each change passes its check's `DispersionRule`.

    `comparison_indices` lists the comparison windows, newest first, with NO_WINDOW for those that are not usable.
    """
    dispersion_filter = _DispersionFilter(history, window_index, comparison_indices, changes)
    return np.array([dispersion_filter.passes_rule(i) for i in range(len(changes.proportion_indices))])


class _DispersionFilter:
    """One feature's variation over the comparison windows, and the tests of `changes` against it."""

    def __init__(
        self, history: WindowHistory, window_index: int, comparison_indices: IntArray, changes: ProportionChanges
    ) -> None:
        self.history = history
        self.window_index = window_index
        self.changes = changes
        self.feature = history.proportion_index.features[changes.feature_index]
        self.source_segment_index = history.get_source_segment_index(changes.segment_index)
        is_usable = comparison_indices != NO_WINDOW
        self.usable_indices = comparison_indices[is_usable]

        comparison_counts = history.get_cell_counts(
            comparison_indices, self.source_segment_index, changes.feature_index
        )
        past_counts = comparison_counts[:, :-1] * is_usable[:, None].astype(float)
        # A season can put all rows in one cell and hide the variation, so the calibration is estimated separately.
        is_calibration = (comparison_indices < history.first_scored_index)[:, None]
        calibration_dispersion = estimate_dispersion(past_counts * is_calibration)
        scored_dispersion = estimate_dispersion(past_counts * ~is_calibration)
        self.dispersion = Dispersion(*np.maximum(calibration_dispersion, scored_dispersion))

        has_rows = past_counts.any(axis=-1)
        self.non_empty_indices = comparison_indices[has_rows]
        past_counts = past_counts[has_rows]
        if not len(past_counts):
            cell_slice = history.proportion_index.get_cell_slice(changes.feature_index)
            reference_counts = history.reference_counts.numerators[:, changes.segment_index, cell_slice]
            past_counts = reference_counts[:, :-1].astype(float)
        self.past_proportions = past_counts / past_counts.sum(axis=-1, keepdims=True)
        """[non-empty comparison window, present cell], or the reference as one window if all are empty."""
        window_counts = history.get_cell_counts(window_index, changes.segment_index, changes.feature_index)
        present_counts = window_counts[:-1].astype(float)
        self.present_count = float(present_counts.sum())
        self.window_proportions = present_counts / self.present_count

    def passes_rule(self, change_index: int) -> bool:
        index = self.history.proportion_index
        dispersion = self.dispersion
        proportion_index = int(self.changes.proportion_indices[change_index])
        observed = self.changes.observed[change_index]
        absolute_change = abs(observed - self.changes.expected[change_index])
        is_significant = bool(self.changes.deviance_ratio[change_index] > dispersion.design_effect)
        exceeds_cell_step = bool(absolute_change > tuning.CELL_STEP_MARGIN * dispersion.cell_step)

        match index.get_check(proportion_index).dispersion_rule:
            case DispersionRule.NONE:
                return True
            case DispersionRule.UNSEEN:
                return is_significant or self._lacks_earlier_bursts(change_index)
            case DispersionRule.DISTRIBUTION_STEP:
                min_change = max(
                    tuning.STEP_MARGIN * dispersion.median_step, tuning.LARGE_STEP_MARGIN * dispersion.large_step
                )
                return is_significant and bool(absolute_change > min_change)
            case DispersionRule.CELL_STEP:
                return is_significant and exceeds_cell_step
            case DispersionRule.ISOLATED_CELL:
                cell = int(index.first_cells[proportion_index])
                return is_significant and exceeds_cell_step and self._is_isolated_change(cell)
            case DispersionRule.STUCK_VALUE:
                return self._is_stuck(observed)

    def _lacks_earlier_bursts(self, change_index: int) -> bool:
        """Return whether the proportion was always zero, or its increase is several times any earlier one."""
        proportion_index = self.changes.proportion_indices[change_index]
        counts = self.history.proportion_counts
        numerators = counts.numerators[self.usable_indices, self.source_segment_index, proportion_index]
        if not numerators.any():
            return True
        group = get_present_group(self.changes.feature_index)
        denominators = counts.denominators[self.usable_indices, self.source_segment_index, group]
        if np.count_nonzero(denominators) < tuning.MIN_PRECEDENT_WINDOWS:
            return False
        expected = self.changes.expected[change_index]
        largest_increase = np.nanmax(divide_counts(numerators, denominators)) - expected
        increase = self.changes.observed[change_index] - expected
        return bool(increase >= max(tuning.CELL_STEP_MARGIN * largest_increase, tuning.CRITICAL_INCREASE))

    def _is_isolated_change(self, cell: int) -> bool:
        """Return whether the adjacent cells stayed unchanged, unlike in a shift. Always True for categories."""
        if not self.feature.is_numeric:
            return True
        if self.dispersion.median_step >= tuning.NONSTATIONARY_STEP:
            return False
        before = self.past_proportions[: tuning.LEVEL_WINDOWS].mean(axis=0)
        after = self.window_proportions
        occupied_cells = np.flatnonzero((before > 0) | (after > 0))
        rank = int(np.searchsorted(occupied_cells, cell))
        adjacent_cells = np.setdiff1d(occupied_cells[max(rank - 2, 0) : rank + 3], [cell])
        aligned_changes = (after - before) * np.sign(after[cell] - before[cell])
        adjacent_change = np.maximum(aligned_changes[adjacent_cells], 0).sum()
        return bool(adjacent_change < aligned_changes[cell] / 2)

    def _is_stuck(self, proportion: float) -> bool:
        """Return whether the value that holds `proportion` of the rows was rare enough in the comparison windows.

        A value whose cell is often large, such as a sensor's lowest reading, is stuck only if it holds all rows.
        """
        profile = self.history.profiles.get((self.window_index, self.changes.feature_index))
        if profile is not None and self.changes.segment_index == 0 and proportion < tuning.STUCK_PROPORTION:
            mode = find_mode(self.feature, profile, self.present_count)
            if mode is None:
                return False
            value, _ = mode
            cell = find_cell_index(self.feature.bin_spec, value)
            return bool(self.past_proportions[:, cell].max() < proportion * tuning.POINT_MASS_HISTORY_RATIO)
        largest_cell = int(self.window_proportions.argmax())
        if self.feature.is_numeric and largest_cell in (0, self.feature.last_present_cell):
            # An out-of-range cell holds many values, so its past proportion says nothing about any one of them.
            return True
        usual_proportion = self._compute_usual_value_proportion(largest_cell)
        # A handful of rows may share a frequent value by chance.
        return usual_proportion < 0.5 and usual_proportion**self.present_count < tuning.NOISE_ALPHA

    def _compute_usual_value_proportion(self, cell: int) -> float:
        """Return an upper bound on the usual proportion of any one value in `cell`.

        It is the highest of three levels: the last week's, the last two weeks', and that since a standing break.
        """
        history = self.history
        feature_index = self.changes.feature_index
        proportions = self.past_proportions[:, cell].copy()
        is_current = np.zeros(len(proportions), dtype=bool)
        for position, past_index in enumerate(self.non_empty_indices.tolist()):
            is_current[position] = history.windows[past_index].start >= self.changes.changed_at
            profile = history.profiles.get((past_index, feature_index))
            if profile is not None and self.feature.is_numeric and self.changes.segment_index == 0:
                present_count = float(history.get_cell_counts(past_index, 0, feature_index)[:-1].sum())
                _, mode_count = find_mode(self.feature, profile, present_count) or (0.0, 0)
                proportions[position] = min(proportions[position], mode_count / present_count)
        levels = [np.median(proportions[: tuning.LEVEL_WINDOWS]), proportions[: tuning.MIN_PRECEDENT_WINDOWS].mean()]
        if np.isfinite(self.changes.changed_at) and is_current.any():
            levels.append(proportions[is_current].mean())
        return float(max(levels))
