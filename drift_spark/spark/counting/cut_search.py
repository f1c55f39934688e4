"""Finds a value's bucket among ascending cuts, in built-in SQL.

A binary search costs six unpredictable branches per value. So arithmetic first maps the value to one of SLOT_COUNT
slots, and a lookup table gives the number of cuts in earlier slots. The value is then compared only with the cuts in
its own slot, which usually has none. Each arithmetic step is monotonic and rounds identically in Spark and numpy, so
the result is exact for any cuts. Their distribution affects only the speed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from drift_spark.core.bins import FloatArray, IntArray
from drift_spark.spark.sql import build_array_literal_sql

SLOT_COUNT = 512
"""The last two slots are for NaN and null."""
_NAN_SLOT = SLOT_COUNT - 2
_NULL_SLOT = SLOT_COUNT - 1
_MIDDLE_SLOT = (SLOT_COUNT - 3) / 2
_SLOT_BITS = SLOT_COUNT.bit_length() - 1
_DEPTH_BITS = 4
_DEPTH_MASK = 2**_DEPTH_BITS - 1


@dataclass(frozen=True)
class CutSearch:
    """The lookup tables for one or more columns.

    A column with n cuts has the buckets 0 to n, each closed below, then one for NaN and one for null. A position
    identifies a bucket across all columns: it is the column's offset plus the bucket.
    """

    centres: FloatArray
    scales: FloatArray
    entries: IntArray
    """One entry per column and slot. The high bits are the lowest position that a value in the slot can have. The
    low `_DEPTH_BITS` bits are the depth of the binary search that must follow."""
    cuts: FloatArray
    """The upper cut of each position. Each column is padded with NaN, which Spark orders above every number."""
    column_offsets: IntArray
    """The first position of each column."""

    @classmethod
    def from_cuts(cls, cuts_by_column: Sequence[Sequence[float]]) -> "CutSearch":
        centres = []
        scales = []
        entries = []
        padded_cuts = []
        column_offsets = []
        column_offset = 0
        for column_cuts in cuts_by_column:
            cuts = np.asarray(column_cuts, dtype=np.float64)
            centre, scale = _compute_centre_and_scale(cuts)
            cuts_per_slot = np.bincount(_compute_slots(cuts, centre, scale), minlength=SLOT_COUNT)
            first_buckets = np.cumsum(cuts_per_slot) - cuts_per_slot
            first_buckets[_NAN_SLOT] += 1
            first_buckets[_NULL_SLOT] += 2
            depths = np.ceil(np.log2(cuts_per_slot + 1)).astype(np.int64)
            padding = np.full(max(3, int(cuts_per_slot.max())), np.nan)

            centres.append(centre)
            scales.append(scale)
            entries.append((column_offset + first_buckets) << _DEPTH_BITS | depths)
            padded_cuts.append(np.append(cuts, padding))
            column_offsets.append(column_offset)
            column_offset += len(cuts) + len(padding)
        return cls(
            centres=np.array(centres),
            scales=np.array(scales),
            entries=np.hstack(entries),
            cuts=np.hstack(padded_cuts),
            column_offsets=np.array(column_offsets),
        )

    @property
    def depth(self) -> int:
        """The maximum number of binary search steps in any slot."""
        return int((self.entries & _DEPTH_MASK).max())

    def build_entry_sql(self, value_sql: str, column_index_sql: str) -> str:
        """Return SQL for a value's entry. The arithmetic must match `_compute_slots` step for step.

        In ANSI mode, `|` avoids the overflow check of `+`, and `floor` the expensive check of a cast from double.
        """
        centres = build_array_literal_sql(self.centres.tolist(), "DOUBLE")
        scales = build_array_literal_sql(self.scales.tolist(), "DOUBLE")
        entries = build_array_literal_sql(self.entries.tolist(), "INT")
        middle = f"{_MIDDLE_SLOT}D"
        distance = f"({value_sql} - {centres}[{column_index_sql}])"
        scaled_distance = f"abs({distance}) * {scales}[{column_index_sql}]"
        offset = f"signum({distance}) * ({middle} - {middle} / (1D + {scaled_distance}))"
        slot = f"IF(isnan({value_sql}), {_NAN_SLOT}L, coalesce(floor({middle} + {offset}), {_NULL_SLOT}L))"
        return f"coalesce({entries}[shiftleft({column_index_sql}, {_SLOT_BITS}) | {slot}], 0)"

    def build_search_step_sql(self, value_sql: str, entry_sql: str, level: int) -> str:
        """Return SQL for the entry after one binary search step, which advances by 2**`level` positions or by 0."""
        stride = 2**level
        cuts = build_array_literal_sql(self.cuts.tolist(), "DOUBLE")
        cut = f"{cuts}[shiftright({entry_sql}, {_DEPTH_BITS}) + {stride - 1}]"
        should_advance = f"({entry_sql} & {_DEPTH_MASK}) > {level} AND {value_sql} >= {cut}"
        return f"IF({should_advance}, {entry_sql} + {stride << _DEPTH_BITS}, {entry_sql})"


def add_cut_search(
    frame: DataFrame,
    searches: Mapping[str, CutSearch],
    kept_columns: Sequence[str],
    column_index_sql: str = "0",
    min_depth: int = 0,
) -> tuple[DataFrame, dict[str, str]]:
    """Search the values of each column in `searches`. Return a frame with `kept_columns`, and SQL for each position.

    `column_index_sql` selects which column of a `CutSearch` applies to a row. Searches of equal depth generate the
    same code, and `min_depth` can make the depths equal. Each step is a separate projection: SQL has no variables.
    """
    carried_columns = list(dict.fromkeys([*kept_columns, *searches]))
    entry_aliases = {column: f"entry_{column}" for column in searches}
    depths = {column: max(search.depth, min_depth) for column, search in searches.items()}

    initial_entries = [
        f"{search.build_entry_sql(column, column_index_sql)} AS {entry_aliases[column]}"
        for column, search in searches.items()
    ]
    frame = frame.selectExpr(*carried_columns, *initial_entries)
    for level in reversed(range(max(depths.values()))):
        next_entries = []
        for column, search in searches.items():
            alias = entry_aliases[column]
            if level < depths[column]:
                next_entries.append(f"{search.build_search_step_sql(column, alias, level)} AS {alias}")
            else:
                next_entries.append(alias)
        frame = frame.selectExpr(*carried_columns, *next_entries)

    position_sql_by_column = {column: f"shiftright({alias}, {_DEPTH_BITS})" for column, alias in entry_aliases.items()}
    return frame, position_sql_by_column


def _compute_centre_and_scale(cuts: FloatArray) -> tuple[float, float]:
    """Return the median of `cuts` and the reciprocal of their median absolute deviation."""
    if not len(cuts):
        return 0.0, 1.0
    median_index = len(cuts) // 2
    centre = cuts[median_index]
    with np.errstate(over="ignore"):
        distances = np.sort(np.abs(cuts - centre))
    median_distance = np.clip(distances[median_index], 1e-300, 1e300)
    return float(centre), 1 / float(median_distance)


def _compute_slots(values: FloatArray, centre: float, scale: float) -> IntArray:
    """Map `values` to slots with the softsign function, which keeps heavy tails and infinities in a bounded range."""
    with np.errstate(over="ignore"):
        distance = values - centre
        scaled_distance = np.abs(distance) * scale
        offset = np.sign(distance) * (_MIDDLE_SLOT - _MIDDLE_SLOT / (1 + scaled_distance))
    return np.asarray(np.floor(_MIDDLE_SLOT + offset), dtype=np.int64)
