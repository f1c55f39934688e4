"""The chart of each alert: the main figure of its evidence, and the same quantity in the other windows.

static/panels/alert-chart.js draws these dataclasses as they are. Their field names are keys of the payload.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from drift_spark.core.bins import BinSpec, FloatArray, IntArray
from drift_spark.core.counts import Segment
from drift_spark.core.evidence import Figure, Measure
from drift_spark.core.formatting import format_interval, format_list, format_number, format_percent, quote_value
from drift_spark.incidents.model import ROW_COUNT_ASPECT, Alert
from drift_spark.store.arrow_conversion import list_column_to_arrays
from drift_spark.views.report.axes import IndexedRows, ReportAxes
from drift_spark.views.report.data import ReportData

MAX_HISTORY_VALUES = 300_000
"""The limit on the total length of the histories. Each value adds about 3 bytes to the file."""
BIN_SPEC_COLUMNS = ("cell_cuts", "cell_marks")
_HISTORY_DECIMALS = 6
_MISSING_CELL = -1
_SAME_QUANTITY_LABEL = "Window"
_EXPECTED_LABELS = {"reference": "Reference", "recent": "Expected (recent windows)", "forecast": "Expected (forecast)"}
_CHECK_DESCRIPTIONS = {
    "infinite": "that are infinite",
    "finer": "with more decimals than the reference's",
    "unseen": "in ranges that are empty in the reference",
    "respelled": "that are frequent values with other spaces or letter case (a lower bound)",
    "new_topic": "in a new or rare topic",
}


@dataclass(frozen=True)
class ChartHistory:
    """A quantity in every window, computed from the stored cell counts. Each list is indexed by window.

    A value is NaN if the window has no values, or if its baseline has other cells.
    """

    label: str
    is_same_quantity: bool
    """False if it measures the cell that contains the figure's number."""
    values: list[float]
    lows: list[float] | None = None
    highs: list[float] | None = None
    """For a median, the closed bounds that its cells give. `values` holds their midpoints."""


@dataclass(frozen=True)
class AlertChart:
    """The figures that an alert's message quotes first, and their text as the message formats it."""

    title: str
    measure: Measure
    observed: float
    observed_text: str
    expected: float | None
    expected_text: str | None
    expected_label: str
    basis: str | None
    pooled_since: str | None
    """The label of the first pooled window. None if `observed` is from the alert's window alone."""
    bins: list[int]
    """The indices of the PSI bins that contain the figure's rows or median."""
    history: int | None
    """An index into `AlertChartBuilder.histories`. None if the counts do not determine the quantity or did not fit."""


class _HistoryKey(NamedTuple):
    segment: Segment
    feature: str
    measure: Measure
    baseline_version: int | None
    """None if the cells are the same in every baseline."""
    cells: tuple[int, ...] = ()
    label: str = _SAME_QUANTITY_LABEL


class AlertChartBuilder:
    """A builder of charts. It keeps histories in the order of the calls, until `MAX_HISTORY_VALUES` is reached."""

    def __init__(self, data: ReportData, axes: ReportAxes) -> None:
        self.histories: list[ChartHistory] = []
        self._calendar = data.calendar
        self._axes = axes
        self._history_index_by_key: dict[_HistoryKey, int | None] = {}
        self._baseline_rows = {(row["baseline_version"], row["feature"]): row for row in data.baselines.to_pylist()}
        self._cell_counts = list_column_to_arrays(data.cell_counts["cell_counts"])
        self._window_indices = IndexedRows(data.cell_counts, axes).window_indices
        self._baseline_versions = data.cell_counts["baseline_version"].to_pylist()
        self._row_indices_by_series: dict[tuple[Segment, str], list[int]] = defaultdict(list)
        series_rows = data.cell_counts.select(["segment_key", "segment_value", "feature"]).to_pylist()
        for row_index, row in enumerate(series_rows):
            segment = Segment(row["segment_key"], row["segment_value"])
            self._row_indices_by_series[segment, row["feature"]].append(row_index)

    def build_chart(self, alert: Alert) -> AlertChart | None:
        """Return the chart of `alert`, or None if it has no figure that can be drawn by window."""
        figures = _select_charted_figures(alert)
        if not figures:
            return None
        figure = figures[0]
        observed = sum(part.observed for part in figures)
        expected = None
        expected_text = None
        if figure.expected is not None:
            expected = sum(part.expected or 0 for part in figures)
            expected_text = _format_value(figure.measure, expected, figure.expected_low, figure.expected_high)
        bin_ranges = [_list_range(part.first_bin, part.last_bin) for part in figures]
        return AlertChart(
            title=_format_title(figures),
            measure=figure.measure,
            observed=observed,
            observed_text=_format_value(figure.measure, observed, figure.observed_low, figure.observed_high),
            expected=expected,
            expected_text=expected_text,
            expected_label=_EXPECTED_LABELS.get(figure.basis or "", "Expected"),
            basis=figure.basis,
            pooled_since=self._calendar.format_instant(figure.pooled_starts[0]) if figure.pooled_starts else None,
            bins=sorted(set().union(*bin_ranges)),
            history=self._get_history_index(self._build_history_key(alert, figures)),
        )

    def _build_history_key(self, alert: Alert, figures: Sequence[Figure]) -> _HistoryKey | None:
        figure = figures[0]
        if alert.feature is None:
            return None
        key = _HistoryKey(alert.segment, alert.feature, figure.measure, alert.baseline_version)
        if figure.selection == "missing":
            return key._replace(baseline_version=None, cells=(_MISSING_CELL,))
        if figure.first_cell is not None:
            cell_ranges = [_list_range(part.first_cell, part.last_cell) for part in figures]
            return key._replace(cells=tuple(sorted(set().union(*cell_ranges))))
        bin_spec = self._find_numeric_bin_spec(key)
        if bin_spec is None:
            return None
        if figure.measure == "median":
            return key
        if figure.selection == "number" and figure.lower is not None:
            # Only its cell is counted in every window, and that also holds other numbers.
            cell = int(np.searchsorted(bin_spec.cuts, figure.lower, side="right"))
            return key._replace(
                cells=(cell,), label=f"All values in the range {bin_spec.format_cell_range(cell, cell)}"
            )
        return None

    def _find_numeric_bin_spec(self, key: _HistoryKey) -> BinSpec | None:
        row: dict[str, Any] = self._baseline_rows.get((key.baseline_version, key.feature), {})
        if not row.get("cell_cuts"):
            return None
        return BinSpec(key.feature, "numeric", cuts=tuple(row["cell_cuts"]), cut_values=tuple(row["cell_marks"]))

    def _get_history_index(self, key: _HistoryKey | None) -> int | None:
        if key is None:
            return None
        if key not in self._history_index_by_key:
            self._history_index_by_key[key] = self._add_history(key)
        return self._history_index_by_key[key]

    def _add_history(self, key: _HistoryKey) -> int | None:
        """Append the history of `key` and return its index. Return None if it has no counts or does not fit."""
        window_count = len(self._axes.window_starts)
        if (len(self.histories) + 1) * window_count > MAX_HISTORY_VALUES:
            return None
        counts_by_window = self._select_cell_counts(key)
        if not counts_by_window:
            return None
        if key.measure == "median":
            bin_spec = self._find_numeric_bin_spec(key)
            assert bin_spec is not None
            lows, highs = _compute_median_bounds(bin_spec, counts_by_window, window_count)
            history = ChartHistory(key.label, True, (lows / 2 + highs / 2).tolist(), lows.tolist(), highs.tolist())
        else:
            proportions = _compute_proportions(key, counts_by_window, window_count)
            is_same_quantity = key.label == _SAME_QUANTITY_LABEL
            history = ChartHistory(key.label, is_same_quantity, proportions.round(_HISTORY_DECIMALS).tolist())
        self.histories.append(history)
        return len(self.histories) - 1

    def _select_cell_counts(self, key: _HistoryKey) -> dict[int, IntArray]:
        """Return the counts of shape [cell] by window index, for the windows that have the cells of `key`."""
        counts_by_window = {}
        for row_index in self._row_indices_by_series[key.segment, key.feature]:
            counts = self._cell_counts[row_index]
            if len(counts) and key.baseline_version in (None, self._baseline_versions[row_index]):
                counts_by_window[int(self._window_indices[row_index])] = counts
        return counts_by_window


def _select_charted_figures(alert: Alert) -> Sequence[Figure]:
    """Return the figures whose sum is the first quantity in the message of `alert`."""
    if not alert.evidence:
        # Earlier store formats have no evidence. Only a row count's message is known to quote these two columns.
        if alert.subject.aspect == ROW_COUNT_ASPECT and alert.observed is not None:
            return [Figure("row_count", alert.observed, alert.expected, "forecast")]
        return []
    figure = alert.evidence[0]
    if figure.measure == "psi" or (figure.measure == "row_count" and figure.basis != "forecast"):
        return []
    if alert.kind == "vanished_category":
        return [other for other in alert.evidence if other.observed < (other.expected or 0)]
    return [figure]


def _list_range(first_index: int | None, last_index: int | None) -> range:
    """Return the indices from `first_index` to `last_index`, both included. The range is empty if either is None."""
    if first_index is None or last_index is None:
        return range(0)
    return range(first_index, last_index + 1)


def _format_value(measure: Measure, value: float, low: float | None, high: float | None) -> str:
    if measure in ("row_proportion", "value_proportion"):
        qualifier = "" if low is None else "about "
        return qualifier + format_percent(value)
    if measure == "scale_factor":
        return format_number(float(f"{value:.2g}"))
    if low is not None and high is not None:
        return format_interval(low, high)
    if measure == "row_count":
        return f"{value:,.0f}"
    return format_number(value)


def _format_title(figures: Sequence[Figure]) -> str:
    figure = figures[0]
    match figure.measure:
        case "row_proportion":
            return f"Share of the rows {_describe_selection(figures)}"
        case "value_proportion":
            return f"Share of the non-missing values {_describe_selection(figures)}"
        case "median":
            return "Median"
        case "scale_factor":
            return "Scale of the values, as a multiple of the usual ones"
        case "row_count":
            return "Rows"
    return str(figure.label)


def _describe_selection(figures: Sequence[Figure]) -> str:
    figure = figures[0]
    match figure.selection:
        case "missing":
            return "with a missing value"
        case "category":
            return f"equal to {format_list([quote_value(part.label) for part in figures])}"
        case "number":
            return f"equal to {format_list([str(part.label) for part in figures])}"
        case "range" | "out_of_range":
            return f"in the range {figure.label}"
        case "new_values":
            return "that are new or rare in the reference"
        case "other_values":
            return "among the infrequent values"
        case "excluded":
            return "with a label that the metrics exclude"
    return _CHECK_DESCRIPTIONS.get(str(figure.label), f"that the check {figure.label} counts")


def _compute_proportions(key: _HistoryKey, counts_by_window: dict[int, IntArray], window_count: int) -> FloatArray:
    """Return the proportion of the cells of `key`, with shape [window]. It is NaN where the denominator is 0."""
    proportions = np.full(window_count, np.nan)
    cells = list(key.cells)
    for window_index, counts in counts_by_window.items():
        denominator = counts.sum() if key.measure == "row_proportion" else counts[:_MISSING_CELL].sum()
        if denominator:
            proportions[window_index] = counts[cells].sum() / denominator
    return proportions


def _compute_median_bounds(
    bin_spec: BinSpec, counts_by_window: dict[int, IntArray], window_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the median's lower and upper bounds, each with shape [window]. Both are NaN unless both are finite."""
    bounds = np.full((window_count, 2), np.nan)
    for window_index, counts in counts_by_window.items():
        if counts[:_MISSING_CELL].any():
            bounds[window_index] = bin_spec.bound_median(counts)
    bounds[~np.isfinite(bounds).all(axis=1)] = np.nan
    return bounds[:, 0], bounds[:, 1]
