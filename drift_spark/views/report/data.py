"""The input of a monitor's report."""

from dataclasses import dataclass

import pyarrow as pa

from drift_spark.core.calendar.windows import Calendar
from drift_spark.incidents.silences import Action
from drift_spark.views.status import Status


@dataclass(frozen=True)
class ReportData:
    """One monitor's rows, typed as in store/schema.py. Any table may be empty, and in any order."""

    status: Status
    generated_at: float
    results: pa.Table
    """The whole-table and segment results, without their bins."""
    bins: pa.Table
    """The bins of the results that are candidates for inclusion within the size limit."""
    cell_counts: pa.Table
    """The cell counts of the features that have alerts."""
    baselines: pa.Table
    """The whole-table rows of every baseline version."""
    alerts: pa.Table
    performance: pa.Table
    joint_drift: pa.Table
    runs: pa.Table
    actions: list[Action]

    @property
    def calendar(self) -> Calendar:
        return self.status.calendar
