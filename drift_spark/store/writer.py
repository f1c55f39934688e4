"""Commit one monitor's rows to the store's Delta tables, through Spark."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from drift_spark.config.model import StoreConfig
from drift_spark.core.errors import DriftError
from drift_spark.core.sql import quote_identifier, quote_literal, quote_table_name
from drift_spark.store.commits import CommitConflictError, CommitId, read_last_commit
from drift_spark.store.filters import FilterValue, RowFilter, in_windows
from drift_spark.store.interface import COMMITS_BETWEEN_COMPACTIONS, TableWriter
from drift_spark.store.locking.locks import CommitLocks, clear_unfinished_table
from drift_spark.store.readers.spark_reader import SparkReader
from drift_spark.store.readers.table_reader import SqlReader
from drift_spark.store.schema import TIMESTAMP_FRACTIONAL, TIMESTAMP_SECONDS, ColumnDefinition, TableDefinition
from drift_spark.store.spark_arrow import arrow_to_dataframe
from drift_spark.store.table_properties import TableProperties

_CREATE_TABLE_ATTEMPTS = 20
"""Another run may be creating the same table. After this many attempts, that run is assumed to have been killed."""
_CREATE_RETRY_DELAY_SECONDS = 0.5
_MAX_TRANSACTION_VERSION = 99
_TASK_BYTES = 16 << 20
"""A larger commit is split into several tasks, because its rows are serialized in the task, which the JVM copies."""
_CONFLICT_PATTERN = re.compile(
    r"DELTA_(CONCURRENT_|METADATA_CHANGED|PROTOCOL_CHANGED)|(Concurrent\w+|MetadataChanged|ProtocolChanged)Exception"
)


class DeltaWriter(TableWriter):
    """The `TableWriter` of Delta tables."""

    def __init__(self, spark: SparkSession, config: StoreConfig, monitor: str, run_id: str) -> None:
        self.spark = spark
        self.config = config
        self.monitor = monitor
        self.run_id = run_id
        self.spark_reader = SparkReader(config, monitor, spark=spark)
        self.reader: SqlReader = self.spark_reader.select_fastest_reader()
        self.locks = CommitLocks(self.spark_reader)
        self._properties = TableProperties()
        self.due_for_compaction = set()

    def get_sql_name(self, table: TableDefinition) -> str:
        return self.spark_reader.get_sql_name(table)

    def has_table(self, table: TableDefinition) -> bool:
        return self.reader.describe_table(table) is not None

    def ensure_table(self, table: TableDefinition) -> None:
        """Create `table` unless it exists. Concurrent runs may create the same table."""
        if self.has_table(table):
            return
        columns = ", ".join(map(column_to_ddl, table.columns))
        statement = (
            f"CREATE TABLE IF NOT EXISTS {self.get_sql_name(table)} ({columns}) USING delta "
            f'PARTITIONED BY (monitor) COMMENT "{table.comment}"'
        )
        for remaining_attempts in reversed(range(_CREATE_TABLE_ATTEMPTS)):
            try:
                self._execute_create(table, statement)
            except Exception as error:
                if "NON_EMPTY_LOCATION" not in str(error) and not self.has_table(table):
                    raise
            # In a non-empty directory, such as one with a log but no commit, Delta fails or silently does nothing.
            if self.has_table(table):
                return
            time.sleep(_CREATE_RETRY_DELAY_SECONDS)
            if remaining_attempts == 1 and self.config.path:
                clear_unfinished_table(self.spark, self.spark_reader.get_table_path(table))
        raise DriftError(
            f"{self.get_sql_name(table)} cannot be created: its directory is not empty. Choose another `store`"
        )

    def _execute_create(self, table: TableDefinition, statement: str) -> None:
        # Even with IF NOT EXISTS, creating a schema requires a privilege that the user may lack.
        if self.config.schema_ and not self.spark.catalog.databaseExists(quote_table_name(self.config.schema_)):
            self.spark.sql(f"CREATE SCHEMA IF NOT EXISTS {quote_table_name(self.config.schema_)}").collect()
        with self.locks.lock_for_create(table):
            self._properties.create_table(lambda sql: self.spark.sql(sql).collect(), statement)

    def execute_sql(self, table: TableDefinition, statement: str) -> None:
        """Run a `statement` that modifies `table`, under `guard_write`."""
        with self.guard_write(table):
            self.spark.sql(statement).collect()

    def append(self, table: TableDefinition, rows: pa.Table, after: CommitId) -> None:
        frame = self._prepare_commit(table, rows, after)
        self._write_dataframe(table, frame, "append", {})

    def commit(
        self, table: TableDefinition, rows: pa.Table, after: CommitId, replacing: RowFilter | None = None
    ) -> CommitId:
        """Commit with Delta's idempotent writes as a compare-and-swap.

        Delta accepts one transaction for each (txnAppId, txnVersion). The txnAppId is derived from `after`, so each
        commit has exactly one successor.
        """
        frame = self._prepare_commit(table, rows, after)
        expected_commit = CommitId(after.number + 1, self.run_id)
        options = {"txnAppId": f"drift-spark/{self.monitor}/{after.number}/{after.run_id}"}
        mode = "append"
        if replacing is not None:
            options["replaceWhere"] = self.spark_reader.build_predicate_sql(table, replacing)
            mode = "overwrite"
        for transaction_version in range(1, _MAX_TRANSACTION_VERSION + 1):
            self._write_dataframe(table, frame, mode, options | {"txnVersion": str(transaction_version)})
            # Delta skips a duplicate transaction without an error, so the outcome has to be read back.
            last_commit = read_last_commit(self.reader, table, after)
            if last_commit == expected_commit:
                return last_commit
            if last_commit != after:
                break
            # The rows of the successor of `after` were deleted manually. Every writer tries the next txnVersion.
        raise CommitConflictError

    def update_columns(
        self, table: TableDefinition, values: Mapping[str, FilterValue | None], where: RowFilter
    ) -> None:
        assignments = []
        for name, value in values.items():
            literal = "NULL" if value is None else _value_to_sql(value)
            assignments.append(f"{quote_identifier(name)} = CAST({literal} AS {table.column_types[name].sql})")
        predicate = self.spark_reader.build_predicate_sql(table, where)
        self.execute_sql(table, f"UPDATE {self.get_sql_name(table)} SET {', '.join(assignments)} WHERE {predicate}")

    def archive_revisions(
        self, table: TableDefinition, history: TableDefinition, revisions: Mapping[int, int], now: float
    ) -> None:
        """Copy with an insert-only MERGE on (window_start, revision), which makes a repeated call a no-op."""
        self.ensure_table(history)
        revision_keys = ", ".join(f"'{start}:{revision}'" for start, revision in revisions.items())
        window_predicate = self.spark_reader.build_predicate_sql(table, [in_windows(revisions)])
        history_predicate = re.sub("`(monitor|window_start)`", r"kept.\1", window_predicate)
        superseded_rows_sql = (
            f"SELECT /*+ COALESCE(1) */ *, timestamp_seconds({now}D) AS superseded_at FROM {self.get_sql_name(table)} "
            f"WHERE {window_predicate} AND concat(unix_seconds(window_start), ':', revision) IN ({revision_keys})"
        )
        statement = (
            f"MERGE INTO {self.get_sql_name(history)} AS kept USING ({superseded_rows_sql}) AS old "
            f"ON {history_predicate} AND kept.window_start = old.window_start AND kept.revision = old.revision "
            "WHEN NOT MATCHED THEN INSERT *"
        )
        self.execute_sql(history, statement)

    @contextmanager
    def guard_write(self, table: TableDefinition) -> Iterator[None]:
        """Hold the commit lock of `table`, and convert Delta's conflict exceptions to CommitConflictError.

        Those exceptions share no base class, so they are matched by name and message.
        """
        try:
            with self.locks.lock_for_commit(table):
                yield
        except Exception as error:
            if _CONFLICT_PATTERN.search(f"{type(error).__name__} {error}"):
                raise CommitConflictError from error
            raise

    def to_dataframe(self, table: TableDefinition, rows: pa.Table) -> DataFrame:
        """Convert `rows`, which have a subset of the columns of `table`, to a DataFrame with Spark timestamps.

        The result has as few partitions as _TASK_BYTES allows.
        """
        task_count = 1 + rows.nbytes // _TASK_BYTES
        chunks = []
        for row_indexes in np.array_split(np.arange(len(rows)), task_count):
            if len(row_indexes):
                # `take` copies, unlike a slice: pyspark cannot convert a sliced list column that has nulls.
                chunks.append(rows.take(row_indexes).combine_chunks())
        expressions = []
        for name in rows.column_names:
            if table.column_types[name] in (TIMESTAMP_SECONDS, TIMESTAMP_FRACTIONAL):
                expressions.append(f"timestamp_seconds(`{name}`) AS `{name}`")
            else:
                expressions.append(f"`{name}`")
        frame = arrow_to_dataframe(self.spark, pa.concat_tables(chunks))
        return frame.selectExpr(*expressions).coalesce(task_count)

    def _prepare_commit(self, table: TableDefinition, rows: pa.Table, after: CommitId) -> DataFrame:
        """Return `rows` with all columns of `table`, for the commit that follows `after`.

        Also creates `table` if it is missing, and marks it as due for compaction at regular commit numbers.
        """
        self.ensure_table(table)
        commit_number = after.number + 1
        if commit_number % COMMITS_BETWEEN_COMPACTIONS == 0:
            self.due_for_compaction.add(table.name)
        schema = table.arrow_schema
        for field in schema:
            if field.name not in rows.column_names:
                rows = rows.append_column(field, pa.nulls(len(rows), field.type))
        frame = self.to_dataframe(table, rows.select(schema.names).cast(schema))
        return frame.selectExpr(
            f"{quote_literal(self.monitor)} AS monitor",
            "*",
            f"{quote_literal(self.run_id)} AS run_id",
            f"{commit_number}L AS commit_number",
        )

    def _write_dataframe(self, table: TableDefinition, frame: DataFrame, mode: str, options: Mapping[str, str]) -> None:
        writer = frame.write.format("delta").mode(mode).options(**options)
        with self.guard_write(table):
            if self.config.schema_:
                writer.saveAsTable(self.get_sql_name(table))
            else:
                writer.save(self.spark_reader.get_table_path(table))


def _value_to_sql(value: FilterValue) -> str:
    return quote_literal(value) if isinstance(value, str) else str(value)


def column_to_ddl(column: ColumnDefinition) -> str:
    return f'{quote_identifier(column.name)} {column.type.sql} COMMENT "{column.comment}"'
