"""Acknowledgements and mutes. They suppress notifications and `--fail-on`, but alerts are still recorded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from drift_spark.incidents.escalation import KnownLevels, Level
from drift_spark.incidents.model import Alert, Incident


@dataclass(frozen=True)
class Action:
    """One row of the actions table."""

    action: Literal["acknowledge", "accept", "mute", "unmute"]
    created_by: str
    created_at: float
    incident_id: str | None = None
    severity: str | None = None
    feature: str | None = None
    kind: str | None = None
    until: float | None = None
    reason: str | None = None
    levels: Sequence[Mapping[str, Any]] | None = None
    """The fields of each `Level` that the incident had. None for a mute and an unmute."""
    window_end: int | None = None
    """The end of the incident's latest window."""
    other_onsets: Sequence[int] | None = None
    """For an acceptance, the onsets of other incidents' breaks in the same subjects."""


class Silences:
    """The acknowledgements and mutes that users have recorded, as of the instant `now`."""

    def __init__(self, actions: Iterable[Action], now: float) -> None:
        self._acknowledged: defaultdict[str, KnownLevels] = defaultdict(KnownLevels)
        self._accepted: defaultdict[str, KnownLevels] = defaultdict(KnownLevels)
        self._latest_levels: defaultdict[str, list[list[Level]]] = defaultdict(list)
        mutes_by_scope: defaultdict[tuple[str | None, str | None], list[Action]] = defaultdict(list)
        for action in sorted(actions, key=lambda action: action.created_at):
            if action.incident_id is not None:
                self._add_acknowledgement(action.incident_id, action)
                continue
            mutes = mutes_by_scope[action.feature, action.kind]
            if mutes:  # An unmute, or another mute of the same scope, ends the previous one.
                mutes[-1] = replace(mutes[-1], until=min(mutes[-1].until or 0, action.created_at))
            mutes.append(action)
        latest_mutes = [mutes[-1] for mutes in mutes_by_scope.values()]
        self.mutes = [mute for mute in latest_mutes if mute.until is not None and mute.until > now]
        """The mutes that are active at `now`."""
        self._all_mutes = [mute for mutes in mutes_by_scope.values() for mute in mutes if mute.action == "mute"]

    def list_unsilenced_alerts(self, incident: Incident) -> list[Alert]:
        """Return the escalations of `incident` that are neither acknowledged nor muted.

        An incident that ended during a mute stays muted after the mute has expired, except for the escalations of
        earlier windows that were found only then.
        """
        mutes = list(self.mutes)
        if not incident.is_open:
            mutes += [mute for mute in self._all_mutes if _was_active_for(mute, incident.latest_alert)]
        # A fault can change its kind without escalating, and so leave the scope of a mute.
        unmuted_subjects = {alert.subject for alert in incident.latest_alerts if not _is_matched(alert, mutes)}
        acknowledged = self._acknowledged[incident.id]
        unsilenced_alerts = []
        for alert in incident.escalations:
            alert_mutes = [mute for mute in mutes if mute in self.mutes or _was_muted_since(mute, alert)]
            is_muted = _is_matched(alert, alert_mutes) and alert.subject not in unmuted_subjects
            if not is_muted and not acknowledged.covers_alert(alert, incident.since):
                unsilenced_alerts.append(alert)
        return unsilenced_alerts

    def is_silenced(self, incident: Incident) -> bool:
        return not self.list_unsilenced_alerts(incident)

    def is_muted(self, incident: Incident) -> bool:
        """Return whether active mutes cover every alert in the incident's latest window."""
        return all(_is_matched(alert, self.mutes) for alert in incident.latest_alerts)

    def list_matching_mutes(self, incident: Incident) -> list[Action]:
        """Return the active mutes that match an alert in the incident's latest window."""
        return [mute for mute in self.mutes if any(_is_matched(alert, [mute]) for alert in incident.latest_alerts)]

    def are_accepted(self, escalations: Sequence[Alert]) -> bool:
        """Return whether an acceptance covers all `escalations` of one incident."""
        incident_start = min((alert.window_start for alert in escalations), default=0)
        return all(self._accepted[alert.incident_id].covers_alert(alert, incident_start) for alert in escalations)

    def get_acknowledged_levels(self, incident_id: str, window_start: int) -> list[Level]:
        """Return the incident's levels in its latest acknowledged window before `window_start`."""
        for levels in reversed(self._latest_levels.get(incident_id, ())):
            if levels[0].window_start < window_start:
                return levels
        return []

    def _add_acknowledgement(self, incident_id: str, action: Action) -> None:
        if not action.levels:
            return
        self._acknowledged[incident_id].add_levels(action.levels)
        if action.action == "accept":
            self._accepted[incident_id].add_levels(action.levels)
        latest_start = max(level["window_start"] for level in action.levels)
        latest_levels = [Level(**level) for level in action.levels if level["window_start"] == latest_start]
        self._latest_levels[incident_id].append(latest_levels)


def _is_matched(alert: Alert, mutes: Iterable[Action]) -> bool:
    """Return whether any of `mutes` matches `alert`. A `feature` or `kind` of None matches every value."""
    return any(mute.feature in (None, alert.feature) and mute.kind in (None, alert.kind) for mute in mutes)


def _was_active_for(mute: Action, alert: Alert) -> bool:
    """Return whether `mute` was active when `alert` was raised, or throughout its window."""
    until = mute.until or 0
    if mute.created_at <= alert.created_at < until:
        return True
    return mute.created_at <= alert.window_start and alert.window_end <= until


def _was_muted_since(mute: Action, alert: Alert) -> bool:
    """Return whether `alert` was raised before the expired `mute` ended, or its window lies within the mute."""
    return alert.created_at < (mute.until or 0) or _was_active_for(mute, alert)
