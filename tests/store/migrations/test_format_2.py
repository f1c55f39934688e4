"""Migration of a format 2 store, whose key can decrypt its digests."""

import shutil

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from drift_spark.config.model import StoreConfig
from drift_spark.store.readers.delta_rs_reader import DeltaRsReader
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.schema import ALERTS, BASELINES, RESULTS
from tests import format_2
from tests.digests import compute_hash_prefix, list_digests
from tests.store.migrations.helpers import (
    FORMAT_2_DIGEST,
    LABEL_COLUMNS,
    assert_recount_agrees,
    assert_rows_are_kept,
    count_acknowledged_incidents,
    migrate_store,
    read_all_tables,
    run_until_merge,
    serialize_rows,
)
from tests.stores import (
    copy_to_memory,
    dump_store_text,
    get_day_start,
    read_store_table,
)


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_2")
    format_2.unpack_store(directory)
    return directory


@pytest.fixture(scope="module")
def snapshot(original_directory):
    """The rows of each table before the migration."""
    return read_all_tables(original_directory)


@pytest.fixture(scope="module")
def old_keys(snapshot):
    keys = set(snapshot["baselines"].digest_key.dropna())
    assert keys
    return keys


@pytest.fixture(scope="module")
def migrated_directory(spark, tmp_path_factory):
    """A store whose migration was killed before it replaced the key, and then run again. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("migrated")
    format_2.unpack_store(directory)
    format_2.build_caller_rows(0, 13).to_parquet(directory / "callers.parquet", index=False)
    monitor = format_2.create_caller_monitor(spark, directory, today=13)
    run_until_merge(monitor, BASELINES)
    migrate_store(monitor)
    return directory


@pytest.fixture
def vacuumed_copy(migrated_directory, tmp_path):
    """A copy of the migrated store, after the upgrade step of docs/privacy.md."""
    directory = shutil.copytree(migrated_directory, tmp_path / "copy")
    DeltaTable(directory / "store" / "baselines").vacuum(0, dry_run=False, enforce_retention_duration=False)
    return directory


@pytest.fixture
def memory_copy(vacuumed_copy, tmp_path, memory_store):
    """A copy of the source, with the vacuumed tables in an in-memory store."""
    return copy_to_memory(vacuumed_copy, tmp_path / "memory")


def open_reader(directory):
    return DeltaRsReader(StoreConfig(path=str(directory / "store")), "callers")


def read_caller_baseline(directory):
    return read_store_table(directory, "baselines").query("monitor == 'callers'")


def compute_digest(directory, value):
    """Return the digest of `value` under the stored key, without the product's implementation."""
    key = read_caller_baseline(directory).digest_key.dropna().iloc[0]
    return list_digests(key)[compute_hash_prefix(value)]


def test_the_migration_keeps_all_rows(migrated_directory, snapshot):
    assert_rows_are_kept(migrated_directory, snapshot, [*LABEL_COLUMNS, "run_id", "commit_number"])


@pytest.mark.parametrize("table", [ALERTS, BASELINES, RESULTS], ids=lambda table: table.name)
def test_the_migration_stores_the_rows_that_the_redacting_reader_returned(
    original_directory, migrated_directory, table
):
    redacted_rows = RedactingReader(open_reader(original_directory)).read_table(table).to_pandas()
    expected_rows = redacted_rows.drop(columns=["terms", "digest_key"], errors="ignore")
    migrated_rows = open_reader(migrated_directory).read_table(table).to_pandas()
    assert serialize_rows(migrated_rows[expected_rows.columns]) == serialize_rows(expected_rows)


def test_the_migration_replaces_the_key_and_the_digests(migrated_directory, old_keys):
    stored_text = dump_store_text(migrated_directory)
    assert not FORMAT_2_DIGEST.search(stored_text)
    assert not any(key in stored_text for key in old_keys)
    segment_values = set(read_caller_baseline(migrated_directory).segment_value.dropna())
    assert segment_values == {compute_digest(migrated_directory, agent) for agent in format_2.AGENTS}


def test_vacuum_removes_the_old_key_from_every_file(vacuumed_copy, old_keys):
    table_directory = vacuumed_copy / "store" / "baselines"
    for path in table_directory.rglob("[!.]*.parquet"):
        text = str(pq.read_table(path).to_pylist())
        assert not any(key in text for key in old_keys)
    for path in (table_directory / "_delta_log").glob("*.json"):
        assert not any(key in path.read_text() for key in old_keys)


def test_a_run_after_the_migration_continues_the_incidents_and_notifications(
    spark, memory_copy, snapshot, monkeypatch, hook
):
    monkeypatch.setenv("FORMAT_2_URL", hook.url)
    format_2.build_caller_rows(0, 14).to_parquet(memory_copy / "callers.parquet", index=False)
    monitor = format_2.create_caller_monitor(spark, memory_copy, today=14)
    assert get_day_start(13).timestamp() in monitor.run().windows_written
    assert_recount_agrees(memory_copy, snapshot["results"], "callers")

    columns = ["monitor", "incident_id", "severity"]
    incidents = read_store_table(memory_copy, "incidents")
    assert serialize_rows(incidents[columns]) == serialize_rows(snapshot["incidents"][columns])
    assert count_acknowledged_incidents(monitor) == 1

    # A new segment is reported once, so its incident ends. That is the only new event.
    (new_segment_incident,) = snapshot["alerts"].query("kind == 'new_segment'").incident_id
    expected_events = [*snapshot["notifications"].events.explode(), f"{new_segment_incident}:ended"]
    events = read_store_table(memory_copy, "notifications").events.explode()
    assert sorted(events) == sorted(expected_events)
    assert len(hook.received) == 1

    frequent_number = format_2.PHONE_NUMBERS[500]
    digest = compute_digest(memory_copy, frequent_number)
    phone_alerts = read_store_table(memory_copy, "alerts").query("feature == 'phone'")
    assert digest in phone_alerts.message.iloc[0]
    assert {row["phone"] for row in monitor.find("phone", digest)} == {frequent_number}
