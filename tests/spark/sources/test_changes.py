"""Changes to scored windows are detected from a file listing or the Delta log, without reading other windows."""

import json
import shutil

import pytest
from deltalake import write_deltalake

from drift_spark.config.model import SourceConfig
from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.spark.sources.changes import delta_log
from drift_spark.spark.sources.changes.change_detection import ChangeScope, detect_file_changes, detect_table_changes
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import open_files, resolve_source
from tests import stores

CALENDAR = Calendar("1d", "UTC")
TIMESTAMP_PARSER = TimestampParser("ts", None, "UTC")
START_TIME = int(stores.get_day_start(0).timestamp())
DAY_COUNT = 12
ROWS_PER_DAY = 20


def build_change_scope(is_scored=True):
    scored_windows = []
    if is_scored:
        scored_windows = CALENDAR.get_contained_windows(START_TIME, START_TIME + DAY_COUNT * DAY)
    row_counts = dict.fromkeys(scored_windows, ROWS_PER_DAY)
    return ChangeScope(CALENDAR, START_TIME, START_TIME + len(row_counts) * DAY, row_counts, None)


def to_day_numbers(windows):
    return sorted((window.start - START_TIME) // DAY for window in windows)


def detect_delta_changes(spark, config, snapshot):
    source = resolve_source(spark, config).with_timestamp_parser(TIMESTAMP_PARSER)
    return detect_table_changes(config, source, build_change_scope(), snapshot)


def find_changed_days(spark, config, snapshot):
    return to_day_numbers(detect_delta_changes(spark, config, snapshot).changed_windows)


def test_a_directory_source_opens_only_the_files_of_changed_windows(spark, tmp_path):
    def detect_changes(previous_file_groups):
        listing = resolve_source(spark, SourceConfig(path=str(tmp_path / "data")))
        opened_names = set()

        def open_and_record(files):
            opened_names.update(file.path.rpartition("/")[2].removesuffix(".parquet") for file in files)
            return open_files(listing, files, None).with_timestamp_parser(TIMESTAMP_PARSER)

        scope = build_change_scope(is_scored=previous_file_groups is not None)
        return detect_file_changes(listing.files, open_and_record, scope, previous_file_groups), opened_names

    for day in range(DAY_COUNT):
        stores.write_source_file(tmp_path, day, stores.generate_day_rows(day, ROWS_PER_DAY))
    initial_changes, _ = detect_changes(None)
    assert to_day_numbers(initial_changes.index.row_counts) == list(range(DAY_COUNT))
    idle_changes, opened_names = detect_changes(initial_changes.file_groups)
    assert idle_changes.changed_windows == set()
    assert len(opened_names) == 1
    assert idle_changes.file_groups == initial_changes.file_groups

    stores.write_source_file(tmp_path, 1, stores.generate_day_rows(1, ROWS_PER_DAY, shift=1))
    (tmp_path / "data" / "3.parquet").unlink()
    stores.write_source_file(tmp_path, "late", stores.generate_day_rows(5, 7))
    stores.write_source_file(tmp_path, DAY_COUNT, stores.generate_day_rows(DAY_COUNT, ROWS_PER_DAY))
    changes, opened_names = detect_changes(initial_changes.file_groups)
    assert to_day_numbers(changes.changed_windows) == [1, 3, 5]
    assert opened_names == {"1", "5", "late", "12"}
    row_counts = changes.index.row_counts
    assert dict(zip(to_day_numbers(row_counts), row_counts.values(), strict=True)) == {1: 20, 5: 27, 12: 20}


@pytest.mark.every_spark
def test_the_delta_log_distinguishes_changes_from_compaction(spark, tmp_path, monkeypatch):
    config = SourceConfig(path=str(tmp_path / "a table"))
    table = f"delta.`{tmp_path}/a table`"

    def append_rows(rows):
        write_deltalake(config.path, rows.assign(day=rows.ts.dt.strftime("%d %b")), mode="append", partition_by="day")

    append_rows(stores.generate_days(0, DAY_COUNT, n=ROWS_PER_DAY // 2))
    append_rows(stores.generate_days(0, DAY_COUNT, n=ROWS_PER_DAY // 2, seed=1))
    loaded_snapshot = resolve_source(spark, config).snapshot
    spark.sql(f"OPTIMIZE {table} WHERE day = '08 Jan'").collect()
    changes = detect_delta_changes(spark, config, loaded_snapshot)
    assert not changes.changed_windows
    assert not changes.index.row_counts
    compacted_snapshot = resolve_source(spark, config).snapshot
    assert compacted_snapshot.version == loaded_snapshot.version + 1

    spark.sql(f"UPDATE {table} SET x = 0 WHERE day = '02 Jan'").collect()
    spark.sql(f"DELETE FROM {table} WHERE day = '04 Jan'").collect()
    append_rows(stores.generate_day_rows(5, 3))
    changes = detect_delta_changes(spark, config, compacted_snapshot)
    assert to_day_numbers(changes.changed_windows) == [1, 3, 5]
    assert to_day_numbers(changes.index.row_counts) == [1, 5]

    monkeypatch.setattr(delta_log, "MAX_COMMITS", 0)
    assert {1, 3, 5} <= set(find_changed_days(spark, config, compacted_snapshot))
    monkeypatch.undo()

    # Replace the table with one that has the same row counts and a higher version.
    shutil.rmtree(config.path)
    for end_day in (DAY_COUNT, DAY_COUNT, DAY_COUNT, 1):
        shifted_rows = stores.generate_days(0, DAY_COUNT, n=ROWS_PER_DAY // 4, shift=1)
        append_rows(shifted_rows.query(f"ts < '{stores.get_day_start(end_day)}'"))
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    assert find_changed_days(spark, config, compacted_snapshot) == list(range(DAY_COUNT))


def test_a_restore_is_a_change_with_column_mapping(spark, tmp_path, monkeypatch):
    # As if the load were hours old.
    monkeypatch.setattr("drift_spark.spark.sources.changes.change_detection._LONGEST_WRITE", 0)
    config = SourceConfig(path=str(tmp_path))
    table = f"delta.`{tmp_path}`"
    spark.sql(
        f"CREATE TABLE {table} USING delta PARTITIONED BY (day) TBLPROPERTIES ('delta.columnMapping.mode' = 'name') "
        f"AS SELECT timestamp_seconds({START_TIME} + id DIV {ROWS_PER_DAY} * {DAY}) AS ts, "
        f"id DIV {ROWS_PER_DAY} AS day, id AS x "
        f"FROM range(0, {DAY_COUNT * ROWS_PER_DAY}, 1, 1)"
    ).collect()
    spark.sql(f"UPDATE {table} SET x = 0 WHERE day = 3").collect()
    overwritten_snapshot = resolve_source(spark, config).snapshot
    spark.sql(f"RESTORE TABLE {table} TO VERSION AS OF 0").collect()
    assert find_changed_days(spark, config, overwritten_snapshot) == [3]

    # Delete the file that the UPDATE wrote, as VACUUM would.
    update_actions = (tmp_path / "_delta_log" / f"{1:020}.json").read_text().splitlines()
    add_action = next(line for line in update_actions if line.startswith('{"add"'))
    (tmp_path / json.loads(add_action)["add"]["path"]).unlink()
    assert find_changed_days(spark, config, overwritten_snapshot) == list(range(DAY_COUNT))


def test_a_timestamp_partition_is_taken_from_the_log_and_not_from_the_path(spark, tmp_path):
    config = SourceConfig(path=str(tmp_path))
    writer_session = spark.newSession()
    writer_session.conf.set("spark.sql.session.timeZone", "America/New_York")

    def append_row(day):
        row = writer_session.sql(f"SELECT timestamp_seconds({START_TIME + day * DAY}) AS ts, 1 AS x")
        row.write.format("delta").mode("append").partitionBy("ts").save(config.path)

    append_row(0)
    loaded_snapshot = resolve_source(spark, config).snapshot
    append_row(5)
    assert list(tmp_path.glob("ts=2024-01-05 19*")), "day 5 is 6 January in UTC"
    assert find_changed_days(spark, config, loaded_snapshot) == [5]
