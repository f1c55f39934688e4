"""Read and write the windows in `performance`. Performance alerts are derived from what is committed there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from drift_spark.store.arrow_conversion import records_to_arrow
from drift_spark.store.commits import COMMIT_COLUMNS, CommitId
from drift_spark.store.filters import in_windows, not_null
from drift_spark.store.interface import TableWriter
from drift_spark.store.schema import PERFORMANCE, PERFORMANCE_HISTORY


@dataclass(frozen=True)
class MeasuredWindow:
    """The inputs and revision of a window's metrics. The fields are columns of its first row in `performance`."""

    revision: int
    written_at: float
    first_written_at: float
    results_revision: int
    mature: bool
    n_rows: int
    n_matched: int
    definition_hash: str
    measuring_hash: str
    judging_hash: str
    figures_hash: str
    labelled_at: float | None = None
    """The time of the run that first found a label."""


class MeasuredWindowRepository:
    """An index of the measured windows, loaded with one read and updated by the writes made through it."""

    def __init__(self, store: TableWriter) -> None:
        self._store = store
        field_names = [field.name for field in fields(MeasuredWindow)]
        columns = ["window_start", *field_names, *COMMIT_COLUMNS]
        first_rows = store.reader.read_table(PERFORMANCE, columns, [not_null("figures_hash")])
        self.last_commit = CommitId.from_rows(first_rows)
        self.entries: dict[int, MeasuredWindow] = {}
        """The measured windows by window start."""
        entry_columns = first_rows.select(["window_start", *field_names]).to_pydict()
        for start, *field_values in zip(*entry_columns.values(), strict=True):
            self.entries[start] = MeasuredWindow(*field_values)

    def write_windows(self, windows: Mapping[int, tuple[MeasuredWindow, Sequence[dict[str, Any]]]], now: float) -> None:
        """Replace whole windows in one commit. `windows` maps each window start to its entry and its rows.

        Stored rows with a lower revision are first copied to `performance_history`.
        """
        rows = []
        superseded_revisions = {}
        for start, (entry, window_rows) in windows.items():
            first_row, *other_rows = window_rows
            revision_columns = {"revision": entry.revision, "written_at": entry.written_at}
            rows.append(vars(entry) | first_row)
            rows += [row | revision_columns for row in other_rows]
            previous_entry = self.entries.get(start)
            if previous_entry is not None and previous_entry.revision < entry.revision:
                superseded_revisions[start] = previous_entry.revision
        if superseded_revisions:
            self._store.archive_revisions(PERFORMANCE, PERFORMANCE_HISTORY, superseded_revisions, now)
        has_stored_rows = any(start in self.entries for start in windows)
        replacing = [in_windows(windows)] if has_stored_rows else None
        table = records_to_arrow(PERFORMANCE, rows)
        self.last_commit = self._store.commit(PERFORMANCE, table, self.last_commit, replacing)
        self.entries |= {start: entry for start, (entry, _) in windows.items()}
