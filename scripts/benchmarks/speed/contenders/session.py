"""The Spark session of every contender except drift-spark."""

import os

from pyspark.sql import SparkSession

from speed.job import Job

_MEMORY_MIB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
PEER_HEAP = {"spark.driver.memory": f"{_MEMORY_MIB // 2}m"}
"""Half the machine's memory: popmon caches its whole input, and whylogs builds large Arrow batches."""


def start_tuned_session(job: Job, overrides: dict[str, str]) -> SparkSession:
    """Start a session with drift-spark's cores, heap and garbage collector, and one shuffle partition per core."""
    defaults = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(len(os.sched_getaffinity(0))),
        "spark.sql.execution.arrow.pyspark.enabled": "true",
    }
    return SparkSession.builder.config(map={**defaults, **job.spark_properties, **overrides}).getOrCreate()
