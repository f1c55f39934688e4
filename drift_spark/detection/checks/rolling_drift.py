"""Detect persistent drift from the frozen reference, in the proportions of several pooled windows."""

from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from drift_spark.core.baseline import FeatureReference
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.core.evidence import Figure
from drift_spark.core.findings import Finding
from drift_spark.detection.checks.psi import PsiCheck
from drift_spark.detection.checks.standing_breaks import BreakExclusions, remove_break_rows
from drift_spark.detection.diagnosis.messages import format_low_sample_message
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.effect_size import MIN_EFFECT
from drift_spark.detection.proportions.index import get_missing_group
from drift_spark.detection.proportions.scale import (
    ARCSINE_ROW_VARIANCE,
    CountArray,
    apply_arcsine_transform,
    divide_counts,
    invert_arcsine_transform,
)
from drift_spark.detection.signals import Signal
from drift_spark.stats import distances, tuning
from drift_spark.stats.dispersion import estimate_dispersion
from drift_spark.stats.forecast import compute_noise_z
from drift_spark.stats.variation import fit_window_variation

_MIN_AGREEING_SHIFT = 0.25
"""A window agrees with the pooled shift if its own shift exceeds this fraction of it."""
_MIN_LATEST_SHIFT = 0.5
"""The latest window's shift must exceed this fraction of the pooled shift, so that the alert ends with the shift."""


class _PooledShifts(NamedTuple):
    """The series in which the pooled windows differ consistently from the reference."""

    series_indices: IntArray
    observed: FloatArray
    squared_noise_bound: FloatArray
    """The squared tolerance for sampling noise, on the arcsine scale."""


class _NormalRange(NamedTuple):
    """The variation of each series in the calibration windows, on the arcsine scale."""

    lower: FloatArray
    upper: FloatArray
    squared_tolerance: FloatArray
    """The squared tolerance beyond the range, excluding sampling noise."""


class RollingDriftCheck:
    """A test on the whole table's latest windows, pooled, which detects small shifts and drift in small windows.

    A window is excluded for a feature that has an open break in it, unless only the break's rows can be removed. A
    series is one of the proportions that this check tests, and a series index is an index into `proportion_indices`.
    """

    def __init__(
        self,
        history: WindowHistory,
        reference: FeatureReference,
        exclusions: Mapping[int, BreakExclusions],
        alpha: float,
        min_rows: int,
    ) -> None:
        """Select the series. `reference` may be that of any feature. `exclusions` is by window index."""
        self.history = history
        self.reference = reference
        self.exclusions = exclusions
        self.alpha = alpha
        self.min_rows = min_rows

        index = history.proportion_index
        applies_to_numeric = index.match_checks(lambda check: "numeric" in check.rolling_feature_kinds)
        applies_to_categorical = index.match_checks(lambda check: "categorical" in check.rolling_feature_kinds)
        self.proportion_indices = np.flatnonzero(np.where(index.is_numeric, applies_to_numeric, applies_to_categorical))
        self.group_indices = index.group_indices[self.proportion_indices]
        self.reference_row_counts = history.reference_counts.denominators[0, 0, self.group_indices].astype(float)
        reference_numerators = history.reference_counts.numerators[0, 0, self.proportion_indices]
        self.reference_proportions = divide_counts(reference_numerators, self.reference_row_counts)
        self._reference_size = int(history.reference_counts.denominators[0, 0].max())
        self._design_effects: dict[int, float] = {}

    def get_pooled_range(self, window_index: int) -> slice | None:
        """Return the shortest range in `ROLLING_WINDOW_COUNTS` that ends at this window and has `min_rows` rows."""
        for window_count in tuning.ROLLING_WINDOW_COUNTS:
            pooled_range = slice(window_index + 1 - window_count, window_index + 1)
            if pooled_range.start < self.history.first_counted_index:
                continue
            if self.history.row_counts[pooled_range, 0].sum() >= self.min_rows:
                return pooled_range
        return None

    def can_evaluate(self, window_index: int) -> bool:
        """Return whether the window has rows, and both the reference and a pooled range have `min_rows` rows."""
        if self._reference_size < self.min_rows or not self.history.row_counts[window_index, 0]:
            return False
        return self.get_pooled_range(window_index) is not None

    def detect_low_sample(self, window_index: int) -> Finding | None:
        """Return a warning for a non-empty window if the reference or the longest range has under `min_rows` rows."""
        history = self.history
        max_window_count = tuning.ROLLING_WINDOW_COUNTS[-1]
        first_index = max(window_index + 1 - max_window_count, history.first_counted_index)
        row_counts = history.row_counts[first_index : window_index + 1, 0]
        if not row_counts[-1]:
            return None
        has_enough_windows = len(row_counts) >= tuning.ROLLING_WINDOW_COUNTS[0]
        if self._reference_size < self.min_rows:
            figure = Figure("row_count", float(self._reference_size), basis="reference")
        elif has_enough_windows and row_counts.mean() * max_window_count < self.min_rows:
            starts = tuple(window.start for window in history.windows[first_index : window_index + 1])
            figure = Figure("row_count", float(row_counts.sum()), pooled_starts=starts)
        else:
            return None
        figure = figure._replace(threshold=float(self.min_rows))
        message = format_low_sample_message(figure)
        window_start = history.windows[window_index].start
        return Finding(window_start, WHOLE_TABLE, None, "low_sample", "warning", message, evidence=(figure,))

    def list_pooled_starts(self, window_index: int, feature_index: int) -> tuple[int, ...]:
        """Return the starts of the windows that `get_pooled_cell_counts` sums."""
        pooled_range = self.get_pooled_range(window_index)
        assert pooled_range is not None
        is_normal = self._get_normal_mask(pooled_range)[:, feature_index]
        return tuple(window.start for window in compress(self.history.windows[pooled_range], is_normal))

    def get_pooled_cell_counts(self, window_index: int, feature_index: int) -> IntArray:
        """Return a feature's counts, [cell], summed over the window's pooled range, which must exist."""
        pooled_range = self.get_pooled_range(window_index)
        assert pooled_range is not None
        cell_counts = self._get_fractional_cell_counts(pooled_range, feature_index)
        is_normal = self._get_normal_mask(pooled_range)[:, feature_index]
        # Rounding each window or each cell would drop the rows that replace a break in small cells.
        cumulative_counts = np.rint(cell_counts[is_normal].sum(axis=0).cumsum())
        return np.diff(cumulative_counts.astype(np.int64), prepend=0)

    def has_standing_break(self, window_index: int, feature_index: int) -> bool:
        """Return whether the feature has open breaks, and is tested without their rows."""
        return feature_index in self.exclusions[window_index].standing_signals

    def is_major_drift(self, window_index: int, feature_index: int, check: PsiCheck, includes_breaks: bool) -> bool:
        """Return whether the pooled PSI exceeds 0.25 without the windows of highest PSI, which may be outliers.

        Unless `includes_breaks` is set, the rows of standing breaks are removed first.
        """
        pooled_range = self.get_pooled_range(window_index)
        if pooled_range is None:
            return False
        reference_counts = check.reference.cell_counts[0]
        if includes_breaks:
            cell_counts = self.history.get_cell_counts(pooled_range, 0, feature_index).astype(np.int64)
        else:
            cell_counts = self._get_cell_counts(pooled_range, feature_index)
        window_psi = np.nan_to_num(check.compute_psi(reference_counts, cell_counts), nan=-1)
        kept_count = round(tuning.ROLLING_AGREEMENT_FRACTION * len(window_psi))
        kept_indices = np.argsort(window_psi)[:kept_count]
        pooled_counts = cell_counts[kept_indices].sum(axis=0)
        return bool(check.compute_psi(reference_counts, pooled_counts) > distances.MAJOR_PSI)

    def detect_drift(self, window_index: int) -> dict[int, Signal]:
        """Return at most one signal per feature, by feature index."""
        pooled_range = self.get_pooled_range(window_index)
        if pooled_range is None:
            return {}
        shifts = self._find_consistent_shifts(pooled_range)
        if not len(shifts.series_indices):
            return {}
        index = self.history.proportion_index
        proportion_indices = self.proportion_indices[shifts.series_indices]
        feature_indices = index.feature_indices[proportion_indices].tolist()
        checks = [index.get_check(proportion_index) for proportion_index in proportion_indices.tolist()]

        normal_range = self._normal_range
        transformed = apply_arcsine_transform(shifts.observed)
        lower = normal_range.lower[shifts.series_indices]
        upper = normal_range.upper[shifts.series_indices]
        nearest_normal = np.clip(transformed, lower, upper)
        design_effects = [self._get_design_effect(feature_index) for feature_index in feature_indices]
        measures_missing = [check.measures_missing for check in checks]
        squared_noise_bound = shifts.squared_noise_bound * np.where(measures_missing, 1, design_effects)
        squared_bound = squared_noise_bound + normal_range.squared_tolerance[shifts.series_indices]
        strengths = (transformed - nearest_normal) ** 2 / squared_bound
        expected = invert_arcsine_transform(nearest_normal)
        has_fired = (strengths > 1) & self._has_min_effect(proportion_indices, expected, shifts.observed)

        signals: dict[int, Signal] = {}
        for i in sorted(np.flatnonzero(has_fired).tolist(), key=lambda i: (checks[i].priority, -strengths[i])):
            if feature_indices[i] in signals:
                continue
            signals[feature_indices[i]] = Signal(
                window_start=self.history.windows[window_index].start,
                segment=WHOLE_TABLE,
                feature=index.bin_specs[feature_indices[i]].name,
                check=checks[i].name,
                reference="frozen",
                observed=float(shifts.observed[i]),
                expected=float(self.reference_proportions[shifts.series_indices[i]]),
                first_cell=int(index.first_cells[proportion_indices[i]]),
                last_cell=int(index.last_cells[proportion_indices[i]]),
                is_pooled=True,
            )
        return signals

    def _get_normal_mask(self, pooled_range: slice) -> BoolArray:
        """Return, as [pooled window, feature], whether the window is tested."""
        is_excluded = self.exclusions[pooled_range.stop - 1].is_excluded
        return ~is_excluded[pooled_range.start - pooled_range.stop :]

    def _get_cell_counts(self, pooled_range: slice, feature_index: int) -> IntArray:
        return np.rint(self._get_fractional_cell_counts(pooled_range, feature_index)).astype(np.int64)

    def _get_fractional_cell_counts(self, pooled_range: slice, feature_index: int) -> FloatArray:
        """Return a feature's counts, [pooled window, cell], without the rows of its standing breaks."""
        signals = self.exclusions[pooled_range.stop - 1].standing_signals.get(feature_index)
        if signals:
            return remove_break_rows(self.history, pooled_range, feature_index, signals)
        return self.history.get_cell_counts(pooled_range, 0, feature_index).astype(float)

    def _count_series(self, pooled_range: slice) -> tuple[CountArray, CountArray]:
        """Return numerators and denominators, both [pooled window, series]. They are 0 in excluded windows."""
        index = self.history.proportion_index
        counts = self.history.proportion_counts
        feature_indices = index.feature_indices[self.proportion_indices]
        numerators = counts.numerators[pooled_range, 0][:, self.proportion_indices]
        denominators = counts.denominators[pooled_range, 0][:, self.group_indices]
        for feature_index in self.exclusions[pooled_range.stop - 1].standing_signals:
            is_in_feature = feature_indices == feature_index
            proportion_indices = self.proportion_indices[is_in_feature]
            cell_counts = self._get_cell_counts(pooled_range, feature_index)
            counts_below = np.pad(np.cumsum(cell_counts, axis=-1), ((0, 0), (1, 0)))
            counts_through_range = counts_below[:, index.last_cells[proportion_indices] + 1]
            numerators[:, is_in_feature] = counts_through_range - counts_below[:, index.first_cells[proportion_indices]]
            is_missing_group = self.group_indices[is_in_feature] == get_missing_group(feature_index)
            denominators[:, is_in_feature] = counts_below[:, np.where(is_missing_group, -1, -2)]
        is_normal = self._get_normal_mask(pooled_range)[:, feature_indices]
        return numerators * is_normal, denominators * is_normal

    def _find_consistent_shifts(self, pooled_range: slice) -> _PooledShifts:
        """Select the series whose pooled shift is significant, has the minimum effect, and shows in most windows."""
        numerators, denominators = self._count_series(pooled_range)
        pooled_row_counts = denominators.sum(axis=0, dtype=float)
        pooled = divide_counts(numerators.sum(axis=0, dtype=float), pooled_row_counts)

        pooled_variance: FloatArray = ARCSINE_ROW_VARIANCE / np.maximum(pooled_row_counts, 1)
        reference_variance: FloatArray = ARCSINE_ROW_VARIANCE / np.maximum(self.reference_row_counts, 1)
        squared_noise_bound = compute_noise_z(self.alpha) ** 2 * (pooled_variance + reference_variance)
        transformed_shifts = apply_arcsine_transform(pooled) - apply_arcsine_transform(self.reference_proportions)
        is_significant = transformed_shifts**2 > squared_noise_bound
        has_enough_rows = np.minimum(pooled_row_counts, self.reference_row_counts) >= self.min_rows
        series_indices = np.flatnonzero(is_significant & has_enough_rows)

        expected = self.reference_proportions[series_indices]
        observed = pooled[series_indices]
        window_proportions = divide_counts(numerators[:, series_indices], denominators[:, series_indices])
        relative_shifts = (window_proportions - expected) / (observed - expected)
        window_counts = np.isfinite(relative_shifts).sum(axis=0)
        agreeing_counts = (relative_shifts > _MIN_AGREEING_SHIFT).sum(axis=0)
        is_selected = window_counts > tuning.MIN_HISTORY_WINDOWS
        min_agreeing_counts = tuning.ROLLING_AGREEMENT_FRACTION * window_counts
        is_selected &= agreeing_counts >= min_agreeing_counts
        is_selected &= relative_shifts[-1] > _MIN_LATEST_SHIFT
        is_selected &= self._has_min_effect(self.proportion_indices[series_indices], expected, observed)
        series_indices = series_indices[is_selected]
        return _PooledShifts(series_indices, pooled[series_indices], squared_noise_bound[series_indices])

    def _has_min_effect(self, proportion_indices: IntArray, expected: FloatArray, observed: FloatArray) -> BoolArray:
        index = self.history.proportion_index
        effect_sizes = index.classify_effect_size(proportion_indices, expected, observed, tuning.ROLLING_SHIFT_FRACTION)
        return np.asarray(effect_sizes >= MIN_EFFECT)

    @cached_property
    def _normal_range(self) -> _NormalRange:
        counts = self.history.proportion_counts
        calibration = slice(self.history.first_scored_index)
        reference = apply_arcsine_transform(self.reference_proportions)
        # The next arrays are [series, calibration window].
        row_counts = counts.denominators[calibration, 0][:, self.group_indices].T.astype(float)
        numerators = counts.numerators[calibration, 0][:, self.proportion_indices].T
        values = apply_arcsine_transform(divide_counts(numerators, row_counts))
        has_rows = row_counts > 0
        is_usable = has_rows & (has_rows.sum(axis=-1, keepdims=True) >= tuning.MIN_HISTORY_WINDOWS)
        if not is_usable.any():
            return _NormalRange(reference, reference, np.zeros(len(reference)))

        sampling_variance = ARCSINE_ROW_VARIANCE / np.maximum(row_counts, 1)
        phases = self.reference.phases.single_phase
        variation = fit_window_variation(np.nan_to_num(values), is_usable, phases, sampling_variance)
        multiplier = variation.compute_t_multiplier(self.alpha)[:, 0]
        excess_variance = variation.compute_excess_variance(sampling_variance)
        squared_tolerance = multiplier**2 * tuning.PERSISTENT_VARIANCE_FRACTION * excess_variance
        if not self.reference.includes_calibration:
            return _NormalRange(reference, reference, squared_tolerance)
        # Outlier windows and transient categories make the pooled reference differ from its typical window.
        typical = variation.phase_means[:, 0]
        return _NormalRange(np.minimum(reference, typical), np.maximum(reference, typical), squared_tolerance)

    def _get_design_effect(self, feature_index: int) -> float:
        """Return the design effect of the feature's present values in the calibration windows. It is cached."""
        if feature_index not in self._design_effects:
            cell_counts = self.history.get_cell_counts(slice(self.history.first_scored_index), 0, feature_index)
            self._design_effects[feature_index] = estimate_dispersion(cell_counts[:, :-1].astype(float)).design_effect
        return self._design_effects[feature_index]
