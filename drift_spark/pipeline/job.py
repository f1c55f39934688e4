"""Executes a run: its steps, its notifications, and its row in `runs`, which is written on failure too.

Results are committed first and everything else is derived from them, so the next run completes any work that a crash
or a failed step left unfinished.
"""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from pyspark.sql import SparkSession

from drift_spark import __version__
from drift_spark.config.model import Config
from drift_spark.config.secrets import redact_secrets
from drift_spark.core.calendar.holidays import require_complete_calendar
from drift_spark.core.errors import ConfigError, DriftError, SourceMismatchError, UsageError
from drift_spark.core.privacy.digests import redact_personal_data
from drift_spark.incidents.model import Incident, compute_short_hash
from drift_spark.incidents.silences import Silences
from drift_spark.notifications.sender import send_failure_notifications
from drift_spark.pipeline import joint_drift
from drift_spark.pipeline.alerts import StaleWindow, has_new_findings, update_alerts
from drift_spark.pipeline.baseline import builder, importance
from drift_spark.pipeline.context import baseline_settings, source_binding
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.context.stored_state import StoredState, check_baselines_present, read_stored_state
from drift_spark.pipeline.drift import detection, scoring
from drift_spark.pipeline.notifications import send_notifications, send_recovery_notification
from drift_spark.pipeline.performance import reference_performance, update
from drift_spark.pipeline.planning import idle_windows, planner
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.planning.source_scan import build_source_checkpoint, scan_source
from drift_spark.pipeline.summary import Summary
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.store.arrow_conversion import records_to_arrow
from drift_spark.store.commits import CommitConflictError, CommitId, retry_on_conflict
from drift_spark.store.interface import COMMITS_BETWEEN_COMPACTIONS, Store
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.schema import ALERTS, INCIDENTS, RESULTS, RUNS
from drift_spark.store.tables.actions import read_silences
from drift_spark.store.tables.baselines import BaselineRepository, StoredBaseline

logger = logging.getLogger(__name__)
JobCommand = Literal["baseline", "score", "run"]
PERFORMANCE_STEP = "performance"
JOINT_STEP = "joint drift"
COMPACTION_STEP = "compaction"
IMPORTANCE_STEP = "importance"


class StepsFailedError(DriftError):
    """Drift was scored, and its alerts were written and sent, but other steps failed."""

    def __init__(self, message: str, summary: Summary) -> None:
        super().__init__(message)
        self.summary = summary


@dataclass
class Job:
    spark: SparkSession
    config: Config
    store: Store
    open_sources: Callable[[RunLog], MonitorSources]
    log: RunLog
    clock: Callable[[], float]
    command: JobCommand
    reason: str | None = None
    request: ScoreRequest = field(default_factory=ScoreRequest)

    def __post_init__(self) -> None:
        self.now = round(self.clock(), 3)
        self.summary = Summary(self.config.name, self.store.run_id, self.config.calendar, notes=self.log.notes)
        self._state: StoredState | None = None
        self._sources: MonitorSources | None = None
        self._failed_steps: dict[str, str] = {}
        self._source_moved = False
        self._new_alert_ids: set[str] = set()

    def execute_run(self) -> Summary:
        """Execute the command. Every failure is raised as a DriftError that contains no secrets."""
        try:
            self._migrate_store()
            state = retry_on_conflict(self._execute_attempt)
            self._compact_tables(state)
            if self._failed_steps:
                failures = " ".join(f"The {name} step failed: {reason}" for name, reason in self._failed_steps.items())
                raise StepsFailedError(f"{failures} Drift is scored; the next run completes the rest", self.summary)
            has_scored = self.command != "baseline"
            send_recovery_notification(self.config, state, self.log, has_scored, self._source_moved)
            self.record_run(None)
        except Exception as error:
            message = self._format_error(error)
            trace = traceback.format_exc()
            if not isinstance(error, UsageError):
                for problem in send_failure_notifications(self.config, message):
                    self.log.add_note(f"The failure notification was not delivered: {problem}")
            if not isinstance(error, SourceMismatchError):
                self.record_failure(message)
            redacted_trace = redact_secrets(trace, self.log.secrets)
            if isinstance(error, DriftError) and redacted_trace == trace:
                raise
            logger.debug("The stack trace: %s", redact_personal_data(redacted_trace))
            error_class = ConfigError if isinstance(error, ConfigError) else DriftError
            raise error_class(message) from None
        return self.summary

    def record_failure(self, error: str) -> None:
        """Record a failed run in `runs`. A failure to do so is logged, not raised.

        The store is not migrated first, since that may be what failed. `runs` has the same columns in every format.
        """
        try:
            self.record_run(error)
        except Exception as record_error:  # The store itself may have caused the failure.
            logger.debug("The failed run could not be recorded: %s", format_exception_message(record_error))

    def record_run(self, error: str | None) -> None:
        """Append the run's row, including the checkpoint, to `runs`. `error` is None if the run succeeded."""
        state = self._state
        row = vars(self.summary) | {
            "command": self.command,
            "started_at": self.now,
            "finished_at": self.clock(),
            "status": "failed" if error else "succeeded",
            "error": error,
            "windows_written": len(self.summary.windows_written),
            "rows_counted": self.summary.rows_counted,
            "config_hash": compute_short_hash(redact_secrets(self.config.model_dump_json(), self.log.secrets)),
            "package_version": __version__,
            "seen": state.checkpoint.model_dump_json() if state else None,
        }
        last_commit = state.last_run_commit if state else CommitId()
        retry_on_conflict(lambda: self.store.append(RUNS, records_to_arrow(RUNS, [row]), last_commit))

    def _migrate_store(self) -> None:
        """Migrate an outdated store. The source binding is checked first, so that a mismatch writes nothing."""
        if not self.store.is_format_outdated():
            return
        reader = RedactingReader(self.store.reader, self.config.show_values)
        baselines = BaselineRepository(self.store, reader, self.config.model)
        source_binding.check_binding(self.config, baselines.newest)
        self.store.ensure_current_format(self.config.show_values)

    def _execute_attempt(self) -> StoredState:
        """Read the store and execute the command once. It is called again after a commit conflict."""
        require_complete_calendar(self.config.alerts.holidays)
        self._failed_steps.clear()
        state = read_stored_state(self.store, self.config)
        self._state = state
        newest = state.baselines.newest
        self._source_moved |= source_binding.check_binding(self.config, newest)
        check_baselines_present(state)
        if self.command == "baseline":
            # An earlier attempt of this run may have committed the baseline already.
            needs_baseline = state.baselines.last_commit.run_id != self.store.run_id
        else:
            needs_baseline = self.command == "run" and newest is None
        with self.open_sources(self.log) as sources:
            self._sources = sources
            if needs_baseline:
                self._create_baseline(state, sources)
            if self.command == "baseline":
                update_alerts(self.config, state, "as_stored", self.now)
            else:
                self._score_source(state, sources, needs_baseline)
        return state

    def _create_baseline(self, state: StoredState, sources: MonitorSources) -> None:
        """Build and commit the next baseline version."""
        config = self.config
        log = self.log
        previous = state.baselines.newest
        if previous and not (self.reason or "").strip():
            raise UsageError(f"{config.name} already has baseline {previous.version}. A new baseline requires --reason")
        if previous and state.scored_windows.entries:
            baseline_settings.require_comparable_settings(config, previous.metadata, ["window", "timezone"])
        self.store.require_safe_sharing()

        version = previous.version + 1 if previous else 1
        baseline_builder = builder.BaselineBuilder(config, sources, state.reader, self.now, log)
        baseline = baseline_builder.build_baseline(version, self.reason)
        baseline = source_binding.set_binding(baseline, previous.metadata.source_binding if previous else None)
        if baseline.metadata.source_columns is not None:  # With a training set, the source need not exist yet.
            baseline = source_binding.bind_source(config, baseline)
        with self._isolate_step(IMPORTANCE_STEP):
            baseline = importance.add_baseline_importance(
                self.spark, config, baseline, sources, state.reader.privacy, log
            )
        if self.command == "baseline":  # `run` does this after it has sent the drift alerts.
            baseline = self._add_step_references(baseline, state, sources)

        log.report_progress(f"Saving baseline {baseline.version}")
        self.store.create_tables()
        state.baselines.add_baseline(baseline)
        self._summarize_baseline(baseline, state, sources)

    def _add_step_references(
        self, baseline: StoredBaseline, state: StoredState, sources: MonitorSources
    ) -> StoredBaseline:
        """Return `baseline` with the reference performance and the sample for joint drift, if they are configured."""
        privacy = state.reader.privacy
        with self._isolate_step(PERFORMANCE_STEP):
            baseline = reference_performance.add_reference_performance(
                self.config, baseline, sources, privacy, self.now, self.log
            )
        with self._isolate_step(JOINT_STEP):
            baseline = joint_drift.add_joint_reference(self.config, baseline, sources, privacy, self.log)
        return baseline  # noqa: RET504 - a failed step leaves the earlier value

    def _summarize_baseline(self, stored: StoredBaseline, state: StoredState, sources: MonitorSources) -> None:
        """Add a new baseline's versions and detection limits to the summary, and a note for each skew finding."""
        self.summary.baseline_version = stored.version
        self.summary.source_version = stored.origin.source_version
        detector = detection.create_drift_detector(self.config, stored)
        self.summary.detection_limits = detector.compute_detection_limits()
        if not detector.skewed_group_mask.any():
            return
        source = sources.open_calibration(stored.metadata)
        fetch_profiles = partial(
            detection.fetch_value_profiles, source, stored.baseline.bin_specs, state.reader.privacy
        )
        for finding in detection.detect_skew(detector, fetch_profiles):
            self.log.add_note(finding.message.removesuffix("."))

    def _score_source(self, state: StoredState, sources: MonitorSources, is_baseline_new: bool) -> None:
        """Score drift and send its alerts. Then update performance and joint drift, which may hang, and send theirs."""
        config = self.config
        request = self.request
        now = self.now
        log = self.log
        newest = baseline_settings.require_usable_baseline(config, state.baselines.newest, log)
        sources.apply_baseline_metadata(newest.metadata)
        extended = builder.BaselineBuilder(config, sources, state.reader, now, log).extend_baseline(newest)
        if extended:
            newest = extended
            state.baselines.add_baseline(newest)
        with self._isolate_step(IMPORTANCE_STEP):
            importance.update_importance(self.spark, config, state.baselines, log)

        scan = scan_source(config, request, state, newest, sources, now, log)
        self._bind_source(state)
        self.summary.baseline_version = newest.version
        self.summary.source_version = scan.index.source.version
        self.summary.rows_without_time = scan.index.null_timestamp_count
        self.summary.stray_rows = scan.plan.outlier_row_count
        with self.store.prefetch_tables([RESULTS, ALERTS, INCIDENTS] if scan.plan.windows else []):
            lost_columns = scoring.score_windows(config, request, state, sources, scan, self.summary, now, log)
        if not request.is_range:
            state.checkpoint.source = build_source_checkpoint(config, state, scan, lost_columns)

        stale_window: StaleWindow = "as_stored"
        if not request.is_range:
            stale_window = planner.find_stale_source_window(config, scan.plan, list(state.scored_windows.entries), now)
            if stale_window and not idle_windows.is_overdue(config, state, stale_window, now, log):
                stale_window = None
        incidents = self._update_alerts(state, stale_window)

        if config.joint or (config.model and config.model.label):
            self._send_notifications(state, incidents, is_final=False)
            if is_baseline_new:
                self._complete_baseline(state, sources)
            with self._isolate_step(PERFORMANCE_STEP):
                update.update_performance(config, request, state, sources, scan.index, now, log)
            with self._isolate_step(JOINT_STEP):
                joint_drift.update_joint_drift(config, request, state, sources, log)
            if has_new_findings(state):
                incidents = self._update_alerts(state, stale_window)
        self._send_notifications(state, incidents, is_final=True)

    def _update_alerts(self, state: StoredState, stale_window: StaleWindow) -> list[Incident]:
        alert_update = update_alerts(self.config, state, stale_window, self.now)
        self._new_alert_ids |= alert_update.new_alert_ids
        return alert_update.incidents

    def _complete_baseline(self, state: StoredState, sources: MonitorSources) -> None:
        newest = state.baselines.newest
        assert newest is not None
        completed = self._add_step_references(newest, state, sources)
        if completed is not newest:
            state.baselines.amend_baseline(completed)

    def _bind_source(self, state: StoredState) -> None:
        """Commit a new or moved source binding. Call it once the source is known to be readable."""
        newest = state.baselines.newest
        assert newest is not None
        bound = source_binding.bind_source(self.config, newest)
        if bound is not newest:
            state.baselines.amend_baseline(bound)

    def _send_notifications(self, state: StoredState, incidents: list[Incident], is_final: bool) -> None:
        """Put the unsilenced `incidents` in the summary, and send their undelivered events."""
        # The actions are read again, because a user may have added one during the run.
        silences = read_silences(state.reader, self.now) if incidents else Silences([], self.now)
        self.summary.set_incidents(incidents, silences, self._new_alert_ids)
        send_notifications(self.config, state, incidents, silences, self.now, self.log, is_final)

    def _compact_tables(self, state: StoredState) -> None:
        """Compact the tables that are due. Those that remain due are saved in the checkpoint for the next run."""
        due_tables = self.store.due_for_compaction
        due_tables.update(state.checkpoint.due_for_compaction)
        run_count = state.last_run_commit.number
        if run_count and run_count % COMMITS_BETWEEN_COMPACTIONS == 0:
            due_tables.add(RUNS.name)
        with self._isolate_step(COMPACTION_STEP):
            self.store.compact_tables()
        state.checkpoint.due_for_compaction = sorted(due_tables)

    @contextmanager
    def _isolate_step(self, name: str) -> Iterator[None]:
        """Record a failure of the step `name` and continue, so that drift alerts are still written and sent.

        Commit conflicts propagate. The `baseline` command sends no alerts, so it fails at once, except in compaction.
        """
        try:
            yield
        except Exception as error:
            if isinstance(error, CommitConflictError) or (self.command == "baseline" and name != COMPACTION_STEP):
                raise
            trace = redact_secrets(traceback.format_exc(), self.log.secrets)
            logger.debug("The %s step failed: %s", name, redact_personal_data(trace))
            attributed_error = self._sources.attribute_failure(error) if self._sources else None
            self._failed_steps[name] = self._format_error(attributed_error or error).rstrip(".") + "."

    def _format_error(self, error: Exception) -> str:
        """Return the message of `error` without secrets. Personal data is redacted too, unless it is a DriftError."""
        message = str(error) if isinstance(error, DriftError) else redact_personal_data(format_exception_message(error))
        return redact_secrets(message, self.log.secrets)
