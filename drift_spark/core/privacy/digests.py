"""Keep personal data out of everything that leaves the source. docs/privacy.md lists what is stored where.

A private value is counted, stored and shown by its digest, which depends only on the first DIGEST_BITS bits of its
hash. Nothing that is stored may depend on the other bits, or on how private values sort: a reader could combine that
with the digest to single the value out.
"""

import hashlib
import re
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np

from drift_spark.core.bins import MISSING_LABEL, OTHER_LABEL, BinSpec, IntArray
from drift_spark.core.columns.text_format import KEPT_PREFIX_LENGTH, compute_spark_hash, truncate_category
from drift_spark.core.counts import Segment
from drift_spark.core.privacy.bands import is_band_label
from drift_spark.core.privacy.identifiers import has_personal_name

HASH_BITS = 52
"""The width of a category hash, which a double holds exactly. Two public categories collide with probability 2e-16."""
DIGEST_BITS = 15
"""About 305 seven-digit numbers share a digest. Two given values share one with a chance of 3e-5."""
DIGEST_SHIFT = HASH_BITS - DIGEST_BITS
DIGEST_PATTERN = re.compile(r"(#h[0-7][0-9a-f]{3})(?:-\d+)?")
"""The optional suffix distinguishes segments that an older format stored separately."""
ERASED = "#h----"
"""The label of a private value of which a migration kept nothing."""
KEY_PREFIX = "3:"
"""Distinguishes the keys of format 3 from those of format 2."""
_SHORTENED_PREFIX = rf"(?s:.{{{KEPT_PREFIX_LENGTH}}})\.\.\."
_SHORTENED_VALUE = re.compile(rf"({_SHORTENED_PREFIX})[0-9A-F]{{1,16}}")
_DIGEST_LABEL = re.compile(rf"(?:{_SHORTENED_PREFIX})?{DIGEST_PATTERN.pattern}")
_SEVEN_DIGITS = re.compile(r"\d(?:[ ().-]{0,2}\d){6}")

_EMAIL = r"[^\s@:/,;'\"<>()]{1,64}@[\w-]+(?:\.[\w-]+)+"
_DATE = r"(?:\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(?![-./]?\d)"
_DECIMAL = r"\d+\.\d+(?![-. ]?\d)"
_PERSONAL_NUMBERS = "|".join(
    [
        rf"(?!{_DATE}|{_DECIMAL})\(?\d(?:[ ()./-]{{0,2}}\d){{8,}}",  # nine digits or more: phones, cards, most ids
        r"\+\d(?:[ ().-]{0,2}\d){6,}",  # a short phone number with its country code
        r"\d{3}-\d{4}(?!\d)",  # a local one
        r"[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]",  # British national insurance
        r"(?:[XYZ]-?\d{7}|\d{8})-?[A-Z]",  # Spanish DNI and NIE
        r"[A-Z]{5}\d{4}[A-Z]",  # Indian PAN
        r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",  # Italian fiscal code
    ]
)
_PERSONAL_DATA_IN_VALUE = re.compile(rf"{_EMAIL}|(?<!\d)(?<!\d[-./:])(?:{_PERSONAL_NUMBERS})")
# Within a sentence, digits that are part of a word or a path are left alone, so that an error can name its file.
_PERSONAL_DATA_IN_TEXT = re.compile(
    rf"(?<![^\s,;'\"<(\[=]){_EMAIL}|(?<![\w/=.:#-])(?:{_PERSONAL_NUMBERS})(?![\w/-]|\.\w)"
)


def contains_personal_data(value: str) -> bool:
    """Return whether `value` contains the pattern of an e-mail address, or of a phone, card or national id number."""
    return bool(_PERSONAL_DATA_IN_VALUE.search(value)) and not is_band_label(value)


def redact_personal_data(text: str) -> str:
    """Replace the patterns of personal data with `***` in third-party `text`, such as a Spark error message."""
    return _PERSONAL_DATA_IN_TEXT.sub("***", text)


def compute_category_hash(value: str) -> int:
    """Return the HASH_BITS-bit hash by which the Spark scan maps the category `value` to its cell."""
    return compute_spark_hash(value) >> (64 - HASH_BITS)


def generate_digest_key() -> str:
    return KEY_PREFIX + secrets.token_hex(16)


def extract_digest(label: str) -> str | None:
    """Return the digest that `label` is or ends with, without a suffix. None if it has none."""
    match = _DIGEST_LABEL.fullmatch(label)
    return match[1] if match else None


def is_private_label(label: str) -> bool:
    """Return whether `label` is a digest or ERASED, as opposed to a source value."""
    return label == ERASED or extract_digest(label) is not None


@dataclass(frozen=True)
class PrivacyPolicy:
    """Which values of one monitor are private, and their digests. Column names are in lower case."""

    key: str = field(default_factory=generate_digest_key, repr=False)
    long_tail_columns: frozenset[str] = frozenset()
    """Columns whose every value is private."""
    allowed_columns: frozenset[str] = frozenset()
    """Columns that `show_values` allows."""
    private_values: frozenset[tuple[str, str]] = field(default=frozenset(), repr=False)
    """Further private values, as (column, value) pairs. See `core.privacy.private_values`."""

    def with_long_tails(self, columns: Iterable[str]) -> Self:
        return replace(self, long_tail_columns=self.long_tail_columns | set(map(str.lower, columns)))

    def with_private_values(self, values_by_column: Mapping[str, Collection[str]]) -> Self:
        private_values = set(self.private_values)
        for column, values in values_by_column.items():
            private_values.update((column.lower(), value) for value in values)
        return replace(self, private_values=frozenset(private_values))

    def mask_bin_spec(self, bin_spec: BinSpec) -> BinSpec:
        """Return a newly fitted `bin_spec` with labels in place of source values, and one cell for each digest."""
        labels = tuple(self.count_by_label(bin_spec.name, dict.fromkeys(bin_spec.categories, 1)))
        top_category_count = min(bin_spec.top_category_count, len(labels))
        return replace(bin_spec, categories=labels, top_category_count=top_category_count)

    def label_segments(self, segments: Iterable[Segment]) -> list[Segment]:
        """Return newly fitted `segments` with labels in place of source values, and one segment for each digest."""
        distinct_segments: dict[Segment, Segment] = {}
        for key, value in segments:
            if key is None or value is None or value == OTHER_LABEL:
                distinct_segments[Segment(key, value)] = Segment(key, value)
            else:
                label = self.mask_value(key, value)
                identity = Segment(key, extract_digest(label) or label)
                distinct_segments.setdefault(identity, Segment(key, label))
        return list(distinct_segments.values())

    def count_by_label(self, column: str, row_counts: Mapping[str, int]) -> Counter[str]:
        """Return `row_counts` by label, in the same order. Values that share a digest are added to the first."""
        first_labels: dict[str, str] = {}
        label_counts = Counter[str]()
        for value, row_count in row_counts.items():
            label = self.mask_value(column, value)
            first_label = first_labels.setdefault(extract_digest(label) or label, label)
            label_counts[first_label] += row_count
        return label_counts

    def mask_value(self, column: str, value: str) -> str:
        """Return the label of a source `value`: its digest if it is private, and otherwise the value itself."""
        if is_private_label(value) or self.is_private(column, value):
            return self.compute_digest(value)
        # The hash that ends a shortened value would reveal the part that was cut off, which may be personal.
        if match := _SHORTENED_VALUE.fullmatch(value):
            return match[1] + self.compute_digest(value)
        return value

    def is_private(self, column: str, value: str) -> bool:
        name = column.lower()
        if name in self.allowed_columns:
            return False
        if name in self.long_tail_columns or (name, value) in self.private_values:
            return True
        match = _SHORTENED_VALUE.fullmatch(value)
        text = match[1] if match else value
        if contains_personal_data(text):
            return True
        return bool(_SEVEN_DIGITS.search(text)) and has_personal_name(column) and not is_band_label(text)

    def mask_stored_value(self, column: str, label: str) -> str:
        """Mask a stored `label`, which may already be a digest, or a value that an older format stored in clear."""
        if label in (OTHER_LABEL, MISSING_LABEL) or is_private_label(label):
            return label
        return self.mask_value(column, truncate_category(label))

    def mask_stored_segment(self, key: str | None, value: str | None) -> Segment:
        if key is None or value is None:
            return Segment(key, value)
        return Segment(key, self.mask_stored_value(key, value))

    def compute_digest(self, value: str) -> str:
        return self.digest_hash(compute_category_hash(value))

    def digest_hash(self, value_hash: int) -> str:
        """Return the first DIGEST_BITS bits of `value_hash`, permuted by the key.

        Without the key, a guess cannot be tested. Every key permutes the same bits, so the digests of several
        monitors together reveal no more than one.
        """
        permutation = _build_permutation(self.key)
        permuted_prefix = permutation[value_hash >> DIGEST_SHIFT]
        return f"#h{permuted_prefix:04x}"

    def get_hash_range(self, label: str) -> range:
        """Return the hashes of the values that `label` stands for: one for a public value, and none for ERASED."""
        if label == ERASED:
            return range(0)
        digest = extract_digest(label)
        if digest is None:
            value_hash = compute_category_hash(label)
            return range(value_hash, value_hash + 1)
        permuted_prefix = int(digest.removeprefix("#h"), 16)
        permutation = _build_permutation(self.key)
        prefix = int(np.argmax(permutation == permuted_prefix))
        return range(prefix << DIGEST_SHIFT, (prefix + 1) << DIGEST_SHIFT)


@lru_cache(maxsize=64)
def _build_permutation(key: str) -> IntArray:
    """Return the permutation of the numbers of DIGEST_BITS bits that `key` selects. Stored digests depend on it."""
    stream = hashlib.shake_256(key.encode()).digest(8 << DIGEST_BITS)
    sort_keys = np.frombuffer(stream, dtype=">u8")
    return np.argsort(sort_keys, kind="stable").astype(np.int64)
