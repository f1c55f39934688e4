"""The `Store` of Delta tables."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from drift_spark.store import maintenance
from drift_spark.store.interface import Store
from drift_spark.store.migrations import steps
from drift_spark.store.schema import TableDefinition
from drift_spark.store.writer import DeltaWriter


class DeltaStore(DeltaWriter, Store):
    def create_tables(self) -> None:
        maintenance.initialize_store(self)

    def is_format_outdated(self) -> bool:
        return steps.is_format_outdated(self.reader)

    def ensure_current_format(self, show_values: Collection[str] | None = None) -> None:
        steps.ensure_current_format(self, show_values)

    def require_safe_sharing(self) -> None:
        self.locks.require_safe_sharing()

    @contextmanager
    def prefetch_tables(self, tables: Sequence[TableDefinition]) -> Iterator[None]:
        """Read the Delta logs of `tables` in a background thread, which saves a first commit several seconds.

        A failure is ignored here, because that commit reports it.
        """
        with ThreadPoolExecutor(1) as pool:
            for table in tables:
                pool.submit(self._read_delta_log, table)
            yield

    def compact_tables(self) -> None:
        maintenance.compact_tables(self)

    def _read_delta_log(self, table: TableDefinition) -> None:
        self.spark.sql(f"DESCRIBE DETAIL {self.get_sql_name(table)}").collect()
