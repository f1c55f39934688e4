"""The bundle on a standalone cluster of a master and two workers."""

import os
import re
import signal
import time
import venv
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import pytest

from tests.deployed import assert_matches_memory_run, write_source_and_config
from tests.processes import (
    LOOPBACK,
    PROCESS_TIMEOUT_SECONDS,
    SPARK_BIN,
    build_conf_arguments,
    find_free_port,
    run_process,
    run_script,
    start_process,
    wait_for_line,
    wait_until,
)

pytestmark = pytest.mark.slow


class Cluster(NamedTuple):
    url: str
    workers: dict[Path, Popen]
    """The worker processes, by work directory."""


@pytest.fixture(scope="module")
def bundle_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist") / "bundle"
    run_script("bundle", "--out", output_directory)
    return output_directory


def start_daemon(class_name, log_path, *arguments):
    """Return a context manager that runs a standalone "Master" or "Worker"."""
    command = [SPARK_BIN / "spark-class", f"org.apache.spark.deploy.{class_name.lower()}.{class_name}"]
    options = ["--host", LOOPBACK, "--webui-port", "0", *arguments]
    return start_process([*command, *options], log_path, SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    port = find_free_port()
    master_url = f"spark://{LOOPBACK}:{port}"
    master_log_path = directory / "master.log"
    with ExitStack() as stack:
        master = stack.enter_context(start_daemon("Master", master_log_path, "--port", str(port)))
        wait_for_line("ALIVE", master, master_log_path)
        workers = {}
        for work_directory in (directory / "worker1", directory / "worker2"):
            options = ["--cores", "1", "--memory", "1g", "--work-dir", work_directory, master_url]
            worker_log_path = work_directory.with_suffix(".log")
            workers[work_directory] = stack.enter_context(start_daemon("Worker", worker_log_path, *options))
        wait_until(lambda: master_log_path.read_text().count("Registering worker") == 2, master, master_log_path)
        yield Cluster(master_url, workers)


@contextmanager
def submit_job(bundle_directory, cluster, config, log_path, *extra_options):
    """Submit the bundle with a Python that has no packages, and yield the process. On exit, assert that it succeeds."""
    venv.create(log_path.parent / "bare", symlinks=True)
    python = log_path.parent / "bare" / "bin" / "python"
    settings = {
        "spark.log.level": "INFO",
        "spark.ui.enabled": "false",
        "spark.locality.wait": 0,
        "spark.sql.shuffle.partitions": 4,
    }
    options = ["--master", cluster.url, "--jars", bundle_directory / "jars" / "*.jar", *build_conf_arguments(settings)]
    command = [SPARK_BIN / "spark-submit", *options, *extra_options, bundle_directory / "run.py", config]
    with start_process(command, log_path, PYSPARK_PYTHON=python, PYTHONPATH=bundle_directory / "lib") as job:
        yield job
        assert job.wait(PROCESS_TIMEOUT_SECONDS) == 0, log_path.read_text()[-3000:]


def find_task_ids(log_path, event, executor_id):
    """Return the ids of the executor's tasks for which the log has `event`: "Starting" or "Finished"."""
    return set(re.findall(rf"{event} task .*\(TID (\d+)\).*executor {executor_id}\b", log_path.read_text()))


def find_running_task_ids(log_path, executor_id):
    return find_task_ids(log_path, "Starting", executor_id) - find_task_ids(log_path, "Finished", executor_id)


def test_the_bundle_excludes_the_packages_that_the_platform_provides(bundle_directory):
    packages = {path.name for path in (bundle_directory / "lib").iterdir()}
    assert "numpy" in packages
    assert not packages & {"pyspark", "py4j", "delta"}


def test_the_arrow_scan_finds_its_libraries_in_the_bundles_archive(bundle_directory, cluster, tmp_path):
    config_path = write_source_and_config(tmp_path, source={"path": "data", "scan": "arrow"})
    archive_options = [
        "--archives",
        f"{bundle_directory}.tar.gz#drift",
        *build_conf_arguments({"spark.executorEnv.PYTHONPATH": "drift/lib"}),
    ]
    with submit_job(bundle_directory, cluster, config_path, tmp_path / "job.log", *archive_options):
        pass
    assert_matches_memory_run(tmp_path)


def test_a_cluster_that_loses_an_executor_gives_the_expected_tables(bundle_directory, cluster, tmp_path):
    log_path = tmp_path / "job.log"
    config_url = write_source_and_config(tmp_path).as_uri()  # A URL is read through Spark.
    work_directory, worker = next(iter(cluster.workers.items()))
    with submit_job(bundle_directory, cluster, config_url, log_path) as job:
        wait_for_line("Counting windows", job, log_path)
        executor_id = max(work_directory.glob("app-*/*")).name  # Application ids start with the time.
        executor_pid = int(run_process(["pgrep", "-P", str(worker.pid), "java"], tmp_path).stdout)
        os.kill(executor_pid, signal.SIGSTOP)  # Keeps its task from finishing before the SIGKILL.
        time.sleep(2)
        wait_until(lambda: find_running_task_ids(log_path, executor_id), job, log_path)
        os.kill(executor_pid, signal.SIGKILL)
    assert find_task_ids(log_path, "Finished", 0)
    assert find_task_ids(log_path, "Finished", 1)
    assert f"Lost executor {executor_id} " in log_path.read_text()
    assert re.search(r"Finished task \d+\.1 ", log_path.read_text()), "No task was retried"
    assert_matches_memory_run(tmp_path)
