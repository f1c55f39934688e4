"""Cases that compare drift-spark's two scans with each other, with the textbook job and with the peers."""

from collections.abc import Iterator
from pathlib import Path

from speed import agreement, environments
from speed.data import TableSpec
from speed.inputs import HUGE, LARGE, LARGE_REFERENCE, build_monitor_spec
from speed.measure import BenchmarkError, Measurement
from speed.output import ResultRow
from speed.runner import STORE_DIRECTORY, MonitorSpec, Runner, ScoreRun

ENGINES = ("duckdb", "polars-ds")
PEER_ROW_COUNTS = dict.fromkeys((*ENGINES, "nannyml", "popmon", "whylogs", "evidently"), LARGE.row_count)
"""The default size of each peer's input."""


def compare_scans(runner: Runner) -> Iterator[ResultRow]:
    """Compare the default scan with `scan: arrow`, and check that their counts are equal."""
    table = LARGE.scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table)
    sql_run = runner.score_table(monitor, table, "sql")
    arrow_run = runner.score_table(monitor, table, "arrow")
    yield ResultRow("drift-spark score", str(table), sql_run.measurement)
    note = agreement.check_counts(_get_results_path(sql_run), _get_results_path(arrow_run))
    yield ResultRow("drift-spark score, scan: arrow", str(table), arrow_run.measurement, note)


def compare_with_engines(runner: Runner) -> Iterator[ResultRow]:
    """Compare `scan: arrow` with the single-machine engines, on 200 million rows."""
    table = HUGE.scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table)
    arrow_run = runner.score_table(monitor, table, "arrow")
    yield ResultRow("drift-spark score, scan: arrow", str(table), arrow_run.measurement)
    for engine in ENGINES:
        yield from _measure_peer_score(engine, runner, monitor, table)


def compare_with_textbook_job(runner: Runner) -> Iterator[ResultRow]:
    """Compare the whole process with the textbook job, and check that their PSI values agree."""
    table = LARGE.scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table)
    score_run = runner.score_table(monitor, table)
    yield ResultRow("drift-spark score", str(table), score_run.measurement)
    directory = runner.create_run_directory("textbook")
    job = runner.build_job(directory, table, runner.ensure_textbook_baseline(monitor))
    measurement = runner.run_contender("textbook", "score", job)
    note = agreement.check_psi(_get_results_path(score_run), directory / "results")
    yield ResultRow("Textbook job", str(table), measurement, note)


def compare_with_peer(peer: str, runner: Runner) -> Iterator[ResultRow]:
    """Compare the whole process with a peer. Both are fitted on the same reference beforehand."""
    table = TableSpec(runner.peer_row_counts[peer]).scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table)
    yield ResultRow("drift-spark score", str(table), runner.score_table(monitor, table).measurement)
    yield from _measure_peer_score(peer, runner, monitor, table)


def compare_baseline_with_nannyml(runner: Runner) -> Iterator[ResultRow]:
    """Compare `drift-spark baseline` with NannyML's fit."""
    table = LARGE_REFERENCE.scale_rows(runner.scale)
    monitor = MonitorSpec("large", table)
    yield ResultRow("drift-spark baseline", str(table), runner.run_baseline(monitor))
    yield ResultRow("drift-spark baseline, scan: arrow", str(table), runner.run_baseline(monitor, "arrow"))
    directory = runner.create_run_directory("nannyml-fit")
    job = runner.build_job(directory, table, directory)
    measurement = runner.run_contender("nannyml", "fit", job, runner.ensure_peer_environment("nannyml"))
    title = f"nannyml {environments.read_pinned_version('nannyml')}"
    yield ResultRow(title, str(table), measurement)
    yield from _build_in_memory_rows(f"{title}, `fit` alone", table, measurement)


def compare_counting(runner: Runner) -> Iterator[ResultRow]:
    """Compare counting alone, in one warm JVM, with reading the same columns and with the textbook job's counting."""
    table = LARGE.scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table)
    directory = runner.create_monitor_directory("counting", monitor, runner.data.ensure_parquet(table))
    job = runner.build_job(directory, table, runner.ensure_textbook_baseline(monitor))
    report = runner.run_contender("counting", "compare_methods", job).job_report
    titles = {"drift_spark": "drift-spark, fine grid", "read": "Reading the columns", "textbook": "Textbook, 10 bins"}
    for method, title in titles.items():
        seconds = float(report[method])
        shuffle_bytes = float(report[f"{method}_shuffle_bytes"])
        note = f"{table.row_count / seconds:,.0f} rows a second; shuffle of {shuffle_bytes / 1e6:.2f} MB"
        yield ResultRow(title, str(table), Measurement(seconds), note)


def _get_results_path(score_run: ScoreRun) -> Path:
    return score_run.directory / STORE_DIRECTORY / "results"


def _measure_peer_score(peer: str, runner: Runner, monitor: MonitorSpec, table: TableSpec) -> Iterator[ResultRow]:
    directory = runner.create_run_directory(peer)
    job = runner.build_job(directory, table, runner.ensure_peer_baseline(peer, monitor.reference))
    measurement = runner.run_contender(peer, "score", job, runner.ensure_peer_environment(peer))
    result_count = measurement.job_report["results"]
    expected_count = table.day_count * len(job.features)
    if float(result_count) < expected_count:
        raise BenchmarkError(f"{peer} returned {result_count} results for {table}, expected at least {expected_count}")
    title = f"{peer} {environments.read_pinned_version(peer)}"
    yield ResultRow(title, str(table), measurement, f"reference of {monitor.reference.row_count:,} rows")
    yield from _build_in_memory_rows(f"{title}, `calculate` alone", table, measurement)


def _build_in_memory_rows(title: str, table: TableSpec, measurement: Measurement) -> Iterator[ResultRow]:
    """Yield a row for the peer's time without reading its input, if it reported that time."""
    if "in_memory" in measurement.job_report:
        seconds = float(measurement.job_report["in_memory"])
        yield ResultRow(title, str(table), Measurement(seconds), "rows already in memory")
