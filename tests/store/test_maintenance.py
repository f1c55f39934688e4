"""Periodic compaction of the store's Delta tables."""

from deltalake import DeltaTable

from drift_spark.pipeline import job
from drift_spark.store import writer
from tests.stores import create_delta_monitor, generate_day_rows, read_store_table, write_source_file


def count_data_files(directory, table_name):
    return len(DeltaTable(directory / "store" / table_name).file_uris())


def test_tables_are_compacted_periodically(spark, scored_in_delta, monkeypatch):
    for module in (writer, job):
        monkeypatch.setattr(module, "COMMITS_BETWEEN_COMPACTIONS", 2)
    write_source_file(scored_in_delta, "day13", generate_day_rows(13))
    create_delta_monitor(spark, scored_in_delta, today=14).run()
    assert count_data_files(scored_in_delta, "results") == 1

    create_delta_monitor(spark, scored_in_delta, today=14).run()
    # The third run compacts the records of the first two, and then appends its own.
    assert count_data_files(scored_in_delta, "runs") == 2
    assert len(read_store_table(scored_in_delta, "runs")) == 3
    window_count = 4
    feature_count = 4
    assert len(read_store_table(scored_in_delta, "results")) == window_count * feature_count
