"""The names and distributions of the generated columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from numpy.typing import NDArray

SEGMENT_COLUMNS = ["region", "channel"]
SEGMENT_CARDINALITY = 10
NULL_FRACTION = 0.03
# Every third column has nulls, and every seventh drifts. Both intervals are coprime to the number of distributions,
# so that nulls and drift fall on different distributions.
NULL_COLUMN_INTERVAL = 3
DRIFT_COLUMN_INTERVAL = 7

DISTRIBUTIONS: tuple[Callable[[Generator, int], NDArray[np.float64] | NDArray[np.int64]], ...] = (
    lambda rng, size: rng.normal(50, 10, size),
    lambda rng, size: rng.lognormal(3, 1, size).round(2),  # monetary amounts
    lambda rng, size: rng.random(size),
    lambda rng, size: rng.geometric(0.2, size),  # counts, with many ties
    lambda rng, size: rng.exponential(30, size),
    lambda rng, size: np.where(rng.random(size) < 0.7, 0.0, rng.exponential(100, size)),  # zero-inflated
    lambda rng, size: rng.integers(18, 91, size),
    lambda rng, size: rng.normal(0, 1, size) + 4 * (rng.random(size) < 0.3),  # bimodal
    lambda rng, size: rng.pareto(1.5, size),
    lambda rng, size: rng.normal(15, 8, size).round(1),  # quantised sensor readings
)
CARDINALITIES = (2, 3, 5, 8, 12, 20, 50, 100, 300, 1000)


@dataclass(frozen=True)
class TableShape:
    name: str
    numeric_count: int
    categorical_count: int
    cardinalities: tuple[int, ...] = CARDINALITIES
    """The numbers of distinct values, which the categorical features take in rotation."""

    @property
    def numeric_features(self) -> list[str]:
        return [f"x{index:03}" for index in range(self.numeric_count)]

    @property
    def categorical_features(self) -> list[str]:
        return [f"c{index:03}" for index in range(self.categorical_count)]

    @property
    def features(self) -> list[str]:
        return self.numeric_features + self.categorical_features


MIXED = TableShape("mixed", 40, 10)
HUNDRED_FEATURES = TableShape("hundred", 80, 20)
THOUSAND_FEATURES = TableShape("thousand", 800, 200)
MOSTLY_CATEGORICAL = TableShape("categorical", 10, 40)
LONG_TAILED = TableShape("long-tailed", 40, 10, (10_000, 100_000, 1_000_000))


def generate_features(shape: TableShape, rng: Generator, row_count: int, is_drifted: bool) -> dict[str, pa.Array]:
    """Generate the feature columns. Drift doubles a numeric feature, and adds 1 to a categorical feature's codes."""
    columns = {}
    for index, name in enumerate(shape.numeric_features):
        draw_values = DISTRIBUTIONS[index % len(DISTRIBUTIONS)]
        values = draw_values(rng, row_count)
        if is_drifted and index % DRIFT_COLUMN_INTERVAL == 0:
            values = values * 2
        columns[name] = pa.array(values, mask=_draw_null_mask(rng, row_count, index))
    for index, name in enumerate(shape.categorical_features):
        cardinality = shape.cardinalities[index % len(shape.cardinalities)]
        # A log-uniform draw approximates Zipf's law.
        codes = ((cardinality + 1) ** rng.random(row_count)).astype(np.int32) - 1
        if is_drifted and index % DRIFT_COLUMN_INTERVAL == 0:
            codes = codes + 1
        columns[name] = _format_codes(pa.array(codes, mask=_draw_null_mask(rng, row_count, index)))
    return columns


def generate_segments(rng: Generator, row_count: int) -> dict[str, pa.Array]:
    columns = {}
    for name in SEGMENT_COLUMNS:
        codes = rng.integers(0, SEGMENT_CARDINALITY, row_count)
        columns[name] = _format_codes(pa.array(codes))
    return columns


def _draw_null_mask(rng: Generator, row_count: int, column_index: int) -> NDArray[np.bool_] | None:
    if column_index % NULL_COLUMN_INTERVAL != 1:
        return None
    return rng.random(row_count) < NULL_FRACTION


def _format_codes(codes: pa.Array) -> pa.Array:
    """Convert integer codes to strings such as "value-7". Nulls stay null."""
    encoded = codes.dictionary_encode()
    labels = pa.array([f"value-{code}" for code in encoded.dictionary.to_pylist()])
    return labels.take(encoded.indices)
