"""An in-memory `Scanner`. tests/spark/test_scanner_contract.py runs the same tests on it and on Spark."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.file_groups import TimeCoverage
from drift_spark.core.privacy.digests import compute_category_hash
from drift_spark.spark.counting.sql_counter import CellCounts
from drift_spark.spark.profiling.column_values import ColumnSample
from drift_spark.spark.scanners.interface import Scanner
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.schema_groups import compute_file_fingerprint
from drift_spark.spark.sources.window_index import RowSetStats, WindowIndex
from drift_spark.stats.log_histogram import LogHistogram
from tests.memory.files import MemoryFile, MemoryFrame, MemorySource
from tests.memory.label_sums import sum_labels
from tests.memory.rows import SelectedRows, is_in_spans, read_file_seconds


class MemoryScanner(Scanner):
    """A scanner of a MemorySource. Its quantiles are exact, and its samples are other rows than Spark's."""

    def count_rows(self, spans=None):
        return len(SelectedRows(self.source, spans))

    def compute_file_fingerprint(self):
        return str(sum(file.info.fingerprint for _, file in self._list_files()))

    def build_window_index(
        self, calendar, since=None, until=None, *, earlier_spans=(), new_file_fingerprints=None, require_timestamps=True
    ):
        start = -math.inf if since is None else since
        end = math.inf if until is None else until
        index = WindowIndex(self.source, {}, 0)
        null_timestamp_count = 0
        for schema_group, file in self._list_files():
            seconds = read_file_seconds(self.source, schema_group, file)
            null_count = int(np.isnan(seconds).sum())
            null_timestamp_count += null_count
            seconds = np.sort(seconds[is_in_spans(seconds, [*earlier_spans, (start, end)])])
            fingerprint = compute_file_fingerprint(file.info)
            row_counts = _count_by_window(calendar, seconds)
            for window, row_count in row_counts.items():
                row_set = RowSetStats(schema_group, row_count, row_count * fingerprint, fingerprint, fingerprint)
                index.stats_by_window.setdefault(window, []).append(row_set)
            if fingerprint in (new_file_fingerprints or ()):
                index.windows_with_new_files.update(row_counts)
                span = (int(seconds[0]), int(seconds[-1]) + 1) if row_counts else None
                coverage = index.contents_by_fingerprint.get(fingerprint, TimeCoverage())
                index.contents_by_fingerprint[fingerprint] = coverage.merge_with(TimeCoverage(span, null_count))
        stats_by_window = {window: index.stats_by_window[window] for window in sorted(index.stats_by_window)}
        return replace(index, stats_by_window=stats_by_window, null_timestamp_count=null_timestamp_count)

    def find_date_partition(self, span):
        """Return None: a MemorySource has no partitions."""

    def has_naive_times(self, span):
        parser = self.source.timestamp_parser
        return any(parser.get_timestamp_field(group).is_wall_clock for group in self.source.schema_groups)

    def count_cells(self, request, add_note=None):
        rows = SelectedRows(self.source, request.spans)
        window_count = len(request.windows)
        window_indices = rows.compute_window_indices(request)
        segment_arrays = rows.compute_segment_indices(request)
        cells = []
        nan_counts = np.zeros((window_count, len(request.bin_specs)), dtype=np.int64)
        for feature_index, bin_spec in enumerate(request.bin_specs):
            cell_indices = rows.compute_cell_indices(bin_spec, request.privacy)
            counts = np.zeros((window_count, len(request.segments), bin_spec.cell_count), dtype=np.int64)
            for segment_indices in segment_arrays:
                positions = (window_indices * len(request.segments) + segment_indices) * bin_spec.cell_count
                positions += cell_indices
                counts += np.bincount(positions[segment_indices >= 0], minlength=counts.size).reshape(counts.shape)
            cells.append(counts)
            if bin_spec.kind == "numeric" and counts[..., -1].any():
                is_nan = rows.find_nans(bin_spec.name)
                nan_counts[:, feature_index] = np.bincount(window_indices[is_nan], minlength=window_count)
        return CellCounts(cells, nan_counts)

    def compute_quantiles(self, names, levels, spans, fraction=1.0):
        rows = SelectedRows(self.source, spans)
        is_sampled = np.random.default_rng(0).random(len(rows)) < fraction
        quantiles = {}
        for name in names:
            numbers = rows.read_numbers(name)
            numbers = np.sort(numbers[is_sampled & np.isfinite(numbers)])
            quantiles[name] = np.quantile(numbers, levels, method="inverted_cdf").tolist() if len(numbers) else []
        return quantiles

    def compute_value_ranges(self, span, names):
        rows = self._select_window(span)
        ranges = {}
        for name in names:
            numbers = rows.read_numbers(name)
            numbers = numbers[np.isfinite(numbers)]
            if len(numbers):
                ranges[name] = (float(numbers.min()), float(numbers.max()))
        return ranges

    def compute_log_histograms(self, requests):
        return {
            (span, name): LogHistogram.from_values(rows.read_numbers(name))
            for span, name, rows in self._select_requested_rows(requests)
        }

    def find_most_frequent_values(self, requests, limit, excluded_hashes=None):
        frequencies_by_request = {}
        for span, name, rows in self._select_requested_rows(requests):
            exclusions = (excluded_hashes or {}).get(name, ())
            labels, row_counts = pc.value_counts(rows.read_labels(name)).flatten()
            frequencies = zip(labels.to_pylist(), row_counts.to_pylist(), strict=True)
            frequencies = [entry for entry in frequencies if not _is_excluded(entry[0], exclusions)]
            frequencies_by_request[span, name] = sorted(frequencies, key=_get_frequency_order)[:limit]
        return frequencies_by_request

    def sample_source(self, fraction, span):
        random = np.random.default_rng(0)
        sampled_groups = []
        for schema_group in self.source.schema_groups:
            files = []
            for file in schema_group.frame.files:
                is_sampled = random.random(len(file.table)) < fraction
                files.append(MemoryFile(file.info, file.table.filter(is_sampled)))
            sampled_groups.append(schema_group.with_filtered_frame(MemoryFrame(files)))
        return replace(self.source, schema_groups=sampled_groups)

    def read_values(self, names, spans, limit=None, *, as_json=False):
        if not names:
            return {}
        rows = SelectedRows(self.source, spans)
        times = rows.seconds[:limit].tolist()
        return {name: ColumnSample(times, rows.read_labels(name)[:limit].to_pylist()) for name in names}

    def sample_binned_rows(self, request, row_counts, sample_sizes):
        rows = SelectedRows(self.source, request.spans)
        window_indices = rows.compute_window_indices(request)
        cells = np.column_stack(
            [rows.compute_cell_indices(bin_spec, request.privacy) for bin_spec in request.bin_specs]
        )
        samples = []
        for window_index, (start, _) in enumerate(request.windows):
            shuffled_cells = np.random.default_rng(abs(start)).permutation(cells[window_indices == window_index])
            samples.append(shuffled_cells[: sample_sizes[window_index]])
        return samples

    def sample_slice_rows(self, request, rates, categorical_columns, numeric_columns, limit):
        rows = SelectedRows(self.source, request.spans)
        window_indices = rows.compute_window_indices(request)
        local_times = pd.to_datetime(rows.seconds, unit="s", utc=True).tz_convert(self.source.timestamp_parser.zone)
        columns = {"window_index": window_indices, "hour": local_times.hour.to_numpy(dtype=np.int64)}
        for index, name in enumerate(categorical_columns):
            columns[f"c{index}"] = rows.read_labels(name)
        for index, bin_spec in enumerate(request.bin_specs):
            is_numeric = bin_spec.kind == "numeric"
            name = bin_spec.name
            columns[f"v{index}"] = rows.read_numbers(name) if is_numeric else _hash_labels(rows.read_labels(name))
            columns[f"cell_v{index}"] = rows.compute_cell_indices(bin_spec, request.privacy)

        is_sampled = np.zeros(len(rows), dtype=bool)
        for window_index, (start, _) in enumerate(request.windows):
            is_in_window = window_indices == window_index
            is_sampled[is_in_window] = np.random.default_rng(start).random(is_in_window.sum()) < rates[window_index]
        groups = pa.table(columns).filter(is_sampled).group_by(list(columns), use_threads=False)
        table = groups.aggregate([([], "count_all")])
        return table.rename_columns({"count_all": "count"}).slice(0, limit)

    def sum_labels(self, label_join, request, all_windows=False):
        return sum_labels(label_join, request, all_windows)

    def _list_files(self):
        return [(group, file) for group in self.source.schema_groups for file in group.frame.files]

    def _select_window(self, span):
        return SelectedRows(self.source, None if span == ALL_TIME else [span])

    def _select_requested_rows(self, requests):
        """Yield the span, the column name and the span's rows of each request."""
        rows_by_span = {span: self._select_window(span) for span in {span for span, _ in requests}}
        for span, name in requests:
            yield span, name, rows_by_span[span]


create_scanner.register(MemorySource, MemoryScanner)


def _count_by_window(calendar, sorted_seconds):
    row_counts = {}
    start_index = 0
    while start_index < len(sorted_seconds):
        window = calendar.get_window_at(int(sorted_seconds[start_index]))
        end_index = int(sorted_seconds.searchsorted(window.end))
        row_counts[window] = end_index - start_index
        start_index = end_index
    return row_counts


def _is_excluded(label, exclusions):
    if label is None:
        return None in exclusions
    label_hash = compute_category_hash(label)
    return any(label_hash in hashes for hashes in exclusions if hashes)


def _get_frequency_order(frequency):
    label, row_count = frequency
    return -row_count, math.inf if label is None else compute_category_hash(label)


def _hash_labels(labels):
    """Return the hash of each of `labels` as a double, with NaN for null."""
    encoded = labels.dictionary_encode()
    hashes = pa.array([float(compute_category_hash(label)) for label in encoded.dictionary.to_pylist()], pa.float64())
    return hashes.take(encoded.indices).to_numpy(zero_copy_only=False)
