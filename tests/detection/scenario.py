"""A daily table with changes on chosen days, scored by a whole `Monitor` on the in-memory platform."""

from collections import defaultdict

import numpy as np
import pandas as pd

from tests.memory.daily_table import DailyTable, get_day_start


class Scenario:
    """Days 0 to 27 are the reference. `x` is normal with mean 5 and `y` is standard normal, unless they are changed.

    Day 0 is `first_day` days after Monday 2024-01-01. `settings` are those of the monitor.
    """

    def __init__(self, first_day=0, get_row_count=lambda day: 1000, **settings):
        self.table = DailyTable()
        self.rng = self.table.rng
        self._first_day = first_day
        self._get_row_count = get_row_count
        self._changes_by_day = defaultdict(list)
        self._day_count = 0
        reference = {"start": get_day_start(first_day).date(), "end": get_day_start(first_day + 28).date()}
        self.monitor = self.table.create_monitor(reference=reference, **settings)

    def change(self, days, **transforms):
        """Apply each function to its column on `days`, after earlier changes. A new column starts as row indices."""
        for day in days:
            self._changes_by_day[day] += transforms.items()

    def score(self, day_count):
        """Write the days before `day_count` that are not written yet, and run the monitor once."""
        for day in range(self._day_count, day_count):
            row_count = self._get_row_count(day)
            columns = {"x": self.rng.normal(5, 1, row_count)}
            for name, transform in self._changes_by_day[day]:
                columns[name] = transform(columns.get(name, np.arange(row_count)))
            self.table.write_day(self._first_day + day, row_count, **columns)
        self._day_count = day_count
        self.monitor.run()

    def accept(self, feature):
        """Accept each break incident that has an alert for `feature`."""
        alerts = self.read_alerts().query("feature == @feature and incident_type == 'break'")
        for incident_id in set(alerts.incident_id):
            self.monitor.accept(incident_id, reason="expected")

    def read_alerts(self):
        alerts = self.table.read_alerts()
        return alerts.assign(day=alerts.day - self._first_day)

    def read_findings(self):
        """Return the stored findings, including carried ones, with the index of their `day`."""
        results = self.table.platform.read_table("results").dropna(subset="findings").sort_values("window_start")
        rows = []
        for window_start, findings in zip(results.window_start, results.findings, strict=True):
            day = (window_start - get_day_start(self._first_day)).days
            rows += [finding | {"day": day} for finding in findings]
        return pd.DataFrame(rows)

    def list_severe_days(self, feature):
        """Return the days on which `feature` has a severe finding that raises a critical alert."""
        findings = self.read_findings()
        if findings.empty:
            return []
        return sorted(
            set(findings.query("feature == @feature and is_severe and not carried and severity == 'critical'").day)
        )
