"""Crash recovery, concurrent writers and format versions."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from drift_spark import DriftError
from drift_spark.pipeline.drift import scoring
from drift_spark.store.schema import FORMAT_PROPERTY
from drift_spark.store.writer import DeltaWriter
from tests.memory.store import MemoryStore
from tests.stores import (
    ROWS_PER_DAY,
    assert_same_tables,
    copy_with_memory_store,
    create_delta_monitor,
    create_memory_monitor,
    generate_day_rows,
    generate_days,
    read_store_table,
    write_initial_source,
    write_source_file,
)

DELTA_INTERNAL_SETTING = "spark.databricks.delta.lastCommitVersionInSession"
TABLES_IN_COMMIT_ORDER = ["results_history", "results", "alerts", "incidents", "runs"]


class SimulatedKill(BaseException):
    """A simulated SIGKILL: the run cannot record its failure."""


def inject_before_write(monkeypatch, table_name, action, write_number=1):
    """Call `action` once, immediately before write number `write_number` (from 1) to `table_name`."""
    writes = []

    def patch_write_method(store_class, method_name, table_argument_index):
        original_method = getattr(store_class, method_name)

        def write_with_action(self, *args, **options):
            if args[table_argument_index].name == table_name:
                writes.append(table_name)
                if len(writes) == write_number:
                    action()
            return original_method(self, *args, **options)

        monkeypatch.setattr(store_class, method_name, write_with_action)

    for store_class in (DeltaWriter, MemoryStore):
        patch_write_method(store_class, "commit", 0)
        patch_write_method(store_class, "append", 0)
        patch_write_method(store_class, "archive_revisions", 1)


def simulate_kill():
    raise SimulatedKill


def write_late_and_shifted_rows(directory):
    write_source_file(directory, "late", generate_day_rows(12, n=100, seed=1))
    write_source_file(directory, "day13", generate_day_rows(13, shift=2))


@pytest.fixture(scope="module")
def expected_directory(initial_memory_directory, tmp_path_factory):
    """A directory whose store holds the tables after one uninterrupted run on the new rows."""
    directory = copy_with_memory_store(initial_memory_directory, tmp_path_factory.mktemp("uninterrupted") / "copy")
    write_late_and_shifted_rows(directory)
    create_memory_monitor(directory, today=14).run()
    assert all(len(read_store_table(directory, name)) for name in TABLES_IN_COMMIT_ORDER)
    return directory


@pytest.mark.parametrize("table_name", TABLES_IN_COMMIT_ORDER)
def test_run_after_a_crash_produces_the_same_tables(scored, expected_directory, monkeypatch, table_name):
    write_late_and_shifted_rows(scored)
    inject_before_write(monkeypatch, table_name, simulate_kill)
    with pytest.raises(SimulatedKill):
        create_memory_monitor(scored, today=14).run()
    assert set(read_store_table(scored, "results").groupby("window_start").size()) == {4}
    create_memory_monitor(scored, today=14).run()
    assert_same_tables(scored, expected_directory)


def assert_interleaved_runs_write_once(create_monitor, directory, table_name, expected_directory, monkeypatch):
    """Complete a second run just before the first one writes to `table_name`."""
    write_late_and_shifted_rows(directory)
    inject_before_write(monkeypatch, table_name, create_monitor(directory, today=14).run)
    create_monitor(directory, today=14).run()
    assert_same_tables(directory, expected_directory)
    assert len(read_store_table(directory, "runs")) == 3


@pytest.mark.parametrize("table_name", TABLES_IN_COMMIT_ORDER[:3])
def test_interleaved_runs_write_no_duplicates(scored, expected_directory, monkeypatch, table_name):
    assert_interleaved_runs_write_once(create_memory_monitor, scored, table_name, expected_directory, monkeypatch)


def test_interleaved_runs_write_no_duplicates_to_delta(spark, scored_in_delta, expected_directory, monkeypatch):
    """The first run archives revisions that are already archived, and then its commit to `results` conflicts."""
    create_monitor = partial(create_delta_monitor, spark)
    assert_interleaved_runs_write_once(
        create_monitor, scored_in_delta, "results_history", expected_directory, monkeypatch
    )


@pytest.mark.parametrize("table_name", ["results", "alerts"])
def test_run_with_stale_rows_does_not_overwrite_a_newer_run(scored, monkeypatch, table_name):
    write_source_file(scored, "day13", generate_day_rows(13, shift=2))

    def correct_and_run():
        write_source_file(scored, "day13", generate_day_rows(13))
        create_memory_monitor(scored, today=14).run()

    inject_before_write(monkeypatch, table_name, correct_and_run)
    summary = create_memory_monitor(scored, today=14).run()
    # The first attempt counted days 10 to 13, since the copied files are new to it. The retry adds no window.
    assert summary.rows_counted == read_store_table(scored, "runs").rows_counted.iloc[1] == 4 * ROWS_PER_DAY
    results = read_store_table(scored, "results")
    assert (len(results), set(results.status)) == (16, {"ok"})
    assert "active" not in set(read_store_table(scored, "alerts").state)


def test_two_baselines_never_share_a_version(scored, monkeypatch):
    inject_before_write(monkeypatch, "baselines", lambda: create_memory_monitor(scored).baseline("the concurrent one"))
    create_memory_monitor(scored).baseline("the first to start")
    baselines = read_store_table(scored, "baselines").query("feature == 'x'")
    assert baselines[["baseline_version", "reason"]].to_numpy().tolist()[1:] == [
        [2, "the concurrent one"],
        [3, "the first to start"],
    ]


def test_runs_in_threads_share_a_new_store_and_change_no_session_setting(spark, tmp_path, initial_memory_directory):
    def run_monitor(name):
        return create_delta_monitor(spark, tmp_path, today=13, name=name).run()

    write_initial_source(tmp_path)
    settings_before = set(spark.sql("SET").collect())
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_monitor, ["shop", "shop", "b 2.é"]))
    results = read_store_table(tmp_path, "results")
    psi_by_monitor = results.groupby("monitor").psi.apply(list).to_dict()
    expected_psi = read_store_table(initial_memory_directory, "results").psi.tolist()
    assert psi_by_monitor == {"b 2.é": expected_psi, "shop": expected_psi}
    assert len(read_store_table(tmp_path, "baselines")) == 8
    changed_settings = set(spark.sql("SET").collect()) ^ settings_before
    assert {key for key, _ in changed_settings} <= {DELTA_INTERNAL_SETTING}


def test_a_long_backfill_commits_in_batches_and_resumes(scored, monkeypatch):
    write_source_file(scored, "more", generate_days(13, 19))
    monkeypatch.setattr(scoring, "compute_batch_size", lambda stored, scan_cells=None: 6 if scan_cells else 3)
    inject_before_write(monkeypatch, "results", simulate_kill, write_number=2)
    with pytest.raises(SimulatedKill):
        create_memory_monitor(scored, today=19).run()
    assert read_store_table(scored, "results").window_start.nunique() == 6
    assert len(create_memory_monitor(scored, today=19).run().windows_written) == 3
    assert read_store_table(scored, "results").revision.tolist() == [1] * 9 * 4


def test_manually_deleted_results_are_scored_again(spark, scored_in_delta, initial_delta_directory):
    spark.sql(f"DELETE FROM delta.`{scored_in_delta}/store/results`")
    create_delta_monitor(spark, scored_in_delta, today=13).run()
    assert_same_tables(scored_in_delta, initial_delta_directory)


def test_newer_store_format_is_rejected(spark, scored_in_delta):
    spark.sql(f"ALTER TABLE delta.`{scored_in_delta}/store/results` SET TBLPROPERTIES ('{FORMAT_PROPERTY}' = '99')")
    with pytest.raises(DriftError, match=r"in format 99.*Upgrade drift-spark"):
        create_delta_monitor(spark, scored_in_delta).run()
