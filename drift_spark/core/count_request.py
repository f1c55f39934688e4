"""The parameters of a scan that counts rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from drift_spark.core.bins import BinSpec
from drift_spark.core.calendar.windows import ALL_TIME, Span
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.privacy.digests import PrivacyPolicy


@dataclass(frozen=True)
class CountRequest:
    """The windows, features and segments to count. The resulting `Counts` has its axes in the same order."""

    windows: Sequence[Span]
    """At least one span, ascending and disjoint. Rows outside these spans are not counted."""
    bin_specs: Sequence[BinSpec] = ()
    segments: Sequence[Segment] = (WHOLE_TABLE,)
    privacy: PrivacyPolicy = field(default_factory=PrivacyPolicy)
    """The policy that matches source values to the tokens among the categories and segments."""

    @property
    def spans(self) -> Sequence[Span] | None:
        """The time ranges to read. None if the windows cover all time, so that rows without a timestamp count too."""
        first_start = self.windows[0][0]
        last_end = self.windows[-1][1]
        if (first_start, last_end) == ALL_TIME:
            return None
        return self.windows

    @property
    def segment_columns(self) -> list[str]:
        """The distinct segment columns, in order of first appearance."""
        columns = [segment.key for segment in self.segments if segment.key]
        return list(dict.fromkeys(columns))
