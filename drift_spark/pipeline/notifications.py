"""Sends undelivered incident events to each channel. A message is recorded after it is sent (at-least-once)."""

import math
from collections.abc import Sequence
from typing import Any

from drift_spark.config.model import Config
from drift_spark.incidents.model import Incident
from drift_spark.incidents.silences import Silences
from drift_spark.notifications.deliveries import DeliveryLog, IncidentEvent, find_undelivered_events
from drift_spark.notifications.events import (
    Notification,
    build_notification_rows,
    build_notification_summary,
    build_pager_notifications,
    build_run_notification,
)
from drift_spark.notifications.sender import NotificationSender, get_unique_channels
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.store.arrow_conversion import records_to_arrow
from drift_spark.store.commits import CommitId, read_last_commit, retry_on_conflict
from drift_spark.store.filters import equals, is_in
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import NOTIFICATIONS, RUNS
from drift_spark.store.tables.notification_rows import read_attempt_rows

_DELIVERED = "delivered"


def send_notifications(
    config: Config,
    state: StoredState,
    incidents: Sequence[Incident],
    silences: Silences,
    now: float,
    log: RunLog,
    is_final: bool,
) -> None:
    """Send the undelivered events of `incidents` to each channel, and record every attempt in `notifications`.

    `is_final` is False while steps that can add findings are pending. The final call leaves in the checkpoint only
    the incidents that are open or have an undelivered event.
    """
    unsent_ids = {incident.id for incident in incidents if incident.is_open}
    channels = get_unique_channels(config) if incidents else []
    stored_rows = read_attempt_rows(state.reader, incidents) if channels else []
    attempt_rows = []
    for channel in channels:
        sender = NotificationSender(channel)
        delivery_log = DeliveryLog(sender.is_pager)
        # Incidents do not age while the channel is down.
        pending_since = now
        for row in stored_rows:
            if row["channel"] != channel.name:
                continue
            if row["status"] == _DELIVERED:
                delivery_log.add_row(row)
            else:
                pending_since = min(pending_since, row["attempted_at"])
        min_severity = "critical" if sender.is_pager else channel.severity
        events = find_undelivered_events(incidents, delivery_log, min_severity, silences, is_final)
        if sender.is_pager:
            pending_since = min(pending_since, _find_interrupted_run_start(state.reader, events, now))
            messages = build_pager_notifications(config, events, delivery_log, pending_since)
        else:
            summary = build_notification_summary(config, events, delivery_log)
            messages = [summary] if summary else []
        attempts = _send_messages(sender, messages, log)
        attempt_rows += build_notification_rows(channel.name, attempts, now)
        if any(status != _DELIVERED for _, status in attempts):
            unsent_ids.update(event.incident.id for event in events)
    if attempt_rows:
        _save_attempts(state, attempt_rows)
    if is_final:
        state.checkpoint.unsent_incidents = sorted(unsent_ids)


def _find_interrupted_run_start(reader: TableReader, events: Sequence[IncidentEvent], now: float) -> float:
    """Return the start of the first run since the last successful one that raised an alert of an ended incident.

    That run may have failed before it sent anything, so incidents do not age from then on. Return `now` if there is
    no such run. `runs` is read only if one of `events` announces an ended incident with an earlier run's alert.
    """
    ended_incidents = [event.incident for event in events if event.announced_alerts and not event.incident.is_open]
    creation_times = [alert.created_at for incident in ended_incidents for alert in incident.key_alerts]
    if min(creation_times, default=now) >= now:
        return now
    where = [equals("status", "succeeded"), is_in("command", ["run", "score"])]
    start_times = reader.read_table(RUNS, ["started_at"], where)["started_at"].to_pylist()
    last_success_time = max(start_times, default=-math.inf)
    return min((creation_time for creation_time in creation_times if creation_time > last_success_time), default=now)


def _save_attempts(state: StoredState, attempt_rows: Sequence[dict[str, Any]]) -> None:
    table = records_to_arrow(NOTIFICATIONS, attempt_rows)
    last_commit = read_last_commit(state.reader, NOTIFICATIONS, state.checkpoint.last_notification_commit)
    retry_on_conflict(lambda: state.store.append(NOTIFICATIONS, table, last_commit))
    state.checkpoint.last_notification_commit = CommitId(last_commit.number + 1, state.store.run_id)


def send_recovery_notification(
    config: Config, state: StoredState, log: RunLog, has_scored: bool, source_moved: bool
) -> None:
    """Resolve the page of failed runs. Call it after a run has succeeded and before that is recorded.

    A run that has not scored resolves the page only if `baseline` is the only command that failed. A run that was
    rejected for a moved source has no row in `runs`, so `source_moved` counts as a failure to score.
    """
    pagers = [sender for sender in map(NotificationSender, config.notify) if sender.is_pager]
    if not pagers:
        return
    rows = state.reader.count_by(RUNS, ["command"], [equals("status", "failed")]).to_pylist()
    failure_counts = {row["command"]: row["count"] for row in rows}
    resolved_counts = state.checkpoint.resolved_failures
    failed_commands = {command for command, count in failure_counts.items() if count != resolved_counts.get(command)}
    if source_moved:
        failed_commands.add("score")
    if not failed_commands or not (has_scored or failed_commands == {"baseline"}):
        return
    attempts = []
    for pager in pagers:
        attempts += _send_messages(pager, [build_run_notification(config, None)], log)
    if all(status == _DELIVERED for _, status in attempts):
        state.checkpoint.resolved_failures = failure_counts


def _send_messages(
    sender: NotificationSender, messages: Sequence[Notification], log: RunLog
) -> list[tuple[Notification, str]]:
    """Send `messages` in order, and return each attempt with its status. The first failure stops the rest."""
    attempts = []
    for message in messages:
        problem = sender.send_notification(message)
        attempts.append((message, "failed" if problem else _DELIVERED))
        if problem:
            log.add_note(f"A notification was not delivered, and the next run will try again: {problem}")
            break
    return attempts
