"""A model's metrics and their 95% intervals, from sums that are aggregated in Spark."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from drift_spark.core.bins import IntArray

ModelTask = Literal["binary", "multiclass", "regression"]

Z95 = 1.959964
"""The z-score of a two-sided 95% interval."""
CALIBRATION_BINS = 10
DEFAULT_CUTOFF = 0.5
"""Without a prediction column, a score of at least this value predicts the positive class."""
MIN_PROBABILITY = 2.0**-52
"""Log loss clips scores this far from 0 and 1, as scikit-learn does."""
NO_LABELS_NOTE = "no row has both a label and a model output"
NOT_PROBABILITIES_NOTE = "the score is not a probability: it has values outside 0 to 1"
NULL_SCORES = "the score is null, or not a finite number, in every labelled row"


class MomentSums(NamedTuple):
    """The count, sum and sum of squares of one number per row."""

    row_count: int = 0
    total: float = 0.0
    sum_of_squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.row_count

    @property
    def variance(self) -> float:
        """The population variance. It is infinite if `sum_of_squares` has overflowed."""
        if not math.isfinite(self.sum_of_squares):
            return math.inf
        return max(self.sum_of_squares / self.row_count - self.mean**2, 0)

    @property
    def standard_error(self) -> float:
        """The standard error of the mean. It is infinite if `variance` is."""
        return math.sqrt(self.variance / max(self.row_count - 1, 1))


EMPTY_SUMS = MomentSums()


class ClassCounts(NamedTuple):
    """The numbers of rows that are labelled with one class, predicted as it, and both."""

    actual: float
    predicted: float
    true_positives: float


class RankSums(NamedTuple):
    """The sums that give the one-vs-rest AUC of a class. Ties count half."""

    positives: MomentSums
    """For each row of the class, the proportion of the other rows that have a lower score."""
    negatives: MomentSums
    """For each other row, the proportion of the class's rows that have a lower score."""


class LabelsByCell(NamedTuple):
    """Row counts for each cell of one class's score, without the cell of missing scores."""

    rows: IntArray
    labelled: IntArray
    positives: IntArray
    """The rows labelled with the class."""
    predicted: IntArray
    """The labelled rows that are predicted as the class."""
    true_positives: IntArray

    @classmethod
    def empty(cls, cell_count: int) -> "LabelsByCell":
        return cls(*np.zeros((len(cls._fields), cell_count), dtype=np.int64))


@dataclass(frozen=True)
class LabelSums:
    """Aggregates of the labelled rows of one window and segment. Each task fills only the fields that it needs."""

    n_rows: int = 0
    n_labelled: int = 0
    n_matched: int = 0
    """Rows for which any label was found, usable or not."""
    n_conflicting: int = 0
    unreadable_count: int = 0
    """Rows whose label is none of the classes that have a score; for a binary model, or whose prediction is none."""
    classes: tuple[ClassCounts, ...] = ()
    """Binary: the positive class, then the negative."""
    ranks: tuple[RankSums, ...] = ()
    """One element for each class that has a score. In a binary model that is the positive one."""
    by_cell: tuple[LabelsByCell, ...] = ()
    """For each class that has a score, if counts by cell were requested."""
    losses: MomentSums = EMPTY_SUMS
    """Classifiers: log loss. Regression: absolute error."""
    residuals: MomentSums = EMPTY_SUMS
    """The score or prediction, minus the label."""
    squared_errors: MomentSums = EMPTY_SUMS
    labels: MomentSums = EMPTY_SUMS
    """Regression: the labels of the rows that have a prediction."""
    predictions: MomentSums = EMPTY_SUMS
    """Regression: the predictions of the rows that have a label."""
    calibration_gap: float = 0.0
    """The sum, over equal bins of the score, of the absolute value of each bin's summed residuals."""
    out_of_range_count: int = 0
    """The number of scores outside [0, 1]."""


class MetricValue(NamedTuple):
    """A metric's value, or None and a note that says why."""

    value: float | None
    low: float | None = None
    high: float | None = None
    standard_error: float = 0.0
    sample_size: float = 0.0
    """The row count that determines the standard error, such as the number of positives for recall."""
    note: str | None = None


def get_metric_names(task: ModelTask, has_score: bool) -> tuple[str, ...]:
    """Return the metrics of `task`. For a multiclass model, `has_score` means a probability for each class."""
    if task == "regression":
        return ("rmse", "mae", "bias")
    if task == "multiclass":
        return ("macro_auc", "accuracy", "macro_f1", "log_loss") if has_score else ("accuracy", "macro_f1")
    prediction_metrics = ("accuracy", "precision", "recall", "f1")
    return ("roc_auc", *prediction_metrics, "log_loss", "calibration_error") if has_score else prediction_metrics


def compute_metrics(task: ModelTask, label_sums: LabelSums) -> dict[str, MetricValue]:
    """Compute every metric of `task`, by name. An undefined metric has the value None and a note."""
    metric_names = get_metric_names(task, has_score=True)
    if not label_sums.n_labelled:
        return dict.fromkeys(metric_names, MetricValue(None, note=NO_LABELS_NOTE))
    if task == "regression":
        return {
            "rmse": _compute_rmse(label_sums.squared_errors),
            "mae": _compute_mean(label_sums.losses, min_value=0),
            "bias": _compute_mean(label_sums.residuals),
        }

    scored_count = _count_scored_rows(label_sums)
    if task == "multiclass":
        score_metrics = {"macro_auc": _compute_macro_auc(label_sums.ranks), "log_loss": _compute_log_loss(label_sums)}
        prediction_metrics = compute_multiclass_metrics(label_sums.classes)
    else:
        score_metrics = {
            "roc_auc": compute_auc(label_sums.ranks[0], has_null_scores=scored_count < label_sums.n_labelled),
            "log_loss": _compute_log_loss(label_sums),
            "calibration_error": _compute_calibration_error(label_sums),
        }
        prediction_metrics = compute_binary_metrics(label_sums.classes)
    if not scored_count:
        score_metrics = dict.fromkeys(score_metrics, MetricValue(None, note=NULL_SCORES))
    metrics = score_metrics | prediction_metrics
    return {name: metrics[name] for name in metric_names}


def compute_multiclass_metrics(classes: tuple[ClassCounts, ...]) -> dict[str, MetricValue]:
    """Compute the metrics of a multiclass model's predictions, from observed or expected counts."""
    if not classes:
        return dict.fromkeys(get_metric_names("multiclass", has_score=False), MetricValue(None, note=NO_LABELS_NOTE))
    return {"accuracy": _compute_accuracy(classes), "macro_f1": _compute_macro_f1(classes)}


def compute_binary_metrics(classes: tuple[ClassCounts, ...]) -> dict[str, MetricValue]:
    """Compute the metrics of a binary model's predictions, from observed or expected counts, positive class first."""
    if not classes:
        note = f"{NOT_PROBABILITIES_NOTE}; give `model.prediction`"
        return dict.fromkeys(get_metric_names("binary", has_score=False), MetricValue(None, note=note))
    actual, predicted, true_positives = classes[0]
    return {
        "accuracy": _compute_accuracy(classes),
        "precision": _compute_proportion(true_positives, predicted, "no labelled row is predicted positive"),
        "recall": _compute_proportion(true_positives, actual, "no label is positive"),
        "f1": _compute_f1(classes[0]),
    }


def compute_auc(ranks: RankSums, has_null_scores: bool = False) -> MetricValue:
    """Compute the AUC with DeLong's variance. `has_null_scores` says that `ranks` omits some labelled rows."""
    positives, negatives = ranks
    if not (positives.row_count and negatives.row_count):
        subject = "every label of a row with a score" if has_null_scores else "every label"
        only_class = "positive" if positives.row_count else "negative"
        return MetricValue(None, note=f"{subject} is {only_class}")
    return _build_bounded_metric(
        positives.mean,
        _compute_delong_variance(ranks),
        sample_size=1 / (1 / positives.row_count + 1 / negatives.row_count),
        fallback_size=min(positives.row_count, negatives.row_count),
    )


def _count_scored_rows(label_sums: LabelSums) -> int:
    if not label_sums.ranks:
        return 0
    positives, negatives = label_sums.ranks[0]
    return positives.row_count + negatives.row_count


def _compute_delong_variance(ranks: RankSums) -> float:
    return ranks.positives.standard_error**2 + ranks.negatives.standard_error**2


def _compute_proportion(successes: float, trials: float, undefined_note: str) -> MetricValue:
    """Compute a proportion with Wilson's interval, which has a non-zero width even at 0 and 1."""
    if trials <= 0:
        return MetricValue(None, note=undefined_note)
    proportion = min(max(successes / trials, 0), 1)
    correction = Z95**2 / trials
    centre = (proportion + correction / 2) / (1 + correction)
    variance = proportion * (1 - proportion) / trials + correction / (4 * trials)
    half_width = Z95 * math.sqrt(variance) / (1 + correction)
    low = max(min(centre - half_width, proportion), 0)
    high = min(max(centre + half_width, proportion), 1)
    return MetricValue(proportion, low, high, standard_error=half_width / Z95, sample_size=trials)


def _compute_accuracy(classes: tuple[ClassCounts, ...]) -> MetricValue:
    correct_count = sum(counts.true_positives for counts in classes)
    row_count = sum(counts.actual for counts in classes)
    return _compute_proportion(correct_count, row_count, NO_LABELS_NOTE)


def _compute_f1(counts: ClassCounts) -> MetricValue:
    """Compute F1 and its interval from the Jaccard index, which is a proportion."""
    union_count = counts.actual + counts.predicted - counts.true_positives
    jaccard = _compute_proportion(counts.true_positives, union_count, "no label or prediction is positive")
    if jaccard.value is None or jaccard.low is None or jaccard.high is None:
        return jaccard
    f1 = _convert_jaccard_to_f1(jaccard.value)
    low = _convert_jaccard_to_f1(jaccard.low)
    high = _convert_jaccard_to_f1(jaccard.high)
    return MetricValue(f1, low, high, standard_error=(high - low) / (2 * Z95), sample_size=jaccard.sample_size)


def _convert_jaccard_to_f1(jaccard: float) -> float:
    return 2 * jaccard / (1 + jaccard)


def _compute_macro_f1(classes: tuple[ClassCounts, ...]) -> MetricValue:
    """Compute the macro F1, with its variance by the delta method.

    A misclassified row affects two classes, so it counts twice in the variance of each.
    """
    f1_scores = []
    variance_sum = 0.0
    for actual, predicted, true_positives in classes:
        denominator = actual + predicted
        f1 = 2 * true_positives / denominator
        error_count = denominator - 2 * true_positives
        f1_scores.append(f1)
        variance_sum += (4 * true_positives * (1 - f1) ** 2 + 2 * error_count * f1**2) / denominator**2
    macro_f1 = math.fsum(f1_scores) / len(classes)
    variance = variance_sum / len(classes) ** 2
    row_count = sum(counts.actual for counts in classes)
    return _build_bounded_metric(macro_f1, variance, sample_size=row_count, fallback_size=row_count)


def _compute_macro_auc(ranks: tuple[RankSums, ...]) -> MetricValue:
    """Compute the mean one-vs-rest AUC of the classes that occur among the labels."""
    observed_ranks = [sums for sums in ranks if sums.positives.row_count and sums.negatives.row_count]
    if not observed_ranks:
        return MetricValue(None, note="the rows with a score have labels of fewer than two classes")
    class_count = len(observed_ranks)
    row_count = observed_ranks[0].positives.row_count + observed_ranks[0].negatives.row_count
    macro_auc = math.fsum(sums.positives.mean for sums in observed_ranks) / class_count
    independent_variance = math.fsum(map(_compute_delong_variance, observed_ranks)) / class_count**2
    # The AUCs share their rows, and so covary. With two classes they are equal; the factor for more is from simulation.
    covariance_factor = 2 if class_count == 2 else 1.5
    variance = independent_variance * covariance_factor
    return _build_bounded_metric(macro_auc, variance, sample_size=row_count, fallback_size=row_count)


def _build_bounded_metric(value: float, variance: float, sample_size: float, fallback_size: float) -> MetricValue:
    """Give a `value` in [0, 1] Wilson's interval, at the number of trials for which a proportion has this `variance`.

    `fallback_size` trials are used if `variance` is 0, or if `value` is 0 or 1.
    """
    trials = fallback_size
    if variance > 0 and 0 < value < 1:
        trials = value * (1 - value) / variance
    proportion = _compute_proportion(value * trials, trials, NO_LABELS_NOTE)
    return proportion._replace(sample_size=sample_size)


def _compute_log_loss(label_sums: LabelSums) -> MetricValue:
    if label_sums.out_of_range_count:
        return MetricValue(None, note=NOT_PROBABILITIES_NOTE)
    if not label_sums.losses.row_count:
        return MetricValue(None, note="no label is one of the score's classes")
    return _compute_mean(label_sums.losses, min_value=0)


def _compute_calibration_error(label_sums: LabelSums) -> MetricValue:
    row_count = label_sums.residuals.row_count
    if label_sums.out_of_range_count or not row_count:
        return MetricValue(None, note=NOT_PROBABILITIES_NOTE)
    calibration_error = label_sums.calibration_gap / row_count
    return _build_normal_metric(calibration_error, label_sums.residuals.standard_error, row_count, min_value=0)


def _compute_mean(sums: MomentSums, min_value: float = -math.inf) -> MetricValue:
    return _build_normal_metric(sums.mean, sums.standard_error, sums.row_count, min_value)


def _build_normal_metric(value: float, standard_error: float, sample_size: float, min_value: float) -> MetricValue:
    """Give `value` a normal interval, clipped below at `min_value`.

    There is no interval with fewer than two rows or an infinite `standard_error`. A finite value can still alert.
    """
    if not math.isfinite(value):
        return MetricValue(None, note="the errors are too large to sum")
    if not math.isfinite(standard_error):
        note = "the errors are too large to compute an interval"
        return MetricValue(value, standard_error=math.inf, sample_size=sample_size, note=note)
    if sample_size < 2:
        return MetricValue(value, sample_size=sample_size)
    low = max(value - Z95 * standard_error, min_value)
    high = value + Z95 * standard_error
    return MetricValue(value, low, high, standard_error, sample_size)


def _compute_rmse(squared_errors: MomentSums) -> MetricValue:
    """Compute the RMSE, with the roots of the MSE's interval and a standard error by the delta method."""
    mse = _compute_mean(squared_errors, min_value=0)
    rmse = _compute_optional_root(mse.value)
    return MetricValue(
        value=rmse,
        low=_compute_optional_root(mse.low),
        high=_compute_optional_root(mse.high),
        standard_error=mse.standard_error / (2 * rmse) if rmse else 0.0,
        sample_size=mse.sample_size,
        note=mse.note,
    )


def _compute_optional_root(value: float | None) -> float | None:
    return None if value is None else math.sqrt(value)
