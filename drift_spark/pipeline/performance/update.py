"""Update the table `performance` from `results` and from the labels that have arrived."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from drift_spark.config.model import Config, ModelConfig
from drift_spark.core.calendar.windows import Window
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.errors import ConfigError
from drift_spark.incidents.model import compute_short_hash
from drift_spark.pipeline.context import baseline_settings, column_definitions
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.performance import reference_checks, reference_performance, verification
from drift_spark.pipeline.performance.evaluator import PerformanceEvaluator
from drift_spark.pipeline.performance.inheritance import inherit_reference_metrics
from drift_spark.pipeline.performance.inputs import (
    MeasuredMetrics,
    MetricsByWindow,
    OutputsByWindow,
    Row,
    read_measured_metrics,
    read_model_outputs,
)
from drift_spark.pipeline.performance.measurement_tracker import MeasurementTracker
from drift_spark.pipeline.performance.model_scores import ModelScores
from drift_spark.pipeline.performance.reference_checks import InvalidReferenceError
from drift_spark.pipeline.performance.withdrawal import find_windows_to_withdraw, withdraw_windows
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.planning.staleness import WindowAction
from drift_spark.spark.column_batches import split_into_groups
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sources.window_index import WindowIndex
from drift_spark.stats.performance.label_rates import coarsen_bin_spec
from drift_spark.stats.performance.metrics import LabelSums
from drift_spark.store.commits import CommitConflictError
from drift_spark.store.tables.baselines import StoredBaseline
from drift_spark.store.tables.measured_windows import MeasuredWindow
from drift_spark.store.tables.scored_windows import ScoredWindow

FALSE_ALARM_BUDGET_FRACTION = 0.2
"""The fraction of the monitor's false alarm budget that performance alerts get."""
MAX_PERFORMANCE_ALPHA = 0.05
_MAX_SERIES_PER_BATCH = 10_000
"""The limit on windows times segments times classes that the driver holds at once."""
_MAX_WINDOWS_PER_BATCH = 2000
_ROWS_PER_COMMIT = 100_000
_UNKNOWN_CLASS_NOTES = {
    "binary": "Some labels or predictions are of neither class, and are excluded. Check model.positive",
    "multiclass": "Some labels are none of the score's classes. They count as errors, and are excluded from log loss",
}

_SumsByWindow = dict[int, dict[Segment, LabelSums]]
"""Label sums, by window start and segment."""


def update_performance(
    config: Config,
    request: ScoreRequest,
    state: StoredState,
    sources: MonitorSources,
    index: WindowIndex,
    now: float,
    log: RunLog,
) -> None:
    """Update `performance`. If neither labels nor results have changed, no label is joined and nothing is committed."""
    if config.model and config.model.label and state.scored_windows.entries:
        _PerformanceUpdate(config, config.model, request, state, sources, index, now, log).run()


@dataclass
class _PerformanceUpdate:
    """The performance step of one run."""

    config: Config
    model: ModelConfig
    request: ScoreRequest
    state: StoredState
    sources: MonitorSources
    window_index: WindowIndex
    """The files in which this run found each window's rows. It may lack older windows."""
    now: float
    log: RunLog

    def __post_init__(self) -> None:
        assert self.state.measured_windows is not None
        self.measured_windows = self.state.measured_windows
        mature_until = reference_performance.compute_maturity_cutoff(self.config, self.model, self.now)
        self.tracker = MeasurementTracker(self.model, self.request, self.measured_windows, mature_until, self.now)
        self.candidates: list[ScoredWindow] = []
        self.label_join: LabelJoin | None = None

    @property
    def _newest_baseline(self) -> StoredBaseline:
        newest = self.state.baselines.newest
        assert newest is not None
        return newest

    def run(self) -> None:
        invalid_starts = find_windows_to_withdraw(self.model, self.state, self.measured_windows)
        withdraw_windows(self.state, self.measured_windows, invalid_starts, self.now)
        try:
            self._measure_windows()
        except InvalidReferenceError:
            self._withdraw_newest_baseline()
            self.state.checkpoint.labels_stamp = None
            raise

    def _withdraw_newest_baseline(self) -> None:
        """Withdraw the newest baseline's windows that were measured under the current model settings."""
        version = self._newest_baseline.version
        entries = self.state.scored_windows.entries.values()
        self._withdraw_current_measurements([entry for entry in entries if entry.baseline_version == version])

    def _withdraw_current_measurements(self, entries: Sequence[ScoredWindow]) -> None:
        starts = [entry.window.start for entry in entries if self.tracker.has_current_definition(entry)]
        withdraw_windows(self.state, self.measured_windows, starts, self.now)

    def _select_candidates(self) -> list[ScoredWindow]:
        return self.tracker.select_candidates(self.state.scored_windows.entries.values())

    def _measure_windows(self) -> None:
        """Update the reference performance, and then each stale window."""
        self.candidates = self._select_candidates()
        if not self.candidates:
            return
        source = self.sources.open_live(self.candidates[0].window.start)
        try:
            self.label_join = reference_performance.create_label_join(
                self.config, self.model, source, self.sources, self.now, self.log
            )
        except ConfigError:
            # A column of the labels is missing. New windows can still get their estimates.
            self._check_stored_reference()
            measured_starts = self.measured_windows.entries
            self.candidates = [entry for entry in self.candidates if entry.window.start not in measured_starts]
            self._write_windows(labels_changed=False)
            self.state.checkpoint.labels_stamp = None
            raise

        fingerprint: str | None = "no labels"
        if self.label_join:
            label_source = self.label_join.label_source or self.label_join.source
            fingerprint = create_scanner(label_source).compute_file_fingerprint()
        stored_stamp = self.state.checkpoint.labels_stamp
        labels_changed = fingerprint is None or self._compute_labels_fingerprint(fingerprint) != stored_stamp
        deferred_error = None
        try:
            if labels_changed or self._needs_reference_refit():
                self._refit_reference()
        except (CommitConflictError, InvalidReferenceError):
            raise
        except Exception as error:  # The windows can still be evaluated against the stored reference performance.
            deferred_error = error
        self._check_stored_reference()
        self._write_windows(labels_changed)
        if deferred_error:
            raise deferred_error
        self.state.checkpoint.labels_stamp = self._compute_labels_fingerprint(fingerprint)

    def _compute_labels_fingerprint(self, file_fingerprint: str | None) -> str:
        """Hash the label files together with the last commit to `performance`, so that a change in either shows."""
        return compute_short_hash(file_fingerprint, self.measured_windows.last_commit)

    def _needs_reference_refit(self) -> bool:
        """Return whether to refit the reference performance although the labels are unchanged."""
        newest = self._newest_baseline
        performance = reference_performance.load_reference_performance(newest, self.model)
        if performance is None and newest.metadata.performance:
            return True
        if performance and verification.needs_verification(performance, self.model):
            return True
        return not all(self.tracker.has_current_definition(entry) for entry in self.candidates)

    def _check_stored_reference(self) -> None:
        """Raise InvalidReferenceError if the stored reference is worse than chance under the current settings."""
        metadata = self._newest_baseline.metadata
        if (metadata.performance or {}).get("definition") != self.tracker.definition_hash:
            return
        if error := reference_performance.find_stored_error(metadata, self.model):
            raise error

    def _refit_reference(self) -> None:
        """Refit the newest baseline's reference performance, and amend the baseline if it changes or is rejected."""
        newest = self._newest_baseline
        if not baseline_settings.is_reference_unchanged(self.config, newest):
            return
        fitter = reference_performance.ReferencePerformanceFitter(
            self.config, self.model, newest, self.sources, self.state.reader.privacy, self.now, self.log
        )
        old = reference_performance.load_reference_performance(newest, self.model)
        has_misread_classes = False
        try:
            if old and not old.verified:
                amended, has_misread_classes = verification.refit_unverified_reference(fitter, old)
            else:
                amended = fitter.fit_performance()
        except InvalidReferenceError as error:
            if old:
                rejected = reference_performance.annotate_performance(newest, rejection=str(error))
                self.state.baselines.amend_baseline(rejected)
            raise
        if amended is newest:
            return
        if has_misread_classes:
            self._withdraw_newest_baseline()
            self.candidates = self._select_candidates()
        self.state.baselines.amend_baseline(amended)

    def _write_windows(self, labels_changed: bool) -> None:
        """Write each candidate window that has changed, in commits of about _ROWS_PER_COMMIT rows."""
        pending: dict[int, tuple[MeasuredWindow, list[Row]]] = {}
        for version in sorted({entry.baseline_version for entry in self.candidates}):
            entries = [entry for entry in self.candidates if entry.baseline_version == version]
            stored_baseline = self.state.baselines[version]
            for start, measured_window, rows in self._restate_windows(stored_baseline, entries, labels_changed):
                if len(pending) * len(rows) > _ROWS_PER_COMMIT:
                    self.measured_windows.write_windows(pending, self.now)
                    pending = {}
                pending[start] = (measured_window, rows)
        if pending:
            self.measured_windows.write_windows(pending, self.now)

    def _restate_windows(
        self, stored_baseline: StoredBaseline, entries: Sequence[ScoredWindow], labels_changed: bool
    ) -> Iterator[tuple[int, MeasuredWindow, list[Row]]]:
        """Yield the start, state and rows of each of one baseline's `entries` whose state differs from the stored."""
        if stored_baseline.metadata.comparable != baseline_settings.get_comparability_settings(self.config):
            return
        alpha = _compute_alpha(self.config)
        completed_baseline = inherit_reference_metrics(stored_baseline, self.state.baselines, self.model)
        reference = reference_performance.load_reference_performance(completed_baseline, self.model)
        evaluator = PerformanceEvaluator(self.model, stored_baseline.baseline, reference, alpha)
        scores = evaluator.scores
        judging_hash = self.tracker.compute_evaluation_hash(alpha, completed_baseline.metadata)
        actions = {entry.window: self.tracker.choose_action(entry, judging_hash, labels_changed) for entry in entries}
        stale_entries = [entry for entry in entries if actions[entry.window] != WindowAction.SKIP]
        output_columns = list(scores.class_columns.values())
        output_columns += [name for name in (self.model.score, self.model.prediction) if name]

        batches = split_into_groups(stale_entries, _compute_batch_size(stored_baseline, scores))
        for batch in self.log.iterate_with_progress("Measuring the model in", batches):
            outputs = read_model_outputs(self.state.reader, batch, output_columns)
            detection_results = self.state.scored_windows.read_detection_results([entry.window for entry in batch])
            metrics = self._read_stored_metrics(batch, actions)
            entries_to_scan = [entry for entry in batch if actions[entry.window] == WindowAction.SCAN]
            metrics |= self._scan_windows(entries_to_scan, stored_baseline, scores, outputs)
            for entry in batch:
                start = entry.window.start
                if start not in metrics:
                    continue
                findings = detection_results[entry.window].findings
                rows = evaluator.build_rows(findings, outputs[start], metrics[start], self.tracker.is_mature(entry))
                keys = {
                    "window_start": start,
                    "window_end": entry.window.end,
                    "baseline_version": stored_baseline.version,
                }
                rows = [row | keys for row in rows]
                whole_table = metrics[start][WHOLE_TABLE]
                measured_window = self.tracker.build_measured_window(entry, judging_hash, rows, whole_table)
                if measured_window != self.measured_windows.entries.get(start):
                    yield start, measured_window, rows

    def _read_stored_metrics(
        self, entries: Sequence[ScoredWindow], actions: Mapping[Window, WindowAction]
    ) -> MetricsByWindow:
        """Read the metrics of the `entries` that are re-evaluated without a scan."""
        starts = [entry.window.start for entry in entries if actions[entry.window] == WindowAction.REEVALUATE]
        windows = {start: self.measured_windows.entries[start] for start in starts}
        return read_measured_metrics(self.state.reader, windows)

    def _scan_windows(
        self,
        entries: Sequence[ScoredWindow],
        stored_baseline: StoredBaseline,
        scores: ModelScores,
        outputs: OutputsByWindow,
    ) -> MetricsByWindow:
        """Measure `entries` with one join of the labels. Windows that keep their stored metrics are omitted."""
        if entries and self.label_join:
            sums_by_window = self._sum_window_labels(self.label_join, entries, stored_baseline, scores, outputs)
        else:
            sums_by_window = _build_unlabelled_sums(entries, outputs)
        metrics: MetricsByWindow = {}
        for entry in entries:
            sums_by_segment = sums_by_window[entry.window.start]
            whole_table = sums_by_segment[WHOLE_TABLE]
            if whole_table.unreadable_count:
                self.log.add_note(_UNKNOWN_CLASS_NOTES[self.model.task])
            if lost_data := self.tracker.find_lost_data(entry, whole_table):
                self.log.add_note(
                    f"Kept the stored performance of windows that have lost {lost_data}. "
                    "--allow-fewer-rows restates them"
                )
                continue
            metrics[entry.window.start] = {
                segment: MeasuredMetrics.from_label_sums(self.model.task, sums)
                for segment, sums in sums_by_segment.items()
            }
        return metrics

    def _sum_window_labels(
        self,
        label_join: LabelJoin,
        entries: Sequence[ScoredWindow],
        stored_baseline: StoredBaseline,
        scores: ModelScores,
        outputs: OutputsByWindow,
    ) -> _SumsByWindow:
        """Return the sums of each segment that `outputs` has in each of `entries`, with one call of `sum_labels`."""
        newest = self.state.baselines.newest
        segments = _list_segments(entries, stored_baseline, outputs)
        spans = [entry.window.span for entry in entries]
        bin_specs = [coarsen_bin_spec(bin_spec) for bin_spec in scores.bin_specs]
        if newest and not column_definitions.have_same_score_elements(stored_baseline.metadata, newest.metadata):
            bin_specs = []  # They were fitted on another element of the score than the source now selects.
        label_join = replace(label_join, source=self._open_pruned_source(entries), class_scores=scores.class_columns)
        request = CountRequest(spans, bin_specs, segments, self.state.reader.privacy)
        sums_by_index = create_scanner(label_join.source).sum_labels(label_join, request)

        segment_indices = {segment: index for index, segment in enumerate(segments)}
        sums_by_window: _SumsByWindow = {}
        for window_index, entry in enumerate(entries):
            sums_by_window[entry.window.start] = {
                segment: sums_by_index.get((window_index, segment_indices[segment]), LabelSums())
                for segment in outputs[entry.window.start]
            }
        if stored_baseline is newest and reference_performance.load_reference_performance(newest, self.model) is None:
            self._check_classes(entries, [sums[WHOLE_TABLE] for sums in sums_by_window.values()])
        return sums_by_window

    def _check_classes(self, entries: Sequence[ScoredWindow], whole_table_sums: Sequence[LabelSums]) -> None:
        """Withdraw `entries` and raise ConfigError if every window with `min_labels` labels has unknown classes.

        This replaces the reference's own check when the baseline has no reference performance.
        """
        labelled_sums = [sums for sums in whole_table_sums if sums.n_matched >= self.model.labels.min_labels]
        problems = [reference_checks.describe_unknown_classes(self.model, sums) for sums in labelled_sums]
        if problems and all(problems):
            self._withdraw_current_measurements(entries)
            self.state.checkpoint.labels_stamp = None
            raise ConfigError(str(problems[0]))

    def _open_pruned_source(self, entries: Sequence[ScoredWindow]) -> Source:
        """Return the source without the files that are known to hold no row of `entries`."""
        if all(self.window_index.row_counts[entry.window] == entry.n_rows for entry in entries):
            return self.window_index.prune_source(entry.window for entry in entries)
        return self.sources.open_live(entries[0].window.start)


def _compute_alpha(config: Config) -> float:
    """Return the probability of a false performance alert in one window."""
    false_alarm_rate = config.alerts.compute_false_alarm_rate(config.calendar)
    return min(false_alarm_rate * FALSE_ALARM_BUDGET_FRACTION, MAX_PERFORMANCE_ALPHA)


def _compute_batch_size(stored_baseline: StoredBaseline, scores: ModelScores) -> int:
    series_per_window = len(stored_baseline.baseline.segments) * max(len(scores.class_columns), 1)
    window_count = min(_MAX_WINDOWS_PER_BATCH, _MAX_SERIES_PER_BATCH // series_per_window)
    return max(1, window_count)


def _list_segments(
    entries: Sequence[ScoredWindow], stored_baseline: StoredBaseline, outputs: OutputsByWindow
) -> list[Segment]:
    """Return the baseline's segments of each segment column that occurs in `entries`, followed by any new segments."""
    observed_segments: list[Segment] = []
    for entry in entries:
        observed_segments.extend(outputs[entry.window.start])
    observed_keys = {segment.key for segment in observed_segments}
    baseline_segments = [segment for segment in stored_baseline.baseline.segments if segment.key in observed_keys]
    return list(dict.fromkeys([*baseline_segments, *observed_segments]))


def _build_unlabelled_sums(entries: Sequence[ScoredWindow], outputs: OutputsByWindow) -> _SumsByWindow:
    """Return sums with only the row counts of `outputs`, for when there are no labels to join."""
    sums_by_window = {}
    for entry in entries:
        start = entry.window.start
        sums_by_window[start] = {segment: LabelSums(counts.n_rows) for segment, counts in outputs[start].items()}
    return sums_by_window
