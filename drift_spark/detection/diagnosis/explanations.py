"""The explanations of a change, each with the part of the observed distribution that it does not predict.

An explanation that moves rows between cells is scored by the total variation distance. In a numeric feature, every
explanation also has a rank error: the mean distance between the observed and the predicted CDF.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import FloatArray
from drift_spark.detection.diagnosis.comparison import Comparison
from drift_spark.detection.proportions.monitored_feature import find_single_valued_cells
from drift_spark.stats import rescaling, tuning
from drift_spark.stats.rescaling import QuantileFit

MIN_RANK_ADVANTAGE = 0.03
"""A fitted factor or offset also absorbs noise, so it must lower the rank error by this much to win."""
_USUAL_VARIATION_LEVEL = 0.95
"""The quantile of the calibration windows' deviations that counts as usual."""
_MIN_SPREAD_DEVIATION = 0.25
"""The least usual deviation of the log of the spread."""
_MIN_FACTOR_DEVIATION = 0.02
"""The least uncertainty of the log of a factor."""
_MIN_KNOWN_QUANTILE_FRACTION = 0.9
"""Without a profile, quantiles outside the reference's range are unknown, and may contradict a factor."""
_MAX_MISFIT_RATIO = 0.8
"""A factor's misfit must be below this fraction of that of every other explanation."""


class ScaleFactor(NamedTuple):
    """A factor, and its bounds given the feature's usual variation between windows."""

    value: float
    low: float
    high: float
    rank_error: float


class _UsualVariation(NamedTuple):
    """How far normal windows lie from their pooled distribution."""

    rank_error: float
    log_spread: float
    log_factor: float


def compute_distance(comparison: Comparison, predicted: FloatArray) -> float:
    """Return the total variation distance between the observed and the `predicted` proportions, [present cell]."""
    return float(np.abs(comparison.observed_proportions - predicted).sum() / 2)


def predict_replacement(comparison: Comparison, cell: int) -> FloatArray:
    """Return the proportions, [present cell], if `cell` took its gain from all other cells alike."""
    expected = comparison.expected_proportions
    observed_proportion = comparison.observed_proportions[cell]
    predicted = expected * (1 - observed_proportion) / max(1 - expected[cell], 1e-12)
    predicted[cell] = observed_proportion
    return np.asarray(predicted)


def predict_recoding(comparison: Comparison, source_cell: int, target_cell: int) -> FloatArray:
    """Return the proportions, [present cell], if all rows of `source_cell` moved to `target_cell`."""
    predicted = comparison.expected_proportions.copy()
    predicted[target_cell] += predicted[source_cell]
    predicted[source_cell] = 0
    return predicted


def predict_selective_loss(comparison: Comparison) -> FloatArray:
    """Return the proportions, [present cell], closest to the observed ones that losing values can give.

    A loss cannot add rows to a cell. Without a loss, the result is the expected proportions.
    """
    capacities = comparison.expected_proportions / max(comparison.retained_fraction, 1e-12)
    predicted = np.minimum(comparison.observed_proportions, capacities)
    spare_capacities = capacities - predicted
    unassigned = 1 - predicted.sum()
    return np.asarray(predicted + unassigned * spare_capacities / max(spare_capacities.sum(), 1e-12))


def compute_rank_error(fit: QuantileFit, predicted: FloatArray) -> float:
    """Return the rank error of the `predicted` proportions, [present cell]."""
    predicted_fit = replace(fit, cdf=np.cumsum(predicted)[:-1])
    return float(predicted_fit.compute_rank_error(fit.window_quantiles))


def compute_replacement_rank_error(fit: QuantileFit, value: float, proportion: float) -> float:
    """Return the rank error if `proportion` of the rows, chosen at random, were replaced by `value`."""
    quantile_count = len(fit.window_quantiles)
    replaced_count = round(proportion * quantile_count)
    kept_indices = np.sort(np.argsort(np.abs(fit.window_quantiles - value), kind="stable")[replaced_count:])
    if not len(kept_indices):
        return 0.0
    levels = (np.arange(len(kept_indices)) + 0.5) / len(kept_indices)
    rank_error = replace(fit, levels=levels).compute_rank_error(fit.window_quantiles[kept_indices])
    return float(rank_error) * len(kept_indices) / quantile_count


def compute_moved_value_rank_error(comparison: Comparison, fit: QuantileFit, value: float, gain: float) -> float:
    """Return the lowest rank error of an offset or a factor that moves a frequent number to `value`.

    That number must have held at least half of `gain`. The result is infinite if there is none.
    """
    bin_spec = comparison.bin_spec
    is_source = find_single_valued_cells(bin_spec) & (comparison.expected_proportions >= gain / 2)
    rank_errors = [math.inf]
    for cell in np.flatnonzero(is_source).tolist():
        source_value = bin_spec.cut_values[cell]
        if source_value == value:
            continue
        rank_errors.append(float(fit.compute_rank_error(fit.window_quantiles - (value - source_value))))
        if value * source_value > 0:
            rank_errors.append(float(fit.compute_rank_error(fit.window_quantiles * (source_value / value))))
    return min(rank_errors)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # Values near the largest double then fit no factor.
def explain_by_factor(comparison: Comparison, fit: QuantileFit) -> ScaleFactor | None:
    """Return the factor that explains the window better than an offset, a selective loss and usual variation do."""
    quantiles = fit.window_quantiles
    # Quantiles that are interpolated within cells are evenly spaced whatever the values are.
    spacing = rescaling.find_spacing_factor(comparison.bin_spec, fit) if comparison.matching_profile else None
    # More distinct percentiles than values are interpolated, and their spacing is not that of the values.
    if spacing is not None and len(np.unique(quantiles)) <= comparison.present_count:
        margin = math.exp(_MIN_FACTOR_DEVIATION)
        rank_error = float(fit.compute_rank_error(quantiles / spacing))
        return ScaleFactor(spacing, spacing / margin, spacing * margin, rank_error)

    factor = fit.search_factor()
    is_mostly_known = np.isfinite(comparison.quantiles).mean() >= _MIN_KNOWN_QUANTILE_FRACTION
    if factor is None or not (rescaling.is_large_factor(factor) and is_mostly_known):
        return None
    rank_error = float(fit.compute_rank_error(quantiles / factor))
    loss_error = compute_rank_error(fit, predict_selective_loss(comparison))
    if loss_error - rank_error < MIN_RANK_ADVANTAGE:
        return None
    usual = _measure_usual_variation(comparison)
    if usual is None:
        return None

    def compute_misfit(error: float, log_spread: float) -> float:
        return max(error / usual.rank_error, abs(log_spread) / usual.log_spread)

    # An offset keeps the spread. A loss may change it in any way within the expected range.
    log_spread = fit.compute_log_spread_ratio()
    factor_misfit = compute_misfit(rank_error, log_spread - math.log(factor))
    offset_misfit = compute_misfit(fit.compute_offset_rank_error(), log_spread)
    loss_misfit = compute_misfit(loss_error, 0)
    is_unusual = abs(math.log(factor)) > usual.log_factor + math.log(tuning.MIN_SCALE_FACTOR)
    if not (is_unusual and factor_misfit <= min(1, _MAX_MISFIT_RATIO * min(offset_misfit, loss_misfit))):
        return None
    margin = math.exp(usual.log_factor)
    return ScaleFactor(factor, factor / margin, factor * margin, rank_error)


def _measure_usual_variation(comparison: Comparison) -> _UsualVariation | None:
    """Compare each calibration window with the sum of all of them.

    Return None for a segment that has rows in too few of them. Without any, return the minimums.
    """
    minimums = np.array([tuning.MAX_RESCALED_RANK_ERROR, _MIN_SPREAD_DEVIATION, _MIN_FACTOR_DEVIATION])
    bin_spec = comparison.bin_spec
    pooled_counts = comparison.calibration_counts.sum(axis=0)
    deviations = []
    for cell_counts in comparison.calibration_counts:
        quantiles = rescaling.interpolate_quantiles(bin_spec, cell_counts)
        fit = rescaling.build_quantile_fit(bin_spec, pooled_counts, quantiles)
        ratio = fit.compute_median_ratio() if fit else None
        if fit and ratio:
            rank_error = float(fit.compute_rank_error(fit.window_quantiles))
            deviations.append([rank_error, abs(fit.compute_log_spread_ratio()), abs(math.log(ratio))])
    if len(deviations) < tuning.MIN_CALIBRATED_WINDOWS and comparison.signal.segment.key and pooled_counts.any():
        return None
    if not deviations:
        return _UsualVariation(*minimums.tolist())
    usual_deviations = np.quantile(deviations, _USUAL_VARIATION_LEVEL, axis=0)
    return _UsualVariation(*np.fmax(usual_deviations, minimums).tolist())


def find_lost_cells(comparison: Comparison) -> tuple[int, int]:
    """Return the first and last cell of the numeric range whose proportion of the present values fell most."""
    losses = comparison.expected_proportions - comparison.observed_proportions
    cumulative_losses = np.concatenate([[0], np.cumsum(losses)])
    end = int((cumulative_losses - np.minimum.accumulate(cumulative_losses)).argmax())
    first_cell = int(cumulative_losses[: max(end, 1)].argmin())
    last_cell = max(end - 1, first_cell)
    # A range that reaches an end of the reference also covers the empty cell beyond it.
    is_occupied = (comparison.expected_proportions + comparison.observed_proportions) > 0
    if not is_occupied[:first_cell].any():
        first_cell = 0
    if not is_occupied[last_cell + 1 :].any():
        last_cell = len(losses) - 1
    return first_cell, last_cell
