"""The locale conventions of CSV and JSON files, and the normalization and truncation of categories."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import xxhash

DecimalMark = Literal[".", ","]

MAX_CATEGORY_LENGTH = 200
"""In characters."""
KEPT_PREFIX_LENGTH = 160
_SPARK_HASH_SEED = 42


@dataclass(frozen=True)
class TextFormat:
    """The conventions detected in text files. The baseline stores them, so that later files are parsed alike."""

    separator: str | None = None
    decimal: DecimalMark | None = None
    """The decimal mark of columns not in `decimal_by_column`. If None, a number with a comma cannot be parsed."""
    decimal_by_column: dict[str, DecimalMark] = field(default_factory=dict)
    """The decimal mark by lower-case column name."""
    day_first: dict[str, bool] = field(default_factory=dict)
    """Whether 01/02/2024 is in February, by lower-case column name."""

    def get_decimal_mark(self, column: str) -> DecimalMark | None:
        return self.decimal_by_column.get(column.lower(), self.decimal)


def merge_text_formats(formats: Iterable[TextFormat]) -> TextFormat | None:
    """Merge `formats`, with later ones taking precedence. Return None if `formats` is empty."""
    result = None
    for later in formats:
        earlier = result or later
        result = TextFormat(
            later.separator or earlier.separator,
            later.decimal or earlier.decimal,
            earlier.decimal_by_column | later.decimal_by_column,
            earlier.day_first | later.day_first,
        )
    return result


def compute_spark_hash(value: str) -> int:
    """Return the result of Spark's `xxhash64(value)` as an unsigned integer."""
    return xxhash.xxh64_intdigest(value.encode(), _SPARK_HASH_SEED)


def normalize_category(value: str) -> str:
    """Return a key that is equal for values that differ only in Unicode form (NFKC), whitespace and case."""
    words = unicodedata.normalize("NFKC", value).split()
    return "".join(words).casefold()


def truncate_category(value: str) -> str:
    """Replace a `value` longer than MAX_CATEGORY_LENGTH with its prefix and its hash, exactly as Spark scans do.

    The result is under the limit, so truncation is idempotent.
    """
    if len(value) <= MAX_CATEGORY_LENGTH:
        return value
    return f"{value[:KEPT_PREFIX_LENGTH]}...{compute_spark_hash(value):X}"
