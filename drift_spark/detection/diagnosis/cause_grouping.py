"""Group the breaks that share a cause. Each group becomes one incident."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from drift_spark.core.bins import FloatArray
from drift_spark.detection.proportions.catalog import CATEGORY, MIX_FAULT, RESCALED_FAULT, UNSEEN, get_check
from drift_spark.detection.signals import BreakState, Signal
from drift_spark.incidents.model import compute_short_hash
from drift_spark.stats import tuning

_MIN_RESCALED_CHANGE = 0.7
"""A shift that moves this proportion of the rows past a quantile may also be a change of unit."""
_SAME_ROWS_TOLERANCE = 0.05
"""Two faults whose proportions of rows differ by at most this ratio are assumed to affect the same rows."""

PastErrorsFunction = Callable[[Signal], FloatArray]
"""Returns the past forecast errors of a signal's proportion or row count, one per comparison window."""


def assign_cause_keys(
    new_breaks: Sequence[BreakState],
    recent_breaks: Sequence[BreakState],
    output_names: Collection[str],
    compute_past_errors: PastErrorsFunction,
) -> list[BreakState]:
    """Return `new_breaks`, which begin in one window, each with the key of its cause.

    A group takes the key of a related break in `recent_breaks`, the open breaks that began shortly before.
    `output_names` are the model's score and prediction.
    """
    get_past_errors = cache(compute_past_errors)
    cause_by_index: dict[int, str] = {}
    for member_indices in _group_breaks(new_breaks, output_names, get_past_errors):
        signals = [new_breaks[index].signal for index in member_indices]
        cause = _find_recent_cause(signals, recent_breaks, output_names, get_past_errors)
        if not cause:
            first = signals[0]
            cause = compute_short_hash(first.window_start, *first.segment, first.feature, first.check)
        cause_by_index |= dict.fromkeys(member_indices, cause)
    return [replace(state, cause=cause_by_index[index]) for index, state in enumerate(new_breaks)]


def _group_breaks(
    breaks: Sequence[BreakState], output_names: Collection[str], get_past_errors: PastErrorsFunction
) -> list[list[int]]:
    """Partition the indices of `breaks` by cause. Each group is ascending."""
    signals = [state.signal for state in breaks]
    groups = DisjointSet(range(len(breaks)))
    for i, j in itertools.combinations(range(len(breaks)), 2):
        if groups.connected(i, j):
            continue
        if _have_similar_onset(signals[i], signals[j]) or _are_related(signals[i], signals[j], get_past_errors):
            groups.merge(i, j)

    # The model's outputs depend on its inputs. An output joins only the most severe input, so it links no two causes.
    output_indices = [index for index, signal in enumerate(signals) if signal.feature in output_names]
    input_indices = [index for index, signal in enumerate(signals) if signal.feature not in output_names]
    input_indices.sort(key=lambda index: breaks[index].severity != "critical")
    for output_index in output_indices:
        if groups.subset(output_index).isdisjoint(input_indices):
            groups.merge(output_index, input_indices[0] if input_indices else output_indices[0])
    return [sorted(group) for group in groups.subsets()]


def _find_recent_cause(
    signals: Sequence[Signal],
    recent_breaks: Sequence[BreakState],
    output_names: Collection[str],
    get_past_errors: PastErrorsFunction,
) -> str | None:
    """Return the cause of the first recent break that is related to `signals`. Model outputs relate to any break."""
    has_only_outputs = all(signal.feature in output_names for signal in signals)
    for state in recent_breaks:
        if has_only_outputs or any(_are_related(state.signal, signal, get_past_errors) for signal in signals):
            return state.cause
    return None


def _are_related(first: Signal, second: Signal, get_past_errors: PastErrorsFunction) -> bool:
    """Return whether two signals are in one feature and overlapping rows, or have correlated past errors."""
    may_share_rows = first.segment == second.segment or first.segment.key != second.segment.key
    if first.feature == second.feature and may_share_rows:
        return True
    return _compute_correlation(get_past_errors(first), get_past_errors(second)) >= tuning.COMMON_CAUSE_CORRELATION


def _have_similar_onset(first: Signal, second: Signal) -> bool:
    """Return whether two signals share a segment, a fault class or a proportion of rows, or are volume and mix."""
    if first.segment == second.segment and first.segment.key is not None:
        return True
    if first.feature is None or second.feature is None:
        return all(signal.feature is None or _is_mix_change(signal) for signal in (first, second))
    if _list_fault_classes(first) & _list_fault_classes(second):
        are_sibling_segments = first.segment.key is not None and first.segment.key == second.segment.key
        return not are_sibling_segments or first.feature == second.feature
    if _is_mix_change(first) or _is_mix_change(second):
        return False
    smaller_increase = min(first.increase, second.increase)
    larger_increase = max(first.increase, second.increase)
    is_similar = 0 < larger_increase * (1 - _SAME_ROWS_TOLERANCE) <= smaller_increase
    return is_similar and smaller_increase < 1 - 2 * _SAME_ROWS_TOLERANCE


def _is_mix_change(signal: Signal) -> bool:
    return get_check(signal.check).fault_class == MIX_FAULT


def _list_fault_classes(signal: Signal) -> set[str]:
    """Return the possible fault classes. Which check fires for a change of unit depends on the distribution."""
    check = get_check(signal.check)
    # The unseen cells of a numeric feature start at 0, and those of a categorical one after its categories.
    if check is UNSEEN and signal.first_cell == 0:
        return {RESCALED_FAULT}
    fault_classes = {check.fault_class or check.name}
    if _is_mix_change(signal) and check is not CATEGORY and abs(signal.increase) >= _MIN_RESCALED_CHANGE:
        fault_classes.add(RESCALED_FAULT)
    return fault_classes


def _compute_correlation(first_errors: FloatArray, second_errors: FloatArray) -> float:
    """Return the absolute Pearson correlation over the finite pairs, or 0 if it is not significant."""
    is_finite = np.isfinite(first_errors + second_errors)
    first_errors = first_errors[is_finite]
    second_errors = second_errors[is_finite]
    pair_count = len(first_errors)
    if pair_count < 2 * tuning.LEVEL_WINDOWS or min(np.ptp(first_errors), np.ptp(second_errors)) < 1e-9:
        return 0.0
    correlation = abs(float(np.corrcoef(first_errors, second_errors)[0, 1]))
    is_significant = correlation * np.sqrt(pair_count) > tuning.SEASONAL_EFFECT_Z
    return correlation if is_significant else 0.0
