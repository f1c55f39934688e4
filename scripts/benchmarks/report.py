"""Measure the report of a large synthetic monitor: its size, and the time to build it and to open it.

    python -m scripts.benchmarks.report [--features 500] [--windows 365] [--bins 11] [--out report.html]

Each opening uses a new Chromium process, and is timed from navigation until the charts are painted.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from drift_spark.views.report.monitor_page import build_monitor_report

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.views.browser import launch_chromium, open_report, wait_for_paint
from tests.views.synthetic_store import build_monitor_tables, create_reader, write_monitor_tables

URL_FRAGMENTS = {
    "the overview": "",
    "an incident": "#incident=segment",
    "all features": "#page=features&features.all=1",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--features", type=int, default=500)
    parser.add_argument("--windows", type=int, default=365)
    parser.add_argument("--bins", type=int, default=11, help="a monitor's default is 11 (numeric) or 22 (categorical)")
    parser.add_argument("--segments", type=int, default=5, help="at least 2")
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows in a window")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, help="path at which to save the report")
    return parser.parse_args()


def time_page_load(report_path: Path, url_fragment: str) -> float:
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        start_time = time.perf_counter()
        open_report(page, report_path, url_fragment)
        wait_for_paint(page)
        return time.perf_counter() - start_time


def write_store(directory: Path, options: argparse.Namespace) -> Path:
    features = [f"feature_{index}" for index in range(options.features)]
    bin_labels = [f"category {index}" for index in range(options.bins - 1)]
    segments = [f"region {index}" for index in range(options.segments)]
    tables = build_monitor_tables(features, options.windows, bin_labels, segments, options.rows)
    return write_monitor_tables(directory, **tables)


def main() -> None:
    options = parse_arguments()
    print(f"{options.features} features, {options.windows} windows, {options.bins} bins, {options.segments} segments")
    with tempfile.TemporaryDirectory() as directory:
        store = write_store(Path(directory, "store"), options)
        report_path = options.out or Path(directory, "report.html")
        start_time = time.perf_counter()
        html = build_monitor_report(create_reader(store), time.time())
        report_path.write_text(html, encoding="utf-8")
        build_seconds = time.perf_counter() - start_time
        print(f"{report_path.stat().st_size / 1e6:.1f} MB, read and written in {build_seconds:.1f} s")
        for page_name, url_fragment in URL_FRAGMENTS.items():
            durations = [time_page_load(report_path, url_fragment) for _ in range(options.repeats)]
            median = statistics.median(durations)
            print(f"opens on {page_name} in {median:.2f} s (slowest of {options.repeats}: {max(durations):.2f} s)")


if __name__ == "__main__":
    main()
