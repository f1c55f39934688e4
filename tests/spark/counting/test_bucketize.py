"""Bucket indices from built-in SQL, compared with MLlib's Bucketizer."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.feature import Bucketizer

from drift_spark.core.bins import BinSpec
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.bucketize import add_bucket_columns, build_bucket_sql
from drift_spark.spark.counting.sql_counter import count_with_sql
from drift_spark.spark.sources.source import create_frame_source
from drift_spark.store.spark_arrow import arrow_to_dataframe, dataframe_to_arrow
from tests.session_settings import override_session_conf

pytestmark = pytest.mark.every_spark
RNG = np.random.default_rng(0)
MAX_DOUBLE = np.finfo(float).max
CUTS = {
    "one": [3.5],
    "normal": np.sort(RNG.normal(50, 10, 55)),
    "heavy_tail": np.sort(RNG.lognormal(0, 20, 55)),
    "ties": np.sort(np.r_[np.arange(20) - 1e-9, np.arange(20) + 1e-9]),
    "adjacent": 1 + np.arange(30) * np.spacing(1.0),
    "extreme": [-MAX_DOUBLE, -1e300, -5e-324, 5e-324, 1e-300, 1e300, MAX_DOUBLE],
    "saturated_score": np.unique(1 / (1 + np.exp(RNG.normal(0, 12, 1000)))),
}


def build_boundary_values(cuts):
    """Return 3100 doubles: each of `cuts`, its two adjacent doubles, null, NaN, both zeros and the extremes."""
    with np.errstate(over="ignore"):
        boundary_values = [*cuts, *np.nextafter(cuts, np.inf), *np.nextafter(cuts, -np.inf)]
    special_values = [None, np.nan, np.inf, -np.inf, 0.0, -0.0, MAX_DOUBLE, -MAX_DOUBLE]
    values = np.array([*special_values, *boundary_values], dtype=object)
    return pa.array(np.resize(values, 3100).tolist(), pa.float64())


@pytest.fixture(params=[True, False], ids=["ansi", "not ansi"])
def ansi_mode(spark, request):
    with override_session_conf(spark, {"spark.sql.ansi.enabled": request.param}):
        yield


@pytest.mark.usefixtures("ansi_mode", "code_generation")
def test_buckets_and_their_counts_equal_those_of_mllib(spark):
    # Spark 3.5 converts NaN to null on input, so the values are passed as strings.
    texts = pa.table({name: build_boundary_values(cuts).cast(pa.string()) for name, cuts in CUTS.items()})
    casts = [f"CAST({name} AS DOUBLE) AS {name}" for name in CUTS]
    frame = arrow_to_dataframe(spark, texts).coalesce(1).selectExpr(*casts)
    bucketizer = Bucketizer(
        inputCols=list(CUTS),
        outputCols=[f"mllib_{name}" for name in CUTS],
        splitsArray=[[-np.inf, *map(float, cuts), np.inf] for cuts in CUTS.values()],
        handleInvalid="keep",
    )
    pair_expressions = [
        f"array({build_bucket_sql(name, -1)}, coalesce(CAST(mllib_{name} AS INT), -1)) AS {name}" for name in CUTS
    ]
    bucketed_frame = add_bucket_columns(bucketizer.transform(frame), CUTS)
    bucket_pairs = dataframe_to_arrow(bucketed_frame.selectExpr(*pair_expressions))
    bin_specs = [BinSpec(name, "numeric", cuts=tuple(cuts)) for name, cuts in CUTS.items()]
    counts = count_with_sql(create_frame_source(frame), CountRequest([ALL_TIME], bin_specs))

    for bin_spec, cells, nan_count in zip(bin_specs, counts.cells, counts.nan_counts[0], strict=True):
        sql_buckets, mllib_buckets = np.array(bucket_pairs[bin_spec.name].to_pylist()).T
        assert sql_buckets.tolist() == mllib_buckets.tolist(), bin_spec.name
        assert cells[0, 0].tolist() == np.bincount(mllib_buckets % bin_spec.cell_count).tolist(), bin_spec.name
        assert nan_count == np.sum(mllib_buckets == bin_spec.cell_count - 1)
        assert nan_count > 0


def test_a_filter_on_a_bucket_does_not_duplicate_the_search_expression(spark):
    frame = add_bucket_columns(spark.range(10).selectExpr("id / 10 AS x"), {"x": CUTS["saturated_score"]})
    plan = frame.where("bucket_x = 3")._jdf.queryExecution().optimizedPlan().toString()
    assert plan.count("SIGNUM") == 1
