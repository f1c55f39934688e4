"""Per-segment aggregates. They cover all results, including series that the report's size limit omits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from drift_spark.core.bins import IntArray
from drift_spark.views.report.axes import DRIFT_STATUS_CODE, OK_STATUS_CODE, WHOLE_TABLE_INDEX, IndexedRows
from drift_spark.views.report.encoding import DISTANCE_DECIMALS, to_rounded_lists


def summarize_segments(results: IndexedRows) -> list[dict[str, list[Any]]]:
    """Return, for each segment, a list indexed by window for each summary column.

    `feature`, `psi` and `status` describe the top feature: the one with the highest PSI among the drifted features,
    or among the evaluated features if none drifted.
    """
    segment_count = len(results.axes.segments)
    shape = (segment_count, len(results.axes.window_starts))
    is_drifted = results.status_codes == DRIFT_STATUS_CODE
    is_evaluated = is_drifted | (results.status_codes == OK_STATUS_CODE)
    evaluated_psi = np.where(is_evaluated, results.get_float_column("psi"), np.nan)
    evaluated_features = np.where(is_evaluated, results.feature_indices, np.nan)

    # When several rows are assigned to one cell the last one wins, so sort the top feature last.
    order = np.lexsort((-results.feature_indices, np.nan_to_num(evaluated_psi, nan=-1), is_evaluated, is_drifted))
    cell_indices = (results.segment_indices[order], results.window_indices[order])

    def pivot_top_feature(values: NDArray[Any], decimals: int = 0) -> list[Any]:
        matrix = np.full(shape, np.nan)
        matrix[cell_indices] = values[order]
        return to_rounded_lists(matrix, decimals)

    row_counts = np.full(shape, np.nan)
    np.fmax.at(row_counts, (results.segment_indices, results.window_indices), results.get_float_column("n_rows"))
    columns = {
        "n_rows": to_rounded_lists(row_counts),
        "n_evaluated": _count_by_window(results, results.segment_indices, segment_count, is_evaluated),
        "n_drifted": _count_by_window(results, results.segment_indices, segment_count, is_drifted),
        "baseline_version": pivot_top_feature(results.get_float_column("baseline_version")),
        "feature": pivot_top_feature(evaluated_features),
        "psi": pivot_top_feature(evaluated_psi, DISTANCE_DECIMALS),
        "status": pivot_top_feature(results.status_codes),
    }
    summaries = []
    for segment_index in range(segment_count):
        summaries.append({name: matrix[segment_index] for name, matrix in columns.items()})
    return summaries


def count_drifted_segments(results: IndexedRows) -> list[list[int]]:
    """Count the segments in which each feature drifted, as lists of shape [feature, window]."""
    is_drifted = results.status_codes == DRIFT_STATUS_CODE
    is_segment = results.segment_indices > WHOLE_TABLE_INDEX
    return _count_by_window(results, results.feature_indices, len(results.axes.features), is_drifted & is_segment)


def _count_by_window(
    results: IndexedRows, group_indices: IntArray, group_count: int, mask: NDArray[np.bool_]
) -> list[list[int]]:
    """Count the rows selected by `mask`, as lists of shape [group, window]."""
    counts = np.zeros((group_count, len(results.axes.window_starts)), dtype=np.int64)
    np.add.at(counts, (group_indices[mask], results.window_indices[mask]), 1)
    return list(counts.tolist())
