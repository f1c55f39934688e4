"""Detect changes in the source's schema: removed, added and retyped columns, and new segments."""

from collections.abc import Iterator, Sequence

import numpy as np

from drift_spark.core.bins import IntArray
from drift_spark.core.counts import BROKEN_COLUMN_STATES, WHOLE_TABLE, Counts, FeatureState, Segment, WindowDetails
from drift_spark.core.evidence import Evidence, Figure
from drift_spark.core.findings import Finding
from drift_spark.core.formatting import format_list, format_row_count, quote_value
from drift_spark.detection.checks.psi import PsiCheck
from drift_spark.stats import tuning

_COLUMNS_CAUSE = "columns"
"""The cause key of all column changes, so that a rename is one incident."""
_SEGMENTS_CAUSE = "segments"
_MAX_RENAMED_PSI = 1.0
"""The threshold of a volatile feature is so high that an unrelated column would pass it."""


def detect_broken_columns(psi_checks: Sequence[PsiCheck], counts: Counts, phases: IntArray) -> Iterator[Finding]:
    """Yield a critical finding for each removed or retyped feature, in each window with rows. `phases` is [window]."""
    is_broken = np.isin(counts.state, BROKEN_COLUMN_STATES)
    has_rows = counts.rows[:, :1] > 0
    for window_index, feature_index in np.argwhere(is_broken & has_rows).tolist():
        bin_spec = psi_checks[feature_index].reference.bin_spec
        evidence: Evidence = ()
        quoted_name = quote_value(bin_spec.name)
        if counts.state[window_index, feature_index] == FeatureState.MISSING_COLUMN:
            kind = "missing_column"
            message = f"Column {quoted_name} is gone."
            evidence = _find_renamed_column(psi_checks[feature_index], counts, phases, window_index)
            for figure in evidence:
                message += (
                    f" The new column {quote_value(figure.label)} has its distribution (PSI {figure.observed:.2g}), "
                    "so it may have been renamed."
                )
        else:
            new_type = counts.details[window_index].new_types.get(bin_spec.name, "another type")
            kind = "type_changed"
            message = f"Column {quoted_name} was {bin_spec.kind} in the reference and now holds {new_type}."
        window_start = counts.windows[window_index].start
        yield Finding(
            window_start, WHOLE_TABLE, bin_spec.name, kind, "critical", message, cause=_COLUMNS_CAUSE, evidence=evidence
        )


def _find_renamed_column(check: PsiCheck, counts: Counts, phases: IntArray, window_index: int) -> Evidence:
    """Return the PSI of the added column that would raise no PSI alert in the feature's place, if there is one."""
    column = counts.details[window_index].similar_columns.get(check.reference.bin_spec.name)
    if column is None:
        return ()
    thresholds = check.compute_threshold(counts.rows[[window_index]], phases[[window_index]])
    threshold = min(float(thresholds[0, 0]), _MAX_RENAMED_PSI)
    if column.psi > threshold:
        return ()
    return (Figure("psi", column.psi, basis="reference", label=column.name, threshold=threshold),)


def detect_schema_additions(counts: Counts, previous_counts: Counts, findings: Sequence[Finding]) -> list[Finding]:
    """Return a warning for each new column or segment that the `CONSECUTIVE_WINDOWS` preceding windows lack.

    A new segment takes the cause of a break in `findings` that begins in the same window, either in that segment or
    in the feature that is the segment's column.
    """
    onset_causes: dict[tuple[int, Segment | str | None], str | None] = {}
    for finding in findings:
        if finding.since == finding.window_start:
            onset_causes[finding.window_start, finding.feature] = finding.cause
            onset_causes[finding.window_start, finding.segment] = finding.cause

    details = [*previous_counts.details, *counts.details]
    segment_sizes = _list_new_segment_sizes(previous_counts) + _list_new_segment_sizes(counts)
    additions = []
    for window_index, window in enumerate(counts.windows, start=len(previous_counts.windows)):
        preceding = slice(max(window_index - tuning.CONSECUTIVE_WINDOWS, 0), window_index)
        new_columns = _list_new_columns(details[window_index], details[preceding])
        if new_columns:
            message = f"The source has new columns: {format_list([quote_value(name) for name in new_columns])}."
            additions.append(
                Finding(window.start, WHOLE_TABLE, None, "column_added", "warning", message, cause=_COLUMNS_CAUSE)
            )

        for segment, row_count in segment_sizes[window_index].items():
            if any(segment in preceding_sizes for preceding_sizes in segment_sizes[preceding]):
                continue
            condition = f"{quote_value(segment.key)} = {quote_value(segment.value)}"
            message = f"{condition} has {format_row_count(row_count)}, and none in the reference."
            segment_cause = onset_causes.get((window.start, segment))
            column_cause = onset_causes.get((window.start, segment.key))
            cause = segment_cause or column_cause or _SEGMENTS_CAUSE
            evidence = (Figure("row_count", float(row_count), 0.0, "reference"),)
            additions.append(
                Finding(window.start, segment, None, "new_segment", "warning", message, cause=cause, evidence=evidence)
            )
    return additions


def _list_new_columns(details: WindowDetails, preceding_details: Sequence[WindowDetails]) -> list[str]:
    new_columns = set(details.added_columns)
    for preceding in preceding_details:
        new_columns.difference_update(preceding.added_columns)
    return sorted(new_columns)


def _list_new_segment_sizes(counts: Counts) -> list[dict[Segment, int]]:
    """Return, per window, the row counts of the new segments that reach `MIN_NEW_SEGMENT_PROPORTION`."""
    sizes = []
    for details, window_rows in zip(counts.details, counts.rows[:, 0].tolist(), strict=True):
        min_rows = tuning.MIN_NEW_SEGMENT_PROPORTION * window_rows
        sizes.append({segment: row_count for segment, row_count in details.new_segments if row_count >= min_rows})
    return sizes
