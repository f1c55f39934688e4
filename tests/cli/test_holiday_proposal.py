"""`init` proposes `alerts.holidays` only where the evidence names one calendar."""

from datetime import date, timedelta

import pytest

from drift_spark.commands.init.holiday_calendar import propose_holidays

ENGLISH_BANK_HOLIDAYS = ["01-03", "04-22", "04-25", "04-29", "05-02", "05-30", "08-29", "12-26", "12-27"]
"""Those of 2011 that fell on a working day."""


def count_working_days(closed_days):
    days = [date(2011, 1, 1) + timedelta(days=offset) for offset in range(365)]
    return {day: 1000 for day in days if day.weekday() < 5 and f"{day:%m-%d}" not in closed_days}


@pytest.mark.parametrize(
    ("zone", "expected"),
    [("America/New_York", "US"), ("Asia/Seoul", "KR"), ("UTC", None), ("Etc/GMT+5", None), ("Europe/London", None)],
)
def test_time_zone_alone_gives_a_country_whose_calendar_is_complete(zone, expected):
    assert propose_holidays(count_working_days([]), zone) == expected


def test_closed_days_select_the_subdivision_of_the_zones_country():
    assert propose_holidays(count_working_days(["01-01", *ENGLISH_BANK_HOLIDAYS]), "Europe/London") == "GB-ENG"


def test_closed_days_alone_select_a_country():
    japanese_holidays = ["01-10", "02-11", "03-21", "04-29", "05-03", "05-04", "05-05", "07-18", "09-19", "09-23"]
    assert propose_holidays(count_working_days([*japanese_holidays, "10-10", "11-03", "11-23", "12-23"]), "UTC") == "JP"


def test_closed_days_that_many_countries_share_give_nothing():
    assert propose_holidays(count_working_days(["04-22", "04-25", "12-26", "12-27"]), "UTC") is None
