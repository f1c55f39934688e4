"""Decide from a column's value counts which values may identify a person, whatever their shape."""

from collections.abc import Collection, Mapping

from drift_spark.core.bins import LONG_TAIL_CATEGORIES, MAX_EXACT_CATEGORIES, MISSING_LABEL, OTHER_LABEL
from drift_spark.core.columns.text_format import normalize_category
from drift_spark.core.privacy.bands import is_band_label
from drift_spark.core.privacy.digests import contains_personal_data, is_private_label

MIN_PUBLIC_ROWS = 5
"""A value that the reference lacks needs this many rows in a window to be stored in clear."""
_MAX_RARE_VALUES = 10
"""Up to this many rare values are taken as the tail of ordinary categories."""
_RARE_REFERENCE_ROWS = 2
_PLACEHOLDERS = frozenset(
    {"", "-", "--", "?", "0", "-1", "n/a", "#n/a", "na", "nan", "nil", "none", "null", "undefined", "unknown", "other"}
    | {"true", "false", OTHER_LABEL, MISSING_LABEL}
)


def find_private_reference_values(row_counts: Mapping[str, int]) -> set[str]:
    """Return the private values of a reference column that is not long-tailed. `row_counts` is by value."""
    private_values = _find_band_shaped_numbers(row_counts, known_labels=())
    rare_values = {value for value, row_count in row_counts.items() if row_count <= _RARE_REFERENCE_ROWS}
    if _is_mostly_rare(len(rare_values), len(row_counts)):
        private_values |= {value for value in rare_values if not is_placeholder(value)}
    return private_values


def find_private_window_values(row_counts: Mapping[str, int], known_labels: Collection[str]) -> set[str]:
    """Return the private values among those of a window that are not in the baseline's `known_labels`.

    `row_counts` is by value, and must hold all values or more than MAX_EXACT_CATEGORIES of them. Placeholders and other
    spellings of a known label are never private.
    """
    baseline_labels = set(known_labels)
    new_counts = {value: row_count for value, row_count in row_counts.items() if value not in baseline_labels}
    candidates = {value for value, row_count in new_counts.items() if row_count < MIN_PUBLIC_ROWS}
    max_new_values = min(max(LONG_TAIL_CATEGORIES, 2 * len(baseline_labels)), MAX_EXACT_CATEGORIES)
    if len(new_counts) > max_new_values or _is_mostly_rare(len(candidates), len(new_counts)):
        candidates = set(new_counts)
    candidates |= _find_band_shaped_numbers(new_counts, baseline_labels)
    public_spellings = _PLACEHOLDERS | set(map(normalize_category, baseline_labels))
    return {value for value in candidates if normalize_category(value) not in public_spellings}


def is_placeholder(value: str) -> bool:
    return normalize_category(value) in _PLACEHOLDERS


def _is_mostly_rare(rare_count: int, value_count: int) -> bool:
    return rare_count > max(_MAX_RARE_VALUES, value_count / 2)


def _find_band_shaped_numbers(values: Collection[str], known_labels: Collection[str]) -> set[str]:
    """Return the band labels of a column in which personal values outnumber them: there, `550-1000` is a phone."""
    bands = set(filter(is_band_label, values))
    personal_count = sum(map(contains_personal_data, values)) + sum(map(is_private_label, known_labels))
    band_count = len(bands) + sum(map(is_band_label, known_labels))
    return bands if personal_count > band_count else set()
