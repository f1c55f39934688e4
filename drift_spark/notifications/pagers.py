"""Apprise plugins for incident-management services, which open and resolve an alert by a key that we choose."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from drift_spark.notifications.events import Notification, NotificationType

_OPSGENIE_PRIORITIES: dict[NotificationType, int] = {"failure": 1, "warning": 3, "info": 5, "success": 5}


@dataclass(frozen=True)
class PagerSpec:
    key_attribute: str
    """The plugin's attribute for the deduplication key."""
    trigger_action: str = "trigger"
    resolve_action: str = "resolve"
    uses_opsgenie_api: bool = False


_PAGER_SPECS = {
    "NotifyAmonit": PagerSpec("alias"),
    "NotifyFireHydrant": PagerSpec("dedup"),
    "NotifyGoAlert": PagerSpec("dedup", resolve_action="close"),
    "NotifyILert": PagerSpec("dedup"),
    "NotifyIncidentIO": PagerSpec("dedup"),
    "NotifyJira": PagerSpec("alias", "new", "close", uses_opsgenie_api=True),
    "NotifyOpsgenie": PagerSpec("alias", "new", "close", uses_opsgenie_api=True),
    "NotifyOpsiMate": PagerSpec("dedup"),
    "NotifyPagerDuty": PagerSpec("dedup"),
    "NotifyPagerTree": PagerSpec("thirdparty", trigger_action="create"),
    "NotifySIGNL4": PagerSpec("external_id"),
    "NotifySplunk": PagerSpec("entity_id", "critical", "recovery"),
    "NotifySquadcast": PagerSpec("dedup"),
    "NotifyTeamPager": PagerSpec("dedup"),
}


def get_pager_spec(service: object) -> PagerSpec | None:
    """Return None unless `service` is the Apprise plugin of an incident-management service."""
    return _PAGER_SPECS.get(type(service).__name__)


def configure_event(service: Any, spec: PagerSpec, message: Notification, url: str) -> None:
    """Set the plugin's key, action and priority for `message`. A `priority` parameter in `url` takes precedence."""
    setattr(service, spec.key_attribute, message.deduplication_key)
    service.action = spec.resolve_action if message.notification_type == "success" else spec.trigger_action
    if spec.uses_opsgenie_api and not service.parse_url(url).get("priority"):
        service.priority = _OPSGENIE_PRIORITIES[message.notification_type]


def close_by_alias(service: Any, alias: str, note: str) -> bool:
    """Close an Opsgenie or Jira alert, and return whether the service accepted the request.

    Apprise's own `close` action needs an id from its local cache, and without one reports success but sends nothing.
    """
    import requests
    from apprise.plugins import jira, opsgenie

    endpoints = jira.JIRA_API_LOOKUP if isinstance(service, jira.NotifyJira) else opsgenie.OPSGENIE_API_LOOKUP
    url = f"{endpoints[service.region_name]}/{quote(alias, safe='')}/close"
    payload = {"source": service.app_desc, "note": note}
    if service.user:
        payload["user"] = service.user
    is_accepted, _request_id = service._fetch(requests.post, url, payload, {"identifierType": "alias"})
    return bool(is_accepted)
