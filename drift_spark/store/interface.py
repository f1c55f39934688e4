"""The interface through which the pipeline reads and writes a store."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager

import pyarrow as pa

from drift_spark.store.commits import CommitId
from drift_spark.store.filters import FilterValue, RowFilter
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import TableDefinition

COMMITS_BETWEEN_COMPACTIONS = 25


class TableWriter(ABC):
    """Commits one monitor's rows under one run id.

    A column that `rows` lacks is written as null. The writer adds `monitor`, `run_id` and `commit_number`.
    """

    monitor: str
    run_id: str
    reader: TableReader
    """Reads the same monitor's rows, including those just committed."""
    due_for_compaction: set[str]
    """The names of the tables that the next compaction covers."""

    @abstractmethod
    def append(self, table: TableDefinition, rows: pa.Table, after: CommitId) -> None:
        """Add `rows` regardless of other writers. `after` only determines the commit number."""

    @abstractmethod
    def commit(
        self, table: TableDefinition, rows: pa.Table, after: CommitId, replacing: RowFilter | None = None
    ) -> CommitId:
        """Atomically add `rows` (at least one) and delete the monitor's rows that match the filter `replacing`.

        Raises CommitConflictError, and changes nothing, if another commit has already followed `after`.
        """

    @abstractmethod
    def update_columns(
        self, table: TableDefinition, values: Mapping[str, FilterValue | None], where: RowFilter
    ) -> None:
        """Atomically set columns to `values` in the monitor's rows that match `where`. Their commit id is unchanged."""

    @abstractmethod
    def archive_revisions(
        self, table: TableDefinition, history: TableDefinition, revisions: Mapping[int, int], now: float
    ) -> None:
        """Copy the rows of `revisions`, keyed by window start, to `history`. Idempotent; call it before a replace."""


class Store(TableWriter):
    """A `TableWriter` that also creates, migrates and compacts its tables."""

    @abstractmethod
    def create_tables(self) -> None:
        """Create the missing tables and, in a catalog, the views."""

    @abstractmethod
    def is_format_outdated(self) -> bool:
        """Return whether the tables are in an earlier format."""

    @abstractmethod
    def ensure_current_format(self, show_values: Collection[str] | None = None) -> None:
        """Migrate the tables if they are outdated. Call it before any write.

        The columns `show_values` stay readable in this monitor's rows. By default, and for other monitors, the
        setting of the newest baseline applies.
        """

    @abstractmethod
    def require_safe_sharing(self) -> None:
        """Raise ConfigError if this monitor's commits could overwrite those of another monitor."""

    @abstractmethod
    def prefetch_tables(self, tables: Sequence[TableDefinition]) -> AbstractContextManager[None]:
        """Prepare the first commit to each of `tables` in the background, while the context is open."""

    @abstractmethod
    def compact_tables(self) -> None:
        """Compact the tables in `due_for_compaction`, and clear that set."""
