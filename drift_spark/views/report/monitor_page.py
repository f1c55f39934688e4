"""Assembly of a monitor's report as one HTML page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drift_spark.core.bins import IntArray
from drift_spark.core.findings import RESULT_STATUSES
from drift_spark.stats.distances import DEFAULT_EPSILON, MAJOR_PSI, MODERATE_PSI
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.views.display_labels import DISPLAY_LABELS
from drift_spark.views.formatting import format_segment
from drift_spark.views.latest_performance import LatestPerformance
from drift_spark.views.monitor_state import get_monitor_state
from drift_spark.views.report.alert_charts import AlertChartBuilder
from drift_spark.views.report.axes import IndexedRows, ReportAxes
from drift_spark.views.report.bins import encode_bins
from drift_spark.views.report.data import ReportData
from drift_spark.views.report.encoding import encode_payload
from drift_spark.views.report.history import describe_features, list_baseline_versions, list_latest_runs
from drift_spark.views.report.incidents import IncidentSubject, build_incident_rows
from drift_spark.views.report.loader import load_report_data
from drift_spark.views.report.performance import build_joint_drift_series, build_performance_series, list_degradations
from drift_spark.views.report.segments import count_drifted_segments, summarize_segments
from drift_spark.views.report.templating import render_template
from drift_spark.views.report.trends import build_trend_series, select_series_within_limit

MAX_BYTES = 14_000_000
"""The size limit of the encoded data. The bins get the bytes that the other data does not use."""
MIN_BIN_BYTES = 4_000_000
"""The minimum size limit of the bins, however large the other data is."""
_HEAT_STEPS = (MODERATE_PSI / 2, MODERATE_PSI, MAJOR_PSI, 1)
"""The PSI at which each shade of the heat map begins."""
_SCRIPTS = (
    "vendor/uPlot.iife.min.js",
    *(
        f"static/{name}.js"
        for name in ("data", "format", "dom", "digests", "focus", "routing", "tables", "strips", "charts")
    ),
    *(f"static/panels/{name}.js" for name in ("alerts", "alert-chart", "bins", "explanations", "feature")),
    *(f"static/panels/{name}.js" for name in ("volume", "performance", "joint")),
    *(f"static/pages/{name}.js" for name in ("overview", "incidents", "incident", "features", "segments")),
    "static/main.js",
)
"""The scripts, concatenated in this order into one JavaScript module, whose scope they share."""


def build_monitor_report(reader: RedactingReader, now: float) -> str:
    """Read a monitor's tables and render its report."""
    return render_monitor_page(load_report_data(reader, now))


def render_monitor_page(data: ReportData, store_page: str | None = None) -> str:
    """Render a self-contained page, to be saved as UTF-8.

    `store_page` is the name of the file, in the same directory, that lists all monitors.
    """
    return render_template(
        "monitor.html",
        data.calendar.zone,
        status=data.status,
        state=get_monitor_state(data.status),
        calendar=data.calendar,
        store_page=store_page,
        has_model=bool(len(data.performance) or len(data.joint_drift)),
        baselines=list_baseline_versions(data.baselines),
        runs=list_latest_runs(data.runs),
        payload=_build_payload(data),
        scripts=_SCRIPTS,
    )


def _build_payload(data: ReportData) -> dict[str, Any]:
    """Build the object that static/data.js reads as `report`."""
    calendar = data.calendar
    axes = ReportAxes.from_report_data(data)
    results = IndexedRows(data.results, axes)
    chart_builder = AlertChartBuilder(data, axes)
    incidents, incident_count = build_incident_rows(data, axes, chart_builder)
    subjects: list[IncidentSubject] = []
    for incident in incidents:
        subjects.extend(incident.subjects)

    selected_series = select_series_within_limit(results, _get_series_indices(subjects, axes))
    performance_segments = [subject.segment for subject in subjects if subject.panel == "performance"]
    performance_rows = IndexedRows(data.performance, axes)
    performance_series = build_performance_series(performance_rows, performance_segments)
    encoded_data = encode_payload(
        {
            "incidents": incidents,
            "histories": chart_builder.histories,
            "trends": build_trend_series(_filter_by_series(results, selected_series)),
            "segments": summarize_segments(results),
            "segments_in_drift": count_drifted_segments(results),
            "performance": performance_series,
            "degradations": list_degradations(performance_rows, performance_series),
            "joint": build_joint_drift_series(IndexedRows(data.joint_drift, axes)),
        }
    )
    bin_rows = _filter_by_series(IndexedRows(data.bins, axes), selected_series)
    max_bin_bytes = max(MAX_BYTES - len(encoded_data), MIN_BIN_BYTES)

    axis_end = 0
    if len(axes.window_starts):
        axis_end = calendar.get_window_at(int(axes.window_starts[-1])).end
    newest_window_index = len(axes.window_starts) - 1
    if len(data.results):
        newest_window_index = int(results.window_indices.max())
    return {
        "generated": f"{calendar.to_local_datetime(data.generated_at):%Y-%m-%d %H:%M}",
        "windows": axes.format_window_labels(calendar),
        "last_minute": f"{calendar.to_local_datetime(axis_end - 1):%Y-%m-%d %H:%M}",
        "newest": newest_window_index,
        "segments": [format_segment(segment) for segment in axes.segments],
        "features": describe_features(data.baselines, axes.features),
        "default_metric": _select_default_metric(data.status.performance),
        "n_incidents": incident_count,
        "statuses": RESULT_STATUSES,
        "labels": {code: label._asdict() for code, label in DISPLAY_LABELS.items()},
        "epsilon": DEFAULT_EPSILON,
        "heat_steps": _HEAT_STEPS,
        "figures": encoded_data,
        "bins": encode_bins(bin_rows, max_bin_bytes),
    }


def _select_default_metric(performance: LatestPerformance | None) -> str | None:
    """Return the metric that caused the latest verdict or warning, or else the model's main metric."""
    if performance is None:
        return None
    degradation = performance.degradation or performance.estimated_degradation
    return degradation.metric if degradation else performance.metric


def _get_series_indices(subjects: Sequence[IncidentSubject], axes: ReportAxes) -> list[int]:
    """Return the series index, as in `IndexedRows.series_indices`, of each subject that is a feature."""
    feature_count = len(axes.features)
    return [subject.segment * feature_count + subject.feature for subject in subjects if subject.feature is not None]


def _filter_by_series(rows: IndexedRows, series_indices: IntArray) -> IndexedRows:
    return rows.filter_rows(np.isin(rows.series_indices, series_indices))
