"""Compare the fault rate inside a slice with that outside it, each relative to the same rows of the control."""

from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray
from drift_spark.stats.distances import compute_bernoulli_divergence
from drift_spark.stats.slices.sample import (
    CONTROL_BAD_ROWS,
    CONTROL_ROWS,
    FLAGGED_BAD_ROWS,
    FLAGGED_ROWS,
    Leaves,
)

MIN_DEVIANCE = 30.0
"""Noise reaches about twice the logarithm of the number of slices compared: 20 for 20,000."""
MIN_EXPLAINED_FRACTION = 2 / 3
"""The fraction of the excess bad rows that must lie in the slice."""
MIN_RATE_RATIO = 4.0
"""The minimum ratio of the fault rate inside the slice to the fault rate outside."""
MAX_UNIFORM_RATE_RATIO = 1.25
"""Two fault rates within this ratio are alike, even if their difference is significant."""
PRIOR_ROWS = 10.0
"""A slice's expected rate is shrunk toward the overall rate, as if by this many rows."""


class Partition(NamedTuple):
    """The flagged window's rows inside a slice, or outside it. The fields are scalars, or have one entry per slice."""

    row_count: FloatArray
    bad_count: FloatArray
    expected_rate: FloatArray
    """The proportion of bad rows in the same partition of the control."""

    @property
    def observed_rate(self) -> FloatArray:
        return np.asarray(np.clip(self.bad_count / np.maximum(self.row_count, 1), 0, 1))

    @property
    def excess_count(self) -> FloatArray:
        return self.bad_count - self.row_count * self.expected_rate

    @property
    def significant_excess_count(self) -> FloatArray:
        """`excess_count` minus two standard errors, and at least 0."""
        standard_error = np.sqrt(self.expected_good_count * self.expected_rate)
        return np.asarray(np.maximum(self.excess_count - 2 * standard_error, 0))

    @property
    def expected_good_count(self) -> FloatArray:
        """The number of rows that would not be bad without the fault."""
        return np.maximum(self.row_count * (1 - self.expected_rate), 1e-9)

    @property
    def fault_rate(self) -> FloatArray:
        """The proportion of `expected_good_count` that the fault affected."""
        return self.excess_count / self.expected_good_count


def build_partition(leaves: Leaves, is_selected: BoolArray) -> Partition:
    """Return the partition that consists of the selected leaves."""
    return _build_partition_from_counts(leaves, leaves.counts @ is_selected)


def explains_change(inside: Partition, outside: Partition) -> bool:
    """Return whether a slice excludes some rows, and meets MIN_RATE_RATIO and MIN_EXPLAINED_FRACTION."""
    if not outside.row_count or not inside.significant_excess_count:
        return False
    outside_excess = outside.significant_excess_count
    has_higher_rate = inside.fault_rate * outside.expected_good_count >= MIN_RATE_RATIO * outside_excess
    has_most_excess = inside.excess_count >= MIN_EXPLAINED_FRACTION * (inside.excess_count + outside_excess)
    return bool(has_higher_rate and has_most_excess)


def has_uniform_fault_rate(leaves: Leaves, is_in_best_slice: BoolArray) -> bool:
    """Return whether neither the best slice nor any single value has a fault rate unlike that of the other rows."""
    slice_counts = [(leaves.counts @ is_in_best_slice)[:, np.newaxis]]
    for codes in leaves.codes:
        slice_counts.append(np.stack([np.bincount(codes, counts) for counts in leaves.counts], dtype=float))
    inside_counts = np.hstack(slice_counts)
    inside = _build_partition_from_counts(leaves, inside_counts)
    outside = _build_partition_from_counts(leaves, leaves.counts.sum(axis=1, keepdims=True) - inside_counts)

    higher_rates = np.maximum(inside.fault_rate, outside.fault_rate)
    lower_rates = np.minimum(inside.fault_rate, outside.fault_rate)
    is_different = higher_rates > MAX_UNIFORM_RATE_RATIO * lower_rates
    return not (is_different & (_compute_deviance(inside, outside) > MIN_DEVIANCE)).any()


def _build_partition_from_counts(leaves: Leaves, counts: FloatArray) -> Partition:
    """Build a partition from `counts` of shape [4] or [4, slice]."""
    smoothed_bad_count = counts[CONTROL_BAD_ROWS] + PRIOR_ROWS * leaves.expected_rate
    expected_rate = np.clip(smoothed_bad_count / (counts[CONTROL_ROWS] + PRIOR_ROWS), 0, 1)
    return Partition(counts[FLAGGED_ROWS], counts[FLAGGED_BAD_ROWS], expected_rate)


def _compute_deviance(inside: Partition, outside: Partition) -> FloatArray:
    """Compute the likelihood-ratio statistic against one fault rate in both partitions."""
    excess_count = inside.excess_count + outside.excess_count
    expected_good_count = inside.expected_good_count + outside.expected_good_count
    uniform_fault_rate = np.clip(excess_count / expected_good_count, 0, 1)

    deviance = np.zeros_like(inside.row_count)
    for partition in (inside, outside):
        null_rate = partition.expected_rate + uniform_fault_rate * (1 - partition.expected_rate)
        null_rate = np.clip(null_rate, 1e-9, 1 - 1e-9)
        deviance += 2 * partition.row_count * compute_bernoulli_divergence(partition.observed_rate, null_rate)
    return deviance
