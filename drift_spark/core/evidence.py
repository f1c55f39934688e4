"""The figures that a finding rests on. Its message, its row in `alerts` and its chart are rendered from them."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

Measure = Literal[
    "row_count",
    "row_proportion",
    "value_proportion",
    "median",
    "scale_factor",
    "psi",
    "metric",
    "estimated_metric",
    "joint_test",
]
"""The denominator of `row_proportion` is all rows, and that of `value_proportion` is the non-missing values."""

Selection = Literal[
    "missing",
    "category",
    "number",
    "range",
    "out_of_range",
    "new_values",
    "other_values",
    "check",
    "excluded",
]
"""The rows that a count or a proportion selects.

- `category`, `number`: the single value `label`.
- `range`, `out_of_range`: the numbers in the interval `label`. The latter lies outside the reference's range.
- `new_values`: the categories that are new or rare in the reference. `other_values`: all values of the figure's cells.
- `check`: the values that the check `label` counts, such as infinite numbers. They are no union of cells.
- `excluded`: the rows with a label that are not in the model's metrics.
"""

Basis = Literal["reference", "recent", "forecast"]
"""The source of an expected value: the reference without its outlier windows, the sum of the recent normal windows, or
the detector's forecast for the window. While a break is open, the forecast is that from before its onset.
"""


class Figure(NamedTuple):
    """One observed quantity and its expected value. The field names are stored.

    It describes the finding's window and segment, unless `pooled_starts` or `is_whole_table` is set.
    """

    measure: Measure
    observed: float
    expected: float | None = None
    """None if it is unknown."""
    basis: Basis | None = None
    selection: Selection | None = None
    label: str | None = None
    """A category, a number, an interval, a check, a metric, a method or a column. A private category is a digest."""
    threshold: float | None = None
    n_rows: int | None = None
    """The number of rows or values from which `observed` is computed."""
    observed_low: float | None = None
    observed_high: float | None = None
    expected_low: float | None = None
    expected_high: float | None = None
    """The closed bounds of a value that is known only approximately. None if it is exact."""
    first_cell: int | None = None
    last_cell: int | None = None
    """The cells whose counts sum to the numerator, both included. None if the selection is no union of cells."""
    first_bin: int | None = None
    last_bin: int | None = None
    """The PSI bins that contain the selected rows or the observed median, both included."""
    lower: float | None = None
    upper: float | None = None
    """The selected numbers are those with `lower <= x <= upper`. None is unbounded."""
    pooled_starts: tuple[int, ...] = ()
    """The starts of the windows whose counts were summed, ascending."""
    excludes_break: bool = False
    """Whether the rows of the feature's open breaks were replaced by the reference's proportions."""
    is_whole_table: bool = False
    """Whether it describes the whole table although the finding is in a segment."""


Evidence = tuple[Figure, ...]
"""The figures in the order of the message, so the first is the main one. Empty if the finding quotes no figure."""


def parse_evidence(structs: Iterable[Mapping[str, Any]] | None) -> Evidence:
    """Parse a stored list of figures. Null, as in the rows of earlier formats, gives no figures."""
    return tuple(Figure(**{**struct, "pooled_starts": tuple(struct["pooled_starts"])}) for struct in structs or ())
