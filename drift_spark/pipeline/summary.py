"""The result that a run returns to its caller."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.findings import Severity
from drift_spark.detection.detection_limits import DetectionLimit
from drift_spark.incidents.model import SEVERITY_RANK, Incident, get_highest_severity
from drift_spark.incidents.silences import Silences
from drift_spark.views.display_labels import get_display_label
from drift_spark.views.formatting import format_count, format_truncated_list

_MAX_LISTED_INCIDENTS = 5
_EVALUATED_STATUSES = ("ok", "drift")


@dataclass
class FeatureDriftSummary:
    """One feature's drift over the whole table, in the windows that a run wrote."""

    feature: str
    windows: int = 0
    peak_psi: float = 0.0
    peak_window_start: int = 0
    importance: float | None = None


@dataclass
class _WindowResults:
    """The whole-table results of one window."""

    status_counts: Counter[str] = field(default_factory=Counter)
    drifted_psi: dict[str, float] = field(default_factory=dict)
    """The PSI of each feature whose status is `drift`."""


@dataclass(repr=False)
class Summary:
    """The outcome of a run. Its `repr` is a few lines of text, for terminals and notebooks."""

    monitor: str
    run_id: str
    calendar: Calendar
    baseline_version: int | None = None
    detection_limits: list[DetectionLimit] = field(default_factory=list)
    """The detection limit of each feature, if the run built a baseline."""
    source_version: int | None = None
    rows_without_time: int | None = None
    stray_rows: int | None = None
    incidents: list[Incident] = field(default_factory=list)
    """The incidents that are open or have an alert from this run, unless they are muted or acknowledged.

    Of a long incident, `alerts` holds only the milestones and the recent alerts.
    """
    notes: list[str] = field(default_factory=list)
    _unsilenced_severities: dict[str, Severity] = field(default_factory=dict, init=False)
    _row_counts: dict[int, int] = field(default_factory=dict, init=False)
    _results: dict[int, _WindowResults] = field(default_factory=dict, init=False)
    """Like `_row_counts`, keyed by window start, so that a window that is processed twice counts once."""
    _importance: dict[str, float] = field(default_factory=dict, init=False)

    def reaches(self, severity: Severity) -> bool:
        """Return whether an incident's unsilenced part has at least `severity`. This is the test of `--fail-on`."""
        severities = [self._unsilenced_severities.get(incident.id, incident.severity) for incident in self.incidents]
        return any(SEVERITY_RANK[incident_severity] >= SEVERITY_RANK[severity] for incident_severity in severities)

    def set_incidents(self, incidents: Iterable[Incident], silences: Silences, new_alert_ids: Container[str]) -> None:
        """Keep those of `incidents` that are unsilenced, and are open or have an alert that this run wrote."""
        written_starts = self.windows_written
        self.incidents = []
        for incident in incidents:
            unsilenced_alerts = silences.list_unsilenced_alerts(incident)
            if incident.state == "withdrawn" or not unsilenced_alerts:
                continue
            # Once mutes cover the latest window, an earlier escalation counts only in the run that wrote it.
            is_muted = silences.is_muted(incident)
            alerts = unsilenced_alerts if is_muted else incident.alerts
            is_affected = any(
                alert.window_start in written_starts or alert.alert_id in new_alert_ids for alert in alerts
            )
            if is_affected or (incident.is_open and not is_muted):
                self.incidents.append(incident)
                self._unsilenced_severities[incident.id] = get_highest_severity(unsilenced_alerts)

    def add_row_counts(self, window_starts: Sequence[int], row_counts: Sequence[int]) -> None:
        self._row_counts.update(zip(window_starts, row_counts, strict=True))

    def add_results(self, window_starts: Sequence[int], rows: pa.Table, importance: Mapping[str, float]) -> None:
        """Record the committed `rows` of `results`. Their column `window` holds indices into `window_starts`."""
        self._importance.update(importance)
        results = [_WindowResults() for _ in window_starts]
        whole_table = rows.select(["window", "feature", "psi", "status"]).filter(rows["segment_key"].is_null())
        status_counts = whole_table.group_by(["window", "status"]).aggregate([([], "count_all")])
        for group in status_counts.to_pylist():
            results[group["window"]].status_counts[group["status"]] = group["count_all"]
        drifted_rows = whole_table.filter((pc.field("status") == "drift") & pc.field("psi").is_valid())
        for row in drifted_rows.to_pylist():
            results[row["window"]].drifted_psi[row["feature"]] = row["psi"]
        self._results.update(zip(window_starts, results, strict=True))

    @property
    def windows_written(self) -> set[int]:
        """The starts of the windows that the run wrote, in seconds since 1970."""
        return set(self._results)

    @property
    def rows_counted(self) -> int:
        return sum(self._row_counts.values())

    @property
    def evaluated_count(self) -> int:
        """The number of whole-table results that the run wrote and evaluated, one per feature and window."""
        status_counts = self._count_statuses()
        return sum(status_counts[status] for status in _EVALUATED_STATUSES)

    @property
    def unevaluated_counts(self) -> dict[str, int]:
        """The number of the other whole-table results, by status."""
        return {status: count for status, count in self._count_statuses().items() if status not in _EVALUATED_STATUSES}

    @property
    def drifted(self) -> dict[str, FeatureDriftSummary]:
        by_feature: dict[str, FeatureDriftSummary] = {}
        for window_start, results in sorted(self._results.items()):
            for feature, psi in results.drifted_psi.items():
                drifted = by_feature.setdefault(
                    feature, FeatureDriftSummary(feature, importance=self._importance.get(feature))
                )
                drifted.windows += 1
                if psi >= drifted.peak_psi:
                    drifted.peak_psi = psi
                    drifted.peak_window_start = window_start
        return by_feature

    def _count_statuses(self) -> Counter[str]:
        return sum((results.status_counts for results in self._results.values()), Counter[str]())

    @property
    def most_drifted(self) -> list[FeatureDriftSummary]:
        """The drifted features, by descending importance and then by descending peak PSI."""
        return sorted(self.drifted.values(), key=lambda feature: (-(feature.importance or 0), -feature.peak_psi))

    @property
    def headline(self) -> str:
        starts = sorted(self.windows_written)
        if not starts and self.detection_limits:
            return f"{self.monitor}: built baseline {self.baseline_version}"
        if not starts:
            return f"{self.monitor}: no window was due, and none had changed"
        last_label = self.calendar.format_instant(starts[-1])
        if len(starts) == 1:
            period = f"the window of {last_label}"
        else:
            period = f"{len(starts):,} windows, {self.calendar.format_instant(starts[0])} to {last_label}"
        return f"{self.monitor}: wrote {period} (baseline {self.baseline_version})"

    @property
    def unevaluated_line(self) -> str:
        """A line with the number of unevaluated results by status, or an empty string if there are none."""
        status_counts = self.unevaluated_counts
        if not status_counts:
            return ""
        skipped_count = sum(status_counts.values())
        total = format_count(self.evaluated_count + skipped_count, "result")
        reasons = ", ".join(
            f"{get_display_label(status).text.lower()} ({count:,})" for status, count in sorted(status_counts.items())
        )
        return f"Not evaluated: {skipped_count:,} of {total}, for {reasons}"

    def __repr__(self) -> str:
        lines = [self.headline]
        if self.evaluated_count:
            drifted_names = [drifted.feature for drifted in self.most_drifted]
            lines.append(f"Drifted: {format_truncated_list(drifted_names, 6) or 'no feature'}")
        if self.unevaluated_line:
            lines.append(self.unevaluated_line)
        open_incidents = [incident for incident in self.incidents if incident.is_open]
        if open_incidents:
            lines.append(format_count(len(open_incidents), "open incident") + ":")
        for incident in open_incidents[:_MAX_LISTED_INCIDENTS]:
            lines.append(f"  {incident.id} {incident.severity}: {incident.message}")
        lines.extend(f"Note: {note}" for note in self.notes)
        return "\n".join(lines)
