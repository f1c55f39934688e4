"""A table with one file per day, from Monday 2024-01-01, on the in-memory platform."""

import numpy as np
import pandas as pd

from tests.memory.monitor import MemoryPlatform

FIRST_DAY = pd.Timestamp("2024-01-01", tz="UTC")
_LOAD_HOUR = 1
_RUN_HOUR = 12


def get_day_start(day):
    return FIRST_DAY + pd.Timedelta(days=day)


class DailyTable:
    """The features `x` and `y` are standard normal, unless `write_day` replaces them."""

    def __init__(self, seed=0):
        self.platform = MemoryPlatform()
        self.rng = np.random.default_rng(seed)

    def write_day(self, day, row_count, **columns):
        """Add or replace a day's file, advance the clock to the next noon, and return the rows."""
        offsets = np.linspace(0, 86_399, row_count).astype(int).astype("timedelta64[s]")
        times = pd.DatetimeIndex(get_day_start(day).to_datetime64() + offsets, tz="UTC")
        features = {"x": self.rng.normal(size=row_count), "y": self.rng.normal(size=row_count)}
        rows = pd.DataFrame({"ts": times} | features | columns)
        self.advance_to_day(day + 1, _LOAD_HOUR)
        if row_count:
            self.platform.write_file(f"day{day}", rows)
        self.advance_to_day(day + 1)
        return rows

    def advance_to_day(self, day, hour=_RUN_HOUR):
        """Set the clock to `hour` on `day`, unless it is already later."""
        run_time = FIRST_DAY.timestamp() + (24 * day + hour) * 3600
        self.platform.now = max(self.platform.now, run_time)

    def create_monitor(self, reference_days=28, **settings):
        reference = {"start": FIRST_DAY.date(), "end": get_day_start(reference_days).date()}
        return self.platform.create_monitor(**{"reference": reference, "features": ["x", "y"]} | settings)

    def read_alerts(self):
        """Return the alerts that are not withdrawn, in order of their window's index `day`."""
        alerts = self.platform.read_table("alerts")
        alerts = alerts[alerts.withdrawn_at.isna()]
        return alerts.assign(day=(alerts.window_start - FIRST_DAY).dt.days).sort_values(["day", "kind"])

    def list_alerts(self):
        """Return each alert's day, kind and severity."""
        return list(self.read_alerts()[["day", "kind", "severity"]].itertuples(index=False, name=None))
