"""Read-only access to one monitor's status, incidents and report."""

from drift_spark.config.model import Config
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.tables.actions import read_silences
from drift_spark.views.incidents import IncidentStatus, list_incidents
from drift_spark.views.status import Status, read_monitor_status


class MonitorView:
    """The views of one monitor at the time `now`, redacted according to `config.show_values`."""

    def __init__(self, reader: TableReader, config: Config, now: float) -> None:
        self._reader = RedactingReader(reader, config.show_values)
        self._calendar = config.calendar
        self._now = now

    def read_status(self) -> Status:
        return read_monitor_status(self._reader, self._now)

    def read_incidents(self) -> list[IncidentStatus]:
        """Read every incident, open incidents first."""
        silences = read_silences(self._reader, self._now)
        return list_incidents(self._reader, self._calendar, silences)

    def render_report(self) -> str:
        """Render the report as one self-contained HTML page."""
        from drift_spark.views.report.monitor_page import build_monitor_report

        return build_monitor_report(self._reader, self._now)
