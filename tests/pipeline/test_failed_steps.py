"""Drift alerts are written and sent even if the performance, joint drift or compaction step fails."""

import shutil

import pandas as pd
import pytest

from drift_spark import DriftError
from tests.memory.store import MemoryStore
from tests.stores import (
    copy_with_memory_store,
    create_memory_monitor,
    create_test_monitor,
    generate_day_rows,
    generate_days,
    get_day_start,
    read_store_table,
    write_source_file,
)
from tests.webhook import WEBHOOK_CHANNELS


def add_model_columns(rows, first_id):
    return rows.assign(id=first_id + rows.index, p=rows["size"] / 100, y=(rows["size"] > 50).astype(int))


def build_model_settings(directory):
    labels = {"source": {"path": str(directory / "labels")}, "key": "id"}
    return {
        "reference": {"source": {"path": str(directory / "training.parquet")}},
        "features": ["x"],
        "model": {"task": "binary", "score": "p", "label": "y", "labels": labels},
        "notify": WEBHOOK_CHANNELS,
    }


def create_model_monitor(directory, **overrides):
    return create_memory_monitor(directory, today=11, **build_model_settings(directory) | overrides)


@pytest.fixture(scope="module")
def baseline_directory(tmp_path_factory):
    """A directory with a baseline on a 90% labelled training set, and a live day shifted by 2 standard deviations."""
    directory = tmp_path_factory.mktemp("trained")
    training = add_model_columns(generate_days(0, 10), 0)
    live = add_model_columns(generate_day_rows(10, shift=2), 10**6)
    training.drop(columns="y").to_parquet(directory / "training.parquet")
    write_source_file(directory, "live", live.drop(columns="y"))
    (directory / "labels").mkdir()
    labelled_rows = pd.concat([training[training.id % 10 > 0], live])
    labelled_rows[["id", "y"]].to_parquet(directory / "labels" / "a.parquet", index=False)
    create_model_monitor(directory).baseline()
    copy_with_memory_store(directory, directory.with_suffix(".backup"))
    return directory


@pytest.fixture
def directory(baseline_directory):
    """`baseline_directory`, restored in place, because a baseline records the path of its reference."""
    shutil.rmtree(baseline_directory)
    return copy_with_memory_store(baseline_directory.with_suffix(".backup"), baseline_directory)


def assert_run_fails_after_alerting(monitor, directory, hook, pattern):
    with pytest.raises(DriftError, match=pattern) as raised:
        monitor.run()
    assert raised.value.exit_status == 1
    assert read_store_table(directory, "alerts").query("feature == 'x'").window_start.tolist() == [get_day_start(10)]
    assert "'x'" in hook.received[0]["message"]
    stored_error = read_store_table(directory, "runs").error.iloc[-1]
    notified_error = hook.received[-1]["message"].split("\n")[0]
    assert stored_error == str(raised.value) == notified_error


def test_renamed_label_column_fails_the_run_after_alerting(directory, hook):
    labels = pd.read_parquet(directory / "labels" / "a.parquet")
    labels.rename(columns={"y": "outcome"}).to_parquet(directory / "labels" / "a.parquet")
    assert_run_fails_after_alerting(
        create_model_monitor(directory),
        directory,
        hook,
        r"performance step failed.*labels has no column 'y'",
    )
    labels.to_parquet(directory / "labels" / "a.parquet")
    create_model_monitor(directory).run()
    assert set(read_store_table(directory, "performance").n_labelled) == {1000}


def test_corrupt_label_file_fails_the_run_after_alerting(directory, hook):
    (directory / "labels" / "b.parquet").write_bytes(b"PAR1 cut short")
    assert_run_fails_after_alerting(
        create_model_monitor(directory), directory, hook, r"performance step failed.*Parquet"
    )


@pytest.mark.usefixtures("memory_store")
def test_spark_error_names_the_corrupt_label_file(spark, directory):
    settings = build_model_settings(directory) | {"notify": []}
    create_memory_monitor(directory, today=11, **settings).run()
    (directory / "labels" / "b.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(DriftError, match=r"performance step failed.*b\.parquet"):
        create_test_monitor(spark, directory, today=11, **settings).run()


def test_deleted_reference_fails_performance_and_joint_drift_after_alerting(directory, hook):
    (directory / "training.parquet").unlink()
    missing_file_pattern = r"step failed: \S*training\.parquet does not exist"
    assert_run_fails_after_alerting(
        create_model_monitor(directory, joint=True),
        directory,
        hook,
        f"performance {missing_file_pattern}.*joint drift {missing_file_pattern}",
    )
    assert set(read_store_table(directory, "performance").n_labelled) == {1000}


def test_failed_compaction_is_retried_by_the_next_run(directory, hook, monkeypatch):
    compaction_calls = []

    def fail_first_compaction(store):
        if not compaction_calls:
            store.due_for_compaction.add("results")
        compaction_calls.append(set(store.due_for_compaction))
        if len(compaction_calls) == 1:
            raise OSError("No space left on device")

    monkeypatch.setattr(MemoryStore, "compact_tables", fail_first_compaction)
    assert_run_fails_after_alerting(
        create_model_monitor(directory, model=None), directory, hook, "compaction step failed: No space"
    )
    create_model_monitor(directory, model=None).run()
    assert compaction_calls == [{"results"}] * 2


def test_changed_reference_adds_a_note_and_leaves_the_baseline_unchanged(directory):
    baselines_before = read_store_table(directory, "baselines")
    add_model_columns(generate_days(0, 10, shift=3), 0).to_parquet(directory / "other.parquet")
    other_reference = {"source": {"path": str(directory / "other.parquet")}}
    notes = create_model_monitor(directory, reference=other_reference, joint=True, notify=[]).run().notes
    assert any("`reference.source` has changed" in note for note in notes)
    pd.testing.assert_frame_equal(read_store_table(directory, "baselines"), baselines_before)
