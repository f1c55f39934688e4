"""Learned arrival lags of a source, used to postpone scoring of windows that are still loading.

Each run records the row count of every recent window. If a later run finds many more rows, the window was still
loading at the earlier run, and the modification times of its files may give the time of the load. Windows that fill
between the same two runs count as one load, so the catch-up after an outage contributes a single sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from drift_spark.core.calendar.windows import DAY, HOUR, WEEK, Window

MIN_COMPLETE_FRACTION = 0.9
"""A window with less than this fraction of its final row count is still loading."""
DEFAULT_WAIT_SECONDS = 6 * HOUR
"""The wait until there are enough lag samples. Most nightly loads finish within it."""
_MIN_SAMPLE_COUNT = 3
_MAX_SAMPLE_COUNT = 28
_MAX_WINDOW_COUNT = 400
_LAG_QUANTILE = 0.75
_LAG_TOLERANCE = 0.25
"""The extra wait, as a fraction of the typical lag. It is at least this fraction of the window, up to one hour."""
# Indices into `ArrivalObservation.write_time_range`.
_FIRST_WRITE = 0
_LAST_WRITE = 1


@dataclass(frozen=True)
class ArrivalObservation:
    """The state of a closed window at the time of one run."""

    window: Window
    row_count: int
    write_time_range: tuple[float, float] | None = None
    """The modification times of its first and last files, if known."""


@dataclass(frozen=True)
class ArrivalHistory:
    """Row counts and lag samples, keyed by `Window.wall`. A lag is in seconds from the window's end."""

    seen_at: float | None = None
    """The time of the last observation."""
    rows: dict[int, int] = field(default_factory=dict)
    """The row counts of the recent closed windows at `seen_at`."""
    first_rows_lag: dict[int, int] = field(default_factory=dict)
    last_rows_lag: dict[int, int] = field(default_factory=dict)

    def with_observations(self, observations: Sequence[ArrivalObservation], now: float) -> "ArrivalHistory":
        """Return the history updated with one run's `observations`.

        `observations` must be ascending and end with the last closed window, even if that window is empty.
        """
        if self.seen_at is None:
            first_rows_lag = _infer_lags_from_files(observations, now, _FIRST_WRITE)
            last_rows_lag = _infer_lags_from_files(observations, now, _LAST_WRITE)
        else:
            grown = [observation for observation in observations if self._was_incomplete(observation)]
            previously_empty = [observation for observation in grown if not self.rows[observation.window.wall]]
            first_rows_lag = self.first_rows_lag | self._sample_lag(previously_empty, observations, now, _FIRST_WRITE)
            last_rows_lag = self.last_rows_lag | self._sample_lag(grown, observations, now, _LAST_WRITE)
        observed_row_counts = {observation.window.wall: observation.row_count for observation in observations}
        return ArrivalHistory(
            seen_at=now,
            rows=_keep_latest_windows(self.rows | observed_row_counts, _MAX_WINDOW_COUNT),
            first_rows_lag=_keep_latest_windows(first_rows_lag, _MAX_SAMPLE_COUNT),
            last_rows_lag=_keep_latest_windows(last_rows_lag, _MAX_SAMPLE_COUNT),
        )

    def is_loading(
        self, window: Window, row_count: int, now: float, typical_row_count: float, default_wait_seconds: int
    ) -> bool:
        """Return whether `window` is incomplete and its remaining rows are not yet overdue at `now`.

        `typical_row_count` applies if no earlier window has rows, and `default_wait_seconds` if there are too few
        lag samples.
        """
        expected_row_count = self._estimate_row_count(window, typical_row_count)
        if row_count and row_count >= MIN_COMPLETE_FRACTION * expected_row_count:
            return False
        lags = self.last_rows_lag if row_count else self.first_rows_lag
        return now < window.end + _compute_wait_seconds(window, lags, default_wait_seconds)

    def _was_incomplete(self, observation: ArrivalObservation) -> bool:
        """Return whether the previous run saw this window while it was still loading."""
        previous_row_count = self.rows.get(observation.window.wall, observation.row_count)
        return previous_row_count < MIN_COMPLETE_FRACTION * observation.row_count

    def _estimate_row_count(self, window: Window, typical_row_count: float) -> float:
        """Return the row count one week before `window`, or else the median of the last 7 non-empty windows."""
        previous_week_count = self.rows.get(window.wall - WEEK)
        if previous_week_count:
            return previous_week_count
        earlier_counts = [row_count for wall, row_count in self.rows.items() if wall < window.wall and row_count]
        if earlier_counts:
            return median(earlier_counts[-7:])
        return typical_row_count

    def _sample_lag(
        self,
        late_observations: Sequence[ArrivalObservation],
        observations: Sequence[ArrivalObservation],
        now: float,
        write_index: int,
    ) -> dict[int, int]:
        """Return at most one lag sample.

        The sample is from the oldest late window or, if there is none, from the newest window if it already had rows
        when first observed.
        """
        assert self.seen_at is not None
        if late_observations:
            observation = late_observations[0]
            arrival_time = self.seen_at
        elif observations and observations[-1].row_count and observations[-1].window.wall not in self.rows:
            observation = observations[-1]
            arrival_time = observation.window.end
        else:
            return {}
        if observation.write_time_range:
            write_time = observation.write_time_range[write_index]
            if arrival_time < write_time <= now:
                arrival_time = write_time
        return {observation.window.wall: _compute_lag(observation.window, arrival_time)}


def _compute_wait_seconds(window: Window, lags: Mapping[int, int], default_wait_seconds: int) -> float:
    """Return how long after its end `window` may still be loading."""
    width = window.end - window.start
    typical_lag = _estimate_lag(window, lags)
    wait_seconds = 0.0
    if typical_lag:
        min_tolerance = min(_LAG_TOLERANCE * width, HOUR)
        wait_seconds = typical_lag + max(_LAG_TOLERANCE * typical_lag, min_tolerance)
    if len(lags) < _MIN_SAMPLE_COUNT:
        # The only sample may be an outage.
        max_wait = (1 + _LAG_TOLERANCE) * max(width, DAY)
        min_wait = min(width, default_wait_seconds)
        wait_seconds = min(wait_seconds, max_wait)
        wait_seconds = max(wait_seconds, min_wait)
    return wait_seconds


def _estimate_lag(window: Window, lags: Mapping[int, int]) -> int:
    """Return the upper quartile of `lags`, or the lag of this window in both previous weeks if that is longer."""
    if not lags:
        return 0
    sorted_lags = sorted(lags.values())
    quantile_index = int(_LAG_QUANTILE * (len(sorted_lags) - 1))
    # A source that loads only on working days is late every weekend.
    weekly_lag = min(lags.get(window.wall - week_count * WEEK, 0) for week_count in (1, 2))
    return max(sorted_lags[quantile_index], weekly_lag)


def _infer_lags_from_files(observations: Sequence[ArrivalObservation], now: float, write_index: int) -> dict[int, int]:
    """Return lag samples from file modification times.

    Files that were written in bulk or long after their window, as by a backfill or a compaction, are ignored.
    """
    writes = []
    for observation in observations:
        if observation.write_time_range:
            writes.append((observation.window, observation.write_time_range[write_index]))
    lags = {}
    for (_, previous_write_time), (window, write_time) in pairwise(writes):
        is_separate_load = write_time - previous_write_time > (window.end - window.start) / 2
        is_near_window = window.start <= write_time <= min(now, window.end + 2 * DAY)
        if is_separate_load and is_near_window:
            lags[window.wall] = _compute_lag(window, write_time)
    return lags


def _compute_lag(window: Window, arrival_time: float) -> int:
    return max(0, round(arrival_time - window.end))


def _keep_latest_windows(value_by_window: Mapping[int, int], window_count: int) -> dict[int, int]:
    sorted_items = sorted(value_by_window.items())
    return dict(sorted_items[-window_count:])
