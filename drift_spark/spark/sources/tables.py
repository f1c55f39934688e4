"""Opens a Delta table, an Iceberg table or a view, pinned to one snapshot where the platform allows it."""

from contextlib import suppress
from typing import NamedTuple

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from drift_spark.config.model import SourceConfig
from drift_spark.core.errors import ConfigError
from drift_spark.core.sql import quote_identifier, quote_table_name

_TIME_TRAVEL_OPTIONS = ("versionasof", "timestampasof", "snapshot-id", "as-of-timestamp", "branch", "tag")
"""The reader options of Delta and of Iceberg, in lower case."""


class TableSnapshot(NamedTuple):
    """The version of a table that a run reads."""

    version: int | None = None
    """A Delta version, or an Iceberg snapshot id."""
    committed_at: int | None = None
    """The commit time of a Delta table's newest version, in epoch milliseconds. It reveals a replaced table."""
    time_travel: bool = False
    """Whether the reader options select an older version."""


def is_delta_table(spark: SparkSession, config: SourceConfig) -> bool:
    """Return whether `config.path` is a Delta table. Raise ConfigError if it is, but `config.format` disagrees."""
    if config.format == "delta":
        return True
    storage_options = {key: value for key, value in config.options.items() if key.startswith(("fs.", "dfs."))}
    try:
        spark.read.options(**storage_options).format("delta").load(config.path).schema  # noqa: B018
    except AnalysisException:
        return False
    if config.format:  # The directory also holds files that were removed from the table.
        raise ConfigError(f"source.format: is {config.format}, but source.path is a Delta table; write delta")
    return True


def build_table_name_sql(config: SourceConfig) -> str:
    """Return the quoted name of `config.table`, or else of the Delta table at `config.path`."""
    if config.table:
        return quote_table_name(config.table)
    return f"delta.{quote_identifier(str(config.path))}"


def open_table(spark: SparkSession, config: SourceConfig) -> tuple[DataFrame, TableSnapshot]:
    """Return the table's rows and their snapshot.

    If the table cannot be pinned, each scan reads its current state, and the next run detects the changes in between.
    """
    options = {key.lower(): value for key, value in config.options.items()}

    def read_table(**version_options: str) -> DataFrame:
        reader = spark.read.options(**options, **version_options)
        frame = reader.table(build_table_name_sql(config)) if config.table else reader.format("delta").load(config.path)
        frame.schema  # noqa: B018 - Spark Connect analyses lazily
        return frame

    if any(key in options for key in _TIME_TRAVEL_OPTIONS):
        frame = read_table()
        requested_version = options.get("versionasof", "")
        version = int(requested_version) if requested_version.isdigit() else None
        return frame, TableSnapshot(version, time_travel=True)

    snapshot = _read_newest_snapshot(spark, config)
    if snapshot.version is not None:
        with suppress(PySparkException, Py4JError):  # A table with row filters or column masks rejects time travel.
            pinned_frame = read_table(versionasof=str(snapshot.version))
            # A schema change is a Delta version, but creates no Iceberg snapshot: until the next write, the newest
            # snapshot has the old columns.
            is_delta = snapshot.committed_at is not None
            if is_delta or pinned_frame.dtypes == read_table().dtypes:
                return pinned_frame, snapshot
    return read_table(), snapshot


def _read_newest_snapshot(spark: SparkSession, config: SourceConfig) -> TableSnapshot:
    """Fetch the newest snapshot. It is empty for a view, another table format, or an inaccessible history."""
    table_name = build_table_name_sql(config)
    with suppress(PySparkException, Py4JError):
        history = spark.sql(f"DESCRIBE HISTORY {table_name} LIMIT 1")
        version, committed_at = history.selectExpr("version", "unix_millis(timestamp)").collect()[0]
        return TableSnapshot(version, committed_at)
    with suppress(PySparkException, Py4JError):
        rows = spark.sql(f"SHOW TBLPROPERTIES {table_name}").collect()
        properties = {key: value for key, value in rows}  # noqa: C416
        if properties.get("format", "").startswith("iceberg") and properties["current-snapshot-id"].isdigit():
            return TableSnapshot(int(properties["current-snapshot-id"]))
    return TableSnapshot()
