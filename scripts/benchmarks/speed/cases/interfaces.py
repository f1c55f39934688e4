"""Cases that measure the other entry points, commands and source formats, and the optional steps."""

from collections.abc import Iterator
from pathlib import Path

from speed import agreement
from speed.cases.scaling import measure_score
from speed.data import link_files
from speed.environments import REPOSITORY_ROOT
from speed.inputs import LARGE, MEDIUM, build_monitor_spec
from speed.measure import BenchmarkError
from speed.output import ResultRow
from speed.runner import CONFIG_FILE, DRIFT_SPARK, PYTHON, STORE_DIRECTORY, Runner, check_row_count

JVM_OPTIONS_PATH = REPOSITORY_ROOT / "drift_spark" / "spark" / "runtime" / "conf" / "jvm.options"
SCORE_JOB_PATH = REPOSITORY_ROOT / "jobs" / "score.py"


def compare_entry_points(runner: Runner) -> Iterator[ResultRow]:
    """Compare the command line, spark-submit and the Python API."""
    table = MEDIUM.scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table)
    source = runner.data.ensure_parquet(table)
    yield measure_score(runner, "drift-spark score", MEDIUM)

    options_by_title = {
        "spark-submit": [],
        "spark-submit, with the JVM options": ["--driver-java-options", f"@{JVM_OPTIONS_PATH}"],
    }
    for title, options in options_by_title.items():
        command = [str(PYTHON.with_name("spark-submit")), *options, str(SCORE_JOB_PATH)]
        directory = runner.create_monitor_directory("spark-submit", monitor, source)
        yield ResultRow(title, str(table), runner.run_monitor(directory, table.row_count, command))

    directory = runner.create_monitor_directory("api", monitor, source)
    measurement = runner.run_contender("api", "score", runner.build_job(directory, table, directory))
    check_row_count(directory, table.row_count)
    yield ResultRow("Python API", str(table), measurement)


def measure_commands(runner: Runner) -> Iterator[ResultRow]:
    """Measure `status`, `report` and `init`."""
    table = MEDIUM.scale_rows(runner.scale)
    score_run = runner.score_table(build_monitor_spec(runner, table), table)
    config_path = score_run.directory / CONFIG_FILE
    yield measure_score(runner, "score", MEDIUM)
    arguments_by_command: dict[str, list[str | Path]] = {
        "status": [config_path],
        "report": [config_path, "--out", "report.html"],
        "init": [runner.data.ensure_parquet(table)],
    }
    for command, arguments in arguments_by_command.items():
        directory = runner.create_run_directory(command)
        yield ResultRow(command, str(table), runner.run_command(directory, [DRIFT_SPARK, command, *arguments]))


def compare_source_formats(runner: Runner) -> Iterator[ResultRow]:
    """Compare the same rows as Parquet, Delta and CSV."""
    table = MEDIUM.scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table)
    yield measure_score(runner, "parquet", MEDIUM)
    sources = {"delta": runner.data.ensure_delta(table), "csv": runner.data.ensure_csv(table)}
    for source_format, source in sources.items():
        directory = runner.create_monitor_directory(source_format, monitor, source, format=source_format)
        yield ResultRow(source_format, str(table), runner.run_monitor(directory, table.row_count))


def measure_label_overhead(runner: Runner) -> Iterator[ResultRow]:
    """Measure model metrics, with every row's label joined from another table."""
    table = LARGE.scale_rows(runner.scale)
    yield measure_score(runner, "No model", LARGE)

    reference = build_monitor_spec(runner, table).reference
    label_files = runner.data.list_label_files(reference) + runner.data.list_label_files(table)
    label_directory = link_files(label_files, runner.create_run_directory("labels"))
    labels = {"source": {"path": str(label_directory), "format": "parquet"}, "key": "id"}
    model = {"task": "binary", "score": "probability", "label": "outcome", "labels": labels}
    score_run = runner.score_table(build_monitor_spec(runner, table, "labels", model=model), table)

    metrics = agreement.read_delta_table(score_run.directory / STORE_DIRECTORY / "performance", "metric", "n_labelled")
    labelled_count = metrics.loc[metrics["metric"] == "roc_auc", "n_labelled"].sum()
    if labelled_count != table.row_count:
        raise BenchmarkError(f"{labelled_count} of {table.row_count} rows were joined with a label")
    yield ResultRow("With a label join", str(table), score_run.measurement)


def measure_joint_drift_overhead(runner: Runner) -> Iterator[ResultRow]:
    """Compare a monitor with and without joint drift."""
    yield measure_score(runner, "Single features", MEDIUM)
    yield measure_score(runner, "With joint drift", MEDIUM, "joint", joint=True)
