"""The staleness rule, and the fingerprints that each step passes to it. Needs no Spark."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from drift_spark.config.model import ModelConfig
from drift_spark.core.calendar.windows import DAY
from drift_spark.pipeline import joint_drift
from drift_spark.pipeline.drift.fingerprints import find_windows_to_reevaluate
from drift_spark.pipeline.performance.measurement_tracker import MeasurementTracker
from drift_spark.pipeline.planning.restatement import ScoreRequest
from drift_spark.pipeline.planning.staleness import Fingerprints, WindowAction, choose_window_action
from drift_spark.store.commits import CommitId
from drift_spark.store.tables.scored_windows import ScoredWindow
from tests.pipeline.planning.test_planner import CONFIG, DAYS

SKIP = WindowAction.SKIP
REEVALUATE = WindowAction.REEVALUATE
SCAN = WindowAction.SCAN
MODEL = ModelConfig(task="binary", score="p", label="y")
ENTRY = ScoredWindow(DAYS[1], 1, 3, 2, 1000, None, "settings", ())
"""A window at revision 3, whose counts last changed at revision 2."""


def build_scored_windows(commit_numbers, baseline_versions):
    entries = {}
    for window, commit_number, version in zip(DAYS, commit_numbers, baseline_versions, strict=False):
        entries[window] = replace(ENTRY, window=window, commit_number=commit_number, baseline_version=version)
    return SimpleNamespace(entries=entries, last_commit=CommitId(max(commit_numbers), "run"))


def build_tracker(stored_changes, request=None, days_since_measurement=0):
    """Return a tracker whose store has a mature measurement of ENTRY, with `stored_changes` applied to it."""
    measured_windows = SimpleNamespace(entries={})
    measured_at = DAYS[20].start
    first_tracker = MeasurementTracker(MODEL, ScoreRequest(), measured_windows, measured_at, measured_at)
    whole_table = SimpleNamespace(n_rows=1000, n_matched=1000)
    measurement = first_tracker.build_measured_window(ENTRY, "evaluation", [], whole_table)
    measured_windows.entries[ENTRY.window.start] = replace(measurement, **stored_changes)
    now = measured_at + days_since_measurement * DAY
    return MeasurementTracker(MODEL, request or ScoreRequest(), measured_windows, now, now)


@pytest.mark.parametrize(
    ("stored", "current", "expected", "expected_without_statistics"),
    [
        (Fingerprints("rows", "settings"), Fingerprints("rows", "settings"), SKIP, SKIP),
        (Fingerprints("rows", "old"), Fingerprints("rows", "settings"), REEVALUATE, SCAN),
        (Fingerprints("old", "settings"), Fingerprints("rows", "settings"), SCAN, SCAN),
        (Fingerprints("old", "old"), Fingerprints("rows", "settings"), SCAN, SCAN),
        (None, Fingerprints("rows", "settings"), SCAN, SCAN),
        (Fingerprints(None, "settings"), Fingerprints("rows", "settings"), SCAN, SCAN),
        (Fingerprints(None, "settings"), Fingerprints(None, "settings"), SCAN, SCAN),
    ],
)
def test_changed_inputs_need_a_scan_and_changed_settings_do_not(stored, current, expected, expected_without_statistics):
    assert choose_window_action(stored, current) == expected
    assert choose_window_action(stored, current, can_reevaluate=False) == expected_without_statistics


@pytest.mark.parametrize(
    ("commit_numbers", "baseline_versions", "processed_commit", "expected_indices"),
    [
        ([1, 1, 2, 3], [1, 1, 1, 1], 0, []),
        ([1, 4, 2, 3], [1, 1, 1, 1], 3, [2, 3]),
        ([1, 4, 2, 3], [1, 1, 1, 1], 4, []),
        ([1, 4, 2, 3], [1, 1, 1, 1], None, []),
        ([1, 4, 2, 3], [1, 1, 1, 2], 3, [2]),
        ([4, 1, 5, 4], [1, 1, 1, 1], 3, [1, 3]),
    ],
)
def test_drift_reevaluates_the_windows_after_a_rewritten_one(
    commit_numbers, baseline_versions, processed_commit, expected_indices
):
    scored_windows = build_scored_windows(commit_numbers, baseline_versions)
    windows = find_windows_to_reevaluate(scored_windows, processed_commit=processed_commit)
    assert windows == [DAYS[index] for index in expected_indices]


def test_drift_applies_new_alert_settings_to_the_given_baseline_only():
    scored_windows = build_scored_windows([1, 2, 3], [1, 2, 2])
    assert find_windows_to_reevaluate(scored_windows, settings_hashes={2: "settings"}) == []
    assert find_windows_to_reevaluate(scored_windows, settings_hashes={2: "new"}) == [DAYS[1], DAYS[2]]


@pytest.mark.parametrize(
    ("stored_changes", "expected"),
    [
        ({}, SKIP),
        ({"judging_hash": "old"}, REEVALUATE),
        ({"results_revision": 2}, REEVALUATE),
        ({"results_revision": 1}, SCAN),
        ({"results_revision": 4}, SCAN),
        ({"mature": False}, SCAN),
        ({"judging_hash": "old", "measuring_hash": "old"}, SCAN),
        # A window that was migrated from format 1 has a `measuring_hash` that matches no settings.
        ({"measuring_hash": "unknown"}, SKIP),
        ({"judging_hash": "old", "measuring_hash": "unknown"}, SCAN),
    ],
)
def test_performance_joins_labels_only_if_the_stored_metrics_are_unusable(stored_changes, expected):
    assert build_tracker(stored_changes).choose_action(ENTRY, "evaluation", labels_changed=False) == expected


def test_performance_joins_changed_labels_within_the_horizon_or_on_request():
    assert build_tracker({}).choose_action(ENTRY, "evaluation", labels_changed=True) == SCAN
    expired_tracker = build_tracker({}, days_since_measurement=1000)
    assert expired_tracker.choose_action(ENTRY, "evaluation", labels_changed=True) == SKIP
    requested_tracker = build_tracker({}, ScoreRequest(start=ENTRY.window.start), days_since_measurement=1000)
    assert requested_tracker.choose_action(ENTRY, "evaluation", labels_changed=False) == SCAN


@pytest.mark.parametrize(
    ("stored_revision", "stored_status", "row_count", "expected"),
    [
        (3, "ok", 1000, SKIP),
        (2, "ok", 1000, REEVALUATE),
        (1, "ok", 1000, SCAN),
        (4, "ok", 1000, SCAN),
        (3, "low_sample", 1000, SKIP),
        (2, "low_sample", 10, REEVALUATE),
        (2, "low_sample", 1000, SCAN),
    ],
)
def test_joint_drift_samples_again_only_if_the_stored_statistics_are_unusable(
    stored_revision, stored_status, row_count, expected
):
    stored_rows = {"mmd": {"revision": stored_revision, "status": stored_status}}
    assert joint_drift._choose_action(CONFIG, replace(ENTRY, n_rows=row_count), stored_rows) == expected
