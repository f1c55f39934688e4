"""On-call operations: a break's slice, its example rows and its acceptance, and the batch gate."""

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from drift_spark.cli import app
from tests.stores import (
    build_settings,
    copy_with_memory_store,
    create_memory_monitor,
    create_test_monitor,
    generate_day_rows,
    generate_days,
    read_store_table,
    read_table_versions,
    write_source_file,
)

TIME_ZONE = "America/New_York"
BREAK_SETTINGS = {"timezone": TIME_ZONE, "schedule": {"delay": "1m"}}


def add_partner_column(rows):
    return rows.assign(partner=np.random.default_rng(len(rows)).choice(["A", "B", "C", "it's D"], len(rows)))


@pytest.fixture(scope="module")
def broken_rows():
    """14 days. On January 13, `x` is null for one partner, and `size` is -999 for another during three hours."""
    rows = add_partner_column(generate_days(0, 14))
    local_times = rows.ts.dt.tz_convert(TIME_ZONE)
    on_break_day = local_times.dt.day == 13
    has_null = on_break_day & (rows.partner == "C")
    has_placeholder = on_break_day & local_times.dt.hour.between(2, 4) & (rows.partner == "it's D")
    return rows.assign(x=rows.x.mask(has_null), size=rows["size"].mask(has_placeholder, -999))


@pytest.fixture(scope="module")
def broken_directory(broken_rows, tmp_path_factory):
    """A directory in which `broken_rows` are scored. Tests must not change it."""
    directory = tmp_path_factory.mktemp("broken")
    write_source_file(directory, "all", broken_rows)
    create_memory_monitor(directory, today=13, **BREAK_SETTINGS).run()
    return directory


def read_breaks(directory):
    return read_store_table(directory, "incidents").query("type == 'break'").set_index("feature")


def test_two_unrelated_breaks_name_their_slices_and_are_accepted_separately(broken_directory, tmp_path):
    directory = copy_with_memory_store(broken_directory, tmp_path / "copy")
    incidents = read_breaks(directory)
    assert incidents.slice["x"] == "partner = 'C'"
    assert "100% of those rows are affected, and 0% of the rest" in incidents.message["x"]

    monitor = create_memory_monitor(directory, today=13, **BREAK_SETTINGS)
    monitor.accept(incidents.incident_id["x"], "partner C stopped sending it")
    assert read_breaks(directory).state.to_dict() == {"x": "ended", "size": "open"}


@pytest.mark.usefixtures("memory_store")
def test_the_slice_sql_and_the_example_rows_select_the_broken_rows(spark, broken_directory, broken_rows):
    incidents = read_breaks(broken_directory)
    in_window = f"to_date(from_utc_timestamp(to_utc_timestamp(ts, current_timezone()), '{TIME_ZONE}')) = '2024-01-13'"
    source = spark.read.parquet(str(broken_directory / "data"))
    slice_rows = source.where(f"{incidents.slice['size']} AND {in_window}").collect()
    assert [row.size for row in slice_rows] == [-999] * (broken_rows["size"] == -999).sum()

    versions_before = read_table_versions(broken_directory)
    monitor = create_test_monitor(spark, broken_directory, today=13, **BREAK_SETTINGS)
    examples = pd.DataFrame(monitor.rows(incidents.incident_id["x"], limit=1000))
    assert (len(examples), set(examples.partner), set(examples.x)) == (broken_rows.x.isna().sum(), {"C"}, {None})
    assert {row["size"] for row in monitor.rows(incidents.incident_id["size"])} == {"-999"}
    assert read_table_versions(broken_directory) == versions_before


def test_gate_passes_a_valid_batch_and_fails_a_broken_or_undersized_one(scored):
    def evaluate_batch(name, rows):
        rows.to_parquet(scored / f"{name}.parquet", index=False)
        return create_memory_monitor(scored, today=13).gate(scored / f"{name}.parquet")

    versions_before = read_table_versions(scored)
    batch = generate_day_rows(15)
    assert evaluate_batch("valid", generate_days(13, 16).drop(columns="ts"))
    null_result = evaluate_batch("null", batch[:200].assign(x=np.nan))
    assert not null_result
    assert "'x'" in null_result.reasons[0]
    assert "Nothing could be evaluated" in evaluate_batch("undersized", batch[:5]).reasons[-1]
    assert read_table_versions(scored) == versions_before


def test_gate_reads_a_dataframe_and_the_command_reads_csv_and_parquet(spark, scored):
    versions_before = read_table_versions(scored)
    batch = generate_day_rows(15)
    assert create_test_monitor(spark, scored, today=13).gate(spark.createDataFrame(batch.drop(columns="ts")))

    (scored / "m.yaml").write_text(yaml.safe_dump(build_settings(scored)))
    batch.to_csv(scored / "valid.csv", index=False)
    batch.assign(size=batch["size"] * 100).drop(columns="shop").to_parquet(scored / "broken.parquet")
    valid_result = CliRunner().invoke(app, ["gate", str(scored / "m.yaml"), str(scored / "valid.csv")])
    broken_result = CliRunner().invoke(app, ["gate", str(scored / "m.yaml"), str(scored / "broken.parquet")])
    assert (valid_result.exit_code, broken_result.exit_code) == (0, 3), valid_result.output + broken_result.output
    assert "'size'" in broken_result.output
    assert "'shop'" in broken_result.output
    assert read_table_versions(scored) == versions_before
