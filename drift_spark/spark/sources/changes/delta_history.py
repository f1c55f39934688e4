"""Finds the changes to a Delta table that neither row counts nor file modification times reveal."""

from contextlib import suppress

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from drift_spark.config.model import SourceConfig
from drift_spark.core.calendar.windows import Calendar, Window
from drift_spark.core.errors import DriftError
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.schema_groups import SchemaGroup, add_file_fingerprint
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sources.tables import TableSnapshot, build_table_name_sql, open_table
from drift_spark.spark.sources.window_index import WindowIndex

_FILE_REUSING_OPERATIONS = ("RESTORE", "CLONE")
"""These add existing files, which keep their old modification times."""


def find_restored_windows(
    config: SourceConfig, source: Source, calendar: Calendar, previous: TableSnapshot
) -> set[Window] | None:
    """Return the windows whose files a RESTORE or CLONE has changed since `previous`.

    Each such commit costs two scans of the timestamp column. Return None if any window may be affected: the history
    is incomplete, the table was replaced, or a version cannot be read.
    """
    if previous.version is None or source.version is None or source.version <= previous.version:
        return None
    assert source.timestamp_parser
    spark = source.schema_groups[0].frame.sparkSession
    with suppress(PySparkException, Py4JError, DriftError):
        history = spark.sql(f"DESCRIBE HISTORY {build_table_name_sql(config)}").where(f"version >= {previous.version}")
        rows = history.selectExpr("version", "operation", "unix_millis(timestamp) AS committed_at").collect()
        commits = {row.version: row for row in rows}
        new_versions = range(previous.version + 1, source.version + 1)
        if any(version not in commits for version in new_versions):
            return None
        if previous.version in commits and commits[previous.version].committed_at != previous.committed_at:
            return None

        windows: set[Window] = set()
        for version in new_versions:
            if commits[version].operation not in _FILE_REUSING_OPERATIONS:
                continue
            if source.timestamp_parser.get_timestamp_field(source.schema_groups[0]).is_computed:
                return None
            old_index = _index_version(config, source, calendar, version - 1)
            new_index = _index_version(config, source, calendar, version)
            for window in {*old_index.row_counts, *new_index.row_counts}:
                fingerprint = new_index.compute_fingerprint(window)
                if fingerprint is None or fingerprint != old_index.compute_fingerprint(window):
                    windows.add(window)
        return windows
    return None


def _index_version(config: SourceConfig, source: Source, calendar: Calendar, version: int) -> WindowIndex:
    """Index every row of the table at `version`, ignoring `source.where`."""
    assert source.timestamp_parser
    pinned_config = config.model_copy(update={"options": {**config.options, "versionAsOf": str(version)}})
    frame, _ = open_table(source.schema_groups[0].frame.sparkSession, pinned_config)
    schema_group = SchemaGroup.from_frame(add_file_fingerprint(frame))
    pinned_source = Source([schema_group], source.location).with_timestamp_parser(source.timestamp_parser)
    return create_scanner(pinned_source).build_window_index(calendar)
