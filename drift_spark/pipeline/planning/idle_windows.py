"""Find the windows in which a source usually has no rows, so that a weekend or a night does not raise `stale`.

The rule is the one by which the detector raises no `gap`. It is applied here to the whole table's row counts alone.
"""

from collections.abc import Sequence

import numpy as np

from drift_spark.config.model import Config
from drift_spark.core.bins import BoolArray
from drift_spark.core.calendar.windows import DAY, WEEK, Window
from drift_spark.core.counts import WHOLE_TABLE, Counts
from drift_spark.core.findings import Acceptance, Finding
from drift_spark.detection.checks.row_count_forecast import find_often_empty_segments
from drift_spark.detection.history import find_holidays
from drift_spark.detection.reference_outliers import find_row_count_outliers
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.planning import planner
from drift_spark.stats import tuning
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindowIndex

_MAX_IDLE_SECONDS = WEEK
"""A source is expected to have rows after this time, however often its windows are empty."""


def is_overdue(config: Config, state: StoredState, first_empty_window: Window, now: float, log: RunLog) -> bool:
    """Return whether, from `first_empty_window` on, a window that usually has rows is due and no longer loading."""
    window = _find_first_nonempty_window(config, state, first_empty_window)
    if window.end > planner.compute_due_cutoff(config, now):
        return False
    if planner.is_loading(config, state.checkpoint.source.arrivals, window, now, row_count=0, typical_row_count=0):
        log.add_note(planner.format_loading_note(config, window, row_count=0))
        return False
    return True


def _find_first_nonempty_window(config: Config, state: StoredState, first_window: Window) -> Window:
    """Return the first window from `first_window` on that usually has rows. None longer than a day is skipped."""
    calendar = config.calendar
    if calendar.width > DAY:
        return first_window
    calibration = _get_calibration(state)
    scored_windows = _list_scored_windows(state, calibration, first_window)
    candidates = calendar.get_overlapping_windows(first_window.start, first_window.start + _MAX_IDLE_SECONDS)
    windows = [*calibration.windows, *scored_windows, *candidates]
    first_candidate_index = len(windows) - len(candidates)

    scored_row_counts = [state.scored_windows.entries[window].n_rows for window in scored_windows]
    row_counts = np.array([*calibration.rows[:, 0], *scored_row_counts, *[0] * len(candidates)], dtype=np.int64)
    acceptances = _list_row_count_acceptances(state)
    is_holiday = find_holidays(windows, calendar, config.alerts.holidays)
    is_outlier = find_row_count_outliers(calibration.rows[:, :1], calibration.windows, calendar)[:, 0]
    is_gap = _find_unaccepted_gaps(state, scored_windows, acceptances)
    is_normal = np.concatenate([~is_outlier, ~is_gap, np.zeros(len(candidates), dtype=bool)]) & ~is_holiday
    accepted_from = max((acceptance.start for acceptance in acceptances), default=-np.inf)
    is_current = np.array([window.start >= accepted_from for window in windows])

    later_windows = windows[len(calibration.windows) :]
    comparison_index = ComparisonWindowIndex(calibration.windows, later_windows, calendar.width, tuning.HISTORY_WEEKS)
    for window_index, window in enumerate(candidates, start=first_candidate_index):
        comparison = comparison_index.get_comparison_windows(window_index)
        indices = comparison.flat_indices[None]
        is_usable = is_normal[indices] & (indices != NO_WINDOW)
        may_be_empty = find_often_empty_segments(
            row_counts[indices], is_usable, is_current[indices], comparison, calendar
        )
        if not (is_holiday[window_index] or may_be_empty[0]):
            return window
    return calendar.get_window_at(candidates[-1].end)


def _get_calibration(state: StoredState) -> Counts:
    """Return the newest baseline's calibration windows or, if it has none, those of the first baseline."""
    baselines = state.baselines
    assert baselines.newest is not None
    calibration = baselines.newest.baseline.calibration
    return calibration if calibration.windows else baselines[min(baselines.versions)].baseline.calibration


def _list_scored_windows(state: StoredState, calibration: Counts, window: Window) -> list[Window]:
    """Return the scored windows in the history of `window`, except those that are calibration windows too."""
    calibration_windows = set(calibration.windows)
    history_start = window.start - tuning.HISTORY_WEEKS * WEEK
    return [
        scored
        for scored in state.scored_windows.entries
        if history_start <= scored.start < window.start and scored not in calibration_windows
    ]


def _list_row_count_acceptances(state: StoredState) -> list[Acceptance]:
    return [
        acceptance
        for acceptances in state.acceptances.values()
        for acceptance in acceptances
        if acceptance.feature is None and acceptance.segment == WHOLE_TABLE
    ]


def _find_unaccepted_gaps(
    state: StoredState, windows: Sequence[Window], acceptances: Sequence[Acceptance]
) -> BoolArray:
    """Return whether each scored window is empty and lies in a break of the row count that nobody has accepted."""

    def is_unaccepted_break(finding: Finding) -> bool:
        if finding.since is None or finding.feature is not None or finding.segment != WHOLE_TABLE:
            return False
        return not any(
            acceptance.covers_break(WHOLE_TABLE, None, finding.since) and finding.window_start < acceptance.until
            for acceptance in acceptances
        )

    empty_windows = [window for window in windows if not state.scored_windows.entries[window].n_rows]
    results = state.scored_windows.read_detection_results(empty_windows)
    gaps = {window for window, result in results.items() if any(map(is_unaccepted_break, result.findings))}
    return np.array([window in gaps for window in windows], dtype=bool)
