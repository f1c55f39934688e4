"""A reference that is worse than chance, in a new store and in an existing one, in complete monitor runs."""

from contextlib import contextmanager

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

from drift_spark import DriftError
from drift_spark.core.errors import ConfigError
from drift_spark.pipeline.performance import evaluator, reference_checks, reference_performance, verification
from tests.stores import (
    create_memory_monitor,
    create_test_monitor,
    extract_report_text,
    generate_days,
    get_day_start,
    read_store_table,
    read_table_versions,
    write_source_file,
)

SETTINGS = {"features": ["x"], "importance": {}, "schedule": {"stale_after": 0}}
SCORECARD = {"task": "binary", "score": "points", "label": "y", "labels": {"horizon": "1d"}}


@pytest.fixture(scope="module")
def rows():
    """Days 10 and 11 are scored. On day 11 the labels are independent of the scores."""
    rows = generate_days(0, 12)[["ts", "x"]]
    rng = np.random.default_rng(0)
    risk = special.expit(2 * (rows.x - 10))
    labels = rng.random(len(rows)) < np.where(rows.ts < get_day_start(11), risk, 0.5)
    return rows.assign(risk=risk, points=800 - 500 * risk, y=labels.astype(int))


def create_monitor(directory, model, today=12, **settings):
    return create_memory_monitor(directory, today, model=model, **SETTINGS | settings)


def create_spark_monitor(spark, directory, model, today=12):
    """Create a monitor that scans with Spark, as a score column that holds arrays requires."""
    return create_test_monitor(spark, directory, today, model=model, **SETTINGS)


@contextmanager
def disable_reference_checks():
    """Store a reference as the releases without the checks did."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("check_skill", "check_positive_class"):
            patch.setattr(reference_checks, name, lambda *arguments: None)
        patch.setattr(evaluator, "find_metric_baseline_problem", lambda *arguments: None)
        patch.setattr(verification, "needs_verification", lambda *arguments: False)
        store_performance = reference_performance.set_performance
        patch.setattr(
            reference_performance,
            "set_performance",
            lambda baseline, fitted: store_performance(baseline, fitted.model_copy(update={"verified": False})),
        )
        yield


def read_metric(directory, metric):
    return read_store_table(directory, "performance").query("metric == @metric").reset_index()


def select_day(rows, day_index):
    return rows[rows.ts.dt.floor("D") == get_day_start(day_index)]


def assert_auc_is_restated(directory, rows):
    auc = read_metric(directory, "roc_auc")
    expected = [
        sk.roc_auc_score(select_day(rows, day_index).y, select_day(rows, day_index).risk) for day_index in (10, 11)
    ]
    assert auc.value.tolist() == pytest.approx(expected, abs=1e-3)
    assert auc.estimate[0] == pytest.approx(expected[0], abs=0.03)
    assert auc.verdict.tolist() == ["healthy", "check_labels"]


def test_stored_verdicts_are_withdrawn_and_the_score_direction_restates_them_past_the_horizon(tmp_path, rows):
    write_source_file(tmp_path, "all", rows)
    with disable_reference_checks():
        create_monitor(tmp_path, SCORECARD).run()
    assert set(read_store_table(tmp_path, "performance").verdict) == {"healthy"}

    upgraded_monitor = create_monitor(tmp_path, SCORECARD, today=20)
    for _ in range(2):
        with pytest.raises(DriftError, match=r"performance step failed.*model\.score_direction: lower_is_positive"):
            upgraded_monitor.run()
        performance = read_store_table(tmp_path, "performance")
        assert performance[["value", "estimate", "reference_value", "verdict"]].isna().all(axis=None)
        assert set(performance.revision) == {2}
    assert set(read_store_table(tmp_path, "performance_history").verdict) == {"healthy"}
    assert upgraded_monitor.status().performance.verdict is None
    assert "withdrawn: the reference" in extract_report_text(upgraded_monitor.report())

    create_monitor(tmp_path, SCORECARD | {"score_direction": "lower_is_positive"}, today=20).run()
    assert_auc_is_restated(tmp_path, rows)
    alerts = read_store_table(tmp_path, "alerts").query("kind == 'performance'")
    assert alerts.window_start.tolist() == [get_day_start(11)]


@pytest.mark.usefixtures("memory_store", "code_generation")
def test_classes_repair_a_baseline_that_was_frozen_on_the_other_probability(spark, tmp_path, rows):
    vectors = np.column_stack([rows.risk, 1 - rows.risk]).tolist()
    write_source_file(tmp_path, "all", rows.assign(p=vectors, y=np.where(rows.y, "churn", "stay")))
    model = {"task": "binary", "score": "p", "label": "y", "positive": "churn"}
    with pytest.raises(ConfigError, match=r"worse than chance in the reference.*model\.classes"):
        create_spark_monitor(spark, tmp_path, model).baseline()
    with pytest.raises(DriftError, match=r"performance step failed.*model\.classes"):
        create_spark_monitor(spark, tmp_path, model, today=11).run()
    assert set(read_store_table(tmp_path, "results").window_start) == {get_day_start(10)}
    assert read_store_table(tmp_path, "performance").empty

    create_spark_monitor(spark, tmp_path, model | {"classes": ["churn", "stay"]}).run()
    assert_auc_is_restated(tmp_path, rows)
    live = select_day(rows, 10)
    log_loss = read_metric(tmp_path, "log_loss")
    assert log_loss.value[0] == pytest.approx(sk.log_loss(live.y, live.risk))
    assert log_loss.estimate[0] == pytest.approx(log_loss.value[0], abs=0.05)
    assert set(read_store_table(tmp_path, "results").status) == {"ok"}


@pytest.mark.slow
@pytest.mark.usefixtures("memory_store", "code_generation")
def test_one_based_labels_write_no_metrics_until_classes_are_listed(spark, tmp_path, rows):
    rng = np.random.default_rng(0)
    probabilities = special.softmax(rng.normal(0, 2, (len(rows), 3)), axis=1)
    labels = 1 + (rng.random((len(rows), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    predictions = 1 + probabilities.argmax(axis=1)
    rows = rows.assign(p=probabilities.tolist(), y=labels, index=predictions, text=[f"{i}.0" for i in predictions])
    write_source_file(tmp_path, "all", rows)
    model = {"task": "multiclass", "score": "p", "prediction": "text", "label": "y"}
    with pytest.raises(DriftError, match=r"performance step failed: model\.classes"):
        create_spark_monitor(spark, tmp_path, model).run()
    assert read_store_table(tmp_path, "performance").empty

    create_spark_monitor(spark, tmp_path, model | {"classes": [1, 2, 3]}).run()
    live = select_day(rows, 10)
    accuracy = read_metric(tmp_path, "accuracy")
    assert accuracy.value[0] == pytest.approx(sk.accuracy_score(live.y, live["index"]))
    assert accuracy.estimate[0] == pytest.approx(accuracy.value[0], abs=0.05)


def test_a_stored_regression_is_joined_again_and_stays_rejected_under_a_new_baseline(tmp_path, rows):
    write_source_file(tmp_path, "all", rows.assign(negated=-rows.risk))
    model = {"task": "regression", "prediction": "negated", "label": "y"}
    with disable_reference_checks():
        create_monitor(tmp_path, model).run()
    with pytest.raises(DriftError, match=r"performance step failed.*the sign of `model\.prediction`"):
        create_monitor(tmp_path, model).run()
    assert read_store_table(tmp_path, "performance")[["value", "verdict"]].isna().all(axis=None)

    noise_reference_monitor = create_monitor(tmp_path, model, reference={"start": "2024-01-12", "end": "2024-01-13"})
    noise_reference_monitor.baseline(reason="another period")
    noise_reference_monitor.run()
    assert read_store_table(tmp_path, "performance")[["reference_value", "verdict"]].isna().all(axis=None)


def test_a_valid_stored_reference_is_verified_once_without_a_revision(tmp_path, rows):
    write_source_file(tmp_path, "all", rows)
    model = {"task": "regression", "prediction": "risk", "label": "y"}
    with disable_reference_checks():
        create_monitor(tmp_path, model).run()
    before = read_table_versions(tmp_path)
    for _ in range(2):
        create_monitor(tmp_path, model).run()
    after = read_table_versions(tmp_path)
    assert after["performance"] == before["performance"]
    assert after["baselines"] == before["baselines"] + 1


@pytest.mark.parametrize("has_live_labels", [True, False], ids=["calibration period", "reference"])
def test_a_calibration_period_and_the_training_set_that_replaces_it_are_tested(tmp_path, rows, has_live_labels):
    write_source_file(tmp_path, "all", rows if has_live_labels else rows.drop(columns="y"))
    rows.drop(columns="ts").to_parquet(tmp_path / "training.parquet")
    settings = {
        "reference": {"source": {"path": str(tmp_path / "training.parquet")}},
        "calibration": {"start": "2024-01-01", "end": "2024-01-11"},
    }
    period = "calibration period" if has_live_labels else "reference"
    with pytest.raises(ConfigError, match=f"worse than chance in the {period}"):
        create_monitor(tmp_path, SCORECARD, **settings).baseline()


def test_predictions_that_never_equal_the_positive_class_are_rejected(tmp_path, rows):
    predictions = np.where(rows.risk >= 0.5, "Y", "N")
    labels = np.where(rows.y, "bad", "good")
    write_source_file(tmp_path, "all", rows.assign(flag=predictions, y=labels))
    model = {"task": "binary", "prediction": "flag", "label": "y", "positive": "bad"}
    with pytest.raises(ConfigError, match=r"none is the positive class.*type mismatch"):
        create_monitor(tmp_path, model).baseline()
