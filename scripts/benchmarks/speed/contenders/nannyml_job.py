"""Run NannyML's univariate drift on pandas, with its default method (Jensen-Shannon) and daily chunks."""

from pathlib import Path

import nannyml
import pandas as pd
import pyarrow.parquet as pq
from nannyml.io.store import FilesystemStore

from speed.job import TIMESTAMP_COLUMN, Job, JobReport, record_duration, run_requested_step

CALCULATOR_FILE = "calculator.pkl"
BATCH_ROWS = 2_000_000
"""The approximate size of a batch of whole days. Batches limit memory, as NannyML copies its input several times."""


def fit(job: Job) -> JobReport:
    report: JobReport = {}
    calculator = nannyml.UnivariateDriftCalculator(
        column_names=job.features,
        treat_as_numerical=job.numeric_features,
        treat_as_categorical=job.categorical_features,
        timestamp_column_name=TIMESTAMP_COLUMN,
        chunk_period="D",
    )
    rows = _read_rows(job, job.files)
    with record_duration(report, "in_memory"):
        calculator.fit(rows)
    FilesystemStore(root_path=job.baseline_directory).store(calculator, filename=CALCULATOR_FILE)
    return report


def score(job: Job) -> JobReport:
    report: JobReport = {}
    calculator = FilesystemStore(root_path=job.baseline_directory).load(filename=CALCULATOR_FILE)
    rows_per_day = pq.read_metadata(job.files[0]).num_rows
    days_per_batch = max(1, BATCH_ROWS // rows_per_day)
    frames = []
    for first_index in range(0, len(job.files), days_per_batch):
        rows = _read_rows(job, job.files[first_index : first_index + days_per_batch])
        with record_duration(report, "in_memory"):
            result = calculator.calculate(rows)
        frames.append(result.filter(period="analysis").to_df(multilevel=False))
    table = pd.concat(frames, ignore_index=True)
    table.to_parquet(Path(job.output_directory, "drift.parquet"))
    result_count = int(table.filter(like="_value").count().sum())
    return {**report, "results": result_count}


def _read_rows(job: Job, files: list[Path]) -> pd.DataFrame:
    table = pq.read_table(files, columns=[TIMESTAMP_COLUMN, *job.features], read_dictionary=job.categorical_features)
    return table.to_pandas()


if __name__ == "__main__":
    run_requested_step(fit, score)
