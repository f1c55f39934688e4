"""The case that measures a scheduled daily run."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from speed import agreement
from speed.data import link_files
from speed.inputs import build_daily_specs, build_monitor_spec
from speed.job import Job
from speed.output import ResultRow
from speed.runner import DRIFT_SPARK, STORE_DIRECTORY, Runner


def measure_daily_run(runner: Runner) -> Iterator[ResultRow]:
    """Compare a bare Spark job with one new day after a year of results, and with a run that has no new rows."""
    history, lookback, new_day = build_daily_specs(runner.scale)
    stored_files = runner.data.list_files(history) + runner.data.list_files(lookback)
    source = link_files(stored_files, runner.create_run_directory("daily-source"))
    directory = runner.create_monitor_directory("daily", build_monitor_spec(runner, new_day), source)
    stored_row_count = history.row_count + lookback.row_count
    runner.run_monitor(directory, stored_row_count)

    bare_directory = runner.create_run_directory("bare")
    bare_store = bare_directory / STORE_DIRECTORY
    shutil.copytree(directory / STORE_DIRECTORY, bare_store)

    link_files(runner.data.list_files(new_day), source)
    row_count = stored_row_count + new_day.row_count
    stored_window_count = history.day_count + lookback.day_count
    description = f"{new_day.row_count:,} new rows; {stored_window_count} windows stored by one run"
    daily_row, table_names = _measure_run(runner, directory, row_count, "drift-spark run", description)

    bare_job = Job(str(bare_directory), table_paths=[str(bare_store / name) for name in table_names])
    bare_measurement = runner.run_contender("bare", "append_rows", bare_job)
    yield ResultRow("Bare job", "", bare_measurement, f"appends a row to {', '.join(table_names)}")
    yield daily_row

    idle_row, _ = _measure_run(runner, directory, row_count, "drift-spark run, nothing to do", "no new rows")
    yield idle_row


def _measure_run(
    runner: Runner, directory: Path, expected_row_count: int, title: str, input_description: str
) -> tuple[ResultRow, list[str]]:
    """Measure `drift-spark run`. Return its row, and the names of the tables to which it committed."""
    store = directory / STORE_DIRECTORY
    commits_before = _count_commits(store)
    measurement = runner.run_monitor(directory, expected_row_count, (DRIFT_SPARK, "run"))
    new_commits = {}
    for table_name, commit_count in _count_commits(store).items():
        added_count = commit_count - commits_before.get(table_name, 0)
        if added_count > 0:
            new_commits[table_name] = added_count

    runs = agreement.read_delta_table(store / "runs", "started_at", "rows_counted")
    last_run = runs.sort_values("started_at").iloc[-1]
    commit_summary = ", ".join(f"{count} to {table_name}" for table_name, count in new_commits.items())
    note = f"{last_run['rows_counted']:,.0f} rows counted; commits: {commit_summary}"
    return ResultRow(title, input_description, measurement, note), list(new_commits)


def _count_commits(store: Path) -> dict[str, int]:
    """Count the commits in the Delta log of each table, by table name."""
    commit_counts = {}
    for log_directory in sorted(store.glob("*/_delta_log")):
        commit_counts[log_directory.parent.name] = len(list(log_directory.glob("*.json")))
    return commit_counts
