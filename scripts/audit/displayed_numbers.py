"""Decide whether a number, as a message displays it, is right for a true value."""

from decimal import Decimal

NUMBER_PATTERN = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?"
PERCENT_PATTERN = rf"(?:about |under )?{NUMBER_PATTERN}%"
ESTIMATE_PATTERN = rf"about {NUMBER_PATTERN}|{NUMBER_PATTERN}(?: to {NUMBER_PATTERN})?"
_FLOAT_TOLERANCE = 1e-9
_APPROXIMATE_PERCENT_ERROR = 1.5
"""The tolerance of "about x%" in percentage points: one percentile, and rounding."""
_MAX_ESTIMATE_UNIT = 0.025
"""The trailing zeros of "about x" count as insignificant only up to this fraction of x."""


def parse_number(text: str) -> float:
    return float(text.replace(",", ""))


def is_displayed_as(value: float, text: str) -> bool:
    """Return whether `text` is right for `value`, to the digits shown. `text` has one of this module's patterns.

    A percentage stands for a proportion. "0%" and "100%" must be exact. NaN is never right.
    """
    if text.endswith("%"):
        low, high = _bound_percent(text.removesuffix("%"))
        value *= 100
    else:
        low, high = _bound_estimate(text)
    margin = _FLOAT_TOLERANCE * max(abs(low), abs(high))
    return bool(low - margin <= value <= high + margin)


def _bound_percent(text: str) -> tuple[float, float]:
    qualifier, _, number_text = text.rpartition(" ")
    percent = parse_number(number_text)
    if qualifier == "under":
        return 0.0, percent
    if qualifier == "about":
        return percent - _APPROXIMATE_PERCENT_ERROR, percent + _APPROXIMATE_PERCENT_ERROR
    if text in ("0", "100"):
        return percent, percent
    if text == "99.99":
        return percent - 0.005, 100.0
    return _bound_estimate(text)


def _bound_estimate(text: str) -> tuple[float, float]:
    if " to " in text:
        low_text, high_text = text.split(" to ")
        return parse_number(low_text), parse_number(high_text)
    decimal = Decimal(text.removeprefix("about ").replace(",", ""))
    number = float(decimal)
    unit = 10.0 ** int(decimal.as_tuple().exponent)
    if not text.startswith("about "):
        return number - unit / 2, number + unit / 2
    last_nonzero_unit = 10.0 ** int(decimal.normalize().as_tuple().exponent)
    if unit == 1:
        unit = max(unit, min(last_nonzero_unit, _MAX_ESTIMATE_UNIT * abs(number)))
    # The estimate errs by up to one unit before it is rounded.
    return number - 1.5 * unit, number + 1.5 * unit
