"""The commands for getting started: `init`, `demo` and `schema`."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from drift_spark.cli import output
from drift_spark.cli.terminal import create_console, logger, open_spark_session, print_json, report_progress_and_errors
from drift_spark.config.load import is_remote, is_table_name, parse_config, resolve_location
from drift_spark.config.model import Config, SourceConfig
from drift_spark.config.template import ConfigProposal, render_starter_config
from drift_spark.core.errors import ConfigError

_FLAG_BY_KEY_PATTERN = {
    r"source\.options\.(\w+)": r"--option \1=...",
    r"source\.(format|decimal)": r"--\1",
    "timestamp_format:?": "--timestamp-format",
}
"""Patterns of config keys in error messages, and the `init` flags that replace them."""


def create_config(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file, a directory or a catalog table.")],
    reference: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="A training set, whose columns are found in the source.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The config to write. Default: NAME.yaml.")] = None,
    name: Annotated[str | None, typer.Option(help="The monitor's name. Default: the source's.")] = None,
    file_format: Annotated[str | None, typer.Option("--format", help="delta, parquet, orc, json or csv.")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A Spark reader option.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark in CSV: . or ,")] = None,
    timestamp: Annotated[str | None, typer.Option(help="The time column.")] = None,
    timestamp_format: Annotated[str | None, typer.Option(help="The Spark datetime pattern of the time column.")] = None,
    timezone: Annotated[str, typer.Option(help="The time zone of the windows.")] = "UTC",
    store: Annotated[str, typer.Option(help="The store's directory, relative to the config.")] = "out/drift",
) -> None:
    """Inspect a source, and write a commented config that is ready to run."""
    with report_progress_and_errors():
        name = name or _derive_monitor_name(source)
        out = out or Path(f"{name}.yaml")
        if out.exists():
            raise ConfigError(f"{out} exists already; name another file with --out")
        reader_options = _parse_reader_options(option or [])
        source_settings = _build_location_settings(source) | {"format": file_format, "decimal": decimal}
        reference_settings = _build_location_settings(reference) if reference else source_settings
        # This draft only validates the arguments, so `timestamp` and the default reference are placeholders.
        draft_settings = {
            "name": name,
            "source": source_settings | {"options": reader_options},
            "timezone": timezone,
            "store": {"path": store},
            "timestamp": "",
            "reference": {"source": reference_settings},
        }
        config = parse_config(draft_settings)
        training_source = config.reference.source if reference else None
        with open_spark_session(catalog=config.uses_catalog) as spark:
            from drift_spark.commands.init.proposal import propose_config

            logger.info("Sampling the source")
            try:
                proposal = propose_config(
                    spark, config.source, training_source, timestamp, timestamp_format, timezone, time.time()
                )
            except ConfigError as error:
                problems = [_replace_keys_with_flags(problem) for problem in error.problems]
                raise ConfigError(*problems) from None

        out.parent.mkdir(parents=True, exist_ok=True)
        proposal = replace(proposal, source=_make_path_relative(proposal.source, source, out))
        if reference and proposal.training_source:
            proposal = replace(proposal, training_source=_make_path_relative(proposal.training_source, reference, out))
        out.write_text(render_starter_config(name, store, proposal), encoding="utf-8")
    _print_next_steps(out, proposal, "calibration" if reference else "reference")


def run_demo(
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for the data, the tables and the report.")
    ] = Path("out/demo"),
) -> None:
    """Monitor a year of New York flights, and a model of their delays."""
    report_path = output_directory / "report.html"
    with report_progress_and_errors():
        from drift_spark.cli.demo.tour import prepare_demo, render_demo_queries

        logger.info("Preparing the flights and their model")
        config_path = prepare_demo(output_directory)
        with open_spark_session(catalog=False) as spark:
            from drift_spark.api import Monitor

            monitor = Monitor(spark, config_path)
            summary = monitor.run()
            report_path.write_text(monitor.report(), encoding="utf-8")
            query_by_title = render_demo_queries(monitor.config.store)
            rows_by_title = {title: spark.sql(query).collect() for title, query in query_by_title.items()}
    output.print_summary(summary)
    for title, query in query_by_title.items():
        rows = [row.asDict() for row in rows_by_title[title]]
        output.print_query_result(title, query, rows)
    create_console().print(f"\nOpen {report_path}, or try: drift-spark status {config_path}", soft_wrap=True)


def print_schema() -> None:
    """Print the config's JSON Schema, for editors."""
    print_json(Config.model_json_schema())


def _derive_monitor_name(source: str) -> str:
    """Return a monitor name from the table's unqualified name, or from the file name without its extensions."""
    if is_table_name(source):
        base_name = source.split(".")[-1]
    else:
        file_name = Path(source).name
        base_name = file_name.split(".")[0]
    name = re.sub(r"\W+", "_", base_name).strip("_")
    return name or "monitor"


def _parse_reader_options(assignments: list[str]) -> dict[str, str]:
    if any("=" not in assignment for assignment in assignments):
        raise ConfigError("--option takes KEY=VALUE")
    return dict(assignment.split("=", 1) for assignment in assignments)


def _build_location_settings(location: str) -> dict[str, Any]:
    key = "table" if is_table_name(location) else "path"
    return {key: location}


def _replace_keys_with_flags(problem: str) -> str:
    for key_pattern, flag in _FLAG_BY_KEY_PATTERN.items():
        problem = re.sub(key_pattern, flag, problem)
    return problem


def _make_path_relative(source: SourceConfig, argument: str, config_path: Path) -> SourceConfig:
    """Make `source.path` relative to the directory of `config_path`, if the command-line `argument` was relative."""
    if source.path is None or is_remote(argument) or Path(argument).is_absolute():
        return source
    config_directory = resolve_location(str(config_path.parent), str(Path.cwd()))
    relative_path = os.path.relpath(source.path, config_directory)
    return source.model_copy(update={"path": relative_path})


def _print_next_steps(config_path: Path, proposal: ConfigProposal, period_key: str) -> None:
    feature_count = len(proposal.column_selection.features)
    window = proposal.calendar.window
    lines = [f"Wrote {config_path}: {feature_count} features, in windows of {window} by {proposal.timestamp!r}."]
    if proposal.scan_recommendation:
        lines.append(proposal.scan_recommendation)
    lines.append(f"Review it, especially the {period_key} period. Then: drift-spark run {config_path}")
    create_console().print(*lines, sep="\n", soft_wrap=True)
