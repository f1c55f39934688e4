"""What a channel has received, and the events of which it has yet to be notified."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from drift_spark.core.findings import Severity
from drift_spark.incidents.escalation import KnownLevels, Level
from drift_spark.incidents.model import JOINT_DRIFT_KIND, SEVERITY_RANK, Alert, Incident, get_highest_severity
from drift_spark.incidents.silences import Silences

ENDED_STATUS = "ended"
Transition = Literal["opened", "worse", "ended", "opened and ended", "worse and ended", "withdrawn"]
"""A change of an incident's state, as messages spell it."""


@dataclass
class IncidentDeliveries:
    """What one channel has received about one incident."""

    known_levels: KnownLevels = field(default_factory=KnownLevels)
    open_keys: list[str] = field(default_factory=list)
    """The deduplication keys of the announcements that no end has followed."""
    announcement_count: int = 0


class DeliveryLog:
    """What one channel has received. A pager tracks each deduplication key separately."""

    def __init__(self, is_pager: bool = False) -> None:
        self._is_pager = is_pager
        self._deliveries: defaultdict[str, IncidentDeliveries] = defaultdict(IncidentDeliveries)

    def get_deliveries(self, incident_id: str) -> IncidentDeliveries:
        return self._deliveries[incident_id]

    def add_row(self, row: Mapping[str, Any]) -> None:
        """Record a delivered row of `notifications`. Calls must be in the order of delivery."""
        incident_id = row["incident_id"]
        deliveries = self._deliveries[incident_id]
        # A pager's further keys are `ID-2` and so on. A summary has a hash, and is in a pager's log if the channel's
        # URL was another service's before.
        is_further_key = self._is_pager and row["dedup_key"].startswith(f"{incident_id}-")
        key = row["dedup_key"] if is_further_key else incident_id
        for event_key in row["events"]:
            _, status = event_key.split(":")
            if key in deliveries.open_keys:
                deliveries.open_keys.remove(key)
            if status != ENDED_STATUS:
                deliveries.open_keys.append(key)
                deliveries.announcement_count += 1
        deliveries.known_levels.add_levels(row["levels"])


class IncidentEvent(NamedTuple):
    incident: Incident
    transition: Transition
    announced_alerts: Sequence[Alert] = ()
    """The escalations that the event announces. Empty if it reports only an end."""

    @property
    def severity(self) -> Severity:
        return get_highest_severity(self.announced_alerts) if self.announced_alerts else self.incident.severity

    @property
    def levels(self) -> list[Level]:
        """The levels that the channel knows once it has received the event."""
        subjects = {alert.subject for alert in self.announced_alerts}
        return [Level.from_alert(alert) for alert in self.incident.key_alerts if alert.subject in subjects]


def find_undelivered_events(
    incidents: Iterable[Incident], log: DeliveryLog, min_severity: str, silences: Silences, is_final: bool = True
) -> list[IncidentEvent]:
    """Return at most one event per incident.

    `is_final` is False while the run's performance and joint drift steps are pending. The events that those steps
    could still revoke are then left for later.
    """
    events = []
    for incident in incidents:
        deliveries = log.get_deliveries(incident.id)
        event = _find_event(incident, deliveries, min_severity, silences)
        if event and (is_final or _is_settled(event, deliveries)):
            events.append(event)
    return events


def _find_event(
    incident: Incident, deliveries: IncidentDeliveries, min_severity: str, silences: Silences
) -> IncidentEvent | None:
    """Return the change to report. The end of an announced incident is reported regardless of `silences`."""
    is_reported_open = bool(deliveries.open_keys)
    if incident.state == "withdrawn":
        return IncidentEvent(incident, "withdrawn") if is_reported_open else None
    unsilenced_alerts = _select_by_severity(silences.list_unsilenced_alerts(incident), min_severity)
    new_alerts = [
        alert for alert in unsilenced_alerts if not deliveries.known_levels.covers_alert(alert, incident.since)
    ]
    if not incident.is_open:
        if new_alerts:
            return IncidentEvent(incident, "worse and ended" if is_reported_open else "opened and ended", new_alerts)
        return IncidentEvent(incident, "ended") if is_reported_open else None
    if new_alerts:
        return IncidentEvent(incident, "worse" if is_reported_open else "opened", new_alerts)
    if is_reported_open or not unsilenced_alerts or silences.is_muted(incident):
        return None
    reopening_alerts = _select_by_severity(incident.latest_alerts, min_severity)
    return IncidentEvent(incident, "opened", reopening_alerts) if reopening_alerts else None


def _select_by_severity(alerts: Iterable[Alert], min_severity: str) -> list[Alert]:
    return [alert for alert in alerts if SEVERITY_RANK[alert.severity] >= SEVERITY_RANK[min_severity]]


def _is_settled(event: IncidentEvent, deliveries: IncidentDeliveries) -> bool:
    """Return whether `event` follows from `results` alone, whatever the labels and the joint drift test show."""
    incident = event.incident
    if incident.type == "break":
        return True
    if incident.type == "performance" or not incident.is_open:
        return False
    for alert in event.announced_alerts:
        is_new = alert.escalation and not deliveries.known_levels.covers_alert(alert, incident.since)
        if is_new and alert.kind != JOINT_DRIFT_KIND:
            return True
    return False
