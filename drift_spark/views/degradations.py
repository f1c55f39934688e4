"""The metrics that caused a window's verdict, or its warning while labels are awaited."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from drift_spark.core.formatting import format_distinct_numbers
from drift_spark.core.metric_direction import get_metric_direction, is_worse_than_threshold
from drift_spark.views.display_labels import get_display_label

DEGRADATION_COLUMNS = ("metric", "value", "estimate", "threshold", "verdict", "alert")
DEGRADED_VERDICTS = ("harmful_drift", "check_labels")


@dataclass(frozen=True)
class Degradation:
    """A metric that is worse than its threshold."""

    metric: str
    value: float
    threshold: float
    is_estimated: bool

    @property
    def description(self) -> str:
        """A clause such as "Accuracy fell to 0.71, below its threshold of 0.8"."""
        value, threshold = format_distinct_numbers([self.value, self.threshold])
        subject = get_display_label(self.metric).text
        if self.is_estimated:
            subject = f"The estimate of {subject}"
        if get_metric_direction(self.metric) > 0:
            return f"{subject} fell to {value}, below its threshold of {threshold}"
        return f"{subject} rose to {value}, above its threshold of {threshold}"


def find_degradations(rows: Iterable[Mapping[str, Any]]) -> list[Degradation]:
    """Find the degraded metrics in the `performance` rows of one window and segment, the alerting metric first.

    A segment's rows have a verdict but no alert if the whole table has one, so values are compared with thresholds.
    """
    degradations = []
    for row in sorted(rows, key=lambda row: (row["alert"] is None, row["metric"])):
        is_estimated = row["verdict"] == "awaiting_labels"
        value = row["estimate"] if is_estimated else row["value"]
        may_be_degraded = row["alert"] is not None or row["verdict"] in DEGRADED_VERDICTS
        if may_be_degraded and is_worse_than_threshold(row["metric"], value, row["threshold"]):
            degradations.append(Degradation(row["metric"], value, row["threshold"], is_estimated))
    return degradations
