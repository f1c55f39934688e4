"""Spark Connect, a catalog, and a killed process."""

import os
import signal

import pyspark
import pytest
from deltalake import DeltaTable

from tests import stores
from tests.deployed import SHIFTED_DAY, assert_matches_memory_run, write_source_and_config
from tests.deployment.restricted_proxy import start_restricted_proxy
from tests.processes import (
    CLI_EXECUTABLE,
    LOOPBACK,
    SPARK_BIN,
    assert_pytest_passes,
    build_conf_arguments,
    build_delta_options,
    find_free_port,
    run_process,
    start_process,
    wait_for_line,
    wait_until,
)
from tests.session_settings import JVM_OPTIONS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def connect_url(tmp_path_factory):
    port = find_free_port()
    log_path = tmp_path_factory.mktemp("connect") / "server.log"
    binding = {"spark.connect.grpc.binding.address": LOOPBACK, "spark.connect.grpc.binding.port": port}
    server_arguments = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    if pyspark.__version__.startswith("3."):  # The pyspark 3 wheel does not include the Connect server.
        server_arguments = ["--packages", "org.apache.spark:spark-connect_2.12:3.5.7", *server_arguments]
    command = [SPARK_BIN / "spark-submit", *build_delta_options(), *build_conf_arguments(binding), *server_arguments]
    # The server lasts minutes, so it gets the optimizing compiler, unlike the other subprocesses.
    with start_process(command, log_path, JAVA_TOOL_OPTIONS=" ".join(["-XX:+UseParallelGC", *JVM_OPTIONS])) as process:
        wait_for_line("Spark Connect server started", process, log_path)
        yield f"sc://{LOOPBACK}:{port}"


@pytest.mark.every_spark
def test_the_scenario_passes_through_spark_connect(connect_url, tmp_path):
    """Each Spark uses its default mode, so Spark 4 covers ANSI mode and Spark 3.5 the other."""
    # pyspark cannot mix classic and Connect sessions in one process. The invalid JAVA_HOME rules out a local JVM.
    assert_pytest_passes(tmp_path, "tests/test_end_to_end.py", SPARK_REMOTE=connect_url, JAVA_HOME=tmp_path)


def test_the_file_cases_pass_through_spark_connect(connect_url, tmp_path):
    files = [
        "tests/spark/sources/test_files.py",
        "tests/spark/sources/test_misreads.py",
        "tests/store/locking/test_locks.py",
    ]
    exclude_classic_only = "not scan_reads and not killed_create"
    assert_pytest_passes(tmp_path, *files, "-k", exclude_classic_only, SPARK_REMOTE=connect_url, JAVA_HOME=tmp_path)


def test_nested_columns_text_and_embeddings_pass_through_spark_connect(connect_url, tmp_path):
    files = ["tests/spark/sources/test_elements.py", "tests/spark/descriptors/test_descriptors.py"]
    assert_pytest_passes(tmp_path, *files, "-m", "not slow", SPARK_REMOTE=connect_url, JAVA_HOME=tmp_path)


def test_a_monitor_runs_on_a_restricted_platform(connect_url, tmp_path):
    with start_restricted_proxy(connect_url) as (url, rejection_counts):
        assert_pytest_passes(tmp_path, "tests/deployment/restricted_suite.py", SPARK_REMOTE=url, JAVA_HOME=tmp_path)
    assert set(rejection_counts) == {"conf", "persist", "time travel", "OPTIMIZE", "VACUUM"}


def test_a_store_in_a_catalog_can_be_queried_from_another_application(tmp_path):
    run_process([CLI_EXECUTABLE, "run", write_source_and_config(tmp_path, store={"schema": "watch"})], tmp_path)
    queries = """
        SELECT sum(n_rows) FROM watch.results WHERE segment_key IS NULL AND feature = 'x';
        SELECT feature FROM watch.latest_results WHERE segment_key IS NULL AND status = 'drift';
        SELECT DISTINCT feature FROM watch.incidents WHERE feature IS NOT NULL;
        SELECT share FROM watch.result_bins WHERE segment_key IS NULL AND label = 'red'
        ORDER BY window_start DESC LIMIT 1
    """
    result = run_process([SPARK_BIN / "spark-sql", *build_delta_options(), "-S", "-e", queries], tmp_path)
    red_proportion = (stores.generate_day_rows(SHIFTED_DAY).colour == "red").mean()
    assert result.stdout.split() == [str(3 * stores.ROWS_PER_DAY), "x", "x", str(red_proportion)]


def test_the_run_after_a_sigkill_gives_the_tables_of_an_uninterrupted_run(tmp_path):
    command = [CLI_EXECUTABLE, "run", write_source_and_config(tmp_path)]
    log_path = tmp_path / "killed.log"
    first_results_commit = tmp_path / "store" / "results" / "_delta_log" / f"{1:020}.json"
    with start_process(command, log_path) as process:
        wait_until(first_results_commit.exists, process, log_path)
        os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL
    has_files = [bool(DeltaTable(tmp_path / "store" / name).file_uris()) for name in ("results", "alerts", "runs")]
    assert has_files == [True, False, False]
    run_process(command, tmp_path)
    assert_matches_memory_run(tmp_path)
