"""Run popmon on Spark: daily histograms with histogrammar, then metrics against stored reference histograms."""

import json
import sys
from pathlib import Path

import histogrammar
import pandas as pd
import popmon
from pyspark.sql import DataFrame

from speed.contenders.session import PEER_HEAP, start_tuned_session
from speed.job import TIMESTAMP_COLUMN, Job, JobReport, record_duration, run_requested_step

HISTOGRAMS_FILE = "histograms.json"
JARS = ",".join(f"io.github.histogrammar:{name}_2.12:1.0.20" for name in ("histogrammar", "histogrammar-sparksql"))


def fit(job: Job) -> JobReport:
    features = [f"{TIMESTAMP_COLUMN}:{name}" for name in job.features]
    start_date = job.start_time[:10]
    histograms = popmon.make_histograms(
        _read_rows(job), features=features, time_axis=TIMESTAMP_COLUMN, time_width="1d", time_offset=start_date
    )
    serialized_histograms = {name: histogram.toJson() for name, histogram in histograms.items()}
    Path(job.baseline_directory, HISTOGRAMS_FILE).write_text(json.dumps(serialized_histograms))
    return {}


def score(job: Job) -> JobReport:
    report: JobReport = {}
    serialized_histograms = json.loads(Path(job.baseline_directory, HISTOGRAMS_FILE).read_text())
    reference = {name: histogrammar.Factory.fromJson(value) for name, value in serialized_histograms.items()}
    rows = _read_rows(job)
    with record_duration(report, "histograms"):
        histograms = popmon.make_histograms(
            rows, features=list(reference), bin_specs=popmon.get_bin_specs(reference), time_axis=TIMESTAMP_COLUMN
        )
    settings = popmon.Settings(time_axis=TIMESTAMP_COLUMN, reference_type="external")
    metrics = popmon.stability_metrics(histograms, settings=settings, reference=reference)
    table = pd.concat(metrics["comparisons"])
    table.to_csv(Path(job.output_directory, "drift.csv"))
    return {**report, "results": int(table["ref_psi"].count())}


def _read_rows(job: Job) -> DataFrame:
    jar_properties = {"spark.jars.packages": JARS, "spark.jars.ivy": str(Path(sys.prefix, "ivy"))}
    spark = start_tuned_session(job, PEER_HEAP | jar_properties)
    return spark.read.parquet(job.source_directory).select(TIMESTAMP_COLUMN, *job.features)


if __name__ == "__main__":
    run_requested_step(fit, score)
