"""Irregular distributions, evaluated with a calibrated baseline and with an uncalibrated one."""

import numpy as np
import pytest

from drift_spark.core.findings import RESULT_STATUSES
from tests.detection.synthetic import list_alert_keys, run_detection, sample_categories

ROW_COUNT = 2000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[True, False], ids=["calibrated", "uncalibrated"])
def detect_drift(request):
    """Return a function that evaluates windows of the feature `x` against ten windows from `draw_reference`."""

    def run_on_windows(draw_reference, *windows, **options):
        reference = [{"x": draw_reference()} for _ in range(10)]
        return run_detection(reference, [{"x": values} for values in windows], timed=request.param, **options)

    return run_on_windows


def list_statuses(result):
    return [RESULT_STATUSES[code] for code in result.status.ravel()]


@pytest.mark.parametrize(("dominant_value", "other_values"), [(0, [1]), (1, [0]), (1, [0, 2])])
def test_decrease_of_a_dominant_value_alerts(detect_drift, rng, dominant_value, other_values):
    def draw_values(proportion):
        return np.where(rng.random(ROW_COUNT) < proportion, dominant_value, rng.choice(other_values, ROW_COUNT)).astype(
            float
        )

    result = detect_drift(lambda: draw_values(0.95), draw_values(0.95), draw_values(0.5))
    assert list_statuses(result) == ["ok", "drift"]
    assert list_alert_keys(result) == [("x", "shift")]


def test_a_constant_alerts_when_it_moves_either_way(detect_drift):
    result = detect_drift(lambda: np.full(ROW_COUNT, 7.0), *(np.full(ROW_COUNT, value) for value in (7.0, 8.0, 6.0)))
    assert list_statuses(result) == ["ok", "drift", "drift"]
    assert [finding.message.split("is now ")[1] for finding in result.findings] == [
        "8 in 100% of values.",
        "6 in 100% of values.",
    ]


def test_rounding_through_float32_is_no_drift(detect_drift, rng):
    def draw_values():
        return rng.choice([0.1, 0.2, 0.3], ROW_COUNT)

    assert list_alert_keys(detect_drift(draw_values, draw_values().astype(np.float32).astype(float))) == []


def test_values_outside_the_range_are_named(detect_drift, rng):
    def draw_values():
        return rng.integers(1, 101, ROW_COUNT).astype(float)

    (finding,) = detect_drift(draw_values, np.where(np.arange(ROW_COUNT) % 2, draw_values(), 1000)).findings
    assert finding.kind == "out_of_range"
    assert "50% of values are 1,000, above the reference's range of 1 to 100" in finding.message


def test_single_outlier_neither_masks_nor_causes_a_shift(detect_drift, rng):
    windows = [np.append(rng.normal(mean, 1, ROW_COUNT - 1), 9999) for mean in (0, 1)]
    result = detect_drift(lambda: rng.normal(size=ROW_COUNT), *windows)
    assert list_statuses(result) == ["ok", "drift"]
    assert list_alert_keys(result) == [("x", "shift")]


def test_an_emptied_bin_alerts(detect_drift, rng):
    assert list_alert_keys(detect_drift(lambda: rng.uniform(0, 10, ROW_COUNT), rng.uniform(0, 9, ROW_COUNT))) == [
        ("x", "shift")
    ]


def test_a_very_rare_category_may_be_absent(detect_drift):
    values = np.array(["a", "b"] * 100_000 + ["rare"], dtype=object)
    assert list_alert_keys(detect_drift(lambda: values, values[:-1])) == []


def test_rising_nulls_are_critical(detect_drift, rng):
    window = np.array(["a"] * 50 + ["b"] * 50 + [None] * 1900)
    (finding,) = detect_drift(lambda: sample_categories(rng, ROW_COUNT, a=1, b=1), window).findings
    assert (finding.kind, finding.severity) == ("missing_values", "critical")
    assert "missing in 95% of rows, against 0%" in finding.message


def test_a_column_of_nan_is_critical(detect_drift, rng):
    (finding,) = detect_drift(lambda: rng.normal(size=ROW_COUNT), np.full(ROW_COUNT, np.nan)).findings
    assert (finding.kind, finding.severity) == ("missing_values", "critical")


@pytest.mark.parametrize(("null_value", "non_null_value"), [(np.nan, 1.0), (None, "a")])
def test_a_column_that_was_all_null_alerts_only_once_it_fills(detect_drift, null_value, non_null_value):
    nulls = np.full(ROW_COUNT, null_value)
    result = detect_drift(lambda: nulls, nulls, np.full(ROW_COUNT, non_null_value, dtype=nulls.dtype))
    assert list_statuses(result) == ["ok", "drift"]
    assert list_alert_keys(result) == [("x", "missing_values")]


def test_a_new_category_is_named(detect_drift, rng):
    (finding,) = detect_drift(
        lambda: sample_categories(rng, ROW_COUNT, a=1, b=1), sample_categories(rng, ROW_COUNT, a=45, b=45, c=10)
    ).findings
    assert finding.kind == "new_category"
    assert "'c'" in finding.message


@pytest.mark.parametrize("skew", [0, 1])
@pytest.mark.parametrize("row_count", [400, 5000])
def test_long_tail_alerts_only_when_one_value_dominates_it(detect_drift, rng, skew, row_count):
    weights = {f"P{rank}": rank**-skew for rank in np.arange(1.0, 5001)}
    windows = [sample_categories(rng, row_count, **weights) for _ in range(16)]
    windows[-1][: row_count // 5] = "UNKNOWN"
    result = detect_drift(lambda: sample_categories(rng, row_count, **weights), *windows)
    assert list_statuses(result) == ["ok"] * 15 + ["drift"]
    assert "'UNKNOWN'" in result.findings[0].message


@pytest.mark.parametrize(("removed_code", "target_code"), [("11", "12"), ("29", "30")])
def test_one_code_merged_into_another_alerts(detect_drift, rng, removed_code, target_code):
    def draw_values():
        return sample_categories(rng, ROW_COUNT, **{str(code): 100 - code for code in range(1, 31)})

    window = draw_values()
    (finding,) = detect_drift(draw_values, np.where(window == removed_code, target_code, window)).findings
    assert finding.kind == "vanished_category"
    assert f"'{removed_code}'" in finding.message


def test_a_significant_but_negligible_change_never_alerts(detect_drift):
    def draw_values(proportion):
        return (np.arange(200_000) < 200_000 * proportion).astype(float)

    assert list_alert_keys(detect_drift(lambda: draw_values(0.5), *[draw_values(0.505)] * 10)) == []


def test_small_windows_are_low_sample_unless_they_have_a_severe_fault(detect_drift, rng):
    windows = [rng.normal(mean, 1, row_count) for row_count, mean in [(10, 0), (50, 0), (200, 0), (200, 0.3)]]
    result = detect_drift(lambda: rng.normal(size=200), *windows)
    assert list_statuses(result) == ["low_sample"] * 4
    assert np.isnan(result.threshold).all()
    assert all(finding.feature is None for finding in result.findings)
    assert list_statuses(detect_drift(lambda: rng.normal(size=200), np.full(200, np.nan))) == ["drift"]


@pytest.mark.parametrize("role", ["prediction", "feature"])
def test_a_rare_class_that_vanishes_alerts(detect_drift, rng, role):
    def draw_values(fraud):
        return sample_categories(rng, 100_000, fine=1 - fraud, fraud=fraud)

    (finding,) = detect_drift(lambda: draw_values(0.005), draw_values(0), roles={"x": role}).findings
    assert "'fraud' fell from 0.5" in finding.message


def test_a_rare_class_written_as_a_number_alerts_too(detect_drift, rng):
    def draw_values(proportion):
        return (rng.random(100_000) < proportion).astype(float)

    result = detect_drift(lambda: draw_values(0.005), draw_values(0.005), draw_values(0), roles={"x": "prediction"})
    assert list_alert_keys(result) == [("x", "top_tail")]
