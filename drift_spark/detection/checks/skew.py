"""Detect training-serving skew: a calibration period counts as normal only where it resembles the reference."""

import numpy as np

from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.detection.proportions.effect_size import CRITICAL_EFFECT
from drift_spark.detection.proportions.index import GROUPS_PER_FEATURE, ProportionIndex, get_present_group
from drift_spark.detection.proportions.scale import divide_counts
from drift_spark.stats import distances, tuning


def find_skewed_groups(baseline: Baseline, index: ProportionIndex, epsilon: float) -> BoolArray:
    """Return, for each group, whether the pooled calibration period differs severely from the reference."""
    is_skewed = np.zeros(GROUPS_PER_FEATURE * len(baseline.bin_specs), dtype=bool)
    if baseline.calibrated_on_reference or not baseline.calibration.rows.any():
        return is_skewed
    reference_counts = [counts[0] for counts in baseline.reference]
    calibration_counts = [counts[:, 0].sum(axis=0) for counts in baseline.calibration.cells]

    proportion_indices = np.flatnonzero(index.match_checks(lambda check: check.detects_skew))
    expected = _compute_proportions(index, reference_counts)[proportion_indices]
    observed = _compute_proportions(index, calibration_counts)[proportion_indices]
    is_critical = index.classify_effect_size(proportion_indices, expected, observed) == CRITICAL_EFFECT
    is_skewed[index.group_indices[proportion_indices[is_critical]]] = True

    for feature_index, bin_spec in enumerate(baseline.bin_specs):
        expected_bins = bin_spec.to_bins(reference_counts[feature_index])[:-1]
        observed_bins = bin_spec.to_bins(calibration_counts[feature_index])[:-1]
        if distances.compute_psi(expected_bins, observed_bins, epsilon) > tuning.SKEW_PSI:
            is_skewed[get_present_group(feature_index)] = True
    return is_skewed


def _compute_proportions(index: ProportionIndex, cell_counts: list[IntArray]) -> FloatArray:
    """Return all proportions of the index, from one [cell] array per feature."""
    counts = index.count_proportions([feature_counts[None, None] for feature_counts in cell_counts])
    return divide_counts(counts.numerators[0, 0], counts.denominators[0, 0, index.group_indices])
