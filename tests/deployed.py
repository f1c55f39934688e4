"""A small monitor that must produce the same tables however it is deployed."""

import time
from functools import partial

import pandas as pd
import yaml

from drift_spark import Monitor
from tests import stores
from tests.memory.files import read_parquet_files
from tests.memory.monitor import MemoryMonitor
from tests.stores import REFERENCE_DAYS

SHIFTED_DAY = REFERENCE_DAYS + 2
BASELINE_COLUMNS = ["segment_value", "feature", "edges", "categories", "cell_counts", "window_counts"]


def write_source_and_config(directory, **overrides):
    """Write source files in which `x` shifts on SHIFTED_DAY, and a config file. Return the config's path."""
    stores.write_source_file(directory, "reference", stores.generate_days(0, REFERENCE_DAYS))
    for day_number in range(REFERENCE_DAYS, SHIFTED_DAY + 1):
        shift = 2 if day_number == SHIFTED_DAY else 0
        stores.write_source_file(directory, f"day{day_number}", stores.generate_day_rows(day_number, shift=shift))
    settings = stores.build_settings(directory, source={"path": "data"}, store={"path": "store"}, segments=["shop"])
    config_path = directory / "monitor.yaml"
    config_path.write_text(yaml.safe_dump(settings | overrides))
    return config_path


def run_in_memory(directory, config, clock=time.time):
    """Run `config`, whose store is `directory`/store, with the in-memory store and scanner."""
    tables = stores.MEMORY_STORES[directory / "store"]
    MemoryMonitor(config, tables, read_parquet_files, clock).run()


def assert_matches_memory_run(directory):
    """Assert that the store in `directory` has the tables that the monitor gives without Spark and Delta."""
    expected_directory = directory / "expected"
    run_in_memory(expected_directory, write_source_and_config(expected_directory))
    _assert_same_store(directory, expected_directory)


def create_local_run_assertion(spark, local_directory):
    """Run the monitor in `local_directory`. Return a function that asserts another directory has the same tables."""
    Monitor(spark, write_source_and_config(local_directory)).run()
    return partial(_assert_same_store, expected_directory=local_directory)


def _assert_same_store(directory, expected_directory):
    drifted = stores.read_store_table(expected_directory, "results").query("status == 'drift'")
    assert set(zip(drifted.feature, drifted.window_start, strict=True)) == {("x", stores.get_day_start(SHIFTED_DAY))}
    stores.assert_same_tables(directory, expected_directory)
    actual_baselines = stores.read_store_table(directory, "baselines")
    expected_baselines = stores.read_store_table(expected_directory, "baselines")
    pd.testing.assert_frame_equal(actual_baselines[BASELINE_COLUMNS], expected_baselines[BASELINE_COLUMNS])
