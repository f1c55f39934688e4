"""The `status` command and the index page of a store's report, tested through the CLI."""

import json
import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from drift_spark.cli import app
from drift_spark.cli.output import print_status
from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.views.monitor_state import get_monitor_state
from drift_spark.views.status import read_monitor_status
from tests.views.browser import read_inner_text, read_table_column, read_table_rows
from tests.views.synthetic_store import (
    NOW,
    START,
    build_alert_row,
    build_baseline_row,
    build_degraded_performance_rows,
    build_monitor_tables,
    build_region_segment,
    build_result_row,
    build_run_row,
    create_memory_reader,
    write_monitor_tables,
)

LOANS_TABLES = build_monitor_tables(["income", "age"], 30, ["a", "b", "c"])


def run_cli(*arguments, expected_exit_code=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.output


def get_roc_auc(day, column):
    """Return `column` of the whole-table ROC AUC row for the window `day` days after START."""
    whole_table_rows = [row for row in LOANS_TABLES["performance"] if row.get("segment_key") is None]
    window_rows = [row for row in whole_table_rows if row["window_start"] == START + day * DAY]
    [row] = [row for row in window_rows if row["metric"] == "roc_auc"]
    return row[column]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Return a store of four monitors: healthy, with open incidents, overdue, and failing without a baseline."""
    directory = tmp_path_factory.mktemp("monitors") / "store"
    minute_ago = time.time() - 60
    healthy_tables = {"baselines": [build_baseline_row()], "results": [build_result_row(0, n_rows=5)]}
    write_monitor_tables(directory, "a quiet one", **healthy_tables, runs=[build_run_row(minute_ago)])
    write_monitor_tables(directory, "loans", **LOANS_TABLES | {"runs": [build_run_row(minute_ago)]})
    write_monitor_tables(directory, "Loans", **healthy_tables, runs=[build_run_row(NOW)])
    failed_run = build_run_row(minute_ago, status="failed", error="The source does not exist")
    write_monitor_tables(directory, "new", runs=[failed_run])
    return directory


def test_index_page_sorts_by_severity_and_links_to_each_report(page, store, tmp_path):
    run_cli("report", store, "--out", tmp_path / "all #1.html")
    assert len({path.name.lower() for path in tmp_path.glob("*.html")}) == 5
    page.goto((tmp_path / "all #1.html").as_uri())
    loans_row, overdue_row, failed_row, healthy_row = read_table_rows(page, "monitors")
    assert read_table_column(page, "monitors", "Monitor") == ["loans", "Loans", "new", "a quiet one"]
    assert loans_row["Realised"] == f"ROC AUC {get_roc_auc(28, 'value'):.4g}, against 0.8 in the reference 2024-01-29"
    assert loans_row["Estimated"] == f"ROC AUC is estimated at {get_roc_auc(29, 'estimate'):.4g} 2024-01-30"
    assert "overdue" in overdue_row["State"]
    assert overdue_row["Last run"].startswith("2024-01-31 12:00")
    assert read_inner_text(page, "footer").endswith("Times are in America/New_York.")
    assert page.get_by_role("alert").count() == 0
    assert "failed" in failed_row["State"]
    assert "No open incidents" in healthy_row["State"]
    for name in ("new", "Loans", "a quiet one"):
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_selector("body[data-shown]")
        assert read_inner_text(page, ".brand") == name
        page.get_by_role("link", name="All monitors").click()
    page.get_by_role("link", name="age in region = north").click()
    page.wait_for_selector("body[data-shown]")
    assert read_inner_text(page, "#incident h1") == "age in region = north"
    assert read_inner_text(page, "#evidence .covers").startswith("region = north · 2024-01-30")
    page.goto((tmp_path / "all #1.html").as_uri() + "#incident=newer")
    assert "No monitor has the incident “newer”" in page.get_by_role("alert").inner_text()
    page.goto((tmp_path / "all #1.html").as_uri() + "#incident=break", wait_until="commit")
    assert "partner = 'C'" in page.locator("#incident").inner_text()


def test_index_page_shows_monitors_of_different_zones_in_utc_and_names_the_metric_that_fell(page, tmp_path):
    alert = build_alert_row("i", START, "age", message="'age': '#h3fa9' is new.", reference="recent")
    for name, zone in (("east", "Asia/Tokyo"), ("west", "America/New_York")):
        baselines = [build_baseline_row(calendar=Calendar("1d", zone))]
        write_monitor_tables(tmp_path / "store", name, baselines=baselines, runs=[build_run_row(NOW)])
    write_monitor_tables(tmp_path / "store", "west", alerts=[alert], performance=build_degraded_performance_rows())
    run_cli("report", tmp_path / "store", "--out", tmp_path / "all.html")
    page.goto((tmp_path / "all.html").as_uri())
    west_row, east_row = read_table_rows(page, "monitors")
    assert west_row["Last run"] == east_row["Last run"] == "2024-01-31 17:00 succeeded, overdue"
    assert west_row["Realised"] == "Accuracy fell to 0.71, below its threshold of 0.86 2024-01-01 05:00"
    assert read_table_column(page, "incidents", "Since") == ["2024-01-01 05:00 1 window"]
    assert read_inner_text(page, "footer").endswith("Times are in UTC.")
    assert "hash of a private value" in read_inner_text(page, "main")


def test_terminal_output_names_the_metric_that_fell_and_the_window_of_a_message(capsys):
    alerts = [build_alert_row("i", START + day * DAY, "age", message="Moved.") for day in (0, 3)]
    tables = {"baselines": [build_baseline_row()], "alerts": alerts, "performance": build_degraded_performance_rows()}
    print_status(read_monitor_status(create_memory_reader(**tables), NOW))
    output = " ".join(capsys.readouterr().out.split())
    assert "Check labels: Accuracy fell to 0.71" in output
    assert "2024-01-04" in output


def test_prometheus_output_matches_the_status(store):
    families = text_string_to_metric_families(run_cli("status", store, "--prometheus"))
    samples = {}
    for family in families:
        for sample in family.samples:
            metric_name = sample.name.removeprefix("drift_spark_")
            label_values = sorted(sample.labels.values())
            samples[metric_name, *label_values] = sample.value
    assert samples["last_success_timestamp_seconds", "Loans"] == NOW
    assert samples["last_success_timestamp_seconds", "new"] == 0
    assert [samples["overdue", name] for name in ("Loans", "loans")] == [1, 0]
    assert [samples["last_run_failed", name] for name in ("new", "loans")] == [1, 0]
    assert samples["open_incidents", "critical", "loans", "open"] == 2
    assert samples["open_incidents", "a quiet one", "critical", "open"] == 0
    assert samples["newest_window_features", "drift", "loans"] == 1
    assert samples["performance", "loans", "realised", "roc_auc"] == get_roc_auc(28, "value")
    assert samples["performance", "estimated", "loans", "roc_auc"] == get_roc_auc(29, "estimate")
    assert "Choose --json or --prometheus" in run_cli("status", store, "--prometheus", "--json", expected_exit_code=2)


def test_terminal_output_shows_performance_and_unevaluated_results(store, tmp_path):
    assert f"ROC AUC {get_roc_auc(28, 'value'):.4g} on 2024-01-29" in run_cli("status", store)
    assert len(json.loads(run_cli("status", store, "--json"))) == 4
    results = [
        build_result_row(0, "age", "drift", psi=0.9),
        build_result_row(0, "income", "drift", psi=0.3),
        build_result_row(0, "size", "ok", psi=2.0),
        build_result_row(0, "rare", "low_sample"),
        build_result_row(0, "age", "no_baseline", **build_region_segment("west")),
    ]
    baselines = [
        build_baseline_row("age", importance=0.1),
        build_baseline_row("income", importance=0.2),
        build_baseline_row("size", importance=0.7),
    ]
    write_monitor_tables(
        tmp_path / "store", baselines=baselines, results=results, performance=LOANS_TABLES["performance"]
    )
    config = {
        "name": "loans",
        "source": {"path": "in"},
        "timestamp": "ts",
        "store": {"path": "store"},
        "reference": {"start": "2023-12-01", "end": "2024-01-01"},
    }
    (tmp_path / "loans.yaml").write_text(json.dumps(config))
    output = run_cli("status", tmp_path / "loans.yaml")
    assert "Too few rows: rare" in output
    assert "No baseline: region = west" in output
    assert f"estimated {get_roc_auc(29, 'estimate'):.4g} on 2024-01-30" in output
    assert output.index(" 20%") < output.index(" 10%") < output.index(" 70%")


@pytest.mark.parametrize(
    ("table_overrides", "expected_level"),
    [
        ({}, "good"),
        ({"results": []}, "none"),
        ({"results": [build_result_row(0), build_result_row(1, status="low_sample")]}, "warning"),
        ({"runs": [build_run_row(NOW - 9), build_run_row(NOW - 1, status="failed")]}, "critical"),
        ({"runs": [build_run_row(NOW - 3 * DAY), build_run_row(NOW - 1, command="baseline")]}, "critical"),
        ({"alerts": [build_alert_row("w", START, "age", state="withdrawn")]}, "good"),
        ({"alerts": [build_alert_row("w", START, "age", severity="warning")]}, "warning"),
    ],
)
def test_state_is_good_only_if_runs_succeed_and_features_are_evaluated(table_overrides, expected_level):
    tables = {"baselines": [build_baseline_row()], "results": [build_result_row(0)], "runs": [build_run_row(NOW - 9)]}
    tables.update(table_overrides)
    status = read_monitor_status(create_memory_reader(**tables), NOW)
    assert get_monitor_state(status).tone == expected_level


def test_status_and_report_do_not_import_pyspark_sklearn_or_scipy_stats(store, tmp_path):
    program = f"""
import sys
from drift_spark.cli import main
main(["status", {str(store)!r}])
main(["report", {str(store)!r}, "--out", {str(tmp_path / "report.html")!r}])
assert not {{"pyspark", "sklearn", "scipy.stats"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
