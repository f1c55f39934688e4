"""Feature metadata, baseline versions and recent runs for the report."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

_FEATURE_COLUMNS = ("kind", "role", "importance")
_VERSION_COLUMNS = ("n_rows", "reference_start", "reference_end", "reason", "created_by", "created_at")
BASELINE_COLUMNS = ("baseline_version", "feature", *_FEATURE_COLUMNS, *_VERSION_COLUMNS)
RUN_COLUMNS = ("command", "started_at", "status", "error", "windows_written", "rows_counted", "notes")
MAX_RUNS = 30


def describe_features(baselines: pa.Table, names: Sequence[str]) -> list[dict[str, Any]]:
    """Return each feature's name, with its kind, role and importance in the newest baseline that contains it."""
    newest_row_by_feature = {row["feature"]: row for row in baselines.sort_by("baseline_version").to_pylist()}
    descriptions = []
    for name in names:
        row = newest_row_by_feature.get(name, {})
        metadata = {column: row.get(column) for column in _FEATURE_COLUMNS}
        descriptions.append({"name": name, **metadata})
    return descriptions


def list_baseline_versions(baselines: pa.Table) -> list[dict[str, Any]]:
    """Return the earliest row of each baseline version, newest version first.

    Each row gains `n_features`, which also counts the features added to that version later.
    """
    row_by_version: dict[int, dict[str, Any]] = {}
    for row in baselines.sort_by("created_at").to_pylist():
        version = row["baseline_version"]
        if version not in row_by_version:
            row_by_version[version] = {**row, "n_features": 0}
        row_by_version[version]["n_features"] += 1
    return [row_by_version[version] for version in sorted(row_by_version, reverse=True)]


def list_latest_runs(runs: pa.Table) -> list[dict[str, Any]]:
    """Return up to `MAX_RUNS` runs, newest first."""
    runs_newest_first = runs.sort_by([("started_at", "descending")])
    return list(runs_newest_first.slice(0, MAX_RUNS).to_pylist())
