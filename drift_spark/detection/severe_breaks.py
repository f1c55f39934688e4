"""Ensure that each severe fault has a critical break: a new one, one that is already open, or one made for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from drift_spark.core.magnitude import Magnitude
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.detection.proportions.index import get_check_group
from drift_spark.detection.proportions.scale import apply_arcsine_transform
from drift_spark.detection.signals import BreakState, Signal


@dataclass(frozen=True)
class SevereFault:
    """A severe state of one feature in one segment and window, which is neither normal nor accepted."""

    group: int
    feature_index: int
    segment_index: int
    cell: int
    """The cell with the most affected rows."""
    magnitude: Magnitude
    is_reported: bool = True
    """False if the fault of another segment, or of the whole table, describes the same rows."""

    def is_measured_by(self, signal: Signal) -> bool:
        """Return whether `signal`, which is in the fault's group and segment, is an increase in the fault's cell."""
        is_increase = bool(signal.rising) or get_check(signal.check).is_extreme_value
        return is_increase and signal.first_cell == signal.last_cell == self.cell


def find_fault(history: WindowHistory, faults: Sequence[SevereFault], signal: Signal) -> SevereFault | None:
    """Return the fault in the group and segment of `signal`, if there is one."""
    if not faults or signal.feature is None:
        return None
    feature_index = history.proportion_index.feature_index_by_name[signal.feature]
    group = get_check_group(feature_index, get_check(signal.check))
    segment_index = history.find_segment_index(signal.segment)
    for fault in faults:
        if fault.group == group and fault.segment_index == segment_index:
            return fault
    return None


def attach_severe_faults(
    history: WindowHistory,
    window_index: int,
    faults: Sequence[SevereFault],
    continuing_breaks: Sequence[BreakState],
    new_breaks: Sequence[BreakState],
) -> list[BreakState]:
    """Return `new_breaks` with those marked that show a fault, plus a break for each fault that no break shows.

    `continuing_breaks` are already marked.
    """
    marked_breaks = []
    for state in new_breaks:
        fault = find_fault(history, faults, state.signal)
        if fault is None:
            marked_breaks.append(state)
        else:
            marked_breaks.append(replace(state, signal=mark_as_severe(state.signal, fault), severity="critical"))

    severe_signals = [state.signal for state in (*continuing_breaks, *marked_breaks) if state.signal.is_severe]
    covered_faults = {find_fault(history, faults, signal) for signal in severe_signals}
    covered_groups = {fault.group for fault in covered_faults if fault is not None and fault.segment_index == 0}
    for fault in faults:
        if fault.is_reported and fault not in covered_faults and fault.group not in covered_groups:
            signal = _build_signal(history, window_index, fault)
            marked_breaks.append(BreakState(signal, signal.window_start, "critical"))
    return marked_breaks


def mark_as_severe(signal: Signal, fault: SevereFault) -> Signal:
    """Return `signal` as severe, with at least the magnitude of `fault`."""
    if (signal.magnitude or 0) < fault.magnitude.value:
        signal = signal.with_magnitude(fault.magnitude)
    return replace(signal, is_severe=True)


def _build_signal(history: WindowHistory, window_index: int, fault: SevereFault) -> Signal:
    """Express the fault as the increase in its cell over the reference, which break tracking can then follow."""
    index = history.proportion_index
    proportion_index = index.feature_offsets[fault.feature_index] + fault.cell
    counts = history.proportion_counts
    row_count = float(counts.denominators[window_index, fault.segment_index, fault.group])
    observed = float(counts.numerators[window_index, fault.segment_index, proportion_index]) / row_count
    expected = float(
        history.get_reference_proportions(np.array([fault.segment_index]), np.array([proportion_index]))[0]
    )
    level, transformed_observed = apply_arcsine_transform(np.array([expected, observed])).tolist()
    has_history = history.first_scored_index > 0 or window_index > history.first_counted_index
    signal = Signal(
        window_start=history.windows[window_index].start,
        segment=history.get_segment(window_index, fault.segment_index),
        feature=index.bin_specs[fault.feature_index].name,
        check=index.get_check(proportion_index).name,
        reference="recent" if has_history else "frozen",
        observed=observed,
        expected=expected,
        first_cell=fault.cell,
        last_cell=fault.cell,
        rising=True,
        level=level,
        tolerance=abs(transformed_observed - level) / 2,
    )
    return mark_as_severe(signal, fault)
