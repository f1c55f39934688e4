"""The protocol between the runner and a contender.

Every peer's environment imports this module, so it may use only the standard library.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

TIMESTAMP_COLUMN = "event_time"
REPORT_FILE = "job_report.json"
JobReport = dict[str, float | str]
"""The timings, result counts and settings that a contender returns, by name."""


@dataclass(frozen=True)
class Job:
    """The arguments of a contender's step."""

    output_directory: str
    source_directory: str = ""
    """A directory of Parquet files, each of which holds rows of one day."""
    baseline_directory: str = ""
    """The directory in which the contender saves what it fitted on the reference."""
    config_path: str = ""
    """The path of a drift-spark config."""
    numeric_features: list[str] = field(default_factory=list)
    categorical_features: list[str] = field(default_factory=list)
    start_time: str = ""
    """The start of the source's first day, in ISO 8601."""
    day_count: int = 0
    table_paths: list[str] = field(default_factory=list)
    """The Delta tables to which the bare job appends."""
    spark_properties: dict[str, str] = field(default_factory=dict)
    """The cores and heap size of drift-spark's own session."""

    @property
    def features(self) -> list[str]:
        return self.numeric_features + self.categorical_features

    @property
    def files(self) -> list[Path]:
        return sorted(Path(self.source_directory).glob("*.parquet"))

    @property
    def files_by_day(self) -> dict[str, list[str]]:
        """The source's file paths, by the day in their name: "0030" for day-0030-1.parquet."""
        files_by_day: dict[str, list[str]] = {}
        for file in self.files:
            day = file.stem.split("-")[1]
            files_by_day.setdefault(day, []).append(str(file))
        return files_by_day


@contextmanager
def record_duration(report: JobReport, name: str) -> Iterator[None]:
    """Add the block's duration in seconds to `report[name]`."""
    start_time = time.perf_counter()
    yield
    report[name] = float(report.get(name, 0)) + time.perf_counter() - start_time


def run_requested_step(*steps: Callable[[Job], JobReport]) -> None:
    """Run the step that the command line names, and write its report to `REPORT_FILE`.

    This is a contender's entry point. Its two arguments are the name of one of `steps`, and the `Job` as JSON.
    """
    step_name, job_json = sys.argv[1:]
    job = Job(**json.loads(job_json))
    steps_by_name = {step.__name__: step for step in steps}
    report = steps_by_name[step_name](job)
    Path(job.output_directory, REPORT_FILE).write_text(json.dumps(report))
