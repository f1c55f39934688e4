"""The counts and value profiles that a feature's signal compared, from which it is diagnosed and described."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drift_spark.core.bins import BinSpec, FloatArray, IntArray
from drift_spark.core.counts import ValueProfile
from drift_spark.detection.proportions import catalog
from drift_spark.detection.proportions.check_spec import CheckSpec
from drift_spark.detection.proportions.monitored_feature import compute_present_proportions
from drift_spark.detection.signals import Signal
from drift_spark.stats import distances, rescaling


@dataclass(frozen=True)
class Comparison:
    """A signal of one feature, and the cell counts of its segment."""

    signal: Signal
    bin_spec: BinSpec
    expected_counts: IntArray
    """[cell]: the reference if the signal compares with it, and otherwise the recent normal windows."""
    observed_counts: IntArray
    """[cell]"""
    calibration_counts: IntArray
    """[window, cell]: the calibration windows, which show the usual variation."""
    row_count_ratio: float = 1.0
    """The window's row count divided by the expected one, if rows were lost. Otherwise 1."""
    profile: ValueProfile | None = None
    """The whole table's profile, even if the signal is in a segment."""
    previous_profile: ValueProfile | None = None
    """The profile of the window before a break's first window, if an earlier fault caused one to be fetched."""
    pooled_starts: tuple[int, ...] = ()
    excludes_break: bool = False
    """`Figure` documents these two fields."""

    @property
    def check(self) -> CheckSpec | None:
        """The check that fired. None for PSI."""
        return catalog.find_check(self.signal.check)

    @property
    def needs_profile(self) -> bool:
        """Whether category names or quantiles would add to what the counts show."""
        if self.check is None or self.check.measures_missing:
            return False
        if self.bin_spec.kind == "numeric":
            return not self.signal.is_pooled
        return self.has_new_categories

    @property
    def has_new_categories(self) -> bool:
        """Whether the signal of a categorical feature counts values that have no cell of their own."""
        return self.check is catalog.LONG_TAIL or (self.signal.first_cell or 0) >= len(self.bin_spec.categories)

    @property
    def matching_profile(self) -> ValueProfile | None:
        """`profile`, if it covers the same rows as `observed_counts`."""
        return self.profile if self.signal.segment.key is None and self.needs_profile else None

    @property
    def present_count(self) -> int:
        """The number of observed values that are not missing."""
        return int(self.observed_counts[:-1].sum())

    @property
    def retained_fraction(self) -> float:
        """The fraction of the expected non-missing values that remain after lost rows and new nulls, at most 1."""
        expected_rate = self.expected_counts[:-1].sum() / max(int(self.expected_counts.sum()), 1)
        observed_rate = self.present_count / max(int(self.observed_counts.sum()), 1)
        return min(float(self.row_count_ratio * observed_rate / max(float(expected_rate), 1e-12)), 1.0)

    @cached_property
    def expected_proportions(self) -> FloatArray:
        """[present cell]"""
        return compute_present_proportions(self.expected_counts)

    @cached_property
    def observed_proportions(self) -> FloatArray:
        """[present cell]"""
        return compute_present_proportions(self.observed_counts)

    @property
    def psi_terms(self) -> FloatArray:
        """[bin]: each bin's contribution to PSI."""
        expected_bins = self.bin_spec.to_bins(self.expected_counts)
        observed_bins = self.bin_spec.to_bins(self.observed_counts)
        return np.nan_to_num(distances.compute_psi_terms(expected_bins, observed_bins))

    @cached_property
    def quantiles(self) -> FloatArray:
        """The observed percentiles: from `matching_profile`, or else interpolated."""
        return rescaling.get_window_quantiles(self.bin_spec, self.observed_counts, self.matching_profile)
