"""Start the driver's JVM when spark-submit has not started one."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway

from drift_spark.core.errors import DriftError
from drift_spark.spark.runtime.jars import resolve_delta_jars
from drift_spark.spark.runtime.java import find_default_java_home, read_java_version
from drift_spark.spark.runtime.jvm_output import STANDARD_ERROR, open_filtered_stderr
from drift_spark.spark.runtime.versions import PYSPARK_PANDAS_WARNING, check_java_version, describe_required_java

_WORKER_WARNING_FILTER = f"ignore:{PYSPARK_PANDAS_WARNING}:FutureWarning"


def launch_jvm(java_options: Sequence[str], memory: str, verbose: bool) -> None:
    """Start the JVM with Delta on its class path, `java_options` and a heap of `memory`.

    These are passed as environment variables, because as Spark settings they would replace those of
    spark-defaults.conf. Spark adds the class path and options to the user's own, and uses `memory` only if the user
    sets none. Unless `verbose`, the start-up warnings of the JVM and of its Python workers are filtered out.
    """
    _check_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    variable_names = ("SPARK_DIST_CLASSPATH", "SPARK_SUBMIT_OPTS", "SPARK_DRIVER_MEMORY", "PYTHONWARNINGS")
    original_environment = {key: os.environ.get(key) for key in variable_names}
    class_path = [*map(str, resolve_delta_jars()), original_environment["SPARK_DIST_CLASSPATH"]]
    os.environ["SPARK_DIST_CLASSPATH"] = os.pathsep.join(filter(None, class_path))
    os.environ["SPARK_SUBMIT_OPTS"] = " ".join([*java_options, original_environment["SPARK_SUBMIT_OPTS"] or ""])
    os.environ.setdefault("SPARK_DRIVER_MEMORY", memory)
    if not verbose:
        os.environ.setdefault("PYTHONWARNINGS", _WORKER_WARNING_FILTER)
    settings = [("spark.app.name", "drift-spark"), ("spark.ui.showConsoleProgress", "false")]
    stderr_context = nullcontext(STANDARD_ERROR) if verbose else open_filtered_stderr()
    try:
        with stderr_context as stderr:
            # Delta's VACUUM prints to the JVM's standard output, which would corrupt the output of `--json`.
            streams = {"stdout": STANDARD_ERROR, "stderr": stderr}
            conf = SparkConf(loadDefaults=False).setAll(settings)
            gateway = launch_gateway(conf, streams)  # type: ignore[no-untyped-call]
        SparkContext._ensure_initialized(gateway=gateway)
    finally:
        for key, value in original_environment.items():
            os.environ.pop(key, None)
            if value is not None:
                os.environ[key] = value


def _check_java() -> None:
    java_home = find_default_java_home()
    if java_home is None:
        required_java = describe_required_java(pyspark.__version__)
        raise DriftError(f"Spark needs {required_java}, and none is on PATH. Install it, or set JAVA_HOME")
    if java_version := read_java_version(java_home):
        check_java_version(pyspark.__version__, java_version)
