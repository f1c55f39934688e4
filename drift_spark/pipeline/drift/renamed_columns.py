"""Compare the columns that a window has gained with the references of the features that it has lost."""

from dataclasses import replace

import numpy as np

from drift_spark.core.baseline import Baseline
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import Counts, FeatureState, SimilarColumn
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source
from drift_spark.stats.distances import compute_psi

MAX_COMPARED_FEATURES = 5
"""Each feature costs one scan of the added columns, so only a window's first missing features are compared."""
MAX_CANDIDATE_COLUMNS = 20


def record_similar_columns(source: Source, counts: Counts, baseline: Baseline, privacy: PrivacyPolicy) -> None:
    """Record in `counts.details`, for each missing feature, the added column with the lowest PSI against it.

    No scan runs unless a window has both a missing feature and an added column.
    """
    is_missing = counts.state == FeatureState.MISSING_COLUMN
    is_compared = is_missing & (np.cumsum(is_missing, axis=1) <= MAX_COMPARED_FEATURES)
    for feature_index in np.flatnonzero(is_compared.any(axis=0)).tolist():
        candidates_by_window = {}
        for window_index in np.flatnonzero(is_compared[:, feature_index]).tolist():
            candidates = [name for name in counts.details[window_index].added_columns if _is_countable(source, name)]
            if candidates:
                candidates_by_window[window_index] = candidates[:MAX_CANDIDATE_COLUMNS]
        if not candidates_by_window:
            continue

        bin_spec = baseline.bin_specs[feature_index]
        names = sorted({name for candidates in candidates_by_window.values() for name in candidates})
        spans = [counts.windows[window_index].span for window_index in candidates_by_window]
        request = CountRequest(spans, [replace(bin_spec, name=name) for name in names], privacy=privacy)
        cells_by_name = dict(zip(names, create_scanner(source).count_cells(request).cells, strict=True))
        reference_bins = bin_spec.to_bins(baseline.reference[feature_index][0])
        for offset, (window_index, candidates) in enumerate(candidates_by_window.items()):
            similar_columns = []
            for name in candidates:
                cell_counts = cells_by_name[name][offset, 0]
                psi = float(compute_psi(reference_bins, bin_spec.to_bins(cell_counts)))
                if cell_counts[:-1].any() and np.isfinite(psi):
                    similar_columns.append(SimilarColumn(name, psi))
            if similar_columns:
                closest_column = min(similar_columns, key=lambda column: column.psi)
                counts.details[window_index].similar_columns[bin_spec.name] = closest_column


def _is_countable(source: Source, name: str) -> bool:
    field = source.find_field(name)
    return field is not None and field.type_category in ("number", "text", "boolean", "untyped")
