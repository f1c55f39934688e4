"""Write the `incidents` table, which summarizes the alerts."""

from collections.abc import Sequence
from typing import Any

from drift_spark.incidents.model import Incident
from drift_spark.store.arrow_conversion import records_to_arrow
from drift_spark.store.commits import CommitId, read_last_commit
from drift_spark.store.filters import is_in
from drift_spark.store.interface import TableWriter
from drift_spark.store.schema import INCIDENTS


def save_incidents(store: TableWriter, incidents: Sequence[Incident], known_commit: CommitId) -> CommitId:
    """Write the rows of `incidents` that have changed, in one commit, and return the table's last known commit.

    `known_commit` is any earlier commit to the table. The rows of other incidents are neither read nor written.
    """
    if not incidents:
        return known_commit
    last_commit = read_last_commit(store.reader, INCIDENTS, known_commit)
    where = [is_in("incident_id", [incident.id for incident in incidents])]
    table = store.reader.read_table(INCIDENTS, INCIDENTS.arrow_schema.names, where)
    stored_rows = {row["incident_id"]: row for row in table.to_pylist()}
    rows = [_incident_to_row(incident) for incident in incidents]
    changed_rows = {row["incident_id"]: row for row in rows if row != stored_rows.get(row["incident_id"])}
    if not changed_rows:
        return last_commit
    replacing = None if changed_rows.keys().isdisjoint(stored_rows) else [is_in("incident_id", changed_rows)]
    return store.commit(INCIDENTS, records_to_arrow(INCIDENTS, changed_rows.values()), last_commit, replacing)


def _incident_to_row(incident: Incident) -> dict[str, Any]:
    primary_alert = incident.primary_alert
    return {
        "incident_id": incident.id,
        "type": incident.type,
        "severity": incident.severity,
        "state": incident.state,
        "features": incident.features,
        "slice": incident.slice,
        "message": incident.message,
        "segment_key": primary_alert.segment_key,
        "segment_value": primary_alert.segment_value,
        "feature": primary_alert.feature,
        "kinds": sorted({alert.kind for alert in incident.key_alerts}),
        "since": incident.since,
        "ended": incident.ended_at,
        "end_reason": incident.end_reason,
        "windows": incident.window_count,
    }
