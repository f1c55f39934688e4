"""Withdraw stored metrics and verdicts that are based on an invalid reference."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from drift_spark.config.model import ModelConfig
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.performance.inputs import Row
from drift_spark.pipeline.performance.reference_performance import find_stored_error
from drift_spark.spark.column_batches import split_into_groups
from drift_spark.store.filters import in_windows, is_in, not_null
from drift_spark.store.schema import BASELINES, PERFORMANCE
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from drift_spark.store.tables.measured_windows import MeasuredWindow, MeasuredWindowRepository

WITHDRAWN = "withdrawn"
"""The value of each hash of a withdrawn window. It equals no real hash, so the window is measured again."""
WITHDRAWN_NOTE = "withdrawn: the reference showed that the labels or the model's outputs were misread"
_WINDOWS_PER_COMMIT = 500
_KEPT_COLUMNS = ("window_start", "window_end", "segment_key", "segment_value", "baseline_version", "metric", "n_rows")


def find_windows_to_withdraw(model: ModelConfig, state: StoredState, measured: MeasuredWindowRepository) -> list[int]:
    """Return the starts of the windows that were compared with a stored reference that is worse than chance."""
    newest = state.baselines.newest
    if newest is None or not measured.entries:
        return []
    metadata_by_version = {}
    if any(entry.baseline_version != newest.version for entry in state.scored_windows.entries.values()):
        rows = state.reader.read_table(BASELINES, ["baseline_version", "terms", "commit_number"], [not_null("terms")])
        for row in rows.sort_by("commit_number").to_pylist():
            metadata_by_version[row["baseline_version"]] = BaselineMetadata.model_validate_json(row["terms"])
    metadata_by_version[newest.version] = newest.metadata
    versions = [version for version, metadata in metadata_by_version.items() if find_stored_error(metadata, model)]
    if not versions:
        return []
    where = [is_in("baseline_version", versions), not_null("reference_value")]
    starts: list[int] = state.reader.count_by(PERFORMANCE, ["window_start"], where)["window_start"].to_pylist()
    return starts


def withdraw_windows(
    state: StoredState, measured: MeasuredWindowRepository, starts: Collection[int], now: float
) -> None:
    """Write a revision of each window with null metrics. The previous revision moves to `performance_history`."""
    pending = sorted(start for start in starts if measured.entries[start].figures_hash != WITHDRAWN)
    for batch in split_into_groups(pending, _WINDOWS_PER_COMMIT):
        stored_rows = state.store.reader.read_table(PERFORMANCE, _KEPT_COLUMNS, [in_windows(batch)]).to_pylist()
        rows_by_start: dict[int, list[Row]] = defaultdict(list)
        # A window's state is stored on its first row, which must be one of the whole table.
        for row in sorted(stored_rows, key=lambda row: row["segment_key"] is not None):
            rows_by_start[row["window_start"]].append(row | {"n_labelled": 0, "note": WITHDRAWN_NOTE})
        windows = {start: (_mark_withdrawn(measured.entries[start], now), rows_by_start[start]) for start in batch}
        measured.write_windows(windows, now)


def _mark_withdrawn(window: MeasuredWindow, now: float) -> MeasuredWindow:
    return replace(
        window,
        revision=window.revision + 1,
        written_at=now,
        definition_hash=WITHDRAWN,
        measuring_hash=WITHDRAWN,
        judging_hash=WITHDRAWN,
        figures_hash=WITHDRAWN,
    )
