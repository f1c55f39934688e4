"""Forecasts of a statistic from its comparison windows, with trend, seasonality and the size of past errors.

Each series is decomposed by medians, as in Tukey's median polish, so that a step or an outlier has little effect.
The first axis of each array runs through independent series. NaN marks an excluded window.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import DAYS_PER_WEEK, ComparisonWindows
from drift_spark.stats.variation import MAD_TO_SD, compute_masked_mean, compute_nan_median, get_max_outlier_count

_MAX_ABSENT_DAYS = 2
"""With more days absent, working days may be a minority of a week."""
MEDIAN_VARIANCE_RATIO = np.pi / 2
"""The variance of the median of normal values, divided by the variance of their mean."""
MAX_ARCSINE_TOLERANCE = np.pi / 4
"""The cap on a proportion's tolerance: a change from 0 to 50%. Lower pages for bursts, such as a day of rain."""


@dataclass(frozen=True)
class Forecast:
    """The forecast for one window. Each array has shape [series], unless stated otherwise."""

    level: FloatArray
    """The forecast without seasonality. NaN if no window is eligible to set it."""
    seasonal_effect: FloatArray
    """The additive effect of the window's weekday and day of the month."""
    lower_bound: FloatArray
    upper_bound: FloatArray
    """The range of the plausible forecasts, which contains `expected`."""
    variance: FloatArray
    """The variance of the forecast errors, minus sampling variance."""
    level_noise: FloatArray
    """The sampling variance of `level`."""
    window_count: IntArray
    past_errors: FloatArray
    """[series, comparison window]"""
    tolerance_cap: FloatArray
    """The largest tolerance that past errors can justify. A minority of the windows cannot raise it."""
    robust_spread: FloatArray
    """The standard deviation that the median absolute error implies, including sampling noise."""
    adjusted_values: FloatArray
    """[series, comparison window]: the values without their weekday effects, newest first."""

    @property
    def expected(self) -> FloatArray:
        return self.level + self.seasonal_effect

    def compute_error(self, value: FloatArray) -> FloatArray:
        """Compute the signed distance of `value` from the range of plausible forecasts. NaN if there is no level."""
        error = value - np.clip(value, self.lower_bound, self.upper_bound)
        return np.asarray(np.where(np.isnan(self.level), np.nan, error))

    def compute_tolerances(
        self, is_increase: BoolArray, sampling_variance: FloatArray, alpha: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the errors from which a value with `sampling_variance` is a break, and a critical break.

        Only sampling noise can raise the tolerance above `tolerance_cap`, and the critical tolerance above
        CRITICAL_MARGIN times that cap. The latter is infinite with fewer than MIN_CALIBRATED_WINDOWS windows.
        """
        history_degrees_of_freedom = np.maximum(self.window_count - 1 + tuning.PRIOR_DEGREES_OF_FREEDOM, 1)
        degrees_of_freedom = 1 / (1 / history_degrees_of_freedom + 1 / tuning.TAIL_DEGREES_OF_FREEDOM)
        t_quantile = special.stdtrit(degrees_of_freedom, alpha)
        sampling_term = compute_noise_z(alpha) ** 2 * (sampling_variance + self.level_noise)
        tolerance = np.sqrt(sampling_term + t_quantile**2 * self.variance)

        # An error that has occurred several times is not a break, however unlikely it is under a normal distribution.
        directed_errors = np.where(is_increase[:, None], self.past_errors, -self.past_errors)
        is_within_cap = directed_errors <= self.tolerance_cap[:, None]
        sorted_errors = np.sort(np.where(is_within_cap, directed_errors, 0), axis=-1)
        third_largest_error = sorted_errors[:, -3]
        second_largest_error = sorted_errors[:, -2]
        tolerance = np.maximum(tolerance, tuning.PAST_ERROR_MARGIN * third_largest_error)
        critical_tolerance = np.maximum(
            tuning.CRITICAL_MARGIN * tolerance, tuning.PAST_ERROR_MARGIN * second_largest_error
        )
        cap: FloatArray = np.maximum(self.tolerance_cap, np.sqrt(sampling_term))
        tolerance = np.minimum(tolerance, cap)
        critical_cap = tuning.CRITICAL_MARGIN * cap
        critical_tolerance = np.minimum(critical_tolerance, critical_cap)
        is_calibrated = self.window_count >= tuning.MIN_CALIBRATED_WINDOWS
        return tolerance, np.where(is_calibrated, critical_tolerance, np.inf)


class _Backtest(NamedTuple):
    """The past errors of the better of two forecasts: the previous week's median, or the previous window."""

    is_random_walk: BoolArray
    """[series]: whether the previous window is the better forecast."""
    errors: FloatArray
    """[series, comparison window]"""
    variance: FloatArray
    """[series]: the variance of `errors`, including sampling variance."""
    mean_sampling_variance: FloatArray
    """[series]: the mean over the windows that are not outliers."""
    robust_spread: FloatArray
    """[series]"""
    tolerance_cap: FloatArray
    """[series]"""


class _ErrorSpread(NamedTuple):
    variance: FloatArray
    """[forecast, series]: the mean square of the inliers."""
    is_inlier: BoolArray
    """[forecast, series, comparison window]"""
    robust_spread: FloatArray
    """[forecast, series]"""
    tolerance_cap: FloatArray
    """[forecast, series]"""


def compute_forecast(
    values: FloatArray,
    sampling_variances: FloatArray,
    is_current: BoolArray,
    comparison_windows: ComparisonWindows,
    monthly_dips: BoolArray | bool,
    reference: FloatArray | float = np.nan,
    max_tolerance: float = MAX_ARCSINE_TOLERANCE,
) -> Forecast:
    """Forecast the next value from `values` and `sampling_variances`, both of shape [series, comparison window].

    Only the windows where `is_current` is true set the level. If the same day of the month deviated in one earlier
    month, a repetition is plausible: always upward, and with `monthly_dips` also downward. If it deviated in two
    months, the deviation is expected. A return to the `reference` level is always plausible.

    The tolerance is capped at `max_tolerance`, unless the median error is so large that such errors are not outliers.
    """
    series_count = len(values)
    values_by_week = values.reshape(series_count, *comparison_windows.indices.shape)
    weekday_effects, is_weekday_known = _estimate_weekday_effects(
        values_by_week, sampling_variances, comparison_windows
    )
    adjusted_by_week = values_by_week - weekday_effects[:, None]
    adjusted_values = adjusted_by_week.reshape(series_count, -1)
    is_observed = np.isfinite(adjusted_values)
    week_levels = compute_nan_median(adjusted_by_week)
    previous_week_levels = _get_previous_week_levels(week_levels, comparison_windows.has_previous_week)
    backtest = _run_backtest(adjusted_by_week, previous_week_levels, sampling_variances, weekday_effects, max_tolerance)

    is_eligible = is_observed & is_current
    recency_ranks = np.cumsum(is_eligible, axis=-1)
    is_level_window = is_eligible & (recency_ranks <= tuning.LEVEL_WINDOWS)
    level = compute_nan_median(np.where(is_level_window, adjusted_values, np.nan))
    latest_value = _get_latest_value(adjusted_values, sampling_variances, is_eligible)

    deviations = adjusted_by_week - week_levels[..., None]
    same_day_deviations = deviations[:, comparison_windows.is_same_day_of_month]
    recurring_monthly_effect, single_monthly_effect = _estimate_monthly_effects(same_day_deviations, backtest.variance)
    seasonal_effect = weekday_effects[:, -1] + recurring_monthly_effect

    # The level describes the middle of the last week, so the trend is extrapolated from there.
    trend = (week_levels[:, 0] - previous_week_levels[:, 0]) * (DAYS_PER_WEEK + 1) / 2 / DAYS_PER_WEEK
    has_outdated_windows = (is_observed & ~is_current).any(axis=-1)
    same_weekday_values = values_by_week[..., -1]
    same_weekday_value = _get_first_value(same_weekday_values, np.isfinite(same_weekday_values))
    allows_monthly_effect = (single_monthly_effect > 0) | monthly_dips
    plausible_forecasts = [
        np.where(backtest.is_random_walk & ~has_outdated_windows, level + trend + seasonal_effect, np.nan),
        level + seasonal_effect,
        reference + seasonal_effect,
        np.where(backtest.is_random_walk | has_outdated_windows, latest_value + seasonal_effect, np.nan),
        np.where(is_weekday_known, np.nan, same_weekday_value),
        np.where(allows_monthly_effect, level + seasonal_effect + single_monthly_effect, np.nan),
    ]
    return Forecast(
        level=level,
        seasonal_effect=seasonal_effect,
        lower_bound=np.fmin.reduce(plausible_forecasts),
        upper_bound=np.fmax.reduce(plausible_forecasts),
        variance=np.maximum(backtest.variance - backtest.mean_sampling_variance, 0),
        level_noise=backtest.mean_sampling_variance / np.maximum(is_level_window.sum(axis=-1), 1),
        window_count=is_observed.sum(axis=-1),
        past_errors=backtest.errors,
        tolerance_cap=backtest.tolerance_cap,
        robust_spread=backtest.robust_spread,
        adjusted_values=adjusted_values,
    )


def compute_recent_median(values: FloatArray, window_count: int) -> FloatArray:
    """Compute the median of each series' first `window_count` values that are not NaN."""
    is_recent = np.cumsum(np.isfinite(values), axis=-1) <= window_count
    return compute_nan_median(np.where(is_recent, values, np.nan))


def compute_noise_z(alpha: FloatArray | float) -> FloatArray:
    """Compute the one-sided z-score that rules out sampling noise, at `alpha` or NOISE_ALPHA, whichever is lower."""
    return np.asarray(-special.ndtri(np.minimum(alpha, tuning.NOISE_ALPHA)))


def _get_latest_value(values: FloatArray, sampling_variances: FloatArray, is_eligible: BoolArray) -> FloatArray:
    """Return each series' newest eligible value, skipping the windows that are far smaller than the others."""
    typical_variances = compute_nan_median(np.where(is_eligible, sampling_variances, np.nan))
    is_large_enough = sampling_variances * tuning.SMALL_WINDOW_FRACTION <= typical_variances[:, None]
    return _get_first_value(values, is_eligible & is_large_enough)


def _get_first_value(values: FloatArray, is_eligible: BoolArray) -> FloatArray:
    """Return the first eligible value of each series, or NaN if it has none."""
    eligible_values = np.where(is_eligible, values, np.nan)
    return np.asarray(eligible_values[np.arange(len(values)), is_eligible.argmax(axis=-1)])


def _run_backtest(
    adjusted_by_week: FloatArray,
    previous_week_levels: FloatArray,
    sampling_variances: FloatArray,
    weekday_effects: FloatArray,
    max_tolerance: float,
) -> _Backtest:
    """Evaluate both forecasts on `adjusted_by_week`: [series, week, day], with `weekday_effects` subtracted."""
    series_count = len(adjusted_by_week)
    adjusted_values = adjusted_by_week.reshape(series_count, -1)

    overall_levels = compute_nan_median(adjusted_values)
    level_forecasts = np.where(np.isnan(previous_week_levels), overall_levels[:, None], previous_week_levels)
    level_errors = (adjusted_by_week - level_forecasts[..., None]).reshape(series_count, -1)
    step_errors = adjusted_values - _shift_to_previous(adjusted_values)

    # The first axis runs through the two forecasts, which are evaluated in one call.
    errors = np.array([level_errors, step_errors])
    spread = _estimate_error_spread(errors, np.array([sampling_variances, 2 * sampling_variances]), max_tolerance)
    level_variance, step_variance = spread.variance
    step_count = np.isfinite(step_errors).sum(axis=-1)
    is_random_walk = (step_variance < level_variance) & (step_count >= tuning.MIN_HISTORY_WINDOWS)
    better = (is_random_walk.astype(np.intp), np.arange(series_count))

    # Each weekday effect was fitted to these same windows, and takes one degree of freedom.
    window_count = np.isfinite(adjusted_values).sum(axis=-1)
    fitted_fraction = (weekday_effects != 0).sum(axis=-1) / np.maximum(window_count, 1)
    return _Backtest(
        is_random_walk=is_random_walk,
        errors=errors[better],
        variance=spread.variance[better] / (1 - fitted_fraction),
        mean_sampling_variance=compute_masked_mean(sampling_variances, spread.is_inlier[0]),
        robust_spread=spread.robust_spread[better],
        tolerance_cap=spread.tolerance_cap[better],
    )


def _get_previous_week_levels(week_levels: FloatArray, has_previous_week: BoolArray) -> FloatArray:
    """Return the level of the week before each of `week_levels`, of shape [series, week], or NaN if there is none."""
    return np.where(has_previous_week, _shift_to_previous(week_levels), np.nan)


def _shift_to_previous(values: FloatArray) -> FloatArray:
    """Replace each of `values`, [series, period] with the newest first, by that of the period before it, or NaN."""
    previous_values = np.empty(values.shape)
    previous_values[:, :-1] = values[:, 1:]
    previous_values[:, -1] = np.nan
    return previous_values


def _estimate_weekday_effects(
    values_by_week: FloatArray, sampling_variances: FloatArray, comparison_windows: ComparisonWindows
) -> tuple[FloatArray, BoolArray]:
    """Estimate each weekday's additive effect, of shape [series, day]. An insignificant effect is 0.

    Also return, for each series, whether the evaluated window's weekday was observed at least twice.
    """
    series_count = len(values_by_week)
    if not comparison_windows.is_seasonal:
        return np.zeros((series_count, 1)), np.ones(series_count, dtype=bool)

    deviations = _remove_trend(_drop_sparse_weeks(values_by_week), comparison_windows.has_previous_week)
    week_counts = np.isfinite(deviations).sum(axis=1)
    is_repeated = week_counts > 1

    # Of two middle values, use the one nearer to zero, so that one outlier in two weeks is not a pattern.
    sorted_deviations = np.sort(deviations, axis=1)
    series_indices = np.arange(series_count)[:, None]
    day_indices = np.arange(DAYS_PER_WEEK)
    lower_medians = sorted_deviations[series_indices, (week_counts - 1) // 2, day_indices]
    upper_medians = sorted_deviations[series_indices, week_counts // 2, day_indices]
    effects = _get_nearest_to_zero(lower_medians, upper_medians)

    residuals = deviations - effects[:, None]
    absolute_residuals = np.abs(residuals)
    repeated_residuals = np.where(is_repeated[:, None], absolute_residuals, np.nan)
    median_residual = compute_nan_median(repeated_residuals.reshape(series_count, -1))
    # Each median takes a degree of freedom, which shrinks the residuals.
    small_sample_correction = 1 + 1.5 / np.maximum(week_counts - 1, 1)
    spread = MAD_TO_SD * median_residual[:, None] * small_sample_correction
    is_observed = np.isfinite(values_by_week).reshape(sampling_variances.shape)
    sampling_spread = np.sqrt(compute_masked_mean(sampling_variances, is_observed))
    spread = np.fmax(spread, sampling_spread[:, None])

    median_error_factor = np.sqrt(MEDIAN_VARIANCE_RATIO / np.maximum(week_counts, 1))
    min_effect = tuning.SEASONAL_EFFECT_Z * spread * median_error_factor
    is_significant = is_repeated & (np.abs(effects) > min_effect)
    return np.where(is_significant, effects, 0), is_repeated[:, -1]


def _drop_sparse_weeks(values_by_week: FloatArray) -> FloatArray:
    """Set to NaN the weeks that lack over two of the fullest week's days, in each series with two other weeks.

    The median of such a week may be a weekend day, which would distort its slope and all its deviations.
    """
    day_counts = np.isfinite(values_by_week).sum(axis=-1)
    is_full = day_counts >= day_counts.max(axis=-1, keepdims=True) - _MAX_ABSENT_DAYS
    is_kept = is_full | (is_full.sum(axis=-1, keepdims=True) < 2)
    return np.where(is_kept[..., None], values_by_week, np.nan)


def _remove_trend(values_by_week: FloatArray, has_previous_week: BoolArray) -> FloatArray:
    """Subtract each week's slope and median, since a trend would otherwise appear as a weekly pattern.

    A week's slope is the smaller of the slopes to its two adjacent weeks, so a step change has no slope.
    """
    week_levels = compute_nan_median(values_by_week)
    change_from_previous = week_levels - _get_previous_week_levels(week_levels, has_previous_week)
    change_to_next = _shift_to_previous(change_from_previous[:, ::-1])[:, ::-1]
    lower_change = np.fmin(change_from_previous, change_to_next)
    upper_change = np.fmax(change_from_previous, change_to_next)
    weekly_slopes = _get_nearest_to_zero(lower_change, upper_change)
    daily_slopes = np.where(np.isnan(weekly_slopes), 0, weekly_slopes) / DAYS_PER_WEEK
    detrended = values_by_week + daily_slopes[..., None] * np.arange(DAYS_PER_WEEK)
    week_medians = compute_nan_median(detrended)
    deviations = detrended - week_medians[..., None]
    return np.asarray(deviations)


def _get_nearest_to_zero(lower_bound: FloatArray, upper_bound: FloatArray) -> FloatArray:
    """Return the value of each closed interval that is nearest to zero."""
    nonnegative_bound = np.maximum(lower_bound, 0)
    nearest: FloatArray = np.minimum(nonnegative_bound, upper_bound)
    return nearest


def _estimate_monthly_effects(deviations: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Estimate the effect of the day of the month from its `deviations`, of shape [series, month].

    The effect must be significant, with the same sign, in every month. Return it in the first array if it was
    observed in two months or more, and in the second if in only one. All other entries are 0.
    """
    if not deviations.shape[1]:
        return np.zeros(len(variance)), np.zeros(len(variance))
    effect = compute_nan_median(deviations)
    month_count = np.isfinite(deviations).sum(axis=-1)
    smallest_deviation = np.fmin.reduce(deviations * np.sign(effect)[:, None], axis=-1)
    is_significant = smallest_deviation > tuning.SEASONAL_EFFECT_Z * np.sqrt(variance)
    recurring_effect = np.where(is_significant & (month_count > 1), effect, 0)
    single_effect = np.where(is_significant & (month_count == 1), effect, 0)
    return recurring_effect, single_effect


def _estimate_error_spread(errors: FloatArray, sampling_variances: FloatArray, max_tolerance: float) -> _ErrorSpread:
    """Estimate the spread of `errors`, [forecast, series, comparison window], without their outliers.

    Up to `get_max_outlier_count` errors may be outliers, and any number of those that also exceed `max_tolerance`.
    """
    absolute_errors = np.abs(errors)
    error_counts = np.isfinite(errors).sum(axis=-1)
    robust_spread = MAD_TO_SD * compute_nan_median(absolute_errors)
    robust_variance = robust_spread[..., None] ** 2
    variances = np.fmax(robust_variance, sampling_variances)
    spread = np.sqrt(variances)
    outlier_z = tuning.OUTLIER_Z * (1 + tuning.OUTLIER_SAMPLE_CORRECTION / np.maximum(error_counts, 1))
    is_within_spread = absolute_errors <= outlier_z[..., None] * spread

    sorted_errors = np.sort(absolute_errors, axis=-1).reshape(-1, errors.shape[-1])
    kept_counts = error_counts - get_max_outlier_count(error_counts)
    last_kept_indices = np.maximum(kept_counts, 1) - 1
    largest_kept_errors = sorted_errors[np.arange(len(sorted_errors)), last_kept_indices.ravel()]
    largest_kept_errors = np.minimum(largest_kept_errors, max_tolerance).reshape(error_counts.shape)
    is_inlier = is_within_spread | (absolute_errors <= largest_kept_errors[..., None])
    outlier_bound = outlier_z * robust_spread
    tolerance_cap = np.fmax(outlier_bound, max_tolerance)
    return _ErrorSpread(compute_masked_mean(errors**2, is_inlier), is_inlier, robust_spread, tolerance_cap)
