"""The rows that deriving and sending alerts reads and writes do not depend on the length of the history."""

from collections import Counter

import pytest

from drift_spark.pipeline import job
from drift_spark.store.filters import AnyOf
from tests.memory.store import MemoryReader, MemoryStore
from tests.pipeline.on_call import MODEL, REFERENCE_DAYS, OnCallTable

ROW_COUNT = 400


def count_filter_values(where):
    return sum(
        count_filter_values(condition.conditions) if isinstance(condition, AnyOf) else len(condition.values)
        for condition in where or ()
    )


def record_store_traffic(monkeypatch):
    """Return a counter of the rows and the filter values that the alert steps exchange with the store, by table."""
    traffic = Counter()
    call_depths = Counter()

    def patch_function(owner, name, scope, record=None):
        function = getattr(owner, name)

        def call_and_record(*arguments, **options):
            call_depths[scope] += 1
            result = function(*arguments, **options)
            call_depths[scope] -= 1
            if record and call_depths["step"] and not call_depths["store"]:
                record(result, *arguments[1:], **options)
            return result

        monkeypatch.setattr(owner, name, call_and_record)

    def record_read(rows, table, columns=None, where=()):
        traffic[table.name, "rows read"] += len(rows)
        traffic[table.name, "filter values"] += count_filter_values(where)

    def record_write(_, table, rows, after, replacing=None):
        traffic[table.name, "rows written"] += len(rows)
        traffic[table.name, "filter values"] += count_filter_values(replacing)

    def record_update(_, table, values, where):
        traffic[table.name, "filter values"] += count_filter_values(where)

    for name in ("update_alerts", "has_new_findings", "send_notifications", "send_recovery_notification"):
        patch_function(job, name, "step")
    patch_function(MemoryReader, "read_table", "store", record_read)
    patch_function(MemoryReader, "count_by", "store", record_read)
    patch_function(MemoryStore, "commit", "store", record_write)
    patch_function(MemoryStore, "append", "store", record_write)
    patch_function(MemoryStore, "update_columns", "store", record_update)
    return traffic


def measure_last_runs(hook, incident_days, earlier_incident_count):
    """Return the traffic of a run during an incident of `incident_days`, and that of the run that ends it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        table = OnCallTable(hook, monkeypatch, model=MODEL, alerts={"false_incidents_per_month": 0.01})
        table.add_days(REFERENCE_DAYS, row_count=ROW_COUNT)
        for _ in range(earlier_incident_count):
            table.add_days(1, row_count=ROW_COUNT, missing=1)
            table.add_days(2, row_count=ROW_COUNT)
        table.run_days(incident_days, row_count=ROW_COUNT, missing=1)
        table.run_days(1, row_count=ROW_COUNT, missing=1)

        traffic = record_store_traffic(monkeypatch)
        table.run_days(1, row_count=ROW_COUNT, missing=1)
        open_traffic = traffic.copy()
        table.run_days(1, row_count=ROW_COUNT)

    assert [page.action for page in table.pages] == ["resolve"]
    incident = table.read_incidents("break").iloc[-1]
    assert incident.windows == incident_days + 2
    alerts = table.read_alerts().query("incident_id == @incident.incident_id")
    assert len(alerts) == incident.windows
    states = set(zip(alerts.incident_state, alerts.incident_end, alerts.end_reason, strict=True))
    assert states == {("ended", incident.ended, "recovered")}
    return open_traffic, traffic - open_traffic


def test_traffic_is_the_same_for_a_longer_incident_and_a_longer_history(hook):
    open_traffic, end_traffic = measure_last_runs(hook, incident_days=18, earlier_incident_count=1)
    assert open_traffic["alerts", "rows written"] == 1
    assert end_traffic["alerts", "rows written"] == 0
    assert measure_last_runs(hook, incident_days=90, earlier_incident_count=5) == (open_traffic, end_traffic)
