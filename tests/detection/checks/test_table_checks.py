"""Alerts on the table itself: its rows, its columns and its segments."""

import numpy as np
import pytest

from drift_spark.config.model import AlertsConfig
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.counts import FeatureState, Segment
from drift_spark.core.findings import RESULT_STATUSES
from drift_spark.detection.detector import DriftDetector
from drift_spark.pipeline.drift.detection import run_detection_stages
from tests.detection.synthetic import (
    DAILY_CALENDAR,
    build_baseline,
    build_counts,
    build_windows,
    list_alert_keys,
    run_detection,
    run_detector,
)

WORKING_WEEK = [1000] * 5 + [0] * 2


def draw_windows(row_counts):
    rng = np.random.default_rng(0)
    return [{"x": rng.normal(size=row_count), "y": rng.normal(size=row_count)} for row_count in row_counts]


def detect_volume_alerts(reference_row_counts, live_row_counts, **options):
    """Return the (live window index, kind, severity) of each finding, for windows with these row counts."""
    reference_count = len(reference_row_counts)
    data = draw_windows([*reference_row_counts, *live_row_counts])
    result = run_detection(data[:reference_count], data[reference_count:], **options)
    calendar = options.get("calendar", DAILY_CALENDAR)
    starts = [window.start for window in build_windows(reference_count, len(live_row_counts), calendar)]
    findings = [finding for finding in result.findings if not finding.carried]
    return [(starts.index(finding.window_start), finding.kind, finding.severity) for finding in findings]


def test_a_gap_and_a_partial_load_are_critical_and_a_surge_is_a_warning():
    assert detect_volume_alerts([1000] * 10, [1000, 0, 5, 400, 900, 600, 1200, 2000]) == [
        (1, "gap", "critical"),
        (2, "volume", "critical"),
        (3, "volume", "critical"),
        (5, "volume", "warning"),
        (7, "volume", "warning"),
    ]


@pytest.mark.parametrize("weeks", [1, 2, 5])
def test_an_empty_weekend_is_no_gap_but_an_empty_monday_is(weeks):
    assert detect_volume_alerts(WORKING_WEEK * weeks, [*WORKING_WEEK * 2, 0]) == [(14, "gap", "critical")]


def test_outage_in_the_reference_does_not_mask_the_next():
    assert detect_volume_alerts([1000] * 14 + [0] + [1000] * 13, [0]) == [(0, "gap", "critical")]


def test_empty_nights_are_no_gap():
    hourly_row_counts = [0] * 6 + [400] * 18
    alerts = detect_volume_alerts(
        hourly_row_counts * 3, hourly_row_counts * 5 + [0] * 7, calendar=Calendar("1h", "UTC")
    )
    assert alerts == [(126, "gap", "critical")]


def test_a_source_with_a_few_rows_a_window_may_have_none():
    row_counts = np.random.default_rng(1).poisson(3, 90).tolist()
    assert 0 in row_counts[30:]
    assert {kind for _, kind, _ in detect_volume_alerts(row_counts[:30], row_counts[30:])} == {"low_sample"}


def test_preceding_windows_set_the_expected_volume_without_calibration():
    alerts = detect_volume_alerts([1000] * 7, [*WORKING_WEEK * 3, 100], timed=False)
    assert alerts == [(5, "gap", "warning"), (21, "volume", "critical")]


def test_a_long_outage_never_becomes_normal():
    assert len(detect_volume_alerts([1000], [1000] * 7 + [0] * 60, timed=False)) == 60


@pytest.fixture
def detector():
    return DriftDetector(build_baseline(draw_windows([1000] * 7), build_windows(0, 7)), AlertsConfig(), DAILY_CALENDAR)


def build_live_counts(detector, row_counts):
    return build_counts(
        detector.baseline.bin_specs,
        detector.baseline.segments,
        build_windows(7, len(row_counts)),
        draw_windows(row_counts),
    )


def test_missing_or_retyped_column_is_critical_and_other_columns_are_evaluated(detector):
    counts = build_live_counts(detector, [1000, 1000, 1000, 0])
    counts.state[:, 0] = (
        FeatureState.MISSING_COLUMN,
        FeatureState.TYPE_CHANGED,
        FeatureState.UNMONITORED,
        FeatureState.MISSING_COLUMN,
    )
    counts.cells[0][:] = 0
    counts.details[1].new_types["x"] = "text"
    result = run_detector(detector, counts, [])
    assert list_alert_keys(result) == [("x", "missing_column"), ("x", "type_changed"), (None, "gap")]
    assert {finding.severity for finding in result.findings} == {"critical"}
    assert "now holds text" in result.findings[1].message
    expected_statuses = {0: ["missing_column", "ok"], 1: ["type_changed", "ok"], 3: ["no_data", "no_data"]}
    for window_index, expected in expected_statuses.items():
        assert [RESULT_STATUSES[code] for code in result.status[window_index, 0]] == expected


def test_a_new_column_or_segment_alerts_once(detector):
    counts = build_live_counts(detector, [1000] * 33)
    segment = Segment("shop", "new")
    for details in counts.details[1:]:
        details.added_columns.append("z")
        details.new_segments.append((segment, 40))
    result = run_detector(detector, counts, [])
    assert list_alert_keys(result) == [(None, "column_added"), (None, "new_segment")]
    assert result.findings[1].segment == segment
    later_result = run_detection_stages(detector, counts.select_windows([2]), counts.select_windows([0, 1]), print)
    assert later_result.findings == []


def test_a_reference_without_enough_rows_is_a_warning_of_its_own():
    result = run_detection(draw_windows([50]), draw_windows([50]), timed=False)
    assert RESULT_STATUSES[result.status[0, 0, 0]] == "low_sample"
    assert list_alert_keys(result) == [(None, "low_sample")]
    assert "the reference has only 50 rows" in result.findings[0].message
