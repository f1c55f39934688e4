"""Decide which windows of `performance` are stale, and build the state that is stored with each window."""

from collections.abc import Iterable, Sequence

from drift_spark.config.model import ModelConfig
from drift_spark.core.calendar.windows import parse_duration
from drift_spark.incidents.model import compute_short_hash
from drift_spark.pipeline.performance.evaluator import UNHASHED_COLUMNS
from drift_spark.pipeline.performance.inputs import MeasuredMetrics, Row
from drift_spark.pipeline.performance.reference_performance import hash_model_definition, list_corrected_definitions
from drift_spark.pipeline.performance.withdrawal import WITHDRAWN
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.planning.staleness import Fingerprints, WindowAction, choose_window_action
from drift_spark.stats.performance.metrics import LabelSums
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from drift_spark.store.tables.measured_windows import MeasuredWindow, MeasuredWindowRepository
from drift_spark.store.tables.scored_windows import ScoredWindow


class MeasurementTracker:
    """A comparison of each window's stored measurement with its results and the current settings.

    Four hashes are stored with a window:

    - `definition_hash`: the settings that define the labels and the outputs;
    - `measuring_hash`: the model settings that affect the label sums;
    - `judging_hash`: those settings, alpha and the reference performance;
    - `figures_hash`: the window's rows, without UNHASHED_COLUMNS.
    """

    def __init__(
        self,
        model: ModelConfig,
        request: ScoreRequest,
        measured_windows: MeasuredWindowRepository,
        mature_until: int,
        now: float,
    ) -> None:
        self.definition_hash = hash_model_definition(model)
        self._request = request
        self._measured_windows = measured_windows
        self._mature_until = mature_until
        self._now = now
        self._invalid_definition_hashes = {WITHDRAWN, *list_corrected_definitions(model)}
        self._measuring_settings = model.model_dump(exclude={"labels": {"source", "horizon"}})
        self._measuring_hash = compute_short_hash(self._measuring_settings)
        self._maturity_seconds = parse_duration(model.labels.matures_after)
        self._horizon_seconds = parse_duration(model.labels.horizon)

    def compute_evaluation_hash(self, alpha: float, metadata: BaselineMetadata) -> str:
        """Return the `judging_hash` of the windows of one baseline. Verifying its reference does not change it."""
        performance = metadata.performance
        if performance:
            performance = {name: value for name, value in performance.items() if name != "verified"}
        return compute_short_hash(self._measuring_settings, alpha, performance)

    def get_definition_hash(self, entry: ScoredWindow) -> str | None:
        """Return the definition under which the window was measured, or None if it has not been measured."""
        previous = self._get_measurement(entry)
        return previous.definition_hash if previous else None

    def has_current_definition(self, entry: ScoredWindow) -> bool:
        return self.get_definition_hash(entry) == self.definition_hash

    def is_mature(self, entry: ScoredWindow) -> bool:
        return entry.window.end <= self._mature_until

    def select_candidates(self, entries: Iterable[ScoredWindow]) -> list[ScoredWindow]:
        """Return the windows that may need an update. Misread ones are included even after their horizon."""
        candidates = []
        for entry in entries:
            is_misread = self.get_definition_hash(entry) in self._invalid_definition_hashes
            if self._accepts_late_labels(entry) or self._has_restated_results(entry) or is_misread:
                candidates.append(entry)
        return candidates

    def choose_action(self, entry: ScoredWindow, judging_hash: str, labels_changed: bool) -> WindowAction:
        """Return whether to join the window's labels again, re-evaluate its stored metrics, or do nothing."""
        may_have_new_labels = labels_changed and self._accepts_late_labels(entry)
        has_unknown_inputs = may_have_new_labels or self._request.includes_window(entry.window)
        current = Fingerprints(
            inputs=None if has_unknown_inputs else (entry.counts_revision, self.is_mature(entry)),
            settings=(entry.revision, judging_hash),
        )
        previous = self._get_measurement(entry)
        if previous is None:
            return choose_window_action(None, current)
        stored = Fingerprints(
            inputs=(entry.get_counts_revision_at(previous.results_revision), previous.mature),
            settings=(previous.results_revision, previous.judging_hash),
        )
        has_usable_metrics = previous.measuring_hash == self._measuring_hash
        return choose_window_action(stored, current, can_reevaluate=has_usable_metrics)

    def find_lost_data(self, entry: ScoredWindow, whole_table: LabelSums) -> str | None:
        """Return "rows" or "labels" if the window has lost so many that its stored metrics must be kept, else None."""
        previous = self._get_measurement(entry)
        if previous is None or previous.definition_hash == WITHDRAWN:
            return None
        if previous.definition_hash != self.definition_hash and self._accepts_late_labels(entry):
            return None
        if self._request.should_keep_stored(whole_table.n_rows, entry.n_rows):
            return "rows"
        # A window that was restated with fewer rows has lost their labels too.
        remaining_proportion = min(entry.n_rows / max(previous.n_rows, 1), 1)
        expected_label_count = previous.n_matched * remaining_proportion
        if self._request.should_keep_stored(whole_table.n_matched, expected_label_count):
            return "labels"
        return None

    def build_measured_window(
        self, entry: ScoredWindow, judging_hash: str, rows: Sequence[Row], whole_table: MeasuredMetrics
    ) -> MeasuredWindow:
        """Return the window's new state. Its revision and `written_at` advance only if `figures_hash` changes."""
        previous = self._get_measurement(entry)
        figures_hash = _hash_rows(rows)
        if previous is None:
            revision = 1
            written_at = self._now
        elif previous.figures_hash == figures_hash:
            revision = previous.revision
            written_at = previous.written_at
        else:
            revision = previous.revision + 1
            written_at = self._now
        labelled_at = previous.labelled_at if previous else None
        if labelled_at is None and whole_table.n_matched:
            labelled_at = self._now
        return MeasuredWindow(
            revision=revision,
            written_at=written_at,
            first_written_at=previous.first_written_at if previous else self._now,
            results_revision=entry.revision,
            mature=self.is_mature(entry),
            n_rows=whole_table.n_rows,
            n_matched=whole_table.n_matched,
            definition_hash=self.definition_hash,
            measuring_hash=self._measuring_hash,
            judging_hash=judging_hash,
            figures_hash=figures_hash,
            labelled_at=labelled_at,
        )

    def _get_measurement(self, entry: ScoredWindow) -> MeasuredWindow | None:
        return self._measured_windows.entries.get(entry.window.start)

    def _accepts_late_labels(self, entry: ScoredWindow) -> bool:
        """Return whether the window is unmeasured, immature, requested, or within `labels.horizon`.

        The horizon starts when the window matures, or when it is first measured if that is later.
        """
        previous = self._get_measurement(entry)
        if previous is None or not previous.mature or self._request.includes_window(entry.window):
            return True
        matured_at = entry.window.end + self._maturity_seconds
        horizon_start = max(matured_at, previous.first_written_at)
        return self._now <= horizon_start + self._horizon_seconds

    def _has_restated_results(self, entry: ScoredWindow) -> bool:
        """Return whether the window's results were restated after it was measured. It must have been measured."""
        return self._measured_windows.entries[entry.window.start].results_revision != entry.revision


def _hash_rows(rows: Sequence[Row]) -> str:
    hashed_rows = []
    for row in rows:
        hashed_rows.append({name: value for name, value in row.items() if name not in UNHASHED_COLUMNS})
    return compute_short_hash(hashed_rows)
