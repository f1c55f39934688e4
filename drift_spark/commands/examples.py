"""Example rows of an incident, read from the source."""

from dataclasses import replace

from drift_spark.config.model import Config
from drift_spark.core.bins import OTHER_LABEL, BinSpec
from drift_spark.core.calendar.windows import Window
from drift_spark.core.count_request import CountRequest
from drift_spark.core.findings import Finding
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.detection.diagnosis.slice_localization import get_affected_cells
from drift_spark.incidents.model import Incident
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.context.stored_state import StoredState
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.profiling.example_rows import (
    ExampleRow,
    build_cell_filter_sql,
    build_segment_filter_sql,
    fetch_example_rows,
)
from drift_spark.spark.sources.expressions.row_filter import filter_schema_groups
from drift_spark.spark.sources.schema_groups import SchemaGroup


def fetch_incident_examples(
    config: Config, state: StoredState, sources: MonitorSources, incident: Incident, limit: int
) -> list[ExampleRow]:
    """Fetch example rows from the incident's first window, within its slice, segment and affected cells if known."""
    window = config.calendar.get_window_at(incident.since)
    finding = _find_primary_finding(state, incident, window)
    if finding is None:
        return []
    stored = state.baselines[state.scored_windows.entries[window].baseline_version]
    privacy = state.reader.privacy
    sources.apply_baseline_metadata(stored.metadata)
    source = sources.open_live(window.start)
    bin_spec = next((spec for spec in stored.baseline.bin_specs if spec.name == finding.feature), None)
    if bin_spec:
        request = CountRequest([window.span], [bin_spec])
        source = TopicAssigner(stored.metadata.descriptors).assign_topics(source, request)
    if finding.slice:
        schema_groups = filter_schema_groups(source.schema_groups, finding.slice, source.timestamp_parser)
        source = replace(source, schema_groups=schema_groups)
    return fetch_example_rows(
        source, lambda group: _build_filter_sql(group, finding, bin_spec, privacy), [window.span], limit
    )


def _find_primary_finding(state: StoredState, incident: Incident, window: Window) -> Finding | None:
    """Return the incident's most specific finding in `window`, or None if that was never scored (a stale source)."""
    if window not in state.scored_windows.entries:
        return None
    alerts = [alert for alert in incident.alerts if alert.window_start == window.start]
    subjects = {(alert.segment, alert.feature, alert.kind) for alert in alerts}
    window_findings = state.scored_windows.read_detection_results([window])[window].findings
    findings = [finding for finding in window_findings if (finding.segment, finding.feature, finding.kind) in subjects]
    if findings:
        return max(findings, key=_rank_finding)
    # Performance and joint drift alerts have no finding in `results`, and apply to every row of their segment.
    return Finding(window.start, alerts[0].segment, None, alerts[0].kind, alerts[0].severity, "")


def _rank_finding(finding: Finding) -> tuple[bool, bool, bool]:
    return get_affected_cells(finding) is not None, finding.slice is not None, finding.severity == "critical"


def _build_filter_sql(group: SchemaGroup, finding: Finding, bin_spec: BinSpec | None, privacy: PrivacyPolicy) -> str:
    conditions = ["true"]
    if finding.segment.key and finding.segment.value != OTHER_LABEL:
        conditions.append(build_segment_filter_sql(group, finding.segment, privacy))
    affected_cells = get_affected_cells(finding)
    if bin_spec and affected_cells:
        conditions.append(build_cell_filter_sql(group, bin_spec, affected_cells, privacy))
    return " AND ".join(conditions)
