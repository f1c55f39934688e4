"""Generate docs/tables.md from the table definitions: python -m scripts.document_tables > docs/tables.md"""

from collections.abc import Sequence

from drift_spark.store.schema import FORMAT_VERSION, RUNS, TABLES, ColumnDefinition, TableDefinition

INTRODUCTION = f"""\
# The tables

A store is a directory or a catalog schema of Delta tables, partitioned by `monitor`. They stay on protocol (1, 2),
so that readers such as delta-rs open them. [sql.md](sql.md) has queries.

- `segment_key` is null for the whole table.
- A value that does not apply is null, never 0 or NaN.
- `results` and `performance` never show a window twice. Older revisions are in their history tables.
- The JSON and hash columns, `commit_number`, and the columns that are set only on a window's first row are internal.
  Do not rely on their contents.
- The table property `drift_spark.format_version` is {FORMAT_VERSION}. A release refuses a newer format than it knows,
  and migrates an older one before it writes. A migrated table has its newer columns last.

| `results.status` | Meaning |
|---|---|
| `ok`, `drift` | Whether any [check](alerts.md) on the feature's values fired |
| `low_sample` | Too few rows to evaluate. The metrics are given, and raise no alert |
| `no_data` | No rows |
| `no_baseline` | The reference lacks this segment, and it is not the one new model version. Only `n_rows` is given |
| `missing_column`, `type_changed` | The column is missing, or has another type |

Every table has these columns:
"""


def format_columns(columns: Sequence[ColumnDefinition]) -> str:
    rows = [f"| `{column.name}` | `{column.type.sql.lower()}` | {column.comment} |" for column in columns]
    return "\n".join(["| Column | Type | Meaning |", "|---|---|---|", *rows, ""])


def format_section(table: TableDefinition) -> str:
    """Format a table's section. A history table lists only the column that it adds to its main table."""
    if table.name.endswith("_history"):
        description = f"{table.comment}, with the same columns and one more:"
        columns = table.data_columns[-1:]
    else:
        description = f"{table.comment}."
        columns = table.data_columns
    return f"## {table.name}\n\n{description}\n\n{format_columns(columns)}"


def render_tables_page() -> str:
    """Return the text of docs/tables.md."""
    common_columns = [column for column in RUNS.columns if column not in RUNS.data_columns]
    sections = [format_section(table) for table in TABLES]
    return "\n".join([INTRODUCTION, format_columns(common_columns), *sections])


if __name__ == "__main__":
    print(render_tables_page(), end="")
