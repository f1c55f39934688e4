"""Choose a value for `alerts.holidays` from the time zone, and from the days on which a table has few rows."""

import math
from collections.abc import Collection, Iterable, Mapping
from datetime import date, timedelta
from importlib import resources
from statistics import median

import holidays
from scipy import special

from drift_spark.core.calendar.holidays import require_complete_calendar
from drift_spark.core.errors import ConfigError
from drift_spark.stats import tuning

_SHORT_DAY_FRACTION = 0.6
"""A day is short if it has under this fraction of the rows of the same weekday in the surrounding weeks."""
_SURROUNDING_WEEKS = 4
_MAX_DAYS = 730
_MIN_MATCHED_DAYS = 4
_MIN_MATCHED_FRACTION = 2 / 3
"""This fraction of a calendar's holidays must be short days. Christmas and New Year alone match many calendars."""
_MIN_LOG_LIKELIHOOD_RATIO = math.log(1e5)
"""About a thousand calendars are tried, so a match by chance must be rarer than that."""


def propose_holidays(daily_row_counts: Mapping[date, int], zone: str) -> str | None:
    """Return the code of the one calendar that `zone` and the row counts imply, or None if none or several do.

    `daily_row_counts` has the complete days with rows. If `zone` is in one country, only its calendars are candidates.
    """
    subdivisions_by_country = holidays.list_supported_countries(include_aliases=False)
    country = _find_zone_country(zone)
    if country is None:
        return _match_short_days(daily_row_counts, subdivisions_by_country)
    if country not in subdivisions_by_country:
        return None
    best_match = _match_short_days(daily_row_counts, {country: subdivisions_by_country[country]})
    return best_match or _find_complete_calendar([country])


def _find_zone_country(zone: str) -> str | None:
    """Return the ISO code of the country in which `zone` lies. UTC, fixed offsets and obsolete names have none."""
    table = resources.files("tzdata.zoneinfo").joinpath("zone.tab").read_text(encoding="utf-8")
    for line in table.splitlines():
        if line.startswith("#"):
            continue
        country, _, name, *_ = line.split("\t")
        if name == zone:
            return country
    return None


def _match_short_days(
    daily_row_counts: Mapping[date, int], subdivisions_by_country: Mapping[str, Collection[str]]
) -> str | None:
    """Return the calendar that explains the short days best. None if it is a poor match, or another country ties."""
    is_short_by_day = _classify_days(daily_row_counts)
    if sum(is_short_by_day.values()) < _MIN_MATCHED_DAYS:
        return None
    years = {day.year for day in is_short_by_day}
    score_by_code = {}
    for country, subdivisions in subdivisions_by_country.items():
        for subdivision in (None, *subdivisions):
            code = f"{country}-{subdivision}" if subdivision else country
            calendar = holidays.country_holidays(country, subdiv=subdivision, years=years)
            score_by_code[code] = _score_calendar(calendar.keys(), is_short_by_day)
    best_score = max(score_by_code.values())
    best_codes = [code for code, score in score_by_code.items() if score == best_score]
    best_countries = {code.partition("-")[0] for code in best_codes}
    if best_score < _MIN_LOG_LIKELIHOOD_RATIO or len(best_countries) > 1:
        return None
    return _find_complete_calendar(best_codes)


def _classify_days(daily_row_counts: Mapping[date, int]) -> dict[date, bool]:
    """Return whether each of the last _MAX_DAYS days is short or empty. Weekdays that are usually idle are omitted."""
    if not daily_row_counts:
        return {}
    first_day = min(daily_row_counts)
    last_day = max(daily_row_counts)
    is_short_by_day = {}
    for age in range(min((last_day - first_day).days + 1, _MAX_DAYS)):
        day = last_day - timedelta(days=age)
        same_weekdays = [day + timedelta(weeks=offset) for offset in range(-_SURROUNDING_WEEKS, _SURROUNDING_WEEKS + 1)]
        row_counts = [daily_row_counts.get(other, 0) for other in same_weekdays if first_day <= other <= last_day]
        expected_rows = median(row_counts)
        if expected_rows >= tuning.MIN_EXPECTED_ROWS:
            is_short_by_day[day] = daily_row_counts.get(day, 0) < _SHORT_DAY_FRACTION * expected_rows
    return is_short_by_day


def _score_calendar(holiday_dates: Iterable[date], is_short_by_day: Mapping[date, bool]) -> float:
    """Return the log likelihood ratio for short days being more frequent on `holiday_dates`, or 0 for a poor match."""
    holiday_flags = [is_short_by_day[day] for day in holiday_dates if day in is_short_by_day]
    matched_count = sum(holiday_flags)
    if matched_count < max(_MIN_MATCHED_DAYS, _MIN_MATCHED_FRACTION * len(holiday_flags)):
        return 0.0
    day_count = len(is_short_by_day)
    short_count = sum(is_short_by_day.values())
    holiday_term = _compute_log_likelihood(matched_count, len(holiday_flags))
    other_term = _compute_log_likelihood(short_count - matched_count, day_count - len(holiday_flags))
    return holiday_term + other_term - _compute_log_likelihood(short_count, day_count)


def _compute_log_likelihood(success_count: int, trial_count: int) -> float:
    """Return the binomial log likelihood at the observed rate."""
    rate = success_count / max(trial_count, 1)
    return float(special.xlogy(success_count, rate) + special.xlogy(trial_count - success_count, 1 - rate))


def _find_complete_calendar(codes: Iterable[str]) -> str | None:
    """Return the first of `codes` that `alerts.holidays` accepts. Some countries need a subdivision."""
    for code in codes:
        try:
            require_complete_calendar(code)
        except ConfigError:
            continue
        return code
    return None
