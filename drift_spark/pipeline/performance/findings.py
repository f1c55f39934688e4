"""Derive findings, and evidence of recovery, from the rows of `performance`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from drift_spark.core.counts import Segment
from drift_spark.core.evidence import parse_evidence
from drift_spark.core.findings import Finding
from drift_spark.core.magnitude import Magnitude
from drift_spark.detection.checks.performance import AWAITING_LABELS
from drift_spark.incidents.model import ESTIMATED_PERFORMANCE_KIND, PERFORMANCE_KIND
from drift_spark.store import schema
from drift_spark.store.filters import RowFilter, any_of, equals, not_null
from drift_spark.store.readers.table_reader import TableReader

HEALTHY_VERDICTS = ("healthy", "benign_drift")
SegmentsByWindow = defaultdict[int, set[Segment]]
_SERIES_COLUMNS = ["window_start", "segment_key", "segment_value"]
_ALERT_COLUMNS = ["alert", "alert_magnitude", "alert_magnitude_error", "alert_is_severe", "alert_evidence"]
_FINDING_COLUMNS = [*_SERIES_COLUMNS, "verdict", *_ALERT_COLUMNS]


@dataclass(frozen=True)
class PerformanceFindings:
    """The performance step's input to the alerts."""

    findings: list[Finding] = field(default_factory=list)
    labelled_segments: SegmentsByWindow = field(default_factory=lambda: defaultdict(set))
    """By window start, the segments whose labels show no degradation."""
    estimated_segments: SegmentsByWindow = field(default_factory=lambda: defaultdict(set))
    """By window start, the segments that await labels and have an estimate."""
    suppressed_magnitudes: defaultdict[int, dict[Segment, Magnitude]] = field(default_factory=lambda: defaultdict(dict))
    """By window start and segment, the drops whose alert that of the whole table has replaced."""


def read_performance_findings(reader: TableReader, where: RowFilter) -> PerformanceFindings:
    """Read the findings of the rows that match `where`.

    An alert on a row that awaits labels comes from the estimate, and is a warning. Any other alert is critical.
    """
    result = PerformanceFindings()
    rows = reader.count_by(schema.PERFORMANCE, [*_SERIES_COLUMNS, "verdict", "alert"], where).to_pylist()
    if any(row["alert"] for row in rows):
        has_drop = any_of(not_null("alert"), not_null("alert_magnitude"))
        alert_rows = reader.read_table(schema.PERFORMANCE, _FINDING_COLUMNS, [*where, has_drop])
        for row in alert_rows.to_pylist():
            if row["alert"]:
                result.findings.append(_parse_finding(row))
            else:
                segment = Segment(row["segment_key"], row["segment_value"])
                magnitude = Magnitude(row["alert_magnitude"], row["alert_magnitude_error"])
                result.suppressed_magnitudes[row["window_start"]][segment] = magnitude
    for row in rows:
        if row["verdict"] in HEALTHY_VERDICTS:
            segment = Segment(row["segment_key"], row["segment_value"])
            result.labelled_segments[row["window_start"]].add(segment)
    if any(row["verdict"] == AWAITING_LABELS for row in rows):
        has_estimate = [*where, equals("verdict", AWAITING_LABELS), not_null("estimate")]
        for row in reader.count_by(schema.PERFORMANCE, _SERIES_COLUMNS, has_estimate).to_pylist():
            segment = Segment(row["segment_key"], row["segment_value"])
            result.estimated_segments[row["window_start"]].add(segment)
    return result


def _parse_finding(row: Mapping[str, Any]) -> Finding:
    is_estimated = row["verdict"] == AWAITING_LABELS
    return Finding(
        row["window_start"],
        Segment(row["segment_key"], row["segment_value"]),
        None,
        ESTIMATED_PERFORMANCE_KIND if is_estimated else PERFORMANCE_KIND,
        "warning" if is_estimated else "critical",
        row["alert"],
        magnitude=row["alert_magnitude"],
        magnitude_error=row["alert_magnitude_error"],
        is_severe=bool(row["alert_is_severe"]),
        evidence=parse_evidence(row["alert_evidence"]),
    )
