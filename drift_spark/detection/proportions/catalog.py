"""The proportion checks. To add one, pass its `CheckSpec` to `register_check`. Declaration order has no effect."""

import numpy as np

from drift_spark.core.bins import BoolArray, FeatureKind
from drift_spark.core.findings import FINDING_KINDS
from drift_spark.detection.proportions import cell_selection
from drift_spark.detection.proportions.check_spec import CheckSpec, DispersionRule
from drift_spark.detection.proportions.effect_size import ProportionChange
from drift_spark.stats import tuning

PSI_CHECK_NAME = "psi"
"""The value of `Finding.check` for PSI above its threshold. PSI is not a proportion, so it has no `CheckSpec`."""
VOLUME_CHECK_NAME = "volume"
GAP_CHECK_NAME = "gap"

MIX_FAULT = "mix"
"""The fault class of the checks that fire when a subpopulation is lost or added."""
RESCALED_FAULT = "rescaled"
"""The fault class of the checks that fire after a change of unit."""

_ALL_KINDS: tuple[FeatureKind, ...] = ("numeric", "categorical")
_CHECKS_BY_NAME: dict[str, CheckSpec] = {}


def register_check(check: CheckSpec) -> CheckSpec:
    """Add `check` to the detectors that are created afterwards, and return it."""
    if check.name in (*_CHECKS_BY_NAME, PSI_CHECK_NAME, VOLUME_CHECK_NAME, GAP_CHECK_NAME):
        raise ValueError(f"Check name {check.name!r} is already in use")
    for other in _CHECKS_BY_NAME.values():
        if other.priority == check.priority:
            raise ValueError(f"Checks {check.name!r} and {other.name!r} both have priority {check.priority}")
    if check.cause is not None and check.cause not in FINDING_KINDS:
        raise ValueError(f"Check {check.name!r} has cause {check.cause!r}, which is not in FINDING_KINDS")
    _CHECKS_BY_NAME[check.name] = check
    return check


def list_checks() -> list[CheckSpec]:
    """Return the registered checks in order of priority."""
    return sorted(_CHECKS_BY_NAME.values(), key=lambda check: check.priority)


def get_check(name: str | None) -> CheckSpec:
    """Return the proportion check with this stored name. Raise KeyError for any other name."""
    return _CHECKS_BY_NAME[str(name)]


def find_check(name: str | None) -> CheckSpec | None:
    """Return the proportion check with this stored name, or None, as for PSI and volume."""
    return _CHECKS_BY_NAME.get(str(name))


def _has_missing_increased(change: ProportionChange) -> BoolArray:
    min_increase = np.clip(change.expected / 2, tuning.MIN_MISSING_INCREASE, tuning.MIN_MISSING_CHANGE)
    return np.asarray(change.increase >= min_increase)


def _has_become_all_missing(change: ProportionChange) -> BoolArray:
    return np.asarray((change.observed == 1) & (change.expected < 1))


def _has_missing_changed(change: ProportionChange) -> BoolArray:
    has_decreased = change.increase <= -tuning.MIN_MISSING_CHANGE
    has_first_values = (change.expected == 1) & (change.increase <= -tuning.MIN_MISSING_INCREASE)
    return np.asarray(
        _has_missing_increased(change) | _has_become_all_missing(change) | has_decreased | has_first_values
    )


def _is_critical_missing_change(change: ProportionChange) -> BoolArray:
    return np.asarray((np.abs(change.increase) >= tuning.CRITICAL_INCREASE) | _has_become_all_missing(change))


def _is_critical_value_increase(change: ProportionChange) -> BoolArray:
    return change.is_critical_increase | change.resembles_placeholder


def _has_long_tail_grown(change: ProportionChange) -> BoolArray:
    min_increase = np.maximum(tuning.MIN_LONG_TAIL_LOSS * (1 - change.expected), tuning.MIN_UNSEEN_INCREASE)
    return np.asarray(change.increase >= min_increase)


def _has_point_mass_changed(change: ProportionChange) -> BoolArray:
    has_grown = change.increase >= tuning.MIN_POINT_MASS_INCREASE
    return change.passes_psi_setting & (has_grown | (change.has_vanished & change.is_shifted))


def _is_critical_point_mass(change: ProportionChange) -> BoolArray:
    # Real changes also concentrate rows in a numeric range, so a range needs a larger increase than a single value.
    is_critical_for_range = change.increase >= tuning.NEW_POINT_MASS_PROPORTION
    return np.where(change.is_range, is_critical_for_range, _is_critical_value_increase(change))


def _have_zeros_replaced_values(change: ProportionChange) -> BoolArray:
    min_increase = np.maximum(tuning.NEW_POINT_MASS_PROPORTION * (1 - change.expected), 2 * tuning.CRITICAL_INCREASE)
    return change.passes_psi_setting & (change.increase >= min_increase)


def _has_category_changed(change: ProportionChange) -> BoolArray:
    return change.is_shifted | (change.has_vanished & (change.expected >= tuning.VANISHED_MIN_PROPORTION))


def _has_rare_output_changed(change: ProportionChange) -> BoolArray:
    is_rare = change.expected <= tuning.MAX_RARE_PROPORTION
    return change.passes_psi_setting & is_rare & (change.ratio >= tuning.MIN_RARE_CHANGE_RATIO)


MISSING = register_check(
    CheckSpec(
        name="missing",
        priority=10,
        select_cells=cell_selection.select_missing_cell,
        partitions_cells=True,
        measures_missing=True,
        replaces_values=True,
        min_effect=_has_missing_changed,
        critical_effect=_is_critical_missing_change,
        is_severe=True,
        detects_skew=True,
        rolling_feature_kinds=_ALL_KINDS,
        affected_rows="cells",
        cause="missing_values",
    )
)
"""Missing values."""

MISSING_ALONE = register_check(
    CheckSpec(
        name="missing_alone",
        priority=20,
        select_cells=cell_selection.select_missing_cell_with_partner,
        measures_missing=True,
        replaces_values=True,
        count_from_cells=cell_selection.count_missing_beyond_partner,
        min_effect=_has_missing_increased,
        critical_effect=lambda change: change.is_critical_increase,
        fault_class=MISSING.name,
        affected_rows="cells",
        cause="missing_values",
    )
)
"""Missing values in excess of those of the feature that is usually missing in the same rows."""

INFINITE = register_check(
    CheckSpec(
        name="infinite",
        priority=25,
        select_cells=cell_selection.select_numeric_present_cells,
        count_from_cells=cell_selection.count_reference_infinities,
        count_from_profile=cell_selection.count_profiled_infinities,
        replaces_values=True,
        min_effect=lambda change: change.increase > change.expected / 2,
        critical_effect=lambda change: change.increase >= tuning.EXTREME_CRITICAL_PROPORTION,
        is_severe=True,
        affected_rows="values",
        cause="out_of_range",
        message="infinite in {observed} of values, {comparison}",
    )
)
"""Positive or negative infinity. It falls in an outer cell, so a value profile tells it from finite values."""

PLACEHOLDER = register_check(
    CheckSpec(
        name="placeholder",
        priority=30,
        select_cells=cell_selection.select_no_cells,
        is_extreme_value=True,
        replaces_values=True,
        is_severe=True,
        affected_rows="values",
    )
)
"""One repeated value far outside the reference's range."""

FAR = register_check(
    CheckSpec(
        name="far",
        priority=40,
        select_cells=cell_selection.select_no_cells,
        is_extreme_value=True,
        is_severe=True,
        fault_class=RESCALED_FAULT,
        affected_rows="values",
    )
)
"""Other values far outside the reference's range."""

FINER = register_check(
    CheckSpec(
        name="finer",
        priority=50,
        select_cells=cell_selection.select_present_cells_if_rounded,
        count_from_cells=lambda feature, cells: 0,
        count_from_profile=cell_selection.count_extra_decimals,
        min_effect=lambda change: change.nonzero_increase >= tuning.EXTRA_DECIMALS_PROPORTION,
        critical_effect=lambda change: change.nonzero_increase >= tuning.CRITICAL_DECIMALS_PROPORTION,
        fault_class=RESCALED_FAULT,
        affected_rows="values",
        message="numbers with more decimals than the reference's are {observed} of values, {comparison}",
    )
)
"""Numbers with more decimals than the reference's, as after a change of unit. Only a value profile shows them."""

ZERO = register_check(
    CheckSpec(
        name="zero",
        priority=60,
        select_cells=cell_selection.select_zero_cell,
        count_from_cells=cell_selection.count_zeros,
        count_from_profile=cell_selection.count_profiled_zeros,
        replaces_values=True,
        min_effect=lambda change: change.passes_psi_setting & change.is_critical_increase,
        critical_effect=lambda change: change.increase >= 2 * tuning.CRITICAL_INCREASE,
        is_severe=True,
        detects_skew=True,
        affected_rows="values",
    )
)
"""Zeros, the most common default value after an upstream failure."""

STUCK = register_check(
    CheckSpec(
        name="stuck",
        priority=70,
        select_cells=cell_selection.select_present_cells,
        count_from_cells=cell_selection.count_stuck_values,
        count_from_profile=cell_selection.count_profiled_stuck_values,
        min_effect=lambda change: change.increase >= tuning.NEW_POINT_MASS_PROPORTION / 2,
        critical_effect=lambda change: True,
        dispersion_rule=DispersionRule.STUCK_VALUE,
        is_severe=True,
        detects_skew=True,
        affected_rows="values",
    )
)
"""One value that holds nearly all rows, or a large proportion of a continuous feature."""

UNSEEN = register_check(
    CheckSpec(
        name="unseen",
        priority=80,
        select_cells=cell_selection.select_unnamed_cells,
        count_from_cells=cell_selection.count_unseen_values,
        counts_new_values=True,
        replaces_values=True,
        min_effect=lambda change: change.increase >= tuning.MIN_UNSEEN_INCREASE,
        critical_effect=_is_critical_value_increase,
        dispersion_rule=DispersionRule.UNSEEN,
        is_severe=True,
        detects_skew=True,
        rolling_feature_kinds=("categorical",),
        affected_rows="values",
        message="numbers in ranges that are empty in the reference are {observed} of values, {comparison}",
    )
)
"""Values in cells that are empty in the reference."""

NEW_TOPIC = register_check(
    CheckSpec(
        name="new_topic",
        priority=90,
        select_cells=cell_selection.select_new_topic_cell,
        partitions_cells=True,
        replaces_values=True,
        min_effect=lambda change: change.increase >= tuning.MIN_UNSEEN_INCREASE,
        critical_effect=lambda change: change.is_critical_increase,
        rolling_feature_kinds=_ALL_KINDS,
        fault_class=MIX_FAULT,
        affected_rows="cells",
        cause="new_topic",
        message="a topic that is new or rare in the reference holds {observed} of vectors, {comparison}",
    )
)
"""Embeddings that form a cluster far from the reference."""

LONG_TAIL = register_check(
    CheckSpec(
        name="long_tail",
        priority=100,
        select_cells=cell_selection.select_long_tail_cells,
        counts_new_values=True,
        min_effect=_has_long_tail_grown,
        critical_effect=lambda change: True,
        fault_class=UNSEEN.name,
        affected_rows="cells",
    )
)
"""All values of a long-tailed feature except its frequent categories."""

RESPELLED = register_check(
    CheckSpec(
        name="respelled",
        priority=105,
        select_cells=cell_selection.select_hashed_cells,
        count_from_cells=lambda feature, cells: 0,
        count_from_profile=cell_selection.count_respelled_values,
        min_effect=lambda change: change.increase > change.expected,
        critical_effect=lambda change: True,
        fault_class=UNSEEN.name,
        affected_rows="values",
        cause="new_category",
        message="frequent values with other spaces or letter case are at least {observed} of values, {comparison}",
    )
)
"""A long-tailed feature's frequent categories in another spelling. Only a value profile tells that from turnover."""

POINT_MASS = register_check(
    CheckSpec(
        name="point_mass",
        priority=110,
        select_cells=cell_selection.select_point_mass_cells,
        partitions_cells=True,
        min_effect=_has_point_mass_changed,
        critical_effect=_is_critical_point_mass,
        dispersion_rule=DispersionRule.ISOLATED_CELL,
        affected_rows="cells",
    )
)
"""One numeric cell, or one minor categorical cell."""

OUTSIDE = register_check(
    CheckSpec(
        name="outside",
        priority=120,
        select_cells=cell_selection.select_out_of_range_cells,
        partitions_cells=True,
        min_effect=lambda change: change.passes_psi_setting & (change.increase >= tuning.MIN_OUT_OF_RANGE_INCREASE),
        critical_effect=_is_critical_value_increase,
        dispersion_rule=DispersionRule.DISTRIBUTION_STEP,
        measures_shape=True,
        detects_rescaling=True,
        rolling_feature_kinds=_ALL_KINDS,
        fault_class=MIX_FAULT,
        affected_rows="cells",
    )
)
"""Values below, or values above, the reference's range."""

CATEGORY = register_check(
    CheckSpec(
        name="category",
        priority=130,
        select_cells=cell_selection.select_major_category_cells,
        partitions_cells=True,
        min_effect=_has_category_changed,
        critical_effect=lambda change: change.is_major_shift,
        dispersion_rule=DispersionRule.CELL_STEP,
        measures_shape=True,
        overlaps_psi=True,
        rolling_feature_kinds=_ALL_KINDS,
        fault_class=MIX_FAULT,
        affected_rows="cells",
    )
)
"""One category."""

CUMULATIVE = register_check(
    CheckSpec(
        name="cumulative",
        priority=140,
        select_cells=cell_selection.select_cumulative_ranges,
        min_effect=lambda change: change.is_shifted,
        critical_effect=lambda change: change.is_major_shift,
        dispersion_rule=DispersionRule.DISTRIBUTION_STEP,
        measures_shape=True,
        detects_rescaling=True,
        overlaps_psi=True,
        rolling_feature_kinds=_ALL_KINDS,
        fault_class=MIX_FAULT,
    )
)
"""Values below a quantile of the reference."""

COMMON_ZERO = register_check(
    CheckSpec(
        name="common_zero",
        priority=145,
        select_cells=cell_selection.select_common_zero_cell,
        replaces_values=True,
        min_effect=_have_zeros_replaced_values,
        critical_effect=lambda change: True,
        overlaps_psi=True,
        fault_class=ZERO.name,
        affected_rows="cells",
    )
)
"""Zeros in a feature that often has some. Unlike POINT_MASS, it also applies if the other values are volatile."""

RARE = register_check(
    CheckSpec(
        name="rare",
        priority=150,
        select_cells=cell_selection.select_rare_output_cells,
        min_effect=_has_rare_output_changed,
        measures_shape=True,
        rolling_feature_kinds=_ALL_KINDS,
        fault_class=MIX_FAULT,
        affected_rows="cells",
    )
)
"""A rare class or a top tail of the model's output."""

UNCHECKED = register_check(
    CheckSpec(
        name="unchecked",
        priority=160,
        select_cells=cell_selection.select_known_topic_cells,
        partitions_cells=True,
    )
)
"""An embedding's known topics. They are the complement of NEW_TOPIC, so they never fire."""
