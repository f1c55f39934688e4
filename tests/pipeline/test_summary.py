"""The text form of a run's summary."""

import pyarrow as pa

from drift_spark.core.calendar.windows import DAY
from drift_spark.incidents.model import Alert, group_into_incidents
from drift_spark.pipeline.summary import Summary
from drift_spark.store.arrow_conversion import arrow_to_records, records_to_arrow
from drift_spark.store.schema import ALERTS
from tests.views.synthetic_store import CALENDAR, START, build_alert_row


def build_summary(*results):
    summary = Summary("loans", "run", CALENDAR, baseline_version=2)
    column_names = ("window", "feature", "psi", "status", "segment_key")
    columns = zip(*results, strict=True)
    rows = pa.table(dict(zip(column_names, columns, strict=True)))
    summary.add_results([START, START + DAY], rows, {"age": 0.6, "income": 0.4})
    return summary


def test_summary_lists_windows_drift_incidents_and_notes():
    summary = build_summary(
        (0, "age", 0.3, "drift", None),
        (0, "income", 0.9, "drift", None),
        (0, "size", 5.0, "drift", "region"),
        (1, "age", 0.0, "ok", None),
        (1, "income", None, "missing_column", None),
    )
    alert_table = records_to_arrow(ALERTS, [build_alert_row("abc", START, "income", incident_type="break")])
    summary.incidents = group_into_incidents(arrow_to_records(alert_table, Alert))
    summary.notes.append("3 rows have no timestamp")
    assert repr(summary).splitlines() == [
        "loans: wrote 2 windows, 2024-01-01 to 2024-01-02 (baseline 2)",
        "Drifted: age, income",
        "Not evaluated: 1 of 4 results, for missing column (1)",
        "1 open incident:",
        "  abc critical: income moved on 2024-01-01.",
        "Note: 3 rows have no timestamp",
    ]


def test_summary_omits_the_drift_line_when_no_result_was_evaluated():
    printed = str(build_summary((0, "age", 0.0, "low_sample", None), (1, "age", 0.0, "low_sample", "region")))
    assert printed.splitlines()[1:] == ["Not evaluated: 1 of 1 result, for too few rows (1)"]


def test_a_window_that_is_counted_and_written_twice_is_summarized_once():
    summary = build_summary((0, "age", 0.3, "drift", None), (1, "age", 0.4, "drift", None))
    summary.add_row_counts([START, START + DAY], [1000, 900])
    summary.add_row_counts([START + DAY], [950])
    restated = pa.table({"window": [0], "feature": ["age"], "psi": [0.0], "status": ["ok"], "segment_key": [None]})
    summary.add_results([START + DAY], restated, {})
    assert (summary.rows_counted, summary.evaluated_count) == (1950, 2)
    assert (summary.drifted["age"].windows, summary.drifted["age"].peak_psi) == (1, 0.3)
