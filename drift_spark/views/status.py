"""The status of one monitor, or of every monitor in a store, read from the store's tables."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.core.errors import DriftError
from drift_spark.incidents.silences import Silences
from drift_spark.store.filters import WHOLE_TABLE_CONDITION, RowFilter, equals, not_null
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.readers.table_reader import SqlReader, TableReader
from drift_spark.store.schema import BASELINES, PERFORMANCE, RESULTS, RUNS
from drift_spark.store.tables.actions import read_silences
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from drift_spark.views.importance import IMPORTANCE_COLUMNS, get_latest_importance
from drift_spark.views.incidents import IncidentStatus, list_incidents
from drift_spark.views.latest_performance import LATEST_PERFORMANCE_COLUMNS, LatestPerformance, find_latest_performance
from drift_spark.views.newest_window import NEWEST_WINDOW_COLUMNS, NewestWindow, summarize_newest_window

OVERDUE_WINDOWS = 2
"""A monitor is overdue when it has not scored successfully for this many windows."""
RECENT_END_DAYS = 7
_MAX_FEATURE_SHIFTS = 5
_READER_THREAD_COUNT = 4


@dataclass(frozen=True)
class FeatureShift:
    """A feature's whole-table PSI in one window."""

    feature: str
    window_start: datetime
    psi: float
    threshold: float | None
    status: str
    importance: float | None


@dataclass(frozen=True)
class MuteStatus:
    """An active mute. A `feature` or `kind` of None matches every feature or alert kind."""

    feature: str | None
    kind: str | None
    until: datetime
    reason: str | None


@dataclass(frozen=True)
class Status:
    """The status of one monitor. Its field names are keys of `status --json`."""

    monitor: str
    calendar: Calendar
    baseline_version: int | None
    """The newest version, or None if every run failed before building a baseline."""
    baseline_age_days: int | None
    baseline_reason: str | None
    last_run_at: datetime | None
    last_run_status: str | None
    last_run_error: str | None
    last_success_at: datetime | None
    """The start of the last run that scored without failing."""
    overdue: bool
    incidents: list[IncidentStatus]
    """The open incidents."""
    movers: list[FeatureShift]
    """The top-ranked features of the newest window that has a PSI: see `_read_top_feature_shifts`."""
    mutes: list[MuteStatus]
    newest_window: NewestWindow | None
    performance: LatestPerformance | None
    ended_incidents: list[IncidentStatus] = field(default_factory=list)
    """The incidents that ended in the last RECENT_END_DAYS days."""

    @property
    def n_critical(self) -> int:
        """The number of open critical incidents."""
        return sum(incident.severity == "critical" for incident in self.incidents)


def create_monitor_readers(reader: SqlReader) -> list[RedactingReader]:
    """Create a reader for each monitor that has a baseline or a run, sorted by name.

    Raise `DriftError` if the store has no such monitor.
    """
    monitor_names: set[str] = set()
    for table in (BASELINES, RUNS):
        row_counts = reader.count_by(table, ["monitor"])
        monitor_names.update(row_counts["monitor"].to_pylist())
    if not monitor_names:
        raise _build_no_baseline_error(reader)

    def create_reader(monitor_name: str) -> RedactingReader:
        return RedactingReader(replace(reader, monitor=monitor_name))

    with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
        return list(pool.map(create_reader, sorted(monitor_names)))


def read_all_statuses(reader: SqlReader, now: float) -> list[Status]:
    """Read the status of every monitor in the store, sorted by name."""
    monitor_readers = create_monitor_readers(reader)
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
        return list(pool.map(lambda monitor_reader: read_monitor_status(monitor_reader, now), monitor_readers))


def read_monitor_status(reader: RedactingReader, now: float) -> Status:
    """Read a monitor's status at `now`, in epoch seconds. Raise `DriftError` if it has no baseline and no run."""
    run_table = reader.read_table(RUNS, ["command", "started_at", "status", "error"])
    runs = run_table.sort_by("started_at").to_pylist()
    baseline = _read_newest_baseline(reader)
    if not baseline and not runs:
        raise _build_no_baseline_error(reader)

    calendar = _get_calendar(baseline)
    silences = read_silences(reader, now)
    last_run = runs[-1] if runs else {}
    last_success_time = _find_last_success_time(runs)
    if last_success_time is not None:
        idle_since = last_success_time
    elif baseline:
        idle_since = baseline["created_at"]
    else:
        idle_since = runs[0]["started_at"]

    newest_results = _read_newest_results(reader, NEWEST_WINDOW_COLUMNS)
    performance_rows = reader.read_table(PERFORMANCE, LATEST_PERFORMANCE_COLUMNS, [WHOLE_TABLE_CONDITION])
    incidents = list_incidents(reader, calendar, silences, ended_since=int(now) - RECENT_END_DAYS * DAY)
    return Status(
        monitor=str(reader.monitor),
        calendar=calendar,
        baseline_version=baseline.get("baseline_version"),
        baseline_age_days=_compute_age_days(baseline, now),
        baseline_reason=baseline.get("reason"),
        last_run_at=_to_local_time(last_run.get("started_at"), calendar),
        last_run_status=last_run.get("status"),
        last_run_error=last_run.get("error"),
        last_success_at=_to_local_time(last_success_time, calendar),
        overdue=now - idle_since > OVERDUE_WINDOWS * calendar.width,
        incidents=[incident for incident in incidents if incident.state != "ended"],
        ended_incidents=[incident for incident in incidents if incident.state == "ended"],
        movers=_read_top_feature_shifts(reader, calendar),
        mutes=_list_mutes(silences, calendar),
        newest_window=summarize_newest_window(newest_results, calendar),
        performance=find_latest_performance(performance_rows, calendar),
    )


def _read_newest_baseline(reader: TableReader) -> dict[str, Any]:
    """Read the row that holds the newest baseline's metadata. Return an empty dict if there is no baseline."""
    columns = ["baseline_version", "commit_number", "reason", "created_at", "terms"]
    baselines = reader.read_table(BASELINES, columns, [not_null("terms")])
    rows = baselines.sort_by([("baseline_version", "descending"), ("commit_number", "ascending")]).to_pylist()
    return rows[0] if rows else {}


def _get_calendar(baseline: dict[str, Any]) -> Calendar:
    """Return the calendar of `baseline`. Without one the store has no window size or time zone, so assume UTC days."""
    if not baseline:
        return Calendar("1d", "UTC")
    settings = BaselineMetadata.model_validate_json(baseline["terms"]).comparable
    return Calendar(str(settings["window"]), str(settings["timezone"]))


def _find_last_success_time(runs_oldest_first: list[dict[str, Any]]) -> float | None:
    """Return the start of the last successful run, ignoring the `baseline` command, which scores no windows."""
    for run in reversed(runs_oldest_first):
        if run["status"] == "succeeded" and run["command"] != "baseline":
            return float(run["started_at"])
    return None


def _compute_age_days(baseline: dict[str, Any], now: float) -> int | None:
    if not baseline:
        return None
    age_seconds = max(0, now - baseline["created_at"])
    return int(age_seconds // DAY)


def _to_local_time(epoch_seconds: float | None, calendar: Calendar) -> datetime | None:
    if epoch_seconds is None:
        return None
    return calendar.to_local_datetime(int(epoch_seconds))


def _read_newest_results(reader: TableReader, columns: tuple[str, ...], where: RowFilter = ()) -> pa.Table:
    """Read the results that match `where`, from the newest window that has any."""
    row_counts = reader.count_by(RESULTS, ["window_start"], where)
    newest_start = pc.max(row_counts["window_start"]).as_py()
    return reader.read_table(RESULTS, columns, [*where, equals("window_start", newest_start or 0)])


def _read_top_feature_shifts(reader: TableReader, calendar: Calendar) -> list[FeatureShift]:
    """Read the top-ranked features: drifted features by importance and PSI, and then the others by PSI."""
    baselines = reader.read_table(BASELINES, IMPORTANCE_COLUMNS, [WHOLE_TABLE_CONDITION])
    importance_by_feature = get_latest_importance(baselines)
    columns = ("feature", "window_start", "psi", "threshold", "status")
    results = _read_newest_results(reader, columns, [WHOLE_TABLE_CONDITION, not_null("psi")])
    shifts = [
        FeatureShift(
            feature=row["feature"],
            window_start=calendar.to_local_datetime(row["window_start"]),
            psi=row["psi"],
            threshold=row["threshold"],
            status=row["status"],
            importance=importance_by_feature.get(row["feature"]),
        )
        for row in results.to_pylist()
    ]
    shifts.sort(key=_get_shift_priority, reverse=True)
    return shifts[:_MAX_FEATURE_SHIFTS]


def _get_shift_priority(shift: FeatureShift) -> tuple[float, float]:
    if shift.status == "drift":
        return shift.importance or 0, shift.psi
    return -1, shift.psi


def _list_mutes(silences: Silences, calendar: Calendar) -> list[MuteStatus]:
    mutes = []
    for mute in silences.mutes:
        until = calendar.to_local_datetime(int(mute.until or 0))
        mutes.append(MuteStatus(mute.feature, mute.kind, until, mute.reason))
    return mutes


def _build_no_baseline_error(reader: TableReader) -> DriftError:
    store_location = reader.config.path or reader.config.schema_
    monitor_clause = f"of {reader.monitor} " if reader.monitor else ""
    return DriftError(f"{store_location} holds no baseline {monitor_clause}yet: use `drift-spark run`")
