"""Parses Hive-style partition directories, `column=value`."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift_spark.core.sql import quote_identifier, quote_literal

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parse_partition_values(path: str) -> dict[str, str]:
    """Map each partition column in `path`, named as Spark names it, to its percent-encoded value."""
    segments = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path)
    return {decode_like_spark(column): value for column, value in segments}


def _decode_value(encoded: str) -> str:
    """Decode percent escapes as UTF-8, as pyarrow writes them, or as Latin-1 if they are not valid UTF-8."""
    try:
        return unquote(encoded, errors="strict")
    except UnicodeDecodeError:
        return decode_like_spark(encoded)


def find_misdecoded_values(encoded_values: Iterable[str]) -> dict[str, str]:
    """Map each value that Spark decodes wrongly to the correct one."""
    decodings = [(decode_like_spark(encoded), _decode_value(encoded)) for encoded in sorted(encoded_values)]
    return {by_spark: correct for by_spark, correct in decodings if by_spark != correct}


def replace_values(frame: DataFrame, column: str, replacements: dict[str, str]) -> DataFrame:
    """Replace values of a string column. A filter on the result still prunes partitions."""
    entries = ", ".join(f"{quote_literal(old)}, {quote_literal(new)}" for old, new in replacements.items())
    quoted = quote_identifier(column)
    return frame.withColumn(column, F.expr(f"coalesce(try_element_at(map({entries}), {quoted}), {quoted})"))


def decode_like_spark(encoded: str) -> str:
    """Decode each percent escape as one character, as Spark does."""
    return unquote(encoded, encoding="latin-1")
