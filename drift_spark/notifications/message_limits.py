"""Fits a message to the size limits of an Apprise plugin."""

from typing import Any

from drift_spark.notifications.events import Notification


def render_body(service: Any, message: Notification) -> str:
    """Return the most complete body of `message` that Apprise sends to `service` without truncating it."""

    def join_lines(body: str) -> str:
        """Apprise drops the lines after `body_max_line_count`, which would include the footer."""
        if service.body_max_line_count:
            return " ".join(filter(None, body.splitlines()))
        return body

    def is_within_limit(body: str) -> bool:
        body = join_lines(body)
        truncated = _convert_body(service, message.title, body, "truncate")
        return truncated == _convert_body(service, message.title, body, "upstream")

    return join_lines(message.render_body(is_within_limit))


def _convert_body(service: Any, title: str, body: str, overflow_mode: str) -> list[str]:
    """Run Apprise's preparation of a plain-text message, without sending it.

    The size that counts depends on the plugin's format and dialect, on whether it measures bytes or characters, and on
    whether the title shares the limit. Apprise has no public function that applies these rules.
    """
    import apprise

    client: Any = apprise.Apprise(service)
    [(_service, arguments)] = client._create_notify_gen(body, title, body_format=apprise.NotifyFormat.TEXT)
    calls = service._build_send_calls(**arguments, overflow=apprise.OverflowMode(overflow_mode))
    return [call["body"] for call in calls]
