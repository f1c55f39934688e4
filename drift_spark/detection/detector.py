"""Compute statuses and findings from counts, in stages between which the caller fetches value profiles.

1. `list_profile_requests` names the profiles that detection needs.
2. `detect_signals` runs the checks. Its result names the profiles that diagnosis needs.
3. `diagnose_signals` gives each signal a kind, a severity and a message.

No stage modifies its counts or reads the source. A window's result depends only on the baseline, the settings, its
counts, and the counts and findings of the windows that `select_history_windows` returns, so batching has no effect.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from drift_spark.config.model import AlertsConfig
from drift_spark.core.baseline import Baseline, FeatureReference, SeasonalPhases
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.calendar.windows import DAY, Calendar, Window
from drift_spark.core.counts import Counts, FeatureState
from drift_spark.core.findings import RESULT_STATUSES, Acceptance, DetectionResult, Finding
from drift_spark.core.segments import SegmentLayout
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.checks.psi import PsiCheck
from drift_spark.detection.checks.rolling_drift import RollingDriftCheck
from drift_spark.detection.checks.schema import detect_broken_columns, detect_schema_additions
from drift_spark.detection.checks.skew import find_skewed_groups
from drift_spark.detection.detection_limits import DetectionLimit, compute_detection_limit
from drift_spark.detection.diagnosis.explainer import FindingExplainer
from drift_spark.detection.history import build_window_history
from drift_spark.detection.profile_requests import list_profile_requests
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.detection.proportions.index import GROUPS_PER_FEATURE, ProportionIndex
from drift_spark.detection.reference_outliers import exclude_feature_outliers, find_reference_outliers
from drift_spark.detection.segment_attribution import select_segments_to_report
from drift_spark.detection.sequential_detection import SequentialBreakDetector
from drift_spark.detection.signals import Detections, ProfileIndices, Signal
from drift_spark.stats import distances, tuning
from drift_spark.stats.comparison_windows import DAYS_PER_WEEK, select_history_windows
from drift_spark.stats.importance import select_important_features
from drift_spark.stats.seasonality import select_finest_seasonality

_OK_STATUS = RESULT_STATUSES.index("ok")
_DRIFT_STATUS = RESULT_STATUSES.index("drift")
_MIN_HISTORY_WEEKS = 2


@dataclass(frozen=True)
class PendingDiagnosis:
    """The result of `DriftDetector.detect_signals`. Callers need only `profile_requests`."""

    profile_requests: list[ProfileIndices]
    detections: Detections
    explainer: FindingExplainer
    previous_counts: Counts
    status: NDArray[np.int8]
    """[window, segment, feature], before findings are taken into account."""
    threshold: FloatArray
    psi_recent: FloatArray


class DriftDetector:
    """All checks for one baseline and one set of alert settings. It keeps no state between batches of windows."""

    def __init__(
        self,
        baseline: Baseline,
        settings: AlertsConfig,
        calendar: Calendar,
        importance: Mapping[str, float] | None = None,
        version_column: str | None = None,
    ) -> None:
        self._frozen_reference = baseline.reference
        self.reference_outliers = find_reference_outliers(baseline, calendar)
        baseline = exclude_feature_outliers(baseline, self.reference_outliers)
        self.baseline = baseline
        """The stored baseline without each feature's outlier windows."""
        self.settings = settings
        self.calendar = calendar
        self.layout = SegmentLayout(baseline.segments, version_column)
        bin_specs = baseline.bin_specs
        calibration = baseline.calibration

        window_alpha = settings.compute_false_alarm_rate(calendar)
        segment_weights = _compute_segment_weights(len(baseline.segments))
        two_sided_volume_alpha = min(window_alpha * tuning.VOLUME_ALPHA_FRACTION, tuning.MAX_ALPHA)
        self.volume_alpha = two_sided_volume_alpha / 2 * segment_weights
        """[segment]: the probability of a false alarm for the row count, in one window and direction."""
        all_features_alpha = window_alpha * (1 - tuning.VOLUME_ALPHA_FRACTION)
        feature_alpha = min(all_features_alpha / max(len(bin_specs), 1), tuning.MAX_ALPHA)
        self.alpha = feature_alpha / tuning.CHECKS_PER_FEATURE * segment_weights
        """[segment]: the probability of a false alarm for one check of one feature, in one window."""

        self.seasonality = select_finest_seasonality(calibration.windows, calendar.width)
        phases = SeasonalPhases(self.seasonality.assign_phases(calibration.windows), self.seasonality.phase_count)
        self.psi_checks: list[PsiCheck] = []
        for bin_spec, cell_counts, window_counts in zip(bin_specs, baseline.reference, calibration.cells, strict=True):
            reference = FeatureReference(bin_spec, cell_counts, window_counts, phases, baseline.calibrated_on_reference)
            self.psi_checks.append(PsiCheck(reference, settings, self.alpha))

        output_names = [bin_spec.name for bin_spec in bin_specs if bin_spec.role != "feature"]
        self.important_features = {*output_names, *select_important_features(bin_specs, importance or {})}
        self.history_weeks = _compute_history_weeks(baseline, calendar)

    @cached_property
    def proportion_index(self) -> ProportionIndex:
        return ProportionIndex(self.baseline, self.settings)

    @cached_property
    def skewed_group_mask(self) -> BoolArray:
        """[group]: whether the calibration period differs severely from the reference."""
        return find_skewed_groups(self.baseline, self.proportion_index, self.settings.epsilon)

    @property
    def skewed_features(self) -> set[str]:
        """The names of the features with a skewed group."""
        groups = np.flatnonzero(self.skewed_group_mask).tolist()
        return {self.baseline.bin_specs[group // GROUPS_PER_FEATURE].name for group in groups}

    def compute_detection_limits(self) -> list[DetectionLimit]:
        return [compute_detection_limit(check) for check in self.psi_checks]

    def select_history_windows(self, windows: Sequence[Window], earlier: Sequence[Window]) -> list[Window]:
        """Select, from the consecutive windows that precede `windows`, those that `detect_signals` needs."""
        return select_history_windows(windows, earlier, self.calendar.width, self.history_weeks)

    def select_skew_window(self) -> Counts | None:
        """Return the last calibration window of at least median size, or None if no feature is skewed."""
        if not self.skewed_group_mask.any():
            return None
        row_counts = self.baseline.calibration.rows[:, 0]
        median_row_count = np.median(row_counts[row_counts > 0])
        window_index = int(np.flatnonzero(row_counts >= median_row_count)[-1])
        return self.baseline.calibration.select_windows([window_index])

    def list_profile_requests(self, counts: Counts) -> list[ProfileIndices]:
        """Return the value profiles that `detect_signals` reads. It skips any that `counts` lacks."""
        return list_profile_requests(self.baseline, counts)

    def detect_signals(
        self,
        counts: Counts,
        previous_counts: Counts,
        previous_findings: Iterable[Finding] = (),
        acceptances: Iterable[Acceptance] = (),
        naive_times: bool = False,
    ) -> PendingDiagnosis:
        """Run the checks on the consecutive windows of `counts`.

        `previous_counts` and `previous_findings` are those of the windows that `select_history_windows` returns.
        `naive_times` states that timestamps have no UTC offset, so that a clock change moves rows between windows.
        """
        history = build_window_history(
            self.baseline,
            self.proportion_index,
            previous_counts,
            counts,
            calendar=self.calendar,
            history_weeks=self.history_weeks,
            layout=self.layout,
            holiday_country=self.settings.holidays,
            has_naive_timestamps=naive_times,
        )
        min_rows = self.settings.min_rows
        break_tracker = BreakTracker(history, self.skewed_group_mask, previous_findings, acceptances)
        break_detector = SequentialBreakDetector(history, break_tracker, self.alpha, self.volume_alpha, min_rows)
        detections = break_detector.detect_breaks()

        extended_counts = self.layout.extend_counts(counts)
        statuses = [self._classify_data_condition(extended_counts, i) for i in range(len(self.psi_checks))]
        status = np.stack(statuses, axis=-1)
        phases = self.seasonality.assign_phases(counts.windows)
        psi, threshold = self._compute_psi_and_thresholds(extended_counts, phases, status)
        exclusions = break_detector.break_exclusions
        rolling_check = RollingDriftCheck(history, self.psi_checks[0].reference, exclusions, self.alpha[0], min_rows)
        detections.signals += self._detect_drift(counts, rolling_check, psi, threshold, detections)
        status[psi > threshold] = _DRIFT_STATUS

        recent_counts, psi_recent = self._compare_with_recent_windows(counts, break_detector)
        explainer = FindingExplainer(history, rolling_check, self.psi_checks, recent_counts, self.important_features)
        return PendingDiagnosis(
            profile_requests=explainer.list_profile_requests(detections),
            detections=detections,
            explainer=explainer,
            previous_counts=previous_counts,
            status=status,
            threshold=threshold,
            psi_recent=psi_recent,
        )

    def diagnose_signals(self, pending: PendingDiagnosis, counts: Counts) -> DetectionResult:
        """Build the findings. `counts` has the windows given to `detect_signals`, with any profiles fetched since."""
        explainer = pending.explainer
        findings = explainer.build_findings(pending.detections, counts.details)
        status = self._mark_drifted_features(pending.status, counts, findings)

        baseline_thresholds = pending.threshold[:, : len(self.baseline.segments)]
        is_evaluated = np.asarray(np.isfinite(baseline_thresholds).any(axis=-1))
        for offset, window_index in enumerate(explainer.history.new_window_indices):
            is_evaluated[offset, 0] |= explainer.rolling_check.can_evaluate(window_index)
            low_sample_finding = explainer.rolling_check.detect_low_sample(window_index)
            if low_sample_finding is not None:
                findings.append(low_sample_finding)
        findings += detect_broken_columns(self.psi_checks, counts, self.seasonality.assign_phases(counts.windows))
        findings += detect_schema_additions(counts, pending.previous_counts, findings)

        recent_proportions = [
            distances.compute_proportions(bin_spec.to_bins(cell_counts))
            for bin_spec, cell_counts in zip(self.baseline.bin_specs, explainer.recent_cell_counts, strict=True)
        ]
        return DetectionResult(
            layout=self.layout,
            status=status,
            threshold=pending.threshold,
            is_calibrated=np.stack([check.is_calibrated for check in self.psi_checks], axis=-1),
            findings=sorted(findings, key=lambda finding: finding.window_start),
            is_evaluated=is_evaluated,
            psi_recent=pending.psi_recent,
            recent_proportions=recent_proportions,
        )

    def _classify_data_condition(self, counts: Counts, feature_index: int) -> NDArray[np.int8]:
        """Return, as [window, segment], the first status that prevents evaluating the feature, or else ok."""
        reference_rows = self.baseline.reference[feature_index].sum(axis=-1)[self.layout.reference_indices]
        # A new version differs from the whole table in the version column by definition.
        is_version_column = self.baseline.bin_specs[feature_index].name == self.layout.version_column
        lacks_reference = (reference_rows == 0) | (is_version_column & self.layout.inherits_reference)
        feature_state = counts.state[:, feature_index, None]
        conditions = {
            "no_data": counts.rows == 0,
            "missing_column": feature_state == FeatureState.MISSING_COLUMN,
            "type_changed": feature_state == FeatureState.TYPE_CHANGED,
            "no_baseline": lacks_reference,
            "low_sample": np.minimum(counts.rows, reference_rows) < self.settings.min_rows,
        }
        status_codes = [RESULT_STATUSES.index(name) for name in conditions]
        return np.select(list(conditions.values()), status_codes, _OK_STATUS).astype(np.int8)

    def _compute_psi_and_thresholds(
        self, counts: Counts, phases: IntArray, status: NDArray[np.int8]
    ) -> tuple[FloatArray, FloatArray]:
        """Return PSI against the frozen reference and its threshold, both [window, segment, feature].

        The threshold includes the PSI that the reference's outlier windows cause. It is NaN where the feature cannot
        be evaluated.
        """
        psi = np.empty(status.shape)
        threshold = np.empty(status.shape)
        reference_indices = self.layout.reference_indices
        for feature_index, (check, cell_counts) in enumerate(zip(self.psi_checks, counts.cells, strict=True)):
            frozen_psi = check.compute_psi(self._frozen_reference[feature_index][reference_indices], cell_counts)
            psi[..., feature_index] = frozen_psi
            threshold[..., feature_index] = check.compute_threshold(counts.rows, phases, reference_indices)
            if self.reference_outliers.feature_mask[:, feature_index].any():
                inlier_psi = check.compute_psi(check.reference.cell_counts[reference_indices], cell_counts)
                threshold[..., feature_index] += np.fmax(frozen_psi - inlier_psi, 0)
        can_evaluate = (status == _OK_STATUS) & (counts.state[:, None] == FeatureState.COUNTED)
        return psi, np.where(can_evaluate, threshold, np.nan)

    def _detect_drift(
        self,
        counts: Counts,
        rolling_check: RollingDriftCheck,
        psi: FloatArray,
        threshold: FloatArray,
        detections: Detections,
    ) -> list[Signal]:
        """Return the PSI and pooled signals, in each window, of the features that have no active signal in it.

        A feature whose breaks are long-standing gets the pooled signal of its other rows.
        """
        alerted_features = {(signal.window_start, signal.feature) for signal in detections.list_active_signals()}
        signals = []
        for offset, window in enumerate(counts.windows):
            exceeds_threshold = psi[offset] > threshold[offset]
            window_index = rolling_check.history.first_new_index + offset
            pooled_signals = rolling_check.detect_drift(window_index)
            shifted_features = np.flatnonzero(exceeds_threshold.any(axis=0)).tolist()
            for feature_index in sorted({*pooled_signals, *shifted_features}):
                pooled_signal = pooled_signals.get(feature_index)
                if rolling_check.has_standing_break(window_index, feature_index):
                    if pooled_signal is not None:
                        signals.append(pooled_signal)
                    continue
                if (window.start, self.baseline.bin_specs[feature_index].name) in alerted_features:
                    continue
                has_fired = exceeds_threshold[:, feature_index]
                fired_indices = np.flatnonzero(has_fired & ~self.layout.inherits_reference).tolist()
                if pooled_signal is not None and _takes_precedence_over_psi(pooled_signal, fired_indices):
                    signals.append(pooled_signal)
                    continue
                check = self.psi_checks[feature_index]
                if fired_indices:
                    window_counts = counts.cells[feature_index][offset]
                    reported_indices = select_segments_to_report(
                        self.baseline.segments, check.reference.cell_counts, window_counts, fired_indices
                    )
                else:
                    # A segment with an inherited reference is reported only if no other segment shows the change.
                    reported_indices = np.flatnonzero(has_fired).tolist()
                for segment_index in reported_indices:
                    segment = self.layout.get_segment(segment_index, counts.details[offset])
                    entry = (offset, segment_index, feature_index)
                    signals.append(
                        check.build_signal(window.start, segment, float(psi[entry]), float(threshold[entry]))
                    )
        return signals

    def _compare_with_recent_windows(
        self, counts: Counts, break_detector: SequentialBreakDetector
    ) -> tuple[list[IntArray], FloatArray]:
        """Return each feature's recent normal counts, [window, segment, cell], and the PSI against them.

        The counts are those of the latest windows, or those of the same weekday if that more than halves the PSI.
        """
        segment_count = len(self.baseline.segments)
        recent_counts = []
        psi = np.empty((*counts.rows.shape, len(counts.cells)))
        for feature_index, (check, cell_counts) in enumerate(zip(self.psi_checks, counts.cells, strict=True)):
            cell_slice = self.proportion_index.get_cell_slice(feature_index)
            latest_counts = break_detector.latest_counts[:, :segment_count, cell_slice].astype(np.int64)
            weekday_counts = break_detector.same_weekday_counts[:, :segment_count, cell_slice].astype(np.int64)
            latest_psi = check.compute_psi(latest_counts, cell_counts)
            weekday_psi = check.compute_psi(weekday_counts, cell_counts)
            is_seasonal = 2 * weekday_psi < latest_psi
            recent_counts.append(np.where(is_seasonal[..., None], weekday_counts, latest_counts))
            psi[..., feature_index] = np.where(is_seasonal, weekday_psi, latest_psi)
        return recent_counts, psi

    def _mark_drifted_features(
        self, status: NDArray[np.int8], counts: Counts, findings: Sequence[Finding]
    ) -> NDArray[np.int8]:
        """Return a copy of `status` with drift wherever a feature has a finding that is not carried."""
        status = status.copy()
        index_by_start = {window.start: index for index, window in enumerate(counts.windows)}
        for finding in findings:
            if finding.feature is None or finding.carried:
                continue
            window_index = index_by_start[finding.window_start]
            segment_index = self.layout.find_exact_index(finding.segment, counts.details[window_index])
            if segment_index is not None:
                feature_index = self.proportion_index.feature_index_by_name[finding.feature]
                status[window_index, segment_index, feature_index] = _DRIFT_STATUS
        return status


def _takes_precedence_over_psi(pooled_signal: Signal, psi_segment_indices: list[int]) -> bool:
    """Return whether PSI fired nowhere, or fired in the whole table while the pooled signal is more specific."""
    if not psi_segment_indices:
        return True
    return psi_segment_indices[0] == 0 and not get_check(pooled_signal.check).overlaps_psi


def _compute_segment_weights(segment_count: int) -> FloatArray:
    """Split a false-alarm rate: half for the whole table, and half evenly among the other segments, if any."""
    if segment_count == 1:
        return np.array([1.0])
    weights = np.full(segment_count, 0.5 / (segment_count - 1))
    weights[0] = 0.5
    return weights


def _compute_history_weeks(baseline: Baseline, calendar: Calendar) -> int:
    """Return the number of weeks whose counts fit in `MAX_HISTORY_CELLS`, from 2 to `HISTORY_WEEKS`."""
    windows_per_week = DAYS_PER_WEEK * max(DAY // calendar.width, 1)
    cells_per_window = len(baseline.segments) * sum(bin_spec.cell_count for bin_spec in baseline.bin_specs)
    max_weeks = tuning.MAX_HISTORY_CELLS // (windows_per_week * cells_per_window)
    return int(np.clip(max_weeks, _MIN_HISTORY_WEEKS, tuning.HISTORY_WEEKS))
