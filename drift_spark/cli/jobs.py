"""The commands that a scheduler runs."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from drift_spark.cli import output
from drift_spark.cli.terminal import (
    ConfigPathArgument,
    JsonOption,
    create_console,
    load_config_if_local,
    needs_catalog,
    open_monitor,
    open_spark_session,
    print_json,
    report_error,
    report_progress_and_errors,
)
from drift_spark.config.load import is_table_name
from drift_spark.config.model import Config
from drift_spark.config.validators import parse_datetime
from drift_spark.core.errors import ConfigError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from drift_spark.pipeline.summary import Summary

DRIFT_EXIT_STATUS = 3


class SeverityChoice(StrEnum):
    warning = "warning"
    critical = "critical"


def _validate_datetime_option(text: str | None) -> str | None:
    try:
        parse_datetime(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text


FailOnOption = Annotated[
    SeverityChoice | None,
    typer.Option(help="Exit with 3 if an incident of at least this severity is open or overlaps a written window."),
]


def build_baseline(
    config: ConfigPathArgument,
    reason: Annotated[
        str | None, typer.Option(help="The reason to record. Required for every baseline after the first.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Build a new baseline from the reference."""
    with open_monitor(config) as monitor:
        summary = monitor.baseline(reason)
    _print_summary(summary, as_json)


def score_windows(
    config: ConfigPathArgument,
    start: Annotated[
        str | None, typer.Option("--from", callback=_validate_datetime_option, help="The start of a range.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", callback=_validate_datetime_option, help="The end of the range, exclusive.")
    ] = None,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="Score stored windows again, against the newest baseline.")
    ] = False,
    allow_fewer_rows: Annotated[
        bool, typer.Option("--allow-fewer-rows", help="Restate windows that have lost rows.")
    ] = False,
    fail_on: FailOnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score the due windows, or a range."""
    with open_monitor(config) as monitor:
        summary = monitor.score(start, end, rescore=rescore, allow_fewer_rows=allow_fewer_rows)
    _print_summary(summary, as_json)
    raise typer.Exit(_get_drift_exit_status([summary], fail_on))


def run_monitors(
    configs: Annotated[list[str], typer.Argument(metavar="CONFIG...", help="Monitors to run in one Spark session.")],
    fail_on: FailOnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build a baseline if there is none, then score due windows. One monitor's failure does not stop the rest."""
    runner = _MonitorRunner()
    runner.load_configs(configs)
    runner.run_all()
    if as_json:
        print_json([output.summary_to_json(summary) for summary in runner.summaries])
    else:
        for summary in runner.summaries:
            output.print_summary(summary)
    if runner.failure_statuses:
        raise typer.Exit(min(runner.failure_statuses))
    raise typer.Exit(_get_drift_exit_status(runner.summaries, fail_on))


def gate_batch(
    config: ConfigPathArgument,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="The batch: a file, directory or catalog table.")],
    as_json: JsonOption = False,
) -> None:
    """Evaluate a batch before training or scoring. Exits with 3 on a break, or if nothing can be evaluated."""
    with open_monitor(config, catalog=is_table_name(source)) as monitor:
        result = monitor.gate(source)
    if as_json:
        print_json(result)
    else:
        create_console().print(str(result), soft_wrap=True)
    raise typer.Exit(0 if result else DRIFT_EXIT_STATUS)


class _UnrecordedFailure(NamedTuple):
    """A failure that could not be written to the store, because it terminated the Spark session."""

    config: Config
    message: str


class _MonitorRunner:
    """A runner of several monitors that collects their summaries and the exit statuses of their failures."""

    def __init__(self) -> None:
        self.summaries: list[Summary] = []
        self.failure_statuses: list[int] = []
        self._config_by_path: dict[str, Config | str] = {}
        self._path_by_monitor: dict[tuple[str, str | None], str] = {}
        """The first config path for each monitor name and store location."""

    def load_configs(self, paths: list[str]) -> None:
        """Load the local configs among `paths`. An invalid one is reported and skipped."""
        for path in paths:
            try:
                self._config_by_path[path] = load_config_if_local(path)
            except ConfigError as error:
                self.failure_statuses.append(report_error(error))

    def run_all(self) -> None:
        """Run the loaded monitors in one Spark session. Start a new session if a monitor's failure terminates it."""
        pending_paths = list(self._config_by_path)
        uses_catalog = needs_catalog(list(self._config_by_path.values()))
        unrecorded_failure: _UnrecordedFailure | None = None
        while pending_paths or unrecorded_failure:
            with report_progress_and_errors(), open_spark_session(uses_catalog) as spark:
                from drift_spark.api import Monitor

                if unrecorded_failure:
                    job = Monitor(spark, unrecorded_failure.config).job("run")
                    job.record_failure(unrecorded_failure.message)
                    unrecorded_failure = None
                while pending_paths and not unrecorded_failure:
                    unrecorded_failure = self._run_monitor(spark, pending_paths.pop(0))

    def _run_monitor(self, spark: "SparkSession", path: str) -> _UnrecordedFailure | None:
        """Run the monitor at `path` and report any error. Return the failure if it terminated the session."""
        from drift_spark.api import Monitor
        from drift_spark.pipeline.job import StepsFailedError
        from drift_spark.spark.runtime.session import is_session_alive

        monitor = None
        try:
            monitor = Monitor(spark, self._config_by_path[path])
            self._require_unique_name(monitor.config, path)
            self.summaries.append(monitor.run())
        except Exception as error:
            self.failure_statuses.append(report_error(error, f"{path}: "))
            if isinstance(error, StepsFailedError):
                self.summaries.append(error.summary)
            if monitor is not None and not is_session_alive(spark):
                return _UnrecordedFailure(monitor.config, str(error))
        return None

    def _require_unique_name(self, config: Config, path: str) -> None:
        """Raise ConfigError if an earlier config has the same monitor name and store as `config`."""
        store_location = config.store.path or config.store.schema_
        first_path = self._path_by_monitor.setdefault((config.name, store_location), path)
        if first_path != path:
            raise ConfigError(f"name: {config.name!r} is also the name of {first_path}, in the same store")


def _print_summary(summary: "Summary", as_json: bool) -> None:
    if as_json:
        print_json(output.summary_to_json(summary))
    else:
        output.print_summary(summary)


def _get_drift_exit_status(summaries: "list[Summary]", fail_on: SeverityChoice | None) -> int:
    """Return DRIFT_EXIT_STATUS if any of `summaries` has an incident of at least severity `fail_on`, and else 0."""
    if fail_on and any(summary.reaches(fail_on.value) for summary in summaries):
        return DRIFT_EXIT_STATUS
    return 0
