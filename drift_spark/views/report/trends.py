"""The statistics of each series by window. A series is one feature in one segment, or in the whole table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drift_spark.core.bins import IntArray
from drift_spark.views.report.axes import DRIFT_STATUS_CODE, IndexedRows
from drift_spark.views.report.encoding import DISTANCE_DECIMALS, PROPORTION_DECIMALS, to_rounded_lists

DECIMALS_BY_COLUMN = {
    "psi": DISTANCE_DECIMALS,
    "psi_recent": DISTANCE_DECIMALS,
    "threshold": DISTANCE_DECIMALS,
    "missing_rate": PROPORTION_DECIMALS,
    "js_distance": 3,
    "ks": 3,
    "calibrated": 0,
}
"""The columns of `results` that the report shows, with the number of decimals to keep."""
MAX_SEGMENT_RESULTS = 150_000
"""The limit on segment-level results. Each adds about 12 bytes to the file."""


def select_series_within_limit(results: IndexedRows, incident_series: Sequence[int]) -> IntArray:
    """Return the indices of every whole-table series, and of as many segment series as `MAX_SEGMENT_RESULTS` allows."""
    ranked_series = _rank_series(results, incident_series)
    is_whole_table = ranked_series < len(results.axes.features)
    window_count = max(len(results.axes.window_starts), 1)
    max_series_count = max(MAX_SEGMENT_RESULTS // window_count, 1)
    segment_series = ranked_series[~is_whole_table][:max_series_count]
    return np.concatenate([ranked_series[is_whole_table], segment_series])


def build_trend_series(results: IndexedRows) -> dict[int, dict[str, list[Any]]]:
    """Return a list indexed by window for each series index and column."""
    distinct_series, group_indices = np.unique(results.series_indices, return_inverse=True)
    series_count = len(distinct_series)
    status_matrix = results.pivot_by_window(results.status_codes, group_indices, series_count)
    columns = {"status": to_rounded_lists(status_matrix)}
    for name, decimals in DECIMALS_BY_COLUMN.items():
        matrix = results.pivot_by_window(results.get_float_column(name), group_indices, series_count)
        columns[name] = to_rounded_lists(matrix, decimals)

    trends = {}
    for group_index, series_index in enumerate(distinct_series.tolist()):
        trends[series_index] = {name: values[group_index] for name, values in columns.items()}
    return trends


def _rank_series(results: IndexedRows, incident_series: Sequence[int]) -> IntArray:
    """Return the series indices by priority: `incident_series` in order, then by latest drift, then by highest PSI."""
    distinct_series, group_indices = np.unique(results.series_indices, return_inverse=True)

    is_drifted = results.status_codes == DRIFT_STATUS_CODE
    last_drift_windows = np.full(len(distinct_series), -1)
    np.maximum.at(last_drift_windows, group_indices[is_drifted], results.window_indices[is_drifted])

    psi = np.nan_to_num(results.get_float_column("psi"))
    max_psi = np.zeros(len(distinct_series))
    np.maximum.at(max_psi, group_indices, psi)

    rank_by_series = {series: rank for rank, series in enumerate(dict.fromkeys(incident_series))}
    last_rank = len(rank_by_series)
    incident_ranks = np.array([rank_by_series.get(series, last_rank) for series in distinct_series.tolist()])

    order = np.lexsort((-max_psi, -last_drift_windows, incident_ranks))
    return distinct_series[order]
