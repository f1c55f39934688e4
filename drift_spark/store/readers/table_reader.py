"""The interface that reads store tables into Arrow, and the SQL generation that its engines share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.config.model import StoreConfig
from drift_spark.core.errors import DriftError
from drift_spark.store.filters import AnyOf, Condition, FilterValue, RowFilter, equals
from drift_spark.store.schema import (
    FORMAT_VERSION,
    TIMESTAMP_FRACTIONAL,
    TIMESTAMP_SECONDS,
    ColumnType,
    TableDefinition,
)

MICROSECONDS_PER_SECOND = 1_000_000


class TableReader(ABC):
    """Read-only access to one monitor's rows, or to those of all monitors if `monitor` is None.

    Timestamps are returned as epoch seconds. A table that does not exist reads as empty, and a column that an older
    format lacks reads as null.
    """

    config: StoreConfig
    monitor: str | None

    @abstractmethod
    def read_table(
        self, table: TableDefinition, columns: Sequence[str] | None = None, where: RowFilter = ()
    ) -> pa.Table:
        """Return `columns` (by default all) of the rows that match `where`, in no particular order."""

    @abstractmethod
    def count_by(self, table: TableDefinition, by: Sequence[str], where: RowFilter = ()) -> pa.Table:
        """Return each distinct combination of the columns `by`, with its row count in the column `count`."""


class TableDescription(NamedTuple):
    format_version: int
    columns: Collection[str]


@dataclass(frozen=True)
class SqlReader(TableReader):
    """A `TableReader` that runs one SQL query for each read. Subclasses supply the engine and its SQL dialect."""

    config: StoreConfig
    monitor: str | None = None

    def read_table(
        self, table: TableDefinition, columns: Sequence[str] | None = None, where: RowFilter = ()
    ) -> pa.Table:
        if columns is None:
            columns = list(table.column_types)
        return self._select_rows(table, columns, where, with_count=False)

    def count_by(self, table: TableDefinition, by: Sequence[str], where: RowFilter = ()) -> pa.Table:
        return self._select_rows(table, by, where, with_count=True)

    @abstractmethod
    def describe_table(self, table: TableDefinition) -> TableDescription | None:
        """Return None if `table` does not exist. Raise DriftError if it is foreign or has a newer format."""

    def build_predicate_sql(
        self, table: TableDefinition, where: RowFilter, existing_columns: Collection[str] | None = None
    ) -> str:
        """Return a SQL predicate for the monitor's rows that match `where`.

        If `existing_columns` is given, any other column is treated as null.
        """
        conditions = list(where)
        if self.monitor is not None:
            conditions.insert(0, equals("monitor", self.monitor))
        if not conditions:
            return "true"
        predicates = [self._build_condition_sql(table, condition, existing_columns) for condition in conditions]
        return " AND ".join(predicates)

    def _build_condition_sql(
        self, table: TableDefinition, condition: Condition | AnyOf, existing_columns: Collection[str] | None
    ) -> str:
        if isinstance(condition, AnyOf):
            operands = [self._build_condition_sql(table, operand, existing_columns) for operand in condition.conditions]
            return f"({' OR '.join(operands)})"
        if existing_columns is not None and condition.column not in existing_columns:
            return str(condition.operator == "is_null")
        column = f"`{condition.column}`"
        if condition.operator == "is_null":
            return f"{column} IS NULL"
        if condition.operator == "not_null":
            return f"{column} IS NOT NULL"
        if not condition.values:
            return "false"
        if table.column_types[condition.column] in (TIMESTAMP_SECONDS, TIMESTAMP_FRACTIONAL):
            return self._build_time_comparison_sql(column, condition)
        literals = [self._value_to_sql(value) for value in condition.values]
        return build_comparison_sql(column, condition, literals)

    @abstractmethod
    def _run_query(self, table: TableDefinition, select_list: str, clauses: str) -> pa.Table:
        """Run `SELECT <select_list> FROM <table> <clauses>`."""

    @abstractmethod
    def _value_to_sql(self, value: FilterValue) -> str: ...

    @abstractmethod
    def _build_time_comparison_sql(self, column: str, condition: Condition) -> str: ...

    def _select_rows(
        self, table: TableDefinition, columns: Sequence[str], where: RowFilter, with_count: bool
    ) -> pa.Table:
        """Read `columns`. With `with_count`, group by them and add the column `count`."""
        column_types = table.column_types
        description = self.describe_table(table)
        schema = pa.schema([(name, column_types[name].arrow) for name in columns])
        if with_count:
            schema = schema.append(pa.field("count", pa.int64()))
        if description is None:
            return schema.empty_table()

        existing_columns = [name for name in columns if name in description.columns]
        queried_columns = existing_columns or ["monitor"]  # A select list cannot be empty.
        column_list = ", ".join(f"`{name}`" for name in queried_columns)
        select_list = column_list
        clauses = f"WHERE {self.build_predicate_sql(table, where, description.columns)}"
        if with_count:
            select_list += ", count(*) AS `count`"
            clauses += f" GROUP BY {column_list}"
        rows = self._run_query(table, select_list, clauses)

        arrays = []
        for name in columns:
            if name in existing_columns:
                arrays.append(_cast_to_driver_type(rows[name], column_types[name]))
            else:
                arrays.append(pa.nulls(len(rows), column_types[name].arrow))
        if with_count:
            arrays.append(rows["count"])
        return pa.Table.from_arrays(arrays, schema=schema)


def build_comparison_sql(column: str, condition: Condition, literals: Sequence[str]) -> str:
    """Return SQL for an `in` or `at_least` condition. `literals` are its values in the engine's dialect."""
    if condition.operator == "in":
        return f"{column} IN ({', '.join(literals)})"
    return f"{column} >= {literals[0]}"


def parse_format_version(name: str, format_property: str | None) -> int:
    """Return the format version of the table `name`. Raise DriftError if it is missing or above FORMAT_VERSION."""
    if format_property is None:
        raise DriftError(f"{name} is not a drift-spark table. Choose another `store`")
    if int(format_property) > FORMAT_VERSION:
        raise DriftError(
            f"{name} is in format {format_property}, and this release supports format {FORMAT_VERSION}. "
            "Upgrade drift-spark"
        )
    return int(format_property)


def _cast_to_driver_type(column: pa.ChunkedArray, column_type: ColumnType) -> pa.ChunkedArray:
    """Cast an engine's result to `column_type.arrow`. Timestamps become epoch seconds."""
    if column_type not in (TIMESTAMP_SECONDS, TIMESTAMP_FRACTIONAL):
        return column.cast(column_type.arrow)
    microseconds = column.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    return pc.divide(microseconds.cast(column_type.arrow, safe=False), MICROSECONDS_PER_SECOND)
