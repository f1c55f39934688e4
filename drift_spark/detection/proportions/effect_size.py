"""The measures of a change in a proportion, from which a check defines its minimum and critical effect."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drift_spark.core.bins import BoolArray, FloatArray
from drift_spark.detection.proportions.scale import apply_arcsine_transform
from drift_spark.stats import distances, tuning

NEGLIGIBLE_EFFECT = 0
MIN_EFFECT = 1
"""The change is large enough to alert."""
CRITICAL_EFFECT = 2
"""The change is large enough to be critical."""

_DEFAULT_MIN_SHIFT = tuning.ARCSINE_SHIFT_FACTOR * np.sqrt(distances.MODERATE_PSI)
_MAJOR_SHIFT = tuning.ARCSINE_SHIFT_FACTOR * np.sqrt(distances.MAJOR_PSI)


@dataclass(frozen=True)
class ProportionChange:
    """Expected and observed values of several proportions. All arrays have the same shape."""

    expected: FloatArray
    observed: FloatArray
    is_numeric: BoolArray
    is_range: BoolArray
    """Whether the proportion counts more than one numeric value."""
    nonzero_proportion: FloatArray
    """The proportion of the feature's present values that are not zero in the reference."""
    min_shift: FloatArray
    """The shift on the arcsine scale that corresponds to the feature's `alerts.psi`."""
    min_shift_factor: float
    """The fraction of `min_shift` that `is_shifted` requires."""

    @cached_property
    def increase(self) -> FloatArray:
        return self.observed - self.expected

    @property
    def nonzero_increase(self) -> FloatArray:
        """The increase as a fraction of `nonzero_proportion`."""
        return np.asarray(self.increase / np.maximum(self.nonzero_proportion, 1e-12))

    @cached_property
    def shift(self) -> FloatArray:
        """The absolute change on the arcsine scale."""
        difference = apply_arcsine_transform(self.observed) - apply_arcsine_transform(self.expected)
        return np.abs(difference)

    @property
    def ratio(self) -> FloatArray:
        """The larger of the two proportions divided by the smaller."""
        larger: FloatArray = np.maximum(self.observed, self.expected)
        smaller: FloatArray = np.minimum(self.observed, self.expected)
        return np.asarray(larger / np.maximum(smaller, 1e-12))

    @property
    def is_shifted(self) -> BoolArray:
        return self.shift >= self.min_shift_factor * self.min_shift

    @property
    def is_major_shift(self) -> BoolArray:
        """Whether the shift corresponds to a PSI of at least 0.25."""
        return np.asarray(self.shift >= _MAJOR_SHIFT)

    @property
    def passes_psi_setting(self) -> BoolArray:
        """False if `alerts.psi` exceeds 0.1 and the shift is below it, which suppresses the shape checks."""
        return np.asarray((self.min_shift <= _DEFAULT_MIN_SHIFT) | (self.shift >= self.min_shift))

    @property
    def has_vanished(self) -> BoolArray:
        return self.observed <= self.expected * tuning.VANISHED_MAX_RATIO

    @property
    def is_critical_increase(self) -> BoolArray:
        return self.increase >= tuning.CRITICAL_INCREASE

    @property
    def resembles_placeholder(self) -> BoolArray:
        """Whether a numeric proportion grew by a large factor, as it does when a placeholder value appears."""
        min_increase = np.maximum(tuning.MIN_POINT_MASS_INCREASE, tuning.PLACEHOLDER_INCREASE_RATIO * self.expected)
        return np.asarray(self.is_numeric & (self.increase >= min_increase))
