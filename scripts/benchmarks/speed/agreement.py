"""Export drift-spark's bins for the textbook job, and check that the contenders' results agree."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from speed.measure import BenchmarkError

TOP_CATEGORY_COUNT = 20
PSI_TOLERANCE = 1e-9
"""With equal counts, two PSI values differ only by the rounding error of a sum."""


def read_delta_table(table_path: Path, *columns: str) -> pd.DataFrame:
    return DeltaTable(table_path).to_pandas(columns=list(columns), engine="datafusion")


def read_unsegmented_rows(table_path: Path, *columns: str) -> pd.DataFrame:
    """Read the rows that describe the whole table, whose `segment_key` is null."""
    rows = read_delta_table(table_path, "segment_key", *columns)
    return rows[rows["segment_key"].isna()].drop(columns="segment_key")


def write_bins(store: Path, reference_files: Sequence[Path], output_directory: Path) -> None:
    """Write bins.json, with each feature's edges or top categories and its reference counts.

    Only the edges come from `store`, because its categories may be digests. The rest is computed from
    `reference_files`.
    """
    edges = {}
    categories = {}
    for row in read_unsegmented_rows(store / "baselines", "feature", "kind", "edges").itertuples():
        if row.kind == "numeric":
            edges[row.feature] = row.edges.tolist()
        elif row.kind == "categorical":
            categories[row.feature] = _find_top_categories(reference_files, row.feature)
    reference_counts = _count_bins(reference_files, edges, categories)
    bins = {"edges": edges, "categories": categories, "reference_counts": reference_counts}
    (output_directory / "bins.json").write_text(json.dumps(bins))


def _find_top_categories(files: Sequence[Path], feature: str) -> list[str]:
    values = pq.read_table(list(files), columns=[feature])[feature]
    value_counts = Counter(values.drop_null().to_pylist())
    return sorted(value_counts, key=lambda value: (-value_counts[value], value))[:TOP_CATEGORY_COUNT]


def _count_bins(
    files: Sequence[Path], edges: dict[str, list[float]], categories: dict[str, list[str]]
) -> dict[str, list[int]]:
    """Count each feature's rows by bin, with nulls last. Numeric bins are closed on the left."""
    totals = {feature: np.zeros(len(values) + 2, int) for feature, values in (edges | categories).items()}
    for file in files:
        rows = pq.read_table(file, columns=list(totals))
        for feature, total in totals.items():
            values = rows[feature].drop_null()
            if feature in edges:
                bin_indices = np.searchsorted(edges[feature], values, side="right")
            else:
                other_index = len(categories[feature])
                bin_indices = pc.index_in(values, pa.array(categories[feature])).fill_null(other_index)
            total[:-1] += np.bincount(bin_indices, minlength=len(total) - 1)
            total[-1] += rows[feature].null_count
    return {feature: total.tolist() for feature, total in totals.items()}


def check_psi(results_path: Path, textbook_results_path: Path) -> str:
    """Raise `BenchmarkError` unless both tables have the same PSI for each day and feature. Return a summary."""
    results = read_unsegmented_rows(results_path, "window_start", "feature", "psi")
    results["day"] = results["window_start"].dt.date
    textbook_results = read_delta_table(textbook_results_path, "day", "feature", "psi")
    merged = results.merge(textbook_results, "outer", ["day", "feature"])
    differences = (merged["psi_x"] - merged["psi_y"]).abs()
    # The negation also selects NaN, which marks a result that one table lacks.
    mismatches = merged[~(differences <= PSI_TOLERANCE)]
    if len(mismatches):
        examples = mismatches.head().to_string()
        raise BenchmarkError(f"PSI differs on {len(mismatches)} of {len(merged)} results:\n{examples}")
    psi_range = f"{merged['psi_x'].min():.2g} to {merged['psi_x'].max():.2g}"
    return f"all {len(merged):,} PSI values ({psi_range}) agree within {differences.max():.0e}"


def check_counts(results_path: Path, other_results_path: Path) -> str:
    """Raise `BenchmarkError` unless both tables have the same cell counts. Return a summary."""
    counts = _read_cell_counts(results_path)
    if counts != _read_cell_counts(other_results_path):
        raise BenchmarkError(f"the counts in {results_path} and {other_results_path} differ")
    cell_count = sum(map(len, counts.values()))
    return f"all {cell_count:,} counts are equal"


def _read_cell_counts(results_path: Path) -> dict[tuple[pd.Timestamp, str], tuple[int, ...]]:
    rows = read_unsegmented_rows(results_path, "window_start", "feature", "cell_counts")
    return rows.set_index(["window_start", "feature"])["cell_counts"].map(tuple).to_dict()
