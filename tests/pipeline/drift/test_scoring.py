"""The effect of successive runs on a monitor's tables, which are read back without Spark."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from drift_spark import ConfigError, DriftError, Monitor
from drift_spark.store.schema import TABLES
from drift_spark.store.tables import scored_windows
from tests.pipeline.recording import record_calls
from tests.stores import (
    ROWS_PER_DAY,
    build_settings,
    create_memory_monitor,
    create_test_monitor,
    generate_day_rows,
    generate_days,
    get_day_start,
    read_store_table,
    read_table_content,
    read_table_versions,
    write_source_file,
)

CALIBRATION_PERIOD = {"start": get_day_start(20), "end": get_day_start(30)}


def read_x_results(directory, name="results"):
    """Read the unsegmented rows of feature `x` from table `name`, indexed by day."""
    rows = read_store_table(directory, name)
    rows = rows[(rows.feature == "x") & rows.segment_key.isna()]
    return rows.set_index((rows.window_start - get_day_start(0)).dt.days)


def list_alerts(directory):
    """Return (day index, feature or else kind, state) for each stored alert."""
    rows = read_store_table(directory, "alerts").fillna({"feature": ""})
    alert_tuples = []
    for row in rows.itertuples():
        day_index = (row.window_start - get_day_start(0)).days
        alert_tuples.append((day_index, row.feature or row.kind, row.state))
    return alert_tuples


def compute_bin_proportions(values, edges):
    """Return the proportion of `values` in each bin. Bins are closed on the left."""
    bin_indexes = np.searchsorted(edges, values, side="right")
    return np.bincount(bin_indexes) / len(values)


def test_psi_matches_numpy_on_the_stored_edges(scored):
    edges = read_store_table(scored, "baselines").set_index("feature").edges["x"]
    reference = generate_days(0, 10).x
    window = generate_day_rows(11).x
    assert edges == pytest.approx(np.quantile(reference, np.arange(1, 10) / 10), abs=0.005)
    expected = compute_bin_proportions(reference, edges)
    actual = compute_bin_proportions(window, edges)
    row = read_x_results(scored).loc[11]
    assert row.psi == pytest.approx(np.sum((actual - expected) * np.log(actual / expected)))
    assert sum(stored_bin["contribution"] for stored_bin in row.bins) == pytest.approx(row.psi)
    assert (row.n_rows, row.n_missing, row.band, row.status, row.revision) == (ROWS_PER_DAY, 0, "stable", "ok", 1)
    assert list_alerts(scored) == []


def test_every_table_opens_in_delta_rs_on_the_old_protocol_with_comments(initial_delta_directory):
    for table in TABLES:
        delta_table = DeltaTable(initial_delta_directory / "store" / table.name)
        assert (delta_table.protocol().min_reader_version, delta_table.protocol().min_writer_version) == (1, 2)
        assert all(field.metadata["comment"] for field in delta_table.schema().fields)
        assert [field.name for field in delta_table.schema().fields] == [column.name for column in table.columns]


def test_a_rerun_commits_only_to_runs_and_the_next_one_counts_nothing(scored):
    before = read_table_versions(scored)
    for path in (scored / "data").glob("day*"):  # Rewrite the same rows to different files.
        path.unlink()
    shuffled_rows = generate_days(10, 13).sample(frac=1, random_state=0)
    for colour, rows in shuffled_rows.groupby("colour"):
        write_source_file(scored, colour, rows)
    assert create_memory_monitor(scored, today=13).run().rows_counted == 3 * ROWS_PER_DAY
    assert create_memory_monitor(scored, today=13).run().rows_counted == 0
    assert read_table_versions(scored) == before | {"runs": before["runs"] + 2}


def test_a_late_window_is_restated_and_its_alert_withdrawn(scored):
    write_source_file(scored, "day14", generate_day_rows(14))
    write_source_file(scored, "still open", generate_day_rows(15, n=10))
    create_memory_monitor(scored, today=15).run()
    assert read_x_results(scored).status.to_dict() == {10: "ok", 11: "ok", 12: "ok", 13: "no_data", 14: "ok"}
    assert pd.isna(read_x_results(scored).psi[13])
    assert list_alerts(scored) == [(13, "gap", "active")]

    write_source_file(scored, "day13", generate_day_rows(13))
    create_memory_monitor(scored, today=15).run()
    assert read_x_results(scored).revision.to_dict() == {10: 1, 11: 1, 12: 1, 13: 2, 14: 1}
    assert read_x_results(scored, "results_history")[["revision", "status"]].to_numpy().tolist() == [[1, "no_data"]]
    assert list_alerts(scored) == [(13, "gap", "withdrawn")]


def test_purged_source_keeps_its_results_unless_allow_fewer_rows_is_set(scored):
    write_source_file(scored, "day12", generate_day_rows(12, shift=2))
    create_memory_monitor(scored, today=13).run()
    results_before = read_table_content(scored, "results")
    alerts_before = read_table_content(scored, "alerts")
    (scored / "data" / "day12.parquet").unlink()
    (scored / "data" / "reference.parquet").unlink()
    assert "now has 0 of its 1,000 rows" in create_memory_monitor(scored, today=13).run().notes[0]
    pd.testing.assert_frame_equal(read_table_content(scored, "results"), results_before)
    feature_alerts = read_table_content(scored, "alerts").query("feature == 'x'").reset_index(drop=True)
    pd.testing.assert_frame_equal(feature_alerts, alerts_before, check_dtype=False)
    # Days 10 and 11 remain, so retention does not explain the loss.
    assert sorted(list_alerts(scored)) == [(12, "not_restated", "active"), (12, "x", "active")]
    create_memory_monitor(scored, today=13).score(allow_fewer_rows=True)
    assert read_x_results(scored).status[12] == "no_data"


def test_a_doubled_day_is_restated_once_its_duplicates_are_removed(scored):
    write_source_file(scored, "day12 again", generate_day_rows(12))
    create_memory_monitor(scored, today=13).run()
    (scored / "data" / "day12 again.parquet").unlink()
    create_memory_monitor(scored, today=13).run()
    assert read_x_results(scored).loc[12, ["n_rows", "revision"]].tolist() == [ROWS_PER_DAY, 3]
    assert list_alerts(scored) == [(12, "volume", "withdrawn")]


def test_a_daily_run_reads_only_recent_findings_and_rewrites_no_past_alert(scored, monkeypatch):
    write_source_file(scored, "more", pd.concat([generate_day_rows(13, shift=2), generate_days(14, 85)]))
    create_memory_monitor(scored, today=85).run()
    past_alerts = read_store_table(scored, "alerts")
    parse_calls = record_calls(monkeypatch, scored_windows, "parse_detection_result")
    write_source_file(scored, "day85", generate_day_rows(85, shift=2))
    create_memory_monitor(scored, today=86).run()
    assert list_alerts(scored) == [(13, "x", "active"), (85, "x", "active")]
    pd.testing.assert_frame_equal(read_store_table(scored, "alerts")[:1], past_alerts)
    assert min(row["window_start"] for row, _ in parse_calls) > get_day_start(13).timestamp()


def test_break_is_tracked_across_runs_until_accepted(scored):
    def generate_day_with_placeholder(day_index):
        rows = generate_day_rows(day_index)
        return rows.assign(x=np.where(rows.index < 100, -999, rows.x))

    write_source_file(scored, "day13", generate_day_with_placeholder(13))
    write_source_file(scored, "day14", generate_day_with_placeholder(14))
    create_memory_monitor(scored, today=15).run()
    (incident,) = read_store_table(scored, "incidents").itertuples()
    assert (incident.type, incident.severity, incident.state) == ("break", "critical", "open")
    assert list(incident.features) == ["x"]
    assert incident.message.startswith("'x': 10% of values are -999")
    row = read_x_results(scored).loc[12]
    recent_values = generate_days(5, 12).x
    edges = read_store_table(scored, "baselines").set_index("feature").edges["x"]
    recent_counts = np.bincount(np.searchsorted(edges, recent_values))
    assert row.recent_shares[:-1] == pytest.approx(recent_counts / len(recent_values))
    assert row.psi_recent < 0.05 < read_x_results(scored).psi_recent[14]

    # Repair day 13. Day 14 is unchanged and becomes the first window of the same incident.
    write_source_file(scored, "day13", generate_day_rows(13))
    write_source_file(scored, "day15", generate_day_with_placeholder(15))
    later_monitor = create_memory_monitor(scored, today=16)
    later_monitor.run()
    incidents = read_store_table(scored, "incidents")[["incident_id", "since", "windows"]]
    assert incidents.to_numpy().tolist() == [[incident.incident_id, get_day_start(14), 2]]
    later_monitor.accept(incident.incident_id, "a new code for unknown")
    write_source_file(scored, "day16", generate_day_with_placeholder(16))
    create_memory_monitor(scored, today=17).run()
    breaks = read_store_table(scored, "incidents").query("type == 'break'")
    assert breaks[["state", "ended"]].to_numpy().tolist() == [["ended", get_day_start(16)]]


def test_training_serving_skew_is_noted_at_baseline_and_a_canary_version_is_evaluated(tmp_path):
    generate_days(0, 5).drop(columns="ts").assign(version="v1", p=0.5).to_parquet(tmp_path / "training.parquet")
    live = generate_days(20, 33).assign(p=0.5)
    live["version"] = np.where((live.ts >= get_day_start(31)) & (live.index % 10 == 0), "v2", "v1")
    write_source_file(tmp_path, "live", live.assign(x=live.x / 12, size=live["size"].where(live.version == "v1", 0)))
    monitor = create_memory_monitor(
        tmp_path,
        today=33,
        reference={"source": {"path": str(tmp_path / "training.parquet")}},
        calibration=CALIBRATION_PERIOD,
        model={"task": "binary", "score": "p", "version": "version"},
    )
    notes = monitor.baseline().notes
    assert any(note.startswith("Training-serving skew in 'x': values are about 0.083") for note in notes)
    monitor.run()
    critical_incidents = read_store_table(tmp_path, "incidents").query("severity == 'critical'").sort_values("since")
    assert critical_incidents[["feature", "segment_value", "state"]].to_numpy().tolist() == [
        ["x", None, "open"],
        ["size", "v2", "open"],
    ]
    canary_results = read_store_table(tmp_path, "results").query("segment_value == 'v2' and feature == 'size'")
    assert set(canary_results.status) == {"drift"}


def test_stale_source_raises_one_alert_and_outlier_timestamps_create_no_windows(scored):
    timestamps = pd.to_datetime(["1970-01-01", "2025-06-01", "2099-01-01", None], utc=True).as_unit("us")
    write_source_file(scored, "outliers", generate_day_rows(0, n=4).assign(ts=timestamps))
    create_memory_monitor(scored, today=700).run()
    assert list(read_x_results(scored).index) == [10, 11, 12]
    assert list_alerts(scored) == [(13, "stale", "active")]
    last_run = read_store_table(scored, "runs").iloc[-1]
    assert (last_run.stray_rows, last_run.rows_without_time) == (2, 1)


def test_new_baseline_requires_a_reason_ends_incidents_and_keeps_earlier_results(scored):
    write_source_file(scored, "day13", generate_day_rows(13, shift=2))
    create_memory_monitor(scored, today=14).run()
    new_reference_monitor = create_memory_monitor(
        scored, today=14, reference={"start": "2024-01-14", "end": "2024-01-15"}
    )
    with pytest.raises(ConfigError, match="--reason"):
        new_reference_monitor.baseline()
    new_reference_monitor.baseline("prices rose")
    assert read_store_table(scored, "alerts").incident_state.tolist() == ["ended"]
    assert read_store_table(scored, "runs").status.tolist()[-2:] == ["failed", "succeeded"]

    write_source_file(scored, "day14", generate_day_rows(14, shift=2))
    later_monitor = create_memory_monitor(scored, today=15, reference={"start": "2024-01-14", "end": "2024-01-15"})
    later_monitor.run()
    assert read_x_results(scored).baseline_version.to_dict() == {10: 1, 11: 1, 12: 1, 13: 1, 14: 2}
    assert read_x_results(scored).status[14] == "ok"
    later_monitor.score("2024-01-11", "2024-01-12", rescore=True)
    assert read_x_results(scored).loc[10, ["baseline_version", "revision", "status"]].tolist() == [2, 2, "drift"]
    assert set(read_store_table(scored, "baselines").reason.dropna()) == {"prices rose"}


def test_changed_threshold_is_applied_to_stored_counts(scored):
    write_source_file(scored, "day13", generate_day_rows(13, shift=0.6))
    create_memory_monitor(scored, today=14).run()
    psi = read_x_results(scored).psi
    for path in (scored / "data").glob("day*"):
        path.unlink()
    create_memory_monitor(scored, today=14, alerts={"psi_by_feature": {"x": 2}}).run()
    assert read_x_results(scored).threshold.tolist() == [2] * 4
    assert read_x_results(scored).psi.tolist() == psi.tolist()
    assert list_alerts(scored) == [(13, "x", "withdrawn")]


def test_changed_window_or_source_filter_is_rejected(scored):
    source = {"path": str(scored / "data"), "where": "x > 0"}
    with pytest.raises(ConfigError, match=r"(?s)window: was '1d'.*new `name`.*source.where.*--reason"):
        create_memory_monitor(scored, window="1h", source=source).run()


def test_new_features_and_segments_extend_the_baseline(tmp_path):
    write_source_file(tmp_path, "all", generate_days(0, 11))
    create_memory_monitor(tmp_path, today=11, features=["x"]).run()
    before = read_table_content(tmp_path, "baselines")
    new_shop_rows = pd.concat(
        [generate_day_rows(11).replace("south", "east"), generate_day_rows(11, n=5).assign(shop=None)]
    )
    write_source_file(tmp_path, "day11", new_shop_rows)
    create_memory_monitor(tmp_path, today=12, features=["x", "colour"], segments=["shop"]).run()

    after = read_table_content(tmp_path, "baselines")
    assert len(after) == 6
    assert set(after.baseline_version) == {1}
    original_baseline = after[(after.feature == "x") & after.segment_key.isna()]
    pd.testing.assert_frame_equal(original_baseline.reset_index(drop=True), before)
    results = read_store_table(tmp_path, "results").query("feature == 'x' and segment_key == 'shop'")
    results = results.fillna({"segment_value": "null"})
    latest = results[results.window_start == get_day_start(11)].set_index("segment_value")
    assert latest.status.to_dict() == {"null": "no_baseline", "east": "no_baseline", "north": "ok", "south": "no_data"}
    assert latest.n_rows[["east", "north"]].to_dict() == new_shop_rows.shop.value_counts().to_dict()
    assert (read_store_table(tmp_path, "alerts").segment_value == "east").sum() == 1


def test_schema_changes_in_later_files_leave_the_other_features_scored(scored):
    changed_rows = generate_day_rows(13).drop(columns="colour").astype({"x": str, "size": float}).assign(extra=1)
    write_source_file(scored, "day13", changed_rows)
    create_memory_monitor(scored, today=14).run()
    results = read_store_table(scored, "results")
    statuses = results[results.window_start == get_day_start(13)].set_index("feature").status.to_dict()
    assert statuses == {"colour": "missing_column", "x": "type_changed", "size": "ok", "shop": "ok"}
    assert set(read_store_table(scored, "alerts").kind) == {"missing_column", "type_changed", "column_added"}
    assert set(results.revision) == {1}
    with pytest.raises(ConfigError, match="the reference period has no column 'extra'"):
        create_memory_monitor(scored, today=14, features=["size", "extra"]).run()


def test_a_column_dropped_from_the_whole_source_keeps_its_stored_counts(scored):
    before = read_table_content(scored, "results")
    for day_index in (10, 11, 12):
        write_source_file(scored, f"day{day_index}", generate_day_rows(day_index).drop(columns="x"))
    assert create_memory_monitor(scored, today=13).run().rows_counted == 3 * ROWS_PER_DAY
    pd.testing.assert_frame_equal(read_table_content(scored, "results"), before)


def generate_training_set():
    return generate_days(0, 3).drop(columns="ts").assign(target=1)


def generate_live_rows():
    """Generate ten normal days for CALIBRATION_PERIOD, and then a shifted day."""
    return pd.concat([generate_days(20, 30), generate_day_rows(30, shift=2)])


def test_a_training_set_without_time_is_calibrated_on_the_source(tmp_path):
    generate_training_set().to_parquet(tmp_path / "training.parquet")
    write_source_file(tmp_path, "live", generate_live_rows())
    reference = {"source": {"path": str(tmp_path / "training.parquet")}}
    settings = {"reference": reference, "segments": ["colour"], "binning": {"segment_values": 2}}
    notes = create_memory_monitor(tmp_path, **settings).baseline().notes
    assert any("uncalibrated" in note for note in notes)
    calibrated_monitor = create_memory_monitor(tmp_path, calibration=CALIBRATION_PERIOD, **settings)
    calibrated_monitor.baseline("with a good period")
    calibrated_monitor.run()
    assert read_x_results(tmp_path).status.tolist() == ["ok"] * 10 + ["drift"]
    assert read_x_results(tmp_path).calibrated.all()
    assert set(read_store_table(tmp_path, "results").segment_value.dropna()) == {"red", "green", "(other)"}


@pytest.mark.usefixtures("memory_store")
def test_a_run_on_dataframes_leaves_the_session_settings_unchanged(spark, tmp_path):
    training = spark.createDataFrame(generate_training_set())
    live = spark.createDataFrame(generate_live_rows())
    config = build_settings(tmp_path, reference={}, calibration=CALIBRATION_PERIOD)
    del config["source"]
    settings_before = set(spark.sql("SET").collect())
    Monitor(spark, config, source=live, reference=training).run()
    assert read_x_results(tmp_path).status.tolist() == ["ok"] * 10 + ["drift"]
    assert set(spark.sql("SET").collect()) == settings_before


@pytest.mark.parametrize("source_format", ["delta", "parquet"])
@pytest.mark.slow
@pytest.mark.usefixtures("memory_store")
def test_one_new_day_of_a_year_reads_only_its_files_and_the_lookback(spark, tmp_path, source_format):
    def append_days(first_day, end_day):
        rows = generate_days(first_day, end_day, n=20)
        if source_format == "delta":
            # The partition column is not a date, so files can be skipped only by their timestamp statistics.
            rows = rows.assign(n=first_day + rows.index // 20)
            write_deltalake(tmp_path / "data", rows, partition_by=["n"], mode="append")
        else:
            rows.assign(dt=rows.ts.dt.strftime("%Y-%m-%d")).to_parquet(tmp_path / "data", partition_cols=["dt"])

    append_days(0, 365)
    create_test_monitor(spark, tmp_path, today=365, features=["x"]).run()
    for path in (tmp_path / "data").glob("*=*/*.parquet"):
        if pd.read_parquet(path).ts.max() < get_day_start(361):
            # Corrupt the file but preserve its size and mtime, so that the run fails only if it opens the file.
            file_stat = path.stat()
            path.write_bytes(bytes(file_stat.st_size))
            os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    append_days(365, 366)
    assert create_test_monitor(spark, tmp_path, today=366, features=["x"]).run().rows_counted == 20
    assert len(read_x_results(tmp_path)) == 356


def test_an_older_version_of_a_delta_source_never_replaces_a_newer_result(spark, scored):
    shutil.rmtree(scored / "data")
    write_deltalake(scored / "data", generate_days(0, 13))
    write_deltalake(scored / "data", generate_day_rows(12, n=50, seed=1), mode="append")
    create_test_monitor(spark, scored, today=13).run()
    old_source = {"path": str(scored / "data"), "options": {"versionAsOf": 0}}
    notes = create_test_monitor(spark, scored, today=13, source=old_source).run().notes
    assert any("from version 1" in note for note in notes)
    assert read_x_results(scored).loc[12, ["n_rows", "source_version"]].tolist() == [ROWS_PER_DAY + 50, 1]


def test_a_failed_run_is_recorded_without_secrets(scored):
    source = {"path": str(scored / "hunter2"), "options": {"fs.secret.key": "hunter2"}}
    with pytest.raises(DriftError, match=r"\*\*\* does not exist"):
        create_memory_monitor(scored, today=14, source=source, moved_from=str(scored / "data")).run()
    runs = read_store_table(scored, "runs")
    assert runs.status.tolist() == ["succeeded", "failed"]
    assert "hunter2" not in runs.to_json(date_format="iso")
