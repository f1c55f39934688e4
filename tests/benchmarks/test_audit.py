"""The audit accepts the alerts of the February blizzard, and rejects each false claim that is planted in them."""

import re
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
import yaml

from drift_spark.cli.demo import flights
from drift_spark.cli.demo.tour import DEMO_CONFIG_YAML
from scripts.audit.audit import audit_alert, audit_monitor
from scripts.audit.displayed_numbers import NUMBER_PATTERN, is_displayed_as
from scripts.audit.location_clauses import UNIFORM_STATEMENT
from scripts.audit.monitors import run_monitor
from scripts.audit.source_rows import SourceRows


@pytest.fixture(scope="module")
def record():
    rows = flights.read_flights().query("'2013-01-18 05:00Z' <= time_hour < '2013-02-10 05:00Z'")
    probabilities = 1 / (1 + np.exp(2 - rows.dep_delay.fillna(0) / 10))
    labels = rows[["id"]].assign(late=flights.compute_late_labels(rows))
    rows = rows.assign(probability=probabilities, predicted=(probabilities >= 0.5).astype(int))
    settings = yaml.safe_load(DEMO_CONFIG_YAML) | {
        "reference": {"start": "2013-01-18", "end": "2013-02-07"},
        "features": ["dep_delay", "dep_time", "carrier"],
        "joint": False,
    }
    return run_monitor(settings, rows, labels)


@pytest.fixture(scope="module")
def source(record):
    return SourceRows(record)


@pytest.fixture(scope="module")
def blizzard_alert(record):
    alerts = record.tables["alerts"].query("feature == 'dep_delay' and kind == 'missing_values' and slice.notna()")
    return next(alerts.sort_values("window_start").itertuples())


def list_false_methods(source, alert, **changes):
    return {check.method for check in audit_alert(source, alert._replace(**changes)).checks if not check.is_true}


def test_blizzard_alerts_are_true_and_equal_to_their_charts(record):
    result = audit_monitor(record)
    assert result.failures == []
    assert {"missing_values", "performance"} <= set(record.tables["alerts"].kind)
    assert {check.method for check in result.checks} >= {"recomputed", "bounded", "location", "chart"}


def test_every_number_in_every_message_is_checked(record, source):
    changed_count = 0
    for alert in record.tables["alerts"].drop_duplicates(["feature", "kind"]).itertuples():
        # The bounds of "x to y" are skipped, because a wider interval is still true.
        for match in re.finditer(rf"(?<= )(?<! to )(?>{NUMBER_PATTERN})(?! to )", alert.message):
            false_number = 2 * Decimal(match[0].replace(",", "")) + 1
            message = f"{alert.message[: match.start()]}{false_number}{alert.message[match.end() :]}"
            assert list_false_methods(source, alert, message=message), message
            changed_count += 1
    assert changed_count >= 15


def test_error_in_the_last_digit_is_detected(source, blizzard_alert):
    message = re.sub(r"(?<=missing in )\d+", lambda match: str(int(match[0]) + 1), blizzard_alert.message)
    assert list_false_methods(source, blizzard_alert, message=message) == {"recomputed"}


def test_unknown_sentence_is_a_failure(source, blizzard_alert):
    message = blizzard_alert.message.replace(" It is where", " Snow fell. It is where")
    assert "statement" in list_false_methods(source, blizzard_alert, message=message)


@pytest.mark.parametrize("condition", [None, "origin IN ('EWR', 'JFK', 'LGA')", "hour(time_hour) BETWEEN 10 AND 13"])
def test_false_location_is_detected(source, blizzard_alert, condition):
    statement = f"It is where {condition}." if condition else f"{UNIFORM_STATEMENT}."
    message = re.sub("It is where.*", statement, blizzard_alert.message)
    assert list_false_methods(source, blizzard_alert, message=message, slice=condition) == {"location"}


def test_chart_that_differs_from_the_rows_is_detected(record):
    rows = record.rows
    is_quiet_day = (rows.month == 2) & (rows.day == 7)
    changed_rows = rows.assign(dep_delay=rows.dep_delay.mask(is_quiet_day & (rows.id % 50 == 0)))
    failures = audit_monitor(replace(record, rows=changed_rows)).failures
    assert any(failure.method == "chart" and "2013-02-07" in failure.detail for failure in failures)


@pytest.mark.parametrize(
    ("text", "true_value", "false_value"),
    [
        ("12%", 0.1249, 0.1251),
        ("0%", 0, 0.001),
        ("0.48%", 0.00476, 0.00474),
        ("1,014", 1014, 1015),
        ("963 to 1,008", 997, 1009),
        ("about 1,080", 1092, 1096),
    ],
)
def test_number_is_compared_to_the_digits_shown(text, true_value, false_value):
    assert is_displayed_as(true_value, text)
    assert not is_displayed_as(false_value, text)
    assert not is_displayed_as(np.nan, text)
