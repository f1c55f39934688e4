"""Conditions that are shown to users select the expected rows when they are run on the source."""

from contextlib import closing

import pandas as pd
import pytest

from drift_spark.config.model import SourceConfig
from drift_spark.spark.display_conditions import build_hour_condition_sql, build_value_condition_sql
from drift_spark.spark.sources.expressions.row_filter import filter_schema_groups
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import open_source
from tests.core.test_sql import DISPLAY_LITERALS

ZONE = "America/New_York"
LOCAL_TIMES = pd.date_range("2024-01-01", periods=24, freq="h", tz=ZONE)
SPELLINGS = {
    "naive": LOCAL_TIMES.strftime("%Y-%m-%d %H:%M:%S"),
    "zoned": LOCAL_TIMES.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%S.%f+00:00"),
    "epoch": [int(time.timestamp()) for time in LOCAL_TIMES],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_hour_condition_on_csv_timestamps_selects_the_local_hours(spark, tmp_path, spelling):
    path = str(tmp_path / "rows.csv")
    pd.DataFrame({"ts": SPELLINGS[spelling], "local_hour": range(24)}).to_csv(path, index=False)
    with closing(open_source(spark, SourceConfig(path=path))) as source:
        timed_source = source.with_timestamp_parser(TimestampParser("ts", None, ZONE))
        condition = build_hour_condition_sql(timed_source, 15, 17)
    selected_rows = spark.read.csv(path, header=True).where(condition).collect()
    assert sorted(int(row.local_hour) for row in selected_rows) == [15, 16, 17]


@pytest.mark.parametrize("escaped_string_literals", ["false", "true"])
def test_a_value_condition_selects_exactly_its_value(spark, tmp_path, escaped_string_literals):
    path = str(tmp_path / "rows.parquet")
    values = list(DISPLAY_LITERALS)
    pd.DataFrame({"partner": values}).to_parquet(path)
    with closing(open_source(spark, SourceConfig(path=path))) as source:
        conditions = [build_value_condition_sql(source, "partner", [value]) for value in values]
        list_condition = build_value_condition_sql(source, "partner", values[1:])
        (schema_group,) = filter_schema_groups(source.schema_groups, list_condition)
        assert schema_group.frame.count() == len(values) - 1

    # Unlike DataFrame.where, spark.sql always substitutes ${...}.
    query = f"SELECT partner, array({', '.join(conditions)}) AS matches FROM parquet.`{path}`"
    spark.conf.set("spark.sql.parser.escapedStringLiterals", escaped_string_literals)
    try:
        matches = dict(spark.sql(query).collect())
    finally:
        spark.conf.unset("spark.sql.parser.escapedStringLiterals")
    assert matches == {value: [value == other for other in values] for value in values}
