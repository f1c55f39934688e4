"""Identify a finding's affected rows in a sample, and find the slice that contains them."""

from collections.abc import Sequence

import numpy as np

from drift_spark.core.bins import BinSpec, BoolArray, FloatArray, IntArray
from drift_spark.core.findings import Finding
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.stats.slices.sample import SliceSample, match_conjunctions
from drift_spark.stats.slices.selection import Slice, find_slice
from drift_spark.stats.slices.shifts import find_increased_cell_range, fit_slice_to_shift

SLICE_SAMPLE_ROWS = 10_000
"""The approximate number of rows sampled from a window. A slice of 0.2% of the rows is still detectable."""
_MIN_CONTROL_ROWS = 4000
_MAX_CONTROL_WINDOWS = 7
_MAX_DECIMALS = 3
_ROUNDING_TOLERANCE = 1e-7
_MIN_INCREASE = 1e-9


def is_break_onset(finding: Finding) -> bool:
    """Return whether a break against the recent windows begins with this finding."""
    return finding.reference == "recent" and finding.since == finding.window_start and not finding.carried


def count_control_windows(row_counts: Sequence[int]) -> int:
    """Return how many of the preceding windows to sample as the control. `row_counts` is theirs, oldest first."""
    newest_first = row_counts[::-1][:_MAX_CONTROL_WINDOWS]
    has_enough_rows = np.cumsum(newest_first) >= _MIN_CONTROL_ROWS
    if has_enough_rows.any():
        return int(has_enough_rows.argmax()) + 1
    return len(newest_first)


def get_affected_cells(finding: Finding) -> range | None:
    """Return the cells that contain a break's affected rows, or None if the finding does not identify them."""
    if finding.first_cell is None or finding.check is None or finding.since is None:
        return None
    check = get_check(finding.check)
    has_gained_rows = check.affected_rows == "cells" and finding.rising
    if not (has_gained_rows or check.is_extreme_value):
        return None
    last_cell = max(finding.first_cell, finding.last_cell or 0)
    return range(finding.first_cell, last_cell + 1)


def locate_affected_slice(
    finding: Finding, bin_spec: BinSpec, sample: SliceSample, cells: IntArray, values: FloatArray
) -> Slice | None:
    """Find the slice of the finding's affected rows, or return None if the sample cannot identify one.

    `cells` and `values` give the feature's cell and value in each row of `sample`. A category's value is its hash.
    """
    if not len(sample.codes) or not sample.is_flagged.any():
        return None
    affected_slice = _search_slice(finding, bin_spec, sample, cells, values)
    if affected_slice is None or affected_slice.conjunctions:
        return affected_slice
    # The search may have used other rows than the message counts. Those must be spread evenly too.
    is_counted = _match_counted_rows(finding, cells, values)
    if is_counted is None or find_slice(sample, is_counted, finding.evidence[0].expected) == affected_slice:
        return affected_slice
    return None


def _search_slice(
    finding: Finding, bin_spec: BinSpec, sample: SliceSample, cells: IntArray, values: FloatArray
) -> Slice | None:
    """Identify the affected rows in the way that suits the finding's check, and search for their slice."""
    has_control_rows = not sample.is_flagged.all()
    check = get_check(finding.check)
    if check.affected_rows == "values" and has_control_rows:
        is_anomalous = _select_anomalous_rows(finding, bin_spec, sample, cells, values)
        return find_slice(sample, is_anomalous, finding.expected if check.is_extreme_value else None)
    is_numeric = bin_spec.kind == "numeric"
    affected_cells = get_affected_cells(finding)
    if affected_cells:
        is_affected = (cells >= affected_cells.start) & (cells < affected_cells.stop)
        affected_slice = find_slice(sample, is_affected, min(finding.expected or 0, 1))
        if check.replaces_values:
            return affected_slice
    elif has_control_rows:
        has_cell_increased = find_increased_cell_range(sample, cells, bin_spec.cell_count, is_numeric)
        affected_slice = find_slice(sample, has_cell_increased[cells])
    else:
        return None
    if affected_slice is None:
        return None
    return fit_slice_to_shift(sample, affected_slice, cells, bin_spec.cell_count, is_numeric)


def measure_affected_rates(
    finding: Finding, sample: SliceSample, affected_slice: Slice, cells: IntArray, values: FloatArray
) -> tuple[float, float] | None:
    """Return the proportion of the message's rows among the flagged window's rows inside the slice, and outside it.

    The message's rows are those that its first figure counts. Return None if they are not identifiable, did not
    increase, or are no more frequent inside.
    """
    is_affected = _match_counted_rows(finding, cells, values)
    if is_affected is None or not affected_slice.conjunctions:
        return None
    is_inside = match_conjunctions(sample.codes, affected_slice.conjunctions)
    inside_rate = _compute_proportion(sample, is_affected, sample.is_flagged & is_inside)
    outside_rate = _compute_proportion(sample, is_affected, sample.is_flagged & ~is_inside)
    return (inside_rate, outside_rate) if inside_rate > outside_rate else None


def _match_counted_rows(finding: Finding, cells: IntArray, values: FloatArray) -> BoolArray | None:
    """Return the mask of the rows that the finding's first figure counts, if they are known and have increased."""
    if not finding.evidence:
        return None
    figure = finding.evidence[0]
    if figure.selection is None or figure.observed <= (figure.expected or 0):
        return None
    if figure.first_cell is not None and figure.last_cell is not None:
        return (cells >= figure.first_cell) & (cells <= figure.last_cell)
    if figure.lower is not None and figure.upper is not None:
        return (values >= figure.lower) & (values <= figure.upper)
    return None


def _select_anomalous_rows(
    finding: Finding, bin_spec: BinSpec, sample: SliceSample, cells: IntArray, values: FloatArray
) -> BoolArray:
    """Return the candidate row mask whose increase is closest, by ratio, to the increase that the check measured."""
    is_in_new_cell = ~np.isin(cells, cells[~sample.is_flagged]) & ~np.isnan(values)
    candidate_masks = [is_in_new_cell, _find_most_increased_value(sample, values)]
    if bin_spec.kind == "numeric":
        candidate_masks += _list_numeric_anomaly_masks(sample, values)
    extreme_cells = get_affected_cells(finding)
    if extreme_cells and get_check(finding.check).is_extreme_value:
        # A mask without the most extreme value describes another change, whose size is similar by coincidence.
        is_extreme = _find_most_extreme_value(values, sample.is_flagged & np.isin(cells, extreme_cells))
        candidate_masks = [mask for mask in candidate_masks if (mask & is_extreme).any()] + [is_extreme]
        # Extreme values in the control are an earlier fault, so they do not reduce the increase.
        increases = [_compute_proportion(sample, mask, sample.is_flagged) for mask in candidate_masks]
    else:
        increases = [_compute_increase(sample, mask) for mask in candidate_masks]
    measured_increase = max((finding.observed or 0) - (finding.expected or 0), _MIN_INCREASE)
    ratios: FloatArray = np.maximum(increases, _MIN_INCREASE) / measured_increase
    log_errors = np.abs(np.log(ratios))
    return candidate_masks[int(log_errors.argmin())]


def _find_most_increased_value(sample: SliceSample, values: FloatArray) -> BoolArray:
    """Return the mask of the rows with the one value that increased most, relative to its standard error."""
    distinct_values, value_indices = np.unique(values, return_inverse=True)
    is_control = ~sample.is_flagged
    flagged_counts = np.bincount(value_indices[~is_control], sample.weights[~is_control], len(distinct_values))
    control_counts = np.bincount(value_indices[is_control], sample.weights[is_control], len(distinct_values))
    smoothed_control_proportions = (control_counts + 0.5) / control_counts.sum()
    scores = flagged_counts / flagged_counts.sum() / np.sqrt(smoothed_control_proportions)
    scores[np.isnan(distinct_values)] = 0
    return np.asarray(value_indices == scores.argmax())


def _find_most_extreme_value(values: FloatArray, is_eligible: BoolArray) -> BoolArray:
    """Return the mask of the eligible rows whose finite value is furthest from the median of all rows."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return is_finite
    is_eligible = is_eligible & is_finite
    distances = np.where(is_eligible, np.abs(values - np.median(values[is_finite])), 0)
    return np.asarray(is_eligible & (distances == distances.max()))


def _list_numeric_anomaly_masks(sample: SliceSample, values: FloatArray) -> list[BoolArray]:
    """Return row masks of the values that are far from the control's range, outside it, or have more decimals."""
    control_values = values[~sample.is_flagged & np.isfinite(values)]
    if not len(control_values):
        return []
    lower, upper = np.quantile(control_values, [0.001, 0.999])
    spread = upper - lower
    is_far = (values < lower - spread) | (values > upper + spread)
    is_outside = (values < lower) | (values > upper)
    masks = [is_far, is_outside]
    for decimals in range(_MAX_DECIMALS + 1):
        if _is_rounded(control_values, decimals).all():
            masks.append(np.isfinite(values) & ~_is_rounded(values, decimals))
            break
    return masks


def _is_rounded(values: FloatArray, decimals: int) -> BoolArray:
    return np.isclose(values, values.round(decimals), rtol=_ROUNDING_TOLERANCE, atol=0)


def _compute_increase(sample: SliceSample, mask: BoolArray) -> float:
    """Return the weighted proportion of `mask` in the flagged window minus that in the control windows."""
    return _compute_proportion(sample, mask, sample.is_flagged) - _compute_proportion(sample, mask, ~sample.is_flagged)


def _compute_proportion(sample: SliceSample, mask: BoolArray, is_selected: BoolArray) -> float:
    """Return the weighted proportion of `mask` among the selected rows."""
    return float(np.average(mask[is_selected], weights=sample.weights[is_selected]))
