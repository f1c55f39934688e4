"""Recognize a column's known categories among other values that differ from them only in whitespace or case."""

import itertools
from collections.abc import Callable, Iterable, Mapping

from drift_spark.core.privacy.digests import DIGEST_SHIFT, compute_category_hash

MIN_RESPELLED_CATEGORIES = 5
"""A known category may be only a digest, which about one other value in a window matches by chance."""

_Transform = Callable[[str], str]
_WHITESPACE_TRANSFORMS: tuple[_Transform, ...] = (
    lambda value: value,
    str.strip,
    lambda value: value.removesuffix(" "),
    lambda value: value + " ",
)
_CASE_TRANSFORMS: tuple[_Transform, ...] = (lambda value: value, str.lower, str.upper, str.title, str.capitalize)


def count_respelled_rows(row_counts: Mapping[str, int], known_hashes: Iterable[range]) -> int:
    """Count the rows whose value becomes a known category under one transform, the one that matches the most rows.

    `row_counts` has the values that are not known. `known_hashes` has the hash range of each known category. A
    transform counts only if it matches `MIN_RESPELLED_CATEGORIES` categories, and the result is 0 if none does.
    """
    known_prefixes = {hashes.start >> DIGEST_SHIFT for hashes in known_hashes if hashes}
    max_row_count = 0
    for transform_whitespace, transform_case in itertools.product(_WHITESPACE_TRANSFORMS, _CASE_TRANSFORMS):
        matched_prefixes = set()
        matched_row_count = 0
        for value, row_count in row_counts.items():
            original = transform_case(transform_whitespace(value))
            if original == value:
                continue
            prefix = compute_category_hash(original) >> DIGEST_SHIFT
            if prefix in known_prefixes:
                matched_prefixes.add(prefix)
                matched_row_count += row_count
        if len(matched_prefixes) >= MIN_RESPELLED_CATEGORIES:
            max_row_count = max(max_row_count, matched_row_count)
    return max_row_count
