"""Compute the forecast errors of one window's proportions, and the tolerances for those errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.index import ProportionCounts
from drift_spark.detection.proportions.scale import (
    ARCSINE_ROW_VARIANCE,
    CountArray,
    apply_arcsine_transform,
    divide_counts,
    invert_arcsine_transform,
)
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindows
from drift_spark.stats.distances import compute_bernoulli_divergence
from drift_spark.stats.forecast import Forecast, compute_forecast, compute_noise_z

_SCREENING_Z = 2.5
"""A proportion within this many standard errors of the recent windows cannot be a break, so it is not forecast."""


@dataclass(frozen=True)
class ProportionErrors:
    """One entry for each proportion that passed screening. Levels, errors and tolerances are on the arcsine scale."""

    segment_indices: IntArray
    proportion_indices: IntArray
    row_counts: FloatArray
    """The denominators."""
    observed: FloatArray
    expected: FloatArray
    level: FloatArray
    error: FloatArray
    """NaN where neither a forecast nor the frozen reference applies."""
    tolerance: FloatArray
    critical_tolerance: FloatArray
    deviance_ratio: FloatArray
    """The likelihood ratio statistic divided by its critical value, assuming independent rows."""
    uses_frozen_reference: BoolArray
    """Whether the history is too short for a forecast, so that the frozen reference is the expected value."""
    is_unprecedented: BoolArray
    """Whether a large part of the rows was replaced, and clearly more than in any comparable window.

    Rates of nulls and zeros are skewed, so a few minor outages give a tolerance far beyond anything observed.
    """


def forecast_proportions(
    history: WindowHistory,
    break_tracker: BreakTracker,
    comparison: ComparisonWindows,
    segment_indices: IntArray,
    proportion_indices: IntArray,
) -> Forecast:
    """Forecast one series for each pair of a segment and a proportion, on the arcsine scale."""
    index = history.proportion_index
    is_usable, is_current = break_tracker.get_comparison_masks(comparison, index.group_indices[proportion_indices])
    numerators, denominators = history.get_comparison_counts(comparison, segment_indices, proportion_indices)
    numerators = numerators * is_usable
    denominators = denominators * is_usable
    values = apply_arcsine_transform(divide_counts(numerators, denominators))
    sampling_variance = cast(FloatArray, ARCSINE_ROW_VARIANCE / np.maximum(denominators, 1.0))
    # One earlier dip on a day of the month excuses another dip in the present values, but not in the missing rate.
    allows_monthly_dips = index.match_checks(lambda check: not check.measures_missing, proportion_indices)
    reference = apply_arcsine_transform(history.get_reference_proportions(segment_indices, proportion_indices))
    return compute_forecast(values, sampling_variance, is_current, comparison, allows_monthly_dips, reference)


def compute_proportion_errors(
    history: WindowHistory,
    break_tracker: BreakTracker,
    window_index: int,
    comparison: ComparisonWindows,
    recent_sums: Sequence[ProportionCounts],
    alpha_by_segment: FloatArray,
) -> ProportionErrors | None:
    """Compute the errors of the proportions that differ from any of `recent_sums`. Return None if none does."""
    segment_indices, proportion_indices = _screen_proportions(history, window_index, recent_sums)
    if not len(proportion_indices):
        return None
    index = history.proportion_index
    groups = index.group_indices[proportion_indices]
    alpha = alpha_by_segment[segment_indices]
    row_counts = history.proportion_counts.denominators[window_index, segment_indices, groups].astype(float)
    observed = history.proportion_counts.numerators[window_index, segment_indices, proportion_indices] / row_counts

    forecast = forecast_proportions(history, break_tracker, comparison, segment_indices, proportion_indices)
    has_history = forecast.window_count >= tuning.MIN_HISTORY_WINDOWS
    uses_frozen = ~has_history & np.isinf(break_tracker.changed_at[groups])

    is_usable, _ = break_tracker.get_comparison_masks(comparison, groups)
    numerators, denominators = history.get_comparison_counts(comparison, segment_indices, proportion_indices)
    past_numerators = (numerators * is_usable).sum(axis=-1, dtype=float)
    past_row_counts = (denominators * is_usable).sum(axis=-1, dtype=float)
    reference_row_counts = history.reference_counts.denominators[0, segment_indices, groups]
    past_row_counts = np.where(uses_frozen, reference_row_counts, past_row_counts)
    reference = history.get_reference_proportions(segment_indices, proportion_indices)
    pooled = np.where(uses_frozen, reference, divide_counts(past_numerators, past_row_counts))
    # There is no level if the windows of an open break were discarded, because an earlier break ended in them.
    uses_pooled = uses_frozen | np.isnan(forecast.level)
    expected = np.where(uses_pooled, pooled, invert_arcsine_transform(forecast.expected))

    past_proportions = divide_counts(numerators, denominators)
    largest_precedent = np.fmax(_find_largest_precedent(history, comparison, past_proportions, is_usable), reference)
    is_unprecedented = index.match_checks(lambda check: check.replaces_values, proportion_indices)
    is_unprecedented &= forecast.window_count >= tuning.MIN_PRECEDENT_WINDOWS
    is_unprecedented &= observed - expected >= tuning.MIN_UNPRECEDENTED_INCREASE
    is_unprecedented &= observed >= tuning.UNPRECEDENTED_MARGIN * largest_precedent

    transformed_observed = apply_arcsine_transform(observed)
    transformed_expected = apply_arcsine_transform(expected)
    direct_error = transformed_observed - transformed_expected
    # An extrapolated trend or monthly effect must not make a value plausible that no window has come close to.
    forecast_error = forecast.compute_error(transformed_observed)
    error = np.select([uses_frozen | is_unprecedented, has_history], [direct_error, forecast_error], np.nan)

    noise_z = compute_noise_z(alpha)
    sampling_variance = ARCSINE_ROW_VARIANCE / row_counts
    past_variance: FloatArray = ARCSINE_ROW_VARIANCE / np.maximum(past_row_counts, 1)
    frozen_tolerance: FloatArray = noise_z * np.sqrt(sampling_variance + past_variance)
    forecast_tolerance, critical_tolerance = forecast.compute_tolerances(error > 0, sampling_variance, alpha)

    # A median underestimates a proportion of about one row per window, so move it toward the pooled proportion by up
    # to one row. Small counts also need the Chernoff bound as their critical value.
    null_proportion = np.clip(pooled, expected - 1 / row_counts, expected + 1 / row_counts)
    deviance = _compute_deviance(observed, row_counts, null_proportion, past_row_counts)
    chernoff_bound: FloatArray = 2 * np.log(index.bonferroni_divisors[proportion_indices] / alpha)
    critical_deviance: FloatArray = np.maximum(noise_z**2, chernoff_bound)

    return ProportionErrors(
        segment_indices=segment_indices,
        proportion_indices=proportion_indices,
        row_counts=row_counts,
        observed=observed,
        expected=expected,
        level=np.where(uses_pooled, transformed_expected, forecast.level),
        error=error,
        tolerance=np.where(uses_frozen, frozen_tolerance, forecast_tolerance),
        critical_tolerance=critical_tolerance,
        deviance_ratio=deviance / critical_deviance,
        uses_frozen_reference=uses_frozen,
        is_unprecedented=is_unprecedented,
    )


def _find_largest_precedent(
    history: WindowHistory, comparison: ComparisonWindows, past_proportions: FloatArray, is_usable: BoolArray
) -> FloatArray:
    """Return each series' largest proportion in the windows that show what is normal now, or 0.

    Both arrays are [series, comparison window]. The calibration windows stay in the history forever, so they count only
    until `CONSECUTIVE_WINDOWS` scored windows can replace them, and on the same day of the month.
    """
    window_indices = comparison.flat_indices
    is_scored = window_indices >= history.first_scored_index
    scored_counts = (is_usable & is_scored & np.isfinite(past_proportions)).sum(axis=-1, keepdims=True)
    is_relevant = is_scored | comparison.is_same_day_of_month.ravel() | (scored_counts < tuning.CONSECUTIVE_WINDOWS)
    # A recent break is a precedent too. Otherwise a recurring event would stay unprecedented, and page every time.
    is_recent = (np.arange(len(window_indices)) < tuning.MIN_PRECEDENT_WINDOWS) & (window_indices != NO_WINDOW)
    is_precedent = (is_usable & is_relevant) | is_recent
    return np.asarray(np.nan_to_num(past_proportions * is_precedent).max(axis=-1))


def _screen_proportions(
    history: WindowHistory, window_index: int, recent_sums: Sequence[ProportionCounts]
) -> tuple[IntArray, IntArray]:
    """Return the segment and proportion indices that could be breaks. Few are, which saves most forecasts."""
    index = history.proportion_index
    numerators = history.proportion_counts.numerators[window_index]
    group_denominators = history.proportion_counts.denominators[window_index]
    denominators = group_denominators[:, index.group_indices]
    is_candidate = np.zeros(numerators.shape, dtype=bool)
    for recent in recent_sums:
        with np.errstate(invalid="ignore", divide="ignore"):
            size_ratios = (group_denominators / recent.denominators)[:, index.group_indices]
            expected_numerators = recent.numerators * size_ratios
            differs = _exceeds_screening_bound(numerators, expected_numerators)
            differs |= _exceeds_screening_bound(denominators - numerators, np.abs(denominators - expected_numerators))
        differing = np.nonzero(differs)
        expected = expected_numerators[differing] / denominators[differing]
        observed = numerators[differing] / denominators[differing]
        is_candidate[differing] |= index.is_near_min_effect(differing[1], expected, observed)
    segment_indices, proportion_indices = np.nonzero(is_candidate)
    return segment_indices, proportion_indices


def _exceeds_screening_bound(observed_counts: CountArray, expected_counts: CountArray) -> BoolArray:
    # The square root of a Poisson count has a standard error of about 1/2.
    difference = np.sqrt(observed_counts) - np.sqrt(expected_counts)
    return np.asarray(np.abs(difference) > _SCREENING_Z / 2)


def _compute_deviance(
    observed: FloatArray, row_counts: FloatArray, expected: FloatArray, expected_row_counts: FloatArray
) -> FloatArray:
    """Return the likelihood ratio statistic for the equality of two binomial proportions."""
    expected = np.clip(expected, 0, 1)
    pooled = (observed * row_counts + expected * expected_row_counts) / (row_counts + expected_row_counts)

    def compute_divergence(proportions: FloatArray) -> FloatArray:
        return compute_bernoulli_divergence(proportions, pooled)

    return 2 * (row_counts * compute_divergence(observed) + expected_row_counts * compute_divergence(expected))
