"""Read a store through Spark, which can access catalogs and any storage that the cluster can."""

import re
from dataclasses import dataclass, field

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from drift_spark.core.calendar.windows import DAY
from drift_spark.core.sql import quote_identifier, quote_literal, quote_table_name
from drift_spark.store.filters import Condition, FilterValue
from drift_spark.store.readers.delta_rs_reader import DeltaRsReader, get_local_directory
from drift_spark.store.readers.table_reader import (
    SqlReader,
    TableDescription,
    build_comparison_sql,
    parse_format_version,
)
from drift_spark.store.schema import FORMAT_PROPERTY, FORMAT_VERSION, TableDefinition
from drift_spark.store.spark_arrow import dataframe_to_arrow, is_spark_connect

_TABLE_MISSING_PATTERN = re.compile(
    "TABLE_OR_VIEW_NOT_FOUND|SCHEMA_NOT_FOUND|PATH_NOT_FOUND|DOES_NOT_EXIST|MISSING_DELTA_TABLE|TABLE_NOT_FOUND"
)


@dataclass(frozen=True, kw_only=True)
class SparkReader(SqlReader):
    """A reader that runs one Spark job for each read."""

    spark: SparkSession
    _description_cache: dict[str, TableDescription] = field(default_factory=dict)
    """By table name. Only tables in the current format are cached, because a migration changes the others."""

    def select_fastest_reader(self) -> SqlReader:
        """Return a delta-rs reader of the same tables if it is certain to see what Spark writes, else this reader."""
        if get_local_directory(self.config) is None:
            can_use_delta_rs = self.config.storage_options is not None
        else:
            can_use_delta_rs = self._is_store_path_local()
        if can_use_delta_rs:
            return DeltaRsReader(self.config, self.monitor)
        return self

    def get_sql_name(self, table: TableDefinition) -> str:
        if self.config.schema_:
            return quote_table_name(f"{self.config.schema_}.{table.name}")
        return "delta." + quote_identifier(self.get_table_path(table))

    def get_table_path(self, table: TableDefinition) -> str:
        return f"{str(self.config.path).rstrip('/')}/{table.name}"

    def read_dataframe(self, table: TableDefinition) -> DataFrame:
        """Return the monitor's rows with Spark timestamps. The result is empty if `table` does not exist."""
        if self.describe_table(table) is None:
            nulls = (f"CAST(NULL AS {column.type.sql}) AS {quote_identifier(column.name)}" for column in table.columns)
            return self.spark.range(0).selectExpr(*nulls)
        return self.spark.table(self.get_sql_name(table)).where(self.build_predicate_sql(table, ()))

    def describe_table(self, table: TableDefinition) -> TableDescription | None:
        if table.name in self._description_cache:
            return self._description_cache[table.name]
        name = self.get_sql_name(table)
        try:
            properties = {row[0]: row[1] for row in self.spark.sql(f"SHOW TBLPROPERTIES {name}").collect()}
        except AnalysisException as error:
            if _TABLE_MISSING_PATTERN.search(str(error)):
                return None
            raise
        if not properties and not self.config.schema_:
            return None  # The directory exists, but has no commit.
        format_version = parse_format_version(name, properties.get(FORMAT_PROPERTY))
        description = TableDescription(format_version, self.spark.table(name).columns)
        if format_version == FORMAT_VERSION:
            self._description_cache[table.name] = description
        return description

    def _run_query(self, table: TableDefinition, select_list: str, clauses: str) -> pa.Table:
        frame = self.spark.sql(f"SELECT {select_list} FROM {self.get_sql_name(table)} {clauses}")
        return dataframe_to_arrow(frame)

    def _value_to_sql(self, value: FilterValue) -> str:
        return quote_literal(value) if isinstance(value, str) else str(value)

    def _build_time_comparison_sql(self, column: str, condition: Condition) -> str:
        """Return an exact comparison in epoch seconds, plus timestamp bounds that let Delta skip files.

        The bounds are a day wider, because Delta may format a timestamp in the session's time zone, which is ambiguous
        at the end of daylight saving time. The conversions are casts, because `replaceWhere` in Delta 4.5 rejects
        `unix_seconds` and `timestamp_seconds`.
        """
        seconds = [int(value) for value in condition.values]
        literals = [str(value) for value in seconds]
        predicates = [
            build_comparison_sql(f"CAST({column} AS BIGINT)", condition, literals),
            f"{column} >= CAST({min(seconds) - DAY} AS TIMESTAMP)",
        ]
        if condition.operator == "in":
            predicates.append(f"{column} <= CAST({max(seconds) + DAY} AS TIMESTAMP)")
        return f"({' AND '.join(predicates)})"

    def _is_store_path_local(self) -> bool:
        """Return whether Spark resolves `store.path` on this machine.

        Under Spark Connect the path is the server's. On a cluster, a path without a scheme may be on HDFS or DBFS.
        """
        if is_spark_connect(self.spark):
            return False
        hadoop_conf = self.spark.sparkContext._jsc.hadoopConfiguration()
        return str(self.config.path).startswith("file:") or str(hadoop_conf.get("fs.defaultFS")).startswith("file:")
