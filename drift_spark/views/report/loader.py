"""Loading of a report's data from the store. The source is never read."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.store.filters import WHOLE_TABLE_CONDITION, RowFilter, any_of, at_least, equals, is_in
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.schema import ALERTS, BASELINES, JOINT_DRIFT, PERFORMANCE, RESULTS, RUNS
from drift_spark.store.tables.actions import read_actions
from drift_spark.views.report import alert_charts, bins, history, performance, trends
from drift_spark.views.report.data import ReportData
from drift_spark.views.status import read_monitor_status

MAX_WINDOWS = 1000
MAX_WHOLE_TABLE_RESULTS = 400_000
MAX_SEGMENT_RESULTS = 2_000_000
MAX_SEGMENT_RESULTS_WITH_BINS = 100_000
"""The limit on segment results whose bins are read. The bins of drifted results are read in addition."""

_RESULT_KEY = ("window_start", "segment_key", "segment_value", "feature", "baseline_version", "status")


def load_report_data(reader: RedactingReader, now: float) -> ReportData:
    """Read a monitor's tables, for as many of the newest windows as this module's limits allow."""
    status = read_monitor_status(reader, now)
    row_counts = reader.count_by(RESULTS, ["window_start", "segment_key"])
    whole_table_counts = row_counts.filter(pc.is_null(row_counts["segment_key"]))
    segment_counts = row_counts.filter(pc.is_valid(row_counts["segment_key"]))

    first_start = _find_first_window_start(whole_table_counts, MAX_WHOLE_TABLE_RESULTS)
    first_segment_start = _find_first_window_start(segment_counts, MAX_SEGMENT_RESULTS)
    window_condition = at_least("window_start", first_start)
    segment_condition = any_of(WHOLE_TABLE_CONDITION, at_least("window_start", first_segment_start))
    result_filter: RowFilter = [window_condition, segment_condition]

    alerts = reader.read_table(ALERTS)
    baseline_columns = [*history.BASELINE_COLUMNS, *alert_charts.BIN_SPEC_COLUMNS]
    baselines = reader.read_table(BASELINES, baseline_columns, [WHOLE_TABLE_CONDITION])
    segment_result_count = pc.sum(segment_counts["count"]).as_py() or 0
    features_with_bins = _select_features_with_segment_bins(baselines, alerts, segment_result_count)
    bin_condition = any_of(WHOLE_TABLE_CONDITION, equals("status", "drift"), is_in("feature", features_with_bins))
    alerted_features = alerts["feature"].drop_null().unique().to_pylist()
    cell_conditions = [
        is_in("feature", alerted_features),
        any_of(WHOLE_TABLE_CONDITION, is_in("feature", features_with_bins)),
    ]

    # Each key is a field of ReportData, and each value holds the arguments of read_table.
    queries = {
        "results": (RESULTS, [*_RESULT_KEY, "n_rows", *trends.DECIMALS_BY_COLUMN], result_filter),
        "bins": (RESULTS, [*_RESULT_KEY, *bins.BIN_COLUMNS], [*result_filter, bin_condition]),
        "cell_counts": (RESULTS, [*_RESULT_KEY, "cell_counts"], [*result_filter, *cell_conditions]),
        "performance": (PERFORMANCE, performance.PERFORMANCE_COLUMNS, [window_condition]),
        "joint_drift": (JOINT_DRIFT, None, [window_condition]),
        "runs": (RUNS, history.RUN_COLUMNS, ()),
    }
    with ThreadPoolExecutor() as pool:
        query_results = pool.map(lambda query: reader.read_table(*query), queries.values())
        tables = dict(zip(queries, query_results, strict=True))
    return ReportData(status, now, baselines=baselines, alerts=alerts, actions=read_actions(reader), **tables)


def _find_first_window_start(row_counts: pa.Table, max_rows: int) -> int:
    """Return the start of the oldest window within `max_rows` and `MAX_WINDOWS`, counting back from the newest.

    The newest window is always included. Return 0 if `row_counts` is empty.
    """
    windows = row_counts.group_by("window_start").aggregate([("count", "sum")])
    if not len(windows):
        return 0
    windows = windows.sort_by([("window_start", "descending")])
    cumulative_row_counts = np.cumsum(windows["count_sum"].to_pylist()[:MAX_WINDOWS])
    window_count = np.count_nonzero(cumulative_row_counts <= max_rows)
    oldest_index = max(window_count - 1, 0)
    return int(windows["window_start"][oldest_index].as_py())


def _select_features_with_segment_bins(baselines: pa.Table, alerts: pa.Table, segment_result_count: int) -> list[str]:
    """Select as many features as `MAX_SEGMENT_RESULTS_WITH_BINS` allows, those with the latest segment alert first."""
    segment_alerts = alerts.filter(pc.field("segment_key").is_valid() & pc.field("feature").is_valid())
    segment_alerts = segment_alerts.sort_by([("window_start", "descending"), ("feature", "ascending")])
    alerted_features = segment_alerts["feature"].unique().to_pylist()
    baseline_features = sorted(baselines["feature"].unique().to_pylist())
    ranked_features = list(dict.fromkeys([*alerted_features, *baseline_features]))
    max_feature_count = len(ranked_features) * MAX_SEGMENT_RESULTS_WITH_BINS // max(segment_result_count, 1)
    return ranked_features[:max_feature_count]
