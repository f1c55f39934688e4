"""Commits, written by Spark and read back by each reader."""

import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from drift_spark.config.model import StoreConfig
from drift_spark.core.findings import Finding
from drift_spark.store import writer
from drift_spark.store.commits import CommitId
from drift_spark.store.filters import any_of, at_least, equals, in_windows, is_null
from drift_spark.store.readers.delta_rs_reader import DeltaRsReader
from drift_spark.store.schema import FINDING_STRUCT, JOINT_DRIFT, RESULTS, TABLES
from drift_spark.store.writer import DeltaWriter
from tests.session_settings import override_session_conf

ROW_COUNT = 30


def generate_value(data_type, rng):
    """Return a random value of `data_type` that is null with probability 0.25 at every nesting level."""
    if rng.random() < 0.25:
        return None
    if pa.types.is_list(data_type):
        return [generate_value(data_type.value_type, rng) for _ in range(rng.integers(4))]
    if pa.types.is_struct(data_type):
        return generate_record(data_type, rng)
    if pa.types.is_string(data_type):
        return str(rng.choice(["", "é'\\", "${x}", "a\nb"]))
    number = int(rng.integers(2**31))
    if pa.types.is_boolean(data_type):
        return number % 2 == 0
    if pa.types.is_floating(data_type):
        return number / 4
    return number


def generate_record(fields, rng):
    return {field.name: generate_value(field.type, rng) for field in fields}


@pytest.fixture
def small_batches(spark):
    """Limit the Arrow batch size on Spark 3.5, which ignores the writer's batches and splits the rows itself."""
    settings = {}
    if spark.version.startswith("3."):
        settings["spark.sql.execution.arrow.maxRecordsPerBatch"] = ROW_COUNT // 3
    with override_session_conf(spark, settings):
        yield


@pytest.mark.every_spark
@pytest.mark.usefixtures("small_batches")
def test_every_table_round_trips_when_written_by_one_task_or_several(spark, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    config = StoreConfig(path=str(tmp_path))
    store = DeltaWriter(spark, config, "it's ${ours}", "run")
    # A history table has the columns of the table that it archives.
    for table in [table for table in TABLES if not table.name.endswith("_history")]:
        records = [generate_record(table.arrow_schema, rng) for _ in range(ROW_COUNT)]
        rows = pa.Table.from_pylist(records, table.arrow_schema)
        single_task_bytes = rows.nbytes + 1
        multiple_task_bytes = rows.nbytes // int(rng.integers(1, 4))
        # `results` has the most nested types, so it is also written by one task.
        task_sizes = [single_task_bytes, multiple_task_bytes] if table is RESULTS else [multiple_task_bytes]
        last_commit = CommitId()
        for task_bytes in task_sizes:
            monkeypatch.setattr(writer, "_TASK_BYTES", task_bytes)
            last_commit = store.commit(table, rows, last_commit)
        assert len(DeltaTable(tmp_path / table.name).file_uris()) > len(task_sizes)

        expected_rows = sorted(map(repr, rows.to_pylist() * len(task_sizes)))
        for reader in (store.reader, store.spark_reader):
            stored_rows = reader.read_table(table, table.arrow_schema.names).to_pylist()
            assert sorted(map(repr, stored_rows)) == expected_rows, table.name


@pytest.mark.every_spark
def test_the_hour_that_a_clock_change_repeats_is_replaced_alone(spark, tmp_path):
    """The session's zone is Berlin's, where 00:00 and 01:00 UTC of that day both read 02:00."""
    store = DeltaWriter(spark, StoreConfig(path=str(tmp_path / "a b%")), "m", "run")
    first_hour = 1729987200
    hours = pa.table({"window_start": [first_hour, first_hour + 3600, first_hour + 7200], "revision": [1, 1, 1]})
    last_commit = store.commit(JOINT_DRIFT, hours, CommitId())
    restated_hour = pa.table({"window_start": [first_hour + 3600], "revision": [2]})
    store.commit(JOINT_DRIFT, restated_hour, last_commit, [in_windows([first_hour + 3600])])
    assert isinstance(store.reader, DeltaRsReader)
    for reader in (store.reader, store.spark_reader):
        assert reader.read_table(JOINT_DRIFT).sort_by("window_start")["revision"].to_pylist() == [1, 2, 1]
        row_filter = [at_least("window_start", first_hour + 3600), any_of(equals("revision", 2), is_null("status"))]
        assert reader.count_by(JOINT_DRIFT, ["monitor"], row_filter).to_pylist() == [{"monitor": "m", "count": 2}]


def test_every_field_of_a_finding_is_stored():
    fields = {field.name for field in dataclasses.fields(Finding)} - {"window_start", "segment"}
    assert fields | {"segment_key", "segment_value"} == {field.name for field in FINDING_STRUCT.arrow}
