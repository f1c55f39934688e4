"""The layout of all features' proportions on one array axis, so that one array operation evaluates all of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drift_spark.config.model import AlertsConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.counts import ValueProfile
from drift_spark.detection.proportions.catalog import list_checks
from drift_spark.detection.proportions.check_spec import CellCounts, CheckSpec
from drift_spark.detection.proportions.effect_size import (
    CRITICAL_EFFECT,
    MIN_EFFECT,
    NEGLIGIBLE_EFFECT,
    ProportionChange,
)
from drift_spark.detection.proportions.monitored_feature import MonitoredFeature, build_monitored_features
from drift_spark.detection.proportions.scale import CountArray
from drift_spark.stats import tuning

GROUPS_PER_FEATURE = 2
"""A group is a set of proportions with one denominator. A feature has a missing group and then a present group."""


def get_missing_group(feature_index: int) -> int:
    """Return the index of the group whose denominator is all rows."""
    return GROUPS_PER_FEATURE * feature_index


def get_present_group(feature_index: int) -> int:
    """Return the index of the group whose denominator is the feature's present values."""
    return GROUPS_PER_FEATURE * feature_index + 1


def get_check_group(feature_index: int, check: CheckSpec) -> int:
    if check.measures_missing:
        return get_missing_group(feature_index)
    return get_present_group(feature_index)


@dataclass(frozen=True)
class ProportionCounts:
    """The counts from which proportions are computed. A sum over windows has no window axis."""

    numerators: CountArray
    """[window, segment, proportion]"""
    denominators: CountArray
    """[window, segment, group]"""


class _Proportion(NamedTuple):
    feature_index: int
    check: CheckSpec
    first_cell: int
    last_cell: int


class ProportionIndex:
    """The feature, check, cells and group of each proportion. Array attributes are [proportion] unless noted.

    A feature's proportions are contiguous. They start with one proportion per cell, in cell order, so
    `get_cell_slice` extracts a feature's cell counts from any array with a proportion axis.
    """

    def __init__(self, baseline: Baseline, settings: AlertsConfig) -> None:
        self.bin_specs = baseline.bin_specs
        self.features = build_monitored_features(baseline)
        self.feature_index_by_name = {bin_spec.name: index for index, bin_spec in enumerate(self.bin_specs)}
        self._checks = list_checks()

        proportions: list[_Proportion] = []
        self.feature_offsets = [0]
        """[feature + 1]: the index of each feature's first proportion, and then the number of proportions."""
        for feature_index, feature in enumerate(self.features):
            proportions += _list_proportions(feature_index, feature, self._checks)
            self.feature_offsets.append(len(proportions))

        check_indices = {check: index for index, check in enumerate(self._checks)}
        self._check_indices = np.array([check_indices[proportion.check] for proportion in proportions])
        self.feature_indices = np.array([proportion.feature_index for proportion in proportions])
        self.first_cells = np.array([proportion.first_cell for proportion in proportions])
        self.last_cells = np.array([proportion.last_cell for proportion in proportions])
        self.group_indices = np.array(
            [get_check_group(proportion.feature_index, proportion.check) for proportion in proportions]
        )
        family_keys = [(proportion.feature_index, proportion.check) for proportion in proportions]
        family_sizes = Counter(family_keys)
        self.bonferroni_divisors = np.array([family_sizes[key] for key in family_keys])
        """The number of proportions with the same feature and check. They share one false-alarm rate."""

        self.is_numeric = np.array([feature.is_numeric for feature in self.features])[self.feature_indices]
        self._is_range = self.is_numeric.copy()
        for feature_index, feature in enumerate(self.features):
            self._is_range[self.get_cell_slice(feature_index)][:-1] &= ~feature.single_valued_mask
        nonzero_proportions = np.array([feature.nonzero_proportion for feature in self.features])
        self._nonzero_proportions = nonzero_proportions[self.feature_indices]
        min_psi = np.array([settings.psi_by_feature.get(bin_spec.name, settings.psi) for bin_spec in self.bin_specs])
        self._min_shifts = tuning.ARCSINE_SHIFT_FACTOR * np.sqrt(min_psi)[self.feature_indices]

    def get_cell_slice(self, feature_index: int) -> slice:
        """Return the proportions that are the feature's cells. The last one is the missing cell."""
        offset = self.feature_offsets[feature_index]
        return slice(offset, offset + self.bin_specs[feature_index].cell_count)

    def get_check(self, proportion_index: int) -> CheckSpec:
        return self._checks[int(self._check_indices[proportion_index])]

    def match_checks(
        self, predicate: Callable[[CheckSpec], bool], proportion_indices: IntArray | slice = slice(None)
    ) -> BoolArray:
        """Return, for each of `proportion_indices`, whether its check satisfies `predicate`. Default: all of them."""
        is_match = np.array([predicate(check) for check in self._checks], dtype=bool)
        check_indices = self._check_indices[proportion_indices]
        matches: BoolArray = is_match[check_indices]
        return matches

    def find_proportion(
        self, feature_index: int, check: CheckSpec, first_cell: int | None = None, last_cell: int | None = None
    ) -> int | None:
        """Return the index of the feature's first proportion with this check and, if they are given, these cells."""
        start = self.feature_offsets[feature_index]
        feature_slice = slice(start, self.feature_offsets[feature_index + 1])
        is_match = self._check_indices[feature_slice] == self._checks.index(check)
        if first_cell is not None:
            is_match &= self.first_cells[feature_slice] == first_cell
            is_match &= self.last_cells[feature_slice] == last_cell
        if not is_match.any():
            return None
        return start + int(is_match.argmax())

    def count_proportions(
        self, cell_counts: Sequence[IntArray], is_calibration: bool = False, is_in_reference: bool = False
    ) -> ProportionCounts:
        """Compute all numerators and denominators from each feature's counts, which are [window, segment, cell].

        `is_in_reference` states that the reference counts include these windows.
        """
        leading_shape = cell_counts[0].shape[:2]
        numerators = np.zeros((*leading_shape, self.feature_offsets[-1]), dtype=np.float32)
        denominators = np.zeros((*leading_shape, GROUPS_PER_FEATURE * len(cell_counts)), dtype=np.float32)
        for feature_index, (feature, counts) in enumerate(zip(self.features, cell_counts, strict=True)):
            cumulative_counts = np.cumsum(counts, axis=-1)
            denominators[..., get_missing_group(feature_index)] = cumulative_counts[..., -1]
            denominators[..., get_present_group(feature_index)] = cumulative_counts[..., -2]

            cell_slice = self.get_cell_slice(feature_index)
            numerators[..., cell_slice] = counts
            range_slice = slice(cell_slice.stop, self.feature_offsets[feature_index + 1])
            first_cells = self.first_cells[range_slice]
            counts_before_range = cumulative_counts[..., first_cells] - counts[..., first_cells]
            numerators[..., range_slice] = cumulative_counts[..., self.last_cells[range_slice]] - counts_before_range

            partner_index = feature.missing_partner_index
            partner_counts = None if partner_index is None else cell_counts[partner_index]
            cells = CellCounts(counts, partner_counts, is_calibration, is_in_reference)
            for check in self._checks:
                if check.count_from_cells is None:
                    continue
                proportion_index = self.find_proportion(feature_index, check)
                if proportion_index is not None:
                    numerators[..., proportion_index] = check.count_from_cells(feature, cells)
        return ProportionCounts(numerators, denominators)

    def apply_value_profile(
        self, counts: ProportionCounts, window_index: int, feature_index: int, profile: ValueProfile
    ) -> None:
        """Overwrite the whole table's numerators in `counts` for the checks that can count from a value profile."""
        present_counts = counts.numerators[window_index, 0, self.get_cell_slice(feature_index)][:-1]
        for check in self._checks:
            if check.count_from_profile is None:
                continue
            proportion_index = self.find_proportion(feature_index, check)
            if proportion_index is None:
                continue
            numerator = check.count_from_profile(self.features[feature_index], profile, present_counts)
            if numerator is not None:
                counts.numerators[window_index, 0, proportion_index] = numerator

    def classify_effect_size(
        self, proportion_indices: IntArray, expected: FloatArray, observed: FloatArray, min_shift_factor: float = 1.0
    ) -> NDArray[np.int8]:
        """Return NEGLIGIBLE_EFFECT, MIN_EFFECT or CRITICAL_EFFECT for each change, by the rules of its check.

        `min_shift_factor` scales the smallest shift that has the minimum effect.
        """
        change = ProportionChange(
            expected,
            observed,
            is_numeric=self.is_numeric[proportion_indices],
            is_range=self._is_range[proportion_indices],
            nonzero_proportion=self._nonzero_proportions[proportion_indices],
            min_shift=self._min_shifts[proportion_indices],
            min_shift_factor=min_shift_factor,
        )
        check_indices = self._check_indices[proportion_indices]
        effect_sizes = np.full(len(check_indices), NEGLIGIBLE_EFFECT, dtype=np.int8)
        for check_index in set(check_indices.tolist()):
            check = self._checks[check_index]
            if check.min_effect is None:
                continue
            has_min_effect = (check_indices == check_index) & check.min_effect(change)
            effect_sizes[has_min_effect] = MIN_EFFECT
            if check.critical_effect is not None and has_min_effect.any():
                effect_sizes[has_min_effect & check.critical_effect(change)] = CRITICAL_EFFECT
        return effect_sizes

    def is_near_min_effect(self, proportion_indices: IntArray, expected: FloatArray, observed: FloatArray) -> BoolArray:
        """Return whether each change, or a change twice as large, has the minimum effect."""
        doubled = np.clip(2 * observed - expected, 0, 1)
        both_indices = np.concatenate([proportion_indices, proportion_indices])
        both_expected = np.concatenate([expected, expected])
        effect_sizes = self.classify_effect_size(both_indices, both_expected, np.concatenate([observed, doubled]))
        return np.asarray((effect_sizes >= MIN_EFFECT).reshape(2, -1).any(axis=0))


def _list_proportions(feature_index: int, feature: MonitoredFeature, checks: Sequence[CheckSpec]) -> list[_Proportion]:
    """Return one proportion per cell, in cell order, followed by the proportions of the other checks."""
    cell_proportions = []
    other_proportions = []
    for check in checks:
        for first_cell, last_cell in check.select_cells(feature):
            proportion = _Proportion(feature_index, check, first_cell, last_cell)
            if check.partitions_cells:
                cell_proportions.append(proportion)
            else:
                other_proportions.append(proportion)
    cell_proportions.sort(key=lambda proportion: proportion.first_cell)
    covered_cells = [proportion.first_cell for proportion in cell_proportions]
    if covered_cells != list(range(feature.bin_spec.cell_count)):
        raise ValueError(f"Checks with partitions_cells must select each cell of {feature.bin_spec.name!r} once")
    return cell_proportions + other_proportions
