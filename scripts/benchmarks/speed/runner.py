"""Run drift-spark and the other contenders, each in a new process and an empty directory."""

import hashlib
import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from speed import agreement, environments
from speed.data import DataCache, TableSpec, ensure_directory
from speed.environments import REPOSITORY_ROOT
from speed.job import REPORT_FILE, TIMESTAMP_COLUMN, Job
from speed.measure import BenchmarkError, Measurement, measure_command

PYTHON = Path(sys.executable)
DRIFT_SPARK = PYTHON.with_name("drift-spark")
CONFIG_FILE = "monitor.yaml"
STORE_DIRECTORY = "store"


@dataclass(frozen=True)
class MonitorSpec:
    """A monitor without its source, which is everything that its baseline depends on."""

    name: str
    reference: TableSpec
    settings: dict[str, Any] = field(default_factory=dict)
    """Top-level config keys that are added to the default config."""


class ScoreRun(NamedTuple):
    measurement: Measurement
    directory: Path
    """The directory that holds the run's config and store."""


@dataclass
class Runner:
    work_directory: Path
    scale: float
    timeout_seconds: float
    peer_python: str
    peer_row_counts: dict[str, int]
    score_cache: dict[tuple[str, TableSpec, str], ScoreRun] = field(default_factory=dict)
    """The runs of `score_table` in this round, by (monitor name, table, scan)."""

    @property
    def data(self) -> DataCache:
        return DataCache(self.work_directory / "data")

    def create_run_directory(self, name: str) -> Path:
        """Create an empty directory, and delete any earlier one of that name."""
        directory = self.work_directory / "runs" / name
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        return directory

    def run_command(self, directory: Path, command: Sequence[str | Path], python: Path = PYTHON) -> Measurement:
        """Measure `command` in the environment of `python`, and print progress to stderr."""
        print(f"  {directory.name} ...", end="", file=sys.stderr, flush=True)
        measurement = measure_command(command, directory, environments.build_variables(python), self.timeout_seconds)
        print(f" {measurement.seconds:.1f} s", file=sys.stderr)
        return measurement

    def run_contender(self, name: str, step: str, job: Job, python: Path = PYTHON) -> Measurement:
        """Measure the function `step` of the module `speed.contenders.<name>_job`."""
        module = f"speed.contenders.{name.replace('-', '_')}_job"
        command = [str(python), "-m", module, step, json.dumps(asdict(job))]
        directory = Path(job.output_directory)
        measurement = self.run_command(directory, command, python)
        report = json.loads((directory / REPORT_FILE).read_text())
        return replace(measurement, job_report=report)

    def build_job(self, directory: Path, table: TableSpec, baseline_directory: Path) -> Job:
        return Job(
            output_directory=str(directory),
            source_directory=str(self.data.ensure_parquet(table)),
            baseline_directory=str(baseline_directory),
            config_path=str(directory / CONFIG_FILE),
            numeric_features=table.shape.numeric_features,
            categorical_features=table.shape.categorical_features,
            start_time=table.start_time.isoformat(),
            day_count=table.day_count,
            spark_properties=self.spark_properties,
        )

    @cached_property
    def spark_properties(self) -> dict[str, str]:
        """The cores and heap size of drift-spark's session.

        Reading them starts one session, which also downloads Delta's jars before anything is timed.
        """

        def probe_session(directory: Path) -> None:
            self.run_contender("bare", "read_session_properties", Job(str(directory)))

        directory = ensure_directory(self._prepared_directory / "session", probe_session)
        return dict(json.loads((directory / REPORT_FILE).read_text()))

    def ensure_peer_environment(self, peer: str) -> Path:
        """Return the Python of the peer's environment, which is created on first use."""
        return environments.ensure_environment(peer, self.work_directory / "envs" / peer, self.peer_python)

    def ensure_peer_baseline(self, peer: str, reference: TableSpec) -> Path:
        """Return the directory of what the peer fitted on `reference`. The fit is cached, and is not timed."""

        def fit_peer(directory: Path) -> None:
            job = self.build_job(directory, reference, directory)
            self.run_contender(peer, "fit", job, self.ensure_peer_environment(peer))

        name = f"{peer}-{environments.read_pinned_version(peer)}-{reference.name}"
        return ensure_directory(self.work_directory / "fitted" / name, fit_peer)

    def run_baseline(self, monitor: MonitorSpec, scan: str = "sql") -> Measurement:
        """Measure `drift-spark baseline`, and cache its store as the starting point of later runs."""
        directory = self.create_run_directory(f"baseline-{scan}-{monitor.name}")
        source = {"path": str(self.data.ensure_parquet(monitor.reference))}
        self._write_config(directory, monitor, source, scan)
        measurement = self.run_command(directory, [DRIFT_SPARK, "baseline", CONFIG_FILE])

        def copy_store(destination: Path) -> None:
            shutil.copytree(directory / STORE_DIRECTORY, destination / STORE_DIRECTORY)

        cache_directory = self._get_baseline_directory(monitor)
        shutil.rmtree(cache_directory, ignore_errors=True)
        ensure_directory(cache_directory, copy_store)
        return measurement

    def ensure_baseline_store(self, monitor: MonitorSpec) -> Path:
        """Return a store that holds only the monitor's baseline."""
        cache_directory = self._get_baseline_directory(monitor)
        if not cache_directory.exists():
            self.run_baseline(monitor)
        return cache_directory / STORE_DIRECTORY

    def ensure_textbook_baseline(self, monitor: MonitorSpec) -> Path:
        """Return a directory that holds the monitor's bins in the textbook job's format."""
        store = self.ensure_baseline_store(monitor)
        reference_files = self.data.list_files(monitor.reference)
        return ensure_directory(
            store.with_name("textbook"), lambda directory: agreement.write_bins(store, reference_files, directory)
        )

    def create_monitor_directory(self, name: str, monitor: MonitorSpec, source: Path, **source_options: Any) -> Path:
        """Create a directory with a config, and a store that has a baseline and no results."""
        directory = self.create_run_directory(name)
        shutil.copytree(self.ensure_baseline_store(monitor), directory / STORE_DIRECTORY)
        self._write_config(directory, monitor, {"path": str(source), **source_options})
        return directory

    def run_monitor(
        self, directory: Path, expected_row_count: int, command: Sequence[str | Path] = (DRIFT_SPARK, "score")
    ) -> Measurement:
        """Measure `command` on the config in `directory`, and check that its results cover every row."""
        measurement = self.run_command(directory, [*command, CONFIG_FILE])
        check_row_count(directory, expected_row_count)
        return measurement

    def score_table(self, monitor: MonitorSpec, table: TableSpec, scan: str = "sql") -> ScoreRun:
        """Measure `drift-spark score` on a whole table. The cases of one round share the run."""
        key = (monitor.name, table, scan)
        if key not in self.score_cache:
            name = f"score-{scan}-{monitor.name}-{table.name}"
            directory = self.create_monitor_directory(name, monitor, self.data.ensure_parquet(table), scan=scan)
            self.score_cache[key] = ScoreRun(self.run_monitor(directory, table.row_count), directory)
        return self.score_cache[key]

    def _write_config(
        self, directory: Path, monitor: MonitorSpec, source: dict[str, Any], reference_scan: str = "sql"
    ) -> None:
        reference_path = self.data.ensure_parquet(monitor.reference)
        config = {
            "name": "bench",
            "source": {"format": "parquet", **source},
            "timestamp": TIMESTAMP_COLUMN,
            "window": "1d",
            "reference": {"source": {"path": str(reference_path), "format": "parquet", "scan": reference_scan}},
            "features": monitor.reference.shape.features,
            "schedule": {"stale_after": 0},  # The generated days are in the past.
            "store": {"path": STORE_DIRECTORY},
        }
        (directory / CONFIG_FILE).write_text(yaml.safe_dump(config | monitor.settings, sort_keys=False))

    def _get_baseline_directory(self, monitor: MonitorSpec) -> Path:
        return self._prepared_directory / f"{monitor.name}-{monitor.reference.name}"

    @cached_property
    def _prepared_directory(self) -> Path:
        """The cache of untimed set-up. Its name is a hash of drift-spark's code, so a code change invalidates it."""
        source_files = sorted((REPOSITORY_ROOT / "drift_spark").rglob("*.py"))
        code = b"".join(file.read_bytes() for file in source_files)
        return self.work_directory / "prepared" / hashlib.sha256(code).hexdigest()[:12]


def check_row_count(directory: Path, expected_row_count: int) -> None:
    """Raise `BenchmarkError` unless each feature's results cover every row. A run that skips rows would look fast."""
    results = agreement.read_unsegmented_rows(directory / STORE_DIRECTORY / "results", "feature", "n_rows")
    row_counts = set(results.groupby("feature")["n_rows"].sum().tolist())
    if row_counts != {expected_row_count}:
        raise BenchmarkError(
            f"{directory.name}: the results cover {sorted(row_counts)} rows, expected {expected_row_count}"
        )
