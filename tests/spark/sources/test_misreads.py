"""Inputs that could be silently misread, or leak a cell, give the right rows or an error that names the cause."""

import datetime
import json
import traceback
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.columns.text_format import truncate_category
from drift_spark.core.errors import ConfigError, DriftError
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_number_sql
from drift_spark.spark.sources.source import create_frame_source
from drift_spark.spark.sources.window_index import build_window_index
from drift_spark.store.spark_arrow import arrow_to_dataframe

SECRET = "alice.secret"


def read_values(source, name, build_sql=build_number_sql):
    rows = source.select_rows(lambda schema_group: [build_sql(schema_group, name)]).collect()
    return sorted(value for _timestamp, value in rows)


def test_the_error_for_an_extra_cell_names_the_file_and_quotes_no_value(open_path, tmp_path):
    (tmp_path / "good.csv").write_text("who,x\nbob,1\n")
    (tmp_path / "ragged.csv").write_text(f"who,x\nbob,1\n{SECRET},2,3\ncarol,4\n")
    with pytest.raises(Exception) as raised:
        read_values(open_path(tmp_path), "x")
    assert "ragged.csv has more cells than its header" in format_exception_message(raised.value)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", f"ts,x\n{SECRET},1\n", "cannot be read as a time, as in .*a.csv"),
        ("a.csv", f"{SECRET}\n", "single column"),
        ("a.csv", f"{SECRET},{SECRET}\n1,2\n", "two columns with the same name"),
        ("a.csv", f"2024-01-01,{SECRET}\n2024-01-02,bob\n", "Add a header line"),
        ("a.json", f'{{"ts": "2024-01-01"}}\n{{"ts": {SECRET}}}\n', "not valid JSON"),
        ("a.json", f'{{\n "ts": "{SECRET}"\n}}\n{{\n "ts": "b"\n}}\n', "not in an array"),
    ],
    ids=["time", "one column", "repeated", "no header", "malformed", "indented objects"],
)
def test_a_drift_error_quotes_no_cell(open_path, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(DriftError, match=cause) as raised:
        source = open_path(tmp_path).with_timestamp_parser(TimestampParser("ts", None, "UTC"))
        build_window_index(source, Calendar("1d", "UTC"))
    assert "secret" not in str(raised.value)


@pytest.mark.every_spark
def test_cell_values_are_redacted_from_spark_errors(spark):
    frame = spark.range(1, numPartitions=1).selectExpr(f"concat('{SECRET}', id) AS v")
    for sql in ("to_number(v, '999')", "raise_error(v)", "to_binary(v, 'hex')"):
        with pytest.raises(Exception) as raised:
            frame.selectExpr(sql).collect()
        assert SECRET in str(raised.value)
        assert SECRET not in format_exception_message(raised.value)
        assert format_exception_message(raised.value).startswith("Spark failed with ")
    assert format_exception_message(KeyError(SECRET)) == "KeyError: ..."
    assert SECRET in format_exception_message(KeyError(SECRET), with_values=True)


def test_a_path_inside_a_delta_table_gives_its_current_rows_or_is_rejected(open_path, tmp_path):
    for x in (1, 2):
        write_deltalake(tmp_path, pa.table({"x": [x], "region": ["a"]}), mode="overwrite", partition_by="region")
    assert read_values(open_path(tmp_path / "region=a"), "x") == [2]
    for inner_path in ("region=*", "*/*.parquet", next(tmp_path.glob("*/*.parquet"))):
        with pytest.raises(ConfigError, match="names files of the Delta table"):
            open_path(tmp_path / inner_path)


def test_prices_keep_their_decimal_point_in_later_files(open_path, tmp_path):
    (tmp_path / "1.csv").write_text('price;note\n10.143;"1,2"\n11.250;fine\n12.500;good\n')
    text_format = open_path(tmp_path / "1.csv").text_format
    (tmp_path / "2.csv").write_text("price;note\n13.143;1,2\n14.250;3,4\n15.500;5,6\n")
    (tmp_path / "3.csv").write_text("price;note\n16,5;fine\n")
    source = open_path(tmp_path, text_format)
    assert read_values(source, "price") == [10.143, 11.25, 12.5, 13.143, 14.25, 15.5, 16.5]
    assert any("3.csv: 'price' is read with a decimal comma" in note for note in source.notes)


@pytest.mark.every_spark
def test_a_where_clause_selects_the_same_rows_from_parquet_csv_and_json(open_path, tmp_path):
    rng = np.random.default_rng(0)
    row_count = 400
    rows = pd.DataFrame(
        {
            "id": 2**60 + np.arange(row_count),
            "amount": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(0.5, 1, row_count).round(2)),
            "a": rng.integers(0, 200, row_count),
            "b": rng.integers(0, 100, row_count),
            "zip": rng.choice(["02134", "2134", "10001"], row_count),
            "flag": rng.random(row_count) < 0.9,
            "ts": pd.Timestamp("2024-01-05") + pd.to_timedelta(rng.integers(0, 60 * 24, row_count), unit="h"),
        }
    )
    where = f"amount > 0 AND a > b AND zip <> '2134' AND flag AND ts >= '2024-01-15' AND id <> {2**60 + 1} AND id > 0"
    expected_rows = rows.query(
        "amount > 0 and a > b and zip != '2134' and flag and ts >= '2024-01-15' and id != 2**60 + 1"
    )
    rows.to_parquet(tmp_path / "a.parquet")
    rows.to_csv(tmp_path / "a.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", na_rep="NA", index=False)
    rows.to_json(tmp_path / "a.json", orient="records", lines=True, date_format="iso")
    for name in ("a.parquet", "a.csv", "a.json"):
        ids = read_values(open_path(tmp_path / name, where=where), "id", build_category_sql)
        assert ids == sorted(expected_rows.id.astype(str)), name


def test_a_where_clause_reads_nested_json_and_uses_the_timestamp_format(open_path, tmp_path):
    rows = [{"ts": f"0{day}/02/24", "order": {"n": quantity}} for day, quantity in [(1, 10), (3, 10), (3, 9), (4, 100)]]
    (tmp_path / "a.json").write_text("\n".join(map(json.dumps, rows)))
    source = open_path(tmp_path, where="`order`.n > 9.5 AND ts > DATE'2024-02-02'")
    source = source.with_timestamp_parser(TimestampParser("ts", "dd/MM/yy", "UTC"))
    assert read_values(source, "order.n") == [10, 100]


@pytest.mark.every_spark
def test_a_timestamp_with_a_zone_suffix_is_parsed_in_that_zone(spark):
    noon_utc = [
        "2024-07-15 04:00:00 PST",
        "2024-07-15 05:00:00.123456 PDT",
        "2024-07-15T14:00CEST",
        "2024-07-15 17:30:00 IST",
        "2024-07-15 08:00:00 America/New_York",
        "2024-07-15 12:00:00 UTC",
        "2024-07-15 13:00:00 +0100",
        "15 Jul 2024 8:00 AM EDT",
        "2024/07/15 14:00:00+02:00",
        "2024-07-15 5:30 PM",
        "2024-07-15 17:30:00",
    ]
    frame = arrow_to_dataframe(spark, pa.table({"ts": [*noon_utc, "2024-07-15 12:00:00 XYZ"]}))
    source = create_frame_source(frame).with_timestamp_parser(TimestampParser("ts", None, "Asia/Kolkata"))
    rows = source.select_rows(lambda schema_group: [build_category_sql(schema_group, "ts")]).collect()
    seconds_by_text = {text: seconds for seconds, text in rows}
    noon = pd.Timestamp("2024-07-15 12:00", tz="UTC").timestamp()
    assert seconds_by_text == dict.fromkeys(noon_utc, noon) | {"2024-07-15 12:00:00 XYZ": 0}


def test_a_pandas_index_is_ignored_and_durations_are_read_in_nanoseconds(open_path, tmp_path):
    rows = pd.DataFrame({"wait": pd.to_timedelta([1, 2, 3], unit="s")})
    rows.to_parquet(tmp_path / "1.parquet")
    rows.astype("timedelta64[us]").iloc[[2, 0, 1]].to_parquet(tmp_path / "2.parquet")
    assert "__index_level_0__" in pq.read_schema(tmp_path / "2.parquet").names
    source = open_path(tmp_path)
    assert {field.name for field in source.fields} == {"wait"}
    for schema_group in source.schema_groups:
        assert {field.name for field in schema_group.fields} == {"wait"}
    assert read_values(source, "wait") == [1e9, 1e9, 2e9, 2e9, 3e9, 3e9]


@pytest.mark.every_spark
def test_an_unsupported_parquet_column_is_an_error_only_if_it_is_monitored(spark, open_path, tmp_path):
    unsupported_columns = {"half": pa.array(np.ones(1, np.float16)), "clock": [datetime.time(1, 2)], "x": [1], "X": [2]}
    supported_columns = {
        "ts": pd.to_datetime(["2024-01-01"]),
        "y": pa.array([7], pa.uint8()),
        "s": [{"z": 8.0}],
        "list": [[1]],
    }
    (tmp_path / "region=north").mkdir()
    pq.write_table(pa.table(unsupported_columns | supported_columns), tmp_path / "region=north" / "a.parquet")
    if spark.version.startswith("3."):
        with pytest.raises(DriftError, match=r"a\.parquet, since its column 'half' holds float16"):
            open_path(tmp_path)
        return
    source = open_path(tmp_path).with_timestamp_parser(TimestampParser("ts", None, "UTC"))
    rows = source.select_rows(
        lambda schema_group: [
            build_number_sql(schema_group, "y"),
            build_number_sql(schema_group, "s.z"),
            build_category_sql(schema_group, "region"),
        ]
    )
    assert list(map(tuple, rows.collect())) == [(1704067200, 7, 8, "north")]
    problems = source.describe_invalid_columns("features", [*unsupported_columns, "y"])
    causes = ["float16", "times of day", "same name", "same name"]
    for problem, name, cause in zip(problems, unsupported_columns, causes, strict=True):
        assert f"{name!r} of " in problem
        assert "a.parquet" in problem
        assert cause in problem


def test_a_duplicate_column_name_is_an_error_only_if_it_is_used(spark):
    source = create_frame_source(spark.range(1).selectExpr("1 AS x", "2 AS x", "3 AS y"))
    assert read_values(source, "y") == [3]
    with pytest.raises(ConfigError, match="2 columns named 'x'"):
        read_values(source, "x")


@pytest.mark.parametrize(("name", "cause"), [("a.csv.zip", "archive"), ("a.xlsx", "spreadsheet"), ("a.csv", "zip")])
def test_an_archive_or_a_spreadsheet_is_rejected_by_type(open_path, tmp_path, name, cause):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("a.csv", "ts,x\n2024-01-01,1\n")
    with pytest.raises(DriftError, match=f"{name} is .*{cause}"):
        open_path(tmp_path / name)


@pytest.mark.every_spark
def test_spark_and_python_truncate_a_long_category_identically(open_path, tmp_path):
    texts = ["é" * 200, "é" * 201, "😀" * 300, *("x" * 200_000 + str(end) for end in range(20))]
    rows = pd.DataFrame({"n": 1, "text": texts})
    rows.to_csv(tmp_path / "a.csv", index=False)
    rows.to_parquet(tmp_path / "a.parquet")
    expected = sorted(map(truncate_category, texts))
    assert len(set(expected)) == len(texts)
    assert max(map(len, expected)) == 200
    for name in ("a.csv", "a.parquet"):
        assert read_values(open_path(tmp_path / name), "text", build_category_sql) == expected
