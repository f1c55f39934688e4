import pytest

from drift_spark import DriftError
from drift_spark.config.model import StoreConfig
from drift_spark.store import writer
from drift_spark.store.locking.locks import get_startup_conf
from drift_spark.store.schema import RUNS

LOG_STORE_SETTING = "spark.delta.logStore.s3a.impl"


def test_a_log_store_set_on_a_running_session_is_not_a_startup_setting(spark):
    spark.conf.set(LOG_STORE_SETTING, "io.delta.storage.S3DynamoDBLogStore")
    try:
        assert get_startup_conf(spark, LOG_STORE_SETTING) is None
        assert spark.conf.get(LOG_STORE_SETTING)
    finally:
        spark.conf.unset(LOG_STORE_SETTING)


def test_a_killed_create_does_not_block_the_table_and_unrelated_files_are_kept(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_CREATE_TABLE_ATTEMPTS", 2)
    monkeypatch.setattr(writer, "_CREATE_RETRY_DELAY_SECONDS", 0)
    (tmp_path / "runs" / "_delta_log").mkdir(parents=True)
    (tmp_path / "runs" / "_delta_log" / f".{0:020}.json.1234.tmp").write_text("{")
    (tmp_path / "runs" / "notes.txt").write_text("mine")
    store = writer.DeltaWriter(spark, StoreConfig(path=str(tmp_path)), "shop", "run")
    with pytest.raises(DriftError, match="its directory is not empty"):
        store.ensure_table(RUNS)
    (tmp_path / "runs" / "notes.txt").unlink()
    store.ensure_table(RUNS)
    assert store.has_table(RUNS)
