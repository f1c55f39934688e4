"""The report's three axes (windows, segments and features), and the index of each table row on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from drift_spark.core.bins import FloatArray, IntArray
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.findings import RESULT_STATUSES
from drift_spark.views.report.data import ReportData

MAX_FILLED_WINDOWS = 1500
"""Windows that were never scored are drawn as gaps, unless the axis would then be longer than this."""
OK_STATUS_CODE = RESULT_STATUSES.index("ok")
DRIFT_STATUS_CODE = RESULT_STATUSES.index("drift")
WHOLE_TABLE_INDEX = 0
"""The index of the whole table on the segment axis."""
_SEGMENT_COLUMNS = ["segment_key", "segment_value"]


@dataclass(frozen=True)
class ReportAxes:
    """The windows, segments and features of a report. The payload refers to each by its index here."""

    window_starts: IntArray
    """Epoch seconds, ascending."""
    segments: list[Segment]
    """The whole table, followed by the segments sorted by key and value, with the null value last."""
    features: list[str]

    @classmethod
    def from_report_data(cls, data: ReportData) -> "ReportAxes":
        features = sorted(data.results["feature"].unique().to_pylist())
        return cls(_collect_window_starts(data), _collect_segments(data), features)

    def format_window_labels(self, calendar: Calendar) -> list[str]:
        """Return a unique label for each window, by which URLs identify it.

        The hour that repeats at the end of daylight saving time gets its UTC offset appended.
        """
        label_by_start = {start: calendar.format_instant(start) for start in self.window_starts.tolist()}
        label_counts = Counter(label_by_start.values())
        labels = []
        for start, label in label_by_start.items():
            if label_counts[label] == 1:
                labels.append(label)
            else:
                labels.append(f"{label} {calendar.to_local_datetime(start):%z}")
        return labels

    def find_window_index(self, start: int) -> int | None:
        """Return the index of the window that begins at `start`, or None if it is not on the axis."""
        return self._window_index_by_start.get(start)

    @cached_property
    def _window_index_by_start(self) -> dict[int, int]:
        return {start: index for index, start in enumerate(self.window_starts.tolist())}


@dataclass(frozen=True)
class IndexedRows:
    """A table's rows, with their indices on the axes. Each property is an array of shape [row]."""

    table: pa.Table
    axes: ReportAxes

    @cached_property
    def window_indices(self) -> IntArray:
        row_starts = self.get_float_column("window_start")
        indices = np.searchsorted(self.axes.window_starts, row_starts)
        return np.asarray(indices, dtype=np.int64)

    @cached_property
    def segment_indices(self) -> IntArray:
        axis_keys = pa.array([segment.key for segment in self.axes.segments], pa.string())
        axis_values = pa.array([segment.value for segment in self.axes.segments], pa.string())
        axis_codes = _encode_segments(axis_keys, axis_values)
        row_codes = _encode_segments(self.table["segment_key"], self.table["segment_value"])
        return find_value_indices(row_codes, axis_codes.to_pylist())

    @cached_property
    def feature_indices(self) -> IntArray:
        return find_value_indices(self.table["feature"], self.axes.features)

    @cached_property
    def status_codes(self) -> IntArray:
        """The index of each row's status in `RESULT_STATUSES`."""
        return find_value_indices(self.table["status"], RESULT_STATUSES)

    @cached_property
    def series_indices(self) -> IntArray:
        """The index of each row's series. A series is one feature in one segment."""
        return self.segment_indices * len(self.axes.features) + self.feature_indices

    def get_float_column(self, name: str) -> FloatArray:
        return column_to_floats(self.table[name])

    def filter_rows(self, mask: NDArray[np.bool_]) -> "IndexedRows":
        return IndexedRows(self.table.filter(mask), self.axes)

    def pivot_by_window(self, values: FloatArray | IntArray, group_indices: IntArray, group_count: int) -> FloatArray:
        """Pivot `values` to a matrix of shape [group, window], with NaN where there is no row.

        `values` and `group_indices` have shape [row].
        """
        matrix = np.full((group_count, len(self.axes.window_starts)), np.nan)
        matrix[group_indices, self.window_indices] = values
        return matrix

    def to_window_lists(self, columns: Sequence[str]) -> dict[str, list[Any]]:
        """Return each of `columns` as a list indexed by window, with None where there is no row.

        The table must have at most one row per window. Floats are rounded to six significant digits.
        """
        row_index_by_window = np.full(len(self.axes.window_starts), -1)
        row_index_by_window[self.window_indices] = np.arange(len(self.window_indices))
        nullable_row_indices = pa.array(row_index_by_window, mask=row_index_by_window < 0)
        rows = self.table.select(columns).take(nullable_row_indices)
        window_lists = {}
        for name, values in rows.to_pydict().items():
            window_lists[name] = [_round_to_six_digits(value) for value in values]
        return window_lists


def column_to_floats(column: pa.ChunkedArray | pa.Array) -> FloatArray:
    """Convert `column` to a float array, with NaN for null."""
    float_column = column.cast(pa.float64(), safe=False)
    return np.asarray(float_column.to_numpy(zero_copy_only=False), dtype=float)


def find_value_indices(column: pa.ChunkedArray, values: Sequence[str]) -> IntArray:
    """Return the index in `values` of each element of `column`. `values` must contain every element."""
    indices = pc.index_in(column, value_set=pa.array(values, pa.string()))
    return np.asarray(indices.to_numpy(zero_copy_only=False), dtype=np.int64)


def group_indices_by_key(keys: IntArray) -> dict[int, IntArray]:
    """Map each distinct value of `keys` to the ascending indices at which it occurs."""
    order = np.argsort(keys, kind="stable")
    distinct_keys, group_offsets = np.unique(keys[order], return_index=True)
    groups = np.split(order, group_offsets)[1:]
    return dict(zip(distinct_keys.tolist(), groups, strict=True))


def _encode_segments(keys: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join each key and value into one non-null string, for use as a lookup key."""
    return pc.binary_join_element_wise(keys, values, "\0", null_handling="replace", null_replacement="\0")


def _round_to_six_digits(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _collect_segments(data: ReportData) -> list[Segment]:
    segments = set()
    for table in (data.results, data.performance, data.alerts):
        for row in table.group_by(_SEGMENT_COLUMNS).aggregate([]).to_pylist():
            segments.add(Segment(row["segment_key"], row["segment_value"]))
    segments.discard(WHOLE_TABLE)
    sorted_segments = sorted(segments, key=lambda segment: (segment.key, segment.value is None, segment.value))
    return [WHOLE_TABLE, *sorted_segments]


def _collect_window_starts(data: ReportData) -> IntArray:
    starts_by_table = [table["window_start"].unique() for table in (data.results, data.performance, data.joint_drift)]
    all_starts = pa.concat_arrays(starts_by_table).to_pylist()
    scored_starts = np.unique(all_starts).astype(np.int64)

    # An alert on a stale source belongs to a window after the last scored one.
    alert_starts = np.array(data.alerts["window_start"].unique().to_pylist(), dtype=np.int64)
    if len(scored_starts):
        alert_starts = alert_starts[alert_starts > scored_starts[-1]]
    starts = np.union1d(scored_starts, alert_starts)

    if not len(starts):
        return starts
    span_in_windows = (starts[-1] - starts[0]) / data.calendar.width
    if span_in_windows >= MAX_FILLED_WINDOWS:
        return starts
    spanned_windows = data.calendar.get_overlapping_windows(int(starts[0]), int(starts[-1]) + 1)
    return np.union1d(starts, [window.start for window in spanned_windows])
