"""Run whylogs on Spark: one profile per day in one pass, then drift scores against a stored reference profile."""

import json
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from whylogs.api.pyspark.experimental import collect_dataset_profile_view
from whylogs.api.pyspark.experimental.segmented_profiler import collect_segmented_results
from whylogs.core import DatasetProfileView, DatasetSchema
from whylogs.core.segmentation_partition import segment_on_column
from whylogs.viz.drift.column_drift_algorithms import calculate_drift_scores

from speed.contenders.session import PEER_HEAP, start_tuned_session
from speed.job import TIMESTAMP_COLUMN, Job, JobReport, record_duration, run_requested_step

PROFILE_FILE = "profile.bin"
BATCH_ROWS = 200_000
"""The Arrow batch size. whylogs builds and merges a profile per batch, so Spark's default of 10,000 would slow it."""


def fit(job: Job) -> JobReport:
    profile = collect_dataset_profile_view(_read_rows(job).select(*job.features))
    Path(job.baseline_directory, PROFILE_FILE).write_bytes(profile.serialize())
    return {}


def score(job: Job) -> JobReport:
    report: JobReport = {}
    reference = DatasetProfileView.deserialize(Path(job.baseline_directory, PROFILE_FILE).read_bytes())
    rows = _read_rows(job).select(F.unix_date(F.to_date(TIMESTAMP_COLUMN)).alias("day"), *job.features)
    with record_duration(report, "profiles"):
        profiles = collect_segmented_results(rows, DatasetSchema(segments=segment_on_column("day")))
    scores = {}
    for segment in profiles.segments():
        day = segment.key[0]
        scores[day] = calculate_drift_scores(profiles.view(segment), reference)
    Path(job.output_directory, "drift.json").write_text(json.dumps(scores, default=str))
    result_count = 0
    for day_scores in scores.values():
        result_count += sum(1 for name in job.features if day_scores.get(name))
    return {**report, "results": result_count}


def _read_rows(job: Job) -> DataFrame:
    spark = start_tuned_session(job, PEER_HEAP | {"spark.sql.execution.arrow.maxRecordsPerBatch": str(BATCH_ROWS)})
    return spark.read.parquet(job.source_directory)


if __name__ == "__main__":
    run_requested_step(fit, score)
