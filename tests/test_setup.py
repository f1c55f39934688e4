"""scripts/setup: its choice of Python and Java, and its refusal to compile."""

import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from drift_spark.spark.runtime.java import find_default_java_home
from scripts.select_java import select_java_home
from tests.processes import REPOSITORY_ROOT


def write_executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def create_java_home(directory, version):
    home = directory / f"jdk-{version}"
    write_executable(home / "bin" / "java", "")
    (home / "release").write_text(f'JAVA_VERSION="{version}"\n')
    return home


@pytest.mark.parametrize(
    ("spark_version", "default", "expected"),
    [
        ("3.5.10", "25.0.1", "17.0.15"),
        ("4.1.4", "25.0.1", "21.0.2"),
        ("4.3.0", "1.8.0_392", "25.0.1"),
        ("4.3.0", "17.0.15", "17.0.15"),
    ],
)
def test_the_default_java_is_replaced_only_if_spark_does_not_support_it(tmp_path, spark_version, default, expected):
    homes = {version: create_java_home(tmp_path, version) for version in ("1.8.0_392", "17.0.15", "21.0.2", "25.0.1")}
    assert select_java_home(spark_version, homes[default], homes.values()) == homes[expected]


def test_no_java_is_selected_if_none_is_supported(tmp_path):
    assert select_java_home("3.5.10", None, [create_java_home(tmp_path, "25.0.1"), tmp_path]) is None


def test_the_java_home_behind_a_launcher_stub_is_found(tmp_path, monkeypatch):
    write_executable(tmp_path / "shims" / "java", "echo '    java.home = /jdks/21' >&2")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    assert str(find_default_java_home()) == "/jdks/21"


@pytest.fixture
def checkout(tmp_path):
    """A copy of the files that scripts/setup reads, without any environment."""
    for name in ("scripts", "conf", "drift_spark"):
        shutil.copytree(REPOSITORY_ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".python-version"):
        shutil.copy(REPOSITORY_ROOT / name, tmp_path)
    return tmp_path


def run_setup(checkout, *arguments, **variables):
    command = [checkout / "scripts" / "setup", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)


def test_a_python_that_the_spark_line_does_not_support_is_refused(checkout):
    write_executable(checkout / "python", "echo 3.14")
    result = run_setup(checkout, "3.5", PYTHON=str(checkout / "python"))
    assert result.returncode == 2
    assert "is Python 3.14, and .venv-3.5 needs one of: 3.11" in result.stderr


def test_a_library_without_a_wheel_is_refused_and_not_built(checkout):
    source = checkout / "numeric_library-1.0"
    source.mkdir()
    (source / "setup.py").write_text(f"open({str(checkout / 'built')!r}, 'w')")
    with tarfile.open(checkout / "numeric_library-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    (checkout / "pyproject.toml").write_text(
        '[project]\nname = "drift-spark-monitor"\nversion = "1"\ndependencies = ["numeric-library"]\n'
        f"[tool.uv]\nno-index = true\nfind-links = [{str(checkout)!r}]\n"
    )
    result = run_setup(checkout, PYTHON=sys.executable)
    assert result.returncode != 0
    assert "no usable wheels" in " ".join(result.stderr.split())
    assert not (checkout / "built").exists()
