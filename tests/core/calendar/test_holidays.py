from datetime import date

import pytest

from drift_spark.config.model import AlertsConfig
from drift_spark.core.calendar.holidays import get_public_holidays, require_complete_calendar
from drift_spark.core.errors import ConfigError


@pytest.mark.parametrize(
    ("code", "suggestion"), [("GB", "GB-ENG"), ("uk", "GB-SCT"), ("CA", "CA-ON"), ("AU", "AU-NSW"), ("CH", "CH-ZH")]
)
def test_incomplete_country_requires_subdivision_but_config_still_loads(code, suggestion):
    with pytest.raises(ConfigError, match=f"alerts.holidays: .*{suggestion}"):
        require_complete_calendar(AlertsConfig(holidays=code).holidays)


@pytest.mark.parametrize(
    ("code", "holiday"),
    [
        ("US", date(2024, 7, 4)),
        ("de", date(2024, 10, 3)),
        ("JP", date(2024, 2, 23)),
        ("DE-BY", date(2024, 1, 6)),
        ("gb-eng", date(2024, 4, 1)),
        ("GB-England", date(2024, 8, 26)),
        ("ES-Barcelona", date(2024, 9, 24)),
        ("es-barcelona", date(2024, 9, 24)),
        ("DE-AUGSBURG", date(2024, 8, 8)),
    ],
)
def test_complete_calendar_is_accepted_in_any_letter_case(code, holiday):
    require_complete_calendar(AlertsConfig(holidays=code).holidays)
    assert holiday in get_public_holidays(code)


def test_unknown_subdivision_is_rejected():
    with pytest.raises(ValueError, match="'ES-Atlantis' has no known holidays"):
        get_public_holidays("ES-Atlantis")
