"""Faults to inject into one day's values of one feature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.memory.windowed_rows import ColumnArray, ColumnsByName, count_rows


@dataclass(frozen=True)
class ReferenceStatistics:
    """The statistics of a numeric feature's reference that a fault may use. All are 0 for a categorical feature."""

    median: float = 0.0
    standard_deviation: float = 0.0
    percentile_80: float = 0.0

    @classmethod
    def from_values(cls, reference: ColumnArray) -> "ReferenceStatistics":
        if reference.dtype == object:
            return cls()
        median, percentile_80 = np.nanquantile(reference, [0.5, 0.8], method="lower")
        return cls(median, float(np.nanstd(reference)), percentile_80)


Injector = Callable[[ColumnArray, ReferenceStatistics, np.random.Generator], ColumnArray]
"""A function that returns a faulty copy of a day's values."""


@dataclass(frozen=True)
class Fault:
    name: str
    applies_to: str
    """The kind of feature: "numeric", "categorical" or "all"."""
    inject: Injector


def _replace_random_rows(values: ColumnArray, fraction: float, value: object, rng: np.random.Generator) -> ColumnArray:
    row_indices = rng.choice(len(values), round(fraction * len(values)), replace=False)
    faulty_values = values.copy()
    faulty_values[row_indices] = value
    return faulty_values


def _select_random_category(values: ColumnArray, rng: np.random.Generator) -> ColumnArray:
    """Draw a non-null row, and return a mask of the rows that have its category."""
    non_null_values = [value for value in values if value is not None]
    return values == rng.choice(non_null_values)


def _draw_category(values: ColumnArray, rng: np.random.Generator) -> str:
    return values[_select_random_category(values, rng)][0]


def _build_null_injector(fraction: float) -> Injector:
    def inject(values: ColumnArray, _: ReferenceStatistics, rng: np.random.Generator) -> ColumnArray:
        null = None if values.dtype == object else np.nan
        return _replace_random_rows(values, fraction, null, rng)

    return inject


def _build_constant_injector(fraction: float, constant: object) -> Injector:
    return lambda values, _, rng: _replace_random_rows(values, fraction, constant, rng)


def _rename_category(values: ColumnArray, _: ReferenceStatistics, rng: np.random.Generator) -> ColumnArray:
    return np.where(_select_random_category(values, rng), "renamed", values)


def _merge_categories(values: ColumnArray, _: ReferenceStatistics, rng: np.random.Generator) -> ColumnArray:
    is_merged = _select_random_category(values, rng)
    target_category = _draw_category(values[~is_merged], rng)
    return np.where(is_merged, target_category, values)


def _set_half_to_one_category(values: ColumnArray, _: ReferenceStatistics, rng: np.random.Generator) -> ColumnArray:
    category = _draw_category(values, rng)
    return _replace_random_rows(values, 0.5, category, rng)


def _change_spelling(values: ColumnArray, _: ReferenceStatistics, rng: np.random.Generator) -> ColumnArray:
    """Convert about 15% of the values to lower case, and append a space to them."""
    faulty_values = values.astype(object)
    for row_index in np.flatnonzero(rng.random(len(values)) < 0.15):
        if values[row_index]:
            faulty_values[row_index] = values[row_index].lower() + " "
    return faulty_values


def _append_space(values: ColumnArray, _: ReferenceStatistics, rng: np.random.Generator) -> ColumnArray:
    """Append a space to about half of the values."""
    faulty_values = values.astype(object)
    for row_index in np.flatnonzero(rng.random(len(values)) < 0.5):
        if values[row_index] is not None:
            faulty_values[row_index] = values[row_index] + " "
    return faulty_values


def _repeat_first_value(values: ColumnArray, *_: object) -> ColumnArray:
    """Set every row to the day's first non-null value, as when a feed stops updating."""
    for value in values:
        is_nan = value != value
        if value is not None and not is_nan:
            return np.full_like(values, value)
    return np.full_like(values, values[0])


def drop_rows(day: ColumnsByName, rng: np.random.Generator) -> ColumnsByName:
    """Return a random tenth of the day's rows, and at least one."""
    row_count = count_rows(day)
    row_indices = rng.choice(row_count, max(row_count // 10, 1), replace=False)
    return {name: values[row_indices] for name, values in day.items()}


ALL_NULL = Fault("all null", "all", _build_null_injector(1))
STUCK = Fault("stuck", "all", _repeat_first_value)
STANDING_FAULTS = (
    Fault("10% null", "numeric", _build_null_injector(0.1)),
    Fault("plus 1 SD", "numeric", lambda values, reference, _: values + reference.standard_deviation),
    Fault('10% "legacy"', "categorical", _build_constant_injector(0.1, "legacy")),
)
"""The lasting breaks, on top of which further faults are injected."""

# Three sets of subtle faults, one for each set of the flights' features.
FLIGHT_FAULTS = (
    Fault("10% nulls", "all", _build_null_injector(0.1)),
    Fault("20% set to -999", "numeric", _build_constant_injector(0.2, -999)),
    Fault(
        "20% set to the median",
        "numeric",
        lambda values, reference, rng: _replace_random_rows(values, 0.2, reference.median, rng),
    ),
    Fault("times 1.609", "numeric", lambda values, *_: values * 1.609),
    Fault("plus 0.25 SD", "numeric", lambda values, reference, _: values + 0.25 * reference.standard_deviation),
    Fault("a category renamed", "categorical", _rename_category),
)
OTHER_FLIGHT_FAULTS = (
    Fault("25% nulls", "all", _build_null_injector(0.25)),
    Fault("15% set to 0", "numeric", _build_constant_injector(0.15, 0)),
    Fault("frozen at one value", "numeric", lambda values, reference, _: np.full_like(values, reference.median)),
    Fault("divided by 60", "numeric", lambda values, *_: values / 60),
    Fault("times 2.205, rounded", "numeric", lambda values, *_: np.round(values * 2.205)),
    Fault(
        "minus 0.3 SD, rounded",
        "numeric",
        lambda values, reference, _: np.round(values - 0.3 * reference.standard_deviation),
    ),
    Fault(
        "capped at the 80th percentile",
        "numeric",
        lambda values, reference, _: np.minimum(values, reference.percentile_80),
    ),
    Fault("15% respelt", "categorical", _change_spelling),
    Fault("two categories merged", "categorical", _merge_categories),
)
JOINED_FLIGHT_FAULTS = (
    Fault("8% nulls", "all", _build_null_injector(0.08)),
    Fault("10% set to 9999", "numeric", _build_constant_injector(0.1, 9999)),
    Fault(
        "30% set to the 80th percentile",
        "numeric",
        lambda values, reference, rng: _replace_random_rows(values, 0.3, reference.percentile_80, rng),
    ),
    Fault("times 0.3048", "numeric", lambda values, *_: values * 0.3048),
    Fault("times 100", "numeric", lambda values, *_: values * 100),
    Fault(
        "plus 0.4 SD, rounded",
        "numeric",
        lambda values, reference, _: values + np.round(0.4 * reference.standard_deviation),
    ),
    Fault(
        "half as wide again",
        "numeric",
        lambda values, reference, _: values + np.round((values - reference.median) / 2),
    ),
    Fault("12% set to 'unknown'", "categorical", _build_constant_injector(0.12, "unknown")),
    Fault("half set to one category", "categorical", _set_half_to_one_category),
)

SEVERE_FAULTS = (
    Fault("25% null", "all", _build_null_injector(0.25)),
    Fault("divided by 12", "numeric", lambda values, *_: values / 12),
    Fault("5% set to -999", "numeric", _build_constant_injector(0.05, -999)),
    STUCK,
    Fault("40% zero", "numeric", _build_constant_injector(0.4, 0)),
    Fault("times 100", "numeric", lambda values, *_: values * 100),
    Fault('20% "n/a"', "categorical", _build_constant_injector(0.2, "n/a")),
    Fault("half with a trailing space", "categorical", _append_space),
)
"""The severe faults, which should page."""
