"""Inspect sampled maps and arrays: recognize embeddings, and split other containers into their elements."""

import json
import re
from collections import Counter
from typing import Any

import numpy as np

from drift_spark.core.bins import FloatArray
from drift_spark.core.columns.names import format_element_name, split_name_into_words
from drift_spark.core.privacy.digests import contains_personal_data
from drift_spark.spark.counting.container_keys import COMMON_KEY_MIN_FRACTION
from drift_spark.spark.profiling.column_values import ColumnValues

MAX_CONTAINER_ELEMENTS = 1000
"""The limit on the elements of one map or array, each of which becomes a feature."""
_MIN_EMBEDDING_LENGTH = 16
"""A shorter array is an embedding only if its name says so."""
_LONG_ARRAY_LENGTH = 128
"""From this length, an array whose elements have similar scales is an embedding even without a vector's name."""
_MAX_SAMPLED_VECTORS = 200


def parse_container(value: Any) -> Any:
    """Parse JSON text, or return None if it is invalid. A value that is not text is returned unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return None


def is_embedding(name: str, values: ColumnValues) -> bool:
    """Return whether the parsed `values` of the column `name` are embeddings, as opposed to arrays of features.

    The elements of an embedding have similar scales, whereas each feature has its own.
    """
    vectors = _stack_finite_vectors(values)
    if vectors is None or np.array_equal(vectors, np.round(vectors)):
        return False
    length = vectors.shape[1]
    normalized_name = " ".join(split_name_into_words(name))
    if re.search(r"\bemb(ed\w*|s)?\b", normalized_name):
        return True
    if length < _MIN_EMBEDDING_LENGTH or re.search(r"\b(prob\w*|scores)\b", normalized_name):
        return False

    element_deviations = vectors.std(axis=0)
    low_deviation, high_deviation = np.quantile(element_deviations, [0.1, 0.9])
    has_similar_scales = high_deviation < 3 * low_deviation
    vector_norms = np.linalg.norm(vectors, axis=1)
    norm_errors = np.abs(vector_norms - 1)
    has_unit_norm = np.median(norm_errors) < 0.01
    has_vector_name = bool(re.search(r"\bvec(tor)?s?\b", normalized_name)) and "feature" not in normalized_name
    is_named_or_long = has_vector_name or length >= _LONG_ARRAY_LENGTH
    return bool(has_unit_norm or (is_named_or_long and has_similar_scales))


def find_exclusion_reason(values: ColumnValues) -> str | None:
    """Return why a container with these parsed `values` cannot be split into elements, or None if it can."""
    key_counts = _count_keys(values)
    if key_counts:
        if len(key_counts) > MAX_CONTAINER_ELEMENTS:
            return f"has {len(key_counts):,} keys, too many to monitor individually"
        if any(contains_personal_data(key) for key in key_counts):
            return "its keys look like personal data"
        return None
    if not any(isinstance(value, list) and value for value in values):
        return "empty in the reference"
    length = _find_dominant_length(values)
    if not length:
        return "lists of varying length"
    if length > MAX_CONTAINER_ELEMENTS:
        return f"has {length:,} elements, too many to monitor individually"
    return None


def extract_elements(
    name: str, values: ColumnValues, exclusion_reasons: dict[str, str]
) -> list[tuple[str, ColumnValues]]:
    """Return the name and values of each common key or array index of the column `name`. An absent element is None.

    The number of rare keys is added to `exclusion_reasons`. They are not named, as they may be personal data.
    """
    elements: list[tuple[str, ColumnValues]] = []
    key_counts = _count_keys(values)
    if not key_counts:
        for index in range(_find_dominant_length(values)):
            element_values = [_get_array_element(value, index) for value in values]
            elements.append((format_element_name(name, index), element_values))
        return elements

    min_key_count = max(COMMON_KEY_MIN_FRACTION * len(values), min(len(values), 5))
    common_keys = [key for key, count in key_counts.items() if count >= min_key_count]
    rare_key_count = len(key_counts) - len(common_keys)
    if rare_key_count:
        reason = f"{rare_key_count:,} keys that under {COMMON_KEY_MIN_FRACTION:.0%} of the rows have"
        exclusion_reasons[f"{name}.*"] = reason
    for key in common_keys:
        element_values = [value.get(key) if isinstance(value, dict) else None for value in values]
        elements.append((format_element_name(name, key), element_values))
    return elements


def _stack_finite_vectors(values: ColumnValues) -> FloatArray | None:
    """Return the finite numeric arrays of the dominant length, with shape (vectors, length), or None if none."""
    length = _find_dominant_length(values)
    if not length:
        return None
    arrays = [value for value in values if isinstance(value, list) and len(value) == length]
    numeric_arrays = [array for array in arrays if isinstance(array[0], float | int)]
    if not numeric_arrays:
        return None
    try:
        vectors = np.array(numeric_arrays[:_MAX_SAMPLED_VECTORS], dtype=float)
    except (TypeError, ValueError):
        return None
    is_finite = np.isfinite(vectors).all(axis=-1)
    finite_vectors: FloatArray = vectors[is_finite]
    return finite_vectors if len(finite_vectors) else None


def _find_dominant_length(values: ColumnValues) -> int:
    """Return the length that over 90% of the non-empty arrays have, or 0 if there is no such length."""
    counts_by_length = Counter(len(value) for value in values if isinstance(value, list) and value)
    for length, count in counts_by_length.items():
        if count > 0.9 * counts_by_length.total():
            return length
    return 0


def _count_keys(values: ColumnValues) -> Counter[str]:
    """Count the maps that have each key, in order of first occurrence."""
    key_counts: Counter[str] = Counter()
    for value in values:
        if isinstance(value, dict):
            key_counts.update(value.keys())
    return key_counts


def _get_array_element(value: Any, index: int) -> Any:
    if isinstance(value, list) and index < len(value):
        return value[index]
    return None
