"""Reject a reference whose metrics show that labels or outputs are misread, and name the setting to change."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from drift_spark.config.model import ModelConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.counts import Segment
from drift_spark.core.errors import ConfigError
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.checks.performance import MetricBaseline
from drift_spark.spark.labels.class_sql import is_positive_prediction
from drift_spark.stats.performance import chance
from drift_spark.stats.performance.metrics import ClassCounts, LabelSums, MetricValue

MetricBaselinesByName = Mapping[str, MetricBaseline]

_TYPE_MISMATCH = (
    "a type mismatch or another encoding of the classes in `model.prediction` and `model.label`: "
    "convert one of them under `source.columns`"
)


class InvalidReferenceError(ConfigError):
    """A reference that shows that every metric would be wrong under the current model settings."""


class ReferenceProblem(NamedTuple):
    """The two parts of an error message: what was observed, and which setting to change."""

    evidence: str
    remedy: str


def check_classes(model: ModelConfig, sums: LabelSums) -> None:
    """Raise InvalidReferenceError if the labels are not the model's classes."""
    if problem := describe_unknown_classes(model, sums):
        raise InvalidReferenceError(problem)


def describe_unknown_classes(model: ModelConfig, sums: LabelSums) -> str | None:
    """Return an error message if the labels are not the model's classes, else None."""
    if not _has_unknown_classes(model, sums):
        return None
    if model.task == "multiclass":
        return (
            f"model.classes: {model.label!r} holds other values than the classes of {model.score!r}. "
            "List the classes in the order of its probabilities; a map's keys must be the labels themselves"
        )
    if model.classes:
        return f"model.classes: {model.label!r} or the prediction holds other values than the two listed classes"
    return f"model.positive: {model.label!r} or the prediction holds other values than 0 and 1. Name the positive class"


def _has_unknown_classes(model: ModelConfig, sums: LabelSums) -> bool:
    """Return whether most labels are unreadable, or the unreadable ones show that the classes are off by one."""
    if not sums.unreadable_count:
        return False
    if model.task == "binary":
        # Labels 1 and 2, read as 0 and 1, leave no negative label.
        has_only_positives = bool(sums.classes) and sums.classes[0].actual > 0 and not sums.classes[1].actual
        is_shifted = has_only_positives and sums.unreadable_count >= chance.MIN_CLASS_ROWS
        return sums.unreadable_count > sums.n_labelled or is_shifted
    # Labels from 1 to k, read as indices, leave the first class without a label and the last label without a class.
    is_shifted = not model.classes and not sums.ranks[0].positives.row_count
    return sums.n_labelled > 0 and (2 * sums.unreadable_count > sums.n_labelled or is_shifted)


def check_positive_class(model: ModelConfig, baseline: Baseline, sums: LabelSums) -> None:
    """Raise InvalidReferenceError if a binary model's predictions or labels never equal its positive class."""
    if model.task != "binary" or not sums.classes:
        return
    positives = sums.classes[0]
    if not positives.predicted and _has_only_negative_categories(model, baseline):
        raise InvalidReferenceError(
            f"model.positive: the prediction {model.prediction!r} has several values, and none is the positive class. "
            f"Set `model.positive` to one of them. Otherwise, the likely cause is {_TYPE_MISMATCH}"
        )
    # With `absent_means`, a label table that is still empty also gives only negatives.
    has_named_positive = model.positive is not None and model.labels.absent_means is None
    if has_named_positive and not positives.actual and positives.predicted >= chance.MIN_CLASS_ROWS:
        raise InvalidReferenceError(
            f"model.positive: no value of {model.label!r} equals {model.positive!r}, although "
            f"{positives.predicted:,.0f} labelled rows are predicted positive. Spell it as that column does"
        )


def check_skill(
    model: ModelConfig,
    period: str,
    segments: Sequence[Segment],
    baselines_by_segment: Sequence[MetricBaselinesByName],
    sums: Sequence[LabelSums] | None = None,
) -> None:
    """Raise InvalidReferenceError if the whole table, or a model version, is clearly worse than chance.

    `baselines_by_segment` and `sums` are in the order of `segments`. A stored reference has no `sums`, and is tested
    on its metric baselines alone.
    """
    layout = SegmentLayout(segments, model.version)
    for index, (segment, metric_baselines) in enumerate(zip(segments, baselines_by_segment, strict=False)):
        if not layout.is_whole_model(segment) or not metric_baselines:
            continue
        problem = None
        if sums is not None:
            problem = _find_problem_in_sums(model, sums[index])
        problem = problem or find_metric_baseline_problem(model, metric_baselines)
        if problem is None:
            continue
        subject = "The model"
        remedy = problem.remedy
        if segment.key is not None:
            subject = f"The model version {segment.value!r}"
            remedy += ". If only this version differs, convert its outputs under `source.columns`"
        raise InvalidReferenceError(
            f"{subject} is worse than chance in the {period}, which therefore cannot serve as a baseline: "
            f"{problem.evidence}. {remedy}"
        )


def find_metric_baseline_problem(
    model: ModelConfig, metric_baselines: MetricBaselinesByName
) -> ReferenceProblem | None:
    """Test one segment's stored metrics against chance."""
    if _is_below_chance(metric_baselines.get("macro_auc")):
        evidence = f"its macro AUC is {metric_baselines['macro_auc'].value:.2f}"
        return ReferenceProblem(evidence, _describe_class_order(model))
    has_inverted_predictions = _has_inverted_predictions(metric_baselines)
    if _is_below_chance(metric_baselines.get("roc_auc")):
        remedy = _describe_score_direction(model)
        if model.prediction and has_inverted_predictions:
            remedy = (
                f"{model.prediction!r} is inverted too, so the likely cause is that `model.label` or `model.positive` "
                f"denotes the other class. {remedy}"
            )
        return ReferenceProblem(f"its ROC AUC is {metric_baselines['roc_auc'].value:.2f}", remedy)
    accuracy = metric_baselines.get("accuracy")
    if accuracy and has_inverted_predictions:
        return ReferenceProblem(
            f"its predictions are negatively correlated with the labels, at an accuracy of {accuracy.value:.2f}",
            "The likely cause is that `model.prediction` and `model.label` encode the classes in opposite order: "
            "check `model.positive` and `model.classes`, or invert one column under `source.columns`",
        )
    if accuracy and "macro_f1" in metric_baselines and accuracy.value == 0 and accuracy.n >= chance.MIN_CLASS_ROWS:
        return ReferenceProblem("no prediction equals its label", f"The likely cause is {_TYPE_MISMATCH}")
    return None


def _find_problem_in_sums(model: ModelConfig, sums: LabelSums) -> ReferenceProblem | None:
    """Run the tests that need per-class counts or the label's variance, which metric baselines do not hold."""
    if model.task == "regression":
        return _find_regression_problem(model, sums)
    if model.task != "multiclass":
        return None
    if chance.has_permuted_scores(sums.ranks):
        return ReferenceProblem("some classes have an AUC clearly below 0.5", _describe_class_order(model))
    if chance.has_unmatched_classes(sums.classes):
        evidence = "some labels are never predicted, and some predictions are never a label"
    elif chance.has_permuted_predictions(sums.classes):
        evidence = "predicting some classes makes those labels less likely"
    else:
        return None
    if sums.ranks:
        return ReferenceProblem(evidence, f"Check the order of `model.classes`, and look for {_TYPE_MISMATCH}")
    return ReferenceProblem(evidence, f"The likely cause is {_TYPE_MISMATCH}")


def _find_regression_problem(model: ModelConfig, sums: LabelSums) -> ReferenceProblem | None:
    key = "model.prediction" if model.prediction else "model.score"
    remedy = f"of `{key}` or `model.label`: convert one of them under `source.columns`"
    correlation = chance.find_negative_correlation(sums)
    if correlation is not None:
        return ReferenceProblem(
            f"the correlation of prediction and label is {correlation:.2f}", f"The likely cause is the sign {remedy}"
        )
    relative_rmse = chance.find_excessive_error(sums)
    if relative_rmse is not None:
        return ReferenceProblem(
            f"its RMSE is {relative_rmse:,.1f} times the label's standard deviation",
            f"The likely cause is the unit or the scale {remedy}",
        )
    return None


def _is_below_chance(auc: MetricBaseline | None) -> bool:
    if auc is None:
        return False
    standard_error = math.sqrt(auc.row_variance / auc.n)
    return chance.is_auc_below_chance(MetricValue(auc.value, standard_error=standard_error, sample_size=auc.n))


def _has_inverted_predictions(metric_baselines: MetricBaselinesByName) -> bool:
    """Reconstruct a binary confusion matrix from accuracy and recall, and test its association."""
    accuracy = metric_baselines.get("accuracy")
    recall = metric_baselines.get("recall")
    if accuracy is None or recall is None:
        return False
    true_positives = recall.value * recall.n
    true_negatives = accuracy.value * accuracy.n - true_positives
    false_positives = accuracy.n - recall.n - true_negatives
    counts = ClassCounts(recall.n, true_positives + false_positives, true_positives)
    return chance.is_negatively_associated(counts, accuracy.n)


def _has_only_negative_categories(model: ModelConfig, baseline: Baseline) -> bool:
    """Return whether the reference's prediction column has two common values or more, and no positive one."""
    for bin_spec, cells in zip(baseline.bin_specs, baseline.reference, strict=True):
        if bin_spec.name != model.prediction or bin_spec.kind != "categorical":
            continue
        if any(is_positive_prediction(category, model) for category in bin_spec.categories):
            return False
        counts = cells[0, :-1]  # The whole table, without the cell of missing values.
        return bool(counts.sum() - counts.max() >= chance.MIN_CLASS_ROWS)
    return False


def _describe_score_direction(model: ModelConfig) -> str:
    if model.score_direction == "lower_is_positive":
        return (
            f"If higher values of {model.score!r} mean the positive class, remove `model.score_direction`. "
            "Also check `model.classes` and `model.positive`"
        )
    return (
        f"If lower values of {model.score!r} mean the positive class, set `model.score_direction: lower_is_positive`. "
        "If it holds a probability for each class, list their order in `model.classes`. Also check `model.positive`"
    )


def _describe_class_order(model: ModelConfig) -> str:
    return f"The likely cause is the order of the probabilities in {model.score!r}: list it in `model.classes`"
