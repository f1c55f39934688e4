"""Lists the files at a path once, and loads subsets of them as DataFrames."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from drift_spark.config.model import SourceConfig
from drift_spark.config.secrets import redact_secrets
from drift_spark.core.errors import ConfigError, DriftError, SourceAbsentError
from drift_spark.core.file_groups import FileInfo
from drift_spark.spark.sources.formats.encodings import create_row_based_reader
from drift_spark.spark.sources.partitions import find_misdecoded_values, parse_partition_values, replace_values
from drift_spark.spark.sources.storage import GLOB_CHARACTER_PATTERN, StorageClient, escape_glob

_EXTENSIONS_BY_FORMAT = {"parquet": "parquet|pq", "orc": "orc", "json": "jsonl?|ndjson", "csv": "csv|tsv|txt"}
_UNSUPPORTED_EXTENSIONS = {
    r"xls[xmb]?|ods": "a spreadsheet, which Spark cannot read. Save it as CSV",
    r"zip|7z|rar|tar|tgz|tar\.\w+|xz": "an archive, which Spark cannot read. Unpack it, or gzip each file",
}
_SUMMARY_FILES = ("/_metadata", "/_common_metadata")
"""Parquet's summary files, which Spark lists although they hold no rows."""
_PARTITIONS_AND_FILE_NAME = re.compile(r"(/[^/=]+=[^/]*)*/[^/]*$")
_PATH_SEPARATOR = re.compile(r"(?<![:/])/")
"""A slash that is not part of a URI's `://`."""


class FileListing:
    """The files at a path and in its subdirectories, at the time of construction."""

    def __init__(self, spark: SparkSession, config: SourceConfig) -> None:
        self.spark = spark
        self.config = config
        self.path = str(config.path)
        self.options = {key.lower(): value for key, value in config.options.items()}
        if not GLOB_CHARACTER_PATTERN.search(self.path):
            # Allow other subdirectories beside partition directories. Spark 3.5 rejects them, and names them.
            self.options.setdefault("ignoreinvalidpartitionpaths", "true")
        self.storage = StorageClient(spark, self.options)

        binary_files = self.storage.load_binary_files(self.path)
        self.files = self._list_files(binary_files)
        if not self.files:
            raise SourceAbsentError(f"{redact_secrets(self.path)} holds no files, or only empty ones")

        encoded_values = _collect_partition_values(self.files)
        self.partition_types = {
            field.name: field.dataType for field in binary_files.schema if field.name in encoded_values
        }
        self.misdecoded_values: dict[str, dict[str, str]] = {}
        """For each partition column, the values that Spark decodes wrongly, mapped to the correct ones."""
        for column in self.partition_types:
            if replacements := find_misdecoded_values(encoded_values[column]):
                self.misdecoded_values[column] = replacements

        for file in self.files:
            _reject_unsupported_format(file)
        self.format = config.format or self._infer_format_from_extension()
        if self.format == "parquet":
            self._reject_table_files()

    def get_partition_columns(self, file: FileInfo) -> tuple[str, ...]:
        """Return the columns whose values are in the path of `file`: none if it is outside the partitions."""
        if not self.partition_types:
            return ()
        return tuple(column for column in parse_partition_values(file.path) if column in self.partition_types)

    def list_files_since(self, column: str, day: date) -> list[FileInfo]:
        """Return all files except those whose partition `column` is an ISO date before `day`."""
        files = []
        for file in self.files:
            value = parse_partition_values(file.path).get(column, "")
            is_earlier = re.fullmatch(r"\d{4}-\d\d-\d\d", value) and value < day.isoformat()
            if not is_earlier:
                files.append(file)
        return files

    def load_files(
        self,
        files: Sequence[FileInfo],
        options: Mapping[str, str],
        schema: T.StructType | None = None,
        *,
        row_based: bool = False,
    ) -> DataFrame:
        """Read `files`, which must have the same partition columns.

        Partition columns have the types inferred from the whole listing, whichever files are read. `row_based` selects
        Spark's non-vectorized Parquet reader, where that is possible.
        """
        partition_columns = self.get_partition_columns(files[0])
        reader = create_row_based_reader(self.spark) if row_based else self.spark.read
        if not partition_columns:
            reader = reader.option("recursivefilelookup", "true")
        reader = reader.format(self.format).options(**options)
        if len(files) == len(self.files):
            paths = [self.path]
        else:
            paths = [escape_glob(file.path) for file in files]
            if partition_columns and not GLOB_CHARACTER_PATTERN.search(self.path):
                reader = reader.option("basePath", self.path)
        if schema:
            reader = reader.schema(schema)
        frame = reader.load(paths)

        partition_types = {column: self.partition_types[column] for column in partition_columns}
        inferred_types = [field.dataType for field in frame.schema]
        expected_fields = [
            T.StructField(field.name, partition_types.get(field.name, field.dataType)) for field in frame.schema
        ]
        if inferred_types != [field.dataType for field in expected_fields]:
            frame = reader.schema(T.StructType(expected_fields)).load(paths)

        for column in partition_columns:
            if column in self.misdecoded_values and column in frame.columns:
                frame = replace_values(frame, column, self.misdecoded_values[column])
        return frame

    def _list_files(self, binary_files: DataFrame) -> list[FileInfo]:
        """List the data files at any depth. By default, Spark skips subdirectories that are not partitions."""
        if "recursivefilelookup" not in self.options and not self.storage.includes_subdirectories(binary_files):
            binary_files = self.storage.load_binary_files(self.path, recursivefilelookup="true")
        return [file for file in self.storage.list_files(binary_files) if not file.path.endswith(_SUMMARY_FILES)]

    def _infer_format_from_extension(self) -> str:
        shallowest_file = min(self.files, key=lambda file: file.path.count("/"))
        for file_format, extensions in _EXTENSIONS_BY_FORMAT.items():
            if re.search(rf"\.({extensions})(\.\w+)?$", shallowest_file.path, re.IGNORECASE):
                return file_format
        raise ConfigError(
            f"The format of {redact_secrets(self.path)} cannot be inferred from its file names: set source.format"
        )

    def _reject_table_files(self) -> None:
        """Raise ConfigError if the files belong to a Delta or an Iceberg table.

        A table's directory retains the files of updated and deleted rows, and only its log identifies the live files.
        """
        location = redact_secrets(self.path)
        directories = self._list_ancestor_directories()
        for root in sorted(directories, reverse=True):
            if self.storage.exists(f"{root}/_delta_log"):
                raise ConfigError(
                    f"source.path: {location} names files of the Delta table {redact_secrets(root)}, among them those "
                    "of deleted and updated rows. Give the table's own path, and choose its rows with source.where. "
                    "To skip subdirectories, set source.options.recursiveFileLookup to false"
                )
            if f"{root}/data" in directories and self._is_iceberg_table(root):
                raise ConfigError(
                    f"source.path: {location} names files of the Iceberg table {redact_secrets(root)}, among them "
                    "those of deleted and updated rows. Name the table in source.table"
                )

    def _list_ancestor_directories(self) -> set[str]:
        """Return the ancestors of one file in each subdirectory, since any of them can be the root of a table.

        Partition directories count as their parent.
        """
        sample_path_by_directory = {_PARTITIONS_AND_FILE_NAME.sub("", file.path): file.path for file in self.files}
        directories = set()
        for path in {self.files[0].path, *sample_path_by_directory.values()}:
            for separator in _PATH_SEPARATOR.finditer(path):
                directories.add(path[: separator.start()])
        return directories

    def _is_iceberg_table(self, root: str) -> bool:
        if not self.storage.exists(f"{root}/metadata"):
            return False
        binary_files = self.storage.load_binary_files(escape_glob(f"{root}/metadata"))
        return any(file.path.endswith(".metadata.json") for file in self.storage.list_files(binary_files))


def _collect_partition_values(files: Sequence[FileInfo]) -> dict[str, set[str]]:
    """Map each partition column in the paths of `files` to its percent-encoded values."""
    encoded_values = defaultdict[str, set[str]](set)
    for file in files:
        for column, value in parse_partition_values(file.path).items():
            encoded_values[column].add(value)
    return encoded_values


def _reject_unsupported_format(file: FileInfo) -> None:
    for extensions, description in _UNSUPPORTED_EXTENSIONS.items():
        if re.search(rf"\.({extensions})$", file.path[-12:], re.IGNORECASE):
            raise DriftError(f"{redact_secrets(file.path)} is {description}")
