"""Confidence-based estimates of a classifier's metrics, from the cell counts of its scores alone.

The reference's labels give the probability that a row in each cell belongs to a class. While those probabilities
hold, a window's counts imply its confusion matrix and its ROC curve. Concept drift changes the probabilities, and so
cannot be detected here. Cell counts always end with the cell of missing scores, whose rows are excluded.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from drift_spark.core.bins import BinSpec, FloatArray, IntArray
from drift_spark.stats.performance.calibration import ClassCalibration, ScoreCalibration
from drift_spark.stats.performance.label_rates import LabelRates, estimate_labelled_rows
from drift_spark.stats.performance.metrics import (
    DEFAULT_CUTOFF,
    MIN_PROBABILITY,
    ClassCounts,
    MetricValue,
    compute_binary_metrics,
    compute_multiclass_metrics,
)

MetricEstimates = dict[str, MetricValue]
"""Estimates by metric name, without the undefined ones. `sample_size` is that expected for the measured metric."""

_MAX_LOG_ODDS_SHIFT = 10.0
_BISECTION_STEPS = 24


def estimate_binary_metrics(
    bin_spec: BinSpec,
    calibration: ScoreCalibration,
    cell_counts: IntArray,
    predicted_proportion: float | None = None,
    label_rates: LabelRates = (),
    is_descending: bool = False,
) -> MetricEstimates:
    """Estimate the metrics of a binary model on the rows that are expected to get a label at `label_rates`.

    `predicted_proportion` is the proportion of all rows predicted positive, which are assumed to have the highest
    scores. With `is_descending`, lower cells mean the positive class, whose probability is then 1 minus the score.
    """
    row_counts = cell_counts[:-1].astype(float)
    labelled_counts = estimate_labelled_rows(row_counts, label_rates)
    if not labelled_counts.any() or not bin_spec.cuts:
        return {}
    positives = labelled_counts * calibration.predict_probabilities(row_counts)
    scores = _get_cell_scores(bin_spec)
    if is_descending:
        row_counts = row_counts[::-1]
        labelled_counts = labelled_counts[::-1]
        positives = positives[::-1]
        if scores is not None:
            scores = 1 - scores[::-1]
    negatives = labelled_counts - positives
    sample_size = labelled_counts.sum()

    estimates = {"roc_auc": _estimate_auc(positives, negatives)}
    if scores is not None:
        total_loss = -(positives @ np.log(scores) + negatives @ np.log1p(-scores))
        estimates["log_loss"] = MetricValue(float(total_loss / sample_size), sample_size=sample_size)
        if predicted_proportion is None:
            predicted_proportion = row_counts[scores >= DEFAULT_CUTOFF].sum() / row_counts.sum()
    if predicted_proportion is not None:
        predicted_fractions = _compute_predicted_fractions(row_counts, predicted_proportion)
        estimates |= _estimate_prediction_metrics(labelled_counts, positives, predicted_fractions)
    return _drop_undefined(estimates)


def estimate_multiclass_metrics(
    bin_specs: Sequence[BinSpec],
    calibrations: Sequence[ClassCalibration],
    cell_counts: Sequence[IntArray],
    predicted_proportions: FloatArray | None,
    label_rates: Sequence[LabelRates],
) -> MetricEstimates:
    """Estimate the metrics of a multiclass model from the marginal distribution of each class's score.

    Each argument has one element per class. `predicted_proportions` are the proportions of all rows predicted as each
    class, or None if the model has no prediction column.
    """
    labelled_counts = [
        estimate_labelled_rows(counts[:-1].astype(float), rates)
        for counts, rates in zip(cell_counts, label_rates, strict=True)
    ]
    if not all(counts.any() for counts in labelled_counts):
        return {}
    sample_size = float(np.mean([counts.sum() for counts in labelled_counts]))
    labelled_counts = [counts * sample_size / counts.sum() for counts in labelled_counts]

    label_probabilities = []
    prediction_probabilities = []
    for calibration, counts in zip(calibrations, labelled_counts, strict=True):
        label_probabilities.append(calibration.actual.predict_probabilities(counts))
        prediction_probabilities.append(calibration.predicted.predict_probabilities(counts))

    # Each class was calibrated separately, but together they must account for every row, as labels and as predictions.
    positives = _match_total(labelled_counts, label_probabilities, sample_size)
    if predicted_proportions is None or any(label_rates):
        predictions = _match_total(labelled_counts, prediction_probabilities, sample_size)
    else:
        predictions = []
        for counts, probabilities, proportion in zip(
            labelled_counts, prediction_probabilities, predicted_proportions, strict=True
        ):
            predictions.extend(_match_total([counts], [probabilities], proportion * sample_size))

    estimates = compute_multiclass_metrics(_estimate_class_counts(calibrations, positives, predictions))
    estimates["macro_auc"] = _estimate_macro_auc(labelled_counts, positives, sample_size)
    estimates["log_loss"] = _estimate_multiclass_log_loss(bin_specs, positives, sample_size)
    return _drop_undefined(estimates)


def _compute_predicted_fractions(row_counts: FloatArray, predicted_proportion: float) -> FloatArray:
    """Compute the fraction of each cell that is predicted positive, filling from the last cell downward."""
    row_count = row_counts.sum()
    rows_in_higher_cells = row_count - np.cumsum(row_counts)
    remaining_predictions = predicted_proportion * row_count - rows_in_higher_cells
    divisors = np.maximum(row_counts, 1)
    proportions = remaining_predictions / divisors
    return np.asarray(np.clip(proportions, 0, 1))


def _estimate_prediction_metrics(
    labelled_counts: FloatArray, positives: FloatArray, predicted_fractions: FloatArray
) -> MetricEstimates:
    """Estimate the metrics of a binary model's confusion matrix. All arguments have shape [cell]."""
    sample_size = labelled_counts.sum()
    actual = positives.sum()
    predicted = labelled_counts @ predicted_fractions
    true_positives = positives @ predicted_fractions
    true_negatives = sample_size - actual - predicted + true_positives
    positive_class = ClassCounts(actual, predicted, true_positives)
    negative_class = ClassCounts(sample_size - actual, sample_size - predicted, true_negatives)
    return compute_binary_metrics((positive_class, negative_class))


def _estimate_class_counts(
    calibrations: Sequence[ClassCalibration], positives: Sequence[FloatArray], predictions: Sequence[FloatArray]
) -> tuple[ClassCounts, ...]:
    """Estimate each class's counts. As in the measured macro averages, a class that the window lacks is omitted."""
    classes = []
    for calibration, class_positives, class_predictions in zip(calibrations, positives, predictions, strict=True):
        actual = class_positives.sum()
        predicted = class_predictions.sum()
        correct = float(class_predictions @ calibration.correct.predict_probabilities(class_predictions))
        if actual + predicted >= 1:
            classes.append(ClassCounts(actual, predicted, min(correct, actual)))
    return tuple(classes)


def _estimate_macro_auc(
    labelled_counts: Sequence[FloatArray], positives: Sequence[FloatArray], sample_size: float
) -> MetricValue:
    """Estimate the mean one-vs-rest AUC of the classes that are expected to have at least one row."""
    aucs = []
    for class_positives, counts in zip(positives, labelled_counts, strict=True):
        if class_positives.sum() >= 1:
            auc = _estimate_auc(class_positives, counts - class_positives)
            if auc.value is not None:
                aucs.append(auc.value)
    if not aucs:
        return MetricValue(None)
    return MetricValue(float(np.mean(aucs)), sample_size=sample_size)


def _estimate_multiclass_log_loss(
    bin_specs: Sequence[BinSpec], positives: Sequence[FloatArray], sample_size: float
) -> MetricValue:
    """Estimate the log loss, which is undefined unless every class's score is a probability."""
    log_likelihoods = []
    for bin_spec, class_positives in zip(bin_specs, positives, strict=True):
        scores = _get_cell_scores(bin_spec)
        if scores is None:
            return MetricValue(None)
        log_likelihoods.append(class_positives @ np.log(scores))
    return MetricValue(float(-sum(log_likelihoods) / sample_size), sample_size=sample_size)


def _drop_undefined(estimates: MetricEstimates) -> MetricEstimates:
    return {name: estimate for name, estimate in estimates.items() if estimate.value is not None}


def _estimate_auc(positives: FloatArray, negatives: FloatArray) -> MetricValue:
    """Estimate the AUC from expected counts by cell. Rows in the same cell count as ties."""
    positive_count = float(positives.sum())
    negative_count = float(negatives.sum())
    if min(positive_count, negative_count) <= 0:
        return MetricValue(None)
    negatives_below = np.cumsum(negatives) - negatives / 2
    auc = float(positives @ negatives_below / (positive_count * negative_count))
    return MetricValue(auc, sample_size=1 / (1 / positive_count + 1 / negative_count))


def _get_cell_scores(bin_spec: BinSpec) -> FloatArray | None:
    """Return each cell's midpoint, or None if the reference has scores outside [0, 1].

    The two outer cells get the reference's minimum and maximum.
    """
    min_score = bin_spec.cut_values[0]
    max_score = bin_spec.cut_values[-1]
    if min_score < 0 or max_score > 1:
        return None
    boundaries = np.array([min_score, *bin_spec.cut_values, max_score])
    midpoints = (boundaries[:-1] + boundaries[1:]) / 2
    return np.asarray(np.clip(midpoints, MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def _match_total(
    row_counts: Sequence[FloatArray], probabilities: Sequence[FloatArray], total: float
) -> list[FloatArray]:
    """Return `row_counts` times `probabilities`, after one common shift of all log odds.

    The shift is found by bisection, so that the sum of the result is as near to `total` as possible.
    """
    all_row_counts = np.concatenate(row_counts)
    log_odds = special.logit(np.concatenate(probabilities))
    min_shift = -_MAX_LOG_ODDS_SHIFT
    max_shift = _MAX_LOG_ODDS_SHIFT
    for _ in range(_BISECTION_STEPS):
        shift = (min_shift + max_shift) / 2
        expected_counts = all_row_counts * special.expit(log_odds + shift)
        if expected_counts.sum() < total:
            min_shift = shift
        else:
            max_shift = shift
    split_indices = np.cumsum([len(counts) for counts in row_counts[:-1]], dtype=int)
    return np.split(expected_counts, split_indices)
