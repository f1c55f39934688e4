"""Human-readable output of results, for a terminal or a scheduler's log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table
from rich.text import Text

from drift_spark.cli.terminal import create_console
from drift_spark.views.display_labels import get_display_label
from drift_spark.views.formatting import format_count, format_window_start

if TYPE_CHECKING:
    from drift_spark.pipeline.summary import Summary
    from drift_spark.views.incidents import IncidentStatus
    from drift_spark.views.status import Status

_MAX_DRIFTED_FEATURES = 10
_MAX_OPEN_INCIDENTS = 5
_MAX_ENDED_INCIDENTS = 5
_STYLE_BY_CELL_TEXT = {"critical": "bold red", "warning": "yellow", "failed": "bold red", "overdue": "bold red"}
_UNWRAPPED_HEADINGS = ("Id", "Since", "Severity")


def print_summary(summary: "Summary") -> None:
    """Print a run's new baseline, drifted features, open incidents and notes."""
    if summary.detection_limits:
        _print_detection_limits(summary)
        if summary.windows_written:
            create_console().print(f"\n{summary.headline}", style="bold")
    else:
        create_console().print(summary.headline, style="bold")
    if summary.most_drifted:
        _print_drifted_features(summary)
    elif summary.evaluated_count:
        create_console().print("No feature drifted over the whole table.")
    if summary.unevaluated_counts:
        create_console().print(summary.unevaluated_line, style="yellow")
    _print_open_incidents(summary)
    print_notes(summary.notes)


def _print_detection_limits(summary: "Summary") -> None:
    rows = []
    for limit in summary.detection_limits:
        calibrated_text = "yes" if limit.calibrated else "no"
        rows.append((limit.feature, f"{limit.threshold:.3f}", limit.detectable, calibrated_text))
    headings = ("Feature", "PSI threshold", "Smallest shift it detects", "Calibrated")
    _print_table(f"{summary.monitor}: built baseline {summary.baseline_version}", headings, rows)


def _print_drifted_features(summary: "Summary") -> None:
    feature_drifts = summary.most_drifted[:_MAX_DRIFTED_FEATURES]
    rows = []
    for drift in feature_drifts:
        peak_window_label = summary.calendar.format_instant(drift.peak_window_start)
        rows.append((drift.feature, f"{drift.windows:,}", f"{drift.peak_psi:.3f}", peak_window_label))
    headings = ("Feature", "Windows in drift", "Highest PSI", "When")
    importances = [drift.importance for drift in feature_drifts]
    _print_feature_table("Most drifted features", headings, rows, importances)


def _print_open_incidents(summary: "Summary") -> None:
    open_incidents = [incident for incident in summary.incidents if incident.is_open]
    if not open_incidents:
        return
    rows = []
    for incident in open_incidents[:_MAX_OPEN_INCIDENTS]:
        start_label = summary.calendar.format_instant(incident.since)
        rows.append((incident.id, incident.severity, incident.subject, start_label, incident.message))
    title = f"Open incidents: {len(open_incidents)}"
    if len(open_incidents) > _MAX_OPEN_INCIDENTS:
        title += ", the first five"
    _print_table(title, ("Id", "Severity", "About", "Since", "Message"), rows)


def summary_to_json(summary: "Summary") -> dict[str, Any]:
    """Return the `--json` output of a run. Each incident is represented by its latest alert."""
    public_fields = {name: value for name, value in vars(summary).items() if not name.startswith("_")}
    detection_limits = public_fields.pop("detection_limits")
    return public_fields | {
        "floors": detection_limits,
        "rows_counted": summary.rows_counted,
        "judged": summary.evaluated_count,
        "not_judged": summary.unevaluated_counts,
        "windows_written": len(summary.windows_written),
        "drifted": list(summary.drifted.values()),
        "incidents": [incident.latest_alert for incident in summary.incidents],
    }


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        create_console().print(Text.assemble(("Note: ", "yellow"), note), soft_wrap=True)


def print_incidents(incidents: Sequence["IncidentStatus"]) -> None:
    if not incidents:
        create_console().print("No open incidents.")
        return
    _print_incident_table("Incidents", incidents)


def _print_incident_table(title: str, incidents: Sequence["IncidentStatus"]) -> None:
    headings = ("Id", "Severity", "Type", "State", "About", "Since", "Windows", "Message")
    _print_table(title, headings, map(_build_incident_row, incidents))


def _build_incident_row(incident: "IncidentStatus") -> tuple[str, ...]:
    return (
        incident.incident_id,
        incident.severity,
        incident.type,
        _format_incident_state(incident),
        incident.subject,
        _format_time(incident.since),
        str(incident.windows),
        _format_incident_message(incident),
    )


def _format_incident_message(incident: "IncidentStatus") -> str:
    """Return the message, prefixed with its window unless that is the incident's first."""
    if incident.message_window == incident.since:
        return incident.message
    return f"{_format_time(incident.message_window)}: {incident.message}"


def _format_incident_state(incident: "IncidentStatus") -> str:
    if incident.end_reason is None:
        return incident.state
    return f"{incident.state}: {incident.end_reason.replace('_', ' ')}"


def print_status(status: "Status") -> None:
    """Print one monitor's state, its incidents, and the features that moved most in its newest window."""
    create_console().print(status.monitor, style="bold")
    create_console().print(*_generate_status_lines(status), sep="\n")
    print_incidents(status.incidents)
    if status.ended_incidents:
        _print_incident_table("Recently ended incidents", status.ended_incidents[:_MAX_ENDED_INCIDENTS])
    if status.movers:
        _print_top_movers(status)


def _print_top_movers(status: "Status") -> None:
    rows = []
    for mover in status.movers:
        threshold_text = f"{mover.threshold:.3f}" if mover.threshold else ""
        rows.append((mover.feature, f"{mover.psi:.3f}", threshold_text, mover.status))
    title = f"Largest shifts in the window of {_format_time(status.movers[0].window_start)}"
    importances = [mover.importance for mover in status.movers]
    _print_feature_table(title, ("Feature", "PSI", "Threshold", "Status"), rows, importances)


def _generate_status_lines(status: "Status") -> Iterator[str]:
    if status.baseline_version is None:
        yield "No baseline yet"
    else:
        reason = status.baseline_reason or "no reason given"
        yield f"Baseline {_format_baseline(status)}: {reason}"

    outcome = ": ".join(filter(None, [status.last_run_status, status.last_run_error])) or "none recorded"
    overdue_suffix = ". It is OVERDUE" if status.overdue else ""
    yield f"Last run: {_format_time(status.last_run_at)}, {outcome}{overdue_suffix}"

    window = status.newest_window
    if window:
        row_count_text = format_count(window.n_rows, "row")
        yield f"Newest window: {_format_time(window.start)}, {row_count_text}. {window.description}"
        for group in window.not_judged:
            yield f"Not evaluated. {group.description}"

    performance = status.performance
    if performance:
        metric_label = get_display_label(performance.metric).text
        line = f"{metric_label}: realised {performance.realised_text}; estimated {performance.estimated_text}"
        if performance.reference_value is not None:
            line += f"; reference {performance.reference_value:.4g}"
        if performance.verdict:
            line += f". {get_display_label(performance.verdict).text}"
        if performance.degradation:
            line += f": {performance.degradation.description}"
        if performance.estimated_degradation:
            line += f". {performance.estimated_degradation.description}"
        yield line

    for mute in status.mutes:
        scope = format_mute_scope(mute.feature, mute.kind)
        yield f"Muted until {_format_time(mute.until)}: {scope} ({mute.reason})"


def print_monitor_table(statuses: Sequence["Status"]) -> None:
    headings = ("Monitor", "Open incidents", "Newest window", "Model", "Baseline", "Last run", "Outcome", "Schedule")
    _print_table("Monitors", headings, map(_build_monitor_row, statuses))


def _build_monitor_row(status: "Status") -> tuple[str, ...]:
    window = status.newest_window
    window_text = ""
    if window:
        window_text = f"{_format_time(window.start)}\n{window.n_judged:,} of {window.n_features:,} evaluated"
    performance = status.performance
    performance_text = ""
    if performance:
        metric_label = get_display_label(performance.metric).text
        performance_text = f"{metric_label} {performance.realised_text}\nestimated {performance.estimated_text}"
        for degradation in filter(None, [performance.degradation, performance.estimated_degradation]):
            performance_text += f"\n{degradation.description}"
    return (
        status.monitor,
        f"{len(status.incidents)} ({status.n_critical} critical)",
        window_text,
        performance_text,
        _format_baseline(status),
        _format_time(status.last_run_at),
        status.last_run_status or "",
        "overdue" if status.overdue else "on time",
    )


def _format_baseline(status: "Status") -> str:
    if status.baseline_age_days is None:
        return "none"
    return f"{status.baseline_version}, {format_count(status.baseline_age_days, 'day')} old"


def print_query_result(title: str, sql: str, rows: Sequence[Mapping[str, Any]]) -> None:
    create_console().print(f"\n{title}", style="bold")
    create_console().print(sql, style="cyan", soft_wrap=True)
    print_rows(rows)


def print_rows(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print `rows` as a table, with the keys of the first row as headings. Nulls are printed as empty cells."""
    headings = list(rows[0]) if rows else ["No rows"]
    text_rows = []
    for row in rows:
        text_rows.append(["" if value is None else str(value) for value in row.values()])
    _print_table("", headings, text_rows)


def format_mute_scope(feature: str | None, kind: str | None) -> str:
    scope = f"{kind} alerts" if kind else "all alerts"
    if feature:
        scope += f" on {feature}"
    return scope


def _format_time(timestamp: datetime | None) -> str:
    return "never" if timestamp is None else format_window_start(timestamp)


def _print_feature_table(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], importances: Sequence[float | None]
) -> None:
    """Print one row per feature, with an Importance column if any of `importances` is known."""
    if all(importance is None for importance in importances):
        _print_table(title, headings, rows)
        return
    extended_rows = []
    for row, importance in zip(rows, importances, strict=True):
        importance_text = "" if importance is None else f"{importance:.0%}"
        extended_rows.append([*row, importance_text])
    _print_table(title, [*headings, "Importance"], extended_rows)


def _print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading in _UNWRAPPED_HEADINGS)
    for row in rows:
        styled_cells = [Text(cell, _STYLE_BY_CELL_TEXT.get(cell, "")) for cell in row]
        table.add_row(*styled_cells)
    create_console().print(f"\n{title}" if title else "", style="bold")
    create_console().print(table)
