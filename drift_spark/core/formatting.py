"""Formatting of names and numbers in alert messages."""

import math
from collections.abc import Sequence

MAX_QUOTED_LENGTH = 60
MAX_LISTED_ITEMS = 5
_MAX_ESTIMATE_WIDTH = 0.005
"""An interval up to this fraction of its magnitude is formatted as one number."""
_MAX_FIXED_DECIMALS = 6
_CONVERSION_TOLERANCE = 0.03
"""The maximum relative difference between a scale factor and the unit conversion that it matches."""
_UNIT_CONVERSIONS = (
    (1.609, "miles", "kilometres"),
    (2.205, "kilograms", "pounds"),
    (2.54, "inches", "centimetres"),
    (3.281, "metres", "feet"),
    (60, "minutes", "seconds"),
    (100, "units", "hundredths"),
    (1000, "units", "thousandths"),
    (3600, "hours", "seconds"),
)
"""Tuples of (conversion factor, larger unit, smaller unit)."""


def quote_value(text: str | None) -> str:
    """Quote `text` on one line, truncated to MAX_QUOTED_LENGTH characters. None becomes `null`."""
    if text is None:
        return "null"
    if len(text) <= MAX_QUOTED_LENGTH:
        return repr(text)
    return f"{text[:MAX_QUOTED_LENGTH]!r}..."


def format_percent(proportion: float) -> str:
    """Format `proportion` with two significant digits, or more where it would otherwise round to 0% or 100%."""
    percent = 100 * proportion
    if 99.5 <= percent < 100:
        return f"{min(percent, 99.99):.2f}%"
    if 0 < percent < 0.001:
        return "under 0.001%"
    if percent >= 10:
        return f"{percent:.0f}%"
    return f"{percent:.2g}%"


def format_row_count(row_count: int) -> str:
    return "1 row" if row_count == 1 else f"{row_count:,} rows"


def format_list(items: Sequence[str]) -> str:
    """Join `items` as "a, b and c". Items beyond MAX_LISTED_ITEMS are replaced by their count."""
    if not items:
        return ""
    listed_items = list(items[:MAX_LISTED_ITEMS])
    if len(items) > MAX_LISTED_ITEMS:
        listed_items.append(f"{len(items) - MAX_LISTED_ITEMS} more")
    leading_items = ", ".join(listed_items[:-1])
    return " and ".join(filter(None, [leading_items, listed_items[-1]]))


def format_number(value: float) -> str:
    """Format `value` with four significant digits, the precision of cells and value profiles.

    Magnitudes from 1e3 up to 1e15 are written as whole numbers.
    """
    if 1e3 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def format_distinct_numbers(values: Sequence[float]) -> list[str]:
    """Format `values` with three significant digits, or with up to six if distinct values would look equal."""
    for digit_count in range(3, 7):
        rounded_values = [float(f"{value:.{digit_count}g}") for value in values]
        if len(set(rounded_values)) == len(set(values)):
            break
    return [f"{value:,.12g}" for value in rounded_values]


def format_estimate(value: float, error: float) -> str:
    """Format `value`, rounded to the smallest power of ten that is at least `error`. An error of 0 means exact."""
    if not error:
        return format_number(value)
    decimals = -math.ceil(math.log10(error))
    return _format_decimals(round(value, decimals), decimals)


def format_interval(low: float, high: float) -> str:
    """Format a number that is known to lie in [low, high]: exactly, as "about x", or as "x to y" rounded outward."""
    if low == high:
        return format_number(low)
    middle = low / 2 + high / 2
    half_width = high / 2 - low / 2
    if 2 * half_width <= _MAX_ESTIMATE_WIDTH * abs(middle):
        return f"about {format_estimate(middle, half_width)}"
    decimals = -math.floor(math.log10(half_width))
    if abs(middle) < 1e6:
        decimals = max(decimals, 0)
    if low == round(low) and high == round(high):
        decimals = min(decimals, 0)
    step = 10.0**-decimals
    # The inner rounding removes the error of the division.
    rounded_low = math.floor(round(low / step, 6)) * step
    rounded_high = math.ceil(round(high / step, 6)) * step
    return f"{_format_decimals(rounded_low, decimals)} to {_format_decimals(rounded_high, decimals)}"


def _format_decimals(value: float, decimals: int) -> str:
    """Format a `value` that is rounded to `decimals`, which may be negative."""
    if decimals > _MAX_FIXED_DECIMALS or abs(value) >= 1e15:
        return f"{value:.12g}"
    return f"{value + 0.0:,.{max(decimals, 0)}f}"


def describe_unit_conversion(factor: float) -> str:
    """Return a clause that names the unit conversion that matches `factor`, or "" if none does."""
    for conversion_factor, larger_unit, smaller_unit in _UNIT_CONVERSIONS:
        if abs(factor / conversion_factor - 1) < _CONVERSION_TOLERANCE:
            return f", as from {larger_unit} to {smaller_unit}"
        if abs(factor * conversion_factor - 1) < _CONVERSION_TOLERANCE:
            return f", as from {smaller_unit} to {larger_unit}"
    return ""
