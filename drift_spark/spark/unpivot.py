"""Converts columns to long format, so that one aggregation covers all of them."""

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame

from drift_spark.core.calendar.windows import Span
from drift_spark.spark.column_batches import get_column_group_size, split_into_groups
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import union_frames


def unpivot_columns(
    source: Source,
    spans: Sequence[Span] | None,
    names: Sequence[str],
    build_value_sql: Callable[[SchemaGroup, str], str],
) -> DataFrame:
    """Return one row (t, col, value) per source row and column name. `col` is an index into `names`."""

    def unpivot_group(first_index: int, group_names: Sequence[str]) -> DataFrame:
        def build_columns(schema_group: SchemaGroup) -> list[str]:
            values = [build_value_sql(schema_group, name) for name in group_names]
            return [f"array({', '.join(values)}) AS packed"]

        frame = source.select_rows(build_columns, spans)
        frame = frame.selectExpr("t", "posexplode(packed) AS (at, value)")
        return frame.selectExpr("t", f"at + {first_index} AS col", "value")

    group_size = get_column_group_size(source.expected_row_count)
    groups = split_into_groups(names, group_size)
    return union_frames([unpivot_group(index * group_size, group) for index, group in enumerate(groups)])
