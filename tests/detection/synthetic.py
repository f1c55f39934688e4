"""Run detection on synthetic windows, through the pipeline's stages in tests/memory/stages.py."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from drift_spark.config.model import AlertsConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import FeatureRole
from drift_spark.core.calendar.windows import Calendar, Window
from drift_spark.core.counts import Counts
from drift_spark.core.findings import Acceptance, DetectionResult, Finding
from drift_spark.detection.detector import DriftDetector
from drift_spark.incidents.model import Incident
from drift_spark.pipeline.drift.detection import run_detection_stages
from tests.memory.stages import DAILY_CALENDAR, build_baseline, build_counts, create_profile_fetcher, derive_incidents
from tests.memory.windowed_rows import ColumnArray, ColumnsByName

FIRST_MONDAY_EPOCH = 1_704_067_200  # 2024-01-01


def build_windows(first_index: int, window_count: int, calendar: Calendar = DAILY_CALENDAR) -> list[Window]:
    """Return `window_count` windows, starting `first_index` windows after 2024-01-01."""
    start = FIRST_MONDAY_EPOCH + first_index * calendar.width
    return calendar.get_overlapping_windows(start, start + window_count * calendar.width)


def run_detector(
    detector: DriftDetector,
    counts: Counts,
    data: Sequence[ColumnsByName],
    accepted: Sequence[Acceptance] = (),
    naive_times: bool = False,
) -> DetectionResult:
    """Evaluate windows that have no scored windows before them. Value profiles are computed from `data`."""
    fetch_profiles = create_profile_fetcher(detector.baseline.bin_specs, counts.windows, data)
    no_windows = counts.select_windows([])
    return run_detection_stages(
        detector, counts, no_windows, fetch_profiles, acceptances=accepted, naive_times=naive_times
    )


def run_detection(
    reference: Sequence[ColumnsByName],
    live: Sequence[ColumnsByName],
    *,
    timed: bool = True,
    calendar: Calendar = DAILY_CALENDAR,
    segment_by: str | None = None,
    roles: Mapping[str, FeatureRole] | None = None,
    **settings: Any,
) -> DetectionResult:
    """Build a baseline from the `reference` windows, which start on a Monday, and evaluate the `live` ones after them.

    If `timed` is False, the baseline has no calibration windows. `settings` are those of `AlertsConfig`.
    """
    windows = build_windows(0, len(reference) + len(live), calendar)
    reference_windows = windows[: len(reference)] if timed else None
    baseline = build_baseline(reference, reference_windows, segment_by, roles, calendar)
    counts = build_counts(baseline.bin_specs, baseline.segments, windows[len(reference) :], live)
    return run_detector(DriftDetector(baseline, AlertsConfig(**settings), calendar), counts, live)


def list_alert_keys(result: DetectionResult) -> list[tuple[str | None, str]]:
    """Return the feature and kind of each finding."""
    return [(finding.feature, finding.kind) for finding in result.findings]


def sample_categories(rng: np.random.Generator, row_count: int, /, **weights: float) -> ColumnArray:
    """Draw `row_count` values. Each keyword is a category, and its value is the relative frequency."""
    categories = np.array(list(weights), dtype=object)
    frequencies = np.array(list(weights.values()))
    return rng.choice(categories, row_count, p=frequencies / frequencies.sum())


@dataclass
class MonitorSimulation:
    """A backfill of `days`, from Monday 2024-01-01. The first `reference_days` are the reference.

    Construction runs detection and sets `counts` and `detection_result`. A `segment_by` column named
    "version" is the model's version column.
    """

    days: Sequence[ColumnsByName]
    reference_days: int = 28
    segment_by: str | None = None
    roles: Mapping[str, FeatureRole] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    importance: Mapping[str, float] | None = None
    accepted: Sequence[Acceptance] = ()
    baseline: Baseline | None = None
    calendar: Calendar = DAILY_CALENDAR

    def __post_init__(self) -> None:
        self.windows = build_windows(0, len(self.days), self.calendar)
        if self.baseline is None:
            reference = slice(self.reference_days)
            self.baseline = build_baseline(
                self.days[reference], self.windows[reference], self.segment_by, self.roles, self.calendar
            )
        version_column = "version" if self.segment_by == "version" else None
        settings = AlertsConfig(**self.settings)
        self.detector = DriftDetector(self.baseline, settings, self.calendar, self.importance, version_column)
        self.counts = self._count_live_windows()
        live_days = self.days[self.reference_days :]
        self.detection_result = run_detector(self.detector, self.counts, live_days, self.accepted)

    @cached_property
    def incidents(self) -> list[Incident]:
        return derive_incidents(self.detector, self.counts, self.detection_result)

    def to_day_index(self, instant: int | None) -> int | None:
        if instant is None:
            return None
        return (instant - FIRST_MONDAY_EPOCH) // self.calendar.width

    @property
    def incident_summaries(self) -> list[tuple[str, str, int | None, int | None]]:
        """Each incident's type and severity, and the indices of the days on which it began and ended."""
        return [
            (incident.type, incident.severity, self.to_day_index(incident.since), self.to_day_index(incident.ended_at))
            for incident in self.incidents
        ]

    @property
    def break_summaries(self) -> list[tuple[str, int | None, int | None]]:
        """As `incident_summaries`, for incidents of type `break` and without the type."""
        return [summary[1:] for summary in self.incident_summaries if summary[0] == "break"]

    def evaluate_incrementally(self) -> Iterator[DetectionResult]:
        """Evaluate one window at a time, with only the history that a daily run would load."""
        counts = self._count_live_windows()
        fetch_profiles = create_profile_fetcher(self.detector.baseline.bin_specs, self.windows, self.days)
        index_by_window = {window: index for index, window in enumerate(counts.windows)}
        previous_findings: list[Finding] = []
        for window_index, window in enumerate(counts.windows):
            history_windows = self.detector.select_history_windows([window], counts.windows[:window_index])
            previous_counts = counts.select_windows([index_by_window[earlier] for earlier in history_windows])
            window_counts = counts.select_windows([window_index])
            result = run_detection_stages(
                self.detector, window_counts, previous_counts, fetch_profiles, previous_findings, self.accepted
            )
            previous_findings += result.findings
            yield result

    def _count_live_windows(self) -> Counts:
        baseline = self.detector.baseline
        live = slice(self.reference_days, None)
        return build_counts(baseline.bin_specs, baseline.segments, self.windows[live], self.days[live])
