"""Delivery of notifications through Apprise. A channel's URL is a secret, and is passed only to Apprise."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from drift_spark.config.model import Channel, Config
from drift_spark.notifications.events import Notification, build_run_notification
from drift_spark.notifications.log_suppression import suppress_logs
from drift_spark.notifications.message_limits import render_body
from drift_spark.notifications.pagers import close_by_alias, configure_event, get_pager_spec

if TYPE_CHECKING:
    from apprise import NotifyBase

RETRY_DELAYS_SECONDS = (0, 1, 4)
"""The delay before each attempt. Apprise does not report the cause of a failure, so every failure is retried."""


class NotificationSender:
    """A sender for one channel."""

    def __init__(self, channel: Channel) -> None:
        self.name = channel.name
        self._url = channel.read_secret_url()
        self._service = _create_service(self._url) if self._url else None
        self._pager_spec = get_pager_spec(self._service)
        self.configuration_error = self._find_configuration_error(channel)
        """The reason why nothing can be sent, or None if the channel is usable."""

    @property
    def is_pager(self) -> bool:
        """Whether the service tracks incidents by key, and therefore receives one message per event."""
        return self._pager_spec is not None

    def send_notification(self, message: Notification) -> str | None:
        """Send `message` with retries. Return None if it was delivered, and otherwise the reason for the failure."""
        if self._service is None:
            return self.configuration_error
        for delay_seconds in RETRY_DELAYS_SECONDS:
            time.sleep(delay_seconds)
            # A plugin's exception must not fail the run, and its text may contain the URL.
            with suppress_logs(), suppress(Exception):
                if self._attempt_delivery(self._service, message):
                    return None
        return f"the service at {self.name} rejected the message or did not respond"

    def _find_configuration_error(self, channel: Channel) -> str | None:
        if self._service:
            return None
        if self._url:
            return f"{self.name} does not hold an Apprise URL, such as slack://... or json://host/path"
        if channel.url_env:
            return f"the environment variable {self.name} is not set"
        return f"{self.name} cannot be read"

    def _attempt_delivery(self, service: Any, message: Notification) -> bool:
        import apprise

        body = render_body(service, message)
        if self._pager_spec:
            configure_event(service, self._pager_spec, message, self._url)
            if self._pager_spec.uses_opsgenie_api and message.notification_type == "success":
                return close_by_alias(service, message.deduplication_key, body)
        notify_type = apprise.NotifyType(message.notification_type)
        return bool(apprise.Apprise(service).notify(body, message.title, notify_type, apprise.NotifyFormat.TEXT))


def _create_service(url: str) -> "NotifyBase | None":
    """Return the Apprise plugin for `url`, or None if the URL is invalid. The plugin keeps no state on disk."""
    import apprise

    with suppress_logs():
        service = apprise.Apprise.instantiate(url, apprise.AppriseAsset(async_mode=False))
    if service is None:
        return None
    # With `optional=yes` in the URL, Apprise would report a failed delivery as a success.
    service.optional = False
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    return service


def get_unique_channels(config: Config) -> list[Channel]:
    """Return one channel per URL. Of duplicates, the one with the lowest `severity` is kept."""
    critical_first = sorted(config.notify, key=lambda channel: channel.severity == "warning")
    channel_by_name = {channel.name: channel for channel in critical_first}
    return list(channel_by_name.values())


def send_failure_notifications(config: Config, error: str) -> list[str]:
    """Notify every channel that a run failed with `error`, and return the delivery errors. No store is needed."""
    message = build_run_notification(config, error)
    delivery_errors = []
    for channel in get_unique_channels(config):
        delivery_error = NotificationSender(channel).send_notification(message)
        if delivery_error:
            delivery_errors.append(delivery_error)
    return delivery_errors
