"""Read the `notifications` table, which records each attempt to deliver an incident's events."""

from collections.abc import Sequence
from typing import Any

from drift_spark.incidents.model import Incident
from drift_spark.store.filters import any_of, is_in, is_null
from drift_spark.store.migrations.legacy_levels import split_notification_rows
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import NOTIFICATIONS


def read_attempt_rows(reader: TableReader, incidents: Sequence[Incident]) -> list[dict[str, Any]]:
    """Read the rows of `incidents`, in the order of the attempts. Each has an `incident_id` and `levels`."""
    is_relevant = any_of(is_in("incident_id", [incident.id for incident in incidents]), is_null("incident_id"))
    stored_rows = reader.read_table(NOTIFICATIONS, where=[is_relevant]).to_pylist()
    rows = split_notification_rows(stored_rows, incidents)
    return sorted(rows, key=lambda row: (row["commit_number"], row["attempted_at"]))
