"""The commands that list, inspect and silence incidents."""

from typing import Annotated

import typer

from drift_spark.cli import output
from drift_spark.cli.terminal import (
    ConfigPathArgument,
    JsonOption,
    create_console,
    open_monitor,
    open_monitor_view,
    print_json,
)

FeatureOption = Annotated[str | None, typer.Option(help="Only this feature.")]
LimitOption = Annotated[int, typer.Option(min=1, max=10_000, help="The maximum number of rows to show.")]
IncidentIdArgument = Annotated[str, typer.Argument(metavar="INCIDENT", help="The incident's id.")]
KindOption = Annotated[str | None, typer.Option(help="Only this kind of alert.")]


def list_incidents(
    config: ConfigPathArgument,
    include_ended: Annotated[bool, typer.Option("--all", help="Include ended incidents.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the open incidents."""
    with open_monitor_view(config) as monitor:
        incidents = monitor.read_incidents()
    if not include_ended:
        incidents = [incident for incident in incidents if incident.state != "ended"]
    if as_json:
        print_json(incidents)
    else:
        output.print_incidents(incidents)


def acknowledge_incidents(
    config: ConfigPathArgument,
    incidents: Annotated[list[str], typer.Argument(metavar="INCIDENT...", help="The incidents' ids.")],
    reason: Annotated[str | None, typer.Option(help="The action being taken, recorded as the reason.")] = None,
) -> None:
    """Acknowledge incidents: suppress their notifications until they get worse."""
    with open_monitor(config) as monitor:
        monitor.acknowledge(incidents, reason)
    create_console().print(f"Acknowledged {', '.join(incidents)}")


def accept_incident(
    config: ConfigPathArgument,
    incident: IncidentIdArgument,
    reason: Annotated[str, typer.Option(help="The reason to record.")],
) -> None:
    """Accept a break as the new normal. Its incident ends, and later windows are compared with it."""
    with open_monitor(config) as monitor:
        monitor.accept(incident, reason)
    create_console().print(f"Accepted {incident}")


def show_example_rows(
    config: ConfigPathArgument, incident: IncidentIdArgument, limit: LimitOption = 10, as_json: JsonOption = False
) -> None:
    """Show example rows of an incident. They are read from the source, and never stored."""
    with open_monitor(config) as monitor:
        examples = monitor.rows(incident, limit)
    if as_json:
        print_json(examples)
    else:
        output.print_rows(examples)


def find_rows(
    config: ConfigPathArgument,
    column: Annotated[str, typer.Argument(metavar="COLUMN", help="The feature or segment column.")],
    digest: Annotated[str, typer.Argument(metavar="DIGEST", help="The digest from a message. The # is optional.")],
    limit: LimitOption = 10,
    as_json: JsonOption = False,
) -> None:
    """Show rows of the source that hold the private value behind a digest."""
    with open_monitor(config) as monitor:
        examples = monitor.find(column, digest, limit)
    if as_json:
        print_json(examples)
    else:
        output.print_rows(examples)


def mute_notifications(
    config: ConfigPathArgument,
    until: Annotated[str, typer.Option(help="A date, a time, or a duration such as 7d.")],
    reason: Annotated[str, typer.Option(help="The reason to record.")],
    feature: FeatureOption = None,
    kind: KindOption = None,
) -> None:
    """Suppress notifications until a given time. Alerts are still recorded."""
    with open_monitor(config) as monitor:
        monitor.mute(until, reason, feature=feature, kind=kind)
    create_console().print(f"Muted {output.format_mute_scope(feature, kind)} ({until})")


def unmute_notifications(config: ConfigPathArgument, feature: FeatureOption = None, kind: KindOption = None) -> None:
    """End a mute early."""
    with open_monitor(config) as monitor:
        monitor.unmute(feature=feature, kind=kind)
    create_console().print(f"Unmuted {output.format_mute_scope(feature, kind)}")
