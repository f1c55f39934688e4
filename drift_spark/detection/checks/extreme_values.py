"""Detect values far outside the reference's range. They all fall in one cell, so a value profile measures them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BinSpec, BoolArray, IntArray
from drift_spark.core.counts import ValueProfile
from drift_spark.stats import rescaling, tuning


class ExtremeValues(NamedTuple):
    """The values beyond a bound."""

    bound: float
    is_upper_tail: bool
    typical_value: float
    """The placeholder, or else the median of the values beyond the bound."""
    proportion: float
    is_placeholder: bool
    """Whether one repeated value makes up most of them."""

    @property
    def is_large(self) -> bool:
        return self.proportion >= tuning.EXTREME_CRITICAL_PROPORTION


class _Tail(NamedTuple):
    bound: float
    """The value beyond which a value is extreme."""
    is_light: bool


def detect_extreme_values(
    bin_spec: BinSpec,
    reference_counts: IntArray,
    profile: ValueProfile,
    present_count: float,
    recent_profiles: Sequence[ValueProfile],
) -> Iterator[ExtremeValues]:
    """Yield at most one result for the lower tail, and then at most one for the upper tail.

    `present_count` is the window's number of present values. `recent_profiles` are those of recent normal windows.
    """
    full_tails = _compute_tails(bin_spec, reference_counts, recent_profiles, is_trimmed=False)
    trimmed_tails = _compute_tails(bin_spec, reference_counts, recent_profiles, is_trimmed=True)
    for is_upper_tail, tail, trimmed_tail in zip((False, True), full_tails, trimmed_tails, strict=True):
        values = measure_extreme_values(profile, present_count, tail.bound, is_upper_tail)
        trimmed_values = measure_extreme_values(profile, present_count, trimmed_tail.bound, is_upper_tail)
        min_proportion = tuning.EXTREME_CRITICAL_PROPORTION if tail.is_light else tuning.EXTREME_HEAVY_TAIL_PROPORTION
        if values.is_placeholder or values.proportion >= min_proportion or _exceeds_any_tail(values, present_count):
            yield values
        elif trimmed_values.is_placeholder and trimmed_values.proportion >= tuning.MIN_POINT_MASS_INCREASE:
            yield trimmed_values
        elif not is_upper_tail:
            sentinel = _find_new_sentinel(bin_spec, profile, recent_profiles)
            if sentinel is not None:
                yield measure_extreme_values(profile, present_count, (sentinel + bin_spec.cuts[0]) / 2, is_upper_tail)


def measure_extreme_values(
    profile: ValueProfile, present_count: float, bound: float, is_upper_tail: bool
) -> ExtremeValues:
    """Measure the values strictly above `bound`, or strictly below it if `is_upper_tail` is False."""

    def is_extreme(value: float) -> bool:
        return value > bound if is_upper_tail else value < bound

    extreme_quantiles = [value for value in profile.quantiles if is_extreme(value)]
    proportion = len(extreme_quantiles) / max(len(profile.quantiles), 1)
    point_masses = [(row_count, value) for value, row_count in profile.point_masses if is_extreme(value)]
    repeat_count, repeated_value = max(point_masses, default=(0, bound))
    min_rows = 1 if repeated_value in tuning.SENTINEL_VALUES else tuning.MIN_PLACEHOLDER_ROWS
    min_repeat_count = max(min_rows, tuning.MIN_PLACEHOLDER_FRACTION * proportion * present_count)
    if repeat_count >= min_repeat_count:
        repeated_proportion = min(repeat_count / present_count, 1)
        return ExtremeValues(bound, is_upper_tail, repeated_value, repeated_proportion, is_placeholder=True)
    median = extreme_quantiles[len(extreme_quantiles) // 2] if extreme_quantiles else bound
    return ExtremeValues(bound, is_upper_tail, median, proportion, is_placeholder=False)


def _exceeds_any_tail(values: ExtremeValues, present_count: float) -> bool:
    """Return whether many `values` lie an order of magnitude beyond their bound. A heavy tail thins out gradually."""
    is_frequent = values.is_large and values.proportion * present_count >= tuning.MIN_SEVERE_ROWS
    return is_frequent and abs(values.typical_value) >= tuning.EXTREME_DISTANCE_FACTOR * abs(values.bound) > 0


def _find_new_sentinel(
    bin_spec: BinSpec, profile: ValueProfile, recent_profiles: Sequence[ValueProfile]
) -> float | None:
    """Return a repeated sentinel value below the reference's range that none of `recent_profiles` has."""
    recent_values = _list_repeated_values(recent_profiles)
    for value, _ in profile.point_masses:
        if value in tuning.SENTINEL_VALUES and value < bin_spec.cuts[0] and value not in recent_values:
            return value
    return None


def _list_repeated_values(profiles: Sequence[ValueProfile]) -> list[float]:
    values = []
    for profile in profiles:
        values += [value for value, _ in profile.point_masses]
    return values


def find_tail_cells(present_reference: IntArray) -> BoolArray:
    """Return whether each present cell lies within `TRIMMED_TAIL_PROPORTION` of an end of the reference, or beyond."""
    reference_size = max(int(present_reference.sum()), 1)
    cdf_after = np.cumsum(present_reference) / reference_size
    cdf_before = cdf_after - present_reference / reference_size
    is_lower_tail = cdf_after <= tuning.TRIMMED_TAIL_PROPORTION
    is_upper_tail = cdf_before >= 1 - tuning.TRIMMED_TAIL_PROPORTION
    return np.asarray(is_lower_tail | is_upper_tail)


def _compute_tails(
    bin_spec: BinSpec, reference_counts: IntArray, recent_profiles: Sequence[ValueProfile], is_trimmed: bool
) -> tuple[_Tail, _Tail]:
    """Return the lower and the upper tail.

    The range extends to the values of `recent_profiles`, so a gradual trend never reaches a bound. A trimmed range
    excludes the reference's most extreme values, which could otherwise mask a placeholder.
    """
    # The cuts also enclose the reference's outlier windows, whose cells are empty in `reference_counts`.
    is_in_range = reference_counts[:-1] > 0
    if is_trimmed:
        is_in_range = ~find_tail_cells(reference_counts[:-1])
    range_cells = np.flatnonzero(is_in_range)
    last_cut = min(int(range_cells[-1]), len(bin_spec.cuts) - 1)
    first_cut = min(max(int(range_cells[0]) - 1, 0), last_cut)

    recent_values = []
    for profile in recent_profiles:
        if profile.quantiles:
            recent_values += [profile.quantiles[0], profile.quantiles[-1]]
    recent_values += _list_repeated_values(recent_profiles)
    cut_values = bin_spec.cut_values
    minimum = min([cut_values[first_cut], *recent_values])
    maximum = max([cut_values[last_cut], *recent_values])

    cdf = rescaling.compute_cdf(reference_counts)
    first_decile, median, last_decile = np.interp([0.1, 0.5, 0.9], cdf, cut_values).tolist()
    half_spread = (last_decile - first_decile) / 2
    lower_margin = tuning.EXTREME_RANGE_MULTIPLIER * max(median - minimum, half_spread)
    upper_margin = tuning.EXTREME_RANGE_MULTIPLIER * max(maximum - median, half_spread)
    max_light_distance = tuning.LIGHT_TAIL_MAX_RATIO * half_spread
    lower_tail = _Tail(
        bound=min(minimum - lower_margin, bin_spec.cuts[first_cut]),
        is_light=median - cut_values[0] <= max_light_distance,
    )
    upper_tail = _Tail(
        bound=max(maximum + upper_margin, bin_spec.cuts[last_cut]),
        is_light=cut_values[-1] - median <= max_light_distance,
    )
    return lower_tail, upper_tail
