"""A daily table whose monitor notifies a pager and a webhook, both served by one HTTP server on loopback."""

from typing import NamedTuple

import numpy as np
from apprise.plugins import pagerduty

from tests.memory.daily_table import FIRST_DAY, DailyTable
from tests.webhook import WEBHOOK_CHANNELS

REFERENCE_DAYS = 28
ROW_COUNT = 1000
MODEL = {"task": "binary", "score": "score", "label": "label"}


class Page(NamedTuple):
    action: str
    key: str
    text: str


class OnCallTable(DailyTable):
    """`settings` apply to every monitor. `score` predicts `label` with a ROC AUC of about 0.85."""

    def __init__(self, hook, monkeypatch, **settings):
        super().__init__()
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://127.0.0.1:{hook.server_port}/")
        monkeypatch.setattr(pagerduty.NotifyPagerDuty, "request_rate_per_sec", 0)
        self.hook = hook
        self.settings = {"notify": [*WEBHOOK_CHANNELS, {"url": lambda: "pagerduty://routing@token"}]} | settings
        self.day_count = 0
        self.pages = []
        """What the pager received in the last run."""
        self.messages = []
        """What the webhook received in the last run."""

    @property
    def monitor(self):
        return self.create_monitor(REFERENCE_DAYS, **self.settings)

    @property
    def triggers(self):
        return [page for page in self.pages if page.action == "trigger"]

    def add_days(self, day_count, row_count=ROW_COUNT, shift=0.0, missing=0.0, is_random=False, **columns):
        """Append days, and return the last one's rows.

        `shift` moves `x`, and `missing` is its proportion of nulls. The labels of the rows in the mask `is_random` are
        independent of the score.
        """
        for _ in range(day_count):
            x = self.rng.normal(shift, 1, row_count)
            x[self.rng.random(row_count) < missing] = np.nan
            score = 1 / (1 + np.exp(-self.rng.normal(0, 2, row_count)))
            label = self.rng.random(row_count) < np.where(is_random, 0.5, score)
            rows = self.write_day(self.day_count, row_count, **{"x": x, "score": score, "label": label} | columns)
            self.day_count += 1
        return rows

    def run_monitor(self, command="run", **arguments):
        """Call the monitor's method `command`, and collect what the channels receive, even if it fails."""
        self.hook.received.clear()
        try:
            return getattr(self.monitor, command)(**arguments)
        finally:
            events = [request for request in self.hook.received if "event_action" in request]
            self.pages = [
                Page(event["event_action"], event["dedup_key"], event.get("payload", {}).get("summary", ""))
                for event in events
            ]
            self.messages = [request for request in self.hook.received if "event_action" not in request]

    def run_days(self, day_count, **arguments):
        """Append days, score them in one run, and return its summary."""
        self.add_days(day_count, **arguments)
        return self.run_monitor()

    def read_incidents(self, incident_type):
        """Return the rows of `incidents` of one type, oldest first, with the index `day` of their first window."""
        incidents = self.platform.read_table("incidents")
        incidents = incidents[incidents.type == incident_type].sort_values("since")
        return incidents.assign(day=(incidents.since - FIRST_DAY).dt.days)

    def list_states(self, incident_type):
        """Return each incident's first day, and its end reason or "open"."""
        incidents = self.read_incidents(incident_type)
        return list(zip(incidents.day, incidents.end_reason.fillna(incidents.state), strict=True))
