"""Find the windows whose rows have an implausible timestamp, so that they do not extend the range to score."""

from collections.abc import Mapping, Sequence
from statistics import median

from drift_spark.core.calendar.windows import DAY, Window

_CLUSTER_GAP_SECONDS = 31 * DAY
_IMPLAUSIBLE_GAP_SECONDS = 10 * 365 * DAY


def find_outlier_windows(
    row_counts: Mapping[Window, int], now: float, known_row_counts: Mapping[Window, int]
) -> set[Window]:
    """Return the windows that start over a day after `now`, and those in an outlying cluster.

    A cluster is outlying if it is a month from all others and has few rows, or if it is ten years from the main
    cluster and has at most three windows. `row_counts` holds the source's non-empty windows. Those in
    `known_row_counts` are known to be valid.
    """
    merged_counts = {**known_row_counts, **row_counts}
    past_windows = sorted(window for window in merged_counts if window.start <= now + DAY)
    outliers = set(row_counts).difference(past_windows)
    clusters = _cluster_windows(past_windows)
    if not clusters:
        return outliers

    def count_rows(cluster: Sequence[Window]) -> int:
        return sum(merged_counts[window] for window in cluster)

    main_cluster = max(clusters, key=count_rows)
    small_cluster_rows = max(1, median(merged_counts[window] for window in main_cluster) / 10)
    for cluster in clusters:
        if cluster is main_cluster:
            continue
        distance = max(cluster[0].start - main_cluster[-1].end, main_cluster[0].start - cluster[-1].end)
        is_remote = distance > _IMPLAUSIBLE_GAP_SECONDS and len(cluster) <= 3
        if is_remote or count_rows(cluster) <= small_cluster_rows:
            outliers.update(window for window in cluster if window not in known_row_counts)
    return outliers


def _cluster_windows(windows: Sequence[Window]) -> list[list[Window]]:
    """Split ascending `windows` at each gap that exceeds both 31 days and three window widths."""
    clusters: list[list[Window]] = []
    for window in windows:
        max_gap = max(_CLUSTER_GAP_SECONDS, 3 * (window.end - window.start))
        if not clusters or window.start - clusters[-1][-1].end > max_gap:
            clusters.append([])
        clusters[-1].append(window)
    return clusters
