"""Shared parts of all commands: options, progress and error reporting, and the Spark session."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic_core import to_json
from rich.console import Console
from rich.status import Status
from rich.text import Text

from drift_spark import __version__
from drift_spark.config.load import is_remote, load_config
from drift_spark.config.model import Config, StoreConfig
from drift_spark.config.secrets import redact_secrets
from drift_spark.core.errors import DriftError
from drift_spark.core.privacy.digests import redact_personal_data

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from drift_spark.api import Monitor
    from drift_spark.store.readers.table_reader import SqlReader
    from drift_spark.views.monitor import MonitorView

ConfigPathArgument = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A monitor's YAML file, or its URL on the cluster's storage.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
logger = logging.getLogger("drift_spark")
_CLUSTER_ENVIRONMENT_VARIABLES = ("SPARK_REMOTE", "HADOOP_CONF_DIR", "SPARK_CONF_DIR", "DATABRICKS_RUNTIME_VERSION")
_NON_TERMINAL_WIDTH = 160


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"drift-spark {__version__}")
        raise typer.Exit


def apply_global_options(
    verbose: Annotated[
        bool, typer.Option("--verbose", envvar="DRIFT_SPARK_VERBOSE", help="Show Spark's log and stack traces.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)


def create_console(stderr: bool = False) -> Console:
    """Create a console that never interprets text as markup, since text may come from user data."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else _NON_TERMINAL_WIDTH
    return console


def print_json(value: Any) -> None:
    print(to_json(value, indent=2).decode())


def report_error(error: Exception, prefix: str = "") -> int:
    """Print `error` without its stack trace, and return the corresponding exit status."""
    logger.debug("The stack trace:", exc_info=error)
    message = str(error)
    if not isinstance(error, DriftError | OSError):
        from drift_spark.spark.error_messages import format_exception_message

        message = redact_personal_data(format_exception_message(error))
    console = create_console(stderr=True)
    console.print(Text.assemble(("Error: ", "bold red"), prefix, redact_secrets(message)), soft_wrap=True)
    if not isinstance(error, DriftError):
        return 1
    # The example may quote source values, and output that is not a terminal may be stored as a log.
    if error.example and console.is_terminal:
        console.print(f"For example: {error.example!r}", soft_wrap=True)
    return error.exit_status


class _SpinnerHandler(logging.Handler):
    """A log handler that shows only the latest record, beside a spinner. Notes are printed with the summary."""

    def __init__(self, status: Status) -> None:
        super().__init__()
        self.status = status

    def emit(self, record: logging.LogRecord) -> None:
        self.status.update(Text(record.getMessage()))


@contextmanager
def report_progress_and_errors() -> Iterator[None]:
    """Show progress as a spinner or as log lines, and convert exceptions to an exit status."""
    console = create_console(stderr=True)
    try:
        with ExitStack() as stack:
            handler: logging.Handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
            if console.is_terminal and not logger.isEnabledFor(logging.DEBUG):
                spinner = stack.enter_context(console.status("Starting"))
                handler = _SpinnerHandler(spinner)
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
            yield
    except typer.Exit:
        raise
    except Exception as error:
        raise typer.Exit(report_error(error)) from None


@contextmanager
def open_spark_session(catalog: bool) -> Iterator["SparkSession"]:
    """Start a Spark session, and import `drift_spark.api` in a background thread while the JVM starts."""
    from drift_spark.spark.runtime.session import start_session

    logger.info("Starting Spark")
    import_thread = Thread(target=import_module, args=["drift_spark.api"])
    import_thread.start()
    with start_session(catalog, verbose=logger.isEnabledFor(logging.DEBUG)) as spark:
        import_thread.join()
        yield spark


def load_config_if_local(path: str) -> Config | str:
    """Load a local config, so that its errors are reported before Spark starts. Return a URL unchanged."""
    return path if is_remote(path) else load_config(path)


def needs_catalog(configs: Sequence[Config | str]) -> bool:
    """Return whether any config may use the catalog. A config that is still a URL is assumed to use it."""
    return any(isinstance(config, str) or config.uses_catalog for config in configs)


@contextmanager
def open_monitor(path: str, catalog: bool = False) -> Iterator["Monitor"]:
    with report_progress_and_errors():
        config = load_config_if_local(path)
        with open_spark_session(catalog or needs_catalog([config])) as spark:
            from drift_spark.api import Monitor

            yield Monitor(spark, config)


@contextmanager
def open_store_reader(store: StoreConfig, monitor: str | None) -> Iterator["SqlReader"]:
    """Open a reader of `store`. Spark is started only if delta-rs cannot access the store."""
    from drift_spark.store.readers.delta_rs_reader import DeltaRsReader, get_local_directory

    local_directory = get_local_directory(store)
    is_local = local_directory is not None and not _may_be_on_cluster(local_directory)
    has_storage_options = bool(store.path) and store.storage_options is not None
    if is_local or has_storage_options:
        yield DeltaRsReader(store, monitor)
        return
    with open_spark_session(catalog=store.schema_ is not None) as spark:
        from drift_spark.store.readers.spark_reader import SparkReader

        yield SparkReader(store, monitor, spark=spark)


def _may_be_on_cluster(directory: Path) -> bool:
    """Return whether Spark may resolve a locally absent `directory` on HDFS, DBFS or a Spark Connect server."""
    return not directory.is_dir() and any(name in os.environ for name in _CLUSTER_ENVIRONMENT_VARIABLES)


@contextmanager
def open_monitor_view(path: str) -> Iterator["MonitorView"]:
    """Open a read-only view of a monitor. If `path` is a URL, Spark is started to fetch the config."""
    from drift_spark.views.monitor import MonitorView

    if is_remote(path):
        with open_monitor(path) as monitor:
            yield monitor.view()
        return
    with report_progress_and_errors():
        config = load_config(path)
        with open_store_reader(config.store, config.name) as reader:
            yield MonitorView(reader, config, time.time())
