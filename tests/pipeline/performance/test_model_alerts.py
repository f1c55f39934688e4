"""A model that fails, or that can no longer be measured, always alerts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

from tests.memory.daily_table import DailyTable, get_day_start

ROW_COUNT = 1000
BINARY_MODEL = {"task": "binary", "score": "score", "label": "label"}


class ModelTable(DailyTable):
    """A binary model with an AUC of about 0.86, whose labels are in a separate directory."""

    def __init__(self):
        super().__init__()
        self.labels_by_day = {}
        self.auc_by_day = {}

    def write_scores(self, day, scrambled=0.0, **columns):
        """Write a day's rows. The labels of the proportion `scrambled`, or of a mask, are independent of the score."""
        scores = special.expit(self.rng.normal(scale=2.1, size=ROW_COUNT))
        labels = self.rng.random(ROW_COUNT) < scores
        labels = np.where(self.rng.random(ROW_COUNT) < scrambled, self.rng.permutation(labels), labels)
        ids = day * ROW_COUNT + np.arange(ROW_COUNT)
        self.labels_by_day[day] = pd.DataFrame({"id": ids, "label": labels.astype(int)})
        self.auc_by_day[day] = roc_auc_score(labels, scores)
        self.write_day(day, ROW_COUNT, id=ids, score=scores, **columns)

    def deliver_labels(self, *days):
        for day in days:
            self.platform.write_file(f"day{day}", self.labels_by_day[day], directory="labels")

    def create_model_monitor(self, model=(), **settings):
        labels = {"source": {"path": self.platform.get_path("labels")}, "key": "id"}
        model = BINARY_MODEL | {"labels": labels} | dict(model)
        return self.create_monitor(**{"features": ["x"], "importance": {}, "model": model} | settings)

    def list_alert_days(self, kind):
        return [day for day, alert_kind, _ in self.list_alerts() if alert_kind == kind]

    def read_auc_rows(self):
        return self.platform.read_table("performance").query("metric == 'roc_auc'").sort_values("window_start")


def build_table(day_count, scrambled_by_day=()):
    table = ModelTable()
    for day in range(day_count):
        table.write_scores(day, dict(scrambled_by_day).get(day, 0.0))
    table.deliver_labels(*range(day_count))
    return table


def test_scrambled_reference_day_is_named_and_does_not_hide_a_later_fall():
    table = build_table(40, {11: 1.0} | dict.fromkeys(range(33, 38), 0.7))
    monitor = table.create_model_monitor()
    note = (
        "The reference has an outlier window, 2024-01-12, in the model's metrics. It is excluded from those thresholds"
    )
    assert note in monitor.run().notes
    assert note in monitor.check().notes
    assert table.list_alerts() == [(day, "performance", "critical") for day in range(33, 38)]

    rows = table.read_auc_rows()
    assert rows.threshold.min() > 0.78
    reference_auc = np.mean([table.auc_by_day[day] for day in range(28) if day != 11])
    expected = [(reference_auc - table.auc_by_day[day]) / (reference_auc - 0.5) for day in range(33, 38)]
    alert_rows = rows.dropna(subset="alert")
    assert alert_rows.alert_is_severe.all()
    assert alert_rows.alert_magnitude.tolist() == pytest.approx(expected, abs=0.08)


def test_fall_halfway_to_chance_pages_although_a_third_of_the_reference_had_it():
    table = build_table(31, dict.fromkeys([*range(1, 28, 3), 30], 1.0))
    table.create_model_monitor().run()
    assert table.list_alerts() == [(30, "performance", "critical")]


def test_collapse_of_a_new_version_is_not_hidden_by_a_mild_fall_of_the_table():
    table = ModelTable()
    is_new = np.arange(ROW_COUNT) % 4 == 0
    for day in range(29):
        is_rolled_out = is_new & (day == 28)
        table.write_scores(day, scrambled=is_rolled_out, version=np.where(is_rolled_out, "v2", "v1"))
    table.deliver_labels(*range(29))
    table.create_model_monitor({"version": "version"}).run()
    rows = table.read_auc_rows().dropna(subset="alert")
    assert dict(zip(rows.segment_value.fillna("table"), rows.alert_is_severe, strict=True)) == {
        "table": False,
        "v2": True,
    }


def test_new_baseline_without_labels_compares_with_the_earlier_one():
    table = build_table(30)
    table.create_model_monitor().run()
    training = {"x": table.rng.normal(size=5000), "score": special.expit(table.rng.normal(scale=2.1, size=5000))}
    table.platform.write_file("training", training | {"id": -1 - np.arange(5000)}, directory="training")
    monitor = table.create_model_monitor(reference={"source": {"path": table.platform.get_path("training")}})
    monitor.baseline(reason="Retrained")
    table.write_scores(30)
    table.write_scores(31, scrambled=1.0)
    table.deliver_labels(30, 31)
    monitor.run()
    assert table.list_alert_days("performance") == [31]


def test_infinite_predictions_are_no_benign_drift():
    table = DailyTable()
    for day in range(30):
        predictions = table.rng.normal(size=ROW_COUNT)
        labels = predictions + table.rng.normal(scale=0.5, size=ROW_COUNT)
        if day == 29:
            predictions[::9] = np.inf
        table.write_day(day, ROW_COUNT, prediction=predictions, label=labels)
    model = {"task": "regression", "prediction": "prediction", "label": "label"}
    table.create_monitor(features=["x"], importance={}, model=model).run()
    rows = table.platform.read_table("performance").query("metric == 'rmse'").sort_values("window_start")
    assert rows.verdict.tolist() == ["healthy", "harmful_drift"]
    [message] = table.read_alerts().query("kind == 'performance'").message
    assert "exclude 11% of the rows with a label" in message
    assert "infinite" in message


def test_labels_that_stop_raise_an_incident_that_ends_when_they_return():
    table = build_table(30)
    monitor = table.create_model_monitor()
    monitor.run()
    for day in [30, 31, 32, 33, 36, 37, 38, 58]:
        for missing_day in range(max(table.labels_by_day) + 1, day + 1):
            table.write_scores(missing_day)
        if day <= 33:
            table.deliver_labels(day)
        monitor.run()
    assert table.list_alerts() == [(day, "labels_stopped", "warning") for day in range(38, 59)]
    [incident] = table.platform.read_table("incidents").itertuples()
    assert incident.state == "open"
    assert "no row from 2024-02-04 on has one" in incident.message

    table.write_scores(59)
    table.deliver_labels(59)
    monitor.run()
    [incident] = table.platform.read_table("incidents").itertuples()
    assert (incident.state, incident.ended) == ("ended", get_day_start(59))


def test_backfill_reports_labels_that_stopped_25_days_ago():
    table = build_table(28)
    for day in range(28, 53):
        table.write_scores(day)
    table.create_model_monitor().run()
    assert table.list_alert_days("labels_stopped") == list(range(42, 53))
