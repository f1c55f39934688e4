"""Opens one snapshot of a user's table or files, so that every scan of a run reads the same rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from drift_spark.config.model import SourceConfig, format_suggestion
from drift_spark.config.secrets import redact_secrets
from drift_spark.core.bins import TypeCategory
from drift_spark.core.calendar.windows import Span
from drift_spark.core.columns.text_format import TextFormat, merge_text_formats
from drift_spark.core.errors import ConfigError, DriftError, SourceAbsentError
from drift_spark.core.file_groups import FileInfo
from drift_spark.spark.counting.arrow.scan_spec import ArrowScanSpec
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.sources.expressions.row_filter import filter_frame, filter_schema_groups
from drift_spark.spark.sources.expressions.timestamp_parser import DATE_LIKE_PATTERN, TimestampParser
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.formats.columnar_files import read_columnar_schema_groups
from drift_spark.spark.sources.formats.text_files import read_text_schema_groups
from drift_spark.spark.sources.schema_groups import (
    FILE_FINGERPRINT_COLUMN,
    SchemaGroup,
    SourceField,
    add_file_fingerprint,
    is_row_index,
)
from drift_spark.spark.sources.tables import TableSnapshot, is_delta_table, open_table
from drift_spark.spark.sql import build_span_lookup_sql, prevent_pushdown, union_frames

FRAME_LOCATION = "the DataFrame"
_DATA_VALUE_PATTERN = re.compile(rf"{DATE_LIKE_PATTERN.pattern}|[-+]?[\d.,]{{5,}}|.*@.*")
"""A date, a long number or an email address, which is unlikely to be a column name."""
_MAX_LISTED_COLUMNS = 12


@dataclass(frozen=True)
class Source:
    """The rows of a table, of files or of a DataFrame, as one SchemaGroup for each distinct schema."""

    schema_groups: Sequence[SchemaGroup]
    location: str
    """The path or the table name, without credentials."""
    timestamp_parser: TimestampParser | None = None
    snapshot: TableSnapshot = TableSnapshot()  # noqa: RUF009 - it is a tuple
    file_listing: FileListing | None = None
    """The listing of a file source. `schema_groups` may cover only some of its files."""
    notes: Sequence[str] = ()
    """Messages for the user about how the source was read. They contain no data values."""
    cached_frames: Sequence[DataFrame] = ()
    reapply_filter: Callable[[TimestampParser], Sequence[SchemaGroup]] | None = None
    """A function that applies `where` again with a parser, since the condition may depend on `timestamp_format`."""
    arrow_scan_spec: ArrowScanSpec | None = None
    """The settings of `scan: arrow`. That scan reads the files directly, so it ignores any filter on the frames."""
    expected_row_count: int | None = None
    """The number of rows that scans will read, if known. It affects only their speed."""

    @property
    def version(self) -> int | None:
        return self.snapshot.version

    @property
    def time_travel(self) -> bool:
        return self.snapshot.time_travel

    @property
    def text_format(self) -> TextFormat | None:
        """The merged text format of the schema groups, or None unless they are CSV or JSON."""
        return merge_text_formats(group.text_format for group in self.schema_groups if group.text_format)

    def get_sample_file_path(self) -> str:
        """Return the path of one of the source's files, or "" if it has none."""
        if self.file_listing:
            return self.file_listing.files[-1].path
        input_files = self.schema_groups[0].frame.inputFiles()
        return input_files[0] if input_files else ""

    @property
    def fields(self) -> list[SourceField]:
        """The fields of all schema groups, each from the last group in which its type is not "empty".

        A saved row index is omitted, unless it holds timestamps.
        """
        fields_by_name: dict[str, SourceField] = {}
        for schema_group in self.schema_groups:
            earlier_names = {name.lower(): name for name in fields_by_name}
            for field in schema_group.all_fields:
                if is_row_index(field.name) and field.type_category != "time":
                    continue
                name = field.name
                if name not in fields_by_name:  # An earlier group may have the column in another letter case.
                    name = earlier_names.get(name.lower(), name)
                if name not in fields_by_name or field.type_category != "empty":
                    fields_by_name[name] = field
        return list(fields_by_name.values())

    def find_field(self, name: str) -> SourceField | None:
        """Return the field `name` from the first schema group that has it, preferring a type other than "empty"."""
        matches = []
        for schema_group in self.schema_groups:
            if field := schema_group.find_field(name):
                matches.append(field)
        for match in matches:
            if match.type_category != "empty":
                return match
        return matches[0] if matches else None

    def get_type_category(self, name: str) -> TypeCategory:
        """Return the type category of the field `name`, or "empty" if there is no such field."""
        field = self.find_field(name)
        return field.type_category if field else "empty"

    def describe_invalid_columns(self, key: str, names: Iterable[str]) -> list[str]:
        """Return an error message for each of `names` that is unreadable or missing. `key` is their config key."""
        problems = []
        missing_names = []
        for name in dict.fromkeys(names):
            field = self.find_field(name)
            if field is None:
                missing_names.append(name)
            elif field.error_message:
                problems.append(f"{key}: {field.error_message}")
        for name in missing_names:
            problems.append(f"{key}: {self.location} has no column {name!r}{self._format_column_hint(name)}")
        return problems

    def with_timestamp_parser(self, parser: TimestampParser) -> "Source":
        """Return a copy whose rows get their times from `parser`. Raise ConfigError if its column is invalid."""
        if problems := self.describe_invalid_columns("timestamp", [parser.column]):
            raise ConfigError(*problems)
        schema_groups = self.schema_groups
        if self.reapply_filter and parser.pattern:
            schema_groups = self.reapply_filter(parser)
        return replace(self, schema_groups=schema_groups, timestamp_parser=parser)

    def select_rows(
        self, columns: Callable[[SchemaGroup], Sequence[str]], spans: Sequence[Span] | None = None
    ) -> DataFrame:
        """Select `t`, the row's time in epoch seconds, and the SQL that `columns` returns for each schema group.

        With `spans`, which are ascending and half-open, keep only the rows within them. Without `spans`, or without a
        timestamp parser, keep every row; `t` is then 0 for a row that has no time.
        """
        parser = self.timestamp_parser
        if spans is None or parser is None:
            return self._select_all_rows(columns)
        spans = _merge_adjacent_spans(spans)
        frames = []
        for schema_group in self.schema_groups:
            frame = schema_group.frame.where(parser.build_span_pruning_sql(schema_group, spans))
            seconds_sql = parser.build_epoch_seconds_sql(schema_group)
            if parser.get_timestamp_field(schema_group).type_category in ("text", "untyped"):
                seconds_sql = prevent_pushdown(seconds_sql)  # Spark would parse the text again for each comparison.
            frame = frame.selectExpr(f"{seconds_sql} AS t", "*")
            frame = frame.where(build_span_filter_sql(spans))
            frames.append(frame.selectExpr("t", *columns(schema_group)))
        return union_frames(frames)

    @property
    def has_file_fingerprints(self) -> bool:
        return all(FILE_FINGERPRINT_COLUMN in group.frame.columns for group in self.schema_groups)

    @cached_property
    def row_count_and_fingerprint(self) -> tuple[int, int | None]:
        """The row count, and a checksum that changes when the files do. One Spark job, which reads no column."""
        fingerprint_sql = FILE_FINGERPRINT_COLUMN if self.has_file_fingerprints else "0"
        rows = union_frames([group.frame.selectExpr(f"{fingerprint_sql} AS stamp") for group in self.schema_groups])
        row_count, checksum = rows.selectExpr("count(1)", "sum(hash(stamp))").collect()[0]
        return row_count, checksum

    def close(self) -> None:
        """Unpersist the cached frames."""
        for frame in self.cached_frames:
            frame.unpersist()

    def _select_all_rows(self, columns: Callable[[SchemaGroup], Sequence[str]]) -> DataFrame:
        parser = self.timestamp_parser
        frames = []
        for schema_group in self.schema_groups:
            seconds_sql = parser.build_epoch_seconds_sql(schema_group) if parser else "NULL"
            frames.append(schema_group.frame.selectExpr(f"coalesce({seconds_sql}, 0L) AS t", *columns(schema_group)))
        return union_frames(frames)

    def _format_column_hint(self, missing_name: str) -> str:
        """Return the end of the error message for `missing_name`: a similar name, or the available columns."""
        column_names = [field.name for field in self.fields]
        if self.text_format and any(map(_DATA_VALUE_PATTERN.fullmatch, column_names)):
            # The names may be personal data, so they must not be shown.
            return "; its first line looks like data. Add a header line"
        if suggestion := format_suggestion(missing_name, column_names):
            return suggestion
        listed_names = ", ".join(map(repr, column_names[:_MAX_LISTED_COLUMNS]))
        ellipsis = ", ..." if len(column_names) > _MAX_LISTED_COLUMNS else ""
        return f"; it has {listed_names}{ellipsis}"


def create_frame_source(frame: DataFrame, where: str | None = None) -> Source:
    """Wrap the rows of `frame` that match the SQL condition `where`."""
    schema_group = SchemaGroup.from_frame(filter_frame(frame, where))
    return Source([schema_group], FRAME_LOCATION)


def open_source(spark: SparkSession, config: SourceConfig, baseline_format: TextFormat | None = None) -> Source:
    """Open a table or files. The caller must close the result.

    `baseline_format` is the `text_format` of the baseline's reference rows. It applies only to files.
    """
    resolved = resolve_source(spark, config)
    if isinstance(resolved, Source):
        return resolved
    return open_files(resolved, resolved.files, baseline_format)


def resolve_source(spark: SparkSession, config: SourceConfig) -> Source | FileListing:
    """Open a table, or list the files at a path without opening any."""
    with _translate_read_errors(config) as location:
        if not (config.table or is_delta_table(spark, config)):
            return FileListing(spark, config)
        frame, snapshot = open_table(spark, config)
        frame = filter_frame(add_file_fingerprint(frame), config.where)
        return Source([SchemaGroup.from_frame(frame)], location, snapshot=snapshot)


def open_files(listing: FileListing, files: Sequence[FileInfo], baseline_format: TextFormat | None) -> Source:
    """Open `files`, a subset of `listing`. The caller must close the result.

    If they have no content, open the listing's last file that has any, so that the source has columns.
    """
    with _translate_read_errors(listing.config) as location:
        schema_groups, notes, should_cache = _read_schema_groups(listing, files, baseline_format)
        for fallback_file in reversed(listing.files):
            if schema_groups:
                break
            schema_groups, notes, should_cache = _read_schema_groups(listing, [fallback_file], baseline_format)
        if not schema_groups:
            raise SourceAbsentError(f"The files in {location} are empty")

        cached_frames = []
        if should_cache:  # Each scan, and each batch of columns, would parse the text again.
            with suppress(PySparkException, Py4JError):  # Some platforms do not allow caching.
                cached_frames = [schema_group.frame.persist() for schema_group in schema_groups]
        source = Source(schema_groups, location, file_listing=listing, notes=notes, cached_frames=cached_frames)

        where = listing.config.where
        if not where:
            return source
        try:
            reapply_filter = partial(filter_schema_groups, schema_groups, where) if source.text_format else None
            filtered_groups = filter_schema_groups(schema_groups, where)
            return replace(source, schema_groups=filtered_groups, reapply_filter=reapply_filter)
        except Exception:
            source.close()
            raise


def _read_schema_groups(
    listing: FileListing, files: Sequence[FileInfo], baseline_format: TextFormat | None
) -> tuple[list[SchemaGroup], list[str], bool]:
    """Return the schema groups of `files`, notes for the user, and whether the frames should be cached."""
    if listing.format in ("csv", "json"):
        return read_text_schema_groups(listing, files, baseline_format)
    return read_columnar_schema_groups(listing, files), [], False


@contextmanager
def _translate_read_errors(config: SourceConfig) -> Iterator[str]:
    """Convert Spark's errors to a DriftError that names the source. Yield its location, without credentials."""
    location = redact_secrets(str(config.path or config.table))
    try:
        yield location
    except (PySparkException, Py4JError) as error:
        if "PATH_NOT_FOUND" in str(error) or "TABLE_OR_VIEW_NOT_FOUND" in str(error):
            raise SourceAbsentError(f"{location} does not exist") from None
        message = format_exception_message(error)
        message_with_values = format_exception_message(error, with_values=True)
        example = None if message_with_values == message else message_with_values
        raise DriftError(f"{location} cannot be read: {message}", example=example) from None


def _merge_adjacent_spans(spans: Sequence[Span]) -> list[Span]:
    merged = [spans[0]]
    for start, end in spans[1:]:
        previous_start, previous_end = merged[-1]
        if start == previous_end:
            merged[-1] = (previous_start, end)
        else:
            merged.append((start, end))
    return merged


def build_span_filter_sql(spans: Sequence[Span]) -> str:
    """Return SQL for whether `t` is in one of `spans`, which are ascending and half-open."""
    conditions = [f"(t >= {start} AND t < {end})" for start, end in spans]
    return build_span_lookup_sql("t", spans, conditions)
