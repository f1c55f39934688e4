"""Parquet encodings that Spark's vectorized reader rejects are read, or reported with their column."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from drift_spark.spark.error_messages import VECTORIZED_READER_SETTING
from drift_spark.spark.sources import file_listing
from drift_spark.spark.sources.expressions.value_sql import build_number_sql

pytestmark = pytest.mark.every_spark
VALUES = [1.25, 2.5, 30.75]


def write_byte_stream_split(spark, path):
    pq.write_table(pa.table({"x": VALUES, "y": [1, 2, 3]}), path, use_byte_stream_split=["x"], use_dictionary=False)


def write_byte_array_decimals(spark, path):
    """Use parquet-java, since pyarrow stores decimals only as integers or fixed-length arrays."""
    parquet = spark._jvm.org.apache.parquet
    schema = parquet.schema.MessageTypeParser.parseMessageType(
        "message m { optional binary x (DECIMAL(4,2)); optional int32 y; }"
    )
    builder = parquet.hadoop.example.ExampleParquetWriter.builder(spark._jvm.org.apache.hadoop.fs.Path(str(path)))
    writer = builder.withType(schema).withDictionaryEncoding(False).build()
    for y, x in enumerate(VALUES, start=1):
        record = parquet.example.data.simple.SimpleGroup(schema)
        record.add("x", parquet.io.api.Binary.fromConstantByteArray(int(x * 100).to_bytes(2, "big")))
        record.add("y", y)
        writer.write(record)
    writer.close()
    assert pq.read_table(path)["x"].to_pylist() == list(map(Decimal, VALUES))


def read_column(source, name):
    rows = source.select_rows(lambda schema_group: [build_number_sql(schema_group, name)]).collect()
    return sorted(value for _timestamp, value in rows)


def test_files_that_need_the_row_based_reader_are_read_without_changing_the_session(spark, open_path, tmp_path):
    pq.write_table(pa.table({"x": VALUES, "y": [1, 2, 3]}), tmp_path / "a.parquet")
    write_byte_stream_split(spark, tmp_path / "b.parquet")
    write_byte_array_decimals(spark, tmp_path / "c.parquet")
    assert read_column(open_path(tmp_path), "x") == sorted(VALUES * 3)
    assert spark.conf.get(VECTORIZED_READER_SETTING) == "true"


@pytest.mark.parametrize(
    ("write_file", "cause"), [(write_byte_stream_split, "BYTE_STREAM_SPLIT"), (write_byte_array_decimals, "BYTE_ARRAY")]
)
def test_without_jvm_access_an_undecodable_column_is_named(spark, open_path, tmp_path, monkeypatch, write_file, cause):
    monkeypatch.setattr(file_listing, "create_row_based_reader", lambda session: session.read)
    write_file(spark, tmp_path / "a.parquet")
    source = open_path(tmp_path)
    assert read_column(source, "y") == [1, 2, 3]
    try:
        spark.read.parquet(str(tmp_path)).collect()
    except (Py4JError, PySparkException):
        (problem,) = source.describe_invalid_columns("features", ["x"])
        assert "column 'x'" in problem
        assert cause in problem
        assert f"{VECTORIZED_READER_SETTING}=false" in problem
    else:  # This Spark's vectorized reader supports the encoding.
        assert read_column(source, "x") == VALUES
