"""Joint drift in complete monitor runs."""

import numpy as np
import pandas as pd
import pytest

from tests.stores import create_memory_monitor, read_data_frame, read_table_versions, write_source_file

SETTINGS = {"timestamp": "at", "schedule": {"stale_after": 0}}


def generate_day(day_of_month, correlation=0.8, row_count=2500):
    """Generate one day of January 2024, in which `x1` and `x5` have the given `correlation`."""
    rng = np.random.default_rng(day_of_month)
    rows = pd.DataFrame(rng.standard_normal((row_count, 9))).add_prefix("x")
    rows["x5"] = correlation * rows.x1 + np.sqrt(1 - correlation**2) * rows.x5
    timestamp = pd.Timestamp(2024, 1, day_of_month, tz="UTC").as_unit("us")
    return rows.assign(at=timestamp, kind=rng.choice(list("abc"), row_count), y=rows.x0 + rng.normal(0, 0.5, row_count))


def read_table_by_day(directory, name):
    rows = read_data_frame(directory / "store" / name)
    return rows.assign(day=rows.window_start.dt.day).sort_values("day")


def write_days(directory, name, days):
    write_source_file(directory, name, pd.concat(days))


def test_inverted_correlation_without_marginal_drift_raises_an_alert_naming_both_features(tmp_path):
    write_days(
        tmp_path,
        "first",
        [*map(generate_day, range(1, 10)), generate_day(10, -0.8), generate_day(11, row_count=100), generate_day(13)],
    )
    settings = SETTINGS | {"reference": {"start": "2024-01-01", "end": "2024-01-09"}, "joint": True}
    create_memory_monitor(tmp_path, **settings).run()
    joint_drift = read_table_by_day(tmp_path, "joint_drift")
    for _, rows in joint_drift.groupby("method"):
        assert rows.status.tolist() == ["ok", "drift", "low_sample", "no_data", "ok"]
        assert rows.n_rows.tolist() == [2000, 2000, 100, 0, 2000]
    assert set(joint_drift.query("day == 10 and method == 'classifier'").features.item()) == {"x1", "x5"}
    (alert,) = read_table_by_day(tmp_path, "alerts").query("day == 10").itertuples()
    assert (alert.kind, alert.incident_type, alert.incident_state) == ("joint_drift", "drift", "open")
    assert "x1" in alert.message
    assert "x5" in alert.message

    write_days(tmp_path, "late", [generate_day(12)])
    create_memory_monitor(tmp_path, **settings).run()
    joint_drift = read_table_by_day(tmp_path, "joint_drift").query("method == 'mmd'")
    assert joint_drift.revision.tolist() == [1, 1, 1, 2, 1]
    assert joint_drift.status.tolist()[3] == "ok"

    version = read_table_versions(tmp_path)["joint_drift"]
    create_memory_monitor(tmp_path, **settings).run()
    assert read_table_versions(tmp_path)["joint_drift"] == version


def test_joint_drift_and_labels_can_be_enabled_later_against_a_training_set(tmp_path):
    write_days(tmp_path, "live", [generate_day(2), generate_day(3, -0.8)])
    generate_day(1, row_count=6000).drop(columns="at").to_parquet(tmp_path / "training.parquet")
    model = {"task": "regression", "prediction": "x0"}
    reference = {"source": {"path": str(tmp_path / "training.parquet")}}
    settings = SETTINGS | {"reference": reference, "features": ["x1", "x5", "kind"], "model": model}
    create_memory_monitor(tmp_path, **settings).run()
    create_memory_monitor(tmp_path, **settings | {"joint": True, "model": model | {"label": "y"}}).run()
    assert read_table_by_day(tmp_path, "joint_drift").status.tolist() == ["ok", "ok", "drift", "drift"]
    rmse = read_table_by_day(tmp_path, "performance").query("metric == 'rmse'")
    assert rmse.verdict.tolist() == ["healthy", "healthy"]
    assert rmse.reference_value.tolist() == pytest.approx([0.5, 0.5], abs=0.02)
    baselines = read_data_frame(tmp_path / "store" / "baselines").set_index("feature")
    assert set(baselines.baseline_version) == {1}
    assert len(baselines.sample_cells["x1"]) == 4000
