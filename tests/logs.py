"""A generated inference log, in each of the layouts that serving systems write."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.stores import get_day_start

FEATURE_NAMES = ["income", "age", "visits", "ratio"]
LOG_LAYOUTS = ["flat", "struct", "map", "array", "vector", "json"]
SHIFTED_DAY = 9
"""The day on which `income` is divided by 12."""
NULLED_DAY = 11
"""The day on which 40% of `age` is NaN."""
COLUMN_DROPPED_DAY = 13
"""The day on which `ratio` is absent."""
COLUMN_ADDED_DAY = 14
"""The first day on which `bonus` is present."""
DAY_COUNT = 16
ROWS_PER_DAY = 600


def generate_day_values(day_number):
    """Return one day's feature values, as a data frame with one column per feature."""
    random = np.random.default_rng(day_number)
    income_divisor = 12 if day_number == SHIFTED_DAY else 1
    missing_rate = 0.4 if day_number == NULLED_DAY else 0.0
    columns = {}
    columns["income"] = random.lognormal(10, 0.5, ROWS_PER_DAY).round(2) / income_divisor
    is_age_missing = random.random(ROWS_PER_DAY) < missing_rate
    columns["age"] = np.where(is_age_missing, np.nan, random.integers(18, 90, ROWS_PER_DAY))
    columns["visits"] = random.poisson(3, ROWS_PER_DAY).astype(float)
    columns["ratio"] = random.random(ROWS_PER_DAY).round(4)
    if day_number == COLUMN_DROPPED_DAY:
        del columns["ratio"]
    if day_number >= COLUMN_ADDED_DAY:
        columns["bonus"] = random.random(ROWS_PER_DAY)
    return pd.DataFrame(columns)


def build_feature_columns(values, layout):
    """Return the Arrow columns that hold `values` in `layout`, by name. The "vector" layout is built as an array."""
    if layout == "flat":
        return {name: pa.array(values[name]) for name in values}
    records = values.to_dict("records")
    if layout == "json":
        return {"features": pa.array([json.dumps(record) for record in records])}
    if layout == "map":
        entries = [list(record.items()) for record in records]
        return {"features": pa.array(entries, pa.map_(pa.string(), pa.float64()))}
    if layout == "struct":
        return {"features": pa.array(records)}
    return {"features": pa.array(values.to_numpy().tolist())}


def write_log(spark, directory, layout):
    """Write DAY_COUNT days of Parquet to `directory`. Only the "vector" layout uses `spark`."""
    directory.mkdir(parents=True)
    for day_number in range(DAY_COUNT):
        pq.write_table(_build_day_table(day_number, layout), directory / f"{day_number:02}.parquet")
    if layout == "vector":
        from pyspark.ml.functions import array_to_vector

        array_directory = directory.rename(directory.with_name("arrays"))
        array_rows = spark.read.parquet(str(array_directory))
        array_rows.withColumn("features", array_to_vector("features")).write.parquet(str(directory))


def _build_day_table(day_number, layout):
    offsets = pd.to_timedelta(np.arange(ROWS_PER_DAY) * 60, unit="s")
    request_columns = {
        "ts": (get_day_start(day_number) + offsets).as_unit("us"),
        "request_id": [f"r{day_number}-{i}" for i in range(ROWS_PER_DAY)],
        "model_version": ["v1"] * ROWS_PER_DAY,
    }
    feature_columns = build_feature_columns(generate_day_values(day_number), layout)
    return pa.table(request_columns | feature_columns)
