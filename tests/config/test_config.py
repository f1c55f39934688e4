import subprocess
import sys

import pytest

from drift_spark import ConfigError
from drift_spark.config.load import load_config
from drift_spark.config.secrets import redact_secrets
from drift_spark.store.locking.locks import has_atomic_commits

VALID_YAML = """
name: shop
source: {path: data}
timestamp: ts
reference: {start: 2024-01-01, end: 2024-02-01}
store: {path: out}
"""


def load_yaml_text(directory, text):
    config_path = directory / "monitor.yaml"
    config_path.write_text(text)
    return load_config(config_path)


def test_paths_are_relative_to_the_file_that_declares_them(tmp_path):
    (tmp_path / "common").mkdir()
    (tmp_path / "common" / "all.yaml").write_text("store: {path: ../drift}\nalerts: {psi: 0.2, min_rows: 50}")
    text = VALID_YAML.replace("store: {path: out}", "defaults: common/all.yaml\nalerts: {psi: 0.3}")
    config = load_yaml_text(tmp_path, text)
    assert config.source.path == str(tmp_path / "data")
    assert config.store.path == str(tmp_path / "drift")
    assert config.alerts.psi == 0.3
    assert config.alerts.min_rows == 50


def test_paths_in_remote_config_are_relative_to_its_url():
    content = VALID_YAML.replace("out", "../out").encode()
    config = load_config("hdfs://names:8020/conf/monitor.yaml", lambda _: content)
    assert config.store.path == "hdfs://names:8020/out"


def test_all_problems_are_reported_at_once_with_suggestions(tmp_path):
    text = VALID_YAML.replace("timestamp:", "timestmap:").replace("{path: data}", "{path: data, formt: csv}")
    with pytest.raises(ConfigError) as raised:
        load_yaml_text(tmp_path, text + "window: 5h\ntimezone: Europe/Pariss\nnotify: [{url_env: A, severity: high}]")
    assert len(raised.value.problems) == 6
    for expected_fragment in (
        "timestmap: unknown key; did you mean 'timestamp'?",
        "source.formt: unknown key; did you mean 'format'?",
        "timestamp: is required",
        "window: '5h' is not a supported window size",
        "did you mean 'Europe/Paris'?",
        "notify[0].severity: is 'high'",
    ):
        assert expected_fragment in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_YAML + "name: again", "line 7: the key 'name' is repeated"),
        (VALID_YAML.replace("2024-02-01", "2023-01-01"), "reference.end: must be after"),
        (VALID_YAML.replace("2024-02-01", "01/02/2024"), "'01/02/2024' is not a date"),
        (VALID_YAML.replace("{path: out}", "out"), "store: must hold keys: path, schema"),
        (VALID_YAML.replace("shop", "it's"), "name: "),
        (VALID_YAML + "defaults: monitor.yaml", "includes itself"),
        (VALID_YAML + f"features: {[f'f{i}' for i in range(2001)]}", "at most 2000"),
        ("- a", "must hold keys"),
    ],
    ids=range(8),
)
def test_error_message_identifies_the_problem(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load_yaml_text(tmp_path, text)


def test_column_names_are_not_parsed_as_booleans_or_numbers(tmp_path):
    assert load_yaml_text(tmp_path, VALID_YAML + "features: [no, on, 007, 1.50]").features == [
        "no",
        "on",
        "007",
        "1.50",
    ]


def test_url_given_instead_of_variable_name_is_not_echoed(tmp_path):
    with pytest.raises(ConfigError, match="name of an environment variable") as raised:
        load_yaml_text(tmp_path, VALID_YAML + "notify: [{url_env: 'slack://hunter2'}, {url: 'slack://hunter2'}]")
    assert "hunter2" not in str(raised.value)


def test_credentials_are_removed_from_text():
    text = "s3a://key:sec/ret@bucket/a and wasbs://box@account/b?sig=abc with hunter2"
    assert redact_secrets(text, ["hunter2"]) == "s3a://***@bucket/a and wasbs://box@account/b?*** with ***"


@pytest.mark.parametrize(
    ("location", "settings", "is_atomic"),
    [
        ("/data/drift", {}, True),
        ("s3a://bucket/drift", {}, False),
        ("s3a://b/d", {"spark.delta.logStore.s3a.impl": "io.delta.storage.S3SingleDriverLogStore"}, False),
        ("s3a://b/d", {"spark.delta.logStore.s3a.impl": "io.delta.storage.S3DynamoDBLogStore"}, True),
    ],
)
def test_s3_commits_are_atomic_only_with_multi_writer_log_store(location, settings, is_atomic):
    assert has_atomic_commits(location, settings.get) is is_atomic


def test_invalid_config_is_rejected_before_pyspark_is_imported(tmp_path):
    (tmp_path / "bad.yaml").write_text(VALID_YAML + "windw: 1d")
    command = [sys.executable, "-X", "importtime", "-c", "from drift_spark.cli import main; main()", "run", "bad.yaml"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2
    assert "did you mean 'window'?" in process.stderr
    assert "pyspark" not in process.stderr


def test_detection_notifications_and_report_do_not_import_pyspark():
    modules = "drift_spark.detection.detector, drift_spark.notifications.sender, drift_spark.views.report.monitor_page"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'pyspark' not in sys.modules"], check=True)
