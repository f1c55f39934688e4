"""Timestamps without a UTC offset, over the hour that Berlin repeats on 2021-10-31."""

import numpy as np
import pandas as pd
import pytest

from drift_spark.config.load import parse_config
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import InputFrames, MonitorSources
from tests.stores import build_settings, create_memory_monitor, read_store_table, write_source_file

HOURLY_IN_BERLIN = {"window": "1h", "timezone": "Europe/Berlin"}
DST_TRANSITION = pd.Timestamp("2021-10-31 01:00", tz="UTC")


@pytest.mark.parametrize(
    ("file_name", "content", "expected"),
    [
        ("rows.csv", "ts,x\n2021-10-31 02:30:00,1\n", True),
        ("rows.csv", "ts,x\n2021-10-31 02:30:00+02:00,1\n", False),
        ("rows.json", '{"ts": "2021-10-31T02:30:00", "x": 1}\n', True),
        ("rows.json", '{"ts": 1635640200, "x": 1}\n', False),
    ],
)
def test_naive_timestamps_are_detected_in_text_files(spark, tmp_path, file_name, content, expected):
    (tmp_path / file_name).write_text(content)
    config = parse_config(build_settings(tmp_path, source={"path": str(tmp_path / file_name)}, **HOURLY_IN_BERLIN))
    with MonitorSources(spark, config, InputFrames(), RunLog("shop")) as sources:
        assert sources.has_naive_times([config.calendar.get_window_at(int(DST_TRANSITION.timestamp()))]) == expected


def test_repeated_hour_raises_no_alert_in_a_run(tmp_path):
    instants = pd.date_range("2021-10-29 22:00", "2021-10-31 06:00", freq="6s", tz="UTC", inclusive="left", unit="us")
    local_times = instants.tz_convert("Europe/Berlin").tz_localize(None)
    values = np.random.default_rng(0).normal(size=len(instants))
    write_source_file(tmp_path, "rows", pd.DataFrame({"ts": local_times, "x": values}))
    reference = {"start": "2021-10-30", "end": "2021-10-31"}
    create_memory_monitor(tmp_path, reference=reference, schedule={"stale_after": 0}, **HOURLY_IN_BERLIN).run()

    assert read_store_table(tmp_path, "results").n_rows.tolist()[:5] == [600, 600, 1200, 0, 600]
    assert read_store_table(tmp_path, "alerts").empty
