"""The report of a monitor in each operational state. The real pipeline writes these stores, in memory."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from drift_spark.core.calendar.windows import DAY, HOUR, Calendar
from drift_spark.core.errors import DriftError
from tests.memory.daily_table import DailyTable
from tests.memory.monitor import MemoryPlatform
from tests.views.browser import (
    click_and_wait,
    enter_window_label,
    navigate_to,
    open_report,
    read_definition_list,
    read_inner_text,
    read_table_column,
    read_table_rows,
)
from tests.views.conftest import create_platform_reader, write_report
from tests.views.incident_assertions import verify_incident_pages
from tests.views.synthetic_store import CALENDAR, START, build_alert_row, build_baseline_row, build_result_row

ROW_COUNT = 600
REFERENCE_DAYS = 14
FEATURES = ["restated", "acknowledged", "muted", "worsened"]
FIRST_NULL_DAY_BY_FEATURE = {"acknowledged": 17, "muted": 19, "worsened": 21}


def write_day(table, day, **null_rates):
    """Write a day of standard normal features. `null_rates` holds the proportion of nulls by feature."""
    columns = {feature: table.rng.normal(size=ROW_COUNT) for feature in FEATURES}
    for feature, first_day in FIRST_NULL_DAY_BY_FEATURE.items():
        if day >= first_day:
            null_rates.setdefault(feature, 0.2)
    for feature, null_rate in null_rates.items():
        columns[feature][table.rng.random(ROW_COUNT) < null_rate] = np.nan
    table.write_day(day, ROW_COUNT, **columns)


def create_monitor(table, **settings):
    return table.create_monitor(REFERENCE_DAYS, features=FEATURES, **settings)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Return a store with one incident for each of FEATURES, which is named for that incident's state."""
    table = DailyTable()
    for day in range(23):
        write_day(table, day, restated=0.3 if day == 15 else 0)
    monitor = create_monitor(table)
    monitor.run()
    incident_ids = {incident.features[0]: incident.incident_id for incident in monitor.incidents()}
    monitor.acknowledge([incident_ids["acknowledged"], incident_ids["worsened"]], "A fix is coming")
    monitor.mute("2024-02-01", "Planned move", feature="muted")
    write_day(table, 15)
    write_day(table, 23, worsened=1)
    monitor.run()
    report = write_report(create_platform_reader(table.platform), tmp_path_factory.mktemp("shop"), table.platform.now)
    return SimpleNamespace(table=table, incident_ids=incident_ids, report=report)


@pytest.fixture
def shop_table(shop):
    """Return a copy of the shop's table and store, which a test may change."""
    table = DailyTable(seed=1)
    table.platform = shop.table.platform.copy()
    return table


def open_platform_report(page, platform, directory, fragment=""):
    open_report(page, write_report(create_platform_reader(platform), directory, platform.now), fragment)


def read_commands(page):
    return [text.split()[1] for text in page.locator(".commands code").all_inner_texts()]


def test_each_incident_state_is_listed_and_explained(page, shop):
    open_report(page, shop.report, "#page=incidents")
    state_by_name = {row["Incident"]: row["State"] for row in read_table_rows(page, "incidents")}
    assert state_by_name == {
        "acknowledged": "Acknowledged",
        "muted": "Muted",
        "worsened": "Open",
        "restated": "Withdrawn",
    }
    for feature, expected_texts, expected_commands in (
        ("acknowledged", ["on 2024-01-24 12:00: A fix is coming", "no notifications unless"], ["rows", "accept"]),
        ("muted", ["until 2024-02-01 00:00: Planned move"], ["rows", "accept"]),
        ("worsened", ["A fix is coming", "sends notifications again"], ["ack", "rows", "accept"]),
        ("restated", ["no longer support it"], []),
    ):
        navigate_to(page, f"#incident={shop.incident_ids[feature]}")
        notice_text = read_inner_text(page, "#incident .notice")
        assert all(text in notice_text for text in expected_texts), notice_text
        assert read_commands(page) == expected_commands


def test_withdrawn_incident_shows_its_window_as_restated_and_is_not_open(page, shop):
    open_report(page, shop.report, f"#incident={shop.incident_ids['restated']}")
    statistics = read_definition_list(page)
    assert read_inner_text(page, "#evidence .covers").startswith("Whole table · 2024-01-16")
    assert [statistics["Status"], statistics["Missing"]] == ["OK", "0.0%"]
    assert "Alert" not in read_inner_text(page, "#evidence")
    navigate_to(page, "#page=overview")
    assert "restated" not in read_table_column(page, "incidents", "Incident")


def test_state_counts_the_silenced_incidents(page, shop):
    open_report(page, shop.report)
    assert "3 open incidents" in read_inner_text(page, "#state")
    assert "1 acknowledged, 1 muted" in read_inner_text(page, "#state")
    assert page.locator("#outdated").count() == 0


def test_merged_incident_is_not_called_unsupported(open_monitor):
    ended = {"state": "withdrawn", "incident_state": "ended", "incident_end": START, "end_reason": "merged"}
    page = open_monitor(
        "#incident=m", results=[build_result_row(0)], alerts=[build_alert_row("m", START, "age", **ended)]
    )
    assert "belong to an earlier incident" in read_inner_text(page, "#incident .notice")


def test_failed_run_is_shown_on_every_page(page, shop, shop_table, tmp_path):
    with pytest.raises(DriftError) as failure:
        create_monitor(shop_table, timestamp="absent").run()
    open_platform_report(page, shop_table.platform, tmp_path)
    assert read_inner_text(page, "#state h1") == "The last run failed"
    assert read_inner_text(page, "#last-run .figure") == "Failed"
    assert str(failure.value).splitlines()[0] in read_inner_text(page, "#gaps")
    for fragment in (f"#incident={shop.incident_ids['muted']}", "#feature=muted", "#page=runs"):
        navigate_to(page, fragment)
        assert page.locator("#outdated:visible").inner_text().startswith("The last run failed.")
    assert read_table_column(page, "runs", "Status") == ["Failed", "Succeeded", "Succeeded"]


def test_overdue_monitor_names_its_last_success_on_every_page(page, shop_table, tmp_path):
    shop_table.platform.now += 3 * DAY
    open_platform_report(page, shop_table.platform, tmp_path)
    assert read_inner_text(page, "#state h1") == "The monitor is overdue"
    assert read_inner_text(page, "#last-run .figure") == "Overdue"
    assert "began on 2024-01-25 12:00. This report was generated on 2024-01-28 12:00" in read_inner_text(page, "#gaps")
    navigate_to(page, "#page=features")
    assert page.locator("#outdated:visible").inner_text().startswith("The monitor is overdue.")


def test_second_baseline_keeps_the_evidence_of_the_first(page, shop, shop_table, tmp_path):
    monitor = create_monitor(shop_table, reference={"start": "2024-01-02", "end": "2024-01-16"})
    monitor.baseline(reason="Retrained")
    for day in (24, 25):
        write_day(shop_table, day)
    monitor.run()
    open_platform_report(page, shop_table.platform, tmp_path, "#page=runs")
    assert read_table_column(page, "baselines", "Reference") == [
        "2024-01-02 until 2024-01-16",
        "2024-01-01 until 2024-01-15",
    ]
    navigate_to(page, f"#incident={shop.incident_ids['muted']}")
    for window, version in (("2024-01-24", "1"), ("2024-01-25", "2")):
        enter_window_label(page, window)
        assert read_definition_list(page)["Baseline"] == version
    subject_counts = verify_incident_pages(page, tmp_path / "report.html", create_platform_reader(shop_table.platform))
    assert subject_counts["feature"] >= 3


def test_hourly_incident_in_a_repeated_hour_opens_at_that_hour(page, tmp_path):
    # In Paris, the clocks went back from 03:00 to 02:00 on 2024-10-27. `fault_start` is the second 02:00.
    first_start = pd.Timestamp("2024-10-25 22:00", tz="UTC")
    fault_start = pd.Timestamp("2024-10-27 01:00", tz="UTC")
    timestamps = pd.date_range(first_start, periods=30 * ROW_COUNT, freq=f"{HOUR // ROW_COUNT}s")
    values = np.random.default_rng(0).normal(size=len(timestamps))
    values[(timestamps >= fault_start) & (timestamps.minute < 40)] = np.nan
    platform = MemoryPlatform(now=timestamps[-1].timestamp() + HOUR)
    platform.write_file("rows", pd.DataFrame({"ts": timestamps, "x": values}))
    reference = {"start": "2024-10-26", "end": "2024-10-26 22:00"}
    platform.create_monitor(window="1h", timezone="Europe/Paris", reference=reference, features=["x"]).run()

    page.set_viewport_size({"width": 360, "height": 640})
    open_platform_report(page, platform, tmp_path)
    assert page.locator("#window").evaluate("input => input.scrollWidth <= input.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    click_and_wait(page, page.locator("#incidents a").first)
    assert read_definition_list(page, "incident")["Since"] == "2024-10-27 02:00 +0100"
    click_and_wait(page, page.locator("#alerts a").last)
    assert read_inner_text(page, "#evidence .covers").startswith("Whole table · 2024-10-27 02:00 +0100")
    assert read_definition_list(page)["Missing"] == "66.7%"
    page.keyboard.press("ArrowLeft")
    page.wait_for_selector("#evidence .covers:has-text('+0200')")
    assert read_definition_list(page)["Missing"] == "0.0%"


def test_hourly_window_at_midnight_is_shown_with_its_time(open_monitor):
    baseline = build_baseline_row(calendar=Calendar("1h", CALENDAR.zone))
    page = open_monitor(baselines=[baseline], results=[build_result_row(0, window_end=START + HOUR)])
    assert read_inner_text(page, "#newest-window .figure") == "2024-01-01 00:00"
