import time
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests import stores
from tests.memory.files import read_parquet_files
from tests.memory.monitor import MemoryMonitor
from tests.memory.store import MemoryReader


@pytest.fixture
def memory_reader(memory_store, monkeypatch):
    """Make the commands that read a store without Spark, such as `status`, read the in-memory store."""

    def open_reader(config, monitor):
        return MemoryReader(stores.MEMORY_STORES[Path(config.path)], config, monitor)

    monkeypatch.setattr("drift_spark.store.readers.delta_rs_reader.DeltaRsReader", open_reader)


@pytest.fixture
def memory_commands(memory_reader, monkeypatch):
    """Make the commands use the in-memory store and scanner, and start no Spark session."""

    def create_monitor(spark, config):
        tables = stores.MEMORY_STORES[Path(config.store.path)]
        return MemoryMonitor(config, tables, read_parquet_files, time.time)

    monkeypatch.setattr("drift_spark.api.Monitor", create_monitor)
    monkeypatch.setattr("drift_spark.spark.runtime.session.start_session", lambda catalog, verbose: nullcontext())
