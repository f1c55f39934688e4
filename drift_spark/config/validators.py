"""Validators of single config values. Each returns the value or raises ValueError with a message for the user."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from drift_spark.core.calendar.holidays import get_public_holidays
from drift_spark.core.calendar.windows import parse_duration, parse_window_width


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean ...?" for the choice closest to `word`, ignoring case, or "" if none is close."""
    choice_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), choice_by_lowercase, n=1)
    if not matches:
        return ""
    return f"; did you mean {choice_by_lowercase[matches[0]]!r}?"


def parse_datetime(value: Any) -> Any:
    """Convert an ISO 8601 string or a date to a datetime. Return any other `value` unchanged."""
    if isinstance(value, datetime) or not isinstance(value, str | date):
        return value
    try:
        return datetime.fromisoformat(str(value).replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"{value!r} is not a date; write one such as 2024-01-31 or 2024-01-31T06:00") from None


def validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = format_suggestion(name, available_timezones()) or "; write one such as Europe/Paris"
        raise ValueError(f"{name!r} is not a time zone{hint}") from None
    return name


def validate_monitor_name(name: str) -> str:
    if not re.fullmatch(r"\w([\w .-]{0,98}\w)?", name):
        raise ValueError(f"{name!r} must be 1 to 100 letters, digits and '_', with '-', '.' or spaces between")
    return name


def validate_variable_name(name: str) -> str:
    """Require an environment variable's name. The error omits `name`, which may be the secret URL itself."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of an environment variable, such as SLACK_URL, and not the URL")
    return name


def validate_secret_path(path: str) -> str:
    """Require an absolute path. The error omits `path`, which may be the secret URL itself."""
    if not path.startswith("/"):
        raise ValueError("must be the absolute path of a file, and not the URL")
    return path


def reject_variable_references(text: str) -> str:
    if "${" in text:
        raise ValueError("contains '${', which is not expanded here; write the value itself")
    return text


def validate_window(text: str) -> str:
    parse_window_width(text)
    return text


def validate_duration(text: str) -> str:
    parse_duration(text)
    return text


def validate_holiday_code(code: str) -> str:
    get_public_holidays(code)
    return code


def convert_boolean_to_string(value: Any) -> Any:
    """Convert a boolean to "true" or "false". Return any other `value` unchanged."""
    return str(value).lower() if isinstance(value, bool) else value


def parse_importance(value: Any) -> Any:
    """Accept None, a file path, or a mapping from feature to finite number.

    This raises one error where pydantic would raise one for each member of the union.
    """
    is_path = isinstance(value, str) and value != ""
    if value is None or is_path:
        return value
    if not hasattr(value, "items"):
        raise ValueError("must give a number for each feature, such as {income: 0.4}, or be the path of a file")
    importance_by_feature: dict[str, float] = {}
    for feature, raw_importance in value.items():
        feature_name = str(feature)
        with suppress(TypeError, ValueError):
            importance_by_feature[feature_name] = float(raw_importance)
        importance = importance_by_feature.get(feature_name, math.nan)
        if not math.isfinite(importance):
            raise ValueError(f"{feature!r} has {raw_importance!r}, which is not a number")
    return importance_by_feature
