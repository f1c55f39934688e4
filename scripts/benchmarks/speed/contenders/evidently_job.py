"""Run Evidently on pandas: one report per day, with each column's PSI against the reference rows.

Only `ValueDrift` is requested, because `DataDriftPreset` would also count the drifted columns in a second pass.
"""

import json
from pathlib import Path

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.metrics import ValueDrift

from speed.job import Job, JobReport, run_requested_step

REFERENCE_FILE = "reference.parquet"


def fit(job: Job) -> JobReport:
    """Save the reference rows. Evidently has no fitted state, and needs the rows for each report."""
    reference = pd.read_parquet(job.source_directory, columns=job.features)
    reference.to_parquet(Path(job.baseline_directory, REFERENCE_FILE))
    return {}


def score(job: Job) -> JobReport:
    reference = _read_dataset(job, Path(job.baseline_directory, REFERENCE_FILE))
    drift_report = Report([ValueDrift(column=name, method="psi") for name in job.features])
    scores = {}
    for file in job.files:
        metrics = drift_report.run(_read_dataset(job, file), reference).dict()["metrics"]
        scores[file.stem] = [float(metric["value"]) for metric in metrics]
    Path(job.output_directory, "drift.json").write_text(json.dumps(scores))
    return {"results": sum(map(len, scores.values()))}


def _read_dataset(job: Job, file: Path) -> Dataset:
    definition = DataDefinition(numerical_columns=job.numeric_features, categorical_columns=job.categorical_features)
    rows = pd.read_parquet(file, columns=job.features, read_dictionary=job.categorical_features)
    return Dataset.from_pandas(rows, data_definition=definition)


if __name__ == "__main__":
    run_requested_step(fit, score)
