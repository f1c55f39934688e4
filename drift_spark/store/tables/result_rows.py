"""Build the rows of `results` from counts and detection results, and compute their distance metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import OTHER_LABEL
from drift_spark.core.counts import Counts, FeatureState, Segment
from drift_spark.core.findings import RESULT_STATUSES, DetectionResult
from drift_spark.stats import distances
from drift_spark.store.arrow_conversion import build_list_column
from drift_spark.store.schema import BIN_STRUCT

_BANDS = ("stable", "moderate", "major")
_NO_BASELINE_METRICS = {"status": "no_baseline"} | dict.fromkeys(
    ("n_missing", "psi", "threshold", "missing_rate", "band")
)
"""It has every key of a new segment's metrics, because Arrow takes the columns from the first row."""
_METRIC_COLUMNS = ("missing_rate", "psi", "psi_recent", "threshold", "js_distance", "ks", "wasserstein", "p_value")


def build_result_rows(
    baseline: Baseline, counts: Counts, detection: DetectionResult, is_selected: NDArray[np.bool_], epsilon: float
) -> pa.Table:
    """Return a row for each monitored feature in each [window, segment] where `is_selected` is true.

    The column `window` is an index into `counts.windows`. Columns that are constant within a window are omitted.
    """
    bin_labels: list[str] = []
    feature_arrays = []
    for feature_index, bin_spec in enumerate(baseline.bin_specs):
        label_offset = len(bin_labels)
        feature_arrays.append(
            _compute_feature_arrays(feature_index, baseline, counts, detection, is_selected, epsilon, label_offset)
        )
        bin_labels += bin_spec.bin_labels
    arrays = {}
    for name in list(feature_arrays[0]):
        # `pop` frees each feature's array as soon as it has been concatenated.
        arrays[name] = np.concatenate([arrays_by_name.pop(name) for arrays_by_name in feature_arrays])

    tables = [_arrays_to_table(baseline, arrays, bin_labels)]
    new_segment_rows = _build_new_segment_rows(baseline, counts, detection, is_selected, epsilon)
    if new_segment_rows:
        tables.append(pa.Table.from_pylist(new_segment_rows))
    return pa.concat_tables(tables, promote_options="default")


def _arrays_to_table(baseline: Baseline, arrays: dict[str, NDArray[Any]], bin_labels: Sequence[str]) -> pa.Table:
    """Convert the concatenated output of `_compute_feature_arrays` to columns. Non-finite metrics become null."""
    bin_fields = [
        _take_strings(bin_labels, arrays["label_index"]),
        arrays["reference_count"],
        arrays["count"],
        arrays["contribution"],
    ]
    bins = pa.StructArray.from_arrays(bin_fields, fields=list(BIN_STRUCT.arrow))
    has_no_bins = arrays["bin_count"] == 0
    has_no_cells = arrays["cell_count"] == 0
    band_indexes = pa.array(_compute_band_indexes(arrays["psi"]), mask=has_no_bins)
    columns = {
        "window": arrays["window"],
        "segment_key": _take_strings([segment.key for segment in baseline.segments], arrays["segment"]),
        "segment_value": _take_strings([segment.value for segment in baseline.segments], arrays["segment"]),
        "feature": _take_strings([bin_spec.name for bin_spec in baseline.bin_specs], arrays["feature"]),
        "n_rows": arrays["n_rows"],
        "n_missing": pa.array(arrays["n_missing"], mask=~arrays["is_counted"]),
        "band": _take_strings(_BANDS, band_indexes),
        "calibrated": pa.array(arrays["calibrated"], mask=np.isnan(arrays["threshold"])),
        "status": _take_strings(RESULT_STATUSES, arrays["status"]),
        "bins": build_list_column(bins, arrays["bin_count"], has_no_bins),
        "recent_shares": build_list_column(arrays["recent_shares"], arrays["bin_count"], has_no_bins),
        "cell_counts": build_list_column(arrays["cells"], arrays["cell_count"], has_no_cells),
    }
    for name in _METRIC_COLUMNS:
        columns[name] = pa.array(arrays[name], mask=~np.isfinite(arrays[name]))
    return pa.table(columns)


def _compute_feature_arrays(
    feature_index: int,
    baseline: Baseline,
    counts: Counts,
    detection: DetectionResult,
    is_selected: NDArray[np.bool_],
    epsilon: float,
    label_offset: int,
) -> dict[str, NDArray[Any]]:
    """Return one feature's result rows as flat arrays by name.

    `label_offset` is the index of the feature's first bin label among the labels of all features.
    """
    bin_spec = baseline.bin_specs[feature_index]
    is_monitored = counts.state[:, feature_index, None] != FeatureState.UNMONITORED
    window_indexes, segment_indexes = np.nonzero(is_selected & is_monitored)
    result_count = len(window_indexes)
    cells = counts.cells[feature_index][window_indexes, segment_indexes]
    reference_cells = baseline.reference[feature_index][segment_indexes]
    bins = bin_spec.to_bins(cells)
    reference_bins = bin_spec.to_bins(reference_cells)
    bin_count = bins.shape[1]
    has_rows = cells.sum(axis=-1) > 0
    is_compared = has_rows & reference_cells.any(axis=-1)
    psi_terms = distances.compute_psi_terms(reference_bins, bins, epsilon)
    if bin_spec.kind == "numeric":
        ks_distance = distances.compute_ks_distance(reference_cells, cells)
        wasserstein_distance = distances.compute_wasserstein_distance(bin_spec, reference_cells, cells)
    else:
        ks_distance = np.full(result_count, np.nan)
        wasserstein_distance = np.full(result_count, np.nan)
    recent_proportions = detection.recent_proportions[feature_index]
    label_indexes = label_offset + np.arange(bin_count)
    return {
        # One element for each result row.
        "window": window_indexes,
        "segment": segment_indexes,
        "feature": np.full(result_count, feature_index),
        "n_rows": counts.rows[window_indexes, segment_indexes],
        "n_missing": cells[:, -1].copy(),
        "is_counted": counts.state[window_indexes, feature_index] == FeatureState.COUNTED,
        "status": detection.status[window_indexes, segment_indexes, feature_index],
        "threshold": detection.threshold[window_indexes, segment_indexes, feature_index],
        "calibrated": detection.is_calibrated[segment_indexes, feature_index],
        "missing_rate": distances.compute_proportions(bins)[:, -1],
        "psi": psi_terms.sum(axis=-1),
        "psi_recent": detection.psi_recent[window_indexes, segment_indexes, feature_index],
        "js_distance": distances.compute_js_distance(reference_bins, bins),
        "p_value": distances.compute_chi_square_p_value(reference_bins, bins),
        "ks": ks_distance,
        "wasserstein": wasserstein_distance,
        "bin_count": is_compared * bin_count,
        "cell_count": has_rows * bin_spec.cell_count,
        # "bin_count" elements for each result row.
        "recent_shares": recent_proportions[window_indexes[is_compared], segment_indexes[is_compared]].ravel(),
        "label_index": np.tile(label_indexes, is_compared.sum()),
        "reference_count": reference_bins[is_compared].ravel(),
        "count": bins[is_compared].ravel(),
        "contribution": psi_terms[is_compared].ravel(),
        # "cell_count" elements for each result row.
        "cells": cells[has_rows].ravel(),
    }


def _build_new_segment_rows(
    baseline: Baseline, counts: Counts, detection: DetectionResult, is_selected: NDArray[np.bool_], epsilon: float
) -> list[dict[str, Any]]:
    """Return the rows of segments that the baseline lacks. Only those that inherit a reference have metrics."""
    rows = []
    for window_index in np.flatnonzero(is_selected[:, 0]).tolist():
        for segment, row_count in counts.details[window_index].new_segments:
            for feature_index, bin_spec in enumerate(baseline.bin_specs):
                if counts.state[window_index, feature_index] == FeatureState.UNMONITORED:
                    continue
                row = {
                    "window": window_index,
                    "segment_key": segment.key,
                    "segment_value": segment.value,
                    "feature": bin_spec.name,
                    "n_rows": row_count,
                }
                row |= _compute_new_segment_metrics(
                    baseline, counts, detection, window_index, segment, feature_index, epsilon
                )
                rows.append(row)
    return rows


def _compute_new_segment_metrics(
    baseline: Baseline,
    counts: Counts,
    detection: DetectionResult,
    window_index: int,
    segment: Segment,
    feature_index: int,
    epsilon: float,
) -> Mapping[str, Any]:
    """Compare a feature in a new segment with the reference that the segment inherits, if it inherits one."""
    layout = detection.layout
    bin_spec = baseline.bin_specs[feature_index]
    segment_index = layout.find_exact_index(segment, counts.details[window_index])
    if segment_index is None or segment.value == OTHER_LABEL or segment.key == bin_spec.name:
        return _NO_BASELINE_METRICS
    cells = layout.extend_array(counts.cells[feature_index][window_index, None])[0, segment_index]
    if not cells.any():
        return _NO_BASELINE_METRICS
    reference_cells = baseline.reference[feature_index][layout.reference_indices[segment_index]]
    psi = distances.compute_psi(bin_spec.to_bins(reference_cells), bin_spec.to_bins(cells), epsilon)
    threshold = detection.threshold[window_index, segment_index, feature_index]
    return {
        "status": RESULT_STATUSES[detection.status[window_index, segment_index, feature_index]],
        "n_missing": int(cells[-1]),
        "psi": float(psi),
        "threshold": None if np.isnan(threshold) else float(threshold),
        "missing_rate": float(cells[-1] / cells.sum()),
        "band": _BANDS[_compute_band_indexes(np.asarray(psi))],
    }


def _compute_band_indexes(psi: NDArray[Any]) -> NDArray[np.int8]:
    """Return the index in _BANDS of each value of `psi`."""
    is_at_least_moderate = psi >= distances.MODERATE_PSI
    is_major = psi > distances.MAJOR_PSI
    return np.asarray(is_at_least_moderate.astype(np.int8) + is_major)


def _take_strings(strings: Sequence[str | None], indexes: NDArray[Any] | pa.Array) -> pa.Array:
    return pa.array(strings, pa.string()).take(indexes)
