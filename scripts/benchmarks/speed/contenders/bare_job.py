"""A minimal Spark job in drift-spark's own session, which measures the fixed cost of any run."""

from pyspark.sql import functions as F

from drift_spark.spark.runtime.session import start_session
from speed.job import Job, JobReport, run_requested_step


def append_rows(job: Job) -> JobReport:
    """Append one row to each table."""
    with start_session() as spark:
        row = spark.range(1, numPartitions=1).select(F.lit("bare").alias("monitor"), F.lit("bare").alias("run_id"))
        for table_path in job.table_paths:
            row.write.format("delta").mode("append").save(table_path)
    return {}


def read_session_properties(job: Job) -> JobReport:
    """Return the session's cores and heap size, so that the other contenders can use the same."""
    with start_session() as spark:
        context = spark.sparkContext
        heap_size = context.getConf().get("spark.driver.memory", "1g")
    return {"spark.master": context.master, "spark.driver.memory": heap_size}


if __name__ == "__main__":
    run_requested_step(append_rows, read_session_properties)
