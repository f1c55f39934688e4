"""The mutable state of an incident while windows are replayed, and its restoration from stored alerts."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from drift_spark.core.calendar.windows import DAY
from drift_spark.core.counts import Segment
from drift_spark.incidents.escalation import EscalationTracker
from drift_spark.incidents.model import (
    ESTIMATED_PERFORMANCE_KIND,
    ROW_COUNT_ASPECT,
    Alert,
    EndReason,
    IncidentType,
)

COOLDOWN_SECONDS = 14 * DAY
"""The time without an alert after which a drift incident ends, or a performance incident that has recurred.

It prevents flapping at the threshold. It is also the length of the history that a window's alerts depend on.
"""


@dataclass
class IncidentState:
    """An incident as of one window. It depends only on the milestones, the recent alerts and the latest alerts."""

    id: str
    type: IncidentType
    baseline_version: int
    """That of its latest alerts."""
    end: int | None = None
    """The instant at which it ended, or None while it is open."""
    end_reason: EndReason | None = None
    cooldown: int = 0
    """The seconds without an alert after which it may end, if it has recurred."""
    window_count: int = 0
    latest_alerts: list[Alert] = field(default_factory=list)
    """Its alerts in the last window that has any."""
    causes: set[str] = field(default_factory=set)
    breaks: set[tuple[str, Segment, str | None]] = field(default_factory=set)
    """The cause, segment and feature of each tracked break. After a new baseline, incidents may share a cause."""
    tracker: EscalationTracker = field(default_factory=EscalationTracker)
    _first_alerts: dict[tuple[Segment, str | None, str, bool], Alert] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.end is None

    @property
    def last_window_start(self) -> int:
        return self.latest_alerts[0].window_start

    @property
    def last_window_end(self) -> int:
        return self.latest_alerts[0].window_end

    @property
    def latest_onset(self) -> int:
        """The start of the episode to which the latest alerts belong."""
        return min(alert.window_start if alert.onset is None else alert.onset for alert in self.latest_alerts)

    @property
    def has_only_estimates(self) -> bool:
        return all(alert.kind == ESTIMATED_PERFORMANCE_KIND for alert in self._first_alerts.values())

    def is_first_of_kind(self, alert: Alert) -> bool:
        """Return whether no earlier alert has the same segment, feature and kind, and a magnitude if `alert` does."""
        return _get_series_key(alert) not in self._first_alerts

    def get_expected_row_count(self, segment: Segment) -> float:
        """Return the largest row count that the first and the latest alerts on `segment` expected."""
        alerts = [*self._first_alerts.values(), *self.latest_alerts]
        alerts = [alert for alert in alerts if alert.segment == segment and alert.subject.aspect == ROW_COUNT_ASPECT]
        return max(alert.expected or 0 for alert in alerts)

    def add_alert(self, alert: Alert) -> None:
        """Record `alert`. Calls must be in ascending order of window."""
        if not self.latest_alerts or self.last_window_start != alert.window_start:
            self.latest_alerts = []
            self.window_count = alert.window_number or self.window_count + 1
        self.latest_alerts.append(alert)
        self.baseline_version = alert.baseline_version or self.baseline_version
        self.cooldown = alert.cooldown or 0
        self._first_alerts.setdefault(_get_series_key(alert), alert)
        self.tracker.add_alert(alert)
        if alert.cause:
            self.causes.add(alert.cause)
            self.breaks.add((alert.cause, alert.segment, alert.feature))

    def set_end(self, instant: int | None, reason: EndReason | None) -> None:
        self.end = instant
        self.end_reason = reason


def restore_incidents(stored_alerts: Iterable[Alert], replay_start: int, baseline_version: int) -> list[IncidentState]:
    """Return the incidents as they were at `replay_start`. `baseline_version` stands in for an unknown one."""
    incident_by_id: dict[str, IncidentState] = {}
    for alert in sorted(stored_alerts, key=lambda alert: (alert.window_start, alert.alert_id)):
        if alert.state != "active" or alert.window_start >= replay_start:
            continue
        if alert.incident_id not in incident_by_id:
            incident_by_id[alert.incident_id] = IncidentState(alert.incident_id, alert.incident_type, baseline_version)
        incident = incident_by_id[alert.incident_id]
        incident.add_alert(alert)
        # An end inside the replayed range is derived again.
        if alert.incident_end is not None and alert.incident_end < replay_start:
            incident.set_end(alert.incident_end, alert.end_reason)
        else:
            incident.set_end(None, None)
    return list(incident_by_id.values())


def _get_series_key(alert: Alert) -> tuple[Segment, str | None, str, bool]:
    return alert.segment, alert.feature, alert.kind, alert.magnitude is None
