"""Turn signals and break states into findings, with a kind, a final severity and a message."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import IntArray
from drift_spark.core.counts import Segment, WindowDetails
from drift_spark.core.evidence import Evidence
from drift_spark.core.findings import Finding, Severity
from drift_spark.core.magnitude import Magnitude
from drift_spark.detection.checks.psi import PsiCheck
from drift_spark.detection.checks.rolling_drift import RollingDriftCheck
from drift_spark.detection.diagnosis.causes import diagnose_signal
from drift_spark.detection.diagnosis.comparison import Comparison
from drift_spark.detection.diagnosis.figures import build_feature_evidence, build_volume_evidence
from drift_spark.detection.diagnosis.messages import SKEW_MESSAGE_PREFIX, format_feature_message, format_volume_message
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.severity import SeverityContext, decide_severity
from drift_spark.detection.signals import BreakState, Detections, ProfileIndices, Signal


class _Explanation(NamedTuple):
    kind: str
    message: str
    evidence: Evidence
    magnitude: Magnitude | None = None
    """The square root of the PSI, which is the magnitude of a feature's signal that opens no break."""


class _BatchContext(NamedTuple):
    details: Sequence[WindowDetails]
    """The new windows' value profiles."""
    row_count_ratios: Mapping[tuple[int, Segment], float]
    """By window start and segment, the observed divided by the expected row count, where rows were lost."""


@dataclass(frozen=True)
class FindingExplainer:
    history: WindowHistory
    rolling_check: RollingDriftCheck
    psi_checks: Sequence[PsiCheck]
    recent_cell_counts: Sequence[IntArray]
    """For each feature, the counts of the recent normal windows, as [new window, segment, cell]."""
    important_features: Collection[str]

    def list_profile_requests(self, detections: Detections) -> list[ProfileIndices]:
        """Return, sorted, the value profiles that would improve the diagnoses. Indices refer to the new windows."""
        requests = set()
        for signal in detections.list_active_signals():
            if signal.feature is not None and self._build_comparison(signal).needs_profile:
                offset = self._get_window_index(signal) - self.history.first_new_index
                requests.add(ProfileIndices(offset, self._get_feature_index(signal)))
        return sorted(requests)

    def build_findings(self, detections: Detections, details: Sequence[WindowDetails]) -> list[Finding]:
        """Return the findings in order of window, breaks first. `details` holds the new windows' value profiles."""
        findings = []
        context = _BatchContext(details, _find_row_losses(detections))
        # A window-by-window run restores each break from its stored finding, including a severity raised here.
        critical_breaks: set[Hashable] = set()
        for state in detections.breaks:
            previous_severity = "critical" if state.identity in critical_breaks else state.severity
            finding = self._build_break_finding(state, previous_severity, context)
            if finding.severity == "critical":
                critical_breaks.add(state.identity)
            findings.append(finding)
        for signal in detections.signals:
            explanation = self._explain_signal(signal, context)
            severity = self._decide_final_severity(signal, previous_severity="warning", is_break=False)
            if explanation.magnitude is not None:
                signal = signal.with_magnitude(explanation.magnitude)
            findings.append(signal.to_finding(explanation.kind, severity, explanation.message, explanation.evidence))
        return sorted(_resolve_duplicate_kinds(findings), key=lambda finding: finding.window_start)

    def _build_break_finding(self, state: BreakState, previous_severity: Severity, context: _BatchContext) -> Finding:
        signal = state.signal
        if state.carried:
            # A carried finding only stores the state. It raises no alert, so it needs no diagnosis.
            kind = "shift" if signal.feature else "volume"
            return state.to_finding(kind, previous_severity, message="")
        kind, message, evidence, _ = self._explain_signal(signal, context, is_onset=state.since == signal.window_start)
        if signal.reference == "frozen" and self._has_external_reference:
            message = SKEW_MESSAGE_PREFIX + message
        severity = self._decide_final_severity(signal, previous_severity, is_break=True)
        return state.to_finding(kind, severity, message, evidence)

    def _explain_signal(self, signal: Signal, context: _BatchContext, is_onset: bool = False) -> _Explanation:
        if signal.feature is None:
            is_gap = not signal.observed and signal.segment.key is None
            evidence = build_volume_evidence(signal)
            return _Explanation("gap" if is_gap else "volume", format_volume_message(signal, evidence), evidence)
        history = self.history
        window_index = self._get_window_index(signal)
        comparison = self._build_comparison(signal)
        row_count_ratio = context.row_count_ratios.get((signal.window_start, signal.segment))
        if row_count_ratio is not None and not signal.is_pooled:
            comparison = replace(comparison, row_count_ratio=row_count_ratio)
        if comparison.needs_profile:
            profiles = context.details[window_index - history.first_new_index].value_profiles
            comparison = replace(comparison, profile=profiles.get(signal.feature))
        if is_onset and window_index > history.first_scored_index:
            previous_profiles = history.details[window_index - 1].value_profiles
            comparison = replace(comparison, previous_profile=previous_profiles.get(signal.feature))
        diagnosis = diagnose_signal(comparison)

        psi_check = self.psi_checks[self._get_feature_index(signal)]
        psi = float(psi_check.compute_psi(comparison.expected_counts, comparison.observed_counts))
        evidence = build_feature_evidence(comparison, diagnosis, psi)
        kind = diagnosis.kind
        message = format_feature_message(comparison.bin_spec, signal.segment, kind, evidence, history.calendar)
        if not np.isfinite(psi):
            return _Explanation(kind, message, evidence)
        magnitude = Magnitude(psi**0.5, float(comparison.observed_counts.sum()) ** -0.5)
        return _Explanation(kind, message, evidence, magnitude)

    def _decide_final_severity(self, signal: Signal, previous_severity: Severity, is_break: bool) -> Severity:
        window_index = self._get_window_index(signal)
        is_major_drift = False
        if signal.feature in self.important_features:
            feature_index = self._get_feature_index(signal)
            psi_check = self.psi_checks[feature_index]
            is_major_drift = self.rolling_check.is_major_drift(
                window_index, feature_index, psi_check, includes_breaks=is_break
            )
        context = SeverityContext(
            self.history, window_index, signal, previous_severity=previous_severity, is_major_drift=is_major_drift
        )
        return decide_severity(context)

    def _build_comparison(self, signal: Signal) -> Comparison:
        """Collect the cell counts that a feature's signal compared."""
        history = self.history
        window_index = self._get_window_index(signal)
        feature_index = self._get_feature_index(signal)
        segment_index = history.find_segment_index(signal.segment) or 0
        source_segment_index = history.get_source_segment_index(segment_index)
        reference = self.psi_checks[feature_index].reference
        if signal.reference == "frozen":
            expected_counts = reference.cell_counts[source_segment_index]
        else:
            offset = window_index - history.first_new_index
            expected_counts = self.recent_cell_counts[feature_index][offset, source_segment_index]
        if signal.is_pooled:
            observed_counts = self.rolling_check.get_pooled_cell_counts(window_index, feature_index)
        else:
            observed_counts = history.get_cell_counts(window_index, segment_index, feature_index).astype(np.int64)
        calibration_counts = reference.window_cell_counts[:, source_segment_index]
        comparison = Comparison(signal, reference.bin_spec, expected_counts, observed_counts, calibration_counts)
        if not signal.is_pooled:
            return comparison
        return replace(
            comparison,
            pooled_starts=self.rolling_check.list_pooled_starts(window_index, feature_index),
            excludes_break=self.rolling_check.has_standing_break(window_index, feature_index),
        )

    def _get_window_index(self, signal: Signal) -> int:
        return self._window_index_by_start[signal.window_start]

    def _get_feature_index(self, signal: Signal) -> int:
        return self.history.proportion_index.feature_index_by_name[str(signal.feature)]

    @cached_property
    def _window_index_by_start(self) -> dict[int, int]:
        return {self.history.windows[index].start: index for index in self.history.new_window_indices}

    @property
    def _has_external_reference(self) -> bool:
        """Whether the reference is something other than the calibration windows, such as a training set."""
        return not (self.psi_checks[0].reference.includes_calibration and self.history.first_scored_index)


def _find_row_losses(detections: Detections) -> dict[tuple[int, Segment], float]:
    """Return `_BatchContext.row_count_ratios`."""
    ratios = {}
    for signal in detections.list_active_signals():
        if signal.feature is None and signal.expected and signal.increase < 0:
            ratios[signal.window_start, signal.segment] = (signal.observed or 0) / signal.expected
    return ratios


def _resolve_duplicate_kinds(findings: Sequence[Finding]) -> list[Finding]:
    """Leave one alerting finding per window, segment, feature and kind: the severe one, or else the latest break.

    The other breaks are carried, and other findings are dropped.
    """

    def get_rank(finding: Finding) -> tuple[bool, float]:
        return finding.is_severe, -np.inf if finding.since is None else finding.since

    reported_by_key: dict[Hashable, Finding] = {}
    for finding in sorted(findings, key=get_rank):
        if not finding.carried:
            reported_by_key[finding.window_start, finding.segment, finding.feature, finding.kind] = finding
    reported_ids = {id(finding) for finding in reported_by_key.values()}
    resolved_findings = []
    for finding in findings:
        if finding.carried or id(finding) in reported_ids:
            resolved_findings.append(finding)
        elif finding.since is not None:
            resolved_findings.append(replace(finding, carried=True, message="", evidence=()))
    return resolved_findings
