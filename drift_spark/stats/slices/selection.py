"""Decide what can be stated about the location of a window's bad rows: a slice, no concentration, or nothing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BoolArray
from drift_spark.stats.slices.column_selection import has_sparse_leaves, select_columns
from drift_spark.stats.slices.rates import build_partition, explains_change, has_uniform_fault_rate
from drift_spark.stats.slices.sample import (
    EXCLUDED_CODE,
    Conjunction,
    Leaves,
    SliceSample,
    count_leaves,
    exclude_faulty_controls,
    match_conjunctions,
)
from drift_spark.stats.slices.search import Candidate, SliceSearch

MIN_AFFECTED_ROWS = 8
"""With fewer bad rows beyond the expected number, they cannot be localized."""
MIN_UNIFORM_AFFECTED_ROWS = 30
"""With fewer, the absence of a slice is no evidence that the rates are alike."""
MIN_CAUSE_FRACTION = 0.15
"""Each of two conjunctions must add this fraction of the window's excess bad rows."""


class Slice(NamedTuple):
    conjunctions: tuple[Conjunction, ...]
    """One conjunction per cause, and at most two. Empty if the fault rate is alike in all slices."""


def find_slice(sample: SliceSample, is_bad: BoolArray, expected_rate: float | None = None) -> Slice | None:
    """Find the slice that contains the flagged window's excess bad rows.

    Return None if they are too few, or if their rate varies but no slice explains them. `expected_rate` is the
    expected proportion of bad rows, if known.
    """
    sample = exclude_faulty_controls(sample, is_bad)
    leaves = count_leaves(sample, is_bad, expected_rate)
    window = build_partition(leaves, np.ones(leaves.codes.shape[1], dtype=bool))
    if window.excess_count < MIN_AFFECTED_ROWS:
        return None

    candidates = _list_candidates(leaves, sample, float(window.excess_count))
    if candidates and candidates[0].score > 0 and has_sparse_leaves(sample, range(len(sample.codes))):
        dense_sample = _mask_unrelated_columns(sample, is_bad, candidates[0])
        dense_leaves = count_leaves(dense_sample, is_bad, expected_rate)
        candidates = _list_candidates(dense_leaves, dense_sample, float(window.excess_count)) + candidates
    for candidate in candidates:
        is_inside = match_conjunctions(leaves.codes, candidate.conjunctions)
        inside = build_partition(leaves, is_inside)
        outside = build_partition(leaves, ~is_inside)
        if candidate.score > 0 and explains_change(inside, outside):
            return Slice(candidate.conjunctions)

    is_in_best_slice = match_conjunctions(leaves.codes, candidates[0].conjunctions if candidates else ())
    if window.excess_count >= MIN_UNIFORM_AFFECTED_ROWS and has_uniform_fault_rate(leaves, is_in_best_slice):
        return Slice(())
    return None


def _mask_unrelated_columns(sample: SliceSample, is_bad: BoolArray, candidate: Candidate) -> SliceSample:
    """Return `sample` with constant codes in each column that neither `candidate` nor `is_bad` depends on."""
    is_inside = match_conjunctions(sample.codes, candidate.conjunctions)
    slice_columns = {column for conjunction in candidate.conjunctions for column in conjunction}
    columns = select_columns(sample, is_bad, is_inside, slice_columns)
    codes = np.full_like(sample.codes, EXCLUDED_CODE)
    codes[columns] = sample.codes[columns]
    return replace(sample, codes=codes)


def _list_candidates(leaves: Leaves, sample: SliceSample, excess_count: float) -> list[Candidate]:
    """Return the best slice with one cause, preceded by the best with two causes if that is better."""
    search = SliceSearch(leaves, sample.is_ordered)
    single = search.add_conjunction()
    if single is None:
        return []
    first_causes = [single]
    (conjunction,) = single.conjunctions
    if any(len(codes) > 1 and not sample.is_ordered[column] for column, codes in conjunction.items()):
        # Lists of values may have merged two causes into a superset of both.
        first_causes.append(search.add_conjunction(max_values=1) or single)

    best = single
    min_excess_count = MIN_CAUSE_FRACTION * excess_count
    for first_cause in first_causes:
        is_outside = ~match_conjunctions(leaves.codes, first_cause.conjunctions)
        if first_cause.score <= 0 or build_partition(leaves, is_outside).bad_count < min_excess_count:
            continue
        pair = search.add_conjunction(first_cause.conjunctions)
        if pair is None:
            continue
        # The first conjunction was chosen while the second cause was part of the background.
        revised_pair = search.add_conjunction(pair.conjunctions[1:])
        if revised_pair and revised_pair.score > pair.score:
            pair = revised_pair
        if pair.score > best.score and _count_smaller_excess(leaves, pair) >= min_excess_count:
            best = pair
    return [single] if best is single else [best, single]


def _count_smaller_excess(leaves: Leaves, pair: Candidate) -> float:
    """Count the excess bad rows that only one of two conjunctions matches, and return the smaller count."""
    first, second = (match_conjunctions(leaves.codes, [conjunction]) for conjunction in pair.conjunctions)
    partitions = [build_partition(leaves, first & ~second), build_partition(leaves, second & ~first)]
    return min(float(partition.excess_count) for partition in partitions)
