"""A source whose files are Arrow tables. Columns must be flat, and timestamps must have a time or date type."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from drift_spark.core.errors import SourceAbsentError
from drift_spark.core.file_groups import FileInfo
from drift_spark.spark.counting.arrow.series_counter import to_category_labels, to_float_array
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source

_MAX_EXACT_INTEGER = 2.0**62


@dataclass(frozen=True)
class MemoryFile:
    """The rows of one file. Each conversion of a column is computed once."""

    info: FileInfo
    table: pa.Table
    _cache: dict = field(default_factory=dict)

    def read_seconds(self, column, zone):
        """Return `column` in epoch seconds, with NaN for null. `zone` applies to values without a time zone."""
        return self._convert_column(column, _to_epoch_seconds, zone)

    def read_numbers(self, column):
        return self._convert_column(column, to_float_array)

    def read_labels(self, column):
        return self._convert_column(column, _to_labels)

    def _convert_column(self, column, convert, *arguments):
        key = (column, convert, *arguments)
        if key not in self._cache:
            self._cache[key] = convert(self.table[column].combine_chunks(), *arguments)
        return self._cache[key]


@dataclass(frozen=True)
class MemoryFrame:
    """Files with one schema. It has the members of a DataFrame that `SchemaGroup.from_frame` uses."""

    files: list[MemoryFile]

    @property
    def schema(self):
        return _to_spark_schema(self.files[0].table.schema)

    def toDF(self, *aliases):
        return self


class MemorySource(Source):
    """A source whose frames are MemoryFrames."""


class MemoryListing(FileListing):
    """A listing of MemoryFiles, without partitions."""

    def __init__(self, config, files):
        if not files:
            raise SourceAbsentError(f"{config.path} does not exist")
        if config.where or config.columns:
            raise NotImplementedError("`where` and `columns` are Spark SQL, so this test needs Spark")
        self.config = config
        self._file_by_info = {file.info: file for file in files}
        self.files = sorted(self._file_by_info)

    def open_files(self, infos):
        """Return a source with one schema group for each distinct schema among `infos`, or for the last file."""
        files_by_schema = {}
        for info in infos or self.files[-1:]:
            file = self._file_by_info[info]
            files_by_schema.setdefault(file.table.schema, []).append(file)
        schema_groups = []
        for files in files_by_schema.values():
            schema_groups.append(SchemaGroup.from_frame(MemoryFrame(files), files=[file.info for file in files]))
        return MemorySource(schema_groups, self.config.path)


def read_parquet_files(path):
    """Load the local Parquet file `path`, or those in the directory `path`."""
    path = Path(path)
    file_paths = [path] if path.is_file() else path.rglob("*.parquet")
    files = []
    for file_path in file_paths:
        status = file_path.stat()
        files.append(_load_parquet_file(file_path, status.st_size, status.st_mtime_ns))
    return files


@lru_cache(maxsize=200)
def _load_parquet_file(path, size, modified_nanoseconds):
    info = FileInfo(f"file:{path}", size, modified_nanoseconds // 1_000_000)
    return MemoryFile(info, pq.read_table(path).replace_schema_metadata())


@lru_cache(maxsize=200)
def _to_spark_schema(schema):
    fields = [T.StructField(column.name, from_arrow_type(column.type, prefer_timestamp_ntz=True)) for column in schema]
    return T.StructType(fields)


def _to_epoch_seconds(values, zone):
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    if values.type.tz is None:
        values = pc.assume_timezone(values, zone, ambiguous="earliest", nonexistent="latest")
    seconds = values.cast(pa.timestamp("s", "UTC"), safe=False).cast(pa.int64())
    return to_float_array(seconds)


def _to_labels(values):
    """Convert `values` to category labels. A whole number has no fraction, and NaN is null."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if not pa.types.is_floating(values.type):
        encoded = values.dictionary_encode()
        return pa.array(to_category_labels(encoded.dictionary), pa.string()).take(encoded.indices)
    numbers = to_float_array(values)
    is_whole = (np.abs(numbers) < _MAX_EXACT_INTEGER) & (numbers == np.floor(numbers))
    integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64))
    fractions = pa.array(numbers, from_pandas=True).cast(pa.float32(), safe=False)
    return pc.if_else(is_whole, integers.cast(pa.string()), fractions.cast(pa.string()))
