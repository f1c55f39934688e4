"""Finds each file's partition values, which the file itself does not store."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from drift_spark.core.calendar.windows import Span
from drift_spark.core.errors import ConfigError
from drift_spark.core.file_groups import FileInfo
from drift_spark.spark.counting.arrow.eligibility import PARTITION_PARSERS
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.partitions import NULL_PARTITION, decode_like_spark, parse_partition_values
from drift_spark.spark.sources.schema_groups import SourceField
from drift_spark.spark.sources.source import Source

PartitionsByPath = dict[str, dict[str, Any]]
"""For each file's path, the value of each partition column."""


def get_path_partitions(
    listing: FileListing, files: Sequence[FileInfo], fields: Sequence[SourceField]
) -> PartitionsByPath:
    """Parse the values of `fields` from directory names. A column that is not in a file's path is omitted."""
    partitions: PartitionsByPath = {}
    for file in files:
        encoded_values = parse_partition_values(file.path)
        values = {}
        for field in fields:
            column = field.path[0]
            if column in encoded_values:
                values[column] = _parse_value(listing, field, encoded_values[column])
        partitions[file.path] = values
    return partitions


def read_delta_partitions(
    source: Source, fields: Sequence[SourceField], spans: Sequence[Span] | None
) -> PartitionsByPath:
    """Return the values of `fields` for each file of a Delta table that has rows in `spans`.

    Delta keeps them in its log, and its paths need not contain them. One Spark job, which reads from the files only
    the columns of the timestamp and of `where`.
    """
    columns = [f"{field.sql} AS value_{index}" for index, field in enumerate(fields)]
    frame = source.select_rows(lambda _: ["input_file_name() AS uri", *columns], spans)
    rows = frame.drop("t").distinct().collect()
    partitions: PartitionsByPath = {}
    for uri, *values in rows:
        if not uri:
            raise ConfigError(f"scan: arrow needs the files of {source.location}, which Spark hides. Use `scan: sql`")
        partitions[unquote(uri)] = {field.path[0]: value for field, value in zip(fields, values, strict=True)}
    return partitions


def _parse_value(listing: FileListing, field: SourceField, encoded: str) -> Any:
    if encoded in ("", NULL_PARTITION):
        return None
    text = decode_like_spark(encoded)
    text = listing.misdecoded_values.get(field.path[0], {}).get(text, text)
    return PARTITION_PARSERS[type(field.type)](text)
