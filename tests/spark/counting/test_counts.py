"""Bin fitting and the SQL scan, compared with numpy."""

import numpy as np
import pyarrow as pa
import pytest

from drift_spark.config.model import BinningConfig
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.spark.counting.sql_counter import count_with_sql
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import create_frame_source
from drift_spark.store.spark_arrow import arrow_to_dataframe
from tests.spark.counting.generated_columns import COLUMN_LENGTH, NUMBERS, TEXTS, generate_columns

REFERENCE_ROW_COUNT = COLUMN_LENGTH // 2
WINDOW_COUNT = 3
WINDOW_SECONDS = 10


def test_bins_fitted_on_a_sample_keep_the_exact_minimum_and_maximum(spark):
    source = create_frame_source(spark.range(300_000).selectExpr("IF(id = 12345, -1e9, id) AS x"))
    (bin_spec,) = ReferenceRows(source, None, 300_000).fit_bin_specs({"x": "feature"}, [], BinningConfig())
    assert (bin_spec.cut_values[0], bin_spec.cut_values[-1]) == (-1e9, 299_999)
    assert bin_spec.edges == pytest.approx(np.arange(1, 10) * 30_000, abs=2000)


def compute_cell_indices(bin_spec, values):
    """Return the index of the cell of each of `values`. The last cell holds null and NaN."""
    missing_cell = bin_spec.cell_count - 1
    if bin_spec.kind == "categorical":
        other_cell = bin_spec.cell_count - 2
        cell_by_value = {value: index for index, value in enumerate(bin_spec.categories)}
        cell_by_value[None] = missing_cell
        return np.array([cell_by_value.get(value, other_cell) for value in values])
    numbers = np.array(values, dtype=float)
    bin_indices = np.searchsorted(bin_spec.cuts, numbers, side="right")
    return np.where(np.isnan(numbers), missing_cell, bin_indices)


def generate_feature_columns():
    """Return 200 numeric and 100 categorical columns, by name."""
    negative_zero_column = [-5e-324] * REFERENCE_ROW_COUNT + [-0.0] * REFERENCE_ROW_COUNT
    columns = {}
    for index, values in enumerate([*generate_columns(NUMBERS, 199), negative_zero_column]):
        columns[f"x{index}"] = pa.array(values, pa.float64())
    for index, values in enumerate(generate_columns(TEXTS, 100)):
        columns[f"c{index}"] = pa.array(values, pa.string())
    return columns


@pytest.mark.usefixtures("code_generation")
def test_sql_counts_equal_numpy_counts_for_generated_columns(spark):
    columns = generate_feature_columns()
    rng = np.random.default_rng(0)
    timestamps = rng.integers(0, WINDOW_SECONDS * WINDOW_COUNT, COLUMN_LENGTH)
    segment_values = rng.choice(np.array(["p", "q", None]), COLUMN_LENGTH)
    table = pa.table(columns | {"t": timestamps, "s": pa.array(segment_values, pa.string())})

    reference_frame = arrow_to_dataframe(spark, table[:REFERENCE_ROW_COUNT]).coalesce(1)
    reference = ReferenceRows(create_frame_source(reference_frame), None, REFERENCE_ROW_COUNT)
    bin_specs = reference.fit_bin_specs(dict.fromkeys(columns, "feature"), [], BinningConfig())
    segments = [WHOLE_TABLE, *reference.fit_segments(["s"], 50)]
    source = create_frame_source(arrow_to_dataframe(spark, table))
    source = source.with_timestamp_parser(TimestampParser("t", None, "UTC"))
    spans = [(index * WINDOW_SECONDS, (index + 1) * WINDOW_SECONDS) for index in range(WINDOW_COUNT)]
    counts = count_with_sql(source, CountRequest(spans, bin_specs, segments))

    assert len(bin_specs) == 300
    window_indices = timestamps // WINDOW_SECONDS
    for bin_spec, cells in zip(bin_specs, counts.cells, strict=True):
        cell_indices = compute_cell_indices(bin_spec, columns[bin_spec.name].to_pylist())
        expected_cells = np.zeros_like(cells)
        for segment_index, segment in enumerate(segments):
            in_segment = np.array([segment == WHOLE_TABLE or value == segment.value for value in segment_values])
            np.add.at(expected_cells, (window_indices[in_segment], segment_index, cell_indices[in_segment]), 1)
        assert cells.tolist() == expected_cells.tolist(), columns[bin_spec.name]
