"""A proportion check is defined by its declaration alone."""

from dataclasses import replace

import numpy as np
import pytest

from drift_spark.detection.proportions import catalog
from drift_spark.detection.proportions.check_spec import CheckSpec
from drift_spark.detection.proportions.monitored_feature import find_cell_index
from tests.detection.synthetic import MonitorSimulation

ROW_COUNT = 5000


def select_negative_cells(feature):
    if feature.is_numeric:
        yield 0, find_cell_index(feature.bin_spec, -1)


NEGATIVE = CheckSpec(
    name="negative",
    priority=75,
    select_cells=select_negative_cells,
    min_effect=lambda change: change.increase >= 0.005,
    critical_effect=lambda change: change.increase >= 0.012,
    cause="out_of_range",
    message="negative numbers are {observed} of values, {comparison}",
)


@pytest.fixture(autouse=True)
def isolate_catalog(monkeypatch):
    monkeypatch.setattr(catalog, "_CHECKS_BY_NAME", dict(catalog._CHECKS_BY_NAME))


def generate_days(negative_count):
    """Generate 36 days of positive values. Days 30 to 32 have `negative_count` values just below the range."""
    rng = np.random.default_rng(0)
    days = [{"x": rng.uniform(1, 100, ROW_COUNT)} for _ in range(36)]
    for day in days[30:33]:
        day["x"][:negative_count] = rng.uniform(-5, -1, negative_count)
    return days


@pytest.mark.parametrize(("negative_count", "severity"), [(40, "warning"), (75, "critical")])
def test_registered_check_opens_tracks_and_ends_a_break(negative_count, severity):
    days = generate_days(negative_count)
    assert MonitorSimulation(days).incident_summaries == []

    catalog.register_check(NEGATIVE)
    simulation = MonitorSimulation(days)

    assert simulation.incident_summaries == [("break", severity, 30, 33)]
    findings = simulation.detection_result.findings
    assert [(finding.check, finding.kind) for finding in findings] == [("negative", "out_of_range")] * 3
    assert "negative numbers are" in findings[0].message
    assert findings[0].message.endswith("of values, against 0% expected.")


def test_registered_check_resumes_from_stored_findings():
    catalog.register_check(NEGATIVE)
    simulation = MonitorSimulation(generate_days(75))
    incremental_findings = []
    for result in simulation.evaluate_incrementally():
        incremental_findings += result.findings
    assert len(incremental_findings) == 3
    assert incremental_findings == simulation.detection_result.findings


def test_registration_order_does_not_affect_findings(monkeypatch):
    days = generate_days(2000)
    expected_findings = MonitorSimulation(days).detection_result.findings
    assert expected_findings
    monkeypatch.setattr(catalog, "_CHECKS_BY_NAME", dict(reversed(catalog._CHECKS_BY_NAME.items())))
    assert MonitorSimulation(days).detection_result.findings == expected_findings


def test_stored_check_names_are_still_registered():
    stored_names = {
        "missing",
        "missing_alone",
        "placeholder",
        "far",
        "finer",
        "zero",
        "stuck",
        "unseen",
        "new_topic",
        "long_tail",
        "point_mass",
        "outside",
        "category",
        "cumulative",
        "rare",
    }
    assert stored_names <= {check.name for check in catalog.list_checks()}


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"name": "missing"}, "'missing' is already in use"),
        ({"name": "psi"}, "'psi' is already in use"),
        ({"priority": catalog.STUCK.priority}, "both have priority"),
        ({"cause": "negative"}, "not in FINDING_KINDS"),
    ],
)
def test_invalid_declaration_is_rejected(changes, error):
    with pytest.raises(ValueError, match=error):
        catalog.register_check(replace(NEGATIVE, **changes))


def test_second_primary_check_of_a_cell_is_rejected():
    catalog.register_check(replace(NEGATIVE, partitions_cells=True))
    with pytest.raises(ValueError, match="must select each cell of 'x' once"):
        MonitorSimulation(generate_days(0))
