"""The declaration of a proportion check. The checks themselves are in `catalog`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from drift_spark.core.bins import BoolArray, FeatureKind, IntArray
from drift_spark.core.counts import ValueProfile
from drift_spark.detection.proportions.effect_size import ProportionChange
from drift_spark.detection.proportions.monitored_feature import MonitoredFeature
from drift_spark.detection.proportions.scale import CountArray

CellRange = tuple[int, int]
"""A first and a last cell, both included."""


class CellCounts(NamedTuple):
    """One feature's counts in several windows."""

    counts: IntArray
    """[window, segment, cell]"""
    partner_counts: IntArray | None
    """The counts of the feature at `MonitoredFeature.missing_partner_index`, if there is one."""
    is_calibration: bool
    is_in_reference: bool
    """Whether the reference counts include these windows."""


CellSelector = Callable[[MonitoredFeature], Iterable[CellRange]]
EffectRule = Callable[[ProportionChange], BoolArray | bool]
CellCounter = Callable[[MonitoredFeature, CellCounts], IntArray | int]
ProfileCounter = Callable[[MonitoredFeature, ValueProfile, CountArray], int | None]


class DispersionRule(Enum):
    """The test that `checks.dispersion_filter` applies to a significant change."""

    NONE = auto()
    """No test. The feature has one such proportion, and its own forecast errors already reflect clustered rows."""
    UNSEEN = auto()
    """Significant after the design effect, or zero in all comparison windows."""
    DISTRIBUTION_STEP = auto()
    """Significant after the design effect, and larger than the usual step of the distribution between windows."""
    CELL_STEP = auto()
    """Significant after the design effect, and larger than the usual step of one cell between windows."""
    ISOLATED_CELL = auto()
    """As CELL_STEP. A numeric feature must also be stationary, and the adjacent cells unchanged."""
    STUCK_VALUE = auto()
    """The value's cell was small in the comparison windows."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckSpec:
    """Everything that is specific to one check. Forecasts, break tracking and incidents are common to all checks."""

    name: str
    """The value of `Finding.check`. It is stored, so it must not change."""
    priority: int
    """Of several checks that fire with equal severity, the lowest is reported. Lower identifies the cause better."""

    # What is counted.

    select_cells: CellSelector
    """Returns the cells of each proportion that the check monitors in a feature. Nothing if it does not apply."""
    partitions_cells: bool = False
    """Whether the check is the primary check of single cells. Every cell has exactly one primary check."""
    measures_missing: bool = False
    """Whether the denominator is all rows. Otherwise it is the present values."""
    count_from_cells: CellCounter | None = None
    """Returns the numerators, [window, segment], of a check with one proportion. Default: the sum of its cells."""
    count_from_profile: ProfileCounter | None = None
    """Returns the whole table's numerator from a value profile and the present cells' counts, or None to keep it."""
    is_extreme_value: bool = False
    """Whether `checks.extreme_values` measures it from value profiles. It then has no proportion in the index."""
    counts_new_values: bool = False
    """Whether it pools values that the reference lacks. A critical step during its break is then a second break."""
    replaces_values: bool = False
    """Whether the fault leaves the other rows unchanged, so that they can be tested for drift during its break."""

    # When it fires, and with which severity.

    min_effect: EffectRule | None = None
    """Whether a change is large enough to alert. It must also be statistically significant. None: never."""
    critical_effect: EffectRule | None = None
    """Whether a change that has the minimum effect is large enough to be critical. None: never."""
    dispersion_rule: DispersionRule = DispersionRule.NONE
    is_severe: bool = False
    """Whether a critical effect is always a fault, even without history, on a holiday or during a rollout."""
    measures_shape: bool = False
    """Whether a real change in the population moves it. Holidays cap its severity, and small windows need a margin."""
    detects_rescaling: bool = False
    """Whether a change of unit moves it. Without history, a critical effect with a large scale factor is a break."""
    overlaps_psi: bool = False
    """Whether PSI measures the same change. The PSI threshold then takes precedence against the frozen reference."""
    detects_skew: bool = False
    """Whether a critical effect between the reference and the calibration period excludes that period."""
    rolling_feature_kinds: tuple[FeatureKind, ...] = ()
    """The kinds of feature for which `checks.rolling_drift` also tests it on pooled windows."""

    # How it is diagnosed.

    fault_class: str | None = None
    """Breaks of one class that begin in the same window share a cause. Default: `name`."""
    affected_rows: Literal["cells", "values"] | None = None
    """What identifies the affected rows: the finding's cells, or a kind of value that earlier windows lack."""
    cause: str | None = None
    """The finding's kind, from `FINDING_KINDS`. Default: `diagnosis.causes` infers it from the counts."""
    message: str | None = None
    """A template with the fields `observed` and `comparison`, used unless a more specific cause is inferred."""
