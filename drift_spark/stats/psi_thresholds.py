"""PSI thresholds for unchanged data: sampling noise, plus the excess that the calibration windows show."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from drift_spark.core.baseline import FeatureReference
from drift_spark.core.bins import BinSpec, BoolArray, FloatArray, IntArray
from drift_spark.stats import distances, tuning
from drift_spark.stats.variation import WindowVariation, compute_masked_mean, compute_nan_median, fit_window_variation

NORMALIZING_ROOT = 4
"""The fourth root of a sum of squares is approximately normal (Hawkins and Wixley, 1986)."""

# Two small-sample corrections to the chi-square bound, fitted to simulated windows of 300 rows and more.
SPARSE_BIN_DECAY = 0.7
SKEW_CORRECTION = 2.5


@dataclass(frozen=True)
class PsiThresholds:
    reference_bin_counts: IntArray
    """[segment, bin]"""
    excess_psi: FloatArray
    """[segment, phase]: the PSI that is added to the bound on sampling noise."""
    noise_alpha: FloatArray
    """[segment]"""
    epsilon: float

    def compute_threshold(
        self, row_counts: IntArray, phases: IntArray, segment_indices: IntArray | slice
    ) -> FloatArray:
        """Compute thresholds for `row_counts` of shape [window, segment], given each window's phase.

        `segment_indices` selects the reference of each column of `row_counts`.
        """
        reference_bins = self.reference_bin_counts[segment_indices]
        noise_bound = compute_psi_noise_bound(
            reference_bins, row_counts, self.noise_alpha[segment_indices], self.epsilon
        )
        return noise_bound + self.excess_psi[segment_indices].T[phases]


def find_usable_windows(calibration: FeatureReference, min_rows: int) -> BoolArray:
    """Return a [segment, window] mask of the calibration windows that are large enough to fit thresholds on.

    Half of `min_rows` is enough, since a segment near that size would otherwise lose half its windows. A segment with
    fewer than MIN_HISTORY_WINDOWS such windows has no usable window.
    """
    is_large_enough = 2 * calibration.window_row_counts >= min_rows
    has_enough_windows = is_large_enough.sum(axis=-1, keepdims=True) >= tuning.MIN_HISTORY_WINDOWS
    return np.asarray(is_large_enough & has_enough_windows)


def fit_psi_thresholds(
    calibration: FeatureReference, is_usable: BoolArray, alpha: FloatArray, epsilon: float
) -> PsiThresholds:
    """Fit thresholds to the calibration windows in the mask `is_usable`, of shape [segment, window].

    Each window is compared with the sum of the other calibration windows, so a difference between the calibration
    period and the reference does not raise the thresholds.
    """
    reference_bins = calibration.bin_spec.to_bins(calibration.cell_counts)
    noise_alpha = np.minimum(alpha, tuning.NOISE_ALPHA)
    if not is_usable.any():
        no_excess = np.zeros((len(reference_bins), calibration.phases.phase_count))
        return PsiThresholds(reference_bins, no_excess, noise_alpha, epsilon)

    window_bins = calibration.bin_spec.to_bins(calibration.window_cell_counts)
    other_bins = window_bins.sum(axis=0) - window_bins
    psi = np.ascontiguousarray(distances.compute_psi(other_bins, window_bins, epsilon).T)
    is_usable = is_usable & np.isfinite(psi)
    bin_counts = (reference_bins > 0).sum(axis=-1, keepdims=True)
    degrees_of_freedom = (bin_counts - 1).clip(min=1)
    window_row_counts = np.maximum(calibration.window_row_counts, 1)
    other_row_counts = np.maximum(other_bins.sum(axis=-1).T, 1)
    sampling_psi = degrees_of_freedom * (1 / window_row_counts + 1 / other_row_counts)

    # Windows differ in size, so each PSI is first rescaled to the median size.
    median_sampling_psi = _compute_masked_median(sampling_psi, is_usable, default=1.0)[:, None]
    median_excess = np.maximum(_compute_masked_median(psi - sampling_psi, is_usable), 0)[:, None]
    rescaled_psi = np.where(is_usable, psi, 0) * (median_sampling_psi + median_excess) / (sampling_psi + median_excess)
    root_variation = fit_window_variation(rescaled_psi ** (1 / NORMALIZING_ROOT), is_usable, calibration.phases)

    median_row_counts = _compute_masked_median(calibration.window_row_counts, is_usable)
    noise_bound = compute_psi_noise_bound(reference_bins, median_row_counts, noise_alpha, epsilon)
    fitted_excess = compute_sum_of_squares_bound(root_variation, alpha) - noise_bound[:, None]
    max_excess = _compute_max_excess(rescaled_psi, root_variation, median_sampling_psi, degrees_of_freedom, alpha)
    excess_psi = np.maximum(np.minimum(fitted_excess, max_excess), 0)
    return PsiThresholds(reference_bins, tuning.PSI_MARGIN * excess_psi, noise_alpha, epsilon)


def compute_turnover_psi(bin_spec: BinSpec, reference_bins: IntArray, epsilon: float) -> float:
    """Compute the PSI that results when all minor top categories of a long tail disappear, as ids do over time.

    Return 0 for a feature without a long tail.
    """
    if not (bin_spec.long_tail and reference_bins.any()):
        return 0.0
    proportions = distances.compute_proportions(reference_bins)[: bin_spec.top_category_count]
    is_minor = (proportions > epsilon) & (proportions < tuning.MINOR_CATEGORY_PROPORTION)
    minor_proportions = proportions[is_minor]
    return float((minor_proportions * np.log(minor_proportions / epsilon)).sum())


def compute_sum_of_squares_bound(root_variation: WindowVariation, alpha: FloatArray | float) -> FloatArray:
    """Compute the [series, phase] upper bound on a sum of squares, from the variation of its fourth root."""
    standard_deviation = np.sqrt(root_variation.variance)[:, None]
    root_bound = root_variation.phase_means + root_variation.compute_t_multiplier(alpha) * standard_deviation
    return np.asarray(root_bound**NORMALIZING_ROOT)


def compute_psi_noise_bound(
    reference_bins: IntArray, row_counts: IntArray | FloatArray, alpha: FloatArray | float, epsilon: float
) -> FloatArray:
    """Compute the PSI that `row_counts` rows from the reference distribution exceed with probability at most `alpha`.

    The chi-square bound is too low where a bin expects few rows, because PSI penalises an empty bin far more than
    chi-square does. So each bin adds that penalty, weighted by its probability of being nearly empty.
    """
    window_size = np.maximum(row_counts, 1.0)
    reference_size = np.maximum(reference_bins.sum(axis=-1), 1.0)
    reference_proportions: FloatArray = reference_bins / reference_size[..., None]
    proportions = np.maximum(reference_proportions, epsilon)
    log_ratios: FloatArray = np.log(proportions / epsilon)
    empty_bin_penalties = proportions * np.maximum(log_ratios - 1, 0)
    expected_counts = proportions / (1 / window_size + 1 / reference_size)[..., None]
    negative_log_alpha = -np.log(np.asarray(alpha))

    penalty_variances = np.exp(-SPARSE_BIN_DECAY * expected_counts) * empty_bin_penalties**2
    multiple_bin_penalty = np.sqrt(2 * negative_log_alpha * penalty_variances.sum(axis=-1))
    may_be_empty = expected_counts < negative_log_alpha[..., None]
    single_bin_penalty = (empty_bin_penalties * may_be_empty).max(axis=-1)

    bin_count = (reference_bins > 0).sum(axis=-1)
    chi_square_bound = distances.compute_psi_critical_value(window_size, reference_size, bin_count, alpha)
    skew_factor = 1 + negative_log_alpha / window_size * SKEW_CORRECTION
    return np.asarray(chi_square_bound * skew_factor + np.maximum(multiple_bin_penalty, single_bin_penalty))


def _compute_max_excess(
    rescaled_psi: FloatArray,
    root_variation: WindowVariation,
    median_sampling_psi: FloatArray,
    degrees_of_freedom: IntArray,
    alpha: FloatArray,
) -> FloatArray:
    """Compute a [segment, phase] cap on the excess PSI, since a fit to few windows can be far too high.

    The cap is the worst case, in which all variation beyond sampling noise has one degree of freedom.
    """
    inlier_mean = compute_masked_mean(rescaled_psi, root_variation.is_inlier)
    phase_psi = root_variation.phase_means**NORMALIZING_ROOT
    mean_psi = np.maximum(inlier_mean[:, None], phase_psi)
    window_counts = np.maximum(root_variation.is_inlier.sum(axis=-1, keepdims=True), 1)
    relative_error = np.sqrt(2 / (degrees_of_freedom * window_counts))
    sampling_bound = median_sampling_psi * (1 + tuning.PSI_EXCESS_Z * relative_error)
    chi_square_quantile = special.chdtri(1, alpha)[:, None]
    small_sample_correction = 1 + tuning.PSI_SAMPLE_CORRECTION / window_counts
    return np.asarray((mean_psi - sampling_bound) * chi_square_quantile * small_sample_correction)


def _compute_masked_median(values: FloatArray | IntArray, mask: BoolArray, default: float = 0.0) -> FloatArray:
    """Compute the median on the last axis of the `values` where `mask` is true, or `default` if there are none."""
    medians = compute_nan_median(np.where(mask, values, np.nan))
    return np.nan_to_num(medians, nan=default)
