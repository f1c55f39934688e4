"""The index page of a store, which links to each monitor's report."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import PurePath

from drift_spark.incidents.model import SEVERITY_RANK
from drift_spark.store.readers.table_reader import SqlReader
from drift_spark.views.incidents import IncidentStatus
from drift_spark.views.monitor_state import get_monitor_state, sort_by_severity
from drift_spark.views.report.loader import load_report_data
from drift_spark.views.report.monitor_page import render_monitor_page
from drift_spark.views.report.templating import render_template
from drift_spark.views.status import Status, create_monitor_readers


def render_store_reports(reader: SqlReader, file_name: str, now: float) -> Iterator[tuple[str, str]]:
    """Yield (file name, HTML) for each monitor's report, and last for the index page, which is named `file_name`.

    The files link to each other, so they must be written to one directory.
    """
    statuses = []
    file_name_by_monitor: dict[str, str] = {}
    incident_reports: list[tuple[str, str]] = []
    for monitor_reader in create_monitor_readers(reader):
        data = load_report_data(monitor_reader, now)
        report_name = _choose_report_name(file_name, data.status.monitor, file_name_by_monitor.values())
        file_name_by_monitor[data.status.monitor] = report_name
        for incident_id in data.alerts["incident_id"].unique().to_pylist():
            incident_reports.append((incident_id, report_name))
        statuses.append(data.status)
        yield report_name, render_monitor_page(data, store_page=file_name)

    statuses = sort_by_severity(statuses)
    index_page = render_template(
        "store.html",
        _select_time_zone(statuses),
        monitors=[(status, get_monitor_state(status)) for status in statuses],
        incidents=_list_open_incidents(statuses),
        file_name_by_monitor=file_name_by_monitor,
        incident_reports=incident_reports,
        generated_at=datetime.fromtimestamp(now, UTC),
    )
    yield file_name, index_page


def _select_time_zone(statuses: list[Status]) -> str:
    """Return the time zone that all monitors with a baseline share, or else UTC."""
    zones = {status.calendar.zone for status in statuses if status.baseline_version is not None}
    return zones.pop() if len(zones) == 1 else "UTC"


def _choose_report_name(index_file_name: str, monitor_name: str, used_names: Iterable[str]) -> str:
    """Return a file name for a monitor's report, appending underscores until it is not in `used_names`.

    The comparison ignores case, as the file systems of Windows and macOS do.
    """
    index_path = PurePath(index_file_name)
    casefolded_names = {name.casefold() for name in used_names}
    stem = f"{index_path.stem}-{monitor_name}"
    while f"{stem}{index_path.suffix}".casefold() in casefolded_names:
        stem += "_"
    return stem + index_path.suffix


def _list_open_incidents(statuses: list[Status]) -> list[tuple[IncidentStatus, Status]]:
    """Return (incident, monitor status) pairs, most severe first."""
    incidents = []
    for status in statuses:
        for incident in status.incidents:
            incidents.append((incident, status))
    return sorted(incidents, key=lambda pair: -SEVERITY_RANK[pair[0].severity])
