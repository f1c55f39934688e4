"""Text formatting shared by the views."""

from collections.abc import Sequence
from datetime import datetime

from drift_spark.core.counts import Segment


def format_count(number: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "1,200 rows"."""
    plural_suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural_suffix}"


def format_truncated_list(names: Sequence[str], max_items: int = 3) -> str:
    """Join `names` with commas. If there are more than `max_items`, the last item is "and N more"."""
    if len(names) <= max_items:
        return ", ".join(names)
    listed_count = max_items - 1
    listed_names = ", ".join(names[:listed_count])
    return f"{listed_names} and {len(names) - listed_count:,} more"


def format_segment(segment: Segment) -> str:
    """Format a segment as "Whole table", "region is null" or "region = north"."""
    if segment.key is None:
        return "Whole table"
    if segment.value is None:
        return f"{segment.key} is null"
    return f"{segment.key} = {segment.value}"


def format_window_start(start: datetime) -> str:
    """Format `start` to the minute, omitting the time at midnight."""
    return f"{start:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
