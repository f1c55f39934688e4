"""One version of a table in the in-memory store. It evaluates filters with numpy, which is faster on few rows."""

import numpy as np
import pyarrow as pa

from drift_spark.store.filters import AnyOf


class TableSnapshot:
    """Immutable `rows`. Each column that a filter names is converted once."""

    def __init__(self, rows):
        self.rows = rows
        self._filter_columns = {}

    def select_rows(self, columns, where):
        """Return `columns`, or all if it is None, of the rows that meet the filter `where`."""
        rows = self.rows if columns is None else self.rows.select(list(columns))
        row_indices = self.build_mask(where).nonzero()[0]
        if not len(row_indices):
            return rows.slice(0, 0)
        is_contiguous = row_indices[-1] - row_indices[0] + 1 == len(row_indices)
        if is_contiguous:
            return rows.slice(row_indices[0], len(row_indices))
        return rows.take(row_indices)

    def build_mask(self, where):
        """Return a boolean array that marks the rows that meet the filter `where`."""
        mask = np.ones(len(self.rows), dtype=bool)
        for condition in where:
            mask &= self._evaluate_condition(condition)
        return mask

    def _evaluate_condition(self, condition):
        if isinstance(condition, AnyOf):
            return np.any([self._evaluate_condition(alternative) for alternative in condition.conditions], axis=0)
        distinct_values, codes = self._encode_column(condition.column)
        match condition.operator:
            case "is_null":
                matches = [value is None for value in distinct_values]
            case "not_null":
                matches = [value is not None for value in distinct_values]
            case "at_least":
                matches = [value is not None and value >= condition.values[0] for value in distinct_values]
            case "in":
                selected_values = set(condition.values) - {None}
                matches = [value in selected_values for value in distinct_values]
        return np.array(matches, dtype=bool)[codes]

    def _encode_column(self, name):
        """Return the distinct values of a column, and each row's index into them. A list is only None or True."""
        if name not in self._filter_columns:
            column = self.rows[name].combine_chunks()
            if pa.types.is_nested(column.type):
                self._filter_columns[name] = ([None, True], column.is_valid().cast(pa.int8()).to_numpy())
            else:
                encoded = column.dictionary_encode(null_encoding="encode")
                self._filter_columns[name] = (encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
        return self._filter_columns[name]
