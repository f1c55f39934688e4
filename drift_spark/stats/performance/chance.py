"""The metrics of a model without skill, and one-sided tests of whether a model is clearly worse than chance.

Each test requires both significance and a minimum effect size. A model without skill passes them all, and so does a
model on imbalanced classes whose accuracy is below the majority rate.
"""

import math
from collections.abc import Sequence

from scipy import special, stats

from drift_spark.stats.performance.metrics import (
    ClassCounts,
    LabelSums,
    MetricValue,
    ModelTask,
    MomentSums,
    RankSums,
    compute_auc,
)

CHANCE_AUC = 0.5
SIGNIFICANCE_LEVEL = 1e-4
CRITICAL_Z = float(-special.ndtri(SIGNIFICANCE_LEVEL))
MAX_AUC = 0.47
MAX_SINGLE_CLASS_AUC = 0.4
"""A permutation moves two classes or more, so one class alone needs a larger effect."""
MAX_ODDS_RATIO = 2 / 3
MAX_CORRELATION = -0.1
MAX_RELATIVE_RMSE = 3.0
"""In standard deviations of the label. Predicting the mean gives 1, a random label 1.4, and the 99th percentile 2.5."""
MIN_CLASS_ROWS = 20
MIN_CLASS_SHARE = 0.05
MIN_SKILL = 0.1
"""Accuracy this far above chance agreement shows that labels and predictions use the same classes."""
_MIN_RELATIVE_VARIANCE = 1e-10
"""A variance below this fraction of the mean square is lost in the rounding of the sums."""


def compute_chance_levels(task: ModelTask, sums: LabelSums) -> dict[str, float]:
    """Return, for each metric that measures skill, its value if the outputs were independent of the labels.

    For regression, that is the RMSE of predicting the mean. A binary model's accuracy is omitted, because it changes
    with the proportion of positives more than with skill.
    """
    if task == "regression":
        return {"rmse": math.sqrt(sums.labels.variance)} if sums.labels.row_count else {}
    levels = {"roc_auc" if task == "binary" else "macro_auc": CHANCE_AUC}
    row_count = sum(counts.actual for counts in sums.classes)
    if not row_count:
        return levels
    matches = [counts.actual * counts.predicted / row_count for counts in sums.classes]
    f1_scores = [
        2 * match_count / max(counts.actual + counts.predicted, 1)
        for match_count, counts in zip(matches, sums.classes, strict=True)
    ]
    if task == "binary":
        return levels | {"f1": f1_scores[0]}
    return levels | {"accuracy": sum(matches) / row_count, "macro_f1": sum(f1_scores) / len(f1_scores)}


def is_auc_below_chance(auc: MetricValue, limit: float = MAX_AUC) -> bool:
    """Test an AUC against 0.5, with the larger of its own standard error and that under the null hypothesis."""
    if auc.value is None or auc.value > limit:
        return False
    error = max(auc.standard_error, math.sqrt(1 / (12 * auc.sample_size)))
    return auc.value + CRITICAL_Z * error < CHANCE_AUC


def is_negatively_associated(counts: ClassCounts, row_count: float) -> bool:
    """Test by Fisher's exact test whether predicting a class makes that label less likely."""
    total = round(row_count)
    actual = round(counts.actual)
    predicted = round(counts.predicted)
    true_positives = round(counts.true_positives)
    true_negatives = total - actual - predicted + true_positives
    false_negatives = actual - true_positives
    false_positives = predicted - true_positives
    if true_positives * true_negatives >= MAX_ODDS_RATIO * false_negatives * false_positives:
        return False
    return bool(stats.hypergeom.cdf(true_positives, total, actual, predicted) < SIGNIFICANCE_LEVEL)


def has_permuted_scores(ranks: Sequence[RankSums]) -> bool:
    """Test whether a multiclass model's probabilities belong to other classes, from each one-vs-rest AUC."""
    inverted_count = 0
    for class_ranks in ranks:
        auc = compute_auc(class_ranks)
        if is_auc_below_chance(auc):
            inverted_count += 1
        row_count = class_ranks.positives.row_count + class_ranks.negatives.row_count
        is_common = class_ranks.positives.row_count >= MIN_CLASS_SHARE * row_count
        if is_common and is_auc_below_chance(auc, MAX_SINGLE_CLASS_AUC):
            return True
    return inverted_count >= 2


def has_permuted_predictions(classes: Sequence[ClassCounts]) -> bool:
    """Test whether two classes or more are negatively associated with their own prediction."""
    row_count = sum(counts.actual for counts in classes)
    inverted_classes = [counts for counts in classes if is_negatively_associated(counts, row_count)]
    return len(inverted_classes) >= 2


def has_unmatched_classes(classes: Sequence[ClassCounts]) -> bool:
    """Test whether labels and predictions each have common values that the other lacks, and show no skill."""
    row_count = sum(counts.actual for counts in classes)
    never_predicted = sum(counts.actual for counts in classes if not counts.predicted)
    never_labelled = sum(counts.predicted for counts in classes if not counts.actual)
    if min(never_predicted, never_labelled) < max(MIN_CLASS_ROWS, MIN_CLASS_SHARE * row_count):
        return False
    accuracy = sum(counts.true_positives for counts in classes) / row_count
    chance_agreement = sum(counts.actual * counts.predicted for counts in classes) / row_count**2
    return accuracy < chance_agreement + MIN_SKILL


def find_negative_correlation(sums: LabelSums) -> float | None:
    """Return Pearson's correlation of a regression's prediction and label if it is clearly negative, else None."""
    label_variance = _compute_variance(sums.labels)
    prediction_variance = _compute_variance(sums.predictions)
    if not (label_variance and prediction_variance) or sums.labels.row_count <= 3:
        return None
    residual_variance = sums.residuals.variance
    if math.isinf(residual_variance):
        return None
    covariance = (label_variance + prediction_variance - residual_variance) / 2
    correlation = max(covariance / math.sqrt(label_variance) / math.sqrt(prediction_variance), -1.0)
    critical_correlation = -math.tanh(CRITICAL_Z / math.sqrt(sums.labels.row_count - 3))
    return correlation if correlation < min(MAX_CORRELATION, critical_correlation) else None


def find_excessive_error(sums: LabelSums) -> float | None:
    """Return the RMSE in standard deviations of the label if it is clearly above MAX_RELATIVE_RMSE, else None."""
    label_variance = _compute_variance(sums.labels)
    if not label_variance:
        return None
    lower_bound = sums.squared_errors.mean - CRITICAL_Z * sums.squared_errors.standard_error
    if lower_bound > MAX_RELATIVE_RMSE**2 * label_variance:
        return math.sqrt(sums.squared_errors.mean / label_variance)
    return None


def _compute_variance(sums: MomentSums) -> float | None:
    """Compute the variance, or return None if the values are constant or if rounding or overflow hides it."""
    if not sums.row_count or not math.isfinite(sums.sum_of_squares):
        return None
    mean_square = sums.sum_of_squares / sums.row_count
    variance = sums.variance
    return variance if variance > _MIN_RELATIVE_VARIANCE * mean_square else None
