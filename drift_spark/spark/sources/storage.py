"""Lists files and reads byte ranges of them, on any file system and with the credentials that Spark has."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from drift_spark.core.file_groups import FileInfo
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.store.spark_arrow import dataframe_to_arrow

T = TypeVar("T")
GLOB_CHARACTER_PATTERN = re.compile(r"[*?{\[]")
_FILE_STATUS_PATTERN = re.compile(
    r"\{path=(.*?); isDirectory=false; length=(\d+);.*? modification_time=(\d+);", re.DOTALL
)
"""The path, size and modification time in the string form of a Hadoop FileStatus."""
_LOCAL_SCHEME = "file:"
_THREAD_COUNT = 16
_FILES_PER_JOB = 200
_PREFETCHED_BYTES = 128 << 10
MAX_CONNECT_BYTES = 256 << 20
"""The largest file that is read under Spark Connect, where any byte range loads the whole file into an executor."""


def escape_glob(path: str) -> str:
    """Escape the glob characters in `path`, so that Spark takes it literally."""
    return re.sub(r"([*?{}\[\]\\])", r"\\\1", path)


def read_bytes(spark: SparkSession, location: str) -> bytes:
    """Read a small file from any storage that Spark can reach. Raise OSError on failure, as for a local file."""
    try:
        rows = spark.read.format("binaryFile").load(location).select("content").take(2)
    except AnalysisException as error:
        raise OSError(None, format_exception_message(error)) from None
    if len(rows) != 1:
        raise OSError(None, "it is a directory, is empty, or has a name that Spark skips (starting with _ or .)")
    return bytes(rows[0][0])


class StorageClient:
    """File access through Hadoop's file systems in the driver's JVM or, under Spark Connect, `binaryFile` jobs."""

    def __init__(self, spark: SparkSession, options: Mapping[str, str]) -> None:
        self.spark = spark
        self.options = dict(options)

    def load_binary_files(self, paths: str | list[str], **default_options: str) -> DataFrame:
        """Load `paths` in the `binaryFile` format. The client's options override `default_options`."""
        options = default_options | self.options
        return self.spark.read.options(**options).format("binaryFile").load(paths)

    def includes_subdirectories(self, binary_files: DataFrame) -> bool:
        """Return whether `list_files` is known to return every file under the listed path, at any depth."""
        if self._hadoop_conf is not None:
            with suppress(Py4JError):
                file_index = _get_file_index(binary_files)
                return bool(file_index.leafFiles().size() == file_index.allFiles().size())
        return False

    def list_files(self, binary_files: DataFrame) -> list[FileInfo]:
        """Return the non-empty files of `binary_files`, sorted by path. Without JVM access, runs one Spark job."""
        if self._hadoop_conf is not None:
            # Spark's file index already holds sizes and times, for which a job would make one request per file.
            with suppress(Py4JError):  # A vendor's Spark may have another kind of index.
                if files := _list_indexed_files(binary_files):
                    return files
        metadata = binary_files.selectExpr(
            "path", "_metadata.file_size", "unix_millis(_metadata.file_modification_time)"
        )
        columns = dataframe_to_arrow(metadata).to_pydict().values()
        files = [FileInfo(*row) for row in zip(*columns, strict=True)]
        return sorted(file for file in files if file.size)

    def exists(self, path: str) -> bool:
        """Return whether `path` exists. Return False also if access is denied."""
        with suppress(Py4JError, PySparkException):
            if self._hadoop_conf is None:
                return bool(self.load_binary_files(escape_glob(path)).schema)
            hadoop_path = self._hadoop_path_class(path)
            return bool(hadoop_path.getFileSystem(self._hadoop_conf).exists(hadoop_path))
        return False

    def map_file_streams(
        self, files: Sequence[FileInfo], read_stream: Callable[[FileInfo, Any], T], fallback: Callable[[FileInfo], T]
    ) -> list[T]:
        """Call `read_stream` with each file and a seekable stream of it, and return the results in order.

        Without JVM access, call `fallback` instead for a file larger than MAX_CONNECT_BYTES.
        """
        if self._hadoop_conf is None:
            results = []
            for start in range(0, len(files), _FILES_PER_JOB):
                batch = files[start : start + _FILES_PER_JOB]
                results.extend(self._map_prefetched_streams(batch, read_stream, fallback))
            return results

        def read_file(file: FileInfo) -> T:
            with self._open_stream(file) as stream:
                return read_stream(file, stream)

        if not files or files[0].path.startswith(_LOCAL_SCHEME):
            return list(map(read_file, files))
        with ThreadPoolExecutor(_THREAD_COUNT) as executor:  # Remote reads are bound by network latency.
            return list(executor.map(read_file, files))

    @cached_property
    def _hadoop_conf(self) -> Any:
        """The session's Hadoop configuration with the client's options, or None without JVM access."""
        with suppress(AttributeError, Py4JError, PySparkException):
            conf = self.spark._jsparkSession.sessionState().newHadoopConf()
            for key, value in self.options.items():
                conf.set(key, value)
            return conf
        return None

    @cached_property
    def _hadoop_path_class(self) -> Any:
        jvm: Any = self.spark._jvm
        return jvm.org.apache.hadoop.fs.Path

    @cached_property
    def _io_utils_class(self) -> Any:
        jvm: Any = self.spark._jvm
        return jvm.org.apache.commons.io.IOUtils

    def _open_stream(self, file: FileInfo) -> io.IOBase:
        if file.path.startswith(_LOCAL_SCHEME):
            return Path(file.path.removeprefix(_LOCAL_SCHEME)).open("rb")
        return _RangeStream(file.size, partial(self._read_hadoop_range, file))

    def _read_hadoop_range(self, file: FileInfo, start: int, length: int) -> bytes:
        hadoop_path = self._hadoop_path_class(file.path)
        file_system = hadoop_path.getFileSystem(self._hadoop_conf)
        with closing(file_system.open(hadoop_path)) as stream:
            stream.seek(start)
            return bytes(self._io_utils_class.toByteArray(stream, length))

    def _map_prefetched_streams(
        self, files: Sequence[FileInfo], read_stream: Callable[[FileInfo, Any], T], fallback: Callable[[FileInfo], T]
    ) -> list[T]:
        """Implement `map_file_streams` without JVM access.

        One Spark job prefetches both ends of every file. A long footer or a long first line needs another job.
        """
        ends_by_path = self._prefetch_file_ends(files)

        def read_range(file: FileInfo, start: int, length: int) -> bytes:
            head, tail = ends_by_path[file.path]
            if start + length <= len(head):
                return bytes(head[start : start + length])
            tail_offset = start - (file.size - len(tail))
            if tail_offset >= 0:
                return bytes(tail[tail_offset : tail_offset + length])
            binary_file = self.load_binary_files(escape_glob(file.path))
            rows = binary_file.selectExpr(f"substring(content, {start + 1}, {length})").collect()
            return bytes(rows[0][0])

        results = []
        for file in files:
            if file.path in ends_by_path:
                stream = _RangeStream(file.size, partial(read_range, file))
                results.append(read_stream(file, stream))
            else:
                results.append(fallback(file))
        return results

    def _prefetch_file_ends(self, files: Sequence[FileInfo]) -> dict[str, tuple[bytes, bytes]]:
        """Map the path of each file of at most MAX_CONNECT_BYTES to its first and its last _PREFETCHED_BYTES."""
        paths = [escape_glob(file.path) for file in files if file.size <= MAX_CONNECT_BYTES]
        if not paths:
            return {}
        head_sql = f"substring(content, 1, {_PREFETCHED_BYTES})"
        tail_sql = f"substring(content, greatest(1, length(content) - {_PREFETCHED_BYTES - 1}))"
        rows = self.load_binary_files(paths).selectExpr("path", head_sql, tail_sql).collect()
        return {path: (head, tail) for path, head, tail in rows}


def _get_file_index(binary_files: DataFrame) -> Any:
    """Return the JVM's FileIndex of a file scan."""
    return binary_files._jdf.queryExecution().analyzed().relation().location()


def _list_indexed_files(binary_files: DataFrame) -> list[FileInfo]:
    """Return the non-empty files in the FileIndex of `binary_files`, sorted by path."""
    statuses = _get_file_index(binary_files).allFiles().mkString("\n")
    files = [
        FileInfo(path, int(size), int(modified)) for path, size, modified in _FILE_STATUS_PATTERN.findall(statuses)
    ]
    return sorted(file for file in files if file.size)


class _RangeStream(io.RawIOBase):
    """A seekable file object of `size` bytes, backed by `read_range(start, length)`."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._read_range = read_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        data = self._read_range(self._position, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
