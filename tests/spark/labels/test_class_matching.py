"""Score directions, class probabilities and class spellings in the label sums, compared with scikit-learn."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sk

from drift_spark.config.model import ModelConfig
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.spark.labels.label_sums import sum_labels
from drift_spark.spark.sources.expressions.class_scores import select_class_score
from drift_spark.spark.sources.source import create_frame_source
from drift_spark.stats.performance import chance
from drift_spark.stats.performance.metrics import NOT_PROBABILITIES_NOTE, NULL_SCORES, compute_metrics
from drift_spark.store.spark_arrow import arrow_to_dataframe
from tests.spark.labels.sums import compute_label_sums, get_metric_values
from tests.stats.test_performance import compute_sklearn_metrics, draw_labels_and_scores

LABELS, SCORES = draw_labels_and_scores(np.random.default_rng(0), 400)
DESCENDING_SCORE_MODEL = {"task": "binary", "score": "s", "label": "y", "score_direction": "lower_is_positive"}


def assert_matches_sklearn(sums):
    expected = compute_sklearn_metrics(LABELS, SCORES)
    actual = get_metric_values(compute_metrics("binary", sums))
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_a_descending_probability_is_that_of_the_negative_class(spark):
    (sums,) = compute_label_sums(spark, {"y": LABELS, "s": 1 - SCORES}, DESCENDING_SCORE_MODEL)
    assert_matches_sklearn(sums)
    assert sums.residuals.mean == pytest.approx(np.mean(SCORES - LABELS))


def test_tiny_descending_scores_keep_their_order(spark):
    (sums,) = compute_label_sums(spark, {"y": LABELS, "s": (1 - SCORES) * 1e-20}, DESCENDING_SCORE_MODEL)
    assert compute_metrics("binary", sums)["roc_auc"].value == pytest.approx(sk.roc_auc_score(LABELS, SCORES))


def test_scores_that_are_not_probabilities_have_an_auc_and_no_log_loss(spark):
    (sums,) = compute_label_sums(spark, {"y": LABELS, "s": 800 - 500 * SCORES}, DESCENDING_SCORE_MODEL)
    metrics = compute_metrics("binary", sums)
    assert metrics["roc_auc"].value == pytest.approx(sk.roc_auc_score(LABELS, SCORES), abs=1e-3)
    assert metrics["log_loss"].value is None
    assert metrics["log_loss"].note == NOT_PROBABILITIES_NOTE


@pytest.mark.parametrize(
    ("container", "baseline_step"), [("array", None), ("array", 1), ("map", None), ("struct", None), ("struct", "stay")]
)
def test_the_positive_class_selects_its_probability(spark, container, baseline_step):
    # The other element is constant, so a metric that was derived from it would differ.
    scores_by_class = [{"churn": score, "stay": 0.5} for score in SCORES.tolist()]
    columns = {
        "array": pa.array([list(row.values()) for row in scores_by_class]),
        "map": pa.array([list(row.items()) for row in scores_by_class], pa.map_(pa.string(), pa.float64())),
        "struct": pa.array(scores_by_class),
    }
    rows = {"s": columns[container], "y": np.where(LABELS, "churn", "stay"), "p": np.where(SCORES >= 0.5, 0.0, 1.0)}
    settings = {"classes": ["churn", "stay"], "prediction": "p"} if container == "array" else {}
    model = ModelConfig(task="binary", score="s", label="y", positive="churn", **settings)
    source = create_frame_source(arrow_to_dataframe(spark, pa.table(rows)))
    schema_groups = [select_class_score(schema_group, model, baseline_step) for schema_group in source.schema_groups]
    source = replace(source, schema_groups=schema_groups)
    sums = sum_labels(LabelJoin(model, source, None, 1), CountRequest([ALL_TIME], [], [WHOLE_TABLE]))
    assert_matches_sklearn(sums[0, 0])
    first_row = source.select_rows(lambda schema_group: [f"{schema_group.find_field('s').sql} AS s"]).first()
    expected_score = 0.5 if baseline_step else SCORES[0]
    assert first_row.s == expected_score


@pytest.mark.parametrize("settings", [{"task": "multiclass"}, {"task": "binary", "positive": 2}])
def test_one_class_compares_equal_in_any_spelling(spark, settings):
    spellings = [["0", "0.0", "False"], ["1", "1.00", "TRUE"], ["2.0", " 2", "2"]]
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 300)
    predictions = np.where(rng.random(300) < 0.6, labels, rng.integers(0, 3, 300))
    rows = {"y": labels, "p": [str(rng.choice(spellings[index])) for index in predictions]}
    (sums,) = compute_label_sums(spark, rows, settings | {"prediction": "p", "label": "y"})
    if settings["task"] == "binary":
        expected = sk.accuracy_score(labels == 2, predictions == 2)
    else:
        expected = sk.accuracy_score(labels, predictions)
    assert compute_metrics(settings["task"], sums)["accuracy"].value == pytest.approx(expected)


def test_absent_means_is_not_an_index_into_the_classes(spark):
    model = {"task": "binary", "score": "s", "label": "y", "classes": ["churn", "stay"], "positive": "churn"}
    rows = {"y": ["churn", None, None], "s": 0.7}
    (sums,) = compute_label_sums(spark, rows, model | {"labels": {"absent_means": 0}})
    assert [counts.actual for counts in sums.classes] == [1, 2]


def test_distinct_codes_stay_distinct(spark):
    rows = {"y": ["2", "1.1", "cat", "10"], "p": ["02", "1.10", "Cat", "10.0"]}
    (sums,) = compute_label_sums(spark, rows, {"task": "multiclass", "prediction": "p", "label": "y"})
    assert compute_metrics("multiclass", sums)["accuracy"].value == 0.25


def test_null_scores_do_not_affect_the_metrics_of_the_predictions(spark):
    rows = {"y": LABELS, "s": np.nan, "p": SCORES >= 0.5}
    (sums,) = compute_label_sums(spark, rows, {"task": "binary", "score": "s", "prediction": "p", "label": "y"})
    metrics = compute_metrics("binary", sums)
    assert metrics["roc_auc"].note == NULL_SCORES
    assert metrics["f1"].value == pytest.approx(sk.f1_score(LABELS, SCORES >= 0.5))


def test_the_sums_of_a_regression_give_its_correlation(spark):
    rows = {"y": np.append(LABELS, [np.nan, 50]), "p": np.append(-SCORES, [50, np.nan])}
    (sums,) = compute_label_sums(spark, rows, {"task": "regression", "prediction": "p", "label": "y"})
    assert chance.find_negative_correlation(sums) == pytest.approx(np.corrcoef(LABELS, -SCORES)[0, 1])
