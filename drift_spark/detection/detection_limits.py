"""Compute the smallest shift that raises a PSI alert in one window of typical size."""

from dataclasses import dataclass

import numpy as np

from drift_spark.core.bins import BinSpec, FloatArray, IntArray
from drift_spark.core.counts import ROUNDED_DECIMALS
from drift_spark.core.formatting import format_number, format_percent
from drift_spark.detection.checks.psi import PsiCheck
from drift_spark.detection.proportions.monitored_feature import is_continuous
from drift_spark.stats import distances, rescaling
from drift_spark.stats.log_histogram import is_rounded

_CANDIDATE_SHIFTS = np.geomspace(0.02, 10, 64)
"""In standard deviations."""
_CANDIDATE_PROPORTIONS = np.geomspace(0.005, 1, 64)
_UNKNOWN_LIMIT = "too variable to say"


@dataclass(frozen=True)
class DetectionLimit:
    """One feature's detection limit, for the whole table."""

    feature: str
    threshold: float
    """The PSI threshold of a typical window. Without calibration, that of a window as large as the reference."""
    calibrated: bool
    detectable: str
    """The smallest number added to all values, or proportion of rows moved between values, that alerts in a window."""


def compute_detection_limit(check: PsiCheck) -> DetectionLimit:
    """Compute the limit for the median row count and the median threshold of the usable calibration windows."""
    reference = check.reference
    is_usable = check.usable_window_mask[0]
    if is_usable.any():
        row_count = int(np.median(reference.window_row_counts[0, is_usable]))
        phases = reference.phases.phase_by_window[is_usable]
    else:
        row_count = int(reference.cell_counts[0].sum())
        phases = np.zeros(1, dtype=np.int64)
    thresholds = check.compute_threshold(np.full((len(phases), 1), row_count), phases)[:, 0]
    threshold = float(np.sort(thresholds)[len(phases) // 2])
    detectable = _describe_smallest_change(check, row_count, threshold)
    return DetectionLimit(reference.bin_spec.name, threshold, bool(check.is_calibrated[0]), detectable)


def _describe_smallest_change(check: PsiCheck, row_count: int, threshold: float) -> str:
    """Describe the smallest candidate change such that it and all larger ones exceed `threshold`."""
    bin_spec = check.reference.bin_spec
    reference_counts = check.reference.cell_counts[0]
    if not reference_counts[:-1].any():
        return _UNKNOWN_LIMIT
    if is_continuous(bin_spec):
        standard_deviation = float(np.nanstd(rescaling.interpolate_quantiles(bin_spec, reference_counts)))
        if not 0 < standard_deviation < np.inf:
            return _UNKNOWN_LIMIT
        shifts = _list_candidate_shifts(bin_spec, standard_deviation)
        present_proportions = _simulate_shifts(bin_spec, reference_counts, shifts)
    else:
        present_proportions = _simulate_moved_rows(reference_counts)
    missing_rate = distances.compute_proportions(reference_counts)[-1]
    missing_column = np.full(len(present_proportions), missing_rate)
    proportions = np.column_stack([present_proportions * (1 - missing_rate), missing_column])
    simulated_counts = np.round(proportions * row_count).astype(np.int64)
    psi = check.compute_psi(reference_counts, simulated_counts[:, None])

    undetected_indices = np.flatnonzero(psi <= threshold)
    candidate_index = undetected_indices[-1] + 1 if len(undetected_indices) else 0
    if candidate_index >= len(simulated_counts):
        return _UNKNOWN_LIMIT
    if is_continuous(bin_spec):
        shift = float(shifts[candidate_index])
        return f"+{format_number(shift)} ({shift / standard_deviation:.2g} SD)"
    return f"{format_percent(_CANDIDATE_PROPORTIONS[candidate_index])} of rows"


def _list_candidate_shifts(bin_spec: BinSpec, standard_deviation: float) -> FloatArray:
    """Return ascending shifts with two significant digits, in steps that the feature's values can take.

    A smaller step would move a frequent integer out of its bin, which no shift of integers can do.
    """
    shifts = np.array([float(f"{shift:.2g}") for shift in _CANDIDATE_SHIFTS * standard_deviation])
    for decimals in range(ROUNDED_DECIMALS):
        if is_rounded(np.array(bin_spec.cut_values), decimals).all():
            return np.unique(np.maximum(shifts.round(decimals), 10.0**-decimals))
    return np.unique(shifts)


def _simulate_shifts(bin_spec: BinSpec, reference_counts: IntArray, shifts: FloatArray) -> FloatArray:
    """Return the proportions, [shift, present cell], after adding each of `shifts` to all values."""
    shifted_cuts = np.array(bin_spec.cuts) - shifts[:, None]
    cdf = np.interp(shifted_cuts, bin_spec.cuts, rescaling.compute_cdf(reference_counts))
    return np.asarray(np.diff(cdf, prepend=0, append=1))


def _simulate_moved_rows(reference_counts: IntArray) -> FloatArray:
    """Return the proportions, [candidate, present cell], after moving rows to the second most frequent cell."""
    proportions = distances.compute_proportions(reference_counts[:-1])
    cells_by_frequency = np.argsort(-proportions, kind="stable")
    target_cell = cells_by_frequency[min(1, len(proportions) - 1)]
    target_proportions = np.eye(len(proportions))[target_cell]
    movable_proportion = max(1 - proportions[target_cell], 1e-9)
    weights = np.minimum(_CANDIDATE_PROPORTIONS / movable_proportion, 1)[:, None]
    return np.asarray(proportions * (1 - weights) + target_proportions * weights)
