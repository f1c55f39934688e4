"""The rule that decides whether an alert must be announced: it must if it exceeds what is already known.

`find_excess` compares an alert with levels. The same comparison serves an incident's earlier announcements, its
recent alerts, an acknowledgement, and what a channel has received.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from drift_spark.core.calendar.windows import DAY, HOUR, WEEK
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.findings import Severity
from drift_spark.core.magnitude import GROWTH_Z, MAX_PROPORTION_MAGNITUDE, Magnitude, has_grown_markedly
from drift_spark.incidents.model import SEVERITY_RANK, Alert, Escalation, Subject, WindowObservation, get_subject

RECURRENCE_PERIODS = (DAY, WEEK)
"""A fault that returns after one of these periods recurs on a calendar."""
SEVERE_FACTOR = 1.5
"""A critical fault that crosses the limit for "severe" by less than this factor of its magnitude only fluctuates."""

Evidence = Alert | None
"""An earlier alert on a subject, or None for a window that showed the subject to be normal."""


@dataclass(frozen=True)
class Level:
    """How bad a fault was in one window, as an action or a notification stores it. The fields are those of `Alert`."""

    segment_key: str | None
    segment_value: str | None
    feature: str | None
    kind: str
    window_start: int
    onset: int | None
    severity: Severity
    is_severe: bool | None
    magnitude: float | None
    magnitude_error: float | None

    @classmethod
    def from_alert(cls, alert: Alert) -> "Level":
        return cls(**{level_field.name: getattr(alert, level_field.name) for level_field in fields(cls)})

    @property
    def segment(self) -> Segment:
        return Segment(self.segment_key, self.segment_value)

    @property
    def subject(self) -> Subject:
        return get_subject(self.feature, self.kind)


@dataclass
class KnownLevels:
    """What one channel has received, or what users have acknowledged, of one incident."""

    _levels: defaultdict[Subject, list[Level]] = field(default_factory=lambda: defaultdict(list))

    def add_levels(self, levels: Iterable[Mapping[str, Any]]) -> None:
        """Add the `levels` of a row of `actions` or `notifications`."""
        for stored_level in levels:
            level = Level(**stored_level)
            self._levels[level.subject].append(level)

    def covers_alert(self, alert: Alert, incident_start: int) -> bool:
        """Return whether the escalation `alert` is known, at a level that it does not exceed.

        A level covers only its own and earlier windows, because a later escalation is a new event. The incident's
        first window is exempt: a restatement can move it.
        """
        levels = self._levels[alert.subject]
        if alert.window_start != incident_start:
            levels = [level for level in levels if level.window_start >= alert.window_start]
        return find_excess(alert, levels) is None


def find_excess(alert: Alert, levels: Iterable[Alert | Level]) -> Escalation | None:
    """Return how `alert` exceeds `levels`, which have its subject, or None if it does not."""
    applicable_levels = [level for level in levels if _applies_to_segment(level, alert)]
    if not applicable_levels:
        return "new_cause"
    if all(SEVERITY_RANK[level.severity] < SEVERITY_RANK[alert.severity] for level in applicable_levels):
        return "critical"
    if alert.is_severe and not any(level.is_severe or _differs_by_noise(alert, level) for level in applicable_levels):
        return "severe"
    if has_grown_markedly(alert.magnitude, alert.magnitude_error, _get_peak_magnitude(alert, applicable_levels)):
        return "grown"
    return None


def find_recurrence_period(earlier_instant: int, later_instant: int) -> int | None:
    """Return the recurrence period between two instants, within one hour to allow for a clock change."""
    for period in RECURRENCE_PERIODS:
        if abs(later_instant - earlier_instant - period) <= HOUR:
            return period
    return None


class EscalationTracker:
    """One incident's milestones and recent alerts, against which each new alert is classified."""

    def __init__(self) -> None:
        self._milestones: defaultdict[Subject, list[Alert]] = defaultdict(list)
        self._alerts_by_window: defaultdict[int, dict[Subject, list[Alert]]] = defaultdict(dict)
        self._announced_starts: set[int] = set()

    def add_alert(self, alert: Alert) -> None:
        if alert.escalation:
            self._announced_starts.add(alert.window_start)
        self._alerts_by_window[alert.window_start].setdefault(alert.subject, []).append(alert)
        if alert.is_milestone:
            self._milestones[alert.subject].append(alert)

    def list_escalations(self) -> list[Alert]:
        return [alert for milestones in self._milestones.values() for alert in milestones if alert.escalation]

    def classify_alert(
        self, alert: Alert, history: Sequence[WindowObservation], acknowledged: Sequence[Level], has_ended: bool
    ) -> Escalation | None:
        """Return why `alert` must be announced, or None.

        Args:
            alert: An alert in the window that follows `history`.
            history: The recent observations, ascending.
            acknowledged: The levels in the latest earlier window that a user has acknowledged.
            has_ended: Whether the incident had ended, other than by an acceptance.
        """
        milestones = self._milestones[alert.subject]
        excess = find_excess(alert, milestones)
        if excess not in (None, "grown"):
            return excess
        announced_magnitude = _get_announced_magnitude(alert, self._select_level_milestones(alert), acknowledged)
        if has_grown_markedly(alert.magnitude, alert.magnitude_error, announced_magnitude):
            return "grown"
        return "recurred" if self._has_recurred(alert, history, has_ended) else None

    def _select_level_milestones(self, alert: Alert) -> list[Alert]:
        """Return the milestones from which `alert` can grow: the first comparable one, and the announced ones.

        A fault's first alert of another kind is a milestone too, but nobody was told its magnitude.
        """
        milestones = self._milestones[alert.subject]
        comparable = [other for other in milestones if other.magnitude is not None and other.segment == alert.segment]
        return comparable[:1] + [other for other in comparable[1:] if other.window_start in self._announced_starts]

    def _has_recurred(self, alert: Alert, history: Sequence[WindowObservation], has_ended: bool) -> bool:
        """Return whether the fault is back at an announced level, after evidence that it had left that level."""
        evidence_iterator = self._iterate_evidence(alert, history)
        latest_evidence = next(evidence_iterator, alert)
        if latest_evidence is not None and find_excess(alert, [latest_evidence]) is None:
            return False
        evidence = [latest_evidence, *evidence_iterator]
        if find_excess(alert, filter(None, evidence)):
            return True
        if not _has_lapsed(alert, evidence):
            return False
        is_on_calendar = _recurs_on_calendar(alert, evidence)
        if alert.is_severe:
            return has_ended or not is_on_calendar
        if is_on_calendar or alert.incident_type == "drift":
            return False
        # A metric near its threshold crosses it again and again, so only its first return is announced.
        is_flapping = any(milestone.escalation == "recurred" for milestone in self._milestones[alert.subject])
        return alert.incident_type == "break" or not is_flapping

    def _iterate_evidence(self, alert: Alert, history: Sequence[WindowObservation]) -> Iterator[Evidence]:
        """Yield what each window of `history` showed about the subject of `alert`: the newest, then the worst first."""
        subject = alert.subject
        for observation in reversed(history):
            window_alerts = self._alerts_by_window.get(observation.window.start, {}).get(subject, ())
            earlier_alerts = [earlier for earlier in window_alerts if _applies_to_segment(earlier, alert)]
            if earlier_alerts:
                yield from sorted(earlier_alerts, key=_get_level_order, reverse=True)
                yield from _list_suppressed_evidence(observation, alert)
            elif _shows_normal(observation, alert):
                yield None


def _list_suppressed_evidence(observation: WindowObservation, alert: Alert) -> list[Alert]:
    """Return the performance in the segment of the severe `alert`, in a window where only the table has an alert."""
    magnitude = observation.suppressed_magnitudes.get(alert.segment)
    if alert.segment in observation.labelled_segments:
        magnitude = Magnitude(0.0)
    if magnitude is None or alert.incident_type != "performance" or not alert.is_severe:
        return []
    earlier = replace(alert, window_start=observation.window.start, is_severe=False)
    return [replace(earlier, magnitude=magnitude.value, magnitude_error=magnitude.error)]


def _get_level_order(alert: Alert) -> tuple[bool, int, float]:
    return bool(alert.is_severe), SEVERITY_RANK[alert.severity], alert.magnitude or 0


def _applies_to_segment(level: Alert | Level, alert: Alert) -> bool:
    """Return whether `level` is in the alert's segment or the whole table. Any segment covers a segment's warning."""
    if level.segment in (alert.segment, WHOLE_TABLE):
        return True
    return alert.severity == "warning" and alert.segment != WHOLE_TABLE


def _get_peak_magnitude(alert: Alert, levels: Iterable[Alert | Level]) -> float | None:
    magnitudes = [level.magnitude for level in levels if level.magnitude is not None and level.segment == alert.segment]
    return max(magnitudes, default=None)


def _get_announced_magnitude(alert: Alert, milestones: Sequence[Alert], acknowledged: Sequence[Level]) -> float | None:
    """Return the magnitude from which growth is measured. An acknowledgement resets it to the one at that time."""
    peak = _get_peak_magnitude(alert, milestones)
    for level in acknowledged:
        if level.magnitude is None or level.subject != alert.subject or level.segment != alert.segment:
            continue
        # One window is a noisy measurement, so it lowers the magnitude only as far as is significant.
        upper_bound = level.magnitude + GROWTH_Z * (level.magnitude_error or 0)
        acknowledged_magnitude = min(max(peak or 0, level.magnitude), upper_bound)
        later_milestones = [milestone for milestone in milestones if milestone.window_start > level.window_start]
        return max(acknowledged_magnitude, _get_peak_magnitude(alert, later_milestones) or 0)
    return peak


def _differs_by_noise(alert: Alert, level: Alert | Level) -> bool:
    """Return whether the severe `alert` is the critical fault of `level`, measured on the other side of the limit."""
    if alert.magnitude is None or level.magnitude is None:
        return False
    if level.kind != alert.kind or level.segment != alert.segment or level.severity != "critical":
        return False
    # At the maximum, the magnitude no longer reflects the fault: a factor of 10 and one of 1,000 both move every row.
    return alert.magnitude < min(MAX_PROPORTION_MAGNITUDE, SEVERE_FACTOR * level.magnitude)


def _shows_normal(observation: WindowObservation, alert: Alert) -> bool:
    """Return whether an earlier window without an alert on the subject of `alert` is evidence that it was normal."""
    if alert.incident_type == "performance":
        return alert.segment in observation.labelled_segments
    if alert.incident_type == "drift":
        return alert.segment in observation.evaluated_segments
    is_before_onset = observation.window.start < (alert.window_start if alert.onset is None else alert.onset)
    return observation.has_rows and is_before_onset and observation.baseline_version == alert.baseline_version


def _has_lapsed(alert: Alert, evidence: Iterable[Evidence]) -> bool:
    """Return whether the newest conclusive `evidence` is normal or, for a severe `alert`, clearly milder.

    The whole table does not compare with a segment, so milder evidence is also compared with the last severe one.
    """
    milder_alerts: list[Alert] = []
    for earlier in evidence:
        if earlier is None:
            return True
        if earlier.is_severe or not alert.is_severe:
            return any(_is_clearly_milder(milder, earlier) for milder in milder_alerts)
        if _is_clearly_milder(earlier, alert):
            return True
        milder_alerts.append(earlier)
    return False


def _is_clearly_milder(alert: Alert, severe_alert: Alert) -> bool:
    """Return whether both are in one segment, and their magnitudes differ significantly and by SEVERE_FACTOR."""
    magnitude = _get_peak_magnitude(severe_alert, [alert])
    error = math.hypot(alert.magnitude_error or 0, severe_alert.magnitude_error or 0)
    is_significant = has_grown_markedly(severe_alert.magnitude, error, magnitude, factor=1)
    return is_significant and has_grown_markedly(severe_alert.magnitude, 0, magnitude, SEVERE_FACTOR)


def _recurs_on_calendar(alert: Alert, evidence: Sequence[Evidence]) -> bool:
    """Return whether the fault also began one recurrence period earlier, at a level that `alert` does not exceed."""
    for index, earlier in enumerate(evidence):
        if earlier is None or not find_recurrence_period(earlier.window_start, alert.window_start):
            continue
        older_evidence = evidence[index + 1 :]
        is_beginning = not older_evidence or _has_lapsed(alert, older_evidence)
        if is_beginning and find_excess(alert, [earlier]) is None:
            return True
    return False
