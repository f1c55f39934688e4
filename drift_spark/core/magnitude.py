"""The magnitude of a fault, and the one rule that decides whether a fault has grown markedly."""

import math
from typing import NamedTuple

GROWTH_FACTOR = 2.0
"""A fault has grown markedly when its magnitude reaches this multiple of an earlier one."""
GROWTH_Z = 3.0
"""The number of standard errors by which a magnitude must exceed that multiple."""
MAX_AFFECTED_PROPORTION = 0.95
"""Larger proportions of affected rows have the same magnitude, which keeps it finite."""
MAX_PROPORTION_MAGNITUDE = -math.log(1 - MAX_AFFECTED_PROPORTION)


class Magnitude(NamedTuple):
    """The distance of a measurement from normal. It is 0 for no change, and proportional to a small change."""

    value: float
    error: float = 0.0
    """The standard error of `value`."""


def compute_proportion_magnitude(observed: float, expected: float, row_count: float) -> Magnitude:
    """Return minus the logarithm of the proportion of unaffected rows, for a proportion of `row_count` rows.

    A row counts as affected if it must be replaced to turn `expected` into `observed`. With `expected` at 0, an
    `observed` of 0.15 gives 0.16, 0.5 gives 0.69, and 1 gives 3.0.
    """
    max_change = 1 - expected if observed >= expected else expected
    if max_change <= 0:
        return Magnitude(0.0)
    unaffected = 1 - min(abs(observed - expected) / max_change, MAX_AFFECTED_PROPORTION)
    row_count = max(row_count, 1.0)
    smoothed = (observed * row_count + 0.5) / (row_count + 1)  # The error is not zero at 0 and 1.
    observed_error = math.sqrt(smoothed * (1 - smoothed) / row_count)
    return Magnitude(-math.log(unaffected), observed_error / max_change / unaffected)


def has_grown_markedly(
    magnitude: float | None, error: float | None, earlier_magnitude: float | None, factor: float = GROWTH_FACTOR
) -> bool:
    """Return whether `magnitude` significantly exceeds `factor` times `earlier_magnitude`. False if either is None."""
    if magnitude is None or earlier_magnitude is None:
        return False
    return magnitude - GROWTH_Z * (error or 0.0) > factor * earlier_magnitude
