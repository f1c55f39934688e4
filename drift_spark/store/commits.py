"""Optimistic concurrency between overlapping runs. Every stored row carries the id of the commit that wrote it."""

import logging
import random
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import pyarrow as pa

from drift_spark.core.errors import DriftError
from drift_spark.store.filters import at_least
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import TableDefinition

T = TypeVar("T")
COMMIT_COLUMNS = ("commit_number", "run_id")
_MAX_ATTEMPTS = 12
_INITIAL_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 30
log = logging.getLogger(__name__)


class CommitConflictError(Exception):
    """A concurrent writer committed first. The caller must read the store again and retry."""


class CommitId(NamedTuple):
    """The id of one of a monitor's commits to a table. The default value means that there is no commit yet."""

    number: int = 0
    run_id: str = ""

    @classmethod
    def from_rows(cls, rows: pa.Table) -> "CommitId":
        """Return the last commit that wrote any of `rows`, which must have the COMMIT_COLUMNS."""
        numbers, run_ids = (rows[name].to_pylist() for name in COMMIT_COLUMNS)
        return cls(*max(zip(numbers, run_ids, strict=True), default=()))


def read_last_commit(reader: TableReader, table: TableDefinition, known: CommitId | None = None) -> CommitId:
    """Return the last commit to `table`. With an earlier commit as `known`, the commits before that are not read."""
    if known and known.number:
        later_commits = reader.count_by(table, COMMIT_COLUMNS, [at_least("commit_number", known.number)])
        if len(later_commits):  # Otherwise the rows were deleted manually.
            return CommitId.from_rows(later_commits)
    return CommitId.from_rows(reader.count_by(table, COMMIT_COLUMNS))


def retry_on_conflict(operation: Callable[[], T]) -> T:
    """Call `operation`, and retry it on CommitConflictError with randomized exponential backoff."""
    for attempt in range(_MAX_ATTEMPTS):
        try:
            return operation()
        except CommitConflictError:
            log.info("Another run committed first; retrying from its stored state")
            max_delay = min(_INITIAL_BACKOFF_SECONDS * 2**attempt, _MAX_BACKOFF_SECONDS)
            time.sleep(random.uniform(0, max_delay))
    raise DriftError("Other runs of this monitor kept committing first. Nothing is lost; run it again later")
