"""The variation of a statistic between calibration windows, and the outliers among them.

Each row of an array is an independent series, with the calibration windows on the last axis.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from drift_spark.core.baseline import SeasonalPhases
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.stats import tuning

MAD_TO_SD = 1.4826
"""The standard deviation of a normal distribution, divided by its median absolute deviation."""
MAX_SEPARATED_FRACTION = 0.25
"""The largest fraction of a series' windows that `select_outliers` selects. A more frequent state counts as normal.

Windows without a value count, but the outliers must also be a minority of the others.
"""
MIN_SEPARATION_RATIO = 2.0
"""Each outlier deviates this many times as far as any inlier. The values of a heavy tail are not separated so."""
SAMPLING_Z = 5.0
"""A deviation within this many standard errors is sampling noise."""
_VARIANCE_EPSILON = 1e-18


@dataclass(frozen=True)
class WindowVariation:
    phase_means: FloatArray
    """[series, phase]"""
    window_counts: FloatArray
    """[series, phase]: the number of windows in each mean, at least 1."""
    variance: FloatArray
    """[series]: the variance around `phase_means`, including sampling variance."""
    degrees_of_freedom: FloatArray
    """[series]"""
    is_inlier: BoolArray
    """[series, window]: whether the window is usable and not an outlier."""

    def compute_t_multiplier(self, alpha: FloatArray | float) -> FloatArray:
        """Compute the [series, phase] standard deviations that a new window exceeds with probability `alpha`."""
        t_quantile = -special.stdtrit(self.degrees_of_freedom + tuning.PRIOR_DEGREES_OF_FREEDOM, alpha)
        return np.asarray(t_quantile[:, None] * np.sqrt(1 + 1 / self.window_counts))

    def compute_excess_variance(self, sampling_variances: FloatArray) -> FloatArray:
        """Compute each series' variance beyond `sampling_variances`, which have shape [series, window]."""
        return np.maximum(self.variance - compute_masked_mean(sampling_variances, self.is_inlier), 0)


def fit_window_variation(
    values: FloatArray, is_usable: BoolArray, phases: SeasonalPhases, sampling_variances: FloatArray | float = 0.0
) -> WindowVariation:
    """Fit each series without its outliers, with one mean per phase if the phases differ significantly.

    `sampling_variances` prevent a small window from being classified as an outlier.
    """
    pooled_inliers = find_inliers(values, is_usable, phases.single_phase, sampling_variances)
    pooled_fit = _fit_phase_means(values, pooled_inliers, phases.single_phase)
    if phases.phase_count == 1:
        return pooled_fit

    seasonal_inliers = find_inliers(values, is_usable, phases, sampling_variances)
    seasonal_fit = _fit_phase_means(values, seasonal_inliers, phases)
    null_fit = _fit_phase_means(values, seasonal_inliers, phases.single_phase)
    is_seasonal = _has_phase_effect(seasonal_fit, null_fit)
    uses_phase_mean = is_seasonal[:, None] & (_count_by_phase(seasonal_inliers, phases) > 0)
    return WindowVariation(
        phase_means=np.where(uses_phase_mean, seasonal_fit.phase_means, pooled_fit.phase_means),
        window_counts=np.where(uses_phase_mean, seasonal_fit.window_counts, pooled_fit.window_counts),
        variance=np.where(is_seasonal, seasonal_fit.variance, pooled_fit.variance),
        degrees_of_freedom=np.where(is_seasonal, seasonal_fit.degrees_of_freedom, pooled_fit.degrees_of_freedom),
        is_inlier=np.where(is_seasonal[:, None], seasonal_inliers, pooled_inliers),
    )


def find_inliers(
    values: FloatArray, is_usable: BoolArray, phases: SeasonalPhases, sampling_variances: FloatArray | float = 0.0
) -> BoolArray:
    """Return the mask `is_usable` without the windows that lie far from the median of their phase.

    At most `get_max_outlier_count` windows of a series are removed, the farthest first.
    """
    usable_values = np.where(is_usable, values, np.nan)
    phase_medians = compute_nan_median(phases.group_by_phase(usable_values, np.nan))
    deviations = values - phase_medians[:, phases.phase_by_window]
    absolute_deviations = np.where(is_usable, np.abs(deviations), np.nan)

    # The middle window of a phase is its own median, which would understate the spread.
    window_counts = is_usable.sum(axis=-1)
    reduced_counts = window_counts - phases.phase_count / 2
    effective_counts = np.maximum(reduced_counts, 1)
    spread = MAD_TO_SD * compute_nan_median(absolute_deviations) * window_counts / effective_counts
    robust_variances = spread[:, None] ** 2
    variances = np.maximum(robust_variances, sampling_variances)
    standard_deviations = np.sqrt(variances + _VARIANCE_EPSILON)
    z_scores = np.nan_to_num(absolute_deviations / standard_deviations)

    outlier_z = tuning.OUTLIER_Z * (1 + tuning.OUTLIER_SAMPLE_CORRECTION / np.maximum(window_counts, 1))
    farthest_first = np.argsort(-z_scores, axis=-1, kind="stable")
    ranks = np.argsort(farthest_first, axis=-1)
    max_outlier_counts = get_max_outlier_count(window_counts)
    is_outlier = (z_scores > outlier_z[:, None]) & (ranks < max_outlier_counts[:, None])
    return np.asarray(is_usable & ~is_outlier)


def compute_phase_medians(values: FloatArray, phases: SeasonalPhases) -> FloatArray:
    """Return, for each window, the median of its phase. A window that is alone in its phase is its own median.

    Of two middle values, the one nearer to the series' median is used, so that a phase deviates only if most of its
    windows do. For the same reason, the series' median is used where one of several windows has a value.
    """
    sorted_values = np.sort(phases.group_by_phase(values, np.nan), axis=-1)  # NaNs sort last.
    member_counts: IntArray = np.isfinite(sorted_values).sum(axis=-1, keepdims=True)
    lower_medians = np.take_along_axis(sorted_values, np.maximum(member_counts - 1, 0) // 2, axis=-1)[..., 0]
    upper_medians = np.take_along_axis(sorted_values, member_counts // 2, axis=-1)[..., 0]
    series_medians = compute_nan_median(values)[:, None]
    phase_medians = np.clip(series_medians, lower_medians, upper_medians)
    has_several_windows = np.bincount(phases.phase_by_window, minlength=phases.phase_count) > 1
    phase_medians = np.where(has_several_windows & (member_counts[..., 0] == 1), series_medians, phase_medians)
    return np.asarray(phase_medians[:, phases.phase_by_window])


def find_severe_distances(distances: FloatArray, min_distance: float) -> BoolArray:
    """Return whether each of `distances` reaches `min_distance` and the cut-off for the spread of the smaller ones."""
    # A window that is its phase's median has a distance of 0, which would understate the spread.
    is_ordinary = (distances > 0) & (distances < min_distance)
    spread = MAD_TO_SD * compute_nan_median(np.where(is_ordinary, distances, np.nan))
    spread_bounds = tuning.OUTLIER_Z * spread
    bounds = np.fmax(spread_bounds, min_distance)
    return np.asarray(distances >= bounds[:, None])


def select_outliers(
    distances: FloatArray, standard_errors: FloatArray, min_distance: float, is_severe: BoolArray | bool = False
) -> BoolArray:
    """Select the windows whose `distances` reach `min_distance`, in the largest set that is separated from the rest.

    A distance is a window's absolute deviation from its expected value. One that its standard error explains is
    limited, so that a small window neither is an outlier nor hides one. One with `is_severe` need not be separated.
    """
    is_significant = distances > SAMPLING_Z * standard_errors
    capped_distances = np.minimum(distances, min_distance / MIN_SEPARATION_RATIO)
    limited_distances = np.where(is_significant, distances, capped_distances)
    descending = np.sort(np.nan_to_num(limited_distances), axis=-1)[:, ::-1]
    next_distances = np.pad(descending[:, 1:], ((0, 0), (0, 1)))
    outlier_counts = np.arange(1, distances.shape[-1] + 1)
    observed_counts = np.isfinite(distances).sum(axis=-1, keepdims=True)
    max_minority_counts = (observed_counts - 1) // 2
    max_outlier_counts = np.minimum(MAX_SEPARATED_FRACTION * distances.shape[-1], max_minority_counts)

    is_boundary = descending >= MIN_SEPARATION_RATIO * next_distances
    is_boundary &= outlier_counts <= max_outlier_counts
    smallest_outliers = np.where(is_boundary, descending, np.inf).min(axis=-1, keepdims=True)
    is_candidate = is_significant & (distances >= min_distance)
    is_separated = is_candidate & (distances >= smallest_outliers)
    is_outlier = is_separated | (is_candidate & is_severe)
    return np.where(is_outlier.sum(axis=-1, keepdims=True) <= max_outlier_counts, is_outlier, is_separated)


def get_max_outlier_count(window_counts: IntArray) -> IntArray:
    """Return how many windows may be outliers: MAX_OUTLIER_FRACTION of them, but at least 1 of 5 and 2 of 7."""
    proportional_counts = (window_counts * tuning.MAX_OUTLIER_FRACTION).astype(np.int64)
    minimum_counts = (window_counts >= 5).astype(np.int64)
    minimum_counts = np.where(window_counts >= 7, 2, minimum_counts)
    return np.maximum(proportional_counts, minimum_counts)


def compute_nan_median(values: FloatArray) -> FloatArray:
    """Compute the median on the last axis, ignoring NaNs. This is several times faster than `np.nanmedian`."""
    sorted_values = np.sort(values, axis=-1).reshape(-1, values.shape[-1])  # NaNs sort last.
    last_indices = values.shape[-1] - 1 - np.isnan(sorted_values).sum(axis=-1)
    row_indices = np.arange(len(sorted_values))
    lower_indices = last_indices // 2  # It is -1 in a row of NaNs, where any index gives NaN.
    medians = (sorted_values[row_indices, lower_indices] + sorted_values[row_indices, last_indices - lower_indices]) / 2
    return np.asarray(medians.reshape(values.shape[:-1]))


def compute_masked_mean(values: FloatArray, mask: BoolArray) -> FloatArray:
    """Compute the mean on the last axis of the `values` where `mask` is true, or 0 if there are none."""
    sums = np.where(mask, values, 0).sum(axis=-1)
    return np.asarray(sums / np.maximum(mask.sum(axis=-1), 1))


def _count_by_phase(mask: BoolArray, phases: SeasonalPhases) -> FloatArray:
    """Count the windows in `mask`, with a result of shape [series, phase]."""
    return np.asarray(phases.group_by_phase(mask.astype(float), 0).sum(axis=-1))


def _fit_phase_means(values: FloatArray, is_inlier: BoolArray, phases: SeasonalPhases) -> WindowVariation:
    """Compute the mean of each phase's inliers, and their pooled variance around those means."""
    inlier_counts = _count_by_phase(is_inlier, phases)
    window_counts = np.maximum(inlier_counts, 1)
    inlier_values: FloatArray = np.where(is_inlier, values, 0)
    phase_means = phases.group_by_phase(inlier_values, 0).sum(axis=-1) / window_counts

    deviations: FloatArray = values - phase_means[:, phases.phase_by_window]
    inlier_deviations: FloatArray = np.where(is_inlier, deviations, 0)
    sum_of_squares = (inlier_deviations**2).sum(axis=-1)
    degrees_of_freedom = np.maximum(inlier_counts - 1, 0).sum(axis=-1)
    variance = sum_of_squares / np.maximum(degrees_of_freedom, 1)
    return WindowVariation(phase_means, window_counts, variance, degrees_of_freedom, is_inlier)


def _has_phase_effect(seasonal_fit: WindowVariation, null_fit: WindowVariation) -> BoolArray:
    """Test by one-way analysis of variance whether the phase means of each series differ."""
    within_degrees_of_freedom = seasonal_fit.degrees_of_freedom
    between_degrees_of_freedom = np.maximum(null_fit.degrees_of_freedom - within_degrees_of_freedom, 1)
    total_squares = null_fit.variance * null_fit.degrees_of_freedom
    within_squares = seasonal_fit.variance * within_degrees_of_freedom
    between_variance = np.maximum(total_squares - within_squares, 0) / between_degrees_of_freedom
    f_statistic = between_variance / (seasonal_fit.variance + _VARIANCE_EPSILON)
    p_value = special.fdtrc(between_degrees_of_freedom, np.maximum(within_degrees_of_freedom, 1), f_statistic)
    has_enough_windows = within_degrees_of_freedom >= tuning.MIN_HISTORY_WINDOWS
    return np.asarray((p_value < tuning.SEASONALITY_P_VALUE) & has_enough_windows)
