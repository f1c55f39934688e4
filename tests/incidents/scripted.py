"""Alerts derived from scripted findings. A scenario is a string with one symbol per day.

| Symbol | Finding |
|---|---|
| `.`, `?` | None, in a day with rows and in one without |
| `w`, `c` | An untracked break with severity warning, and a critical one |
| `1` to `9` | A tracked critical break: that many tenths of the values are missing. Severe from 6 |
| `-` | The tracked break is carried |
| `d`, `D`, `e` | Drift in the feature as a warning and as critical; drift in the feature `other` |
| `p`, `P` | A drop in performance, and a severe one |
"""

from dataclasses import replace

from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.core.findings import Finding
from drift_spark.core.magnitude import compute_proportion_magnitude
from drift_spark.incidents.lifecycle import MonitorContext, derive_alerts
from drift_spark.incidents.model import WindowObservation

CALENDAR = Calendar("1d", "UTC")
_ROW_COUNT = 1000


def build_missing_finding(day, proportion, onset_day, feature="x"):
    magnitude = compute_proportion_magnitude(proportion, 0, _ROW_COUNT)
    finding = Finding(day * DAY, WHOLE_TABLE, feature, "missing_values", "critical", f"{proportion:.0%}", "recent")
    return replace(
        finding,
        since=onset_day * DAY,
        magnitude=magnitude.value,
        magnitude_error=magnitude.error,
        is_severe=proportion > 0.5,
    )


def build_finding(symbol, day, onset_day, feature):
    window_start = day * DAY
    if symbol in "pP":
        magnitude = 1.0 if symbol == "P" else 0.2
        finding = Finding(window_start, WHOLE_TABLE, None, "performance", "critical", "")
        return replace(finding, magnitude=magnitude, is_severe=symbol == "P")
    if symbol in "dDe":
        severity = "critical" if symbol == "D" else "warning"
        return Finding(
            window_start, WHOLE_TABLE, "other" if symbol == "e" else feature, "shift", severity, "", "frozen"
        )
    if symbol in "wc":
        severity = "warning" if symbol == "w" else "critical"
        return Finding(window_start, WHOLE_TABLE, feature, "shift", severity, f"day {day}")
    if symbol == "-":
        return replace(build_missing_finding(day, 0, onset_day, feature), carried=True)
    return build_missing_finding(day, int(symbol) / 10, onset_day, feature)


def build_observation(day, has_rows=True):
    segments = frozenset([WHOLE_TABLE] if has_rows else [])
    return WindowObservation(CALENDAR.get_window_at(day * DAY), 1, has_rows, segments, segments)


def parse_scenario(scenario, feature="x"):
    """Return the findings and the observations of `scenario`."""
    findings = []
    onset_day = 0
    for day, symbol in enumerate(scenario):
        if symbol not in ".?":
            findings.append(build_finding(symbol, day, onset_day, feature))
        if symbol not in "123456789-":
            onset_day = day + 1
    return findings, [build_observation(day, symbol != "?") for day, symbol in enumerate(scenario)]


def derive_scenario(scenario, stored_alerts=(), newest_version=1, feature="x", reference_span=None, **context):
    """Replay all of `scenario`, at the end of its last day. `context` holds fields of MonitorContext."""
    findings, timeline = parse_scenario(scenario, feature)
    newest = (newest_version, reference_span)
    return derive_alerts("m", findings, timeline, stored_alerts, len(scenario) * DAY, MonitorContext(**context), newest)
