"""The requests that a sender makes to an HTTP server on loopback. These tests need no Spark."""

import pytest
from apprise.plugins import pagerduty

from drift_spark.config.load import parse_config
from drift_spark.config.model import Channel
from drift_spark.config.secrets import collect_secrets
from drift_spark.core.calendar.windows import DAY
from drift_spark.notifications.events import Notification
from drift_spark.notifications.sender import NotificationSender
from tests.notifications.builders import RecordingChannel, build_alert, end_incidents
from tests.stores import build_settings
from tests.webhook import WEBHOOK_CHANNELS


@pytest.fixture
def config(tmp_path):
    return parse_config(
        build_settings(tmp_path, notify=WEBHOOK_CHANNELS, owner="@data-team", link="https://example.org/shop.html")
    )


@pytest.fixture
def pager(hook, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://127.0.0.1:{hook.server_port}/")
    monkeypatch.setattr(pagerduty.NotifyPagerDuty, "request_rate_per_sec", 0)
    monkeypatch.setenv("HOOK_URL", "pagerduty://routing@token")
    return NotificationSender(Channel(url_env="HOOK_URL"))


def send_pages(pager, channel, alerts, now=0):
    """Send the events of `alerts` that the RecordingChannel `channel` has not received."""
    for message in channel.send_pages(alerts, now):
        assert pager.send_notification(message) is None


def list_actions_and_keys(events):
    return [(event["event_action"], event["dedup_key"]) for event in events]


def test_pager_receives_one_trigger_and_one_resolve_per_critical_incident(pager, config, hook):
    open_alerts = [build_alert(number, word_count=40 * number) for number in range(15)]
    open_alerts.append(build_alert(15, "warning"))
    ended_alerts = end_incidents(open_alerts)
    channel = RecordingChannel(config, is_pager=True)
    for alerts in (open_alerts, open_alerts, ended_alerts, ended_alerts):
        send_pages(pager, channel, alerts)

    triggers = hook.received[:15]
    resolves = hook.received[15:]
    incident_ids = sorted(f"incident{number}" for number in range(15))
    assert sorted(list_actions_and_keys(triggers)) == [("trigger", incident_id) for incident_id in incident_ids]
    assert sorted(list_actions_and_keys(resolves)) == [("resolve", incident_id) for incident_id in incident_ids]
    for event in triggers:
        summary = event["payload"]["summary"]
        assert len(summary) <= 1024
        assert event["payload"]["severity"] == "critical"
        assert f"Owner: @data-team\nLink: https://example.org/shop.html#incident={event['dedup_key']}" in summary


def test_already_ended_incident_is_triggered_and_resolved_only_if_recently_detected(pager, config, hook):
    channel = RecordingChannel(config, is_pager=True)
    send_pages(pager, channel, end_incidents([build_alert(1)]), now=30 * DAY)
    send_pages(pager, channel, end_incidents([build_alert(2)]))
    assert list_actions_and_keys(hook.received) == [("trigger", "incident2"), ("resolve", "incident2")]


@pytest.mark.parametrize(("responses", "expect_delivery"), [([429, 503], True), ([500, "hang", 502], False)])
def test_failed_request_is_retried_within_the_run(config, hook, responses, expect_delivery):
    hook.answers = responses
    message = RecordingChannel(config).send_summary([build_alert(1)])
    delivery_error = NotificationSender(config.notify[0]).send_notification(message)
    is_delivered = delivery_error is None
    assert is_delivered == expect_delivery
    assert len(hook.received) == 3
    assert hook.received[0] == hook.received[2]


@pytest.mark.parametrize("max_length", [140, 500, 1024, 4000])
def test_summary_fits_length_limit_and_counts_omitted_incidents(config, max_length):
    alerts = [build_alert(number) for number in range(40)]
    summary = RecordingChannel(config).send_summary(alerts)
    body = summary.render_body(lambda text: len(text) <= max_length)
    assert body.startswith("Opened [critical]")
    assert len(body) <= max_length
    if max_length >= 500:
        omitted_count = 40 - body.count("Opened")
        assert f"And {omitted_count} more" in body


def test_url_from_file_or_function_is_used_and_stays_secret(hook, tmp_path):
    secret_path = tmp_path / "secret"
    secret_path.write_text(hook.url + "\n")
    channels = [{"url_file": str(secret_path)}, {"url": lambda: hook.url}]
    config = parse_config(build_settings(tmp_path, notify=channels))
    message = Notification("title", ["line"], "info", (), "key")
    for channel in config.notify:
        assert NotificationSender(channel).send_notification(message) is None
        assert "hunter2" not in channel.name
    assert len(hook.received) == 2
    assert collect_secrets(config) == [hook.url] * 2
    assert "hunter2" not in repr(config)
    assert "hunter2" not in config.model_dump_json()
