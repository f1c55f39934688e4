"""Time only the counting, by three methods in one JVM. Each method first runs on two days, to warm up the JVM."""

from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from drift_spark.api import Monitor
from drift_spark.config.load import load_config
from drift_spark.spark.runtime.session import start_session
from speed.contenders import textbook_job
from speed.job import TIMESTAMP_COLUMN, Job, JobReport, record_duration, run_requested_step

WARM_UP_PERIOD = timedelta(days=2)


def compare_methods(job: Job) -> JobReport:
    report: JobReport = {}
    start = datetime.fromisoformat(job.start_time)
    bins = textbook_job.load_bins(job.baseline_directory)
    with start_session() as spark:
        monitor = Monitor(spark, load_config(Path(job.config_path)))

        def select_rows_before(end: datetime) -> DataFrame:
            return spark.read.parquet(job.source_directory).where(F.col(TIMESTAMP_COLUMN) < end)

        methods: dict[str, Callable[[datetime], object]] = {
            "read": lambda end: _read_all_values(select_rows_before(end), job),
            "textbook": lambda end: textbook_job.count_bins(select_rows_before(end), bins),
            "drift_spark": lambda end: monitor.count(start, end),
        }
        for name, run_method in methods.items():
            run_method(start + WARM_UP_PERIOD)
            shuffle_bytes_before = _get_shuffle_bytes(spark)
            with record_duration(report, name):
                run_method(start + timedelta(days=job.day_count))
            report[f"{name}_shuffle_bytes"] = _get_shuffle_bytes(spark) - shuffle_bytes_before
    return report


def _read_all_values(rows: DataFrame, job: Job) -> object:
    """Run the cheapest aggregation that makes Spark read every value."""
    numeric_sums = [F.sum(name) for name in job.numeric_features]
    length_sums = [F.sum(F.octet_length(name)) for name in job.categorical_features]
    return rows.agg(F.max(TIMESTAMP_COLUMN), *numeric_sums, *length_sums).collect()


def _get_shuffle_bytes(spark: SparkSession) -> int:
    """Return the total number of shuffle bytes that the session has written."""
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    return int(context.statusStore().executorSummary("driver").totalShuffleWrite())


if __name__ == "__main__":
    run_requested_step(compare_methods)
