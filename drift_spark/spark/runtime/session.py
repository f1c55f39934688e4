"""Create the Spark session for the CLI and the spark-submit jobs. A caller's own session is never modified."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from typing import Any

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from drift_spark.spark.runtime.jars import resolve_delta_jars
from drift_spark.spark.runtime.launch import launch_jvm
from drift_spark.spark.runtime.versions import check_java_version

_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_CONF_DIRECTORY = resources.files(__package__) / "conf"


def _read_conf_lines(file_name: str) -> list[str]:
    """Return the lines of a file in `conf/`, without blank lines and comments."""
    lines = (_CONF_DIRECTORY / file_name).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def _read_properties(name: str) -> dict[str, str]:
    return dict(line.split(" = ") for line in _read_conf_lines(f"{name}.properties"))


JVM_OPTIONS = " ".join(_read_conf_lines("jvm.options"))
SQL_SETTINGS = _read_properties("sql")


@contextmanager
def start_session(catalog: bool = False, verbose: bool = False) -> Iterator[SparkSession]:
    """Yield the active session, or one on Spark Connect (SPARK_REMOTE), on spark-submit's JVM or on a new JVM.

    The user's Spark settings override those in `conf/`. `catalog` requests a persistent (Hive) catalog. The session is
    stopped on exit, unless it was already active.
    """
    if not verbose:
        _silence_query_loggers()
    if active_session := SparkSession.getActiveSession():
        yield active_session
        return
    if "SPARK_REMOTE" in os.environ:
        spark = SparkSession.builder.getOrCreate()
        for key, value in SQL_SETTINGS.items():
            with suppress(PySparkException):  # A managed platform allows few settings, or none.
                spark.conf.set(key, value)
    else:
        _ensure_jvm(verbose)
        conf = _build_classic_conf(catalog, verbose)
        spark = SparkSession.builder.config(conf=conf).getOrCreate()
    try:
        yield spark
    finally:
        try:
            spark.stop()
        except Exception:
            if is_session_alive(spark):
                raise
            _reset_jvm_references()


def is_session_alive(spark: SparkSession) -> bool:
    """Return False if the driver's JVM has exited, as it does when it runs out of memory."""
    try:
        spark.sql("SELECT 1").collect()
    except Exception:
        return False
    return True


def _reset_jvm_references() -> None:
    """Clear the class attributes in which pyspark caches its JVM, so that it can start a new one."""
    SparkContext._gateway = None
    SparkContext._jvm = None
    SparkContext._active_spark_context = None
    SparkSession._instantiatedSession = None
    SparkSession._activeSession = None


def _silence_query_loggers() -> None:
    """Disable Spark 4's query context loggers, which print Java stack traces.

    They must be obtained through PySparkLogger: one created by `logging.getLogger` would reject pyspark's arguments.
    """
    with suppress(ImportError):
        from pyspark.logger import PySparkLogger

        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            PySparkLogger.getLogger(name).disabled = True


def _is_under_spark_submit() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _ensure_jvm(verbose: bool) -> None:
    """Connect to spark-submit's JVM, or launch one unless this process already has one."""
    if _is_under_spark_submit():
        SparkContext._ensure_initialized()
        jvm: Any = SparkContext._jvm
        check_java_version(pyspark.__version__, jvm.System.getProperty("java.version"))
    elif SparkContext._gateway is None:
        java_options = [JVM_OPTIONS]
        if not verbose:
            log4j_file = _CONF_DIRECTORY / "quiet-log4j.properties"
            java_options.append(f'"-Dlog4j2.configurationFile={log4j_file}"')
        heap_megabytes = max(1024, 512 * _count_cores())
        launch_jvm(java_options, memory=f"{heap_megabytes}m", verbose=verbose)


def _build_classic_conf(catalog: bool, verbose: bool) -> SparkConf:
    """Return the user's configuration plus Delta and our defaults. The JVM must be running."""
    conf = SparkConf()
    is_submitted = _is_under_spark_submit()
    is_local = conf.get("spark.master", "local").startswith("local")
    _add_delta_jars(conf, for_executors=not (is_submitted or is_local))

    settings = SQL_SETTINGS | _read_properties("session")
    settings["spark.sql.catalogImplementation"] = "hive" if catalog else "in-memory"
    if is_local and not catalog:  # Spark would leave an empty spark-warehouse in the working directory.
        settings["spark.sql.warehouse.dir"] = tempfile.gettempdir()
    if is_submitted and not verbose:
        settings["spark.log.level"] = "FATAL"
    if is_local:
        settings |= _build_local_settings()
    for key, value in settings.items():
        conf.setIfMissing(key, value)

    user_extensions = filter(None, conf.get("spark.sql.extensions", "").split(","))
    extensions = dict.fromkeys([*user_extensions, _DELTA_EXTENSION])
    return conf.set("spark.sql.extensions", ",".join(extensions))


def _count_cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _build_local_settings() -> dict[str, str]:
    """Return the settings for a local master, with one task per core."""
    core_count = str(_count_cores())
    return _read_properties("local") | {
        "spark.sql.shuffle.partitions": core_count,
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": core_count,
    }


def _add_delta_jars(conf: SparkConf, for_executors: bool) -> None:
    """Add Delta's jars to the driver's class loader and to `spark.jars`, unless the driver already has Delta.

    This lets a plain `spark-submit jobs/run.py` work on a platform without Delta. With `for_executors`, the jars are
    always added to `spark.jars`.
    """
    jvm: Any = SparkContext._jvm
    class_loader = jvm.Thread.currentThread().getContextClassLoader()
    class_file = _DELTA_EXTENSION.replace(".", "/") + ".class"
    driver_has_delta = class_loader.getResource(class_file) is not None
    if driver_has_delta and not for_executors:
        return
    jar_urls = [jar.as_uri() for jar in resolve_delta_jars()]
    if not driver_has_delta:
        for url in jar_urls:
            class_loader.addURL(jvm.java.net.URL(url))
    all_jars = filter(None, [conf.get("spark.jars", ""), *jar_urls])
    conf.set("spark.jars", ",".join(all_jars))
