"""Interrupted migrations, and assertions on the migrated tables."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from drift_spark.store.migrations.steps import ensure_current_format
from drift_spark.store.schema import RESULTS
from drift_spark.store.writer import DeltaWriter
from tests.stores import read_store_table

PERSONAL_FRAGMENTS = ("@example.org", "Person ", "4111", "5500-")
FORMAT_2_DIGEST = re.compile(r"#[0-9a-f]{13}")
LABEL_COLUMNS = [
    "segment_value",
    "categories",
    "cell_categories",
    "bins",
    "message",
    "terms",
    "digest_key",
    "judged_segments",
    "findings",
    "new_segments",
    "value_profiles",
]


class SimulatedKill(BaseException):
    """Process termination, which `except Exception` does not catch."""


def read_all_tables(directory):
    return {path.name: read_store_table(directory, path.name) for path in (directory / "store").iterdir()}


def serialize_rows(rows):
    return sorted(rows.to_json(orient="records", lines=True, date_format="iso", date_unit="us").splitlines())


def count_acknowledged_incidents(monitor):
    return [incident.state for incident in monitor.incidents()].count("acknowledged")


def assert_no_personal_values(text):
    assert text
    assert [fragment for fragment in PERSONAL_FRAGMENTS if fragment in text] == []


def assert_rows_are_kept(directory, snapshot, changed_columns):
    for name, rows in snapshot.items():
        expected_rows = rows.drop(columns=changed_columns, errors="ignore")
        actual_rows = read_store_table(directory, name)[expected_rows.columns]
        assert serialize_rows(actual_rows) == serialize_rows(expected_rows), name


def assert_recount_agrees(directory, old_results, monitor_name):
    """Assert that the old windows, which a new source file causes to be recounted, keep their statuses and counts.

    Only values that share a known digest may change cells.
    """
    whole_table = f"monitor == '{monitor_name}' and segment_key.isna()"
    old_rows = old_results.query(whole_table)
    new_rows = read_store_table(directory, "results").query(whole_table)[: len(old_rows)]
    assert new_rows.status.tolist() == old_rows.status.tolist()
    for old_counts, new_counts in zip(old_rows.cell_counts, new_rows.cell_counts, strict=True):
        assert abs(new_counts - old_counts).sum() <= 0.01 * old_counts.sum()


def run_until_merge(monitor, merged_table, before_kill=None):
    """Kill a run at its first MERGE into `merged_table`. `before_kill` receives a function that executes that MERGE."""
    original_execute_sql = DeltaWriter.execute_sql

    def execute_until_killed(store, table, statement):
        if table is merged_table and statement.startswith("MERGE"):
            patch.undo()
            if before_kill:
                before_kill(partial(store.execute_sql, table, statement))
            raise SimulatedKill
        original_execute_sql(store, table, statement)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(DeltaWriter, "execute_sql", execute_until_killed)
        monitor.run()


def migrate_store(monitor):
    ensure_current_format(monitor.job("run").store)


def migrate_with_stale_merge(monitor):
    """Complete one migration while another is about to rewrite `results`, and then execute that stale MERGE."""

    def migrate_then_merge(execute_merge):
        migrate_store(monitor)
        execute_merge()

    run_until_merge(monitor, RESULTS, before_kill=migrate_then_merge)


def migrate_in_two_threads(monitor):
    with ThreadPoolExecutor() as pool:
        list(pool.map(migrate_store, [monitor, monitor]))
