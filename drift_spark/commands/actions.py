"""Records user actions on alerts: acknowledge, accept, mute and unmute."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import date
from typing import Literal

from drift_spark.config.model import format_suggestion, parse_datetime
from drift_spark.core.calendar.windows import Calendar, parse_duration
from drift_spark.core.errors import ConfigError
from drift_spark.core.findings import FINDING_KINDS
from drift_spark.incidents.escalation import Level
from drift_spark.incidents.model import Incident, get_subject, group_into_incidents
from drift_spark.incidents.silences import Action
from drift_spark.pipeline.baseline.builder import get_system_user
from drift_spark.store.arrow_conversion import records_to_arrow
from drift_spark.store.commits import read_last_commit, retry_on_conflict
from drift_spark.store.filters import at_least, equals, is_in
from drift_spark.store.interface import Store
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import ACTIONS, ALERTS, BASELINES
from drift_spark.store.tables.actions import read_silences
from drift_spark.store.tables.alert_rows import read_alerts


def read_incidents_by_id(reader: TableReader, ids: Sequence[str]) -> list[Incident]:
    """Read the incidents with `ids`. Raises ConfigError if one does not exist."""
    incidents = group_into_incidents(read_alerts(reader, [is_in("incident_id", ids)]))
    existing_ids = {incident.id for incident in incidents}
    unknown_ids = ", ".join(repr(incident_id) for incident_id in ids if incident_id not in existing_ids)
    if unknown_ids:
        raise ConfigError(f"{reader.monitor} has no incident {unknown_ids}; `drift-spark alerts` lists them")
    return incidents


def _read_migrated_incidents(store: Store, ids: Sequence[str]) -> list[Incident]:
    """Migrate the store, and then read the incidents with `ids`. An action copies values from their rows."""
    store.ensure_current_format()
    return read_incidents_by_id(store.reader, ids)


def acknowledge_incidents(store: Store, ids: Sequence[str], reason: str | None, now: float) -> None:
    """Acknowledge all of `ids` in one commit, or none of them if one is unknown."""
    incidents = _read_migrated_incidents(store, ids)
    actions = [_build_action("acknowledge", incident, reason, now) for incident in incidents]
    _save_actions(store, *actions)


def accept_incident(store: Store, incident_id: str, reason: str, now: float) -> None:
    (incident,) = _read_migrated_incidents(store, [incident_id])
    if not reason.strip():
        raise ConfigError("--reason: must not be empty")
    if incident.type != "break" or all(alert.reference is None for alert in incident.alerts):
        raise ConfigError(
            f"{incident_id} has type `{incident.type}`; `accept` applies only to a `break` against the recent windows. "
            "Use `ack` to suppress its notifications, or `baseline --reason` to make the change part of the reference"
        )
    action = _build_action("accept", incident, reason, now)
    _save_actions(store, replace(action, other_onsets=_read_other_onsets(store.reader, incident)))


def _build_action(name: Literal["acknowledge", "accept"], incident: Incident, reason: str | None, now: float) -> Action:
    """Build an action that covers `incident` as it is now: its key alerts, and its peak in each segment and subject."""
    alerts_by_magnitude = sorted(incident.alerts, key=lambda alert: (bool(alert.is_severe), alert.magnitude or 0))
    peak_alerts = {(alert.segment, alert.subject): alert for alert in alerts_by_magnitude}
    alerts = dict.fromkeys([*incident.key_alerts, *peak_alerts.values()])
    return Action(
        name,
        get_system_user(),
        now,
        incident.id,
        incident.severity,
        reason=reason,
        levels=[asdict(Level.from_alert(alert)) for alert in alerts],
        window_end=incident.latest_alert.window_end,
    )


def _read_other_onsets(reader: TableReader, incident: Incident) -> list[int]:
    """Read the onsets of other incidents' breaks that began in the same subjects since `incident` did."""
    subjects = {alert.subject for alert in incident.key_alerts}
    where = [at_least("onset", incident.since), equals("state", "active")]
    onsets = set()
    for row in reader.count_by(ALERTS, ["incident_id", "feature", "kind", "onset"], where).to_pylist():
        if row["incident_id"] != incident.id and get_subject(row["feature"], row["kind"]) in subjects:
            onsets.add(row["onset"])
    return sorted(onsets)


def mute_alerts(store: Store, end: float, reason: str, feature: str | None, kind: str | None, now: float) -> None:
    if not reason.strip():
        raise ConfigError("--reason: must not be empty")
    if kind is not None and kind not in FINDING_KINDS:
        raise ConfigError(f"--kind: {kind!r} is none of {', '.join(FINDING_KINDS)}")
    if feature is not None:
        features = store.reader.count_by(BASELINES, ["feature"])["feature"].to_pylist()
        if feature not in features:
            raise ConfigError(f"--feature: {feature!r} is not monitored{format_suggestion(feature, features)}")
    _save_actions(store, Action("mute", get_system_user(), now, feature=feature, kind=kind, until=end, reason=reason))


def unmute_alerts(store: Store, feature: str | None, kind: str | None, now: float) -> None:
    active_mutes = read_silences(store.reader, now).mutes
    if not any(mute.feature == feature and mute.kind == kind for mute in active_mutes):
        raise ConfigError("No active mute has that --feature and --kind; `drift-spark status` lists them")
    _save_actions(store, Action("unmute", get_system_user(), now, feature=feature, kind=kind))


def parse_mute_end(until: str | date, calendar: Calendar, now: float) -> float:
    """Convert `until`, which is a date, a time or a duration from `now`, to an instant in the future."""
    try:
        is_duration = isinstance(until, str) and "-" not in until
        end = now + parse_duration(str(until)) if is_duration else calendar.to_instant(parse_datetime(until))
    except ValueError as error:
        raise ConfigError(f"--until: {error}") from None
    if end <= now:
        raise ConfigError(f"--until: {until} is in the past")
    return end


def _save_actions(store: Store, *actions: Action) -> None:
    store.ensure_current_format()
    rows = records_to_arrow(ACTIONS, actions)
    retry_on_conflict(lambda: store.append(ACTIONS, rows, read_last_commit(store.reader, ACTIONS)))
