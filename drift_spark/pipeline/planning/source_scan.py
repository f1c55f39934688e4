"""Counts the source's rows by window, detects changes since the last run, and builds the scoring plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from drift_spark.config.model import Config
from drift_spark.core.calendar.arrivals import ArrivalObservation
from drift_spark.core.calendar.windows import DAY, Window
from drift_spark.incidents.model import compute_short_hash
from drift_spark.pipeline.context import baseline_settings
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.planning.kept_results import list_kept_windows
from drift_spark.pipeline.planning.planner import MonitorHistory, ScoringPlan, ScoringPlanner, get_lookback_windows
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.changes.change_detection import (
    ChangeScope,
    SourceChanges,
    detect_file_changes,
    detect_table_changes,
)
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sources.tables import TableSnapshot
from drift_spark.spark.sources.window_index import WindowIndex
from drift_spark.store.tables.baselines import StoredBaseline
from drift_spark.store.tables.checkpoint import SourceCheckpoint

_WINDOW_ASSIGNMENT_KEYS = {"source", "timestamp", "timestamp_format", "window", "timezone"}
_OBSERVATION_SECONDS = 15 * DAY
_MIN_OBSERVED_WINDOWS = 30
_MAX_OBSERVED_WINDOWS = 400


@dataclass(frozen=True)
class SourceScan:
    index: WindowIndex
    plan: ScoringPlan
    checkpoint: SourceCheckpoint
    scan_start: int | None
    changed_windows: set[Window]

    def covers_window(self, window: Window) -> bool:
        """Return whether `index` includes the rows of `window`."""
        return self.scan_start is None or window.start >= self.scan_start or window in self.changed_windows

    def get_row_count(self, window: Window) -> int | None:
        """Return the row count of `window` in the source, or None if this scan does not cover it."""
        return self.index.row_counts[window] if self.covers_window(window) else None


def scan_source(
    config: Config,
    request: ScoreRequest,
    state: StoredState,
    newest: StoredBaseline,
    sources: MonitorSources,
    now: float,
    log: RunLog,
) -> SourceScan:
    """Index the source by window and plan the run.

    Only the timestamp column is read, and of a directory or a Delta table only the files that are new or needed.
    """
    text_format = newest.metadata.text_formats.get("source")
    read_settings_hash = compute_short_hash(config.model_dump_json(include=_WINDOW_ASSIGNMENT_KEYS), repr(text_format))
    previous = state.checkpoint.source
    if previous.read_with != read_settings_hash:
        previous = SourceCheckpoint(arrivals=previous.arrivals)
    history = _build_history(config, state, newest, sources, previous)
    planner = ScoringPlanner(config, request, history, now)
    scan_start = planner.scan_start

    sources.set_file_pruning(previous.file_groups, previous.start)
    if request.is_range:
        range_index = create_scanner(sources.open_live(scan_start)).build_window_index(config.calendar, scan_start)
        changes = SourceChanges(range_index, None)
        arrivals = None
    else:
        stored_row_counts = {window: entry.n_rows for window, entry in history.scored_windows.items()}
        scope = ChangeScope(
            config.calendar, planner.tracking_start, scan_start, stored_row_counts, previous.arrivals.seen_at
        )
        changes = _detect_changes(config, sources, scope, previous)
        arrivals = previous.arrivals.with_observations(_observe_arrivals(scope, changes, now), now)

    index = changes.index
    source = index.source
    if index.null_timestamp_count:
        log.add_note(
            f"Rows whose {config.timestamp!r} is null or unreadable are in no window: {index.null_timestamp_count:,}"
        )
    requested_version = source.version if source.time_travel else None
    changed_windows = changes.changed_windows or set()
    plan = planner.build_plan(index.row_counts, index.compute_fingerprint, requested_version, changed_windows, arrivals)
    for note in plan.notes:
        log.add_note(note)
    checkpoint = SourceCheckpoint(
        first_row=plan.first_window_start,
        read_with=read_settings_hash,
        start=planner.tracking_start,
        file_groups=changes.file_groups,
        version=None if source.time_travel else source.version,
        committed_at=source.snapshot.committed_at,
        arrivals=arrivals or previous.arrivals,
    )
    return SourceScan(index, plan, checkpoint, scan_start, changed_windows)


def build_source_checkpoint(
    config: Config, state: StoredState, scan: SourceScan, lost_columns: Mapping[Window, Sequence[str]]
) -> SourceCheckpoint:
    """Return the checkpoint for the next run. `lost_columns` is the result of scoring the planned windows."""
    entries = state.scored_windows.entries
    lookback_windows = get_lookback_windows(config, list(entries))
    recent_windows = [window for window in lookback_windows if scan.covers_window(window)]
    current_windows = [window for window in recent_windows if scan.index.row_counts[window] == entries[window].n_rows]
    updates = {
        "valid_for": _compute_validity_hash(config, state),
        "fingerprints": {window.start: scan.index.compute_fingerprint(window) for window in current_windows},
        "lookback_is_current": len(current_windows) == len(recent_windows),
        "lookback_start": lookback_windows[0].start if lookback_windows else None,
        "kept_windows": list_kept_windows(config, state, scan.plan.shrunk_windows, lost_columns, scan.get_row_count),
    }
    return scan.checkpoint.model_copy(update=updates)


def _build_history(
    config: Config, state: StoredState, newest: StoredBaseline, sources: MonitorSources, previous: SourceCheckpoint
) -> MonitorHistory:
    """Collect the planner's inputs. `previous` is the stored checkpoint, reset if the read settings have changed."""
    checkpoint = state.checkpoint.source
    calibration = newest.baseline.calibration
    is_valid = checkpoint.valid_for == _compute_validity_hash(config, state)
    can_skip_lookback = (
        is_valid and previous.lookback_is_current and _can_report_changes(sources.resolved_source, previous)
    )

    def is_comparable(version: int) -> bool:
        return baseline_settings.is_comparable(config, state.baselines[version].metadata, newest.metadata)

    return MonitorHistory(
        scored_windows=state.scored_windows.entries,
        baseline_version=newest.version,
        scoring_start=newest.metadata.scoring_start,
        calibration_row_counts=dict(zip(calibration.windows, calibration.rows[:, 0].tolist(), strict=True)),
        first_window_start=checkpoint.first_row,
        fingerprints=checkpoint.fingerprints if is_valid else {},
        is_comparable=is_comparable,
        needs_lookback=not can_skip_lookback,
        previous_lookback_start=checkpoint.lookback_start,
    )


def _can_report_changes(source: Source | FileListing, previous: SourceCheckpoint) -> bool:
    """Return whether `source` reports all changes since `previous`. Iceberg can report only that there are none."""
    if isinstance(source, FileListing):
        return previous.file_groups is not None
    if previous.version is None:
        return False
    return previous.committed_at is not None or previous.version == source.version


def _detect_changes(
    config: Config, sources: MonitorSources, scope: ChangeScope, previous: SourceCheckpoint
) -> SourceChanges:
    if isinstance(sources.resolved_source, Source):
        snapshot = None if previous.version is None else TableSnapshot(previous.version, previous.committed_at)
        return detect_table_changes(config.source, sources.open_live(), scope, snapshot)
    covers_scope = previous.start is None or (scope.start is not None and previous.start <= scope.start)
    file_groups = previous.file_groups if covers_scope else None
    changes = detect_file_changes(sources.list_files_since(scope.start), sources.open_live_files, scope, file_groups)
    sources.set_file_pruning(changes.file_groups, scope.start)
    return changes


def _observe_arrivals(scope: ChangeScope, changes: SourceChanges, now: float) -> list[ArrivalObservation]:
    """Return an observation for each recent closed window. One that was not scanned has its stored row count."""
    calendar = scope.calendar
    index = changes.index
    window_count = min(max(_OBSERVATION_SECONDS // calendar.width, _MIN_OBSERVED_WINDOWS), _MAX_OBSERVED_WINDOWS)
    start = scope.start
    if start is None:
        first_window = next(iter(index.row_counts), calendar.get_window_at(int(now)))
        start = first_window.start
    start = max(start, int(now) - window_count * calendar.width)
    observations = []
    for window in calendar.get_contained_windows(start, int(now)):
        row_count = index.row_counts[window] or scope.scored_row_counts.get(window, 0)
        observations.append(ArrivalObservation(window, row_count, index.get_write_time_range(window)))
    return observations


def _compute_validity_hash(config: Config, state: StoredState) -> str:
    """Hash the last commit of `results` and the settings on which the checkpoint's fingerprints depend."""
    return compute_short_hash(state.scored_windows.last_commit, config.model_dump_json(exclude={"alerts", "notify"}))
