"""Raise findings where a quiet result proves nothing: labels have stopped, or a result no longer matches its rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from drift_spark.config.model import Config, ModelConfig
from drift_spark.core.calendar.label_arrivals import LabelledWindow, LabelOutage, LabelSchedule
from drift_spark.core.calendar.windows import Calendar, Window, parse_duration
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.core.evidence import Figure
from drift_spark.core.findings import Finding, Severity
from drift_spark.core.formatting import format_list, quote_value
from drift_spark.detection.checks.volume import SEVERE_LOSS_RATIO
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.pipeline.performance.reference_performance import load_reference_performance
from drift_spark.store.tables.checkpoint import KeptWindow

LABELS_STOPPED_KIND = "labels_stopped"
NOT_RESTATED_KIND = "not_restated"


def find_missing_evidence(config: Config, state: StoredState, windows: Sequence[Window]) -> list[Finding]:
    """Return the findings of the ascending scored `windows`."""
    return [*_find_label_outages(config, state, windows), *_find_kept_results(config.calendar, state, windows)]


def _find_label_outages(config: Config, state: StoredState, windows: Sequence[Window]) -> list[Finding]:
    """Return a warning for each window that ended while labels were overdue.

    A window that is empty or not yet measured carries the previous window's warning.
    """
    model = config.model
    if not (model and state.measured_windows and windows):
        return []
    measured_windows = state.measured_windows.entries
    labelled_windows = {}
    for window, entry in state.scored_windows.entries.items():
        if entry.n_rows and (measured := measured_windows.get(window.start)):
            labelled_windows[window] = LabelledWindow(window, measured.first_written_at, measured.labelled_at)
    reference_lag = None
    if not any(window.labelled_at for window in labelled_windows.values()):
        reference_lag = _estimate_reference_lag(model, state)
    elif config.reference.source is None:
        reference_lag = 0
    maturity_seconds = max(parse_duration(model.labels.matures_after), reference_lag or 0)
    expects_labels = reference_lag is not None
    schedule = LabelSchedule(list(labelled_windows.values()), maturity_seconds, expects_labels)

    earlier_windows = [window for window in labelled_windows if window < windows[0]]
    outage = schedule.find_outage(labelled_windows[earlier_windows[-1]]) if earlier_windows else None
    findings = []
    for window in windows:
        is_measured = window in labelled_windows
        if is_measured:
            outage = schedule.find_outage(labelled_windows[window])
        if outage:
            findings.append(replace(_build_outage_finding(config.calendar, window, outage), carried=not is_measured))
    return findings


def _estimate_reference_lag(model: ModelConfig, state: StoredState) -> int | None:
    """Return the seconds of the first labelled reference of live rows that lack labels, or None if there is none.

    A training set's labels do not show that live rows get any, and a later reference may lie in the outage.
    """
    for version in sorted(state.baselines.versions):
        stored_baseline = state.baselines[version]
        span = stored_baseline.metadata.reference_span
        performance = load_reference_performance(stored_baseline, model)
        if performance and performance.n_matched and span and stored_baseline.metadata.scoring_start is not None:
            return int((1 - performance.n_matched / performance.n_rows) * (span[1] - span[0]))
    return None


def _build_outage_finding(calendar: Calendar, window: Window, outage: LabelOutage) -> Finding:
    first_start = outage.first_unlabelled.start
    message = (
        f"Labels have stopped: no row from {calendar.format_instant(first_start)} on has one, so the model's "
        "performance is unknown. If labels usually take this long, set model.labels.matures_after."
    )
    return _build_finding(window, LABELS_STOPPED_KIND, "warning", message, since=first_start)


def _find_kept_results(calendar: Calendar, state: StoredState, windows: Sequence[Window]) -> list[Finding]:
    """Return a finding in the newest window as of each detection, and carry it until the results are restated."""
    counts_revisions = {window.start: entry.counts_revision for window, entry in state.scored_windows.entries.items()}
    kept_by_detection: dict[int, list[KeptWindow]] = defaultdict(list)
    for kept in state.checkpoint.source.kept_windows:
        if counts_revisions.get(kept.start) == kept.counts_revision:
            kept_by_detection[kept.detected_in].append(kept)

    findings = []
    for detected_in, kept_windows in kept_by_detection.items():
        source_rows = sum(kept.source_rows for kept in kept_windows)
        stored_rows = sum(kept.stored_rows for kept in kept_windows)
        message = _format_kept_message(calendar, kept_windows)
        kept_starts = tuple(sorted(kept.start for kept in kept_windows))
        evidence = (Figure("row_count", float(source_rows), float(stored_rows), pooled_starts=kept_starts),)
        for window in windows:
            if window.start >= detected_in:
                finding = _build_finding(window, NOT_RESTATED_KIND, "critical", message, since=detected_in)
                is_severe = source_rows * SEVERE_LOSS_RATIO < stored_rows
                is_carried = window.start > detected_in
                findings.append(replace(finding, is_severe=is_severe, carried=is_carried, evidence=evidence))
    return findings


def _format_kept_message(calendar: Calendar, kept_windows: Sequence[KeptWindow]) -> str:
    labels = format_list([calendar.format_instant(kept.start) for kept in kept_windows])
    source_rows = sum(kept.source_rows for kept in kept_windows)
    stored_rows = sum(kept.stored_rows for kept in kept_windows)
    columns = sorted({quote_value(name) for kept in kept_windows for name in kept.columns})
    losses = []
    if source_rows < stored_rows:
        losses.append(f"now has {source_rows:,} of")
    if columns:
        losses.append(f"has dropped or retyped {format_list(columns)} in")
    return (
        f"The source {' and '.join(losses)} the {stored_rows:,} rows that were scored for {labels}, so the stored "
        "result may be wrong. Restore the data, or restate it with `score --from --to --allow-fewer-rows`."
    )


def _build_finding(window: Window, kind: str, severity: Severity, message: str, since: int) -> Finding:
    return Finding(window.start, WHOLE_TABLE, None, kind, severity, message, cause=f"{kind} {since}", since=since)
