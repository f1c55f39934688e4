"""The source rows and settings behind data/store-format-1.zip.

The released commit 655b246 wrote the archive, with `python -m tests.format_1` in a checkout of that commit.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from drift_spark import start_session
from tests.stores import create_test_monitor, generate_day_rows, write_source_file

ARCHIVE = Path(__file__).parent / "data" / "store-format-1.zip"
SETTINGS = {
    "features": ["x", "colour"],
    "segments": ["shop"],
    "model": {"task": "binary", "score": "p", "label": "y"},
    "joint": True,
    "notify": [{"url_env": "FORMAT_1_URL"}],
}


def build_shop_rows(first_day, end_day):
    """Return rows with a score `p` and a label `y`, up to but excluding `end_day`. `x` shifts on day 12."""
    daily_rows = []
    for day_number in range(first_day, end_day):
        shift = 2.0 if day_number == 12 else 0.0
        daily_rows.append(generate_day_rows(day_number, shift=shift))
    rows = pd.concat(daily_rows)
    is_positive = np.round(rows.x * 1000) % 100 < rows["size"]
    return rows.assign(p=rows["size"] / 100, y=is_positive.astype(int))


def build_people_rows(first_day, end_day):
    """Return a second monitor's rows. On day 12, one person and a new card number account for 400 of them."""
    rows = build_shop_rows(first_day, end_day)[["ts"]].reset_index(drop=True)
    random = np.random.default_rng(first_day)
    is_faulty = (rows.ts.dt.day == 13) & (rows.index % 5 < 2)  # Day 12 is 13 January.
    person_ids = np.where(is_faulty, 7, random.integers(0, 3000, len(rows)))
    rows["name"] = [f"Person {person_id}" for person_id in person_ids]
    rows["email"] = [f"person{person_id}@example.org" for person_id in person_ids]
    normal_cards = random.choice(["none", "5500-0000-0000-0004"], len(rows))
    return rows.assign(card=np.where(is_faulty, "4111 1111 1111 1111", normal_cards))


def create_people_monitor(spark, directory, today):
    source = {"path": str(directory / "people.parquet")}
    return create_test_monitor(
        spark, directory, today, name="people", source=source, segments=["card"], notify=SETTINGS["notify"]
    )


def unpack_store(directory):
    shutil.unpack_archive(ARCHIVE, directory)


def _write_shop_monitor(spark, directory):
    """Score days 10 to 13, restate day 13, and mute a feature."""
    last_day = build_shop_rows(13, 14)
    for rows in (last_day[:950], last_day):
        write_source_file(directory, "all", pd.concat([build_shop_rows(0, 13), rows]))
        create_test_monitor(spark, directory, today=14, **SETTINGS).run()
    create_test_monitor(spark, directory, today=14, **SETTINGS).mute("1h", "a known change", feature="x")


def _write_people_monitor(spark, directory):
    """Score days 10 to 12, and acknowledge the first incident."""
    build_people_rows(0, 13).to_parquet(directory / "people.parquet")
    monitor = create_people_monitor(spark, directory, today=13)
    monitor.run()
    monitor.acknowledge(monitor.incidents()[0].incident_id, "looking into it")


if __name__ == "__main__":
    os.environ.pop("FORMAT_1_URL", None)
    os.environ["LOGNAME"] = "drift-spark"
    with start_session() as spark, tempfile.TemporaryDirectory() as scratch:
        _write_shop_monitor(spark, Path(scratch))
        _write_people_monitor(spark, Path(scratch))
        for checksum in Path(scratch).rglob(".*.crc"):
            checksum.unlink()
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", scratch, "store")
