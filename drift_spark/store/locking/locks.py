"""Locks that serialize commits to a table wherever Delta's own commit is not atomic between processes."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any

from filelock import FileLock
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from drift_spark.core.errors import ConfigError
from drift_spark.store.locking.lease import HadoopLeaseStore, hold_lease
from drift_spark.store.readers.delta_rs_reader import get_local_directory
from drift_spark.store.readers.spark_reader import SparkReader
from drift_spark.store.schema import BASELINES, TableDefinition
from drift_spark.store.session_conf import get_session_conf
from drift_spark.store.spark_arrow import is_spark_connect

_DATABRICKS_CLUSTER_KEY = "spark.databricks.clusterUsageTags.clusterId"


class CommitLocks:
    """The locks of one store: on a local disk a file lock, released when its holder exits, and on S3 a lease."""

    def __init__(self, reader: SparkReader) -> None:
        self._reader = reader
        self._spark = reader.spark
        self._config = reader.config
        self._non_atomic_locations: dict[str, str | None] = {}

    def lock_for_commit(self, table: TableDefinition) -> AbstractContextManager[Any]:
        """Return the lock to hold while committing to `table`. It is a no-op if none is needed or available."""
        self.require_safe_sharing()
        store_directory = get_local_directory(self._config)
        if store_directory and (store_directory / table.name).is_dir():
            return FileLock(store_directory / table.name / ".commit.lock")
        if is_spark_connect(self._spark):
            return nullcontext()
        location = self._find_non_atomic_location(table)
        if not location:
            return nullcontext()
        lease_store = HadoopLeaseStore(self._spark, f"{location}/_lease")
        return hold_lease(lease_store, table.name)

    def lock_for_create(self, table: TableDefinition) -> AbstractContextManager[Any]:
        """Return the lock to hold while creating `table`. A store in a catalog needs none.

        Delta creates a table only in an empty directory, so this lease is kept outside the table's directory.
        """
        self.require_safe_sharing()
        if not self._config.path or is_spark_connect(self._spark):
            return nullcontext()
        location = self._find_non_atomic_location(table)
        if not location:
            return nullcontext()
        store_location = location.rpartition("/")[0]
        lease_store = HadoopLeaseStore(self._spark, f"{store_location}/_lease/{table.name}")
        return hold_lease(lease_store, table.name)

    def require_safe_sharing(self) -> None:
        """Raise ConfigError if this monitor would share an S3 store under Spark Connect, which has no leases."""
        if other_monitor := self._conflicting_monitor:
            raise ConfigError(
                f"store: the monitor {other_monitor!r} uses it, and on S3 two writers can lose each other's "
                "commits. Give this monitor a store of its own, or start the Spark Connect server with "
                "spark.delta.logStore.s3a.impl=io.delta.storage.S3DynamoDBLogStore"
            )

    @cached_property
    def _conflicting_monitor(self) -> str | None:
        """The first other monitor of a store that cannot be locked. None if this monitor has a baseline there."""
        if not is_spark_connect(self._spark):
            return None
        if not self._reader.describe_table(BASELINES) or not self._find_non_atomic_location(BASELINES):
            return None
        all_monitors_reader = SparkReader(self._config, spark=self._spark)
        monitors = all_monitors_reader.count_by(BASELINES, ["monitor"])["monitor"].to_pylist()
        if self._reader.monitor in monitors:
            return None
        return min(monitors, default=None)

    def _find_non_atomic_location(self, table: TableDefinition) -> str | None:
        """Return the location of `table` if commits to it are not atomic, else None. The result is cached."""
        if table.name not in self._non_atomic_locations:
            location = self._resolve_location(table)
            is_atomic = has_atomic_commits(location, lambda key: get_startup_conf(self._spark, key))
            self._non_atomic_locations[table.name] = None if is_atomic else location
        return self._non_atomic_locations[table.name]

    def _resolve_location(self, table: TableDefinition) -> str:
        """Return the directory of `table`, or an empty string if the catalog does not expose it."""
        if self._config.path:
            return self._reader.get_table_path(table)
        rows = self._spark.sql(f"DESCRIBE TABLE EXTENDED {self._reader.get_sql_name(table)}").collect()
        for row in rows:
            if row[0] == "Location":
                return str(row[1])
        return ""


def clear_unfinished_table(spark: Any, location: str) -> None:
    """Remove the empty Delta log that a killed CREATE TABLE leaves at `location`, which would fail the next one.

    Only hidden files and empty directories are deleted. If `location` holds anything else, nothing is deleted.
    """
    if is_spark_connect(spark):
        return
    root = spark._jvm.org.apache.hadoop.fs.Path(location)
    hadoop_conf = spark._jsparkSession.sessionState().newHadoopConf()
    file_system = root.getFileSystem(hadoop_conf)
    with suppress(Py4JError):
        top_level_names = {status.getPath().getName() for status in file_system.listStatus(root)}
        if not top_level_names <= {"_delta_log", ".commit.lock"}:
            return
        statuses = list(_walk_bottom_up(file_system, root))
        if all(status.isDirectory() or status.getPath().getName().startswith(".") for status in statuses):
            recursive = False
            for status in statuses:
                file_system.delete(status.getPath(), recursive)


def _walk_bottom_up(file_system: Any, directory: Any) -> Iterator[Any]:
    """Yield the Hadoop FileStatus of everything under `directory`, each subdirectory after its contents."""
    for status in file_system.listStatus(directory):
        if status.isDirectory():
            yield from _walk_bottom_up(file_system, status.getPath())
        yield status


def has_atomic_commits(location: str, get_conf: Callable[[str], str | None]) -> bool:
    """Return whether Delta commits at `location` are atomic. On S3 that requires a multi-cluster log store."""
    s3_match = re.match(r"(s3[an]?)://", location)
    if not s3_match or get_conf(_DATABRICKS_CLUSTER_KEY):  # Databricks has a commit service.
        return True
    scheme = s3_match[1]
    keys_by_precedence = (
        f"spark.delta.logStore.{scheme}.impl",
        f"delta.logStore.{scheme}.impl",
        "spark.delta.logStore.class",
        "delta.logStore.class",
    )
    for key in keys_by_precedence:
        if log_store := get_conf(key):
            return "SingleDriver" not in log_store
    return False


def get_startup_conf(spark: SparkSession, key: str) -> str | None:
    """Return the value of `key` at Spark's start-up. Delta reads its log store there and ignores `spark.conf.set`."""
    if not is_spark_connect(spark):
        return spark.sparkContext.getConf().get(key)
    value = get_session_conf(spark, key)
    if not value or key == _DATABRICKS_CLUSTER_KEY:
        return value
    startup_value: str | None = value
    with suppress(PySparkException):  # A platform that refuses these calls has not let the user set it either.
        spark.sql(f"RESET `{key}`").collect()
        startup_value = get_session_conf(spark, key)
        spark.conf.set(key, value)
    return startup_value
