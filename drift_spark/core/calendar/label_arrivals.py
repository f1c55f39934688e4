"""Detect that labels have stopped arriving, from the times at which earlier windows got theirs."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, median_low
from typing import NamedTuple

from drift_spark.core.calendar.windows import DAY, Window

MIN_GRACE_SECONDS = 4 * DAY
"""Labels may be this much later than usual, which covers a long weekend."""
GRACE_INTERVALS = 2
"""They may also be later by this many of the usual intervals between two arrivals."""
DEFAULT_GRACE_SECONDS = 14 * DAY
"""The allowance until `_MIN_ARRIVALS` arrivals have been observed."""
_MIN_ARRIVALS = 3
_RECENT_ARRIVALS = 9


class LabelledWindow(NamedTuple):
    """A non-empty window, and the times of the runs that first measured it and first found a label for it."""

    window: Window
    measured_at: float
    labelled_at: float | None


class LabelOutage(NamedTuple):
    first_unlabelled: Window
    """The window after the newest one with a label."""
    deadline: float
    """The time from which its labels are overdue."""


class _Arrival(NamedTuple):
    """A run that found labels for a window newer than all labelled ones."""

    time: float
    estimated_time: float
    """When the labels are taken to have arrived. A pause between two runs is no evidence that they were late."""
    next_index: int
    """The index of the window after the newest labelled one."""
    wait_seconds: float | None
    """How long the oldest of those windows had waited. None for a backfill that ends with unlabelled windows."""


class LabelSchedule:
    """The arrivals of labels. Each answer depends only on those up to the time in question, so it never changes."""

    def __init__(self, windows: Sequence[LabelledWindow], maturity_seconds: int, expects_labels: bool) -> None:
        """Index the ascending `windows`. With `expects_labels`, labels can be overdue before any has arrived."""
        self._windows = windows
        self._maturity_seconds = maturity_seconds
        self._expects_labels = expects_labels
        self._arrivals = _list_arrivals(windows)
        self._arrival_times = [arrival.time for arrival in self._arrivals]

    def find_outage(self, window: LabelledWindow) -> LabelOutage | None:
        """Return the outage if labels were overdue at the end of `window`, as far as its first measurement knew."""
        arrival_count = bisect_right(self._arrival_times, window.measured_at)
        recent_arrivals = self._arrivals[max(arrival_count - _RECENT_ARRIVALS, 0) : arrival_count]
        if not recent_arrivals and not self._expects_labels:
            return None
        next_index = recent_arrivals[-1].next_index if recent_arrivals else 0
        if next_index >= len(self._windows):
            return None
        first_unlabelled = self._windows[next_index].window
        deadline = first_unlabelled.end + self._compute_max_wait(recent_arrivals)
        return LabelOutage(first_unlabelled, deadline) if window.window.end >= deadline else None

    def _compute_max_wait(self, arrivals: Sequence[_Arrival]) -> float:
        """Return the seconds after its end by which a window must have a label. Medians ignore an earlier outage."""
        waits = [arrival.wait_seconds for arrival in arrivals if arrival.wait_seconds is not None]
        usual_wait = max(median_low(waits or [0]), self._maturity_seconds)
        if len(arrivals) < _MIN_ARRIVALS:
            return usual_wait + DEFAULT_GRACE_SECONDS
        usual_interval = median(later.estimated_time - earlier.time for earlier, later in pairwise(arrivals))
        return usual_wait + max(GRACE_INTERVALS * usual_interval, MIN_GRACE_SECONDS)


def _list_arrivals(windows: Sequence[LabelledWindow]) -> list[_Arrival]:
    """Return the arrivals in order of time."""
    indices_by_time: dict[float, list[int]] = defaultdict(list)
    for index, window in enumerate(windows):
        if window.labelled_at is not None:
            indices_by_time[window.labelled_at].append(index)
    run_times = sorted({*indices_by_time, *(window.measured_at for window in windows)})
    arrivals = []
    next_index = 0
    for time, indices in sorted(indices_by_time.items()):
        new_indices = [index for index in indices if index >= next_index]
        if not new_indices:
            continue
        oldest = windows[new_indices[0]]
        next_index = new_indices[-1] + 1
        previous_run_time = run_times[max(bisect_left(run_times, time) - 1, 0)]
        estimated_time = min(time, previous_run_time + max(oldest.window.end - oldest.window.start, DAY))
        wait_seconds: float | None = estimated_time - oldest.window.end
        if oldest.measured_at >= time:
            has_unlabelled_successor = next_index < len(windows) and windows[next_index].measured_at <= time
            wait_seconds = None if has_unlabelled_successor else 0.0
        arrivals.append(_Arrival(time, estimated_time, next_index, wait_seconds))
    return arrivals
