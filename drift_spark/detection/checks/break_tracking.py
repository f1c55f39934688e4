"""Decide whether the open breaks of features continue in a window. Each is tested on the proportion that opened it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import FloatArray
from drift_spark.core.magnitude import MAX_AFFECTED_PROPORTION, compute_proportion_magnitude
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.checks import extreme_values
from drift_spark.detection.history import ProportionLocation, WindowHistory
from drift_spark.detection.proportion_errors import forecast_proportions
from drift_spark.detection.proportions.catalog import FINER, STUCK, get_check
from drift_spark.detection.proportions.effect_size import CRITICAL_EFFECT
from drift_spark.detection.proportions.scale import (
    apply_arcsine_transform,
    divide_counts,
    invert_arcsine_transform,
)
from drift_spark.detection.severe_breaks import SevereFault, find_fault, mark_as_severe
from drift_spark.detection.severity import SeverityContext, decide_severity
from drift_spark.detection.signals import BreakState, Signal
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import ComparisonWindows
from drift_spark.stats.distances import compute_bernoulli_divergence


class _Measurement(NamedTuple):
    """An open break's proportion in the current window."""

    row_count: float
    observed: float
    expected: float
    is_still_broken: bool
    has_critical_effect: bool


def track_open_breaks(
    history: WindowHistory,
    break_tracker: BreakTracker,
    window_index: int,
    comparison: ComparisonWindows,
    breaks: Sequence[BreakState],
    faults: Sequence[SevereFault],
    min_rows: int,
) -> list[BreakState]:
    """Return the updated state of each break that stays open. It is carried if the window is inconclusive.

    `faults` are the window's severe faults.
    """
    tracked_breaks = []
    locations = []
    for state in breaks:
        location = history.locate_proportion(state.signal, window_index)
        if location is not None:
            tracked_breaks.append(state)
            locations.append(location)
    if not tracked_breaks:
        return []
    signals = [state.signal for state in tracked_breaks]
    measurements = _measure_proportions(history, break_tracker, window_index, comparison, signals, locations)

    window_start = history.windows[window_index].start
    open_breaks = []
    for state, location, cell_measurement in zip(tracked_breaks, locations, measurements, strict=True):
        measurement = cell_measurement if cell_measurement.row_count > 0 else None
        if measurement is not None and get_check(state.signal.check).is_extreme_value:
            measurement = _measure_extreme_values(history, window_index, state.signal, measurement)
        elif _is_unverifiable(history, window_index, state.signal, location):
            measurement = None
        elif measurement is not None and get_check(state.signal.check) is STUCK and not measurement.observed:
            measurement = _measure_largest_value(history, window_index, location) or measurement

        fault = find_fault(history, faults, state.signal)
        is_same_fault = fault is not None and fault.is_measured_by(state.signal)
        # Another severe fault has replaced the values in which this break could be measured.
        is_masked = fault is not None and not (is_same_fault or state.signal.is_severe)
        if measurement is None or is_masked:
            open_breaks.append(state.carry_to_window(window_start))
        elif measurement.is_still_broken or (is_same_fault and measurement.observed > measurement.expected):
            open_breaks.append(_confirm_break(history, window_index, state, measurement, fault))
        else:
            normal_rows = int(measurement.row_count) + state.normal_rows
            if not _has_recovered(state.signal, measurement.observed, normal_rows, min_rows):
                open_breaks.append(replace(state.carry_to_window(window_start), normal_rows=normal_rows))
    return open_breaks


def _measure_proportions(
    history: WindowHistory,
    break_tracker: BreakTracker,
    window_index: int,
    comparison: ComparisonWindows,
    signals: Sequence[Signal],
    locations: Sequence[ProportionLocation],
) -> list[_Measurement]:
    """Compare each proportion with its level before the break, adjusted for this window's seasonality."""
    index = history.proportion_index
    segment_indices = np.array([location.segment_index for location in locations])
    proportion_indices = np.array([location.proportion_index for location in locations])
    groups = index.group_indices[proportion_indices]
    row_counts = history.proportion_counts.denominators[window_index, segment_indices, groups].astype(float)
    numerators = history.proportion_counts.numerators[window_index, segment_indices, proportion_indices]
    observed = divide_counts(numerators, row_counts)

    levels = np.array([signal.level for signal in signals], dtype=float)
    tolerances = np.array([signal.tolerance for signal in signals], dtype=float)
    last_observed = np.array([signal.observed for signal in signals], dtype=float)
    last_expected = np.array([signal.expected for signal in signals], dtype=float)
    directions = np.array([1.0 if signal.rising else -1.0 for signal in signals])

    forecast = forecast_proportions(history, break_tracker, comparison, segment_indices, proportion_indices)
    expected = invert_arcsine_transform(levels + forecast.seasonal_effect)
    deseasonalized = apply_arcsine_transform(observed) - forecast.seasonal_effect
    reference = apply_arcsine_transform(history.get_reference_proportions(segment_indices, proportion_indices))
    # A return to either the earlier level or the reference ends the break.
    level_errors = directions * (deseasonalized - levels)
    reference_errors = directions * (deseasonalized - reference)
    errors: FloatArray = np.fmin(level_errors, reference_errors)

    # Hysteresis. A break that barely exceeded its tolerance gets a lower bound, or noise alone would end it.
    last_errors = np.abs(apply_arcsine_transform(last_observed) - apply_arcsine_transform(last_expected))
    effective_tolerances = np.clip(last_errors / 2, tolerances / 2, tolerances)
    recovery_bounds = tuning.RECOVERY_TOLERANCE_FRACTION * effective_tolerances
    is_still_broken = (errors > recovery_bounds) & index.is_near_min_effect(proportion_indices, expected, observed)
    is_large = index.classify_effect_size(proportion_indices, expected, observed) == CRITICAL_EFFECT
    has_critical_effect = is_large & (errors > tuning.ESCALATION_MARGIN * tolerances)
    return [
        _Measurement(
            float(row_counts[i]),
            float(observed[i]),
            float(expected[i]),
            bool(is_still_broken[i]),
            bool(has_critical_effect[i]),
        )
        for i in range(len(signals))
    ]


def _is_unverifiable(history: WindowHistory, window_index: int, signal: Signal, location: ProportionLocation) -> bool:
    """Return whether the window lacks the profile that would show extra decimals, and that is no sign of recovery.

    A window without a profile has ordinary counts, which usually means that the fault has ended. But if the fault has
    returned after such windows before, the counts of this feature do not reveal it.
    """
    if signal.check != FINER.name:
        return False
    feature_index = history.proportion_index.feature_index_by_name[str(signal.feature)]
    if (window_index, feature_index) in history.profiles:
        return False
    preceding_indices = history.list_preceding_indices(window_index)
    has_fault = history.proportion_counts.numerators[preceding_indices, 0, location.proportion_index] > 0
    episode_count = np.count_nonzero(np.diff(has_fault.astype(int), prepend=0) > 0)
    return bool(episode_count > 1)


def _measure_extreme_values(
    history: WindowHistory, window_index: int, signal: Signal, cell_measurement: _Measurement
) -> _Measurement | None:
    """Measure the values beyond the break's bound, which is its `level`. Return None if that is not possible."""
    assert signal.observed is not None and signal.level is not None
    row_count = cell_measurement.row_count
    feature_index = history.proportion_index.feature_index_by_name[str(signal.feature)]
    profile = history.profiles.get((window_index, feature_index))
    if profile is None:
        # The cell's proportion is an upper bound, so without a profile it can show only that the values have gone.
        if cell_measurement.observed < signal.observed / 2:
            return _Measurement(row_count, 0.0, 0.0, is_still_broken=False, has_critical_effect=False)
        return None
    values = extreme_values.measure_extreme_values(profile, row_count, signal.level, bool(signal.rising))
    min_proportion = min(signal.observed / 2, tuning.EXTREME_CRITICAL_PROPORTION)
    is_still_broken = values.is_placeholder or values.proportion >= min_proportion
    return _Measurement(row_count, float(values.proportion), 0.0, is_still_broken, values.is_large)


def _measure_largest_value(
    history: WindowHistory, window_index: int, location: ProportionLocation
) -> _Measurement | None:
    """Measure a value that no longer fills the window but still has far too many rows. None if there is none."""
    index = history.proportion_index
    feature_index = int(index.feature_indices[location.proportion_index])
    present_counts = history.get_cell_counts(window_index, location.segment_index, feature_index)[:-1]
    cell = int(present_counts.argmax())
    row_count = float(present_counts.sum())
    observed = float(present_counts[cell]) / row_count
    cell_indices = np.array([index.feature_offsets[feature_index] + cell])
    expected = float(history.get_reference_proportions(np.array([location.segment_index]), cell_indices)[0])
    has_excess = observed - expected >= tuning.MAX_RESIDUAL_CHANGE * (1 - expected)
    if not (has_excess and index.features[feature_index].single_valued_mask[cell]):
        return None
    return _Measurement(row_count, observed, expected, is_still_broken=True, has_critical_effect=False)


def _confirm_break(
    history: WindowHistory, window_index: int, state: BreakState, measurement: _Measurement, fault: SevereFault | None
) -> BreakState:
    signal = replace(
        state.signal,
        window_start=history.windows[window_index].start,
        observed=measurement.observed,
        expected=measurement.expected,
        is_severe=False,
    )
    magnitude = compute_proportion_magnitude(measurement.observed, measurement.expected, measurement.row_count)
    signal = signal.with_magnitude(magnitude)
    if fault is not None:
        signal = mark_as_severe(signal, fault)
    context = SeverityContext(
        history,
        window_index,
        signal,
        has_critical_effect=measurement.has_critical_effect,
        previous_severity=state.severity,
    )
    return state.confirm_with_signal(signal, decide_severity(context))


def _has_recovered(signal: Signal, observed: float, normal_rows: int, min_rows: int) -> bool:
    """Return whether `normal_rows` reaches `min_rows`, or `observed` differs significantly from the broken value."""
    if normal_rows >= min_rows:
        return True
    # The likelihood ratio holds for a handful of rows, where a normal approximation does not.
    change = np.clip(signal.increase, -tuning.MAX_RESIDUAL_CHANGE, tuning.MAX_RESIDUAL_CHANGE)
    broken = np.clip((signal.expected or 0) + change, 1 - MAX_AFFECTED_PROPORTION, MAX_AFFECTED_PROPORTION)
    divergence = compute_bernoulli_divergence(observed, broken)
    return bool(normal_rows * divergence > -np.log(tuning.RECOVERY_ALPHA))
