"""The pipeline's stages, called one at a time on the in-memory scanner and store.

Tests use them to inspect or change what passes between two stages. Each function only supplies a stage's arguments.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace

import numpy as np

from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BinSpec, FeatureRole
from drift_spark.core.calendar.windows import Calendar, Span, Window
from drift_spark.core.counts import Counts, Segment
from drift_spark.core.findings import DetectionResult
from drift_spark.core.privacy.digests import KEY_PREFIX, PrivacyPolicy
from drift_spark.detection.detector import DriftDetector
from drift_spark.incidents.model import Alert, Incident, group_into_incidents
from drift_spark.pipeline.alerts import update_alerts
from drift_spark.pipeline.baseline.builder import BaselineBuilder
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import InputFrames
from drift_spark.pipeline.context.stored_state import read_stored_state
from drift_spark.pipeline.drift.detection import ProfileFetcher, fetch_value_profiles
from drift_spark.pipeline.drift.window_counts import count_source_rows
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.store.arrow_conversion import arrow_to_records
from drift_spark.store.schema import ALERTS
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from drift_spark.store.tables.baselines import BaselineOrigin, StoredBaseline
from drift_spark.store.tables.result_rows import build_result_rows
from drift_spark.store.tables.scored_windows import ScoredWindow
from drift_spark.store.tables.window_columns import WindowDetectionResult
from tests.memory.monitor import MemoryPlatform
from tests.memory.windowed_rows import ColumnsByName, concat_columns, count_rows, write_windows

DAILY_CALENDAR = Calendar("1d", "UTC")
_PRIVACY = PrivacyPolicy(key=KEY_PREFIX + "0" * 32)
_NOW = 4_000_000_000.0
"""An instant after every test's windows."""


@dataclass(frozen=True)
class _BuilderWithRoles(BaselineBuilder):
    """A builder that takes the roles as given, including combinations that no `model` section can express."""

    roles: Mapping[str, FeatureRole]

    def _fit_bin_specs(self, reference, names, selection):
        roles = {name: self.roles.get(name, "feature") for name in names}
        return reference.fit_bin_specs(roles, [], self.config.binning)


def build_baseline(
    data: Sequence[ColumnsByName],
    windows: Sequence[Window] | None,
    segment_by: str | None = None,
    roles: Mapping[str, FeatureRole] | None = None,
    calendar: Calendar = DAILY_CALENDAR,
) -> Baseline:
    """Build the baseline of these windows' rows. Without `windows`, build that of a training set without timestamps."""
    platform = MemoryPlatform()
    non_empty_data = [columns for columns in data if count_rows(columns)]
    if windows:
        write_windows(platform, windows, data, "reference")
    else:
        platform.write_file("training", concat_columns(non_empty_data), "reference")
    features = [name for name in non_empty_data[0] if name != segment_by]
    monitor = _create_monitor(platform, calendar, features=features, segments=[segment_by] if segment_by else [])
    reader = SimpleNamespace(privacy=_PRIVACY)
    builder = _BuilderWithRoles(monitor.config, _open_sources(monitor), reader, _NOW, RunLog("test"), roles or {})
    baseline = builder.build_baseline(1, None).baseline
    if not windows:
        return replace(baseline, calibrated_on_reference=False)
    if list(baseline.calibration.windows) == list(windows):
        return baseline
    # The builder omits empty windows at either end of the reference, but a test specifies the calibration windows.
    return replace(baseline, calibration=build_counts(baseline.bin_specs, baseline.segments, windows, data))


def build_counts(
    bin_specs: Sequence[BinSpec], segments: Sequence[Segment], windows: Sequence[Window], data: Sequence[ColumnsByName]
) -> Counts:
    """Count the rows of consecutive `windows`. A feature that a non-empty window lacks is a missing column."""
    no_counts = Counts.empty([], len(segments), bin_specs)
    stored_baseline = _wrap_baseline(Baseline(bin_specs, segments, [], no_counts, False))
    config, source = _open_source(windows, data, segments=_list_segment_columns(segments))
    groups_by_window = {window: [] for window in windows}
    for window, columns in zip(windows, data, strict=True):
        if count_rows(columns):
            names = [*columns, "ts"]
            groups_by_window[window] = [group for group in source.schema_groups if group.frame.schema.names == names]
    topics = TopicAssigner(stored_baseline.metadata.descriptors)
    return count_source_rows(config, source, groups_by_window, stored_baseline, topics, _PRIVACY, RunLog("test"))


def create_profile_fetcher(
    bin_specs: Sequence[BinSpec], windows: Sequence[Window], data: Sequence[ColumnsByName]
) -> ProfileFetcher:
    """Create a fetcher that scans the first `windows`, one for each item of `data`. Without rows it adds nothing."""
    window_count = min(len(windows), len(data))
    open_source = cache(partial(_open_source, windows[:window_count], data[:window_count]))

    def fetch_profiles(counts, requests):
        if requests:
            _, source = open_source()
            fetch_value_profiles(source, bin_specs, _PRIVACY, counts, requests)

    return fetch_profiles


class IncidentHistory:
    """A store to which detection results are committed, and from which the pipeline derives alerts."""

    def __init__(self, detector: DriftDetector) -> None:
        self._segment_columns = _list_segment_columns(detector.baseline.segments)
        monitor = _create_monitor(MemoryPlatform(), detector.calendar, segments=self._segment_columns)
        self._config = monitor.config
        store = monitor._open_store()
        store.create_tables()
        self._state = read_stored_state(store, self._config)
        self.add_baseline(detector.baseline)

    def add_baseline(self, baseline: Baseline, reference_span: Span | None = None) -> None:
        """Commit the next baseline version, to which later results belong."""
        version = len(self._state.baselines.versions) + 1
        self._state.baselines.add_baseline(_wrap_baseline(baseline, version, reference_span))

    def add_results(self, counts: Counts, result: DetectionResult) -> None:
        """Commit the windows of `counts` to `results`."""
        newest = self._state.baselines.newest
        entries = []
        window_results = []
        for window_index, window in enumerate(counts.windows):
            row_count = int(counts.rows[window_index, 0])
            entries.append(ScoredWindow(window, newest.version, 1, 1, row_count, None, "", self._segment_columns))
            segments = [newest.baseline.segments[index] for index in np.flatnonzero(result.is_evaluated[window_index])]
            findings = [finding for finding in result.findings if finding.window_start == window.start]
            window_results.append(WindowDetectionResult(segments, findings))
        all_segments = np.ones(counts.rows.shape, bool)
        rows = build_result_rows(newest.baseline, counts, result, all_segments, self._config.alerts.epsilon)
        self._state.scored_windows.write_windows(entries, window_results, counts.details, rows, _NOW)

    def update_incidents(self) -> list[Incident]:
        """Run the alerts step, and return the stored incidents, oldest first."""
        update_alerts(self._config, self._state, None, _NOW)
        return read_incidents(self._state.reader)


def derive_incidents(detector: DriftDetector, counts: Counts, result: DetectionResult) -> list[Incident]:
    """Return the incidents of `result`, oldest first."""
    history = IncidentHistory(detector)
    history.add_results(counts, result)
    return history.update_incidents()


def read_incidents(reader) -> list[Incident]:
    """Read the incidents that have active alerts, oldest first."""
    alerts = arrow_to_records(reader.read_table(ALERTS), Alert)
    return sorted(group_into_incidents(alerts), key=lambda incident: incident.since)


def _create_monitor(platform, calendar=DAILY_CALENDAR, **settings):
    reference = {"source": {"path": platform.get_path("reference")}}
    return platform.create_monitor(reference=reference, window=calendar.window, timezone=calendar.zone, **settings)


def _open_sources(monitor):
    return monitor._open_sources(monitor.config, InputFrames(), RunLog("test"))


def _open_source(windows, data, **settings):
    """Return a config, and its source of `data`, which is None if there are no rows."""
    platform = MemoryPlatform()
    write_windows(platform, windows, data)
    monitor = _create_monitor(platform, **settings)
    return monitor.config, _open_sources(monitor).open_live_if_exists()


def _list_segment_columns(segments):
    return list(dict.fromkeys(segment.key for segment in segments if segment.key))


def _wrap_baseline(baseline, version=1, reference_span=None):
    """Return `baseline` with the metadata that the stages read."""
    type_categories = {spec.name: "number" if spec.kind == "numeric" else "text" for spec in baseline.bin_specs}
    metadata = BaselineMetadata(
        comparable={},
        fit_settings={},
        default_features=list(type_categories),
        families=type_categories,
        segments=baseline.segments,
        source_columns=None,
        date_partition=None,
        reference_span=reference_span,
        scoring_start=None,
        calibration_windows=baseline.calibration.windows,
        calibrated_on_reference=baseline.calibrated_on_reference,
    )
    return StoredBaseline(version, metadata, BaselineOrigin("memory", None, None, "test", _NOW), baseline)
