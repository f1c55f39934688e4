"""Model performance and joint drift results as lists indexed by window."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from drift_spark.views.degradations import DEGRADATION_COLUMNS, DEGRADED_VERDICTS, find_degradations
from drift_spark.views.report.axes import WHOLE_TABLE_INDEX, IndexedRows, group_indices_by_key

_NUMERIC_COLUMNS = (
    "value",
    "value_low",
    "value_high",
    "estimate",
    "reference_value",
    "threshold",
    "n_labelled",
    "coverage",
)
_SERIES_COLUMNS = (*_NUMERIC_COLUMNS, "verdict", "next_action", "note")
PERFORMANCE_COLUMNS = ("window_start", "segment_key", "segment_value", "metric", "alert", *_SERIES_COLUMNS)
_JOINT_COLUMNS = ("value", "threshold", "p_value", "status", "n_rows", "features")
MAX_SEGMENT_ROWS = 60_000
"""The limit on segment-level `performance` rows. Each adds about 25 bytes to the file."""

WindowSeries = dict[str, list[Any]]
"""A list indexed by window for each column name."""


def build_performance_series(rows: IndexedRows, incident_segments: Sequence[int]) -> dict[int, dict[str, WindowSeries]]:
    """Return the series by segment index and metric.

    The whole table is always included. Segments are added until `MAX_SEGMENT_ROWS` is reached: `incident_segments`
    first, then those with the most labels.
    """
    row_indices_by_segment = group_indices_by_key(rows.segment_indices)
    label_counts = np.nan_to_num(rows.get_float_column("n_labelled"))

    def count_labels(segment_index: int) -> float:
        return float(label_counts[row_indices_by_segment[segment_index]].sum())

    most_labelled_segments = sorted(row_indices_by_segment, key=count_labels, reverse=True)
    ranked_segments = dict.fromkeys([WHOLE_TABLE_INDEX, *incident_segments, *most_labelled_segments])
    series_by_segment = {}
    remaining_row_count = MAX_SEGMENT_ROWS
    for segment_index in ranked_segments:
        if remaining_row_count <= 0:
            break
        if segment_index not in row_indices_by_segment:
            continue
        row_indices = row_indices_by_segment[segment_index]
        segment_rows = IndexedRows(rows.table.take(row_indices), rows.axes)
        series_by_segment[segment_index] = _group_into_series(segment_rows, "metric", _SERIES_COLUMNS)
        if segment_index != WHOLE_TABLE_INDEX:
            remaining_row_count -= len(row_indices)
    return series_by_segment


def list_degradations(
    rows: IndexedRows, segment_indices: Collection[int]
) -> dict[int, dict[int, list[dict[str, str]]]]:
    """Return the name and the description of each degraded metric, by segment index and window index."""
    candidates = rows.table.filter(pc.field("verdict").isin(DEGRADED_VERDICTS) | pc.field("alert").is_valid())
    indexed_rows = IndexedRows(candidates, rows.axes)
    keys = zip(indexed_rows.segment_indices.tolist(), indexed_rows.window_indices.tolist(), strict=True)
    rows_by_key = defaultdict(list)
    for key, row in zip(keys, candidates.select(DEGRADATION_COLUMNS).to_pylist(), strict=True):
        rows_by_key[key].append(row)

    degradations: dict[int, dict[int, list[dict[str, str]]]] = defaultdict(dict)
    for (segment_index, window_index), window_rows in sorted(rows_by_key.items()):
        if segment_index in segment_indices:
            degradations[segment_index][window_index] = [
                {"metric": degradation.metric, "description": degradation.description}
                for degradation in find_degradations(window_rows)
            ]
    return degradations


def build_joint_drift_series(rows: IndexedRows) -> dict[str, WindowSeries]:
    """Return the series of each joint drift method."""
    return _group_into_series(rows, "method", _JOINT_COLUMNS)


def _group_into_series(rows: IndexedRows, key_column: str, columns: Sequence[str]) -> dict[str, WindowSeries]:
    row_keys = np.array(rows.table[key_column].to_pylist())
    series_by_key = {}
    for key in np.unique(row_keys).tolist():
        series_by_key[key] = rows.filter_rows(row_keys == key).to_window_lists(columns)
    return series_by_key
