"""Conversions between counts, proportions and the arcsine square root scale, on which forecasts are made."""

import numpy as np
from numpy.typing import NDArray

from drift_spark.core.bins import FloatArray

CountArray = NDArray[np.float32]

ARCSINE_ROW_VARIANCE = 0.25
"""On the arcsine scale, any proportion of n rows has a sampling variance of this value divided by n."""


def apply_arcsine_transform(proportions: FloatArray | CountArray) -> FloatArray:
    """Return the arcsine of the square root, in radians. Inputs are clipped to [0, 1]."""
    clipped: FloatArray = np.clip(proportions, 0, 1, dtype=float)
    root: FloatArray = np.sqrt(clipped)
    return np.asarray(np.arcsin(root))


def invert_arcsine_transform(radians: FloatArray) -> FloatArray:
    """Return the proportions for values on the arcsine scale. Inputs are clipped to [0, pi / 2]."""
    clipped: FloatArray = np.clip(radians, 0, np.pi / 2)
    return np.asarray(np.sin(clipped) ** 2)


def divide_counts(numerators: CountArray | FloatArray, denominators: CountArray | FloatArray) -> FloatArray:
    """Divide in float64, without warnings. 0 / 0 gives NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        quotients = np.divide(numerators, denominators, dtype=float)
    return np.asarray(quotients)
