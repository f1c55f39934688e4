"""Splits the columns of a wide table into scans and Spark jobs.

The JVM does not JIT-compile a generated method of more than 8,000 bytes, so a scan reads a small group of columns.
Each scan in a job carries its own copy of the table's schema, so a job takes a batch of only a few groups.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
COLUMNS_PER_JOB = 50
_MAX_CONCURRENT_JOBS = 3
_GROUP_SIZE = 10
_SMALL_SCAN_MAX_ROWS = 50_000
_SMALL_SCAN_GROUP_SIZE = 25
"""For a small scan, planning it and opening its files cost more than running it without compiled code."""


def get_column_group_size(row_count: int | None) -> int:
    """Return the number of columns in one scan of `row_count` rows. None means that the row count is unknown."""
    if row_count is None or row_count > _SMALL_SCAN_MAX_ROWS:
        return _GROUP_SIZE
    return _SMALL_SCAN_GROUP_SIZE


def split_into_groups(columns: Sequence[T], size: int) -> list[Sequence[T]]:
    return [columns[start : start + size] for start in range(0, len(columns), size)]


def map_column_batches(columns: Sequence[T], run_job: Callable[[Sequence[T]], Sequence[R]]) -> list[R]:
    """Call `run_job` on each batch of `columns`, and concatenate the results in order.

    Batches run in threads, so that Spark plans one job while another runs.
    """
    batches = split_into_groups(columns, COLUMNS_PER_JOB)
    if len(batches) == 1:
        return list(run_job(columns))
    results: list[R] = []
    with ThreadPoolExecutor(_MAX_CONCURRENT_JOBS) as executor:
        for batch_results in executor.map(run_job, batches):
            results.extend(batch_results)
    return results
