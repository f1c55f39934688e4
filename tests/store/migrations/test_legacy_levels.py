"""Actions and notifications of formats 1 and 2, which have no levels, keep covering what they covered."""

from dataclasses import replace

import pytest

from drift_spark.commands.actions import acknowledge_incidents
from drift_spark.core.calendar.windows import DAY
from drift_spark.incidents.model import group_into_incidents
from drift_spark.store.arrow_conversion import records_to_arrow
from drift_spark.store.commits import CommitId
from drift_spark.store.schema import ACTIONS, ALERTS, NOTIFICATIONS
from drift_spark.store.tables.acceptances import read_acceptances
from drift_spark.store.tables.actions import read_actions, read_silences
from drift_spark.store.tables.notification_rows import read_attempt_rows
from tests.incidents.scripted import derive_scenario
from tests.memory.store import MemoryStore, MemoryTables
from tests.notifications.builders import RecordingChannel


def create_store(*records_by_table):
    store = MemoryStore(MemoryTables(), None, "m", "run")
    for table, records in records_by_table:
        store.append(table, records_to_arrow(table, records), CommitId())
    return store


def build_action_row(alerts, name, severity="critical"):
    return {"action": name, "created_at": 2 * DAY, "incident_id": alerts[0].incident_id, "severity": severity}


def load_channel(alerts, events, status="delivered", is_pager=False):
    """Return a channel whose log holds one notification of `events`, from the end of the second day."""
    row = {"dedup_key": "5390c0fb855a", "events": events, "status": status, "attempted_at": 2 * DAY}
    channel = RecordingChannel(is_pager=is_pager)
    for event_row in read_attempt_rows(create_store((NOTIFICATIONS, [row])).reader, group_into_incidents(alerts)):
        channel.log.add_row(event_row)
    return channel


@pytest.mark.parametrize(("severity", "expected_days"), [("critical", [5]), ("warning", [0, 1, 5])])
def test_an_acknowledgement_covers_the_alerts_that_existed_up_to_its_severity(severity, expected_days):
    alerts = derive_scenario("191119", derive_scenario("19"))
    store = create_store((ALERTS, alerts), (ACTIONS, [build_action_row(alerts, "acknowledge", severity)]))
    [incident] = group_into_incidents(alerts)
    unsilenced_alerts = read_silences(store.reader, 0).list_unsilenced_alerts(incident)
    assert [alert.window_start // DAY for alert in unsilenced_alerts] == expected_days


def test_an_acceptance_covers_alerts_that_get_their_magnitudes_after_it_is_read():
    alerts = derive_scenario("19")
    old_alerts = [replace(alert, magnitude=None, magnitude_error=None, is_severe=None) for alert in alerts]
    store = create_store((ALERTS, old_alerts), (ACTIONS, [build_action_row(alerts, "accept")]))
    assert alerts[-1].is_severe
    assert read_silences(store.reader, 0).are_accepted(alerts)


def test_the_detector_adopts_an_acceptance_at_the_magnitude_that_it_had():
    alerts = derive_scenario("129", derive_scenario("12"))
    store = create_store((ALERTS, alerts), (ACTIONS, [build_action_row(alerts, "accept")]))
    [[acceptance]] = read_acceptances(store.reader, read_actions(store.reader)).values()
    assert (acceptance.until, acceptance.magnitude, acceptance.is_severe) == (2 * DAY, alerts[1].magnitude, False)


def test_a_new_acknowledgement_copies_the_migrated_segment_value_and_not_the_one_in_clear():
    [alert] = derive_scenario("9")
    store = create_store((ALERTS, [replace(alert, segment_key="agent", segment_value="ann@example.org")]))
    store.ensure_current_format = lambda: store.update_columns(ALERTS, {"segment_value": "#h3fa9"}, ())
    acknowledge_incidents(store, [alert.incident_id], None, DAY)
    [action] = read_actions(store.reader)
    assert [level["segment_value"] for level in action.levels] == ["#h3fa9"]


def test_a_delivered_summary_is_not_repeated_and_a_later_recurrence_is_announced():
    alerts = derive_scenario("19")
    events = ["another:warning", f"{alerts[0].incident_id}:critical"]
    assert load_channel(alerts, events).send_summary(alerts) is None
    assert load_channel(alerts, events, status="failed").send_summary(alerts).title.endswith("1 opened")
    later_alerts = derive_scenario("191119", alerts)
    assert load_channel(later_alerts, events).send_summary(later_alerts).title.endswith("1 worse")


def test_a_page_is_resolved_under_the_incident_id():
    alerts = derive_scenario("99..", derive_scenario("99"))
    incident_id = alerts[0].incident_id
    pages = load_channel(alerts, [f"{incident_id}:critical"], is_pager=True).send_pages(alerts, now=4 * DAY)
    assert [(page.deduplication_key, page.notification_type) for page in pages] == [(incident_id, "success")]
