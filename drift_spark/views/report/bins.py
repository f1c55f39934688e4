"""Encoding of the results' bins, which make up most of the report's size.

Each feature is compressed separately, so the browser decodes only the features that are viewed.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.bins import FloatArray, IntArray
from drift_spark.stats.distances import compute_psi_terms
from drift_spark.views.report.axes import DRIFT_STATUS_CODE, IndexedRows, column_to_floats, group_indices_by_key
from drift_spark.views.report.encoding import DISTANCE_DECIMALS, PROPORTION_DECIMALS, encode_payload, to_rounded_lists

BIN_COLUMNS = ("bins", "recent_shares")
_ESTIMATED_BYTES_PER_VALUE = 3.5
"""The typical size of one encoded number, used only for the first estimate of how many results fit."""
_SHRINK_MARGIN = 0.95
"""The fraction of the limit that a retry aims for, because size is not exactly proportional to the result count."""


def encode_bins(results: IndexedRows, max_bytes: int) -> dict[int, str]:
    """Return the encoded bins by feature index, omitting the lowest-priority results to fit in `max_bytes`."""
    bin_columns = _BinColumns(results)
    row_indices = _rank_results(results)
    row_indices = row_indices[bin_columns.counts.lengths[row_indices] > 0]
    value_counts = bin_columns.counts.lengths + bin_columns.recent_proportions.lengths
    estimated_sizes = np.cumsum(value_counts[row_indices]) * _ESTIMATED_BYTES_PER_VALUE
    row_indices = row_indices[estimated_sizes <= max_bytes]
    while True:
        encoded_bins = bin_columns.encode_by_feature(row_indices)
        size_bytes = sum(map(len, encoded_bins.values()))
        if size_bytes <= max_bytes or not len(row_indices):
            return encoded_bins
        reduced_row_count = int(len(row_indices) * _SHRINK_MARGIN * max_bytes / size_bytes)
        row_indices = row_indices[:reduced_row_count]


def _rank_results(results: IndexedRows) -> IntArray:
    """Return row indices by priority: the newest window, then drifted results, then the rest, each newest first."""
    is_newest = results.window_indices == results.window_indices.max(initial=0)
    is_drifted = results.status_codes == DRIFT_STATUS_CODE
    return np.lexsort((results.series_indices, -results.window_indices, ~is_drifted, ~is_newest))


class _ListColumn:
    """A column of lists of numbers, or one `field` of a column of lists of structs. A null list has length 0."""

    def __init__(self, column: pa.ChunkedArray, field: str | None = None) -> None:
        nullable_lengths = column_to_floats(pc.list_value_length(column))
        self.lengths = np.nan_to_num(nullable_lengths).astype(np.int64)
        self._offsets = np.cumsum(self.lengths) - self.lengths
        items = pc.list_flatten(column)
        if field:
            items = pc.struct_field(items, field)
        self._values = column_to_floats(items)

    def to_matrix(self, row_indices: IntArray) -> FloatArray:
        """Return the lists at `row_indices` as a matrix of shape [row, list item], padded with NaN."""
        max_length = self.lengths[row_indices].max()
        has_item = np.arange(max_length) < self.lengths[row_indices, None]
        matrix_rows, item_indices = np.nonzero(has_item)
        value_indices = self._offsets[row_indices[matrix_rows]] + item_indices
        matrix = np.full(has_item.shape, np.nan)
        matrix[has_item] = self._values[value_indices]
        return matrix


class _BinColumns:
    """The bin-level columns of `results`, flattened for vectorised access."""

    def __init__(self, results: IndexedRows) -> None:
        self.results = results
        self.baseline_versions = results.get_float_column("baseline_version")
        self.reference_counts = _ListColumn(results.table["bins"], "reference_count")
        self.counts = _ListColumn(results.table["bins"], "count")
        self.contributions = _ListColumn(results.table["bins"], "contribution")
        self.recent_proportions = _ListColumn(results.table["recent_shares"])

    def encode_by_feature(self, row_indices: IntArray) -> dict[int, str]:
        """Encode the bins of the rows at `row_indices`, with one payload per feature index."""
        encoded_bins = {}
        for feature_index, group in group_indices_by_key(self.results.feature_indices[row_indices]).items():
            series_by_segment = self._build_series_by_segment(row_indices[group])
            encoded_bins[feature_index] = encode_payload(series_by_segment)
        return encoded_bins

    def _build_series_by_segment(self, feature_row_indices: IntArray) -> dict[int, dict[str, Any]]:
        window_order = np.argsort(self.results.window_indices[feature_row_indices])
        row_indices = feature_row_indices[window_order]
        groups = group_indices_by_key(self.results.segment_indices[row_indices])
        return {segment_index: self._build_series(row_indices[group]) for segment_index, group in groups.items()}

    def _build_series(self, row_indices: IntArray) -> dict[str, Any]:
        """Build the payload of one feature in one segment.

        Its matrices have shape [bin, window], because one bin's values are similar and compress well together.
        """
        counts = self.counts.to_matrix(row_indices)
        recent_proportions = self.recent_proportions.to_matrix(row_indices)
        return {
            "references": self._build_references(row_indices),
            "windows": self.results.window_indices[row_indices].tolist(),
            "counts": to_rounded_lists(counts.T),
            "recent": to_rounded_lists(recent_proportions.T, PROPORTION_DECIMALS),
            "contributions": self._build_contributions(row_indices, counts),
        }

    def _build_contributions(self, row_indices: IntArray, counts: FloatArray) -> list[Any]:
        """Return the stored PSI contributions that the page cannot recompute, or an empty list if there are none.

        The page computes contributions with the default epsilon, so only those stored with another are included.
        """
        contributions = self.contributions.to_matrix(row_indices)
        reference_counts = np.nan_to_num(self.reference_counts.to_matrix(row_indices))
        default_contributions = compute_psi_terms(reference_counts, np.nan_to_num(counts))
        is_default = np.isclose(contributions, default_contributions, rtol=0, atol=1e-9)
        contributions[is_default] = np.nan
        if np.isnan(contributions).all():
            return []
        return to_rounded_lists(contributions.T, DISTANCE_DECIMALS)

    def _build_references(self, row_indices: IntArray) -> dict[int, dict[str, list[Any]]]:
        """Return the bin labels and reference counts by baseline version, from each version's first row."""
        _, first_occurrences = np.unique(self.baseline_versions[row_indices], return_index=True)
        references = {}
        for row_index in row_indices[first_occurrences].tolist():
            version = int(self.baseline_versions[row_index])
            bins = self.results.table["bins"][row_index].values
            references[version] = {
                "labels": bins.field("label").to_pylist(),
                "counts": bins.field("reference_count").to_pylist(),
            }
        return references
