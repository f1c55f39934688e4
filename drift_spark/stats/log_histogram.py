"""A histogram with buckets of 0.1% relative width, which summarizes a window's values in the profiling scan."""

from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.counts import ROUNDED_DECIMALS, ValueProfile
from drift_spark.core.privacy.identifiers import round_long_number
from drift_spark.stats.rescaling import PERCENTILE_LEVELS
from drift_spark.stats.tuning import EXTREME_CRITICAL_PROPORTION, MIN_PLACEHOLDER_ROWS, SENTINEL_VALUES

VELTKAMP_FACTOR = 2.0**42 + 1
"""Veltkamp splitting with this factor rounds a double to 11 significant bits, much faster than a logarithm."""
MAX_BUCKET_MAGNITUDE = 1e290
"""Larger numbers would overflow in the splitting, so they share one bucket."""


class LogHistogram(NamedTuple):
    """The smallest value, largest value and row count of each non-empty bucket, in ascending order."""

    minimums: FloatArray
    maximums: FloatArray
    row_counts: IntArray

    @classmethod
    def from_values(cls, numbers: FloatArray) -> "LogHistogram":
        """Build the histogram of the finite `numbers`. NaN and infinities are ignored."""
        sorted_values = np.sort(numbers)
        finite_start = sorted_values.searchsorted(-np.inf, "right")
        finite_end = sorted_values.searchsorted(np.inf)
        finite_values = sorted_values[finite_start:finite_end]
        first_indexes = _find_bucket_starts(finite_values)
        row_counts = np.diff(first_indexes, append=len(finite_values))
        last_indexes = first_indexes + row_counts - 1
        return cls(finite_values[first_indexes], finite_values[last_indexes], row_counts)

    def merge_with(self, other: "LogHistogram") -> "LogHistogram":
        minimums = np.concatenate((self.minimums, other.minimums))
        maximums = np.concatenate((self.maximums, other.maximums))
        row_counts = np.concatenate((self.row_counts, other.row_counts))
        order = np.argsort(minimums, kind="stable")
        sorted_minimums = minimums[order]
        bucket_starts = _find_bucket_starts(sorted_minimums)
        merged_maximums = np.maximum.reduceat(maximums[order], bucket_starts)
        merged_row_counts = np.add.reduceat(row_counts[order], bucket_starts)
        return LogHistogram(sorted_minimums[bucket_starts], merged_maximums, merged_row_counts)


def build_value_profile(histogram: LogHistogram) -> ValueProfile:
    """Return the percentiles, point masses and rounded proportions. Each row is taken at its bucket's minimum."""
    if not len(histogram.row_counts):
        return ValueProfile(finite_count=0)
    values = histogram.minimums + 0.0  # Adding zero turns -0.0 into 0.0.
    percentiles = _compute_percentiles(values, histogram.row_counts)
    total_row_count = histogram.row_counts.sum()
    rounded_proportions = []
    for decimals in range(ROUNDED_DECIMALS):
        rounded_row_count = histogram.row_counts[is_rounded(values, decimals)].sum()
        rounded_proportions.append(float(rounded_row_count / total_row_count))
    return ValueProfile(
        quantiles=tuple(map(round_long_number, percentiles.tolist())),
        point_masses=_find_point_masses(histogram, values),
        rounded=tuple(rounded_proportions),
        finite_count=int(total_row_count),
    )


def _compute_percentiles(values: FloatArray, row_counts: IntArray) -> FloatArray:
    """Return the PERCENTILE_LEVELS of ascending `values` weighted by `row_counts`, with linear interpolation."""
    cumulative_counts = np.cumsum(row_counts)
    ranks = PERCENTILE_LEVELS * (cumulative_counts[-1] - 1)
    lower_indexes = cumulative_counts.searchsorted(np.floor(ranks), "right")
    upper_indexes = cumulative_counts.searchsorted(np.ceil(ranks), "right")
    lower_values = values[lower_indexes]
    upper_values = values[upper_indexes]
    fractions = ranks % 1
    interpolated = lower_values * (1 - fractions) + upper_values * fractions
    return np.where(lower_values == upper_values, lower_values, interpolated)


def _find_point_masses(histogram: LogHistogram, values: FloatArray) -> tuple[tuple[float, int], ...]:
    """Return (value, row count) for the lowest, most frequent and highest value, ascending.

    The lowest and the highest value with EXTREME_CRITICAL_PROPORTION of the rows are included too, since a few outliers
    may lie beyond a placeholder. A value qualifies only if it is alone in its bucket and has at least
    MIN_PLACEHOLDER_ROWS rows or is one of SENTINEL_VALUES.
    """
    is_single_valued = histogram.minimums == histogram.maximums
    row_counts = histogram.row_counts * is_single_valued
    last_index = len(row_counts) - 1
    mode_index = last_index - int(row_counts[::-1].argmax())  # A tie goes to the highest value.
    frequent_indexes = np.flatnonzero(row_counts >= EXTREME_CRITICAL_PROPORTION * histogram.row_counts.sum()).tolist()
    point_masses = set()
    for index in (0, mode_index, last_index, *frequent_indexes[:1], *frequent_indexes[-1:]):
        min_row_count = 1 if values[index] in SENTINEL_VALUES else MIN_PLACEHOLDER_ROWS
        if row_counts[index] >= min_row_count:
            value = round_long_number(float(values[index]))
            point_masses.add((value, int(row_counts[index])))
    return tuple(sorted(point_masses))


def is_rounded(values: FloatArray, decimals: int) -> BoolArray:
    """Return whether each value has at most `decimals` decimal places, within the precision of a 32-bit float."""
    with np.errstate(over="ignore"):
        rounded_values = np.round(values, decimals)
        rounding_errors = np.abs(values - rounded_values)
        tolerances = 1e-6 * np.abs(values)
        return np.asarray(rounding_errors <= tolerances)


def _find_bucket_starts(sorted_values: FloatArray) -> IntArray:
    """Return the index of each bucket's first value. The SQL scan must use the same arithmetic."""
    clipped = np.clip(sorted_values, -MAX_BUCKET_MAGNITUDE, MAX_BUCKET_MAGNITUDE)
    # Veltkamp splitting, in place: key = scaled - (scaled - value), where scaled = value * VELTKAMP_FACTOR.
    bucket_keys = clipped * VELTKAMP_FACTOR
    bucket_keys -= np.subtract(bucket_keys, clipped, out=clipped)
    has_values = len(bucket_keys) > 0
    is_bucket_start = np.append(has_values, bucket_keys[1:] != bucket_keys[:-1])
    return np.flatnonzero(is_bucket_start)
