"""Measure the figures that support a diagnosis. `messages` puts them into words."""

import math

import numpy as np

from drift_spark.core.bins import BinSpec, IntArray, find_median_cells
from drift_spark.core.evidence import Basis, Evidence, Figure, Selection
from drift_spark.core.formatting import format_estimate, format_interval, format_number
from drift_spark.detection.diagnosis.causes import Diagnosis
from drift_spark.detection.diagnosis.comparison import Comparison
from drift_spark.detection.proportions.monitored_feature import find_cell_index, find_single_valued_cells
from drift_spark.detection.signals import Signal
from drift_spark.stats import rescaling

UNSPECIFIC_KINDS = ("shift", "slow_drift")
"""The kinds that state no cause."""
_MAX_LISTED_VALUES = 3
_MIN_QUOTED_PSI = 0.01
"""A change within one bin leaves PSI near 0, which would contradict the message."""
_MEDIAN_INDEX = len(rescaling.PERCENTILE_LEVELS) // 2
_PERCENTILE_STEP = 0.01


def build_volume_evidence(signal: Signal) -> Evidence:
    return (Figure("row_count", float(signal.observed or 0), signal.expected, "forecast"),)


def build_feature_evidence(comparison: Comparison, diagnosis: Diagnosis, psi: float) -> Evidence:
    """Return the figures of a feature's finding. `psi` compares the two sets of counts, and may be NaN."""
    figures = _measure_change(comparison, diagnosis)
    signal = comparison.signal
    if diagnosis.kind in UNSPECIFIC_KINDS and comparison.check is None:
        figures.append(Figure("psi", signal.observed or 0.0, basis="reference", threshold=signal.expected))
    elif diagnosis.kind in UNSPECIFIC_KINDS and _MIN_QUOTED_PSI <= psi < math.inf:
        figures.append(Figure("psi", psi, basis=_get_count_basis(comparison)))
    starts = comparison.pooled_starts
    return tuple(figure._replace(pooled_starts=starts, excludes_break=comparison.excludes_break) for figure in figures)


def _measure_change(comparison: Comparison, diagnosis: Diagnosis) -> list[Figure]:
    check = comparison.check
    if diagnosis.kind == "missing_values":
        return [_measure_missing_rate(comparison)]
    if check is not None and check.message is not None and diagnosis.kind in (check.cause, *UNSPECIFIC_KINDS):
        median = _measure_moved_median(comparison) if diagnosis.kind in UNSPECIFIC_KINDS else None
        return [_measure_check(comparison), *([median] if median else [])]
    if diagnosis.scale_factor is not None:
        factor, low, high, _ = diagnosis.scale_factor
        figure = Figure("scale_factor", factor, 1.0, _get_count_basis(comparison), n_rows=comparison.present_count)
        return [figure._replace(observed_low=low, observed_high=high)]
    if diagnosis.lost_cells is not None:
        return [_measure_cells(comparison, *diagnosis.lost_cells, of_all_rows=True), _measure_missing_rate(comparison)]
    vanished_values = [_measure_cells(comparison, cell, cell) for cell in diagnosis.vanished_cells]
    match diagnosis.kind:
        case "out_of_range":
            return _measure_out_of_range(comparison, diagnosis)
        case "stuck_value" if diagnosis.new_values:
            value, row_count = diagnosis.new_values[0]
            proportion = min(row_count / comparison.present_count, 1.0)
            figure = Figure("value_proportion", proportion, selection="category", label=value)
            return [figure._replace(n_rows=comparison.present_count)]
        case "stuck_value":
            return _measure_repeated_value(comparison, diagnosis)
        case "new_category":
            return [*_measure_new_values(comparison, diagnosis), *vanished_values]
        case "vanished_category" if diagnosis.cell_index is not None:
            return [*vanished_values, _measure_cells(comparison, diagnosis.cell_index, diagnosis.cell_index)]
        case "vanished_category":
            return vanished_values
        case "top_tail":
            return [_measure_signal_cells(comparison)]
    if diagnosis.cell_index is not None:
        return [_measure_cells(comparison, diagnosis.cell_index, diagnosis.cell_index)]
    return [_measure_shift(comparison)]


def _get_count_basis(comparison: Comparison) -> Basis:
    return "reference" if comparison.signal.reference == "frozen" else "recent"


def _is_cell_sum(comparison: Comparison) -> bool:
    """Return whether the signal's numerator is the sum of the counts of its cells."""
    check = comparison.check
    return check is not None and check.count_from_cells is None and not check.is_extreme_value


def _apply_forecast(comparison: Comparison, figure: Figure) -> Figure:
    """Return `figure` with the signal's forecast as its expected value, if the signal measures the same cells."""
    signal = comparison.signal
    has_same_cells = (figure.first_cell, figure.last_cell) == (signal.first_cell, signal.last_cell)
    if has_same_cells and signal.reference == "recent" and _is_cell_sum(comparison):
        return figure._replace(expected=signal.expected, basis="forecast")
    return figure


def _find_bin_index(bin_spec: BinSpec, cell: int) -> int:
    return int(np.searchsorted(bin_spec.bin_starts, cell, side="right")) - 1


def _compute_proportion(counts: IntArray, cells: slice) -> float | None:
    return float(counts[cells].sum() / counts.sum()) if counts.any() else None


def _select_cells(bin_spec: BinSpec, first_cell: int, last_cell: int) -> tuple[Selection, str | None]:
    """Return the selection and the label of a range of cells."""
    if first_cell == bin_spec.cell_count - 1:
        return "missing", None
    is_single_value = first_cell == last_cell and find_single_valued_cells(bin_spec)[first_cell]
    if bin_spec.kind == "categorical":
        return ("category", bin_spec.categories[first_cell]) if is_single_value else ("other_values", None)
    if is_single_value:
        return "number", format_number(bin_spec.cut_values[first_cell])
    return "range", bin_spec.format_cell_range(first_cell, last_cell)


def _measure_cells(comparison: Comparison, first_cell: int, last_cell: int, of_all_rows: bool = False) -> Figure:
    """Measure the proportion of a range of cells, among the present values or among all rows."""
    bin_spec = comparison.bin_spec
    denominator_cells = slice(None) if of_all_rows else slice(-1)
    observed_counts = comparison.observed_counts[denominator_cells]
    cells = slice(first_cell, last_cell + 1)
    selection, label = _select_cells(bin_spec, first_cell, last_cell)
    figure = Figure(
        "row_proportion" if of_all_rows else "value_proportion",
        observed=_compute_proportion(observed_counts, cells) or 0.0,
        expected=_compute_proportion(comparison.expected_counts[denominator_cells], cells),
        basis=_get_count_basis(comparison),
        selection=selection,
        label=label,
        n_rows=int(observed_counts.sum()),
        first_cell=first_cell,
        last_cell=last_cell,
        first_bin=_find_bin_index(bin_spec, first_cell),
        last_bin=_find_bin_index(bin_spec, last_cell),
    )
    if selection in ("number", "range"):
        cuts = [None, *bin_spec.cuts, None]
        figure = figure._replace(lower=cuts[first_cell], upper=cuts[last_cell + 1])
    if of_all_rows and selection != "missing":
        return figure
    return _apply_forecast(comparison, figure)


def _measure_signal_cells(comparison: Comparison) -> Figure:
    return _measure_cells(comparison, comparison.signal.first_cell or 0, comparison.signal.last_cell or 0)


def _measure_missing_rate(comparison: Comparison) -> Figure:
    missing_cell = comparison.bin_spec.cell_count - 1
    return _measure_cells(comparison, missing_cell, missing_cell, of_all_rows=True)


def _measure_check(comparison: Comparison) -> Figure:
    """Return the proportion that a check with its own message measured."""
    signal = comparison.signal
    if _is_cell_sum(comparison):
        figure = _measure_signal_cells(comparison)
    else:
        basis: Basis = "reference" if signal.reference == "frozen" else "forecast"
        figure = Figure("value_proportion", signal.observed or 0.0, signal.expected, basis)
    return figure._replace(selection="check", label=signal.check, n_rows=comparison.present_count)


def _measure_number(comparison: Comparison, value: float) -> Figure | None:
    """Measure the proportion of one number. Return None if only the whole table's profile shows it."""
    bin_spec = comparison.bin_spec
    cell = find_cell_index(bin_spec, value)
    cell_figure = _measure_cells(comparison, cell, cell)
    if cell_figure.selection == "number":
        return cell_figure
    profile = comparison.matching_profile
    if profile is None:
        return None
    figure = cell_figure._replace(selection="number", first_cell=None, last_cell=None)
    if cell_figure.expected != 0:
        figure = figure._replace(expected=None, basis=None)  # The cell also holds other numbers.
    row_count = dict(profile.point_masses).get(value)
    if row_count is not None:
        proportion = min(row_count / comparison.present_count, cell_figure.observed)
        return figure._replace(observed=proportion, label=format_number(value), lower=value, upper=value)

    # The number shares its bucket with others, so it shows only as a run of equal percentiles.
    repeat_count = profile.quantiles.count(value)
    finite_fraction = (profile.finite_count or comparison.present_count) / comparison.present_count
    low = (repeat_count - 1) * _PERCENTILE_STEP * finite_fraction
    high = (repeat_count + 1) * _PERCENTILE_STEP * finite_fraction
    error = abs(value) * rescaling.QUANTILE_ERROR
    return figure._replace(
        observed=(low + high) / 2,
        observed_low=low,
        observed_high=high,
        label=format_estimate(value, error),
        lower=value - error,
        upper=value + error,
    )


def _measure_repeated_value(comparison: Comparison, diagnosis: Diagnosis) -> list[Figure]:
    """Measure the diagnosed number. If that is not possible, measure its cell and its rows in the whole table."""
    cell = diagnosis.cell_index or 0
    cell_figure = _measure_cells(comparison, cell, cell)
    if diagnosis.value is None:
        return [cell_figure]
    number_figure = _measure_number(comparison, diagnosis.value)
    if number_figure is not None:
        return [number_figure]
    assert comparison.profile is not None
    value = diagnosis.value
    row_count = float(dict(comparison.profile.point_masses)[value])
    table_figure = Figure("row_count", row_count, selection="number", label=format_number(value), is_whole_table=True)
    return [cell_figure, table_figure._replace(lower=value, upper=value)]


def _measure_out_of_range(comparison: Comparison, diagnosis: Diagnosis) -> list[Figure]:
    figures = _measure_repeated_value(comparison, diagnosis)
    if figures[0].selection == "number":
        return figures
    figures[0] = figures[0]._replace(selection="out_of_range")
    median = _measure_median(comparison)
    if diagnosis.value is None and median and (median.expected is None or _has_median_moved(comparison, median)):
        figures.append(median)
    return figures


def _measure_new_values(comparison: Comparison, diagnosis: Diagnosis) -> list[Figure]:
    figures = [_measure_signal_cells(comparison)._replace(selection="new_values", label=None)]
    is_in_segment = comparison.signal.segment.key is not None
    for value, row_count in diagnosis.new_values[:_MAX_LISTED_VALUES]:
        figure = Figure("row_count", float(row_count), selection="category", label=value, is_whole_table=is_in_segment)
        figures.append(figure)
    return figures


def _measure_shift(comparison: Comparison) -> Figure:
    """Return the median if it shows the change, or else the signal's cells, or else the largest term of PSI."""
    bin_spec = comparison.bin_spec
    median = _measure_moved_median(comparison)
    if median is not None:
        return median
    if _is_cell_sum(comparison):
        return _measure_signal_cells(comparison)
    bin_index = int(comparison.psi_terms.argmax())
    bin_starts = [*bin_spec.bin_starts.tolist(), bin_spec.cell_count]
    return _measure_cells(comparison, bin_starts[bin_index], bin_starts[bin_index + 1] - 1, of_all_rows=True)


def _measure_median(comparison: Comparison) -> Figure | None:
    """Bound the observed and the expected median. Return None if the former is unbounded or either has no values."""
    bin_spec = comparison.bin_spec
    if not (comparison.present_count and comparison.expected_counts[:-1].any()):
        return None
    expected_low, expected_high = bin_spec.bound_median(comparison.expected_counts)
    observed_low, observed_high = bin_spec.bound_median(comparison.observed_counts)
    profile = comparison.matching_profile
    if profile is not None and profile.quantiles and profile.finite_count == comparison.present_count:
        median = profile.quantiles[_MEDIAN_INDEX]
        error = abs(median) * rescaling.QUANTILE_ERROR
        observed_bounds = np.clip([median - error, median + error], observed_low, observed_high)
        observed_low, observed_high = observed_bounds.tolist()
    if not math.isfinite(observed_high - observed_low):
        return None
    first_cell, last_cell = find_median_cells(comparison.observed_counts)
    figure = Figure(
        "median",
        observed=observed_low / 2 + observed_high / 2,
        n_rows=comparison.present_count,
        observed_low=observed_low,
        observed_high=observed_high,
        first_bin=_find_bin_index(bin_spec, first_cell),
        last_bin=_find_bin_index(bin_spec, last_cell),
    )
    if not math.isfinite(expected_high - expected_low):
        return figure
    return figure._replace(
        expected=expected_low / 2 + expected_high / 2,
        basis=_get_count_basis(comparison),
        expected_low=expected_low,
        expected_high=expected_high,
    )


def _measure_moved_median(comparison: Comparison) -> Figure | None:
    """Return the medians of a numeric feature, if they show the change."""
    median = _measure_median(comparison) if comparison.bin_spec.kind == "numeric" else None
    return median if median is not None and _has_median_moved(comparison, median) else None


def _has_median_moved(comparison: Comparison, median: Figure) -> bool:
    """Return whether the medians' bounds are disjoint, and the CDF moved at least half as far there as anywhere."""
    if median.expected is None:
        return False
    bounds = np.array([[median.observed_low, median.observed_high], [median.expected_low, median.expected_high]])
    has_equal_texts = format_interval(*bounds[0]) == format_interval(*bounds[1])
    if bounds[:, 0].max() <= bounds[:, 1].min() or has_equal_texts:
        return False
    expected_cdf = np.cumsum(comparison.expected_proportions)
    cdf_distances = np.abs(np.cumsum(comparison.observed_proportions) - expected_cdf)
    median_cell = int(np.searchsorted(expected_cdf, 0.5))
    median_distance = cdf_distances[max(median_cell - 1, 0) : median_cell + 1].max()
    return bool(median_distance >= cdf_distances.max() / 2)
