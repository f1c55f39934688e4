"""Engine-independent filters that select the rows to read or replace. Each reader translates them to its SQL."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

FilterValue = str | int | bool


class Condition(NamedTuple):
    """A predicate on one column. Timestamps in `values` are epoch seconds."""

    column: str
    operator: Literal["in", "at_least", "is_null", "not_null"]
    values: tuple[FilterValue, ...] = ()


class AnyOf(NamedTuple):
    """The disjunction of `conditions`."""

    conditions: tuple[Condition, ...]


RowFilter = Sequence[Condition | AnyOf]
"""A conjunction: a row must meet every element. An empty filter selects all rows."""


def equals(column: str, value: FilterValue) -> Condition:
    return Condition(column, "in", (value,))


def is_in(column: str, values: Iterable[FilterValue]) -> Condition:
    return Condition(column, "in", tuple(values))


def at_least(column: str, value: int) -> Condition:
    return Condition(column, "at_least", (value,))


def is_null(column: str) -> Condition:
    return Condition(column, "is_null")


def not_null(column: str) -> Condition:
    return Condition(column, "not_null")


def any_of(*conditions: Condition) -> AnyOf:
    return AnyOf(conditions)


def in_windows(window_starts: Iterable[int]) -> Condition:
    return is_in("window_start", window_starts)


WHOLE_TABLE_CONDITION = is_null("segment_key")
