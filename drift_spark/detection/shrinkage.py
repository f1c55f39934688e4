"""Detect a fall in a feature's scale from its quantiles.

A volatile feature often moves all its rows to other cells, so its proportions cannot show a change of unit.
"""

from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportion_errors import ProportionErrors
from drift_spark.detection.proportions.index import get_present_group
from drift_spark.stats import rescaling, tuning
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindows

_UPPER_DECILE_LEVEL = 0.9
_MIN_REFERENCE_VALUE_PROPORTION = 0.25


class Shrinkage(NamedTuple):
    """Two masks with one value for each entry of a `ProportionErrors`."""

    has_shrunk: BoolArray
    """Whether the lowest values grew in proportion because the scale fell by `MIN_SHRINK_FACTOR`."""
    is_rescaled: BoolArray
    """Whether that fall is also too large and too sudden to be natural."""


def detect_shrinkage(
    history: WindowHistory,
    break_tracker: BreakTracker,
    window_index: int,
    comparison: ComparisonWindows,
    errors: ProportionErrors,
) -> Shrinkage:
    """Test the features and segments in which the lowest values now include the upper decile."""
    index = history.proportion_index
    feature_indices = index.feature_indices[errors.proportion_indices]
    has_grown = index.match_checks(lambda check: check.detects_rescaling, errors.proportion_indices)
    has_grown &= index.first_cells[errors.proportion_indices] == 0
    has_grown &= errors.observed - errors.expected >= tuning.MIN_UNPRECEDENTED_INCREASE
    has_grown &= (errors.error > 0) & (errors.deviance_ratio > 1)
    is_tested = has_grown & (errors.observed >= _UPPER_DECILE_LEVEL)
    tested_series = zip(errors.segment_indices[is_tested].tolist(), feature_indices[is_tested].tolist(), strict=True)

    has_shrunk = np.zeros(len(has_grown), dtype=bool)
    is_rescaled = has_shrunk.copy()
    for segment_index, feature_index in set(tested_series):
        precedent_indices = _select_precedents(break_tracker, comparison, feature_index)
        ratios = _compute_decile_ratios(history, window_index, precedent_indices, segment_index, feature_index)
        if not ratios:
            continue
        factor = np.median(ratios[: tuning.LEVEL_WINDOWS])
        is_in_series = has_grown & (errors.segment_indices == segment_index) & (feature_indices == feature_index)
        has_shrunk[is_in_series] = factor >= tuning.MIN_SHRINK_FACTOR
        if factor >= tuning.CRITICAL_SCALE_FACTOR and ratios[0] >= tuning.MIN_SHRINK_STEP:
            is_rescaled[is_in_series] = not _has_reference_values(history, window_index, segment_index, feature_index)
    return Shrinkage(has_shrunk, is_rescaled)


def _has_reference_values(history: WindowHistory, window_index: int, segment_index: int, feature_index: int) -> bool:
    """Return whether many rows have non-zero values that recur in the reference, such as a sensor's lowest reading.

    A change of unit keeps zeros, but moves the other rows off those values.
    """
    feature = history.proportion_index.features[feature_index]
    present_counts = history.get_cell_counts(window_index, segment_index, feature_index)[:-1]
    is_reference_value = feature.single_valued_mask.copy()
    is_reference_value[feature.zero_cell] = False
    return bool(present_counts[is_reference_value].sum() >= _MIN_REFERENCE_VALUE_PROPORTION * present_counts.sum())


def _compute_decile_ratios(
    history: WindowHistory, window_index: int, precedent_indices: IntArray, segment_index: int, feature_index: int
) -> list[float]:
    """Return each precedent's upper decile divided by the window's. Precedents without one are skipped.

    The list is empty unless the window's decile is unprecedented. It is also empty if the window's lower decile is
    negative, because a small shift changes a value near zero by any factor.
    """
    if len(precedent_indices) < tuning.MIN_PRECEDENT_WINDOWS:
        return []
    lower_decile, decile = _compute_deciles(history, window_index, segment_index, feature_index)
    cut_values = history.proportion_index.bin_specs[feature_index].cut_values
    if not (decile > 0 and (lower_decile >= 0 or cut_values[0] >= 0)):
        return []

    source_index = history.get_source_segment_index(segment_index)
    ratios = []
    for precedent_index in precedent_indices.tolist():
        _, past_decile = _compute_deciles(history, precedent_index, source_index, feature_index)
        if past_decile < decile * tuning.UNPRECEDENTED_MARGIN:
            return []
        if np.isfinite(past_decile):
            ratios.append(float(past_decile / decile))
    return ratios


def _select_precedents(break_tracker: BreakTracker, comparison: ComparisonWindows, feature_index: int) -> IntArray:
    """Return the usable comparison windows, newest first: those since a standing or accepted break, if enough."""
    window_indices = break_tracker.get_usable_window_indices(comparison, feature_index)
    window_indices = window_indices[window_indices != NO_WINDOW]
    changed_at = break_tracker.changed_at[get_present_group(feature_index)]
    current_indices = window_indices[break_tracker.window_starts[window_indices] >= changed_at]
    return current_indices if len(current_indices) >= tuning.MIN_PRECEDENT_WINDOWS else window_indices


def _compute_deciles(history: WindowHistory, window_index: int, segment_index: int, feature_index: int) -> FloatArray:
    """Return the 10th and the 90th percentile: NaN without rows, or outside the reference's range without a profile."""
    profile = history.profiles.get((window_index, feature_index)) if segment_index == 0 else None
    cell_counts = history.get_cell_counts(window_index, segment_index, feature_index).astype(np.int64)
    quantiles = rescaling.get_window_quantiles(history.proportion_index.bin_specs[feature_index], cell_counts, profile)
    levels = [1 - _UPPER_DECILE_LEVEL, _UPPER_DECILE_LEVEL]
    return np.asarray(np.interp(levels, rescaling.PERCENTILE_LEVELS, quantiles))
