"""The rules that end an incident in a window without its alerts, and the reason that each of them gives."""

import math
from collections.abc import Sequence

from drift_spark.core.calendar.windows import Span
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.findings import Finding
from drift_spark.incidents.model import ROW_COUNT_ASPECT, Alert, EndReason, WindowObservation, get_subject
from drift_spark.incidents.state import COOLDOWN_SECONDS, IncidentState

MIN_SEGMENT_PROPORTION = 0.01
"""A segment with a smaller proportion of the rows, and too few to be evaluated, counts as having none."""
_MAX_ROW_LOSS_FACTOR = 4
"""A larger loss of rows, including an empty window, needs the same row count to recover: half the expected one."""
_ABSENT_STATUSES = ("missing_column", "type_changed")


def find_end_reason(
    incident: IncidentState,
    unresolved_findings: Sequence[Finding],
    observation: WindowObservation,
    history: Sequence[WindowObservation],
) -> EndReason | None:
    """Return why a window without alerts of `incident` ends it, or None if it stays open.

    `unresolved_findings` are its breaks that the detector still tracks. `history` holds the recent observations.
    """
    cooldown = COOLDOWN_SECONDS if incident.type == "drift" else incident.cooldown
    if observation.window.start < incident.last_window_end + cooldown:
        return None
    if unresolved_findings:
        reasons = [_find_removal_reason(incident, finding, observation, history) for finding in unresolved_findings]
    else:
        reasons = [_find_alert_end_reason(incident, alert, observation, history) for alert in incident.latest_alerts]
    if None in reasons:
        return None
    other_reasons = [reason for reason in reasons if reason and reason != "recovered"]
    return min(other_reasons) if other_reasons else "recovered"


def is_drift_masked(incident: IncidentState, break_findings: Sequence[Finding]) -> bool:
    """Return whether `incident` is drift in values for which one of a window's `break_findings` has replaced its alert.

    Such a window is no evidence of recovery. A carried finding, or one in another segment, replaces no alert.
    """
    if incident.type != "drift":
        return False
    broken_values = {
        (get_subject(finding.feature, finding.kind), finding.segment)
        for finding in break_findings
        if finding.feature is not None and not finding.carried
    }
    return any(
        (alert.subject, segment) in broken_values
        for alert in incident.latest_alerts
        for segment in (WHOLE_TABLE, alert.segment)
    )


def is_ended_by_baseline(incident: IncidentState, baseline_version: int, reference_span: Span | None) -> bool:
    """Return whether a baseline other than the incident's ends it without further evidence.

    It ends drift, and a break whose last window is in `reference_span`, which declares that data normal. Labels for
    the earlier baseline's windows may still arrive, so a performance incident needs a verdict under the new one.
    """
    if incident.baseline_version == baseline_version or incident.type == "performance":
        return False
    if incident.type == "drift":
        return True
    return reference_span is not None and reference_span[0] <= incident.last_window_start < reference_span[1]


def _find_alert_end_reason(
    incident: IncidentState, alert: Alert, observation: WindowObservation, history: Sequence[WindowObservation]
) -> EndReason | None:
    """Return why the fault of `alert` no longer holds, or None if the window is no evidence of that."""
    removal_reason = _find_removal_reason(incident, alert, observation, history)
    if removal_reason or not _is_evaluated(incident, alert, observation, history):
        return removal_reason
    if incident.baseline_version == observation.baseline_version:
        return "recovered"
    # A new baseline may have no row counts to compare with, so the absence of a finding proves nothing.
    is_row_loss = alert.subject.aspect == ROW_COUNT_ASPECT and (alert.observed or 0) < (alert.expected or 0)
    if is_row_loss and observation.row_counts is not None:
        row_count = observation.row_counts.get(alert.segment, 0)
        return "recovered" if row_count >= _compute_recovered_row_count(incident, alert) else None
    return "new_baseline"


def _compute_recovered_row_count(incident: IncidentState, alert: Alert) -> float:
    """Return the row count that is halfway, on a logarithmic scale, from the broken level to the expected one."""
    assert alert.expected
    remaining_proportion = max((alert.observed or 0) / alert.expected, 1 / _MAX_ROW_LOSS_FACTOR)
    return incident.get_expected_row_count(alert.segment) * math.sqrt(remaining_proportion)


def _is_evaluated(
    incident: IncidentState, alert: Alert, observation: WindowObservation, history: Sequence[WindowObservation]
) -> bool:
    """Return whether the check that raised `alert` had enough data in the window."""
    if incident.type == "performance":
        has_estimate = incident.has_only_estimates and alert.segment in observation.estimated_segments
        return has_estimate or alert.segment in observation.labelled_segments
    if incident.type == "break":
        return observation.has_rows
    status = (observation.status_by_feature or {}).get(alert.feature or "")
    if WHOLE_TABLE not in observation.evaluated_segments or status in _ABSENT_STATUSES:
        return False
    return any(alert.segment in recent.evaluated_segments for recent in (observation, *history))


def _find_removal_reason(
    incident: IncidentState,
    fault: Alert | Finding,
    observation: WindowObservation,
    history: Sequence[WindowObservation],
) -> EndReason | None:
    """Return a reason if the feature or the segment of `fault` can no longer be observed."""
    if not observation.has_rows:
        return None
    statuses = observation.status_by_feature
    if fault.feature is not None and statuses is not None and fault.feature not in statuses:
        return "unmonitored"
    if fault.segment == WHOLE_TABLE or observation.window.start < incident.last_window_end + COOLDOWN_SECONDS:
        return None
    if _has_rows(observation, fault.segment) or any(_has_rows(recent, fault.segment) for recent in reversed(history)):
        return None
    return "segment_retired"


def _has_rows(observation: WindowObservation, segment: Segment) -> bool:
    row_counts = observation.row_counts
    if row_counts is None or segment in observation.evaluated_segments:
        return observation.has_rows
    return row_counts.get(segment, 0) > MIN_SEGMENT_PROPORTION * row_counts.get(WHOLE_TABLE, 0)
