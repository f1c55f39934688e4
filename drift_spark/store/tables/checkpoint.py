"""The checkpoint that a run stores in `runs`, so that the next run can skip unchanged work.

Losing it costs one scan of the timestamp column, the history of arrival times, and the `not_restated` alerts of
windows before the lookback.
"""

from pydantic import BaseModel

from drift_spark.core.calendar.arrivals import ArrivalHistory
from drift_spark.core.file_groups import FileGroup
from drift_spark.store.commits import COMMIT_COLUMNS, CommitId
from drift_spark.store.filters import is_in, not_null
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import RUNS

_MAX_RUNS_SEARCHED = 10
"""A run that failed early leaves no checkpoint."""


class KeptWindow(BaseModel, frozen=True):
    """A recent window that has lost a column, or too many rows to be restated, so its result may be wrong."""

    start: int
    counts_revision: int
    """The revision that was kept."""
    stored_rows: int
    source_rows: int
    detected_in: int
    """The start of the newest scored window when the loss was found. That window has the alert."""
    columns: tuple[str, ...] = ()
    """The features that can no longer be counted."""


class SourceCheckpoint(BaseModel):
    """The state of the source as the run observed it."""

    valid_for: str = ""
    """A hash of the last commit to `results`, and of the settings that affect the counts."""
    first_row: int | None = None
    fingerprints: dict[int, str | None] = {}
    """By window start, a hash of the files that hold the window's rows."""
    lookback_is_current: bool = False
    """Whether the stored row counts of the last scored windows all matched the source."""
    lookback_start: int | None = None
    """The start of the first of those windows."""
    read_with: str = ""
    """A hash of the settings that determine a row's time. The next four fields are valid only for this hash."""
    start: int | None = None
    """The start of the scanned time range. Earlier rows were not read."""
    file_groups: list[FileGroup] | None = None
    version: int | None = None
    committed_at: int | None = None
    arrivals: ArrivalHistory = ArrivalHistory()
    kept_windows: list[KeptWindow] = []


class Checkpoint(BaseModel):
    source: SourceCheckpoint = SourceCheckpoint()
    labels_stamp: str | None = None
    """A hash of the label files with which `performance` was up to date, and of its last commit."""
    alerts_follow: dict[str, CommitId] = {}
    """By table, its last commit when the alerts were last derived. The alerts table itself is among them."""
    alerted_kept_windows: list[KeptWindow] = []
    """The value of `source.kept_windows` when the alerts were last derived."""
    unsent_incidents: list[str] = []
    """The ids of the incidents that may have an event to send: open ones, and those with a failed delivery."""
    last_notification_commit: CommitId = CommitId()
    resolved_failures: dict[str, int] = {}
    """By command, the number of failed runs when their page was last resolved."""
    due_for_compaction: list[str] = []


def read_last_checkpoint(reader: TableReader) -> tuple[CommitId, Checkpoint]:
    """Return the last commit to `runs`, and the checkpoint of the newest run that stored one, or an empty one."""
    runs = reader.read_table(RUNS, ["started_at", *COMMIT_COLUMNS])
    last_commit = CommitId.from_rows(runs)
    newest_first = runs.sort_by([("started_at", "descending"), ("commit_number", "descending")])
    recent_run_ids = newest_first["run_id"][:_MAX_RUNS_SEARCHED].to_pylist()
    rows = reader.read_table(RUNS, ["run_id", "seen"], [is_in("run_id", recent_run_ids), not_null("seen")])
    json_by_run_id = {row["run_id"]: row["seen"] for row in rows.to_pylist()}
    for run_id in recent_run_ids:
        if run_id in json_by_run_id:
            return last_commit, Checkpoint.model_validate_json(json_by_run_id[run_id])
    return last_commit, Checkpoint()
