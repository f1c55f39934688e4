"""Late labels, verdicts and estimates, in complete monitor runs."""

import os
import shutil
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics as sk

from drift_spark.core.errors import DriftError
from drift_spark.spark.labels.label_join import LabelJoin
from tests.memory.scanner import MemoryScanner
from tests.pipeline.recording import record_calls
from tests.stores import create_memory_monitor, create_test_monitor, read_data_frame, read_table_versions

ROWS_PER_DAY = 1500
METRIC_COLUMNS = ["value", "value_low", "value_high", "estimate", "threshold", "n_labelled", "verdict"]
OPTIONS_BY_VERDICT = {
    "healthy": {},
    "benign_drift": {"shift": 1.0},
    "harmful_drift": {"shift": 1.0, "skill": 0.2},
    "check_labels": {"skill": 0.2},
    "awaiting_labels": {},
}
"""The `generate_day` options that produce each verdict. One day each follows the ten reference days."""


def generate_day(day_of_month, shift=0.0, skill=1.0, version="v1"):
    """Generate one day of January 2024. `shift` moves the logits; at `skill` 1 the scores are calibrated."""
    rng = np.random.default_rng(day_of_month)
    logits = rng.normal(shift, 2, ROWS_PER_DAY)
    return pd.DataFrame(
        {
            "id": day_of_month * ROWS_PER_DAY + np.arange(ROWS_PER_DAY),
            "at": pd.Timestamp(2024, 1, day_of_month, 12, tz="UTC").as_unit("us"),
            "region": rng.choice(["north", "south"], ROWS_PER_DAY),
            "version": version,
            "score": special.expit(logits),
            "flag": (logits > 0).astype(int),
            "y": (rng.random(ROWS_PER_DAY) < special.expit(skill * logits)).astype(int),
        }
    )


class LabelScenario:
    """A source, a label directory and a binary model's monitor on them."""

    def __init__(self, directory, rows, create_monitor=create_memory_monitor):
        self.create_monitor = create_monitor
        self.directory = directory
        self.rows = rows
        self.config_overrides = {}
        rows.drop(columns="y").to_parquet(directory / "rows.parquet")
        (directory / "labels").mkdir()

    def write_labels(self, rows, label_time):
        labels = rows[["id", "y"]].assign(sent=label_time)
        labels.to_parquet(self.directory / "labels" / f"{label_time}.parquet")

    def run(self, today=16, store="store", model=None, alerts=None, **label_settings):
        """Run the monitor at 01:00 UTC on day `today`. The store named "joint" also enables joint drift."""
        labels = {"source": {"path": str(self.directory / "labels")}, "key": "id", "time": "sent", **label_settings}
        default_model = {"task": "binary", "score": "score", "prediction": "flag", "label": "y", "labels": labels}
        config = {
            "name": "m",
            "source": {"path": str(self.directory / "rows.parquet")},
            "timestamp": "at",
            "reference": {"start": "2024-01-01", "end": "2024-01-11"},
            "segments": ["region"],
            "schedule": {"stale_after": 0},
            "model": default_model | (model or {}),
            "alerts": alerts or {},
            "joint": store == "joint",
            "store": {"path": str(self.directory / store)},
        }
        now = datetime(2024, 1, today, 1, tzinfo=UTC).timestamp()
        return self.create_monitor(self.directory, clock=lambda: now, **config | self.config_overrides).run()

    def read_table(self, name="performance", store="store"):
        rows = read_data_frame(self.directory / store / name).fillna({"segment_value": "all"})
        return rows.assign(day=rows.window_start.dt.day)

    def read_metrics(self, store="store"):
        return self.read_table(store=store).set_index(["segment_value", "metric", "day"]).sort_index()

    def read_versions(self):
        table_names = ("performance", "performance_history", "baselines", "alerts")
        return [read_table_versions(self.directory)[name] for name in table_names]


@pytest.fixture(scope="module")
def verdict_scenario(tmp_path_factory):
    """A scenario after three runs, each with a third of the labels, including those of the reference.

    The first batch has inverted labels on day 11, and the last batch corrects them.
    """
    daily_options = [{}] * 10 + list(OPTIONS_BY_VERDICT.values())
    rows = pd.concat(
        generate_day(day_of_month, **options) for day_of_month, options in enumerate(daily_options, start=1)
    )
    scenario = LabelScenario(tmp_path_factory.mktemp("verdicts"), rows)
    labels = rows[rows["at"].dt.day < 15]
    first_batch = labels[labels.id % 3 == 0]
    second_batch = labels[labels.id % 3 == 1]
    third_batch = labels[labels.id % 3 == 2]
    is_inverted = first_batch["at"].dt.day == 11
    batches = [first_batch.assign(y=first_batch.y ^ is_inverted), second_batch, pd.concat([third_batch, first_batch])]
    for label_time, batch in enumerate(batches):
        scenario.write_labels(batch, label_time)
        scenario.run()
    return scenario


def test_each_verdict_is_reached(verdict_scenario):
    for segment in ("all", "north"):
        assert verdict_scenario.read_metrics().loc[segment, "roc_auc"].verdict.tolist() == list(OPTIONS_BY_VERDICT)


def test_incremental_labels_give_the_same_metrics_as_a_single_run(verdict_scenario):
    verdict_scenario.run(store="at once")
    pd.testing.assert_frame_equal(
        verdict_scenario.read_metrics()[METRIC_COLUMNS], verdict_scenario.read_metrics("at once")[METRIC_COLUMNS]
    )
    rows = verdict_scenario.rows[(verdict_scenario.rows["at"].dt.day == 11) & (verdict_scenario.rows.region == "south")]
    assert verdict_scenario.read_metrics().loc["south", "f1", 11].value == pytest.approx(sk.f1_score(rows.y, rows.flag))


def test_superseded_metrics_are_kept_in_history(verdict_scenario):
    history = verdict_scenario.read_table("performance_history")
    history = history.query("day == 12 and segment_value == 'all' and metric == 'f1'")
    assert sorted(zip(history.revision, history.n_labelled, strict=True)) == [(1, 500), (2, 1000)]
    assert tuple(verdict_scenario.read_metrics().loc["all", "f1", 12][["revision", "coverage"]]) == (3, 1)


def test_performance_drop_raises_one_critical_alert_and_a_correction_withdraws_it(verdict_scenario):
    alerts = verdict_scenario.read_table("alerts").query("kind == 'performance'").sort_values("day")
    assert alerts[["day", "state"]].to_numpy().tolist() == [[11, "withdrawn"], [13, "active"], [14, "active"]]
    assert set(alerts.severity) == {"critical"}
    assert alerts.incident_state.iloc[-1] == "open"
    assert "retrain" in alerts.message.iloc[1]
    assert "Check the labels" in alerts.message.iloc[2]


def test_estimate_needs_no_labels_and_does_not_detect_concept_drift(verdict_scenario):
    metrics = verdict_scenario.read_metrics().loc["all", "accuracy"]
    rows = verdict_scenario.rows[verdict_scenario.rows["at"].dt.day == 15]
    assert np.isnan(metrics.value[15])
    assert metrics.estimate[15] == pytest.approx(sk.accuracy_score(rows.y, rows.flag), abs=0.03)
    assert metrics.estimate[14] > metrics.value[14] + 0.1


def test_idle_run_commits_nothing_and_purged_labels_erase_nothing(verdict_scenario):
    before = verdict_scenario.read_versions()
    verdict_scenario.run()
    last_label_file = verdict_scenario.directory / "labels" / "2.parquet"
    last_label_file.rename(verdict_scenario.directory / "removed")
    notes = verdict_scenario.run().notes
    (verdict_scenario.directory / "removed").rename(last_label_file)
    assert verdict_scenario.read_versions() == before
    assert any("lost labels" in note for note in notes)


def test_copied_label_files_are_joined_once(verdict_scenario, monkeypatch):
    joins = record_calls(monkeypatch, MemoryScanner, "sum_labels")
    shutil.copy(verdict_scenario.directory / "labels" / "0.parquet", verdict_scenario.directory / "copy")
    (verdict_scenario.directory / "copy").replace(verdict_scenario.directory / "labels" / "0.parquet")
    verdict_scenario.run()
    verdict_scenario.run()
    assert len(joins) == 1


def test_changed_alert_setting_reads_only_the_store_and_matches_a_fresh_run(verdict_scenario, monkeypatch):
    strict_alerts = {"false_incidents_per_month": 0.01}
    verdict_scenario.run(store="joint")
    before = verdict_scenario.read_table("joint_drift", "joint").sort_values(["day", "method"])
    with monkeypatch.context() as patch:
        patch.setattr(MemoryScanner, "sum_labels", None)
        patch.setattr(MemoryScanner, "sample_binned_rows", None)
        assert verdict_scenario.run(store="joint", alerts=strict_alerts).rows_counted == 0
    verdict_scenario.run(store="strict", alerts=strict_alerts)
    pd.testing.assert_frame_equal(
        verdict_scenario.read_metrics("joint")[METRIC_COLUMNS],
        verdict_scenario.read_metrics("strict")[METRIC_COLUMNS],
        rtol=1e-6,
    )
    after = verdict_scenario.read_table("joint_drift", "joint").sort_values(["day", "method"])
    assert after.value.tolist() == before.value.tolist()
    assert set(after.revision) == {2}
    assert after.threshold.sum() > before.threshold.sum()


def test_absent_labels_count_once_mature_and_versions_are_evaluated_separately(tmp_path):
    live = [
        generate_day(11),
        generate_day(12, version="v2", skill=0.2),
        generate_day(13).assign(at=generate_day(12)["at"]),
    ]
    rows = pd.concat([*map(generate_day, range(1, 11)), *live])
    scenario = LabelScenario(tmp_path, rows)
    scenario.write_labels(rows[rows.y == 1], 0)
    settings = {"model": {"version": "version"}, "absent_means": 0, "matures_after": "2d", "horizon": "3d"}
    scenario.run(today=14, **settings)
    assert scenario.read_metrics().loc["v1", "roc_auc"].verdict.tolist() == ["healthy", "awaiting_labels"]

    scenario.write_labels(live[0].assign(y=1), 1)  # These labels arrive after the horizon.
    scenario.run(today=18, **settings)
    metrics = scenario.read_metrics().xs("roc_auc", level="metric")
    for (version, day_of_month), day_rows in zip([("v1", 11), ("v2", 12), ("v1", 12)], live, strict=True):
        expected_auc = sk.roc_auc_score(day_rows.y, day_rows.score)
        assert metrics.value[version, day_of_month] == pytest.approx(expected_auc, abs=1e-3)
    assert metrics.verdict["v2", 12] in ("harmful_drift", "check_labels")
    assert metrics.verdict["v1", 12] in ("healthy", "benign_drift")
    assert metrics.estimate.xs(12, level="day").dropna().index.tolist() == ["v1"]


def select_approved_loans(rows):
    return rows[rows.score < 0.6]


def generate_low_confidence_day(day_of_month):
    """Generate a day with calibrated scores near 0.5, which raises the model's error rate."""
    rows = generate_day(day_of_month)
    logits = special.logit(rows.score) / 5
    y = np.random.default_rng(0).random(ROWS_PER_DAY) < special.expit(logits)
    return rows.assign(score=special.expit(logits), y=y.astype(int))


def test_estimated_drop_warns_until_labels_arrive_and_covers_only_approved_loans(tmp_path):
    rows = pd.concat(
        [
            *map(generate_day, range(1, 12)),
            generate_low_confidence_day(12),
            generate_low_confidence_day(13),
            generate_day(14),
        ]
    )
    scenario = LabelScenario(tmp_path, rows)
    row_days = rows["at"].dt.day
    scenario.write_labels(select_approved_loans(rows[row_days <= 11]), 0)
    scenario.run(today=15)
    metrics = scenario.read_metrics().loc["all", "roc_auc"]
    for day_of_month in (11, 12, 14):
        # The scores are calibrated, so each row is a positive with weight `score` and a negative with `1 - score`.
        scores = select_approved_loans(rows[row_days == day_of_month]).score.to_numpy()
        labels = np.repeat([1, 0], len(scores))
        weights = np.append(scores, 1 - scores)
        expected = sk.roc_auc_score(labels, np.tile(scores, 2), sample_weight=weights)
        assert metrics.estimate[day_of_month] == pytest.approx(expected, abs=0.025)
    assert metrics.note.str.contains("covers the same rows").all()
    warnings = scenario.read_table("alerts").query("kind.str.contains('performance')").sort_values("day")
    assert warnings[["day", "kind", "severity", "incident_state"]].to_numpy().tolist() == [
        [day_of_month, "estimated_performance", "warning", "ended"] for day_of_month in (12, 13)
    ]

    scenario.write_labels(select_approved_loans(rows[row_days == 12]), 1)
    scenario.run(today=15)
    alerts = scenario.read_table("alerts").query("kind.str.contains('performance')").sort_values(["day", "kind"])
    assert alerts[["day", "severity", "state"]].to_numpy().tolist() == [
        [12, "warning", "withdrawn"],
        [12, "critical", "active"],
        [13, "warning", "active"],
    ]
    assert set(alerts.incident_id) == set(warnings.incident_id)


def test_a_training_set_gives_estimates_and_warnings_to_a_model_that_never_gets_labels(tmp_path):
    live = pd.concat([*map(generate_day, range(1, 12)), generate_low_confidence_day(12)])
    scenario = LabelScenario(tmp_path, live)
    pd.concat(map(generate_day, range(20, 25))).drop(columns="at").to_parquet(tmp_path / "training.parquet")
    scenario.config_overrides = {
        "reference": {"source": {"path": str(tmp_path / "training.parquet")}},
        "calibration": {"start": "2024-01-01", "end": "2024-01-11"},
        "features": ["region"],
    }
    scenario.run(today=13, model={"labels": {}})
    metrics = scenario.read_metrics().loc["all", "accuracy"]
    true_accuracy = (live.y == live.flag).groupby(live["at"].dt.day).mean()
    assert metrics.estimate[[11, 12]].tolist() == pytest.approx(true_accuracy[[11, 12]].tolist(), abs=0.03)
    assert scenario.read_table("alerts").query("kind == 'estimated_performance'").day.tolist() == [12]


def test_selective_labels_are_not_compared_with_a_fully_labelled_reference(tmp_path):
    rows = pd.concat([*map(generate_day, range(1, 12)), generate_day(12, skill=0.1)])
    scenario = LabelScenario(tmp_path, rows)
    is_live = rows["at"].dt.day > 10
    scenario.write_labels(pd.concat([rows[~is_live], select_approved_loans(rows[is_live])]), 0)
    scenario.run(today=13)
    before = scenario.read_metrics()
    metrics = before.loc["all", "roc_auc"]
    assert metrics.value[11] < metrics.reference_value[11] - 0.05
    assert metrics.estimate[11] == pytest.approx(metrics.value[11], abs=0.035)
    assert metrics.verdict.tolist() == ["healthy", "check_labels"]
    scenario.run(today=13, alerts={"false_incidents_per_month": 0.5})  # Re-evaluates from the store only.
    pd.testing.assert_series_equal(scenario.read_metrics().estimate, before.estimate)


def test_unknown_label_key_is_reported_with_a_suggestion(tmp_path):
    scenario = LabelScenario(tmp_path, generate_day(1))
    scenario.write_labels(scenario.rows, 0)
    with pytest.raises(DriftError, match=r"(?s)performance step failed.*has no column 'ids'; did you mean 'id'"):
        scenario.run(key="ids")


@pytest.mark.slow
@pytest.mark.usefixtures("memory_store")
def test_a_baseline_joins_the_labels_once_and_a_new_window_reads_only_its_own_file(spark, tmp_path, monkeypatch):
    rows = pd.concat(map(generate_day, range(1, 13)))
    scenario = LabelScenario(tmp_path, rows, partial(create_test_monitor, spark))
    source_directory = tmp_path / "daily"
    scenario.config_overrides = {"source": {"path": str(source_directory)}}
    scenario.write_labels(rows, 0)
    source_directory.mkdir()
    for day_of_month in range(1, 13):
        generate_day(day_of_month).drop(columns="y").to_parquet(source_directory / f"{day_of_month}.parquet")
        os.utime(source_directory / f"{day_of_month}.parquet", (day_of_month, day_of_month))
    joins = record_calls(monkeypatch, LabelJoin, "select_labelled_rows")
    scenario.run(today=12)
    scenario.run(today=13)
    readable_row_counts = [label_join.source.select_rows(lambda _: []).count() for label_join, *_ in joins]
    assert readable_row_counts[1:] == [ROWS_PER_DAY, ROWS_PER_DAY]
    assert scenario.read_metrics().loc["all", "f1"].n_labelled.tolist() == [ROWS_PER_DAY, ROWS_PER_DAY]
