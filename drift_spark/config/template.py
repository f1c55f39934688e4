"""The commented config that `init` writes."""

import json
import re
from dataclasses import dataclass

from drift_spark.config.model import AlertsConfig, SourceConfig
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.columns.feature_selection import FeatureSelection


@dataclass(frozen=True)
class ConfigProposal:
    """The settings that `init` infers from a source."""

    timestamp: str
    timestamp_format: str | None
    calendar: Calendar
    rows_per_window: int
    reference_start: int
    reference_end: int
    column_selection: FeatureSelection
    source: SourceConfig
    training_source: SourceConfig | None = None
    """A training set to use as the reference. If set, the reference period becomes the calibration period."""
    scan_recommendation: str | None = None
    """A message for the user about a setting that would make runs faster."""
    holidays: str | None = None
    """The value of `alerts.holidays`."""


def render_starter_config(name: str, store_path: str, proposal: ConfigProposal) -> str:
    """Return the YAML text of a config for the monitor `name`."""
    lines = [
        f"name: {_format_scalar(name)}",
        *_render_source(proposal.source),
        *_render_time_settings(proposal),
        "",
        *_render_reference(proposal),
        "",
        *_render_features(proposal.column_selection),
        "",
        "# segments: [country]  # columns to slice by",
        "# model: {task: binary, score: probability, label: outcome}",
        "# notify: [{url_env: SLACK_URL, severity: critical}]",
        "",
    ]
    lines.extend(_render_alerts(proposal))
    lines.append("store:")
    lines.append(f"  path: {_format_scalar(store_path)}")
    return "\n".join(lines) + "\n"


def _render_source(source: SourceConfig) -> list[str]:
    lines = ["source:"]
    for key, value in source.model_dump(exclude_defaults=True, exclude={"columns"}).items():
        yaml_value = json.dumps(value) if isinstance(value, dict) else _format_scalar(value)
        lines.append(f"  {key}: {yaml_value}")
    if source.columns:
        lines.append("  columns:  # name: Spark SQL")
        for column, expression in source.columns.items():
            lines.append(f"    {_format_scalar(column)}: {_format_scalar(expression)}")
    return lines


def _render_time_settings(proposal: ConfigProposal) -> list[str]:
    calendar = proposal.calendar
    lines = [f"timestamp: {_format_scalar(proposal.timestamp)}"]
    if proposal.timestamp_format:
        lines.append(f"timestamp_format: {_format_scalar(proposal.timestamp_format)}")
    lines.append(f"window: {calendar.window}  # about {proposal.rows_per_window:,} rows in each")
    lines.append(f"timezone: {calendar.zone}  # of the windows, of times without a zone, and of the dates below")
    return lines


def _render_reference(proposal: ConfigProposal) -> list[str]:
    lines = []
    period_key = "reference"
    if proposal.training_source:
        period_key = "calibration"
        lines.append("reference:")
        lines.extend(f"  {line}" for line in _render_source(proposal.training_source))
        lines.append("")
    lines.append("# A period of known-good data, long enough to cover its normal variation.")
    lines.append(f"{period_key}:")
    lines.append(f"  start: {proposal.calendar.format_instant(proposal.reference_start)}")
    lines.append(f"  end: {proposal.calendar.format_instant(proposal.reference_end)}  # not included")
    return lines


def _render_alerts(proposal: ConfigProposal) -> list[str]:
    lines = []
    if proposal.rows_per_window < AlertsConfig().min_rows:
        min_rows = max(1, proposal.rows_per_window // 2)
        lines.append(f"  min_rows: {min_rows}  # the windows are too small for the default")
    if proposal.holidays:
        lines.append(f"  holidays: {_format_scalar(proposal.holidays)}  # few rows on these days do not page")
    return ["alerts:", *lines] if lines else []


def _render_features(selection: FeatureSelection) -> list[str]:
    lines = ["features:"]
    for feature in selection.features:
        lines.append(f"  - {_format_scalar(feature)}")
    for column, reason in selection.exclusion_reasons.items():
        if reason:
            lines.append(f"  # - {_format_scalar(column)}  # excluded: {reason}")
    lines.append(f"categorical: {_format_sequence(selection.categorical)}  # numbers that are codes")
    if selection.text:
        lines.append(f"text: {_format_sequence(selection.text)}  # monitored by length, script and unknown words")
    if selection.embeddings:
        lines.append(f"embeddings: {_format_sequence(selection.embeddings)}  # monitored by cluster, topic and norm")
    return lines


def _format_sequence(names: list[str]) -> str:
    items = ", ".join(map(_format_scalar, names))
    return f"[{items}]"


def _format_scalar(value: str) -> str:
    """Return a YAML scalar that `load_config` parses as exactly `value`, quoted only if necessary."""
    if re.fullmatch(r"[\w./][\w./-]*", value) and value.lower() != "null":
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
