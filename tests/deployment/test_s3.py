"""Sources and stores on an S3 server on loopback give the same tables as an in-memory run."""

import os
import shutil
import signal
import sys
from contextlib import ExitStack

import pytest

from tests import s3, stores
from tests.deployed import assert_matches_memory_run, run_in_memory, write_source_and_config
from tests.processes import REPOSITORY_ROOT, assert_pytest_passes, run_process, start_process, wait_for_line, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed`, as from conda-forge's seaweedfs"),
]
PAIR_COUNT = int(os.environ.get("DRIFT_SPARK_TEST_PAIRS", 5))
"""The number of days on which two runs overlap."""


@pytest.fixture(scope="module")
def s3_environment(tmp_path_factory):
    with s3.start_s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


def test_the_file_cases_pass_on_s3(s3_environment, tmp_path):
    """Spark finds its S3 jars only if the class path in spark-defaults.conf is preserved."""
    files = ["tests/spark/sources/test_files.py", "tests/spark/sources/test_misreads.py"]
    assert_pytest_passes(tmp_path, *files, **s3_environment)


def test_the_run_after_a_sigkill_gives_the_tables_of_an_uninterrupted_run(s3_environment, tmp_path):
    endpoint = s3_environment[s3.ENDPOINT_VARIABLE]
    base_url = f"s3a://{s3.BUCKET}/killed"
    locations = {"source": {"path": f"{base_url}/data"}, "store": {"path": f"{base_url}/store"}}
    command = [sys.executable, REPOSITORY_ROOT / "jobs" / "run.py", write_source_and_config(tmp_path, **locations)]
    s3.upload_path(tmp_path / "data", "killed/data", endpoint)
    filesystem = s3.create_s3_filesystem(endpoint)
    first_results_commit = f"{s3.BUCKET}/killed/store/results/_delta_log/{1:020}.json"
    log_path = tmp_path / "killed.log"
    with start_process(command, log_path, PYTHONPATH=REPOSITORY_ROOT, **s3_environment) as process:
        wait_until(lambda: filesystem.get_file_info(first_results_commit).is_file, process, log_path)
        os.killpg(process.pid, signal.SIGKILL)
    run_process(command, tmp_path, PYTHONPATH=REPOSITORY_ROOT, **s3_environment)
    s3.download_directory("killed/store", tmp_path / "store", endpoint)
    assert len(stores.read_store_table(tmp_path, "runs")) == 1
    assert_matches_memory_run(tmp_path)


def wait_for_all_drivers(text, drivers):
    for log_path, driver in drivers.items():
        wait_for_line(text, driver, log_path)


def test_overlapping_runs_of_two_drivers_lose_nothing(s3_environment, tmp_path):
    """Both drivers start each day's run simultaneously. On the first day they also race to create the tables."""
    endpoint = s3_environment[s3.ENDPOINT_VARIABLE]
    local_directory = tmp_path / "local"
    stores.write_source_file(local_directory, "reference", stores.generate_days(0, stores.REFERENCE_DAYS))
    s3.upload_path(local_directory / "data", "pairs/data", endpoint)
    days = range(stores.REFERENCE_DAYS, stores.REFERENCE_DAYS + PAIR_COUNT)
    arguments = [f"s3a://{s3.BUCKET}/pairs", tmp_path, *map(str, days)]
    command = [sys.executable, "-m", "tests.deployment.run_daily", *arguments]
    with ExitStack() as stack:
        drivers = {}
        for log_path in (tmp_path / "one.log", tmp_path / "other.log"):
            driver_context = start_process(command, log_path, PYTHONPATH=REPOSITORY_ROOT, **s3_environment)
            drivers[log_path] = stack.enter_context(driver_context)
        for day in days:
            shift = 2 if day % 4 == 0 else 0
            stores.write_source_file(local_directory, day, stores.generate_day_rows(day, shift=shift))
            s3.upload_path(local_directory / "data" / f"{day}.parquet", f"pairs/data/{day}.parquet", endpoint)
            wait_for_all_drivers(f"waiting for day {day}", drivers)
            (tmp_path / f"start-{day}").touch()
            wait_for_all_drivers(f"scored day {day}", drivers)
    s3.download_directory("pairs/store", tmp_path / "store", endpoint)
    runs = stores.read_store_table(tmp_path, "runs")
    assert list(runs.status) == ["succeeded"] * 2 * PAIR_COUNT
    assert runs.windows_written.sum() == PAIR_COUNT
    last_run_time = stores.get_day_start(days[-1] + 1).timestamp() + 12 * 3600
    run_in_memory(local_directory, stores.build_settings(local_directory), lambda: last_run_time)
    stores.assert_same_tables(tmp_path, local_directory)
