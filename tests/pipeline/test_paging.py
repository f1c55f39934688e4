"""What the channels receive, and what the tables say, over histories with faults, actions and new baselines."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

from drift_spark import DriftError
from drift_spark.pipeline import joint_drift
from drift_spark.pipeline.performance import reference_performance, update
from tests.memory.daily_table import get_day_start
from tests.pipeline.on_call import MODEL, REFERENCE_DAYS, ROW_COUNT, OnCallTable
from tests.stores import extract_report_text


@pytest.fixture
def create_table(hook, monkeypatch):
    return partial(OnCallTable, hook, monkeypatch)


@pytest.fixture
def table(create_table):
    """A table without a model, whose days 28 and 29 are scored and normal."""
    table = create_table()
    table.run_days(REFERENCE_DAYS + 2)
    assert table.hook.received == []
    return table


def get_period(first_day, end_day):
    return {"start": get_day_start(first_day).date(), "end": get_day_start(end_day).date()}


def test_accepting_a_shift_leaves_the_later_null_incident_open(table):
    table.run_days(3, shift=1)
    [shift_page] = table.pages
    table.run_days(1, shift=1, missing=0.4)
    table.add_days(1, shift=1, missing=0.4)
    table.monitor.accept(shift_page.key, "a new population")
    summary = table.run_monitor()

    assert table.list_states("break") == [(30, "accepted"), (33, "open")]
    [resolve] = table.pages
    assert (resolve.action, resolve.key) == ("resolve", shift_page.key)
    assert "End reason: accepted." in table.messages[0]["message"]
    assert summary.reaches("critical")
    assert [incident.end_reason for incident in table.monitor.status().ended_incidents] == ["accepted"]


def test_null_rate_that_grows_under_an_acknowledgement_pages_once(table):
    table.run_days(1, missing=0.15)
    [first_page] = table.pages
    table.monitor.acknowledge(first_page.key)
    assert not table.run_days(5, missing=0.15).reaches("warning")
    assert table.hook.received == []

    assert table.run_days(1, missing=1).reaches("critical")
    [second_page] = table.pages
    assert second_page.action == "trigger"
    assert second_page.key != first_page.key
    assert "100%" in second_page.text
    assert table.run_days(3, missing=1).reaches("critical")
    assert table.hook.received == []

    table.run_days(1)
    assert sorted(page[:2] for page in table.pages) == sorted(
        ("resolve", page.key) for page in (first_page, second_page)
    )
    assert "End reason: recovered." in table.messages[0]["message"]


@pytest.mark.parametrize(("later_missing", "trigger_count"), [(1, 1), (0.2, 0)])
def test_break_a_week_after_an_acknowledged_one_pages_if_it_is_larger(table, later_missing, trigger_count):
    table.run_days(1, missing=0.2)
    table.monitor.acknowledge(table.pages[0].key)
    table.run_days(6)
    summary = table.run_days(1, missing=later_missing)
    assert len(table.triggers) == trigger_count
    assert summary.reaches("critical") == bool(trigger_count)


def test_window_that_is_restated_as_severe_pages_despite_its_acknowledgement(table):
    table.run_days(1, missing=0.15)
    table.monitor.acknowledge(table.pages[0].key)
    table.day_count -= 1
    table.run_days(1, missing=1)
    assert len(table.triggers) == 1


def test_volume_drop_outlasts_a_new_baseline_on_a_training_set(table):
    table.run_days(3, row_count=400)
    [page] = table.pages
    training_rows = pd.DataFrame(table.rng.normal(size=(5000, 2)), columns=["x", "y"])
    table.platform.write_file("training", training_rows, directory="training")
    table.settings["reference"] = {"source": {"path": table.platform.get_path("training")}}
    table.run_monitor("baseline", reason="retrained")
    for day_count in (1, 20):
        assert table.run_days(day_count, row_count=400).reaches("critical")
        assert table.hook.received == []

    table.run_days(1)
    assert table.list_states("break")[0] == (30, "recovered")
    assert [page[:2] for page in table.pages] == [("resolve", page.key)]


def test_new_baseline_and_removed_feature_are_not_reported_as_recovery(table):
    table.run_days(2, shift=1, y=np.where(np.arange(ROW_COUNT) % 3, table.rng.normal(size=ROW_COUNT), np.nan))
    table.settings["features"] = ["x"]
    table.run_days(12, shift=1)
    assert "End reason: no longer monitored." in table.messages[0]["message"]
    table.settings["reference"] = get_period(30, 44)
    table.run_monitor("baseline", reason="a new population")
    table.run_days(1, shift=1)
    assert "End reason: new baseline." in table.messages[0]["message"]
    assert sorted(table.list_states("break")) == [(30, "new_baseline"), (30, "unmonitored")]
    assert re.search(r'"end_reason": ?"new baseline"', extract_report_text(table.monitor.report()))


@pytest.mark.parametrize(("normal_day_count", "trigger_count"), [(1, 0), (0, 1)])
def test_expired_mute_pages_only_for_an_incident_that_is_still_open(table, normal_day_count, trigger_count):
    table.monitor.mute("4d", "a migration", feature="x")
    assert not table.run_days(2, missing=1).reaches("warning")
    assert table.hook.received == []
    table.run_days(1, missing=1 - normal_day_count)
    assert table.hook.received == []
    table.run_days(2, missing=1 - normal_day_count)
    assert len(table.pages) == len(table.messages) == trigger_count


def test_end_is_delivered_after_a_long_outage_of_the_channels(table):
    table.run_days(1, missing=1)
    for day_count in (1, 20):
        table.hook.answers = [500] * 6
        table.run_days(day_count)
    table.run_days(1)
    assert [page.action for page in table.pages] == ["resolve"]


def test_only_a_run_that_scores_resolves_the_page_of_a_failed_run(table):
    table.settings["timestamp"] = "absent"
    with pytest.raises(DriftError):
        table.run_monitor()
    [page] = table.pages
    del table.settings["timestamp"]
    table.run_monitor("baseline", reason="retrained")
    assert table.pages == []
    table.run_days(1)
    assert [page[:2] for page in table.pages] == [("resolve", page.key)]
    table.run_days(1)
    assert table.pages == []


def test_drift_in_the_score_pages_during_acknowledged_critical_drift(create_table):
    table = create_table(model={"task": "regression", "score": "output"}, importance={"x": 0.9, "y": 0.1})

    def add_day(feature_shift, output_shift):
        table.add_days(1, shift=feature_shift, output=table.rng.normal(output_shift, 1, ROW_COUNT))

    for feature_shift in [0] * REFERENCE_DAYS + list(np.linspace(0, 0.7, 50)):
        add_day(feature_shift, 0)
    table.run_monitor()
    [first_page] = table.pages
    table.monitor.acknowledge(first_page.key)
    for output_shift in np.linspace(0, 0.7, 50):
        add_day(0.7, output_shift)
    assert table.run_monitor().reaches("critical")
    [page] = table.pages
    assert "'output'" in page.text
    assert table.messages[0]["title"] == "drift-spark shop: 1 worse"


def test_collapse_after_a_version_was_retired_is_a_new_incident(create_table):
    table = create_table(model=MODEL | {"version": "version"})
    versions = np.where(np.arange(4000) % 38 == 0, "v1", "v2")  # Too few rows of v1 to lower the whole table's metrics.
    table.run_days(REFERENCE_DAYS + 1, row_count=4000, version=versions)
    table.run_days(1, row_count=4000, version=versions, is_random=versions == "v1")
    table.run_days(18, row_count=4000, version="v2")
    assert "End reason: segment retired." in "".join(message["message"] for message in table.messages)
    table.run_days(1, row_count=4000, version="v2", is_random=True)
    assert table.list_states("performance") == [(29, "segment_retired"), (48, "open")]
    assert [page.key for page in table.triggers] == [table.read_incidents("performance").incident_id.iloc[-1]]


def test_drop_found_by_late_labels_under_an_earlier_baseline_is_open(create_table):
    labels = {"source": {"path": "/memory/labels"}, "key": "id"}
    table = create_table(model=MODEL | {"label": "outcome", "labels": labels})

    def add_week(is_random=False):
        """Append seven days, and return their labels."""
        days = []
        for day in range(table.day_count, table.day_count + 7):
            days.append(table.add_days(1, is_random=is_random, id=day * ROW_COUNT + np.arange(ROW_COUNT)))
        return pd.concat(days)[["id", "label"]].rename(columns={"label": "outcome"})

    table.platform.write_file("reference", pd.concat([add_week() for _ in range(4)]), directory="labels")
    late_labels = add_week(is_random=True)
    table.run_monitor()
    table.run_monitor("baseline", reason="weekly")
    add_week(is_random=True)
    table.platform.write_file("late", late_labels, directory="labels")
    summary = table.run_monitor()

    assert table.list_states("performance") == [(28, "open")]
    assert "performance" in [incident.type for incident in summary.incidents]
    incident_id = table.read_incidents("performance").incident_id.item()
    assert [page.action for page in table.pages if page.key == incident_id] == ["trigger"]


@pytest.mark.parametrize(
    ("module", "function_name", "has_baseline"),
    [
        (update, "update_performance", True),
        (joint_drift, "update_joint_drift", True),
        (reference_performance, "add_reference_performance", False),
    ],
)
def test_break_is_committed_and_paged_before_a_step_that_never_returns(
    create_table, monkeypatch, module, function_name, has_baseline
):
    def interrupt_run(*_):
        raise KeyboardInterrupt

    table = create_table(model=MODEL)
    table.add_days(REFERENCE_DAYS + 1)
    if has_baseline:
        table.run_monitor()
    with monkeypatch.context() as patch:
        patch.setattr(module, function_name, interrupt_run)
        with pytest.raises(KeyboardInterrupt):
            table.run_days(1, missing=1)
    assert len(table.triggers) == len(table.messages) == 1
    assert table.list_states("break") == [(29, "open")]

    versions_before = dict(table.platform.tables.versions)
    table.run_monitor()
    assert table.hook.received == []
    assert table.platform.read_table("performance").value.notna().any()
    for name in ("alerts", "incidents", "notifications"):
        assert table.platform.tables.versions[name] == versions_before[name]


def test_label_step_adds_no_commit_and_no_message_unless_it_finds_something(create_table):
    table = create_table(model=MODEL)
    table.run_days(REFERENCE_DAYS + 1)
    versions_before = dict(table.platform.tables.versions)
    table.run_days(1, missing=1)
    for name in ("alerts", "incidents", "notifications"):
        assert table.platform.tables.versions[name] == versions_before[name] + 1

    table.run_days(1, missing=1, is_random=True)
    assert [message["title"] for message in table.messages] == ["drift-spark shop: 1 opened"]
    table.run_days(1, missing=1, is_random=True)
    assert table.hook.received == []


def test_backfill_writes_the_same_alerts_and_incidents_as_daily_runs(create_table):
    missing_rates = [0.15, 0.15, 1, 0.15, 0, 0.6, 0, 0, 0, 0, 0, 0, 0.6, 0]
    stored_tables = []
    for is_daily in (True, False):
        table = create_table(notify=[])
        table.run_days(REFERENCE_DAYS + 1)
        for missing in missing_rates:
            table.add_days(1, missing=missing)
            if is_daily:
                table.run_monitor()
        table.run_monitor()
        alerts = table.read_alerts().drop(columns=["created_at", "run_id", "commit_number"])
        incidents = table.read_incidents("break").drop(columns=["run_id", "commit_number"])
        stored_tables.append([alerts, incidents])
    for daily_rows, backfill_rows in zip(*stored_tables, strict=True):
        assert len(daily_rows) > 1
        pd.testing.assert_frame_equal(daily_rows.reset_index(drop=True), backfill_rows.reset_index(drop=True))
