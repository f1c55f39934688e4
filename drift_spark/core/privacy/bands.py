"""Recognise band labels such as `30000-50000`, which have as many digits as a phone number."""

import re

_BOUND = r"[1-9]\d{0,2}(?:[., \u00a0]\d{3})+|[1-9]\d*|0"
_BAND = re.compile(
    r"(?:\d{1,2}[:._)] ?)?"  # a sort prefix, as in "03_30000-50000"
    rf"[^\d+@]*(?P<low>{_BOUND})(?:[.,]00?)? ?[-\u2013] ?(?P<high>{_BOUND})(?:[.,](?:00?|99))?[^\d@]*"
)


def is_band_label(value: str) -> bool:
    """Return whether `value` is two ascending round numbers, with or without a unit.

    One bound may be off by one, as in `30001-50000` and `30000-49999`.
    """
    match = _BAND.fullmatch(value)
    if match is None:
        return False
    low = int(re.sub(r"\D", "", match["low"]))
    high = int(re.sub(r"\D", "", match["high"]))
    if low >= high:
        return False
    if _is_round(low):
        return _is_round(high) or _is_round(high + 1)
    return _is_round(low - 1) and _is_round(high)


def _is_round(number: int) -> bool:
    if number < 1000:
        return number % 50 == 0
    if number < 10_000:
        return number % 100 == 0 or number % 250 == 0
    if number < 100_000:
        return number % 500 == 0
    significant_digits = str(number).rstrip("0")
    return len(significant_digits) <= 3
