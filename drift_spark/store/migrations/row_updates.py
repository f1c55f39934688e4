"""Update stored rows in place, keeping their run id and commit number. Only migrations may use this."""

import uuid
from collections.abc import Sequence

import pyarrow as pa

from drift_spark.store.schema import ColumnDefinition, TableDefinition
from drift_spark.store.writer import DeltaWriter


def update_rows(
    store: DeltaWriter, table: TableDefinition, keys: pa.Table, values: pa.Table, conditions: Sequence[str] = ()
) -> None:
    """Write each row of `values` to the stored row that matches the same row of `keys`, in one commit.

    Null keys match null. `conditions` are further SQL predicates on the stored row, whose alias is `old`.
    """
    rows = values
    key_columns = []
    for name in keys.column_names:
        rows = rows.append_column(f"key_{name}", keys[name])
        key_columns.append(ColumnDefinition(f"key_{name}", table.column_types[name], ""))
    update_definition = TableDefinition(table.name, table.comment, (*table.data_columns, *key_columns))
    matches = [f"old.`{name}` <=> updates.`key_{name}`" for name in keys.column_names]
    assignments = [f"`{name}` = updates.`{name}`" for name in values.column_names]
    view_name = f"drift_spark_migration_{uuid.uuid4().hex}"
    store.to_dataframe(update_definition, rows).createOrReplaceTempView(view_name)
    try:
        store.execute_sql(
            table,
            f"MERGE INTO {store.get_sql_name(table)} AS old USING {view_name} AS updates "
            f"ON {' AND '.join([*matches, *conditions])} WHEN MATCHED THEN UPDATE SET {', '.join(assignments)}",
        )
    finally:
        store.spark.catalog.dropTempView(view_name)
