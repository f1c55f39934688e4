"""Alerts, and the incidents that group them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from drift_spark.core.calendar.windows import Span, Window
from drift_spark.core.counts import Segment
from drift_spark.core.evidence import Evidence
from drift_spark.core.findings import FINDING_KINDS, Severity
from drift_spark.core.formatting import format_list, quote_value
from drift_spark.core.magnitude import Magnitude

STALE_KIND = "stale"
PERFORMANCE_KIND = "performance"
ESTIMATED_PERFORMANCE_KIND = "estimated_performance"
JOINT_DRIFT_KIND = "joint_drift"
SEVERITY_RANK = {"warning": 1, "critical": 2}
IncidentType = Literal["break", "drift", "performance"]
Escalation = Literal["new_cause", "critical", "severe", "grown", "recurred"]
EndReason = Literal["recovered", "accepted", "segment_retired", "unmonitored", "new_baseline", "withdrawn", "merged"]
END_REASON_DESCRIPTIONS: Mapping[EndReason, str] = {
    "recovered": "recovered",
    "accepted": "accepted",
    "segment_retired": "segment retired",
    "unmonitored": "no longer monitored",
    "new_baseline": "new baseline",
    "withdrawn": "withdrawn",
    "merged": "merged into another incident",
}
ROW_COUNT_ASPECT = "row_count"
MISSING_VALUES_ASPECT = "missing_values"
_ASPECT_BY_KIND = {
    "volume": ROW_COUNT_ASPECT,
    "gap": ROW_COUNT_ASPECT,
    STALE_KIND: ROW_COUNT_ASPECT,
    "missing_values": MISSING_VALUES_ASPECT,
    "missing_column": "column",
    "type_changed": "column",
    ESTIMATED_PERFORMANCE_KIND: PERFORMANCE_KIND,
}
_TITLE_BY_KIND = {
    "volume": "row volume",
    "gap": "data gap",
    STALE_KIND: "stale source",
    PERFORMANCE_KIND: "model performance",
}
"""The titles of alerts without a feature. The default is the kind, with spaces for underscores."""
_VALUE_KIND_INDICES = range(FINDING_KINDS.index("missing_values"), FINDING_KINDS.index("slow_drift"))
"""The kinds of a break in a feature's values. None of them is upstream of another."""
_SCHEMA_KIND_INDICES = range(FINDING_KINDS.index("missing_column"), FINDING_KINDS.index("column_added"))


class Subject(NamedTuple):
    """What an alert is about, in any segment. It stays the same when a fault is diagnosed as another kind."""

    feature: str | None
    aspect: str


@dataclass(frozen=True)
class Alert:
    """One row of the alerts table."""

    alert_id: str
    incident_id: str
    window_start: int
    window_end: int
    segment_key: str | None
    segment_value: str | None
    feature: str | None
    kind: str
    severity: Severity
    state: Literal["active", "withdrawn"]
    message: str
    incident_state: Literal["open", "ended"]
    incident_end: int | None
    created_at: float
    withdrawn_at: float | None
    incident_type: IncidentType
    reference: str | None = None
    observed: float | None = None
    expected: float | None = None
    slice: str | None = None
    importance: float | None = None
    baseline_version: int | None = None
    """None in a row of format 1 or 2 until a run derives it again, like the other optional fields below."""
    magnitude: float | None = None
    magnitude_error: float | None = None
    is_severe: bool | None = None
    escalation: Escalation | None = None
    """Why the alert must be announced. None if it only continues what was announced before."""
    end_reason: EndReason | None = None
    is_milestone: bool = True
    """Whether it is an escalation, sets a level for later ones, or is its incident's first of a segment and kind."""
    cause: str | None = None
    """The cause key of a break that the detector tracks."""
    onset: int | None = None
    """The start of the window in which the alert's break began."""
    window_number: int | None = None
    """The number of windows in which the incident has alerts, up to and including this one."""
    cooldown: int | None = None
    """The seconds without an alert after which the incident may end."""
    evidence: Evidence = ()

    @property
    def subject(self) -> Subject:
        return get_subject(self.feature, self.kind)

    @property
    def segment(self) -> Segment:
        return Segment(self.segment_key, self.segment_value)


@dataclass(frozen=True)
class Incident:
    """The alerts that share an `incident_id`.

    Its properties depend only on `key_alerts`, so a run need not load the other alerts of a long incident.
    """

    alerts: tuple[Alert, ...]
    """At least one alert, in ascending order of window."""

    @property
    def id(self) -> str:
        return self.latest_alert.incident_id

    @property
    def latest_alert(self) -> Alert:
        return self.alerts[-1]

    @cached_property
    def latest_alerts(self) -> list[Alert]:
        """The alerts in the last window that has any."""
        latest_start = self.latest_alert.window_start
        return [alert for alert in self.alerts if alert.window_start == latest_start]

    @cached_property
    def key_alerts(self) -> list[Alert]:
        """The milestones and the latest alerts, in ascending order of window."""
        latest_start = self.latest_alert.window_start
        return [alert for alert in self.alerts if alert.is_milestone or alert.window_start == latest_start]

    @cached_property
    def escalations(self) -> list[Alert]:
        """The alerts that must be announced. If none is marked, the first alert of the highest severity."""
        escalations = [alert for alert in self.alerts if alert.escalation]
        return escalations or [next(alert for alert in self.key_alerts if alert.severity == self.severity)]

    @property
    def since(self) -> int:
        """The start of the first window with an alert."""
        return self.alerts[0].window_start

    @property
    def window_count(self) -> int:
        if self.latest_alert.window_number is not None and self.state != "withdrawn":
            return self.latest_alert.window_number
        return len({alert.window_start for alert in self.alerts})

    @property
    def is_open(self) -> bool:
        return self.latest_alert.incident_state == "open"

    @property
    def severity(self) -> Severity:
        """The highest severity of any of its alerts."""
        return get_highest_severity(self.key_alerts)

    @property
    def type(self) -> IncidentType:
        return self.latest_alert.incident_type

    @property
    def state(self) -> str:
        """One of "open", "ended" and "withdrawn"."""
        if self.latest_alert.state == "withdrawn":
            return "withdrawn"
        return self.latest_alert.incident_state

    @property
    def ended_at(self) -> int | None:
        return self.latest_alert.incident_end

    @property
    def end_reason(self) -> EndReason | None:
        """Why it ended. None while it is open, and if an earlier store format did not record the reason."""
        if self.state == "withdrawn":
            return self.latest_alert.end_reason or "withdrawn"
        return self.latest_alert.end_reason

    @property
    def features(self) -> list[str]:
        """The features by descending importance. Ties go to the primary alert, then to the earliest alert."""
        importance_by_feature = {alert.feature: alert.importance or 0 for alert in self.key_alerts}
        alerts = (self.primary_alert, *self.key_alerts)
        features = dict.fromkeys(alert.feature for alert in alerts if alert.feature is not None)
        return sorted(features, key=lambda feature: -importance_by_feature[feature])

    @cached_property
    def primary_alert(self) -> Alert:
        """The alert that represents the incident: the latest key alert of the highest severity.

        Within a window, ties go to the stage that is furthest upstream: the schema, the row count, the values, the
        model. Within a stage they go to the most important feature, then to the kind, then to the effect size.
        """
        return max(self.key_alerts, key=_get_alert_priority)

    @property
    def slice(self) -> str | None:
        """The slice of the primary alert's break, as found at its onset. Another break's slice could contradict it."""
        primary_alert = self.primary_alert
        if primary_alert.slice or primary_alert.onset == primary_alert.window_start:
            return primary_alert.slice
        for alert in self.key_alerts:
            is_same_subject = alert.segment == primary_alert.segment and alert.subject == primary_alert.subject
            if alert.slice and is_same_subject and alert.onset == primary_alert.onset:
                return alert.slice
        return None

    @property
    def subject(self) -> str:
        """A short title, such as "age in country = FR and 2 more"."""
        primary_alert = self.primary_alert
        kind = primary_alert.kind
        subject = primary_alert.feature or _TITLE_BY_KIND.get(kind, kind.replace("_", " "))
        if primary_alert.segment_key:
            segment_value = "null" if primary_alert.segment_value is None else primary_alert.segment_value
            subject += f" in {primary_alert.segment_key} = {segment_value}"
        other_features = self._list_other_features()
        if other_features:
            subject += f" and {len(other_features)} more"
        return subject

    @property
    def message(self) -> str:
        """The primary alert's message, followed by the affected slice and the other features."""
        message = self.primary_alert.message
        if self.slice and not self._is_slice_redundant(self.slice):
            message += f" It began in the rows where {self.slice}."
        if row_loss := self._find_other_row_loss():
            message += f" {row_loss.message}"
        quoted_features = [quote_value(feature) for feature in self._list_other_features()]
        if quoted_features:
            message += f" Also: {format_list(quoted_features)}."
        return message

    def _find_other_row_loss(self) -> Alert | None:
        """Return the latest critical key alert on the row count, unless the primary alert is about the row count."""
        if self.primary_alert.subject.aspect == ROW_COUNT_ASPECT:
            return None
        alerts = [alert for alert in self.key_alerts if alert.subject.aspect == ROW_COUNT_ASPECT]
        return next((alert for alert in reversed(alerts) if alert.severity == "critical"), None)

    def _list_other_features(self) -> list[str]:
        return [feature for feature in self.features if feature != self.primary_alert.feature]

    def _is_slice_redundant(self, slice_condition: str) -> bool:
        """Return whether the primary alert's message or segment already conveys `slice_condition`."""
        if slice_condition in self.primary_alert.message:
            return True
        is_single_condition = " AND " not in slice_condition and " OR " not in slice_condition
        return bool(self.primary_alert.segment_key) and is_single_condition


@dataclass(frozen=True)
class WindowObservation:
    """The evidence in a scored window. A window ends only the incidents for which it has enough data."""

    window: Window
    baseline_version: int
    has_rows: bool
    evaluated_segments: frozenset[Segment]
    """Segments with enough rows to evaluate drift."""
    labelled_segments: frozenset[Segment] = frozenset()
    """Segments with a performance verdict."""
    estimated_segments: frozenset[Segment] = frozenset()
    """Segments whose labels are pending and whose performance estimate is in range."""
    row_counts: Mapping[Segment, int] | None = None
    """The row count of the whole table and of each segment. None if they were not read."""
    status_by_feature: Mapping[str, str] | None = None
    """The whole-table status of each monitored feature. None if they were not read."""
    reference_span: Span | None = None
    """The reference period of the window's baseline, if it has one and the window is its first."""
    suppressed_magnitudes: Mapping[Segment, Magnitude] = field(default_factory=dict)
    """The segments' drops in performance that the whole table's alert has replaced."""


def group_into_incidents(alerts: Iterable[Alert], state: str = "active") -> list[Incident]:
    """Group the `alerts` in `state` by incident. Open incidents come first, then critical ones, then recent ones."""
    sorted_alerts = sorted(alerts, key=_get_alert_order)
    alerts_by_incident = defaultdict(list)
    for alert in sorted_alerts:
        if alert.state == state:
            alerts_by_incident[alert.incident_id].append(alert)
    incidents = [Incident(tuple(incident_alerts)) for incident_alerts in alerts_by_incident.values()]
    return sorted(incidents, key=_get_display_order)


def list_all_incidents(alerts: Sequence[Alert]) -> list[Incident]:
    """Return the incidents that have active alerts, followed by those whose alerts are all withdrawn."""
    incidents = group_into_incidents(alerts)
    active_ids = {incident.id for incident in incidents}
    incidents += [incident for incident in group_into_incidents(alerts, "withdrawn") if incident.id not in active_ids]
    return incidents


def get_highest_severity(alerts: Iterable[Alert]) -> Severity:
    return max((alert.severity for alert in alerts), key=SEVERITY_RANK.__getitem__)


def get_subject(feature: str | None, kind: str) -> Subject:
    """Return the subject of an alert. A feature's missing values, present values and column are separate subjects."""
    default_aspect = kind if feature is None else "present_values"
    return Subject(feature, _ASPECT_BY_KIND.get(kind, default_aspect))


def get_incident_type(kind: str) -> IncidentType:
    """Return the incident type that an alert's `kind` implies when nothing else is known about the alert."""
    if kind in (PERFORMANCE_KIND, ESTIMATED_PERFORMANCE_KIND):
        return "performance"
    if kind in ("slow_drift", JOINT_DRIFT_KIND):
        return "drift"
    return "break"


def compute_short_hash(*parts: object) -> str:
    """Return a stable 12-digit hexadecimal hash of JSON-serializable `parts`."""
    serialized = json.dumps(parts).encode()
    return hashlib.sha256(serialized).hexdigest()[:12]


def _get_alert_order(alert: Alert) -> tuple[int, int, str, str]:
    return alert.window_start, SEVERITY_RANK[alert.severity], alert.kind, alert.alert_id


def _get_alert_priority(alert: Alert) -> tuple[int, int, int, float, int, float]:
    effect_size = abs((alert.observed or 0) - (alert.expected or 0))
    if alert.feature is None and alert.expected:
        # Figures without a feature, such as row counts, are compared by their relative change.
        effect_size /= alert.expected
    kind_index = FINDING_KINDS.index(alert.kind)
    stage_index = kind_index
    for indices in (_SCHEMA_KIND_INDICES, _VALUE_KIND_INDICES):
        if kind_index in indices:
            stage_index = indices.start
    severity_rank = SEVERITY_RANK[alert.severity]
    return severity_rank, alert.window_start, -stage_index, alert.importance or 0, -kind_index, effect_size


def _get_display_order(incident: Incident) -> tuple[bool, int, int, str]:
    severity_rank = SEVERITY_RANK[incident.severity]
    return not incident.is_open, -severity_rank, -incident.latest_alert.window_start, incident.subject
