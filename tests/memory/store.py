"""An in-memory `Store` and `TableReader`. tests/store/test_contract.py runs the same tests on it and on Delta."""

import threading
from collections import Counter
from contextlib import nullcontext

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.store.commits import CommitConflictError, CommitId, read_last_commit
from drift_spark.store.filters import equals, in_windows
from drift_spark.store.interface import Store
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import TABLES, TIMESTAMP_FRACTIONAL, TIMESTAMP_SECONDS
from tests.memory.table_snapshot import TableSnapshot

_SCHEMAS = {table.name: pa.schema([(column.name, column.type.arrow) for column in table.columns]) for table in TABLES}
_EMPTY_SNAPSHOTS = {name: TableSnapshot(schema.empty_table()) for name, schema in _SCHEMAS.items()}


class MemoryTables:
    """The rows of every monitor in one store, by table name."""

    def __init__(self):
        self._snapshots = {}
        self.versions = {}
        self.lock = threading.RLock()

    @classmethod
    def from_reader(cls, reader):
        """Copy every table of another store. `reader` must not be limited to one monitor."""
        tables = cls()
        for table in TABLES:
            tables.replace_rows(table, reader.read_table(table))
        return tables

    @property
    def rows(self):
        return {name: snapshot.rows for name, snapshot in self._snapshots.items()}

    def get_snapshot(self, table):
        return self._snapshots.get(table.name) or _EMPTY_SNAPSHOTS[table.name]

    def get_rows(self, table):
        return self.get_snapshot(table).rows

    def replace_rows(self, table, rows):
        schema = _SCHEMAS[table.name]
        typed_rows = rows if rows.schema == schema else rows.cast(schema)
        self._snapshots[table.name] = TableSnapshot(typed_rows.combine_chunks())
        self.versions[table.name] = self.versions.get(table.name, -1) + 1

    def copy(self):
        tables = MemoryTables()
        tables._snapshots = dict(self._snapshots)
        tables.versions = dict(self.versions)
        return tables

    def export_table(self, name):
        """Return a table as a Delta reader does, with timestamps in place of seconds."""
        table = next(table for table in TABLES if table.name == name)
        rows = self.get_rows(table)
        for index, column in enumerate(table.columns):
            if column.type in (TIMESTAMP_SECONDS, TIMESTAMP_FRACTIONAL):
                microseconds = pc.multiply(rows[column.name], 1_000_000).cast(pa.int64(), safe=False)
                rows = rows.set_column(index, column.name, microseconds.cast(pa.timestamp("us", "UTC")))
        return rows


class MemoryReader(TableReader):
    def __init__(self, tables, config, monitor=None):
        self.tables = tables
        self.config = config
        self.monitor = monitor

    def read_table(self, table, columns=None, where=()):
        return self.tables.get_snapshot(table).select_rows(columns, _restrict_to_monitor(where, self.monitor))

    def count_by(self, table, by, where=()):
        rows = self.read_table(table, by, where)
        keys = list(zip(*(column.to_pylist() for column in rows.columns), strict=True))
        count_by_key = Counter(keys)
        row_index_by_key = {key: row_index for row_index, key in enumerate(keys)}
        groups = rows.take(pa.array(row_index_by_key.values(), pa.int64()))
        return groups.append_column("count", pa.array(count_by_key.values(), pa.int64()))


class MemoryStore(Store):
    def __init__(self, tables, config, monitor, run_id):
        self.tables = tables
        self.monitor = monitor
        self.run_id = run_id
        self.reader = MemoryReader(tables, config, monitor)
        self.due_for_compaction = set()

    def create_tables(self):
        with self.tables.lock:
            for table in TABLES:
                if table.name not in self.tables.versions:
                    self.tables.replace_rows(table, self.tables.get_rows(table))

    def append(self, table, rows, after):
        with self.tables.lock:
            self._write_rows(table, self.tables.get_rows(table), self._add_commit_columns(table, rows, after))

    def commit(self, table, rows, after, replacing=None):
        with self.tables.lock:
            if read_last_commit(self.reader, table, after) != after:
                raise CommitConflictError
            retained = self.tables.get_rows(table)
            if replacing is not None:
                retained = retained.filter(~self._build_mask(table, replacing))
            self._write_rows(table, retained, self._add_commit_columns(table, rows, after))
        return CommitId(after.number + 1, self.run_id)

    def update_columns(self, table, values, where):
        with self.tables.lock:
            rows = self.tables.get_rows(table)
            mask = pa.array(self._build_mask(table, where))
            for name, value in values.items():
                column = pc.if_else(mask, pa.scalar(value, rows[name].type), rows[name])
                rows = rows.set_column(rows.column_names.index(name), name, column)
            self.tables.replace_rows(table, rows)

    def archive_revisions(self, table, history, revisions, now):
        with self.tables.lock:
            archived = self.reader.count_by(history, ["window_start", "revision"]).to_pylist()
            archived_keys = {(row["window_start"], row["revision"]) for row in archived}
            pending_keys = set(revisions.items()) - archived_keys
            rows = self.reader.read_table(table, where=[in_windows(revisions)])
            keys = zip(rows["window_start"].to_pylist(), rows["revision"].to_pylist(), strict=True)
            rows = rows.filter(pa.array([key in pending_keys for key in keys], pa.bool_()))
            rows = rows.append_column("superseded_at", pa.repeat(float(now), len(rows)))
            history_schema = _SCHEMAS[history.name]
            archived_rows = rows.select(history_schema.names).cast(history_schema)
            self._write_rows(history, self.tables.get_rows(history), archived_rows)

    def is_format_outdated(self):
        return False

    def ensure_current_format(self, show_values=None):
        """Do nothing: the tables are always in the current format."""

    def require_safe_sharing(self):
        """Do nothing: commits are atomic."""

    def prefetch_tables(self, tables):
        return nullcontext()

    def compact_tables(self):
        self.due_for_compaction.clear()

    def _build_mask(self, table, where):
        return self.tables.get_snapshot(table).build_mask(_restrict_to_monitor(where, self.monitor))

    def _add_commit_columns(self, table, rows, after):
        constants = {"monitor": self.monitor, "run_id": self.run_id, "commit_number": after.number + 1}
        given_columns = dict(zip(rows.column_names, rows.columns, strict=True))
        schema = _SCHEMAS[table.name]
        columns = []
        for field in schema:
            if field.name in constants:
                columns.append(pa.array([constants[field.name]] * len(rows), field.type))
            elif field.name in given_columns:
                columns.append(given_columns[field.name])
            else:
                columns.append(pa.nulls(len(rows), field.type))
        return pa.Table.from_arrays(columns, schema=schema)

    def _write_rows(self, table, retained, added):
        self.tables.replace_rows(table, pa.concat_tables([retained, added]))


def _restrict_to_monitor(where, monitor):
    return tuple(where) if monitor is None else (equals("monitor", monitor), *where)
