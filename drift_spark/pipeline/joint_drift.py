"""Keeps `joint_drift` consistent with `results`. A window is sampled once for each change of its counts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from threadpoolctl import threadpool_limits

from drift_spark.config.model import Config
from drift_spark.core.bins import BinSpec, IntArray
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.core.evidence import Figure
from drift_spark.core.findings import Finding
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.incidents.model import JOINT_DRIFT_KIND
from drift_spark.pipeline.context import baseline_settings
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.planning.staleness import Fingerprints, WindowAction, choose_window_action
from drift_spark.spark.column_batches import split_into_groups
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.stats.joint import detector
from drift_spark.store.arrow_conversion import records_to_arrow
from drift_spark.store.commits import CommitId
from drift_spark.store.filters import RowFilter, equals, in_windows
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import JOINT_DRIFT
from drift_spark.store.tables.baselines import StoredBaseline
from drift_spark.store.tables.scored_windows import ScoredWindow

Row = dict[str, Any]
RowsByWindow = dict[int, dict[str, Row]]
"""Rows of `joint_drift`, keyed by window start and then by method."""

FALSE_ALARM_BUDGET_FRACTION = 0.05
"""Each method's fraction of the monitor's false-alarm rate."""
MAX_JOINT_ALPHA = 0.005
MAX_SAMPLED_WINDOWS = 60
_BATCH_CELLS = 10_000_000
"""The limit on sampled values (rows times features) that the driver holds at once."""
_CALIBRATION_ADAPTER = TypeAdapter(detector.JointCalibration)


def add_joint_reference(
    config: Config, stored: StoredBaseline, sources: MonitorSources, privacy: PrivacyPolicy, log: RunLog
) -> StoredBaseline:
    """Return `stored` with a sample of the reference and the joint calibration, if joint drift can be checked."""
    bin_specs = [bin_spec for bin_spec in stored.baseline.bin_specs if bin_spec.role == "feature"]
    if not config.joint or not bin_specs:
        return stored
    if len(bin_specs) > detector.MAX_FEATURES:
        log.add_note(f"Joint drift uses the first {detector.MAX_FEATURES} of the {len(bin_specs):,} features")
    bin_specs = bin_specs[: detector.MAX_FEATURES]
    log.report_progress("Sampling the reference for joint drift")
    reference, window_samples, overlapping_rows = _sample_reference(config, stored, sources, bin_specs, privacy)
    expected_rows = min(stored.baseline.reference[0][0].sum(), detector.REFERENCE_SAMPLE_ROWS)
    if len(reference) < max(detector.MIN_SAMPLE_ROWS, expected_rows / 2):
        log.add_note(f"Joint drift is not checked: only {len(reference):,} rows of the reference could be sampled")
        return stored
    with threadpool_limits(1):
        calibration = detector.fit_joint_calibration(bin_specs, reference, window_samples, overlapping_rows)
    if calibration.left_out:
        excluded_names = ", ".join(calibration.left_out)
        log.add_note(f"Excluded from joint drift, because each alone separates normal windows: {excluded_names}")
    metadata = stored.metadata.model_copy(update={"joint": _CALIBRATION_ADAPTER.dump_python(calibration, mode="json")})
    joint_sample = {bin_spec.name: reference[:, index] for index, bin_spec in enumerate(bin_specs)}
    return replace(stored, metadata=metadata, joint_sample=joint_sample)


def update_joint_drift(
    config: Config, request: ScoreRequest, state: StoredState, sources: MonitorSources, log: RunLog
) -> None:
    """Evaluate and commit the windows whose revision in `results` differs from that in `joint_drift`."""
    newest = state.baselines.newest
    privacy = state.reader.privacy
    if newest is None or not config.joint:
        return
    if not newest.joint_sample and baseline_settings.is_reference_unchanged(config, newest):
        amended = add_joint_reference(config, newest, sources, privacy, log)
        if amended.joint_sample:
            state.baselines.amend_baseline(amended)

    table = state.reader.read_table(JOINT_DRIFT)
    last_commit = CommitId.from_rows(table)
    stored_rows = _group_by_window(table.to_pylist())
    actions = {}
    due_by_version: dict[int, list[ScoredWindow]] = {}
    for window, entry in state.scored_windows.entries.items():
        actions[window] = _choose_action(config, entry, stored_rows.get(window.start))
        if actions[window] != WindowAction.SKIP:
            due_by_version.setdefault(entry.baseline_version, []).append(entry)

    for version, entries in sorted(due_by_version.items()):
        stored_baseline = state.baselines[version]
        is_comparable = stored_baseline.metadata.comparable == baseline_settings.get_comparability_settings(config)
        if not stored_baseline.joint_sample or not is_comparable:
            continue
        evaluator = _JointDriftEvaluator(config, request, stored_baseline, stored_rows)
        cells_per_window = detector.WINDOW_SAMPLE_ROWS * max(len(stored_baseline.joint_sample), 10)
        batch_size = max(1, _BATCH_CELLS // cells_per_window)
        for batch in log.iterate_with_progress("Testing joint drift in", split_into_groups(entries, batch_size)):
            rows = []
            for entry in batch:
                if actions[entry.window] == WindowAction.REEVALUATE:
                    rows += evaluator.reevaluate_window(entry)
            entries_to_scan = [entry for entry in batch if actions[entry.window] == WindowAction.SCAN]
            if entries_to_scan:
                rows += evaluator.scan_windows(entries_to_scan, sources, privacy)
            starts = [entry.window.start for entry in batch]
            replace_filter = [in_windows(starts)] if stored_rows.keys() & starts else None
            new_rows = records_to_arrow(JOINT_DRIFT, rows)
            last_commit = state.store.commit(JOINT_DRIFT, new_rows, last_commit, replace_filter)


def read_joint_findings(reader: TableReader, where: RowFilter) -> list[Finding]:
    """Return one finding for each window that matches `where` and in which a method detected drift."""
    drifted_rows = reader.read_table(JOINT_DRIFT, ["window_start"], [*where, equals("status", "drift")])
    drifted_starts = drifted_rows["window_start"].unique().to_pylist()
    if not drifted_starts:
        return []
    rows = reader.read_table(JOINT_DRIFT, where=[in_windows(drifted_starts)]).to_pylist()
    return [_build_finding(rows_by_method) for _, rows_by_method in sorted(_group_by_window(rows).items())]


def _group_by_window(rows: Sequence[Row]) -> RowsByWindow:
    rows_by_window: RowsByWindow = {}
    for row in rows:
        rows_by_window.setdefault(row["window_start"], {})[row["method"]] = row
    return rows_by_window


def _choose_action(config: Config, entry: ScoredWindow, rows_by_method: dict[str, Row] | None) -> WindowAction:
    """Compare the revisions of `entry` with the one from which the window's stored rows were computed.

    A change of the alert settings gives the window a new revision in `results`, so that is the settings fingerprint.
    """
    current = Fingerprints(inputs=entry.counts_revision, settings=entry.revision)
    if not rows_by_method:
        return choose_window_action(None, current)
    row = rows_by_method["mmd"]
    stored = Fingerprints(inputs=entry.get_counts_revision_at(row["revision"]), settings=row["revision"])
    lacks_statistics = row["status"] == "low_sample" and entry.n_rows >= config.alerts.min_rows
    return choose_window_action(stored, current, can_reevaluate=not lacks_statistics)


def _choose_calibration_windows(config: Config, row_counts: Sequence[int]) -> list[int]:
    """Return the sorted indices of a seeded sample of the large enough windows, or none if there are too few."""
    min_rows = max(config.alerts.min_rows // 2, detector.MIN_SAMPLE_ROWS)
    eligible_indices = [index for index, row_count in enumerate(row_counts) if row_count >= min_rows]
    shuffled_indices = np.random.default_rng(detector.RANDOM_SEED).permutation(eligible_indices)
    window_indices: list[int] = sorted(shuffled_indices[:MAX_SAMPLED_WINDOWS].tolist())
    return window_indices if len(window_indices) >= detector.MIN_CALIBRATION_WINDOWS else []


def _sample_reference(
    config: Config,
    stored: StoredBaseline,
    sources: MonitorSources,
    bin_specs: Sequence[BinSpec],
    privacy: PrivacyPolicy,
) -> tuple[IntArray, list[IntArray], list[IntArray]]:
    """Sample the reference and some calibration windows, as arrays of cell indices of shape (rows, features).

    Returns the reference sample, the window samples, and for each of those windows the indices of the rows of the
    reference sample that came from it.
    """
    metadata = stored.metadata
    windows = metadata.calibration_windows
    row_counts = stored.baseline.calibration.rows[:, 0].tolist()
    window_indices = _choose_calibration_windows(config, row_counts)
    sample_sizes = [detector.WINDOW_SAMPLE_ROWS if index in window_indices else 0 for index in range(len(windows))]

    def sample_windows(sizes: Sequence[int]) -> list[IntArray]:
        request = CountRequest([window.span for window in windows], bin_specs, privacy=privacy)
        scanner = create_scanner(sources.open_calibration(metadata))
        return scanner.sample_binned_rows(request, row_counts, sizes)

    if window_indices and metadata.calibrated_on_reference:
        # One scan serves both purposes: each window contributes to the reference sample in proportion to its size.
        total_rows = sum(row_counts)
        quotas = [math.ceil(detector.REFERENCE_SAMPLE_ROWS * row_count / total_rows) for row_count in row_counts]
        samples = sample_windows(list(map(max, sample_sizes, quotas)))
        contributions = [sample[:quota] for sample, quota in zip(samples, quotas, strict=True)]
        reference = np.vstack(contributions)
        contribution_sizes = [len(contribution) for contribution in contributions]
        origin_indices = np.repeat(np.arange(len(contributions)), contribution_sizes)
    else:
        request = CountRequest([metadata.reference_span or ALL_TIME], bin_specs, privacy=privacy)
        reference_rows = int(stored.baseline.reference[0][0].sum())
        source = sources.open_reference()
        scanner = create_scanner(source)
        (reference,) = scanner.sample_binned_rows(request, [reference_rows], [detector.REFERENCE_SAMPLE_ROWS])
        samples = sample_windows(sample_sizes) if window_indices else []
        origin_indices = np.empty(0, dtype=np.int64)

    window_indices = [index for index in window_indices if len(samples[index]) >= detector.MIN_SAMPLE_ROWS]
    window_samples = [samples[index][: detector.WINDOW_SAMPLE_ROWS] for index in window_indices]
    overlapping_rows = [np.flatnonzero(origin_indices == index) for index in window_indices]
    return reference, window_samples, overlapping_rows


class _JointDriftEvaluator:
    """Builds the `joint_drift` rows of windows that were scored against one baseline."""

    def __init__(
        self, config: Config, request: ScoreRequest, stored_baseline: StoredBaseline, stored_rows: RowsByWindow
    ) -> None:
        self._request = request
        self._stored_baseline = stored_baseline
        self._stored_rows = stored_rows
        self._min_rows = config.alerts.min_rows
        self._bin_specs = [
            bin_spec for bin_spec in stored_baseline.baseline.bin_specs if bin_spec.name in stored_baseline.joint_sample
        ]

        self._calibration = _CALIBRATION_ADAPTER.validate_python(stored_baseline.metadata.joint)
        roles = baseline_settings.get_column_roles(config, stored_baseline.metadata.default_features)
        unmonitored_names = [bin_spec.name for bin_spec in self._bin_specs if bin_spec.name not in roles]
        excluded_names = {*self._calibration.left_out, *unmonitored_names}
        if len(excluded_names) < len(self._bin_specs):
            self._calibration = replace(self._calibration, left_out=tuple(excluded_names))

        false_alarm_rate = config.alerts.compute_false_alarm_rate(config.calendar)
        self._alpha = min(false_alarm_rate * FALSE_ALARM_BUDGET_FRACTION, MAX_JOINT_ALPHA)

    def scan_windows(
        self, entries: Sequence[ScoredWindow], sources: MonitorSources, privacy: PrivacyPolicy
    ) -> list[Row]:
        """Sample the windows of `entries` in one Spark job, and return their rows."""
        request = CountRequest([entry.window.span for entry in entries], self._bin_specs, privacy=privacy)
        row_counts = [entry.n_rows for entry in entries]
        sample_sizes = [detector.WINDOW_SAMPLE_ROWS] * len(entries)
        scanner = create_scanner(sources.open_live(entries[0].window.start))
        samples = scanner.sample_binned_rows(request, row_counts, sample_sizes)
        reference = np.column_stack([self._stored_baseline.joint_sample[bin_spec.name] for bin_spec in self._bin_specs])
        rows = []
        with threadpool_limits(1):  # The matrices are small, and one thread always sums in the same order.
            joint_detector = detector.JointDriftDetector(self._bin_specs, reference, self._calibration)
            for entry, sample in zip(entries, samples, strict=True):
                sample_size = len(sample)
                if self._should_keep_stored(entry, sample_size):
                    rows += self.reevaluate_window(entry)
                elif entry.n_rows < self._min_rows or sample_size < detector.MIN_SAMPLE_ROWS:
                    rows += self._build_unevaluated_rows(entry, sample_size)
                else:
                    results = joint_detector.evaluate_window(sample, self._alpha)
                    rows += [self._build_result_row(entry, result, sample_size) for result in results]
        return rows

    def reevaluate_window(self, entry: ScoredWindow) -> list[Row]:
        """Return the window's stored rows under the current settings.

        A row without the moments of the null distribution, such as a `low_sample` row, keeps its threshold and status.
        """
        key_columns = self._build_key_columns(entry)
        rows = [row | key_columns for row in self._stored_rows[entry.window.start].values()]
        if entry.n_rows < self._min_rows:
            return self._build_unevaluated_rows(entry, rows[0]["n_rows"])
        for row in rows:
            if row["null_error"] is None:
                continue
            row["threshold"] = detector.compute_joint_threshold(
                row["method"], self._calibration, self._alpha, row["null_error"], row["null_skew"]
            )
            row["status"] = "drift" if row["value"] > row["threshold"] else "ok"
        return rows

    def _should_keep_stored(self, entry: ScoredWindow, sample_size: int) -> bool:
        """Return whether the window was purged from the source and has stored rows for this baseline."""
        rows_by_method = self._stored_rows.get(entry.window.start)
        expected_size = min(entry.n_rows, detector.WINDOW_SAMPLE_ROWS)
        if not rows_by_method or not self._request.should_keep_stored(sample_size, expected_size):
            return False
        return bool(rows_by_method["mmd"]["baseline_version"] == self._stored_baseline.version)

    def _build_unevaluated_rows(self, entry: ScoredWindow, sample_size: int) -> list[Row]:
        status = "low_sample" if entry.n_rows else "no_data"
        return [
            self._build_key_columns(entry) | {"method": method, "status": status, "n_rows": sample_size}
            for method in detector.JOINT_METHODS
        ]

    def _build_result_row(self, entry: ScoredWindow, result: detector.JointTestResult, sample_size: int) -> Row:
        row = self._build_key_columns(entry) | result._asdict()
        row["status"] = "drift" if result.is_drifted else "ok"
        row["n_rows"] = sample_size
        row["features"] = list(result.features) if result.method == "classifier" else None
        return row

    def _build_key_columns(self, entry: ScoredWindow) -> Row:
        return {
            "window_start": entry.window.start,
            "window_end": entry.window.end,
            "baseline_version": self._stored_baseline.version,
            "revision": entry.revision,
        }


def _build_finding(rows_by_method: dict[str, Row]) -> Finding:
    phrases = {"classifier": "a classifier separates them with AUC", "mmd": "their squared MMD is"}
    figures = []
    clauses = []
    for method, phrase in phrases.items():
        row = rows_by_method[method]
        if row["status"] == "drift":
            figure = Figure("joint_test", row["value"], label=method, threshold=row["threshold"], n_rows=row["n_rows"])
            figures.append(figure)
            clauses.append(f"{phrase} {figure.observed:.3g} (threshold {figure.threshold:.3g})")
    message = f"The joint distribution of the rows differs from the reference: {', and '.join(clauses)}."
    feature_names = ", ".join(rows_by_method["classifier"]["features"] or [])
    if feature_names:
        message += f" The classifier relied on {feature_names}."
    window_start = rows_by_method["mmd"]["window_start"]
    return Finding(window_start, WHOLE_TABLE, None, JOINT_DRIFT_KIND, "warning", message, evidence=tuple(figures))
