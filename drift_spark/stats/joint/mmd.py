"""Maximum mean discrepancy (MMD) under a Gaussian kernel, by random Fourier features, with a permutation test."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from drift_spark.core.bins import FloatArray

PointArray = NDArray[np.float32]

FREQUENCY_COUNT = 256
PERMUTATION_COUNT = 199


class MmdResult(NamedTuple):
    value: float
    """The unbiased estimate of the squared MMD, which can be negative."""
    p_value: float
    null_error: float
    """The standard deviation of `value` under permutation."""
    null_skew: float
    """The skewness of `value` under permutation."""


def compute_null_quantile(null_error: float, null_skew: float, alpha: float) -> float:
    """Compute the value that permutations exceed with probability `alpha`, from a moment-matched gamma distribution."""
    shape = 4 / max(null_skew, 0.5) ** 2  # The true skew is always positive, and few permutations understate it.
    return float(null_error * (special.gammainccinv(shape, alpha) - shape) / np.sqrt(shape))


def sample_frequencies(reference: PointArray, rng: np.random.Generator) -> PointArray:
    """Draw [dimension, frequency] random frequencies for `reference` points of shape [row, dimension].

    The kernel's squared bandwidth is the reference's total variance (half the mean squared distance), at least 1.
    """
    total_variance = float(reference.var(axis=0).sum())
    bandwidth = np.sqrt(max(total_variance, 1.0))
    standard_frequencies = rng.standard_normal((reference.shape[1], FREQUENCY_COUNT))
    return np.asarray(standard_frequencies / bandwidth, dtype=np.float32)


def compute_fourier_features(points: PointArray, frequencies: PointArray) -> PointArray:
    """Map each row of `points` to a unit vector, such that dot products approximate the kernel."""
    angles = points @ frequencies
    features = np.hstack([np.cos(angles), np.sin(angles)])
    return np.asarray(features / FREQUENCY_COUNT**0.5, dtype=np.float32)


def run_mmd_test(reference: PointArray, window: PointArray, rng: np.random.Generator) -> MmdResult:
    """Run the permutation test on two results of `compute_fourier_features`."""
    assignments = _draw_assignments(len(reference), len(window), rng)
    statistics = _compute_squared_mmd(reference, window, assignments)
    observed_statistic = statistics[0]
    null_deviations = statistics[1:] - statistics[1:].mean()
    null_error = float(null_deviations.std())
    null_skew = float((null_deviations**3).mean() / null_error**3) if null_error else 0.0
    p_value = float((statistics >= observed_statistic).mean())
    return MmdResult(float(observed_statistic), p_value, null_error, null_skew)


def _draw_assignments(reference_count: int, window_count: int, rng: np.random.Generator) -> PointArray:
    """Return [permutation, row] indicators of the rows assigned to the window. The first is the observed assignment."""
    row_count = reference_count + window_count
    assignments = np.zeros((PERMUTATION_COUNT + 1, row_count), dtype=np.float32)
    assignments[0, reference_count:] = 1
    for assignment in assignments[1:]:
        assignment[rng.choice(row_count, window_count, replace=False, shuffle=False)] = 1
    return assignments


def _compute_squared_mmd(reference: PointArray, window: PointArray, assignments: PointArray) -> FloatArray:
    """Compute the unbiased estimate of the squared MMD for each row of `assignments`, to nine decimals."""
    reference_count = len(reference)
    window_count = len(window)
    pooled = np.vstack([reference, window])
    pooled -= pooled.mean(axis=0)  # The statistic is shift-invariant, and sums of centred values keep their precision.

    window_sums = (assignments @ pooled).astype(float)
    reference_sums = pooled.sum(axis=0, dtype=float) - window_sums
    squared_norms = np.einsum("ij,ij->i", pooled, pooled)
    window_diagonal = (assignments @ squared_norms).astype(float)
    reference_diagonal = squared_norms.sum(dtype=float) - window_diagonal

    window_kernel_sums = (window_sums**2).sum(axis=1) - window_diagonal
    reference_kernel_sums = (reference_sums**2).sum(axis=1) - reference_diagonal
    cross_kernel_sums = (window_sums * reference_sums).sum(axis=1)
    window_term = window_kernel_sums / (window_count * (window_count - 1))
    reference_term = reference_kernel_sums / (reference_count * (reference_count - 1))
    cross_term = 2 * cross_kernel_sums / (reference_count * window_count)
    return np.asarray((window_term + reference_term - cross_term).round(9))
