"""Format a case's results as Markdown and JSON, and describe the machine on which they were measured."""

import json
import os
import platform
import statistics
import subprocess
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from drift_spark.spark.runtime.versions import SPARK_RELEASES, parse_spark_release
from speed.measure import Measurement

HEADER = ("Run", "Input", "Seconds", "Ratio", "Python MB", "JVM MB", "Note")
ALIGNMENTS = ("---", "---", "--:", "--:", "--:", "--:", "---")


@dataclass(frozen=True)
class ResultRow:
    """One row of a case's table. The field names are keys of the saved JSON."""

    run: str
    input: str
    measurement: Measurement
    note: str = ""
    ratio: float | None = None
    """If None, the table shows this row's time divided by the first row's."""


def compute_medians(rounds: list[list[ResultRow]]) -> list[ResultRow]:
    """Return, for each row, its run with the median time and the median of its ratios.

    Each ratio is computed within one round.
    """
    first_row_times = [rows[0].measurement.seconds for rows in rounds]
    median_rows = []
    for runs in zip(*rounds, strict=False):
        times = [run.measurement.seconds for run in runs]
        ratios = [seconds / first_seconds for seconds, first_seconds in zip(times, first_row_times, strict=True)]
        median_run = runs[times.index(statistics.median_high(times))]
        note = f"median of {len(runs)}, from {min(times):.1f} to {max(times):.1f} s"
        if median_run.note:
            note += f"; {median_run.note}"
        median_rows.append(replace(median_run, ratio=statistics.median(ratios), note=note))
    return median_rows


def format_markdown(rows: list[ResultRow]) -> str:
    """Format `rows` as a table. Memory is the peak resident size."""
    lines = [HEADER, ALIGNMENTS]
    for row in rows:
        measurement = row.measurement
        ratio = row.ratio or measurement.seconds / rows[0].measurement.seconds
        python_mb = _format_megabytes(measurement.python_mb)
        jvm_mb = _format_megabytes(measurement.jvm_mb)
        lines.append((row.run, row.input, f"{measurement.seconds:.1f}", f"{ratio:.2f}", python_mb, jvm_mb, row.note))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _format_megabytes(megabytes: float) -> str:
    return f"{megabytes:,.0f}" if megabytes else ""


def describe_machine() -> str:
    """Describe the cores, the memory, and the versions of Java, Python, Spark and Delta."""
    core_count = len(os.sched_getaffinity(0))
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    java_output = subprocess.run(["java", "--version"], capture_output=True, text=True, check=True).stdout
    java_version = java_output.splitlines()[0]
    spark_version = version("pyspark")
    delta_version = SPARK_RELEASES[parse_spark_release(spark_version)].delta_version
    return (
        f"{core_count} cores of {_read_processor_name()}, {memory_gib:.0f} GiB; {java_version}, "
        f"Python {platform.python_version()}, Spark {spark_version}, Delta {delta_version}"
    )


def _read_processor_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if "model name" in line:
            return line.partition(":")[2].strip()
    return platform.machine()


def save_results(directory: Path, case_name: str, rows: list[ResultRow], **context: object) -> None:
    """Write `rows` and `context` to a JSON file in `directory`, named for the current time and the case."""
    directory.mkdir(parents=True, exist_ok=True)
    now = datetime.now(UTC)
    record = {"case": case_name, "at": now.isoformat(), **context, "rows": [asdict(row) for row in rows]}
    (directory / f"{now:%Y%m%d-%H%M%S}-{case_name}.json").write_text(json.dumps(record, indent=2))
