"""Detect and round numeric identifiers, such as ids, card numbers and phone numbers, from a column's quantiles.

A quantile is the value of some row, so unrounded bin edges of such a column would store personal numbers.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

_MAX_EXACT_DOUBLE_INTEGER = 2**53
_INTEGER_LIMIT = 2**64
_MIN_NINE_DIGIT_NUMBER = 10**8
_MIN_PERSONAL_NUMBER = 10**6
_MIN_CARD_NUMBER = 10**12
_PERSONAL_NAME = re.compile(
    r"(?<![a-z])(ssn|sin|nin|tel|mobile|msisdn|fax|iban|pan|cpf|aadhaar|passport|card)(?![a-z])"
    r"|phone|social.?security|national.?id|tax.?id|(card|account).?(no|num)",
    re.IGNORECASE,
)
_EDGE_STEPS = 1000
"""Long numbers are rounded to a step of at most a thousandth of the interquartile range, or _MIN_EDGE_STEP."""
_MIN_EDGE_STEP = 100
"""An edge leaves at least this many candidates for the number that it was rounded from."""


def has_personal_name(column: str) -> bool:
    """Return whether `column` is named like a column of phone, card or id numbers."""
    return bool(_PERSONAL_NAME.search(column))


def is_identifier_column(name: str, quantiles: Sequence[float], typed_as_integers: bool) -> bool:
    """Return whether a numeric column must be categorical: its values are personal, or too large for a double."""
    if not quantiles or not all(value == round(value) for value in quantiles):
        return False
    magnitudes = sorted(map(abs, quantiles))
    median_magnitude = magnitudes[len(quantiles) // 2]
    if median_magnitude >= _MAX_EXACT_DOUBLE_INTEGER:
        return typed_as_integers and median_magnitude < _INTEGER_LIMIT
    if median_magnitude >= _MIN_PERSONAL_NUMBER and has_personal_name(name):
        return True
    card_number_count = sum(value >= _MIN_CARD_NUMBER and _passes_luhn(int(value)) for value in quantiles)
    repeated_id_count = 0
    for value, occurrence_count in Counter(quantiles).items():
        if occurrence_count > 1 and _is_long_integer(value) and not _is_round(value):
            repeated_id_count += occurrence_count
    return max(card_number_count, repeated_id_count) > len(quantiles) / 2


def round_long_quantiles(quantiles: Sequence[float]) -> list[float]:
    """Round the integers of seven or more digits in ascending `quantiles`: the last up, and the others down.

    A repeated quantile stays exact, so that it keeps its own bin.
    """
    if not quantiles:
        return []
    interquartile_range = quantiles[3 * len(quantiles) // 4] - quantiles[len(quantiles) // 4]
    if not _EDGE_STEPS <= interquartile_range < _INTEGER_LIMIT:
        return list(quantiles)
    exponent = math.floor(math.log10(interquartile_range / _EDGE_STEPS))
    step = max(10**exponent, _MIN_EDGE_STEP)
    occurrence_counts = Counter(quantiles)
    rounded = []
    for index, value in enumerate(quantiles):
        if _may_be_personal(value) and value == round(value) and occurrence_counts[value] == 1:
            round_outward = math.ceil if index == len(quantiles) - 1 else math.floor
            rounded.append(float(round_outward(value / step) * step))
        else:
            rounded.append(value)
    return sorted(rounded)


def round_long_number(value: float) -> float:
    """Round a number of seven or more digits to four significant digits. A sentinel such as 9999999 stays exact."""
    is_sentinel = abs(value) < _MIN_NINE_DIGIT_NUMBER and set(f"{abs(value):.0f}") == {"9"}
    if is_sentinel or not _may_be_personal(value):
        return value
    return float(f"{value:.4g}")


def _may_be_personal(value: float) -> bool:
    return _MIN_PERSONAL_NUMBER <= abs(value) < _INTEGER_LIMIT


def _is_long_integer(value: float) -> bool:
    return _MIN_NINE_DIGIT_NUMBER <= abs(value) < _INTEGER_LIMIT and value == round(value)


def _is_round(value: float) -> bool:
    return value % 1000 in (0, 999)


def _passes_luhn(number: int) -> bool:
    """Return whether `number` has a valid Luhn check digit, as card numbers do."""
    digits = [int(digit) for digit in reversed(str(number))]
    checksum = sum(digits[::2])
    for digit in digits[1::2]:
        tens, units = divmod(2 * digit, 10)
        checksum += tens + units
    return checksum % 10 == 0
