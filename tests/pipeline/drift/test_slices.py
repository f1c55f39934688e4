"""What alerts and incidents state about the location of a break."""

import re

import numpy as np
import pandas as pd
import pytest

from drift_spark.cli.demo.flights import read_flights
from drift_spark.pipeline.drift import slices
from tests.memory.daily_table import DailyTable
from tests.memory.monitor import MemoryPlatform

ZONE = "America/New_York"
UNIFORM_STATEMENT = "not concentrated in any slice"
PARTNERS = ["AT&T", "O'Hare", "Paris, TX", "Acme"]
ROW_COUNT = 2000
REFERENCE_DAYS = 14
FAULT_DAY = 17


def write_days(apply_fault, day_count=FAULT_DAY + 1):
    """Write a table whose `score` depends on `x` and `partner`. `apply_fault(day, rows, rng)` returns the new `x`."""
    table = DailyTable()
    rng = table.rng
    for day in range(day_count):
        rows = pd.DataFrame(
            {
                "partner": rng.choice(PARTNERS, ROW_COUNT),
                "plan": rng.choice(["free", "paid", "trial"], ROW_COUNT),
                "x": rng.normal(size=ROW_COUNT),
            }
        )
        if day >= FAULT_DAY:
            rows["x"] = apply_fault(day, rows, rng)
        slopes = np.where(rows.partner == "Acme", 2, 0.1)
        rows["score"] = 1 / (1 + np.exp(-slopes * rows.x.fillna(0) - rng.normal(0, 0.5, ROW_COUNT)))
        table.write_day(day, ROW_COUNT, **rows)
    return table


def run_monitor(table, **settings):
    table.create_monitor(REFERENCE_DAYS, features=["x", "partner", "plan"], **settings).run()
    return table.platform.read_table("incidents").query("state != 'withdrawn'")


@pytest.mark.parametrize(
    ("query", "expected_slice"),
    [
        ("partner == 'AT&T'", "partner = 'AT&T'"),
        ("partner in [\"O'Hare\", 'Paris, TX']", "partner IN (\"O'Hare\", 'Paris, TX')"),
        (
            "partner == 'Acme' or (partner == 'AT&T' and plan == 'free')",
            "((partner = 'AT&T' AND plan = 'free') OR partner = 'Acme')",
        ),
    ],
)
def test_slice_is_a_readable_condition(query, expected_slice):
    table = write_days(lambda day, rows, rng: rows.x.mask(rows.eval(query)))
    (incident,) = run_monitor(table).itertuples()
    assert incident.slice == expected_slice
    assert f"It is where {expected_slice}: 100% of those rows are affected, and 0% of the rest." in incident.message


def test_rates_are_those_of_the_rows_that_the_message_counts():
    table = write_days(lambda day, rows, rng: rows.x.mask(rows.partner == "Acme", 5 * rows.x.abs() + 1))
    (incident,) = run_monitor(table).itertuples()
    (figure, *_) = table.read_alerts().evidence.iloc[0]
    rate_text = re.search(r"It is where partner = 'Acme': (\d+)% of those rows", incident.message)[1]
    assert figure["selection"] == "out_of_range"
    assert int(rate_text) / 100 == pytest.approx(figure["observed"] * len(PARTNERS), abs=0.06)


def test_rates_of_a_large_window_are_said_to_come_from_a_sample(monkeypatch):
    monkeypatch.setattr(slices, "SLICE_SAMPLE_ROWS", ROW_COUNT // 2)
    (incident,) = run_monitor(write_days(lambda day, rows, rng: rows.x.mask(rows.partner == "Acme"))).itertuples()
    assert incident.message.endswith("100% of those rows are affected, and 0% of the rest, in a sample.")


def test_slice_of_a_segment_omits_a_sibling_that_is_normal_but_absent_from_the_control():
    table = DailyTable()
    for day in range(FAULT_DAY + 1):
        is_control_day = REFERENCE_DAYS <= day < FAULT_DAY
        partner = table.rng.choice(PARTNERS[1:] if is_control_day else PARTNERS, ROW_COUNT)
        is_missing = (partner == "AT&T") | ((partner == "Acme") & (day == FAULT_DAY))
        table.write_day(
            day, ROW_COUNT, partner=partner, x=np.where(is_missing, np.nan, table.rng.normal(size=ROW_COUNT))
        )
    table.create_monitor(REFERENCE_DAYS, segments=["partner"]).run()
    alerts = table.read_alerts().query("day == @FAULT_DAY and feature == 'x' and segment_value == 'Acme'")
    assert list(alerts.slice) == ["partner = 'Acme'"]


def test_input_that_is_stuck_in_random_rows_gives_the_score_no_slice():
    table = write_days(lambda day, rows, rng: rows.x.mask(rng.random(ROW_COUNT) < 0.4, 3.0))
    incidents = run_monitor(table, model={"task": "binary", "score": "score"})
    alerts = table.read_alerts()
    assert set(alerts.feature) == {"x", "score"}
    assert alerts.slice.isna().all()
    assert incidents.slice.isna().all()


def test_incident_regains_its_slice_when_the_psi_setting_is_restored():
    table = write_days(lambda day, rows, rng: rows.x + 2.5 * (rows.partner == "Acme"))
    (original,) = run_monitor(table).itertuples()
    assert original.slice == "partner = 'Acme'"
    assert run_monitor(table, alerts={"psi": 50}).empty
    (restored,) = run_monitor(table).itertuples()
    assert (restored.slice, restored.message) == (original.slice, original.message)


@pytest.mark.parametrize("important_feature", ["market", "nights"])
def test_incident_leads_with_its_most_important_feature(important_feature):
    table = DailyTable()
    for day in range(FAULT_DAY + 1):
        market = table.rng.choice(["online", "offline", "direct"], ROW_COUNT)
        nights = table.rng.poisson(2.5, ROW_COUNT).astype(float)
        if day == FAULT_DAY:
            is_faulty = table.rng.random(ROW_COUNT) < 0.6
            market = np.where(is_faulty, "n/a", market)
            nights = np.where(is_faulty, np.nan, nights)
        table.write_day(day, ROW_COUNT, market=market, nights=nights)
    importance = {"market": 0.01, "nights": 0.01} | {important_feature: 0.76}
    table.create_monitor(REFERENCE_DAYS, features=["market", "nights"], importance=importance).run()

    (incident,) = table.platform.read_table("incidents").itertuples()
    assert table.read_alerts().kind.nunique() == 2
    assert incident.feature == incident.features[0] == important_feature
    assert incident.message.startswith(f"'{important_feature}':")


@pytest.fixture(scope="module")
def flights():
    rows = read_flights()
    local_times = rows.time_hour.dt.tz_convert(ZONE)
    return rows.assign(date=local_times.dt.strftime("%Y-%m-%d"), local_hour=local_times.dt.hour)


def score_flights(rows, reference_start, reference_end):
    """Monitor `rows` with the demo's features and segments, and return the alerts and the incidents."""
    features = ["dep_delay", "arr_delay", "dep_time", "air_time", "distance", "carrier", "dest"]
    platform = MemoryPlatform((rows.time_hour.max() + pd.Timedelta(hours=12)).timestamp())
    platform.write_file("flights", rows[["time_hour", "origin", *features]])
    platform.create_monitor(
        timestamp="time_hour",
        timezone=ZONE,
        reference={"start": reference_start, "end": reference_end},
        features=features,
        segments=["origin"],
        schedule={"delay": "1m"},
    ).run()
    alerts = platform.read_table("alerts")
    alerts["date"] = alerts.window_start.dt.tz_convert(ZONE).dt.strftime("%Y-%m-%d")
    return alerts, platform.read_table("incidents")


def test_blizzard_is_located_in_the_afternoon(flights):
    alerts, _ = score_flights(flights.query("date <= '2013-02-08'"), "2013-01-01", "2013-02-01")
    (alert,) = alerts.query("date == '2013-02-08' and feature == 'dep_delay' and segment_key.isna()").itertuples()
    first_hour, last_hour = map(int, re.fullmatch(r"hour\(.*\) BETWEEN (\d+) AND (\d+)", alert.slice).groups())
    assert first_hour in (14, 15)
    assert last_hour >= 22

    rows = flights.query("date == '2013-02-08'")
    is_inside = rows.local_hour.between(first_hour, last_hour)
    rates = rows.dep_delay.isna().groupby(is_inside).mean()
    assert f"{rates[True]:.0%} of those rows are affected, and {rates[False]:.0%} of the rest" in alert.message


def test_each_incident_around_5_december_has_one_location(flights):
    rows = flights.query("date < '2013-02-01' or '2013-11-21' <= date <= '2013-12-06'")
    alerts, incidents = score_flights(rows, "2013-01-01", "2013-02-01")
    # After 09:00, a third of LGA's flights and a fifth of EWR's were cancelled, and few of JFK's.
    critical_alerts = alerts.query("date == '2013-12-05' and severity == 'critical'")
    (incident,) = incidents[incidents.incident_id.isin(critical_alerts.incident_id)].itertuples()
    assert "'LGA'" in incident.slice
    assert "'JFK'" not in incident.slice
    assert incident.slice in incident.message
    for condition in alerts.slice.dropna():
        assert not all(airport in condition for airport in ("EWR", "JFK", "LGA"))
    for incident in incidents.itertuples():
        statements = re.findall(f"It is where|It began in the rows where|{UNIFORM_STATEMENT}", incident.message)
        assert len(statements) <= 1
        assert UNIFORM_STATEMENT not in statements or pd.isna(incident.slice)
