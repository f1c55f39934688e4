"""The incident list of the `status` and `alerts` commands."""

from dataclasses import dataclass
from datetime import datetime

from drift_spark.core.calendar.windows import Calendar
from drift_spark.incidents.model import EndReason, Incident, group_into_incidents
from drift_spark.incidents.silences import Silences
from drift_spark.store.filters import any_of, at_least, is_null
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.tables.alert_rows import read_alerts
from drift_spark.views.formatting import format_segment


@dataclass(frozen=True)
class IncidentStatus:
    """The summary of one incident. Its field names are keys of the JSON output."""

    incident_id: str
    subject: str
    severity: str
    state: str
    """One of open, acknowledged, muted and ended."""
    since: datetime
    windows: int
    """The number of windows with an alert."""
    message: str
    message_window: datetime
    """The start of the window that `message` describes."""
    message_segment: str
    """The name of the segment that `message` describes."""
    type: str
    """One of break, drift and performance."""
    features: list[str]
    slice: str | None
    """A SQL condition on the source that selects the affected rows."""
    ended: datetime | None = None
    end_reason: EndReason | None = None
    """None while it is open, and if an earlier store format did not record the reason."""


def list_incidents(
    reader: TableReader, calendar: Calendar, silences: Silences, ended_since: int | None = None
) -> list[IncidentStatus]:
    """Read the monitor's incidents, open incidents first. Omit those that ended before `ended_since`, if it is set."""
    row_filter = [] if ended_since is None else [any_of(is_null("incident_end"), at_least("incident_end", ended_since))]
    incidents = group_into_incidents(read_alerts(reader, row_filter))
    return [_build_incident_status(incident, calendar, silences) for incident in incidents]


def get_incident_state(incident: Incident, silences: Silences) -> str:
    """Return the first state that applies: withdrawn, ended, muted, acknowledged or open."""
    if incident.state == "withdrawn":
        return "withdrawn"
    if not incident.is_open:
        return "ended"
    if silences.is_muted(incident):
        return "muted"
    if silences.is_silenced(incident):
        return "acknowledged"
    return "open"


def _build_incident_status(incident: Incident, calendar: Calendar, silences: Silences) -> IncidentStatus:
    return IncidentStatus(
        incident_id=incident.id,
        subject=incident.subject,
        severity=incident.severity,
        state=get_incident_state(incident, silences),
        since=calendar.to_local_datetime(incident.since),
        windows=incident.window_count,
        message=incident.message,
        message_window=calendar.to_local_datetime(incident.primary_alert.window_start),
        message_segment=format_segment(incident.primary_alert.segment),
        type=incident.type,
        features=incident.features,
        slice=incident.slice,
        ended=None if incident.ended_at is None else calendar.to_local_datetime(incident.ended_at),
        end_reason=incident.end_reason,
    )
