"""Check the calibration windows like any other data, so that a fault in them does not become the normal range.

A window is compared with the others at the same time of the week, so nights and idle weekends are not outliers.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from drift_spark.core.baseline import Baseline, SeasonalPhases
from drift_spark.core.bins import BoolArray, FloatArray, IntArray
from drift_spark.core.calendar.windows import DAY, Calendar, Window
from drift_spark.core.formatting import format_list, quote_value
from drift_spark.detection.proportions.scale import ARCSINE_ROW_VARIANCE, apply_arcsine_transform
from drift_spark.stats import distances, tuning
from drift_spark.stats.comparison_windows import get_day_of_month
from drift_spark.stats.seasonality import list_seasonalities
from drift_spark.stats.variation import (
    compute_nan_median,
    compute_phase_medians,
    find_severe_distances,
    select_outliers,
)

MIN_ROW_COUNT_RATIO = 1.5
"""The smallest factor between an outlier's row count and the expected one."""
MIN_ARCSINE_DISTANCE = 0.3
"""The smallest deviation of an outlier's proportion: from 0 to 9%, or from 10% to 34%."""
MIN_BURST_DISTANCE = 1.25
"""The same for a feature with a dominant value: from 0 to 90%. Its other values come in bursts, as rain does."""
_EMPTY_ROW_COUNT = 0.5
"""The value that replaces a row count of 0 before taking the log."""
_MONTH_BOUNDARY_DAYS = (0, 1)
"""The last and the first day of a month, as `get_day_of_month` numbers them."""


@dataclass(frozen=True)
class ReferenceOutliers:
    """The outliers among a baseline's calibration windows. Features are tested on the whole table."""

    row_count: BoolArray
    """[window, segment]"""
    missing_rate: BoolArray
    """[window, feature]"""
    distribution: BoolArray
    """[window, feature]: whether the present values are distributed abnormally."""
    monthly_pattern: BoolArray
    """[window, feature]: whether they are, but are kept because of the day of the month."""

    @cached_property
    def feature_mask(self) -> BoolArray:
        """[window, feature]: whether the window is an outlier of either kind."""
        return self.missing_rate | self.distribution


def find_reference_outliers(baseline: Baseline, calendar: Calendar) -> ReferenceOutliers:
    """Find the calibration windows with an abnormal row count, missing rate or distribution."""
    calibration = baseline.calibration
    windows = calibration.windows
    missing_rate = np.zeros((len(windows), len(baseline.bin_specs)), dtype=bool)
    distribution = missing_rate.copy()
    monthly_pattern = missing_rate.copy()
    row_count = find_row_count_outliers(calibration.rows, windows, calendar)
    if not windows:
        return ReferenceOutliers(row_count, missing_rate, distribution, monthly_pattern)

    phases = assign_weekly_phases(windows, calendar)
    for feature_index, bin_spec in enumerate(baseline.bin_specs):
        bin_counts = bin_spec.to_bins(calibration.cells[feature_index][:, 0])
        present_counts = bin_counts[:, :-1]
        present_and_missing_counts = np.column_stack([present_counts.sum(axis=-1), bin_counts[:, -1]])
        missing_rate[:, feature_index] = _find_proportion_outliers(
            present_and_missing_counts, phases, MIN_ARCSINE_DISTANCE
        )
        min_distance = MIN_BURST_DISTANCE if _has_dominant_bin(present_counts) else MIN_ARCSINE_DISTANCE
        is_outlier = _find_proportion_outliers(present_counts, phases, min_distance)
        monthly_pattern[:, feature_index] = is_outlier & _is_monthly_pattern(is_outlier, windows, calendar)
        distribution[:, feature_index] = is_outlier & ~monthly_pattern[:, feature_index]
        # In a column that is usually all null, the few windows with values are the only reference for those.
        is_excluded = missing_rate[:, feature_index] | distribution[:, feature_index]
        if not present_counts[~is_excluded].any():
            missing_rate[:, feature_index] = False
    return ReferenceOutliers(row_count, missing_rate, distribution, monthly_pattern)


def find_row_count_outliers(row_counts: IntArray, windows: Sequence[Window], calendar: Calendar) -> BoolArray:
    """Return the outliers of `row_counts`, [window, segment]. The whole table's outliers apply to every segment."""
    if not windows:
        return np.zeros(row_counts.shape, dtype=bool)
    window_lengths = np.array([(window.end - window.start) / calendar.width for window in windows])
    rates: FloatArray = np.maximum(row_counts.T, _EMPTY_ROW_COUNT) / window_lengths
    expected_log_rates = compute_phase_medians(np.log(rates), assign_weekly_phases(windows, calendar))
    log_distances = np.abs(np.log(rates) - expected_log_rates)
    geometric_means: FloatArray = np.sqrt(rates * np.exp(expected_log_rates))
    standard_errors = geometric_means**-0.5
    has_lost_most_rows = find_severe_distances(log_distances, np.log(2)) & (np.log(rates) < expected_log_rates)
    is_outlier = select_outliers(log_distances, standard_errors, np.log(MIN_ROW_COUNT_RATIO), has_lost_most_rows)
    return np.asarray((is_outlier | is_outlier[0]).T)


def exclude_feature_outliers(baseline: Baseline, outliers: ReferenceOutliers) -> Baseline:
    """Return `baseline` without each feature's counts in its outlier windows, in every segment.

    The counts are also subtracted from the reference if it includes them. Row counts are unchanged.
    """
    reference = list(baseline.reference)
    calibration_cells = list(baseline.calibration.cells)
    feature_mask = outliers.feature_mask
    for feature_index in np.flatnonzero(feature_mask.any(axis=0)).tolist():
        is_outlier = feature_mask[:, feature_index]
        cell_counts = calibration_cells[feature_index]
        calibration_cells[feature_index] = np.where(is_outlier[:, None, None], 0, cell_counts)
        if baseline.calibrated_on_reference:
            reference[feature_index] = reference[feature_index] - cell_counts[is_outlier].sum(axis=0)
    return replace(baseline, reference=reference, calibration=replace(baseline.calibration, cells=calibration_cells))


def describe_reference_outliers(baseline: Baseline, calendar: Calendar) -> list[str]:
    """Return one note for each set of outlier windows, which says what is abnormal in them."""
    outliers = find_reference_outliers(baseline, calendar)
    windows = baseline.calibration.windows
    table_mask = outliers.row_count[:, 0]
    segment_names = [f"{segment.key} = {quote_value(segment.value)}" for segment in baseline.segments]
    feature_names = [repr(bin_spec.name) for bin_spec in baseline.bin_specs]
    aspects = [
        ("the row count of", ["the table"], table_mask[:, None]),
        ("the row count of", segment_names, outliers.row_count & ~table_mask[:, None]),
        ("the missing rate of", feature_names, outliers.missing_rate),
        ("the distribution of", feature_names, outliers.distribution & ~outliers.missing_rate),
    ]
    subjects_by_windows: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for prefix, names, is_outlier in aspects:
        names_by_windows = defaultdict(list)
        for name_index in np.flatnonzero(is_outlier.any(axis=0)).tolist():
            window_indices = tuple(np.flatnonzero(is_outlier[:, name_index]).tolist())
            names_by_windows[window_indices].append(names[name_index])
        for window_indices, outlier_names in names_by_windows.items():
            subjects_by_windows[window_indices].append(f"{prefix} {format_list(outlier_names)}")

    period = "reference" if baseline.calibrated_on_reference else "calibration period"
    notes = []
    for window_indices, subjects in sorted(subjects_by_windows.items()):
        outlier_windows = [windows[index] for index in window_indices]
        notes.append(format_outlier_note(period, outlier_windows, calendar, "; ".join(subjects)))
    if outliers.monthly_pattern.any():
        window_indices = tuple(np.flatnonzero(outliers.monthly_pattern.any(axis=1)).tolist())
        labels = format_list([calendar.format_instant(windows[index].start) for index in window_indices])
        feature_indices = np.flatnonzero(outliers.monthly_pattern.any(axis=0))
        feature_list = format_list([feature_names[index] for index in feature_indices])
        notes.append(
            f"In the {period}, the distribution of {feature_list} is an outlier on {labels}. It is kept as a monthly "
            "pattern. If it was a fault, choose another period"
        )
    return notes


def format_outlier_note(period: str, windows: Sequence[Window], calendar: Calendar, subject: str) -> str:
    """Format the note that names the `windows` of `period` in which `subject` is an outlier."""
    labels = format_list([calendar.format_instant(window.start) for window in windows])
    if len(windows) == 1:
        return f"The {period} has an outlier window, {labels}, in {subject}. It is excluded from those thresholds"
    return f"The {period} has outlier windows, {labels}, in {subject}. They are excluded from those thresholds"


def assign_weekly_phases(windows: Sequence[Window], calendar: Calendar) -> SeasonalPhases:
    """Group `windows` by weekday and time of day. Windows longer than a day share one phase."""
    seasonality = list_seasonalities(calendar.width)[0]
    return SeasonalPhases(seasonality.assign_phases(windows), seasonality.phase_count)


def _has_dominant_bin(bin_counts: IntArray) -> bool:
    """Return whether one bin has DOMINANT_PROPORTION of a typical window. `bin_counts` is [window, bin]."""
    typical_proportions = compute_nan_median(distances.compute_proportions(bin_counts).T)
    return bool(typical_proportions.max() >= tuning.DOMINANT_PROPORTION)


def _find_proportion_outliers(bin_counts: IntArray, phases: SeasonalPhases, min_distance: float) -> BoolArray:
    """Return, for `bin_counts` of shape [window, bin], whether any of a window's proportions is an outlier."""
    proportions = distances.compute_proportions(bin_counts).T
    expected = compute_phase_medians(proportions, phases)
    largest_distances = np.abs(apply_arcsine_transform(proportions) - apply_arcsine_transform(expected)).max(axis=0)
    standard_errors = np.sqrt(ARCSINE_ROW_VARIANCE / np.maximum(bin_counts.sum(axis=-1), 1))
    # The median of a weekday's few windows is noisy, so it need only confirm half of the distance from the overall one.
    overall_distances = np.abs(proportions - compute_nan_median(proportions)[:, None]).sum(axis=0) / 2
    phase_distances = np.abs(proportions - expected).sum(axis=0) / 2
    moved_proportions = np.minimum(overall_distances, 2 * phase_distances)
    has_moved_most_rows = find_severe_distances(moved_proportions[None], tuning.SEVERE_PROPORTION)
    is_outlier = select_outliers(largest_distances[None], standard_errors[None], min_distance, has_moved_most_rows)
    return np.asarray(is_outlier[0])


def _is_monthly_pattern(is_outlier: BoolArray, windows: Sequence[Window], calendar: Calendar) -> BoolArray:
    """Return whether each outlier's day of the month deviates in two months, or is alone at a month's boundary."""
    if calendar.width > DAY or not is_outlier.any():
        return np.zeros(len(windows), dtype=bool)
    epoch_days = np.array([window.wall // DAY for window in windows])
    days_of_month = get_day_of_month(epoch_days * DAY)
    outlier_days = np.unique(epoch_days[is_outlier])
    month_counts = np.bincount(get_day_of_month(outlier_days * DAY), minlength=days_of_month.max() + 1)
    has_adjacent_outlier = np.isin(epoch_days - 1, outlier_days) | np.isin(epoch_days + 1, outlier_days)
    is_at_boundary = np.isin(days_of_month, _MONTH_BOUNDARY_DAYS) & ~has_adjacent_outlier
    return np.asarray((month_counts[days_of_month] > 1) | is_at_boundary)
