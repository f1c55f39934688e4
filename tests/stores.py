"""Small generated sources, monitors on them, and store readers that do not use Spark."""

import base64
import gzip
import re
import shutil
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from drift_spark import Monitor
from drift_spark.config.model import StoreConfig
from drift_spark.store.readers.delta_rs_reader import DeltaRsReader
from tests.memory.files import read_parquet_files
from tests.memory.monitor import MemoryMonitor, MemoryScannerMonitor
from tests.memory.store import MemoryStore, MemoryTables

FIRST_DAY = pd.Timestamp("2024-01-01", tz="UTC")
REFERENCE_DAYS = 10
ROWS_PER_DAY = 1000
MEMORY_STORES = defaultdict(MemoryTables)
"""The in-memory stores, by the path in their monitors' config."""
WRITER_COLUMNS = ["run_id", "commit_number", "written_at", "created_at", "superseded_at", "withdrawn_at"]
SORT_COLUMNS = [
    "monitor",
    "started_at",
    "baseline_version",
    "window_start",
    "segment_key",
    "segment_value",
    "feature",
    "kind",
    "revision",
    "metric",
    "method",
    "incident_id",
]
_IMPORT_TIME = datetime.now(UTC)


def get_day_start(day_number):
    """Return midnight UTC of a day. The reference starts on day 0, and scoring starts on day REFERENCE_DAYS."""
    return FIRST_DAY + pd.Timedelta(days=day_number)


def generate_day_rows(day_number, n=ROWS_PER_DAY, seed=0, shift=0.0):
    """Return `n` reproducible rows for one day. `shift` is added to the mean of `x`, in standard deviations."""
    random = np.random.default_rng([day_number, seed])
    offsets = pd.to_timedelta(random.integers(0, 86400, n), unit="s")
    return pd.DataFrame(
        {
            "ts": (get_day_start(day_number) + offsets).as_unit("us"),
            "x": random.normal(10 + shift, 1, n).round(3),
            "size": random.integers(1, 100, n),
            "colour": random.choice(["red", "green", "blue"], n, p=[0.5, 0.3, 0.2]),
            "shop": random.choice(["north", "south"], n),
        }
    )


def generate_days(first_day, end_day, **options):
    """Concatenate `generate_day_rows` from `first_day` up to but excluding `end_day`."""
    daily_rows = [generate_day_rows(day_number, **options) for day_number in range(first_day, end_day)]
    return pd.concat(daily_rows, ignore_index=True)


def write_source_file(directory, name, rows):
    """Add or replace the Parquet file `name` in the source under `directory`."""
    (directory / "data").mkdir(parents=True, exist_ok=True)
    rows.to_parquet(directory / "data" / f"{name}.parquet", index=False)


def build_settings(directory, **overrides):
    return {
        "name": "shop",
        "source": {"path": str(directory / "data")},
        "timestamp": "ts",
        "reference": {"start": "2024-01-01", "end": get_day_start(REFERENCE_DAYS).date().isoformat()},
        "store": {"path": str(directory / "store")},
    } | overrides


def create_test_monitor(spark, directory, today=None, clock=None, **overrides):
    """Create the product's monitor, which scans with Spark. Its store is Delta, unless `memory_store` is in use."""
    return Monitor(spark, build_settings(directory, **overrides), clock=clock or _create_clock(today))


def create_memory_monitor(directory, today=None, clock=None, **overrides):
    """Create a monitor with the in-memory scanner and the in-memory store."""
    settings = build_settings(directory, **overrides)
    tables = MEMORY_STORES[Path(settings["store"]["path"])]
    return MemoryMonitor(settings, tables, read_parquet_files, clock or _create_clock(today))


def create_delta_monitor(spark, directory, today=None, **overrides):
    """Create a monitor with the in-memory scanner and a Delta store."""
    return MemoryScannerMonitor(spark, build_settings(directory, **overrides), read_parquet_files, _create_clock(today))


def _create_clock(today):
    """Return a clock that starts at noon on day `today`, or the system clock if `today` is None.

    The clock advances with the time since this module was imported, so a later monitor has a later time.
    """
    if today is None:
        return time.time
    noon_timestamp = get_day_start(today).timestamp() + 12 * 3600
    return lambda: noon_timestamp + _get_elapsed_seconds()


def _get_elapsed_seconds():
    return (datetime.now(UTC) - _IMPORT_TIME).total_seconds()


def open_memory_store(spark, config, monitor, run_id):
    """Open the in-memory store at `config.path`. It has the signature of `DeltaStore`."""
    return MemoryStore(MEMORY_STORES[Path(config.path)], config, monitor, run_id)


def write_initial_source(directory):
    """Write one file for the reference, and one for each of days 10 to 12."""
    write_source_file(directory, "reference", generate_days(0, REFERENCE_DAYS))
    for day_number in (10, 11, 12):
        write_source_file(directory, f"day{day_number}", generate_day_rows(day_number))


def copy_with_memory_store(source_directory, target_directory):
    """Copy a directory's files and its in-memory store to `target_directory`, and return that."""
    MEMORY_STORES[target_directory / "store"] = MEMORY_STORES[source_directory / "store"].copy()
    return shutil.copytree(source_directory, target_directory)


def copy_to_memory(source_directory, target_directory):
    """Copy a directory's source files to `target_directory`, and its Delta store to an in-memory store there."""
    shutil.copytree(source_directory, target_directory, ignore=shutil.ignore_patterns("store"))
    reader = DeltaRsReader(StoreConfig(path=str(source_directory / "store")))
    MEMORY_STORES[target_directory / "store"] = MemoryTables.from_reader(reader)
    return target_directory


def read_arrow_table(path):
    """Read a whole table of an in-memory store, or a Delta table with DataFusion in the types of its schema."""
    path = Path(path)
    if path.parent in MEMORY_STORES:
        return MEMORY_STORES[path.parent].export_table(path.name)
    delta_table = DeltaTable(path)
    batches = QueryBuilder().register("stored", delta_table).execute("SELECT * FROM stored")
    schema = pa.schema(delta_table.schema().to_arrow())
    return pa.RecordBatchReader.from_stream(batches).read_all().select(schema.names).cast(schema)


def read_data_frame(path):
    """Read a whole Delta table. A null string is None on both pandas 2 and pandas 3, whose default is NaN."""
    rows = read_arrow_table(path)
    frame = rows.to_pandas()
    for field in rows.schema:
        if pa.types.is_string(field.type):
            frame[field.name] = pd.Series(rows[field.name].to_pylist(), dtype=object)
    return frame


def read_store_table(directory, name):
    """Read the table `name` of the store under `directory`, sorted by SORT_COLUMNS."""
    rows = read_data_frame(directory / "store" / name)
    sort_columns = [column for column in SORT_COLUMNS if column in rows]
    return rows.sort_values(sort_columns, na_position="first", ignore_index=True)


def read_table_content(directory, name):
    """Read a store table without WRITER_COLUMNS, which depend on the run that wrote it."""
    return read_store_table(directory, name).drop(columns=WRITER_COLUMNS, errors="ignore")


def assert_same_tables(directory, other_directory, names=("results", "results_history", "alerts", "incidents")):
    for name in names:
        rows = read_table_content(directory, name)
        other_rows = read_table_content(other_directory, name)
        pd.testing.assert_frame_equal(rows, other_rows, obj=name)


def read_table_versions(directory):
    """Return the version of each table, which rises with each commit."""
    if directory / "store" in MEMORY_STORES:
        return dict(MEMORY_STORES[directory / "store"].versions)
    return {path.name: DeltaTable(path).version() for path in (directory / "store").iterdir()}


def dump_store_text(directory):
    """Return the rows of every table in the store as one string."""
    paths = [directory / "store" / name for name in read_table_versions(directory)]
    return "".join(str(read_arrow_table(path).to_pylist()) for path in paths)


def extract_report_text(page):
    """Return a report's HTML with its gzipped base64 data decoded, and without its executable scripts.

    The base64 text is removed because it could match a searched value by chance.
    """
    payload_pattern = r"H4sI[A-Za-z0-9+/=]+"
    script_pattern = r"<script(?! type=.application).*?</script>"
    payloads = re.findall(payload_pattern, page)
    assert payloads
    decoded_payloads = [gzip.decompress(base64.b64decode(payload)).decode() for payload in payloads]
    markup = re.sub(f"{script_pattern}|{payload_pattern}", "", page, flags=re.DOTALL)
    return markup + "".join(decoded_payloads)
