"""Read a Spark session's configuration on platforms that hide it."""

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession


def get_session_conf(spark: SparkSession, key: str) -> str | None:
    """Return the value of `key`, or None if it is unset or the platform refuses the read.

    Use this for every read: on Databricks serverless, `spark.conf.get` raises for most keys, even with a default.
    No default is passed, because it would replace Spark's own default for `key`.
    """
    try:
        return spark.conf.get(key)
    except (PySparkException, Py4JError):
        return None
