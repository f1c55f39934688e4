"""Previews what a run would do, without writing anything."""

from dataclasses import dataclass

from pyspark.sql import SparkSession

from drift_spark.config.model import Config
from drift_spark.core.calendar.holidays import require_complete_calendar
from drift_spark.core.calendar.windows import Calendar, Window
from drift_spark.core.errors import ConfigError
from drift_spark.detection.reference_outliers import describe_reference_outliers
from drift_spark.notifications.sender import NotificationSender
from drift_spark.pipeline.baseline import importance
from drift_spark.pipeline.baseline.builder import BaselineBuilder
from drift_spark.pipeline.baseline.feature_selection import expand_listed_features
from drift_spark.pipeline.baseline.reference_data import find_reference
from drift_spark.pipeline.context import baseline_settings, source_binding
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.context.stored_state import StoredState, check_baselines_present, read_stored_state
from drift_spark.pipeline.drift.detection import hash_alert_settings
from drift_spark.pipeline.drift.fingerprints import find_windows_to_reevaluate
from drift_spark.pipeline.performance.reference_performance import describe_metric_outliers
from drift_spark.pipeline.planning import planner
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.planning.source_scan import scan_source
from drift_spark.spark.counting.arrow.eligibility import suggest_arrow_scan
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source
from drift_spark.store.interface import Store
from drift_spark.store.schema import FORMAT_VERSION

_MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class RunPreview:
    monitor: str
    steps: list[str]
    notes: list[str]


def preview_run(
    spark: SparkSession, config: Config, store: Store, sources: MonitorSources, now: float, log: RunLog
) -> RunPreview:
    """Validate `config` against the source and the store, and list the steps that `run` would take."""
    require_complete_calendar(config.alerts.holidays)
    state = read_stored_state(store, config)
    source_binding.check_binding(config, state.baselines.newest)
    check_baselines_present(state)
    importance.load_configured_importance(spark, config)  # Report an unreadable file now, and not during a run.
    if state.baselines.newest is None:
        store.require_safe_sharing()
        steps = _preview_first_run(config, state, sources, now, log)
    else:
        steps = _preview_later_run(config, state, sources, now, log)
    if suggestion := suggest_arrow_scan(sources.open_live(int(now)), config.source, config.segment_columns):
        log.add_note(suggestion)
    for channel in config.notify:
        if problem := NotificationSender(channel).configuration_error:
            log.add_note(f"notify: {problem}, so nothing could be sent")
    return RunPreview(config.name, steps or ["Nothing: no window is due, and none has changed"], log.notes)


def _preview_first_run(
    config: Config, state: StoredState, sources: MonitorSources, now: float, log: RunLog
) -> list[str]:
    """Build the first baseline without storing it, which logs its notes, and list the windows to score."""
    baseline = BaselineBuilder(config, sources, state.reader, now, log).build_baseline(1, None).baseline
    names = [bin_spec.name for bin_spec in baseline.bin_specs]
    row_count = baseline.reference[0][0].sum()
    steps = [f"Build baseline 1 from {row_count:,} rows, for {len(names):,} features: {_format_names(names)}"]
    live_source = sources.open_live_if_exists()
    if live_source is None:
        raise ConfigError(
            f"source: {config.source.path or config.source.table} cannot be read yet; only `baseline` would work"
        )
    return steps + _describe_step(config.calendar, "Score", _list_first_windows(config, live_source, now))


def _list_first_windows(config: Config, live_source: Source, now: float) -> list[Window]:
    """List the windows that the first run would score."""
    reference_span = baseline_settings.get_reference_span(config)
    start = None
    if config.schedule.start:
        start = config.calendar.to_instant(config.schedule.start)
    elif reference_span and config.reference.source is None:
        start = reference_span[1]
    index = create_scanner(live_source).build_window_index(config.calendar, start)
    nonempty_windows = planner.find_nonempty_windows(index.row_counts, now)
    if not nonempty_windows:
        return []
    return planner.list_due_windows(config, now, start or nonempty_windows[0].start, nonempty_windows[-1])


def _preview_later_run(
    config: Config, state: StoredState, sources: MonitorSources, now: float, log: RunLog
) -> list[str]:
    newest = baseline_settings.require_usable_baseline(config, state.baselines.newest, log)
    sources.apply_baseline_metadata(newest.metadata)
    for note in describe_reference_outliers(newest.baseline, config.calendar):
        log.add_note(note)
    if metric_note := describe_metric_outliers(config, newest):
        log.add_note(metric_note)
    added_features, added_segment_columns = baseline_settings.find_added_columns(config, newest.metadata)
    added_names = [*added_features, *added_segment_columns]
    steps = []
    if added_names:
        reference, _ = find_reference(config, sources, newest.metadata.reference_span, now, added_features)
        expand_listed_features(config, reference, added_features, log)
        steps.append(f"Add {_format_names(added_names)} to baseline {newest.version}")

    roles = baseline_settings.get_column_roles(config, newest.metadata.default_features)
    baseline_features = [name for name in roles if name not in added_features]
    for problem in sources.open_live(int(now)).describe_invalid_columns("features", baseline_features):
        log.add_note(problem)
    if state.store.is_format_outdated():
        return [f"Migrate the store to format {FORMAT_VERSION}, and then score what is due"]

    planned_windows = scan_source(config, ScoreRequest(), state, newest, sources, now, log).plan.windows
    restated_windows = [window for window in planned_windows if window in state.scored_windows.entries]
    new_windows = [window for window in planned_windows if window not in state.scored_windows.entries]
    settings_hashes = {newest.version: hash_alert_settings(config, newest)}
    outdated_windows = find_windows_to_reevaluate(state.scored_windows, settings_hashes=settings_hashes)
    steps += _describe_step(config.calendar, "Recount", restated_windows)
    steps += _describe_step(config.calendar, "Score", new_windows)
    steps += _describe_step(config.calendar, "Apply the new alert settings to", outdated_windows)
    return steps


def _describe_step(calendar: Calendar, verb: str, windows: list[Window]) -> list[str]:
    """Return one line that applies `verb` to `windows`, or no line if there are none."""
    if not windows:
        return []
    first_label = calendar.format_instant(windows[0].start)
    if len(windows) == 1:
        return [f"{verb} the window of {first_label}"]
    return [f"{verb} {len(windows):,} windows, {first_label} to {calendar.format_instant(windows[-1].start)}"]


def _format_names(names: list[str]) -> str:
    suffix = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix
