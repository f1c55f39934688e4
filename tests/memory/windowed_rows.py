"""Rows that are given as numpy arrays for each window, and their conversion to the files of a MemoryPlatform."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from drift_spark.core.calendar.windows import Window
from tests.memory.monitor import MemoryPlatform

ColumnArray = NDArray[Any]
"""Numbers with NaN for missing values, or text as objects with None for missing values."""
ColumnsByName = Mapping[str, ColumnArray]
"""The rows of one window. A window without rows may be an empty mapping."""


def count_rows(columns: ColumnsByName) -> int:
    return len(next(iter(columns.values()), []))


def write_windows(
    platform: MemoryPlatform, windows: Sequence[Window], data: Sequence[ColumnsByName], directory: str = "data"
) -> None:
    """Write one file for each run of windows with equal column names. A row's `ts` is the start of its window."""
    non_empty_windows = [entry for entry in zip(windows, data, strict=True) if count_rows(entry[1])]
    for _, entries in itertools.groupby(non_empty_windows, key=lambda entry: list(entry[1])):
        file_windows, file_data = zip(*entries, strict=True)
        starts = np.repeat([window.start for window in file_windows], [count_rows(columns) for columns in file_data])
        table = concat_columns(file_data).append_column("ts", pa.array(starts, pa.timestamp("s", "UTC")))
        platform.write_file(str(file_windows[0].start), table, directory)


def concat_columns(data: Sequence[ColumnsByName]) -> pa.Table:
    """Concatenate windows that have equal column names. NaN and None become null."""
    arrays = {}
    for name in data[0]:
        values = np.concatenate([columns[name] for columns in data])
        arrow_type = pa.string() if values.dtype.kind in "OU" else pa.float64()
        arrays[name] = pa.array(values, arrow_type, from_pandas=True)
    return pa.table(arrays)
