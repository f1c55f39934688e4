"""A finding's figures equal those computed from its rows, and survive the store."""

import numpy as np
import pytest

from drift_spark.core.evidence import Figure
from drift_spark.core.formatting import format_distinct_numbers, format_interval
from drift_spark.incidents.model import Alert
from drift_spark.store.arrow_conversion import arrow_to_records
from drift_spark.store.schema import ALERTS, EVIDENCE
from tests.detection.scenario import Scenario
from tests.detection.synthetic import build_baseline, build_windows, run_detection, sample_categories
from tests.memory.store import MemoryReader

ROW_COUNT = 3000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_stored_struct_has_the_fields_of_a_figure_in_order():
    assert tuple(EVIDENCE.arrow.value_type.names) == Figure._fields


@pytest.mark.parametrize(
    ("low", "high", "expected_text"),
    [
        (3, 3, "3"),
        (944, 997, "944 to 997"),
        (43.12, 43.93, "43.1 to 44.0"),
        (58.27, 58.39, "about 58.3"),
        (-0.021, 0.034, "-0.03 to 0.04"),
        (1_234_000, 1_236_500, "about 1,240,000"),
    ],
)
def test_interval_has_only_known_digits(low, high, expected_text):
    assert format_interval(low, high) == expected_text


def test_digits_are_added_only_to_keep_numbers_distinct():
    assert format_distinct_numbers([0.86123, 0.71021]) == ["0.861", "0.71"]
    assert format_distinct_numbers([0.86123, 0.86101]) == ["0.8612", "0.861"]


def test_pooled_median_is_bounded_and_names_its_windows(rng):
    routes = np.round(rng.lognormal(6.7, 0.7, 200))
    reference = [{"x": rng.choice(routes, ROW_COUNT)} for _ in range(10)]
    weights = np.where(routes > np.median(routes), 1.5, 1)
    live = [{"x": rng.choice(routes, ROW_COUNT, p=weights / weights.sum())} for _ in range(8)]

    finding = run_detection(reference, live).findings[-1]

    median = finding.evidence[0]
    assert (finding.kind, median.measure, median.basis) == ("slow_drift", "median", "reference")
    assert median.pooled_starts == tuple(window.start for window in build_windows(11, 7))
    assert median.observed_low <= np.median([day["x"] for day in live[1:]]) <= median.observed_high
    assert median.expected_low <= np.median([day["x"] for day in reference]) <= median.expected_high
    assert f"the median is {format_interval(median.observed_low, median.observed_high)}, " in finding.message


@pytest.mark.parametrize("value", [-999, 0, 42])
def test_proportion_of_a_number_equals_that_of_its_rows(rng, value):
    reference = [{"x": rng.gamma(9, 5, ROW_COUNT)} for _ in range(10)]
    values = np.where(rng.random(ROW_COUNT) < 0.3, value, rng.gamma(9, 5, ROW_COUNT))
    values[:30] = np.nan

    (finding,) = run_detection(reference, [{"x": values}]).findings

    figure = finding.evidence[0]
    true_proportion = np.mean(values[30:] == value)
    assert (figure.selection, figure.n_rows) == ("number", ROW_COUNT - 30)
    assert figure.lower <= value <= figure.upper
    if figure.observed_low is None:
        assert figure.observed == pytest.approx(true_proportion)
    else:
        assert figure.observed_low <= true_proportion <= figure.observed_high


def test_count_from_the_whole_table_is_marked_in_a_segment(rng):
    def draw_day():
        return {"shop": sample_categories(rng, 8000, a=1, b=1, c=1, d=1), "x": rng.normal(5, 1, 8000)}

    day = draw_day()
    is_broken = (day["shop"] == "c") & (rng.random(8000) < 0.5)
    day["x"][is_broken] = -999

    findings = run_detection([draw_day() for _ in range(10)], [day], segment_by="shop").findings

    (finding,) = [finding for finding in findings if finding.segment.value == "c"]
    segment_figure, table_figure = finding.evidence
    assert segment_figure.observed == pytest.approx(is_broken[day["shop"] == "c"].mean())
    assert (table_figure.is_whole_table, table_figure.observed) == (True, is_broken.sum())
    assert f"-999 has {is_broken.sum():,} rows in the whole table" in finding.message


def test_alerts_table_holds_the_evidence():
    scenario = Scenario(get_row_count=lambda day: 400 if day == 29 else 1000)
    scenario.change([28], x=lambda x: np.where(np.arange(len(x)) < 250, np.nan, x))
    scenario.score(30)

    rows = MemoryReader(scenario.table.platform.tables, None).read_table(ALERTS)

    evidence_by_kind = {alert.kind: alert.evidence for alert in arrow_to_records(rows, Alert)}
    (missing,) = evidence_by_kind["missing_values"]
    assert missing[:5] == ("row_proportion", 0.25, 0, "forecast", "missing")
    (volume,) = evidence_by_kind["volume"]
    assert volume[:4] == ("row_count", 400, pytest.approx(1000), "forecast")


def test_categories_named_like_the_reserved_bins_are_told_apart(rng):
    def draw_day(weight=1):
        weights = {"(other)": 1, "(missing)": weight, "'(other)'": 1, "a": 1}
        return {"x": sample_categories(rng, ROW_COUNT, **weights)}

    reference = [draw_day() for _ in range(10)]
    (bin_spec,) = build_baseline(reference, build_windows(0, 10)).bin_specs
    (finding,) = run_detection(reference, [draw_day(weight=4)]).findings

    assert len(set(bin_spec.bin_labels)) == len(bin_spec.bin_labels) == 6
    assert (finding.kind, finding.evidence[0].selection) == ("shift", "category")
    assert bin_spec.bin_labels[finding.evidence[0].first_bin] == "'(missing)'"
