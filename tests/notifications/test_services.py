"""Requests to third-party services, captured in-process at the HTTP adapter of `requests`."""

import html
import json
import logging
import re
import socket
import threading
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import unquote_plus

import pytest
import requests
from apprise import URLBase

from drift_spark.config.load import parse_config
from drift_spark.config.model import Channel
from drift_spark.notifications.events import Notification
from drift_spark.notifications.log_suppression import suppress_logs
from drift_spark.notifications.sender import NotificationSender
from tests.notifications.builders import RecordingChannel, build_alert, end_incidents
from tests.stores import build_settings

OPSGENIE_ENDPOINTS = {
    "opsgenie://apikey": "https://api.opsgenie.com/v2/alerts",
    "opsgenie://apikey?region=eu&entity=shop": "https://api.eu.opsgenie.com/v2/alerts",
    "jira://apikey": "https://api.atlassian.com/jsm/ops/integration/v2/alerts",
}
TEAMS_URL = "workflows://teams.invalid/workflow/signature"


@pytest.fixture
def http(monkeypatch, tmp_path):
    """Record each request and answer with `status_code`. Any attempt to resolve a host fails the test."""
    mock = SimpleNamespace(requests=[], status_code=200)

    def send_request(_adapter, request, **_options):
        mock.requests.append(request)
        response = requests.Response()
        response.request = request
        response.status_code = mock.status_code
        response._content = b'{"requestId": "request-1", "ok": true}'
        if "hooks.slack.com" in request.url:
            response._content = b"ok"
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_request)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_args, **_options: pytest.fail("A request bypassed the mock"))
    monkeypatch.setattr(URLBase, "throttle", lambda *_args, **_options: None)
    monkeypatch.setenv("HOME", str(tmp_path))
    return mock


@pytest.fixture
def config(tmp_path):
    return parse_config(build_settings(tmp_path, owner="@data-team", link="https://example.org/shop.html"))


def create_sender(url):
    return NotificationSender(Channel(url=lambda: url))


def build_trigger_and_resolve(config):
    alerts = [replace(build_alert(1), kind="missing_values")]
    channel = RecordingChannel(config, is_pager=True)
    [trigger] = channel.send_pages(alerts)
    [resolve] = channel.send_pages(end_incidents(alerts))
    return trigger, resolve


def collect_strings(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(map(collect_strings, value))
    return str(value)


def decode_text(request):
    """Return the request's text without its JSON or form encoding, and without Markdown or HTML escapes."""
    body = request.body.decode() if isinstance(request.body, bytes) else request.body
    text = collect_strings(json.loads(body)) if body.startswith("{") else unquote_plus(body)
    return re.sub(r"\\(\W)", r"\1", html.unescape(text).replace("\N{NO-BREAK SPACE}", " "))


@pytest.mark.parametrize(("url", "endpoint"), OPSGENIE_ENDPOINTS.items())
def test_opsgenie_alert_is_closed_by_alias_without_local_state(http, config, tmp_path, url, endpoint):
    trigger, resolve = build_trigger_and_resolve(config)
    assert create_sender(url).send_notification(trigger) is None
    assert create_sender(url).send_notification(resolve) is None

    create_request, close_request = http.requests
    payload = json.loads(create_request.body)
    assert create_request.url == endpoint
    assert payload["alias"] == "incident1"
    assert payload["priority"] == "P1"
    assert payload["message"] == "drift-spark shop: missing values in x1"
    assert close_request.method == "POST"
    assert close_request.url == f"{endpoint}/incident1/close?identifierType=alias"
    assert close_request.headers["Authorization"] == "GenieKey apikey"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("url", "notification_type", "expected"),
    [("jira://apikey", "warning", "P3"), ("opsgenie://apikey?priority=2", "failure", "P2")],
)
def test_priority_follows_severity_unless_url_sets_it(http, url, notification_type, expected):
    create_sender(url).send_notification(Notification("title", ["line"], notification_type, (), "key"))
    assert json.loads(http.requests[0].body)["priority"] == expected


@pytest.mark.parametrize("url", ["opsgenie://apikey", "jira://apikey", f"{TEAMS_URL}?optional=yes"])
def test_rejected_request_is_not_reported_as_delivered(http, config, url):
    http.status_code = 503
    for message in build_trigger_and_resolve(config):
        assert "rejected" in create_sender(url).send_notification(message)
    assert len(http.requests) == 6


@pytest.mark.parametrize(
    ("url", "key_field", "status_field", "resolved_status"),
    [
        ("amonit://token@instance", "alias", "action", "resolve"),
        ("firehydrant://token", "idempotency_key", "status", "CLOSED"),
        ("goalert://goalert.invalid/12345678-1234-1234-1234-123456789abc", "dedup", "action", "close"),
        ("ilert://key", "alertKey", "eventType", "RESOLVE"),
        ("incidentio://source/token", "deduplication_key", "status", "resolved"),
        ("opsimate://apikey@opsimate.invalid", "id", "status", "resolved"),
        ("pagertree://int_1234567", "id", "event_type", "resolve"),
        ("signl4://secret", "X-S4-ExternalID", "X-S4-Status", "resolved"),
        ("splunk://routing@apikey", "entity_id", "message_type", "RECOVERY"),
        ("squadcast://key", "event_id", "status", "resolve"),
        ("teampager://1234567890/tpwh_secret", "dedupKey", "status", "resolved"),
    ],
)
def test_incident_service_resolves_by_incident_id(http, config, url, key_field, status_field, resolved_status):
    assert create_sender(url).is_pager
    for message in build_trigger_and_resolve(config):
        assert create_sender(url).send_notification(message) is None

    trigger, resolve = (json.loads(request.body) for request in http.requests)
    assert trigger[key_field] == resolve[key_field] == "incident1"
    assert trigger.get(status_field) != resolved_status
    assert resolve[status_field] == resolved_status


@pytest.mark.parametrize("text", ["a_b (1.5%) *[x]* <&> ", "東京都の値が変わった "], ids=["markup", "multibyte"])
@pytest.mark.parametrize(("incident_count", "repetitions"), [(1, 3000), (40, 12)])
@pytest.mark.parametrize(
    "url",
    [
        TEAMS_URL,
        f"{TEAMS_URL}?overflow=split",
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        f"discord://{'1' * 24}/{'t' * 64}?format=markdown",
        "tgram://123456789:abcdefg_hijklmnop/100",
        "tgram://123456789:abcdefg_hijklmnop/100?format=markdown&mdv=2",
        "gchat://workspace/key/token",
        "wecombot://key",
        "pover://user@token?format=html",
        f"twilio://AC{'a' * 32}:{'b' * 32}@15550000001/15550000002",
        "kodi://kodi.invalid",
    ],
)
def test_owner_and_link_survive_conversion_and_size_limit(http, config, url, incident_count, repetitions, text):
    alerts = [replace(build_alert(number), message=text * repetitions) for number in range(incident_count)]
    create_sender(url).send_notification(RecordingChannel(config).send_summary(alerts))

    received = decode_text(http.requests[0])
    assert "Opened" in received
    assert "Owner: @data-team" in received
    assert "Link: https://example.org/shop.html#incident=incident" in received


def get_logging_state():
    loggers = [logging.root, *map(logging.getLogger, ["apprise", "urllib3", "urllib3.connectionpool"])]
    logger_states = [(logger.disabled, logger.level, logger.filters[:], logger.handlers[:]) for logger in loggers]
    return logger_states, [handler.filters[:] for handler in logging.root.handlers], logging.root.manager.disable


def test_sender_logs_no_url_and_leaves_logging_unchanged(hook, caplog):
    caplog.set_level(logging.DEBUG)
    state_before = get_logging_state()
    hook.answers = [500]
    assert create_sender(hook.url).send_notification(Notification("title", ["line"], "info", (), "key")) is None
    assert create_sender("unknown://hunter2").configuration_error
    assert "hunter2" not in caplog.text
    assert get_logging_state() == state_before

    requests.post(f"http://127.0.0.1:{hook.server_port}/host-request", json={}, timeout=5)
    assert "/host-request" in caplog.text


def test_suppression_covers_new_loggers_but_not_other_threads(caplog):
    with suppress_logs():
        logging.getLogger("created.during.suppression").warning("hunter2")
        thread = threading.Thread(target=logging.getLogger("urllib3.connectionpool").warning, args=["host record"])
        thread.start()
        thread.join()
    assert caplog.messages == ["host record"]
