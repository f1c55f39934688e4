"""The detector's stages, and the records that pass between them."""

import copy
from dataclasses import replace

import numpy as np

from drift_spark.config.model import AlertsConfig
from drift_spark.core.counts import Segment
from drift_spark.core.findings import Finding
from drift_spark.detection.detector import DriftDetector
from drift_spark.detection.signals import BreakState
from tests.detection.synthetic import (
    DAILY_CALENDAR,
    build_baseline,
    build_counts,
    build_windows,
    create_profile_fetcher,
    sample_categories,
)


def test_stages_return_profile_requests_and_leave_the_counts_unchanged():
    rng = np.random.default_rng(0)
    days = [{"x": rng.normal(size=2000), "plan": sample_categories(rng, 2000, basic=2, pro=1)} for _ in range(15)]
    days[-1]["x"][:200] = -999
    days[-1]["plan"][:400] = "trial"
    baseline = build_baseline(days[:14], build_windows(0, 14))
    counts = build_counts(baseline.bin_specs, baseline.segments, build_windows(14, 1), days[14:])
    detector = DriftDetector(baseline, AlertsConfig(), DAILY_CALENDAR)
    fetch_profiles = create_profile_fetcher(baseline.bin_specs, counts.windows, days[14:])

    detection_requests = detector.list_profile_requests(counts)
    assert detection_requests == [(0, 0)]
    fetch_profiles(counts, detection_requests)
    expected_details = copy.deepcopy(counts.details)
    pending = detector.detect_signals(counts, counts.select_windows([]))
    assert pending.profile_requests == [(0, 0), (0, 1)]

    profiled_counts = copy.deepcopy(counts)
    fetch_profiles(profiled_counts, pending.profile_requests)
    _, unprofiled_finding = detector.diagnose_signals(pending, counts).findings
    _, profiled_finding = detector.diagnose_signals(pending, profiled_counts).findings
    assert "trial" not in unprofiled_finding.message
    assert "trial" in profiled_finding.message
    assert counts.details == expected_details


def test_break_state_preserves_every_field_of_a_stored_finding():
    finding = Finding(
        window_start=200,
        segment=Segment("shop", "north"),
        feature="x",
        kind="missing_values",
        severity="critical",
        message="message",
        reference="recent",
        observed=0.5,
        expected=0.1,
        first_cell=3,
        last_cell=4,
        cause="key",
        check="missing",
        since=100,
        rising=True,
        level=0.3,
        tolerance=0.05,
        carried=False,
        normal_rows=7,
    )
    state = BreakState.from_finding(finding)
    assert state.identity == finding.identity
    assert state.to_finding(finding.kind, state.severity, finding.message) == finding
    carried_finding = state.carry_to_window(300).to_finding(finding.kind, state.severity, finding.message)
    assert carried_finding == replace(finding, window_start=300, carried=True)
