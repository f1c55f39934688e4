"""The incidents in the report's payload. The field names of these dataclasses are the keys that the scripts read."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import pyarrow.compute as pc

from drift_spark.core.counts import Segment
from drift_spark.incidents.model import (
    END_REASON_DESCRIPTIONS,
    ESTIMATED_PERFORMANCE_KIND,
    JOINT_DRIFT_KIND,
    PERFORMANCE_KIND,
    Alert,
    Incident,
    list_all_incidents,
)
from drift_spark.incidents.silences import Action, Silences
from drift_spark.store.arrow_conversion import arrow_to_records
from drift_spark.views.formatting import format_segment, format_truncated_list
from drift_spark.views.importance import get_latest_importance
from drift_spark.views.incidents import get_incident_state
from drift_spark.views.report.alert_charts import AlertChart, AlertChartBuilder
from drift_spark.views.report.axes import ReportAxes
from drift_spark.views.report.data import ReportData

MAX_INCIDENTS = 1000
"""The maximum number of incidents listed, open incidents first. The total count includes the rest."""
MAX_ALERTS = 20_000
"""The maximum number of alerts listed, newest first. Each subject's primary alert is listed in addition."""

Panel = Literal["feature", "volume", "performance", "joint"]
_PANEL_TITLES = {"volume": "Rows", "performance": "Model performance", "joint": "Joint drift"}


@dataclass(frozen=True)
class AlertRow:
    """One alert of an incident."""

    window: int | None
    """The window index, or None if the window is older than the report's first."""
    when: str
    """The window label."""
    kind: str
    severity: str
    message: str
    reference: str | None
    metric: str | None
    chart: AlertChart | None


@dataclass(frozen=True)
class IncidentSubject:
    """An incident's alerts on one feature, the row count, model performance or joint drift, in one segment."""

    title: str
    panel: Panel
    segment: int
    """The segment index."""
    feature: int | None
    """The feature index, or None if the subject is not a feature with results."""
    kinds: list[str]
    since: str
    """The label of the first window with one of these alerts."""
    n_windows: int
    lead: AlertRow
    """The primary alert, whose window is selected when the subject is opened."""
    alerts: list[AlertRow]


@dataclass(frozen=True)
class IncidentRow:
    """One incident, with its alerts grouped by subject."""

    id: str
    type: str
    severity: str
    state: str
    """One of open, acknowledged, muted, ended and withdrawn."""
    title: str
    """The same name as in notifications, in the terminal and on the store's page."""
    where: str
    """A truncated list of the affected segments."""
    slice: str | None
    message: str
    """It describes the window and the segment of the first subject's primary alert."""
    since: str
    ended: str | None
    end_reason: str | None
    """A description of why it ended, if that is known."""
    state_note: str | None
    """An explanation of `state`, unless the incident is simply open or ended."""
    last_minute: str | None
    """The last minute in which the incident was open, for searching by date."""
    n_windows: int
    n_alerts: int
    actions: list[str]
    can_accept: bool
    subjects: list[IncidentSubject]
    """The subjects, starting with that of the incident's primary alert."""


def build_incident_rows(
    data: ReportData, axes: ReportAxes, chart_builder: AlertChartBuilder
) -> tuple[list[IncidentRow], int]:
    """Return up to `MAX_INCIDENTS` incidents, most severe first, and the total incident count."""
    alerts = arrow_to_records(data.alerts.sort_by("alert_id"), Alert)
    incidents = list_all_incidents(alerts)  # A notification may link to an incident that has since been withdrawn.
    listed_incidents = incidents[:MAX_INCIDENTS]
    builder = _IncidentRowBuilder(data, axes, chart_builder, _find_alert_cutoff(listed_incidents))
    rows = [builder.build_incident_row(incident) for incident in listed_incidents]
    return rows, len(incidents)


def _find_alert_cutoff(incidents: list[Incident]) -> int | None:
    """Return the start of the newest window whose alerts exceed `MAX_ALERTS`, or None if all alerts fit."""
    window_starts: list[int] = []
    for incident in incidents:
        window_starts.extend(alert.window_start for alert in incident.alerts)
    if len(window_starts) <= MAX_ALERTS:
        return None
    window_starts.sort(reverse=True)
    return window_starts[MAX_ALERTS]


class _IncidentRowBuilder:
    """A converter of incidents to payload rows. It lists the alerts of windows that start after `alert_cutoff`."""

    def __init__(
        self, data: ReportData, axes: ReportAxes, chart_builder: AlertChartBuilder, alert_cutoff: int | None
    ) -> None:
        self._chart_builder = chart_builder
        self._calendar = data.calendar
        self._axes = axes
        self._alert_cutoff = alert_cutoff
        self._window_labels = axes.format_window_labels(data.calendar)
        self._feature_index_by_name = {name: index for index, name in enumerate(axes.features)}
        self._index_by_segment = {segment: index for index, segment in enumerate(axes.segments)}
        self._importance_by_feature = get_latest_importance(data.baselines)
        self._actions = sorted(data.actions, key=lambda action: action.created_at)
        self._silences = Silences(self._actions, data.generated_at)
        self._alerting_metrics: dict[tuple[int, Segment], str] = {}
        for row in data.performance.filter(pc.field("alert").is_valid()).to_pylist():
            segment = Segment(row["segment_key"], row["segment_value"])
            self._alerting_metrics[row["window_start"], segment] = row["metric"]

    def build_incident_row(self, incident: Incident) -> IncidentRow:
        subjects = self._build_subjects(incident)
        distinct_segments = dict.fromkeys(self._axes.segments[subject.segment] for subject in subjects)
        segment_names = [format_segment(segment) for segment in distinct_segments]
        actions = [action for action in self._actions if action.incident_id == incident.id]
        end_label = None
        last_minute = None
        if incident.ended_at is not None:
            end_label = self._format_window(incident.ended_at)
            last_minute = self._format_time(incident.ended_at - 1)
        state = get_incident_state(incident, self._silences)
        return IncidentRow(
            id=incident.id,
            type=incident.type,
            severity=incident.severity,
            state=state,
            title=incident.subject,
            where=format_truncated_list(segment_names),
            slice=incident.slice,
            message=incident.message,
            since=self._format_window(incident.since),
            ended=end_label,
            end_reason=END_REASON_DESCRIPTIONS[incident.end_reason] if incident.end_reason else None,
            state_note=self._explain_state(incident, state, actions),
            last_minute=last_minute,
            n_windows=incident.window_count,
            n_alerts=len(incident.alerts),
            actions=[self._format_action(action) for action in actions],
            can_accept=incident.type == "break" and any(alert.reference for alert in incident.alerts),
            subjects=subjects,
        )

    def _explain_state(self, incident: Incident, state: str, actions: list[Action]) -> str | None:
        if state == "withdrawn" and incident.end_reason == "merged":
            return "Its windows were restated, and its alerts now belong to an earlier incident."
        if state == "withdrawn":
            return "Its windows were restated, and no longer support it. The charts show them as they are now."
        if state == "muted":
            return " ".join(map(self._format_mute, self._silences.list_matching_mutes(incident)))
        if state == "acknowledged":
            return "It sends no notifications unless it gets worse."
        if state == "open" and actions:
            return "It has changed since it was acknowledged, so it sends notifications again."
        return None

    def _build_subjects(self, incident: Incident) -> list[IncidentSubject]:
        """Group the incident's alerts into subjects, highest priority first."""
        primary_alert = incident.primary_alert
        alerts_by_subject: dict[tuple[Segment, str | None, Panel], list[Alert]] = defaultdict(list)
        for alert in incident.alerts:
            alerts_by_subject[alert.segment, alert.feature, self._select_panel(alert)].append(alert)
        subjects = [self._build_subject(alerts, primary_alert) for alerts in alerts_by_subject.values()]
        subjects.sort(key=lambda subject: self._get_priority(subject, primary_alert), reverse=True)
        return subjects

    def _get_priority(self, subject: IncidentSubject, primary_alert: Alert) -> tuple[bool, bool, float, int]:
        """Rank the subject of `primary_alert` first, then features by importance and window count, then the rest."""
        is_primary = subject.lead == self._build_alert_row(primary_alert)
        is_feature = subject.feature is not None
        importance = self._importance_by_feature.get(subject.title, 0) if is_feature else 0
        return is_primary, is_feature, importance, subject.n_windows

    def _select_panel(self, alert: Alert) -> Panel:
        if alert.kind in (PERFORMANCE_KIND, ESTIMATED_PERFORMANCE_KIND, "labels_stopped"):
            return "performance"
        if alert.kind == JOINT_DRIFT_KIND:
            return "joint"
        if alert.feature in self._feature_index_by_name:
            return "feature"
        return "volume"

    def _build_subject(self, alerts: list[Alert], incident_primary_alert: Alert) -> IncidentSubject:
        """Build the subject of `alerts`. Its primary alert is the one nearest in time to `incident_primary_alert`."""

        def get_distance(alert: Alert) -> tuple[int, bool]:
            distance_seconds = abs(alert.window_start - incident_primary_alert.window_start)
            return distance_seconds, alert is not incident_primary_alert

        primary_alert = min(alerts, key=get_distance)
        listed_alerts = [alert for alert in alerts if alert is primary_alert or self._is_after_cutoff(alert)]
        panel = self._select_panel(primary_alert)
        return IncidentSubject(
            title=primary_alert.feature or _PANEL_TITLES[panel],
            panel=panel,
            segment=self._index_by_segment[primary_alert.segment],
            feature=self._feature_index_by_name.get(primary_alert.feature or ""),
            kinds=list(dict.fromkeys(alert.kind for alert in alerts)),
            since=self._format_window(alerts[0].window_start),
            n_windows=len({alert.window_start for alert in alerts}),
            lead=self._build_alert_row(primary_alert),
            alerts=[self._build_alert_row(alert) for alert in listed_alerts],
        )

    def _is_after_cutoff(self, alert: Alert) -> bool:
        return self._alert_cutoff is None or alert.window_start > self._alert_cutoff

    def _build_alert_row(self, alert: Alert) -> AlertRow:
        return AlertRow(
            window=self._axes.find_window_index(alert.window_start),
            when=self._format_window(alert.window_start),
            kind=alert.kind,
            severity=alert.severity,
            message=alert.message,
            reference=alert.reference,
            metric=self._find_metric(alert),
            chart=self._chart_builder.build_chart(alert),
        )

    def _find_metric(self, alert: Alert) -> str | None:
        if self._select_panel(alert) != "performance":
            return None
        return self._alerting_metrics.get((alert.window_start, alert.segment))

    def _format_window(self, start: int) -> str:
        window_index = self._axes.find_window_index(start)
        if window_index is None:
            return self._calendar.format_instant(start)
        return self._window_labels[window_index]

    def _format_time(self, instant: float) -> str:
        return f"{self._calendar.to_local_datetime(instant):%Y-%m-%d %H:%M}"

    def _format_mute(self, mute: Action) -> str:
        text = f"Muted by {mute.created_by} until {self._format_time(mute.until or 0)}"
        return f"{text}: {mute.reason}" if mute.reason else text

    def _format_action(self, action: Action) -> str:
        verb = "Acknowledged" if action.action == "acknowledge" else "Accepted"
        text = f"{verb} by {action.created_by} on {self._format_time(action.created_at)}"
        return f"{text}: {action.reason}" if action.reason else text
