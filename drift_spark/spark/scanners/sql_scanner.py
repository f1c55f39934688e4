"""The default scanner, which reads every column with Spark SQL."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from drift_spark.core.bins import FeatureKind, IntArray
from drift_spark.core.calendar.windows import Calendar, Span
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.sql_counter import CellCounts, count_with_sql
from drift_spark.spark.labels import label_sums
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.spark.profiling import binned_sample, column_values, slice_sample, value_summaries
from drift_spark.spark.profiling.column_values import ColumnSample
from drift_spark.spark.profiling.value_summaries import ProfileRequest, SummaryScan, ValueFrequencies
from drift_spark.spark.scanners.interface import Scanner
from drift_spark.spark.sources import window_index
from drift_spark.spark.sources.expressions import naive_times
from drift_spark.spark.sources.source import Source
from drift_spark.stats.log_histogram import LogHistogram


class SqlScanner(Scanner):
    """A scanner that builds its Spark jobs from built-in SQL functions, and so needs no Python worker."""

    def count_rows(self, spans: Sequence[Span] | None = None) -> int:
        return self.source.select_rows(lambda _: [], spans).count()

    def compute_file_fingerprint(self) -> str | None:
        if not self.source.has_file_fingerprints:
            return None
        row_count, checksum = self.source.row_count_and_fingerprint
        return f"{row_count}:{checksum}"

    def build_window_index(
        self,
        calendar: Calendar,
        since: int | None = None,
        until: int | None = None,
        *,
        earlier_spans: Sequence[Span] = (),
        new_file_fingerprints: Collection[int] | None = None,
        require_timestamps: bool = True,
    ) -> window_index.WindowIndex:
        return window_index.build_window_index(
            self.source,
            calendar,
            since,
            until,
            earlier_spans=earlier_spans,
            new_file_fingerprints=new_file_fingerprints,
            require_timestamps=require_timestamps,
        )

    def find_date_partition(self, span: Span | None) -> str | None:
        return window_index.find_date_partition(self.source, span)

    def has_naive_times(self, span: Span) -> bool:
        return naive_times.has_naive_times(self.source, span)

    def count_cells(self, request: CountRequest, add_note: Callable[[str], None] | None = None) -> CellCounts:
        return count_with_sql(self.source, request)

    def compute_quantiles(
        self, names: Sequence[str], levels: Sequence[float], spans: Sequence[Span] | None, fraction: float = 1.0
    ) -> dict[str, list[float]]:
        return column_values.compute_quantiles(self.source, names, levels, spans, fraction)

    def compute_value_ranges(self, span: Span, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        requests = [(span, name) for name in names]
        return value_summaries.compute_value_ranges(self._plan_summary_scan(requests, "numeric"))

    def compute_log_histograms(self, requests: Collection[ProfileRequest]) -> dict[ProfileRequest, LogHistogram]:
        return value_summaries.compute_log_histograms(self._plan_summary_scan(requests, "numeric"))

    def find_most_frequent_values(
        self,
        requests: Collection[ProfileRequest],
        limit: int,
        excluded_hashes: Mapping[str, Collection[range | None]] | None = None,
    ) -> dict[ProfileRequest, ValueFrequencies]:
        scan = self._plan_summary_scan(requests, "categorical")
        return value_summaries.find_most_frequent_values(scan, limit, excluded_hashes or {})

    def sample_source(self, fraction: float, span: Span | None) -> Source:
        parser = self.source.timestamp_parser
        sampled_groups = []
        for schema_group in self.source.schema_groups:
            frame = schema_group.frame
            if parser and span:  # Spark does not push a filter below a sample.
                frame = frame.where(parser.build_pruning_sql(schema_group, *span))
            frame = frame.sample(fraction=fraction, seed=0)
            sampled_groups.append(schema_group.with_filtered_frame(frame))
        # The Arrow scan would read the whole files.
        return replace(self.source, schema_groups=sampled_groups, arrow_scan_spec=None)

    def read_values(
        self, names: Sequence[str], spans: Sequence[Span] | None, limit: int | None = None, *, as_json: bool = False
    ) -> dict[str, ColumnSample]:
        return column_values.read_column_values(self.source, names, spans, limit, as_json=as_json)

    def sample_binned_rows(
        self, request: CountRequest, row_counts: Sequence[int], sample_sizes: Sequence[int]
    ) -> list[IntArray]:
        return binned_sample.sample_binned_rows(self.source, request, row_counts, sample_sizes)

    def sample_slice_rows(
        self,
        request: CountRequest,
        rates: Sequence[float],
        categorical_columns: Sequence[str],
        numeric_columns: Sequence[str],
        limit: int,
    ) -> pa.Table:
        return slice_sample.sample_slice_rows(self.source, request, rates, categorical_columns, numeric_columns, limit)

    def sum_labels(
        self, label_join: LabelJoin, request: CountRequest, all_windows: bool = False
    ) -> label_sums.LabelSumsByIndex:
        return label_sums.sum_labels(label_join, request, all_windows)

    def _plan_summary_scan(self, requests: Collection[ProfileRequest], kind: FeatureKind) -> SummaryScan:
        return SummaryScan(self.source, requests, kind, arrow_names=[])
