"""The properties of a feature's reference that determine which proportions are monitored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BinSpec, BoolArray, FloatArray, IntArray
from drift_spark.core.columns.descriptors import is_topic_feature
from drift_spark.core.counts import ROUNDED_DECIMALS, ValueProfile
from drift_spark.detection.proportions.scale import ARCSINE_ROW_VARIANCE, apply_arcsine_transform
from drift_spark.stats import distances, rescaling, tuning
from drift_spark.stats.log_histogram import is_rounded

_MIN_ROUNDED_FRACTION = 0.9
"""The fraction of the cut values that a number of decimals must represent exactly."""


@dataclass(frozen=True)
class MonitoredFeature:
    """One feature's cells and its reference counts. The last cell holds the missing values."""

    bin_spec: BinSpec
    reference_counts: IntArray
    """[cell], for the whole table."""
    is_coarse: bool
    """Whether one cell holds at least `COARSE_CELL_PROPORTION` of a typical calibration window."""
    is_often_occupied: BoolArray
    """[present cell]: whether it has rows in a third of the non-empty calibration windows. True if there are none."""
    missing_partner_index: int | None
    """The index of the feature whose missing rate moves with this feature's, if there is one."""

    @property
    def is_numeric(self) -> bool:
        return self.bin_spec.kind == "numeric"

    @property
    def is_model_output(self) -> bool:
        return self.bin_spec.role != "feature"

    @property
    def is_topic(self) -> bool:
        """Whether the feature is the topic descriptor of an embedding column."""
        return is_topic_feature(self.bin_spec)

    @property
    def category_count(self) -> int:
        """The number of categories that have their own cell. These cells come first."""
        return len(self.bin_spec.categories)

    @property
    def missing_cell(self) -> int:
        return self.bin_spec.cell_count - 1

    @property
    def last_present_cell(self) -> int:
        return self.missing_cell - 1

    @cached_property
    def zero_cell(self) -> int:
        """The cell of a numeric feature that contains 0."""
        return find_cell_index(self.bin_spec, 0)

    @cached_property
    def reference_proportions(self) -> FloatArray:
        """[present cell]. All zero if the reference has only missing values."""
        return compute_present_proportions(self.reference_counts)

    @cached_property
    def has_zero_cell(self) -> bool:
        """Whether the feature is numeric, and `zero_cell` holds no other value."""
        return self.is_numeric and bool(self.single_valued_mask[self.zero_cell])

    @cached_property
    def nonzero_proportion(self) -> float:
        """The proportion of the reference's present values that are not in a dedicated cell of zeros."""
        if not self.has_zero_cell:
            return 1.0
        return float(1 - self.reference_proportions[self.zero_cell])

    @cached_property
    def supports_value_checks(self) -> bool:
        """Whether the reference has present values that are data. Topics are derived labels, so they do not count."""
        return bool(self.reference_proportions.any()) and not self.is_topic

    @cached_property
    def single_valued_mask(self) -> BoolArray:
        """[present cell]: whether the cell can hold only one value."""
        return find_single_valued_cells(self.bin_spec)

    @cached_property
    def dominant_mask(self) -> BoolArray:
        """[present cell]: whether the cell holds more than half of the reference's present values."""
        present_counts = self.reference_counts[:-1]
        return np.asarray(2 * present_counts > present_counts.sum())

    @cached_property
    def closed_cell_mask(self) -> BoolArray:
        """[present cell]: whether new values are unexpected in the cell.

        A numeric feature may leave its range, unless the reference has a point mass at that end of the range. In a
        continuous feature, that mass must recur, because one extreme window is no bound.
        """
        is_closed = np.ones(self.missing_cell, dtype=bool)
        if self.is_numeric and self.bin_spec.cuts:
            is_point_mass = self.single_valued_mask & (self.reference_counts[:-1] >= tuning.MIN_PLACEHOLDER_ROWS)
            if is_continuous(self.bin_spec):
                is_point_mass &= self.is_often_occupied
            is_closed[[0, -1]] = is_point_mass[[1, -2]]
        return is_closed

    @cached_property
    def decimal_count(self) -> int:
        """The fewest decimals that represent the reference's values, capped at `ROUNDED_DECIMALS`."""
        return count_decimals(self.bin_spec)


def build_monitored_features(baseline: Baseline) -> list[MonitoredFeature]:
    """Return one entry for each of `baseline.bin_specs`, in that order."""
    missing_partners = _find_missing_partners(baseline)
    features = []
    for feature_index, bin_spec in enumerate(baseline.bin_specs):
        calibration_counts = baseline.calibration.cells[feature_index][:, 0, :-1]
        feature = MonitoredFeature(
            bin_spec,
            reference_counts=baseline.reference[feature_index][0],
            is_coarse=_is_coarse(calibration_counts),
            is_often_occupied=3 * (calibration_counts > 0).sum(axis=0) >= calibration_counts.any(axis=-1).sum(),
            missing_partner_index=missing_partners.get(feature_index),
        )
        features.append(feature)
    return features


def find_cell_index(bin_spec: BinSpec, value: float) -> int:
    """Return the numeric cell that contains `value`. Cells are closed on the left."""
    return int(np.searchsorted(bin_spec.cuts, value, side="right"))


def find_mode(feature: MonitoredFeature, profile: ValueProfile, present_count: float) -> tuple[float, int] | None:
    """Return the most frequent value and its row count, or None if no value repeats.

    A value that shares its histogram bucket with another shows only as equal percentiles. Those count as one value if
    the feature's normal windows are spread over many cells, and the bucket is narrower than a cell.
    """
    candidates = list(profile.point_masses)
    if profile.quantiles and not feature.is_coarse:
        values, repeat_counts = np.unique(profile.quantiles, return_counts=True)
        value = float(values[repeat_counts.argmax()])
        bucket_end = value + abs(value) * rescaling.QUANTILE_PRECISION
        crossed_cut_count = find_cell_index(feature.bin_spec, bucket_end) - find_cell_index(feature.bin_spec, value)
        # The percentiles are 1% apart, so this is a lower bound, which never replaces an exact count.
        proportion = (repeat_counts.max() - 1) / (len(profile.quantiles) + 1)
        if proportion and crossed_cut_count <= 1:
            candidates.append((value, int(proportion * (profile.finite_count or present_count))))
    return max(candidates, key=lambda candidate: candidate[1], default=None)


def find_single_valued_cells(bin_spec: BinSpec) -> BoolArray:
    """Return, for each cell of present values, whether it can hold only one value."""
    if bin_spec.kind == "categorical":
        return np.arange(bin_spec.cell_count - 1) < len(bin_spec.categories)
    cell_widths = np.diff([-np.inf, *bin_spec.cut_values, np.inf])
    return np.asarray(cell_widths == 0)


def is_continuous(bin_spec: BinSpec) -> bool:
    """Return whether the reference has at least `MIN_CONTINUOUS_VALUES` distinct cut values."""
    return len(set(bin_spec.cut_values)) >= tuning.MIN_CONTINUOUS_VALUES


def count_decimals(bin_spec: BinSpec) -> int:
    """Return the fewest decimals that represent the cut values, or `ROUNDED_DECIMALS` if too few are distinct."""
    cut_values = np.unique(bin_spec.cut_values)
    if len(cut_values) < tuning.MIN_CONTINUOUS_VALUES:
        return ROUNDED_DECIMALS
    for decimals in range(ROUNDED_DECIMALS):
        if is_rounded(cut_values, decimals).mean() >= _MIN_ROUNDED_FRACTION:
            return decimals
    return ROUNDED_DECIMALS


def count_frequent_categories(bin_spec: BinSpec, reference_counts: IntArray) -> int:
    """Count the categories with `MIN_FREQUENT_CATEGORY_ROWS` in `reference_counts`, [cell]. Their cells come first."""
    category_counts = reference_counts[: len(bin_spec.categories)]
    return int(np.count_nonzero(category_counts >= tuning.MIN_FREQUENT_CATEGORY_ROWS))


def compute_present_proportions(cell_counts: IntArray) -> FloatArray:
    """Return each present cell's proportion of the present values, or zeros if there are none. Input is [cell]."""
    return np.nan_to_num(distances.compute_proportions(cell_counts[:-1]))


def _is_coarse(present_counts: IntArray) -> bool:
    """Return whether the median window has one large cell. `present_counts` is [window, cell]. True without rows."""
    non_empty_counts = present_counts[present_counts.any(axis=-1)]
    largest_proportions = distances.compute_proportions(non_empty_counts).max(axis=-1)
    if not len(largest_proportions):
        return True
    return bool(np.median(largest_proportions) >= tuning.COARSE_CELL_PROPORTION)


def _find_missing_partners(baseline: Baseline) -> dict[int, int]:
    """Map each feature with an overdispersed missing rate to the feature whose rate is closest, if one is close.

    For example, the departure and arrival times of a cancelled flight are both missing. Each rate varies enough to
    mask a fault in one column, but their difference is nearly constant.
    """
    all_row_counts = baseline.calibration.rows[:, 0]
    has_rows = all_row_counts > 0
    row_counts = all_row_counts[has_rows]
    if len(row_counts) < tuning.MIN_CALIBRATED_WINDOWS:
        return {}
    missing_rates = np.array([cells[has_rows, 0, -1] / row_counts for cells in baseline.calibration.cells])
    transformed_rates = apply_arcsine_transform(missing_rates)
    sampling_variance = np.mean(ARCSINE_ROW_VARIANCE / row_counts)
    overdispersed_indices = np.flatnonzero(transformed_rates.var(axis=-1) > 2 * sampling_variance)
    if len(overdispersed_indices) < 2:
        return {}

    covariance = np.cov(transformed_rates[overdispersed_indices])
    variances = np.diag(covariance)
    difference_variances = variances[:, None] + variances - 2 * covariance
    np.fill_diagonal(difference_variances, np.inf)
    has_partner = difference_variances.min(axis=1) <= tuning.MISSING_PARTNER_VARIANCE_RATIO * variances
    closest_indices = overdispersed_indices[difference_variances.argmin(axis=1)]
    return dict(zip(overdispersed_indices[has_partner].tolist(), closest_indices[has_partner].tolist(), strict=True))
