"""SQL and DataFrame helpers that the scans share."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from drift_spark.core.calendar.windows import Span
from drift_spark.store.session_conf import get_session_conf

NULL_NUMBER = "CAST(NULL AS DOUBLE)"
NULL_TEXT = "CAST(NULL AS STRING)"
_DEFAULT_SHUFFLE_PARTITIONS = 200


def get_shuffle_partition_count(spark: SparkSession) -> int:
    """Return `spark.sql.shuffle.partitions`, a proxy for the cluster's size, which Spark Connect does not expose."""
    value = get_session_conf(spark, "spark.sql.shuffle.partitions")
    if value and value.isdigit():  # A managed platform may hide the setting, or set it to "auto".
        return int(value)
    return _DEFAULT_SHUFFLE_PARTITIONS


def union_frames(frames: Sequence[DataFrame]) -> DataFrame:
    """Union `frames` by column position, as a balanced tree: Spark analyzes a chain of unions in quadratic time."""
    if len(frames) <= 2:
        return reduce(lambda left, right: left.union(right), frames)
    middle = len(frames) // 2
    return union_frames(frames[:middle]).union(union_frames(frames[middle:]))


def build_array_literal_sql(numbers: Sequence[float], element_type: str) -> str:
    """Return SQL for a constant array of `numbers`.

    It is one string literal, which Spark folds to an array. Spark would parse and analyze `array(...)` per element.
    """
    text = " ".join(map(repr, numbers))
    return f"CAST(split('{text}', ' ') AS ARRAY<{element_type}>)"


def build_matrix_literal_sql(rows: Iterable[Sequence[float]]) -> str:
    """Return SQL for a constant of type ARRAY<ARRAY<FLOAT>>."""
    row_literals = [build_array_literal_sql(row, "FLOAT") for row in rows]
    return f"array({', '.join(row_literals)})"


def prevent_pushdown(sql: str) -> str:
    """Make `sql` nondeterministic to the optimizer, so that Spark evaluates it once, in the current projection.

    The value is unchanged. Spark would otherwise inline `sql` in a pushed-down filter, or in a later explode's loop.
    """
    return f"IF(spark_partition_id() < 0, NULL, {sql})"


def build_bitset_lookup_sql(number_sql: str, members: Iterable[int], limit: int) -> str:
    """Return SQL for whether a number in [0, `limit`) is in `members`. It tests one bit, whatever the set's size."""
    padding = -limit % 64
    bits = np.zeros(limit + padding, dtype=bool)
    bits[list(members)] = True
    words = np.packbits(bits, bitorder="little").view("<i8").tolist()
    word_sql = f"{build_array_literal_sql(words, 'BIGINT')}[CAST({number_sql} DIV 64 AS INT)]"
    return f"getbit({word_sql}, CAST({number_sql} % 64 AS INT)) = 1"


def build_span_lookup_sql(time_sql: str, spans: Sequence[Span], choices: Sequence[str]) -> str:
    """Return SQL for `choices[i]`, where `spans[i]` is the last span that starts at or before `time_sql`.

    `spans` must be ascending. A time before all of them selects `choices[0]`. The SQL is a binary search tree,
    because a chain of a thousand conditions overflows Spark's stack.
    """
    if len(spans) == 1:
        return choices[0]
    middle = len(spans) // 2
    earlier_sql = build_span_lookup_sql(time_sql, spans[:middle], choices[:middle])
    later_sql = build_span_lookup_sql(time_sql, spans[middle:], choices[middle:])
    return f"IF({time_sql} < {spans[middle][0]}, {earlier_sql}, {later_sql})"
