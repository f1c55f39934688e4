"""The monitors' status in Prometheus's text format. docs/report.md lists the metrics."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from drift_spark.core.calendar.windows import DAY
from drift_spark.incidents.model import SEVERITY_RANK
from drift_spark.views.status import Status

_METRICS = {
    "last_run_timestamp_seconds": ("When the last run began; 0 if none has", ()),
    "last_success_timestamp_seconds": ("When the last run that scored without failing began; 0 if none has", ()),
    "last_run_failed": ("1 if the last run failed", ()),
    "overdue": ("1 if no run has scored for two windows", ()),
    "window_seconds": ("The length of a window", ()),
    "open_incidents": ("Incidents that have not ended", ("severity", "state")),
    "baseline_version": ("The newest baseline's version", ()),
    "baseline_age_seconds": ("The age of the newest baseline, rounded down to whole days", ()),
    "newest_window_end_timestamp_seconds": ("When the newest scored window ended", ()),
    "newest_window_rows": ("The row count of the newest scored window", ()),
    "newest_window_features": ("The feature count of the newest scored window, over the whole table", ("status",)),
    "psi": ("The PSI of the features with the largest shifts", ("feature",)),
    "performance": ("The model's main metric", ("metric", "figure")),
}
"""The help text and the label names, other than `monitor`, by metric name."""


class MetricSample(NamedTuple):
    """One sample of a gauge. It is not exported if `value` is None."""

    name: str
    value: float | None
    label_values: tuple[str, ...] = ()


def format_prometheus_metrics(statuses: Sequence[Status]) -> str:
    """Format `statuses` as gauges with a `monitor` label."""
    registry = CollectorRegistry()
    gauges = {}
    for name, (help_text, label_names) in _METRICS.items():
        gauges[name] = Gauge(name, help_text, ["monitor", *label_names], namespace="drift_spark", registry=registry)
    for status in statuses:
        samples = [
            *_build_run_samples(status),
            *_build_incident_samples(status),
            *_build_window_samples(status),
            *_build_performance_samples(status),
        ]
        for sample in samples:
            if sample.value is not None:
                gauges[sample.name].labels(status.monitor, *sample.label_values).set(sample.value)
    return generate_latest(registry).decode()


def _build_run_samples(status: Status) -> list[MetricSample]:
    age_days = status.baseline_age_days
    age_seconds = None if age_days is None else age_days * DAY
    return [
        MetricSample("last_run_timestamp_seconds", _to_epoch_seconds(status.last_run_at)),
        MetricSample("last_success_timestamp_seconds", _to_epoch_seconds(status.last_success_at)),
        MetricSample("last_run_failed", status.last_run_status == "failed"),
        MetricSample("overdue", status.overdue),
        MetricSample("window_seconds", status.calendar.width),
        MetricSample("baseline_version", status.baseline_version),
        MetricSample("baseline_age_seconds", age_seconds),
    ]


def _build_incident_samples(status: Status) -> list[MetricSample]:
    """Count incidents by severity and state. Zeros are included, so a rule can tell no incidents from no metrics."""
    incident_counts = Counter((incident.severity, incident.state) for incident in status.incidents)
    samples = []
    for severity in SEVERITY_RANK:
        for state in ("open", "acknowledged", "muted"):
            samples.append(MetricSample("open_incidents", incident_counts[severity, state], (severity, state)))
    return samples


def _build_window_samples(status: Status) -> list[MetricSample]:
    window = status.newest_window
    if window is None:
        return []
    samples = [
        MetricSample("newest_window_end_timestamp_seconds", _to_epoch_seconds(window.end)),
        MetricSample("newest_window_rows", window.n_rows),
        MetricSample("newest_window_features", window.n_judged - window.n_drifted, ("ok",)),
        MetricSample("newest_window_features", window.n_drifted, ("drift",)),
        MetricSample("newest_window_features", window.n_features - window.n_judged, ("not_judged",)),
    ]
    for shift in status.movers:
        samples.append(MetricSample("psi", shift.psi, (shift.feature,)))
    return samples


def _build_performance_samples(status: Status) -> list[MetricSample]:
    performance = status.performance
    if performance is None:
        return []
    return [
        MetricSample("performance", performance.value, (performance.metric, "realised")),
        MetricSample("performance", performance.estimate, (performance.metric, "estimated")),
        MetricSample("performance", performance.reference_value, (performance.metric, "reference")),
    ]


def _to_epoch_seconds(timestamp: datetime | None) -> float:
    return timestamp.timestamp() if timestamp else 0
