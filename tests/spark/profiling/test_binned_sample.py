"""Per-window samples of binned rows, which are the input of joint drift."""

import numpy as np
import pytest

from drift_spark.core.bins import BinSpec, build_categorical_bin_spec
from drift_spark.core.calendar.windows import DAY
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.profiling.binned_sample import sample_binned_rows
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import create_frame_source

pytestmark = pytest.mark.every_spark
ROWS_PER_DAY = 20_000
BIN_SPECS = [
    *(BinSpec(f"x{i}", "numeric", cuts=tuple(np.arange(0.5, 30))) for i in range(6)),
    build_categorical_bin_spec("kind", ["same", "other"]),
]


@pytest.fixture(scope="module")
def rows(spark):
    """Return two days of rows, of which 80% are identical. In the others, x5 equals x0."""
    numeric_columns_sql = [f"IF(id % 5 = 0, pmod(hash(id, {i % 5}), 30), NULL) AS x{i}" for i in range(6)]
    kind_sql = "IF(id % 5 = 0, 'other', 'same') AS kind"
    return spark.range(2 * ROWS_PER_DAY).selectExpr(
        f"timestamp_seconds(id DIV {ROWS_PER_DAY} * {DAY}) AS at", *numeric_columns_sql, kind_sql
    )


def sample_days(frame, days, size=1000, counted_row_count=ROWS_PER_DAY):
    source = create_frame_source(frame).with_timestamp_parser(TimestampParser("at", None, "UTC"))
    spans = [(day * DAY, (day + 1) * DAY) for day in days]
    row_counts = [counted_row_count] * len(days)
    sample_sizes = [size] * len(days)
    return sample_binned_rows(source, CountRequest(spans, BIN_SPECS), row_counts, sample_sizes)


def test_a_sample_is_unbiased_for_duplicate_rows_and_independent_of_partitioning_and_batching(rows):
    first_sample, sample, empty_sample = sample_days(rows, [0, 1, 2])
    assert first_sample.shape == sample.shape == (1000, 7)
    assert empty_sample.shape == (0, 7)
    is_duplicate_row = sample[:, 6] == 0
    assert np.mean(is_duplicate_row) == pytest.approx(0.8, abs=0.04)
    assert np.array_equal(sample[:, 0], sample[:, 5])
    is_x0_missing = sample[:, 0] == BIN_SPECS[0].cell_count - 1
    assert np.array_equal(is_x0_missing, is_duplicate_row)
    (repartitioned_sample,) = sample_days(rows.repartition(7), [1])
    assert np.array_equal(repartitioned_sample, sample)


def test_a_window_that_has_grown_since_it_was_counted_still_gives_a_bounded_sample(rows):
    (sample,) = sample_days(rows, [0], size=100, counted_row_count=50)
    assert len(sample) == 100
