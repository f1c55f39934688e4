"""Compute a window's PSI against the frozen reference, and its threshold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drift_spark.config.model import AlertsConfig
from drift_spark.core.baseline import FeatureReference
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.counts import Segment
from drift_spark.detection.proportions.catalog import PSI_CHECK_NAME
from drift_spark.detection.signals import Signal
from drift_spark.stats import distances, tuning
from drift_spark.stats.psi_thresholds import (
    PsiThresholds,
    compute_turnover_psi,
    find_usable_windows,
    fit_psi_thresholds,
)


@dataclass(frozen=True)
class PsiCheck:
    """The PSI check of one feature. Thresholds are fitted on the calibration windows on first use."""

    reference: FeatureReference
    settings: AlertsConfig
    alpha: FloatArray
    """[segment]: the probability of a false alarm in one window."""

    @cached_property
    def min_threshold(self) -> float:
        """The configured PSI, plus the PSI that the normal turnover of a long tail causes."""
        bin_spec = self.reference.bin_spec
        configured_psi = self.settings.psi_by_feature.get(bin_spec.name, self.settings.psi)
        return configured_psi + compute_turnover_psi(bin_spec, self.reference.cell_counts[0], self.settings.epsilon)

    @cached_property
    def usable_window_mask(self) -> BoolArray:
        """[segment, calibration window]: whether the thresholds are fitted on the window."""
        return find_usable_windows(self.reference, self.settings.min_rows)

    @property
    def is_calibrated(self) -> BoolArray:
        """[segment]: whether at least `MIN_CALIBRATED_WINDOWS` calibration windows are usable."""
        return np.asarray(self.usable_window_mask.sum(axis=-1) >= tuning.MIN_CALIBRATED_WINDOWS)

    @cached_property
    def _thresholds(self) -> PsiThresholds:
        return fit_psi_thresholds(self.reference, self.usable_window_mask, self.alpha, self.settings.epsilon)

    def compute_threshold(
        self, row_counts: IntArray, phases: IntArray, reference_indices: IntArray | slice = slice(None)
    ) -> FloatArray:
        """Return thresholds in the shape of `row_counts`, [window, segment]. `phases` is [window].

        `reference_indices` gives the baseline's segment that each segment is compared with. Default: itself.
        """
        thresholds = self._thresholds.compute_threshold(row_counts, phases, reference_indices)
        return np.maximum(thresholds, self.min_threshold)

    def compute_psi(self, expected_counts: IntArray, observed_counts: IntArray) -> FloatArray:
        """Merge the cells on the last axis into bins, and compute PSI. The other axes are broadcast."""
        bin_spec = self.reference.bin_spec
        expected_bins = bin_spec.to_bins(expected_counts)
        observed_bins = bin_spec.to_bins(observed_counts)
        return distances.compute_psi(expected_bins, observed_bins, self.settings.epsilon)

    def build_signal(self, window_start: int, segment: Segment, psi: float, threshold: float) -> Signal:
        return Signal(
            window_start=window_start,
            segment=segment,
            feature=self.reference.bin_spec.name,
            check=PSI_CHECK_NAME,
            reference="frozen",
            observed=psi,
            expected=threshold,
        )
