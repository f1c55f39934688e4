"""Run a monitor with default settings over a table in time order, and record what its pager receives."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple
from unittest import mock

from drift_spark.core.calendar.windows import HOUR
from drift_spark.core.counts import Counts
from drift_spark.core.findings import DetectionResult, Finding
from drift_spark.incidents.model import Alert, Incident
from drift_spark.notifications.events import Notification
from drift_spark.notifications.sender import NotificationSender
from drift_spark.pipeline.drift.detection import StoreBackedDetector
from drift_spark.pipeline.drift.slices import SliceFinder
from drift_spark.store.arrow_conversion import arrow_to_records
from drift_spark.store.filters import at_least, equals
from drift_spark.store.schema import ALERTS
from scripts.benchmarks.alerts.tables import DAILY, REFERENCE_DAYS, Table
from tests.memory.monitor import MemoryPlatform
from tests.memory.stages import read_incidents
from tests.memory.store import MemoryReader
from tests.memory.windowed_rows import ColumnsByName, write_windows

_LOAD_DELAY_SECONDS = HOUR
_RUN_DELAY_SECONDS = 12 * HOUR
"""Both are measured from the end of a day. A run soon after the load would postpone a day that has few rows."""
_PAGER_CHANNEL = {"url": lambda: "pagerduty://routing@token"}
"""Nothing is sent to it: `_execute_run` replaces the method that would open a connection."""


class Page(NamedTuple):
    """A trigger that the pager received."""

    window_start: int
    """The window whose run sends the trigger, if the monitor runs daily."""
    features: frozenset[str | None]
    """The features for which the incident has a critical alert in that window."""


@dataclass(frozen=True)
class MonitorHistory:
    incidents: list[Incident]
    """Oldest first."""
    pages: list[Page]


class DailyMonitor:
    """A monitor whose baseline is built once, from the first `REFERENCE_DAYS` days of `table`.

    Its config names only the source, the timestamp, the reference period, the store and a pager.
    """

    def __init__(self, table: Table) -> None:
        reference_windows = table.windows[:REFERENCE_DAYS]
        self.windows = table.windows[REFERENCE_DAYS:]
        """The scored windows."""
        reference_period = {
            "start": DAILY.format_instant(reference_windows[0].start),
            "end": DAILY.format_instant(reference_windows[-1].end),
        }
        self._settings = {"reference": reference_period, "notify": [_PAGER_CHANNEL]}
        self._platform = MemoryPlatform(reference_windows[-1].end + _LOAD_DELAY_SECONDS)
        write_windows(self._platform, reference_windows, table.days[:REFERENCE_DAYS])
        self._execute_run(self._platform, "baseline")
        self.monitored_features = frozenset(self._platform.read_table("baselines")["feature"])

    def score_days(self, days: Sequence[ColumnsByName], run_every_day: bool = False) -> MonitorHistory:
        """Score `days`, which follow the reference, and return the incidents and the pages of daily runs.

        Unless `run_every_day` is set, days share a run if that does not change the pages. A backfill finds those days.
        """
        if run_every_day:
            return self._score_in_runs(days, range(len(days)))
        with _cache_detection_results(), _cache_slices():
            backfill = self._score_in_runs(days, [])
            last_day_indices = self._plan_runs(backfill.incidents, days)
            return self._score_in_runs(days, last_day_indices) if last_day_indices else backfill

    def _plan_runs(self, incidents: Iterable[Incident], days: Sequence[ColumnsByName]) -> set[int]:
        """Return the indices of the days after which a run must end.

        A run sends at most one trigger for an incident, so it may hold only one of the days on which that incident
        can page. An incident can end and reopen across days without its alerts, so a day on which it resumes has its
        own run. A run also ends on each day without rows, which may be `stale` until later rows arrive.
        """
        index_by_start = {window.start: index for index, window in enumerate(self.windows)}
        last_day_indices = {index for index, day in enumerate(days) if not day}
        for incident in incidents:
            alert_indices = {index_by_start[alert.window_start] for alert in incident.alerts}
            for window_start in _list_paging_windows(incident.alerts)[1:]:
                index = index_by_start[window_start]
                last_day_indices.add(index - 1)
                if index - 1 not in alert_indices:
                    last_day_indices.add(index)
        return last_day_indices

    def _score_in_runs(self, days: Sequence[ColumnsByName], last_day_indices: Collection[int]) -> MonitorHistory:
        """Run after each of the days at `last_day_indices`, and after the last day, on a copy of the store."""
        platform = self._platform.copy()
        pages = []
        start = 0
        for last_day_index in sorted({*last_day_indices, len(days) - 1}):
            windows = self.windows[start : last_day_index + 1]
            platform.now = windows[-1].end + _LOAD_DELAY_SECONDS
            write_windows(platform, windows, days[start : last_day_index + 1])
            platform.now = windows[-1].end + _RUN_DELAY_SECONDS
            triggers = self._execute_run(platform, "run")
            if triggers:
                is_recent = at_least("window_start", windows[0].start - DAILY.width)
                rows = MemoryReader(platform.tables, None).read_table(
                    ALERTS, where=[is_recent, equals("state", "active")]
                )
                alerts = arrow_to_records(rows, Alert)
                pages += [_locate_page(trigger, alerts, windows[0].start) for trigger in triggers]
            start = last_day_index + 1
        return MonitorHistory(read_incidents(MemoryReader(platform.tables, None)), pages)

    def _execute_run(self, platform: MemoryPlatform, command: str) -> list[Notification]:
        """Call the monitor's method `command`, and return the triggers that it sends."""
        with mock.patch.object(NotificationSender, "send_notification", return_value=None) as send_notification:
            getattr(platform.create_monitor(**self._settings), command)()
        messages = [call.args[0] for call in send_notification.call_args_list]
        return [message for message in messages if message.notification_type == "failure"]


@contextmanager
def _cache_detection_results() -> Iterator[None]:
    """Evaluate each window once. Detection is most of the cost, and does not depend on how days are split into runs."""
    evaluate_windows = StoreBackedDetector.evaluate_windows
    cached_batches = []

    def evaluate_with_cache(detector: StoreBackedDetector, counts: Counts, *arguments: object) -> DetectionResult:
        for index_by_window, result in cached_batches:
            if all(window in index_by_window for window in counts.windows):
                starts = {window.start for window in counts.windows}
                findings = [finding for finding in result.findings if finding.window_start in starts]
                window_indices = [index_by_window[window] for window in counts.windows]
                return replace(result.select_windows(window_indices), findings=findings)
        result = evaluate_windows(detector, counts, *arguments)
        cached_batches.append(({window: index for index, window in enumerate(counts.windows)}, result))
        return result

    with mock.patch.object(StoreBackedDetector, "evaluate_windows", evaluate_with_cache):
        yield


@contextmanager
def _cache_slices() -> Iterator[None]:
    """Search once for the slice of each finding. Findings are compared by identity, as the detection cache keeps it."""
    attach_slices = SliceFinder.attach_slices
    localized_by_id: dict[int, Finding] = {}

    def attach_with_cache(finder: SliceFinder, findings: Sequence[Finding], starts: Collection[int]) -> list[Finding]:
        new_findings = [finding for finding in findings if id(finding) not in localized_by_id]
        localized_by_id.update(zip(map(id, new_findings), attach_slices(finder, new_findings, starts), strict=True))
        return [localized_by_id[id(finding)] for finding in findings]

    with mock.patch.object(SliceFinder, "attach_slices", attach_with_cache):
        yield


def _list_paging_windows(alerts: Sequence[Alert]) -> list[int]:
    """Return the starts of the windows in which one incident's `alerts` can page, in ascending order.

    These have a critical alert that is marked as an escalation, or that follows a day without alerts.
    """
    window_ends = {alert.window_end for alert in alerts}
    window_starts = set()
    for alert in alerts:
        if alert.severity == "critical" and (alert.escalation or alert.window_start not in window_ends):
            window_starts.add(alert.window_start)
    return sorted(window_starts)


def _locate_page(trigger: Notification, alerts: Sequence[Alert], run_start: int) -> Page:
    """Find the window that caused `trigger`, among those from the instant `run_start` on."""
    (event_key,) = trigger.event_keys
    incident_id, _ = event_key.split(":")
    incident_alerts = [alert for alert in alerts if alert.incident_id == incident_id]
    window_start = next((start for start in _list_paging_windows(incident_alerts) if start >= run_start), run_start)
    window_alerts = [alert for alert in incident_alerts if alert.window_start == window_start]
    features = frozenset(alert.feature for alert in window_alerts if alert.severity == "critical")
    return Page(window_start, features)
