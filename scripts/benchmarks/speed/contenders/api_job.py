"""Run drift-spark through its Python API."""

from pathlib import Path

from drift_spark.api import Monitor
from drift_spark.config.load import load_config
from drift_spark.spark.runtime.session import start_session
from speed.job import Job, JobReport, run_requested_step


def score(job: Job) -> JobReport:
    with start_session() as spark:
        Monitor(spark, load_config(Path(job.config_path))).score()
    return {}


if __name__ == "__main__":
    run_requested_step(score)
