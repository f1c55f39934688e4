"""Select the windows and features whose counts are insufficient for detection, so that they need a value profile."""

import numpy as np

from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BinSpec, BoolArray, IntArray
from drift_spark.core.counts import ROUNDED_DECIMALS, Counts
from drift_spark.detection.checks.extreme_values import find_tail_cells
from drift_spark.detection.proportions.monitored_feature import (
    count_decimals,
    count_frequent_categories,
    find_cell_index,
    find_single_valued_cells,
)
from drift_spark.detection.signals import ProfileIndices
from drift_spark.stats import distances, tuning

_KS_CRITICAL_VALUE = 1.36
"""The 95th percentile of Kolmogorov's distribution."""


def list_profile_requests(baseline: Baseline, counts: Counts) -> list[ProfileIndices]:
    """Return the requests, sorted.

    The result for a window depends on no other window, so a backfill requests the same profiles as daily runs.
    """
    requests = []
    for feature_index, bin_spec in enumerate(baseline.bin_specs):
        reference_counts = baseline.reference[feature_index][0]
        present_counts = counts.cells[feature_index][:, 0, :-1]
        if not len(present_counts):
            continue
        if bin_spec.long_tail:
            needs_profile = _may_be_respelled(bin_spec, reference_counts[:-1], present_counts)
        elif bin_spec.cuts:
            needs_profile = _may_have_anomalous_values(bin_spec, reference_counts[:-1], present_counts)
            needs_profile |= _may_have_extra_decimals(bin_spec, reference_counts[:-1], present_counts)
        else:
            continue
        for window_index in np.flatnonzero(needs_profile).tolist():
            requests.append(ProfileIndices(window_index, feature_index))
    return sorted(requests)


# In the functions below, `present_reference` is [present cell], `present_counts` is [window, present cell], and the
# result is [window].


def _may_have_anomalous_values(bin_spec: BinSpec, present_reference: IntArray, present_counts: IntArray) -> BoolArray:
    """Return whether a cell of many values has excess rows, which may be extreme values or one repeated value."""
    window_sizes = present_counts.sum(axis=-1)
    reference_size = max(int(present_reference.sum()), 1)
    is_range = ~find_single_valued_cells(bin_spec)

    # Of n + m values from one distribution, the k most extreme all belong to the n with probability <= (n/(n+m))^k.
    out_of_range_counts = present_counts[:, [0, -1]].max(axis=-1)
    p_values = (window_sizes / (window_sizes + reference_size)) ** out_of_range_counts
    is_out_of_range = p_values < tuning.PROFILE_SCAN_P_VALUE
    is_out_of_range |= out_of_range_counts >= np.maximum(tuning.EXTREME_CRITICAL_PROPORTION * window_sizes, 1)

    is_small_range = is_range & (present_reference < tuning.NEW_POINT_MASS_PROPORTION / 2 * reference_size)
    largest_counts = (present_counts * is_small_range).max(axis=-1)
    min_point_mass_counts = np.maximum(tuning.NEW_POINT_MASS_PROPORTION * window_sizes, tuning.MIN_PLACEHOLDER_ROWS)
    may_have_point_mass = largest_counts >= min_point_mass_counts

    is_tail_range = is_range & find_tail_cells(present_reference)
    tail_counts = present_counts[:, is_tail_range]
    tail_proportions = tail_counts / np.maximum(window_sizes, 1)[:, None]
    placeholder_proportions = tuning.PLACEHOLDER_INCREASE_RATIO * present_reference[is_tail_range] / reference_size
    has_tail_grown = tail_proportions >= np.maximum(tuning.MIN_POINT_MASS_INCREASE, placeholder_proportions)
    may_have_placeholder = (has_tail_grown & (tail_counts >= tuning.MIN_PLACEHOLDER_ROWS)).any(axis=-1)
    return np.asarray(is_out_of_range | may_have_point_mass | may_have_placeholder)


def _may_have_extra_decimals(bin_spec: BinSpec, present_reference: IntArray, present_counts: IntArray) -> BoolArray:
    """Return whether the non-zero values of a rounded feature have moved far from the reference's.

    In a volatile feature, a change of unit can stay within the usual range. Only its decimals then reveal it.
    """
    is_nonzero = np.ones(len(present_reference), dtype=bool)
    zero_cell = find_cell_index(bin_spec, 0)
    is_nonzero[zero_cell] = not find_single_valued_cells(bin_spec)[zero_cell]
    nonzero_counts = present_counts * is_nonzero
    row_counts = nonzero_counts.sum(axis=-1)
    reference_proportions = distances.compute_proportions(present_reference * is_nonzero)
    cdf_differences = np.cumsum(distances.compute_proportions(nonzero_counts) - reference_proportions, axis=-1)
    ks_distances = np.abs(cdf_differences).max(axis=-1)
    has_moved = (ks_distances >= tuning.PROFILE_SCAN_KS_DISTANCE) & (row_counts >= tuning.MIN_SEVERE_ROWS)
    has_moved &= ks_distances * np.sqrt(row_counts) >= _KS_CRITICAL_VALUE
    if has_moved.any() and count_decimals(bin_spec) == ROUNDED_DECIMALS:
        has_moved[:] = False
    return np.asarray(has_moved)


def _may_be_respelled(bin_spec: BinSpec, present_reference: IntArray, present_counts: IntArray) -> BoolArray:
    """Return whether the frequent categories of a long tail have lost rows, by turnover or to another spelling."""
    frequent_count = count_frequent_categories(bin_spec, present_reference)
    reference_proportion = present_reference[:frequent_count].sum() / max(int(present_reference.sum()), 1)
    expected_rows = reference_proportion * present_counts.sum(axis=-1)
    lost_rows = expected_rows - present_counts[:, :frequent_count].sum(axis=-1)
    min_lost_rows = np.maximum(tuning.PROFILE_SCAN_LONG_TAIL_LOSS * expected_rows, tuning.MIN_SEVERE_ROWS)
    return np.asarray(lost_rows >= min_lost_rows)
