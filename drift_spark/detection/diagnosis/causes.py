"""Name the cause of a signal if it explains the change better than the other explanations do.

A cause must account for what the check measured. Its rivals are an offset, a factor, a selective loss of values, and
usual variation. If no cause wins, the kind is `shift` or `out_of_range`, and the message says only what was observed.
"""

from dataclasses import dataclass, replace

import numpy as np

from drift_spark.detection.diagnosis import explanations
from drift_spark.detection.diagnosis.comparison import Comparison
from drift_spark.detection.diagnosis.explanations import ScaleFactor, compute_distance
from drift_spark.detection.diagnosis.repeated_values import RepeatedValue, find_changed_cell, find_repeated_value
from drift_spark.detection.proportions import catalog
from drift_spark.detection.proportions.monitored_feature import find_single_valued_cells
from drift_spark.stats import distances, rescaling, tuning
from drift_spark.stats.rescaling import QuantileFit

_MIN_DISTINCT_VALUES = 5
"""With fewer distinct values, an increase in one of them is a shift, not a stuck value."""
_MIN_NEW_VALUE_RATIO = 0.1
"""A new category is listed only if it has this fraction of the rows of the most frequent new category."""
_MAX_UNEXPLAINED_FRACTION = 0.5
"""The fraction of the change that a cause may leave unexplained, unless the check itself measured that cause."""
_NEGLIGIBLE_RANK_ERROR = 0.01
"""The distance between two percentiles. An explanation within it cannot be improved on."""
_MIN_RETAINED_FRACTION = 0.75
"""Values are selectively missing only if those outside the lost range keep this fraction of their rows."""


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    """One of `FINDING_KINDS`."""
    value: float | None = None
    """The single number that gained the rows."""
    cell_index: int | None = None
    """The cell that gained the rows."""
    scale_factor: ScaleFactor | None = None
    new_values: tuple[tuple[str, int], ...] = ()
    """Categories that have no cell of their own, with their row counts in the whole table."""
    vanished_cells: tuple[int, ...] = ()
    """The cells of the values that have vanished, largest first."""
    lost_cells: tuple[int, int] | None = None
    """The first and last cell of the numbers whose place the new missing values have taken."""


def diagnose_signal(comparison: Comparison) -> Diagnosis:
    """Return the cause that the check declares, or infer one. A plain shift of pooled windows is `slow_drift`."""
    check = comparison.check
    if check is None:
        psi_terms = comparison.psi_terms
        diagnosis = Diagnosis("missing_values" if 2 * psi_terms[-1] > psi_terms.sum() else "shift")
    elif check.cause is not None:
        diagnosis = Diagnosis(check.cause)
    elif comparison.bin_spec.kind == "categorical":
        diagnosis = _diagnose_categorical(comparison)
    elif not comparison.bin_spec.cuts:
        diagnosis = Diagnosis("shift")
    elif check is catalog.RARE:
        diagnosis = Diagnosis("top_tail")
    else:
        diagnosis = _diagnose_numeric(comparison)
    if diagnosis.kind == "shift" and comparison.signal.is_pooled:
        return replace(diagnosis, kind="slow_drift")
    return diagnosis


def _diagnose_numeric(comparison: Comparison) -> Diagnosis:
    bin_spec = comparison.bin_spec
    fit = rescaling.build_quantile_fit(bin_spec, comparison.expected_counts, comparison.quantiles)
    scale_factor = _find_unit_change(comparison, fit)
    repeated = find_repeated_value(comparison)
    if repeated is not None and _is_replacement(comparison, fit, repeated, scale_factor):
        return _diagnose_replacement(comparison, repeated)
    if scale_factor is not None:
        return Diagnosis("unit_change", scale_factor=scale_factor)

    cell = find_changed_cell(comparison)
    is_localized = comparison.check not in (catalog.CUMULATIVE, catalog.FINER)
    if is_localized and cell in (0, bin_spec.cell_count - 2):
        return Diagnosis("out_of_range", cell_index=cell)
    lost_cells = _find_selectively_missing_cells(comparison)
    if lost_cells is not None:
        return Diagnosis("shift", lost_cells=lost_cells)
    return _diagnose_vanished_number(comparison, fit) or Diagnosis("shift")


def _find_unit_change(comparison: Comparison, fit: QuantileFit | None) -> ScaleFactor | None:
    if fit is None or not fit.has_shape or comparison.signal.is_pooled:
        return None  # A change of unit is abrupt, and pooled drift is gradual.
    factor = explanations.explain_by_factor(comparison, fit)
    if factor is None:
        return None
    is_large = max(factor.value, 1 / factor.value) >= tuning.CRITICAL_SCALE_FACTOR
    return factor if comparison.bin_spec.role == "feature" or is_large else None


def _is_replacement(
    comparison: Comparison, fit: QuantileFit | None, repeated: RepeatedValue, scale_factor: ScaleFactor | None
) -> bool:
    """Return whether replacing random rows by the number explains its gain better than the rivals do."""
    bin_spec = comparison.bin_spec
    is_inner_cell = 0 < repeated.cell < bin_spec.cell_count - 2
    is_declared = comparison.check in (catalog.ZERO, catalog.STUCK)
    if is_inner_cell and not is_declared and not _beats_cell_rivals(comparison, repeated.cell):
        return False
    if fit is None:
        return True
    replaced_proportion = repeated.gain / max(1 - repeated.proportion + repeated.gain, 1e-12)
    rank_error = explanations.compute_replacement_rank_error(fit, repeated.value, replaced_proportion)
    if comparison.check is catalog.CUMULATIVE:
        unexplained_error = float(fit.compute_rank_error(fit.window_quantiles))
        if rank_error > _MAX_UNEXPLAINED_FRACTION * unexplained_error:
            return False
    moved_error = explanations.compute_moved_value_rank_error(comparison, fit, repeated.value, repeated.gain)
    if moved_error <= max(_MAX_UNEXPLAINED_FRACTION * rank_error, _NEGLIGIBLE_RANK_ERROR):
        return False
    if scale_factor is None or not repeated.value:
        return True
    # A factor is a rival only if it can produce the number from one in the reference's range.
    is_scaled_value = bin_spec.cuts[0] <= repeated.value / scale_factor.value <= bin_spec.cuts[-1]
    return not is_scaled_value or rank_error <= scale_factor.rank_error


def _beats_cell_rivals(comparison: Comparison, cell: int) -> bool:
    """Return whether a replacement by `cell` fits better than a selective loss, and than recoding one other value."""
    expected = comparison.expected_proportions
    if expected[cell] and np.count_nonzero(expected) < _MIN_DISTINCT_VALUES:
        return False
    rival_predictions = [explanations.predict_selective_loss(comparison)]
    for vanished_cell in _find_vanished_cells(comparison)[:1]:
        rival_predictions.append(explanations.predict_recoding(comparison, vanished_cell, cell))
    distance = compute_distance(comparison, explanations.predict_replacement(comparison, cell))
    return all(distance < compute_distance(comparison, predicted) for predicted in rival_predictions)


def _diagnose_replacement(comparison: Comparison, repeated: RepeatedValue) -> Diagnosis:
    """Return a placeholder outside the reference's range as `out_of_range`, unless it has made the feature constant."""
    bin_spec = comparison.bin_spec
    is_outside = repeated.cell in (0, bin_spec.cell_count - 2)
    was_constant = bin_spec.cut_values[0] == bin_spec.cut_values[-1]
    is_placeholder = is_outside and (was_constant or repeated.proportion < tuning.STUCK_PROPORTION)
    return Diagnosis("out_of_range" if is_placeholder else "stuck_value", repeated.value, repeated.cell)


def _find_selectively_missing_cells(comparison: Comparison) -> tuple[int, int] | None:
    """Return the range of numbers whose loss is both the change in the present values and the rise in missing ones."""
    expected = distances.compute_proportions(comparison.expected_counts)
    observed = distances.compute_proportions(comparison.observed_counts)
    missing_increase = observed[-1] - expected[-1]
    if not missing_increase >= tuning.MIN_MISSING_CHANGE:
        return None
    first_cell, last_cell = explanations.find_lost_cells(comparison)
    is_lost = np.zeros(len(expected) - 1, dtype=bool)
    is_lost[first_cell : last_cell + 1] = True
    expected_rest = expected[:-1][~is_lost].sum()
    observed_rest = observed[:-1][~is_lost].sum()
    is_rest_unchanged = _MIN_RETAINED_FRACTION * expected_rest <= observed_rest <= expected_rest + missing_increase / 4
    lost_proportion = expected[:-1][is_lost].sum() - observed[:-1][is_lost].sum()
    if is_rest_unchanged and lost_proportion >= (1 - _MAX_UNEXPLAINED_FRACTION) * missing_increase:
        return first_cell, last_cell
    return None


def _diagnose_vanished_number(comparison: Comparison, fit: QuantileFit | None) -> Diagnosis | None:
    """Return the loss of one frequent number, if it accounts for the signal and no offset fits clearly better."""
    vanished_cells = _find_vanished_cells(comparison)
    if not _has_vanished_signal(comparison, vanished_cells[:1]):
        return None
    source_cell = vanished_cells[0]
    target_cell = _find_recoding_target(comparison, source_cell)
    if target_cell is None:
        predicted = explanations.predict_replacement(comparison, source_cell)
    else:
        predicted = explanations.predict_recoding(comparison, source_cell, target_cell)
    if fit is not None:
        offset_advantage = explanations.compute_rank_error(fit, predicted) - fit.compute_offset_rank_error()
        if offset_advantage > explanations.MIN_RANK_ADVANTAGE:
            return None
    if comparison.expected_proportions[list(vanished_cells[1:])].sum() > comparison.expected_proportions[source_cell]:
        return None  # Many numbers have vanished, so the whole distribution has changed.
    return Diagnosis("vanished_category", cell_index=target_cell, vanished_cells=(source_cell,))


def _find_recoding_target(comparison: Comparison, source_cell: int) -> int | None:
    """Return the single value that gained about as many rows as `source_cell` lost, if no other gained half as many."""
    gains = comparison.observed_proportions - comparison.expected_proportions
    loss = -gains[source_cell]
    candidates = np.flatnonzero((gains >= loss / 2) & find_single_valued_cells(comparison.bin_spec))
    return int(candidates[0]) if len(candidates) == 1 and gains[candidates[0]] <= 2 * loss else None


def _has_vanished_signal(comparison: Comparison, vanished_cells: tuple[int, ...]) -> bool:
    """Return whether the loss of `vanished_cells` is the signal, or is at least half as large."""
    signal = comparison.signal
    if not vanished_cells:
        return False
    if signal.first_cell == signal.last_cell and signal.first_cell in vanished_cells:
        return True
    return bool(comparison.expected_proportions[list(vanished_cells)].sum() >= abs(signal.increase) / 2)


def _diagnose_categorical(comparison: Comparison) -> Diagnosis:
    signal = comparison.signal
    check = comparison.check
    vanished_cells = _find_vanished_cells(comparison)
    if comparison.has_new_categories:
        new_values = _list_new_values(comparison)
        if _is_long_tail_constant(comparison, new_values):
            return Diagnosis("stuck_value", new_values=new_values[:1])
        return Diagnosis("new_category", new_values=new_values, vanished_cells=vanished_cells)
    if check is catalog.STUCK:
        return Diagnosis("stuck_value", cell_index=int(comparison.observed_proportions.argmax()))
    cell = signal.first_cell or 0
    if signal.increase > 0 and check is not catalog.RARE and _is_category_replacement(comparison, cell):
        return Diagnosis("stuck_value", cell_index=cell)
    if _has_vanished_signal(comparison, vanished_cells):
        target_cell = _find_recoding_target(comparison, vanished_cells[0])
        return Diagnosis("vanished_category", cell_index=target_cell, vanished_cells=vanished_cells)
    return Diagnosis("rare_class" if check is catalog.RARE else "shift", cell_index=cell)


def _is_long_tail_constant(comparison: Comparison, new_values: tuple[tuple[str, int], ...]) -> bool:
    """Return whether one value fills a long-tailed feature. It may well be in the reference, without its own cell."""
    if not (comparison.bin_spec.long_tail and new_values and comparison.matching_profile):
        return False
    _, row_count = new_values[0]
    return row_count >= tuning.STUCK_PROPORTION * comparison.present_count


def _is_category_replacement(comparison: Comparison, cell: int) -> bool:
    """Return whether the category beats its rivals, and the others keep their proportions relative to each other."""
    if not _beats_cell_rivals(comparison, cell):
        return False
    observed = comparison.observed_proportions
    residual_distance = distances.compute_js_distance(explanations.predict_replacement(comparison, cell), observed)
    total_distance = distances.compute_js_distance(comparison.expected_proportions, observed)
    return bool(residual_distance**2 <= _MAX_UNEXPLAINED_FRACTION * total_distance**2)


def _find_vanished_cells(comparison: Comparison) -> tuple[int, ...]:
    """Return the cells of single values that have vanished although several rows were expected, largest first."""
    expected = comparison.expected_proportions
    has_vanished = comparison.observed_proportions <= expected * tuning.VANISHED_MAX_RATIO
    has_vanished &= expected * comparison.present_count >= tuning.MIN_EXPECTED_ROWS / 2
    has_vanished &= expected >= tuning.VANISHED_MIN_PROPORTION
    has_vanished &= find_single_valued_cells(comparison.bin_spec)
    return tuple(cell for cell in np.argsort(-expected, kind="stable").tolist() if has_vanished[cell])


def _list_new_values(comparison: Comparison) -> tuple[tuple[str, int], ...]:
    """Return the most frequent new values, without those of `previous_profile` unless there are no others."""
    if comparison.profile is None or not comparison.profile.values:
        return ()
    value_counts = list(comparison.profile.values)
    if comparison.previous_profile is not None:
        previous_counts = dict(comparison.previous_profile.values)
        grown_values = [(value, count) for value, count in value_counts if count > 2 * previous_counts.get(value, 0)]
        value_counts = grown_values or value_counts
    _, largest_row_count = value_counts[0]
    min_row_count = largest_row_count * _MIN_NEW_VALUE_RATIO
    return tuple((value, row_count) for value, row_count in value_counts if row_count >= min_row_count)
