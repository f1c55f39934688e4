"""Alerts and a channel for the notification tests."""

from dataclasses import replace
from pathlib import Path

from drift_spark.config.load import parse_config
from drift_spark.core.calendar.windows import DAY
from drift_spark.incidents.model import Alert, list_all_incidents
from drift_spark.incidents.silences import Silences
from drift_spark.notifications.deliveries import DeliveryLog, find_undelivered_events
from drift_spark.notifications.events import (
    build_notification_rows,
    build_notification_summary,
    build_pager_notifications,
)
from tests.stores import build_settings

NO_SILENCES = Silences([], 0)


def build_alert(number, severity="critical", word_count=40):
    """Build the only alert of the open incident `incident<number>`."""
    return Alert(
        alert_id=f"alert{number}",
        incident_id=f"incident{number}",
        window_start=0,
        window_end=DAY,
        segment_key=None,
        segment_value=None,
        feature=f"x{number}",
        kind="shift",
        severity=severity,
        state="active",
        message="moved " * word_count,
        incident_state="open",
        incident_end=None,
        created_at=0,
        withdrawn_at=None,
        incident_type="break",
    )


def end_incidents(alerts):
    return [replace(alert, incident_state="ended", incident_end=DAY) for alert in alerts]


class RecordingChannel:
    """A channel that returns the messages for the undelivered events of some alerts, and records them as delivered."""

    def __init__(self, config=None, is_pager=False):
        self.config = config or parse_config(build_settings(Path("/"), name="m"))
        self.log = DeliveryLog(is_pager)

    def send_summary(self, alerts, min_severity="warning", silences=NO_SILENCES, is_final=True):
        events = find_undelivered_events(list_all_incidents(alerts), self.log, min_severity, silences, is_final)
        summary = build_notification_summary(self.config, events, self.log)
        self._record_delivery([summary] if summary else [])
        return summary

    def send_pages(self, alerts, now=0):
        events = find_undelivered_events(list_all_incidents(alerts), self.log, "critical", NO_SILENCES)
        pages = build_pager_notifications(self.config, events, self.log, now)
        self._record_delivery(pages)
        return pages

    def _record_delivery(self, messages):
        for row in build_notification_rows("channel", [(message, "delivered") for message in messages], 0):
            self.log.add_row(row)
