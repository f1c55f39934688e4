"""Migrate a store to the current format, for all of its monitors.

Each step is one idempotent Delta commit. The format version is raised last, and on `baselines` last of all. The next
run therefore completes an interrupted migration, and two concurrent migrations produce the same tables.
"""

import json
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql.types import ArrayType, StructType

from drift_spark.core.sql import quote_identifier
from drift_spark.store.commits import retry_on_conflict
from drift_spark.store.filters import is_null, not_null
from drift_spark.store.migrations.legacy_rows import UNKNOWN_HASH
from drift_spark.store.migrations.private_value_migration import rewrite_private_values
from drift_spark.store.migrations.row_updates import update_rows
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.readers.spark_reader import SparkReader
from drift_spark.store.readers.table_reader import SqlReader
from drift_spark.store.schema import (
    ALERTS,
    BASELINES,
    FORMAT_PROPERTY,
    FORMAT_VERSION,
    INCIDENTS,
    PERFORMANCE,
    PERFORMANCE_HISTORY,
    RESULTS,
    RESULTS_HISTORY,
    RUNS,
    TABLES,
    TableDefinition,
)
from drift_spark.store.writer import DeltaWriter, column_to_ddl

Row = dict[str, Any]
log = logging.getLogger(__name__)


def is_format_outdated(reader: SqlReader) -> bool:
    """Return whether the store has an earlier format, based on the first of three tables that exists.

    A store whose first run failed has only `runs`, or some of the tables that are created before `baselines`.
    """
    for table in (BASELINES, RUNS, RESULTS):
        if description := reader.describe_table(table):
            return description.format_version < FORMAT_VERSION
    return False


def ensure_current_format(store: DeltaWriter, show_values: Collection[str] | None = None) -> None:
    """Migrate the store if it is outdated. Call this before any write.

    The values of the columns `show_values` stay readable in the rows of `store.monitor`. By default, and for other
    monitors, the newest baseline's setting applies.
    """

    def migrate_if_outdated() -> None:
        if is_format_outdated(store.reader):
            _migrate_store(store, show_values)

    retry_on_conflict(migrate_if_outdated)


def _migrate_store(store: DeltaWriter, show_values: Collection[str] | None) -> None:
    log.info("Migrating the store to format %s", FORMAT_VERSION)
    _drop_incidents_view(store)
    existing_tables = [table for table in TABLES if store.has_table(table)]
    for table in existing_tables:
        _add_missing_columns(store, table)

    store_reader = SparkReader(store.config, spark=store.spark).select_fastest_reader()  # Reads all monitors.
    for table in (RESULTS, RESULTS_HISTORY):
        json_columns = ["window_verdict", "window_facts"]
        _fill_from_json(store, store_reader, table, json_columns, "alert_settings", _parse_results_json)
    for table in (PERFORMANCE, PERFORMANCE_HISTORY):
        _fill_from_json(store, store_reader, table, ["window_state"], "figures_hash", _parse_performance_json)

    if BASELINES in existing_tables:
        store.ensure_table(INCIDENTS)
    for monitor in sorted(_list_monitors(store_reader)):
        monitor_store = DeltaWriter(store.spark, store.config, monitor, store.run_id)
        monitor_show_values = show_values if monitor == store.monitor else None
        reader = RedactingReader(monitor_store.reader, monitor_show_values)
        rewrite_private_values(monitor_store, reader)
    _raise_format_version(store, existing_tables)


def _raise_format_version(store: DeltaWriter, tables: list[TableDefinition]) -> None:
    """Set FORMAT_VERSION on `tables`. Those that `is_format_outdated` inspects come last, in its reverse order."""
    last_tables = [table for table in (RESULTS, RUNS, BASELINES) if table in tables]
    other_tables = [table for table in tables if table not in last_tables]
    assignment = f"'{FORMAT_PROPERTY}' = '{FORMAT_VERSION}'"
    for table in [*other_tables, *last_tables]:
        store.execute_sql(table, f"ALTER TABLE {store.get_sql_name(table)} SET TBLPROPERTIES ({assignment})")


def _list_monitors(reader: SqlReader) -> set[str]:
    monitors: set[str] = set()
    for table in (BASELINES, ALERTS, RUNS):
        monitors.update(reader.count_by(table, ["monitor"])["monitor"].to_pylist())
    return monitors


def _drop_incidents_view(store: DeltaWriter) -> None:
    """Drop the `incidents` view that format 1 created in a catalog. Later formats have a table of that name."""
    if store.config.schema_:
        with suppress(AnalysisException):  # `incidents` is already a table.
            store.spark.sql(f"DROP VIEW IF EXISTS {store.get_sql_name(INCIDENTS)}").collect()


def _add_missing_columns(store: DeltaWriter, table: TableDefinition) -> None:
    definitions = _list_missing_definitions(store, table)
    if not definitions:
        return
    try:
        store.execute_sql(table, f"ALTER TABLE {store.get_sql_name(table)} ADD COLUMNS ({', '.join(definitions)})")
    except AnalysisException:
        if _list_missing_definitions(store, table):  # Otherwise a concurrent run added them.
            raise


def _list_missing_definitions(store: DeltaWriter, table: TableDefinition) -> list[str]:
    """Return the DDL of each column that the stored table lacks, and of each field that its arrays of structs lack."""
    stored_types = {field.name: field.dataType for field in store.spark.table(store.get_sql_name(table)).schema}
    definitions = []
    for column in table.columns:
        stored_type = stored_types.get(column.name)
        if stored_type is None:
            definitions.append(column_to_ddl(column))
        elif isinstance(stored_type, ArrayType) and isinstance(stored_type.elementType, StructType):
            for name, field_sql in column.type.field_sql:
                if name not in stored_type.elementType.names:
                    definitions.append(f"{quote_identifier(column.name)}.element.{quote_identifier(name)} {field_sql}")
    return definitions


def _fill_from_json(
    store: DeltaWriter,
    reader: SqlReader,
    table: TableDefinition,
    json_columns: list[str],
    marker_column: str,
    parse_json: Callable[[Row], Row],
) -> None:
    """Move format 1's `json_columns`, on the first row of each window, to typed columns, and set them to null.

    `marker_column` is one of the typed columns. It is null in the rows that are not converted yet.
    """
    key_columns = ["monitor", "window_start", "revision"]
    is_unconverted = [not_null(json_columns[0]), is_null(marker_column)]
    old_rows = reader.read_table(table, [*key_columns, *json_columns], is_unconverted).to_pylist()
    if not old_rows:
        return
    new_rows = []
    for old_row in old_rows:
        key = {name: old_row[name] for name in key_columns}
        new_rows.append(key | parse_json(old_row) | dict.fromkeys(json_columns))
    schema = pa.schema([(name, table.column_types[name].arrow) for name in new_rows[0]])
    updates = pa.Table.from_pylist(new_rows, schema)
    conditions = [f"old.{json_columns[0]} IS NOT NULL", f"old.{marker_column} IS NULL"]
    update_rows(store, table, updates.select(key_columns), updates.drop_columns(key_columns), conditions)


def _parse_results_json(row: Row) -> Row:
    """Return the typed columns of `results` for the JSON in `window_verdict` and `window_facts`."""
    detection = json.loads(row["window_verdict"])
    details = json.loads(row["window_facts"])
    findings = []
    for finding in detection["findings"]:
        segment_key, segment_value = finding["segment"]
        findings.append(finding | {"segment_key": segment_key, "segment_value": segment_value})
    value_profiles: list[tuple[Any, ...]] = []
    for feature, profile in details["clues"].items():
        value_counts = [tuple(value_count) for value_count in profile["values"]]
        # Format 1 has no `point_masses`, `rounded`, `n_finite` or `n_respelled`.
        value_profiles.append((feature, profile["quantiles"], value_counts, [], [], None, None))
    return {
        "counts_revision": row["revision"],
        "alert_settings": detection["settings"],
        "segment_columns": detection["segment_columns"],
        "judged_segments": [tuple(segment) for segment in detection["judged"]],
        "findings": findings,
        "added_columns": details["added_columns"],
        "new_types": list(details["new_types"].items()),
        "new_segments": [(*segment, row_count) for segment, row_count in details["new_segments"]],
        "value_profiles": value_profiles,
    }


def _parse_performance_json(row: Row) -> Row:
    """Return the typed columns of `performance` for the JSON in `window_state`."""
    state = json.loads(row["window_state"])
    return {
        "results_revision": state["results_revision"],
        "first_written_at": state["first_written_at"],
        "mature": state["mature"],
        "n_matched": state["n_matched"],
        "definition_hash": state["definition"],
        "measuring_hash": UNKNOWN_HASH,
        "judging_hash": state["inputs"],
        "figures_hash": state["figures"],
    }
