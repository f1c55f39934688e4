"""The Python API, which the commands call."""

import os
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from drift_spark.commands import actions
from drift_spark.commands.check import RunPreview, preview_run
from drift_spark.commands.examples import fetch_incident_examples
from drift_spark.commands.gate import GateResult, evaluate_batch
from drift_spark.config.load import load_config, parse_config, relocate_source
from drift_spark.config.model import DATAFRAME_TABLE, Config, parse_datetime
from drift_spark.config.secrets import collect_secrets
from drift_spark.core.counts import Counts
from drift_spark.core.errors import ConfigError
from drift_spark.core.privacy.digests import DIGEST_PATTERN
from drift_spark.pipeline.alerts import update_alerts
from drift_spark.pipeline.context import baseline_settings
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import InputFrames, MonitorSources
from drift_spark.pipeline.context.stored_state import read_stored_state
from drift_spark.pipeline.drift.window_counts import count_windows
from drift_spark.pipeline.job import Job, JobCommand
from drift_spark.pipeline.planning import planner
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.summary import Summary
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.profiling.example_rows import ExampleRow, find_digest_rows
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.storage import read_bytes
from drift_spark.store.commits import retry_on_conflict
from drift_spark.store.delta_store import DeltaStore
from drift_spark.store.interface import Store
from drift_spark.store.migrations.legacy_privacy import FORMAT_2_DIGEST
from drift_spark.store.readers.spark_reader import SparkReader
from drift_spark.store.schema import TABLES
from drift_spark.views.incidents import IncidentStatus
from drift_spark.views.monitor import MonitorView
from drift_spark.views.status import Status

TimeLike = str | date | datetime


class Monitor:
    """One monitor on the caller's Spark session, which it neither reconfigures nor stops.

    `config` is a YAML file, a mapping with the same keys, or a Config. The DataFrames `source`, `reference` and
    `labels` replace the config's sources, which a mapping may then omit. All errors are DriftErrors.
    """

    def __init__(
        self,
        spark: SparkSession,
        config: Config | Mapping[str, Any] | str | os.PathLike[str],
        *,
        source: DataFrame | None = None,
        reference: DataFrame | None = None,
        labels: DataFrame | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.spark = spark
        self._clock = clock
        self._frames = InputFrames(source, reference, labels)
        if isinstance(config, str | os.PathLike):
            config = load_config(config, partial(read_bytes, spark))
        settings = config.model_dump(by_alias=True, exclude_unset=True) if isinstance(config, Config) else dict(config)
        if source is not None:
            settings = _add_placeholder_source(settings, ())
        if reference is not None:
            settings = _add_placeholder_source(settings, ("reference",))
        if labels is not None:
            settings = _add_placeholder_source(settings, ("model", "labels"))
        self.config = parse_config(settings)

    def baseline(self, reason: str | None = None) -> Summary:
        """Build and store a baseline from the reference. Every baseline after the first needs a `reason`."""
        return self.job("baseline", reason).execute_run()

    def score(
        self,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        *,
        rescore: bool = False,
        allow_fewer_rows: bool = False,
    ) -> Summary:
        """Score the windows that are due, or the closed windows that overlap [start, end).

        `rescore` gives scored windows a new revision against the newest baseline. `allow_fewer_rows` restates windows
        that have lost rows, which otherwise keep their stored results.
        """
        start_instant, end_instant = self._parse_range(start, end)
        request = ScoreRequest(start_instant, end_instant, rescore, allow_fewer_rows)
        return self.job("score", request=request).execute_run()

    def run(self) -> Summary:
        """Build a baseline if there is none, then score the windows that are due."""
        return self.job("run").execute_run()

    def gate(self, batch: DataFrame | str | os.PathLike[str]) -> GateResult:
        """Evaluate `batch` (a DataFrame, a path or a table) against the baseline and history. Writes nothing."""
        config = self.config
        state = read_stored_state(self._open_store(), config)
        log = self._create_log()
        if state.store.is_format_outdated():
            raise ConfigError("The store is in an older format. Run `drift-spark run` once to migrate it")
        newest = baseline_settings.require_usable_baseline(config, state.baselines.newest, log)
        if isinstance(batch, str | os.PathLike):
            frames = InputFrames()
            config = config.model_copy(update={"source": relocate_source(config.source, os.fspath(batch))})
        else:
            frames = InputFrames(batch)
        with self._open_sources(config, frames, log) as sources:
            sources.apply_baseline_metadata(newest.metadata)
            return evaluate_batch(config, state, newest, sources.open_batch(), self._clock(), log)

    def count(self, start: TimeLike, end: TimeLike) -> Counts:
        """Return the exact counts of the windows in [start, end), in the newest baseline's cells. Writes nothing."""
        start_instant, end_instant = self._parse_range(start, end)
        assert start_instant is not None and end_instant is not None
        config = self.config
        log = self._create_log()
        state = read_stored_state(self._open_store(), config)
        newest = baseline_settings.require_usable_baseline(config, state.baselines.newest, log)
        with self._open_sources(config, self._frames, log) as sources:
            sources.apply_baseline_metadata(newest.metadata)
            scanner = create_scanner(sources.open_live(start_instant))
            index = scanner.build_window_index(config.calendar, start_instant, end_instant)
            windows = planner.list_windows_in_range(config.calendar, start_instant, end_instant)
            topics = TopicAssigner(newest.metadata.descriptors)
            return count_windows(config, index, windows, newest, topics, state.reader.privacy, log)

    def find(self, column: str, digest: str, limit: int = 10) -> list[ExampleRow]:
        """Return source rows whose value in `column` has `digest`, the most frequent value first.

        Writes nothing.
        """
        digest = "#" + digest.removeprefix("#")
        if FORMAT_2_DIGEST.fullmatch(digest):
            raise ConfigError("The digest is from store format 2. `drift-spark alerts` shows the current one")
        if not DIGEST_PATTERN.fullmatch(digest):
            raise ConfigError("The value is not a digest. A digest looks like #h3fa9")
        state = read_stored_state(self._open_store(), self.config)
        with self._open_sources(self.config, self._frames, self._create_log()) as sources:
            newest = baseline_settings.require_usable_baseline(self.config, state.baselines.newest, self._create_log())
            sources.apply_baseline_metadata(newest.metadata)
            if problems := sources.open_live().describe_invalid_columns("COLUMN", [column]):
                raise ConfigError(*problems)
            return find_digest_rows(sources.open_live(), column, digest, state.reader.privacy, limit)

    def rows(self, incident_id: str, limit: int = 10) -> list[ExampleRow]:
        """Read up to `limit` example rows of an incident from the source. Writes nothing."""
        state = read_stored_state(self._open_store(), self.config)
        (incident,) = actions.read_incidents_by_id(state.reader, [incident_id])
        with self._open_sources(self.config, self._frames, self._create_log()) as sources:
            return fetch_incident_examples(self.config, state, sources, incident, limit)

    def table(self, name: str) -> DataFrame:
        """Return this monitor's rows of the table `name`, such as "results" or "alerts"."""
        tables = {table.name: table for table in TABLES}
        if name not in tables:
            raise ConfigError(f"There is no table {name!r}; there are {', '.join(tables)}")
        reader = SparkReader(self.config.store, self.config.name, spark=self.spark)
        return reader.read_dataframe(tables[name])

    def check(self) -> RunPreview:
        """Validate the config against the source and the store, and preview `run`. Writes nothing."""
        log = self._create_log()
        with self._open_sources(self.config, self._frames, log) as sources:
            return preview_run(self.spark, self.config, self._open_store(), sources, self._clock(), log)

    def status(self) -> Status:
        return self.view().read_status()

    def report(self) -> str:
        """Render the report as one HTML page that works offline."""
        return self.view().render_report()

    def incidents(self) -> list[IncidentStatus]:
        """Return all incidents, the open ones first."""
        return self.view().read_incidents()

    def acknowledge(self, incident_id: str | Sequence[str], reason: str | None = None) -> None:
        """Exclude one or more incidents from notifications and `--fail-on` until they get worse."""
        ids = [incident_id] if isinstance(incident_id, str) else incident_id
        actions.acknowledge_incidents(self._open_store(), ids, reason, self._clock())

    def accept(self, incident_id: str, reason: str) -> None:
        """Accept a break as normal, so that later windows are compared with it. The baseline is unchanged."""
        store = self._open_store()
        now = self._clock()
        actions.accept_incident(store, incident_id, reason, now)
        retry_on_conflict(lambda: update_alerts(self.config, read_stored_state(store, self.config), "as_stored", now))

    def mute(self, until: TimeLike, reason: str, *, feature: str | None = None, kind: str | None = None) -> None:
        """Mute one `feature`, one `kind` of alert, or all alerts. `until` is a time, or a duration such as 7d."""
        now = self._clock()
        store = self._open_store()
        mute_end = actions.parse_mute_end(until, self.config.calendar, now)
        actions.mute_alerts(store, mute_end, reason, feature, kind, now)

    def unmute(self, *, feature: str | None = None, kind: str | None = None) -> None:
        actions.unmute_alerts(self._open_store(), feature, kind, self._clock())

    def job(self, command: JobCommand, reason: str | None = None, request: ScoreRequest | None = None) -> Job:
        """Create a job for `command` without starting it."""
        return Job(
            self.spark,
            self.config,
            self._open_store(),
            partial(self._open_sources, self.config, self._frames),
            self._create_log(),
            self._clock,
            command,
            reason,
            request or ScoreRequest(),
        )

    def view(self) -> MonitorView:
        return MonitorView(self._open_store().reader, self.config, self._clock())

    def _open_store(self) -> Store:
        """Open the store under a new run id, so that each operation's commits can be identified."""
        return DeltaStore(self.spark, self.config.store, self.config.name, uuid.uuid4().hex)

    def _open_sources(self, config: Config, frames: InputFrames, log: RunLog) -> MonitorSources:
        return MonitorSources(self.spark, config, frames, log)

    def _create_log(self) -> RunLog:
        return RunLog(self.config.name, collect_secrets(self.config))

    def _parse_range(self, start: TimeLike | None, end: TimeLike | None) -> tuple[int | None, int | None]:
        """Convert `start` and `end` to instants. Raises ConfigError if one is invalid or the range is empty."""
        calendar = self.config.calendar
        try:
            start_instant = None if start is None else calendar.to_instant(parse_datetime(start))
            end_instant = None if end is None else calendar.to_instant(parse_datetime(end))
        except ValueError as error:
            raise ConfigError(str(error)) from None
        if start_instant is not None and end_instant is not None and start_instant >= end_instant:
            raise ConfigError(f"The range from {start} to {end} is empty: its end is not included")
        return start_instant, end_instant


def _add_placeholder_source(settings: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
    """Return `settings` with a placeholder table in the `source` under `path`, unless that has a path or a table."""
    if path:
        section = settings.get(path[0]) or {}
        return {**settings, path[0]: _add_placeholder_source(section, path[1:])}
    source = settings.get("source") or {}
    if not (source.get("path") or source.get("table")):
        source = {**source, "table": DATAFRAME_TABLE}
    return {**settings, "source": source}
