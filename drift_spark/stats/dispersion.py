"""The variation of a feature's whole distribution between windows, which no single cell's history shows."""

from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import FloatArray
from drift_spark.stats import distances, tuning
from drift_spark.stats.comparison_windows import DAYS_PER_WEEK

_SAMPLING_KS_FACTOR = 0.4
"""Half the median of Kolmogorov's distribution. A day's rows are often more evenly spread than a random sample."""
_LARGE_STEP_QUANTILE = 0.9


class Dispersion(NamedTuple):
    design_effect: float = 1.0
    """The number of rows that carry the information of one independent row.

    The lines of one invoice share a country, and a day's readings share its weather, so a burst of one value is much
    weaker evidence than its row count suggests.
    """
    median_step: float = 0.0
    """The median Kolmogorov-Smirnov distance between successive windows, minus sampling noise."""
    cell_step: float = 0.0
    """The median of the largest change in one cell's proportion between successive windows, minus sampling noise."""
    large_step: float = 0.0
    """The distance that one window in ten exceeds to both the previous window and the window a week earlier."""


def estimate_dispersion(counts: FloatArray) -> Dispersion:
    """Estimate the dispersion from `counts` of non-missing values, of shape [window, cell].

    The windows must be successive. Empty windows are skipped.
    """
    large_step = _estimate_large_step(counts)
    counts = counts[counts.any(axis=-1)]
    if len(counts) < 2:
        return Dispersion()

    # The first axis of each array below runs through the pairs of successive windows.
    row_counts = counts.sum(axis=-1, keepdims=True)
    proportion_changes = np.diff(counts / row_counts, axis=0)
    variance_factors = 1 / row_counts[1:] + 1 / row_counts[:-1]
    pooled_proportions = (counts[1:] + counts[:-1]) / (row_counts[1:] + row_counts[:-1])

    chi_square_terms = proportion_changes**2 / np.maximum(pooled_proportions, 1e-300) / variance_factors
    degrees_of_freedom = np.maximum(np.count_nonzero(pooled_proportions, axis=-1) - 1, 1)
    design_effect = _estimate_design_effect(chi_square_terms.sum(axis=-1) / degrees_of_freedom, counts)

    cdf_changes = np.cumsum(proportion_changes, axis=-1)
    ks_distances = np.abs(cdf_changes).max(axis=-1)
    ks_noise = _SAMPLING_KS_FACTOR * np.sqrt(variance_factors[:, 0])
    cell_noise = 2 * np.sqrt(pooled_proportions * variance_factors)
    excess_cell_changes = np.abs(proportion_changes) - cell_noise
    return Dispersion(
        design_effect=design_effect,
        median_step=float(np.median(ks_distances - ks_noise)),
        cell_step=float(np.median(excess_cell_changes.max(axis=-1))),
        large_step=large_step,
    )


def _estimate_design_effect(reduced_chi_squares: FloatArray, counts: FloatArray) -> float:
    """Estimate the design effect from the chi-square per degree of freedom of each pair of successive windows."""
    sorted_ratios = np.sort(reduced_chi_squares)
    row_count = counts.sum(axis=-1).sum()
    has_dominant_value = counts.sum(axis=0).max() >= tuning.DOMINANT_PROPORTION * row_count
    if has_dominant_value:
        # Beside a dominant value, such as zero rainfall, other values come in bursts that the median does not show.
        overdispersion = sorted_ratios[max(len(sorted_ratios) - 2, 0)]
    else:
        overdispersion = sorted_ratios[len(sorted_ratios) // 2]
    return float(1 + tuning.OVERDISPERSION_MARGIN * max(overdispersion - 1, 0))


def _estimate_large_step(counts: FloatArray) -> float:
    """Estimate `Dispersion.large_step`, or return 0 if fewer than seven windows can be compared."""
    if len(counts) <= DAYS_PER_WEEK:
        return 0.0
    cdfs = np.cumsum(distances.compute_proportions(counts), axis=-1)
    compared_count = len(cdfs) - DAYS_PER_WEEK
    daily_distances = np.abs(cdfs[:compared_count] - cdfs[1 : compared_count + 1]).max(axis=-1)
    weekly_distances = np.abs(cdfs[:compared_count] - cdfs[DAYS_PER_WEEK:]).max(axis=-1)
    steps = np.minimum(daily_distances, weekly_distances)
    sorted_steps = np.sort(steps[np.isfinite(steps)])
    if len(sorted_steps) < DAYS_PER_WEEK:
        return 0.0
    return float(sorted_steps[int(_LARGE_STEP_QUANTILE * (len(sorted_steps) - 1))])
