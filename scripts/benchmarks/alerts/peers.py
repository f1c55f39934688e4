"""The alerting rules of other monitoring tools, for comparison with drift-spark."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tests.memory.windowed_rows import ColumnArray, ColumnsByName

DailyFlags = list[set[str]]
"""The names of the flagged features, for each day."""
ANY_FEATURE = "*"
"""The flag of a tool that flags a whole day without naming a feature."""


def flag_with_elementary(days: Sequence[ColumnsByName], features: Sequence[str]) -> DailyFlags:
    """Apply a reimplementation of Elementary's default rule.

    A feature is flagged if one of its metrics is more than 3 standard deviations from its mean over the previous
    14 days.
    """
    flags: DailyFlags = [set() for _ in days]
    for feature in features:
        metrics_by_day = {day_index: _compute_metrics(day[feature]) for day_index, day in enumerate(days) if day}
        metrics = pd.DataFrame(metrics_by_day).T
        history = metrics.reindex(range(len(days))).shift().rolling(14, min_periods=7)
        is_anomalous = (metrics - history.mean()).abs() > 3 * history.std() + 1e-9
        for day_index in np.flatnonzero(is_anomalous.any(axis=1)):
            flags[day_index].add(feature)
    return flags


def flag_with_gate(days: Sequence[ColumnsByName], python: Path) -> DailyFlags:
    """Run the gate-drift package with the interpreter `python`. A flagged day has the flag `ANY_FEATURE`."""
    frames = [pd.DataFrame(dict(day)).assign(partition=day_index) for day_index, day in enumerate(days) if day]
    with tempfile.TemporaryDirectory() as directory:
        rows_path = f"{directory}/rows.parquet"
        pd.concat(frames).to_parquet(rows_path, index=False)
        command = [str(python), str(Path(__file__).with_name("gate_job.py")), rows_path]
        process = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    flags: DailyFlags = [set() for _ in days]
    for day_index in json.loads(process.stdout):
        flags[day_index].add(ANY_FEATURE)
    return flags


def count_pages(flags: DailyFlags) -> int:
    """Count the days that have a flag which the previous day did not have."""
    page_count = 0
    previous_flags: set[str] = set()
    for current_flags in flags:
        if current_flags - previous_flags:
            page_count += 1
        previous_flags = current_flags
    return page_count


def _compute_metrics(values: ColumnArray) -> dict[str, float]:
    column = pd.Series(values)
    null_rate = column.isna().mean()
    if values.dtype == object:
        return {"null rate": null_rate, "length": column.dropna().map(len).mean()}
    return {"null rate": null_rate, "mean": column.mean(), "sd": column.std(), "zeros": (column == 0).mean()}
