"""Finds the scored windows whose rows have changed since the last run, at a cost proportional to the changed files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from drift_spark.config.model import SourceConfig
from drift_spark.core.calendar.windows import HOUR, Calendar, Window
from drift_spark.core.file_groups import DirectoryChanges, FileGroup, FileInfo, TimeCoverage
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.changes import delta_log
from drift_spark.spark.sources.changes.delta_history import find_restored_windows
from drift_spark.spark.sources.schema_groups import compute_file_fingerprint
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sources.tables import TableSnapshot
from drift_spark.spark.sources.window_index import WindowIndex

_LONGEST_WRITE = HOUR
"""The maximum time, in seconds, from the modification time of a file to the commit that adds it."""
_UNBOUNDED_START = -(2**63)


@dataclass(frozen=True)
class ChangeScope:
    """The windows that a run must index or check for changes. Times are in epoch seconds."""

    calendar: Calendar
    start: int | None
    """The time before which rows are never scored, or None if it is not known yet."""
    since: int | None
    """The time from which windows are indexed whether or not they have changed."""
    scored_row_counts: Mapping[Window, int]
    """The stored row count of each scored window."""
    scored_at: float | None
    """The time at which the source was last compared with the scored windows."""


@dataclass(frozen=True)
class SourceChanges:
    """The result of change detection."""

    index: WindowIndex
    """An index of the changed windows, and of those from `ChangeScope.since` on."""
    changed_windows: set[Window] | None
    """The scored windows whose rows may differ, or None if the source does not expose its changes."""
    file_groups: list[FileGroup] | None = None
    """The state of a file source, for the next run."""


def detect_file_changes(
    files: Sequence[FileInfo],
    open_files: Callable[[Sequence[FileInfo]], Source],
    scope: ChangeScope,
    previous_groups: Sequence[FileGroup] | None,
) -> SourceChanges:
    """Compare `files` with `previous_groups`, which the last run stored. `open_files` opens a subset of `files`.

    Runs one Spark job, and a second if a change affects windows before `scope.since`.
    """
    directory = DirectoryChanges(files, previous_groups or [])
    new_fingerprints = set(map(compute_file_fingerprint, directory.changed_files))
    since = _UNBOUNDED_START if scope.since is None else scope.since

    def index_files(selected_files: Sequence[FileInfo], fingerprints: set[int] | None) -> WindowIndex:
        source = open_files(selected_files or [directory.newest_file])
        # Unparseable timestamps in one day's files must not stop the monitor permanently.
        is_whole_source = len(selected_files) == len(files)
        return create_scanner(source).build_window_index(
            scope.calendar, scope.start, new_file_fingerprints=fingerprints, require_timestamps=is_whole_source
        )

    spans: list[tuple[int, int | None]] = [(since, None)]
    initial_files = directory.select_files_to_read(spans)
    initial_index = index_files(initial_files, new_fingerprints or None)

    candidate_windows = initial_index.windows_with_new_files & scope.scored_row_counts.keys()
    candidate_windows = candidate_windows.union(_find_invalidated_windows(directory, scope))
    spans.extend(window.span for window in candidate_windows)
    required_files = directory.select_files_to_read(spans)
    index = initial_index
    if len(required_files) > len(initial_files):
        index = index_files(required_files, None)

    if previous_groups is None:
        changed_windows = _compare_row_counts_and_file_times(index, scope, scope.scored_at)
    else:
        changed_windows = set()
        for window in candidate_windows:
            has_new_files = window in initial_index.windows_with_new_files
            if has_new_files or index.row_counts[window] != scope.scored_row_counts[window]:
                changed_windows.add(window)

    file_groups = directory.build_file_groups(_get_file_coverage(directory.changed_files, initial_index))
    # For any other window, only some of the files may have been opened.
    complete_stats = {
        window: row_sets
        for window, row_sets in index.stats_by_window.items()
        if window.start >= since or window in candidate_windows or previous_groups is None
    }
    null_timestamp_count = sum(group.contents.without_time for group in file_groups)
    index = replace(index, stats_by_window=complete_stats, null_timestamp_count=null_timestamp_count)
    return SourceChanges(index, changed_windows, file_groups)


def detect_table_changes(
    config: SourceConfig, source: Source, scope: ChangeScope, previous_snapshot: TableSnapshot | None
) -> SourceChanges:
    """Compare a table with `previous_snapshot`, which the last run read.

    Only a Delta table exposes its changes. If its log is insufficient, the whole timestamp column is scanned.
    """
    if source.snapshot.committed_at is None:
        is_unchanged = source.version is not None and source.snapshot == previous_snapshot
        index = create_scanner(source).build_window_index(scope.calendar, scope.since)
        return SourceChanges(index, set() if is_unchanged else None)

    logged_windows = None
    if previous_snapshot and scope.scored_row_counts:
        logged_windows = delta_log.find_changed_delta_windows(config, source, scope.calendar, previous_snapshot)
    if logged_windows is None:
        return _detect_changes_by_scan(config, source, scope, previous_snapshot)

    changed_windows = logged_windows & scope.scored_row_counts.keys()
    earlier_spans = []
    if scope.since is not None:
        earlier_spans = [window.span for window in sorted(changed_windows) if window.start < scope.since]
    index = create_scanner(source).build_window_index(scope.calendar, scope.since, earlier_spans=earlier_spans)
    return SourceChanges(index, changed_windows)


def _detect_changes_by_scan(
    config: SourceConfig, source: Source, scope: ChangeScope, previous_snapshot: TableSnapshot | None
) -> SourceChanges:
    """Detect a Delta table's changes from row counts, file modification times, and RESTORE or CLONE commits."""
    index = create_scanner(source).build_window_index(scope.calendar, scope.start)
    if previous_snapshot is None or previous_snapshot.committed_at is None:
        return SourceChanges(index, _compare_row_counts_and_file_times(index, scope, scope.scored_at))

    modified_after = previous_snapshot.committed_at / 1000 - _LONGEST_WRITE
    changed_windows = _compare_row_counts_and_file_times(index, scope, modified_after)
    scored_windows = scope.scored_row_counts.keys()
    if changed_windows != scored_windows:
        restored_windows = find_restored_windows(config, source, scope.calendar, previous_snapshot)
        if restored_windows is None:
            changed_windows |= scored_windows
        else:
            changed_windows |= restored_windows & scored_windows
    return SourceChanges(index, changed_windows)


def _find_invalidated_windows(directory: DirectoryChanges, scope: ChangeScope) -> list[Window]:
    """Return the scored windows that may have had rows in a file that was since deleted or replaced."""
    windows = []
    for window in scope.scored_row_counts:
        if any(coverage.overlaps([window.span]) for coverage in directory.invalidated_coverage):
            windows.append(window)
    return windows


def _get_file_coverage(files: Sequence[FileInfo], index: WindowIndex) -> dict[FileInfo, TimeCoverage]:
    """Look up the time coverage of each of `files`.

    Files with equal fingerprints share their span, and their rows without a timestamp count only for the first.
    """
    coverage_by_file = {}
    seen_fingerprints: set[int] = set()
    for file in files:
        fingerprint = compute_file_fingerprint(file)
        coverage = index.contents_by_fingerprint.get(fingerprint, TimeCoverage())
        if fingerprint in seen_fingerprints:
            coverage = TimeCoverage(coverage.span)
        coverage_by_file[file] = coverage
        seen_fingerprints.add(fingerprint)
    return coverage_by_file


def _compare_row_counts_and_file_times(
    index: WindowIndex, scope: ChangeScope, modified_after: float | None
) -> set[Window]:
    """Return the scored windows that have a different row count, or a file modified later than `modified_after`."""
    changed_windows = set()
    for window, scored_row_count in scope.scored_row_counts.items():
        if index.row_counts[window] != scored_row_count:
            changed_windows.add(window)
        elif modified_after is not None:
            write_times = index.get_write_time_range(window)
            if write_times and write_times[1] > modified_after:
                changed_windows.add(window)
    return changed_windows
