"""A table is read at one snapshot, with its current columns."""

import pyarrow as pa
from deltalake import write_deltalake

from drift_spark.config.model import SourceConfig
from drift_spark.spark.sources import tables


def test_a_snapshot_with_an_outdated_schema_is_not_pinned(spark, tmp_path, monkeypatch):
    """An old Delta version stands in for the newest Iceberg snapshot. deployment/iceberg_suite.py uses a real one."""
    monkeypatch.setattr(tables, "_read_newest_snapshot", lambda *_: tables.TableSnapshot(version=0))
    config = SourceConfig(path=str(tmp_path))
    write_deltalake(tmp_path, pa.table({"x": [1], "dropped": [2]}))
    write_deltalake(tmp_path, pa.table({"x": [3], "dropped": [4]}), mode="append")
    frame, _ = tables.open_table(spark, config)
    assert [tuple(row) for row in frame.collect()] == [(1, 2)]

    write_deltalake(tmp_path, pa.table({"x": [1, 3]}), mode="overwrite", schema_mode="overwrite")
    frame, _ = tables.open_table(spark, config)
    assert frame.columns == ["x"]
