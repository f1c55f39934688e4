"""Notifications of undelivered incident events: one summary per channel, or one message per event for a pager."""

import itertools
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from drift_spark.config.model import Config
from drift_spark.core.calendar.windows import DAY
from drift_spark.incidents.escalation import Level
from drift_spark.incidents.model import END_REASON_DESCRIPTIONS, Incident, compute_short_hash
from drift_spark.notifications.deliveries import ENDED_STATUS, DeliveryLog, IncidentDeliveries, IncidentEvent

MAX_LISTED_INCIDENTS = 15
_PREFERRED_LINE_LENGTH = 200
"""A line is truncated to fewer characters only after the key and the count of omitted lines are dropped."""
MAX_PAGE_AGE_SECONDS = 2 * DAY
"""An ended incident is paged only if it was detected within this time, so that a new pager receives no history."""
_RESOLVING_REASONS = ("recovered", "withdrawn")
"""The end reasons that show the data to be normal."""
NotificationType = Literal["failure", "warning", "success", "info"]


@dataclass(frozen=True)
class Notification:
    title: str
    lines: Sequence[str]
    notification_type: NotificationType
    event_keys: tuple[str, ...]
    """The events that it reports, each as `incident_id:status`. The status is a severity or "ended"."""
    deduplication_key: str
    """A key that is equal for all attempts to deliver the same events. Pagers match a resolve to its trigger by it."""
    owner: str | None = None
    link: str | None = None
    levels: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    """By incident id, the levels that it announces."""

    def render_body(self, is_within_limit: Callable[[str], bool]) -> str:
        """Return the most complete body that `is_within_limit` accepts.

        Trailing lines are replaced by their count, and then the first line is truncated. If too little of it would
        remain, the key and the count are omitted. The link and the owner are omitted last.
        """
        owner = f"Owner: {self.owner}" if self.owner else ""
        link = f"Link: {self.link}" if self.link else ""
        footer = _join_nonempty("\n", owner, link, f"Key: {self.deduplication_key}")
        for line_count in range(min(len(self.lines), MAX_LISTED_INCIDENTS), 0, -1):
            body = _join_nonempty("\n\n", *self.lines[:line_count], self._describe_omitted(line_count), footer)
            if is_within_limit(body):
                return body

        suffixes_and_min_lengths = [
            (_join_nonempty("\n\n", self._describe_omitted(1), footer), _PREFERRED_LINE_LENGTH),
            (_join_nonempty("\n", owner, link), 0),
            (owner, 0),
            ("", 0),
        ]
        for suffix, min_length in suffixes_and_min_lengths:
            truncated = _truncate_to_limit(self.lines[0], suffix, min_length, is_within_limit)
            if truncated:
                return truncated
        return self.lines[0]

    def _describe_omitted(self, line_count: int) -> str:
        omitted_count = len(self.lines) - line_count
        return f"And {omitted_count} more: see `drift-spark alerts --all`." if omitted_count else ""


def _join_nonempty(separator: str, *texts: str) -> str:
    return separator.join(filter(None, texts))


def _truncate_to_limit(line: str, suffix: str, min_length: int, is_within_limit: Callable[[str], bool]) -> str | None:
    """Return the longest prefix of `line` that fits with `suffix`, or None if `min_length` characters do not."""

    def build_body(length: int) -> str:
        prefix = line if length == len(line) else f"{line[:length]}..."
        return _join_nonempty("\n\n", prefix, suffix)

    lengths = range(min(min_length, len(line)), len(line) + 1)
    fitting_count = bisect_left(lengths, True, key=lambda length: not is_within_limit(build_body(length)))
    return build_body(lengths[fitting_count - 1]) if fitting_count else None


def build_notification_summary(
    config: Config, events: Sequence[IncidentEvent], log: DeliveryLog
) -> Notification | None:
    """Build one notification of all `events`, or return None if there are none."""
    if not events:
        return None
    transition_counts = Counter(event.transition for event in events)
    counts_text = ", ".join(f"{count} {transition}" for transition, count in transition_counts.items())
    # The most urgent event comes first, because a long summary is truncated and the link leads to the first.
    events = sorted(events, key=lambda event: (not event.announced_alerts, event.severity != "critical"))
    event_keys = []
    numbered_keys = []
    for event in events:
        incident = event.incident
        event_key = f"{incident.id}:{event.severity if incident.is_open else ENDED_STATUS}"
        event_keys.append(event_key)
        numbered_keys.append((event_key, log.get_deliveries(incident.id).announcement_count))
    return Notification(
        title=f"drift-spark {config.name}: {counts_text}",
        lines=[_format_event_line(config, event) for event in events],
        notification_type=_choose_notification_type(events),
        event_keys=tuple(event_keys),
        deduplication_key=compute_short_hash(sorted(numbered_keys)),
        owner=config.owner,
        link=_build_incident_link(config, events[0].incident),
        levels={event.incident.id: event.levels for event in events},
    )


def build_pager_notifications(
    config: Config, events: Sequence[IncidentEvent], log: DeliveryLog, now: float
) -> list[Notification]:
    """Build a trigger (type "failure") for each announcement, and a resolve (type "success") per key at the end.

    A pager ignores a trigger whose key is open, so an incident that gets worse is triggered under a further key.
    `now` is the time at which an incident's age is measured.
    """
    notifications = []
    for event in events:
        incident = event.incident
        deliveries = log.get_deliveries(incident.id)
        open_keys = list(deliveries.open_keys)
        announcement_count = deliveries.announcement_count
        if event.announced_alerts and not _is_too_old_to_page(event, now):
            key = _choose_page_key(incident, deliveries)
            notifications.append(_build_page(config, event, key, "critical"))
            open_keys.append(key)
            announcement_count += 1
        if incident.is_open:
            continue
        paging_run_count = _count_paging_runs(incident)
        if open_keys and paging_run_count > announcement_count:
            possible_keys = [_format_page_key(incident, number) for number in range(1, paging_run_count + 1)]
            open_keys += [key for key in possible_keys if key not in open_keys]
        notifications += [_build_page(config, event, key, ENDED_STATUS) for key in open_keys]
    return notifications


def _choose_page_key(incident: Incident, deliveries: IncidentDeliveries) -> str:
    """Return a key that cannot be open: one that is not recorded as open, and that no earlier run could have used."""
    number = deliveries.announcement_count + 1
    paging_run_count = _count_paging_runs(incident)
    if not deliveries.open_keys and paging_run_count <= number:
        return incident.id
    keys = (_format_page_key(incident, candidate) for candidate in itertools.count(max(number, paging_run_count)))
    return next(key for key in keys if key not in deliveries.open_keys)


def _count_paging_runs(incident: Incident) -> int:
    """Count the runs that raised a critical escalation. Each may have sent a page, and crashed before recording it."""
    return len({alert.created_at for alert in incident.escalations if alert.severity == "critical"})


def _format_page_key(incident: Incident, number: int) -> str:
    return incident.id if number == 1 else f"{incident.id}-{number}"


def build_notification_rows(
    channel_name: str, attempts: Iterable[tuple[Notification, str]], now: float
) -> list[dict[str, Any]]:
    """Build one row of `notifications` per deduplication key, incident and status of the `attempts`.

    The rows of one commit are unordered, so a trigger and its resolve must share a row.
    """
    rows: dict[tuple[str, str, str], dict[str, Any]] = {}
    for message, status in attempts:
        for event_key in message.event_keys:
            incident_id, _ = event_key.split(":")
            empty_row = {
                "channel": channel_name,
                "dedup_key": message.deduplication_key,
                "incident_id": incident_id,
                "status": status,
                "attempted_at": now,
                "events": [],
                "levels": [],
            }
            row = rows.setdefault((message.deduplication_key, incident_id, status), empty_row)
            row["events"].append(event_key)
            row["levels"] += [asdict(level) for level in message.levels.get(incident_id, ())]
    return list(rows.values())


def build_run_notification(config: Config, error: str | None) -> Notification:
    """Build the notification that a run failed with `error` or, if `error` is None, that runs succeed again."""
    outcome = "failed" if error else "succeeded again"
    return Notification(
        title=f"drift-spark {config.name}: the run {outcome}",
        lines=[sanitize_line(error or "Nothing failed.")],
        notification_type="failure" if error else "success",
        event_keys=(),
        deduplication_key=compute_short_hash(config.name, "run"),
        owner=config.owner,
        link=config.link,
    )


def sanitize_line(text: str) -> str:
    """Escape `text` so that it can neither start a new line nor mention anyone in a chat service.

    Non-printable characters become escape sequences. A zero-width space is inserted after the @ or < of a mention.
    """
    escaped = "".join(map(_escape_character, text))
    return re.sub(r"@(?=\w)|<(?=[!@#])", "\\g<0>\u200b", escaped)


def _escape_character(character: str) -> str:
    return character if character.isprintable() else repr(character)[1:-1]


def _is_too_old_to_page(event: IncidentEvent, now: float) -> bool:
    detected_at = max(alert.created_at for alert in event.incident.key_alerts)
    return not event.incident.is_open and now - detected_at > MAX_PAGE_AGE_SECONDS


def _build_page(config: Config, event: IncidentEvent, key: str, status: str) -> Notification:
    incident = event.incident
    is_trigger = status != ENDED_STATUS
    return Notification(
        title=_build_page_title(config, _select_described_alerts(event)),
        lines=[_format_event_line(config, event)],
        notification_type="failure" if is_trigger else "success",
        event_keys=(f"{incident.id}:{status}",),
        deduplication_key=key,
        owner=config.owner,
        link=_build_incident_link(config, incident),
        levels={incident.id: event.levels} if is_trigger else {},
    )


def _select_described_alerts(event: IncidentEvent) -> Incident:
    """Return the part of the incident that a message describes: what is new, or all of it at its start and end."""
    incident = event.incident
    announced_alerts = event.announced_alerts
    if not announced_alerts or incident.escalations[0] in announced_alerts:
        subjects = {alert.subject for alert in announced_alerts}
        if not subjects or incident.primary_alert.subject in subjects:
            return incident
    return Incident(tuple(announced_alerts))


def _build_page_title(config: Config, incident: Incident) -> str:
    """Name the monitor, the kind of fault and its subject, as in "drift-spark shop: missing values in age"."""
    summary = incident.subject
    if incident.primary_alert.feature:
        kind = incident.primary_alert.kind.replace("_", " ")
        summary = f"{kind} in {summary}"
    return sanitize_line(f"drift-spark {config.name}: {summary}")


def _format_event_line(config: Config, event: IncidentEvent) -> str:
    incident = event.incident
    described = _select_described_alerts(event)
    start_label = config.calendar.format_instant(incident.since)
    heading = f"{event.transition.capitalize()} [{event.severity}] {described.subject}"
    message = described.message
    if incident.end_reason:
        message = f"End reason: {END_REASON_DESCRIPTIONS[incident.end_reason]}. {message}"
    return sanitize_line(f"{heading}, since {start_label} (incident {incident.id}): {message}")


def _build_incident_link(config: Config, incident: Incident) -> str | None:
    """Return `config.link` with a fragment that opens the report at `incident`, unless it has a fragment already."""
    if config.link and "#" not in config.link:
        return f"{config.link}#incident={incident.id}"
    return config.link


def _choose_notification_type(events: Sequence[IncidentEvent]) -> NotificationType:
    open_severities = {event.severity for event in events if event.incident.is_open}
    if "critical" in open_severities:
        return "failure"
    if open_severities:
        return "warning"
    if any(event.announced_alerts or event.incident.end_reason not in _RESOLVING_REASONS for event in events):
        return "info"
    return "success"
