"""Notifications, against a real HTTP server on loopback."""

import logging

import pytest
from apprise.plugins import pagerduty

from drift_spark import ConfigError, DriftError
from tests.stores import (
    create_memory_monitor,
    generate_day_rows,
    read_store_table,
    write_source_file,
)
from tests.webhook import WEBHOOK_CHANNELS


def test_notification_is_retried_on_each_run_until_delivered(scored, hook, caplog):
    caplog.set_level(logging.DEBUG, logger="apprise")
    hook.answers = [500] * 3
    write_source_file(scored, "day13", generate_day_rows(13, shift=2))
    notes = [create_memory_monitor(scored, today=14, notify=WEBHOOK_CHANNELS).run().notes for _ in range(3)]
    assert [len(run_notes) for run_notes in notes] == [1, 0, 0]
    assert len(hook.received) == 4
    assert hook.received[0] == hook.received[3]
    assert (hook.received[0]["title"], hook.received[0]["type"]) == ("drift-spark shop: 1 opened", "failure")
    attempts = read_store_table(scored, "notifications").sort_values("attempted_at")
    assert attempts.status.tolist() == ["failed", "delivered"]
    assert attempts.dedup_key[0] in hook.received[0]["message"]

    write_source_file(scored, "day14", generate_day_rows(14))
    create_memory_monitor(scored, today=15, notify=WEBHOOK_CHANNELS).run()
    assert (hook.received[-1]["title"], hook.received[-1]["type"]) == ("drift-spark shop: 1 ended", "success")
    attempts_json = attempts.to_json(date_format="iso")
    runs_json = read_store_table(scored, "runs").to_json(date_format="iso")
    assert "hunter2" not in caplog.text + attempts_json + runs_json


def test_failed_run_notifies_and_the_next_run_resolves_the_pagerduty_event(scored, hook, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://127.0.0.1:{hook.server_port}/")
    channels = [*WEBHOOK_CHANNELS, {"url": lambda: "pagerduty://routing@token"}]
    renamed_source = (scored / "data").rename(scored / "renamed")
    with pytest.raises(DriftError):
        create_memory_monitor(scored, today=13, notify=channels).run()
    renamed_source.rename(scored / "data")
    create_memory_monitor(scored, today=13, notify=channels).run()
    failure_message, triggered, resolved = hook.received
    assert failure_message["title"] == "drift-spark shop: the run failed"
    assert "data does not exist" in failure_message["message"]
    assert (triggered["event_action"], resolved["event_action"]) == ("trigger", "resolve")
    assert triggered["dedup_key"] == resolved["dedup_key"]


def test_baseline_without_a_reason_sends_no_notification(scored, hook):
    with pytest.raises(ConfigError, match="--reason") as raised:
        create_memory_monitor(scored, notify=WEBHOOK_CHANNELS).baseline()
    assert (raised.value.exit_status, hook.received) == (2, [])
