"""Quantiles interpolated from cell counts, and the scale factor between a window's values and the reference's."""

from dataclasses import dataclass

import numpy as np

from drift_spark.core.bins import BinSpec, FloatArray, IntArray
from drift_spark.core.counts import ValueProfile
from drift_spark.stats import distances, tuning

PERCENTILE_LEVELS = np.arange(1, 100) / 100
QUANTILE_ERROR = 0.001
"""The largest relative error of a quantile in a value profile."""
QUANTILE_PRECISION = 2 * QUANTILE_ERROR
"""That error with a margin."""
_SEARCH_GRID = np.linspace(-0.15, 0.15, 31)
"""Candidates around a first estimate: in log units for a factor, and in standard deviations for an offset."""
_MIN_SPACED_VALUES = 8
"""The number of distinct quantiles that are needed to estimate their spacing."""
_MAX_SPACING_MULTIPLE = 40
"""Only the quantiles within this many spacings of zero are used."""
_INTEGER_TOLERANCE = 0.1
_MAX_OFFSET_ERROR_RATIO = 0.8
"""A factor's rank error must be below this fraction of the best offset's."""


def compute_cdf(cells: IntArray) -> FloatArray:
    """Compute the proportion of the non-missing values below each cut."""
    return np.cumsum(distances.compute_proportions(cells[:-1]))[:-1]


def interpolate_quantiles(bin_spec: BinSpec, cells: IntArray) -> FloatArray:
    """Interpolate the quantiles at PERCENTILE_LEVELS within cells. Those outside the reference's range are NaN."""
    if not bin_spec.cuts or not cells[:-1].any():
        return np.full(len(PERCENTILE_LEVELS), np.nan)
    return np.asarray(np.interp(PERCENTILE_LEVELS, compute_cdf(cells), bin_spec.cut_values, left=np.nan, right=np.nan))


def get_window_quantiles(bin_spec: BinSpec, cells: IntArray, profile: ValueProfile | None) -> FloatArray:
    """Return the quantiles of `profile`, which must describe the same rows as `cells`, or else interpolate them."""
    if profile and profile.quantiles:
        return np.array(profile.quantiles)
    return interpolate_quantiles(bin_spec, cells)


@dataclass(frozen=True)
class QuantileFit:
    """A window's quantiles and the distribution that they are compared with, at the `levels` where both are known."""

    cuts: tuple[float, ...]
    cdf: FloatArray
    """The reference's CDF at `cuts`."""
    levels: FloatArray
    reference_quantiles: FloatArray
    window_quantiles: FloatArray

    @property
    def has_shape(self) -> bool:
        """Whether the window has three distinct quantiles. Any factor or offset fits fewer."""
        return len(np.unique(self.window_quantiles)) >= 3

    @np.errstate(over="ignore", invalid="ignore")
    def compute_rank_error(self, quantiles: FloatArray) -> FloatArray:
        """Compute the mean distance between `levels` and the reference ranks of `quantiles`, on the last axis."""
        tolerances = np.minimum(np.abs(quantiles) * QUANTILE_PRECISION * 3, np.ptp(self.reference_quantiles) / 200)
        lowest_ranks = np.interp(quantiles - tolerances, self.cuts, self.cdf)
        highest_ranks = np.interp(quantiles + tolerances, self.cuts, self.cdf)
        errors = np.maximum(lowest_ranks - self.levels, 0) + np.maximum(self.levels - highest_ranks, 0)
        return np.asarray(errors.mean(axis=-1))

    def compute_median_ratio(self) -> float | None:
        """Return the median ratio of the window's to the reference's quantiles, among those of equal sign."""
        has_same_sign = self.window_quantiles * self.reference_quantiles > 0
        if not has_same_sign.any():
            return None
        return float(np.median(self.window_quantiles[has_same_sign] / self.reference_quantiles[has_same_sign]))

    def compute_log_spread_ratio(self) -> float:
        """Return the log ratio of the window's to the reference's standard deviation, between the extreme quantiles."""
        return float(np.log(np.std(self.window_quantiles) / np.std(self.reference_quantiles)))

    def search_factor(self) -> float | None:
        """Return the factor with the lowest rank error, around the median ratio of the quantiles."""
        median_ratio = self.compute_median_ratio()
        if median_ratio is None or not 0 < median_ratio < np.inf:
            return None
        factors = median_ratio * np.exp(_SEARCH_GRID)
        errors = self.compute_rank_error(self.window_quantiles / factors[:, None])
        return float(np.median(factors[errors == errors.min()]))

    @np.errstate(over="ignore", invalid="ignore")
    def compute_offset_rank_error(self) -> float:
        """Return the lowest rank error of an offset, around the median difference of the quantiles."""
        median_offset = np.median(self.window_quantiles - self.reference_quantiles)
        offsets = median_offset + _SEARCH_GRID * np.std(self.reference_quantiles)
        return float(self.compute_rank_error(self.window_quantiles - offsets[:, None]).min())


def build_quantile_fit(
    bin_spec: BinSpec, reference_cells: IntArray, window_quantiles: FloatArray
) -> QuantileFit | None:
    """Pair `window_quantiles`, at PERCENTILE_LEVELS, with the reference's. Return None if under half are finite."""
    reference_quantiles = interpolate_quantiles(bin_spec, reference_cells)
    is_comparable = np.isfinite(window_quantiles) & np.isfinite(reference_quantiles)
    if is_comparable.sum() < len(PERCENTILE_LEVELS) / 2 or len(set(bin_spec.cut_values)) < 3:
        return None
    return QuantileFit(
        cuts=bin_spec.cuts,
        cdf=compute_cdf(reference_cells),
        levels=PERCENTILE_LEVELS[is_comparable],
        reference_quantiles=reference_quantiles[is_comparable],
        window_quantiles=window_quantiles[is_comparable],
    )


@np.errstate(over="ignore", invalid="ignore")  # Values near the largest double overflow, and then fit no factor.
def estimate_scale_factor(bin_spec: BinSpec, reference_cells: IntArray, window_quantiles: FloatArray) -> float | None:
    """Estimate the factor that maps the reference's quantiles to `window_quantiles`, given at PERCENTILE_LEVELS.

    Return None if no factor fits, if an offset fits about as well, or if the factor is within MIN_SCALE_FACTOR of 1.
    """
    fit = build_quantile_fit(bin_spec, reference_cells, window_quantiles)
    if fit is None or not fit.has_shape:
        return None
    spacing = find_spacing_factor(bin_spec, fit)
    if spacing is not None:
        return spacing
    factor = fit.search_factor()
    if factor is None or not is_large_factor(factor):
        return None
    max_error = min(
        tuning.MAX_RESCALED_RANK_ERROR,
        float(fit.compute_rank_error(fit.window_quantiles)) * tuning.MAX_RESCALED_ERROR_RATIO,
        fit.compute_offset_rank_error() * _MAX_OFFSET_ERROR_RATIO,
    )
    return factor if fit.compute_rank_error(fit.window_quantiles / factor) < max_error else None


def find_spacing_factor(bin_spec: BinSpec, fit: QuantileFit) -> float | None:
    """Return the spacing of the window's values, if they fit a reference of integers after division by it."""
    spacing = _estimate_spacing(bin_spec, fit.window_quantiles)
    if spacing is None:
        return None
    unscaled_error = fit.compute_rank_error(fit.window_quantiles)
    rescaled_error = fit.compute_rank_error(fit.window_quantiles / spacing)
    if spacing > 1 and abs(spacing - round(spacing)) < _INTEGER_TOLERANCE:
        # Rounding also gives an integer spacing, so such a factor must improve the fit.
        max_error = unscaled_error * tuning.MAX_RESCALED_ERROR_RATIO
    else:
        max_error = np.maximum(unscaled_error, 3 * tuning.MAX_RESCALED_RANK_ERROR)
    return spacing if rescaled_error < max_error else None


def _estimate_spacing(bin_spec: BinSpec, window_quantiles: FloatArray) -> float | None:
    """Estimate the spacing of the window's values, if the reference has consecutive integers.

    Integers stay evenly spaced when rescaled, so the spacing gives the factor even if the distribution changed.
    """
    reference_values = np.unique(bin_spec.cut_values)
    if np.any(reference_values != np.round(reference_values)):
        return None
    consecutive_count = (np.diff(reference_values) == 1).sum()
    if consecutive_count < _MIN_SPACED_VALUES / 2:
        return None

    # A percentile between two values is interpolated, so the smallest gap may be less than the spacing.
    window_values = np.unique(window_quantiles)
    initial_spacing = np.quantile(np.diff(window_values), 0.25, method="lower")
    magnitudes = np.abs(window_values)
    is_usable = (magnitudes <= _MAX_SPACING_MULTIPLE * initial_spacing) & (magnitudes > initial_spacing / 2)
    usable_values = window_values[is_usable]
    if len(usable_values) < _MIN_SPACED_VALUES:
        return None

    spacing = float(np.median(usable_values / np.round(usable_values / initial_spacing)))
    multiples = usable_values / spacing
    rounding_errors = np.abs(multiples - np.round(multiples))
    is_evenly_spaced = np.quantile(rounding_errors, 0.85) < _INTEGER_TOLERANCE
    if is_evenly_spaced and is_large_factor(spacing):
        return spacing
    return None


def is_large_factor(factor: float) -> bool:
    """Return whether `factor` or its reciprocal exceeds MIN_SCALE_FACTOR."""
    return bool(abs(np.log(factor)) > np.log(tuning.MIN_SCALE_FACTOR))
