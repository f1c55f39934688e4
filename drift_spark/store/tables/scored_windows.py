"""Read and write the windows in `results`. That table is the source of truth, from which alerts are derived."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa

from drift_spark.core.baseline import Baseline
from drift_spark.core.calendar.windows import Calendar, Window
from drift_spark.core.counts import Counts, FeatureState, Segment, WindowDetails
from drift_spark.store.arrow_conversion import list_column_to_arrays, records_to_arrow
from drift_spark.store.commits import CommitId
from drift_spark.store.filters import in_windows, not_null
from drift_spark.store.interface import TableWriter
from drift_spark.store.migrations.digest_collisions import merge_colliding_cells, strip_collision_suffix
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.schema import RESULTS, RESULTS_HISTORY
from drift_spark.store.tables.window_columns import (
    DETAIL_COLUMNS,
    DETECTION_COLUMNS,
    WindowDetectionResult,
    details_to_columns,
    detection_result_to_columns,
    parse_detection_result,
    parse_window_details,
)

_IS_FIRST_ROW = not_null("alert_settings")
"""Selects the first row of each window, which holds the columns that describe the window as a whole."""
_EVERY_ROW_COLUMNS = ("baseline_version", "revision", "source_version")
_FIRST_ROW_COLUMNS = ("counts_revision", "alert_settings", "segment_columns")
_COUNT_ROW_COLUMNS = ("window_start", "segment_key", "segment_value", "feature", "n_rows")
_SEGMENT_ROW_COLUMNS = ["window_start", "segment_key", "segment_value", "n_rows"]


@dataclass(frozen=True)
class ScoredWindow:
    """The summary of a scored window. The fields are columns of its first row in `results`."""

    window: Window
    baseline_version: int
    revision: int
    counts_revision: int
    n_rows: int
    source_version: int | None
    alert_settings: str
    segment_columns: Sequence[str]
    commit_number: int = 0

    def get_counts_revision_at(self, revision: int) -> int | None:
        """Return `counts_revision` if the window had its current counts at `revision`, and otherwise None."""
        return self.counts_revision if self.counts_revision <= revision <= self.revision else None


class ScoredWindowRepository:
    """An index of the scored windows, updated by the writes made through it. Counts and findings are read on demand."""

    def __init__(self, store: TableWriter, reader: RedactingReader, calendar: Calendar) -> None:
        self._store = store
        self._reader = reader
        field_names = [field.name for field in fields(ScoredWindow) if field.name != "window"]
        rows = reader.read_table(RESULTS, ["window_start", "window_end", "run_id", *field_names], [_IS_FIRST_ROW])
        self.last_commit = CommitId.from_rows(rows)
        self.entries: dict[Window, ScoredWindow] = {}
        """The scored windows, in ascending order."""
        columns = rows.drop_columns("run_id").sort_by("window_start").to_pydict()
        for start, end, *field_values in zip(*columns.values(), strict=True):
            window = Window(start, end, calendar.to_wall_seconds(start))
            self.entries[window] = ScoredWindow(window, *field_values)
        self._detection_cache: dict[int, WindowDetectionResult] = {}

    def list_preceding_windows(self, window: Window) -> list[Window]:
        """Return the contiguous scored windows that end at `window.start`, ascending."""
        earlier_windows = [candidate for candidate in self.entries if candidate.end <= window.start]
        preceding_windows = []
        expected_end = window.start
        for candidate in reversed(earlier_windows):
            if candidate.end != expected_end:
                break
            preceding_windows.append(candidate)
            expected_end = candidate.start
        return preceding_windows[::-1]

    def read_detection_results(self, windows: Sequence[Window]) -> dict[Window, WindowDetectionResult]:
        """Return the detection results of scored `windows`. Reads the store once, unless all are cached."""
        uncached_starts = [window.start for window in windows if window.start not in self._detection_cache]
        if uncached_starts:
            where = [in_windows(uncached_starts), _IS_FIRST_ROW]
            rows = self._reader.read_table(RESULTS, ["window_start", *DETECTION_COLUMNS], where)
            for row in rows.to_pylist():
                self._detection_cache[row["window_start"]] = parse_detection_result(row, self._reader.privacy)
        return {window: self._detection_cache[window.start] for window in windows}

    def read_counts(self, windows: Sequence[Window], baseline: Baseline) -> Counts:
        """Return the stored counts of `windows`, which were scored against `baseline`. Reads the store at most once."""
        counts = Counts.empty(windows, len(baseline.segments), baseline.bin_specs)
        if not windows:
            return counts
        where = [in_windows(window.start for window in windows)]
        rows = self._reader.read_table(RESULTS, [*_COUNT_ROW_COLUMNS, "cell_counts", *DETAIL_COLUMNS], where)
        window_indexes = {window.start: index for index, window in enumerate(windows)}
        feature_indexes = {bin_spec.name: index for index, bin_spec in enumerate(baseline.bin_specs)}
        _fill_counts(counts, rows, baseline, window_indexes, feature_indexes)

        details = list(counts.details)
        first_rows = rows.select(["window_start", *DETAIL_COLUMNS]).filter(rows["new_types"].is_valid())
        for row in first_rows.to_pylist():
            window_index = window_indexes[row["window_start"]]
            details[window_index] = parse_window_details(row, self._reader.privacy)
            retyped_indexes = [feature_indexes[name] for name in details[window_index].new_types]
            counts.state[window_index, retyped_indexes] = FeatureState.TYPE_CHANGED
        return replace(counts, details=details)

    def read_row_counts(self, windows: Sequence[Window], baseline: Baseline) -> Counts:
        """Return only the row counts of `windows`, which were scored against other baselines than `baseline`.

        Every feature is UNMONITORED. A segment without results has 0 rows. Reads the store at most once.
        """
        counts = Counts.empty(windows, len(baseline.segments), baseline.bin_specs)
        counts.state[:] = FeatureState.UNMONITORED
        counts.rows[:, 0] = [self.entries[window].n_rows for window in windows]
        if not windows or len(baseline.segments) == 1:
            return counts
        where = [in_windows(window.start for window in windows), not_null("segment_key")]
        rows = self._reader.read_table(RESULTS, _SEGMENT_ROW_COLUMNS, where)
        window_indexes = {window.start: index for index, window in enumerate(windows)}
        segment_indexes = {segment: index for index, segment in enumerate(baseline.segments)}
        for row in rows.group_by(_SEGMENT_ROW_COLUMNS).aggregate([]).to_pylist():
            segment_index = segment_indexes.get(Segment(row["segment_key"], row["segment_value"]))
            if segment_index is not None:
                counts.rows[window_indexes[row["window_start"]], segment_index] = row["n_rows"]
        return counts

    def write_windows(
        self,
        entries: Sequence[ScoredWindow],
        detection_results: Sequence[WindowDetectionResult],
        details: Sequence[WindowDetails],
        rows: pa.Table,
        now: float,
    ) -> None:
        """Replace whole windows in one commit, after copying their stored rows to `results_history`.

        The column `window` of `rows` is an index into `entries`, `detection_results` and `details`.
        """
        window_records = []
        for entry, detection_result, window_details in zip(entries, detection_results, details, strict=True):
            record = vars(entry) | {"window_start": entry.window.start, "window_end": entry.window.end}
            record["written_at"] = now
            record |= detection_result_to_columns(detection_result)
            record |= details_to_columns(window_details)
            window_records.append(record)
        rows = _append_window_columns(rows, records_to_arrow(RESULTS, window_records))

        window_starts = [entry.window.start for entry in entries]
        superseded_revisions = {}
        for entry in entries:
            if entry.window in self.entries:
                superseded_revisions[entry.window.start] = self.entries[entry.window].revision
        replacing = None
        if superseded_revisions:
            self._store.archive_revisions(RESULTS, RESULTS_HISTORY, superseded_revisions, now)
            replacing = [in_windows(window_starts)]
        self.last_commit = self._store.commit(RESULTS, rows, self.last_commit, replacing)

        new_entries = {entry.window: replace(entry, commit_number=self.last_commit.number) for entry in entries}
        all_entries = self.entries | new_entries
        self.entries = dict(sorted(all_entries.items()))
        self._detection_cache.update(zip(window_starts, detection_results, strict=True))


def _fill_counts(
    counts: Counts,
    rows: pa.Table,
    baseline: Baseline,
    window_indexes: Mapping[int, int],
    feature_indexes: Mapping[str, int],
) -> None:
    """Fill the empty `counts` in place from result `rows`, summing segments and cells that share a digest.

    Rows of a segment or feature that `baseline` lacks are skipped. A feature without a row is UNMONITORED.
    """
    segment_indexes = {segment: index for index, segment in enumerate(baseline.segments)}
    counts.state[:] = FeatureState.UNMONITORED
    columns = [rows[name].to_pylist() for name in _COUNT_ROW_COLUMNS]
    columns.append(list_column_to_arrays(rows["cell_counts"]))
    row_counts = Counter[tuple[int, int, int]]()
    for window_start, segment_key, segment_value, feature, row_count, cell_counts in zip(*columns, strict=True):
        window_index = window_indexes[window_start]
        segment = strip_collision_suffix(Segment(segment_key, segment_value))
        segment_index = segment_indexes.get(segment)
        feature_index = feature_indexes.get(feature)
        if segment_index is None or feature_index is None:
            continue
        row_counts[window_index, segment_index, feature_index] += row_count
        if len(cell_counts):
            counts.cells[feature_index][window_index, segment_index] += cell_counts
        is_whole_table = segment_index == 0
        if is_whole_table:
            is_column_missing = row_count and not len(cell_counts)
            state = FeatureState.MISSING_COLUMN if is_column_missing else FeatureState.COUNTED
            counts.state[window_index, feature_index] = state
    for (window_index, segment_index, _), row_count in row_counts.items():
        counts.rows[window_index, segment_index] = row_count
    for bin_spec, feature_cells in zip(baseline.bin_specs, counts.cells, strict=True):
        merge_colliding_cells(bin_spec, feature_cells)


def _append_window_columns(rows: pa.Table, window_table: pa.Table) -> pa.Table:
    """Join `window_table`, which has one row per window, to `rows` by the index in their column `window`.

    Most of its columns are set only on a window's first row, which is a whole-table row because those come first.
    """
    window_indexes = rows["window"].to_numpy()
    _, first_row_indexes = np.unique(window_indexes, return_index=True)
    is_first_row = np.zeros(len(window_indexes), dtype=bool)
    is_first_row[first_row_indexes] = True
    for name in ("window_start", "window_end", "written_at", *_EVERY_ROW_COLUMNS):
        rows = rows.append_column(name, window_table[name].take(window_indexes))
    indexes_on_first_rows = pa.array(window_indexes, mask=~is_first_row)
    for name in (*_FIRST_ROW_COLUMNS, *DETECTION_COLUMNS, *DETAIL_COLUMNS):
        rows = rows.append_column(name, window_table[name].take(indexes_on_first_rows))
    return rows
