"""Handles the Parquet encodings that only Spark's row-based (non-vectorized) reader supports."""

from collections.abc import Mapping
from contextlib import suppress

import pyarrow.parquet as pq
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from drift_spark.core.sql import quote_identifier
from drift_spark.spark.error_messages import VECTORIZED_READER_SETTING, is_encoding_error


def find_row_based_columns(footer: pq.FileMetaData) -> dict[str, str]:
    """Map the path of each column that the vectorized reader may fail on to a description of its encoding."""
    encodings = {}
    row_groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    for index in range(footer.num_columns):
        column = footer.schema.column(index)
        if column.physical_type == "BYTE_ARRAY":
            if column.converted_type == "DECIMAL":
                encodings[column.path] = "decimals stored as BYTE_ARRAY"
        elif any("BYTE_STREAM_SPLIT" in row_group.column(index).encodings for row_group in row_groups):
            encodings[column.path] = "the encoding BYTE_STREAM_SPLIT"
    return encodings


def create_row_based_reader(spark: SparkSession) -> DataFrameReader:
    """Return a reader that disables vectorized Parquet reading, without changing `spark`.

    Spark has no per-read option for it, but a file scan keeps the configuration of the session that created it, so
    the reader belongs to a clone of the session. Without JVM access (Spark Connect), return the default reader.
    """
    reader = spark.read
    with suppress(AttributeError, Py4JError, PySparkException):
        cloned_session = spark._jsparkSession.cloneSession()
        cloned_session.conf().set(VECTORIZED_READER_SETTING, "false")
        reader._jreader = cloned_session.read()
    return reader


def find_undecodable_columns(frame: DataFrame, encodings: Mapping[str, str]) -> dict[str, str]:
    """Read one row of each top-level column in `encodings`, and map those that fail to the cause and the remedy.

    Runs one Spark job if all are readable, and otherwise one more for each column.
    """
    candidates = {}
    for column in frame.columns:
        for path, encoding in encodings.items():
            if path == column or path.startswith(f"{column}."):
                candidates[column] = encoding
    if not candidates or _can_decode(frame, list(candidates)):
        return {}
    return {
        column: f"uses {encoding}; set {VECTORIZED_READER_SETTING}=false"
        for column, encoding in candidates.items()
        if not _can_decode(frame, [column])
    }


def _can_decode(frame: DataFrame, columns: list[str]) -> bool:
    try:
        json_values = [F.to_json(F.struct(quote_identifier(column))) for column in columns]
        frame.select(F.hash(*json_values)).take(1)
    except (Py4JError, PySparkException) as error:
        return not is_encoding_error(str(error))  # A scan that needs the column reports any other failure.
    return True
