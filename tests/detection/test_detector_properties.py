"""Invariants of the detector that hold for arbitrary data."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drift_spark.config.model import AlertsConfig
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.findings import RESULT_STATUSES
from drift_spark.detection.detector import DriftDetector
from tests.detection.synthetic import build_baseline, build_counts, build_windows, run_detector

NUMERIC_GENERATORS = [
    lambda rng, size: rng.normal(size=size),
    lambda rng, size: rng.lognormal(20, 3, size),
    lambda rng, size: rng.integers(-20, 20, size) * rng.choice([1, 1.609, 1e-9]) + rng.choice([0, 0.5]),
    lambda rng, size: np.where(rng.random(size) < 0.97, 0, rng.exponential(size=size)),
    lambda rng, size: rng.choice([np.inf, -np.inf, np.nan, 1.0], size),
    lambda rng, size: np.full(size, rng.choice([np.nan, np.inf, 0, 7])),
]
TEXT_GENERATORS = [
    lambda rng, size: rng.choice(np.array(["a", "b", "", None]), size),
    lambda rng, size: rng.integers(0, rng.choice([1, 30, 5000]), size).astype(str).astype(object),
    lambda rng, size: np.full(size, None),
]


@pytest.mark.filterwarnings("error")
@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    reference_count=st.integers(1, 16),
    has_reference_times=st.booleans(),
    role=st.sampled_from(["feature", "score", "prediction"]),
    window_size=st.sampled_from(["15m", "6h", "1d", "1w"]),
    min_rows=st.sampled_from([1, 300]),
    false_incidents=st.sampled_from([0.001, 1, 100]),
)
def test_every_drift_has_a_finding_with_finite_numbers(
    seed, reference_count, has_reference_times, role, window_size, min_rows, false_incidents
):
    rng = np.random.default_rng(seed)
    calendar = Calendar(window_size, "UTC")
    default_generators = {"x": rng.choice(NUMERIC_GENERATORS), "c": rng.choice(TEXT_GENERATORS)}

    def draw_window(row_count, anomaly_probability):
        columns = {}
        for name, generators in (("x", NUMERIC_GENERATORS), ("c", TEXT_GENERATORS)):
            is_anomalous = rng.random() < anomaly_probability
            generate_values = rng.choice(generators) if is_anomalous else default_generators[name]
            columns[name] = generate_values(rng, row_count)
        columns["shop"] = rng.choice(["a", "b", "c"], row_count, p=[0.6, 0.39, 0.01])
        return columns

    row_counts = [900, *rng.choice([0, 1, 20, 900, 900, 900], reference_count + 11)]
    reference = [draw_window(row_count, 0.1) for row_count in row_counts[:reference_count]]
    live = [draw_window(row_count, 0.5) for row_count in row_counts[reference_count:]]
    windows = build_windows(0, len(row_counts), calendar)
    reference_windows = windows[:reference_count] if has_reference_times else None
    live_windows = windows[reference_count:]
    baseline = build_baseline(reference, reference_windows, "shop", {"x": role, "c": role}, calendar)
    alerts_config = AlertsConfig(min_rows=min_rows, false_incidents_per_month=false_incidents)
    detector = DriftDetector(baseline, alerts_config, calendar)
    result = run_detector(detector, build_counts(baseline.bin_specs, baseline.segments, live_windows, live), live)

    is_drifted = (result.status == RESULT_STATUSES.index("drift")).any(axis=1)
    drifted_features = {
        (live_windows[window_index].start, baseline.bin_specs[feature_index].name)
        for window_index, feature_index in np.argwhere(is_drifted)
    }
    feature_findings = [finding for finding in result.findings if finding.feature and not finding.carried]
    assert drifted_features == {(finding.window_start, finding.feature) for finding in feature_findings}
    assert np.isfinite(result.threshold[result.status == RESULT_STATUSES.index("ok")]).all()
    assert all(0.1 <= limit.threshold < np.inf for limit in detector.compute_detection_limits())
    assert not any(re.search(r"\b(nan|inf)\b|\de\+0\d%", finding.message) for finding in result.findings)
