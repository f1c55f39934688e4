"""The results of detection: findings, and the statuses and thresholds of a batch of windows."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from drift_spark.core.bins import FloatArray
from drift_spark.core.counts import Segment
from drift_spark.core.evidence import Evidence
from drift_spark.core.magnitude import has_grown_markedly
from drift_spark.core.segments import SegmentLayout

Severity = Literal["warning", "critical"]
RESULT_STATUSES = ("ok", "drift", "low_sample", "no_data", "no_baseline", "missing_column", "type_changed")
FINDING_KINDS = (
    "missing_column",
    "type_changed",
    "column_added",
    "new_segment",
    "stale",
    "not_restated",
    "gap",
    "volume",
    "missing_values",
    "unit_change",
    "out_of_range",
    "new_category",
    "stuck_value",
    "vanished_category",
    "new_topic",
    "rare_class",
    "top_tail",
    "shift",
    "slow_drift",
    "low_sample",
    "performance",
    "estimated_performance",
    "labels_stopped",
    "joint_drift",
)


@dataclass(frozen=True)
class Finding:
    """An alert, before it has an id and an incident. There is at most one per window, segment, feature and kind.

    It is stored as a struct with these field names. For a break, it combines the `Signal` and the `BreakState` of
    `detection.signals` with a diagnosis.
    """

    window_start: int
    segment: Segment
    feature: str | None
    kind: str
    severity: Severity
    message: str
    reference: Literal["frozen", "recent"] | None = None
    """What the window was compared with. None for checks without a comparison."""
    observed: float | None = None
    """The value that the check measured: a proportion, a PSI, a factor or a row count."""
    expected: float | None = None
    first_cell: int | None = None
    last_cell: int | None = None
    """The range of the feature's cells that gained or lost rows. Both ends are included."""
    slice: str | None = None
    """A SQL condition on the source that selects the affected rows."""
    cause: str | None = None
    """A key that is equal for the findings of one window that share a cause."""
    check: str | None = None
    """The name of the check that fired. It and the following fields let the next window track a break."""
    since: int | None = None
    """The start of the window in which the break began. None if the finding is not a tracked break."""
    rising: bool | None = None
    level: float | None = None
    """The forecast at the break's onset, without seasonality, on the check's scale."""
    tolerance: float | None = None
    """The largest normal forecast error at the break's onset, on the same scale."""
    carried: bool = False
    """Whether the window was inconclusive. The break then stays open, and no alert is written."""
    normal_rows: int = 0
    """The number of normal rows since the break's last alert, while they are too few to end it."""
    magnitude: float | None = None
    """The distance from normal, at least 0, on a scale on which a doubling is marked growth.

    It is comparable between the findings of one incident that have the same segment and subject. None if the kind has
    no degrees, as for a missing column.
    """
    magnitude_error: float | None = None
    """The standard error of `magnitude` in this window. None counts as 0."""
    is_severe: bool = False
    """Whether this window shows a severe fault, which is always critical.

    A column is mostly null, constant or off by orders of magnitude, most rows are lost, or the model has fallen halfway
    to chance.
    """
    evidence: Evidence = ()
    """The figures that the message quotes. `observed` and `expected` are the check's, and may be of other cells."""

    def __post_init__(self) -> None:
        assert self.kind in FINDING_KINDS, f"Kind {self.kind!r} is not in FINDING_KINDS, so it could not be muted"

    @property
    def identity(self) -> Hashable:
        """A key that is equal in every window of one break."""
        return self.segment, self.feature, self.check, self.first_cell, self.last_cell, self.since


@dataclass(frozen=True)
class Acceptance:
    """A user's declaration that one incident's breaks in a feature, or in the row count, were normal in [start, until).

    `feature` is None for the row count. The remaining fields confine it to that incident, as it was when accepted.
    """

    segment: Segment
    feature: str | None
    start: int
    until: int
    measures_missing: bool | None = None
    """Whether it covers the feature's missing values (True) or its present values (False). None covers both."""
    other_onsets: frozenset[int] = frozenset()
    """The onsets of other incidents' breaks in the same values. Those breaks stay open."""
    magnitude: float | None = None
    """The largest accepted `Finding.magnitude`. None if it is unknown."""
    is_severe: bool = False
    """Whether an accepted finding was severe."""

    def covers_break(
        self, segment: Segment, feature: str | None, since: int, measures_missing: bool | None = None
    ) -> bool:
        """Return whether the acceptance applies to a break in this segment and feature that began at `since`."""
        if segment != self.segment or feature != self.feature:
            return False
        if None not in (measures_missing, self.measures_missing) and measures_missing != self.measures_missing:
            return False
        return self.start <= since < self.until and since not in self.other_onsets

    def covers_magnitude(self, magnitude: float | None, error: float | None, is_severe: bool) -> bool:
        """Return whether a break has neither turned severe nor grown markedly, as it may have by a restatement."""
        if self.magnitude is None:
            return True
        if is_severe and not self.is_severe:
            return False
        return not has_grown_markedly(magnitude, error, self.magnitude)


@dataclass(frozen=True)
class DetectionResult:
    """The results for consecutive windows."""

    layout: SegmentLayout
    """The segment axis of `status` and `threshold`. The other arrays have only the baseline's segments."""
    status: NDArray[np.int8]
    """[window, segment, feature]: indices into RESULT_STATUSES."""
    threshold: FloatArray
    """[window, segment, feature]: the PSI above which one window alerts. NaN where PSI was not evaluated."""
    is_calibrated: NDArray[np.bool_]
    """[segment, feature]: whether the threshold was fitted on calibration windows."""
    findings: list[Finding]
    is_evaluated: NDArray[np.bool_]
    """[window, segment]: whether there were enough rows to evaluate drift, alone or pooled with earlier windows."""
    psi_recent: FloatArray
    """[window, segment, feature]: PSI against the recent normal windows. NaN without rows."""
    recent_proportions: list[FloatArray]
    """For each feature, [window, segment, bin]: the proportions in the recent normal windows."""

    def select_windows(self, window_indices: list[int]) -> "DetectionResult":
        """Restrict the arrays to these windows. `findings` is not filtered."""
        return replace(
            self,
            status=self.status[window_indices],
            threshold=self.threshold[window_indices],
            is_evaluated=self.is_evaluated[window_indices],
            psi_recent=self.psi_recent[window_indices],
            recent_proportions=[proportions[window_indices] for proportions in self.recent_proportions],
        )
