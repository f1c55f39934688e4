"""Evaluates one batch as if it were the monitor's next window, without writing anything."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drift_spark.config.model import Config
from drift_spark.core.calendar.windows import DAY, WEEK, Window
from drift_spark.core.counts import Counts, FeatureState
from drift_spark.core.findings import Finding
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.drift.detection import StoreBackedDetector
from drift_spark.pipeline.drift.window_counts import count_source_rows
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import Source
from drift_spark.store.tables.baselines import StoredBaseline


@dataclass(frozen=True)
class GateResult:
    """The outcome of a gate. It is truthy if the batch passed."""

    passed: bool
    n_rows: int
    reasons: list[str]
    """The reasons for a failure: each break, or why the batch could not be evaluated."""
    warnings: list[str]
    """Drift from the reference, which does not fail a batch."""

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        outcome = "passed" if self.passed else "failed"
        lines = [f"The batch of {self.n_rows:,} rows {outcome}"]
        lines += [f"  - {reason}" for reason in self.reasons]
        lines += [f"  Drift: {warning}" for warning in self.warnings]
        return "\n".join(lines)


def evaluate_batch(
    config: Config, state: StoredState, stored: StoredBaseline, batch: Source, now: float, log: RunLog
) -> GateResult:
    """Evaluate all rows of `batch` as one window, whatever their timestamps. Volume findings are ignored."""
    *skipped_windows, window = _list_windows_through_batch(config, state, stored, batch, now)
    topics = TopicAssigner(stored.metadata.descriptors)
    counts = count_source_rows(config, batch, {window: batch.schema_groups}, stored, topics, state.reader.privacy, log)
    row_count = int(counts.rows[0, 0])
    padding = Counts.empty(skipped_windows, len(stored.baseline.segments), stored.baseline.bin_specs)
    padded_counts = padding.concat_windows(counts)
    detection = StoreBackedDetector(config, stored, state).evaluate_windows(padded_counts, batch)

    reasons = []
    warnings = []
    for finding in detection.findings:
        if finding.window_start != window.start or finding.feature is None or finding.carried:
            continue
        if _is_break(finding):
            reasons.append(finding.message)
        else:
            warnings.append(finding.message)
    min_rows = _compute_min_rows(config, stored)
    has_counted_feature = (counts.state == FeatureState.COUNTED).any()
    if row_count < min_rows or not has_counted_feature:
        reasons.append(f"Nothing could be evaluated: a batch needs {min_rows:,} rows with the monitored features.")
    return GateResult(not reasons, row_count, reasons, warnings)


def _is_break(finding: Finding) -> bool:
    """Return whether the finding is a break, which without a history is one against the reference."""
    return finding.since is not None or finding.kind in ("missing_column", "type_changed")


def _compute_min_rows(config: Config, stored: StoredBaseline) -> int:
    """Return `alerts.min_rows`, or half the median calibration window's row count if that is lower.

    The thresholds of a monitor with small windows are calibrated at that size, so they hold for a small batch.
    """
    row_counts = stored.baseline.calibration.rows[:, 0]
    if not row_counts.any():
        return config.alerts.min_rows
    median_row_count = int(np.median(row_counts[row_counts > 0]))
    return min(config.alerts.min_rows, max(median_row_count // 2, 1))


def _list_windows_through_batch(
    config: Config, state: StoredState, stored: StoredBaseline, batch: Source, now: float
) -> Sequence[Window]:
    """List the windows from the first unscored one through the one that represents `batch`.

    A batch within one window is represented by the next window at the same time of the week, so that a Sunday is
    compared with Sundays. If its own window is already scored, only that window is returned.
    """
    calendar = config.calendar
    known_windows = [*stored.baseline.calibration.windows, *state.scored_windows.entries]
    history_end = max((window.end for window in known_windows), default=int(now))
    next_window = calendar.get_window_at(history_end)
    if batch.find_field(config.timestamp) is None or calendar.width > DAY:
        return [next_window]

    parser = TimestampParser(config.timestamp, config.timestamp_format, config.timezone)
    scanner = create_scanner(batch.with_timestamp_parser(parser))
    batch_windows = list(scanner.build_window_index(calendar).row_counts)
    if len(batch_windows) != 1:
        return [next_window]
    if batch_windows[0] in state.scored_windows.entries:
        return batch_windows
    next_week = calendar.get_overlapping_windows(next_window.start, next_window.start + WEEK)
    for window_index, window in enumerate(next_week):
        if (window.wall - batch_windows[0].wall) % WEEK == 0:
            return next_week[: window_index + 1]
    return next_week[:1]
