"""Decide whether a signal is a warning or critical. Schema and low-sample findings have fixed severities instead."""

from collections.abc import Callable
from dataclasses import dataclass

from drift_spark.core.findings import Severity
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.detection.signals import Signal
from drift_spark.stats import tuning


@dataclass(frozen=True)
class SeverityContext:
    """A signal, and the facts that its severity depends on."""

    history: WindowHistory
    window_index: int
    signal: Signal
    has_critical_effect: bool = False
    """Whether the check found the change both large and significant enough to be critical."""
    previous_severity: Severity = "warning"
    """The severity that the signal's break has reached so far."""
    is_major_drift: bool = False
    """Whether the feature is important, and its PSI over the pooled windows exceeds 0.25."""
    is_onset: bool = False
    """Whether the signal opens its break."""
    is_table_critical: bool = False
    """Whether the same group of proportions has a critical effect in the whole table."""

    @property
    def segment_index(self) -> int:
        return self.history.find_segment_index(self.signal.segment) or 0


def decide_severity(context: SeverityContext) -> Severity:
    """Return the signal's severity.

    A severe fault and major drift are always critical, and a critical break stays critical. Otherwise a signal is
    critical if it has a critical effect and none of `SEVERITY_CAPS` applies.
    """
    if context.signal.is_severe or context.previous_severity == "critical" or context.is_major_drift:
        return "critical"
    if not context.has_critical_effect:
        return "warning"
    for is_capped in SEVERITY_CAPS:
        if is_capped(context):
            return "warning"
    return "critical"


def affects_few_segment_rows(history: WindowHistory, window_index: int, signal: Signal, min_rows: int) -> bool:
    """Return whether a feature's signal lies in a segment and affects fewer than `min_rows` rows.

    A model version is exempt, because its row count is expected to grow.
    """
    if signal.segment.key is None or history.layout.is_version(signal.segment):
        return False
    segment_index = history.find_segment_index(signal.segment)
    affected_rows = abs(signal.increase) * history.row_counts[window_index, segment_index]
    return bool(affected_rows < min_rows)


def _is_capped_by_holiday(context: SeverityContext) -> bool:
    """Cap changes in the row count, or in the shape of a distribution, on a holiday."""
    if not context.history.is_holiday[context.window_index]:
        return False
    if context.signal.feature is None:
        return True
    check = get_check(context.signal.check)
    return check.measures_shape and not check.is_severe


def _is_capped_by_rollout(context: SeverityContext) -> bool:
    """Cap the changes that a new model version is expected to cause: in the version column, and in the outputs."""
    history = context.history
    signal = context.signal
    if signal.feature is None:
        return False
    if signal.feature == history.layout.version_column:
        return True
    if get_check(signal.check).is_severe or not _is_versioned_output(context):
        return False
    is_new_version = history.layout.inherits_reference
    if is_new_version[context.segment_index]:
        return True
    first_index = max(context.window_index - tuning.CONSECUTIVE_WINDOWS, history.first_scored_index)
    row_counts = history.row_counts[first_index : context.window_index + 1]
    new_version_counts = row_counts[:, is_new_version].sum(axis=1)
    table_counts = row_counts[:, 0].clip(min=1)
    new_version_proportions = new_version_counts / table_counts
    return bool(new_version_proportions[-1] - new_version_proportions.min() >= tuning.CRITICAL_INCREASE)


def _is_capped_by_small_segment(context: SeverityContext) -> bool:
    """Cap the loss of a small segment, and a feature's break in few rows of a segment."""
    history = context.history
    signal = context.signal
    if signal.feature is None:
        min_expected_rows = tuning.CRITICAL_SEGMENT_PROPORTION * history.row_counts[context.window_index, 0]
        return bool(context.segment_index != 0 and (signal.expected or 0) < min_expected_rows)
    if context.is_table_critical:
        return False
    return affects_few_segment_rows(history, context.window_index, signal, tuning.MIN_SEGMENT_CRITICAL_ROWS)


def _is_capped_by_small_window(context: SeverityContext) -> bool:
    """Cap a change in a few rows of a window that is far smaller than usual, such as an idle Sunday."""
    history = context.history
    signal = context.signal
    if signal.feature is None:
        return False
    check = get_check(signal.check)
    is_all_missing = check.measures_missing and signal.observed == 1
    if is_all_missing or check.is_extreme_value:
        return False
    affected_rows = abs(signal.increase) * history.row_counts[context.window_index, context.segment_index]
    return bool(affected_rows < tuning.MIN_SEGMENT_CRITICAL_ROWS) and history.is_small_window(context.window_index)


def _is_versioned_output(context: SeverityContext) -> bool:
    """Return whether the signal is in a score or prediction of a model whose versions are segments."""
    if not context.history.layout.inherits_reference.any():
        return False
    index = context.history.proportion_index
    feature_index = index.feature_index_by_name[str(context.signal.feature)]
    return index.features[feature_index].is_model_output


SEVERITY_CAPS: tuple[Callable[[SeverityContext], bool], ...] = (
    _is_capped_by_holiday,
    _is_capped_by_rollout,
    _is_capped_by_small_segment,
    _is_capped_by_small_window,
)
"""The conditions that limit a signal with a critical effect to a warning, in the order of evaluation."""
