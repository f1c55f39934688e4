"""Time `score` on 50 features, stored as flat columns and as one map column.

Usage: python scripts/benchmarks/nested.py DIRECTORY [ROWS]
"""

import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from drift_spark import Monitor, start_session

FEATURES = [f"feature_{index}" for index in range(50)]
REFERENCE_DAYS = 7
REFERENCE_ROWS_PER_DAY = 5000
SCORED_DAYS = 10
DEFAULT_SCORED_ROWS = 1_000_000
FIRST_DAY = datetime(2024, 1, 1, tzinfo=UTC)


def write_sources(directory: Path, scored_row_count: int) -> None:
    """Write the same values to the subdirectories `flat` and `map`, as one file per day."""
    for day_index in range(REFERENCE_DAYS + SCORED_DAYS):
        row_count = REFERENCE_ROWS_PER_DAY if day_index < REFERENCE_DAYS else scored_row_count // SCORED_DAYS
        values = np.random.default_rng(day_index).normal(size=(row_count, len(FEATURES)))
        map_keys = pa.array(FEATURES).take(np.tile(np.arange(len(FEATURES)), row_count))
        map_offsets = np.arange(row_count + 1) * len(FEATURES)
        columns_by_layout = {
            "flat": dict(zip(FEATURES, values.T, strict=True)),
            "map": {"features": pa.MapArray.from_arrays(map_offsets, map_keys, values.ravel())},
        }
        timestamps = pa.repeat(FIRST_DAY + timedelta(days=day_index), row_count)
        for layout, columns in columns_by_layout.items():
            (directory / layout).mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"ts": timestamps, **columns}), directory / layout / f"{day_index:02}.parquet")


def time_score(spark: SparkSession, source: Path) -> float:
    """Build a baseline in a new store, and return the seconds that `score` then takes."""
    with tempfile.TemporaryDirectory() as store:
        config = {
            "name": source.name,
            "source": {"path": str(source)},
            "timestamp": "ts",
            "reference": {"start": FIRST_DAY, "end": FIRST_DAY + timedelta(days=REFERENCE_DAYS)},
            "store": {"path": store},
        }
        monitor = Monitor(spark, config)
        monitor.baseline()
        start_time = time.time()
        summary = monitor.score()
        assert len(summary.windows_written) == SCORED_DAYS
        return time.time() - start_time


def main() -> None:
    directory = Path(sys.argv[1])
    if not directory.exists():
        scored_row_count = int(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_SCORED_ROWS
        write_sources(directory, scored_row_count)
    with start_session() as spark:
        for jvm_state in ("cold", "warm"):
            flat_seconds = time_score(spark, directory / "flat")
            map_seconds = time_score(spark, directory / "map")
            ratio = map_seconds / flat_seconds
            print(f"{jvm_state}: flat {flat_seconds:.1f} s, map {map_seconds:.1f} s, ratio {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
