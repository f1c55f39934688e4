"""Attribute a change to the whole table or to some of its segments, so that one cause raises one alert."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from drift_spark.core.counts import Segment
from drift_spark.detection.signals import BreakState
from drift_spark.stats import distances, tuning

CellCountArray = NDArray[np.int64] | NDArray[np.float32]


def select_segments_to_report(
    segments: Sequence[Segment],
    expected_counts: CellCountArray,
    observed_counts: CellCountArray,
    fired_indices: list[int],
) -> list[int]:
    """Return the indices of the segments that get an alert. Index 0 is the whole table.

    `fired_indices` lists, in ascending order, the segments in which a check fired. Counts are [segment, cell].
    If the segments of one column explain the whole table's change, only they are reported. If several columns do,
    the one with the fewest such segments is chosen.
    """
    if fired_indices[0] != 0 or len(fired_indices) == 1:
        return fired_indices

    def compute_divergence(segment_indices: list[int]) -> float:
        return _compute_excess_divergence(expected_counts[segment_indices], observed_counts[segment_indices])

    explanations = []
    outlier_indices = []
    for column in dict.fromkeys(segments[index].key for index in fired_indices[1:]):
        column_indices = [
            index for index, segment in enumerate(segments) if segment.key == column and observed_counts[index].any()
        ]
        fired_in_column = [index for index in column_indices if index in fired_indices]
        if 2 * len(fired_in_column) > max(len(column_indices), 2):
            continue  # A change in most segments belongs to the whole table.
        other_indices = [index for index in column_indices if index not in fired_in_column]
        min_divergence = tuning.SEGMENT_DIVERGENCE_RATIO * compute_divergence(other_indices)
        divergent_indices = [index for index in fired_in_column if compute_divergence([index]) > min_divergence]
        if len(divergent_indices) == len(fired_in_column) and compute_divergence([0]) > min_divergence:
            explanations.append(divergent_indices)
        else:
            outlier_indices += divergent_indices
    if explanations:
        return min(explanations, key=len)
    return [0, *outlier_indices]


def is_loss_of_segments(state: BreakState, open_breaks: Sequence[BreakState]) -> bool:
    """Return whether `state` warns of a loss of the table's rows that `open_breaks` report in one column's segments."""
    signal = state.signal
    if signal.segment.key is not None or signal.rising or state.severity == "critical":
        return False
    lost_rows: defaultdict[str, float] = defaultdict(float)
    for other in open_breaks:
        column = other.signal.segment.key
        if other.signal.feature is None and column is not None and not other.carried:
            lost_rows[column] -= other.signal.increase
    if not lost_rows:
        return False
    restored_rows = (signal.observed or 0) + max(lost_rows.values())
    return restored_rows * tuning.MIN_VOLUME_RATIO > (signal.expected or 0)


def _compute_excess_divergence(expected_counts: CellCountArray, observed_counts: CellCountArray) -> float:
    """Return the Jensen-Shannon divergence of the summed segments, minus its expected value under sampling noise.

    Counts are [segment, cell]. The result is infinite if either side has no rows.
    """
    expected = expected_counts.sum(axis=0).astype(np.int64)
    observed = observed_counts.sum(axis=0).astype(np.int64)
    if not (expected.any() and observed.any()):
        return np.inf
    noise = np.count_nonzero(expected) * (1 / expected.sum() + 1 / observed.sum()) / (8 * np.log(2))
    divergence = distances.compute_js_distance(expected, observed) ** 2
    return max(float(divergence - noise), 0.0)
