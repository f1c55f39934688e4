"""Counts a source's rows in each window, from Parquet footers or with one Spark job on the timestamp column."""

from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from drift_spark.core.calendar.windows import DAY, Calendar, Span, Window
from drift_spark.core.file_groups import TimeCoverage
from drift_spark.core.sql import quote_literal
from drift_spark.spark.sources.expressions.timestamp_parser import build_timestamp_parse_error
from drift_spark.spark.sources.formats.parquet_footers import FileTimeRange
from drift_spark.spark.sources.partitions import parse_partition_values
from drift_spark.spark.sources.schema_groups import (
    FILE_FINGERPRINT_COLUMN,
    SchemaGroup,
    compute_file_fingerprint,
    decode_modification_time,
)
from drift_spark.spark.sources.source import Source, build_span_filter_sql
from drift_spark.spark.sql import union_frames
from drift_spark.store.spark_arrow import dataframe_to_arrow, is_spark_connect

# Times are clamped to this range of epoch seconds, so that the calendar can represent them.
_YEAR_1800 = -5_364_662_400
_YEAR_9000 = 221_845_392_000
_UNBOUNDED_START = -(2**62)
_UNBOUNDED_END = 2**62
_OUTSIDE_TICK = -1
"""The tick of a row that is outside the requested spans."""
_FINGERPRINT_MODULUS = 16_777_213
"""A prime. Fingerprints are reduced by it, so that their sum over hundreds of billions of rows fits in a long."""

OpenSpans = Sequence[tuple[int, int | None]]
"""Ascending half-open spans. The end of the last may be None, for no limit."""


class RowSetStats(NamedTuple):
    """Statistics of some rows of one schema group. The fingerprints are None if the rows do not come from files."""

    schema_group: SchemaGroup
    row_count: int
    fingerprint_sum: int | None
    min_fingerprint: int | None
    max_fingerprint: int | None


@dataclass(frozen=True)
class WindowIndex:
    """The row count and the file fingerprints of each window of a source."""

    source: Source
    stats_by_window: dict[Window, list[RowSetStats]]
    """The windows that have rows, in ascending order."""
    null_timestamp_count: int
    """The number of rows whose timestamp is null or unparseable."""
    contents_by_fingerprint: dict[int, TimeCoverage] = field(default_factory=dict)
    """The time coverage of each new file whose fingerprint was passed to `build_window_index`."""
    windows_with_new_files: set[Window] = field(default_factory=set)
    """The windows that have rows in those files."""

    @cached_property
    def row_counts(self) -> Counter[Window]:
        row_counts = Counter[Window]()
        for window, row_sets in self.stats_by_window.items():
            row_counts[window] = sum(row_set.row_count for row_set in row_sets)
        return row_counts

    def compute_fingerprint(self, window: Window) -> str | None:
        """Return a value that changes when a file with rows in `window` does, or None without file fingerprints."""
        total = 0
        for row_set in self.stats_by_window.get(window, []):
            if row_set.fingerprint_sum is None:
                return None
            total += row_set.fingerprint_sum
        return f"{self.row_counts[window]}:{total}"

    def get_write_time_range(self, window: Window) -> tuple[float, float] | None:
        """Return the earliest and the latest modification time of the files of `window`, or None if it has none."""
        fingerprint_range = _get_fingerprint_range(self.stats_by_window.get(window, []))
        if fingerprint_range is None:
            return None
        min_fingerprint, max_fingerprint = fingerprint_range
        return decode_modification_time(min_fingerprint), decode_modification_time(max_fingerprint)

    def get_schema_groups(self, window: Window) -> list[SchemaGroup]:
        """Return the distinct schema groups that have rows in `window`."""
        row_sets = self.stats_by_window.get(window, [])
        groups_by_id = {id(row_set.schema_group): row_set.schema_group for row_set in row_sets}
        return list(groups_by_id.values())

    def prune_source(self, windows: Iterable[Window]) -> Source:
        """Return the source without the schema groups and files that have no row in `windows`.

        Otherwise Spark would open every file of a directory for its statistics, once for each batch of columns. If
        `windows` have no rows, nothing is pruned.
        """
        row_sets = []
        for window in windows:
            row_sets.extend(self.stats_by_window.get(window, []))
        listing = self.source.file_listing
        # A catalog and Spark Connect list the files again for each scan.
        has_fixed_listing = listing is not None and not is_spark_connect(listing.spark)

        schema_groups = []
        for schema_group in self.source.schema_groups:
            group_row_sets = [row_set for row_set in row_sets if row_set.schema_group is schema_group]
            fingerprint_range = _get_fingerprint_range(group_row_sets)
            if fingerprint_range and has_fixed_listing:
                low, high = fingerprint_range
                frame = schema_group.frame.where(f"{FILE_FINGERPRINT_COLUMN} BETWEEN {low} AND {high}")
                schema_groups.append(schema_group.with_filtered_frame(frame))
            elif group_row_sets:
                schema_groups.append(schema_group)
        return replace(
            self.source,
            schema_groups=schema_groups or self.source.schema_groups,
            expected_row_count=sum(row_set.row_count for row_set in row_sets),
        )


class _IndexedFile(NamedTuple):
    time_range: FileTimeRange
    schema_group: SchemaGroup
    fingerprint: int


def build_window_index(
    source: Source,
    calendar: Calendar,
    since: int | None = None,
    until: int | None = None,
    *,
    earlier_spans: Sequence[Span] = (),
    new_file_fingerprints: Collection[int] | None = None,
    require_timestamps: bool = True,
) -> WindowIndex:
    """Index the rows in [since, until), and those in the ascending `earlier_spans`.

    The time coverage of the files in `new_file_fingerprints` is recorded too. With `require_timestamps`,
    raise ConfigError if most timestamps are unparseable.
    """
    spans: OpenSpans | None = None
    if since is not None or until is not None:
        start = _UNBOUNDED_START if since is None else since
        spans = [*earlier_spans, (start, until)]
    if index := _build_index_from_footers(source, calendar, spans, new_file_fingerprints or ()):
        return index
    return _build_index_by_scan(source, calendar, spans, new_file_fingerprints, require_timestamps)


def _get_fingerprint_range(row_sets: Iterable[RowSetStats]) -> tuple[int, int] | None:
    fingerprints = []
    for row_set in row_sets:
        for fingerprint in (row_set.min_fingerprint, row_set.max_fingerprint):
            if fingerprint is not None:
                fingerprints.append(fingerprint)
    if not fingerprints:
        return None
    return min(fingerprints), max(fingerprints)


def _close_spans(spans: OpenSpans) -> list[Span]:
    return [(start, _UNBOUNDED_END if end is None else end) for start, end in spans]


def _build_index_from_footers(
    source: Source, calendar: Calendar, spans: OpenSpans | None, new_fingerprints: Collection[int]
) -> WindowIndex | None:
    """Build the index without a Spark job. Return None unless each file is within one window or outside `spans`."""
    files = _find_files_in_spans(source, spans or [(_UNBOUNDED_START, None)])
    if files is None:
        return None
    index = WindowIndex(source, {}, 0)
    for time_range, schema_group, fingerprint in sorted(files, key=lambda file: file.time_range.first):
        window = calendar.get_window_at(time_range.first)
        if time_range.last >= window.end:
            return None
        fingerprint_sum = time_range.row_count * (fingerprint % _FINGERPRINT_MODULUS)
        row_set = RowSetStats(schema_group, time_range.row_count, fingerprint_sum, fingerprint, fingerprint)
        index.stats_by_window.setdefault(window, []).append(row_set)
        if fingerprint in new_fingerprints:
            index.windows_with_new_files.add(window)
            previous_coverage = index.contents_by_fingerprint.get(fingerprint, TimeCoverage())
            file_coverage = TimeCoverage((time_range.first, time_range.last + 1))
            index.contents_by_fingerprint[fingerprint] = previous_coverage.merge_with(file_coverage)
    return index


def _find_files_in_spans(source: Source, spans: OpenSpans) -> list[_IndexedFile] | None:
    """Return the files within `spans`, or None if a file's time range is unknown or crosses the edge of a span."""
    assert source.timestamp_parser
    edges: list[int] = []
    for span in _close_spans(spans):
        edges.extend(span)
    files = []
    for schema_group in source.schema_groups:
        if schema_group.is_filtered or not schema_group.files:
            return None
        for file in schema_group.files:
            time_range = source.timestamp_parser.get_file_time_range(schema_group, file)
            if time_range is None:
                return None
            edge_count = bisect(edges, time_range.first)
            if edge_count != bisect(edges, time_range.last):
                return None
            if edge_count % 2 == 1:  # The preceding edge is the start of a span.
                files.append(_IndexedFile(time_range, schema_group, compute_file_fingerprint(file)))
    return files


def _build_index_by_scan(
    source: Source,
    calendar: Calendar,
    spans: OpenSpans | None,
    new_fingerprints: Collection[int] | None,
    require_timestamps: bool,
) -> WindowIndex:
    """Build the index with one Spark job on the timestamp column."""
    rows = _select_ticks(source, calendar, spans)
    summary = _aggregate_ticks(rows, new_fingerprints)
    summary_rows = dataframe_to_arrow(summary).sort_by("tick").to_pylist()
    tick_rows = [row for row in summary_rows if row["group_index"] is not None]
    file_rows = [row for row in summary_rows if row["group_index"] is None]

    unparsed_count = sum(row["unparsed_count"] for row in tick_rows)
    parsed_count = sum(row["row_count"] for row in tick_rows if row["tick"] is not None)
    if unparsed_count > parsed_count and require_timestamps:
        assert source.timestamp_parser
        unparsed_rows = rows.where("unparsed_text IS NOT NULL").select("group_index", "unparsed_text")
        group_index, example = unparsed_rows.take(1)[0]
        raise build_timestamp_parse_error(source.timestamp_parser, source.schema_groups[group_index], example)

    index = _build_index_from_ticks(source, calendar, tick_rows)
    for row in file_rows:
        span = None
        if row["min_tick"] is not None:
            span = (_get_tick_start(calendar, row["min_tick"]), _get_tick_start(calendar, row["max_tick"] + 1))
        index.contents_by_fingerprint[row["min_fingerprint"]] = TimeCoverage(span, row["null_timestamp_count"])
    return index


def _build_index_from_ticks(source: Source, calendar: Calendar, tick_rows: Sequence[dict[str, Any]]) -> WindowIndex:
    """Assign `tick_rows`, which come from `_aggregate_ticks` and are sorted by tick, to windows."""
    null_timestamp_count = sum(row["row_count"] for row in tick_rows if row["tick"] is None)
    index = WindowIndex(source, {}, null_timestamp_count)
    window: Window | None = None
    for row in tick_rows:
        if row["tick"] in (None, _OUTSIDE_TICK):
            continue
        tick_start = _get_tick_start(calendar, row["tick"])
        if window is None or tick_start >= window.end:
            window = calendar.get_window_at(tick_start)
        row_set = RowSetStats(
            source.schema_groups[row["group_index"]],
            row["row_count"],
            row["fingerprint_sum"],
            row["min_fingerprint"],
            row["max_fingerprint"],
        )
        index.stats_by_window.setdefault(window, []).append(row_set)
        if row.get("is_new"):
            index.windows_with_new_files.add(window)
    return index


def _get_tick_start(calendar: Calendar, tick: int) -> int:
    return tick * calendar.tick_seconds + _YEAR_1800


def _select_ticks(source: Source, calendar: Calendar, spans: OpenSpans | None) -> DataFrame:
    """Select four columns for each row of `source`.

    - `group_index`: the index of its schema group.
    - `tick`: its time in units of `calendar.tick_seconds` since 1800; null without a time, or _OUTSIDE_TICK.
    - `unparsed_text`: its timestamp as text, if that is neither blank nor parseable.
    - `fingerprint`: that of its file, or null.
    """
    parser = source.timestamp_parser
    assert parser, "a window index needs the timestamp column"
    in_spans_sql = build_span_filter_sql(_close_spans(spans)) if spans else "true"
    offset_sql = f"least(greatest(t, {_YEAR_1800}), {_YEAR_9000}) - {_YEAR_1800}"
    tick_sql = (
        f"CASE WHEN t IS NULL THEN NULL WHEN {in_spans_sql} THEN ({offset_sql}) DIV {calendar.tick_seconds} "
        f"ELSE {_OUTSIDE_TICK} END"
    )
    unparsed_sql = "IF(t IS NULL, nullif(trim(CAST(raw AS STRING)), ''), NULL)"

    frames = []
    for group_index, schema_group in enumerate(source.schema_groups):
        raw_sql = parser.get_timestamp_field(schema_group).sql
        frame = schema_group.frame
        if spans and spans[0][0] != _UNBOUNDED_START:
            frame = frame.where(f"{parser.build_span_pruning_sql(schema_group, spans)} OR {raw_sql} IS NULL")
        fingerprint_sql = "CAST(NULL AS BIGINT)"
        if FILE_FINGERPRINT_COLUMN in frame.columns:
            fingerprint_sql = FILE_FINGERPRINT_COLUMN
        seconds_sql = parser.build_epoch_seconds_sql(schema_group)
        frame = frame.selectExpr(f"{seconds_sql} AS t", f"{raw_sql} AS raw", f"{fingerprint_sql} AS fingerprint")
        frame = frame.selectExpr(
            f"{group_index} AS group_index", f"{tick_sql} AS tick", f"{unparsed_sql} AS unparsed_text", "fingerprint"
        )
        frames.append(frame)
    return union_frames(frames)


def _aggregate_ticks(rows: DataFrame, new_fingerprints: Collection[int] | None) -> DataFrame:
    """Aggregate the result of `_select_ticks` by schema group and tick, and also by file if there are new files."""
    count_aggregates = ["count(*) AS row_count", "count(unparsed_text) AS unparsed_count"]
    if new_fingerprints is None:
        aggregates = [*count_aggregates, *_build_fingerprint_aggregates("1")]
        return rows.groupBy("group_index", "tick").agg(*map(F.expr, aggregates))
    counts = rows.groupBy("group_index", "tick", "fingerprint").agg(*map(F.expr, count_aggregates))
    return _aggregate_by_tick_and_by_file(counts, new_fingerprints)


def _build_fingerprint_aggregates(row_count_sql: str) -> list[str]:
    """Return SQL for the fingerprint fields of RowSetStats. Each input row stands for `row_count_sql` source rows."""
    return [
        f"sum({row_count_sql} * (fingerprint % {_FINGERPRINT_MODULUS})) AS fingerprint_sum",
        "min(fingerprint) AS min_fingerprint",
        "max(fingerprint) AS max_fingerprint",
    ]


def _aggregate_by_tick_and_by_file(counts: DataFrame, new_fingerprints: Collection[int]) -> DataFrame:
    """Compute two grouping sets in one scan: by schema group and tick, and by new file, with a null `group_index`."""
    # Spark parses one long string much faster than many literals.
    fingerprints_literal = quote_literal(" ".join(map(str, new_fingerprints)))
    new_files = counts.sparkSession.range(1).selectExpr(f"explode(split({fingerprints_literal}, ' ')) AS text")
    new_files = new_files.selectExpr("try_cast(text AS BIGINT) AS fingerprint", "true AS is_new")

    rows = counts.join(F.broadcast(new_files), "fingerprint", "left")
    rows = rows.selectExpr("*", "explode(IF(is_new, array(false, true), array(false))) AS by_file")
    rows = rows.selectExpr(
        "IF(by_file, NULL, group_index) AS group_index",
        "IF(by_file, NULL, tick) AS tick",
        "IF(by_file, fingerprint, NULL) AS file",
        "tick AS row_tick",
        "fingerprint",
        "row_count",
        "unparsed_count",
        "is_new",
    )
    aggregates = [
        "sum(row_count) AS row_count",
        "sum(unparsed_count) AS unparsed_count",
        "any(is_new) AS is_new",
        "sum(IF(row_tick IS NULL, row_count, 0)) AS null_timestamp_count",
        f"min(nullif(row_tick, {_OUTSIDE_TICK})) AS min_tick",
        f"max(nullif(row_tick, {_OUTSIDE_TICK})) AS max_tick",
        *_build_fingerprint_aggregates("row_count"),
    ]
    return rows.groupBy("group_index", "tick", "file").agg(*map(F.expr, aggregates))


def find_date_partition(source: Source, span: Span | None) -> str | None:
    """Return a partition column that holds each row's date in some time zone, or a later date such as its arrival.

    Runs one Spark job on the rows in `span` for each candidate column.
    """
    is_valid_sql = f"bool_and(coalesce(day >= (t - {DAY // 2}) DIV {DAY}, false))"
    for name, value in parse_partition_values(source.get_sample_file_path()).items():
        column = source.find_field(name)
        if column is None or not isinstance(column.type, T.DateType | T.StringType) or value.count("-") != 2:
            continue
        rows = source.select_rows(partial(_build_partition_day_sql, name), [span or (0, _YEAR_9000)])
        if rows.selectExpr(is_valid_sql).collect()[0][0]:
            return name
    return None


def _build_partition_day_sql(name: str, schema_group: SchemaGroup) -> list[str]:
    column = schema_group.find_field(name)
    value_sql = column.sql if column else "NULL"
    return [f"unix_date(try_cast({value_sql} AS DATE)) AS day"]
