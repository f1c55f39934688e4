"""Reads Parquet row groups on the executors, and assigns their rows to windows."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem, LocalFileSystem

from drift_spark.core.bins import IntArray
from drift_spark.core.calendar.windows import DAY, Span
from drift_spark.spark.counting.arrow.series_counter import ArrowBucketSpec
from drift_spark.spark.sources.formats.parquet_footers import get_min_max_seconds

_COLUMNS_PER_READ = 8
"""Bounds a task's memory, however wide the table is."""
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class FileSplit(NamedTuple):
    """Every `step`th row group of a Parquet file, starting at `first_row_group`."""

    path: str
    first_row_group: int
    step: int
    size_bytes: int
    """An estimate."""
    columns: Mapping[str, str]
    """Maps each requested name to the source's column name. A column that is not listed is all null."""
    partition_values: Mapping[str, Any]
    """The file's partition values, by the source's column name."""
    wall_clock_zone: str | None
    """The time zone of timestamps that are stored without one."""


@dataclass
class RowGroup:
    split: FileSplit
    file: pq.ParquetFile
    row_group_index: int
    file_column_names: Mapping[str, str]
    """Maps each requested name that the file stores to its column name in the file."""
    window_indices: IntArray
    """Each row's index into the request's windows, or -1 for an excluded row."""

    def read_columns(self, names: Sequence[str]) -> Iterator[pa.Array]:
        """Yield one array per name, in order. A column that the file lacks repeats its partition value, or null."""
        for start in range(0, len(names), _COLUMNS_PER_READ):
            batch_names = names[start : start + _COLUMNS_PER_READ]
            file_columns = {self.file_column_names[name] for name in batch_names if name in self.file_column_names}
            table = self.file.read_row_group(self.row_group_index, list(file_columns), use_threads=False)
            for name in batch_names:
                if name not in self.file_column_names:
                    yield self._build_constant_column(name)
                    continue
                chunks = table[self.file_column_names[name]]
                values = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
                yield values.storage if isinstance(values, pa.ExtensionArray) else values

    def may_overlap_span(self, timestamp_column: str | None, start: int, end: int) -> bool:
        """Return False if the footer's statistics show that no row is in [`start`, `end`), in any time zone."""
        file_column_name = self.file_column_names.get(timestamp_column or "")
        metadata = self.file.metadata.row_group(self.row_group_index)
        for column_index in range(metadata.num_columns):
            column = metadata.column(column_index)
            if column.path_in_schema != file_column_name:
                continue
            time_range = get_min_max_seconds(column.statistics)
            if time_range is None:
                return True
            min_seconds, max_seconds = time_range
            return min_seconds - DAY < end and max_seconds + DAY >= start
        return True

    def _build_constant_column(self, name: str) -> pa.Array:
        row_count = len(self.window_indices)
        value = self.split.partition_values.get(self.split.columns.get(name, ""))
        if value is None:
            return pa.nulls(row_count, pa.int8())
        return pa.repeat(value, row_count)


@dataclass(frozen=True)
class RowGroupReader:
    windows: Sequence[Span]
    include_all_rows: bool
    """Whether rows outside the windows count in the nearest one. A null timestamp is then read as 0."""
    timestamp_column: str | None
    filters: Sequence[ArrowBucketSpec]
    """A row is excluded if any filter gives it the target 0."""
    categorical_columns: Sequence[str]
    """The columns to read dictionary-encoded, which avoids decoding a string for each row."""

    def read_row_groups(self, splits: Iterable[FileSplit]) -> Iterator[RowGroup]:
        """Yield the row groups of `splits` that have at least one included row."""
        for split in splits:
            filesystem, path = _resolve_filesystem(split.path)
            with filesystem.open_input_file(path) as stream:
                footer = pq.ParquetFile(stream)
                file_column_names = _match_file_columns(split, footer.schema_arrow.names)
                dictionary_columns = [
                    file_column_names[name] for name in self.categorical_columns if name in file_column_names
                ]
                file = pq.ParquetFile(
                    stream,
                    metadata=footer.metadata,
                    read_dictionary=dictionary_columns,
                    coerce_int96_timestamp_unit="us",
                    pre_buffer=not isinstance(filesystem, LocalFileSystem),  # Saves requests, but costs a copy.
                )
                yield from self._read_split(split, file, file_column_names)

    def _read_split(
        self, split: FileSplit, file: pq.ParquetFile, file_column_names: Mapping[str, str]
    ) -> Iterator[RowGroup]:
        start = self.windows[0][0]
        end = self.windows[-1][1]
        for row_group_index in range(split.first_row_group, file.num_row_groups, split.step):
            row_count = file.metadata.row_group(row_group_index).num_rows
            # `read_columns` needs the length of `window_indices` before their values are known.
            row_group = RowGroup(split, file, row_group_index, file_column_names, np.empty(row_count, np.int64))
            if not self.include_all_rows and not row_group.may_overlap_span(self.timestamp_column, start, end):
                continue
            row_group.window_indices = self._compute_window_indices(row_group)
            if row_group.window_indices.max(initial=-1) >= 0:
                yield row_group

    def _compute_window_indices(self, row_group: RowGroup) -> IntArray:
        """Return each row's window index, or -1 if it is in no window or fails a filter."""
        starts, ends = np.array(self.windows, dtype=np.int64).T
        filter_names = [filter_buckets.name for filter_buckets in self.filters]
        times, *filter_columns = row_group.read_columns([self.timestamp_column or "", *filter_names])
        seconds = _to_epoch_seconds(times, row_group.split.wall_clock_zone)
        window_indices = np.searchsorted(starts[1:], seconds, side="right")
        if not self.include_all_rows:
            has_time = times.is_valid().to_numpy(zero_copy_only=False)
            is_in_window = has_time & (seconds >= starts[0]) & (seconds < ends[window_indices])
            window_indices[~is_in_window] = -1
        for filter_buckets, values in zip(self.filters, filter_columns, strict=True):
            window_indices[filter_buckets.compute_targets(values) == 0] = -1
        return window_indices


def _match_file_columns(split: FileSplit, file_columns: Sequence[str]) -> dict[str, str]:
    """Map the requested names to `file_columns`, omitting partition columns.

    A Delta table's older files may lack a column, or have its name in another case.
    """
    columns_by_lowercase_name = {column.lower(): column for column in file_columns}
    file_column_names = {}
    for name, column in split.columns.items():
        if column.lower() in columns_by_lowercase_name and column not in split.partition_values:
            file_column_names[name] = columns_by_lowercase_name[column.lower()]
    return file_column_names


def _resolve_filesystem(hadoop_path: str) -> tuple[FileSystem, str]:
    """Return the pyarrow filesystem for `hadoop_path`, and the path within that filesystem."""
    scheme, _, remainder = hadoop_path.partition(":")
    if scheme == "file":
        return LocalFileSystem(), re.sub("^/+", "/", remainder)
    if scheme == "s3a":
        scheme = "s3"
    # Only the bucket or host goes through the URI parser, because Hadoop paths are not percent-encoded.
    _, _, host, key = remainder.split("/", 3)
    filesystem, root = FileSystem.from_uri(f"{scheme}://{host}/")
    return filesystem, f"{root.rstrip('/')}/{key}"


def _to_epoch_seconds(times: pa.Array, wall_clock_zone: str | None) -> IntArray:
    """Return the values that `TimestampParser.build_epoch_seconds_sql` gives in Spark, with 0 for null."""
    if times.null_count == len(times):
        return np.zeros(len(times), dtype=np.int64)
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("s"))
    ticks = times.cast(pa.int64()).fill_null(0)
    ticks_per_second = _TICKS_PER_SECOND[times.type.unit]
    # Before 1970, Spark floors an instant to its second, but truncates wall-clock times and nanoseconds towards zero.
    if wall_clock_zone or times.type.unit == "ns":
        seconds = pc.divide(ticks, ticks_per_second).to_numpy()
    else:
        seconds = ticks.to_numpy() // ticks_per_second
    if wall_clock_zone in (None, "UTC"):
        return np.asarray(seconds)

    # As in Java, a time that a clock change skips or repeats gets the UTC offset from before the change.
    wall_clock_times = pa.array(seconds, pa.timestamp("s"))
    instants = pc.assume_timezone(wall_clock_times, wall_clock_zone, ambiguous="earliest", nonexistent="earliest")
    utc_offsets = pc.subtract(pc.local_timestamp(instants).cast(pa.int64()), instants.cast(pa.int64()))
    return np.asarray(seconds - utc_offsets.to_numpy())
