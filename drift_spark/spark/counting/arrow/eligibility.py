"""Decides whether the Arrow scan can read a source's files directly, and which of their columns."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, Literal

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import types as T

from drift_spark.config.model import SourceConfig
from drift_spark.core.bins import FeatureKind
from drift_spark.core.errors import ConfigError
from drift_spark.spark.counting.arrow.filter_parser import parse_value_filters
from drift_spark.spark.counting.arrow.scan_spec import ArrowScanSpec
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sources.source import FRAME_LOCATION, Source
from drift_spark.spark.sources.tables import build_table_name_sql
from drift_spark.store.session_conf import get_session_conf

LARGE_SOURCE_BYTES = 1 << 30
"""Below this size, starting the Python workers costs most of the time that the Arrow scan saves."""
PARTITION_PARSERS: dict[type[T.DataType], Callable[[str], Any]] = {
    T.StringType: str,
    T.IntegerType: int,
    T.LongType: int,
    T.DateType: date.fromisoformat,
}
_SUPPORTED_SCHEMES = ("file", "s3", "s3a", "gs", "hdfs")
_SUPPORTED_OPTIONS = ("pathglobfilter", "recursivefilelookup", "modifiedbefore", "modifiedafter", "mergeschema")
"""Reader options that select files. Spark lists the files for both scans."""
_SUPPORTED_DELTA_FEATURES = (
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "clustering",
    "columnMapping",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "rowTracking",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "allowColumnDefaults",
)
"""Features that do not change how a file is read. Column mapping qualifies until a table property enables it."""


class _IneligibleSourceError(Exception):
    """The Arrow scan cannot read a source. The message gives the reason."""


def apply_scan_config(source: Source, config: SourceConfig) -> Source:
    """Return `source`, with `arrow_scan_spec` set if `config.scan` is "arrow" and it is not a DataFrame.

    Raise ConfigError for `scan: arrow` unless the source's rows are exactly the rows of a set of Parquet files.
    """
    if config.scan == "sql" or source.location == FRAME_LOCATION:
        return source
    try:
        return replace(source, arrow_scan_spec=_build_scan_spec(source, config))
    except _IneligibleSourceError as reason:
        raise ConfigError(f"scan: arrow cannot read {source.location}: {reason}. Use `scan: sql`") from None


def suggest_arrow_scan(source: Source, config: SourceConfig, segment_columns: Sequence[str] = ()) -> str | None:
    """Return a note for the user if `source` is large and eligible for the Arrow scan, but uses SQL. Reads no rows."""
    if source.arrow_scan_spec or source.location == FRAME_LOCATION:
        return None
    try:
        scan_spec = _build_scan_spec(source, config)
    except _IneligibleSourceError:
        return None
    if scan_spec.size_bytes < LARGE_SOURCE_BYTES:
        return None
    if find_unreadable_key_column(replace(source, arrow_scan_spec=scan_spec), segment_columns):
        return None
    return (
        f"{source.location} holds {scan_spec.size_bytes / 1e9:,.1f} GB of Parquet that pyarrow can read as it is: "
        "`scan: arrow` under `source` gives the same counts faster"
    )


def find_unreadable_key_column(source: Source, segment_columns: Sequence[str]) -> str | None:
    """Return the first of the timestamp column and `segment_columns` that the Arrow scan cannot read, or None."""
    parser = source.timestamp_parser
    if parser and not is_arrow_readable(source, parser.column, "time"):
        return parser.column
    for name in segment_columns:
        if not is_arrow_readable(source, name, "categorical"):
            return name
    return None


def is_arrow_readable(source: Source, name: str, kind: FeatureKind | Literal["time"]) -> bool:
    """Return whether `source` uses the Arrow scan, and pyarrow reads the column `name` exactly as Spark does.

    In every schema group, the column must be absent, empty, or a stored top-level column whose type fits `kind`.
    """
    scan_spec = source.arrow_scan_spec
    if scan_spec is None:
        return False
    for schema_group in source.schema_groups:
        field = find_nonempty_field(schema_group, name)
        if field is None:
            continue
        is_top_level = (field.path[0], field.alias) in schema_group.top_level_columns
        if field.error_message or field.is_computed or not is_top_level:
            return False
        if field.path[0] in scan_spec.partition_columns and type(field.type) not in PARTITION_PARSERS:
            return False
        if not _has_supported_type(field, kind):
            return False
    return True


def find_nonempty_field(schema_group: SchemaGroup, name: str) -> SourceField | None:
    field = schema_group.find_field(name)
    if field is None or field.type_category == "empty":
        return None
    return field


def _has_supported_type(field: SourceField, kind: FeatureKind | Literal["time"]) -> bool:
    if kind == "time":
        return field.type_category == "time"
    if kind == "numeric":
        return field.type_category == "number"
    # Java and Arrow format fractional numbers differently, so they would give different category labels.
    is_integer = field.type_category == "number" and isinstance(field.type, T.IntegralType)
    return is_integer or field.type_category in ("text", "boolean")


def _build_scan_spec(source: Source, config: SourceConfig) -> ArrowScanSpec:
    """Return the scan spec for `source`, or raise _IneligibleSourceError."""
    for option in config.options:
        if option.lower() not in _SUPPORTED_OPTIONS:
            raise _IneligibleSourceError(f"only Spark supports its option {option!r}")
    if source.file_listing:
        scan_spec = _build_file_scan_spec(source, source.file_listing)
    else:
        scan_spec = _build_table_scan_spec(source, config)

    filters = parse_value_filters(config.where or "", source.schema_groups)
    arrow_source = replace(source, arrow_scan_spec=scan_spec)
    if filters is None or not all(
        is_arrow_readable(arrow_source, value_filter.column, "categorical") for value_filter in filters
    ):
        raise _IneligibleSourceError(
            "its `where` is more than =, <> and IN on columns of text, integers or booleans, joined by AND"
        )
    return scan_spec._replace(filters=filters)


def _build_file_scan_spec(source: Source, listing: FileListing) -> ArrowScanSpec:
    if listing.format != "parquet":
        raise _IneligibleSourceError("its files are not Parquet")
    _check_storage(source, listing.files[0].path)
    size_bytes = sum(file.size for file in listing.files)
    return ArrowScanSpec(size_bytes, len(listing.files), listing.partition_types)


def _build_table_scan_spec(source: Source, config: SourceConfig) -> ArrowScanSpec:
    if source.snapshot.committed_at is None:
        raise _IneligibleSourceError("it is a view, or a table that is not Delta")
    spark = source.schema_groups[0].frame.sparkSession
    try:
        if config.table:
            spark.read.option("versionAsOf", source.version).table(build_table_name_sql(config)).schema  # noqa: B018
        detail = spark.sql(f"DESCRIBE DETAIL {build_table_name_sql(config)}").collect()[0]
    except (PySparkException, Py4JError):
        raise _IneligibleSourceError(
            "it hides its history or its files, as a table with row filters or column masks does"
        ) from None
    if "deletionVectors" in detail.tableFeatures:
        raise _IneligibleSourceError("it has deletion vectors, so its files may hold deleted rows")
    if detail.properties.get("delta.columnMapping.mode", "none").lower() != "none":
        raise _IneligibleSourceError("it has column mapping, so its files use other column names")
    for feature in detail.tableFeatures:
        if feature not in _SUPPORTED_DELTA_FEATURES:
            raise _IneligibleSourceError(f"it has Delta's feature {feature}, which may change what its files mean")
    _check_storage(source, detail.location)
    return ArrowScanSpec(detail.sizeInBytes, detail.numFiles, detail.partitionColumns)


def _check_storage(source: Source, path: str) -> None:
    """Raise _IneligibleSourceError if pyarrow cannot reach the storage that holds `path`."""
    scheme = path.partition(":")[0]
    if scheme not in _SUPPORTED_SCHEMES:
        supported_schemes = ", ".join(f"{name}:" for name in _SUPPORTED_SCHEMES)
        raise _IneligibleSourceError(f"its files are on {scheme}:, and pyarrow reads only {supported_schemes}")
    spark = source.schema_groups[0].frame.sparkSession
    endpoint = get_session_conf(spark, "spark.hadoop.fs.s3a.endpoint")
    if scheme.startswith("s3") and endpoint and "AWS_ENDPOINT_URL" not in os.environ:
        raise _IneligibleSourceError(
            "Spark has an S3 endpoint of its own, and AWS_ENDPOINT_URL does not name it for pyarrow"
        )
