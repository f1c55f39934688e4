"""Read a store through delta-rs, which needs no JVM."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import TableNotFoundError

from drift_spark.config.model import StoreConfig
from drift_spark.core.locations import strip_file_scheme
from drift_spark.store.filters import Condition, FilterValue
from drift_spark.store.readers.table_reader import (
    MICROSECONDS_PER_SECOND,
    SqlReader,
    TableDescription,
    build_comparison_sql,
    parse_format_version,
)
from drift_spark.store.schema import FORMAT_PROPERTY, TableDefinition


def get_local_directory(config: StoreConfig) -> Path | None:
    """Return the store's directory on this machine, or None for a store in a catalog or on remote storage."""
    path = strip_file_scheme(config.path or "")
    return Path(path) if path.startswith("/") else None


class DeltaRsReader(SqlReader):
    """A reader that reopens the table for each read, and so always sees its newest version."""

    def describe_table(self, table: TableDefinition) -> TableDescription | None:
        delta_table = self._open_table(table)
        if delta_table is None:
            return None
        format_property = delta_table.metadata().configuration.get(FORMAT_PROPERTY)
        format_version = parse_format_version(self._get_location(table), format_property)
        column_names = [field.name for field in delta_table.schema().fields]
        return TableDescription(format_version, column_names)

    def _run_query(self, table: TableDefinition, select_list: str, clauses: str) -> pa.Table:
        # The query runs on DataFusion, because a process that has read through `to_pyarrow_table` may abort on exit.
        delta_table = self._open_table(table)
        assert delta_table is not None
        batches = QueryBuilder().register("rows", delta_table).execute(f"SELECT {select_list} FROM `rows` {clauses}")
        return pa.RecordBatchReader.from_stream(batches).read_all()

    def _value_to_sql(self, value: FilterValue) -> str:
        if not isinstance(value, str):
            return str(value)
        escaped = value.replace("'", "''")
        return f"'{escaped}'"

    def _build_time_comparison_sql(self, column: str, condition: Condition) -> str:
        arrow_type = "'Timestamp(Microsecond, Some(\"UTC\"))'"
        microseconds = [int(seconds) * MICROSECONDS_PER_SECOND for seconds in condition.values]
        literals = [f"arrow_cast({value}, {arrow_type})" for value in microseconds]
        return build_comparison_sql(column, condition, literals)

    def _get_location(self, table: TableDefinition) -> str:
        store_location = str(get_local_directory(self.config) or self.config.path)
        return f"{store_location.rstrip('/')}/{table.name}"

    def _open_table(self, table: TableDefinition) -> DeltaTable | None:
        """Return None if `table` does not exist."""
        store_directory = get_local_directory(self.config)
        if store_directory is None:
            location = self._get_location(table)
        else:
            table_directory = store_directory / table.name
            if not (table_directory / "_delta_log").is_dir():
                return None
            location = table_directory.as_uri()
        try:
            return DeltaTable(location, storage_options=self.config.storage_options)
        except TableNotFoundError:
            return None
