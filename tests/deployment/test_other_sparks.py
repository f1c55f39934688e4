"""The bundle on each older Spark release, the lowest dependency versions, and Iceberg."""

import pytest

from drift_spark.spark.runtime.jars import resolve_maven_jars
from tests.deployed import assert_matches_memory_run, write_source_and_config
from tests.deployment.environments import set_up_environment
from tests.processes import assert_pytest_passes, run_process, run_script, write_spark_defaults

pytestmark = pytest.mark.slow
ICEBERG_RUNTIME = "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"
"""Iceberg has no runtime for Spark 4.2 or 4.3."""


def assert_pytest_passes_in(environment_name, directory, *arguments, **variables):
    environment = set_up_environment(environment_name)
    launcher = [environment.python, "-m", "pytest"]
    assert_pytest_passes(directory, *arguments, launcher=launcher, **environment.variables, **variables)


def test_the_scenario_passes_on_the_lowest_dependencies(tmp_path):
    click_filter = "ignore:'click.:DeprecationWarning"  # The lowest typer imports names that click has deprecated.
    assert_pytest_passes_in("lowest", tmp_path, "tests/test_end_to_end.py", "-W", click_filter)


@pytest.mark.parametrize("spark_release", ["3.5", "4.0", "4.1", "4.2"])
def test_the_bundle_runs_on_a_python_without_packages(spark_release, tmp_path):
    environment = set_up_environment(spark_release)
    bundle_directory = tmp_path / "bundle"
    run_script("bundle", "--spark", spark_release, "--out", bundle_directory)
    run_process([environment.python, "-m", "venv", "--without-pip", "bare"], tmp_path)
    command = [environment.spark_submit, "--jars", bundle_directory / "jars" / "*.jar", bundle_directory / "run.py"]
    python_variables = {"PYSPARK_PYTHON": tmp_path / "bare" / "bin" / "python", "PYTHONPATH": bundle_directory / "lib"}
    run_process([*command, write_source_and_config(tmp_path)], tmp_path, **environment.variables | python_variables)
    assert_matches_memory_run(tmp_path)


def test_an_iceberg_table_is_a_source(tmp_path):
    settings = {
        "spark.driver.extraClassPath": resolve_maven_jars(ICEBERG_RUNTIME)[0],
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": tmp_path / "warehouse",
        "spark.sql.catalogImplementation": "in-memory",
    }
    write_spark_defaults(tmp_path, settings)
    assert_pytest_passes_in("4.1", tmp_path, "tests/deployment/iceberg_suite.py", SPARK_CONF_DIR=tmp_path)
