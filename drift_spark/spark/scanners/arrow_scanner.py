"""The scanner of `scan: arrow`, whose Spark tasks read Parquet files with pyarrow."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from drift_spark.core.bins import FeatureKind
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.arrow.arrow_counter import count_with_arrow
from drift_spark.spark.counting.arrow.eligibility import find_unreadable_key_column, is_arrow_readable
from drift_spark.spark.counting.sql_counter import CellCounts
from drift_spark.spark.profiling.value_summaries import ProfileRequest, SummaryScan
from drift_spark.spark.scanners.sql_scanner import SqlScanner


class ArrowScanner(SqlScanner):
    """A scanner that counts and summarizes with pyarrow the columns that it reads exactly as Spark does.

    Other columns, and all other operations, use SQL. The results equal those of `SqlScanner`.
    """

    def count_cells(self, request: CountRequest, add_note: Callable[[str], None] | None = None) -> CellCounts:
        uses_arrow = [is_arrow_readable(self.source, bin_spec.name, bin_spec.kind) for bin_spec in request.bin_specs]
        if not any(uses_arrow):
            return super().count_cells(request)
        column = find_unreadable_key_column(self.source, request.segment_columns)
        if column:
            if add_note:
                add_note(
                    f"`scan: arrow` cannot read {column!r}, which every count needs, so SQL counts all the features"
                )
            return super().count_cells(request)

        arrow_indices = [index for index, is_readable in enumerate(uses_arrow) if is_readable]
        sql_indices = [index for index, is_readable in enumerate(uses_arrow) if not is_readable]
        results = [count_with_arrow(self.source, _select_bin_specs(request, arrow_indices))]
        if sql_indices:
            results.append(super().count_cells(_select_bin_specs(request, sql_indices)))
        return _merge_counts(results, arrow_indices + sql_indices)

    def _plan_summary_scan(self, requests: Collection[ProfileRequest], kind: FeatureKind) -> SummaryScan:
        if find_unreadable_key_column(self.source, segment_columns=[]):
            return super()._plan_summary_scan(requests, kind)
        names = sorted({name for _, name in requests})
        arrow_names = [name for name in names if is_arrow_readable(self.source, name, kind)]
        return SummaryScan(self.source, requests, kind, arrow_names)


def _select_bin_specs(request: CountRequest, indices: Sequence[int]) -> CountRequest:
    return replace(request, bin_specs=[request.bin_specs[index] for index in indices])


def _merge_counts(results: Sequence[CellCounts], request_indices: Sequence[int]) -> CellCounts:
    """Concatenate the features of `results`, and sort them by their `request_indices`."""
    cells = []
    for result in results:
        cells.extend(result.cells)
    nan_counts = np.hstack([result.nan_counts for result in results])
    request_order = np.argsort(request_indices)
    return CellCounts([cells[index] for index in request_order], nan_counts[:, request_order])
