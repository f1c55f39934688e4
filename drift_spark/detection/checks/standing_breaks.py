"""Remove the rows of long-standing breaks from a feature's counts, so that drift in its other rows is still tested."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions import catalog
from drift_spark.detection.proportions.monitored_feature import MonitoredFeature
from drift_spark.detection.proportions.scale import divide_counts
from drift_spark.detection.signals import Signal
from drift_spark.stats import tuning


@dataclass(frozen=True)
class BreakExclusions:
    """What the pooled drift test of one window excludes, as of that window."""

    is_excluded: BoolArray
    """[window, feature], for the longest pooled range that ends with the window."""
    standing_signals: Mapping[int, Sequence[Signal]]
    """By feature index, the breaks that are removed row by row. Their windows are not in `is_excluded`."""


def find_break_exclusions(history: WindowHistory, tracker: BreakTracker, window_index: int) -> BreakExclusions:
    """Return the exclusions for `window_index`, which must be the tracker's current window."""
    longest_range = slice(max(window_index + 1 - tuning.ROLLING_WINDOW_COUNTS[-1], 0), window_index + 1)
    is_excluded = tracker.reduce_to_features(tracker.is_broken[longest_range])
    latest_onset_index = window_index + 1 - tuning.ROLLING_WINDOW_COUNTS[0]
    if latest_onset_index < history.first_scored_index:
        return BreakExclusions(is_excluded, {})

    breaks_by_feature = defaultdict(list)
    for state in tracker.open_breaks:
        if state.signal.feature is not None:
            breaks_by_feature[history.proportion_index.feature_index_by_name[state.signal.feature]].append(state)
    is_discarded = tracker.reduce_to_features(tracker.is_discarded[longest_range])
    standing_signals = {}
    for feature_index, breaks in breaks_by_feature.items():
        signals = [state.signal for state in breaks]
        is_standing = all(state.since <= history.windows[latest_onset_index].start for state in breaks)
        if is_standing and _can_remove_rows(history.proportion_index.features[feature_index], signals):
            standing_signals[feature_index] = signals
            is_excluded[:, feature_index] = is_discarded[:, feature_index]
    return BreakExclusions(is_excluded, standing_signals)


def remove_break_rows(
    history: WindowHistory, windows: slice, feature_index: int, signals: Sequence[Signal]
) -> FloatArray:
    """Return the whole table's counts, [window, cell], with the reference's proportions where `signals` apply."""
    cell_slice = history.proportion_index.get_cell_slice(feature_index)
    reference = history.reference_counts.numerators[0, :, cell_slice].astype(float)
    counts = history.get_cell_counts(windows, 0, feature_index).astype(float)
    for segment_index in {history.find_segment_index(signal.segment) or 0 for signal in signals} - {0}:
        segment_counts = history.get_cell_counts(windows, segment_index, feature_index)
        proportions = np.nan_to_num(divide_counts(reference[segment_index], reference[segment_index].sum()))
        counts += segment_counts.sum(axis=-1, keepdims=True) * proportions - segment_counts

    is_replaced = np.zeros(counts.shape[-1], dtype=bool)
    for signal in signals:
        if signal.segment.key is None:
            is_replaced |= _select_affected_cells(signal, reference[0], counts.sum(axis=0))
    # Present values are replaced first. The missing cell then keeps its ratio to them, or takes the reference's.
    present_counts = counts[:, :-1].sum(axis=-1)
    is_kept = ~is_replaced[:-1]
    scales = np.nan_to_num(divide_counts(counts[:, :-1] @ is_kept, reference[0, :-1] @ is_kept), posinf=0)
    scaled_reference = scales[:, None] * reference[0, :-1]
    adjusted_counts = np.where(is_kept, counts[:, :-1], scaled_reference)
    counts[:, :-1] = adjusted_counts
    if is_replaced[-1]:
        counts[:, -1] = scales * reference[0, -1]
    else:
        counts[:, -1] *= np.nan_to_num(divide_counts(counts[:, :-1].sum(axis=-1), present_counts), nan=1)
    return counts


def _can_remove_rows(feature: MonitoredFeature, signals: Sequence[Signal]) -> bool:
    """Return whether each break is confined to a segment of one column, or replaces values by those of known cells."""
    if len({signal.segment.key for signal in signals} - {None}) > 1:
        return False
    for signal in signals:
        check = catalog.get_check(signal.check)
        # Unseen numbers come from a change of unit, which moves all values.
        replaces_values = check.replaces_values and not (check is catalog.UNSEEN and feature.is_numeric)
        if signal.segment.key is None and not replaces_values:
            return False
    return True


def _select_affected_cells(signal: Signal, reference_counts: FloatArray, observed_counts: FloatArray) -> BoolArray:
    """Return, by cell, where a break's rows are, and where they came from if a value was replaced throughout."""
    is_affected = np.zeros(len(reference_counts), dtype=bool)
    if signal.check == catalog.INFINITE.name:
        is_affected[[0, -2]] = True
        return is_affected
    is_affected[signal.first_cell : (signal.last_cell or 0) + 1] = True
    if signal.check == catalog.UNSEEN.name:
        expected_counts = reference_counts * observed_counts.sum() / reference_counts.sum()
        has_vanished = observed_counts <= tuning.VANISHED_MAX_RATIO * expected_counts
        is_affected[:-1] |= has_vanished[:-1]
    return is_affected
