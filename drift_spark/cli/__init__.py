"""The `drift-spark` command. It imports pyspark only when a command needs a Spark session."""

import warnings
from collections.abc import Sequence

import typer

from drift_spark.cli import alerts, init, jobs, status
from drift_spark.cli.terminal import apply_global_options
from drift_spark.spark.runtime.versions import PYSPARK_PANDAS_WARNING

app = typer.Typer(
    help="Data-drift monitoring on Spark and Delta. Start with `demo`, or run `init` on your own table.",
    epilog="Exit status: 0 the job ran, drift or not; 1 it failed; 2 invalid config or usage; 3 --fail-on or `gate`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    callback=apply_global_options,
)

# `--help` lists the commands in this order. Each function's docstring is its help text.
app.command("init")(init.create_config)
app.command("check")(status.check_config)
app.command("demo")(init.run_demo)
app.command("schema")(init.print_schema)

app.command("run")(jobs.run_monitors)
app.command("baseline")(jobs.build_baseline)
app.command("score")(jobs.score_windows)
app.command("gate")(jobs.gate_batch)

app.command("status")(status.show_status)
app.command("report")(status.write_report)
app.command("alerts")(alerts.list_incidents)
app.command("rows")(alerts.show_example_rows)
app.command("find")(alerts.find_rows)
app.command("ack")(alerts.acknowledge_incidents)
app.command("accept")(alerts.accept_incident)
app.command("mute")(alerts.mute_notifications)
app.command("unmute")(alerts.unmute_notifications)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Return on success, because some platforms treat any SystemExit as a failure."""
    warnings.filterwarnings("ignore", PYSPARK_PANDAS_WARNING, FutureWarning)
    try:
        app(arguments, prog_name="drift-spark")
    except SystemExit as system_exit:
        if system_exit.code:
            raise
