"""A platform on which `spark.conf.get` raises, as Databricks serverless does."""

import re

import pytest
from pyspark.errors import AnalysisException
from typer.testing import CliRunner

from drift_spark.cli import app
from drift_spark.spark.sql import get_shuffle_partition_count
from tests import stores
from tests.processes import REPOSITORY_ROOT


@pytest.fixture
def hidden_conf(spark, monkeypatch):
    def raise_unavailable(_conf, key, *_default):
        raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {key} is not available.")

    monkeypatch.setattr(type(spark.conf), "get", raise_unavailable)


@pytest.mark.usefixtures("hidden_conf")
def test_init_and_check_work(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stores.write_source_file(tmp_path, "all", stores.generate_days(0, 8, n=400))
    for arguments in (["init", "data"], ["check", "data.yaml"]):
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.output
    assert "the config is valid" in result.output
    assert not (tmp_path / "out").exists()  # `check` does not create the store.
    assert get_shuffle_partition_count(spark) == 200


def test_only_one_module_reads_the_session_conf():
    direct_read = re.compile(r"\.conf\.(get|getAll|isModifiable)\b")
    source_paths = (REPOSITORY_ROOT / "drift_spark").rglob("*.py")
    matching_modules = [path.name for path in source_paths if direct_read.search(path.read_text())]
    assert matching_modules == ["session_conf.py"]
