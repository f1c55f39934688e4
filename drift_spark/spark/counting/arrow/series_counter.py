"""Counts Arrow arrays by cell with numpy, on the executors. The counts equal those of the SQL scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.bins import FloatArray, IntArray
from drift_spark.core.columns.text_format import truncate_category
from drift_spark.core.privacy.digests import compute_category_hash

_MIN_ROWS_PER_SORTED_RUN = 200
"""Per value, sorting a run costs a fifth of a binary search, but each run adds a few microseconds of overhead."""
_MAX_RUN_LENGTH = 8192
"""Sorting costs less per value in a shorter run."""


@dataclass(frozen=True)
class ArrowBucketSpec:
    """The fields of a column's `BucketSpec` that a task needs."""

    name: str
    hashed: bool
    cuts: FloatArray
    targets: IntArray
    """The cell index or segment index of each bucket that `cuts` delimit, then those of NaN and null."""

    @property
    def cell_count(self) -> int:
        """The number of cells of a feature. The last one holds the missing values."""
        return int(self.targets[-1]) + 1

    def compute_targets(self, values: pa.Array) -> IntArray:
        """Return each row's cell index or segment index."""
        missing_target = self.targets[-1]
        if not self.hashed:
            numbers = to_float_array(values)
            buckets = np.searchsorted(self.cuts, numbers, side="right")
            return np.where(np.isnan(numbers), missing_target, self.targets[buckets])

        # Dictionary encoding lets each distinct value be hashed only once.
        encoded = values.dictionary_encode()
        hashes = [compute_category_hash(str(label)) for label in to_category_labels(encoded.dictionary)]
        buckets = np.searchsorted(self.cuts, hashes, side="right")
        targets_by_code = np.append(self.targets[buckets], missing_target)
        codes = encoded.indices
        if codes.null_count:
            codes = pc.fill_null(codes.cast(pa.int32()), len(hashes))
        return np.asarray(targets_by_code.take(codes.to_numpy()))


class SeriesCounter:
    """A counter of one batch's rows by series and cell.

    A series is a (window, segment) pair. A run is up to `_MAX_RUN_LENGTH` rows that have all their series in common.
    """

    def __init__(self, series: Sequence[IntArray], series_count: int) -> None:
        """Group the rows into runs. Each array in `series` assigns one series to every row, as by a segment column."""
        self._series = series
        self._series_count = series_count
        run_ids = series[0]
        for series_indices in series[1:]:
            _, run_ids = np.unique(run_ids * series_count + series_indices, return_inverse=True)

        # Files in time order usually have each run contiguous already, and need no permutation.
        self._row_order: IntArray | None = None
        if not np.all(run_ids[:-1] <= run_ids[1:]):
            self._row_order = np.argsort(run_ids, kind="stable")
            run_ids = run_ids[self._row_order]
        run_starts = np.flatnonzero(np.diff(run_ids, prepend=-1))
        self._has_constant_series = len(run_starts) == 1
        run_starts = np.union1d(run_starts, np.arange(0, len(run_ids), _MAX_RUN_LENGTH))
        self._run_first_rows = run_starts if self._row_order is None else self._row_order[run_starts]
        self._run_bounds = [*run_starts.tolist(), len(run_ids)]

    def count_cells(self, buckets: ArrowBucketSpec, values: pa.Array) -> IntArray:
        """Return row counts of shape [series, cell]. The last cell counts null and NaN."""
        cell_count = buckets.cell_count
        counts = np.zeros((self._series_count, cell_count), dtype=np.int64)
        has_long_runs = len(self._run_first_rows) * _MIN_ROWS_PER_SORTED_RUN <= len(values)
        if not buckets.hashed and has_long_runs:
            run_counts = self._count_sorted_runs(buckets, to_float_array(values))
            for series_indices in self._series:
                np.add.at(counts, series_indices[self._run_first_rows], run_counts)
            return counts

        cell_indices = buckets.compute_targets(values)
        for series_indices in self._series:
            if self._has_constant_series:
                counts[series_indices[0]] += np.bincount(cell_indices, minlength=cell_count)
            else:
                flat_counts = np.bincount(series_indices * cell_count + cell_indices, minlength=counts.size)
                counts += flat_counts.reshape(counts.shape)
        return counts

    def _count_sorted_runs(self, buckets: ArrowBucketSpec, numbers: FloatArray) -> IntArray:
        """Return row counts of shape [run, cell].

        It sorts each run and searches it for the few cuts, instead of searching the cuts for every value.
        """
        numbers = numbers.copy() if self._row_order is None else numbers.take(self._row_order)
        run_count = len(self._run_first_rows)
        # numpy sorts NaN last, so a search for NaN finds the first missing value.
        upper_bounds = np.append(buckets.cuts, np.nan)
        cumulative_counts = np.zeros((run_count, len(upper_bounds) + 2), dtype=np.int64)
        for run_index, (start, end) in enumerate(zip(self._run_bounds, self._run_bounds[1:], strict=False)):
            run = numbers[start:end]
            run.sort()
            cumulative_counts[run_index, 1:-1] = run.searchsorted(upper_bounds)
            cumulative_counts[run_index, -1] = end - start
        bucket_counts = np.diff(cumulative_counts)
        run_counts = np.zeros((run_count, buckets.cell_count), dtype=np.int64)
        np.add.at(run_counts.T, buckets.targets[:-1], bucket_counts.T)
        return run_counts


def to_float_array(values: pa.Array) -> FloatArray:
    """Convert `values` to the doubles that Spark's cast gives, with NaN for null."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_decimal(values.type):  # Arrow's direct cast does not always round to the nearest double.
        values = values.cast(pa.string())
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def to_category_labels(values: pa.Array) -> list[str | None]:
    """Convert `values` to the labels that `build_category_sql` gives. Both format a boolean as true or false."""
    encoded_labels = values.cast(pa.large_string()).cast(pa.large_binary()).to_pylist()
    return [None if label is None else truncate_category(label.decode(errors="replace")) for label in encoded_labels]
