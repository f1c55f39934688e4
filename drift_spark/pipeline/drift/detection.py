"""Run the detector's stages in order, and supply what they need: value profiles, and the history in the store."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

from drift_spark.config.model import Config
from drift_spark.core.bins import BinSpec
from drift_spark.core.calendar.windows import ALL_TIME, WEEK, Window
from drift_spark.core.counts import Counts, FeatureState
from drift_spark.core.findings import Acceptance, DetectionResult, Finding
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.detection.detector import DriftDetector
from drift_spark.detection.signals import ProfileIndices
from drift_spark.incidents.model import compute_short_hash
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.spark.profiling.value_profiles import compute_value_profiles
from drift_spark.spark.sources.source import Source
from drift_spark.stats.importance import select_important_features
from drift_spark.store.tables.baselines import StoredBaseline

ProfileFetcher = Callable[[Counts, list[ProfileIndices]], None]
"""Adds the requested value profiles, as far as they are available, to the details of the counts."""
_ROW_COUNT_KINDS = ("volume", "gap")


def create_drift_detector(config: Config, stored_baseline: StoredBaseline) -> DriftDetector:
    version_column = config.model.version if config.model else None
    return DriftDetector(
        stored_baseline.baseline, config.alerts, config.calendar, stored_baseline.importance, version_column
    )


def hash_alert_settings(config: Config, stored_baseline: StoredBaseline) -> str:
    """Hash the alert settings and the important features. Windows stored with another hash are re-evaluated."""
    important_features = select_important_features(stored_baseline.baseline.bin_specs, stored_baseline.importance)
    return compute_short_hash(config.alerts.model_dump(exclude_defaults=True), *important_features)


def fetch_value_profiles(
    source: Source | None,
    bin_specs: Sequence[BinSpec],
    privacy: PrivacyPolicy,
    counts: Counts,
    requests: list[ProfileIndices],
) -> None:
    """Compute the requested profiles that `counts.details` lacks, and add them, so that they are stored with it.

    No Spark job runs if `source` is None or no profile is missing.
    """
    window_index_by_key = {}
    for window_index, feature_index in requests:
        name = bin_specs[feature_index].name
        if name not in counts.details[window_index].value_profiles:
            window_index_by_key[counts.windows[window_index].span, name] = window_index
    if source is None or not window_index_by_key:
        return
    row_counts = {key: int(counts.rows[window_index, 0]) for key, window_index in window_index_by_key.items()}
    bin_spec_by_name = {bin_spec.name: bin_spec for bin_spec in bin_specs}
    profiles = compute_value_profiles(source, row_counts, bin_spec_by_name, privacy)
    for (span, name), profile in profiles.items():
        window_index = window_index_by_key[span, name]
        counts.details[window_index].value_profiles[name] = profile


def run_detection_stages(
    detector: DriftDetector,
    counts: Counts,
    previous_counts: Counts,
    fetch_profiles: ProfileFetcher,
    previous_findings: Iterable[Finding] = (),
    acceptances: Iterable[Acceptance] = (),
    naive_times: bool = False,
) -> DetectionResult:
    """Profile, detect and diagnose consecutive windows. `DriftDetector.detect_signals` describes the parameters.

    `fetch_profiles` is called twice, before detection and before diagnosis, usually with no requests.
    """
    fetch_profiles(counts, detector.list_profile_requests(counts))
    pending = detector.detect_signals(counts, previous_counts, previous_findings, acceptances, naive_times)
    fetch_profiles(counts, pending.profile_requests)
    return detector.diagnose_signals(pending, counts)


def detect_skew(detector: DriftDetector, fetch_profiles: ProfileFetcher) -> list[Finding]:
    """Return the skewed features' findings in the last full calibration window."""
    counts = detector.select_skew_window()
    if counts is None:
        return []
    result = run_detection_stages(detector, counts, counts.select_windows([]), fetch_profiles)
    skewed_features = detector.skewed_features
    return [finding for finding in result.findings if finding.feature in skewed_features]


class StoreBackedDetector:
    """A detector for one baseline that reads earlier windows and acceptances from the store. It writes nothing."""

    def __init__(self, config: Config, stored_baseline: StoredBaseline, state: StoredState) -> None:
        self.config = config
        self.stored_baseline = stored_baseline
        self.state = state
        self._cached_counts: tuple[Counts, Counts] | None = None
        """The history and the windows of the last batch."""

    @cached_property
    def detector(self) -> DriftDetector:
        return create_drift_detector(self.config, self.stored_baseline)

    def evaluate_windows(self, counts: Counts, source: Source | None, naive_times: bool = False) -> DetectionResult:
        """Evaluate consecutive windows, whose history is the consecutive stored windows that end where they start.

        If `source` is None, only the value profiles that `counts` already has are used.
        """
        preceding_windows = self._list_preceding_windows(counts.windows[0])
        history_windows = self.detector.select_history_windows(counts.windows, preceding_windows)
        previous_findings: list[Finding] = []
        for window, window_result in self.state.scored_windows.read_detection_results(history_windows).items():
            findings = window_result.findings
            if not self._has_same_baseline(window):
                findings = [finding for finding in findings if finding.kind in _ROW_COUNT_KINDS]
            previous_findings += findings
        previous_counts = self._load_counts(history_windows)
        inherited_counts = self._inherit_calibration(counts.windows, preceding_windows)
        all_previous_counts = inherited_counts.concat_windows(previous_counts) if inherited_counts else previous_counts
        acceptances: list[Acceptance] = []
        for incident_acceptances in self.state.acceptances.values():
            acceptances += incident_acceptances

        bin_specs = self.stored_baseline.baseline.bin_specs
        fetch_profiles = partial(fetch_value_profiles, source, bin_specs, self.state.reader.privacy)
        result = run_detection_stages(
            self.detector, counts, all_previous_counts, fetch_profiles, previous_findings, acceptances, naive_times
        )
        self._cached_counts = (previous_counts, counts)
        return result

    def _has_same_baseline(self, window: Window) -> bool:
        return self.state.scored_windows.entries[window].baseline_version == self.stored_baseline.version

    def _list_preceding_windows(self, window: Window) -> list[Window]:
        """Return the contiguous scored windows that end at `window.start`, ascending.

        Those of an earlier baseline supply their row counts, if they are later than this one's calibration windows.
        """
        calibration_windows = self.stored_baseline.baseline.calibration.windows
        calibration_end = calibration_windows[-1].end if calibration_windows else ALL_TIME[0]
        preceding_windows = []
        has_passed_baseline = False
        for candidate in reversed(self.state.scored_windows.list_preceding_windows(window)):
            if self._has_same_baseline(candidate):
                if has_passed_baseline:
                    break
            elif candidate.start < calibration_end:
                break
            else:
                has_passed_baseline = True
            preceding_windows.append(candidate)
        return preceding_windows[::-1]

    def _inherit_calibration(self, windows: Sequence[Window], preceding_windows: Sequence[Window]) -> Counts | None:
        """Return the row counts of the first baseline's calibration windows that are in the history of `windows`.

        Only a baseline without calibration windows inherits them, and only if they adjoin the scored windows.
        """
        baselines = self.state.baselines
        baseline = self.stored_baseline.baseline
        first_version = min(baselines.versions)
        first_window = (preceding_windows or windows)[0]
        history_start = windows[0].start - self.detector.history_weeks * WEEK
        is_first = first_version == self.stored_baseline.version
        if baseline.calibration.windows or is_first or first_window.start <= history_start:
            return None
        first_baseline = baselines[first_version].baseline
        earlier_windows = [window for window in first_baseline.calibration.windows if window < first_window]
        if not earlier_windows or earlier_windows[-1].end != first_window.start:
            return None

        history_windows = self.detector.select_history_windows(windows, [*earlier_windows, *preceding_windows])
        calibration = _filter_windows(first_baseline.calibration, sorted(set(history_windows) & set(earlier_windows)))
        counts = Counts.empty(calibration.windows, len(baseline.segments), baseline.bin_specs)
        counts.state[:] = FeatureState.UNMONITORED
        first_indices = {segment: index for index, segment in enumerate(first_baseline.segments)}
        for segment_index, segment in enumerate(baseline.segments):
            if segment in first_indices:
                counts.rows[:, segment_index] = calibration.rows[:, first_indices[segment]]
        return counts

    def _load_counts(self, windows: Sequence[Window]) -> Counts:
        """Take the counts from the last batch if it has all `windows`, as in a backfill, or else read the store."""
        if self._cached_counts is not None:
            cached_history, cached_batch = self._cached_counts
            from_history = _filter_windows(cached_history, windows)
            from_batch = _filter_windows(cached_batch, windows)
            if len(from_history.windows) + len(from_batch.windows) == len(windows):
                return from_history.concat_windows(from_batch)
        scored_windows = self.state.scored_windows
        baseline = self.stored_baseline.baseline
        inherited_count = sum(not self._has_same_baseline(window) for window in windows)
        counts = scored_windows.read_counts(windows[inherited_count:], baseline)
        if not inherited_count:
            return counts
        return scored_windows.read_row_counts(windows[:inherited_count], baseline).concat_windows(counts)


def _filter_windows(counts: Counts, windows: Sequence[Window]) -> Counts:
    selected_windows = set(windows)
    return counts.select_windows([index for index, window in enumerate(counts.windows) if window in selected_windows])
