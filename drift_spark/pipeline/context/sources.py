"""A monitor's source, reference and labels. Each is opened lazily and then stays at one snapshot."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from types import TracebackType
from typing import Literal

from pyspark.sql import DataFrame, SparkSession

from drift_spark.config.model import Config, SourceConfig
from drift_spark.core.calendar.clock_changes import is_at_clock_change
from drift_spark.core.calendar.windows import DAY, Window
from drift_spark.core.columns.descriptors import FittedDescriptors
from drift_spark.core.columns.text_format import TextFormat
from drift_spark.core.errors import ConfigError, DriftError, SourceAbsentError
from drift_spark.core.file_groups import DirectoryChanges, FileGroup, FileInfo
from drift_spark.pipeline.context import baseline_settings, column_definitions
from drift_spark.pipeline.context.failure_attribution import attribute_to_expression
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.spark.counting.arrow.eligibility import apply_scan_config
from drift_spark.spark.descriptors.descriptor_columns import add_descriptor_columns
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.expressions.derived_columns import describe_unresolved_columns
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser, get_earliest_partition_date
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.source import Source, create_frame_source, open_files, resolve_source
from drift_spark.store.tables.baseline_metadata import BaselineMetadata


@dataclass(frozen=True)
class InputFrames:
    """The caller's DataFrames, each in place of a source in the config."""

    source: DataFrame | None = None
    reference: DataFrame | None = None
    labels: DataFrame | None = None


class MonitorSources(ExitStack):
    """A context manager that opens a monitor's sources on demand and closes them on exit."""

    def __init__(self, spark: SparkSession, config: Config, frames: InputFrames, log: RunLog) -> None:
        super().__init__()
        self._spark = spark
        self._config = config
        self._frames = frames
        self._log = log
        self._metadata: BaselineMetadata | None = None
        self.descriptors = FittedDescriptors()
        """The text and embedding descriptors, which are added as columns to the source and the reference."""
        self._opened_files: dict[frozenset[FileInfo], Source] = {}
        self._file_groups: Sequence[FileGroup] = ()
        self._groups_start: int | None = None
        self._opened_keys: set[str] = set()

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        super().__exit__(error_type, error, traceback)
        attributed_error = self.attribute_failure(error) if isinstance(error, Exception) else None
        if attributed_error:
            raise attributed_error from None
        return False

    def attribute_failure(self, error: Exception) -> DriftError | None:
        """Return an error that names the `columns` or `where` expression that caused `error`, if one did."""
        definitions = column_definitions.get_effective_definitions(self._config, self._metadata)
        for key, config in column_definitions.get_source_configs(self._config).items():
            if config is None or key not in self._opened_keys:
                continue
            effective_config = config.model_copy(update={"columns": definitions.get(key, {})})
            frame = getattr(self._frames, key)
            text_format = self._get_text_format(key)
            attributed_error = attribute_to_expression(self._spark, error, key, effective_config, frame, text_format)
            if attributed_error:
                return attributed_error
        return None

    def apply_baseline_metadata(self, metadata: BaselineMetadata) -> None:
        """Use the date partition, text formats, column definitions and descriptors of `metadata` for later reads."""
        self._metadata = metadata
        self.descriptors = metadata.descriptors
        self._opened_files = {files: source for files, source in self._opened_files.items() if not source.text_format}

    def set_file_pruning(self, groups: Sequence[FileGroup] | None, start: int | None) -> None:
        """Let `open_live` skip files by the time ranges in `groups`, which cover the rows from `start` on."""
        self._file_groups = groups or ()
        self._groups_start = start

    @cached_property
    def resolved_source(self) -> Source | FileListing:
        """The monitor's source: a table at one snapshot, or one listing of its files."""
        return self._resolve_input("source", self._config.source)

    def open_live(self, since: int | None = None) -> Source:
        """Open the monitor's source with a timestamp parser. Files with no rows from `since` on may be skipped."""
        if isinstance(self.resolved_source, Source):
            parser = self._create_timestamp_parser(self._date_partition)
            return add_descriptor_columns(self.resolved_source.with_timestamp_parser(parser), self.descriptors)
        files = self.list_files_since(since)
        if since is None or not self._file_groups:
            return self.open_live_files(files)
        if self._groups_start is not None and since < self._groups_start:
            return self.open_live_files(files)
        changes = DirectoryChanges(self.list_files_since(self._groups_start), self._file_groups)
        required_files = changes.select_files_to_read([(since, None)])
        return self.open_live_files(sorted(set(required_files) & set(files)))

    def list_files_since(self, since: int | None) -> list[FileInfo]:
        """List the source's files, except those in date partitions before `since`. If none is left, list the last."""
        listing = self.resolved_source
        partition = self._date_partition
        assert isinstance(listing, FileListing)
        if partition is None or since is None:
            return listing.files
        return listing.list_files_since(partition, get_earliest_partition_date(since)) or listing.files[-1:]

    def open_live_files(self, files: Sequence[FileInfo]) -> Source:
        """Open `files` of the monitor's source with a timestamp parser. Each set of files is opened once."""
        assert isinstance(self.resolved_source, FileListing)
        cache_key = frozenset(files)
        if cache_key not in self._opened_files:
            source = self._open_listed_files("source", self.resolved_source, files)
            self._opened_files[cache_key] = source.with_timestamp_parser(self._create_timestamp_parser(None))
        parser = self._create_timestamp_parser(self._date_partition)
        source = replace(self._opened_files[cache_key], timestamp_parser=parser)
        return add_descriptor_columns(source, self.descriptors)

    def has_naive_times(self, windows: Sequence[Window]) -> bool:
        """Return whether the source's timestamps lack a UTC offset. It is False if no window is at a clock change."""
        affected = [window for window in windows if is_at_clock_change(self._config.calendar, window)]
        if not affected:
            return False
        span = (affected[0].start - DAY, affected[-1].end + DAY)
        return create_scanner(self.open_live(span[0])).has_naive_times(span)

    def open_batch(self) -> Source:
        """Open the monitor's source as one batch, which need not have the timestamp column."""
        source = self._open_source("source", self._config.source)
        return add_descriptor_columns(source, self.descriptors)

    def open_live_if_exists(self) -> Source | None:
        """Open the source, or return None if it is not readable yet and the baseline needs only a training set."""
        try:
            return self.open_live()
        except DriftError as error:
            if self._config.calibration or self._config.reference.source is None or isinstance(error, ConfigError):
                raise
            return None

    def open_reference(self) -> Source:
        """Open the table that holds the reference, with a timestamp parser if it has a period or the column."""
        if self._config.reference.source is None:
            return self.open_live()
        source = self._separate_reference
        if baseline_settings.get_reference_span(self._config) or source.find_field(self._config.timestamp):
            source = source.with_timestamp_parser(self._create_timestamp_parser(None))
        return add_descriptor_columns(source, self.descriptors)

    def open_calibration(self, metadata: BaselineMetadata) -> Source:
        """Open the table that holds the calibration windows of the baseline with `metadata`."""
        return self.open_live() if metadata.fit_settings.get("calibration") else self.open_reference()

    @cached_property
    def label_source(self) -> Source | None:
        """The label table, or None if the label is a column of the source or the table has no files yet."""
        config = self._config.model.labels.source if self._config.model else None
        try:
            return self._open_source("labels", config) if config else None
        except SourceAbsentError as error:
            self._log.add_note(f"No labels could be read: {error}")
            return None

    @cached_property
    def _separate_reference(self) -> Source:
        assert self._config.reference.source is not None
        return self._open_source("reference", self._config.reference.source)

    def _create_timestamp_parser(self, date_partition: str | None) -> TimestampParser:
        return TimestampParser(
            self._config.timestamp, self._config.timestamp_format, self._config.timezone, date_partition
        )

    @property
    def _date_partition(self) -> str | None:
        return self._config.source.date_partition or (self._metadata.date_partition if self._metadata else None)

    def _get_text_format(self, key: str) -> TextFormat | None:
        return self._metadata.text_formats.get(key) if self._metadata else None

    def _open_source(self, key: str, config: SourceConfig) -> Source:
        """Open all rows of the source key `key`."""
        resolved = self._resolve_input(key, config)
        if isinstance(resolved, Source):
            return resolved
        return self._open_listed_files(key, resolved, resolved.files)

    def _resolve_input(self, key: str, config: SourceConfig) -> Source | FileListing:
        """Return the configured DataFrame or table of the source key `key`, or the listing of its files."""
        config = column_definitions.defer_source_filter(config)
        frame = getattr(self._frames, key)
        source = self._resolve_source(config) if frame is None else create_frame_source(frame, config.where)
        return self._configure_source(source, key) if isinstance(source, Source) else source

    def _open_listed_files(self, key: str, listing: FileListing, files: Sequence[FileInfo]) -> Source:
        """Open and configure `files` of the source key `key`."""
        source = self._open_files(listing, files, self._get_text_format(key))
        return self._configure_source(self._register_source(source), key)

    def _resolve_source(self, config: SourceConfig) -> Source | FileListing:
        """Open a table, or list files. Only this method and `_open_files` depend on where the rows are stored."""
        return resolve_source(self._spark, config)

    def _open_files(self, listing: FileListing, files: Sequence[FileInfo], text_format: TextFormat | None) -> Source:
        return open_files(listing, files, text_format)

    def _configure_source(self, source: Source, key: str) -> Source:
        """Apply the column definitions and the scan settings of the source key `key`."""
        self._opened_keys.add(key)
        source = column_definitions.apply_column_definitions(source, self._config, key, self._metadata)
        if self._metadata or key == "labels":
            for problem in describe_unresolved_columns(source):
                self._log.add_note(problem)
        config = self._config.reference.source if key == "reference" else self._config.source
        return apply_scan_config(source, config) if config and key != "labels" else source

    def _register_source(self, source: Source) -> Source:
        """Schedule `source` to be closed on exit, and copy its notes to the log."""
        self.callback(source.close)
        for note in source.notes:
            self._log.add_note(note)
        return source
