"""Estimates from score counts, compared with scikit-learn's metrics on the withheld labels."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

from drift_spark.core.bins import build_numeric_bin_spec, get_quantile_levels
from drift_spark.detection.checks import performance
from drift_spark.stats.performance.calibration import fit_class_calibration, fit_score_calibration
from drift_spark.stats.performance.estimation import estimate_binary_metrics, estimate_multiclass_metrics
from drift_spark.stats.performance.label_rates import coarsen_bin_spec, compute_label_rates, sum_by_score_group
from drift_spark.stats.performance.metrics import LabelsByCell, MetricValue
from tests.stats.test_performance import compute_sklearn_metrics, draw_class_labels, draw_labels_and_scores


def fit_score_bin_spec(scores):
    quantiles = np.quantile(scores, get_quantile_levels(10, "score"), method="lower")
    return build_numeric_bin_spec("s", quantiles, role="score")


def count_cells(bin_spec, scores):
    return np.bincount(np.searchsorted(bin_spec.cuts, scores, side="right"), minlength=bin_spec.cell_count)


def count_non_missing_cells(bin_spec, scores):
    return count_cells(bin_spec, scores)[:-1]


def get_metric_values(estimates):
    return {name: estimate.value for name, estimate in estimates.items()}


def fit_reference(windows):
    """Return the bin spec and the calibration of `windows`, which are (labels, scores) pairs."""
    bin_spec = fit_score_bin_spec(np.concatenate([scores for _, scores in windows]))
    labelled_counts = np.array([count_non_missing_cells(bin_spec, scores) for _, scores in windows])
    positive_counts = np.array([count_non_missing_cells(bin_spec, scores[labels == 1]) for labels, scores in windows])
    return bin_spec, fit_score_calibration(labelled_counts, positive_counts)


def measure_label_rates(bin_spec, scores, is_labelled):
    row_counts = sum_by_score_group(count_non_missing_cells(bin_spec, scores))
    labelled_counts = sum_by_score_group(count_non_missing_cells(bin_spec, scores[is_labelled]))
    return compute_label_rates([row_counts], [labelled_counts])[0]


@pytest.mark.parametrize("cutoff", [None, 0.3])
def test_miscalibrated_model_is_estimated_after_covariate_shift(cutoff):
    def compute_true_log_odds(logits):
        return logits / 2 - 0.5

    rng = np.random.default_rng(1)
    bin_spec, calibration = fit_reference(
        [draw_labels_and_scores(rng, 5000, to_true_log_odds=compute_true_log_odds) for _ in range(20)]
    )
    labels, scores = draw_labels_and_scores(rng, 100_000, shift=1.2, to_true_log_odds=compute_true_log_odds)
    predicted_proportion = np.mean(scores >= cutoff) if cutoff else None
    estimates = estimate_binary_metrics(bin_spec, calibration, count_cells(bin_spec, scores), predicted_proportion)
    assert calibration.spillover == 0
    assert get_metric_values(estimates) == pytest.approx(
        compute_sklearn_metrics(labels, scores, cutoff or 0.5), abs=0.012
    )


def test_estimate_includes_the_window_effect():
    rng = np.random.default_rng(2)

    def draw_window(shift, row_count):
        return draw_labels_and_scores(rng, row_count, shift, to_true_log_odds=lambda logits: logits + shift / 2)

    bin_spec, calibration = fit_reference([draw_window(shift, 3000) for shift in np.linspace(-1, 1, 30)])
    labels, scores = draw_window(0.9, 100_000)
    estimates = estimate_binary_metrics(bin_spec, calibration, count_cells(bin_spec, scores))
    assert estimates["precision"].value == pytest.approx(sk.precision_score(labels, scores >= 0.5), abs=0.015)


def test_too_few_positives_give_no_calibration():
    assert fit_score_calibration(np.array([[500, 500]]), np.array([[1, 4]])) is None


@pytest.mark.parametrize(
    "get_label_probability",
    [lambda scores: scores < 0.6, lambda scores: scores > 0.3, lambda scores: 0.05 + 0.9 * (scores > 0.4) * scores],
)
def test_estimate_describes_the_rows_that_get_labels(get_label_probability):
    rng = np.random.default_rng(3)
    labels, scores = draw_labels_and_scores(rng, 100_000)
    bin_spec = fit_score_bin_spec(scores)
    is_labelled = rng.random(len(scores)) < get_label_probability(scores)
    label_rates = measure_label_rates(bin_spec, scores, is_labelled)
    labelled_counts = count_non_missing_cells(bin_spec, scores[is_labelled])
    positive_counts = count_non_missing_cells(bin_spec, scores[is_labelled & (labels == 1)])
    calibration = fit_score_calibration(labelled_counts[None], positive_counts[None], label_rates)

    labels, scores = draw_labels_and_scores(rng, 100_000, shift=0.7)
    is_labelled = rng.random(len(scores)) < get_label_probability(scores)
    estimates = estimate_binary_metrics(bin_spec, calibration, count_cells(bin_spec, scores), None, label_rates)
    expected = compute_sklearn_metrics(labels[is_labelled], scores[is_labelled])
    assert get_metric_values(estimates) == pytest.approx(expected, abs=0.015)


def test_labels_that_are_missing_at_random_are_not_selective():
    rng = np.random.default_rng(4)
    bin_spec = fit_score_bin_spec(rng.random(10_000))
    for row_count, label_rate in [(200, 0.5), (2000, 0.05), (2000, 0.95), (50_000, 0.5), (100, 0), (100, 1)] * 30:
        assert measure_label_rates(bin_spec, rng.random(row_count), rng.random(row_count) < label_rate) == ()
    scores = rng.random(200)
    assert measure_label_rates(bin_spec, scores, scores < 0.7)
    coarse_counts = count_non_missing_cells(coarsen_bin_spec(bin_spec), scores)
    assert coarse_counts.tolist() == sum_by_score_group(count_non_missing_cells(bin_spec, scores)).tolist()


@pytest.mark.parametrize(("class_count", "has_prediction"), [(3, False), (3, True), (10, False)])
def test_overconfident_multiclass_model_is_estimated_after_covariate_shift(class_count, has_prediction):
    rng = np.random.default_rng(class_count)

    def draw_rows(logit_deviation, max_logit_mean):
        logits = rng.normal(np.linspace(0, max_logit_mean, class_count), logit_deviation, (60_000, class_count))
        labels = draw_class_labels(rng, special.softmax(logits * 0.8, axis=1))
        return labels, special.softmax(logits, axis=1), logits.argmax(axis=1)

    labels, probabilities, predictions = draw_rows(logit_deviation=2.5, max_logit_mean=0)
    reference_accuracy = sk.accuracy_score(labels, predictions)
    bin_specs = [fit_score_bin_spec(scores) for scores in probabilities.T]
    calibrations = []
    for class_index, bin_spec in enumerate(bin_specs):
        scores = probabilities[:, class_index]
        is_actual = labels == class_index
        is_predicted = predictions == class_index
        counts = LabelsByCell(
            rows=count_non_missing_cells(bin_spec, scores),
            labelled=count_non_missing_cells(bin_spec, scores),
            positives=count_non_missing_cells(bin_spec, scores[is_actual]),
            predicted=count_non_missing_cells(bin_spec, scores[is_predicted]),
            true_positives=count_non_missing_cells(bin_spec, scores[is_actual & is_predicted]),
        )
        calibrations.append(fit_class_calibration(counts))

    labels, probabilities, predictions = draw_rows(logit_deviation=1.2, max_logit_mean=1)
    cell_counts = list(map(count_cells, bin_specs, probabilities.T))
    proportions = np.bincount(predictions) / len(predictions) if has_prediction else None
    estimates = estimate_multiclass_metrics(bin_specs, calibrations, cell_counts, proportions, [()] * class_count)
    estimated_values = get_metric_values(estimates)

    assert sk.accuracy_score(labels, predictions) < reference_accuracy - 0.1
    assert estimated_values.pop("log_loss") == pytest.approx(sk.log_loss(labels, probabilities), rel=0.02)
    expected = {
        "macro_auc": sk.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "accuracy": sk.accuracy_score(labels, predictions),
        "macro_f1": sk.f1_score(labels, predictions, average="macro"),
    }
    assert estimated_values == pytest.approx(expected, abs=0.012)


def test_estimated_degradation_must_exceed_both_the_measured_and_the_estimated_range():
    def build_metrics(accuracy):
        return {"accuracy": MetricValue(accuracy, standard_error=0.003, sample_size=10_000)}

    measured_baselines = {"accuracy": performance.fit_metric_baseline("accuracy", build_metrics(0.9)["accuracy"], [])}

    def find_degradations(accuracy, reference_estimates):
        overall = build_metrics(np.mean(reference_estimates))
        estimate_baselines = performance.fit_estimate_baselines(overall, list(map(build_metrics, reference_estimates)))
        baseline_sets = [measured_baselines, estimate_baselines]
        return performance.find_estimated_degradations(build_metrics(accuracy), baseline_sets, 0.001)

    stable_estimates = [0.899, 0.901] * 10
    volatile_estimates = [0.87, 0.93] * 10
    assert not find_degradations(0.89, stable_estimates)
    assert not find_degradations(0.85, volatile_estimates)
    evidence = performance.build_metric_evidence(find_degradations(0.85, stable_estimates), "estimated_metric", 10_000)
    message = performance.format_estimate_message(evidence)
    assert "is estimated to have fallen from 0.9 to 0.85" in message
