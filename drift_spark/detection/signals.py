"""The records that pass between the stages of detection.

A check produces a `Signal`. If the signal opens a break, a `BreakState` follows it from window to window. Diagnosis
combines both with a kind, a severity and a message into a `Finding`, which is what the store holds.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from drift_spark.core.counts import Segment
from drift_spark.core.evidence import Evidence
from drift_spark.core.findings import Finding, Severity
from drift_spark.core.magnitude import Magnitude


class ProfileIndices(NamedTuple):
    """A request for the value profile of one feature in one window. Both indices refer to a `Counts`."""

    window_index: int
    feature_index: int


@dataclass(frozen=True, kw_only=True)
class Signal:
    """What one check measured in one window. `Finding` documents the fields of the same name."""

    window_start: int
    segment: Segment
    feature: str | None
    """None for the row count."""
    check: str | None
    reference: Literal["frozen", "recent"] | None
    observed: float | None
    expected: float | None
    first_cell: int | None = None
    last_cell: int | None = None
    rising: bool | None = None
    level: float | None = None
    tolerance: float | None = None
    is_pooled: bool = False
    """Whether it was measured on several pooled windows that end with this one."""
    magnitude: float | None = None
    magnitude_error: float | None = None
    is_severe: bool = False

    @property
    def increase(self) -> float:
        """`observed` minus `expected`."""
        return (self.observed or 0) - (self.expected or 0)

    def has_same_proportion(self, other: "Signal") -> bool:
        """Return whether both signals measure the same cells of one feature and segment with the same check."""
        is_same_check = (self.segment, self.feature, self.check) == (other.segment, other.feature, other.check)
        return is_same_check and (self.first_cell, self.last_cell) == (other.first_cell, other.last_cell)

    def with_magnitude(self, magnitude: Magnitude) -> "Signal":
        return replace(self, magnitude=magnitude.value, magnitude_error=magnitude.error)

    def to_finding(self, kind: str, severity: Severity, message: str, evidence: Evidence = ()) -> Finding:
        return Finding(
            self.window_start,
            self.segment,
            self.feature,
            kind,
            severity,
            message,
            reference=self.reference,
            observed=self.observed,
            expected=self.expected,
            first_cell=self.first_cell,
            last_cell=self.last_cell,
            check=self.check,
            rising=self.rising,
            level=self.level,
            tolerance=self.tolerance,
            magnitude=self.magnitude,
            magnitude_error=self.magnitude_error,
            is_severe=self.is_severe,
            evidence=evidence,
        )


@dataclass(frozen=True)
class BreakState:
    """An open break as of one window. `Finding` documents the fields of the same name."""

    signal: Signal
    """The latest measurement. Its `level` and `tolerance` are those of the window in which the break began."""
    since: int
    severity: Severity
    cause: str | None = None
    carried: bool = False
    normal_rows: int = 0

    @classmethod
    def from_finding(cls, finding: Finding) -> "BreakState":
        """Restore the state from a stored finding that has `since`."""
        assert finding.since is not None
        signal = Signal(
            window_start=finding.window_start,
            segment=finding.segment,
            feature=finding.feature,
            check=finding.check,
            reference=finding.reference,
            observed=finding.observed,
            expected=finding.expected,
            first_cell=finding.first_cell,
            last_cell=finding.last_cell,
            rising=finding.rising,
            level=finding.level,
            tolerance=finding.tolerance,
            magnitude=finding.magnitude,
            magnitude_error=finding.magnitude_error,
            is_severe=finding.is_severe,
        )
        return cls(signal, finding.since, finding.severity, finding.cause, finding.carried, finding.normal_rows)

    @property
    def identity(self) -> Hashable:
        """A key that is equal in every window of one break."""
        signal = self.signal
        return signal.segment, signal.feature, signal.check, signal.first_cell, signal.last_cell, self.since

    def carry_to_window(self, window_start: int) -> "BreakState":
        """Return the state for a window that can neither confirm nor end the break."""
        return replace(self, signal=replace(self.signal, window_start=window_start), carried=True)

    def confirm_with_signal(self, signal: Signal, severity: Severity) -> "BreakState":
        """Return the state for a window in which `signal` shows that the break continues."""
        return replace(self, signal=signal, severity=severity, carried=False, normal_rows=0)

    def to_finding(self, kind: str, severity: Severity, message: str, evidence: Evidence = ()) -> Finding:
        return replace(
            self.signal.to_finding(kind, severity, message, evidence),
            cause=self.cause,
            since=self.since,
            carried=self.carried,
            normal_rows=self.normal_rows,
        )


@dataclass
class Detections:
    """The output of the checks for one or more windows, before diagnosis."""

    breaks: list[BreakState] = field(default_factory=list)
    """One state for each break and each window in which it is open."""
    signals: list[Signal] = field(default_factory=list)
    """The signals that open no break, such as drift from the frozen reference."""

    def list_active_signals(self) -> list[Signal]:
        """Return the signals that raise an alert, which excludes those of carried breaks."""
        break_signals = [state.signal for state in self.breaks if not state.carried]
        return break_signals + self.signals
