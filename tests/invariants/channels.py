"""A pager and a chat channel that record what they receive, and parse only the text that a person would read."""

import re
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from unittest import mock

from drift_spark.notifications import sender
from tests.invariants.history import FEATURES, FIRST_DATE, LABELS, MODEL, ROWS, Subject

NOTIFY = [{"url": lambda: "pager"}, {"url": lambda: "chat"}]
NOT_RESTATED = Subject("not_restated")
_EVENT_PATTERN = re.compile(
    r"(?P<transition>[\w ]+) \[(?P<severity>\w+)\] (?P<title>[\w ]+?)( in .*?)?( and \d+ more)?, "
    r"since (?P<since>[\d-]+) \(incident (?P<incident_id>\w+)\): "
    r"(End reason: (?P<end_reason>[\w ]+)\. )?(?P<message>.*)"
)
_SUBJECT_BY_NAME = {
    "row_volume": ROWS,
    "data_gap": ROWS,
    "stale_source": ROWS,
    "model_performance": MODEL,
    "labels_stopped": LABELS,
}


@dataclass(frozen=True)
class Event:
    """One line of a message about an incident."""

    run_index: int
    incident_id: str
    transition: str
    since_day: int
    subject: Subject
    """What the line describes."""
    names: frozenset[str]
    """The name of `subject`, and of every other subject that the line mentions."""
    end_reason: str | None
    text: str

    @property
    def is_announcement(self):
        return self.transition.startswith(("opened", "worse"))

    @property
    def is_end(self):
        return self.transition.endswith(("ended", "withdrawn"))


def _parse_events(run_index, body):
    events = []
    for match in _EVENT_PATTERN.finditer(body):
        name = match["title"].replace(" ", "_")
        message = match["message"]
        subject = _SUBJECT_BY_NAME.get(name, Subject(name))
        if name in FEATURES:
            subject = Subject(name, "missing" if re.search(r"missing in|is gone", message) else "values")
        names = frozenset([subject.name, *(feature for feature in FEATURES if f"'{feature}'" in message)])
        if "The window has" in message:
            names |= {ROWS.name}
        since_day = (date.fromisoformat(match["since"]) - FIRST_DATE).days
        transition = match["transition"].lower()
        events.append(
            Event(run_index, match["incident_id"], transition, since_day, subject, names, match["end_reason"], match[0])
        )
    return events


class Pager:
    """A pager. It ignores a trigger whose key is open."""

    def __init__(self):
        self.announcements = []
        self.open_pages = {}
        """The event of each open key."""

    def receive_message(self, run_index, message):
        key = message.deduplication_key
        if message.notification_type == "success":
            self.open_pages.pop(key, None)
            return
        for event in _parse_events(run_index, message.render_body(lambda _: True)):
            if key not in self.open_pages:
                self.open_pages[key] = event
                self.announcements.append(event)


class Chat:
    def __init__(self):
        self.events = []
        self.open_incidents = {}
        """The announcements of each incident since its last end, by incident id."""

    @property
    def announcements(self):
        return [event for event in self.events if event.is_announcement]

    def receive_message(self, run_index, message):
        for event in _parse_events(run_index, message.render_body(lambda _: True)):
            self.events.append(event)
            if event.is_end:
                self.open_incidents.pop(event.incident_id, None)
            else:
                self.open_incidents.setdefault(event.incident_id, []).append(event)


class NotifyPagerDuty:
    """A stub of the Apprise plugin. The sender recognizes a pager by the name of its class."""


@contextmanager
def record_messages(run_index, pager, chat):
    """Deliver every notification to `pager` or `chat`, without a socket. A channel that is None is down."""

    def create_service(url):
        return NotifyPagerDuty() if url == "pager" else object()

    def send_notification(notification_sender, message):
        channel = pager if notification_sender.is_pager else chat
        if channel is None:
            return "the channel is down"
        channel.receive_message(run_index, message)
        return None

    with (
        mock.patch.object(sender, "_create_service", create_service),
        mock.patch.object(sender.NotificationSender, "send_notification", send_notification),
    ):
        yield
