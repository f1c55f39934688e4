"""A column that goes mostly null, constant or off by orders of magnitude is critical and severe after any history."""

import numpy as np
import pytest

from tests.detection.scenario import Scenario

FAULTS = {
    "null": lambda values: np.full(len(values), np.nan),
    "constant": lambda values: np.full(len(values), 5.25),
    "times 100": lambda values: values * 100,
    "divided by 100": lambda values: values / 100,
}
each_fault = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)


def set_null(values, proportion):
    return np.where(np.arange(len(values)) % 100 < 100 * proportion, np.nan, values)


@each_fault
def test_fault_is_severe_although_the_reference_has_it_at_graded_sizes(fault):
    scenario = Scenario()
    for day, proportion in zip(range(8, 14), (0.05, 0.1, 0.2, 0.35, 0.6, 1.0), strict=True):
        scenario.change([day], x=lambda x, limit=proportion: np.where(np.arange(len(x)) < limit * len(x), fault(x), x))
    scenario.change([33], x=fault)
    scenario.score(35)
    assert scenario.list_severe_days("x") == [33]


@each_fault
def test_fault_is_severe_in_a_segment_of_25_rows(fault):
    scenario = Scenario(segments=["shop"])
    is_small = np.arange(1000) < 25
    scenario.change(range(33), shop=lambda _: np.where(is_small, "small", "large"))
    scenario.change([31], x=lambda x: np.where(is_small, fault(x), x))
    scenario.score(33)
    severe_findings = scenario.read_findings().query("is_severe")
    assert severe_findings[["day", "segment_value", "severity"]].values.tolist() == [[31, "small", "critical"]]


@each_fault
@pytest.mark.parametrize("is_accepted", [False, True])
def test_fault_is_severe_during_a_smaller_break(fault, is_accepted):
    scenario = Scenario()
    scenario.change(range(29, 40), x=lambda x: set_null(x + 2, 0.3))
    scenario.change([37], x=fault)
    scenario.score(32)
    if is_accepted:
        scenario.accept("x")
    scenario.score(40)
    assert scenario.list_severe_days("x") == [37]


@each_fault
def test_fault_is_severe_on_a_holiday_in_a_new_version(fault):
    memorial_day = 147
    scenario = Scenario(
        first_day=memorial_day - 30,
        model={"task": "binary", "score": "score", "version": "version"},
        alerts={"holidays": "US"},
    )
    is_canary = np.arange(1000) < 50
    scenario.change(range(32), score=lambda _: scenario.rng.beta(2, 5, 1000), version=lambda _: np.full(1000, "v1"))
    scenario.change(
        [30], version=lambda _: np.where(is_canary, "v2", "v1"), x=lambda x: np.where(is_canary, fault(x), x)
    )
    scenario.score(32)
    assert scenario.list_severe_days("x") == [30]


@each_fault
def test_accepted_fault_is_silent_while_it_lasts_and_severe_when_it_returns(fault):
    scenario = Scenario()
    scenario.change([*range(29, 38), 45], x=fault)
    scenario.score(31)
    scenario.accept("x")
    scenario.score(46)
    assert scenario.list_severe_days("x") == [29, 30, 45]


@each_fault
def test_weekend_pattern_is_normal_only_on_weekends(fault):
    scenario = Scenario()
    weekends = [day for day in range(42) if day % 7 >= 5]
    scenario.change([*weekends, 37], x=fault)
    scenario.score(42)
    assert scenario.list_severe_days("x") == [37]


def test_state_that_is_common_in_the_reference_is_not_severe():
    scenario = Scenario()
    scenario.change([0, 1, 4, 9, 10, 12, 16, 20, 22, 25, 31], x=FAULTS["null"])
    scenario.score(33)
    assert scenario.list_severe_days("x") == []


@pytest.mark.parametrize(("outage_count", "expected_days"), [(3, [31]), (12, [])])
def test_outage_of_a_small_segment_is_severe_unless_the_reference_has_many(outage_count, expected_days):
    scenario = Scenario(segments=["sensor"])
    sensors = np.arange(1000) % 40
    scenario.change(range(33), sensor=lambda _: sensors.astype(str))
    for sensor, day in enumerate([*range(0, 2 * outage_count, 2), 31]):
        scenario.change([day], x=lambda x, sensor=sensor: np.where(sensors == sensor, np.nan, x))
    scenario.score(33)
    assert scenario.list_severe_days("x") == expected_days


@pytest.mark.parametrize(
    ("cluster_size", "value", "expected_days"),
    [(8, 3.0, []), (8, 7.5, [31]), (1, 3.0, [31])],
    ids=["frequent value in clusters", "rare value in clusters", "frequent value in independent rows"],
)
def test_constant_in_a_small_segment_is_severe_unless_it_is_an_ordinary_cluster(cluster_size, value, expected_days):
    scenario = Scenario(segments=["sensor"], get_row_count=lambda day: 480)
    is_small = np.arange(480) < 24

    def draw_readings(x):
        readings = np.maximum(np.round(scenario.rng.normal(5, 1.5, len(x)), 1), 3.0)  # 3 is the detection limit.
        clustered = np.repeat(readings, cluster_size)[: len(x)]
        return np.where(is_small, readings[::-1], clustered)

    scenario.change(range(33), sensor=lambda _: np.where(is_small, "small", "large"), x=draw_readings)
    scenario.change([31], x=lambda x: np.where(is_small, value, x))
    scenario.score(33)
    assert scenario.list_severe_days("x") == expected_days


def test_flag_that_loses_its_rare_value_is_severe():
    scenario = Scenario(features=["x", "flag"])
    scenario.change(range(33), flag=lambda _: np.where(scenario.rng.random(1000) < 0.05, "yes", "no"))
    scenario.change([31], flag=lambda _: np.full(1000, "no"))
    scenario.score(33)
    assert scenario.list_severe_days("flag") == [31]


def test_nulls_that_grow_slowly_are_severe_from_half_of_the_rows():
    scenario = Scenario()
    for day in range(28, 60):
        scenario.change([day], x=lambda x, proportion=0.02 * (day - 28): set_null(x, proportion))
    scenario.score(60)
    assert scenario.list_severe_days("x")[-6:] == list(range(54, 60))
    assert min(scenario.list_severe_days("x")) >= 53


def test_gate_fails_a_broken_batch_against_a_training_set():
    scenario = Scenario()
    platform = scenario.table.platform
    platform.write_file(
        "training", {"x": scenario.rng.normal(5, 1, 5000), "y": scenario.rng.normal(size=5000)}, "training"
    )
    monitor = platform.create_monitor(
        reference={"source": {"path": platform.get_path("training")}}, features=["x", "y"]
    )
    scenario.table.write_day(0, 1000)
    monitor.baseline()

    platform.write_file("rows", {"x": scenario.rng.normal(5, 1, 1000), "y": scenario.rng.normal(size=1000)}, "healthy")
    assert monitor.gate(platform.get_path("healthy")).passed
    platform.write_file("rows", {"x": np.full(1000, np.nan), "y": 100 * scenario.rng.normal(size=1000)}, "broken")
    gate_result = monitor.gate(platform.get_path("broken"))
    assert not gate_result.passed
    missing_reason, scale_reason = gate_result.reasons
    assert "'x': missing in 100% of rows" in missing_reason
    assert "'y': values are about" in scale_reason
