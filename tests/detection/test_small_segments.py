"""A few anomalous rows in one of many small segments must not raise a critical alert."""

import numpy as np
import pytest

from tests.detection.synthetic import MonitorSimulation

SHOPS = np.repeat(np.array([f"shop {i}" for i in range(40)], dtype=object), 70)


def draw_day(seed, null_count=0, new_segment_rows=0):
    values = np.random.default_rng(seed).normal(size=len(SHOPS))
    values[:null_count] = np.nan
    return {"x": values, "shop": np.where(np.arange(len(SHOPS)) < len(SHOPS) - new_segment_rows, SHOPS, "new")}


@pytest.mark.parametrize(("null_count", "severities"), [(15, []), (35, ["warning"]), (70, ["critical"])])
def test_severity_of_a_segment_break_depends_on_its_affected_rows(null_count, severities):
    simulation = MonitorSimulation([*map(draw_day, range(30)), draw_day(30, null_count=null_count)], segment_by="shop")
    assert [severity for severity, *_ in simulation.break_summaries] == severities


def test_new_segment_is_reported_at_one_percent_of_the_rows():
    simulation = MonitorSimulation(
        [*map(draw_day, range(29)), draw_day(29, new_segment_rows=5), draw_day(30, new_segment_rows=30)],
        segment_by="shop",
    )
    findings = [finding for finding in simulation.detection_result.findings if finding.kind == "new_segment"]
    assert [simulation.to_day_index(finding.window_start) for finding in findings] == [30]


@pytest.mark.parametrize(("has_routine_outages", "severity"), [(False, "critical"), (True, "warning")])
def test_small_segment_that_goes_all_null_pages_unless_the_reference_has_routine_outages(has_routine_outages, severity):
    stations = np.repeat(np.array([f"station {i}" for i in range(12)], dtype=object), 24)
    days = [{"x": np.random.default_rng(day).normal(size=len(stations)), "station": stations} for day in range(31)]
    if has_routine_outages:
        for station_index in range(1, 12):
            days[2 * station_index]["x"][stations == f"station {station_index}"] = np.nan
    days[30]["x"][stations == "station 0"] = np.nan
    simulation = MonitorSimulation(days, segment_by="station")
    assert [severity for severity, *_ in simulation.break_summaries] == [severity]
