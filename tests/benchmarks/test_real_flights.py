"""The flights of 2013, forward in time from a four-week reference."""

from datetime import datetime

from scripts.benchmarks.alerts import faults, tables
from scripts.benchmarks.alerts.trial import Trial


def test_a_year_has_few_incidents_and_storms_and_severe_faults_are_critical():
    trial = Trial(tables.load_flights())
    incidents = trial.control_history.incidents
    months = trial.table.months
    assert len(incidents) <= 2 * months
    assert len(trial.control_history.pages) <= months
    blizzard_days = {tables.DAILY.to_instant(datetime(2013, 2, day)) for day in (8, 9)}
    blizzard_severities = []
    for incident in incidents:
        if any(alert.window_start in blizzard_days for alert in incident.alerts):
            blizzard_severities.append(incident.severity)
    assert blizzard_severities == ["critical"]
    outcomes = trial.measure_outcomes(trial.plan_injections(faults.SEVERE_FAULTS, seed=0))
    assert all(outcome.is_found for outcome in outcomes)
    assert sum(outcome.is_paged for outcome in outcomes) >= 0.9 * len(outcomes)


def test_shared_runs_send_the_same_pages_as_daily_runs():
    trial = Trial(tables.load_table("flights", None, scored_day_count=16))
    days = list(trial.scored_days)
    for day_index in (0, 4, 5, 7, 14):  # The last day repeats the one a week earlier.
        days[day_index] = {**days[day_index], "distance": days[day_index]["distance"] * 100}
    days[2] = {}
    daily_pages = trial.monitor.score_days(days, run_every_day=True).pages
    assert len(daily_pages) >= 3
    assert sorted(trial.monitor.score_days(days).pages) == sorted(daily_pages)
