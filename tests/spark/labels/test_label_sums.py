"""The label join and the label sums in Spark, compared with scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from drift_spark.cli.demo import flights
from drift_spark.core.bins import build_numeric_bin_spec, get_quantile_levels
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.stats.performance.metrics import compute_metrics
from tests.spark.labels.sums import compute_label_sums, get_metric_values

pytestmark = pytest.mark.every_spark
ORIGIN_SEGMENTS = [WHOLE_TABLE, Segment("origin", "JFK"), Segment("origin", "(other)")]


@pytest.fixture(scope="module")
def january_flights():
    rows = flights.read_flights().query("month == 1").reset_index(drop=True)
    rows["late"] = flights.compute_late_labels(rows)
    rows["probability"] = flights.predict_probabilities(rows, rows["late"])
    return rows[["origin", "late", "probability", "dep_delay", "arr_delay"]]


def compute_metrics_by_origin(spark, rows, **model):
    """Yield the rows that have a label and a model output, and their metrics, for each of `ORIGIN_SEGMENTS`."""
    rows_by_segment = [rows, rows[rows.origin == "JFK"], rows[rows.origin != "JFK"]]
    sums_by_segment = compute_label_sums(spark, rows, model, segments=ORIGIN_SEGMENTS)
    required_columns = [model["label"], model.get("score") or model["prediction"]]
    for segment_rows, sums in zip(rows_by_segment, sums_by_segment, strict=True):
        assert sums.n_rows == len(segment_rows)
        yield segment_rows.dropna(subset=required_columns), compute_metrics(model["task"], sums)


def test_binary_metrics_equal_sklearn_on_the_flights(spark, january_flights):
    for rows, metrics in compute_metrics_by_origin(
        spark, january_flights, task="binary", score="probability", label="late"
    ):
        labels = rows.late
        scores = rows.probability
        positive_rates, mean_scores = calibration_curve(labels, scores, n_bins=10, strategy="uniform")
        bin_sizes = np.histogram(scores, np.linspace(0, 1, 11))[0]
        assert metrics.pop("roc_auc").value == pytest.approx(sk.roc_auc_score(labels, scores), abs=1e-4)
        predictions = scores >= 0.5
        expected = {
            "accuracy": sk.accuracy_score(labels, predictions),
            "precision": sk.precision_score(labels, predictions),
            "recall": sk.recall_score(labels, predictions),
            "f1": sk.f1_score(labels, predictions),
            "log_loss": sk.log_loss(labels, scores),
            "calibration_error": np.average(abs(positive_rates - mean_scores), weights=bin_sizes),
        }
        assert get_metric_values(metrics) == pytest.approx(expected, rel=1e-9)


def test_regression_metrics_equal_sklearn_on_the_flights(spark, january_flights):
    model = {"task": "regression", "prediction": "dep_delay", "label": "arr_delay"}
    for rows, metrics in compute_metrics_by_origin(spark, january_flights, **model):
        labels = rows.arr_delay
        predictions = rows.dep_delay
        expected = {
            "rmse": sk.root_mean_squared_error(labels, predictions),
            "mae": sk.mean_absolute_error(labels, predictions),
            "bias": (predictions - labels).mean(),
        }
        assert get_metric_values(metrics) == pytest.approx(expected, rel=1e-9)


def test_multiclass_metrics_equal_sklearn_on_the_flights(spark, january_flights):
    labels = (january_flights.arr_delay // 30).clip(-2, 3)
    predictions = (january_flights.dep_delay // 30).clip(-1, 4)
    table = january_flights.assign(y=labels, p=predictions)
    for rows, metrics in compute_metrics_by_origin(spark, table, task="multiclass", prediction="p", label="y"):
        expected = {
            "accuracy": sk.accuracy_score(rows.y, rows.p),
            "macro_f1": sk.f1_score(rows.y, rows.p, average="macro"),
        }
        assert {name: metrics[name].value for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("prediction", [None, "class_index"])
def test_the_metrics_of_class_probabilities_equal_sklearn(spark, prediction):
    rng = np.random.default_rng(0)
    class_names = np.array(["cat", "it's a dog", "owl"])
    row_count = 3000
    probabilities = special.softmax(rng.normal(0, 1.5, (row_count, 3)), axis=1)
    uniform_values = rng.random((row_count, 1))
    label_indices = (uniform_values > probabilities.cumsum(axis=1)).sum(axis=1)
    labels = class_names[label_indices]
    labels[:40] = "fox"
    # A prediction column must take precedence over the most probable class, so the two differ.
    class_weights = [1, 1, 2] if prediction else [1, 1, 1]
    predicted_indices = (probabilities * class_weights).argmax(axis=1)
    rows = pd.DataFrame(probabilities, columns=["p0", "p1", "p2"]).assign(
        y=labels, class_index=predicted_indices.astype(float)
    )
    rows.loc[row_count - 500 :, "y"] = None
    rows.loc[row_count - 600 : row_count - 501, ["p1", "class_index"]] = np.nan
    quantile_levels = get_quantile_levels(10)
    bin_specs = [build_numeric_bin_spec(f"p{i}", np.quantile(probabilities[:, i], quantile_levels)) for i in range(3)]
    model = {"task": "multiclass", "score": "p", "prediction": prediction, "label": "y"}
    class_columns = zip(class_names.tolist(), ["p0", "p1", "p2"], strict=True)
    (sums,) = compute_label_sums(spark, rows, model, classes=class_columns, bin_specs=bin_specs)

    labelled_count = row_count - 600
    y_true = labels[:labelled_count]
    y_score = probabilities[:labelled_count]
    y_predicted = class_names[predicted_indices[:labelled_count]]
    assert (sums.n_rows, sums.n_labelled, sums.unreadable_count) == (row_count, labelled_count, 40)
    metrics = get_metric_values(compute_metrics("multiclass", sums))
    expected_auc = sk.roc_auc_score(y_true[:, None] == class_names, y_score)
    assert metrics.pop("macro_auc") == pytest.approx(expected_auc, abs=1e-4)
    assert metrics == pytest.approx(
        {
            "accuracy": sk.accuracy_score(y_true, y_predicted),
            "macro_f1": sk.f1_score(y_true, y_predicted, average="macro"),
            "log_loss": sk.log_loss(y_true[40:], y_score[40:]),
        }
    )

    cell_indices = np.searchsorted(bin_specs[2].cuts, probabilities[:, 2], side="right")
    is_owl = y_true == "owl"
    is_predicted_owl = y_predicted == "owl"
    labelled_cells = cell_indices[:labelled_count]
    expected_cells_by_sum = [
        np.append(labelled_cells, cell_indices[row_count - 500 :]),
        labelled_cells,
        labelled_cells[is_owl],
        labelled_cells[is_predicted_owl],
        labelled_cells[is_owl & is_predicted_owl],
    ]
    for counts, expected_cells in zip(sums.by_cell[2], expected_cells_by_sum, strict=True):
        assert counts.sum() == len(expected_cells)
        # A row within rounding of a cut may be counted in the cell below.
        count_errors = counts - np.bincount(expected_cells, minlength=len(counts))
        assert np.abs(np.cumsum(count_errors)).max() <= 2


def compute_delong_standard_error(positive_scores, negative_scores):
    pair_outcomes = (np.sign(positive_scores[:, None] - negative_scores) + 1) / 2
    positive_variance = pair_outcomes.mean(axis=1).var(ddof=1) / len(positive_scores)
    negative_variance = pair_outcomes.mean(axis=0).var(ddof=1) / len(negative_scores)
    return np.sqrt(positive_variance + negative_variance)


def test_auc_is_independent_of_the_score_scale(spark):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 400)
    margins = rng.normal(labels)
    scores_by_scale = {
        "margin": margins * 50,
        "narrow": 1e6 + margins * 1e-3,
        "tiny": np.exp(margins - 40),
        "tied": margins.round(),
        "huge": margins * 1e305,
    }
    frames = [pd.DataFrame({"scale": scale, "y": labels, "s": scores}) for scale, scores in scores_by_scale.items()]
    segments = [WHOLE_TABLE, *(Segment("scale", scale) for scale in scores_by_scale)]
    model = {"task": "binary", "score": "s", "label": "y"}
    _, *sums = compute_label_sums(spark, pd.concat(frames), model, segments=segments)
    for scores, segment_sums in zip(scores_by_scale.values(), sums, strict=True):
        auc = compute_metrics("binary", segment_sums)["roc_auc"]
        assert auc.value == pytest.approx(sk.roc_auc_score(labels, scores), abs=1e-3)

    margin_metrics = compute_metrics("binary", sums[0])
    assert margin_metrics["log_loss"].value is None
    assert "not a probability" in margin_metrics["accuracy"].note
    expected_error = compute_delong_standard_error(margins[labels == 1], margins[labels == 0])
    assert margin_metrics["roc_auc"].standard_error == pytest.approx(expected_error, rel=0.02)


@pytest.mark.parametrize(
    ("settings", "labelled_count", "conflicting_count", "true_positive_count"),
    [({}, 1, 3, 1), ({"time": "at"}, 3, 1, 2), ({"time": "instant", "absent_means": "fine"}, 5, 1, 2)],
)
def test_repeated_labels_never_multiply_rows(
    spark, monkeypatch, settings, labelled_count, conflicting_count, true_positive_count
):
    monkeypatch.setattr("drift_spark.spark.labels.label_join._LABELS_PER_PARTITION", 1)  # As in a large table.
    rows = {"the id": [1.0, 2, 3, 4, 5, None], "shop": "a", "flag": 1}
    labels = pd.DataFrame(
        [
            ("1", "fraud", "2024-01-01"),  # duplicate
            ("1", "fraud", "2024-01-02"),
            ("2", "fine", "2024-01-01 10:00:00.1"),  # corrected
            ("2", "fraud", "2024-01-01 10:00:00.2"),
            ("3", "fraud", None),  # corrected the other way
            ("3", "fine", "2024-01-05"),
            ("4", "fine", "2024-01-01"),  # conflicting
            ("4", "fraud", "2024-01-01"),
            ("5", None, "2024-01-01"),
            (None, "fraud", "2024-01-01"),
        ],
        columns=["the id", "y", "at"],
    ).assign(shop="a")
    labels["instant"] = pd.to_datetime(labels["at"], format="ISO8601", utc=True).dt.as_unit("us")
    model = {"task": "binary", "prediction": "flag", "label": "y", "positive": "fraud"}
    model["labels"] = {"key": ["the id", "shop"], **settings}
    (sums,) = compute_label_sums(spark, rows, model, labels)
    assert (sums.n_rows, sums.n_labelled, sums.n_conflicting) == (6, labelled_count, conflicting_count)
    assert sums.classes[0].true_positives == true_positive_count


@pytest.mark.parametrize("keys", [np.int32([8, 7]), [8.0, 7.0], ["8", "7"]], ids=["integer", "double", "text"])
def test_a_join_key_matches_the_same_number_of_another_type(spark, keys):
    model = {"task": "regression", "prediction": "p", "label": "y", "labels": {"key": "id"}}
    (sums,) = compute_label_sums(spark, {"id": [7, 8, 9], "p": [1.0, 2.0, 3.0]}, model, {"id": keys, "y": [2.0, 1.0]})
    assert sums.n_labelled == 2
    assert compute_metrics("regression", sums)["mae"].value == 0


def test_labels_of_neither_class_are_counted_and_excluded(spark):
    rows = {"y": ["Yes", "false", "1", "pending", ""], "s": 0.7}
    (sums,) = compute_label_sums(spark, rows, {"task": "binary", "score": "s", "label": "y"})
    assert (sums.n_labelled, sums.unreadable_count, sums.classes[0].actual) == (3, 1, 2)
