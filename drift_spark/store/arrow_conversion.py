"""Convert between Arrow tables and the driver's types. Lists of counts are converted without boxing each value."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from drift_spark.core.bins import IntArray
from drift_spark.core.evidence import parse_evidence
from drift_spark.store.schema import TableDefinition

R = TypeVar("R")


def arrow_to_records(rows: pa.Table, record_type: type[R]) -> list[R]:
    """Convert `rows` to instances of the dataclass `record_type`, whose fields are named after columns."""
    field_names = [field.name for field in fields(record_type)]  # type: ignore[arg-type]
    records = rows.select(field_names).to_pylist()
    if "evidence" in field_names:
        for record in records:
            record["evidence"] = parse_evidence(record["evidence"])
    return [record_type(**record) for record in records]


def records_to_arrow(table: TableDefinition, records: Iterable[Any]) -> pa.Table:
    """Convert dataclasses or dicts to rows of `table`. A column that a record lacks is null."""
    rows = [record if isinstance(record, dict) else _record_to_dict(record) for record in records]
    return pa.Table.from_pylist(rows, table.arrow_schema)


def _record_to_dict(record: Any) -> dict[str, Any]:
    """Return the fields of a dataclass, without the deep copy of `dataclasses.asdict`."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def build_list_column(
    values: pa.Array | NDArray[Any], lengths: NDArray[Any], is_null: NDArray[np.bool_] | None = None
) -> pa.Array:
    """Split the flat `values` into consecutive lists of `lengths`. A list is null where `is_null` is true."""
    end_offsets = np.cumsum(lengths)
    offsets = np.concatenate([[0], end_offsets]).astype(np.int32)
    null_mask = None if is_null is None else pa.array(is_null)
    return pa.ListArray.from_arrays(offsets, values, mask=null_mask)


def build_matrix_column(matrices: Sequence[IntArray]) -> pa.Array:
    """Return a list column with one list for each row of each of the two-dimensional `matrices`."""
    row_lengths = [np.full(len(matrix), matrix.shape[1]) for matrix in matrices]
    lengths = np.concatenate(row_lengths)
    values = np.concatenate([matrix.ravel() for matrix in matrices])
    return build_list_column(values, lengths)


def list_column_to_arrays(column: pa.ChunkedArray) -> list[IntArray]:
    """Return a numpy view of each list of integers in `column`. A null list gives an empty array."""
    arrays = []
    for chunk in column.chunks:
        values = chunk.values.to_numpy()
        offsets = chunk.offsets.to_pylist()
        arrays += [values[start:end] for start, end in itertools.pairwise(offsets)]
    return arrays
