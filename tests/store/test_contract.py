"""The behaviour that the pipeline needs from a `Store`, on Delta and in memory."""

import pyarrow as pa
import pytest

from drift_spark.config.model import StoreConfig
from drift_spark.store.commits import CommitConflictError, CommitId, read_last_commit
from drift_spark.store.delta_store import DeltaStore
from drift_spark.store.filters import any_of, at_least, equals, in_windows, is_in, is_null, not_null
from drift_spark.store.schema import PERFORMANCE, PERFORMANCE_HISTORY
from tests.memory.store import MemoryStore, MemoryTables

FIRST_WINDOW = 1_704_067_200
SECOND_WINDOW = FIRST_WINDOW + 86_400


@pytest.fixture(scope="module", params=["memory", pytest.param("delta", marks=pytest.mark.spark)])
def open_store(request, tmp_path_factory):
    """Return a function that opens one shared store for a monitor name and a run id."""
    config = StoreConfig(path=str(tmp_path_factory.mktemp("store")))
    if request.param == "memory":
        tables = MemoryTables()
        return lambda monitor, run_id: MemoryStore(tables, config, monitor, run_id)
    spark = request.getfixturevalue("spark")
    return lambda monitor, run_id: DeltaStore(spark, config, monitor, run_id)


def build_rows(*window_starts, revision=1, metric="f1"):
    return pa.Table.from_pylist(
        [{"window_start": start, "revision": revision, "metric": metric} for start in window_starts]
    )


def read_revisions(store, table=PERFORMANCE):
    rows = store.reader.read_table(table, ["window_start", "revision"]).to_pylist()
    return sorted((row["window_start"], row["revision"]) for row in rows)


def test_a_monitor_without_rows_reads_an_empty_table(open_store):
    store = open_store("empty", "run")
    assert store.reader.read_table(PERFORMANCE).column_names == list(PERFORMANCE.column_types)
    assert store.reader.count_by(PERFORMANCE, ["metric"]).to_pylist() == []
    assert read_last_commit(store.reader, PERFORMANCE) == CommitId()
    assert not store.is_format_outdated()


def test_only_one_commit_follows_another_and_an_append_never_conflicts(open_store):
    winner = open_store("conflict", "winner")
    loser = open_store("conflict", "loser")
    assert winner.commit(PERFORMANCE, build_rows(FIRST_WINDOW), CommitId()) == CommitId(1, "winner")
    with pytest.raises(CommitConflictError):
        loser.commit(PERFORMANCE, build_rows(SECOND_WINDOW), CommitId())
    assert read_revisions(loser) == [(FIRST_WINDOW, 1)]
    loser.append(PERFORMANCE, build_rows(SECOND_WINDOW), CommitId())
    assert read_revisions(winner) == [(FIRST_WINDOW, 1), (SECOND_WINDOW, 1)]


def test_a_restatement_archives_a_revision_once_and_leaves_other_windows_and_monitors_unchanged(open_store):
    store = open_store("restated", "run")
    other = open_store("other", "run")
    other.commit(PERFORMANCE, build_rows(FIRST_WINDOW), CommitId())
    first_commit = store.commit(PERFORMANCE, build_rows(FIRST_WINDOW, SECOND_WINDOW), CommitId())
    for now in (1000.5, 2000.5):
        store.archive_revisions(PERFORMANCE, PERFORMANCE_HISTORY, {FIRST_WINDOW: 1}, now)
    store.commit(PERFORMANCE, build_rows(FIRST_WINDOW, revision=2), first_commit, [in_windows([FIRST_WINDOW])])
    assert read_revisions(store) == [(FIRST_WINDOW, 2), (SECOND_WINDOW, 1)]
    assert read_revisions(other) == [(FIRST_WINDOW, 1)]
    archived = store.reader.read_table(PERFORMANCE_HISTORY, ["window_start", "commit_number", "superseded_at"])
    assert archived.to_pylist() == [{"window_start": FIRST_WINDOW, "commit_number": 1, "superseded_at": 1000.5}]
    assert read_revisions(other, PERFORMANCE_HISTORY) == []


def test_filters_treat_null_as_sql_does(open_store):
    store = open_store("filters", "run")
    rows = pa.table({"window_start": [FIRST_WINDOW, SECOND_WINDOW, None], "metric": ["f1", None, "f1"]})
    store.commit(PERFORMANCE, rows, CommitId())
    cases = [
        ([equals("metric", "f1")], 2),
        ([is_in("metric", [])], 0),
        ([is_null("metric")], 1),
        ([is_null("value")], 3),
        ([at_least("window_start", SECOND_WINDOW)], 1),
        ([not_null("metric"), at_least("window_start", FIRST_WINDOW)], 1),
        ([any_of(is_null("window_start"), at_least("window_start", SECOND_WINDOW))], 2),
    ]
    for row_filter, expected_count in cases:
        assert len(store.reader.read_table(PERFORMANCE, ["metric"], row_filter)) == expected_count, row_filter
    groups = store.reader.count_by(PERFORMANCE, ["metric"]).sort_by("count")
    assert groups.to_pylist() == [{"metric": None, "count": 1}, {"metric": "f1", "count": 2}]


def test_an_update_sets_columns_in_matching_rows_and_keeps_their_commit(open_store):
    store = open_store("updated", "run")
    other = open_store("not updated", "run")
    for writer in (store, other):
        writer.commit(PERFORMANCE, build_rows(FIRST_WINDOW, SECOND_WINDOW), CommitId())
    values = {"note": "it's", "metric": None, "window_end": SECOND_WINDOW}
    store.update_columns(PERFORMANCE, values, [in_windows([FIRST_WINDOW])])
    rows = store.reader.read_table(PERFORMANCE).sort_by("window_start").select(list(values))
    assert rows.to_pylist() == [values, {"note": None, "metric": "f1", "window_end": None}]
    assert other.reader.read_table(PERFORMANCE)["metric"].to_pylist() == ["f1", "f1"]
    for known_commit in (CommitId(1, "run"), CommitId(9, "deleted")):
        assert read_last_commit(store.reader, PERFORMANCE, known_commit) == CommitId(1, "run")
