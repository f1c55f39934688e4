"""A cause is stated only if it explains the change better than its rivals."""

import numpy as np
import pytest

from scripts.benchmarks.alerts.tables import load_flights
from tests.detection.synthetic import build_windows, run_detection, sample_categories
from tests.memory.daily_table import DailyTable

ROW_COUNT = 3000
BLIZZARD_DAY = 38


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def diagnose_window(draw_values, change, reference_count=10):
    """Return the findings, by kind, of one changed window of the feature `x`."""
    reference = [{"x": draw_values()} for _ in range(reference_count)]
    return {finding.kind: finding for finding in run_detection(reference, [{"x": change(draw_values())}]).findings}


def replace_rows(values, proportion, value):
    return np.where(np.arange(len(values)) < proportion * len(values), value, values)


def test_blizzard_is_a_loss_of_the_later_departures():
    days = load_flights(["dep_time"]).days

    all_findings = run_detection(days[:28], days[28 : BLIZZARD_DAY + 1]).findings

    findings = [finding for finding in all_findings if finding.window_start == build_windows(BLIZZARD_DAY, 1)[0].start]
    assert [finding.kind for finding in findings] == ["missing_values", "shift"]
    lost, missing = findings[1].evidence[:2]
    departures = days[BLIZZARD_DAY]["dep_time"]
    assert 1200 <= lost.lower <= 1600
    assert lost.observed == pytest.approx(np.mean((departures >= lost.lower) & (departures <= (lost.upper or np.inf))))
    assert missing.observed == pytest.approx(np.isnan(departures).mean())
    assert f"values in the range {lost.label} are missing" in findings[1].message


def test_lost_rows_are_not_a_unit_change(rng):
    findings = diagnose_window(lambda: rng.uniform(0, 100, ROW_COUNT), lambda x: x[x < 50])
    assert set(findings) == {"volume", "shift"}


def test_the_same_distribution_without_lost_rows_is_a_unit_change(rng):
    findings = diagnose_window(lambda: rng.uniform(0, 100, ROW_COUNT), lambda x: x / 2)
    assert findings["unit_change"].evidence[0].observed == pytest.approx(0.5, rel=0.03)


def test_random_nulls_do_not_mask_a_unit_change(rng):
    findings = diagnose_window(lambda: rng.gamma(9, 5, ROW_COUNT), lambda x: replace_rows(x * 2.54, 0.5, np.nan))
    assert set(findings) == {"missing_values", "unit_change"}


@pytest.mark.parametrize("change", [lambda x: x - 273.15, lambda x: x + 4])
def test_an_offset_is_not_a_unit_change(rng, change):
    assert set(diagnose_window(lambda: rng.normal(290, 4, ROW_COUNT), change)) <= {"shift", "out_of_range"}


def test_factor_of_a_volatile_feature_has_bounds_that_contain_it(rng):
    findings = diagnose_window(lambda: rng.gamma(9, 5, 500) * rng.lognormal(0, 0.3), lambda x: x * 100, 28)
    factor = findings["unit_change"].evidence[0]
    assert factor.observed_low < 100 < factor.observed_high
    assert "given their usual variation" in findings["unit_change"].message


def test_placeholder_is_named_on_a_day_that_also_resembles_a_rescaling(rng):
    findings = diagnose_window(lambda: rng.gamma(9, 5, ROW_COUNT), lambda x: replace_rows(x * 1.4, 0.05, -999))
    assert "5% of values are -999" in findings["out_of_range"].message


@pytest.mark.parametrize("change", [lambda x: x + 0.66, lambda x: x * 2.5])
def test_frequent_value_that_moves_with_the_others_is_not_stuck(rng, change):
    findings = diagnose_window(lambda: np.minimum(rng.integers(1, 25, ROW_COUNT), 10).astype(float), change)
    assert findings
    assert all(finding.evidence[0].selection != "number" for finding in findings.values())


def test_code_that_becomes_another_value_has_vanished_on_every_day(rng):
    def draw_day():
        days = np.round(rng.gamma(1.2, 80 * rng.lognormal(0, 0.05), ROW_COUNT))
        return {"x": np.where(rng.random(ROW_COUNT) < 0.035, -1, days)}

    live = [{"x": np.maximum(draw_day()["x"], 0)} for _ in range(4)]

    findings = run_detection([draw_day() for _ in range(28)], live).findings

    assert [finding.kind for finding in findings] == ["vanished_category"] * 4
    assert all(finding.message.startswith("'x': -1 fell from 3.") for finding in findings)


def test_merged_category_has_vanished_and_names_its_successor(rng):
    findings = diagnose_window(
        lambda: sample_categories(rng, ROW_COUNT, a=80, b=5, c=5, d=5, e=5), lambda x: np.where(x == "a", "b", x)
    )
    assert [figure.label for figure in findings["vanished_category"].evidence] == ["a", "b"]


def test_long_tailed_column_with_one_value_is_stuck(rng):
    findings = diagnose_window(
        lambda: rng.zipf(1.3, ROW_COUNT).astype(str).astype(object), lambda x: np.full_like(x, "123456")
    )
    assert findings["stuck_value"].message == "'x': the single value '123456' is 100% of values."


def test_interpolated_quantiles_give_no_spacing_factor():
    """A segment has no value profile, and interpolation within a cell spaces its quantiles evenly."""
    rng = np.random.default_rng(3)
    table = DailyTable()
    for day in range(15):
        region = rng.choice(["north", "south"], ROW_COUNT, p=[0.95, 0.05])
        quantities = rng.geometric(0.15, ROW_COUNT)
        is_return = (rng.random(ROW_COUNT) < 0.02) | ((region == "south") & (day == 14))
        table.write_day(day, ROW_COUNT, region=region, x=np.where(is_return, -quantities, quantities))
    table.create_monitor(14, features=["x"], segments=["region"]).run()
    kinds = set(table.read_alerts().kind)
    assert kinds
    assert "unit_change" not in kinds


def test_factor_in_a_small_window_is_not_the_spacing_of_its_percentiles():
    findings = diagnose_window(lambda: np.arange(24.0), lambda x: x / 12, 28)
    assert findings["unit_change"].evidence[0].observed == pytest.approx(1 / 12, rel=0.05)
