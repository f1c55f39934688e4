"""Counts, evaluates and commits batches of windows."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from drift_spark.config.model import Config
from drift_spark.core.calendar.windows import Window
from drift_spark.core.counts import BROKEN_COLUMN_STATES, Counts, FeatureState
from drift_spark.core.findings import DetectionResult, Finding
from drift_spark.detection.diagnosis.slice_localization import is_break_onset
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.drift.detection import StoreBackedDetector, hash_alert_settings
from drift_spark.pipeline.drift.fingerprints import find_windows_to_reevaluate
from drift_spark.pipeline.drift.slices import SliceFinder
from drift_spark.pipeline.drift.window_counts import count_windows
from drift_spark.pipeline.planning import planner
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.planning.source_scan import SourceScan
from drift_spark.pipeline.summary import Summary
from drift_spark.spark.column_batches import split_into_groups
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sources.window_index import WindowIndex
from drift_spark.stats.topics import get_max_windows_per_scan
from drift_spark.store.schema import RESULTS
from drift_spark.store.tables.baselines import StoredBaseline
from drift_spark.store.tables.result_rows import build_result_rows
from drift_spark.store.tables.scored_windows import ScoredWindow
from drift_spark.store.tables.window_columns import WindowDetectionResult

_BATCH_CELLS = 4_000_000
"""The limit on cells that are evaluated and committed at once. It bounds the driver's memory."""
_SCAN_CELLS = 32_000_000
"""The limit on cells per scan. It is higher because counts alone take little memory and a wide scan is slow to plan."""
_BATCH_WINDOWS = 2000


def score_windows(
    config: Config,
    request: ScoreRequest,
    state: StoredState,
    sources: MonitorSources,
    source_scan: SourceScan,
    summary: Summary,
    now: float,
    log: RunLog,
) -> dict[Window, list[str]]:
    """Score the planned windows, and re-evaluate the stored ones whose alert settings or history have changed.

    Return, for each counted window, the features that can no longer be counted in it and keep their stored counts.
    """
    newest = state.baselines.newest
    assert newest is not None
    scored_windows = state.scored_windows
    batch_size = compute_batch_size(newest)
    scan_size = compute_batch_size(newest, _SCAN_CELLS)
    # Commits up to `alerts_follow` need no re-evaluation: alerts are derived after this step.
    processed_commit = state.checkpoint.alerts_follow.get(RESULTS.name, scored_windows.last_commit).number
    evaluated_windows: set[Window] = set()

    def create_scorer(version: int) -> WindowScorer:
        return WindowScorer(config, state.baselines[version], state, sources, summary, now, log)

    def get_stored_version(window: Window) -> int:
        return scored_windows.entries[window].baseline_version

    def get_target_version(window: Window) -> int:
        keeps_baseline = window in scored_windows.entries and not request.rescore
        return get_stored_version(window) if keeps_baseline else newest.version

    def reevaluate_stale_windows(before: float) -> None:
        """Re-evaluate the windows that start before the instant `before` and whose history has changed."""
        pending_windows = [
            window
            for window in find_windows_to_reevaluate(scored_windows, processed_commit=processed_commit)
            if window.start < before and window not in evaluated_windows
        ]
        for batch in planner.split_into_batches(pending_windows, batch_size, get_stored_version):
            create_scorer(get_stored_version(batch[0])).reevaluate_windows(batch, only_if_changed=True)
        evaluated_windows.update(pending_windows)

    scorers = {newest.version: WindowScorer(config, newest, state, sources, summary, now, log)}
    scan_batches = planner.split_into_batches(source_scan.plan.windows, scan_size, get_target_version)
    for windows in log.iterate_with_progress("Counting", scan_batches):
        version = get_target_version(windows[0])
        if version not in scorers:
            if request.is_range:
                log.add_note(
                    f"Windows scored against baseline {version} keep it; --rescore uses baseline {newest.version}"
                )
            scorers[version] = create_scorer(version)
        counts = scorers[version].scan_windows(source_scan.index, windows)
        for window_indices in split_into_groups(range(len(windows)), batch_size):
            reevaluate_stale_windows(windows[window_indices[0]].start)
            stale_windows = find_windows_to_reevaluate(scored_windows, processed_commit=processed_commit)
            scorers[version].evaluate_and_commit(
                source_scan.index, counts.select_windows(window_indices), request, stale_windows
            )
            evaluated_windows.update(windows[index] for index in window_indices)

    settings_hashes = {newest.version: hash_alert_settings(config, newest)}
    outdated_windows = find_windows_to_reevaluate(scored_windows, settings_hashes=settings_hashes)
    outdated_batches = planner.split_into_batches(outdated_windows, batch_size, get_target_version)
    for windows in log.iterate_with_progress("Applying the new alert settings to", outdated_batches):
        scorers[newest.version].reevaluate_windows(windows)
    if outdated_windows:
        evaluated_windows.clear()
    reevaluate_stale_windows(math.inf)
    return {window: names for scorer in scorers.values() for window, names in scorer.lost_columns.items()}


def compute_batch_size(stored: StoredBaseline, max_cells: int = _BATCH_CELLS) -> int:
    """Return the number of windows that fit in `max_cells`, and at least 1. A feature counts as 50 cells or more."""
    cells_per_segment = sum(max(bin_spec.cell_count, 50) for bin_spec in stored.baseline.bin_specs)
    cells_per_window = len(stored.baseline.segments) * cells_per_segment
    topic_limit = get_max_windows_per_scan(stored.metadata.descriptors)
    return max(1, min(_BATCH_WINDOWS, max_cells // cells_per_window, topic_limit))


class WindowScorer:
    """Scores windows against one baseline."""

    def __init__(
        self,
        config: Config,
        stored: StoredBaseline,
        state: StoredState,
        sources: MonitorSources,
        summary: Summary,
        now: float,
        log: RunLog,
    ) -> None:
        self.config = config
        self.stored_baseline = stored
        self.summary = summary
        self.now = now
        self.log = log
        self.baseline = stored.baseline
        self.scored_windows = state.scored_windows
        self.privacy = state.reader.privacy
        self._detector = StoreBackedDetector(config, stored, state)
        self._sources = sources
        self._topics = TopicAssigner(stored.metadata.descriptors)
        self.lost_columns: dict[Window, list[str]] = {}
        """For each counted window, the features that can no longer be counted and keep their stored counts."""

    def scan_windows(self, index: WindowIndex, windows: Sequence[Window]) -> Counts:
        counts = count_windows(self.config, index, windows, self.stored_baseline, self._topics, self.privacy, self.log)
        self.summary.add_row_counts([window.start for window in windows], counts.rows[:, 0].tolist())
        return counts

    def evaluate_and_commit(
        self, index: WindowIndex, counts: Counts, request: ScoreRequest, stale_windows: Sequence[Window]
    ) -> None:
        """Write the windows that are new or whose counts or findings have changed, or all with `request.rescore`.

        `stale_windows` are those whose history has changed since they were evaluated.
        """
        source = index.prune_source(counts.windows)
        baseline_keys = {segment.key for segment in self.baseline.segments}
        segment_columns = [key for key in self.config.segment_columns if key in baseline_keys]
        counts, unchanged_indices = self._reconcile_counts(counts, segment_columns, request)
        if request.rescore:
            unchanged_indices = set()
        due_indices = [
            window_index
            for window_index, window in enumerate(counts.windows)
            if window_index not in unchanged_indices or window in stale_windows
        ]
        if not due_indices:
            return
        # Earlier windows are not written, so later ones must follow from their stored findings, not from new ones.
        first_index = due_indices[0]
        if first_index:
            counts = counts.select_windows(range(first_index, len(counts.windows)))
            unchanged_indices = {index - first_index for index in unchanged_indices if index >= first_index}
        entries = []
        for window_index, window in enumerate(counts.windows):
            row_count = int(counts.rows[window_index, 0])
            has_new_counts = window_index not in unchanged_indices
            entries.append(self._build_next_entry(window, row_count, source.version, segment_columns, has_new_counts))
        self._evaluate_and_write(counts, entries, unchanged_indices, source)

    def reevaluate_windows(self, windows: Sequence[Window], only_if_changed: bool = False) -> None:
        """Evaluate the stored counts again, without recounting. `only_if_changed` skips writing unchanged results."""
        entries = []
        for window in windows:
            previous = self.scored_windows.entries[window]
            entry = self._build_next_entry(
                previous.window,
                previous.n_rows,
                previous.source_version,
                previous.segment_columns,
                has_new_counts=False,
            )
            entries.append(entry)
        unchanged_indices = set(range(len(windows))) if only_if_changed else set()
        counts = self.scored_windows.read_counts(windows, self.baseline)
        self._evaluate_and_write(counts, entries, unchanged_indices, source=None)

    def _build_next_entry(
        self,
        window: Window,
        row_count: int,
        source_version: int | None,
        segment_columns: Sequence[str],
        has_new_counts: bool,
    ) -> ScoredWindow:
        """Build the entry for the window's next revision. `counts_revision` advances only with new counts."""
        previous = self.scored_windows.entries.get(window)
        revision = previous.revision + 1 if previous else 1
        counts_revision = previous.counts_revision if previous and not has_new_counts else revision
        settings_hash = hash_alert_settings(self.config, self.stored_baseline)
        version = self.stored_baseline.version
        return ScoredWindow(
            window, version, revision, counts_revision, row_count, source_version, settings_hash, segment_columns
        )

    def _reconcile_counts(
        self, counts: Counts, segment_columns: Sequence[str], request: ScoreRequest
    ) -> tuple[Counts, set[int]]:
        """Compare `counts` with the stored counts.

        Returns `counts` with the stored details of the unchanged windows, and the indices of those windows.
        """
        keeps_lost_columns = not (request.allow_fewer_rows and request.is_range)
        scored_indices = []
        for window_index, window in enumerate(counts.windows):
            self.lost_columns[window] = []
            entry = self.scored_windows.entries.get(window)
            if entry and entry.baseline_version == self.stored_baseline.version:
                scored_indices.append(window_index)
        stored_counts = self.scored_windows.read_counts([counts.windows[i] for i in scored_indices], self.baseline)
        segment_keys = (None, *segment_columns)
        segment_indices = [index for index, segment in enumerate(self.baseline.segments) if segment.key in segment_keys]

        details = list(counts.details)
        unchanged_indices = set()
        for stored_index, window_index in enumerate(scored_indices):
            stored_row_counts = stored_counts.rows[stored_index, segment_indices]
            if not np.array_equal(stored_row_counts, counts.rows[window_index, segment_indices]):
                continue
            self._restore_uncounted_features(counts, window_index, stored_counts, stored_index, keeps_lost_columns)
            stored_details = stored_counts.details[stored_index]
            stored_new_segments = [pair for pair in stored_details.new_segments if pair[0].key in segment_columns]
            if stored_new_segments != details[window_index].new_segments:
                continue
            if not np.array_equal(stored_counts.state[stored_index], counts.state[window_index]):
                continue
            has_same_cells = all(
                np.array_equal(stored_cells[stored_index, segment_indices], cells[window_index, segment_indices])
                for stored_cells, cells in zip(stored_counts.cells, counts.cells, strict=True)
            )
            if has_same_cells:
                details[window_index] = stored_details
                unchanged_indices.add(window_index)
        return replace(counts, details=details), unchanged_indices

    def _restore_uncounted_features(
        self, counts: Counts, window_index: int, stored_counts: Counts, stored_index: int, keeps_lost_columns: bool
    ) -> None:
        """Copy into `counts` the stored cells of each feature that is unmonitored or can no longer be counted.

        Call it only for a window whose row counts are unchanged.
        """
        states = counts.state[window_index]
        stored_states = stored_counts.state[stored_index]
        is_uncountable = np.isin(states, BROKEN_COLUMN_STATES) & (stored_states == FeatureState.COUNTED)
        is_uncountable &= keeps_lost_columns
        is_unmonitored = states == FeatureState.UNMONITORED
        new_types = counts.details[window_index].new_types
        stored_new_types = stored_counts.details[stored_index].new_types
        for feature_index in np.flatnonzero(is_uncountable | is_unmonitored).tolist():
            name = self.baseline.bin_specs[feature_index].name
            if is_uncountable[feature_index]:
                self.lost_columns[counts.windows[window_index]].append(name)
            counts.cells[feature_index][window_index] = stored_counts.cells[feature_index][stored_index]
            counts.state[window_index, feature_index] = stored_states[feature_index]
            new_types.pop(name, None)
            if name in stored_new_types:
                new_types[name] = stored_new_types[name]

    def _evaluate_and_write(
        self,
        counts: Counts,
        entries: Sequence[ScoredWindow],
        unchanged_indices: set[int],
        source: Source | None,
    ) -> None:
        """Evaluate all windows of `counts`, and write them.

        A window in `unchanged_indices` is written only if its result differs from the stored one. `source` is None
        if `counts` was read from the store.
        """
        windows = counts.windows
        detection = self._detector.evaluate_windows(counts, source, self._sources.has_naive_times(windows))
        scored_windows = [window for window in windows if window in self.scored_windows.entries]
        stored_results = self.scored_windows.read_detection_results(scored_windows)
        candidate_indices = range(len(windows))
        recounted_starts = set()
        if source:
            recounted_starts = {windows[index].start for index in candidate_indices if index not in unchanged_indices}
        searched_starts = recounted_starts | _find_windows_with_new_breaks(detection.findings, stored_results)
        findings_by_start = defaultdict(list)
        for finding in self._attach_slices(detection.findings, counts, searched_starts):
            findings_by_start[finding.window_start].append(finding)

        results_by_index = {}
        for window_index in candidate_indices:
            entry = entries[window_index]
            is_unchanged = window_index in unchanged_indices
            segment_keys = (None, *entry.segment_columns)
            window_findings = findings_by_start[entry.window.start]
            findings = [finding for finding in window_findings if finding.segment.key in segment_keys]
            stored_result = stored_results.get(entry.window)
            if stored_result and (is_unchanged or source is None):
                findings = _restore_slices(findings, stored_result.findings)
            segment_indices = np.flatnonzero(detection.is_evaluated[window_index]).tolist()
            result = WindowDetectionResult([self.baseline.segments[index] for index in segment_indices], findings)
            if not is_unchanged or stored_results[entry.window] != result:
                results_by_index[window_index] = result
        if not results_by_index:
            return

        write_indices = list(results_by_index)
        if len(write_indices) != len(windows):
            counts = counts.select_windows(write_indices)
        self._write_windows(
            [entries[index] for index in write_indices],
            list(results_by_index.values()),
            counts,
            detection.select_windows(write_indices),
        )

    def _write_windows(
        self,
        entries: Sequence[ScoredWindow],
        results: Sequence[WindowDetectionResult],
        counts: Counts,
        detection: DetectionResult,
    ) -> None:
        """Commit the rows of `results` and add them to the summary. All arguments cover the same windows."""
        segment_masks = []
        for entry in entries:
            segment_keys = (None, *entry.segment_columns)
            segment_masks.append([segment.key in segment_keys for segment in self.baseline.segments])
        rows = build_result_rows(self.baseline, counts, detection, np.array(segment_masks), self.config.alerts.epsilon)
        self.scored_windows.write_windows(entries, results, counts.details, rows, self.now)
        self.summary.add_results([entry.window.start for entry in entries], rows, self.stored_baseline.importance)

    def _attach_slices(self, findings: Sequence[Finding], counts: Counts, starts: set[int]) -> Sequence[Finding]:
        """Localize the breaks that begin in the windows at `starts`. On failure, return `findings` unchanged."""
        metadata = self.stored_baseline.metadata
        calibration = self.baseline.calibration
        row_counts: dict[Window, int] = {}
        is_calibrated_on_source = metadata.scoring_start is not None or metadata.fit_settings.get("calibration")
        if is_calibrated_on_source:
            row_counts.update(zip(calibration.windows, calibration.rows[:, 0].tolist(), strict=True))
        for window, entry in self.scored_windows.entries.items():
            row_counts[window] = entry.n_rows
        row_counts.update(zip(counts.windows, counts.rows[:, 0].tolist(), strict=True))
        try:
            finder = SliceFinder(self._sources.open_live, self.baseline, self._topics, self.privacy, row_counts)
            return finder.attach_slices(findings, starts)
        except Exception as error:
            self.log.add_note(f"The slice search for new breaks failed: {format_exception_message(error)}")
            return findings


def _find_windows_with_new_breaks(
    findings: Sequence[Finding], stored_results: Mapping[Window, WindowDetectionResult]
) -> set[int]:
    """Return the starts of the stored windows that have gained a break onset, as after a change of settings."""
    stored_starts = {window.start for window in stored_results}
    stored_onsets = set()
    for result in stored_results.values():
        for stored in filter(is_break_onset, result.findings):
            stored_onsets.add((stored.window_start, stored.segment, stored.feature, stored.kind))
    new_starts = set()
    for finding in filter(is_break_onset, findings):
        if (finding.window_start, finding.segment, finding.feature, finding.kind) not in stored_onsets:
            new_starts.add(finding.window_start)
    return new_starts & stored_starts


def _restore_slices(findings: Sequence[Finding], stored_findings: Sequence[Finding]) -> list[Finding]:
    """Copy the slices of `stored_findings` to `findings`. Unchanged rows have the same slice, so no scan is needed."""
    stored_by_subject = {(stored.segment, stored.feature, stored.kind): stored for stored in stored_findings}
    restored_findings = []
    for finding in findings:
        stored_finding = stored_by_subject.get((finding.segment, finding.feature, finding.kind))
        if stored_finding and is_break_onset(stored_finding) == is_break_onset(finding):
            # The stored message is the same one plus the sentence on the slice, unless the finding has changed.
            is_same_message = stored_finding.message.startswith(finding.message)
            message = stored_finding.message if is_same_message else finding.message
            finding = replace(finding, slice=stored_finding.slice, message=message)
        restored_findings.append(finding)
    return restored_findings
