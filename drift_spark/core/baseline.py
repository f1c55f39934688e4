"""The reference counts that windows are compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drift_spark.core.bins import BinSpec, FloatArray, IntArray
from drift_spark.core.counts import Counts, Segment


@dataclass(frozen=True)
class Baseline:
    """The bin specs, segments and counts that are frozen from the reference."""

    bin_specs: Sequence[BinSpec]
    segments: Sequence[Segment]
    """WHOLE_TABLE comes first. The segments of each segment column partition the whole table."""
    reference: Sequence[IntArray]
    """For each feature, row counts of shape [segment, cell]."""
    calibration: Counts
    """Windows that are assumed normal; some may be empty. A reference without timestamps has no such windows."""
    calibrated_on_reference: bool
    """Whether the calibration windows' rows are in `reference`, so that each is subtracted before its comparison."""


@dataclass(frozen=True)
class SeasonalPhases:
    """The seasonal phase, such as the day of the week, of each calibration window."""

    phase_by_window: IntArray
    phase_count: int

    @cached_property
    def window_indices(self) -> IntArray:
        """The window indices of each phase, of shape [phase, member], padded with the number of windows."""
        member_counts = np.bincount(self.phase_by_window, minlength=self.phase_count)
        column_count = max(int(member_counts.max()), 1)
        padding_index = len(self.phase_by_window)
        indices = np.full((self.phase_count, column_count), padding_index)
        is_member = np.arange(column_count) < member_counts[:, None]
        indices[is_member] = np.argsort(self.phase_by_window, kind="stable")
        return indices

    @cached_property
    def single_phase(self) -> "SeasonalPhases":
        """The same windows without seasonality."""
        return SeasonalPhases(np.zeros_like(self.phase_by_window), 1)

    def group_by_phase(self, values: FloatArray, padding: float) -> FloatArray:
        """Rearrange `values` from [series, window] to [series, phase, member], filling gaps with `padding`."""
        padding_column = np.full((len(values), 1), padding)
        padded_values = np.concatenate([values, padding_column], axis=-1)
        return padded_values[:, self.window_indices]


@dataclass(frozen=True)
class FeatureReference:
    """The reference counts of one feature, and the calibration windows that measure their variation.

    The counts are on the baseline's cells. They are either the frozen counts or a sum of stored windows.
    """

    bin_spec: BinSpec
    cell_counts: IntArray
    """Shape [segment, cell]."""
    window_cell_counts: IntArray
    """The counts of the calibration windows, of shape [window, segment, cell]."""
    phases: SeasonalPhases
    includes_calibration: bool
    """Whether the calibration windows' rows are included in `cell_counts`."""

    @cached_property
    def window_row_counts(self) -> IntArray:
        """The row counts of the calibration windows, of shape [segment, window]."""
        row_counts = self.window_cell_counts.sum(axis=-1, dtype=np.int64)
        return np.ascontiguousarray(row_counts.T)
