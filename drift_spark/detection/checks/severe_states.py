"""Count the rows of a feature that are in a severe state: missing, equal to one value, or of another magnitude."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.counts import ValueProfile
from drift_spark.detection.proportions.monitored_feature import MonitoredFeature, find_mode
from drift_spark.detection.proportions.scale import CountArray, divide_counts
from drift_spark.stats import tuning

_MAX_OTHER_ROWS_PROPORTION = 0.1
"""A segment is constant in a numeric range only if at most this proportion of the other rows is in that range."""


class SevereState(Enum):
    MISSING = auto()
    CONSTANT = auto()
    TOO_LARGE = auto()
    TOO_SMALL = auto()


class StateCounts(NamedTuple):
    """The rows in one state. All arrays are [window, segment]."""

    affected: FloatArray
    total: FloatArray
    """All rows for MISSING, the present values for CONSTANT, and the non-zero values for the other states."""
    cell: IntArray
    """The cell with the most affected rows."""

    @property
    def proportions(self) -> FloatArray:
        """NaN where `total` is 0."""
        return divide_counts(self.affected, self.total)


@dataclass(frozen=True)
class SevereStateCounter:
    feature: MonitoredFeature
    reference_counts: CountArray
    """[segment, cell]"""

    def list_states(self) -> list[SevereState]:
        """Return the states that apply to the feature."""
        states = [SevereState.MISSING]
        if self.feature.supports_value_checks:
            states.append(SevereState.CONSTANT)
            if self.feature.is_numeric and self.feature.bin_spec.cuts:
                states += [SevereState.TOO_LARGE, SevereState.TOO_SMALL]
        return states

    def count_state(
        self,
        state: SevereState,
        cell_counts: CountArray,
        profiles: Sequence[ValueProfile | None],
        calibration_count: int = 0,
    ) -> StateCounts:
        """Count `state` in `cell_counts`, [window, segment, cell]. `profiles` has the whole table's, by window.

        The first `calibration_count` windows never have a profile, so each of their cells counts as one value.
        """
        counts = cell_counts.astype(float)
        if state is SevereState.MISSING:
            missing_cells = np.full(counts.shape[:2], self.feature.missing_cell)
            return StateCounts(counts[..., -1], counts.sum(axis=-1), missing_cells)
        present_counts = counts[..., :-1]
        if state is SevereState.CONSTANT:
            return self._count_constant(present_counts, profiles, calibration_count)
        return self._count_other_magnitude(present_counts, profiles, is_larger=state is SevereState.TOO_LARGE)

    def spans_small_values(self, segment_index: int) -> bool:
        """Return whether the reference's range includes TOO_SMALL values, as a range that crosses zero does."""
        smallest, _ = self._cell_magnitudes
        return bool(smallest[1:-1].min() <= self._median_magnitudes[segment_index] / tuning.SEVERE_SCALE_FACTOR)

    def _count_constant(
        self, present_counts: FloatArray, profiles: Sequence[ValueProfile | None], calibration_count: int
    ) -> StateCounts:
        cells = present_counts.argmax(axis=-1)
        affected = present_counts.max(axis=-1)
        total = present_counts.sum(axis=-1)
        if not self.feature.is_numeric:
            return StateCounts(affected, total, cells)

        # A range holds many values. The whole table's profile tells them apart, and a segment has only the other rows.
        table_counts = np.take_along_axis(present_counts[:, 0], cells, axis=-1)
        is_confirmed = table_counts - affected <= _MAX_OTHER_ROWS_PROPORTION * (total[:, :1] - total)
        is_confirmed &= total < total[:, :1]
        is_confirmed |= self.feature.single_valued_mask[cells]
        is_confirmed[:calibration_count] = True
        affected = affected * is_confirmed
        for window_index, profile in enumerate(profiles):
            mode = find_mode(self.feature, profile, total[window_index, 0]) if profile else None
            if mode is not None:
                _, largest_mass = mode
                affected[window_index, 0] = max(affected[window_index, 0], min(largest_mass, total[window_index, 0]))
        return StateCounts(affected, total, cells)

    def _count_other_magnitude(
        self, present_counts: FloatArray, profiles: Sequence[ValueProfile | None], is_larger: bool
    ) -> StateCounts:
        """Count the non-zero values that differ by `SEVERE_SCALE_FACTOR` from their segment's median magnitude."""
        smallest, largest = self._cell_magnitudes
        medians = self._median_magnitudes[:, None]
        nonzero_counts = present_counts * (largest > 0)

        def is_beyond(magnitudes: FloatArray, factor: float) -> BoolArray:
            bounds = medians * factor if is_larger else medians / factor
            is_beyond = magnitudes >= bounds if is_larger else magnitudes <= bounds
            return np.asarray(is_beyond)

        # Without a profile, a cell counts if it reaches the bound and all of it is off by about one order of magnitude.
        nearest, farthest = (smallest, largest) if is_larger else (largest, smallest)
        can_be_affected = is_beyond(farthest, tuning.SEVERE_SCALE_FACTOR)
        is_affected = can_be_affected & is_beyond(nearest, tuning.CRITICAL_SCALE_FACTOR)
        affected = nonzero_counts * is_affected
        for window_index, profile in enumerate(profiles):
            if profile is None:
                continue
            quantiles = np.array(profile.quantiles)
            quantile_cells = np.searchsorted(self.feature.bin_spec.cuts, quantiles, side="right")
            is_in_cell = (quantile_cells[:, None] == np.arange(len(largest))).astype(float)
            is_quantile_affected = is_beyond(np.abs(quantiles), tuning.SEVERE_SCALE_FACTOR)
            fractions = divide_counts(is_quantile_affected @ is_in_cell, is_in_cell.sum(axis=0))
            # The percentiles miss a small segment's values. If those have left the range, they count as too large.
            default_fractions = is_affected | (is_larger & np.isinf(largest) & can_be_affected)
            fractions = np.where(np.isnan(fractions), default_fractions, fractions)
            affected[window_index] = nonzero_counts[window_index] * fractions
        return StateCounts(affected.sum(axis=-1), nonzero_counts.sum(axis=-1), affected.argmax(axis=-1))

    @cached_property
    def _cell_magnitudes(self) -> tuple[FloatArray, FloatArray]:
        """The smallest and the largest absolute value of each present cell."""
        bounds = np.array([-np.inf, *self.feature.bin_spec.cut_values, np.inf])
        lower_bounds = bounds[:-1]
        upper_bounds = bounds[1:]
        smallest = np.abs(np.clip(0, lower_bounds, upper_bounds))
        return smallest, np.maximum(np.abs(lower_bounds), np.abs(upper_bounds))

    @cached_property
    def _median_magnitudes(self) -> FloatArray:
        """[segment]: the median absolute value of the reference's finite, non-zero values. NaN if it has none."""
        smallest, largest = self._cell_magnitudes
        magnitudes = smallest / 2 + largest / 2
        order = np.argsort(magnitudes)
        is_counted = (magnitudes > 0) & np.isfinite(magnitudes)
        cumulative_counts = np.cumsum((self.reference_counts[:, :-1] * is_counted)[:, order], axis=-1, dtype=float)
        totals = cumulative_counts[:, -1]
        median_ranks = (cumulative_counts >= totals[:, None] / 2).argmax(axis=-1)
        medians: FloatArray = np.where(totals > 0, magnitudes[order][median_ranks], np.nan)
        return medians
