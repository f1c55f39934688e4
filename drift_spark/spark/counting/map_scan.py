"""Reads many keys of one map or JSON object in a single scan.

Whichever keys a scan selects, Spark reads the whole map or parses the whole string, and then does a linear search.
"""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from drift_spark.core.count_request import CountRequest
from drift_spark.core.sql import quote_literal
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import build_array_literal_sql


def find_parent_map(source: Source, name: str) -> str:
    """Return the name of the string-keyed map that contains the column `name`.

    Return "" unless every schema group has the column in the same map and with the same type.
    """
    maps_and_types = set()
    for schema_group in source.schema_groups:
        field = schema_group.find_field(name)
        if field is None or not field.parent_map_sql:
            return ""
        maps_and_types.add((field.keys[-1].container, field.type))
    if len(maps_and_types) != 1:
        return ""
    map_name, _ = maps_and_types.pop()
    return map_name


def get_parent_map_sql(schema_group: SchemaGroup, name: str) -> str:
    """Return SQL for the map that contains the column `name`."""
    field = schema_group.find_field(name)
    assert field is not None and field.parent_map_sql
    return field.parent_map_sql


def explode_map_values(frame: DataFrame, source: Source, request: CountRequest, names: Sequence[str]) -> DataFrame:
    """Explode rows of (series, features), where `features` is a map, to one row (series, place, raw) per name.

    `place` is an index into `names`, and `raw` is the map's value. Most logs write their keys in a fixed order, so
    each key is first looked up at the index that it has in the first row. One Spark action reads that row.
    """
    fields = [source.find_field(name) for name in names]
    keys = [str(field.keys[-1].step) for field in fields if field]
    index_by_key = _read_key_indices(source, request, names[0])
    expected_indices = [index_by_key.get(key, 0) for key in keys]
    index_sql = f"{build_array_literal_sql(expected_indices, 'INT')}[place]"
    value_sql = f"IF(get(map_keys(features), {index_sql}) = key, get(map_values(features), {index_sql}), features[key])"
    key_literals = ", ".join(map(quote_literal, keys))
    frame = frame.selectExpr("*", f"posexplode(array({key_literals})) AS (place, key)")
    return frame.selectExpr("series", "place", f"{value_sql} AS raw")


def _read_key_indices(source: Source, request: CountRequest, name: str) -> dict[str, int]:
    """Return the index of each key in the first row of the map that contains the column `name`."""

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        return [f"map_keys({get_parent_map_sql(schema_group, name)}) AS keys"]

    rows = source.select_rows(build_columns, request.spans).select("keys").take(1)
    if not rows:
        return {}
    keys = rows[0][0] or []
    return {key: index for index, key in enumerate(keys)}
