"""Migration of a format 1 store, in a directory and in a catalog."""

import shutil

import pandas as pd
import pytest
from deltalake import DeltaTable

from drift_spark.store.schema import FORMAT_PROPERTY, FORMAT_VERSION, PERFORMANCE, TABLES
from tests import format_1
from tests.store.migrations.helpers import (
    LABEL_COLUMNS,
    assert_no_personal_values,
    assert_recount_agrees,
    assert_rows_are_kept,
    count_acknowledged_incidents,
    migrate_in_two_threads,
    migrate_with_stale_merge,
    read_all_tables,
    run_until_merge,
)
from tests.stores import (
    copy_to_memory,
    create_delta_monitor,
    create_test_monitor,
    dump_store_text,
    get_day_start,
    read_store_table,
    write_source_file,
)

FORMAT_1_COLUMNS = ["window_verdict", "window_facts", "window_state", "alert_id"]


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """The rows of each table before the migration."""
    directory = tmp_path_factory.mktemp("format_1")
    format_1.unpack_store(directory)
    tables = read_all_tables(directory)
    assert all(len(rows) for rows in tables.values())
    return tables


@pytest.fixture(
    scope="module", params=[migrate_with_stale_merge, pytest.param(migrate_in_two_threads, marks=pytest.mark.slow)]
)
def migrated_directory(request, spark, tmp_path_factory):
    """A store whose migration was killed, and then run twice concurrently. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("migrated")
    format_1.unpack_store(directory)
    write_source_file(directory, "all", format_1.build_shop_rows(0, 15))
    monitor = create_test_monitor(spark, directory, today=15, **format_1.SETTINGS)
    assert "Migrate the store" in monitor.check().steps[0]
    run_until_merge(monitor, PERFORMANCE)
    request.param(monitor)
    return directory


@pytest.fixture
def migrated_copy(migrated_directory, tmp_path, memory_store):
    """A copy of the source, with the migrated tables in an in-memory store."""
    return copy_to_memory(migrated_directory, tmp_path / "copy")


def read_monitor_rows(directory, table_name, monitor_name):
    rows = read_store_table(directory, table_name)
    return rows[rows.monitor == monitor_name]


def test_every_migrated_table_has_the_current_format_and_columns(migrated_directory):
    for table in TABLES:
        delta_table = DeltaTable(migrated_directory / "store" / table.name)
        assert delta_table.metadata().configuration[FORMAT_PROPERTY] == str(FORMAT_VERSION)
        protocol = delta_table.protocol()
        assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)
        assert {field.name for field in delta_table.schema().fields} == set(table.column_types)


def test_the_migration_keeps_all_rows_and_derives_the_incidents(migrated_directory, snapshot):
    assert_rows_are_kept(migrated_directory, snapshot, LABEL_COLUMNS + FORMAT_1_COLUMNS)
    incidents = read_store_table(migrated_directory, "incidents")
    assert sorted(incidents.incident_id) == sorted(set(snapshot["alerts"].incident_id))


def test_the_migration_removes_personal_values(migrated_directory):
    stored_text = dump_store_text(migrated_directory)
    for fragment in ("@example.org", "Person ", "4111 ", "5500-0"):
        assert fragment not in stored_text


def test_a_run_after_the_migration_scores_only_the_new_window(spark, migrated_copy, snapshot):
    monitor = create_test_monitor(spark, migrated_copy, today=15, **format_1.SETTINGS)
    assert monitor.run().windows_written == {get_day_start(14).timestamp()}
    columns = ["window_start", "revision"]
    for name in ("results", "performance", "joint_drift"):
        rows = read_monitor_rows(migrated_copy, name, "shop")[columns].reset_index(drop=True)
        expected_rows = snapshot[name].query("monitor == 'shop'")[columns].reset_index(drop=True)
        if name == "performance":
            # The verdict of day 12 is `benign_drift`, whose `next_action` has another text than in format 1.
            expected_rows.loc[expected_rows.window_start == get_day_start(12), "revision"] += 1
        pd.testing.assert_frame_equal(rows[rows.window_start < get_day_start(14)], expected_rows)
    assert read_store_table(migrated_copy, "actions").action.tolist() == ["acknowledge", "mute"]


def test_a_run_after_the_migration_counts_private_values_and_reveals_none(
    spark, migrated_copy, snapshot, monkeypatch, hook
):
    monkeypatch.setenv("FORMAT_1_URL", hook.url)
    new_rows = format_1.build_people_rows(12, 13)
    new_rows["ts"] += pd.Timedelta(days=1)
    rows = pd.concat([format_1.build_people_rows(0, 13), new_rows])
    rows.to_parquet(migrated_copy / "people.parquet", index=False)
    monitor = format_1.create_people_monitor(spark, migrated_copy, today=14)
    assert get_day_start(13).timestamp() in monitor.run().windows_written
    assert_recount_agrees(migrated_copy, snapshot["results"], "people")
    assert count_acknowledged_incidents(monitor) == 1

    results = read_monitor_rows(migrated_copy, "results", "people")
    name_results = results.query("feature == 'name' and segment_key.isna()")
    # The 50 names that format 1 stored in plaintext still have their cells.
    assert name_results.cell_counts.iloc[-1][:50].sum() > 0
    newest_results = results[results.window_start == get_day_start(13)]
    assert_no_personal_values(str(hook.received))
    assert_no_personal_values(newest_results.to_json(date_format="iso"))
    assert_no_personal_values(read_store_table(migrated_copy, "incidents").to_json(date_format="iso"))


def test_in_a_catalog_the_incidents_view_becomes_a_table_and_a_restatement_affects_one_monitor(spark, tmp_path):
    """The store has only the tables that a monitor without labels, joint drift and channels writes."""
    format_1.unpack_store(tmp_path)
    spark.sql(f"CREATE SCHEMA old LOCATION '{tmp_path}/store'")
    for path in list((tmp_path / "store").iterdir()):
        if path.name in ("baselines", "results", "alerts", "runs"):
            spark.sql(f"CREATE TABLE old.{path.name} USING delta LOCATION '{path}'")
        else:
            shutil.rmtree(path)
    spark.sql("CREATE VIEW old.incidents AS SELECT DISTINCT monitor, incident_id FROM old.alerts")
    old_incidents = set(spark.table("old.incidents").collect())
    old_people_results = read_monitor_rows(tmp_path, "results", "people")
    late_rows = format_1.build_shop_rows(13, 14)[:20]
    write_source_file(tmp_path, "all", pd.concat([format_1.build_shop_rows(0, 15), late_rows]))

    # A store in a catalog has no path, so the source does not count as moved together with it.
    original_source = read_monitor_rows(tmp_path, "baselines", "shop").source.dropna().iloc[0]
    settings = format_1.SETTINGS | {"store": {"schema": "old"}, "moved_from": original_source}
    settings |= {"model": {"task": "binary", "score": "p"}, "joint": False, "notify": []}
    monitor = create_delta_monitor(spark, tmp_path, today=15, **settings)
    assert monitor.run().windows_written == {get_day_start(13).timestamp(), get_day_start(14).timestamp()}

    assert old_incidents <= set(spark.sql("SELECT monitor, incident_id FROM old.incidents").collect())
    people_results = read_monitor_rows(tmp_path, "results", "people")
    columns = ["window_start", "feature", "revision", "n_rows", "psi"]  # The migration masks private labels.
    pd.testing.assert_frame_equal(
        people_results[columns].sort_values(columns, ignore_index=True),
        old_people_results[columns].sort_values(columns, ignore_index=True),
    )
    shop_results = read_monitor_rows(tmp_path, "results", "shop")
    assert set(shop_results[shop_results.window_start == get_day_start(13)].revision) == {3}
    metadata = DeltaTable(tmp_path / "store" / "results").metadata()
    assert metadata.configuration[FORMAT_PROPERTY] == str(FORMAT_VERSION)
    assert metadata.partition_columns == ["monitor"]
    assert monitor.status().last_run_status == "succeeded"
