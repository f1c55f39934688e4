"""Distances between arrays of counts. Cells or bins are on the last axis, and the other axes broadcast.

A distance is NaN if either side has no rows.
"""

import numpy as np
from scipy import special

from drift_spark.core.bins import BinSpec, FloatArray, IntArray

DEFAULT_EPSILON = 1e-4
MODERATE_PSI = 0.1
MAJOR_PSI = 0.25


def compute_proportions(counts: IntArray | FloatArray) -> FloatArray:
    """Divide `counts` by their sum on the last axis. The result is NaN where that sum is 0."""
    with np.errstate(invalid="ignore"):
        return np.asarray(counts / counts.sum(axis=-1, keepdims=True), dtype=float)


def compute_psi_terms(
    reference: IntArray | FloatArray, window: IntArray | FloatArray, epsilon: float = DEFAULT_EPSILON
) -> FloatArray:
    """Compute each bin's (actual - expected) * ln(actual / expected), with proportions clipped below at `epsilon`."""
    expected = np.maximum(compute_proportions(reference), epsilon)
    actual = np.maximum(compute_proportions(window), epsilon)
    return np.asarray((actual - expected) * np.log(actual / expected))


def compute_psi(
    reference: IntArray | FloatArray, window: IntArray | FloatArray, epsilon: float = DEFAULT_EPSILON
) -> FloatArray:
    """Compute the population stability index, with proportions clipped below at `epsilon`."""
    return np.asarray(compute_psi_terms(reference, window, epsilon).sum(axis=-1))


def compute_psi_critical_value(
    first_row_count: FloatArray | float,
    second_row_count: FloatArray | float,
    bin_count: IntArray | int,
    alpha: FloatArray | float,
) -> FloatArray:
    """Compute the PSI that two samples from one distribution exceed with probability `alpha`.

    This is (1/n + 1/m) times a chi-square quantile, for samples of n and m rows (Yurdakul and Naranjo).
    """
    degrees_of_freedom = np.maximum(bin_count - 1, 1)
    chi_square_quantile = special.chdtri(degrees_of_freedom, alpha)
    return np.asarray((1 / first_row_count + 1 / second_row_count) * chi_square_quantile)


def compute_js_distance(reference: IntArray | FloatArray, window: IntArray | FloatArray) -> FloatArray:
    """Compute the Jensen-Shannon distance in base 2: 0 for equal distributions, 1 for disjoint ones."""
    reference_proportions = compute_proportions(reference)
    window_proportions = compute_proportions(window)
    mixture = (reference_proportions + window_proportions) / 2
    terms = special.rel_entr(reference_proportions, mixture) + special.rel_entr(window_proportions, mixture)
    divergence_in_nats = terms.sum(axis=-1) / 2
    divergence_in_bits = np.clip(divergence_in_nats / np.log(2), 0, 1)
    return np.asarray(np.sqrt(divergence_in_bits))


def compute_chi_square_p_value(reference: IntArray, window: IntArray) -> FloatArray:
    """Compute the p-value of Pearson's chi-square test of homogeneity, over the non-empty bins."""
    reference_row_count = reference.sum(axis=-1, dtype=float)
    window_row_count = window.sum(axis=-1, dtype=float)
    pooled_counts = reference + window
    differences = compute_proportions(reference) - compute_proportions(window)
    terms = differences**2 / np.maximum(pooled_counts, 1)
    statistic = reference_row_count * window_row_count * terms.sum(axis=-1)
    degrees_of_freedom = np.maximum((pooled_counts > 0).sum(axis=-1) - 1, 1)
    return np.asarray(special.chdtrc(degrees_of_freedom, statistic))


def compute_ks_distance(reference_cells: IntArray, window_cells: IntArray) -> FloatArray:
    """Compute the Kolmogorov-Smirnov distance between the non-missing values, evaluated at the cuts."""
    cdf_gaps = _compute_cdf_gaps(reference_cells, window_cells)
    return np.asarray(cdf_gaps.max(axis=-1))


def compute_wasserstein_distance(bin_spec: BinSpec, reference_cells: IntArray, window_cells: IntArray) -> FloatArray:
    """Compute the area between the two CDFs, in the feature's unit, within the reference's range.

    The result is NaN if the window has values outside that range, and the range either is a single value or contains
    none of the window's values. The cells then carry no information about the distance.
    """
    cdf_gaps = _compute_cdf_gaps(reference_cells, window_cells)
    if not bin_spec.cuts:
        return np.full(cdf_gaps.shape[:-1], np.nan)

    in_range_count = window_cells[..., 1:-2].sum(axis=-1)
    out_of_range_count = window_cells[..., 0] + window_cells[..., -2]
    is_single_value = bin_spec.cut_values[0] == bin_spec.cut_values[-1]
    is_undefined = (out_of_range_count > 0) & ((in_range_count == 0) | is_single_value)

    mean_gaps = (cdf_gaps[..., :-2] + cdf_gaps[..., 1:-1]) / 2
    area = mean_gaps @ np.diff(bin_spec.cut_values)
    return np.asarray(np.where(is_undefined, np.nan, area))


def _compute_cdf_gaps(reference_cells: IntArray, window_cells: IntArray) -> FloatArray:
    """Compute the absolute difference of the CDFs at the upper end of each cell, excluding the missing-value cell."""
    differences = compute_proportions(window_cells[..., :-1]) - compute_proportions(reference_cells[..., :-1])
    return np.asarray(np.abs(np.cumsum(differences, axis=-1)))


def compute_bernoulli_divergence(rate: FloatArray | float, expected_rate: FloatArray | float) -> FloatArray:
    """Compute the Kullback-Leibler divergence of Bernoulli(`rate`) from Bernoulli(`expected_rate`), elementwise."""
    return np.asarray(special.rel_entr(rate, expected_rate) + special.rel_entr(1 - rate, 1 - expected_rate))
