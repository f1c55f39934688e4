"""Faults that follow, or coincide with, another break, an acceptance, a holiday or very small windows."""

import numpy as np
import pandas as pd
import pytest

from drift_spark.store.tables.scored_windows import ScoredWindowRepository
from tests.detection.scenario import Scenario

COLORS = np.array(["red", "green", "blue", "black"], dtype=object)


def replace_rows(scenario, proportion, value):
    return lambda values: np.where(scenario.rng.random(len(values)) < proportion, value, values)


def create_color_scenario(day_count, **settings):
    scenario = Scenario(features=["x", "color"], **settings)
    scenario.change(range(day_count), color=lambda rows: scenario.rng.choice(COLORS, len(rows)))
    return scenario


def test_accepting_a_shift_leaves_the_null_break_open():
    scenario = Scenario()
    scenario.change(range(30, 40), x=lambda x: x + 1)
    scenario.change(range(33, 40), x=replace_rows(scenario, 0.4, np.nan))
    scenario.score(35)
    scenario.monitor.accept(scenario.read_alerts().query("day == 30").incident_id.item(), reason="expected")
    scenario.score(40)
    breaks = scenario.read_alerts().query("day >= 35 and incident_type == 'break'")
    assert list(breaks.day) == list(range(35, 40))
    assert set(breaks.kind) == {"missing_values"}
    assert set(breaks.incident_id) == set(
        scenario.read_alerts().query("day == 33 and kind == 'missing_values'").incident_id
    )


@pytest.mark.parametrize("fault_day", [36, 110])
@pytest.mark.parametrize(("fault", "expected_text"), [("placeholder", "'n/a'"), ("space", "with a trailing space")])
def test_new_values_during_a_standing_new_category_are_another_incident(fault_day, fault, expected_text):
    day_count = fault_day + 3
    scenario = create_color_scenario(day_count)
    scenario.change(range(30, day_count), color=replace_rows(scenario, 0.1, "teal"))
    if fault == "placeholder":
        scenario.change([fault_day], color=replace_rows(scenario, 0.2, "n/a"))
    else:
        scenario.change([fault_day], color=lambda color: np.where(np.arange(1000) % 2, color + " ", color))
    scenario.score(day_count)

    alerts = scenario.read_alerts().query("feature == 'color'")
    (fault_alert,) = alerts.query("day == @fault_day").itertuples()
    assert (fault_alert.kind, fault_alert.severity) == ("new_category", "critical")
    assert expected_text in fault_alert.message
    assert "'teal' (" not in fault_alert.message
    standing_alerts = alerts.query("day != @fault_day")
    assert standing_alerts.day.max() == day_count - 1
    assert standing_alerts.incident_id.nunique() == 1
    assert fault_alert.incident_id not in set(standing_alerts.incident_id)


def test_one_day_fault_in_the_opposite_direction_does_not_end_a_standing_shift():
    scenario = Scenario()
    scenario.change(range(30, 45), x=lambda x: x + 1)
    scenario.change([40], x=lambda x: x - 3)
    scenario.score(45)
    alerts = scenario.read_alerts().query("incident_type == 'break'")
    assert list(alerts.day) == list(range(30, 45))
    assert alerts.query("day != 40").incident_id.nunique() == 1
    assert list(alerts.dropna(subset="escalation").day) == [30, 40]


def test_extra_decimals_that_counts_do_not_reveal_stop_paging():
    scenario = Scenario()
    scenario.change(range(60), x=lambda x: np.round(100 * x))
    scenario.change(range(30, 60), x=lambda x: x + 0.123)
    # Only these days have values outside the range, and so a profile.
    scenario.change(range(30, 60, 5), x=lambda x: np.where(np.arange(1000) < 4, 1000.123 + np.arange(1000), x))
    scenario.score(60)
    alerts = scenario.read_alerts()
    assert list(alerts.day) == list(range(30, 60, 5))
    assert list(alerts.dropna(subset="escalation").day) == [30, 35]


def test_handful_of_sunday_rows_neither_hides_a_weekday_fault_nor_pages():
    scenario = create_color_scenario(70, get_row_count=lambda day: (500, 500, 500, 500, 500, 100, 4 + day % 9)[day % 7])
    # A Sunday's rows come from one visitor, so they are alike.
    sundays = range(6, 70, 7)
    scenario.change(sundays[4:], color=lambda color: np.full(len(color), "black"), x=lambda x: x + 2)
    scenario.change(sundays[::2], x=lambda x: np.where(np.arange(len(x)) % 2, np.nan, x))
    fault_days = [30, 36, 46, 52, 64]
    scenario.change(fault_days, x=replace_rows(scenario, 0.25, np.nan))
    scenario.score(70)
    critical_alerts = scenario.read_alerts().query("severity == 'critical'")
    assert critical_alerts[["day", "kind"]].values.tolist() == [[day, "missing_values"] for day in fault_days]


@pytest.mark.parametrize(
    ("column", "row_count", "value", "severity"),
    [("x", 15, np.inf, "warning"), ("prediction", 110, -np.inf, "critical")],
)
def test_infinite_values_raise_an_alert_that_says_so(column, row_count, value, severity):
    scenario = Scenario(model={"task": "regression", "prediction": "prediction"})
    scenario.change(range(33), prediction=lambda rows: scenario.rng.normal(100, 10, len(rows)))
    scenario.change([30, 31], **{column: lambda values: np.where(np.arange(1000) < row_count, value, values)})
    scenario.score(31)
    scenario.score(33)
    alerts = scenario.read_alerts()
    assert alerts[["day", "feature", "severity"]].values.tolist() == [[30, column, severity], [31, column, severity]]
    assert alerts.message.str.contains(f"infinite in {row_count / 10:g}% of values").all()


def test_infinite_values_at_the_rate_of_the_reference_raise_no_alert():
    scenario = Scenario()
    scenario.change(range(40), x=replace_rows(scenario, 0.02, np.inf))
    scenario.change([38], x=replace_rows(scenario, 0.2, np.inf))
    scenario.score(40)
    assert list(scenario.read_alerts().day) == [38]


@pytest.mark.parametrize("value", [np.nan, -999])
@pytest.mark.parametrize("daily_shift", [0, 0.02])
def test_drift_is_reported_during_an_unaccepted_break(value, daily_shift):
    scenario = Scenario()
    for day in range(40, 65):
        scenario.change([day], x=lambda x, shift=daily_shift * (day - 40): x + shift)
    scenario.change(range(30, 65), x=replace_rows(scenario, 0.15, value))
    scenario.score(65)
    last_alerts = scenario.read_alerts().query("day == 64")
    assert sorted(last_alerts.incident_type) == (["break", "drift"] if daily_shift else ["break"])
    assert daily_shift or "drift" not in set(scenario.read_alerts().incident_type)


def test_renamed_category_is_not_also_drift():
    scenario = create_color_scenario(45)
    scenario.change(range(30, 45), color=lambda color: np.where(color == "red", "crimson", color))
    scenario.score(45)
    assert set(scenario.read_alerts().incident_type) == {"break"}


@pytest.mark.parametrize("version", [None, "version"])
def test_shift_in_the_score_on_a_holiday_is_a_warning(version):
    memorial_day = 147
    model = {"task": "binary", "score": "score", "version": version}
    scenario = Scenario(first_day=memorial_day - 35, model=model, alerts={"holidays": "US"})
    scenario.change(range(37), score=lambda _: scenario.rng.beta(2, 5, 1000), version=lambda _: np.full(1000, "v1"))
    scenario.change([35], score=lambda _: scenario.rng.beta(4, 4, 1000))
    scenario.score(37)
    assert scenario.read_alerts()[["day", "feature", "severity"]].values.tolist() == [[35, "score", "warning"]]


def test_break_in_few_rows_of_a_segment_stays_a_warning():
    scenario = Scenario(segments=["shop"], get_row_count=lambda day: 5000)
    scenario.change(range(35), shop=lambda rows: np.where(rows < 100, "small", "large"))
    scenario.change(range(30, 35), x=lambda x: np.where(np.arange(len(x)) < 40, np.nan, x))
    scenario.score(35)
    alerts = scenario.read_alerts()
    assert alerts[["day", "severity"]].values.tolist() == [[day, "warning"] for day in range(30, 35)]


def test_nulls_beyond_every_earlier_outage_are_critical():
    scenario = Scenario()
    for day, proportion in enumerate(np.resize([0.0, 0.12, 0.0, 0.02, 0.16, 0.0, 0.06, 0.0, 0.01], 45)):
        scenario.change([day], x=replace_rows(scenario, proportion, np.nan))
    scenario.change([43], x=replace_rows(scenario, 0.25, np.nan))
    scenario.score(45)
    assert scenario.read_alerts()[["day", "kind", "severity"]].values.tolist() == [[43, "missing_values", "critical"]]


def test_volatile_feature_that_is_divided_by_twelve_alerts():
    scenario = Scenario(get_row_count=lambda day: 48)
    for day in range(45):
        scenario.change([day], x=lambda x: scenario.rng.uniform(4, 12) + x / 5)
    scenario.change([5], x=lambda x: np.where(np.arange(48) < 3, 0.1, x))
    scenario.change([43], x=lambda x: x / 12)
    scenario.score(45)
    assert scenario.read_alerts()[["day", "feature"]].values.tolist() == [[43, "x"]]


def list_paged_days(scenario, feature):
    alerts = scenario.read_alerts().query("feature == @feature and severity == 'critical'")
    return sorted(set(alerts.dropna(subset="escalation").day))


@pytest.mark.parametrize(("divisor", "expected_days"), [(12, [43]), (3, [])])
def test_volatile_feature_with_rare_negative_values_pages_when_its_scale_falls_tenfold(divisor, expected_days):
    scenario = Scenario(get_row_count=lambda day: 48)
    for day, level in enumerate(np.resize([8, 5, 11, 6, 12, 4, 9, 10, 5.5, 7, 11.5], 45)):
        scenario.change([day], x=lambda x, level=level: level + x / 5)
    scenario.change([5], x=lambda x: np.where(np.arange(48) < 3, -1.0, x))
    scenario.change([43], x=lambda x: x / divisor)
    scenario.score(45)
    assert list_paged_days(scenario, "x") == expected_days


@pytest.mark.parametrize(("recurring_rows", "expected_days"), [(60, []), (10, [43])])
def test_tenfold_fall_of_a_volatile_feature_pages_unless_it_is_to_recurring_values(recurring_rows, expected_days):
    scenario = Scenario(get_row_count=lambda day: 100)
    for day, row_count in enumerate(np.resize([50, 5, 85, 45, 10, 80, 55, 84, 3, 48, 82], 45)):
        scenario.change([day], x=lambda x, limit=row_count: np.where(np.arange(100) < limit, 2.0, 10 * x))
    scenario.change([43], x=lambda x: np.where(np.arange(100) < recurring_rows, 2.0, scenario.rng.uniform(2, 3, 100)))
    scenario.score(45)
    assert list_paged_days(scenario, "x") == expected_days


def test_new_values_page_beside_a_steady_new_category_in_clustered_rows():
    scenario = Scenario(features=["x", "color"])
    for day, burst_rows in enumerate(np.resize([40, 300, 60, 20, 280, 50, 30, 90, 10], 52)):
        scenario.change([day], color=lambda rows, limit=burst_rows: np.where(rows < limit, "blue", "red"))
    scenario.change([9], color=lambda color: np.where(np.arange(1000) < 997, color, "pink"))
    scenario.change(range(28, 52), color=lambda color: np.where(np.arange(1000) % 12, color, "teal"))
    scenario.change([50], color=replace_rows(scenario, 0.2, "n/a"))
    scenario.score(52)
    assert list_paged_days(scenario, "color") == [50]


def test_stuck_value_pages_while_a_standing_shift_has_all_rows_in_one_cell():
    scenario = Scenario()
    scenario.change([3], x=lambda x: np.where(np.arange(1000) < 2, 900.0, x))
    scenario.change(range(29, 40), x=lambda x: x + 500)
    scenario.change([37], x=lambda x: np.full(1000, 505.25))
    scenario.score(40)
    assert list_paged_days(scenario, "x") == [29, 37]


def test_message_gives_the_proportion_of_the_named_value_when_several_values_are_new():
    scenario = Scenario()
    scenario.change(range(31), x=lambda _: np.resize([1.0] * 7 + [2.0] * 2 + [3.0], 1000))
    scenario.change([30], x=lambda x: np.concatenate([np.full(700, 1.5), np.full(100, 2.5), x[800:]]))
    scenario.score(31)
    assert "the single value 1.5 is 70% of values" in scenario.read_alerts().message.item()


def test_sentinel_in_one_row_of_a_small_window_is_named():
    scenario = Scenario(get_row_count=lambda day: 24)
    scenario.change(range(32), x=lambda x: 300 * x)
    scenario.change([30], x=lambda x: np.where(np.arange(24) == 0, -999, x))
    scenario.score(32)
    (alert,) = scenario.read_alerts().itertuples()
    assert (alert.day, alert.severity) == (30, "critical")
    assert "4.2% of values are -999" in alert.message


def create_overlapping_faults(day_count):
    scenario = create_color_scenario(day_count)
    scenario.change(
        range(29, day_count), color=replace_rows(scenario, 0.1, "teal"), x=replace_rows(scenario, 0.15, np.nan)
    )
    scenario.change([38, 39], color=replace_rows(scenario, 0.3, "n/a"))
    scenario.change([41, 42], x=lambda x: x * 100, color=lambda color: np.full(len(color), "red"))
    scenario.change(range(44, day_count), x=lambda x: x + 0.3)
    return scenario


def test_backfill_equals_daily_runs_with_overlapping_faults():
    backfill = create_overlapping_faults(52)
    backfill.score(52)
    daily = create_overlapping_faults(52)
    for day_count in (29, *range(36, 53)):
        daily.score(day_count)
    # A slice is located only in the run in which its break begins.
    columns = backfill.read_findings().columns.drop("slice")
    pd.testing.assert_frame_equal(daily.read_findings()[columns], backfill.read_findings()[columns])


def test_state_and_history_do_not_grow_with_the_length_of_a_break(monkeypatch):
    scenario = create_color_scenario(201, get_row_count=lambda day: 300)
    scenario.change(range(29, 201), color=replace_rows(scenario, 0.2, "teal"), x=lambda x: x * 100)
    window_counts = []
    read_counts = ScoredWindowRepository.read_counts

    def record_window_count(repository, windows, baseline):
        window_counts.append(len(windows))
        return read_counts(repository, windows, baseline)

    monkeypatch.setattr(ScoredWindowRepository, "read_counts", record_window_count)
    sizes = []
    for day in (100, 200):
        scenario.score(day)
        window_counts.clear()
        scenario.score(day + 1)
        sizes.append((sum(window_counts), len(scenario.read_findings().query("day == @day"))))
    assert sizes == [(63, 2), (63, 2)]
