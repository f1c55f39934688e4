"""Assignment of each finding to an incident: one that it continues, one that it reopens, or a new one."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from drift_spark.core.findings import Finding
from drift_spark.incidents.escalation import find_recurrence_period
from drift_spark.incidents.model import (
    ESTIMATED_PERFORMANCE_KIND,
    JOINT_DRIFT_KIND,
    PERFORMANCE_KIND,
    SEVERITY_RANK,
    STALE_KIND,
    Alert,
    IncidentType,
    WindowObservation,
    compute_short_hash,
    get_incident_type,
    get_subject,
)
from drift_spark.incidents.state import COOLDOWN_SECONDS, IncidentState


class AlertKey(NamedTuple):
    """The identity of a finding and of its alert. Alert ids are hashes of these fields, in this order."""

    window_start: int
    segment_key: str | None
    segment_value: str | None
    feature: str | None
    kind: str


class Assignment(NamedTuple):
    finding: Finding
    incident: IncidentState


class IncidentCorrelator:
    """The incidents of one monitor, and the rules that assign findings to them one window at a time."""

    def __init__(
        self,
        monitor: str,
        restored_incidents: Iterable[IncidentState],
        stored_alerts: Mapping[AlertKey, Alert],
        accepted_until: Mapping[str, int],
        inherited_ids: Mapping[str, str],
    ) -> None:
        """Start from `restored_incidents`. `inherited_ids` replaces generated ids with those of stored incidents."""
        self._monitor = monitor
        self._stored_alerts = stored_alerts
        self._accepted_until = accepted_until
        self._inherited_ids = inherited_ids
        self.incident_by_id = {incident.id: incident for incident in restored_incidents}
        self.recent_incidents = list(self.incident_by_id.values())
        """The incidents that are open, or that ended recently enough to recur."""
        self._incident_by_cause: dict[str, IncidentState] = {}
        for incident in self.recent_incidents:
            self._incident_by_cause |= dict.fromkeys(incident.causes, incident)

    def drop_expired_incidents(self, instant: int) -> None:
        """Forget the incidents that ended more than COOLDOWN_SECONDS before `instant`."""
        retained_incidents = []
        for incident in self.recent_incidents:
            if incident.end is None or incident.end >= instant - COOLDOWN_SECONDS:
                retained_incidents.append(incident)
                continue
            for cause in incident.causes:
                if self._incident_by_cause.get(cause) is incident:
                    del self._incident_by_cause[cause]
        self.recent_incidents = retained_incidents

    def find_tracking_incident(self, finding: Finding) -> IncidentState | None:
        """Return the incident that has the break of `finding`, or else its cause, if that is a tracked break."""
        cause = get_tracked_cause(finding)
        return (self._find_break_owner(finding) or self._incident_by_cause.get(cause)) if cause else None

    def assign_findings(
        self, observation: WindowObservation, findings: Sequence[Finding], history: Sequence[WindowObservation]
    ) -> list[Assignment]:
        """Return each of one window's `findings` with its incident, creating incidents where none applies.

        `history` holds the preceding observations, ascending.
        """
        assignments = []
        new_findings = []
        joint_drift_findings = []
        for finding in sorted(findings, key=_get_assignment_order):
            if finding.kind == JOINT_DRIFT_KIND:
                joint_drift_findings.append(finding)
            elif incident := self._find_continued_incident(finding, observation, history):
                assignments.append(Assignment(finding, incident))
            else:
                new_findings.append(finding)

        for (incident_type, cause), group in _group_by_type_and_cause(new_findings).items():
            incident = _find_incident_with_cause(assignments, cause)
            if incident is None:
                incident = self._reopen_recurring_incident(incident_type, group, observation)
            if incident is None:
                incident = self._create_incident(incident_type, group, observation)
            assignments.extend(Assignment(finding, incident) for finding in group)

        for finding in joint_drift_findings:
            # A break in any feature also changes the joint distribution, so that needs no separate incident.
            incident = _find_feature_break(assignments)
            if incident is None:
                incident = self._find_open_incident("drift")
            if incident is None:
                incident = self._create_incident("drift", [finding], observation)
            assignments.append(Assignment(finding, incident))

        for finding, incident in assignments:
            if tracked_cause := get_tracked_cause(finding):
                self._incident_by_cause[tracked_cause] = incident
        return assignments

    def _find_continued_incident(
        self, finding: Finding, observation: WindowObservation, history: Sequence[WindowObservation]
    ) -> IncidentState | None:
        """Return the existing incident that `finding` continues, if any."""
        if finding.kind == STALE_KIND:
            return None  # It has no magnitude, so it could not exceed an open loss of rows.
        incident_type = _classify_finding(finding)
        if incident_type != "break":
            return self._find_open_incident(incident_type)
        incident = self._find_break_owner(finding) or self._find_untracked_break(finding, observation, history)
        return incident or self.find_tracking_incident(finding)

    def _find_break_owner(self, finding: Finding) -> IncidentState | None:
        """Return the incident with an earlier alert of the same tracked break."""
        key = (get_tracked_cause(finding), finding.segment, finding.feature)
        return next((incident for incident in reversed(self.recent_incidents) if key in incident.breaks), None)

    def _find_untracked_break(
        self, finding: Finding, observation: WindowObservation, history: Sequence[WindowObservation]
    ) -> IncidentState | None:
        """Return an uninterrupted break in the same feature or row count, among those without a break state.

        A finding without a comparison, such as `missing_column`, has no break state, and a new baseline resets it.
        """
        for incident in self.recent_incidents:
            if not incident.is_open or incident.type != "break":
                continue
            has_same_baseline = incident.baseline_version == observation.baseline_version
            for alert in incident.latest_alerts:
                is_tracked = has_same_baseline and alert.cause is not None
                if is_tracked or not _has_same_target(alert, finding):
                    continue
                if not _is_interrupted(incident, observation, history):
                    return incident
        return None

    def _find_open_incident(self, incident_type: IncidentType) -> IncidentState | None:
        for incident in self.recent_incidents:
            if incident.type == incident_type and incident.is_open:
                return incident
        return None

    def _reopen_recurring_incident(
        self, incident_type: IncidentType, findings: Sequence[Finding], observation: WindowObservation
    ) -> IncidentState | None:
        """Return the recent incident of which `findings` are a recurrence, if any, and extend its cooldown."""
        for incident in self.recent_incidents:
            if incident.type != incident_type or not incident.latest_alerts:
                continue
            if incident.baseline_version != observation.baseline_version:
                continue
            if cooldown := self._get_recurrence_cooldown(incident, findings, observation.window.start):
                incident.cooldown = cooldown
                return incident
        return None

    def _get_recurrence_cooldown(
        self, incident: IncidentState, findings: Sequence[Finding], window_start: int
    ) -> int | None:
        """Return the cooldown that `incident` gets if `findings` are its recurrence, and None if they are not."""
        gap_seconds = window_start - incident.last_window_end
        if incident.type == "performance":
            return COOLDOWN_SECONDS if gap_seconds < COOLDOWN_SECONDS else None
        # Accepting a single step says nothing about the next one. Accepting a break that has recurred does.
        is_accepted_step = window_start >= self._accepted_until.get(incident.id, math.inf) and not incident.cooldown
        if incident.type == "drift" or gap_seconds <= 0 or is_accepted_step:
            return None
        latest_signatures = {_get_signature(alert) for alert in incident.latest_alerts}
        if any(_get_signature(finding) not in latest_signatures for finding in findings):
            return None
        return find_recurrence_period(incident.latest_onset, window_start)

    def _create_incident(
        self, incident_type: IncidentType, findings: Sequence[Finding], observation: WindowObservation
    ) -> IncidentState:
        incident = IncidentState(self._choose_incident_id(findings), incident_type, observation.baseline_version)
        self.incident_by_id[incident.id] = incident
        self.recent_incidents.append(incident)
        return incident

    def _choose_incident_id(self, findings: Sequence[Finding]) -> str:
        """Return an unused id: that of a stored alert for one of `findings`, or else a hash of the first finding."""
        first_key = get_alert_key(findings[0])
        if first_key.kind == STALE_KIND:
            # When later rows arrive, the empty window is scored as a gap. That is the same outage and incident.
            first_key = first_key._replace(kind="gap")
        first_alert_id = compute_short_hash(self._monitor, *first_key)
        hashes = (compute_short_hash("incident", first_alert_id, attempt) for attempt in itertools.count())
        generated_ids = (self._inherited_ids.get(generated_id, generated_id) for generated_id in hashes)
        candidate_ids = itertools.chain(list_stored_incident_ids(findings, self._stored_alerts), generated_ids)
        return next(incident_id for incident_id in candidate_ids if incident_id not in self.incident_by_id)


def get_alert_key(finding: Finding | Alert) -> AlertKey:
    segment = finding.segment
    return AlertKey(finding.window_start, segment.key, segment.value, finding.feature, finding.kind)


def get_tracked_cause(finding: Finding) -> str | None:
    """Return the cause key of a break that the detector tracks, and None for any other finding."""
    if finding.since is None:
        return None
    return finding.cause or compute_short_hash(finding.since, *finding.segment, finding.feature)


def list_stored_incident_ids(findings: Iterable[Finding | Alert], stored_alerts: Mapping[AlertKey, Alert]) -> list[str]:
    """Return the incident ids of the stored alerts for `findings`, in their order."""
    keys = [get_alert_key(finding) for finding in findings]
    # When labels confirm an estimated drop in performance, it remains the same incident.
    keys += [key._replace(kind=ESTIMATED_PERFORMANCE_KIND) for key in keys if key.kind == PERFORMANCE_KIND]
    return [stored_alerts[key].incident_id for key in keys if key in stored_alerts]


def _get_assignment_order(finding: Finding) -> tuple[int, str, str, str]:
    """Return a sort key that puts the most severe finding first. The order determines the ids of new incidents."""
    return -SEVERITY_RANK[finding.severity], finding.kind, finding.feature or "", str(finding.segment)


def _group_by_type_and_cause(findings: Sequence[Finding]) -> dict[tuple[IncidentType, object], list[Finding]]:
    """Group breaks by cause, and other findings by incident type alone. A break without a cause is its own group."""
    groups: dict[tuple[IncidentType, object], list[Finding]] = defaultdict(list)
    for finding in findings:
        incident_type = _classify_finding(finding)
        cause: object = None
        if incident_type == "break":
            cause = finding.cause or get_alert_key(finding)
        groups[incident_type, cause].append(finding)
    return groups


def _find_incident_with_cause(assignments: Sequence[Assignment], cause: object) -> IncidentState | None:
    """Return the incident of the first tracked break in `assignments` that has `cause`."""
    for finding, incident in assignments:
        if finding.since is not None and finding.cause == cause:
            return incident
    return None


def _find_feature_break(assignments: Sequence[Assignment]) -> IncidentState | None:
    for finding, incident in assignments:
        if finding.feature is not None and incident.type == "break":
            return incident
    return None


def _classify_finding(finding: Finding) -> IncidentType:
    """Return the incident type. A difference from the frozen reference that has no onset is drift, not a break."""
    incident_type = get_incident_type(finding.kind)
    if incident_type == "break" and finding.reference == "frozen" and finding.since is None:
        return "drift"
    return incident_type


def _get_signature(finding: Finding | Alert) -> tuple[object, str | None, str]:
    """Return the fields that must match for a finding to be a recurrence of another."""
    return finding.segment, finding.feature, finding.kind


def _has_same_target(alert: Alert, finding: Finding) -> bool:
    """Return whether both are about one feature in one segment or, without a feature, about the same subject."""
    if alert.segment != finding.segment or alert.feature != finding.feature:
        return False
    return finding.feature is not None or alert.subject == get_subject(None, finding.kind)


def _is_interrupted(
    incident: IncidentState, observation: WindowObservation, history: Sequence[WindowObservation]
) -> bool:
    """Return whether a window with rows and with the baseline of `observation` follows the incident's last alert."""
    for earlier in reversed(history):
        if earlier.window.start < incident.last_window_end:
            return False
        if earlier.has_rows and earlier.baseline_version == observation.baseline_version:
            return True
    return False
