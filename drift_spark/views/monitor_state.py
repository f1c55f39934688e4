"""The one-line summary of a monitor's status."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from drift_spark.views.display_labels import STATUS_LEVELS, StatusLevel
from drift_spark.views.formatting import format_count
from drift_spark.views.status import Status


@dataclass(frozen=True)
class MonitorState:
    """A status level, with a headline and a sentence of detail."""

    tone: StatusLevel
    title: str
    detail: str


def get_monitor_state(status: Status) -> MonitorState:
    """Summarise `status`.

    The level is "good" only if runs succeed on schedule, no incident is open, and at least one feature was evaluated
    in the newest window.
    """
    incident_summary = _format_incident_summary(status)
    outdated_detail = f"These figures may be out of date. {incident_summary}."
    if status.last_run_status == "failed":
        return MonitorState("critical", "The last run failed", outdated_detail)
    if status.overdue:
        return MonitorState("critical", "The monitor is overdue", outdated_detail)

    window = status.newest_window
    detail = window.description if window else "Results appear once a window has been scored."
    detail += _format_silenced_counts(status)
    if status.n_critical:
        return MonitorState("critical", incident_summary, detail)
    if status.incidents:
        return MonitorState("warning", incident_summary, detail)
    if window is None:
        return MonitorState("none", "Nothing scored yet", detail)
    if not window.n_judged:
        return MonitorState("warning", "Nothing could be evaluated", detail)
    return MonitorState("good", incident_summary, detail)


def sort_by_severity(statuses: Iterable[Status]) -> list[Status]:
    """Sort by status level, critical incident count and open incident count, most severe first, and then by name."""
    return sorted(statuses, key=_get_severity_sort_key)


def _get_severity_sort_key(status: Status) -> tuple[int, int, int, str]:
    level_index = STATUS_LEVELS.index(get_monitor_state(status).tone)
    return level_index, -status.n_critical, -len(status.incidents), status.monitor


def _format_silenced_counts(status: Status) -> str:
    """Return a sentence with a leading space that counts the acknowledged and the muted incidents, or "" if none is."""
    state_counts = Counter(incident.state for incident in status.incidents)
    parts = [f"{state_counts[state]:,} {state}" for state in ("acknowledged", "muted") if state_counts[state]]
    return f" Of the incidents: {', '.join(parts)}." if parts else ""


def _format_incident_summary(status: Status) -> str:
    if not status.incidents:
        return "No open incidents"
    summary = format_count(len(status.incidents), "open incident")
    if status.n_critical:
        summary += f", {status.n_critical:,} critical"
    return summary
