"""Time a whole `drift-spark run` process that has no new rows, on a source of 100 files and on one of 10,000.

    python scripts/benchmarks/idle.py DIRECTORY [REPEATS]

Both sources hold the same rows, in 20 days that are already scored. Data and stores that exist there are reused.
"""

import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from drift_spark import Monitor, start_session

FILE_COUNTS = (100, 10_000)
ROW_COUNT = 100_000
DAY_COUNT = 20
START_EPOCH_SECONDS = 1_704_067_200  # 2024-01-01
SECONDS_PER_DAY = 86400
RUN_COMMAND = [sys.executable, "-c", "from drift_spark.cli import main; main()", "run"]


def write_monitor(directory: Path, file_count: int) -> None:
    """Write a source of `file_count` files, a reference with the same rows, and a config."""
    epoch_seconds = START_EPOCH_SECONDS + np.arange(ROW_COUNT) * (DAY_COUNT * SECONDS_PER_DAY) // ROW_COUNT
    timestamps = pa.array(epoch_seconds * 10**6, pa.timestamp("us", "UTC"))
    rows = pa.table({"ts": timestamps, "x": np.random.default_rng(0).normal(size=ROW_COUNT)})
    rows_per_file = ROW_COUNT // file_count
    (directory / "data").mkdir(parents=True)
    for file_index in range(file_count):
        file_rows = rows.slice(file_index * rows_per_file, rows_per_file)
        pq.write_table(file_rows, directory / "data" / f"{file_index:05}.parquet")
    pq.write_table(rows, directory / "reference.parquet")
    config = {
        "name": "idle",
        "source": {"path": "data"},
        "timestamp": "ts",
        "reference": {"source": {"path": "reference.parquet"}},
        "schedule": {"stale_after": 0},
        "store": {"path": "store"},
    }
    (directory / "monitor.yaml").write_text(yaml.safe_dump(config))


def ensure_scored(directories: Iterable[Path]) -> None:
    """Run each monitor that has no `scored` marker file, so that later runs find no new rows."""
    unscored_directories = [directory for directory in directories if not (directory / "scored").exists()]
    if not unscored_directories:
        return
    with start_session() as spark:
        for directory in unscored_directories:
            summary = Monitor(spark, directory / "monitor.yaml").run()
            assert len(summary.windows_written) == DAY_COUNT
            (directory / "scored").touch()


def time_run(directory: Path) -> float:
    start_time = time.perf_counter()
    subprocess.run([*RUN_COMMAND, str(directory / "monitor.yaml")], check=True, capture_output=True)
    return time.perf_counter() - start_time


def main(work_directory: Path, repeat_count: int = 3) -> None:
    directories = {file_count: work_directory / str(file_count) for file_count in FILE_COUNTS}
    for file_count, directory in directories.items():
        if not directory.exists():
            write_monitor(directory, file_count)
    ensure_scored(directories.values())

    durations: dict[int, list[float]] = {file_count: [] for file_count in FILE_COUNTS}
    for _ in range(repeat_count):
        for file_count, directory in directories.items():
            seconds = time_run(directory)
            durations[file_count].append(seconds)
            print(f"{file_count:>6,} files: {seconds:.1f} s", flush=True)
    ratio = np.median(durations[max(FILE_COUNTS)]) / np.median(durations[min(FILE_COUNTS)])
    print(f"Ratio of the medians: {ratio:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
