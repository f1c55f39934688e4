"""Rows that change long after they were scored, and loads that arrive after the monitor has run."""

import shutil

import pandas as pd

from drift_spark.spark.sources.formats import text_files
from tests.pipeline.recording import record_calls
from tests.stores import (
    ROWS_PER_DAY,
    create_memory_monitor,
    create_test_monitor,
    generate_day_rows,
    generate_days,
    get_day_start,
    read_store_table,
    write_source_file,
)


def test_late_load_alerts_only_if_it_stays_incomplete(scored):
    def run_at_1am(today):
        now = (get_day_start(today) + pd.Timedelta(hours=1)).timestamp()
        return create_memory_monitor(scored, clock=lambda: now).run()

    assert "not scored yet" in run_at_1am(14).notes[0]
    write_source_file(scored, "day13", generate_day_rows(13))
    write_source_file(scored, "a part of day 14", generate_day_rows(14, n=ROWS_PER_DAY // 3))
    assert run_at_1am(15).windows_written == {get_day_start(13).timestamp()}
    assert read_store_table(scored, "alerts").empty
    assert run_at_1am(16).windows_written == {get_day_start(14).timestamp()}
    alerts = read_store_table(scored, "alerts")
    assert [(alert.kind, alert.window_start) for alert in alerts.itertuples()] == [("volume", get_day_start(14))]


def test_idle_run_examines_one_file_of_a_directory(spark, scored, monkeypatch):
    shutil.rmtree(scored / "data")
    (scored / "data").mkdir()
    for file_index, rows in generate_days(10, 13).groupby(lambda row_index: row_index // 100):
        rows.to_csv(scored / "data" / f"{file_index}.csv", index=False)
    create_test_monitor(spark, scored, today=13).run()
    examined_files = record_calls(monkeypatch, text_files, "_read_first_lines")
    assert create_test_monitor(spark, scored, today=13).run().rows_counted == 0
    assert len(examined_files) == 1
