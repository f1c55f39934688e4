"""Selective labels: whether a row gets a label depends on its score, as when only approved loans can default.

The proportion of labelled rows is stored for about a hundred groups of adjacent cells of the score.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from drift_spark.core.bins import BinSpec, FloatArray, IntArray

LabelRates = tuple[float, ...]
"""The proportion of labelled rows in each group of cells. Empty if it does not depend on the score."""

SCORE_GROUP_COUNT = 100
MIN_KS_DISTANCE = 0.02
"""Labelled rows are representative if their scores lie within this Kolmogorov-Smirnov distance of all rows' scores."""
KS_CRITICAL_VALUE = 2.5
"""The critical value of the scaled two-sample KS statistic. Random labelling exceeds it in 1 of 100,000 windows."""


def coarsen_bin_spec(bin_spec: BinSpec) -> BinSpec:
    """Return a bin spec for counting whose cells are the groups of the cells of `bin_spec`."""
    group_size = _get_group_size(bin_spec.cell_count - 1)
    group_ends = slice(group_size - 1, None, group_size)
    return replace(bin_spec, cuts=bin_spec.cuts[group_ends], cut_values=bin_spec.cut_values[group_ends], edges=())


def sum_by_score_group(cell_counts: IntArray) -> IntArray:
    """Sum `cell_counts`, which exclude the cell of missing scores, into counts by group."""
    group_starts = np.arange(0, len(cell_counts), _get_group_size(len(cell_counts)))
    return np.add.reduceat(cell_counts, group_starts)


def compute_label_rates(row_counts: Sequence[IntArray], labelled_counts: Sequence[IntArray]) -> list[LabelRates]:
    """Compute the label rates of each of a model's scores from its counts by group. Either all are empty, or none."""
    if not any(map(_is_selective, row_counts, labelled_counts)):
        return [() for _ in row_counts]
    return list(map(_compute_group_rates, row_counts, labelled_counts))


def estimate_labelled_rows(row_counts: FloatArray, rates: LabelRates) -> FloatArray:
    """Estimate how many of each cell's `row_counts` get a label. With empty `rates`, all do."""
    if not rates:
        return row_counts
    cell_count = len(row_counts)
    cell_rates = np.repeat(rates, _get_group_size(cell_count))[:cell_count]
    return row_counts * cell_rates


def _get_group_size(cell_count: int) -> int:
    return max(cell_count // SCORE_GROUP_COUNT, 1)


def _is_selective(row_counts: IntArray, labelled_counts: IntArray) -> bool:
    """Test whether the scores of labelled and unlabelled rows have different distributions."""
    row_count = int(row_counts.sum())
    labelled_count = int(labelled_counts.sum())
    if labelled_count in (0, row_count):
        return False
    cdf_differences = np.cumsum(labelled_counts / labelled_count - row_counts / row_count)
    distance_from_all_rows = np.abs(cdf_differences).max()
    # The labelled rows lie `row_count / unlabelled_count` times as far from the unlabelled rows as from all rows.
    unlabelled_count = row_count - labelled_count
    statistic = distance_from_all_rows * np.sqrt(row_count * labelled_count / unlabelled_count)
    return bool(distance_from_all_rows > MIN_KS_DISTANCE and statistic > KS_CRITICAL_VALUE)


def _compute_group_rates(row_counts: IntArray, labelled_counts: IntArray) -> LabelRates:
    """Compute each group's label rate. The rate of an empty group is interpolated from the adjacent groups."""
    non_empty_groups = np.flatnonzero(row_counts)
    observed_rates = labelled_counts[non_empty_groups] / row_counts[non_empty_groups]
    rates = np.interp(np.arange(len(row_counts)), non_empty_groups, observed_rates)
    return tuple(rates.round(4).tolist())
