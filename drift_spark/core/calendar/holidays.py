"""Public holidays, from the `holidays` package."""

from collections import Counter
from collections.abc import Container
from datetime import date
from functools import cache
from typing import TYPE_CHECKING

from drift_spark.core.errors import ConfigError

if TYPE_CHECKING:
    from holidays import HolidayBase

_SAMPLE_YEARS = range(2022, 2027)
"""Fixed, so that a config's validity does not depend on the current date."""
_MAX_MISSING_PER_YEAR = 1.5
"""A country's calendar may lack this many dates a year, on average, that most of its subdivisions observe."""


@cache
def get_public_holidays(code: str) -> Container[date]:
    """Return the holidays for a case-insensitive ISO 3166 code of a country (US) or a subdivision (DE-BY)."""
    return _load_calendar(code)


def require_complete_calendar(code: str | None) -> None:
    """Raise ConfigError if `code` is a country whose own calendar lacks holidays that most subdivisions observe."""
    if code is None:
        return
    country = _load_calendar(code)
    if country.subdiv is not None:
        return
    missing_dates = _find_missing_dates(country)
    if len(missing_dates) / len(_SAMPLE_YEARS) > _MAX_MISSING_PER_YEAR:
        choices = ", ".join(f"{country.country}-{subdivision}" for subdivision in country.subdivisions)
        raise ConfigError(
            f"alerts.holidays: {code!r} lacks holidays that most of its subdivisions observe, such as "
            f"{max(missing_dates)}. Set it to one of {choices}"
        )


def _load_calendar(code: str) -> "HolidayBase":
    import holidays  # Slow to import, and most monitors name no country.

    country_code, _, subdivision = code.partition("-")
    try:
        country = holidays.country_holidays(country_code.upper())
        if not subdivision:
            return country
        names = {name.casefold(): name for name in (*country.subdivisions_aliases, *country.subdivisions)}
        subdivision = names.get(subdivision.casefold(), subdivision.upper())
        return holidays.country_holidays(country_code.upper(), subdiv=subdivision)
    except NotImplementedError:
        raise ValueError(f"{code!r} has no known holidays; write an ISO code such as US, GB-ENG or DE-BY") from None


def _find_missing_dates(country: "HolidayBase") -> list[date]:
    """Return the holidays in _SAMPLE_YEARS of more than half of the subdivisions that `country` does not have."""
    subdivision_counts = Counter[date]()
    for subdivision in country.subdivisions:
        subdivision_counts.update(type(country)(subdiv=subdivision, years=_SAMPLE_YEARS).keys())
    majority = len(country.subdivisions) / 2
    return [day for day, count in subdivision_counts.items() if count > majority and day not in country]
