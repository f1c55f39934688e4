"""Track the recent windows that keep their stored counts although the source has lost their rows or a column.

Each raises a `not_restated` alert until the data is back or the window is restated.
"""

from collections.abc import Callable, Mapping, Sequence

from drift_spark.config.model import Config
from drift_spark.core.calendar.windows import Window
from drift_spark.pipeline.context import baseline_settings
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.planning.planner import get_recent_windows
from drift_spark.store.tables.checkpoint import KeptWindow

_BROKEN_COLUMN_KINDS = ("missing_column", "type_changed")


def list_kept_windows(
    config: Config,
    state: StoredState,
    shrunk_windows: Sequence[Window],
    lost_columns: Mapping[Window, Sequence[str]],
    get_source_row_count: Callable[[Window], int | None],
) -> list[KeptWindow]:
    """Return the kept windows of this run and of earlier ones. Call it after the planned windows have been scored.

    Args:
        config: The monitor's settings. A column that is no longer monitored is not reported.
        state: The store, and the previous run's checkpoint.
        shrunk_windows: The windows that this run did not recount, because they have lost rows.
        lost_columns: For each recounted window, the features whose stored counts it kept.
        get_source_row_count: Returns a window's current row count, or None if this run did not read it.
    """
    entries = state.scored_windows.entries
    newest = state.baselines.newest
    assert newest is not None
    monitored_names = baseline_settings.get_column_roles(config, newest.metadata.default_features)
    stored_by_start = {kept.start: kept for kept in state.checkpoint.source.kept_windows}
    recent_windows = get_recent_windows(config, list(entries), state.checkpoint.source.lookback_start)

    kept_windows = []
    for window, entry in entries.items():
        kept = stored_by_start.get(window.start)
        if kept is None or kept.counts_revision != entry.counts_revision:
            columns = lost_columns.get(window, ()) if window in recent_windows else ()
            if window not in shrunk_windows and not _has_unreported_column(state, columns):
                continue
            kept = KeptWindow(
                start=window.start,
                counts_revision=entry.counts_revision,
                stored_rows=entry.n_rows,
                source_rows=entry.n_rows,
                detected_in=next(reversed(entries)).start,
            )
        row_count = get_source_row_count(window)
        source_rows = kept.source_rows if row_count is None else min(row_count, entry.n_rows)
        columns = [name for name in lost_columns.get(window, kept.columns) if name in monitored_names]
        if source_rows < entry.n_rows or columns:
            kept_windows.append(kept.model_copy(update={"source_rows": source_rows, "columns": tuple(columns)}))
    return kept_windows


def _has_unreported_column(state: StoredState, columns: Sequence[str]) -> bool:
    """Return whether one of `columns` has no alert in the newest window, as it has if the whole source lost it."""
    if not columns:
        return False
    newest_window = next(reversed(state.scored_windows.entries))
    findings = state.scored_windows.read_detection_results([newest_window])[newest_window].findings
    reported_names = {finding.feature for finding in findings if finding.kind in _BROKEN_COLUMN_KINDS}
    return not reported_names.issuperset(columns)
