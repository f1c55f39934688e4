"""Parquet footers give the same window index as a scan, or the index falls back to the scan."""

from dataclasses import replace

import pandas as pd
import pytest

from drift_spark.core.calendar.windows import Calendar
from drift_spark.spark.sources import window_index
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.schema_groups import compute_file_fingerprint

ZONE = "America/New_York"
CALENDAR = Calendar("1d", ZONE)


def build_hours(day, zone=None):
    return pd.Series(pd.date_range(day, periods=23, freq="h", tz=zone))


def build_file_times(convert, first_day="2024-03-01"):
    """Return the timestamps of three files, each passed through `convert`. The last two files share a day."""
    last_day_hours = build_hours("2024-03-20")
    return [convert(times) for times in (build_hours(first_day), last_day_hours, last_day_hours[:5])]


@pytest.mark.parametrize(
    ("files", "where", "uses_footers"),
    [
        (build_file_times(lambda times: times.dt.tz_localize(ZONE).dt.as_unit("ms")), None, True),
        (build_file_times(lambda times: times.dt.as_unit("ns")), None, True),
        (build_file_times(lambda times: times.dt.date), None, True),
        (build_file_times(lambda times: times.dt.as_unit("us"), first_day="2024-03-10"), None, False),
        (build_file_times(lambda times: times.dt.tz_localize("UTC")), None, False),
        (build_file_times(lambda times: times.where(times.index > 0)), None, False),
        (build_file_times(lambda times: times), "x > 3", False),
    ],
    ids=["zoned", "naive", "dates", "clock change", "two days per file", "null timestamp", "where clause"],
)
def test_the_index_from_footers_equals_the_index_from_a_scan(
    open_path, tmp_path, monkeypatch, files, where, uses_footers
):
    for file_index, times in enumerate([*files, build_hours("2024-02-01", ZONE)]):
        pd.DataFrame({"ts": times, "x": times.index}).to_parquet(tmp_path / f"{file_index}.parquet", row_group_size=10)
    source = open_path(tmp_path, where=where).with_timestamp_parser(TimestampParser("ts", None, ZONE))
    since = CALENDAR.get_window_at(1_708_000_000).start
    new_fingerprints = set(map(compute_file_fingerprint, source.file_listing.files[1:]))

    def summarize_index(source):
        index = window_index.build_window_index(source, CALENDAR, since, new_file_fingerprints=new_fingerprints)
        first_window_by_file = {}
        for fingerprint, contents in index.contents_by_fingerprint.items():
            if contents.span:
                first_window_by_file[fingerprint] = CALENDAR.get_window_at(contents.span[0])
        return {
            "windows": list(index.row_counts),
            "fingerprints": [index.compute_fingerprint(window) for window in index.row_counts],
            "write_time_ranges": [index.get_write_time_range(window) for window in index.row_counts],
            "windows_with_new_files": index.windows_with_new_files,
            "null_timestamp_count": index.null_timestamp_count,
            "first_window_by_file": first_window_by_file,
        }

    # A filtered schema group cannot be indexed from its footers.
    filtered_groups = [schema_group.with_filtered_frame(schema_group.frame) for schema_group in source.schema_groups]
    scanned_summary = summarize_index(replace(source, schema_groups=filtered_groups))
    assert len(scanned_summary["windows"]) >= 2
    if uses_footers:
        monkeypatch.delattr(window_index, "_build_index_by_scan")
    assert summarize_index(source) == scanned_summary
