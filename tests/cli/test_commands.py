"""End-to-end tests of the commands."""

import json
import shlex

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from drift_spark.cli import app
from tests.stores import (
    build_settings,
    generate_day_rows,
    generate_days,
    read_store_table,
    read_table_versions,
    write_source_file,
)
from tests.test_docs import read_code_blocks


def run_command(*arguments, expected_status=0):
    """Invoke the CLI, check its exit status, and return its output, which is parsed if it is JSON."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == expected_status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def write_config(directory, **overrides):
    settings = build_settings(directory, schedule={"stale_after": 0}, **overrides)
    config_path = directory / f"{settings['name']}.yaml"
    config_path.write_text(yaml.safe_dump(settings))
    return config_path


@pytest.mark.usefixtures("spark", "memory_reader")
def test_the_readme_commands_succeed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_source_file(tmp_path, "all", generate_days(0, 8))
    (tmp_path / "data").rename(tmp_path / "orders")
    script_lines = "".join(read_code_blocks("README.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in script_lines if line.startswith("drift-spark")]
    assert [command[0] for command in commands] == ["init", "run", "report"]
    for command in commands:
        run_command(*command)
    assert "colour" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("code_generation", "memory_store")
def test_init_writes_a_config_that_passes_check_and_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = generate_days(0, 8)
    rows = rows.assign(ts=rows.ts.dt.strftime("%d/%m/%Y %H:%M"), id=rows.index, month=1, zip=rows["size"] + 1000)
    rows = rows.assign(comment=[f"the parcel {index % 500} came a day too late" for index in rows.index])
    rows.rename(columns={"x": "Price: net (€)"}).to_csv("orders.csv", index=False, sep=";", decimal=",")
    assert "--timestamp-format 'd/M/yyyy H:mm'" in run_command("init", "orders.csv", expected_status=2)
    run_command("init", "orders.csv", "--timestamp-format", "d/M/yyyy H:mm", "--store", "store")
    settings = yaml.safe_load((tmp_path / "orders.yaml").read_text())
    assert settings["features"] == ["Price: net (€)", "size", "colour", "shop", "zip", "comment"]
    assert settings["text"] == ["comment"]
    assert settings["categorical"] == ["zip"]
    assert settings["window"] == "1d"
    assert settings["timestamp"] == "ts"
    assert "exists already" in run_command("init", "orders.csv", expected_status=2)

    assert "Score 4 windows, 2024-01-05 to 2024-01-08" in run_command("check", "orders.yaml")
    assert "Smallest shift" in run_command("run", "orders.yaml")
    assert set(read_store_table(tmp_path, "results").status) == {"ok"}


@pytest.mark.usefixtures("memory_commands")
def test_incident_is_scored_muted_acknowledged_and_reported(tmp_path):
    write_source_file(tmp_path, "history", generate_days(0, 13))
    config_path = write_config(tmp_path)
    run_command("run", config_path)
    write_source_file(tmp_path, "day13", generate_day_rows(13, shift=2))
    versions_before_check = read_table_versions(tmp_path)
    assert run_command("check", config_path, "--json")["steps"][-1] == "Score the window of 2024-01-14"
    assert read_table_versions(tmp_path) == versions_before_check
    assert "Most drifted features" in run_command("score", config_path, "--fail-on", "critical", expected_status=3)

    status = run_command("status", config_path, "--json")
    assert status["movers"][0]["feature"] == "x"
    assert status["last_run_status"] == "succeeded"
    assert status["overdue"] is False

    mute_command = ("mute", config_path, "--until", "1d", "--reason", "r")
    assert "did you mean 'size'" in run_command(*mute_command, "--feature", "sise", expected_status=2)
    assert "slow_drift" in run_command(*mute_command, "--kind", "slow", expected_status=2)
    run_command("mute", config_path, "--feature", "x", "--until", "7d", "--reason", "a [bold]known[/] change")
    assert "a [bold]known[/] change" in run_command("status", config_path)
    run_command("run", config_path, "--fail-on", "warning")
    run_command("unmute", config_path, "--feature", "x")
    run_command("run", config_path, "--fail-on", "warning", expected_status=3)

    incident_id = status["incidents"][0]["incident_id"]
    assert "no incident 'typo'" in run_command("ack", config_path, incident_id, "typo", expected_status=2)
    assert [incident["state"] for incident in run_command("alerts", config_path, "--json")] == ["open"]
    run_command("ack", config_path, incident_id, incident_id)
    assert [incident["state"] for incident in run_command("alerts", config_path, "--json")] == ["acknowledged"]

    run_command("report", config_path, "--out", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().lower().startswith("<!doctype html>")


def test_failure_of_one_monitor_does_not_stop_the_others(spark, scored_in_delta):
    broken_path = write_config(scored_in_delta, name="broken", source={"path": str(scored_in_delta / "nowhere")})
    misspelt_path = write_config(scored_in_delta, name="misspelt", features=["color"])
    valid_path = write_config(scored_in_delta, name="good")
    output = run_command("run", broken_path, misspelt_path, valid_path, expected_status=1)
    assert "nowhere does not exist" in output
    assert "did you mean 'colour'?" in output
    assert "Traceback" not in output
    run_statuses = read_store_table(scored_in_delta, "runs").set_index("monitor").status
    assert run_statuses[["broken", "misspelt", "good"]].tolist() == ["failed", "failed", "succeeded"]
    monitor_statuses = pd.DataFrame(run_command("status", scored_in_delta / "store", "--json")).set_index("monitor")
    assert monitor_statuses.overdue.to_dict() == {"broken": False, "good": False, "misspelt": False, "shop": True}


def test_schema_lists_required_keys_and_aliases():
    schema = json.loads(run_command("schema"))
    assert schema["required"] == ["name", "source", "timestamp", "reference", "store"]
    assert "schema" in schema["$defs"]["StoreConfig"]["properties"]
