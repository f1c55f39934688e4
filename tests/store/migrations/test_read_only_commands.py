"""Read-only commands on the stores that earlier releases wrote."""

import json
import subprocess

import pytest
import yaml

from tests import format_1, format_2
from tests.processes import CLI_EXECUTABLE
from tests.store.migrations.helpers import (
    FORMAT_2_DIGEST,
    assert_no_personal_values,
)
from tests.stores import (
    build_settings,
    extract_report_text,
    read_store_table,
    read_table_versions,
)


@pytest.mark.parametrize(("old_format", "name"), [(format_1, "people"), (format_2, "callers")])
def test_read_only_commands_need_no_java_write_nothing_and_show_no_personal_value(tmp_path, old_format, name):
    old_format.unpack_store(tmp_path)
    snapshot = read_table_versions(tmp_path)
    stored_text = read_store_table(tmp_path, "baselines").to_json(date_format="iso")
    has_plaintext_values = all(fragment in stored_text for fragment in ("example.org", "Person ", "5500-"))
    assert FORMAT_2_DIGEST.search(stored_text) or has_plaintext_values
    (tmp_path / "people.yaml").write_text(yaml.safe_dump(build_settings(tmp_path, name=name)))

    def run_cli(*arguments):
        environment_without_java = {"PATH": str(tmp_path), "PYTHONPATH": str(format_1.ARCHIVE.parents[2])}
        return subprocess.run(
            [CLI_EXECUTABLE, *arguments],
            cwd=tmp_path,
            env=environment_without_java,
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    status_json = run_cli("status", "store", "--json")
    alerts_json = run_cli("alerts", "people.yaml", "--json")
    run_cli("report", "people.yaml")
    assert [status["monitor"] for status in json.loads(status_json)] == [name, "shop"]
    assert [incident["state"] for incident in json.loads(alerts_json)].count("acknowledged") == 1
    for text in (status_json, alerts_json, extract_report_text((tmp_path / "report.html").read_text())):
        assert_no_personal_values(text)
        assert not FORMAT_2_DIGEST.search(text)
    assert read_table_versions(tmp_path) == snapshot
