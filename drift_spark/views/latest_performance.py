"""The model's main metric over the whole table: the latest realised value, and the latest estimate."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.calendar.windows import Calendar
from drift_spark.views.degradations import DEGRADATION_COLUMNS, Degradation, find_degradations
from drift_spark.views.formatting import format_window_start

LATEST_PERFORMANCE_COLUMNS = ("window_start", "reference_value", *DEGRADATION_COLUMNS)
_MAIN_METRICS = ("roc_auc", "macro_auc", "rmse", "accuracy")
"""The candidates for a model's main metric, in order of preference."""


@dataclass(frozen=True)
class LatestPerformance:
    """The latest realised and estimated values of the main metric.

    Labels arrive late, so `estimate_window` is often later than `value_window`.
    """

    metric: str
    value: float | None
    value_window: datetime | None
    verdict: str | None
    """The verdict on all metrics of `value_window`."""
    reference_value: float | None
    estimate: float | None
    estimate_window: datetime | None
    degradation: Degradation | None
    """The metric that caused `verdict`, which may differ from the main metric."""
    estimated_degradation: Degradation | None
    """The metric whose estimate raised a warning in `estimate_window`."""

    @property
    def realised_text(self) -> str:
        return _format_window_value(self.value, self.value_window)

    @property
    def estimated_text(self) -> str:
        return _format_window_value(self.estimate, self.estimate_window)


def find_latest_performance(rows: pa.Table, calendar: Calendar) -> LatestPerformance | None:
    """Find the main metric's latest values in the whole-table `rows` of `performance`. Return None if it is empty."""
    metrics = sorted(rows["metric"].unique().to_pylist())
    if not metrics:
        return None
    metric = _select_main_metric(metrics)
    metric_rows = rows.filter(pc.field("metric") == metric)
    rows_newest_first = metric_rows.sort_by([("window_start", "descending")]).to_pylist()
    realised_row = _select_realised_row(rows_newest_first)
    estimated_row = _select_estimated_row(rows_newest_first)
    return LatestPerformance(
        metric=metric,
        value=realised_row["value"],
        value_window=_get_window_start(realised_row, "value", calendar),
        verdict=realised_row["verdict"],
        reference_value=realised_row["reference_value"],
        estimate=estimated_row["estimate"],
        estimate_window=_get_window_start(estimated_row, "estimate", calendar),
        degradation=_find_first_degradation(rows, realised_row["window_start"], is_estimated=False),
        estimated_degradation=_find_first_degradation(rows, estimated_row["window_start"], is_estimated=True),
    )


def _find_first_degradation(rows: pa.Table, window_start: int, is_estimated: bool) -> Degradation | None:
    window_rows = rows.filter(pc.field("window_start") == window_start).to_pylist()
    for degradation in find_degradations(window_rows):
        if degradation.is_estimated == is_estimated:
            return degradation
    return None


def _select_main_metric(metrics: list[str]) -> str:
    for metric in _MAIN_METRICS:
        if metric in metrics:
            return metric
    return metrics[0]


def _select_realised_row(rows_newest_first: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the newest row with a value, or else the newest row.

    The value of a window that is still awaiting labels is used only if no other window has one.
    """
    rows_with_value = [row for row in rows_newest_first if row["value"] is not None]
    for row in rows_with_value:
        if row["verdict"] != "awaiting_labels":
            return row
    if rows_with_value:
        return rows_with_value[0]
    return rows_newest_first[0]


def _select_estimated_row(rows_newest_first: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the newest row with an estimate, or else the newest row."""
    for row in rows_newest_first:
        if row["estimate"] is not None:
            return row
    return rows_newest_first[0]


def _get_window_start(row: dict[str, Any], value_column: str, calendar: Calendar) -> datetime | None:
    """Return the local start of the row's window, or None if its `value_column` is null."""
    if row[value_column] is None:
        return None
    return calendar.to_local_datetime(row["window_start"])


def _format_window_value(value: float | None, window_start: datetime | None) -> str:
    if value is None or window_start is None:
        return "none"
    return f"{value:.4g} on {format_window_start(window_start)}"
