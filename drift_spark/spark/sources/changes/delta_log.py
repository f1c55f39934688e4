"""Finds in a Delta table's log the files whose rows have changed since an earlier version."""

import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from drift_spark.config.model import SourceConfig
from drift_spark.core.calendar.windows import Calendar, Window
from drift_spark.core.errors import DriftError
from drift_spark.core.sql import quote_literal
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.schema_groups import SourceField
from drift_spark.spark.sources.source import Source, create_frame_source
from drift_spark.spark.sources.storage import escape_glob
from drift_spark.spark.sources.tables import TableSnapshot, build_table_name_sql
from drift_spark.store.spark_arrow import arrow_to_dataframe

MAX_COMMITS = 2000
"""Reading more commits than this costs more than scanning the timestamp column."""
_FILE_ACTION_TYPE = "STRUCT<path: STRING, dataChange: BOOLEAN, partitionValues: MAP<STRING, STRING>>"
_ACTIONS_SCHEMA = f"add {_FILE_ACTION_TYPE}, remove {_FILE_ACTION_TYPE}, commitInfo STRUCT<inCommitTimestamp: BIGINT>"
_ABSOLUTE_URI = re.compile(r"/|[A-Za-z][\w+.-]*:/")


def find_changed_delta_windows(
    config: SourceConfig, source: Source, calendar: Calendar, previous: TableSnapshot
) -> set[Window] | None:
    """Return the windows with rows in a file that was added or removed, other than by a compaction.

    Return None if the log is insufficient: it has expired or is inaccessible, the files were vacuumed, the table was
    replaced, or the files do not store the timestamp under its name (column mapping, a computed column).
    """
    spark = source.schema_groups[0].frame.sparkSession
    current = source.snapshot
    if current == previous:
        return set()
    if previous.version is None or current.version is None:
        return None
    if not 0 < current.version - previous.version <= MAX_COMMITS:
        return None
    assert source.timestamp_parser, "change detection needs the timestamp column"
    with suppress(PySparkException, Py4JError, DriftError):
        field = source.timestamp_parser.get_timestamp_field(source.schema_groups[0])
        detail = spark.sql(f"DESCRIBE DETAIL {build_table_name_sql(config)}").collect()[0]
        root = (config.path or detail.location).rstrip("/")
        versions = range(previous.version, current.version + 1)
        commit_times, files = _read_file_actions(spark, config, root, versions, field.path[0])
        if previous.committed_at not in commit_times:
            return None
        if not files:
            return set()
        if field.is_computed or detail.properties.get("delta.columnMapping.mode", "none").lower() != "none":
            return None

        frames = []
        if partition_values := {file.partition_value for file in files if file.is_partitioned}:
            frames.append(_parse_partition_values(spark, field, list(partition_values)))
        if paths := [file.path for file in files if not file.is_partitioned]:
            if field.path[0] in detail.partitionColumns:  # `partitionValues` is optional in a `remove` action.
                return None
            frames.append(_read_timestamps(spark, config, field, [_resolve_path(root, path) for path in paths]))
        windows: set[Window] = set()
        for frame in frames:
            changed_rows = create_frame_source(frame).with_timestamp_parser(source.timestamp_parser)
            windows.update(create_scanner(changed_rows).build_window_index(calendar).row_counts)
        return windows or None
    return None


def _read_file_actions(
    spark: SparkSession, config: SourceConfig, root: str, versions: range, timestamp_column: str
) -> tuple[list[int], list[Row]]:
    """Return the candidate commit times of the first version, and the files that the later versions add or remove.

    Each file has its `path`, whether it `is_partitioned` by `timestamp_column`, and that `partition_value`.
    """
    commit_paths = [escape_glob(f"{root}/_delta_log/{version:020}.json") for version in versions]
    actions = spark.read.options(**config.options).schema(_ACTIONS_SCHEMA).json(commit_paths)
    actions = actions.selectExpr(
        f"_metadata.file_name = '{versions[0]:020}.json' AS is_first_version",
        "coalesce(commitInfo.inCommitTimestamp, unix_millis(_metadata.file_modification_time)) AS committed_at",
        "CASE WHEN add.dataChange THEN add WHEN remove.dataChange THEN remove END AS file",
    )
    key = quote_literal(timestamp_column)
    file_sql = (
        f"struct(file.path AS path, map_contains_key(file.partitionValues, {key}) AS is_partitioned, "
        f"try_element_at(file.partitionValues, {key}) AS partition_value)"
    )
    commit_times, files = actions.selectExpr(
        "collect_set(IF(is_first_version, committed_at, NULL))",
        f"collect_set(IF(is_first_version OR file IS NULL, NULL, {file_sql}))",
    ).collect()[0]
    return commit_times, files


def _parse_partition_values(spark: SparkSession, field: SourceField, values: Sequence[str | None]) -> DataFrame:
    """Cast the log's partition values as Delta's reader does. Directory names are in the writer's time zone."""
    frame = arrow_to_dataframe(spark, pa.table({"value": pa.array(values, pa.string())}))
    return frame.select(F.expr("nullif(value, '')").cast(field.type).alias(field.path[0]))


def _read_timestamps(spark: SparkSession, config: SourceConfig, field: SourceField, paths: Sequence[str]) -> DataFrame:
    """Read only the timestamp `field` from the Parquet files at `paths`."""
    schema = field.type
    for name in reversed(field.path):
        schema = T.StructType([T.StructField(name, schema)])
    assert isinstance(schema, T.StructType)
    return spark.read.options(**config.options).schema(schema).parquet(*map(escape_glob, paths))


def _resolve_path(root: str, uri: str) -> str:
    """Decode the URI of a file action. It is relative to `root`, except in a shallow clone."""
    if _ABSOLUTE_URI.match(uri):
        return unquote(uri)
    return f"{root}/{unquote(uri)}"
