"""Builds SQL for an element of a map, an array, an ML Vector, a VARIANT or JSON text. A missing element is null."""

from typing import NamedTuple

from pyspark.sql import types as T

from drift_spark.core.columns.names import PathStep
from drift_spark.core.sql import quote_identifier, quote_literal

_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_DENSE = 1
"""The value of `type` in the struct of a dense Vector."""


class ElementAccess(NamedTuple):
    """The SQL and the type of one element of a container."""

    sql: str
    type: T.DataType
    is_present_sql: str
    """SQL for whether the row has this key or index, even if its value is null."""
    all_keys_sql: str | None
    """SQL for an array of the row's keys, as strings. For an array, it holds only the last index."""
    parent_map_sql: str | None = None
    """SQL for the map that holds the element, if that map has string keys."""


def is_vector_type(data_type: T.DataType) -> bool:
    """Return whether `data_type` is Spark ML's Vector, or the struct that represents one in other tools."""
    if isinstance(data_type, T.UserDefinedType):
        data_type = data_type.sqlType()
    return isinstance(data_type, T.StructType) and data_type.names == _VECTOR_FIELDS


def is_container_type(data_type: T.DataType) -> bool:
    """Return whether `data_type` is a map, an array, a struct or a VARIANT."""
    return isinstance(data_type, T.MapType | T.ArrayType | T.StructType) or data_type.typeName() == "variant"


def get_ml_attribute_names(column: T.StructField) -> tuple[tuple[int, str], ...]:
    """Return the index and the name of each Vector element that is named in the Spark ML metadata of `column`."""
    metadata = column.metadata or {}
    attributes_by_type = metadata.get("ml_attr", {}).get("attrs", {})
    names = []
    for attributes in attributes_by_type.values():
        for attribute in attributes:
            if "name" in attribute:
                names.append((attribute["idx"], attribute["name"]))
    return tuple(names)


def build_vector_length_sql(vector: str) -> str:
    """Return SQL for the length of a dense or sparse Vector. `vector` is SQL for its struct."""
    return f"IF({vector}.type = {_DENSE}, size({vector}.values), {vector}.size)"


def vector_to_array_sql(vector: str, limit: int | None = None) -> str:
    """Return SQL that converts the struct `vector` to an array. A sparse Vector is truncated to `limit` elements."""
    length = f"least({vector}.size, {limit})" if limit else f"{vector}.size"
    zeros = f"array_repeat(0, IF({vector} IS NULL, NULL, {length}))"
    densified = f"transform({zeros}, (zero, i) -> {_build_sparse_element_sql(vector, 'i')})"
    return f"IF({vector}.type = {_DENSE}, {vector}.values, {densified})"


def resolve_vector_element(vector: str, step: PathStep) -> ElementAccess | None:
    """Return the element at the index `step`, or the field "type" or "size". Return None for any other `step`.

    A sparse Vector may have a million elements, so it is not converted to an array first.
    """
    if step in ("type", "size"):
        return ElementAccess(f"{vector}.{step}", T.IntegerType(), "true", None)
    if not isinstance(step, int):
        return None
    value = (
        f"CASE WHEN {vector}.type = {_DENSE} THEN get({vector}.values, {step}) "
        f"WHEN {vector}.size > {step} THEN {_build_sparse_element_sql(vector, str(step))} END"
    )
    return _build_indexed_access(value, T.DoubleType(), build_vector_length_sql(vector), step)


def resolve_container_element(container: str, data_type: T.DataType, step: PathStep) -> ElementAccess | None:
    """Return the element `step` of the SQL expression `container`, or None if `data_type` cannot have one."""
    if isinstance(data_type, T.StringType):
        # Nested objects remain JSON text. Spark parses a row once for all the keys that a scan reads.
        data_type = _get_string_container_type(step)
        container = f"from_json({container}, '{data_type.simpleString()}')"
    elif data_type.typeName() == "variant":
        data_type = _get_string_container_type(step)
        container = f"try_cast({container} AS {data_type.simpleString()})"

    if isinstance(data_type, T.MapType):
        key = f"try_cast({quote_literal(str(step))} AS {data_type.keyType.simpleString()})"
        return ElementAccess(
            sql=f"try_element_at({container}, {key})",
            type=data_type.valueType,
            is_present_sql=f"map_contains_key({container}, {key})",
            all_keys_sql=f"CAST(map_keys({container}) AS ARRAY<STRING>)",
            parent_map_sql=container if data_type.keyType == T.StringType() else None,
        )
    if isinstance(data_type, T.ArrayType) and isinstance(step, int):
        value = f"get({container}, {step})"
        return _build_indexed_access(value, data_type.elementType, f"array_size({container})", step)
    if isinstance(data_type, T.StructType):
        for child in data_type:
            if child.name.lower() == str(step).lower():
                return ElementAccess(f"({container}).{quote_identifier(child.name)}", child.dataType, "true", None)
    return None


def _get_string_container_type(step: PathStep) -> T.DataType:
    """Return an array of strings if `step` is an index, and a map of strings if it is a key."""
    if isinstance(step, int):
        return T.ArrayType(T.StringType())
    return T.MapType(T.StringType(), T.StringType())


def _build_indexed_access(value_sql: str, data_type: T.DataType, length_sql: str, index: int) -> ElementAccess:
    last_index_sql = f"CAST(nullif({length_sql}, 0) - 1 AS STRING)"
    return ElementAccess(value_sql, data_type, f"{length_sql} > {index}", f"array({last_index_sql})")


def _build_sparse_element_sql(vector: str, index_sql: str) -> str:
    value_index_sql = f"CAST(array_position({vector}.indices, {index_sql}) AS INT) - 1"
    return f"coalesce(get({vector}.values, {value_index_sql}), 0D)"
