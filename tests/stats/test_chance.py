"""The tests that reject a reference, on sums computed with numpy."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

from drift_spark.config.model import ModelConfig
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.detection.checks import performance
from drift_spark.pipeline.performance.reference_checks import (
    InvalidReferenceError,
    check_skill,
    describe_unknown_classes,
)
from drift_spark.pipeline.performance.reference_performance import hash_model_definition
from drift_spark.stats.performance import chance
from drift_spark.stats.performance.estimation import estimate_binary_metrics
from drift_spark.stats.performance.metrics import NULL_SCORES, LabelSums, MomentSums, RankSums, compute_metrics
from tests.stats.test_estimate import count_cells, fit_reference, get_metric_values
from tests.stats.test_performance import (
    compute_sklearn_metrics,
    count_classes,
    draw_class_labels,
    draw_labels_and_scores,
    sum_moments,
    sum_ranks,
)

BINARY = ModelConfig(task="binary", score="s", prediction="p", label="y", version="version")
MULTICLASS = ModelConfig(task="multiclass", score="s", label="y")
REGRESSION = ModelConfig(task="regression", prediction="p", label="y")


def sum_binary(labels, scores, predictions):
    counts = count_classes(labels, predictions, [1, 0])
    return LabelSums(len(labels), len(labels), classes=counts, ranks=(sum_ranks(labels == 1, scores),))


def sum_multiclass(labels, predictions, probabilities=None):
    by_class = ()
    if probabilities is not None:
        by_class = tuple(sum_ranks(labels == index, column) for index, column in enumerate(probabilities.T))
    counts = count_classes(labels, predictions, np.union1d(labels, predictions))
    return LabelSums(len(labels), len(labels), classes=counts, ranks=by_class)


def sum_regression(labels, predictions):
    errors = predictions - labels
    return LabelSums(
        len(labels),
        len(labels),
        losses=sum_moments(np.abs(errors)),
        residuals=sum_moments(errors),
        squared_errors=sum_moments(errors**2),
        labels=sum_moments(labels),
        predictions=sum_moments(predictions),
    )


def fit_baselines(model, label_sums):
    baselines = {}
    for name, measurement in compute_metrics(model.task, label_sums).items():
        if measurement.value is not None:
            baselines[name] = performance.fit_metric_baseline(name, measurement, [])
    return baselines


def check_reference(model, label_sums):
    """Return the error message, or None if the reference is accepted."""
    try:
        check_skill(model, "reference", [WHOLE_TABLE], [fit_baselines(model, label_sums)], [label_sums])
    except InvalidReferenceError as error:
        return str(error)
    return None


def draw_multiclass(rng, class_count, row_count=1500):
    probabilities = special.softmax(rng.normal(0, 2, (row_count, class_count)), axis=1)
    return draw_class_labels(rng, probabilities), probabilities


def test_an_inverted_score_is_rejected_with_its_auc_and_the_settings():
    labels, scores = draw_labels_and_scores(np.random.default_rng(0), 1000)
    message = check_reference(BINARY, sum_binary(labels, -scores, scores >= 0.5))
    assert f"ROC AUC is {sk.roc_auc_score(labels, -scores):.2f}" in message
    assert "model.score_direction: lower_is_positive" in message
    assert "model.classes" in message
    assert "denotes the other class" in check_reference(BINARY, sum_binary(1 - labels, scores, scores >= 0.5))


@pytest.mark.parametrize("cutoff", [0.5, 0.93])
def test_inverted_predictions_are_rejected_even_if_the_model_rarely_predicts_positive(cutoff):
    labels, scores = draw_labels_and_scores(np.random.default_rng(0), 4000)
    message = check_reference(BINARY, sum_binary(labels, scores, scores < cutoff))
    assert f"accuracy of {sk.accuracy_score(labels, scores < cutoff):.2f}" in message


@pytest.mark.parametrize("row_count", [100, 500])
def test_models_without_skill_are_accepted(row_count):
    rng = np.random.default_rng(row_count)
    for _ in range(100):
        scores = rng.random(row_count)
        labels = (rng.random(row_count) < rng.choice([0.05, 0.5])).astype(int)
        assert check_reference(BINARY, sum_binary(labels, scores, scores >= 0.5)) is None
        labels, _ = draw_multiclass(rng, 4, row_count)
        _, probabilities = draw_multiclass(rng, 4, row_count)
        assert check_reference(MULTICLASS, sum_multiclass(labels, probabilities.argmax(axis=1), probabilities)) is None
        assert check_reference(REGRESSION, sum_regression(*rng.lognormal(0, 1, (2, row_count)))) is None


@pytest.mark.parametrize("cutoff", [0.005, 1.0])
def test_a_valid_model_on_imbalanced_classes_is_accepted_at_any_cutoff(cutoff):
    labels, scores = draw_labels_and_scores(np.random.default_rng(0), 5000, shift=-3.5)
    assert sk.accuracy_score(labels, scores >= cutoff) <= 1 - labels.mean()
    assert check_reference(BINARY, sum_binary(labels, scores, scores >= cutoff)) is None


def test_a_model_version_is_tested_on_its_stored_baselines_and_another_segment_is_not():
    labels, scores = draw_labels_and_scores(np.random.default_rng(0), 1000)
    baselines = [fit_baselines(BINARY, sum_binary(labels, sign * scores, scores >= 0.5)) for sign in (1, -1)]
    check_skill(BINARY, "calibration period", [WHOLE_TABLE, Segment("shop", "north")], baselines)
    with pytest.raises(InvalidReferenceError, match="version 'v2' is worse than chance in the calibration period"):
        check_skill(BINARY, "calibration period", [WHOLE_TABLE, Segment("version", "v2")], baselines)


@pytest.mark.parametrize("order", [[1, 2, 0], [1, 0, 2], [1, 0, 2, 3, 4]])
def test_permuted_classes_are_rejected(order):
    labels, probabilities = draw_multiclass(np.random.default_rng(0), len(order))
    assert check_reference(MULTICLASS, sum_multiclass(labels, probabilities.argmax(axis=1), probabilities)) is None
    permuted = probabilities[:, order]
    assert "model.classes" in check_reference(MULTICLASS, sum_multiclass(labels, permuted.argmax(axis=1), permuted))
    assert "type mismatch" in check_reference(MULTICLASS, sum_multiclass(labels, permuted.argmax(axis=1)))


@pytest.mark.parametrize("offset", [1, 10])
def test_shifted_or_disjoint_predictions_are_rejected(offset):
    labels, probabilities = draw_multiclass(np.random.default_rng(0), 3)
    message = check_reference(MULTICLASS, sum_multiclass(labels + offset, probabilities.argmax(axis=1)))
    assert "never predicted" in message


def test_binary_labels_1_and_2_need_a_positive_class():
    labels = np.ones(700, dtype=int)
    label_sums = LabelSums(1000, 700, unreadable_count=300, classes=count_classes(labels, labels, [1, 0]))
    assert describe_unknown_classes(BINARY, label_sums).startswith("model.positive")


def test_a_regression_with_the_wrong_sign_or_unit_is_rejected():
    rng = np.random.default_rng(0)
    predictions = rng.normal(50, 10, 1000)
    labels = predictions + rng.normal(0, 8, 1000)
    assert check_reference(REGRESSION, sum_regression(labels, predictions + 15)) is None
    negated = sum_regression(labels, -predictions)
    assert chance.find_negative_correlation(negated) == pytest.approx(np.corrcoef(labels, -predictions)[0, 1])
    assert "the sign of `model.prediction`" in check_reference(REGRESSION, negated)
    scaled = sum_regression(labels, 100 * predictions)
    assert chance.find_excessive_error(scaled) == pytest.approx(np.sqrt(1 - sk.r2_score(labels, 100 * predictions)))
    assert "the unit" in check_reference(REGRESSION, scaled)
    assert check_reference(REGRESSION, sum_regression(labels + 1e12, predictions + 1e12)) is None


def test_null_scores_are_named_in_the_note():
    labels = np.array([0, 1, 1])
    counts = count_classes(labels, labels, [1, 0])
    no_scores = RankSums(MomentSums(), MomentSums())
    metrics = compute_metrics("binary", LabelSums(3, 3, classes=counts, ranks=(no_scores,)))
    assert {metrics[name].note for name in ("roc_auc", "log_loss", "calibration_error")} == {NULL_SCORES}
    one_scored_negative = RankSums(MomentSums(), MomentSums(1))
    metrics = compute_metrics("binary", LabelSums(3, 3, classes=counts, ranks=(one_scored_negative,)))
    assert metrics["roc_auc"].note == "every label of a row with a score is negative"


@pytest.mark.parametrize("cutoff", [None, 0.3])
def test_the_estimate_of_a_descending_score_matches_sklearn(cutoff):
    rng = np.random.default_rng(1)
    windows = [draw_labels_and_scores(rng, 5000) for _ in range(20)]
    bin_spec, calibration = fit_reference([(labels, 1 - scores) for labels, scores in windows])
    labels, scores = draw_labels_and_scores(rng, 100_000, shift=1.0)
    predicted_proportion = np.mean(scores >= cutoff) if cutoff else None
    cell_counts = count_cells(bin_spec, 1 - scores)
    estimates = estimate_binary_metrics(bin_spec, calibration, cell_counts, predicted_proportion, is_descending=True)
    assert get_metric_values(estimates) == pytest.approx(
        compute_sklearn_metrics(labels, scores, cutoff or 0.5), abs=0.012
    )


def test_the_default_score_direction_does_not_change_the_hash():
    assert "score_direction" not in BINARY.model_dump_json()
    assert hash_model_definition(ModelConfig(task="binary", score="p", label="y")) == "ef4c05b39d9a"
    descending_model = BINARY.model_copy(update={"score_direction": "lower_is_positive"})
    assert hash_model_definition(descending_model) != hash_model_definition(BINARY)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task": "regression", "score_direction": "lower_is_positive"}, "`score_direction` is for a binary"),
        ({"task": "binary", "classes": ["a", "b", "c"], "positive": "a"}, "must list two classes"),
        ({"task": "binary", "classes": ["churn", "stay"]}, "`positive` must be one of `classes`"),
        ({"task": "multiclass", "classes": ["2", "2.0"]}, "lists a class twice"),
    ],
)
def test_inconsistent_model_settings_are_rejected(settings, cause):
    with pytest.raises(ValueError, match=cause):
        ModelConfig(score="s", **settings)
