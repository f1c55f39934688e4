"""Infer the levels of the actions and notifications that were written in format 1 or 2.

Those rows record only an incident's severity and a time. Their levels are inferred on read, and are not stored: they
depend on the incident's alerts, which get their magnitudes only when the first run after the migration derives them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from drift_spark.incidents.escalation import Level
from drift_spark.incidents.model import Alert, Incident
from drift_spark.incidents.silences import Action
from drift_spark.store.filters import is_in
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.tables.alert_rows import read_alerts

Row = dict[str, Any]


def fill_action_levels(reader: TableReader, actions: Sequence[Action]) -> list[Action]:
    """Return `actions`, with levels in each acknowledgement and acceptance. `alerts` is read only if one lacks them."""
    alerts_by_incident = _read_incident_alerts(reader, [action for action in actions if action.levels is None])
    filled_actions = []
    for action in actions:
        if action.incident_id and action.levels is None:
            levels = infer_levels(alerts_by_incident[action.incident_id], action.severity, action.created_at)
            action = replace(action, levels=levels)
        filled_actions.append(action)
    return filled_actions


def fill_accepted_breaks(reader: TableReader, acceptances: Sequence[Action]) -> list[Action]:
    """Return `acceptances`. One without `window_end` gets it, and the measured levels that the detector adopts."""
    alerts_by_incident = _read_incident_alerts(reader, [action for action in acceptances if action.window_end is None])
    filled_actions = []
    for action in acceptances:
        if action.incident_id and action.window_end is None:
            action = _cover_break_alerts(action, alerts_by_incident[action.incident_id])
        filled_actions.append(action)
    return filled_actions


def split_notification_rows(rows: Iterable[Row], incidents: Iterable[Incident]) -> list[Row]:
    """Return `rows` of `notifications`, with each row that has no `incident_id` replaced by one row per event.

    Of such rows, failed attempts are omitted, and so are the events of incidents that are not among `incidents`.
    """
    alerts_by_incident = {incident.id: incident.alerts for incident in incidents}
    split_rows = []
    for row in rows:
        if row["incident_id"] is not None:
            split_rows.append(row)
        elif row["status"] == "delivered":
            split_rows += _split_events(row, alerts_by_incident)
    return split_rows


def infer_levels(alerts: Sequence[Alert], severity: str | None, recorded_at: float) -> list[Row]:
    """Return levels that cover, up to `severity` and at any magnitude, the `alerts` that existed at `recorded_at`.

    `alerts` are those of one incident. Its first window is always covered, because a restatement can move it.
    """
    first_start = min((alert.window_start for alert in alerts if alert.state == "active"), default=None)
    upper_bounds = {"severity": severity or "warning", "is_severe": True, "magnitude": None, "magnitude_error": None}
    levels = []
    for alert in alerts:
        if alert.created_at <= recorded_at or alert.window_start == first_start:
            levels.append(asdict(Level.from_alert(alert)) | upper_bounds)
    return levels


def _read_incident_alerts(reader: TableReader, actions: Iterable[Action]) -> defaultdict[str, list[Alert]]:
    """Read the alerts of the incidents that `actions` name, by incident id."""
    alerts_by_incident: defaultdict[str, list[Alert]] = defaultdict(list)
    incident_ids = {action.incident_id for action in actions if action.incident_id}
    if incident_ids:
        for alert in read_alerts(reader, [is_in("incident_id", sorted(incident_ids))]):
            alerts_by_incident[alert.incident_id].append(alert)
    return alerts_by_incident


def _cover_break_alerts(action: Action, alerts: Sequence[Alert]) -> Action:
    """Cover the break `alerts` that were raised by the time of `action`, or else the earliest ones."""
    break_alerts = [alert for alert in alerts if alert.incident_type == "break"]
    if not break_alerts:
        return action
    cutoff = max(action.created_at, min(alert.created_at for alert in break_alerts))
    covered_alerts = [alert for alert in break_alerts if alert.created_at <= cutoff]
    levels = [asdict(Level.from_alert(alert)) for alert in covered_alerts]
    return replace(action, levels=levels, window_end=max(alert.window_end for alert in covered_alerts))


def _split_events(row: Row, alerts_by_incident: Mapping[str, Sequence[Alert]]) -> list[Row]:
    """Return one row for each event of `row` whose incident is in `alerts_by_incident`."""
    event_rows = []
    for event_key in row["events"]:
        incident_id, status = event_key.split(":")
        if incident_id in alerts_by_incident:
            severity = "critical" if status == "ended" else status
            levels = infer_levels(alerts_by_incident[incident_id], severity, row["attempted_at"])
            event_rows.append(row | {"incident_id": incident_id, "events": [event_key], "levels": levels})
    return event_rows
