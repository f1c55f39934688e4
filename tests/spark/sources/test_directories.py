"""Subdirectories and Hive-style partitions give the same rows on both scans."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from drift_spark import ConfigError
from drift_spark.config.model import SourceConfig
from drift_spark.core.bins import BinSpec, build_categorical_bin_spec
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.errors import DriftError
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_number_sql
from drift_spark.spark.sources.source import open_files, resolve_source
from tests.spark.counting.scan_comparison import count_and_compare_scans, open_arrow_source

WRITERS = {
    ".parquet": pq.write_table,
    ".orc": pyarrow.orc.write_table,
    ".csv": pyarrow.csv.write_csv,
    ".json": lambda table, path: table.to_pandas().to_json(path, orient="records", lines=True),
}


def write_row(path, **values):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist([{"city": "Oslo", **values}])
    WRITERS[path.suffix](table, path)


def read_rows(source):
    def build_columns(schema_group):
        return [build_number_sql(schema_group, "x"), build_category_sql(schema_group, "city")]

    return sorted((x, city) for _timestamp, x, city in source.select_rows(build_columns).collect())


def count_by_city(spark, path, cities, **settings):
    """Return the total row count, then that of each city. Fails unless both scans agree."""
    segments = [WHOLE_TABLE, *(Segment("city", city) for city in cities)]
    bin_specs = [BinSpec("x", "numeric", cuts=(1.5,)), build_categorical_bin_spec("city", cities)]
    source = open_arrow_source(spark, path, **settings)
    counts, notes = count_and_compare_scans(source, CountRequest([ALL_TIME], bin_specs, segments))
    assert not notes
    return counts.row_counts[0].tolist()


@pytest.mark.parametrize("suffix", WRITERS)
def test_files_in_subdirectories_are_read(open_path, tmp_path, suffix):
    for x, name in enumerate(["a", "late/b", "late/2024/c", "_temporary/d", ".hidden/e"]):
        write_row(tmp_path / f"{name}{suffix}", x=x)
    assert read_rows(open_path(tmp_path)) == [(0, "Oslo"), (1, "Oslo"), (2, "Oslo")]


def test_both_scans_count_subdirectories_unless_recursion_is_disabled(spark, tmp_path):
    write_row(tmp_path / "a.parquet", x=1)
    write_row(tmp_path / "late" / "b.parquet", x=2)
    assert count_by_city(spark, tmp_path, ["Oslo"]) == [2, 2]
    assert count_by_city(spark, tmp_path, ["Oslo"], options={"recursiveFileLookup": "false"}) == [1, 1]


@pytest.mark.every_spark
def test_files_beside_partition_directories_are_counted_or_rejected_with_the_cause(spark, tmp_path):
    pq.write_to_dataset(pa.table({"x": [1], "city": ["Bergen"]}), tmp_path, partition_cols=["city"])
    pq.write_table(pa.table({"x": [2]}), tmp_path / "without_city.parquet")
    write_row(tmp_path / "with_city.parquet", x=3)
    assert count_by_city(spark, tmp_path, ["Bergen", "Oslo"]) == [3, 1, 1]

    write_row(tmp_path / "late" / "a.parquet", x=4)
    pq.write_to_dataset(pa.table({"x": [5], "city": ["Bergen"]}), tmp_path / "late" / "more", partition_cols=["city"])
    if spark.version.startswith("3."):
        with pytest.raises(DriftError, match="Conflicting directory structures"):
            count_by_city(spark, tmp_path, ["Bergen", "Oslo"])
    else:
        assert count_by_city(spark, tmp_path, ["Bergen", "Oslo"]) == [5, 2, 2]


def test_a_delta_table_in_a_subdirectory_is_rejected_with_the_cause(open_path, tmp_path):
    write_row(tmp_path / "a.parquet", x=1)
    write_row(tmp_path / "z.parquet", x=2)
    write_deltalake(tmp_path / "nested", pa.table({"x": [3]}))
    with pytest.raises(ConfigError, match=r"the Delta table \S+/nested,"):
        open_path(tmp_path)


@pytest.mark.every_spark
def test_percent_encoded_partition_values_are_decoded_as_utf8(spark, tmp_path):
    cities = ["München", "東京", "a+b 100%", "Köln", "Genève"]
    pq.write_to_dataset(pa.table({"x": [0, 1, 2], "city": cities[:3]}), tmp_path, partition_cols=["city"])
    assert (tmp_path / "city=M%C3%BCnchen").is_dir()
    for x, directory in [(3, "city=K%F6ln"), (4, "city=Gen%C3%A8ve")]:
        (tmp_path / directory).mkdir()
        pq.write_table(pa.table({"x": [x]}), tmp_path / directory / "a.parquet")
    assert count_by_city(spark, tmp_path, cities) == [5, 1, 1, 1, 1, 1]
    assert count_by_city(spark, tmp_path, cities, where="city = 'München'") == [1, 1, 0, 0, 0, 0]

    listing = resolve_source(spark, SourceConfig(path=str(tmp_path)))
    subset = [file for file in listing.files if "nchen" in file.path]
    assert read_rows(open_files(listing, subset, None)) == [(0, "München")]


@pytest.mark.every_spark
def test_both_scans_count_a_delta_table_with_randomized_file_prefixes(spark, tmp_path):
    path = tmp_path / "a table"
    spark.sql(
        f"CREATE TABLE delta.`{path}` USING delta PARTITIONED BY (city) "
        "TBLPROPERTIES ('delta.randomizeFilePrefixes' = 'true') "
        "AS SELECT * FROM VALUES (1, 'München'), (2, 'München'), (3, 'a/b%'), (4, NULL) AS t(x, city)"
    ).collect()
    assert not list(path.glob("city=*"))
    assert count_by_city(spark, path, ["München", "a/b%"]) == [4, 2, 1]
