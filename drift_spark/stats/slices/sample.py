"""The input of the slice search: sampled rows, and their counts by leaf. A leaf is one combination of all columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray, IntArray

EXCLUDED_CODE = 0
"""The code of the values that no slice may select."""

MAX_CONTROL_RATE_RATIO = 1.2
"""A control window is faulty if its rate of bad rows significantly exceeds this multiple of the normal rate."""
_FAULTY_CONTROL_Z = 3.0

# Indices on the first axis of an array of counts.
FLAGGED_ROWS = 0
FLAGGED_BAD_ROWS = 1
CONTROL_ROWS = 2
CONTROL_BAD_ROWS = 3

Conjunction = dict[int, tuple[int, ...]]
"""One term per column index: the codes that it selects. A row matches if it satisfies every term."""


@dataclass(frozen=True)
class SliceSample:
    """A sample of the flagged window's rows, together with a control sample from earlier windows."""

    codes: IntArray
    """[column, row]: the code of each row's value in each column that may define a slice."""
    weights: FloatArray
    """[row]: the number of identical rows that each row represents."""
    is_flagged: BoolArray
    """[row]: whether the row belongs to the flagged window."""
    is_ordered: Sequence[bool]
    """[column]: whether a slice selects a range of the column's codes, as for the hour, instead of a list."""
    window_indices: IntArray | None = None
    """[row]: a non-negative index of each row's window. If None, the control counts as one window."""


@dataclass(frozen=True)
class Leaves:
    codes: IntArray
    """[column, leaf]"""
    counts: FloatArray
    """[4, leaf]: all rows and bad rows, in the flagged window and in the control."""
    expected_rate: float
    """The proportion of bad rows that is expected in the whole window."""


def compute_leaf_keys(codes: IntArray) -> IntArray:
    """Return one integer per row of `codes`, of shape [column, row], that is equal for the rows of one leaf."""
    leaf_keys = np.zeros(codes.shape[1], dtype=np.int64)
    for column_codes in codes:
        code_count = int(column_codes.max()) + 1
        if (int(leaf_keys.max()) + 1) * code_count > np.iinfo(np.int64).max:
            _, leaf_keys = np.unique(leaf_keys, return_inverse=True)
        leaf_keys = leaf_keys * code_count + column_codes
    return leaf_keys


def exclude_faulty_controls(sample: SliceSample, is_bad: BoolArray) -> SliceSample:
    """Return `sample` with a weight of 0 in the control windows that have excess bad rows themselves.

    A fault that began in such a window, or occurred there before, would seem normal for its slice. Faults only add bad
    rows, so the normal rate is that of the control windows at or below the median.
    """
    if sample.window_indices is None or sample.is_flagged.all():
        return sample
    control_weights = sample.weights * ~sample.is_flagged
    row_counts = np.bincount(sample.window_indices, control_weights)
    bad_counts = np.bincount(sample.window_indices, control_weights * is_bad)
    rates = bad_counts / np.maximum(row_counts, 1)
    is_normal = rates <= np.median(rates[row_counts > 0])
    normal_rate = (bad_counts[is_normal].sum() + 0.5) / row_counts[is_normal].sum()
    expected_counts = normal_rate * row_counts
    is_significant = bad_counts > expected_counts + _FAULTY_CONTROL_Z * np.sqrt(expected_counts)
    is_faulty = is_significant & (rates > MAX_CONTROL_RATE_RATIO * normal_rate) & ~is_normal
    return replace(sample, weights=sample.weights * ~is_faulty[sample.window_indices])


def count_leaves(sample: SliceSample, is_bad: BoolArray, expected_rate: float | None = None) -> Leaves:
    """Aggregate `sample` by leaf. `expected_rate` is the expected proportion of bad rows, if known."""
    leaf_keys = compute_leaf_keys(sample.codes)
    _, first_rows, leaf_by_row = np.unique(leaf_keys, return_index=True, return_inverse=True)

    flagged_weights = sample.weights * sample.is_flagged
    control_weights = sample.weights * ~sample.is_flagged
    row_weights = [flagged_weights, flagged_weights * is_bad, control_weights, control_weights * is_bad]
    counts = np.stack([np.bincount(leaf_by_row, weights) for weights in row_weights], dtype=float)

    control_rate = (counts[CONTROL_BAD_ROWS].sum() + (expected_rate or 0)) / (counts[CONTROL_ROWS].sum() + 1)
    if expected_rate is not None and expected_rate < control_rate:
        # The remaining control windows had a fault too, so scale their bad rows down.
        counts[CONTROL_BAD_ROWS] *= expected_rate / control_rate
        control_rate = expected_rate
    return Leaves(sample.codes[:, first_rows], counts, float(control_rate))


def match_conjunctions(codes: IntArray, conjunctions: Sequence[Conjunction]) -> BoolArray:
    """Return which rows of `codes`, of shape [column, row], match at least one of `conjunctions`."""
    matches_any = np.zeros(codes.shape[1], dtype=bool)
    for conjunction in conjunctions:
        matches_all = np.ones(codes.shape[1], dtype=bool)
        for column, selected_codes in conjunction.items():
            matches_all &= np.isin(codes[column], selected_codes, kind="table")
        matches_any |= matches_all
    return matches_any
