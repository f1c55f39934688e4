"""Which alerts of scripted findings are announced, and what acknowledgements and restatements do to that."""

from dataclasses import asdict

import numpy as np
import pytest

from drift_spark.core.calendar.windows import DAY
from drift_spark.incidents.escalation import Level
from drift_spark.incidents.lifecycle import derive_alerts
from drift_spark.incidents.model import group_into_incidents, list_all_incidents
from drift_spark.incidents.silences import Action, Silences
from tests.incidents.scripted import build_missing_finding, build_observation, derive_scenario
from tests.notifications.builders import RecordingChannel


def list_escalations(alerts):
    return [(alert.window_start // DAY, alert.escalation) for alert in alerts if alert.escalation]


def build_action(alerts, name="acknowledge"):
    """Build an action on the only incident of `alerts`."""
    [incident] = group_into_incidents(alerts)
    levels = [asdict(Level.from_alert(alert)) for alert in incident.key_alerts]
    return Action(name, "me", incident.latest_alert.window_end, incident.id, incident.severity, levels=levels)


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        pytest.param("2323232", [], id="fluctuation"),
        pytest.param("1114441", [(3, "grown")], id="growth"),
        pytest.param("2" * 20 + "3" * 20 + "4" * 20 + "5", [(60, "grown")], id="slow growth"),
        pytest.param("4477", [(2, "severe")], id="severe"),
        pytest.param("wwcwc", [(2, "critical")], id="critical"),
        pytest.param("19119", [(1, "severe"), (4, "recurred")], id="severe twice"),
        pytest.param("4" + "1" * 13 + "4", [], id="return within two weeks"),
        pytest.param("4" + "1" * 14 + "4", [(15, "recurred")], id="return after two weeks"),
        pytest.param("9" + "-" * 40 + "9", [], id="no evidence in between"),
        pytest.param("9999911" * 4, [], id="milder on weekends"),
        pytest.param("3......" * 4, [], id="weekly"),
        pytest.param("9......" * 4, [(7, "recurred")], id="weekly and severe"),
        pytest.param("1......" * 3 + "4", [(21, "grown")], id="weekly, then larger"),
        pytest.param("p.p.p.p", [(2, "recurred")], id="metric near its threshold"),
        pytest.param("P.P.P", [(2, "recurred"), (4, "recurred")], id="model collapses repeatedly"),
        pytest.param("DDeDe", [(2, "new_cause")], id="another feature"),
        pytest.param("D" + "e" * 20 + "D", [(1, "new_cause"), (21, "recurred")], id="feature drifts again"),
    ],
)
def test_escalations_after_the_first_alert(scenario, expected):
    assert list_escalations(derive_scenario(scenario)) == [(0, "new_cause"), *expected]


@pytest.mark.parametrize("proportion", [0.03, 0.15, 0.5, 0.9])
def test_sampling_noise_never_escalates_a_standing_fault(proportion):
    timeline = [build_observation(day) for day in range(60)]
    for seed in range(5):
        observed = np.random.default_rng(seed).binomial(1000, proportion, len(timeline)) / 1000
        findings = [build_missing_finding(day, value, onset_day=0) for day, value in enumerate(observed)]
        assert list_escalations(derive_alerts("m", findings, timeline, [], 0)) == [(0, "new_cause")]


@pytest.mark.parametrize(
    ("acknowledged", "later", "expect_silence"),
    [
        ("w", "ww", True),
        ("w", "wc", False),
        pytest.param("23", "2334", True, id="growth is measured from the acknowledged magnitude"),
        pytest.param("51", "514", False, id="also if the fault had shrunk"),
        pytest.param("1", "9", False, id="the acknowledged window is restated"),
        pytest.param("33", ".33", True, id="the first window is withdrawn"),
        pytest.param("3.", "3......3", True, id="calendar"),
        pytest.param("1.", "1......4", False, id="calendar, but larger"),
        pytest.param("p.", "p..p", False, id="performance drops again"),
        ("D", "De", False),
    ],
)
def test_acknowledgement_covers_the_incident_as_it_was(acknowledged, later, expect_silence):
    alerts = derive_scenario(acknowledged)
    silences = Silences([build_action(alerts)], 0)
    [incident] = group_into_incidents(derive_scenario(later, alerts, silences=silences))
    assert incident.id == alerts[0].incident_id
    assert silences.is_silenced(incident) == expect_silence


@pytest.mark.parametrize(("restated", "expected_reason"), [("11", "accepted"), ("19", None)])
def test_acceptance_lapses_if_its_windows_are_restated_as_severe(restated, expected_reason):
    alerts = derive_scenario("11")
    silences = Silences([build_action(alerts, "accept")], 0)
    accepted_until = {alerts[0].incident_id: 2 * DAY}
    [incident] = group_into_incidents(
        derive_scenario(restated, alerts, silences=silences, accepted_until=accepted_until)
    )
    assert incident.end_reason == expected_reason


@pytest.mark.parametrize(("accepted", "expect_silence"), [("3", False), ("3......3", True)])
def test_only_an_accepted_pattern_covers_its_next_occurrence(accepted, expect_silence):
    alerts = derive_scenario(accepted)
    silences = Silences([build_action(alerts, "accept")], 0)
    accepted_until = {alerts[0].incident_id: len(accepted) * DAY}
    later_alerts = derive_scenario(accepted + "......3", alerts, silences=silences, accepted_until=accepted_until)
    assert silences.is_silenced(group_into_incidents(later_alerts)[0]) == expect_silence


def test_incident_keeps_its_id_when_a_restatement_moves_its_start_back():
    channel = RecordingChannel()
    alerts = derive_scenario("..pp")
    assert channel.send_summary(alerts)
    restated_alerts = derive_scenario("pppp", alerts)
    assert {alert.incident_id for alert in restated_alerts} == {alerts[0].incident_id}
    assert channel.send_summary(restated_alerts) is None


def test_page_of_an_incident_that_merges_into_another_is_resolved():
    channel = RecordingChannel(is_pager=True)
    alerts = derive_scenario("3.3")
    first_id, second_id = [alert.incident_id for alert in alerts]
    channel.send_pages(alerts, now=3 * DAY)
    merged_alerts = derive_scenario("333", alerts)
    assert derive_scenario("333", merged_alerts) == merged_alerts
    reasons = {incident.id: incident.end_reason for incident in list_all_incidents(merged_alerts)}
    assert reasons == {first_id: None, second_id: "merged"}
    pages = channel.send_pages(merged_alerts, now=3 * DAY)
    expected = [(first_id, "failure"), (second_id, "success")]
    assert [(page.deduplication_key, page.notification_type) for page in pages] == expected
