"""A feature's cells, which Spark counts, and its PSI bins, which are unions of cells."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
FeatureKind = Literal["numeric", "categorical"]
FeatureRole = Literal["feature", "score", "prediction"]
TypeCategory = Literal["number", "text", "boolean", "untyped", "empty", "time", "unsupported"]
"""`untyped` is a CSV or JSON field, which may hold any value. `empty` is a column whose type is always null."""

OTHER_LABEL = "(other)"
MISSING_LABEL = "(missing)"
_RESERVED_LABEL_PATTERN = re.compile(f"'*({re.escape(OTHER_LABEL)}|{re.escape(MISSING_LABEL)})'*")
MAX_EXACT_CATEGORIES = 256
"""A column with at most this many distinct values has one cell per value."""
LONG_TAIL_CATEGORIES = 50
"""The minimum number of values with a dedicated cell, in a column that exceeds MAX_EXACT_CATEGORIES."""
LONG_TAIL_CELLS = 32
"""The number of hash cells for the remaining values of such a column."""
_PROPORTION_ERROR = 0.0101
"""A value's proportion is estimated from percentiles, so it may be underestimated by this much."""
_TIED_CELL_PROPORTION = 0.02
"""A value that holds this proportion of the reference gets a dedicated cell."""
_MAX_CUT_VALUE = 1e300
"""No cut fits above the largest double, a common sentinel. Values beyond this limit share a cell with infinity."""


@dataclass(frozen=True)
class BinSpec:
    """The cells and PSI bins of one feature. The last cell and the last bin always hold the missing values.

    Numeric: cell i is [cuts[i-1], cuts[i]), and the two outer cells are unbounded. The first and last cuts enclose
    the reference, so the outer cells hold the values outside its range. Each cut lies slightly above or below a
    reference value, so that rounding error cannot move that value to another cell. A reference without a finite
    value has no cuts.

    Categorical: one cell for each of `categories`, most frequent first, then the cells of all other values. If
    `categories` holds every reference value there is one such cell, which counts new values. A `long_tail` column
    distributes its other values over several cells by hash, so that one value that dominates the tail is detectable.
    """

    name: str
    kind: FeatureKind
    role: FeatureRole = "feature"
    cuts: tuple[float, ...] = ()
    cut_values: tuple[float, ...] = ()
    """For each cut, the reference value next to it."""
    edges: tuple[float, ...] = ()
    """The cuts that bound PSI bins."""
    categories: tuple[str, ...] = ()
    top_category_count: int = 0
    """The number of categories with a dedicated PSI bin."""
    long_tail: bool = False

    @property
    def other_cell_count(self) -> int:
        return LONG_TAIL_CELLS if self.long_tail else 1

    @property
    def cell_count(self) -> int:
        """The number of cells, including the cell of missing values."""
        if self.kind == "numeric":
            return len(self.cuts) + 2
        return len(self.categories) + self.other_cell_count + 1

    @cached_property
    def bin_starts(self) -> IntArray:
        """The index of each bin's first cell."""
        if self.kind == "numeric":
            edge_indices = np.searchsorted(self.cuts, self.edges)
            first_cells = [0, *(edge_indices + 1)]
        else:
            first_cells = list(range(self.top_category_count + 1))
        missing_cell = self.cell_count - 1
        return np.array([*first_cells, missing_cell], dtype=np.int64)

    def to_bins(self, cell_counts: IntArray) -> IntArray:
        """Sum counts of shape [..., cell] into counts of shape [..., bin]."""
        return np.add.reduceat(cell_counts, self.bin_starts, axis=-1, dtype=np.int64)

    @cached_property
    def bin_labels(self) -> tuple[str, ...]:
        """Distinct labels. A category that is named like one of the last two bins is quoted."""
        if self.kind == "categorical":
            category_labels = map(_format_category_label, self.categories[: self.top_category_count])
            return (*category_labels, OTHER_LABEL, MISSING_LABEL)
        cell_ranges = itertools.pairwise(self.bin_starts.tolist())
        range_labels = [self.format_cell_range(start, end - 1) for start, end in cell_ranges]
        return (*range_labels, MISSING_LABEL)

    def bound_median(self, cell_counts: IntArray) -> tuple[float, float]:
        """Return the closed bounds of a numeric feature's median. A bound outside the reference's range is infinite.

        `cell_counts` has shape [cell], and must count a present value.
        """
        first_cell, last_cell = find_median_cells(cell_counts)
        cell_bounds = [-np.inf, *self.cut_values, np.inf]
        return cell_bounds[first_cell], cell_bounds[last_cell + 1]

    def format_cell_range(self, first_cell: int, last_cell: int) -> str:
        """Format the interval of the numeric cells from `first_cell` to `last_cell`, both inclusive."""
        lower_index = first_cell - 1
        upper_index = last_cell
        has_lower_bound = lower_index >= 0
        has_upper_bound = upper_index < len(self.cuts)
        is_lower_closed = has_lower_bound and self.cuts[lower_index] < self.cut_values[lower_index]
        is_upper_closed = has_upper_bound and self.cuts[upper_index] > self.cut_values[upper_index]
        labels = self._cut_value_labels

        if has_lower_bound and has_upper_bound:
            if self.cut_values[lower_index] == self.cut_values[upper_index]:
                return f"= {labels[lower_index]}"
            opening_bracket = "[" if is_lower_closed else "("
            closing_bracket = "]" if is_upper_closed else ")"
            return f"{opening_bracket}{labels[lower_index]}, {labels[upper_index]}{closing_bracket}"
        if has_lower_bound:
            operator = ">=" if is_lower_closed else ">"
            return f"{operator} {labels[lower_index]}"
        if has_upper_bound:
            operator = "<=" if is_upper_closed else "<"
            return f"{operator} {labels[upper_index]}"
        return "any value"

    @cached_property
    def _cut_value_labels(self) -> list[str]:
        """`cut_values` as text, with the lowest precision that keeps distinct values distinct."""
        for digit_count in (5, 7, 10, 17):
            labels = [_format_cut_value(value, digit_count) for value in self.cut_values]
            if len(set(labels)) == len(set(self.cut_values)):
                break
        return labels


def find_median_cells(cell_counts: IntArray) -> tuple[int, int]:
    """Return the cells of the lower and the upper middle value among the present values."""
    cumulative_counts = np.cumsum(cell_counts[:-1])
    middle_ranks = [(cumulative_counts[-1] - 1) // 2, cumulative_counts[-1] // 2]
    first_cell, last_cell = np.searchsorted(cumulative_counts, middle_ranks, side="right").tolist()
    return first_cell, last_cell


def get_quantile_levels(bin_count: int, role: FeatureRole = "feature") -> FloatArray:
    """Return the ascending levels at which `build_numeric_bin_spec` needs quantiles.

    Levels 0 and 1 denote the minimum and the maximum.
    """
    percentile_levels = np.linspace(0, 1, 101)
    levels = [*percentile_levels, *_get_cell_levels(role), *_get_uniform_levels(bin_count)]
    rounded_levels = np.round(levels, 9)
    return np.unique(rounded_levels)


def build_numeric_bin_spec(
    name: str, quantiles: Sequence[float], bins: int = 10, role: FeatureRole = "feature"
) -> BinSpec:
    """Build cells and bins from the `quantiles` of the reference's finite values at `get_quantile_levels(bins, role)`.

    A value that holds 1 / `bins` of the reference gets a dedicated bin. Frequent values get dedicated cells likewise.
    """
    if len(quantiles) == 0:
        return BinSpec(name, "numeric", role)
    distribution = _QuantileDistribution(get_quantile_levels(bins, role), quantiles)
    cut_below_minimum = distribution.get_cut_below(0)
    cut_above_maximum = distribution.get_cut_above(-1)

    bin_cuts = distribution.select_cuts(_get_uniform_levels(bins), 1 / bins)
    maximum_fills_bin = distribution.proportions[-1] >= 1 / bins - _PROPORTION_ERROR
    if not maximum_fills_bin and len(bin_cuts) > 1:
        bin_cuts.discard(cut_above_maximum)
    cell_cuts = distribution.select_cuts(_get_cell_levels(role), _TIED_CELL_PROPORTION)

    all_cuts = sorted(bin_cuts | {cut_below_minimum, cut_above_maximum} | cell_cuts)
    value_by_position = {cut.position: cut.value for cut in all_cuts}
    edges = sorted({cut.position for cut in bin_cuts})
    return BinSpec(
        name,
        "numeric",
        role,
        cuts=tuple(value_by_position),
        cut_values=tuple(value_by_position.values()),
        edges=tuple(edges),
    )


def build_categorical_bin_spec(
    name: str, values_by_frequency: Sequence[str], top_category_count: int = 20, role: FeatureRole = "feature"
) -> BinSpec:
    """Build cells and bins from the reference's values, most frequent first.

    `values_by_frequency` must hold either every value or more than MAX_EXACT_CATEGORIES values.
    """
    long_tail = len(values_by_frequency) > MAX_EXACT_CATEGORIES
    categories = tuple(values_by_frequency)
    if long_tail:
        categories = categories[: max(top_category_count, LONG_TAIL_CATEGORIES)]
    return BinSpec(
        name,
        "categorical",
        role,
        categories=categories,
        top_category_count=min(top_category_count, len(categories)),
        long_tail=long_tail,
    )


class _Cut(NamedTuple):
    position: float
    value: float
    """The reference value next to `position`."""


class _QuantileDistribution:
    """The distinct values among a feature's quantiles, ascending, with the estimated proportion of each."""

    def __init__(self, levels: FloatArray, quantiles: Sequence[float]) -> None:
        raw_quantiles = np.asarray(quantiles, dtype=float)
        # Adding 0.0 converts -0.0 to 0.0.
        clipped_quantiles = np.clip(raw_quantiles, -_MAX_CUT_VALUE, _MAX_CUT_VALUE) + 0.0
        values, first_level_indices, value_index_by_level = np.unique(
            clipped_quantiles, return_index=True, return_inverse=True
        )
        last_level_indices = np.append(first_level_indices[1:], len(levels)) - 1
        self.proportions: FloatArray = levels[last_level_indices] - levels[first_level_indices]
        self._levels = levels
        self._values = values
        self._value_index_by_level = value_index_by_level
        self._margins = _compute_cut_margins(values)

    def get_cut_below(self, value_index: int) -> _Cut:
        value = self._values[value_index]
        return _Cut(float(value - self._margins[value_index]), float(value))

    def get_cut_above(self, value_index: int) -> _Cut:
        value = self._values[value_index]
        return _Cut(float(value + self._margins[value_index]), float(value))

    def select_cuts(self, levels: FloatArray, tie_proportion: float) -> set[_Cut]:
        """Return a cut above the quantile at each of `levels`, and cuts around each value with `tie_proportion`."""
        rounded_levels = np.round(levels, 9)
        level_indices = np.searchsorted(self._levels, rounded_levels)
        value_indices = self._value_index_by_level[level_indices]
        cuts = {self.get_cut_above(value_index) for value_index in value_indices}

        min_proportion = max(tie_proportion - _PROPORTION_ERROR, _PROPORTION_ERROR / 2)
        for value_index in np.flatnonzero(self.proportions >= min_proportion).tolist():
            cuts.add(self.get_cut_below(value_index))
            cuts.add(self.get_cut_above(value_index))
        return cuts


def _format_category_label(category: str) -> str:
    return f"'{category}'" if _RESERVED_LABEL_PATTERN.fullmatch(category) else category


def _format_cut_value(value: float, digit_count: int) -> str:
    """Format `value` with `digit_count` significant digits. At the lowest precision, avoid an exponent below 1e15."""
    if digit_count == 5 and 1e4 <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.{digit_count}g}"


def _get_uniform_levels(interval_count: int) -> FloatArray:
    """Return the inner boundaries of `interval_count` equal intervals of [0, 1]."""
    return np.arange(1, interval_count) / interval_count


def _get_cell_levels(role: FeatureRole) -> FloatArray:
    """Return the quantile levels of cell boundaries. They are denser in both tails, and for the model's score."""
    if role == "score":
        uniform_levels = _get_uniform_levels(1000)
        tail_levels = np.array([0.0001, 0.0002, 0.0005, 0.0015, 0.0025])
    else:
        uniform_levels = _get_uniform_levels(50)
        tail_levels = np.array([0.002, 0.01])
    return np.concatenate([tail_levels, uniform_levels, 1 - tail_levels])


def _compute_cut_margins(values: FloatArray) -> FloatArray:
    """Return the distance from each of the ascending `values` to its cuts.

    The distance exceeds float32 rounding error, unless that is more than a quarter of the gap to a neighbouring value.
    It is never less than one float64 step.
    """
    magnitudes = np.abs(values)
    typical_magnitude = 1.0
    if values.any():
        typical_magnitude = float(np.median(magnitudes[values != 0]))
    margins = np.where(values == 0, typical_magnitude * 1e-12, magnitudes * 2.5e-7)

    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    nearest_gaps = np.minimum(gaps[:-1], gaps[1:])
    margins = np.minimum(margins, nearest_gaps / 4)
    is_integer = values == np.round(values)
    if is_integer.all():
        margins = np.minimum(margins, 0.25)
    float_steps = np.spacing(magnitudes)
    margins = np.maximum(margins, float_steps)
    return np.asarray(margins, dtype=float)
