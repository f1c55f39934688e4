"""Derivation of alerts from findings. Windows are replayed in order to open and end incidents and withdraw alerts."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from drift_spark.core.calendar.windows import Span
from drift_spark.core.findings import Finding
from drift_spark.incidents.correlation import (
    AlertKey,
    IncidentCorrelator,
    get_alert_key,
    get_tracked_cause,
    list_stored_incident_ids,
)
from drift_spark.incidents.model import (
    JOINT_DRIFT_KIND,
    SEVERITY_RANK,
    Alert,
    Escalation,
    WindowObservation,
    compute_short_hash,
    get_subject,
)
from drift_spark.incidents.recovery import find_end_reason, is_drift_masked, is_ended_by_baseline
from drift_spark.incidents.silences import Silences
from drift_spark.incidents.state import COOLDOWN_SECONDS, IncidentState, restore_incidents

LOOKBACK_SECONDS = COOLDOWN_SECONDS
"""A window's alerts depend on the windows that end less than this time before it starts, and on milestones."""


@dataclass(frozen=True)
class MonitorContext:
    """The inputs of a derivation that belong to no window."""

    accepted_until: Mapping[str, int] = field(default_factory=dict)
    """The instant at which each accepted incident ends, by incident id."""
    silences: Silences | None = None
    """The levels at which incidents were acknowledged and accepted."""
    has_model: bool = True
    """Whether the model's performance is still monitored."""


def derive_alerts(
    monitor: str,
    findings: Iterable[Finding],
    timeline: Sequence[WindowObservation],
    stored_alerts: Sequence[Alert],
    now: float,
    context: MonitorContext | None = None,
    newest: tuple[int, Span | None] | None = None,
    history: Sequence[WindowObservation] = (),
) -> list[Alert]:
    """Return the updated `stored_alerts` and the new alerts, sorted by window. The derivation is idempotent.

    Stored alerts before `timeline` are continued, and only their incident's state changes. Any other stored alert
    without a finding is withdrawn. An incident keeps its id when its windows are restated.

    Args:
        monitor: The monitor's name, which is part of every new id.
        findings: The findings of the windows in `history` and `timeline`.
        timeline: The ascending observations of the windows to replay, up to the newest.
        stored_alerts: The alerts from the start of `history` on, and the milestones and the last earlier alerts of
            the incidents that had not ended by then.
        now: The creation or withdrawal time to record.
        context: Users' actions, and the current settings.
        newest: The version and the reference period of the newest baseline.
        history: The observations of the LOOKBACK_SECONDS before `timeline`, ascending.
    """
    if not timeline:
        return list(stored_alerts)
    findings_by_window = defaultdict(list)
    for finding in findings:
        findings_by_window[finding.window_start].append(finding)

    def replay_timeline(inherited_ids: Mapping[str, str]) -> _Replay:
        replay = _Replay(monitor, stored_alerts, timeline[0], history, now, context or MonitorContext(), inherited_ids)
        replay.restore_recoveries(findings_by_window)
        for observation in timeline:
            replay.advance_to_window(observation, findings_by_window[observation.window.start])
        replay.apply_current_state(timeline[-1].window.end, newest)
        return replay

    replay = replay_timeline({})
    if inherited_ids := replay.find_inherited_ids():
        replay = replay_timeline(inherited_ids)
    return replay.list_alerts()


class _Replay:
    """One pass over the timeline."""

    def __init__(
        self,
        monitor: str,
        stored_alerts: Sequence[Alert],
        first_observation: WindowObservation,
        history: Sequence[WindowObservation],
        now: float,
        context: MonitorContext,
        inherited_ids: Mapping[str, str],
    ) -> None:
        self._monitor = monitor
        self._now = now
        self._context = context
        self._start = first_observation.window.start
        self._history = deque(history)
        self._stored_alerts = stored_alerts
        self._stored_by_key: dict[AlertKey, Alert] = {}
        for alert in sorted(stored_alerts, key=lambda alert: (alert.state == "active", alert.end_reason != "merged")):
            if alert.window_start >= self._start:
                self._stored_by_key[get_alert_key(alert)] = alert
        incidents = restore_incidents(stored_alerts, self._start, first_observation.baseline_version)
        self._correlator = IncidentCorrelator(
            monitor, incidents, self._stored_by_key, context.accepted_until, inherited_ids
        )
        self._derived_alerts: list[Alert] = []

    def restore_recoveries(self, findings_by_window: Mapping[int, Sequence[Finding]]) -> None:
        """End the incidents that recovered before the timeline. Their rows do not show it if they reopened later."""
        for incident in self._correlator.recent_incidents:
            for observation in self._history:
                if not incident.is_open or incident.type == "drift":
                    break
                if observation.window.start < incident.last_window_end:
                    continue
                findings = findings_by_window.get(observation.window.start, ())
                if any(get_tracked_cause(finding) in incident.causes for finding in findings):
                    continue
                if find_end_reason(incident, (), observation, self._history) == "recovered":
                    incident.set_end(observation.window.start, "recovered")

    def advance_to_window(self, observation: WindowObservation, findings: Sequence[Finding]) -> None:
        """Advance all incidents by one window."""
        correlator = self._correlator
        window_start = observation.window.start
        while self._history and self._history[0].window.end <= window_start - LOOKBACK_SECONDS:
            self._history.popleft()
        self._end_accepted_incidents(window_start)
        correlator.drop_expired_incidents(window_start)
        self._end_superseded_incidents(observation.baseline_version, observation.reference_span, window_start)

        alerting_findings, unresolved_findings = _split_findings(findings)
        alerting_by_id = defaultdict(list)
        break_findings = list(unresolved_findings)
        for finding, incident in correlator.assign_findings(observation, alerting_findings, self._history):
            alerting_by_id[incident.id].append(finding)
            if incident.type == "break":
                break_findings.append(finding)
        unresolved_by_id = defaultdict(list)
        for finding in unresolved_findings:
            if tracking_incident := correlator.find_tracking_incident(finding):
                unresolved_by_id[tracking_incident.id].append(finding)

        for incident in correlator.recent_incidents:
            if incident.id in alerting_by_id:
                self._add_alerts(incident, alerting_by_id[incident.id], observation)
            elif incident.is_open:
                if is_drift_masked(incident, break_findings):
                    continue
                reason = find_end_reason(incident, unresolved_by_id[incident.id], observation, self._history)
                if reason:
                    incident.set_end(window_start, reason)
        self._history.append(observation)

    def apply_current_state(self, timeline_end: int, newest: tuple[int, Span | None] | None) -> None:
        """End the incidents that an action, a baseline or a setting has ended since the last window."""
        self._end_accepted_incidents(math.inf)
        if newest:
            baseline_version, reference_span = newest
            self._end_superseded_incidents(baseline_version, reference_span, timeline_end)
        for incident in self._correlator.recent_incidents:
            if incident.is_open and incident.type == "performance" and not self._context.has_model:
                incident.set_end(incident.last_window_end, "unmonitored")

    def find_inherited_ids(self) -> dict[str, str]:
        """Map the id of each new incident to that of a stored one whose alerts it took over by starting earlier."""
        stored_ids = {alert.incident_id for alert in self._stored_alerts}
        new_alerts_by_id = defaultdict(list)
        for alert in self._derived_alerts:
            if alert.incident_id not in stored_ids:
                new_alerts_by_id[alert.incident_id].append(alert)
        unused_ids = stored_ids - self._correlator.incident_by_id.keys()
        inherited_ids = {}
        for new_id, alerts in new_alerts_by_id.items():
            for stored_id in list_stored_incident_ids(alerts, self._stored_by_key):
                if stored_id in unused_ids:
                    inherited_ids[new_id] = stored_id
                    unused_ids.remove(stored_id)
                    break
        return inherited_ids

    def list_alerts(self) -> list[Alert]:
        """Return the derived, the withdrawn and the earlier alerts, each with the final state of its incident."""
        alert_by_id = {alert.alert_id: alert for alert in self._derived_alerts}
        for alert in self._stored_alerts:
            if alert.window_start < self._start:
                alert_by_id[alert.alert_id] = alert
            elif alert.alert_id not in alert_by_id:
                alert_by_id[alert.alert_id] = self._withdraw_alert(alert)
        alerts = list(alert_by_id.values())

        # An incident whose alerts have all moved to others keeps one withdrawn copy, so that its id still resolves.
        remaining_ids = {alert.incident_id for alert in alerts}
        for alert in self._stored_alerts:
            if alert.incident_id not in remaining_ids:
                remaining_ids.add(alert.incident_id)
                copy_id = compute_short_hash(alert.alert_id, alert.incident_id)
                copy = replace(alert, alert_id=copy_id, end_reason="merged", is_milestone=True)
                alerts.append(self._withdraw_alert(copy))

        alerts.sort(key=lambda alert: (alert.window_start, alert.alert_id))
        first_alerts = {alert.incident_id: alert for alert in reversed(alerts)}
        return [self._apply_incident_state(alert, first_alerts[alert.incident_id]) for alert in alerts]

    def _withdraw_alert(self, alert: Alert) -> Alert:
        return replace(alert, state="withdrawn", withdrawn_at=alert.withdrawn_at or self._now)

    def _apply_incident_state(self, alert: Alert, first_alert: Alert) -> Alert:
        """Copy the incident's state to `alert`. An incident without active alerts ends at its `first_alert`."""
        if incident := self._correlator.incident_by_id.get(alert.incident_id):
            end = incident.end
            reason = incident.end_reason
        else:
            end = first_alert.window_start
            reason = "merged" if first_alert.end_reason == "merged" else "withdrawn"
        if alert.incident_end == end and alert.end_reason == reason:
            return alert
        return replace(alert, incident_state="open" if end is None else "ended", incident_end=end, end_reason=reason)

    def _end_accepted_incidents(self, instant: float) -> None:
        """End each open incident whose acceptance takes effect by `instant`, unless it has since outgrown that."""
        silences = self._context.silences
        for incident in self._correlator.recent_incidents:
            accepted_end = self._context.accepted_until.get(incident.id)
            if accepted_end is None or not incident.is_open:
                continue
            if not incident.last_window_start < accepted_end <= instant:
                continue
            if silences is None or silences.are_accepted(incident.tracker.list_escalations()):
                incident.set_end(accepted_end, "accepted")

    def _end_superseded_incidents(self, baseline_version: int, reference_span: Span | None, instant: int) -> None:
        for incident in self._correlator.recent_incidents:
            if incident.is_open and is_ended_by_baseline(incident, baseline_version, reference_span):
                incident.set_end(instant, "new_baseline")

    def _add_alerts(self, incident: IncidentState, findings: Sequence[Finding], observation: WindowObservation) -> None:
        """Add one window's `findings` to `incident`, which opens it, and mark the escalations and the milestones."""
        alerts = [self._build_alert(finding, observation, incident) for finding in findings]
        escalations = [self._classify_alert(alert, incident, len(alerts)) for alert in alerts]
        # A break or a drop is announced as a whole, which resets the levels of all its alerts. Features drift apart.
        announced_rank = 0
        for alert, escalation in zip(alerts, escalations, strict=True):
            if escalation and incident.type != "drift":
                announced_rank = max(announced_rank, SEVERITY_RANK[alert.severity])

        incident.set_end(None, None)
        for alert, escalation in zip(alerts, escalations, strict=True):
            is_announced = escalation is not None or SEVERITY_RANK[alert.severity] <= announced_rank
            is_milestone = is_announced or incident.is_first_of_kind(alert)
            marked_alert = replace(alert, escalation=escalation, is_milestone=True) if is_milestone else alert
            incident.add_alert(marked_alert)
            self._derived_alerts.append(marked_alert)

    def _classify_alert(self, alert: Alert, incident: IncidentState, alert_count: int) -> Escalation | None:
        """Classify one of the `alert_count` alerts that `incident` has in the current window."""
        if alert.kind == JOINT_DRIFT_KIND:
            # It is a symptom of any other alert, so it is announced only if it opens the incident.
            return "new_cause" if alert_count == 1 and not incident.latest_alerts else None
        silences = self._context.silences
        acknowledged = silences.get_acknowledged_levels(incident.id, alert.window_start) if silences else []
        has_ended = not incident.is_open and incident.end_reason != "accepted"
        return incident.tracker.classify_alert(alert, self._history, acknowledged, has_ended)

    def _build_alert(self, finding: Finding, observation: WindowObservation, incident: IncidentState) -> Alert:
        """Build the active alert for `finding`. It keeps the id and the creation time of a stored alert."""
        key = get_alert_key(finding)
        stored_alert = self._stored_by_key.get(key)
        return Alert(
            alert_id=stored_alert.alert_id if stored_alert else compute_short_hash(self._monitor, *key),
            incident_id=incident.id,
            window_start=observation.window.start,
            window_end=observation.window.end,
            segment_key=finding.segment.key,
            segment_value=finding.segment.value,
            feature=finding.feature,
            kind=finding.kind,
            severity=finding.severity,
            state="active",
            message=finding.message,
            incident_state="open",
            incident_end=None,
            created_at=stored_alert.created_at if stored_alert else self._now,
            withdrawn_at=None,
            incident_type=incident.type,
            reference=finding.reference,
            observed=finding.observed,
            expected=finding.expected,
            slice=finding.slice,
            baseline_version=observation.baseline_version,
            magnitude=finding.magnitude,
            magnitude_error=finding.magnitude_error,
            is_severe=finding.is_severe,
            is_milestone=False,
            cause=get_tracked_cause(finding),
            onset=self._find_onset(finding, incident),
            window_number=incident.window_count + 1,
            cooldown=incident.cooldown,
            evidence=finding.evidence,
        )

    def _find_onset(self, finding: Finding, incident: IncidentState) -> int | None:
        """Return the onset of a break. An untracked one continues an alert in the last window that had rows."""
        if incident.type != "break" or finding.kind == JOINT_DRIFT_KIND:
            return None
        if finding.since is not None:
            return finding.since
        starts_with_rows = (earlier.window.start for earlier in reversed(self._history) if earlier.has_rows)
        previous_start = next(starts_with_rows, -math.inf)
        subject = get_subject(finding.feature, finding.kind)
        for alert in incident.latest_alerts:
            if alert.window_start >= previous_start and alert.segment == finding.segment and alert.subject == subject:
                return alert.onset
        return finding.window_start


def _split_findings(findings: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Split one window's findings into those that get an alert and those that only keep their incident open.

    The latter are the carried breaks, and the breaks whose alert key is taken by a break with a later onset.
    """
    alerting_findings: dict[AlertKey, Finding] = {}
    unresolved_findings = []
    for finding in sorted(findings, key=_get_precedence, reverse=True):
        key = get_alert_key(finding)
        if finding.carried or key in alerting_findings:
            unresolved_findings.append(finding)
        else:
            alerting_findings[key] = finding
    return list(alerting_findings.values()), unresolved_findings


def _get_precedence(finding: Finding) -> tuple[float, bool, int]:
    onset = -math.inf if finding.since is None else finding.since
    return onset, finding.is_severe, SEVERITY_RANK[finding.severity]
