"""Derives the alerts and incidents from the findings in `results`, `performance` and `joint_drift`.

Only the windows from the earliest changed one on are replayed, and only the alerts that differ are written.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from drift_spark.config.model import Config
from drift_spark.core.calendar.windows import Span, Window
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.findings import Finding
from drift_spark.incidents.lifecycle import LOOKBACK_SECONDS, MonitorContext, derive_alerts
from drift_spark.incidents.model import (
    STALE_KIND,
    Alert,
    Incident,
    WindowObservation,
    list_all_incidents,
)
from drift_spark.incidents.silences import Silences
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.joint_drift import read_joint_findings
from drift_spark.pipeline.missing_evidence import find_missing_evidence
from drift_spark.pipeline.performance.findings import read_performance_findings
from drift_spark.store.commits import CommitConflictError, CommitId, read_last_commit
from drift_spark.store.filters import WHOLE_TABLE_CONDITION, at_least, is_in
from drift_spark.store.schema import ALERTS, BASELINES, INCIDENTS, JOINT_DRIFT, PERFORMANCE, RESULTS, TableDefinition
from drift_spark.store.tables.alert_rows import read_alerts, read_recent_alerts, save_alerts
from drift_spark.store.tables.incident_rows import save_incidents

StaleWindow = Window | Literal["as_stored"] | None
"""The first empty window of a gap that raises the `stale` alert. "as_stored" keeps that alert unchanged."""


class AlertUpdate(NamedTuple):
    incidents: list[Incident]
    """The open and the recent incidents, and those with unsent events. Each holds its key and its recent alerts."""
    new_alert_ids: set[str]
    """The ids of the alerts that were not active before."""


def update_alerts(config: Config, state: StoredState, stale_window: StaleWindow, now: float) -> AlertUpdate:
    """Derive and commit the alerts. Raises CommitConflictError if another run has committed results or alerts."""
    newest = state.baselines.newest
    assert newest is not None
    commits = {table.name: _read_last_commit(state, table) for table in (ALERTS, PERFORMANCE, JOINT_DRIFT)}
    commits[RESULTS.name] = state.scored_windows.last_commit
    earlier_windows, replayed_windows = _split_windows(state, commits)
    if earlier_windows:
        replay_start = replayed_windows[0].start
        history_start = replay_start - LOOKBACK_SECONDS
        earlier_windows = [window for window in earlier_windows if window.end > history_start]
        history_start = min([history_start, *(window.start for window in earlier_windows)])
        stored_alerts = read_recent_alerts(state.reader, history_start, replay_start, state.checkpoint.unsent_incidents)
    else:
        stored_alerts = read_alerts(state.reader)

    findings, observations = _read_findings(state, earlier_windows, replayed_windows, stored_alerts)
    findings += find_missing_evidence(config, state, [*earlier_windows, *replayed_windows])
    history = observations[: len(earlier_windows)]
    timeline = observations[len(earlier_windows) :]
    if stale_window == "as_stored":
        stale_window = _find_stored_stale_window(config, stored_alerts, replayed_windows)
    if stale_window:
        findings.append(_build_stale_finding(config, stale_window))
        timeline.append(WindowObservation(stale_window, newest.version, has_rows=False, evaluated_segments=frozenset()))
    replay_start = timeline[0].window.start if timeline else 0

    context = MonitorContext(
        accepted_until={incident_id: acceptances[0].until for incident_id, acceptances in state.acceptances.items()},
        silences=Silences(state.actions, now),
        has_model=bool(config.model and config.model.label),
    )
    newest_reference = (newest.version, newest.metadata.reference_span)
    alerts = derive_alerts(config.name, findings, timeline, stored_alerts, now, context, newest_reference, history)
    alerts = [_set_importance(alert, newest.importance, replay_start) for alert in alerts]
    incidents = list_all_incidents(alerts)
    has_changed = set(alerts) != set(stored_alerts)
    if has_changed:
        _require_unchanged_results(state)
        commits[ALERTS.name] = save_alerts(state.store, alerts, stored_alerts, replay_start, commits[ALERTS.name])
        _require_unchanged_results(state)  # A run that changed the results meanwhile may not have read these alerts.
    commits[INCIDENTS.name] = save_incidents(state.store, incidents, _get_processed_commit(state, INCIDENTS))
    if has_changed and read_last_commit(state.reader, ALERTS, commits[ALERTS.name]) != commits[ALERTS.name]:
        raise CommitConflictError  # The saved incidents may belong to alerts that another run has replaced.
    state.checkpoint.alerts_follow = commits
    state.checkpoint.alerted_kept_windows = state.checkpoint.source.kept_windows
    state.checkpoint.unsent_incidents = sorted(incident.id for incident in incidents)
    previous_ids = {alert.alert_id for alert in stored_alerts if alert.state == "active"}
    return AlertUpdate(incidents, {alert.alert_id for alert in alerts if alert.state == "active"} - previous_ids)


def has_new_findings(state: StoredState) -> bool:
    """Return whether `performance` or `joint_drift` has changed since the alerts were last derived."""
    tables = (PERFORMANCE, JOINT_DRIFT)
    return any(_read_last_commit(state, table) != _get_processed_commit(state, table) for table in tables)


def _get_processed_commit(state: StoredState, table: TableDefinition) -> CommitId:
    return state.checkpoint.alerts_follow.get(table.name, CommitId())


def _read_last_commit(state: StoredState, table: TableDefinition) -> CommitId:
    return read_last_commit(state.reader, table, _get_processed_commit(state, table))


def _split_windows(state: StoredState, commits: Mapping[str, CommitId]) -> tuple[list[Window], list[Window]]:
    """Split the scored windows into those whose alerts stand and those to replay, given each table's last commit."""
    entries = state.scored_windows.entries
    windows = list(entries)
    # Stored alerts stand only if the checkpoint records their derivation, of which this commit is the last step.
    # It does not in a monitor's first run, or if the checkpoint is lost.
    if INCIDENTS.name not in state.checkpoint.alerts_follow:
        return [], windows
    changed_kept_windows = set(state.checkpoint.source.kept_windows) ^ set(state.checkpoint.alerted_kept_windows)
    changed_starts = [kept.detected_in for kept in changed_kept_windows]
    for table in (RESULTS, PERFORMANCE, JOINT_DRIFT, ALERTS):
        processed_commit = _get_processed_commit(state, table)
        if commits[table.name] == processed_commit:
            continue
        if commits[table.name].number <= processed_commit.number:  # Rows were deleted or restored manually.
            return [], windows
        if table is RESULTS:
            changed_entries = [entry for entry in entries.values() if entry.commit_number > processed_commit.number]
            changed_starts += [entry.window.start for entry in changed_entries]
        else:
            is_new = at_least("commit_number", processed_commit.number + 1)
            changed_starts += state.reader.count_by(table, ["window_start"], [is_new])["window_start"].to_pylist()

    earliest_change = min(changed_starts, default=None)
    unchanged_count = sum(earliest_change is None or window.start < earliest_change for window in windows)
    # The last unchanged window is replayed too, because a `stale` alert or an incident's end may directly follow it.
    first_index = max(unchanged_count - 1, 0)
    return windows[:first_index], windows[first_index:]


def _read_findings(
    state: StoredState,
    earlier_windows: Sequence[Window],
    replayed_windows: Sequence[Window],
    stored_alerts: Sequence[Alert],
) -> tuple[list[Finding], list[WindowObservation]]:
    """Read the findings and the observations of `earlier_windows` and `replayed_windows`, in that order."""
    if not replayed_windows:
        return [], []
    windows = [*earlier_windows, *replayed_windows]
    replay_start = replayed_windows[0].start
    detection_results = state.scored_windows.read_detection_results(windows)
    performance = read_performance_findings(state.reader, [at_least("window_start", windows[0].start)])
    joint_findings = read_joint_findings(state.reader, [at_least("window_start", replay_start)])

    replayed_starts = {window.start for window in replayed_windows}
    findings = [finding for window in windows for finding in detection_results[window].findings]
    findings += [
        finding for finding in [*performance.findings, *joint_findings] if finding.window_start in replayed_starts
    ]
    faults: list[Finding | Alert] = [*findings, *stored_alerts]
    row_counts = _read_row_counts(state, windows[0].start, faults)
    statuses = _read_feature_statuses(state, replay_start, faults)
    reference_spans = _read_reference_spans(state, windows)

    observations = []
    for window in windows:
        entry = state.scored_windows.entries[window]
        observations.append(
            WindowObservation(
                window,
                entry.baseline_version,
                entry.n_rows > 0,
                frozenset(detection_results[window].evaluated_segments),
                frozenset(performance.labelled_segments[window.start]),
                frozenset(performance.estimated_segments[window.start]),
                row_counts=row_counts[window.start] | {WHOLE_TABLE: entry.n_rows},
                status_by_feature=statuses[window.start] if window.start >= replay_start else None,
                reference_span=reference_spans.get(window.start),
                suppressed_magnitudes=performance.suppressed_magnitudes[window.start],
            )
        )
    return findings, observations


def _read_row_counts(
    state: StoredState, start: int, faults: Sequence[Finding | Alert]
) -> defaultdict[int, dict[Segment, int]]:
    """Read the row counts of the segments in the columns that `faults` name, by window start from `start` on."""
    row_counts: defaultdict[int, dict[Segment, int]] = defaultdict(dict)
    segment_keys = {fault.segment.key for fault in faults if fault.segment.key is not None}
    if segment_keys:
        where = [at_least("window_start", start), is_in("segment_key", sorted(segment_keys))]
        columns = ["window_start", "segment_key", "segment_value", "n_rows"]
        for row in state.reader.count_by(RESULTS, columns, where).to_pylist():
            row_counts[row["window_start"]][Segment(row["segment_key"], row["segment_value"])] = row["n_rows"]
    return row_counts


def _read_feature_statuses(
    state: StoredState, start: int, faults: Sequence[Finding | Alert]
) -> defaultdict[int, dict[str, str]]:
    """Read the whole-table statuses of the features that `faults` name, by window start from `start` on."""
    statuses: defaultdict[int, dict[str, str]] = defaultdict(dict)
    features = {fault.feature for fault in faults if fault.feature is not None}
    if features:
        where = [at_least("window_start", start), WHOLE_TABLE_CONDITION, is_in("feature", sorted(features))]
        for row in state.reader.read_table(RESULTS, ["window_start", "feature", "status"], where).to_pylist():
            statuses[row["window_start"]][row["feature"]] = row["status"]
    return statuses


def _read_reference_spans(state: StoredState, windows: Sequence[Window]) -> dict[int, Span]:
    """Read the reference period of each baseline that takes over within `windows`, by its first window's start."""
    version_by_start = {}
    entries = [state.scored_windows.entries[window] for window in windows]
    for previous_entry, entry in itertools.pairwise(entries):
        if entry.baseline_version != previous_entry.baseline_version:
            version_by_start[entry.window.start] = entry.baseline_version
    if not version_by_start:
        return {}
    where = [is_in("baseline_version", sorted(set(version_by_start.values())))]
    rows = state.reader.count_by(BASELINES, ["baseline_version", "reference_start", "reference_end"], where)
    span_by_version = {
        row["baseline_version"]: (row["reference_start"], row["reference_end"]) for row in rows.drop_null().to_pylist()
    }
    return {
        start: span_by_version[version] for start, version in version_by_start.items() if version in span_by_version
    }


def _set_importance(alert: Alert, importance: Mapping[str, float], replay_start: int) -> Alert:
    """Give a replayed alert its feature's current importance. Earlier alerts keep theirs."""
    if alert.window_start < replay_start:
        return alert
    return replace(alert, importance=importance.get(alert.feature or ""))


def _find_stored_stale_window(config: Config, alerts: Sequence[Alert], windows: Collection[Window]) -> Window | None:
    """Return the window of the first active `stale` alert that starts after all of `windows`, if there is one."""
    last_start = max((window.start for window in windows), default=0)
    for alert in alerts:
        if alert.kind == STALE_KIND and alert.state == "active" and alert.window_start > last_start:
            return config.calendar.get_window_at(alert.window_start)
    return None


def _build_stale_finding(config: Config, window: Window) -> Finding:
    message = f"The source has no rows with a readable time from {config.calendar.format_instant(window.start)} on."
    return Finding(window.start, WHOLE_TABLE, None, STALE_KIND, "critical", message, is_severe=True)


def _require_unchanged_results(state: StoredState) -> None:
    last_commit = state.scored_windows.last_commit
    if read_last_commit(state.reader, RESULTS, last_commit) != last_commit:
        raise CommitConflictError
