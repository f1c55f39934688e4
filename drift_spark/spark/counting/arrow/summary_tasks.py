"""Summarizes the row groups of one Arrow scan task, for `profiling.value_summaries`.

Each function takes the column `names` and a mask `is_requested` of shape [window, name]. A request id is a flat index
into that mask, and is emitted in the column `question`.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.bins import BoolArray
from drift_spark.spark.counting.arrow.row_group_reader import RowGroup
from drift_spark.spark.counting.arrow.series_counter import to_category_labels, to_float_array
from drift_spark.stats.log_histogram import LogHistogram

SummaryTask = Callable[[Sequence[str], BoolArray, Iterator[RowGroup]], Iterator[pa.RecordBatch]]


def emit_log_histograms(
    names: Sequence[str], is_requested: BoolArray, row_groups: Iterator[RowGroup]
) -> Iterator[pa.RecordBatch]:
    """Yield each request's histogram, merged over `row_groups`, with one row per bucket."""
    histograms: dict[int, LogHistogram] = {}
    for request_id, values in _read_requested_values(names, is_requested, row_groups):
        histogram = LogHistogram.from_values(to_float_array(values))
        if not len(histogram.row_counts):
            continue
        if request_id in histograms:
            histogram = histograms[request_id].merge_with(histogram)
        histograms[request_id] = histogram
    for request_id, histogram in histograms.items():
        request_ids = np.full(len(histogram.row_counts), request_id)
        yield pa.record_batch([request_ids, *histogram], ["question", *LogHistogram._fields])


def emit_value_ranges(
    names: Sequence[str], is_requested: BoolArray, row_groups: Iterator[RowGroup]
) -> Iterator[pa.RecordBatch]:
    """Yield the minimum and maximum finite value for each request and row group that has one."""
    ranges = []
    for request_id, values in _read_requested_values(names, is_requested, row_groups):
        numbers = to_float_array(values)
        finite_numbers = numbers[np.isfinite(numbers)]
        if len(finite_numbers):
            ranges.append({"question": request_id, "lowest": finite_numbers.min(), "highest": finite_numbers.max()})
    if ranges:
        yield pa.RecordBatch.from_pylist(ranges)


def emit_value_frequencies(
    names: Sequence[str], is_requested: BoolArray, row_groups: Iterator[RowGroup]
) -> Iterator[pa.RecordBatch]:
    """Yield the row count of each category, including null, for each request and row group."""
    for request_id, values in _read_requested_values(names, is_requested, row_groups):
        distinct_values, row_counts = pc.value_counts(values).flatten()
        labels = pa.array(to_category_labels(distinct_values), pa.string())
        request_ids = np.full(len(row_counts), request_id)
        yield pa.record_batch({"question": request_ids, "value": labels, "rows": row_counts})


def _read_requested_values(
    names: Sequence[str], is_requested: BoolArray, row_groups: Iterator[RowGroup]
) -> Iterator[tuple[int, pa.Array]]:
    """Yield (request id, values) for each row group and each request that has rows in it."""
    window_count = len(is_requested)
    for row_group in row_groups:
        # The shift by 1 counts excluded rows (index -1) in bin 0, which is then dropped.
        window_row_counts = np.bincount(row_group.window_indices + 1, minlength=window_count + 1)[1:]
        should_read = is_requested & (window_row_counts > 0)[:, None]
        name_indices = np.flatnonzero(should_read.any(axis=0)).tolist()
        arrays = row_group.read_columns([names[name_index] for name_index in name_indices])
        for name_index, values in zip(name_indices, arrays, strict=True):
            for window_index in np.flatnonzero(should_read[:, name_index]).tolist():
                request_id = window_index * len(names) + name_index
                if window_row_counts[window_index] == len(values):
                    yield request_id, values
                else:
                    yield request_id, values.filter(row_group.window_indices == window_index)
