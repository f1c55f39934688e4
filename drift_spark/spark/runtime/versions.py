"""The compatible releases of Spark, Delta and Java."""

import re
from typing import NamedTuple

from drift_spark.core.errors import ConfigError

PYSPARK_PANDAS_WARNING = "PySpark does not yet fully support pandas"
"""The start of pyspark's FutureWarning on pandas 3. The tests cover our calls on pandas 3, so the command hides it."""


class SparkRelease(NamedTuple):
    delta_artifact: str
    """The Maven artifact id of Delta for this Spark release."""
    delta_version: str
    """The version of `delta_artifact` that the tests run on."""
    supported_java_majors: range
    recommended_java: str


SPARK_RELEASES = {
    # The Arrow inside Spark 3.5 fails from Java 21 on, and the Hadoop inside Spark 4.0 and 4.1 from Java 23.
    "3.5": SparkRelease("delta-spark_2.12", "3.3.3", range(8, 21), "17"),
    "4.0": SparkRelease("delta-spark_2.13", "4.0.1", range(17, 23), "17 or 21"),
    "4.1": SparkRelease("delta-spark_4.1_2.13", "4.4.1", range(17, 23), "17 or 21"),
    "4.2": SparkRelease("delta-spark_4.2_2.13", "4.4.1", range(17, 100), "17, 21 or 25"),
    "4.3": SparkRelease("delta-spark_4.3_2.13", "4.5.0", range(17, 100), "17, 21 or 25"),
}


def parse_spark_release(spark_version: str) -> str:
    """Return 4.1 for 4.1.2."""
    return ".".join(spark_version.split(".")[:2])


def get_delta_coordinate(spark_version: str) -> str:
    """Return the Maven coordinate of Delta for `spark_version`.

    An installed `delta-spark` package is ignored: its releases accept pyspark versions for which they have no jar.
    """
    release = SPARK_RELEASES.get(parse_spark_release(spark_version))
    if release is None:
        raise ConfigError(f"Spark {spark_version} is not supported; these are: {', '.join(SPARK_RELEASES)}")
    return f"io.delta:{release.delta_artifact}:{release.delta_version}"


def parse_java_major(java_version: str) -> int:
    """Return 17 for 17.0.15, and 8 for 1.8.0."""
    numbers = [int(number) for number in re.findall(r"\d+", java_version)]
    return numbers[1] if numbers[0] == 1 else numbers[0]


def check_java_version(spark_version: str, java_version: str) -> None:
    """Raise ConfigError if `spark_version` cannot run on `java_version`."""
    release = SPARK_RELEASES.get(parse_spark_release(spark_version))
    java_major = parse_java_major(java_version)
    if release is not None and java_major not in release.supported_java_majors:
        raise ConfigError(
            f"Spark {spark_version} does not work on Java {java_major}. "
            f"Set JAVA_HOME to Java {release.recommended_java}"
        )


def describe_required_java(spark_version: str) -> str:
    """Return text such as "Java 17 or 21" for `spark_version`."""
    release = SPARK_RELEASES.get(parse_spark_release(spark_version))
    return f"Java {release.recommended_java}" if release else "Java"
