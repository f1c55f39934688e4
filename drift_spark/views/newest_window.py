"""The summary of which features were evaluated in a monitor's newest window."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.views.display_labels import get_display_label
from drift_spark.views.formatting import format_count, format_segment, format_truncated_list

NEWEST_WINDOW_COLUMNS = ("window_start", "window_end", "segment_key", "segment_value", "feature", "n_rows", "status")
_MAX_LISTED_NAMES = 6


@dataclass(frozen=True)
class UnevaluatedResults:
    """The results that share a status other than ok or drift."""

    status: str
    features: list[str]
    """The features that have this status in the whole table."""
    segments: list[str]
    """The segments in which other features have this status."""

    @property
    def description(self) -> str:
        names = format_truncated_list([*self.features, *self.segments], _MAX_LISTED_NAMES)
        return f"{get_display_label(self.status).text}: {names}"


@dataclass(frozen=True)
class NewestWindow:
    """The newest scored window. Its feature counts refer to the whole table."""

    start: datetime
    end: datetime
    n_rows: int
    n_features: int
    n_judged: int
    """The number of features with status ok or drift."""
    n_drifted: int
    not_judged: list[UnevaluatedResults]

    @property
    def description(self) -> str:
        if not self.n_judged:
            return "No feature could be evaluated in the newest window."
        feature_count = format_count(self.n_features, "feature")
        description = f"{self.n_drifted:,} of {feature_count} drifted in the newest window"
        if self.n_judged < self.n_features:
            description += f"; {self.n_features - self.n_judged:,} could not be evaluated"
        return f"{description}."


def summarize_newest_window(results: pa.Table, calendar: Calendar) -> NewestWindow | None:
    """Summarise all `results` of one window. Return None if there is no whole-table row."""
    rows = results.sort_by("feature").to_pylist()
    whole_table_rows = [row for row in rows if row["segment_key"] is None]
    if not whole_table_rows:
        return None
    statuses = [row["status"] for row in whole_table_rows]
    return NewestWindow(
        start=calendar.to_local_datetime(whole_table_rows[0]["window_start"]),
        end=calendar.to_local_datetime(whole_table_rows[0]["window_end"]),
        n_rows=max(row["n_rows"] or 0 for row in whole_table_rows),
        n_features=len(whole_table_rows),
        n_judged=statuses.count("ok") + statuses.count("drift"),
        n_drifted=statuses.count("drift"),
        not_judged=_group_unevaluated_results(rows),
    )


def _group_unevaluated_results(rows: list[dict[str, Any]]) -> list[UnevaluatedResults]:
    """Group the rows whose status is neither ok nor drift by status, in alphabetical order."""
    features_by_status: dict[str, dict[Segment, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["status"] not in ("ok", "drift"):
            segment = Segment(row["segment_key"], row["segment_value"])
            features_by_status[row["status"]][segment].append(row["feature"])
    return [_build_unevaluated_results(status, features_by_status[status]) for status in sorted(features_by_status)]


def _build_unevaluated_results(status: str, features_by_segment: dict[Segment, list[str]]) -> UnevaluatedResults:
    whole_table_features = features_by_segment.get(WHOLE_TABLE, [])
    segment_names = []
    for segment, features in features_by_segment.items():
        if not set(features).issubset(whole_table_features):
            segment_names.append(format_segment(segment))
    return UnevaluatedResults(status, whole_table_features, sorted(segment_names))
