"""Resolve Delta's jars, which pyspark lacks. Spark's resolver downloads them once; later runs need no network."""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark

from drift_spark.core.errors import DriftError
from drift_spark.spark.runtime.versions import get_delta_coordinate

log = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drift-spark"


def resolve_delta_jars() -> list[Path]:
    """Return the jars that match the installed pyspark."""
    # Spark has its own copy of Delta's other dependencies.
    return resolve_maven_jars(get_delta_coordinate(pyspark.__version__), ("io.delta", "io.unitycatalog"))


def resolve_maven_jars(coordinate: str, group_prefixes: tuple[str, ...] = ("",)) -> list[Path]:
    """Return the jars of `coordinate` and its dependencies whose group starts with one of `group_prefixes`."""
    jar_directory = get_cache_directory() / coordinate.replace(":", "-")
    if not jar_directory.is_dir():
        _download_jars(coordinate, group_prefixes, jar_directory)
    return sorted(jar_directory.glob("*.jar"))


def _download_jars(coordinate: str, group_prefixes: tuple[str, ...], jar_directory: Path) -> None:
    """Download to a temporary directory and rename it, so that `jar_directory` is either complete or absent."""
    log.info("Fetching %s, once", coordinate)
    jar_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar_directory.parent) as ivy_directory:
        process = _submit_empty_job(coordinate, ivy_directory)
        if process.returncode:
            cause = _find_failure_cause(process.stderr)
            raise DriftError(
                f"Could not fetch {coordinate}: {cause}. Without a network, put its jars in {jar_directory}"
            )
        download_directory = Path(ivy_directory, "jars")
        for jar in download_directory.iterdir():
            if not jar.name.startswith(group_prefixes):
                jar.unlink()
        try:
            download_directory.rename(jar_directory)
        except OSError:
            if not jar_directory.is_dir():  # Otherwise a concurrent process has downloaded the same jars.
                raise


def _submit_empty_job(coordinate: str, ivy_directory: str) -> subprocess.CompletedProcess[str]:
    """Run spark-submit on an empty script, which makes it resolve `coordinate` into `ivy_directory`."""
    from pyspark.find_spark_home import _find_spark_home

    empty_script = Path(ivy_directory, "nothing.py")
    empty_script.touch()
    spark_submit = Path(_find_spark_home(), "bin", "spark-submit")
    options = ["--master", "local", "--packages", coordinate, "--conf", f"spark.jars.ivy={ivy_directory}"]
    return subprocess.run(
        [str(spark_submit), *options, str(empty_script)],
        env=os.environ | {"PYSPARK_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )


def _find_failure_cause(stderr: str) -> str:
    """Return the first line of `stderr` that names an exception, or else its last 300 characters."""
    for line in stderr.splitlines():
        if "Exception" in line:
            return line
    return stderr[-300:]
