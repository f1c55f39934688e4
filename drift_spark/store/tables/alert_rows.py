"""Read and write the rows of `alerts` that a run needs. Their number does not depend on an incident's length."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from drift_spark.incidents.model import Alert
from drift_spark.store.arrow_conversion import arrow_to_records, records_to_arrow
from drift_spark.store.commits import CommitId
from drift_spark.store.filters import RowFilter, any_of, at_least, equals, is_in, is_null
from drift_spark.store.interface import TableWriter
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import ALERTS

_STATE_COLUMNS = ("incident_state", "incident_end", "end_reason")
"""The columns that are equal in all rows of an incident."""
_MAX_SEARCH_QUERIES = 12
"""Doubling two weeks this many times covers more than 70 years."""


def read_alerts(reader: TableReader, where: RowFilter = ()) -> list[Alert]:
    return arrow_to_records(reader.read_table(ALERTS, where=where), Alert)


def read_recent_alerts(
    reader: TableReader, history_start: int, replay_start: int, other_ids: Collection[str]
) -> list[Alert]:
    """Read the alerts from `history_start` on, and what else restores their incidents as of `replay_start`.

    That is each incident's milestones, and its last alerts before `replay_start`. The incidents that had not ended by
    `history_start` are included, and so are `other_ids`.
    """
    is_recent = at_least("window_start", history_start)
    is_live = any_of(is_recent, at_least("incident_end", history_start), is_null("incident_end"))
    incident_ids = {*reader.count_by(ALERTS, ["incident_id"], [is_live])["incident_id"].to_pylist(), *other_ids}
    if not incident_ids:
        return []
    is_needed = any_of(is_recent, equals("is_milestone", True))
    alerts = read_alerts(reader, [is_in("incident_id", sorted(incident_ids)), is_needed])

    earlier_alerts = [alert for alert in alerts if alert.state == "active" and alert.window_start < replay_start]
    dormant_ids = {alert.incident_id for alert in earlier_alerts}
    dormant_ids -= {alert.incident_id for alert in earlier_alerts if alert.window_start >= history_start}
    if not dormant_ids:
        return alerts
    last_starts = _find_last_windows(reader, dormant_ids, history_start, replay_start - history_start)
    last_alerts = read_alerts(reader, [is_in("incident_id", sorted(dormant_ids)), is_in("window_start", last_starts)])
    return list({alert.alert_id: alert for alert in [*alerts, *last_alerts]}.values())


def _find_last_windows(reader: TableReader, incident_ids: Iterable[str], before: int, seconds: int) -> list[int]:
    """Return the start of each incident's last window with an active alert before `before`.

    The search goes back `seconds`, and twice as far in each further query. Each incident must have such a window.
    """
    remaining_ids = set(incident_ids)
    last_starts: dict[str, int] = {}
    for query_index in range(_MAX_SEARCH_QUERIES):
        where = [is_in("incident_id", sorted(remaining_ids)), equals("state", "active")]
        where.append(at_least("window_start", before - seconds * 2**query_index))
        for row in reader.count_by(ALERTS, ["incident_id", "window_start"], where).sort_by("window_start").to_pylist():
            if row["window_start"] < before:
                last_starts[row["incident_id"]] = row["window_start"]
        remaining_ids -= last_starts.keys()
        if not remaining_ids:
            break
    return sorted(set(last_starts.values()))


def save_alerts(
    store: TableWriter, alerts: Sequence[Alert], stored_alerts: Sequence[Alert], replay_start: int, after: CommitId
) -> CommitId:
    """Write the `alerts` that differ from `stored_alerts`, and return the table's last commit.

    `alerts` must have every row from `replay_start` on; those are written in one commit. In earlier rows only the
    incident's state changes, which the engine updates without returning them.
    """
    stored_by_id = {alert.alert_id: alert for alert in stored_alerts}
    changed_alerts = [alert for alert in alerts if alert != stored_by_id.get(alert.alert_id)]
    state_by_incident = {
        alert.incident_id: {name: getattr(alert, name) for name in _STATE_COLUMNS}
        for alert in changed_alerts
        if alert.window_start < replay_start
    }
    rewritten_alerts = []
    for alert in changed_alerts:
        stored_alert = stored_by_id.get(alert.alert_id)
        if stored_alert is None or alert != replace(
            stored_alert, **state_by_incident.get(stored_alert.incident_id, {})
        ):
            rewritten_alerts.append(alert)

    last_commit = after
    if rewritten_alerts:
        replacing = None
        if any(alert.alert_id in stored_by_id for alert in rewritten_alerts):
            first_start = min(alert.window_start for alert in rewritten_alerts)
            replacing = [at_least("window_start", first_start)]
            rewritten_alerts = [alert for alert in alerts if alert.window_start >= first_start]
        last_commit = store.commit(ALERTS, records_to_arrow(ALERTS, rewritten_alerts), after, replacing)

    ids_by_state = defaultdict(list)
    for incident_id, state in state_by_incident.items():
        ids_by_state[tuple(state.items())].append(incident_id)
    for state_items, incident_ids in ids_by_state.items():
        store.update_columns(ALERTS, dict(state_items), [is_in("incident_id", incident_ids)])
    return last_commit
