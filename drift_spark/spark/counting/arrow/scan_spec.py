"""The properties of a source that are determined when it is opened for the Arrow scan."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class ValueFilter(NamedTuple):
    """The condition `column IN values` or, if `negated`, `column NOT IN values`. A null passes neither."""

    column: str
    values: Sequence[str]
    negated: bool


class ArrowScanSpec(NamedTuple):
    size_bytes: int
    """The total size of all files."""
    file_count: int
    partition_columns: Collection[str]
    filters: Sequence[ValueFilter] = ()
    """Their conjunction equals the source's `where`."""
