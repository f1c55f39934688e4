"""The textbook PySpark job: one Bucketizer, exploded (name, bin) structs, one group-by, PSI, a Delta write.

A feature's bins are numbered in the order of its edges or categories. A categorical feature then has a bin for all
other values. The last bin holds the nulls.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml.feature import Bucketizer
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from drift_spark.spark.runtime.jars import resolve_delta_jars
from drift_spark.spark.runtime.session import JVM_OPTIONS
from speed.contenders.session import start_tuned_session
from speed.job import TIMESTAMP_COLUMN, Job, JobReport, run_requested_step

BINS_FILE = "bins.json"
EPSILON = 1e-4
METHOD_LIMIT_PROPERTY = "spark.sql.codegen.hugeMethodLimit"
MAX_JIT_METHOD_BYTES = 8000
"""The JVM never JIT-compiles a longer method. With Spark's default limit, this job takes more than twice as long."""


@dataclass(frozen=True)
class Bins:
    edges: dict[str, list[float]]
    categories: dict[str, list[str]]
    reference_counts: dict[str, list[int]]


def load_bins(directory: str) -> Bins:
    return Bins(**json.loads(Path(directory, BINS_FILE).read_text()))


def count_bins(rows: DataFrame, bins: Bins) -> pd.DataFrame:
    """Count the rows by day, feature and bin, in one pass."""
    bucketizer = Bucketizer(
        splitsArray=[[-np.inf, *edges, np.inf] for edges in bins.edges.values()],
        inputCols=list(bins.edges),
        outputCols=[f"{name}_bin" for name in bins.edges],
        handleInvalid="keep",
    )
    bin_indices = {}
    for name, edges in bins.edges.items():
        bin_indices[name] = F.coalesce(F.col(f"{name}_bin").cast("int"), F.lit(len(edges) + 1))
    for name, categories in bins.categories.items():
        bin_indices[name] = _build_category_index(F.col(name), categories)
    pairs = [F.struct(F.lit(name).alias("feature"), index.alias("bin")) for name, index in bin_indices.items()]
    rows.sparkSession.conf.set(METHOD_LIMIT_PROPERTY, MAX_JIT_METHOD_BYTES)
    counts = (
        bucketizer.transform(rows)
        .select(F.to_date(TIMESTAMP_COLUMN).alias("day"), F.array(*pairs).alias("pairs"))
        .select("day", F.explode("pairs").alias("pair"))
        .groupBy("day", "pair.feature", "pair.bin")
        .count()
        .toPandas()
    )
    rows.sparkSession.conf.unset(METHOD_LIMIT_PROPERTY)  # Other contenders may share the session.
    return counts


def _build_category_index(value: Column, categories: list[str]) -> Column:
    keys_and_values = []
    for index, category in enumerate(categories):
        keys_and_values += [F.lit(category), F.lit(index)]
    index_by_category = F.create_map(*keys_and_values)
    other_index = len(categories)
    null_index = other_index + 1
    return F.when(value.isNull(), null_index).otherwise(F.coalesce(index_by_category[value], F.lit(other_index)))


def _compute_psi(counts: pd.DataFrame, bins: Bins) -> pd.DataFrame:
    frames = []
    for name, feature_counts in counts.groupby("feature"):
        reference_counts = np.array(bins.reference_counts[name])
        daily_counts = feature_counts.pivot(index="day", columns="bin", values="count")
        daily_counts = daily_counts.reindex(columns=range(len(reference_counts))).fillna(0)
        actual = daily_counts.div(daily_counts.sum(axis=1), axis=0).clip(lower=EPSILON)
        expected = (reference_counts / reference_counts.sum()).clip(min=EPSILON)
        psi = ((actual - expected) * np.log(actual / expected)).sum(axis=1)
        frames.append(psi.rename("psi").reset_index().assign(feature=name))
    return pd.concat(frames, ignore_index=True)


def score(job: Job) -> JobReport:
    delta_properties = {
        "spark.driver.defaultJavaOptions": JVM_OPTIONS,
        "spark.driver.extraClassPath": ":".join(map(str, resolve_delta_jars())),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    bins = load_bins(job.baseline_directory)
    results_path = Path(job.output_directory, "results")
    with start_tuned_session(job, delta_properties) as spark:
        counts = count_bins(spark.read.parquet(job.source_directory), bins)
        results = _compute_psi(counts, bins)
        spark.createDataFrame(results).coalesce(1).write.format("delta").save(str(results_path))
    return {"results": len(results)}


if __name__ == "__main__":
    run_requested_step(score)
