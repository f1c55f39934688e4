"""Generate tables from fixed seeds, as one Parquet file per day, and cache them in the work directory."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from speed import columns
from speed.columns import MIXED, TableShape
from speed.job import TIMESTAMP_COLUMN

DAY_ZERO = datetime(2024, 1, 1, tzinfo=UTC)
MICROSECONDS_PER_DAY = 86_400_000_000
REFERENCE_DAYS = 30
FIRST_DRIFT_DAY = 50
"""The day from which some features drift, so that PSI and the checks have a change to detect."""
ROW_GROUP_SIZE = 200_000
MIN_ROWS = 3_000
MIN_ROWS_PER_DAY = 300
"""The default of `alerts.min_rows`. A smaller window would skip the checks."""


@dataclass(frozen=True)
class TableSpec:
    """The size, date range and shape of a generated table. Days are counted from `DAY_ZERO`."""

    row_count: int
    day_count: int = 30
    first_day: int = REFERENCE_DAYS
    shape: TableShape = MIXED
    copy_count: int = 1
    """The number of hard links to each day's file, which is generated once. `row_count` includes all copies."""

    @property
    def name(self) -> str:
        name = f"{self.shape.name}-{self.row_count}-rows-{self.day_count}-days-from-{self.first_day}"
        if self.copy_count > 1:
            name += f"-in-{self.copy_count}-copies"
        return name

    @property
    def start_time(self) -> datetime:
        return DAY_ZERO + timedelta(days=self.first_day)

    @property
    def end_day(self) -> int:
        """The day after the last."""
        return self.first_day + self.day_count

    def __str__(self) -> str:
        return f"{self.row_count:,} rows, {len(self.shape.features):,} features, {self.day_count} windows"

    def scale_rows(self, scale: float) -> "TableSpec":
        """Return a spec with `scale` times the rows, and fewer days if a day would have under `MIN_ROWS_PER_DAY`."""
        rows_per_copy = max(round(self.row_count / self.copy_count * scale), MIN_ROWS)
        day_count = min(self.day_count, rows_per_copy // MIN_ROWS_PER_DAY)
        return replace(self, row_count=rows_per_copy * self.copy_count, day_count=day_count)


def build_reference_spec(row_count: int, shape: TableShape = MIXED) -> TableSpec:
    return TableSpec(row_count, REFERENCE_DAYS, 0, shape)


def ensure_directory(directory: Path, write_contents: Callable[[Path], object]) -> Path:
    """Create `directory` with `write_contents` unless it exists, and return it.

    `write_contents` writes to a staging directory that is then renamed, so an interrupted attempt is never reused.
    """
    if not directory.exists():
        staging_directory = directory.with_name(f"{directory.name}.partial")
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(parents=True)
        write_contents(staging_directory)
        staging_directory.rename(directory)
    return directory


def link_files(files: Iterable[Path], directory: Path, copy_count: int = 1) -> Path:
    """Create `copy_count` hard links to each file in `directory`, and return the directory."""
    directory.mkdir(parents=True, exist_ok=True)
    for file in files:
        for copy_index in range(copy_count):
            (directory / f"{file.stem}-{copy_index}{file.suffix}").hardlink_to(file)
    return directory


@dataclass(frozen=True)
class DataCache:
    """The generated tables under `root`. Each `ensure_` method generates on first use, and returns a directory."""

    root: Path

    def ensure_parquet(self, table: TableSpec) -> Path:
        def write_contents(directory: Path) -> None:
            if table.copy_count > 1:
                single_copy = replace(table, row_count=table.row_count // table.copy_count, copy_count=1)
                link_files(self.list_files(single_copy), directory / "rows", table.copy_count)
            else:
                _write_table(table, directory)

        return ensure_directory(self.root / table.name, write_contents) / "rows"

    def list_files(self, table: TableSpec) -> list[Path]:
        return sorted(self.ensure_parquet(table).iterdir())

    def list_label_files(self, table: TableSpec) -> list[Path]:
        return sorted(self.ensure_parquet(table).with_name("labels").iterdir())

    def ensure_csv(self, table: TableSpec) -> Path:
        def write_contents(directory: Path) -> None:
            for file in self.list_files(table):
                pyarrow.csv.write_csv(pq.read_table(file), directory / f"{file.stem}.csv")

        return ensure_directory(self.root / f"{table.name}-csv", write_contents)

    def ensure_delta(self, table: TableSpec) -> Path:
        """Create a Delta table from hard links to the same Parquet files."""
        from deltalake import convert_to_deltalake

        def write_contents(directory: Path) -> None:
            link_files(self.list_files(table), directory)
            convert_to_deltalake(directory)

        return ensure_directory(self.root / f"{table.name}-delta", write_contents)


def _write_table(table: TableSpec, directory: Path) -> None:
    (directory / "rows").mkdir()
    (directory / "labels").mkdir()
    rows_per_day, remainder = divmod(table.row_count, table.day_count)
    for day_index in range(table.day_count):
        day = table.first_day + day_index
        row_count = rows_per_day + 1 if day_index < remainder else rows_per_day
        rows, labels = _generate_day(table.shape, day, row_count)
        file_name = f"day-{day:04}.parquet"
        pq.write_table(rows, directory / "rows" / file_name, row_group_size=ROW_GROUP_SIZE)
        pq.write_table(labels, directory / "labels" / file_name)


def _generate_day(shape: TableShape, day: int, row_count: int) -> tuple[pa.Table, pa.Table]:
    """Generate a day's rows in time order, and their labels in random order."""
    rng = np.random.default_rng([day, row_count])
    midnight = int(DAY_ZERO.timestamp()) * 1_000_000 + day * MICROSECONDS_PER_DAY
    timestamps = midnight + np.sort(rng.integers(0, MICROSECONDS_PER_DAY, row_count))
    ids = (day << 32) + np.arange(row_count)
    scores = rng.beta(1, 4, row_count)
    rows = {
        "id": ids,
        TIMESTAMP_COLUMN: pa.array(timestamps, pa.timestamp("us", "UTC")),
        "probability": scores,
        **columns.generate_segments(rng, row_count),
        **columns.generate_features(shape, rng, row_count, is_drifted=day >= FIRST_DRIFT_DAY),
    }
    outcomes = (rng.random(row_count) < scores).astype(np.int32)
    labels = pa.table({"id": ids, "outcome": outcomes})
    return pa.table(rows), labels.take(rng.permutation(row_count))
