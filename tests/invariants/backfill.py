"""Invariant 6: repeat the days of one run with a run for each day, and compare the results and the incidents."""

from collections import defaultdict

from tests.invariants.channels import Chat, Pager, record_messages
from tests.invariants.history import FIRST_DATE
from tests.invariants.source import DAY_SECONDS, RUN_HOUR

_ARRIVAL_KINDS = ("labels_stopped", "not_restated")
"""These alerts say when runs saw files arrive or change, which is not the same input for the two schedules."""
_RESULT_COLUMNS = ["window_start", "feature", "segment_value", "status", "psi", "psi_recent", "threshold"]
_ALERT_COLUMNS = ["kind", "feature", "segment_value", "severity", "escalation", "message", "slice"]


def find_backfill_difference(fork_point, writes, backfilled, settings):
    """Apply `writes` to a copy of the platform `fork_point`, with daily runs. Describe how `backfilled` differs.

    Return None if only one of them still waits for the last day's rows, since each learns the lag from its own runs.
    """
    platform = fork_point.copy()
    first_run_time = platform.now // DAY_SECONDS * DAY_SECONDS + DAY_SECONDS + RUN_HOUR * 3600
    run_times = [*range(int(first_run_time), int(backfilled.now) - DAY_SECONDS // 2, DAY_SECONDS), backfilled.now]
    pending_writes = list(writes)
    for run_time in run_times:
        while pending_writes and pending_writes[0][0] <= run_time:
            instant, directory, name, rows = pending_writes.pop(0)
            platform.now = max(platform.now, instant)
            platform.write_file(name, rows, directory)
        platform.now = run_time
        with record_messages(0, Pager(), Chat()):
            platform.create_monitor(**settings).run()

    if _read_last_day(platform) != _read_last_day(backfilled):
        return None
    lines = []
    for read_records in (_read_incidents, _read_results):
        daily_records = read_records(platform)
        backfilled_records = read_records(backfilled)
        lines += [f"only with daily runs: {record}" for record in sorted(daily_records - backfilled_records)[:3]]
        lines += [f"only in the backfill: {record}" for record in sorted(backfilled_records - daily_records)[:3]]
    return "\n".join(lines)


def _read_last_day(platform):
    return max(platform.tables.export_table("results")["window_start"].to_pylist(), default=None)


def _read_results(platform):
    rows = platform.tables.export_table("results").select(_RESULT_COLUMNS).to_pylist()
    return {" ".join(map(str, row.values())) for row in rows}


def _read_incidents(platform):
    """Return each incident as its end reason or state, followed by its active alerts."""
    alerts_by_incident = defaultdict(list)
    for alert in platform.tables.export_table("alerts").to_pylist():
        if alert["state"] == "active" and alert["kind"] not in _ARRIVAL_KINDS:
            day = (alert["window_start"].date() - FIRST_DATE).days
            description = " ".join(alert[column] for column in _ALERT_COLUMNS if alert[column])
            state = alert["end_reason"] or alert["incident_state"]
            alerts_by_incident[alert["incident_id"], state].append((day, description))
    return {(state, *sorted(alerts)) for (_, state), alerts in alerts_by_incident.items()}
