"""Reads Parquet and ORC. Files with different schemas are read separately, since Spark would apply one to all."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema

from drift_spark.config.secrets import redact_secrets
from drift_spark.core.errors import DriftError
from drift_spark.core.file_groups import FileInfo
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.formats.encodings import find_row_based_columns, find_undecodable_columns
from drift_spark.spark.sources.formats.parquet_footers import FileTimeRange, read_footer_time_ranges
from drift_spark.spark.sources.schema_groups import SchemaGroup, add_file_fingerprint

FooterSchema = tuple[tuple[str, pa.DataType], ...]
"""The name and the type of each top-level column of a file."""
_FLOAT16_REASON = "holds float16; save it as float32"
_SPARK_TYPES_BY_UNSIGNED_WIDTH = {8: T.ShortType(), 16: T.IntegerType(), 32: T.LongType(), 64: T.DecimalType(20, 0)}


class _FileMetadata(NamedTuple):
    schema: pa.Schema
    time_ranges: dict[str, FileTimeRange]
    row_based_columns: dict[str, str]


class _FileLayout(NamedTuple):
    """What the files of one schema group have in common."""

    footer_schema: FooterSchema
    partition_columns: tuple[str, ...]
    row_based_columns: tuple[tuple[str, str], ...]


def read_columnar_schema_groups(listing: FileListing, files: Sequence[FileInfo]) -> list[SchemaGroup]:
    """Read `files` as one schema group for each combination of schema, partition columns and row-based columns."""

    def read_metadata(file: FileInfo, stream: Any) -> _FileMetadata:
        try:
            return _read_footer(listing.format, stream)
        except (pa.ArrowException, OSError):
            raise DriftError(
                f"{redact_secrets(file.path)} is not a complete {listing.format} file. Check source.format"
            ) from None

    def read_metadata_with_spark(file: FileInfo) -> _FileMetadata:
        spark_schema = listing.load_files([file], listing.options).schema
        return _FileMetadata(to_arrow_schema(spark_schema), {}, {})

    file_metadata = listing.storage.map_file_streams(files, read_metadata, read_metadata_with_spark)
    time_ranges_by_layout = defaultdict[_FileLayout, dict[FileInfo, dict[str, FileTimeRange]]](dict)
    for file, metadata in zip(files, file_metadata, strict=True):
        layout = _FileLayout(
            footer_schema=tuple(zip(metadata.schema.names, metadata.schema.types, strict=True)),
            partition_columns=listing.get_partition_columns(file),
            row_based_columns=tuple(metadata.row_based_columns.items()),
        )
        time_ranges_by_layout[layout][file] = metadata.time_ranges

    schema_groups = []
    for layout, time_ranges_by_file in time_ranges_by_layout.items():
        schema_group = _load_schema_group(listing, layout, list(time_ranges_by_file))
        schema_groups.append(replace(schema_group, time_ranges=time_ranges_by_file))
    return schema_groups


def _read_footer(file_format: str, stream: Any) -> _FileMetadata:
    if file_format == "orc":
        from pyarrow import orc

        return _FileMetadata(orc.ORCFile(stream).schema, {}, {})
    file = pq.ParquetFile(stream)
    schema = file.schema_arrow
    return _FileMetadata(schema, read_footer_time_ranges(file.metadata, schema), find_row_based_columns(file.metadata))


def _load_schema_group(listing: FileListing, layout: _FileLayout, files: Sequence[FileInfo]) -> SchemaGroup:
    """Load `files` without their unreadable columns.

    Spark rejects a whole file for one column that it cannot read, unless it is given a schema without that column.
    """
    unreadable_columns = _find_unreadable_columns(layout.footer_schema)
    float16_columns = [name for name, reason in unreadable_columns.items() if reason == _FLOAT16_REASON]
    if float16_columns and listing.spark.version.startswith("3."):  # Its Parquet library fails on the footer itself.
        raise DriftError(
            f"Spark 3 cannot open {redact_secrets(files[0].path)}, "
            f"since its column {float16_columns[0]!r} {_FLOAT16_REASON}"
        )

    footer_types = {}
    for name, arrow_type in layout.footer_schema:
        if name not in unreadable_columns and name not in layout.partition_columns:
            footer_types[name] = arrow_type

    read_schema = None
    if unreadable_columns:
        fields = []
        for name, arrow_type in footer_types.items():
            spark_type = _convert_to_spark_type(arrow_type)
            if spark_type is None:
                unreadable_columns[name] = f"holds {arrow_type}"
            else:
                fields.append(T.StructField(name, spark_type))
        read_schema = T.StructType(fields)

    frame = listing.load_files(files, listing.options, read_schema, row_based=bool(layout.row_based_columns))
    frame = add_file_fingerprint(frame)
    if undecodable_columns := find_undecodable_columns(frame, dict(layout.row_based_columns)):
        frame = frame.drop(*undecodable_columns)
        unreadable_columns |= undecodable_columns
    return SchemaGroup.from_frame(frame, files=files, footer_types=footer_types, unreadable_columns=unreadable_columns)


def _find_unreadable_columns(footer_schema: FooterSchema) -> dict[str, str]:
    """Map each column with a duplicate name or an unsupported type to the reason, as a predicate for a message."""
    name_counts = Counter(name.lower() for name, _ in footer_schema)
    reasons = {}
    for name, arrow_type in footer_schema:
        if name_counts[name.lower()] > 1:
            reasons[name] = "has the same name as another column, ignoring case"
        elif reason := _describe_unsupported_type(arrow_type):
            reasons[name] = reason
    return reasons


def _describe_unsupported_type(arrow_type: pa.DataType) -> str | None:
    """Return why Spark cannot read `arrow_type` or a type nested in it, or None if it can."""
    if pa.types.is_float16(arrow_type):
        return _FLOAT16_REASON
    if pa.types.is_time(arrow_type):
        return "holds times of day; save it as a number or as text"
    if str(arrow_type) == "extension<arrow.uuid>":
        return "holds binary UUIDs; save it as text"
    for index in range(arrow_type.num_fields):
        if reason := _describe_unsupported_type(arrow_type.field(index).type):
            return reason
    return None


def _convert_to_spark_type(arrow_type: pa.DataType) -> T.DataType | None:
    """Return the type as which Spark reads a Parquet column of `arrow_type`, or None if there is none."""
    if pa.types.is_dictionary(arrow_type):
        return _convert_to_spark_type(arrow_type.value_type)
    if pa.types.is_duration(arrow_type) or (pa.types.is_timestamp(arrow_type) and arrow_type.unit == "ns"):
        return T.LongType()
    if pa.types.is_unsigned_integer(arrow_type):
        return _SPARK_TYPES_BY_UNSIGNED_WIDTH[arrow_type.bit_width]
    if pa.types.is_null(arrow_type):
        return T.IntegerType()
    if pa.types.is_struct(arrow_type):
        fields = []
        for child in arrow_type:
            child_type = _convert_to_spark_type(child.type)
            if child_type is not None:
                fields.append(T.StructField(child.name, child_type))
        return T.StructType(fields)
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        element_type = _convert_to_spark_type(arrow_type.value_type)
        return None if element_type is None else T.ArrayType(element_type)
    try:
        return from_arrow_type(arrow_type, prefer_timestamp_ntz=True)
    except TypeError:
        return None
