"""Rebuild a pooled sample in which reference values stand in for the rows of a feature's open breaks."""

from typing import Any

import numpy as np
import pandas as pd

from scripts.audit.source_rows import Segment, SourceRows

_COPIES_PER_ROW = 20
"""Fractional weights are represented by repetition."""


def replace_break_rows(
    source: SourceRows, feature: str, days: list[pd.Timestamp], reference_days: list[pd.Timestamp]
) -> pd.Series:
    """Return the whole table's values on `days`, with repeats, for the breaks that are open on the last of them.

    A broken segment takes its reference's distribution. Broken cells take the reference's ratio to the other cells.
    """
    breaks = source.get_breaks_by_day(feature)[max(day for day in source.get_breaks_by_day(feature) if day <= days[-1])]
    segments = {Segment(entry["segment_key"], entry["segment_value"]) for entry in breaks if entry["segment_key"]}
    table_breaks = [entry for entry in breaks if not entry["segment_key"]]
    rows = source.select_rows(days)
    weights = pd.Series(1.0, index=rows.index)
    parts = []
    for segment in segments:
        is_in_segment = source.match_segment(rows, segment)
        weights[is_in_segment] = 0
        values = source.select_values(feature, reference_days, segment)
        parts.append(pd.DataFrame({"value": values, "weight": is_in_segment.sum() / len(values)}))
    sample = pd.concat([pd.DataFrame({"value": rows[feature], "weight": weights}), *parts], ignore_index=True)
    if table_breaks:
        reference = pd.DataFrame({"value": source.select_values(feature, reference_days), "weight": 1.0})
        sample = _replace_cells(sample, reference, source.get_baseline(feature).cell_cuts, table_breaks)
    sample = sample.sort_values("value", ignore_index=True)
    cumulative_counts = np.rint(_COPIES_PER_ROW * sample.weight.cumsum()).astype(int)
    return sample.value.repeat(np.diff(cumulative_counts, prepend=0)).reset_index(drop=True)


def _replace_cells(
    sample: pd.DataFrame, reference: pd.DataFrame, cuts: np.ndarray, breaks: list[dict[str, Any]]
) -> pd.DataFrame:
    """Replace the rows of a numeric feature that lie in the cells of `breaks`. The last cell holds the nulls."""
    broken_cells = [cell for entry in breaks for cell in range(entry["first_cell"], entry["last_cell"] + 1)]

    def match_broken_rows(values: pd.Series) -> np.ndarray:
        cells = np.where(values.isna(), len(cuts) + 1, np.searchsorted(cuts, values, side="right"))
        return np.isin(cells, broken_cells)

    kept = sample[~match_broken_rows(sample.value)]
    is_broken = match_broken_rows(reference.value)
    scale = kept.weight[kept.value.notna()].sum() / reference.value[~is_broken].count()
    replacement = reference[is_broken].assign(weight=scale)
    if len(cuts) + 1 not in broken_cells:
        present_weight = kept.weight[kept.value.notna()].sum() + replacement.weight.sum()
        null_scale = present_weight / sample.weight[sample.value.notna()].sum()
        kept = kept.assign(weight=kept.weight.where(kept.value.notna(), kept.weight * null_scale))
    return pd.concat([kept, replacement], ignore_index=True)
