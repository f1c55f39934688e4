"""The read-only commands."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from drift_spark.cli import output
from drift_spark.cli.terminal import (
    ConfigPathArgument,
    JsonOption,
    create_console,
    open_monitor,
    open_monitor_view,
    open_store_reader,
    print_json,
    report_progress_and_errors,
)
from drift_spark.config.load import is_remote, resolve_location
from drift_spark.config.model import StoreConfig

if TYPE_CHECKING:
    from drift_spark.store.readers.table_reader import SqlReader

TargetArgument = Annotated[
    str | None, typer.Argument(metavar="[CONFIG | STORE]", help="A config, or a store's directory.")
]
SchemaOption = Annotated[str | None, typer.Option(help="A store in the catalog.")]


def check_config(config: ConfigPathArgument, as_json: JsonOption = False) -> None:
    """Validate a config against the source and the store, and list what a run would do. Writes nothing."""
    with open_monitor(config) as monitor:
        preview = monitor.check()
    if as_json:
        print_json(preview)
        return
    step_lines = [f"  - {step}" for step in preview.steps]
    create_console().print(f"{preview.monitor}: the config is valid. A run would:", *step_lines, sep="\n")
    output.print_notes(preview.notes)


def show_status(
    target: TargetArgument = None,
    schema: SchemaOption = None,
    as_json: JsonOption = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print metrics in Prometheus's format.")] = False,
) -> None:
    """Show open incidents, performance, the largest shifts and the last run, of a monitor or of a whole store."""
    from drift_spark.views.monitor_state import sort_by_severity
    from drift_spark.views.status import read_all_statuses

    if as_json and prometheus:
        raise typer.BadParameter("Choose --json or --prometheus")
    config_path = _get_config_path(target, schema)
    if config_path:
        with open_monitor_view(config_path) as monitor:
            statuses = [monitor.read_status()]
    else:
        with _open_store(target, schema) as reader:
            statuses = read_all_statuses(reader, time.time())
    if prometheus:
        from drift_spark.views.metrics import format_prometheus_metrics

        print(format_prometheus_metrics(statuses), end="")
    elif as_json:
        print_json(statuses[0] if config_path else statuses)
    elif config_path:
        output.print_status(statuses[0])
    else:
        output.print_monitor_table(sort_by_severity(statuses))


def write_report(
    target: TargetArgument = None,
    schema: SchemaOption = None,
    out: Annotated[Path, typer.Option(help="The file to write.", dir_okay=False)] = Path("report.html"),
) -> None:
    """Write a monitor's report as one HTML file that works offline.

    For a store, write a page of all its monitors, and each one's report beside it.
    """
    from drift_spark.views.report.store_page import render_store_reports

    config_path = _get_config_path(target, schema)
    if config_path:
        with open_monitor_view(config_path) as monitor:
            _write_page(out, monitor.render_report())
    else:
        with _open_store(target, schema) as reader:
            for file_name, page in render_store_reports(reader, out.name, time.time()):
                _write_page(out.with_name(file_name), page)


def _get_config_path(target: str | None, schema: str | None) -> str | None:
    """Return `target` if it is a config, or None if the arguments identify a store."""
    if (target is None) == (schema is None):
        raise typer.BadParameter("Give a config, a store's directory, or --schema")
    if not target or Path(target).is_dir():
        return None
    if is_remote(target) and not target.endswith((".yaml", ".yml")):
        return None
    return target


@contextmanager
def _open_store(path: str | None, schema: str | None) -> Iterator["SqlReader"]:
    """Open a reader of all monitors in the store at `path` or in `schema`."""
    with report_progress_and_errors():
        if path:
            path = resolve_location(path, str(Path.cwd()))
        with open_store_reader(StoreConfig(path=path, schema=schema), None) as reader:
            yield reader


def _write_page(path: Path, page: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    create_console().print(f"Wrote {path}", soft_wrap=True)
