"""The quantities that messages quote, computed from a feature's values with pandas. NaN and None are missing."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

_PSI_EPSILON = 1e-4


@dataclass(frozen=True)
class Selection:
    """A set of a feature's values. Two selections of one feature are equal if their descriptions are."""

    description: str
    match: Callable[[pd.Series], pd.Series] = field(compare=False)


MISSING = Selection("missing", pd.isna)


@dataclass(frozen=True)
class Proportion:
    """The proportion of `selection` among all rows, or among the present values."""

    selection: Selection
    of_all_rows: bool

    def compute(self, values: pd.Series) -> float:
        return float(self.selection.match(values if self.of_all_rows else values.dropna()).mean())

    def compute_by_day(self, values: pd.Series, days: pd.Series) -> pd.Series:
        is_counted = values.notna() | self.of_all_rows
        return self.selection.match(values[is_counted]).groupby(days[is_counted]).mean()


@dataclass(frozen=True)
class Median:
    def compute(self, values: pd.Series) -> float:
        return float(values.median())

    def compute_by_day(self, values: pd.Series, days: pd.Series) -> pd.Series:
        return values.groupby(days).median()


Quantity = Proportion | Median


def select_interval(lower: float, upper: float, inclusive: str = "both") -> Selection:
    """Select the numbers from `lower` to `upper`. `inclusive` is that of `Series.between`."""
    return Selection(f"{lower} to {upper}, {inclusive}", lambda values: values.between(lower, upper, inclusive))


def select_values(description: str, selected_values: list[object]) -> Selection:
    return Selection(description, lambda values: values.isin(selected_values))


def select_other_values(description: str, excluded_values: list[object]) -> Selection:
    return Selection(description, lambda values: values.notna() & ~values.isin(excluded_values))


def compute_psi(expected_proportions: np.ndarray, observed_proportions: np.ndarray) -> float:
    expected = np.maximum(expected_proportions, _PSI_EPSILON)
    observed = np.maximum(observed_proportions, _PSI_EPSILON)
    return float(np.sum((observed - expected) * np.log(observed / expected)))
