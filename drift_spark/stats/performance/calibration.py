"""Score calibration: the probability that a row in each cell of a score is positive, fitted on reference labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from drift_spark.core.bins import FloatArray, IntArray
from drift_spark.stats.performance.label_rates import LabelRates, estimate_labelled_rows
from drift_spark.stats.performance.metrics import LabelsByCell

MIN_LABELS_PER_CLASS = 20
"""With fewer labels of a class than this, a calibration would be mostly noise."""
MIN_WINDOW_EFFECT_WINDOWS = 10
"""The number of windows that are needed to fit a window effect."""
MIN_WINDOW_EFFECT_Z = 3.0
"""A window effect is kept only if it lies this many standard errors from zero."""


@dataclass(frozen=True)
class ScoreCalibration:
    """A piecewise linear function from a score's cell index to a probability. Field names are stored as JSON keys."""

    cells: tuple[float, ...]
    """The cell indices of the knots."""
    chances: tuple[float, ...]
    """The probability at each knot."""
    spillover: float = 0.0
    """The window effect: the slope of each row's log odds on its window's log odds.

    In a window with high scores, even the rows with low scores may be positive more often.
    """
    levels: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The lowest, mean and highest log odds of a reference window. The effect is not extrapolated beyond them."""
    label_rates: LabelRates = ()
    """The label rates of the reference rows that the calibration was fitted on."""

    def predict_probabilities(self, row_counts: FloatArray) -> FloatArray:
        """Predict each cell's probability in a window that has `row_counts` rows per cell."""
        probabilities = np.interp(np.arange(len(row_counts)), self.cells, self.chances)
        if not self.spillover:
            return np.asarray(probabilities)
        labelled_counts = estimate_labelled_rows(row_counts, self.label_rates)
        if not labelled_counts.any():
            return np.asarray(probabilities)

        min_log_odds, mean_log_odds, max_log_odds = self.levels
        positive_rate = labelled_counts @ probabilities / labelled_counts.sum()
        window_log_odds = np.clip(special.logit(positive_rate), min_log_odds, max_log_odds)
        window_effect = self.spillover * (window_log_odds - mean_log_odds)
        return np.asarray(special.expit(special.logit(probabilities) + window_effect))


@dataclass(frozen=True)
class ClassCalibration:
    """Three calibrations of one class's score, in a multiclass model."""

    actual: ScoreCalibration
    """The probability that a row belongs to the class."""
    predicted: ScoreCalibration
    """The probability that it is predicted as the class. For a score below 0.5, that depends on the other classes."""
    correct: ScoreCalibration
    """The probability that such a prediction is correct."""


def fit_score_calibration(
    labelled_counts: IntArray, positive_counts: IntArray, label_rates: LabelRates = ()
) -> ScoreCalibration | None:
    """Fit a calibration to counts of shape [window, cell], which exclude the cell of missing scores.

    Return None if either class has fewer than MIN_LABELS_PER_CLASS labels.
    """
    positive_count = positive_counts.sum()
    negative_count = labelled_counts.sum() - positive_count
    if min(positive_count, negative_count) < MIN_LABELS_PER_CLASS:
        return None
    calibration = _fit_isotonic_regression(labelled_counts.sum(axis=0), positive_counts.sum(axis=0))
    calibration = replace(calibration, label_rates=label_rates)
    return _add_window_effect(calibration, labelled_counts, positive_counts.sum(axis=1))


def fit_class_calibration(counts: LabelsByCell, label_rates: LabelRates = ()) -> ClassCalibration:
    """Fit the calibrations of one class. At least one row in `counts` must have a label."""
    actual = _fit_isotonic_regression(counts.labelled, counts.positives)
    if counts.predicted.sum() >= MIN_LABELS_PER_CLASS:
        correct = _fit_isotonic_regression(counts.predicted, counts.true_positives)
    else:
        correct = actual
    # This probability is exactly 0 or 1 over long ranges, which centring would turn into slopes.
    predicted = _fit_isotonic_regression(counts.labelled, counts.predicted, is_centred=False)
    return ClassCalibration(replace(actual, label_rates=label_rates), predicted, correct)


def _fit_isotonic_regression(trials: IntArray, successes: IntArray, is_centred: bool = True) -> ScoreCalibration:
    """Fit a monotonic success rate, increasing or decreasing, to counts by cell.

    With `is_centred`, each constant step is reduced to its weighted centre, which removes most of its noise.
    """
    from sklearn.isotonic import isotonic_regression

    cells = np.flatnonzero(trials)
    weights = trials[cells].astype(float)
    rates = successes[cells] / weights
    is_increasing = bool(np.cov(cells, rates, aweights=weights, ddof=0)[0, 1] >= 0)
    fitted_rates = isotonic_regression(rates, sample_weight=weights, increasing=is_increasing)
    step_starts = np.flatnonzero(np.diff(fitted_rates, prepend=np.nan) != 0)

    if is_centred:
        centres = np.add.reduceat(cells * weights, step_starts) / np.add.reduceat(weights, step_starts)
        knot_cells = centres.round(2)
        knot_rates = fitted_rates[step_starts]
    else:
        step_ends = np.append(step_starts[1:], len(cells)) - 1
        knot_indices = np.union1d(step_starts, step_ends)
        knot_cells = cells[knot_indices].astype(float)
        knot_rates = fitted_rates[knot_indices]
    return ScoreCalibration(tuple(knot_cells.tolist()), tuple(knot_rates.round(8).tolist()))


def _add_window_effect(
    calibration: ScoreCalibration, labelled_counts: IntArray, positive_counts: IntArray
) -> ScoreCalibration:
    """Regress each window's excess of positives, in log odds, on the log odds that its scores imply.

    `labelled_counts` has shape [window, cell], and `positive_counts` has shape [window]. Return `calibration` unchanged
    if the slope is not significant.
    """
    probabilities = calibration.predict_probabilities(labelled_counts.sum(axis=0).astype(float))
    fisher_information = labelled_counts @ (probabilities * (1 - probabilities))
    is_usable = fisher_information >= MIN_LABELS_PER_CLASS / 4
    weights = fisher_information[is_usable]
    expected_positives = (labelled_counts @ probabilities)[is_usable]
    row_counts = labelled_counts.sum(axis=1)[is_usable]
    log_odds = special.logit(expected_positives / row_counts)
    if len(log_odds) < MIN_WINDOW_EFFECT_WINDOWS or np.ptp(log_odds) < 1e-6:
        return calibration

    excess_log_odds = (positive_counts[is_usable] - expected_positives) / weights
    mean_log_odds = np.average(log_odds, weights=weights)
    coefficients, covariance = np.polyfit(log_odds - mean_log_odds, excess_log_odds, 1, w=np.sqrt(weights), cov=True)
    slope = coefficients[0]
    if slope**2 <= MIN_WINDOW_EFFECT_Z**2 * covariance[0, 0]:
        return calibration
    levels = (round(float(log_odds.min()), 6), round(float(mean_log_odds), 6), round(float(log_odds.max()), 6))
    return replace(calibration, spillover=round(float(slope), 6), levels=levels)
