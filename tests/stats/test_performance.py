"""Metrics, estimates and thresholds, without Spark."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

from drift_spark.detection.checks import performance
from drift_spark.stats.performance.metrics import (
    ClassCounts,
    LabelSums,
    MetricValue,
    MomentSums,
    RankSums,
    compute_metrics,
)


def sum_moments(values):
    return MomentSums(len(values), float(np.sum(values)), float(np.sum(np.square(values))))


def count_classes(labels, predictions, class_values):
    class_counts = []
    for class_value in class_values:
        is_actual = labels == class_value
        is_predicted = predictions == class_value
        class_counts.append(ClassCounts(is_actual.sum(), is_predicted.sum(), (is_actual & is_predicted).sum()))
    return tuple(class_counts)


def sum_ranks(is_positive, scores):
    # [positive, negative]: 1 if the positive row has the higher score, 0.5 for a tie, and otherwise 0.
    comparisons = (np.sign(scores[is_positive, None] - scores[~is_positive]) + 1) / 2
    if not comparisons.size:
        return RankSums(MomentSums(is_positive.sum()), MomentSums((~is_positive).sum()))
    return RankSums(sum_moments(comparisons.mean(axis=1)), sum_moments(comparisons.mean(axis=0)))


def measure_binary_model(labels, scores):
    label_sums = LabelSums(
        len(labels),
        len(labels),
        classes=count_classes(labels, scores >= 0.5, [1, 0]),
        ranks=(sum_ranks(labels == 1, scores),),
        losses=sum_moments(-np.log(np.where(labels, scores, 1 - scores))),
        residuals=sum_moments(scores - labels),
    )
    return compute_metrics("binary", label_sums)


def draw_labels_and_scores(rng, row_count, shift=0.0, to_true_log_odds=lambda logits: logits):
    """Draw binary labels and scores. `to_true_log_odds` maps the model's logits to the true log odds."""
    logits = rng.normal(shift - 1, 1.5, row_count)
    labels = (rng.random(row_count) < special.expit(to_true_log_odds(logits))).astype(int)
    return labels, special.expit(logits)


def draw_class_labels(rng, probabilities):
    """Draw one class index for each row of `probabilities`."""
    uniform_values = rng.random((len(probabilities), 1))
    return (uniform_values > probabilities.cumsum(axis=1)).sum(axis=1)


def compute_sklearn_metrics(labels, scores, cutoff=0.5):
    """Compute the binary metrics with scikit-learn."""
    predictions = scores >= cutoff
    return {
        "accuracy": sk.accuracy_score(labels, predictions),
        "precision": sk.precision_score(labels, predictions),
        "recall": sk.recall_score(labels, predictions),
        "f1": sk.f1_score(labels, predictions),
        "roc_auc": sk.roc_auc_score(labels, scores),
        "log_loss": sk.log_loss(labels, scores),
    }


def compute_coverage(measurements, true_value):
    """Return the proportion of `measurements` whose interval contains `true_value`."""
    return np.mean([measurement.low <= true_value <= measurement.high for measurement in measurements])


def detect_degradations(baselines, measurements):
    thresholds = {
        name: performance.compute_metric_threshold(name, baseline, measurements[name], 0.001)
        for name, baseline in baselines.items()
    }
    return performance.find_degradations(measurements, baselines, thresholds)


def test_binary_intervals_have_95_percent_coverage():
    rng = np.random.default_rng(0)
    true_values = compute_sklearn_metrics(*draw_labels_and_scores(rng, 500_000))
    windows = [measure_binary_model(*draw_labels_and_scores(rng, 300)) for _ in range(600)]
    for name, true_value in true_values.items():
        assert 0.92 < compute_coverage([window[name] for window in windows], true_value) < 0.98, name


def test_macro_f1_matches_sklearn_and_its_interval_covers_the_true_value():
    rng = np.random.default_rng(0)

    def draw_rows(row_count):
        labels = rng.choice(4, row_count, p=[0.5, 0.3, 0.15, 0.05])
        predictions = np.where(rng.random(row_count) < 0.7, labels, rng.integers(0, 4, row_count))
        return labels, predictions

    def measure_macro_f1(labels, predictions):
        label_sums = LabelSums(1, 1, classes=count_classes(labels, predictions, range(4)))
        return compute_metrics("multiclass", label_sums)["macro_f1"]

    population = draw_rows(300_000)
    true_value = sk.f1_score(*population, average="macro")
    assert measure_macro_f1(*population).value == pytest.approx(true_value)
    measurements = [measure_macro_f1(*draw_rows(500)) for _ in range(500)]
    assert 0.93 < compute_coverage(measurements, true_value) < 0.99


def test_auc_of_a_single_class_is_null_with_a_note():
    metrics = measure_binary_model(np.zeros(40, int), np.linspace(0.02, 0.6, 40))
    assert metrics["roc_auc"].value is None
    assert metrics["roc_auc"].note == "every label is negative"
    assert metrics["recall"].value is None
    wilson_interval = stats.binomtest(33, 40).proportion_ci(method="wilson")
    assert metrics["accuracy"][:3] == pytest.approx((33 / 40, *wilson_interval))


@pytest.mark.parametrize("class_count", [2, 3, 8])
def test_macro_auc_matches_sklearn_and_its_interval_covers_the_true_value(class_count):
    rng = np.random.default_rng(class_count)

    def draw_rows(row_count):
        logits = rng.normal(np.linspace(0, 1, class_count), 1.5, (row_count, class_count))
        probabilities = special.softmax(logits, axis=1)
        return draw_class_labels(rng, probabilities), probabilities

    def measure_macro_auc(labels, probabilities):
        ranks = tuple(sum_ranks(labels == index, probabilities[:, index]) for index in range(class_count))
        return compute_metrics("multiclass", LabelSums(1, 1, ranks=ranks))["macro_auc"]

    def compute_sklearn_auc(labels, probabilities):
        return sk.roc_auc_score(np.eye(class_count)[labels], probabilities, average="macro")

    sample = draw_rows(400)
    assert measure_macro_auc(*sample).value == pytest.approx(compute_sklearn_auc(*sample))
    true_value = compute_sklearn_auc(*draw_rows(100_000))
    measurements = [measure_macro_auc(*draw_rows(400)) for _ in range(400)]
    assert 0.92 < compute_coverage(measurements, true_value) < 0.995


def test_thresholds_accept_unchanged_windows_of_any_size_and_detect_a_worse_model():
    rng = np.random.default_rng(3)
    days = [draw_labels_and_scores(rng, 300) for _ in range(20)]
    overall = measure_binary_model(*map(np.concatenate, zip(*days, strict=True)))
    windows = [measure_binary_model(*day) for day in days]
    baselines = {}
    for name in overall:
        baselines[name] = performance.fit_metric_baseline(name, overall[name], [window[name] for window in windows])

    unchanged_windows = [
        measure_binary_model(*draw_labels_and_scores(rng, row_count)) for row_count in (100, 300, 1000) * 150
    ]
    assert np.mean([bool(detect_degradations(baselines, window)) for window in unchanged_windows]) < 0.02

    worse_windows = [
        measure_binary_model(*draw_labels_and_scores(rng, 1000, to_true_log_odds=lambda logits: logits / 3))
        for _ in range(20)
    ]
    degradations_by_window = [detect_degradations(baselines, window) for window in worse_windows]
    assert all(degradations[0].metric == "roc_auc" for degradations in degradations_by_window)
    evidence = performance.build_metric_evidence(degradations_by_window[0], "metric", 1000)
    message = performance.format_degradation_message(evidence, drifted=True)
    assert message.startswith("ROC AUC fell from 0.8")


def test_threshold_accepts_the_worst_reference_window():
    windows = [MetricValue(value, standard_error=0.001, sample_size=1e5) for value in [0.9] * 29 + [0.7]]
    overall = MetricValue(0.893, standard_error=0.0002, sample_size=3e6)
    baseline = performance.fit_metric_baseline("accuracy", overall, windows)
    assert 0.69 < performance.compute_metric_threshold("accuracy", baseline, windows[0], 0.001) <= 0.7


def test_trivial_loss_on_many_rows_is_not_a_degradation():
    overall = MetricValue(0.9, standard_error=1e-4, sample_size=1e7)
    baselines = {"accuracy": performance.fit_metric_baseline("accuracy", overall, [])}
    assert not detect_degradations(baselines, {"accuracy": overall._replace(value=0.895)})
    assert detect_degradations(baselines, {"accuracy": overall._replace(value=0.87)})


def test_large_errors_are_not_masked_by_their_own_standard_error():
    def measure_regression(errors):
        label_sums = LabelSums(
            1,
            1,
            losses=sum_moments(np.abs(errors)),
            residuals=sum_moments(errors),
            squared_errors=sum_moments(errors**2),
        )
        return compute_metrics("regression", label_sums)

    errors = np.random.default_rng(4).normal(size=1000)
    baselines = {"rmse": performance.fit_metric_baseline("rmse", measure_regression(errors)["rmse"], [])}
    assert not detect_degradations(baselines, measure_regression(errors))
    assert detect_degradations(baselines, measure_regression(np.append(errors, [1e3, 1e3])))


def measure_regression_errors(errors):
    with np.errstate(over="ignore"):
        label_sums = LabelSums(
            len(errors),
            len(errors),
            losses=sum_moments(np.abs(errors)),
            residuals=sum_moments(errors),
            squared_errors=sum_moments(np.square(errors)),
        )
    return compute_metrics("regression", label_sums)


@pytest.mark.parametrize(("scale", "expected_metrics"), [(1e100, ["rmse", "mae"]), (1e200, ["mae"])])
def test_errors_that_overflow_a_sum_of_squares_still_alert(scale, expected_metrics):
    errors = np.random.default_rng(0).normal(size=500)
    reference = measure_regression_errors(errors)
    measurements = measure_regression_errors(errors * scale)
    assert measurements["mae"].value == pytest.approx(np.abs(errors).mean() * scale)
    assert measurements["bias"].value == pytest.approx(errors.mean() * scale)
    assert measurements["rmse"].high is None
    assert "too large" in measurements["rmse"].note

    baselines = {metric: performance.fit_metric_baseline(metric, value, []) for metric, value in reference.items()}
    thresholds = {}
    for metric, baseline in baselines.items():
        thresholds[metric] = performance.compute_metric_threshold(metric, baseline, measurements[metric], 0.001)
    degradations = performance.find_degradations(measurements, baselines, thresholds)
    assert [degradation.metric for degradation in degradations] == expected_metrics


def test_errors_that_overflow_are_excluded_from_a_metric_baseline():
    random = np.random.default_rng(0)
    windows = [measure_regression_errors(random.normal(size=500))["mae"] for _ in range(5)]
    overflowed = measure_regression_errors(random.normal(size=500) * 1e200)["mae"]
    assert performance.fit_metric_baseline("mae", overflowed, windows) is None
    expected = performance.fit_metric_baseline("mae", windows[0], windows)
    assert performance.fit_metric_baseline("mae", windows[0], [*windows, overflowed]) == expected
