"""Tests that test_platforms.py runs through the Spark Connect proxy in restricted_proxy.py."""

import pytest
from deltalake import write_deltalake

from drift_spark import ConfigError, start_session
from drift_spark.store import writer
from drift_spark.store.locking import locks
from tests import stores
from tests.deployment.restricted_proxy import ROW_FILTERED_TABLE


@pytest.fixture(scope="module")
def spark():
    with start_session() as session:
        yield session


def test_a_monitor_runs_without_the_forbidden_operations(spark, tmp_path, monkeypatch):
    # Make the run attempt each operation: every commit triggers compaction, and a CSV reference is cached.
    monkeypatch.setattr(writer, "COMMITS_BETWEEN_COMPACTIONS", 1)
    stores.generate_days(0, 10).to_csv(tmp_path / "reference.csv", index=False)
    write_deltalake(tmp_path / "live", stores.generate_days(10, 12))
    write_deltalake(tmp_path / "live", stores.generate_day_rows(12, shift=2), mode="append")
    spark.sql(f"CREATE DATABASE granted LOCATION '{tmp_path}/store'")  # An administrator's step.
    spark.sql(f"CREATE TABLE {ROW_FILTERED_TABLE} USING delta LOCATION '{tmp_path}/live'")
    locations = {"source": {"table": ROW_FILTERED_TABLE}, "store": {"schema": "granted"}}
    reference = {"source": {"path": str(tmp_path / "reference.csv")}}
    stores.create_test_monitor(spark, tmp_path, 13, reference=reference, **locations).run()
    results = stores.read_store_table(tmp_path, "results").query("feature == 'x'")
    assert list(zip(results.n_rows, results.status, strict=True)) == [(1000, "ok"), (1000, "ok"), (1000, "drift")]
    assert list(stores.read_store_table(tmp_path, "runs").status) == ["succeeded"]


def test_a_second_monitor_that_is_rejected_on_s3_writes_nothing(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "has_atomic_commits", lambda location, setting: False)
    stores.write_source_file(tmp_path, "all", stores.generate_days(0, 10, n=50))
    stores.create_test_monitor(spark, tmp_path, 10).baseline()
    initial_versions = stores.read_table_versions(tmp_path)
    with pytest.raises(ConfigError, match="the monitor 'shop' uses it"):
        stores.create_test_monitor(spark, tmp_path, 10, name="second").run()
    assert stores.read_table_versions(tmp_path) == initial_versions
