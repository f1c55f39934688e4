"""Subprocess helpers for the CLI, spark-submit and Spark's servers. All servers listen on loopback only."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark

from tests.session_settings import COMMON_JVM_OPTIONS

REPOSITORY_ROOT = Path(__file__).parent.parent
SPARK_BIN = Path(pyspark.__file__).parent / "bin"
CLI_EXECUTABLE = Path(sys.executable).with_name("drift-spark")
LOOPBACK = "127.0.0.1"
PROCESS_TIMEOUT_SECONDS = 1200
# These JVMs are too short-lived to benefit from the optimizing compiler. Without it, the code cache defaults to 48 MB.
_JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseParallelGC -XX:MetaspaceSize=256m"
_UNINHERITED_VARIABLES = ("SPARK_REMOTE", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


def build_environment(**overrides):
    """Return a subprocess's environment, without _UNINHERITED_VARIABLES."""
    environment = {name: value for name, value in os.environ.items() if name not in _UNINHERITED_VARIABLES}
    defaults = {
        "SPARK_HOME": SPARK_BIN.parent,
        "SPARK_LOCAL_IP": LOOPBACK,
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_TOOL_OPTIONS": " ".join([_JAVA_OPTIONS, *COMMON_JVM_OPTIONS]),
    }
    for name, value in (defaults | overrides).items():
        environment[name] = str(value)
    return environment


def run_process(command, directory, expected_status=0, **variables):
    """Run `command` in `directory` with the environment `variables`, and assert its exit status."""
    result = subprocess.run(
        command,
        cwd=directory,
        env=build_environment(**variables),
        capture_output=True,
        text=True,
        timeout=PROCESS_TIMEOUT_SECONDS,
    )
    assert result.returncode == expected_status, result.stdout[-6000:] + result.stderr[-3000:]
    return result


def run_script(name, *arguments):
    """Run a script in scripts/. It selects its own Spark, so SPARK_HOME is not set to that of this process."""
    command = [REPOSITORY_ROOT / "scripts" / name, *arguments]
    subprocess.run(command, check=True, timeout=PROCESS_TIMEOUT_SECONDS)


@contextmanager
def start_process(command, log_path, **variables):
    """Start `command` in the directory of `log_path`, and yield the process. Kill its process group on exit."""
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            command,
            cwd=log_path.parent,
            env=build_environment(**variables),
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, process, log_path):
    """Poll until `condition()` is true. Fail with the end of the log if `process` exits or the wait times out."""
    deadline = time.monotonic() + PROCESS_TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, log_path.read_text()[-3000:]
        assert time.monotonic() < deadline, log_path.read_text()[-3000:]
        time.sleep(0.02)


def wait_for_line(text, process, log_path):
    wait_until(lambda: text in log_path.read_text(), process, log_path)


def assert_pytest_passes(directory, *arguments, launcher=(sys.executable, "-m", "pytest"), **variables):
    """Assert that pytest passes and skips nothing in a subprocess, and return the subprocess's standard output.

    `launcher` is the command that receives pytest's `arguments`. Temporary files are created under `directory`.
    """
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={directory / 'inner'}"]
    result = run_process([*launcher, *options, *arguments], REPOSITORY_ROOT, **variables)
    summaries = re.findall(r"^\d+ passed.*", result.stdout, re.MULTILINE)
    assert summaries, result.stdout[-3000:]
    assert "skipped" not in summaries[-1], summaries[-1]
    return result.stdout


def find_free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def build_conf_arguments(settings):
    """Return spark-submit's `--conf key=value` arguments for `settings`."""
    arguments = []
    for key, value in settings.items():
        arguments.extend(["--conf", f"{key}={value}"])
    return arguments


def build_delta_options():
    """Return the options that give a third-party Spark application Delta's jars and conf/spark.properties."""
    from drift_spark.spark.runtime.jars import resolve_delta_jars

    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.ui.retainedExecutions": 10,
        "spark.databricks.delta.snapshotPartitions": 1,
        # Outside UTC, Delta would replay a table's log after each commit to verify its checksum.
        "spark.databricks.delta.allFilesInCrc.verificationMode.forceOnNonUTC.enabled": "false",
    }
    return [
        *("--master", "local[2]"),
        *("--driver-memory", "4g"),
        *("--properties-file", REPOSITORY_ROOT / "conf" / "spark.properties"),
        *("--driver-class-path", os.pathsep.join(map(str, resolve_delta_jars()))),
        *build_conf_arguments(settings),
    ]


def write_spark_defaults(directory, settings):
    """Write `settings` to spark-defaults.conf in `directory`, for use as SPARK_CONF_DIR."""
    lines = [f"{key} {value}\n" for key, value in settings.items()]
    (directory / "spark-defaults.conf").write_text("".join(lines))
