"""The cells that each check monitors, and the numerators that are not a plain sum of cells."""

from collections.abc import Iterator

import numpy as np

from drift_spark.core.bins import IntArray
from drift_spark.core.columns.descriptors import NEW_TOPIC, TOPICS
from drift_spark.core.counts import ROUNDED_DECIMALS, ValueProfile
from drift_spark.detection.proportions.check_spec import CellCounts, CellRange
from drift_spark.detection.proportions.monitored_feature import (
    MonitoredFeature,
    count_frequent_categories,
    find_cell_index,
    find_mode,
    is_continuous,
)
from drift_spark.detection.proportions.scale import CountArray
from drift_spark.stats import tuning

_QUANTILE_LEVELS = np.array([0.02, *np.arange(1, 10) / 10, 0.98])
_ROUNDING_TOLERANCE = 1e-9
_COUNT_PRECISION = float(np.finfo(np.float32).eps)
_NEW_TOPIC_CELL = TOPICS.index(NEW_TOPIC)


def select_no_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    yield from ()


def select_missing_cell(feature: MonitoredFeature) -> Iterator[CellRange]:
    yield feature.missing_cell, feature.missing_cell


def select_missing_cell_with_partner(feature: MonitoredFeature) -> Iterator[CellRange]:
    if feature.missing_partner_index is not None:
        yield from select_missing_cell(feature)


def count_missing_beyond_partner(feature: MonitoredFeature, cells: CellCounts) -> IntArray:
    """Count the missing values in excess of the partner's. The count is 0 where the partner has no counts."""
    assert cells.partner_counts is not None
    excess: IntArray = np.maximum(cells.counts[..., -1] - cells.partner_counts[..., -1], 0)
    return np.asarray(excess * cells.partner_counts.any(axis=-1))


def select_present_cells_if_rounded(feature: MonitoredFeature) -> Iterator[CellRange]:
    if feature.supports_value_checks and feature.is_numeric and feature.decimal_count < ROUNDED_DECIMALS:
        yield 0, feature.last_present_cell


def count_extra_decimals(feature: MonitoredFeature, profile: ValueProfile, present_counts: CountArray) -> int | None:
    """Count the values with more decimals than the reference's.

    Return 0 if they are under `EXTRA_DECIMALS_PROPORTION` of the non-zero values. No change of unit moves a zero.
    """
    if not profile.rounded:
        return None
    present_count = float(present_counts.sum())
    zero_count = float(present_counts[feature.zero_cell]) if feature.has_zero_cell else 0.0
    unrounded_count = round((1 - profile.rounded[feature.decimal_count]) * present_count)
    if unrounded_count < tuning.EXTRA_DECIMALS_PROPORTION * (present_count - zero_count):
        return 0
    return unrounded_count


def select_numeric_present_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    if feature.is_numeric:
        yield from select_present_cells(feature)


def count_reference_infinities(feature: MonitoredFeature, cells: CellCounts) -> IntArray:
    """Count the whole table's rows in the outer cells that the reference occupies, which only infinities can do."""
    outer_cells = np.array([0, feature.last_present_cell])
    occupied_cells = outer_cells[feature.reference_counts[outer_cells] > 0]
    row_counts = np.zeros(cells.counts.shape[:2], dtype=np.int64)
    row_counts[:, 0] = cells.counts[:, 0, occupied_cells].sum(axis=-1)
    return row_counts


def count_profiled_infinities(
    feature: MonitoredFeature, profile: ValueProfile, present_counts: CountArray
) -> int | None:
    """Count the present values that are not finite. Return None if the profile has fewer rows than the inner cells."""
    if profile.finite_count is None:
        return None
    # Counts are 32-bit floats, so a difference within their precision is not evidence.
    precision = _COUNT_PRECISION * present_counts.sum(dtype=float)
    infinite_count = present_counts.sum(dtype=float) - profile.finite_count
    if infinite_count > present_counts[[0, -1]].sum(dtype=float) + precision:
        return None
    return round(infinite_count) if infinite_count > precision else 0


def select_zero_cell(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select the cell that contains 0, unless 0 is a common or discrete value of the reference."""
    if not (feature.supports_value_checks and feature.is_numeric):
        return
    cell = feature.zero_cell
    is_rare = feature.reference_proportions[cell] < tuning.COARSE_CELL_PROPORTION and is_continuous(feature.bin_spec)
    if is_rare or not feature.single_valued_mask[cell]:
        yield cell, cell


def select_common_zero_cell(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select the cell of a continuous feature's zeros, if they are too common for `select_zero_cell`."""
    if feature.has_zero_cell and is_continuous(feature.bin_spec) and not any(select_zero_cell(feature)):
        yield feature.zero_cell, feature.zero_cell


def count_zeros(feature: MonitoredFeature, cells: CellCounts) -> IntArray | int:
    """Count the zeros if they have their own cell. Otherwise only a value profile can count them."""
    if feature.has_zero_cell:
        return cells.counts[..., feature.zero_cell]
    return 0


def count_profiled_zeros(feature: MonitoredFeature, profile: ValueProfile, present_counts: CountArray) -> int | None:
    if feature.has_zero_cell:
        return None
    return dict(profile.point_masses).get(0, 0)


def select_present_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    if feature.supports_value_checks:
        yield 0, feature.last_present_cell


def count_stuck_values(feature: MonitoredFeature, cells: CellCounts) -> IntArray:
    """Count the rows of a single value that holds `STUCK_PROPORTION` of the present values, or return 0.

    A value that dominates the reference, such as zero rainfall, is not stuck when it holds all rows.
    """
    present_counts = cells.counts[..., :-1]
    # Counts cannot show whether a range holds one value. In calibration windows, treat every cell as single-valued.
    is_eligible = (feature.single_valued_mask | cells.is_calibration) & ~feature.dominant_mask
    largest_count: IntArray = (present_counts * is_eligible).max(axis=-1)
    is_stuck = largest_count >= tuning.STUCK_PROPORTION * present_counts.sum(axis=-1)
    return np.asarray(largest_count * is_stuck)


def count_profiled_stuck_values(
    feature: MonitoredFeature, profile: ValueProfile, present_counts: CountArray
) -> int | None:
    """Count the rows of the most frequent value, if it is frequent enough and lies in a cell of many values."""
    mode = find_mode(feature, profile, float(present_counts.sum()))
    if mode is None:
        return None
    value, row_count = mode
    cell = find_cell_index(feature.bin_spec, value)
    if feature.single_valued_mask[cell] or feature.dominant_mask[cell]:
        return None
    min_proportion = tuning.STUCK_PROPORTION if feature.is_coarse else tuning.NEW_POINT_MASS_PROPORTION
    return row_count if row_count >= min_proportion * present_counts.sum() else None


def select_unnamed_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select the cells after the named categories, which for a numeric feature are all present cells."""
    if feature.supports_value_checks and not feature.bin_spec.long_tail:
        yield feature.category_count, feature.last_present_cell


def count_unseen_values(feature: MonitoredFeature, cells: CellCounts) -> IntArray:
    """Count the rows in cells that are empty in the reference."""
    present_counts = cells.counts[..., :-1]
    if cells.is_in_reference:
        # Leave the window out: a cell is unseen if this window supplied all of its reference rows.
        is_empty = present_counts[:, :1] == feature.reference_counts[:-1]
    else:
        is_empty = feature.reference_counts[:-1] == 0
    is_unseen = is_empty & feature.closed_cell_mask
    return np.asarray((present_counts * is_unseen).sum(axis=-1))


def select_new_topic_cell(feature: MonitoredFeature) -> Iterator[CellRange]:
    if feature.is_topic and not feature.is_numeric and feature.missing_cell > _NEW_TOPIC_CELL:
        yield _NEW_TOPIC_CELL, _NEW_TOPIC_CELL


def select_known_topic_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    if feature.is_topic and not feature.is_numeric:
        for cell in range(feature.missing_cell):
            if cell != _NEW_TOPIC_CELL:
                yield cell, cell


def select_long_tail_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select the cells of a long-tailed feature after its frequent categories, if it has any."""
    if not (feature.supports_value_checks and feature.bin_spec.long_tail):
        return
    frequent_count = count_frequent_categories(feature.bin_spec, feature.reference_counts)
    if frequent_count:
        yield frequent_count, feature.last_present_cell


def select_hashed_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select the cells of a long-tailed feature's unnamed values, if it has frequent categories."""
    if any(select_long_tail_cells(feature)):
        yield feature.category_count, feature.last_present_cell


def count_respelled_values(feature: MonitoredFeature, profile: ValueProfile, present_counts: CountArray) -> int | None:
    """Count the rows of named categories in another spelling, or return 0 under `MIN_RESPELLED_PROPORTION` of them."""
    respelled_count = profile.respelled_count or 0
    category_row_count = respelled_count + float(present_counts[: feature.category_count].sum())
    return respelled_count if respelled_count >= tuning.MIN_RESPELLED_PROPORTION * category_row_count else 0


def select_point_mass_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select each numeric cell inside the reference's range, or each minor categorical cell."""
    if feature.is_numeric:
        for cell in range(1, feature.last_present_cell):
            yield cell, cell
    elif not feature.is_topic:
        for cell in range(feature.missing_cell):
            if _is_minor_category(feature, cell):
                yield cell, cell


def select_out_of_range_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    if feature.is_numeric:
        for cell in sorted({0, feature.last_present_cell}):
            yield cell, cell


def select_major_category_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    if not (feature.is_numeric or feature.is_topic):
        for cell in range(feature.missing_cell):
            if not _is_minor_category(feature, cell):
                yield cell, cell


def select_cumulative_ranges(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select the cells up to each quantile level. A quantile in a point mass gives a range on either side of it."""
    if not (feature.supports_value_checks and feature.is_numeric):
        return
    cdf = np.cumsum(feature.reference_proportions)
    quantile_cells = np.searchsorted(cdf, _QUANTILE_LEVELS - _ROUNDING_TOLERANCE)
    point_mass_cells = quantile_cells[feature.single_valued_mask[quantile_cells]]
    for cell in np.union1d(quantile_cells, point_mass_cells - 1).tolist():
        if 0 < cdf[cell] < 1 - _ROUNDING_TOLERANCE:
            yield 0, cell


def select_rare_output_cells(feature: MonitoredFeature) -> Iterator[CellRange]:
    """Select the top tails of a numeric model output, or the rare classes of a categorical one."""
    if not (feature.supports_value_checks and feature.is_model_output):
        return
    proportions = feature.reference_proportions
    if feature.is_numeric:
        levels = 1 - 1.1 * np.array(tuning.TOP_TAIL_PROPORTIONS)
        quantile_cells = np.searchsorted(np.cumsum(proportions), levels)
        for first_cell in (np.unique(quantile_cells) + 1).tolist():
            if proportions[first_cell:].any():
                yield first_cell, feature.last_present_cell
    else:
        is_rare = proportions[: feature.category_count] <= tuning.MAX_RARE_PROPORTION
        for cell in np.flatnonzero(is_rare).tolist():
            yield cell, cell


def _is_minor_category(feature: MonitoredFeature, cell: int) -> bool:
    """Return whether the cell has no category of its own, or holds an infrequent category of a long tail."""
    if cell >= feature.category_count:
        return True
    is_infrequent = feature.reference_proportions[cell] < tuning.MINOR_CATEGORY_PROPORTION
    return bool(feature.bin_spec.long_tail and is_infrequent)
