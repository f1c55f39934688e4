"""Logs that nest their features, from `init` to the incidents."""

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from drift_spark import Monitor
from drift_spark.cli import app
from drift_spark.core.errors import ConfigError
from tests import logs
from tests.stores import (
    create_test_monitor,
    generate_day_rows,
    generate_days,
    get_day_start,
    read_store_table,
    write_source_file,
)

pytestmark = pytest.mark.usefixtures("memory_store", "code_generation")


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def init_and_run(spark, directory, layout, *options):
    """Write a log, run `init` and the monitor, and return (config, results, incidents) with flat feature names."""
    logs.write_log(spark, directory / "log", layout)
    invoke_cli("init", directory / "log", "--out", directory / "log.yaml", "--store", "store", *options)
    Monitor(spark, directory / "log.yaml", clock=lambda: get_day_start(logs.DAY_COUNT).timestamp() + 60).run()
    flat_names = {}
    for index, name in enumerate(logs.FEATURE_NAMES):
        flat_names[f"features.{name}"] = name
        flat_names[f"features[{index}]"] = name
    results = read_store_table(directory, "results").replace({"feature": flat_names})
    alerts = read_store_table(directory, "alerts").replace({"feature": flat_names})
    results = results.sort_values(["window_start", "feature"])[["window_start", "feature", "status", "cell_counts"]]
    incidents = []
    for _, group in alerts.groupby("incident_id"):
        incident = zip(group.window_start, group.feature.fillna(""), group.kind, group.severity, strict=True)
        incidents.append(sorted(incident))
    incidents.sort()
    return yaml.safe_load((directory / "log.yaml").read_text()), results.astype(str).to_numpy().tolist(), incidents


def assert_faults_are_detected(incidents):
    alert_kinds = {}
    for incident in incidents:
        for window_start, feature, kind, _ in incident:
            alert_kinds[window_start, feature] = kind
    assert (get_day_start(logs.SHIFTED_DAY), "income") in alert_kinds
    assert (get_day_start(logs.NULLED_DAY), "age") in alert_kinds
    assert alert_kinds[get_day_start(logs.COLUMN_DROPPED_DAY), "ratio"] == "missing_column"
    assert alert_kinds[get_day_start(logs.COLUMN_ADDED_DAY), ""] == "column_added"


@pytest.mark.slow
def test_six_log_layouts_give_the_same_counts_and_incidents(spark, tmp_path):
    _, flat_results, flat_incidents = init_and_run(spark, tmp_path / "flat", "flat")
    assert len(flat_results) == 4 * 8
    assert_faults_are_detected(flat_incidents)
    for layout in reversed(logs.LOG_LAYOUTS[1:]):
        config, results, incidents = init_and_run(spark, tmp_path / layout, layout)
        assert len(config["features"]) == 4, layout
        assert results == flat_results, layout
        assert incidents == flat_incidents, layout


@pytest.mark.slow
def test_init_matches_flat_training_columns_to_map_keys(spark, tmp_path):
    training = pd.concat(map(logs.generate_day_values, range(8))).rename(columns={"age": "AGE_"}).assign(target=1.5)
    training.to_parquet(tmp_path / "training.parquet", index=False)
    config, _, incidents = init_and_run(spark, tmp_path, "map", "--reference", tmp_path / "training.parquet")
    assert config["features"] == ["income", "AGE_", "visits", "ratio"]
    assert config["source"]["columns"]["AGE_"] == "features['age']"
    renamed_incidents = []
    for incident in incidents:
        renamed_incidents.append([(start, feature.replace("AGE_", "age"), *rest) for start, feature, *rest in incident])
    assert_faults_are_detected(renamed_incidents)
    assert "target  # excluded: only in the training set" in (tmp_path / "log.yaml").read_text()


def test_derived_columns_are_frozen_and_a_dropped_input_is_a_missing_column(spark, tmp_path):
    def convert_to_request_log(rows):
        request = '{"at": "' + rows.ts.dt.strftime("%Y-%m-%dT%H:%M:%SZ") + '", "shop": {"name": "' + rows.shop + '"}}'
        counter = rows.ts.astype("int64") // 10**6 - 17 * 10**8
        return rows.assign(request=request, n=counter).drop(columns=["ts", "shop"])

    reference_rows = generate_days(0, 10, n=60)
    early_rows = pd.concat([reference_rows, generate_day_rows(10, n=60)], ignore_index=True)
    write_source_file(tmp_path, "early", convert_to_request_log(early_rows))
    write_source_file(tmp_path, "day11", convert_to_request_log(generate_day_rows(11, n=300)).drop(columns="x"))
    columns = {"ts": "request.at", "store": "upper(request.shop.name)", "cents": "x * 100", "half": "cents / 2"}
    source = {"path": str(tmp_path / "data"), "columns": columns, "where": "store IN ('NORTH', 'SOUTH')"}
    monitor = create_test_monitor(spark, tmp_path, today=11, source=source, segments=["store"])
    assert "Not monitored (a counter, which rises with time): n" in monitor.check().notes
    assert "Not monitored (a counter, which rises with time): n" in monitor.run().notes
    baselines = read_store_table(tmp_path, "baselines").query("feature == 'half'")
    assert baselines.cell_marks.iloc[0][-1] == pytest.approx(reference_rows.x.max() * 50)
    assert baselines.n_rows.tolist()[1:] == reference_rows.shop.value_counts().sort_index().tolist()

    changed_source = source | {"columns": columns | {"store": "'WEST'"}}
    notes = create_test_monitor(spark, tmp_path, today=12, source=changed_source, segments=["store"]).run().notes
    assert any(note.startswith("`source.columns.store` has changed since baseline 1") for note in notes)
    results = read_store_table(tmp_path, "results")
    last_results = results.query("segment_key.isna() and window_start == @get_day_start(11)").set_index("feature")
    assert set(last_results.index[last_results.status == "missing_column"]) == {"x", "cents", "half"}
    assert (last_results.status["size"], last_results.n_rows["size"]) == ("ok", 300)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "error_pattern"),
    [
        ({"features": ["features.incme"]}, "no row of the reference has; did you mean 'features.income'"),
        ({"columns": {"a": "featurs['age']"}}, "'a' cannot be computed on .*featurs"),
        ({"columns": {"a": "1 +"}}, "'a' is not valid"),
        ({"columns": {"a": "sum(features['age'])"}}, "'a' is not valid"),
        ({"columns": {"a": "explode(map_keys(features))"}}, "one value for each row"),
        ({"text": ["features"]}, "holds map<string,double>, and not text"),
        ({"embeddings": ["features"]}, "and not arrays of numbers"),
    ],
)
def test_check_reports_the_invalid_setting(spark, tmp_path, changes, error_pattern):
    logs.write_log(spark, tmp_path / "data", "map")
    source = {"path": str(tmp_path / "data"), "columns": changes.pop("columns", {})}
    with pytest.raises(ConfigError, match=error_pattern):
        create_test_monitor(spark, tmp_path, source=source, **changes).check()


@pytest.mark.slow
def test_map_or_struct_column_extends_an_existing_baseline(spark, tmp_path):
    for layout in ("map", "struct"):
        directory = tmp_path / layout
        logs.write_log(spark, directory / "data", layout)
        settings = {"reference": {"start": "2024-01-01", "end": "2024-01-09"}}
        create_test_monitor(spark, directory, today=9, features=["features.age"], **settings).run()
        container_monitor = create_test_monitor(spark, directory, today=10, features=["features"], **settings)
        assert "Added 'features' to baseline 1" in container_monitor.run().notes
        assert not container_monitor.run().windows_written
        last_results = read_store_table(directory, "results").query("window_start == @get_day_start(9)")
        expected_statuses = {f"features.{name}": "ok" for name in logs.FEATURE_NAMES}
        expected_statuses["features.income"] = "drift"
        assert last_results.set_index("feature").status.to_dict() == expected_statuses
