"""The exit status of spark-submit, configs at URLs, and the examples in conf/."""

import pytest
import yaml

from drift_spark import ConfigError, Monitor
from drift_spark.config.load import load_config
from drift_spark.spark.runtime.session import SQL_SETTINGS
from tests.deployed import write_source_and_config
from tests.processes import REPOSITORY_ROOT, SPARK_BIN, run_process

SUBMIT_COMMAND = [SPARK_BIN / "spark-submit", REPOSITORY_ROOT / "jobs" / "run.py"]


def test_spark_submit_exits_with_2_on_an_invalid_config(tmp_path):
    config_path = write_source_and_config(tmp_path, segmnets=["shop"])
    result = run_process([*SUBMIT_COMMAND, config_path], tmp_path, expected_status=2)
    assert "did you mean 'segments'" in result.stdout + result.stderr
    assert not (tmp_path / "store").exists()


@pytest.mark.every_spark
def test_a_config_at_a_url_finds_the_defaults_in_its_directory(spark):
    config = Monitor(spark, (REPOSITORY_ROOT / "conf" / "monitors" / "orders.yaml").as_uri()).config
    assert (config.name, config.timezone) == ("orders", "Europe/Paris")


@pytest.mark.parametrize(("name", "cause"), [("absent.yaml", "does not exist"), ("empty.yaml", "is empty")])
def test_a_url_that_holds_no_config_is_a_config_error(spark, tmp_path, name, cause):
    (tmp_path / "empty.yaml").touch()
    with pytest.raises(ConfigError, match=f"cannot be read: .*{cause}"):
        Monitor(spark, (tmp_path / name).as_uri())


@pytest.mark.parametrize("name", ["orders", "churn"])
def test_the_example_monitors_load_with_their_defaults(name):
    config = load_config(REPOSITORY_ROOT / "conf" / "monitors" / f"{name}.yaml")
    assert (config.name, config.timezone, config.store.schema_) == (name, "Europe/Paris", "monitoring")


@pytest.mark.parametrize("name", ["kubernetes", "databricks"])
def test_the_scheduler_examples_are_yaml_that_names_the_job(name):
    example_text = (REPOSITORY_ROOT / "conf" / "schedulers" / f"{name}.yaml").read_text()
    assert "/run.py" in str(yaml.safe_load(example_text))


def test_the_example_properties_agree_with_the_jobs_own_settings():
    lines = (REPOSITORY_ROOT / "conf" / "spark.properties").read_text().splitlines()
    example_settings = dict(line.split() for line in lines if line.startswith("spark."))
    shared_keys = example_settings.keys() & SQL_SETTINGS.keys()
    assert shared_keys
    assert all(example_settings[key] == SQL_SETTINGS[key] for key in shared_keys)
