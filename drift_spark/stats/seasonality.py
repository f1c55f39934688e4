"""Seasonal phases: groups of windows at the same time of the day or week."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drift_spark.core.bins import IntArray
from drift_spark.core.calendar.windows import DAY, HOUR, Window

_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday.
_SEPARATE_WEEKDAYS = (0, 1, 2, 3, 4, 5, 6)
_SEPARATE_WEEKEND = (0, 0, 0, 0, 0, 1, 1)
_SINGLE_DAY_TYPE = (0, 0, 0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Seasonality:
    """A mapping from a window to a phase, by its day type and its time slot on the local clock."""

    day_types: tuple[int, ...] = _SINGLE_DAY_TYPE
    """The type of each weekday, from Monday."""
    slot_seconds: int = DAY

    @property
    def phase_count(self) -> int:
        return (max(self.day_types) + 1) * self._slots_per_day

    @property
    def _slots_per_day(self) -> int:
        return DAY // self.slot_seconds

    def assign_phases(self, windows: Sequence[Window]) -> IntArray:
        wall_times = np.array([window.wall for window in windows], dtype=np.int64)
        epoch_days, seconds_of_day = np.divmod(wall_times, DAY)
        weekdays = (epoch_days + _EPOCH_WEEKDAY) % 7
        day_types = np.array(self.day_types, dtype=np.int64)[weekdays]
        return np.asarray(day_types * self._slots_per_day + seconds_of_day // self.slot_seconds)


def list_seasonalities(width: int) -> list[Seasonality]:
    """List the seasonalities that windows of `width` seconds can have, finest first. The last has a single phase."""
    if width > DAY:
        return [Seasonality()]
    slot_seconds = HOUR if HOUR % width == 0 else width
    seasonalities = [
        Seasonality(_SEPARATE_WEEKDAYS, slot_seconds),
        Seasonality(_SEPARATE_WEEKEND, slot_seconds),
        Seasonality(_SINGLE_DAY_TYPE, slot_seconds),
    ]
    if slot_seconds != DAY:
        seasonalities.append(Seasonality())
    return seasonalities


def select_finest_seasonality(windows: Sequence[Window], width: int) -> Seasonality:
    """Select the finest seasonality with at least two `windows` in every phase, so that they can be compared."""
    for seasonality in list_seasonalities(width):
        window_counts = np.bincount(seasonality.assign_phases(windows), minlength=seasonality.phase_count)
        if window_counts.min() >= 2:
            return seasonality
    return Seasonality()
