"""Run the audited monitors, or open an existing store, and collect their inputs and outputs."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from deltalake import DeltaTable

from drift_spark.cli.demo.tour import prepare_demo
from drift_spark.cli.terminal import open_monitor_view
from tests.memory.monitor import MemoryPlatform

STORE_TABLES = ("alerts", "incidents", "results", "baselines", "performance", "joint_drift", "runs")
_RUN_DELAY = pd.Timedelta(hours=36)
"""The time from the last row to the run."""
_RETAIL_SETTINGS = {
    "timestamp": "InvoiceDate",
    "reference": {"start": "2010-12-01", "end": "2010-12-29"},
    "features": ["Quantity", "UnitPrice", "CustomerID", "Country", "StockCode", "Description"],
    "segments": ["Country"],
}
_AIR_SETTINGS = {
    "timestamp": "time",
    "reference": {"start": "2013-03-01", "end": "2013-03-29"},
    "features": ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "wd", "WSPM"],
    "segments": ["station"],
}
FILE_MONITORS = {"retail": ("online_retail.parquet", _RETAIL_SETTINGS), "air": ("beijing_air.parquet", _AIR_SETTINGS)}


@dataclass(frozen=True)
class MonitorRecord:
    """The inputs and outputs of a monitor with daily windows and one baseline, whose reference is a period."""

    settings: Mapping[str, Any]
    rows: pd.DataFrame
    """The source's rows. If the monitor has a model, its label is a column, which is null where it has not arrived."""
    tables: Mapping[str, pd.DataFrame]
    report_html: str


def run_monitor(settings: Mapping[str, Any], rows: pd.DataFrame, labels: pd.DataFrame | None = None) -> MonitorRecord:
    """Backfill `rows` on the in-memory platform. The paths in `settings` are replaced."""
    platform = MemoryPlatform((rows[settings["timestamp"]].max() + _RUN_DELAY).timestamp())
    settings = {"schedule": {"stale_after": 0}, **settings}
    for key in ("source", "store"):
        settings.pop(key, None)
    platform.write_file("rows", rows)
    if labels is not None:
        platform.write_file("labels", labels, "labels")
        label_settings = {**settings["model"]["labels"], "source": {"path": platform.get_path("labels")}}
        settings["model"] = {**settings["model"], "labels": label_settings}
    monitor = platform.create_monitor(**settings)
    monitor.run()
    tables = {name: platform.read_table(name) for name in STORE_TABLES}
    return MonitorRecord(settings, _join_labels(settings, rows, labels), tables, monitor.report())


def run_file_monitor(name: str, data_directory: Path, day_count: int | None = None) -> MonitorRecord:
    """Run one of FILE_MONITORS, on the first `day_count` days of its table or on all of them."""
    file_name, settings = FILE_MONITORS[name]
    rows = pd.read_parquet(data_directory / file_name)
    if day_count is not None:
        times = rows[settings["timestamp"]]
        rows = rows[times < times.min().normalize() + pd.Timedelta(days=day_count)]
    return run_monitor(settings, rows)


def run_demo() -> MonitorRecord:
    """Run the demo's config on the demo's data."""
    with tempfile.TemporaryDirectory() as directory:
        return run_monitor(*_read_demo_inputs(prepare_demo(Path(directory))))


def open_demo_store(config_path: Path) -> MonitorRecord:
    """Read the Delta store that `drift-spark demo` wrote beside `config_path`, without Spark."""
    settings, rows, labels = _read_demo_inputs(config_path)
    store_directory = config_path.parent / settings["store"]["path"]
    tables = {name: DeltaTable(store_directory / name).to_pandas() for name in STORE_TABLES}
    with open_monitor_view(str(config_path)) as view:
        report_html = view.render_report()
    return MonitorRecord(settings, _join_labels(settings, rows, labels), tables, report_html)


def _read_demo_inputs(config_path: Path) -> tuple[dict[str, Any], pd.DataFrame, pd.DataFrame]:
    """Return the settings, the rows and the labels."""
    settings = yaml.safe_load(config_path.read_text(encoding="utf-8"))
    rows = pd.read_parquet(config_path.parent / settings["source"]["path"])
    labels = pd.read_parquet(config_path.parent / settings["model"]["labels"]["source"]["path"])
    return settings, rows, labels


def _join_labels(settings: Mapping[str, Any], rows: pd.DataFrame, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        return rows
    return rows.merge(labels, how="left", on=settings["model"]["labels"]["key"], validate="one_to_one")
