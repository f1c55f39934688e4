"""Reads the values of columns, or their quantiles, to the driver with SQL."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyspark.sql import types as T

from drift_spark.core.calendar.windows import Span
from drift_spark.spark.column_batches import map_column_batches
from drift_spark.spark.sources.expressions import element_access
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_finite_sql, build_number_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import NULL_TEXT
from drift_spark.store.spark_arrow import dataframe_to_arrow

ColumnValues = Sequence[Any]
"""The sampled values of one column. Each is None, a string, or a result of `json.loads`."""

_MAX_ARRAY_LENGTH = 8192
_QUANTILE_RELATIVE_ERROR = 5e-5


class ColumnSample(NamedTuple):
    times: Sequence[int]
    """The timestamp of each sampled row, in epoch seconds."""
    values: ColumnValues


def read_column_values(
    source: Source, names: Sequence[str], spans: Sequence[Span] | None, limit: int | None, *, as_json: bool
) -> dict[str, ColumnSample]:
    """Collect up to `limit` rows of the columns `names` to the driver, in one Spark job per 50 columns."""
    build_value_sql = _build_json_sql if as_json else build_category_sql

    def read_batch(batch_names: Sequence[str]) -> list[tuple[str, ColumnSample]]:
        def build_columns(schema_group: SchemaGroup) -> list[str]:
            return [f"{build_value_sql(schema_group, name)} AS v{index}" for index, name in enumerate(batch_names)]

        frame = source.select_rows(build_columns, spans)
        if limit:
            frame = frame.limit(limit)
        times, *columns = (column.to_pylist() for column in dataframe_to_arrow(frame).columns)
        return [(name, ColumnSample(times, values)) for name, values in zip(batch_names, columns, strict=True)]

    return dict(map_column_batches(names, read_batch))


def compute_quantiles(
    source: Source, names: Sequence[str], levels: Sequence[float], spans: Sequence[Span] | None, fraction: float
) -> dict[str, list[float]]:
    """Return approximate quantiles of each column's finite values in `fraction` of the rows, from one Spark job."""
    aliases = [f"v{index}" for index in range(len(names))]

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        return [
            f"{build_number_sql(schema_group, name)} AS {alias}" for name, alias in zip(names, aliases, strict=True)
        ]

    rows = source.select_rows(build_columns, spans)
    if fraction < 1:
        rows = rows.sample(fraction=fraction, seed=0)
    rows = rows.selectExpr(*(f"{build_finite_sql(alias)} AS {alias}" for alias in aliases))
    column_quantiles = rows.approxQuantile(aliases, list(levels), _QUANTILE_RELATIVE_ERROR)
    return dict(zip(names, column_quantiles, strict=True))


def is_container_field(field: SourceField | None) -> bool:
    return field is not None and element_access.is_container_type(field.type)


def _build_json_sql(schema_group: SchemaGroup, name: str) -> str:
    """Return SQL for a container as JSON. A string column is returned unchanged, and any other column as null."""
    field = schema_group.find_field(name)
    if field is None or not (is_container_field(field) or isinstance(field.type, T.StringType)):
        return NULL_TEXT
    if field.vector_struct_sql:
        return f"to_json({element_access.vector_to_array_sql(field.vector_struct_sql, _MAX_ARRAY_LENGTH)})"
    if isinstance(field.type, T.ArrayType):
        return f"to_json(slice({field.sql}, 1, {_MAX_ARRAY_LENGTH}))"
    if is_container_field(field):
        return f"to_json({field.sql})"
    return field.sql
