"""A multiclass model's probability vector, in each supported encoding, in complete monitor runs."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import special
from sklearn import metrics as sk

from drift_spark import DriftError, Monitor
from tests.stores import build_settings, create_test_monitor, generate_days, get_day_start, read_store_table

pytestmark = pytest.mark.usefixtures("memory_store", "code_generation")

CLASSES = np.array(["owl", "cat", "snow.dog"])
MODEL = {"task": "multiclass", "score": "p", "label": "y"}


class InferenceLog(NamedTuple):
    """Logged rows, their class probabilities of shape (rows, classes), and their true labels of shape (rows,)."""

    rows: pd.DataFrame
    probabilities: np.ndarray
    true_labels: np.ndarray


@pytest.fixture(scope="module")
def log():
    """A log of 12 days. Day 11 has no labels yet, and its predictions are much less confident."""
    rows = generate_days(0, 12)
    rng = np.random.default_rng(0)
    logits = np.column_stack([2 * (rows.x - 10), rows["size"] / 20 - 2.5, np.zeros(len(rows))])
    logit_scale = np.where(rows.ts >= get_day_start(11), 0.3, 1)
    probabilities = special.softmax(logits * logit_scale[:, None], axis=1)
    class_indexes = (rng.random((len(rows), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    true_labels = CLASSES[class_indexes]
    logged_labels = np.where(rows.ts < get_day_start(11), true_labels, None)
    return InferenceLog(rows.assign(y=logged_labels), probabilities, true_labels)


def write_source(directory, rows, scores):
    (directory / "data").mkdir()
    table = pa.Table.from_pandas(rows, preserve_index=False).append_column("p", scores)
    pq.write_table(table, directory / "data" / "all.parquet")


def convert_to_records(probabilities):
    """Return one dict from class name to probability for each row."""
    return [dict(zip(CLASSES.tolist(), row, strict=True)) for row in probabilities.tolist()]


def encode_as_map(records):
    return pa.array([list(record.items()) for record in records], pa.map_(pa.string(), pa.float64()))


def encode_as_json(records):
    return pa.array([json.dumps(record) for record in records])


def encode_top_two_classes(probabilities):
    return encode_as_map(pd.Series(record).nlargest(2) for record in convert_to_records(probabilities))


def assert_metrics_match_sklearn(directory, log):
    """Compare the realized metrics of day 10 and the estimates of day 11 with scikit-learn."""
    performance = read_store_table(directory, "performance").set_index(["window_start", "metric"])
    for day_index, column, tolerance in ((10, "value", 1e-4), (11, "estimate", 0.05)):
        in_window = (log.rows.ts.dt.floor("D") == get_day_start(day_index)).to_numpy()
        true_labels = log.true_labels[in_window]
        probabilities = log.probabilities[in_window]
        one_hot = true_labels[:, None] == CLASSES
        predicted = CLASSES[probabilities.argmax(axis=1)]
        expected = {
            "macro_auc": sk.roc_auc_score(one_hot, probabilities),
            "log_loss": sk.log_loss(one_hot, probabilities),
            "accuracy": sk.accuracy_score(true_labels, predicted),
            "macro_f1": sk.f1_score(true_labels, predicted, average="macro"),
        }
        assert performance[column][get_day_start(day_index)].to_dict() == pytest.approx(expected, abs=tolerance)
    alerts = read_store_table(directory, "alerts").query("kind == 'estimated_performance'")
    assert alerts.window_start.tolist() == [get_day_start(11)]
    assert read_store_table(directory, "baselines").role.tolist().count("score") == 3


def test_array_score_uses_the_configured_classes(spark, tmp_path, log):
    write_source(tmp_path, log.rows, pa.array(log.probabilities.tolist()))
    create_test_monitor(spark, tmp_path, 12, model=MODEL | {"classes": CLASSES.tolist()}).run()
    assert_metrics_match_sklearn(tmp_path, log)
    importance = read_store_table(tmp_path, "baselines").set_index("feature").importance
    assert importance["x"] + importance["size"] > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("encode_records", [encode_as_map, pa.array, encode_as_json], ids=["map", "struct", "json"])
def test_keys_name_the_classes(spark, tmp_path, log, encode_records):
    write_source(tmp_path, log.rows, encode_records(convert_to_records(log.probabilities)))
    create_test_monitor(spark, tmp_path, 12, model=MODEL, features=["x"]).run()
    assert_metrics_match_sklearn(tmp_path, log)


@pytest.mark.slow
def test_spark_ml_vector_and_prediction_can_be_added_after_the_baseline(spark, tmp_path, log):
    from pyspark.ml.functions import array_to_vector

    label_indexes = log.rows.y.map({name: float(index) for index, name in enumerate(CLASSES)})
    rows = log.rows.assign(y=label_indexes, chosen=log.probabilities.argmax(axis=1).astype(float))
    write_source(tmp_path, rows, pa.array(log.probabilities.tolist()))
    frame = spark.read.parquet(str(tmp_path / "data")).withColumn("p", array_to_vector("p"))
    config = build_settings(tmp_path, features=["x"], schedule={"stale_after": 0})
    Monitor(spark, config, source=frame).baseline()
    config_with_model = config | {"model": MODEL | {"prediction": "chosen"}}
    Monitor(spark, config_with_model, source=frame, clock=get_day_start(12).timestamp).run()
    assert_metrics_match_sklearn(tmp_path, log)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encode_scores", "model", "cause"),
    [
        (lambda scores: pa.array(scores.tolist()), {}, "model.classes: 'y' holds other values"),
        (lambda scores: pa.array(scores.tolist()), {"classes": ["owl", "cat"]}, "lists 2 classes, and 'p' has 3"),
        (lambda scores: pa.array(np.tile(scores, 17).tolist()), {}, "51 classes, and the limit is 50"),
        (encode_top_two_classes, {}, "a probability for every class"),
        (lambda scores: pa.array(scores.max(axis=1)), {}, "holds one value per row"),
    ],
)
def test_score_incompatible_with_labels_is_rejected_with_the_cause(spark, tmp_path, log, encode_scores, model, cause):
    write_source(tmp_path, log.rows[:1000], encode_scores(log.probabilities[:1000]))
    with pytest.raises(DriftError, match=cause):
        create_test_monitor(spark, tmp_path, 12, model=MODEL | model, features=["x"], importance={}).baseline()
