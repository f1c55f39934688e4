"""Each alert on a feature's values names its cause, once."""

import numpy as np
import pytest

from drift_spark.config.model import AlertsConfig
from drift_spark.core.counts import WHOLE_TABLE, Segment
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
    sample_categories,
)

ROW_COUNT = 3000
DRIFT = RESULT_STATUSES.index("drift")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def detect_changes(draw_values, *changes, **options):
    """Evaluate one window of the feature `x` for each of `changes`, against ten unchanged reference windows."""
    reference = [{"x": draw_values()} for _ in range(10)]
    live = [{"x": change(draw_values())} for change in changes]
    return run_detection(reference, live, **options)


def overwrite_rows(proportion, value):
    """Return a change that sets the first `proportion` of a column to `value`."""
    return lambda x: np.where(np.arange(len(x)) < proportion * len(x), value, x)


@pytest.mark.parametrize(
    ("change", "kind", "expected_text"),
    [
        (overwrite_rows(0.1, np.nan), "missing_values", "missing in 10% of rows, against 0% expected"),
        (overwrite_rows(0.2, -999), "out_of_range", "20% of values are -999"),
        (overwrite_rows(0.2, 42), "stuck_value", "the single value near 42.0 is about 20% of values"),
        (overwrite_rows(1, 42), "stuck_value", "100% of values"),
        (overwrite_rows(1, 0), "stuck_value", "the single value 0 "),
        (lambda x: x * 1.609, "unit_change", "miles to kilometres"),
        (lambda x: x / 1000, "unit_change", "thousandths to units"),
        (lambda x: x + 15, "shift", "the median is about 58"),
        (lambda x: x + 1000, "out_of_range", "above the reference's range"),
    ],
)
def test_a_numeric_fault_is_named(rng, change, kind, expected_text):
    (finding,) = detect_changes(lambda: rng.gamma(9, 5, ROW_COUNT), change).findings
    assert finding.kind == kind
    assert expected_text in finding.message


@pytest.mark.parametrize("factor", [0.01, 0.4536, 2.54, 60, 1000])
@pytest.mark.parametrize("is_integer", [False, True])
def test_a_unit_change_gives_its_factor(rng, factor, is_integer):
    def draw_values():
        return np.round(rng.lognormal(3, 0.8, ROW_COUNT), 0 if is_integer else 6)

    (finding,) = detect_changes(draw_values, lambda x: x * factor).findings
    reported_factor = finding.message.split("about ")[1].split()[0]
    assert float(reported_factor.replace(",", "")) == pytest.approx(factor, rel=0.06)


def test_large_adjacent_values_are_not_reported_as_a_point_mass(rng):
    def round_to_thousands(x):
        return np.round(x + 5, -3)

    baseline = build_baseline([{"x": rng.normal(1e6, 1, ROW_COUNT)} for _ in range(10)], build_windows(0, 10))
    values = rng.normal(1e6 + 50, 1, ROW_COUNT)
    counts = build_counts(baseline.bin_specs, baseline.segments, build_windows(10, 1), [{"x": values}])
    result = run_detector(
        DriftDetector(baseline, AlertsConfig(), DAILY_CALENDAR), counts, [{"x": round_to_thousands(values)}]
    )
    assert list_alert_keys(result) == [("x", "out_of_range")]
    assert "of values are 1," not in result.findings[0].message


def test_a_renamed_category_names_both_sides(rng):
    result = detect_changes(
        lambda: sample_categories(rng, ROW_COUNT, a=5, b=3, c=2), lambda x: np.where(x == "b", "B", x)
    )
    assert list_alert_keys(result) == [("x", "new_category")]
    assert "led by 'B'" in result.findings[0].message
    assert "'b' fell from 30% to 0%" in result.findings[0].message


def test_category_in_a_message_is_escaped_and_truncated(rng):
    (finding,) = detect_changes(
        lambda: sample_categories(rng, ROW_COUNT, a=1), overwrite_rows(0.5, "two\nlines" + "!" * 5000)
    ).findings
    assert "'two\\nlines!" in finding.message
    assert len(finding.message) < 400


def test_category_that_is_new_every_day_raises_no_alert(rng):
    def draw_day(day_index):
        return {"x": sample_categories(rng, ROW_COUNT, a=50, b=45, **{f"offer {day_index}": 5})}

    days = [draw_day(day_index) for day_index in range(40)]
    assert list_alert_keys(run_detection(days[:20], days[20:])) == []


@pytest.mark.parametrize("values_a_day", [1, 4])
def test_a_feature_with_few_values_a_day_is_not_stuck(rng, values_a_day):
    days = [{"x": rng.choice(rng.normal(size=values_a_day), ROW_COUNT)} for _ in range(130)]
    alert_keys = list_alert_keys(run_detection(days[:30], days[30:]))
    assert ("x", "stuck_value") not in alert_keys
    assert len(alert_keys) <= 4  # one a month is allowed


def test_the_turnover_of_ids_is_no_drift(rng):
    def draw_day(day_index):
        return {"x": (rng.integers(0, 600, ROW_COUNT) + 10 * day_index).astype(str).astype(object)}

    days = [draw_day(day_index) for day_index in range(90)]
    assert list_alert_keys(run_detection(days[:10], days[10:])) == []


def test_column_that_goes_missing_without_its_correlated_column_alerts(rng):
    def draw_day(shared_missing_rate, extra_missing_rate=0.0):
        is_missing = rng.random(ROW_COUNT) < shared_missing_rate
        left = np.where(is_missing, np.nan, rng.normal(size=ROW_COUNT))
        arrived = np.where(is_missing, np.nan, rng.normal(size=ROW_COUNT))
        return {"left": left, "arrived": overwrite_rows(extra_missing_rate, np.nan)(arrived)}

    reference = [draw_day(proportion) for proportion in rng.lognormal(-4, 1, 40)]
    (finding,) = run_detection(reference, [draw_day(0.1), draw_day(0.01, extra_missing_rate=0.09)]).findings
    assert (finding.feature, finding.kind) == ("arrived", "missing_values")


def test_top_tail_of_a_score_alerts_where_psi_does_not(rng):
    def cap_top_scores(x):
        return np.where(x > np.quantile(x, 0.992), np.quantile(x, 0.95), x)

    def draw_values():
        return rng.beta(1, 20, 50_000)

    assert list_alert_keys(detect_changes(draw_values, cap_top_scores)) == []
    assert list_alert_keys(detect_changes(draw_values, cap_top_scores, roles={"x": "score"})) == [("x", "top_tail")]


def test_a_rare_class_that_triples_alerts(rng):
    def draw_values(fraud=0.5):
        return sample_categories(rng, 50_000, fine=100 - fraud, fraud=fraud)

    result = detect_changes(draw_values, lambda _: draw_values(1.5), roles={"x": "prediction"})
    assert list_alert_keys(result) == [("x", "rare_class")]


def test_a_small_shift_alerts_once_it_has_lasted_and_stops_when_it_ends(rng):
    shifts = [0] * 7 + [0.22] * 10 + [0] * 5
    changes = [lambda x, shift=shift: x + shift for shift in shifts]
    result = detect_changes(lambda: rng.normal(size=ROW_COUNT), *changes)
    assert set(list_alert_keys(result)) == {("x", "slow_drift")}
    assert np.flatnonzero(result.status == DRIFT).tolist() == list(range(11, 17))
    assert {finding.severity for finding in result.findings} == {"warning"}


def test_raised_psi_threshold_suppresses_shape_checks_but_not_missing_values(rng):
    changes = [lambda x: x + 0.25] * 10
    changes += [lambda x: x + 0.8, lambda x: x + 2, overwrite_rows(0.2, 0.5), overwrite_rows(0.1, np.nan)]
    result = detect_changes(lambda: rng.normal(size=ROW_COUNT), *changes, psi_by_feature={"x": 5})
    assert list_alert_keys(result) == [("x", "missing_values")]
    assert (result.threshold == 5).all()


def draw_shops(rng, row_count=8000, **means):
    shop = sample_categories(rng, row_count, a=1, b=1, c=1, d=1)
    return {"shop": shop, "x": rng.normal([means.get(name, 0) for name in shop], 1)}


def detect_shop_shifts(rng, **means):
    return run_detection([draw_shops(rng) for _ in range(10)], [draw_shops(rng, **means)], segment_by="shop")


def test_a_shift_of_the_whole_table_is_one_alert(rng):
    result = detect_shop_shifts(rng, a=1, b=1, c=1, d=1)
    assert [finding.segment for finding in result.findings] == [WHOLE_TABLE]
    assert (result.status == DRIFT).all()


@pytest.mark.parametrize("shift", [0.6, 5])
def test_a_shift_in_one_segment_is_one_alert_there(rng, shift):
    (finding,) = detect_shop_shifts(rng, c=shift).findings
    assert finding.segment == Segment("shop", "c")
    assert "where 'shop' = 'c'" in finding.message


def test_profiles_are_requested_only_for_the_windows_and_features_that_need_them(rng):
    def draw_day():
        return {name: rng.normal(5, 1, ROW_COUNT) for name in "xyz"}

    baseline = build_baseline([draw_day() for _ in range(10)], build_windows(0, 10))
    live = [draw_day(), draw_day(), draw_day()]
    live[1]["y"] *= 10
    live[2]["z"][:] = np.nan
    counts = build_counts(baseline.bin_specs, baseline.segments, build_windows(10, 3), live)
    requested_pairs = set()

    def record_request(_, pairs):
        requested_pairs.update(pairs)

    detector = DriftDetector(baseline, AlertsConfig(), DAILY_CALENDAR)
    run_detection_stages(detector, counts.select_windows([0]), counts.select_windows([]), record_request)
    result = run_detection_stages(detector, counts, counts.select_windows([]), record_request)
    assert requested_pairs == {(1, 1)}
    assert list_alert_keys(result) == [("y", "out_of_range"), ("z", "missing_values")]
