"""An incident has one statement of where it is."""

from dataclasses import replace

from drift_spark.core.calendar.windows import DAY
from drift_spark.incidents.model import Incident
from tests.notifications.builders import build_alert

CONDITION = "origin = 'LGA'"
FIRST_ALERT = replace(build_alert(1), onset=0, slice=CONDITION, message=f"Moved. It is where {CONDITION}.")


def build_incident(day, onset_day, message):
    later_alert = replace(FIRST_ALERT, window_start=day * DAY, onset=onset_day * DAY, slice=None, message=message)
    return Incident((FIRST_ALERT, later_alert))


def test_continuing_break_keeps_the_slice_of_its_onset():
    incident = build_incident(day=1, onset_day=0, message="Moved.")
    assert incident.slice == CONDITION
    assert incident.message == f"Moved. It began in the rows where {CONDITION}."


def test_incident_without_a_feature_has_a_readable_subject():
    alert = replace(FIRST_ALERT, feature=None, kind="performance", segment_key="origin", segment_value="LGA")
    assert Incident((alert,)).subject == "model performance in origin = LGA"
    assert Incident((replace(alert, kind="labels_stopped", segment_key=None),)).subject == "labels stopped"


def test_uniform_break_does_not_take_the_slice_of_an_earlier_break():
    message = "Moved. The affected rows are not concentrated in any slice."
    incident = build_incident(day=2, onset_day=2, message=message)
    assert (incident.slice, incident.message) == (None, message)
    assert build_incident(day=3, onset_day=2, message="Moved.").slice is None
