"""An end-to-end scenario from baseline to report, checked against numpy. It runs on every session type."""

import runpy
from contextlib import redirect_stdout
from io import StringIO
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from drift_spark import Monitor
from drift_spark.store.schema import RUNS
from tests import stores
from tests.processes import REPOSITORY_ROOT
from tests.stores import REFERENCE_DAYS, get_day_start, read_store_table

FEATURES = ["x", "size", "colour", "score"]
LATE_DAY = REFERENCE_DAYS + 1
BROKEN_DAY = REFERENCE_DAYS + 2
END_DAY = REFERENCE_DAYS + 3
SHIFT = 2.0
MODEL = {"task": "binary", "score": "score", "label": "bought"}


def run_scenario(spark, directory):
    """Run the scenario with a nanosecond Parquet reference, CSV source rows and Delta labels."""
    reference = pd.concat(map(generate_labelled_rows, range(REFERENCE_DAYS)))
    reference.assign(ts=reference.ts.dt.as_unit("ns")).to_parquet(directory / "reference.parquet", index=False)
    append_labels(directory, reference)
    first_batch = pd.concat(map(generate_labelled_rows, range(REFERENCE_DAYS, BROKEN_DAY)))
    write_csv_batch(directory, "early", first_batch)
    config_path = directory / "monitor.yaml"
    config_path.write_text(yaml.safe_dump(build_scenario_settings(directory)))
    first_summary = Monitor(spark, config_path).run()
    assert first_summary.baseline_version == 1
    assert len(first_summary.windows_written) == 2
    assert first_summary.rows_without_time == 1
    first_results = read_store_table(directory, "results")
    check_results(directory, first_results, reference, first_batch)
    assert set(first_results.status) == {"ok"}

    second_batch = pd.concat([generate_labelled_rows(LATE_DAY, n=200, seed=1), generate_broken_rows()])
    write_csv_batch(directory, "more", second_batch)
    live_rows = pd.concat([first_batch, second_batch])
    assert "wrote 2 windows, 2024-01-12 to 2024-01-13" in run_job(config_path)
    check_results(directory, read_store_table(directory, "results"), reference, live_rows)
    check_history(directory, first_results)
    check_alerts(directory)
    check_performance(directory, live_rows)
    check_joint_drift(directory)
    check_delta_source(spark, directory, live_rows)
    monitor = Monitor(spark, config_path)
    check_status_and_report(monitor)
    check_compaction(directory, monitor)


def generate_labelled_rows(day_number, seed=0, **options):
    """Return one day's rows with a unique `id`, a calibrated `score`, the label `bought`, and 5% of `x` missing."""
    rows = stores.generate_day_rows(day_number, seed=seed, **options)
    random = np.random.default_rng([seed, day_number, 1])
    rows["id"] = (2 * day_number + seed) * stores.ROWS_PER_DAY + rows.index
    rows["score"] = special.expit(random.normal(0, 2, len(rows))).round(4)
    rows["bought"] = (random.random(len(rows)) < rows.score).astype(int)
    rows.loc[random.random(len(rows)) < 0.05, "x"] = np.nan
    return rows


def generate_broken_rows():
    """Return rows with a shift, a renamed category and a new segment. Each triggers a follow-up scan of the source."""
    rows = generate_labelled_rows(BROKEN_DAY, shift=SHIFT).replace({"colour": {"blue": "azure"}})
    rows.loc[:49, "shop"] = "east"
    return rows


def write_csv_batch(directory, name, rows):
    """Write `rows` as CSV with values that fail an ANSI cast: `NA` in a numeric column, and one invalid timestamp."""
    csv_rows = rows.assign(ts=rows.ts.dt.strftime("%d.%m.%Y %H:%M:%S")).drop(columns="bought")
    invalid_row = csv_rows[:1].assign(ts="yesterday", id=-1)
    (directory / "data").mkdir(exist_ok=True)
    pd.concat([csv_rows, invalid_row]).to_csv(directory / "data" / f"{name}.csv", index=False, na_rep="NA")
    append_labels(directory, rows)


def append_labels(directory, rows):
    write_deltalake(directory / "labels", rows[["id", "bought"]].reset_index(drop=True), mode="append")


def run_job(config_path):
    """Run jobs/run.py in this process, on the active Spark session, and return its standard output."""
    job_path = str(REPOSITORY_ROOT / "jobs" / "run.py")
    with patch("sys.argv", [job_path, str(config_path)]), redirect_stdout(StringIO()) as output:
        runpy.run_path(job_path, run_name="__main__")
    return output.getvalue()


def build_scenario_settings(directory, **overrides):
    settings = {
        "timestamp_format": "dd.MM.yyyy HH:mm:ss",
        "reference": {"source": {"path": str(directory / "reference.parquet")}},
        "features": FEATURES[:-1],
        "segments": ["shop"],
        "model": MODEL | {"labels": {"source": {"path": str(directory / "labels")}, "key": "id"}},
        "joint": True,
        "schedule": {"stale_after": 0},  # The rows are from 2024, and the runs use the real time.
    }
    return stores.build_settings(directory, **settings | overrides)


def select_result_rows(result, rows):
    window_rows = rows[rows.ts.dt.floor("D") == result.window_start]
    return select_segment_rows(result, window_rows)


def select_segment_rows(result, rows):
    if result.segment_key is None:
        return rows
    return rows[rows[result.segment_key] == result.segment_value]


def compute_bin_proportions(values, baseline_row):
    """Return the proportion of `values` in each bin of `baseline_row`, then of missing values, floored at 1e-4."""
    present_values = values.dropna()
    if baseline_row.kind == "numeric":
        counts, _ = np.histogram(present_values, [-np.inf, *baseline_row.edges, np.inf])
    else:
        category_counts = [(present_values == category).sum() for category in baseline_row.categories]
        other_count = (~present_values.isin(baseline_row.categories)).sum()
        counts = [*category_counts, other_count]
    cell_counts = np.array([*counts, values.isna().sum()])
    return np.maximum(cell_counts / len(values), 1e-4)


def check_results(directory, results, reference, live_rows):
    baselines = read_store_table(directory, "baselines").query("segment_key.isna()").set_index("feature")
    baselined_results = results[results.segment_value != "east"]
    window_count = live_rows.ts.dt.day.nunique()
    assert len(baselined_results) == window_count * len(["whole table", "north", "south"]) * len(FEATURES)
    for result in baselined_results.itertuples():
        baseline_row = baselines.loc[result.feature]
        values = select_result_rows(result, live_rows)[result.feature]
        reference_values = select_segment_rows(result, reference)[result.feature]
        actual = compute_bin_proportions(values, baseline_row)
        expected = compute_bin_proportions(reference_values, baseline_row)
        assert (result.n_rows, result.n_missing) == (len(values), values.isna().sum())
        assert result.psi == pytest.approx(np.sum((actual - expected) * np.log(actual / expected)))


def check_history(directory, first_results):
    results = read_store_table(directory, "results")
    history = read_store_table(directory, "results_history")
    assert set(results.query("revision == 2").window_start) == {get_day_start(LATE_DAY)}
    superseded = first_results[first_results.window_start == get_day_start(LATE_DAY)].reset_index(drop=True)
    pd.testing.assert_frame_equal(history.drop(columns="superseded_at"), superseded, check_like=True)


def check_alerts(directory):
    results = read_store_table(directory, "results")
    alerts = read_store_table(directory, "alerts")
    assert set(results.query("status == 'drift'").feature) == {"x", "colour"}
    new_segment_results = results.query("segment_value == 'east'")
    assert set(new_segment_results[["status", "n_rows"]].itertuples(index=False)) == {("no_baseline", 50)}
    assert set(alerts.window_start) == {get_day_start(BROKEN_DAY)}
    assert alerts.query("feature == 'colour'").message.str.contains("azure").any()


def check_performance(directory, live_rows):
    results = read_store_table(directory, "performance").query("metric == 'roc_auc' and segment_value != 'east'")
    assert len(results) == 9
    for result in results.itertuples():
        rows = select_result_rows(result, live_rows)
        assert result.n_labelled == len(rows)
        assert result.value == pytest.approx(roc_auc_score(rows.bought, rows.score), abs=1e-3)


def check_joint_drift(directory):
    results = read_store_table(directory, "joint_drift").query("method == 'classifier'")
    assert results.status.tolist() == ["ok", "ok", "drift"]
    auc_from_shift = stats.norm.cdf(SHIFT / np.sqrt(2))
    assert results.value.tolist() == pytest.approx([0.5, 0.5, auc_from_shift], abs=0.07)


def check_delta_source(spark, directory, live_rows):
    """Check that the same rows in a Delta table give the counts that were stored from CSV."""
    write_deltalake(directory / "delta", live_rows.reset_index(drop=True))
    delta_monitor = Monitor(spark, build_scenario_settings(directory, source={"path": str(directory / "delta")}))
    counts = delta_monitor.count(get_day_start(REFERENCE_DAYS).date(), get_day_start(END_DAY).date())
    table_results = read_store_table(directory, "results").query("segment_key.isna()")
    stored_cells = table_results.groupby("feature").cell_counts.agg(list)
    delta_counts = sorted(cells[:, 0].tolist() for cells in counts.cells)
    csv_counts = sorted(np.stack(cells).tolist() for cells in stored_cells)
    assert delta_counts == csv_counts


def check_status_and_report(monitor):
    status = monitor.status()
    page = monitor.report()
    assert (status.last_run_status, status.overdue) == ("succeeded", False)
    assert {mover.feature for mover in status.movers[:2]} == {"x", "colour"}
    assert status.incidents
    assert all(incident.incident_id in page for incident in status.incidents)


def check_compaction(directory, monitor):
    runs = read_store_table(directory, "runs")
    store = monitor.job("run").store
    assert len(DeltaTable(directory / "store" / "runs").file_uris()) == 2
    store.due_for_compaction.add(RUNS.name)
    store.compact_tables()
    assert len(DeltaTable(directory / "store" / "runs").file_uris()) == 1
    pd.testing.assert_frame_equal(read_store_table(directory, "runs"), runs)
