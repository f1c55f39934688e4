"""The rows of a MemorySource in some spans, as arrays."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from drift_spark.spark.counting.arrow.task_distribution import to_arrow_bucket_spec
from drift_spark.spark.counting.bucketize import build_feature_buckets, build_segment_buckets


class SelectedRows:
    """The rows of `source` in `spans`, or all rows if `spans` is None. Every array has one element for each row."""

    def __init__(self, source, spans):
        self._selections = []
        """(schema group, file, row indices) for each file that has a selected row."""
        seconds_by_file = [np.empty(0)]
        has_filter = spans is not None and source.timestamp_parser
        edges = np.ravel(spans)
        for schema_group in source.schema_groups:
            for file in schema_group.frame.files:
                seconds = read_file_seconds(source, schema_group, file)
                row_indices = _select_in_spans(seconds, edges) if has_filter else np.arange(len(seconds))
                if len(row_indices):
                    self._selections.append((schema_group, file, row_indices))
                    seconds_by_file.append(seconds[row_indices])
        self.seconds = np.nan_to_num(np.concatenate(seconds_by_file)).astype(np.int64)
        """Epoch seconds, and 0 for a row without a timestamp."""

    def __len__(self):
        return len(self.seconds)

    def read_numbers(self, name):
        """Return the column `name` as doubles, with NaN for null."""
        arrays = [np.empty(0)]
        for schema_group, file, row_indices in self._selections:
            field = schema_group.find_field(name or "")
            if field and field.type_category == "number":
                arrays.append(file.read_numbers(field.path[0])[row_indices])
            else:
                arrays.append(np.full(len(row_indices), np.nan))
        return np.concatenate(arrays)

    def read_finite_numbers(self, name):
        """Return the column `name` as doubles, with NaN for null and for the infinities."""
        numbers = self.read_numbers(name)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def read_labels(self, name):
        """Return the column `name` as an Arrow array of category labels."""
        arrays = [pa.nulls(0, pa.string())]
        for schema_group, file, row_indices in self._selections:
            field = schema_group.find_field(name or "")
            if field and field.type_category in ("number", "text", "boolean"):
                labels = file.read_labels(field.path[0])
                arrays.append(labels if len(row_indices) == len(labels) else labels.take(row_indices))
            else:
                arrays.append(pa.nulls(len(row_indices), pa.string()))
        return pa.concat_arrays(arrays)

    def read_order_keys(self, name):
        """Return the time or number column `name` as doubles, with NaN for null."""
        arrays = [np.empty(0)]
        for schema_group, file, row_indices in self._selections:
            field = schema_group.find_field(name)
            if field.type_category == "time":
                arrays.append(file.read_seconds(field.path[0], "UTC")[row_indices])
            else:
                arrays.append(file.read_numbers(field.path[0])[row_indices])
        return np.concatenate(arrays)

    def find_nans(self, name):
        """Return a mask of the rows in which the column `name` is NaN, as opposed to null."""
        masks = [np.empty(0, dtype=bool)]
        for schema_group, file, row_indices in self._selections:
            mask = np.zeros(len(row_indices), dtype=bool)
            field = schema_group.find_field(name)
            if field and field.type_category == "number":
                mask = np.isnan(file.read_numbers(field.path[0])[row_indices])
            if mask.any():
                mask &= file.table[field.path[0]].is_valid().to_numpy()[row_indices]
            masks.append(mask)
        return np.concatenate(masks)

    def compute_window_indices(self, request):
        later_starts = [start for start, _ in request.windows[1:]]
        return np.searchsorted(later_starts, self.seconds, side="right")

    def compute_cell_indices(self, bin_spec, privacy):
        return self._compute_targets(*_prepare_feature_buckets(bin_spec, privacy))

    def compute_segment_indices(self, request):
        """Return an array of segment indices for the whole table and for each segment column. -1 means no segment."""
        arrays = [np.zeros(len(self), dtype=np.int64)]
        for column in request.segment_columns:
            buckets = build_segment_buckets(column, request)
            arrays.append(self._compute_targets(buckets, to_arrow_bucket_spec(buckets)))
        return arrays

    def _compute_targets(self, buckets, arrow_spec):
        values = self.read_labels(buckets.name) if buckets.hashed else pa.array(self.read_numbers(buckets.name))
        return arrow_spec.compute_targets(values)


@lru_cache(maxsize=200)
def _prepare_feature_buckets(bin_spec, privacy):
    buckets = build_feature_buckets(bin_spec, privacy)
    return buckets, to_arrow_bucket_spec(buckets)


def read_file_seconds(source, schema_group, file):
    """Return the time of each row of `file` in epoch seconds, with NaN for a row without one."""
    parser = source.timestamp_parser
    if parser is None:
        return np.full(len(file.table), np.nan)
    field = parser.get_timestamp_field(schema_group)
    return file.read_seconds(field.path[0], parser.zone)


def is_in_spans(seconds, spans):
    """Return a mask of the `seconds` that are in one of the ascending, half-open `spans`. NaN is in none."""
    edge_counts = np.searchsorted(np.ravel(spans), seconds, side="right")
    return (edge_counts & 1).astype(bool)


def _select_in_spans(seconds, edges):
    """Return the indices of the `seconds` in the spans with these `edges`, by binary search if they are ascending."""
    is_ascending = (seconds[:-1] <= seconds[1:]).all()
    if not is_ascending:
        return np.flatnonzero(is_in_spans(seconds, edges))
    bounds = seconds.searchsorted(edges).reshape(-1, 2).tolist()
    ranges = [np.arange(start, end) for start, end in bounds if start < end]
    return np.concatenate(ranges) if ranges else np.arange(0)
