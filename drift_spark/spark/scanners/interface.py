"""The interface through which the pipeline reduces a source's rows to counts, summaries and bounded samples.

Features that exist only in Spark SQL use the source's frames directly: CSV and JSON type inference, container keys,
text and embedding descriptors, and example rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence

import pyarrow as pa

from drift_spark.core.bins import IntArray
from drift_spark.core.calendar.windows import Calendar, Span
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.sql_counter import CellCounts
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.spark.labels.label_sums import LabelSumsByIndex
from drift_spark.spark.profiling.column_values import ColumnSample
from drift_spark.spark.profiling.value_summaries import ProfileRequest, ValueFrequencies
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sources.window_index import WindowIndex
from drift_spark.stats.log_histogram import LogHistogram


class Scanner(ABC):
    """The operations that read the rows of one source.

    Spans are ascending and half-open, in epoch seconds. None in place of them selects all rows, including those without
    a timestamp. A column that a schema group lacks, or has in an unusable type, is null in that group's rows.
    """

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def count_rows(self, spans: Sequence[Span] | None = None) -> int:
        """Return the number of rows in `spans`."""

    @abstractmethod
    def compute_file_fingerprint(self) -> str | None:
        """Return a value that changes when any file of the source does, or None if its rows do not come from files."""

    @abstractmethod
    def build_window_index(
        self,
        calendar: Calendar,
        since: int | None = None,
        until: int | None = None,
        *,
        earlier_spans: Sequence[Span] = (),
        new_file_fingerprints: Collection[int] | None = None,
        require_timestamps: bool = True,
    ) -> WindowIndex:
        """Index the rows in [since, until), and those in `earlier_spans`.

        `new_file_fingerprints` are those of new files, whose time coverage is recorded too. With `require_timestamps`,
        raise ConfigError if most timestamps are unparseable.
        """

    @abstractmethod
    def find_date_partition(self, span: Span | None) -> str | None:
        """Return a partition column that holds the date of each row in `span`, or a later date such as its arrival."""

    @abstractmethod
    def has_naive_times(self, span: Span) -> bool:
        """Return False if the timestamps in `span` are known to have UTC offsets."""

    @abstractmethod
    def count_cells(self, request: CountRequest, add_note: Callable[[str], None] | None = None) -> CellCounts:
        """Return the exact counts of `request`. The last cell counts null and NaN.

        `add_note` receives a message for the user if the configured scan cannot be used.
        """

    @abstractmethod
    def compute_quantiles(
        self, names: Sequence[str], levels: Sequence[float], spans: Sequence[Span] | None, fraction: float = 1.0
    ) -> dict[str, list[float]]:
        """Return approximate quantiles of each column's finite values, from a seeded sample of `fraction` of the rows.

        Each quantile is one of the column's values. A column without a finite value has an empty list.
        """

    @abstractmethod
    def compute_value_ranges(self, span: Span, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """Return the minimum and maximum finite value of each column in `names` that has a finite value in `span`."""

    @abstractmethod
    def compute_log_histograms(self, requests: Collection[ProfileRequest]) -> dict[ProfileRequest, LogHistogram]:
        """Return a histogram of the finite values for each request."""

    @abstractmethod
    def find_most_frequent_values(
        self,
        requests: Collection[ProfileRequest],
        limit: int,
        excluded_hashes: Mapping[str, Collection[range | None]] | None = None,
    ) -> dict[ProfileRequest, ValueFrequencies]:
        """Return the `limit` most frequent categories for each request. Null counts as a category.

        `excluded_hashes` maps a column to the hash ranges of the labels to skip, with None to skip null. Ties are
        broken by hash, with null last. Breaking them by value would reveal that a private value is among the lowest.
        """

    @abstractmethod
    def sample_source(self, fraction: float, span: Span | None) -> Source:
        """Return the source with a seeded sample of about `fraction` of its rows. Rows outside `span` may be absent."""

    @abstractmethod
    def read_values(
        self, names: Sequence[str], spans: Sequence[Span] | None, limit: int | None = None, *, as_json: bool = False
    ) -> dict[str, ColumnSample]:
        """Return the category labels of the columns `names` in up to `limit` rows. With `as_json`, read containers."""

    @abstractmethod
    def sample_binned_rows(
        self, request: CountRequest, row_counts: Sequence[int], sample_sizes: Sequence[int]
    ) -> list[IntArray]:
        """Return, for each window, the cell indices of sampled rows, with shape [row, bin spec].

        Window i has about `row_counts[i]` rows, and its sample has at most `sample_sizes[i]`. A window's sample does
        not depend on the other windows of `request`.
        """

    @abstractmethod
    def sample_slice_rows(
        self,
        request: CountRequest,
        rates: Sequence[float],
        categorical_columns: Sequence[str],
        numeric_columns: Sequence[str],
        limit: int,
    ) -> pa.Table:
        """Return up to `limit` distinct rows, sampled from each window at its entry in `rates`.

        The table has `window_index`, `hour`, `count`, the `categorical_columns` as c0, c1, ..., and for each bin spec
        the value that is bucketed as v0, v1, ... and its cell index as cell_v0, cell_v1, ... `numeric_columns` may be
        hashed to select the rows. A window's sample does not depend on the other windows of `request`.
        """

    @abstractmethod
    def sum_labels(self, label_join: LabelJoin, request: CountRequest, all_windows: bool = False) -> LabelSumsByIndex:
        """Return the label sums of each window and segment of `request`. `label_join` must be that of this source.

        `request.bin_specs` is empty or holds those of the model's scores, in which case labels are also counted by
        score cell. `all_windows` adds the total over all windows, at the window index ALL_WINDOWS.
        """
