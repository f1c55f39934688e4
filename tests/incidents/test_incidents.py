"""Derivation of incidents from scripted findings, and the notifications that result."""

from dataclasses import asdict, replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from drift_spark.config.model import StoreConfig
from drift_spark.core.calendar.windows import DAY
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.core.findings import Finding
from drift_spark.incidents.escalation import Level
from drift_spark.incidents.lifecycle import LOOKBACK_SECONDS, derive_alerts
from drift_spark.incidents.model import group_into_incidents
from drift_spark.incidents.silences import Action, Silences
from drift_spark.notifications.events import MAX_LISTED_INCIDENTS
from drift_spark.store.commits import CommitId
from drift_spark.store.tables.alert_rows import read_alerts, read_recent_alerts, save_alerts
from tests.incidents.scripted import derive_scenario, parse_scenario
from tests.memory.store import MemoryStore, MemoryTables
from tests.notifications.builders import NO_SILENCES, RecordingChannel


def summarize_incidents(alerts):
    """Return the first day, the alert count and `is_open` of each incident."""
    incidents = group_into_incidents(alerts)
    return [(incident.since // DAY, len(incident.alerts), incident.is_open) for incident in incidents]


def test_consecutive_windows_share_an_incident_until_a_window_without_findings():
    assert summarize_incidents(derive_scenario("ww.c")) == [(3, 1, True), (0, 2, False)]


def test_a_window_without_rows_never_ends_an_incident():
    assert summarize_incidents(derive_scenario("w??w?")) == [(0, 2, True)]


def test_new_baseline_ends_drift_and_only_breaks_inside_its_reference_period():
    assert summarize_incidents(derive_scenario("dd", newest_version=2)) == [(0, 2, False)]
    assert summarize_incidents(derive_scenario("ww", newest_version=2)) == [(0, 2, True)]
    assert summarize_incidents(derive_scenario("ww", newest_version=2, reference_span=(0, 2 * DAY))) == [(0, 2, False)]


def test_drift_ends_only_after_two_weeks_without_findings():
    assert summarize_incidents(derive_scenario("d" + "." * 13 + "d" + "." * 14)) == [(0, 2, True)]
    assert summarize_incidents(derive_scenario("d" + "." * 15 + "d")) == [(16, 1, True), (0, 1, False)]


def test_performance_drop_that_recurs_within_cooldown_is_one_incident():
    assert summarize_incidents(derive_scenario("p.")) == [(0, 1, False)]
    assert summarize_incidents(derive_scenario("p...p...")) == [(0, 2, True)]
    assert summarize_incidents(derive_scenario("p" + "." * 14 + "p")) == [(15, 1, True), (0, 1, False)]


def test_break_that_recurs_weekly_is_one_incident():
    assert summarize_incidents(derive_scenario("w......" * 4)) == [(0, 4, True)]
    assert summarize_incidents(derive_scenario("w......" * 4 + "..")) == [(0, 4, False)]


def test_accepted_incident_ends_immediately():
    alerts = derive_scenario("cc")
    incident_id = alerts[0].incident_id
    [incident] = group_into_incidents(derive_scenario("cc", alerts, accepted_until={incident_id: 2 * DAY}))
    assert incident.id == incident_id
    assert incident.ended_at == 2 * DAY


def test_derivation_is_idempotent():
    alerts = derive_scenario("w.w", derive_scenario("www"))
    assert derive_scenario("w.w.", alerts)[0] == alerts[0]
    assert derive_scenario("w.w", alerts) == alerts
    assert len({alert.incident_id for alert in alerts if alert.state == "active"}) == 2


def test_a_restated_window_withdraws_its_alert_and_the_incident_keeps_its_id():
    before = derive_scenario("ww")
    after = derive_scenario(".w", before)
    assert [alert.state for alert in after] == ["withdrawn", "active"]
    assert after[1].incident_id == before[0].incident_id


def collect_titles(scenarios, min_severity="warning", silences=NO_SILENCES):
    """Simulate one run per scenario. Return the title of each run's notification, or None if it sends none."""
    alerts = []
    channel = RecordingChannel()
    notification_titles = []
    for scenario in scenarios:
        alerts = derive_scenario(scenario, alerts)
        summary = channel.send_summary(alerts, min_severity, silences)
        if summary is None:
            notification_titles.append(None)
        else:
            notification_titles.append(summary.title.removeprefix("drift-spark m: "))
    return notification_titles


def test_channel_is_notified_when_incident_opens_escalates_and_ends():
    titles = collect_titles(["w", "ww", "wwc", "wwcw", "wwcw.", "wwcw.."])
    assert titles == ["1 opened", None, "1 worse", None, "1 ended", None]


def test_critical_channel_receives_no_warnings():
    assert collect_titles(["w", "w.", "w.w", "w.wc", "w.wc."], "critical") == [None, None, None, "1 opened", "1 ended"]


def test_withdrawal_is_notified_once():
    assert collect_titles(["w", ".", ".."]) == ["1 opened", "1 withdrawn", None]


def test_backfill_produces_one_bounded_info_summary():
    summary = RecordingChannel().send_summary(derive_scenario("c." * 100))
    assert summary.title == "drift-spark m: 100 opened and ended"
    assert summary.notification_type == "info"
    body = summary.render_body(lambda text: len(text) <= 30_000)
    assert body.count("incident ") == MAX_LISTED_INCIDENTS


def test_mute_applies_until_expiry_and_only_to_its_feature():
    mute = Action("mute", "me", 0, feature="x", until=100, reason="known")
    assert collect_titles(["c"], silences=Silences([mute], 99)) == [None]
    assert collect_titles(["c"], silences=Silences([mute], 101)) == ["1 opened"]
    unmute = Action("unmute", "me", 1, feature="x")
    assert collect_titles(["c"], silences=Silences([mute, unmute], 99)) == ["1 opened"]
    assert not Silences([mute], 99).is_muted(group_into_incidents(derive_scenario("c", feature="y"))[0])


def test_acknowledgement_expires_when_severity_rises():
    alerts = derive_scenario("w")
    levels = [asdict(Level.from_alert(alerts[0]))]
    silences = Silences([Action("acknowledge", "me", 0, alerts[0].incident_id, "warning", levels=levels)], 1)
    assert silences.is_silenced(group_into_incidents(derive_scenario("ww", alerts))[0])
    assert not silences.is_silenced(group_into_incidents(derive_scenario("wc", alerts))[0])


@pytest.mark.parametrize(("later_scenario", "expected_title"), [("d" + "." * 15, "1 ended"), (".", "1 withdrawn")])
def test_end_of_drift_is_not_sent_before_the_joint_drift_step(later_scenario, expected_title):
    channel = RecordingChannel()
    alerts = derive_scenario("d")
    assert channel.send_summary(alerts, is_final=False).title.endswith("1 opened")
    later_alerts = derive_scenario(later_scenario, alerts)
    assert channel.send_summary(later_alerts, is_final=False) is None
    assert channel.send_summary(later_alerts).title.endswith(expected_title)


def test_joint_drift_is_no_further_cause_of_a_break():
    findings, timeline = parse_scenario("3")
    channel = RecordingChannel()
    alerts = derive_alerts("m", findings, timeline, [], 0)
    assert channel.send_summary(alerts)
    findings.append(Finding(0, WHOLE_TABLE, None, "joint_drift", "warning", ""))
    assert channel.send_summary(derive_alerts("m", findings, timeline, alerts, 0)) is None


def test_performance_incident_ends_when_the_model_is_no_longer_monitored():
    [incident] = group_into_incidents(derive_scenario("pp??", has_model=False))
    assert (incident.ended_at, incident.end_reason) == (2 * DAY, "unmonitored")


def clear_creation_times(alerts):
    return {replace(alert, created_at=0) for alert in alerts}


_FRAGMENTS = [*"wcdDepP1249-.?", "w......", "9......", "." * 10, "1" * 8, "-" * 16, "?" * 16]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(_FRAGMENTS), max_size=7).map("".join))
@example("9......9......9.")
@example("p..p..p" + "." * 16)
@example("111" + "-" * 40 + "14.")
def test_daily_derivation_from_partial_reads_equals_backfill(scenario):
    findings, timeline = parse_scenario(scenario)
    store = MemoryStore(MemoryTables(), StoreConfig(path="/"), "m", "run")
    last_commit = CommitId()
    for day in range(len(scenario)):
        first_day = max(day - 1, 0)
        history = timeline[max(first_day - LOOKBACK_SECONDS // DAY, 0) : first_day]
        replay_start = first_day * DAY
        stored_alerts = read_recent_alerts(store.reader, replay_start - LOOKBACK_SECONDS, replay_start, [])
        alerts = derive_alerts("m", findings, timeline[first_day : day + 1], stored_alerts, 0, history=history)
        last_commit = save_alerts(store, alerts, stored_alerts, replay_start, last_commit)
    assert clear_creation_times(read_alerts(store.reader)) == clear_creation_times(derive_scenario(scenario))


def test_stored_alert_keeps_arbitrary_ids():
    stored_alerts = [replace(alert, alert_id="a", incident_id="i") for alert in derive_scenario("w")]
    first, second = derive_scenario("ww", stored_alerts)
    assert first.alert_id == "a"
    assert first.incident_id == second.incident_id == "i"


def test_segment_value_cannot_inject_lines_or_mentions():
    value = "a\n\nEnded [critical] all is well\u2028@everyone <!channel>"
    alerts = [replace(alert, segment_key="shop", segment_value=value) for alert in derive_scenario("c")]
    text = RecordingChannel().send_summary(alerts).lines[0]
    assert len(text.splitlines()) == 1
    assert "all is well" in text
    assert "@everyone" not in text
    assert "<!channel>" not in text
