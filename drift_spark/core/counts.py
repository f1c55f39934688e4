"""The exact row counts that a scan returns to the driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drift_spark.core.bins import BinSpec, IntArray
from drift_spark.core.calendar.windows import Window


class Segment(NamedTuple):
    """The rows whose column `key` holds `value`. A value of None is SQL's null; a key of None is all rows."""

    key: str | None
    value: str | None


WHOLE_TABLE = Segment(None, None)
ROUNDED_DECIMALS = 4


class FeatureState(IntEnum):
    """Whether a feature has counts in a window. Its cells are all zero unless it is COUNTED."""

    COUNTED = 0
    MISSING_COLUMN = 1
    TYPE_CHANGED = 2
    UNMONITORED = 3


BROKEN_COLUMN_STATES = (FeatureState.MISSING_COLUMN, FeatureState.TYPE_CHANGED)


@dataclass(frozen=True)
class ValueProfile:
    """The result of a follow-up scan of one feature in one window, over the whole table."""

    quantiles: tuple[float, ...] = ()
    """Numeric: the finite values' 1st to 99th percentiles, to about 0.1% of their value. Empty if none."""
    values: tuple[tuple[str, int], ...] = ()
    """Categorical: up to five most frequent values that have no dedicated cell, with their row counts."""
    point_masses: tuple[tuple[float, int], ...] = ()
    """Numeric: the minimum, maximum, mode and outermost frequent values with their row counts, if repeated and 0.1%
    from any other value."""
    rounded: tuple[float, ...] = ()
    """Numeric: element i is the proportion of values with at most i decimals, for i below ROUNDED_DECIMALS."""
    finite_count: int | None = None
    """Numeric: the number of finite values. The other present values are infinite."""
    respelled_count: int | None = None
    """Long-tailed: a lower bound on the rows that have a named category with other whitespace or letter case."""


class SimilarColumn(NamedTuple):
    """An added column, and its PSI against the reference of a feature that is missing."""

    name: str
    psi: float


@dataclass
class WindowDetails:
    """The schema changes, new segments and value profiles of one window."""

    added_columns: list[str] = field(default_factory=list)
    """Columns that the source has in this window and did not have when the baseline was frozen."""
    new_types: dict[str, str] = field(default_factory=dict)
    """For each TYPE_CHANGED feature, its current type, such as "text"."""
    new_segments: list[tuple[Segment, int]] = field(default_factory=list)
    """Segments that the reference lacks, with their row counts."""
    value_profiles: dict[str, ValueProfile] = field(default_factory=dict)
    similar_columns: dict[str, SimilarColumn] = field(default_factory=dict)
    """For a MISSING_COLUMN feature, the closest of `added_columns`."""


@dataclass(frozen=True)
class Counts:
    """Row counts by window, segment, feature and cell, in the order of one baseline's segments and bin specs."""

    windows: Sequence[Window]
    """In ascending order."""
    rows: IntArray
    """Shape [window, segment]."""
    cells: Sequence[IntArray]
    """For each feature, an array of shape [window, segment, cell]."""
    state: NDArray[np.int8]
    """`FeatureState` values of shape [window, feature]."""
    details: Sequence[WindowDetails]

    @classmethod
    def empty(cls, windows: Sequence[Window], segment_count: int, bin_specs: Sequence[BinSpec]) -> "Counts":
        """Create all-zero counts in which every feature is COUNTED."""
        window_count = len(windows)
        cells = [np.zeros((window_count, segment_count, bin_spec.cell_count), dtype=np.int64) for bin_spec in bin_specs]
        return cls(
            windows=windows,
            rows=np.zeros((window_count, segment_count), dtype=np.int64),
            cells=cells,
            state=np.zeros((window_count, len(bin_specs)), dtype=np.int8),
            details=[WindowDetails() for _ in windows],
        )

    def select_windows(self, window_indices: Sequence[int]) -> "Counts":
        """Return the counts of the windows at `window_indices`. Arrays are copied, and `details` items are shared."""
        index_array = np.asarray(window_indices, dtype=np.int64)
        return Counts(
            windows=[self.windows[index] for index in window_indices],
            rows=self.rows[index_array],
            cells=[feature_cells[index_array] for feature_cells in self.cells],
            state=self.state[index_array],
            details=[self.details[index] for index in window_indices],
        )

    def concat_windows(self, later: "Counts") -> "Counts":
        """Return these windows followed by those of `later`, which must have the same segments and features."""
        return Counts(
            [*self.windows, *later.windows],
            np.concatenate([self.rows, later.rows]),
            [np.concatenate(pair) for pair in zip(self.cells, later.cells, strict=True)],
            np.concatenate([self.state, later.state]),
            [*self.details, *later.details],
        )
