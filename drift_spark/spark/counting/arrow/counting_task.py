"""Counts the row groups of one Arrow scan task, on an executor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.bins import IntArray
from drift_spark.spark.counting.arrow.row_group_reader import RowGroup
from drift_spark.spark.counting.arrow.series_counter import ArrowBucketSpec, SeriesCounter


@dataclass(frozen=True)
class CountingTask:
    """The features and segments that each task counts."""

    window_count: int
    segment_count: int
    features: Sequence[ArrowBucketSpec]
    segment_columns: Sequence[ArrowBucketSpec]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The count arrays' shapes: [window, segment, cell] for each feature, then [window, feature] for NaNs."""
        cell_shapes = [(self.window_count, self.segment_count, feature.cell_count) for feature in self.features]
        return [*cell_shapes, (self.window_count, len(self.features))]

    def count_row_groups(self, row_groups: Iterator[RowGroup]) -> Iterator[pa.RecordBatch]:
        """Yield one batch of the nonzero counts. `position` indexes the flattened, concatenated arrays of `shapes`."""
        totals = [np.zeros(shape, dtype=np.int64) for shape in self.shapes]
        *cell_totals, nan_totals = totals
        for row_group in row_groups:
            self._add_row_group(row_group, cell_totals, nan_totals)
        flat_totals = np.concatenate([array.ravel() for array in totals])
        positions = np.flatnonzero(flat_totals)
        yield pa.record_batch({"position": positions, "rows": flat_totals[positions]})

    def _add_row_group(self, row_group: RowGroup, cell_totals: Sequence[IntArray], nan_totals: IntArray) -> None:
        """Add the counts of `row_group` to `cell_totals` and `nan_totals`, in place."""
        window_indices = row_group.window_indices
        is_included = window_indices >= 0
        # Only the windows that this row group spans get series. One extra series collects the excluded rows.
        first_window = int(window_indices[is_included].min())
        end_window = int(window_indices.max()) + 1
        spanned_window_count = end_window - first_window
        excluded_series = spanned_window_count * self.segment_count

        whole_table_series = np.where(
            is_included, (window_indices - first_window) * self.segment_count, excluded_series
        )
        series = [whole_table_series]
        segment_arrays = row_group.read_columns([column.name for column in self.segment_columns])
        for column, values in zip(self.segment_columns, segment_arrays, strict=True):
            segment_indices = column.compute_targets(values)
            has_segment = is_included & (segment_indices >= 0)
            series.append(np.where(has_segment, whole_table_series + segment_indices, excluded_series))
        counter = SeriesCounter(series, excluded_series + 1)

        feature_arrays = row_group.read_columns([feature.name for feature in self.features])
        for feature_index, (feature, values) in enumerate(zip(self.features, feature_arrays, strict=True)):
            series_counts = counter.count_cells(feature, values)[:excluded_series]
            counts = series_counts.reshape(spanned_window_count, self.segment_count, -1)
            cell_totals[feature_index][first_window:end_window] += counts

            may_have_nan = pa.types.is_floating(values.type) and counts[:, 0, -1].any()
            if not may_have_nan:
                continue
            is_nan = pc.is_nan(values)
            if pc.any(is_nan).as_py():
                is_nan = is_nan.fill_null(False).to_numpy(zero_copy_only=False)
                nan_window_indices = window_indices[is_included & is_nan]
                nan_totals[:, feature_index] += np.bincount(nan_window_indices, minlength=self.window_count)
