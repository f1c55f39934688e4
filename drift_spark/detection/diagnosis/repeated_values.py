"""Find the single number that accounts for a numeric feature's signal, from the cells or from the value profile."""

from typing import NamedTuple

import numpy as np

from drift_spark.detection.diagnosis.comparison import Comparison
from drift_spark.detection.proportions import catalog
from drift_spark.detection.proportions.monitored_feature import find_cell_index, find_single_valued_cells
from drift_spark.stats import rescaling

_MIN_INCREASE_FRACTION = 0.6
"""The fraction of a signal's increase that one number must hold to be named."""
_MIN_RESOLVED_VALUES = 20
"""The profile's precision must distinguish this many values in the reference's range, or all would look equal."""


class RepeatedValue(NamedTuple):
    value: float
    cell: int
    proportion: float
    """Its proportion of the present values. In a segment, that of its cell."""
    gain: float
    """The part of `proportion` that was not expected."""


def find_changed_cell(comparison: Comparison) -> int:
    """Return the signal's only cell, or else the present cell that increased most. A tie goes to the largest."""
    if comparison.signal.first_cell == comparison.signal.last_cell and comparison.check is not catalog.CUMULATIVE:
        return comparison.signal.first_cell or 0
    observed = comparison.observed_proportions
    return int(np.lexsort((observed, observed - comparison.expected_proportions))[-1])


def find_repeated_value(comparison: Comparison) -> RepeatedValue | None:
    """Return the number that holds most of the signal's change, or None if there is none or it has not gained."""
    signal = comparison.signal
    check = comparison.check
    change = abs(signal.increase) if check is catalog.CUMULATIVE else signal.increase
    if check is catalog.FINER or change <= 0:
        return None
    cell = find_changed_cell(comparison)
    cell_proportion = float(comparison.observed_proportions[cell])
    cell_gain = cell_proportion - float(comparison.expected_proportions[cell])
    if find_single_valued_cells(comparison.bin_spec)[cell]:
        value = comparison.bin_spec.cut_values[cell]
        return RepeatedValue(value, cell, cell_proportion, cell_gain) if cell_gain > 0 else None

    min_proportion = _MIN_INCREASE_FRACTION * change
    point_mass = _find_point_mass(comparison, cell, min_proportion)
    found = point_mass or _find_repeated_quantile(comparison, cell, min_proportion)
    if found is None:
        return None
    value, proportion = found
    proportion = min(proportion, cell_proportion)
    return RepeatedValue(value, cell, proportion, proportion)


def _find_point_mass(comparison: Comparison, cell: int, min_proportion: float) -> tuple[float, float] | None:
    """Return the profile's most frequent number in `cell` that the check counts, and its proportion."""
    if comparison.profile is None or not comparison.needs_profile:
        return None
    for value, row_count in sorted(comparison.profile.point_masses, key=lambda point_mass: -point_mass[1]):
        proportion = row_count / max(comparison.present_count, 1)
        if proportion >= min_proportion and _is_counted(comparison, cell, value):
            return value, proportion
    return None


def _find_repeated_quantile(comparison: Comparison, cell: int, min_proportion: float) -> tuple[float, float] | None:
    """Find a repeated number that has close neighbours, and therefore shows only as equal percentiles."""
    profile = comparison.matching_profile
    if profile is None:
        return None
    quantiles = [value for value in profile.quantiles if _is_counted(comparison, cell, value)]
    values, repeat_counts = np.unique(quantiles, return_counts=True)
    if not len(values) or repeat_counts.max() < max(2, min_proportion * len(profile.quantiles)):
        return None
    value = float(values[repeat_counts.argmax()])
    cut_values = comparison.bin_spec.cut_values
    if abs(value) * rescaling.QUANTILE_PRECISION * _MIN_RESOLVED_VALUES > cut_values[-1] - cut_values[0]:
        return None
    return value, int(repeat_counts.max()) / len(profile.quantiles)


def _is_counted(comparison: Comparison, cell: int, value: float) -> bool:
    """Return whether `value` is in `cell`, and is among the values that the check measured."""
    signal = comparison.signal
    check = comparison.check
    if find_cell_index(comparison.bin_spec, value) != cell:
        return False
    if check is catalog.ZERO:
        return value == 0
    if check is not None and check.is_extreme_value and signal.level is not None:
        return value > signal.level if signal.rising else value < signal.level
    return True
