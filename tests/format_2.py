"""The source rows and settings behind data/store-format-2.zip, which the released commit 317f39f wrote.

To write the archive again, run `python -m tests.format_2` in a checkout of that commit, with the version of this file
that was committed together with the archive.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from drift_spark import start_session
from tests import format_1
from tests.stores import create_test_monitor, get_day_start, write_source_file
from tests.webhook import start_webhook_server

ARCHIVE = Path(__file__).parent / "data" / "store-format-2.zip"
NOTIFY = [{"url_env": "FORMAT_2_URL"}]
SETTINGS = format_1.SETTINGS | {"notify": NOTIFY}
PHONE_NUMBERS = [f"{number // 10_000}-{number % 10_000:04}" for number in range(2_000_003, 9_999_999, 7919)]
AGENTS = ["555-0142", "555-0177"]
NEW_AGENT = "555-0199"
BREAK_DAY = 12


def build_caller_rows(first_day, end_day):
    """Return rows with private values in a long-tailed feature, a short-tailed feature and a segment column.

    From BREAK_DAY on, one phone number holds 40% of the rows, `email` has a new value, and `agent` has a new segment.
    """
    return pd.concat(map(_build_caller_day, range(first_day, end_day)), ignore_index=True)


def _build_caller_day(day_number):
    rows = format_1.build_shop_rows(day_number, day_number + 1)[["ts", "p", "y"]]
    random = np.random.default_rng(day_number)
    rows["phone"] = random.choice(PHONE_NUMBERS, len(rows))
    rows["email"] = random.choice(["first@example.org", "second@example.org", "none"], len(rows))
    rows["agent"] = random.choice(AGENTS, len(rows))
    if day_number >= BREAK_DAY:
        rows.loc[rows.index % 5 < 2, "phone"] = PHONE_NUMBERS[500]
        rows.loc[rows.index % 4 == 0, "email"] = "third@example.org"
        rows.loc[rows.index % 10 == 9, "agent"] = NEW_AGENT
    return rows


def create_caller_monitor(spark, directory, today):
    return create_test_monitor(
        spark,
        directory,
        today,
        name="callers",
        source={"path": str(directory / "callers.parquet")},
        features=["phone", "email"],
        segments=["agent"],
        model=SETTINGS["model"],
        notify=NOTIFY,
    )


def unpack_store(directory):
    shutil.unpack_archive(ARCHIVE, directory)


def _write_shop_monitor(spark, directory):
    """Score days 10 to 13, restate day 13, and mute a feature."""
    last_day = format_1.build_shop_rows(13, 14)
    for rows in (last_day[:950], last_day):
        write_source_file(directory, "all", pd.concat([format_1.build_shop_rows(0, 13), rows]))
        create_test_monitor(spark, directory, today=14, **SETTINGS).run()
    create_test_monitor(spark, directory, today=14, **SETTINGS).mute("1h", "a known change", feature="x")


def _write_caller_monitor(spark, directory):
    """Score days 10 to 12, restate day 12, and acknowledge the first incident."""
    rows = build_caller_rows(0, BREAK_DAY + 1)
    callers = create_caller_monitor(spark, directory, today=BREAK_DAY + 1)
    for loaded_rows in (rows[:-50], rows):
        loaded_rows.to_parquet(directory / "callers.parquet", index=False)
        summary = callers.run()
        assert get_day_start(BREAK_DAY).timestamp() in summary.windows_written
    callers.acknowledge(callers.incidents()[0].incident_id, "looking into it")


if __name__ == "__main__":
    os.environ["LOGNAME"] = "drift-spark"
    with start_session() as spark, tempfile.TemporaryDirectory() as scratch, start_webhook_server() as server:
        os.environ["FORMAT_2_URL"] = f"json://127.0.0.1:{server.server_port}/"
        _write_shop_monitor(spark, Path(scratch))
        _write_caller_monitor(spark, Path(scratch))
        for checksum in Path(scratch).rglob(".*.crc"):
            checksum.unlink()
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", scratch, "store")
