"""Labels are overdue relative to their own schedule."""

import pytest

from drift_spark.core.calendar.label_arrivals import LabelledWindow, LabelSchedule
from drift_spark.core.calendar.windows import DAY, Window

DAY_COUNT = 150


def list_overdue_days(get_arrival_day, maturity_days=0):
    """Simulate a run after each day. `get_arrival_day` gives the day on which a day's labels arrive, or None."""
    windows = []
    for day in range(DAY_COUNT):
        window = Window(day * DAY, (day + 1) * DAY, day * DAY)
        arrival_day = get_arrival_day(day)
        labelled_at = None if arrival_day is None else (arrival_day + 1) * DAY
        windows.append(LabelledWindow(window, window.end, labelled_at))
    schedule = LabelSchedule(windows, maturity_days * DAY, expects_labels=False)
    return [day for day, window in enumerate(windows) if schedule.find_outage(window)]


@pytest.mark.parametrize(
    "get_arrival_day",
    [
        pytest.param(lambda day: day + 30, id="a month late"),
        pytest.param(lambda day: day + {5: 2, 6: 1}.get(day % 7, 0), id="on working days"),
        pytest.param(lambda day: day // 7 * 7 + 9, id="weekly"),
        pytest.param(lambda day: day // 30 * 30 + 35, id="monthly"),
        pytest.param(lambda day: None, id="never"),
    ],
)
def test_regular_labels_are_never_overdue(get_arrival_day):
    assert list_overdue_days(get_arrival_day) == []


@pytest.mark.parametrize("lag_days", [0, 7, 30])
def test_daily_labels_are_overdue_on_the_fifth_day_without_any(lag_days):
    overdue_days = list_overdue_days(lambda day: day + lag_days if day < 60 else None)
    assert overdue_days == list(range(64 + lag_days, DAY_COUNT))


def test_an_earlier_outage_does_not_delay_the_next_alert():
    def get_arrival_day(day):
        if day >= 70:
            return None
        return 65 if 40 <= day < 65 else day

    assert list_overdue_days(get_arrival_day) == [*range(44, 65), *range(74, DAY_COUNT)]


def test_labels_are_not_overdue_before_they_mature():
    assert list_overdue_days(lambda day: day if day < 60 else None, maturity_days=20)[0] == 84
