"""Localization of a change in a feature's distribution, where no single row is identifiably bad."""

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.stats.distances import compute_bernoulli_divergence
from drift_spark.stats.slices.rates import MIN_RATE_RATIO
from drift_spark.stats.slices.sample import SliceSample, match_conjunctions
from drift_spark.stats.slices.selection import Slice

_NOISE_STANDARD_ERRORS = 3.0
"""About the largest increase that noise gives any range of cells."""


def find_increased_cell_range(sample: SliceSample, cells: IntArray, cell_count: int, ordered: bool) -> BoolArray:
    """Return a mask of the contiguous cells whose proportion increased most significantly in the flagged window.

    `cells` has the cell of each row of `sample`. Unless `ordered` is true, cells are first sorted by their increase.
    """
    flagged_counts, control_counts = _count_cells(sample, sample.weights, cells, cell_count)
    if ordered:
        cell_order = np.arange(cell_count)
    else:
        cell_order = np.argsort((flagged_counts + 0.5) / (control_counts + 0.5), kind="stable")

    flagged_cumulative = np.concatenate([[0], np.cumsum(flagged_counts[cell_order])])
    control_cumulative = np.concatenate([[0], np.cumsum(control_counts[cell_order])])
    starts, ends = np.triu_indices(cell_count + 1, 1)
    proportions = (flagged_cumulative[ends] - flagged_cumulative[starts]) / flagged_counts.sum()
    expected_proportions = (control_cumulative[ends] - control_cumulative[starts] + 0.5) / (control_counts.sum() + 1)
    divergences = compute_bernoulli_divergence(proportions, expected_proportions)
    best_range = np.where(proportions > expected_proportions, divergences, 0).argmax()
    return np.isin(np.arange(cell_count), cell_order[starts[best_range] : ends[best_range]])


def fit_slice_to_shift(
    sample: SliceSample, affected_slice: Slice, cells: IntArray, cell_count: int, ordered: bool
) -> Slice | None:
    """Test a slice that was found for some of the cells against the shift of all cells.

    One fault can move different slices into different cells. So remove each term that excludes shifted rows, and
    return None if the rows outside the slice have shifted too.
    """

    def have_shifted_alike(is_inside: BoolArray, is_compared: BoolArray) -> bool:
        inside_shift, _ = _measure_shift(sample, is_inside, cells, cell_count, ordered)
        if not (is_inside & ~sample.is_flagged).any():
            inside_shift = 1.0  # The slice is new, so all its rows count as shifted.
        compared_shift, error = _measure_shift(sample, is_compared, cells, cell_count, ordered)
        return inside_shift < MIN_RATE_RATIO * (compared_shift - _NOISE_STANDARD_ERRORS * error)

    if not affected_slice.conjunctions:
        return affected_slice
    conjunctions = list(affected_slice.conjunctions)
    for index, conjunction in enumerate(affected_slice.conjunctions):
        for removed_column in conjunction:
            remainder = {column: codes for column, codes in conjunctions[index].items() if column != removed_column}
            is_inside = match_conjunctions(sample.codes, conjunctions)
            is_excluded = match_conjunctions(sample.codes, [remainder]) & ~is_inside
            if remainder and have_shifted_alike(is_inside, is_excluded):
                conjunctions[index] = remainder

    is_inside = match_conjunctions(sample.codes, conjunctions)
    if is_inside[sample.is_flagged].all() or have_shifted_alike(is_inside, ~is_inside):
        return None
    # Two conjunctions may have become equal.
    return Slice(tuple(conjunctions[:1] if conjunctions[0] == conjunctions[-1] else conjunctions))


def _measure_shift(
    sample: SliceSample, is_selected: BoolArray, cells: IntArray, cell_count: int, ordered: bool
) -> tuple[float, float]:
    """Return the proportion of the selected rows that moved into other cells, and its standard error.

    It is the largest increase of a range of cells if `ordered` is true, and otherwise that of any set of cells. Both
    results are 0 if the selected rows are absent from the flagged window or from the control.
    """
    flagged_counts, control_counts = _count_cells(sample, sample.weights * is_selected, cells, cell_count)
    flagged_total = flagged_counts.sum()
    control_total = control_counts.sum()
    if not flagged_total or not control_total:
        return 0.0, 0.0
    increases = flagged_counts / flagged_total - control_counts / control_total
    shift = np.ptp(increases.cumsum()) if ordered else increases[increases > 0].sum()
    return float(shift), float(0.5 * np.sqrt(1 / flagged_total + 1 / control_total))


def _count_cells(
    sample: SliceSample, weights: FloatArray, cells: IntArray, cell_count: int
) -> tuple[FloatArray, FloatArray]:
    """Sum `weights` by cell, in the flagged window and in the control."""
    flagged_counts = np.bincount(cells, weights * sample.is_flagged, cell_count)
    control_counts = np.bincount(cells, weights * ~sample.is_flagged, cell_count)
    return flagged_counts.astype(float), control_counts.astype(float)
