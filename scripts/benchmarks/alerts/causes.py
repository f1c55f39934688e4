"""Decide whether an alert states a cause, and whether that cause is true of the values before and after a fault."""

import numpy as np
import pandas as pd

from drift_spark.core.evidence import Evidence, Figure
from tests.memory.windowed_rows import ColumnArray

CAUSAL_KINDS = ("missing_values", "unit_change", "stuck_value", "new_category", "vanished_category")
FACTOR_TOLERANCE = 1.05
"""The injected factor must lie within the stated bounds, widened by this ratio for the message's two digits."""
_MIN_EXPLAINED_FRACTION = 0.9
"""The fraction of the changed rows that a true cause accounts for."""


def is_cause_stated(kind: str, evidence: Evidence) -> bool:
    """Return False for a shift, and for values out of range unless the message names one placeholder."""
    names_placeholder = kind == "out_of_range" and evidence[0].selection == "number"
    return kind in CAUSAL_KINDS or names_placeholder


def is_cause_true(kind: str, evidence: Evidence, values: ColumnArray, faulty_values: ColumnArray) -> bool:
    """Return whether a stated cause describes the change from `values` to `faulty_values`, with its value or factor."""
    was_null = pd.isna(values)
    is_null = pd.isna(faulty_values)
    if kind == "missing_values":
        return bool(was_null.sum() != is_null.sum())
    is_changed = (values != faulty_values) & ~was_null & ~is_null
    if not is_changed.any():
        return False
    old_values = values[is_changed]
    new_values = faulty_values[is_changed]
    figure = evidence[0]
    if kind == "unit_change":
        return _is_factor_true(figure, values, faulty_values)
    if kind == "new_category":
        is_explained = ~pd.Series(new_values).isin(values).to_numpy()
    elif kind == "vanished_category":
        # Every row of the value must have changed, and no row of another value.
        is_explained = _select_rows(figure, old_values) & ~_select_rows(figure, faulty_values[~is_null]).any()
    else:
        is_explained = _select_rows(figure, new_values) & (len(set(new_values)) == 1)
        if values.dtype == object and not np.isin(old_values[0], faulty_values[~is_null]):
            is_explained &= len(set(old_values)) > 1  # Otherwise one category was merged into another.
    return bool(is_explained.mean() >= _MIN_EXPLAINED_FRACTION)


def _is_factor_true(figure: Figure, values: ColumnArray, faulty_values: ColumnArray) -> bool:
    """Return whether the values were multiplied by one number within the figure's bounds, and perhaps rounded."""
    is_present = np.isfinite(values)
    old_values = values[is_present]
    new_values = faulty_values[is_present]
    factor = (old_values @ new_values) / (old_values @ old_values)
    rounding_error = 0.5 if (new_values == np.round(new_values)).all() else 0
    is_multiple = np.isclose(new_values, factor * old_values, rtol=0.01, atol=rounding_error).all()
    is_within_bounds = figure.observed_low / FACTOR_TOLERANCE <= factor <= figure.observed_high * FACTOR_TOLERANCE
    return bool(is_multiple and is_within_bounds)


def _select_rows(figure: Figure, values: ColumnArray) -> ColumnArray:
    """Return a mask of the non-null `values` that `figure` counts. A digest can stand for any category."""
    if values.dtype == object:
        return (values == figure.label) | str(figure.label).startswith("#h")
    lower = -np.inf if figure.lower is None else figure.lower
    upper = np.inf if figure.upper is None else figure.upper
    return (values >= lower) & (values <= upper)
