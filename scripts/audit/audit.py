"""Audit the alerts and incidents of one monitor."""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

import scripts.audit.table_clauses  # noqa: F401 - registers its clauses and those of feature_clauses
from scripts.audit.alert_audit import AlertAudit, Check
from scripts.audit.charts import ReportCharts
from scripts.audit.clauses import QUOTED_PATTERN, check_message, parse_quoted
from scripts.audit.location_clauses import UNIFORM_STATEMENT, check_implicit_slice
from scripts.audit.monitors import MonitorRecord
from scripts.audit.source_rows import SourceRows

_LOCATION = re.compile(f"It is where|It began in the rows where|{UNIFORM_STATEMENT}")
_OTHER_FEATURES = re.compile(rf" Also: (?P<names>(?:{QUOTED_PATTERN}(?:, | and )?)+)(?:(?P<count>\d+) more)?\.$")


@dataclass
class AuditResult:
    alert_count: int = 0
    chart_count: int = 0
    incident_count: int = 0
    checks: list[Check] = field(default_factory=list)

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.is_true]


def audit_monitor(record: MonitorRecord) -> AuditResult:
    """Check every active alert and its chart, and every incident that is not withdrawn."""
    source = SourceRows(record)
    charts = ReportCharts(record.report_html)
    alerts = record.tables["alerts"].query("state == 'active'").sort_values(["window_start", "alert_id"])
    result = AuditResult(alert_count=len(alerts))
    for alert in alerts.itertuples():
        audit = audit_alert(source, alert)
        result.chart_count += charts.check_chart(audit)
        result.checks += audit.checks
    for incident in record.tables["incidents"].query("state != 'withdrawn'").itertuples():
        result.incident_count += 1
        result.checks += _check_incident(incident, alerts[alerts.incident_id == incident.incident_id])
    return result


def audit_alert(source: SourceRows, alert: Any) -> AlertAudit:
    """Check the message and the slice of `alert`, a row of the `alerts` table."""
    audit = AlertAudit(source, alert)
    check_message(audit)
    check_implicit_slice(audit)
    return audit


def _check_incident(incident: Any, alerts: pd.DataFrame) -> list[Check]:
    """Check that the incident's message consists of its alerts' messages, its slice and its other features."""
    subject = f"incident {incident.incident_id}: {incident.message}"
    locations = _LOCATION.findall(incident.message)
    has_slice = pd.notna(incident.slice)
    is_consistent = len(locations) <= 1 and not (has_slice and UNIFORM_STATEMENT in locations)
    checks = [Check("location", is_consistent, f"it has the slice {incident.slice} and states {locations}", subject)]
    remainder = incident.message
    if has_slice:
        checks.append(Check("location", incident.slice in set(alerts.slice), "no alert has its slice", subject))
        remainder = remainder.replace(f" It began in the rows where {incident.slice}.", "")
    if match := _OTHER_FEATURES.search(remainder):
        names = {parse_quoted(name) for name in re.findall(QUOTED_PATTERN, match["names"])}
        other_features = set(alerts.feature.dropna()) - {incident.feature}
        is_true = names <= other_features and len(names) + int(match["count"] or 0) == len(other_features)
        checks.append(Check("statement", is_true, f"its other features are {other_features}", subject))
        remainder = remainder[: match.start()]
    for message in sorted(set(alerts.message), key=len, reverse=True):
        remainder = remainder.replace(message, "")
    checks.append(Check("statement", not remainder.strip(), f"no alert states {remainder!r}", subject))
    return checks
