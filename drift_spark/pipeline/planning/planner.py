"""Selects the windows that a run counts, as a pure function of the config, the store and the source's row counts."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING

from drift_spark.config.model import Config
from drift_spark.core.calendar.arrivals import DEFAULT_WAIT_SECONDS, ArrivalHistory
from drift_spark.core.calendar.clock_changes import count_repeated_seconds
from drift_spark.core.calendar.windows import Calendar, Window, parse_duration
from drift_spark.core.errors import ConfigError
from drift_spark.pipeline.planning.outlying_times import find_outlier_windows
from drift_spark.pipeline.planning.restatement import RowCountIndex, ScoreRequest
from drift_spark.pipeline.planning.staleness import Fingerprints, WindowAction, choose_window_action

if TYPE_CHECKING:
    from drift_spark.store.tables.scored_windows import ScoredWindow

MAX_WINDOWS_PER_RUN = 50_000


@dataclass(frozen=True)
class MonitorHistory:
    """The stored state of a monitor that planning depends on."""

    scored_windows: Mapping[Window, "ScoredWindow"]
    """In ascending order."""
    baseline_version: int
    scoring_start: int | None
    """The end of the newest baseline's reference, unless that is a separate table."""
    calibration_row_counts: Mapping[Window, int] = field(default_factory=dict)
    first_window_start: int | None = None
    """The start of the source's first window, if an earlier run found it."""
    fingerprints: Mapping[int, str | None] = field(default_factory=dict)
    """The fingerprint of the files from which the stored counts came, by window start."""
    is_comparable: Callable[[int], bool] = lambda version: True
    """Whether the config can still be scored against a version of the baseline."""
    needs_lookback: bool = True
    """False if the source reports every change since the last run, and that run left no pending work."""
    previous_lookback_start: int | None = None
    """The start of the lookback when the last run that saved a checkpoint ended."""


@dataclass(frozen=True)
class ScoringPlan:
    windows: list[Window]
    """The windows to count, in ascending order."""
    first_window_start: int | None
    no_data_since: int | None
    """The end of the last window with rows, or else the start of scoring. None if that is unknown."""
    outlier_row_count: int
    notes: list[str]
    shrunk_windows: list[Window] = field(default_factory=list)
    """The recent windows that keep their stored results because they have lost rows, other than to retention."""


class ScoringPlanner:
    """A two-phase planner: `scan_start` bounds the scan of the source, and `build_plan` uses the scan's result."""

    def __init__(self, config: Config, request: ScoreRequest, history: MonitorHistory, now: float) -> None:
        self._config = config
        self._request = request
        self._history = history
        self._now = now
        self._scoring_start = self._find_scoring_start()
        self._is_explicit_request = request.is_range or request.rescore
        scored_windows = list(history.scored_windows)
        self._lookback_windows = get_lookback_windows(config, scored_windows)
        self._recent_windows = get_recent_windows(config, scored_windows, history.previous_lookback_start)
        self._recheck_windows: Sequence[Window] = []
        if self._is_explicit_request:
            self._recheck_windows = scored_windows
        elif history.needs_lookback or request.allow_fewer_rows:
            self._recheck_windows = self._lookback_windows
        self._purged_windows: list[Window] = []
        self._shrunk_windows: list[Window] = []
        self._notes: list[str] = []

    @property
    def tracking_start(self) -> int | None:
        """The instant before which no window is scored or due, or None if the whole source must be scanned."""
        scan_start = self.scan_start
        first_scored = next(iter(self._history.scored_windows), None)
        if scan_start is None or first_scored is None:
            return scan_start
        return min(scan_start, first_scored.start)

    @property
    def scan_start(self) -> int | None:
        """The instant from which the source must be scanned, or None for the whole source."""
        calendar = self._config.calendar
        if self._request.start is not None:
            return calendar.get_window_at(self._request.start).start
        if self._scoring_start is None:
            return None
        unscored_start = find_first_unscored_start(calendar, self._scoring_start, list(self._history.scored_windows))
        if not self._recheck_windows:
            return unscored_start
        return min(unscored_start, self._recheck_windows[0].start)

    def build_plan(
        self,
        row_counts: Mapping[Window, int],
        compute_fingerprint: Callable[[Window], str | None],
        requested_version: int | None = None,
        changed: Collection[Window] = (),
        arrivals: ArrivalHistory | None = None,
    ) -> ScoringPlan:
        """Select the windows to count.

        `row_counts` covers the source from `scan_start` on, and the scored windows in `changed`.
        `requested_version` is the Delta version that the user asked to read, if any. With `arrivals`, windows that
        are still loading are deferred.
        """
        nonempty_windows, outlier_row_count = self._exclude_outliers(row_counts)
        if not nonempty_windows:
            no_data_since = self._scoring_start
            if no_data_since:
                no_data_since = ceil_to_window_boundary(self._config.calendar, no_data_since)
            return ScoringPlan([], None, no_data_since, outlier_row_count, self._notes)

        windows = self._select_windows(nonempty_windows, row_counts, requested_version, changed)
        if not self._is_explicit_request:
            windows = self._skip_unchanged_prefix(windows, compute_fingerprint)
        windows = self._defer_loading_windows(windows, row_counts, arrivals)
        self._add_purge_note()
        first_window_start = nonempty_windows[0].start if self.scan_start is None else self._history.first_window_start
        no_data_since = nonempty_windows[-1].end
        shrunk_windows = [
            window for window in self._shrunk_windows if not self._is_expired(window, row_counts, changed)
        ]
        return ScoringPlan(windows, first_window_start, no_data_since, outlier_row_count, self._notes, shrunk_windows)

    def _select_windows(
        self,
        nonempty_windows: Sequence[Window],
        row_counts: Mapping[Window, int],
        requested_version: int | None,
        changed_windows: Collection[Window],
    ) -> list[Window]:
        """Return the unscored due windows and the scored windows that may be restated, in ascending order."""
        data_start = nonempty_windows[0].start
        if self._scoring_start is not None:
            data_start = min(data_start, self._scoring_start)
        last_window = nonempty_windows[-1]
        if self._request.end:
            last_window = min(last_window, self._config.calendar.get_window_at(self._request.end - 1))
        due_start = max(data_start, self.scan_start or data_start)
        due_windows = list_due_windows(self._config, self._now, due_start, last_window)

        restatement_candidates = {*self._recheck_windows, *changed_windows}
        scoring_start = self._scoring_start or data_start
        windows = []
        for window in sorted({*due_windows, *changed_windows}):
            is_in_scope = self._request.start is not None or window.start >= scoring_start
            is_new = is_in_scope and window not in self._history.scored_windows
            is_restated = window in restatement_candidates and self._may_restate(
                window, row_counts.get(window, 0), requested_version
            )
            if is_new or is_restated:
                windows.append(window)
        return windows

    def _skip_unchanged_prefix(
        self, windows: list[Window], compute_fingerprint: Callable[[Window], str | None]
    ) -> list[Window]:
        """Drop only the leading unchanged windows, because a window's result depends on the earlier ones."""
        for window_index, window in enumerate(windows):
            stored = Fingerprints(inputs=self._history.fingerprints.get(window.start))
            current = Fingerprints(inputs=compute_fingerprint(window))
            if choose_window_action(stored, current) == WindowAction.SCAN:
                return windows[window_index:]
        return []

    def _defer_loading_windows(
        self, windows: list[Window], row_counts: Mapping[Window, int], arrivals: ArrivalHistory | None
    ) -> list[Window]:
        """Drop the first unscored window that is still loading, and every unscored window after it."""
        scored_windows = self._history.scored_windows
        for window in windows:
            if window not in scored_windows and self._is_loading(window, row_counts.get(window, 0), arrivals):
                return [other for other in windows if other < window or other in scored_windows]
        return windows

    def _is_loading(self, window: Window, row_count: int, arrivals: ArrivalHistory | None) -> bool:
        """Return whether a due window may still be loading, and add a note if so."""
        if arrivals is None or window.end > compute_due_cutoff(self._config, self._now):
            return False
        recent_row_counts = list(self._known_row_counts.values())[-7:]
        typical_row_count = median(recent_row_counts or [0])
        if not is_loading(self._config, arrivals, window, self._now, row_count, typical_row_count):
            return False
        self._notes.append(format_loading_note(self._config, window, row_count))
        return True

    def _add_purge_note(self) -> None:
        if not self._purged_windows:
            return
        first_label = self._config.calendar.format_instant(self._purged_windows[0].start)
        last_label = self._config.calendar.format_instant(self._purged_windows[-1].start)
        self._notes.append(
            f"Kept the stored results of {len(self._purged_windows):,} older windows that have lost rows "
            f"({first_label} to {last_label}). `score --from --to --allow-fewer-rows` restates them"
        )

    def _find_scoring_start(self) -> int | None:
        """Return the instant at which scoring starts, or None if that is the source's still unknown first row."""
        history = self._history
        if self._config.schedule.start:
            return self._config.calendar.to_instant(self._config.schedule.start)
        first_entry = next(iter(history.scored_windows.values()), None)
        if first_entry and first_entry.baseline_version != history.baseline_version:
            return first_entry.window.start
        return history.first_window_start if history.scoring_start is None else history.scoring_start

    @cached_property
    def _known_row_counts(self) -> dict[Window, int]:
        """The stored row counts of the source's non-empty calibration windows and scored windows."""
        row_counts: dict[Window, int] = {}
        if self._history.scoring_start is not None:
            row_counts.update(self._history.calibration_row_counts)
        for window, entry in self._history.scored_windows.items():
            row_counts[window] = entry.n_rows
        return {window: row_count for window, row_count in row_counts.items() if row_count}

    @cached_property
    def _row_count_index(self) -> RowCountIndex:
        return RowCountIndex(self._known_row_counts)

    def _exclude_outliers(self, row_counts: Mapping[Window, int]) -> tuple[list[Window], int]:
        """Return the sorted windows that have or had rows, without the outliers, and the outliers' row count."""
        outliers = sorted(find_outlier_windows(row_counts, self._now, self._known_row_counts))
        outlier_row_count = sum(row_counts[window] for window in outliers)
        if outliers:
            labels = ", ".join(self._config.calendar.format_instant(window.start) for window in outliers[:3])
            self._notes.append(
                f"Rows with a future or outlying timestamp are not scored: {outlier_row_count:,} ({labels})"
            )
        stored_windows = {window for window, entry in self._history.scored_windows.items() if entry.n_rows}
        return sorted((row_counts.keys() | stored_windows) - set(outliers)), outlier_row_count

    def _is_expired(self, window: Window, row_counts: Mapping[Window, int], changed: Collection[Window]) -> bool:
        """Return whether retention, which removes the oldest rows first, explains the rows that `window` has lost."""
        if window not in self._recent_windows:
            return True
        scan_start = self.scan_start
        has_emptied_predecessor = False
        for earlier in self._known_row_counts:
            if earlier >= window or earlier not in self._history.scored_windows:
                continue
            is_scanned = scan_start is None or earlier.start >= scan_start or earlier in changed
            if is_scanned and not row_counts.get(earlier):
                has_emptied_predecessor = True
            elif is_scanned or earlier in self._recent_windows:  # An unscanned one there is known to be unchanged.
                return False
        return has_emptied_predecessor or not row_counts.get(window)

    def _may_restate(self, window: Window, row_count: int, requested_version: int | None) -> bool:
        """Return whether a scored window that now has `row_count` rows may be overwritten, and note why not."""
        entry = self._history.scored_windows[window]
        note_prefix = f"Kept the stored result of {self._config.calendar.format_instant(window.start)}"
        if not self._request.rescore and not self._history.is_comparable(entry.baseline_version):
            return False
        if requested_version is not None and requested_version < (entry.source_version or 0):
            self._notes.append(
                f"{note_prefix}: it is from version {entry.source_version} of the source, "
                f"and this run read {requested_version}"
            )
            return False
        if row_count >= entry.n_rows:
            return True

        # Retention empties old windows, so --allow-fewer-rows applies before the lookback only on an explicit request.
        is_old = window not in self._recent_windows and not self._is_explicit_request
        request = ScoreRequest() if is_old else self._request
        expected_rows = self._row_count_index.estimate_expected_rows(window)
        if not request.should_keep_stored(row_count, entry.n_rows, expected_rows):
            return True
        if is_old:
            self._purged_windows.append(window)
        else:
            self._shrunk_windows.append(window)
            self._notes.append(
                f"{note_prefix}: the source now has {row_count:,} of its {entry.n_rows:,} rows. "
                "--allow-fewer-rows restates it"
            )
        return False


def get_lookback_windows(config: Config, scored: Sequence[Window]) -> Sequence[Window]:
    """Return the last scored windows, which are checked for late rows if the source cannot report its changes."""
    return scored[max(0, len(scored) - config.schedule.lookback) :]


def get_recent_windows(config: Config, scored: Sequence[Window], previous_lookback_start: int | None) -> set[Window]:
    """Return the lookback's windows, and those that left it in a run that was interrupted before it could alert."""
    recent_windows = set(get_lookback_windows(config, scored))
    if previous_lookback_start is not None:
        recent_windows.update(window for window in scored if window.start >= previous_lookback_start)
    return recent_windows


def is_loading(
    config: Config, arrivals: ArrivalHistory, window: Window, now: float, row_count: int, typical_row_count: float
) -> bool:
    """Return whether `window` may still be loading.

    If `schedule.delay` is set, only a learned arrival lag extends it; the default wait does not apply.
    """
    default_wait = 0 if parse_duration(config.schedule.delay) else DEFAULT_WAIT_SECONDS
    return arrivals.is_loading(window, row_count, now, typical_row_count, default_wait)


def format_loading_note(config: Config, window: Window, row_count: int) -> str:
    label = config.calendar.format_instant(window.start)
    return f"{label} has {row_count:,} rows so far and may still be loading, so it is not scored yet"


def find_stale_source_window(config: Config, plan: ScoringPlan, scored: Sequence[Window], now: float) -> Window | None:
    """Return the first empty window after the newest row, if `schedule.stale_after` empty windows are due."""
    if plan.no_data_since is None:
        return None
    gap_start = plan.no_data_since
    if scored:
        gap_start = max(gap_start, scored[-1].end)
    stale_after = config.schedule.stale_after
    gap_end = gap_start + stale_after * config.calendar.width
    # With naive timestamps, the newest row's time does not advance while an hour is repeated.
    repeated_seconds = count_repeated_seconds(config.calendar, (gap_start, gap_end))
    due_cutoff = compute_due_cutoff(config, now) - repeated_seconds
    return find_first_empty_window(config.calendar, gap_start, due_cutoff, stale_after)


def compute_due_cutoff(config: Config, now: float) -> int:
    """Return the latest instant at which a due window may end."""
    return int(now) - parse_duration(config.schedule.delay)


def find_nonempty_windows(row_counts: Mapping[Window, int], now: float) -> list[Window]:
    """Return the windows of `row_counts` that are not outliers, in ascending order."""
    return sorted(row_counts.keys() - find_outlier_windows(row_counts, now, {}))


def list_due_windows(config: Config, now: float, start: int, newest: Window) -> list[Window]:
    """Return the due windows from the instant `start` up to and including `newest`."""
    return list_windows_in_range(config.calendar, start, min(newest.end, compute_due_cutoff(config, now)))


def find_first_unscored_start(calendar: Calendar, start: int, scored: Sequence[Window]) -> int:
    """Return the start of the first window from `start` on that is not in `scored`, which is in ascending order."""
    boundary = ceil_to_window_boundary(calendar, start)
    for window in scored:
        if window.start == boundary:
            boundary = window.end
    return boundary


def ceil_to_window_boundary(calendar: Calendar, instant: int) -> int:
    window = calendar.get_window_at(instant)
    return instant if window.start == instant else window.end


def list_windows_in_range(calendar: Calendar, start: int, end: int) -> list[Window]:
    if (end - start) / calendar.width > MAX_WINDOWS_PER_RUN:
        raise ConfigError(
            f"From {calendar.format_instant(start)} to {calendar.format_instant(end)} there are more than "
            f"{MAX_WINDOWS_PER_RUN:,} windows of {calendar.window}. Set schedule.start, "
            "use a longer window, or score in parts with --from and --to"
        )
    return calendar.get_contained_windows(start, end)


def find_first_empty_window(calendar: Calendar, since: int, due_by: float, window_count: int) -> Window | None:
    """Return the window at `since` if `window_count` windows from there end by `due_by`. A count of 0 gives None."""
    first_window = calendar.get_window_at(since)
    last_window = first_window
    for _ in range(window_count - 1):
        last_window = calendar.get_window_at(last_window.end)
    return first_window if window_count and last_window.end <= due_by else None


def split_into_batches(windows: Sequence[Window], size: int, key: Callable[[Window], Hashable]) -> list[list[Window]]:
    """Split `windows` into batches of at most `size` consecutive windows that have the same `key`."""
    batches: list[list[Window]] = []
    for window in windows:
        batch = batches[-1] if batches else []
        if 0 < len(batch) < size and batch[-1].end == window.start and key(batch[-1]) == key(window):
            batch.append(window)
        else:
            batches.append([window])
    return batches
