"""Validation of `alerts.holidays` by the monitor's commands."""

import pytest

from drift_spark import ConfigError
from tests.stores import create_memory_monitor
from tests.webhook import WEBHOOK_CHANNELS


def test_incomplete_holiday_calendar_fails_check_and_run_but_not_status(scored, hook):
    british_monitor = create_memory_monitor(scored, today=13, alerts={"holidays": "GB"}, notify=WEBHOOK_CHANNELS)
    for command in (british_monitor.check, british_monitor.run):
        with pytest.raises(ConfigError, match="GB-ENG"):
            command()
    assert "GB-ENG" in hook.received[0]["message"]
    assert british_monitor.status().monitor == "shop"
