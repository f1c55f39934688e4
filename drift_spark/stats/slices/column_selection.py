"""Choose the columns whose leaves are large enough to show how a fault's strength varies."""

from collections.abc import Collection

import numpy as np

from drift_spark.core.bins import BoolArray, IntArray
from drift_spark.stats.distances import compute_bernoulli_divergence
from drift_spark.stats.slices.sample import SliceSample, compute_leaf_keys

MIN_ROWS_PER_LEAF = 10
"""The mean size below which leaves show no overdispersion, so that every uneven rate would earn a term."""


def has_sparse_leaves(sample: SliceSample, columns: Collection[int]) -> bool:
    """Return whether `columns` split the flagged window into leaves of fewer than MIN_ROWS_PER_LEAF rows on average."""
    flagged_codes = sample.codes[list(columns)][:, sample.is_flagged]
    leaf_count = len(np.unique(compute_leaf_keys(flagged_codes)))
    return bool(sample.weights[sample.is_flagged].sum() < MIN_ROWS_PER_LEAF * leaf_count)


def select_columns(
    sample: SliceSample, is_bad: BoolArray, is_inside: BoolArray, required_columns: Collection[int]
) -> list[int]:
    """Return `required_columns`, and those most associated with `is_bad` as long as the leaves do not become sparse.

    Association is measured separately inside and outside the slice `is_inside`, in the window and in the control.
    """
    strata = 2 * sample.is_flagged.astype(np.int64) + is_inside
    associations = np.array([_measure_association(sample, is_bad, strata, codes) for codes in sample.codes])
    columns = set(required_columns)
    for column in np.argsort(-associations, kind="stable").tolist():
        if associations[column] > 0 and not has_sparse_leaves(sample, columns | {column}):
            columns.add(column)
    return sorted(columns)


def _measure_association(sample: SliceSample, is_bad: BoolArray, strata: IntArray, codes: IntArray) -> float:
    """Return the deviance of a rate per code against one rate per stratum, minus 2 per parameter as in the AIC."""
    association = 0.0
    for stratum in range(strata.max() + 1):
        weights = sample.weights * (strata == stratum)
        row_counts = np.bincount(codes, weights)
        bad_counts = np.bincount(codes, weights * is_bad)
        is_present = row_counts > 0
        if 0 < bad_counts.sum() < row_counts.sum():
            rates = bad_counts[is_present] / row_counts[is_present]
            divergences = compute_bernoulli_divergence(rates, bad_counts.sum() / row_counts.sum())
            association += 2 * float(row_counts[is_present] @ divergences) - 2 * (len(rates) - 1)
    return association
