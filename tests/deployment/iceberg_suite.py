"""Iceberg tests. test_other_sparks.py runs them on a Spark with the Iceberg runtime and a catalog named `ice`."""

import pyarrow as pa
import pytest

from drift_spark import ConfigError
from drift_spark.config.model import SourceConfig
from drift_spark.spark.sources.source import open_source
from drift_spark.store.spark_arrow import arrow_to_dataframe
from tests import stores

pytestmark = pytest.mark.usefixtures("memory_store", "code_generation")


def create_table_writer(spark, rows, table_name):
    return arrow_to_dataframe(spark, pa.Table.from_pandas(rows)).writeTo(table_name)


def test_a_run_reads_one_snapshot_and_the_next_restates(spark, tmp_path):
    create_table_writer(spark, stores.generate_days(0, 12), "ice.shop.sales").using("iceberg").create()
    monitor = stores.create_test_monitor(spark, tmp_path, 12, source={"table": "ice.shop.sales"})
    summary = monitor.run()
    assert summary.source_version == spark.sql("SELECT snapshot_id FROM ice.shop.sales.snapshots").first()[0]

    pinned_source = open_source(spark, SourceConfig(table="ice.shop.sales"))
    create_table_writer(spark, stores.generate_day_rows(11, n=200, seed=1), "ice.shop.sales").append()
    assert pinned_source.select_rows(lambda _: []).count() == 12 * stores.ROWS_PER_DAY
    assert monitor.run().windows_written == {stores.get_day_start(11).timestamp()}
    assert set(stores.read_store_table(tmp_path, "results").n_rows) == {stores.ROWS_PER_DAY, stores.ROWS_PER_DAY + 200}

    warehouse = spark.conf.get("spark.sql.catalog.ice.warehouse")
    with pytest.raises(ConfigError, match="names files of the Iceberg table"):
        open_source(spark, SourceConfig(path=f"{warehouse}/shop/sales/data"))


def test_a_column_dropped_without_a_later_write_is_missing(spark, tmp_path):
    create_table_writer(spark, stores.generate_days(0, 12), "ice.shop.orders").using("iceberg").create()
    source = {"table": "ice.shop.orders"}
    stores.create_test_monitor(spark, tmp_path, 11, source=source).run()
    spark.sql("ALTER TABLE ice.shop.orders DROP COLUMN x").collect()
    stores.create_test_monitor(spark, tmp_path, 12, source=source).run()
    results = stores.read_store_table(tmp_path, "results")
    latest_results = results[results.window_start == stores.get_day_start(11)]
    assert list(latest_results[latest_results.status == "missing_column"].feature) == ["x"]
