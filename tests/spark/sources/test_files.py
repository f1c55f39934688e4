"""Files in varied formats give the same rows as a clean file, or an error that names the cause."""

import gzip
import os
import re

import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from drift_spark.config.model import SourceConfig
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.errors import DriftError
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_number_sql
from drift_spark.spark.sources.source import create_frame_source, open_source
from drift_spark.spark.sources.window_index import build_window_index
from drift_spark.store.spark_arrow import arrow_to_dataframe

ZONE = "America/New_York"
LOCAL_TIMES = pd.to_datetime(["2024-03-31 02:30:00", "2024-04-13 23:00:00", "2024-04-14 00:00:00"]).as_unit("ns")
"""The first does not exist in Berlin, the session's zone."""
INSTANTS = LOCAL_TIMES.tz_localize(ZONE)
EPOCH_SECONDS = (INSTANTS.asi8 // 10**9).tolist()
EXPECTED_ROWS = list(zip(EPOCH_SECONDS, [1.5, None, 1234.25], ["a", "b c", "é"], strict=True))
CLEAN_CSV = "ts,x,c\n2024-03-31 02:30:00,1.5,a\n2024-04-13 23:00:00,,b c\n2024-04-14 00:00:00,1234.25,é\n"
HEADER, *LINES = CLEAN_CSV.splitlines(keepends=True)


def read_rows(open_path, path, pattern=None, **settings):
    """Index the source, detect its numeric columns, and return its (timestamp, x, c) rows."""
    source = open_path(path, **settings).with_timestamp_parser(TimestampParser("ts", pattern, ZONE))
    build_window_index(source, Calendar("1d", ZONE))
    assert ReferenceRows(source, None, 3).find_numeric_columns(["x", "c"]) == ["x"]

    def build_columns(schema_group):
        return [build_number_sql(schema_group, "x"), build_category_sql(schema_group, "c")]

    span = (EPOCH_SECONDS[0], EPOCH_SECONDS[-1] + 1)
    return sorted(map(tuple, source.select_rows(build_columns, [span]).collect()))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        "\ufeff" + CLEAN_CSV.replace("ts,x,c", '"TS","X","C"').replace("\n", "\r\n").replace(",,", ",NA,"),
        "Sales, 2024\n\nExported on Monday\n" + CLEAN_CSV.replace("a\n", "a\n\n,,\n"),
        CLEAN_CSV.replace("1234.25", '"1,234.25"').replace("2024-04-13 23:00:00", "2024-04-14T03:00:00Z"),
        CLEAN_CSV.replace(",", "\t").replace("2024-04-13", "13.04.2024").replace("2024-04-14 00:00:00", "14 Apr 2024"),
        CLEAN_CSV.replace("\n", "\r\n", 2).replace(",a", ',"a"').replace("1234", "1\u00a0234"),
        "ts,note,x,c\n" + "".join(line.replace(",", ',"two\nlines, ""quoted""",', 1) for line in LINES),
        re.sub(r"2024-(..)-(..)", r"\1/\2/2024", CLEAN_CSV),
    ],
    ids=["semicolons", "bom", "title", "thousands", "tabs", "mixed line ends", "line breaks", "month first"],
)
def test_csv_dialects_give_the_same_rows(open_path, tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_rows(open_path, tmp_path / "a.csv") == EXPECTED_ROWS


def test_csv_files_with_different_column_orders_give_the_same_rows(open_path, tmp_path):
    (tmp_path / "a [1].csv").write_text(HEADER + LINES[0] + LINES[1])
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress("c,ts,x\né,2024-04-14,1234.25\n".encode()))
    (tmp_path / "empty.csv").touch()
    assert read_rows(open_path, tmp_path) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "message", "settings"),
    [
        (CLEAN_CSV.replace(",1", ",$1").encode(), "without their unit", None),
        (CLEAN_CSV.encode("cp1252"), "source.options.encoding", {"options": {"encoding": "windows-1252"}}),
        (
            re.sub(r"2024-(..)-(..)", r"\2/\1/24", CLEAN_CSV).encode(),
            "timestamp_format: 'd/M/yy H:mm:ss'",
            {"pattern": "d/M/yy H:mm:ss"},
        ),
        (
            CLEAN_CSV.replace(",", ";").replace("1.5", "1,500").replace("1234.25", '"1,234"').encode(),
            "source.decimal",
            None,
        ),
        (
            CLEAN_CSV.replace(",,", ",unknown,").encode(),
            "source.options.nullValue",
            {"options": {"nullValue": "unknown"}},
        ),
    ],
    ids=["unit", "encoding", "day or month", "comma", "missing marker"],
)
def test_an_ambiguous_csv_names_the_option_that_resolves_it(open_path, tmp_path, content, message, settings):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(Exception) as raised:
        read_rows(open_path, tmp_path)
    assert message in format_exception_message(raised.value) or message in str(raised.value)
    if settings is not None:
        assert read_rows(open_path, tmp_path, **settings) == EXPECTED_ROWS


def build_table(times):
    return pa.table({"ts": times, "x": [1.5, None, 1234.25], "c": ["a", "b c", "é"]})


@pytest.mark.parametrize(
    "times",
    [
        LOCAL_TIMES,
        INSTANTS,
        LOCAL_TIMES.as_unit("us"),
        [EPOCH_SECONDS[0], EPOCH_SECONDS[1] * 1000, EPOCH_SECONDS[2] * 10**6],
        [timestamp.isoformat() for timestamp in INSTANTS],
    ],
    ids=["naive ns", "zoned ns", "naive us", "epochs", "text"],
)
def test_parquet_timestamp_types_give_the_same_rows(open_path, tmp_path, times):
    pq.write_table(build_table(times), tmp_path / "a.parquet")
    assert read_rows(open_path, tmp_path) == EXPECTED_ROWS


def test_files_with_different_schemas_are_read_together(open_path, tmp_path):
    (tmp_path / "empty.parquet").touch()
    column_variants = [(LOCAL_TIMES, pa.float32()), (INSTANTS.as_unit("ms"), pa.null()), (LOCAL_TIMES, pa.float64())]
    for index, (times, data_type) in enumerate(column_variants):
        row = build_table(times).slice(index, 1)
        retyped_values = pa.array(row["x"].to_pylist(), data_type)
        pq.write_table(row.set_column(1, "X", retyped_values), tmp_path / f"{index}.parquet")
    assert read_rows(open_path, tmp_path) == EXPECTED_ROWS


def test_remote_files_are_read_with_their_own_schemas(spark, tmp_path):
    """Hadoop's viewfs stands in for an object store: only the JVM can open it."""
    for index, (unit, x, extra) in enumerate([("ns", [1], [None]), ("us", [2.5], ["text"])]):
        times = LOCAL_TIMES[index : index + 1].as_unit(unit)
        rows = pd.DataFrame({"ts": times, "x": x, "extra": extra, "sent": LOCAL_TIMES[:1]})
        rows.to_parquet(tmp_path / f"{index}.parquet")
    (tmp_path / "2.parquet").touch()
    mount_options = {"fs.viewfs.mounttable.lake.link./data": tmp_path.as_uri(), "fs.viewfs.impl.disable.cache": "true"}
    config = SourceConfig(path="viewfs://lake/data", options=mount_options)
    source = open_source(spark, config).with_timestamp_parser(TimestampParser("ts", None, ZONE))
    collected_rows = source.select_rows(lambda schema_group: [build_number_sql(schema_group, "x")]).collect()
    assert sorted(map(tuple, collected_rows)) == [(EPOCH_SECONDS[0], 1), (EPOCH_SECONDS[1], 2.5)]
    assert source.get_type_category("sent") == "time"
    (tmp_path / "3.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(DriftError, match=r"viewfs://lake/data/3\.parquet is not a complete parquet file"):
        open_source(spark, config)


def test_json_and_orc_give_the_same_rows(open_path, tmp_path):
    json_rows = build_table(LOCAL_TIMES.astype(str)).to_pandas()
    json_rows.to_json(tmp_path / "a.json", orient="records", indent=2)
    json_rows.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    pyarrow.orc.write_table(build_table(EPOCH_SECONDS), tmp_path / "a.orc")
    for name in ("a.json", "a.jsonl", "a.orc"):
        assert read_rows(open_path, tmp_path / name) == EXPECTED_ROWS, name


@pytest.mark.parametrize("dates", [[timestamp.date() for timestamp in LOCAL_TIMES], [20240331, 20240413, 20240414]])
def test_a_date_is_a_day_in_the_monitors_zone(spark, dates):
    frame = arrow_to_dataframe(spark, build_table(dates))
    source = create_frame_source(frame).with_timestamp_parser(TimestampParser("ts", None, ZONE))
    calendar = Calendar("1d", ZONE)
    expected_windows = [calendar.get_window_at(seconds) for seconds in EPOCH_SECONDS[1:]]
    index = build_window_index(source, calendar, expected_windows[0].start)
    assert list(index.row_counts) == expected_windows


def test_each_hour_of_both_clock_changes_is_in_one_window(spark):
    calendar = Calendar("1d", ZONE)
    hours = pd.date_range("2013-03-09", "2013-11-05", freq="h", tz=ZONE, inclusive="left").as_unit("us")
    frame = arrow_to_dataframe(spark, pa.table({"ts": hours}))
    source = create_frame_source(frame).with_timestamp_parser(TimestampParser("ts", None, ZONE))
    index = build_window_index(source, calendar)
    row_counts = {calendar.format_instant(window.start): row_count for window, row_count in index.row_counts.items()}
    assert row_counts.pop("2013-03-10") == 23
    assert row_counts.pop("2013-11-03") == 25
    assert set(row_counts.values()) == {24}


@pytest.mark.parametrize(("modification_times", "expected_days"), [([1, 2, 3, 4], [1, 2]), ([2, 1, 3, 4], [0, 1, 2])])
def test_a_scan_reads_only_files_in_the_modification_time_range_of_its_windows(
    spark, tmp_path, modification_times, expected_days
):
    for day, modification_time in enumerate(modification_times):
        rows = pd.DataFrame({"ts": pd.to_datetime([day], unit="D", utc=True).as_unit("us"), "x": [day]})
        rows.to_parquet(tmp_path / f"{day}.parquet")
        os.utime(tmp_path / f"{day}.parquet", (modification_time, modification_time))
    source = open_source(spark, SourceConfig(path=str(tmp_path)))
    source = source.with_timestamp_parser(TimestampParser("ts", None, "UTC"))
    index = build_window_index(source, Calendar("1d", "UTC"))
    (tmp_path / "3.parquet").unlink()  # Opening this file would now fail.
    pruned_source = index.prune_source(list(index.row_counts)[1:3])
    rows = pruned_source.select_rows(lambda schema_group: [build_number_sql(schema_group, "x")])
    assert sorted(x for _, x in rows.collect()) == expected_days
