"""The built package, installed outside the checkout. These tests start their own JVMs."""

import ast
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from drift_spark.spark.runtime.versions import SPARK_RELEASES, parse_spark_release
from tests.deployed import assert_matches_memory_run, write_source_and_config
from tests.deployment.environments import UV_COMMAND, Environment, create_environment, set_up_environment
from tests.processes import PROCESS_TIMEOUT_SECONDS, REPOSITORY_ROOT, assert_pytest_passes, run_process
from tests.session_settings import INTERPRETER_OPTIONS

PYTEST_SCRIPT = REPOSITORY_ROOT / "tests" / "deployment" / "run_pytest.py"
SCENARIO_TEST = "tests/test_end_to_end.py::test_the_scenario_matches_numpy"
CLOCK_CHANGE_TEST = "tests/store/test_writer.py::test_the_hour_that_a_clock_change_repeats_is_replaced_alone"
INDIRECT_DEPENDENCIES = {"py4j", "pydantic-core", "markupsafe"}
"""Imported libraries that a declared dependency always installs."""
PYTHON_VERSIONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]


@pytest.fixture(scope="module")
def package_directory(wheel_path, tmp_path_factory):
    """A directory for PYTHONPATH, in which the wheel is installed without its dependencies."""
    directory = tmp_path_factory.mktemp("packages")
    options = ["--python", sys.executable, "--no-deps", "--target", directory]
    run_process([*UV_COMMAND, "pip", "install", *options, wheel_path], directory)
    return directory


def assert_no_warnings(stderr):
    assert "WARNING: " not in stderr
    assert "Warning: " not in stderr


def assert_tests_pass_on_package(executable, package_root, directory, *arguments, **variables):
    """Assert that pytest passes under `executable`, and that it imports drift_spark from under `package_root`."""
    output = assert_pytest_passes(
        directory, "-m", "spark", *arguments, launcher=[executable, PYTEST_SCRIPT], **variables
    )
    assert f"Imported drift_spark from {package_root}" in output


def find_imported_modules(path):
    """Return the top-level names of the modules that the file `path` imports, including inside functions."""
    module_names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            module_names.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            module_names.append(node.module)
    return {name.partition(".")[0] for name in module_names}


def test_the_wheel_declares_every_library_that_it_imports(package_directory):
    (distribution,) = metadata.distributions(path=[str(package_directory)])
    requirements = map(Requirement, distribution.requires)
    declared_names = {item.name for item in requirements if "extra" not in str(item.marker)}
    module_names = set()
    for path in package_directory.rglob("*.py"):
        module_names |= find_imported_modules(path)
    distributions_by_module = metadata.packages_distributions()
    imported_names = set()
    for module_name in module_names - sys.stdlib_module_names - {"drift_spark"}:
        imported_names.add(canonicalize_name(distributions_by_module[module_name][0]))
    assert "numpy" in imported_names
    assert imported_names - declared_names <= INDIRECT_DEPENDENCIES


def test_the_wheel_has_every_file_of_the_package(wheel_path):
    source_names = set()
    for path in (REPOSITORY_ROOT / "drift_spark").rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith("."):
            source_names.add(path.relative_to(REPOSITORY_ROOT).as_posix())
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel_names = {name for name in wheel.namelist() if name.startswith("drift_spark/")}
    assert wheel_names == source_names


def test_the_installed_command_runs_spark_without_third_party_warnings(package_directory, tmp_path):
    command = [package_directory / "bin" / "drift-spark", "check", write_source_and_config(tmp_path)]
    result = run_process(command, tmp_path, PYTHONPATH=package_directory)
    assert "Score 3 windows" in result.stdout
    assert_no_warnings(result.stderr)


def test_the_wheel_passes_the_scenario_under_plain_spark_submit_on_the_oldest_spark(package_directory, tmp_path):
    environment = set_up_environment("3.5")
    test_ids = [f"{SCENARIO_TEST}[not_ansi]", CLOCK_CHANGE_TEST]
    arguments = [*test_ids, "--code-generation=never"]
    variables = environment.variables | {"PYTHONPATH": package_directory, "SPARK_SUBMIT_OPTS": INTERPRETER_OPTIONS}
    assert_tests_pass_on_package(environment.spark_submit, package_directory, tmp_path, *arguments, **variables)


@pytest.mark.slow
def test_pip_installs_a_working_command_from_a_git_url(tmp_path):
    environment = Environment(tmp_path / "env")
    run_process([sys.executable, "-m", "venv", environment.directory], tmp_path)
    repository_url = f"git+{REPOSITORY_ROOT.as_uri()}"
    run_process([environment.python, "-m", "pip", "install", "--quiet", "--no-compile", repository_url], tmp_path)
    config_path = write_source_and_config(tmp_path)
    result = run_process([environment.cli_executable, "run", config_path], tmp_path, **environment.variables)
    assert_no_warnings(result.stderr)
    assert_matches_memory_run(tmp_path)
    run_process([environment.cli_executable, "report", config_path], tmp_path, **environment.variables)
    assert "uPlot" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("spark_release", ["3.5", "4.0", "4.1", "4.2"])
def test_the_wheel_passes_the_scenario_with_a_pinned_pyspark(spark_release, wheel_path, tmp_path):
    """ANSI mode is Spark 4's default. On Spark 3.5, it is the mode that the spark-submit test does not cover."""
    base_environment = set_up_environment(spark_release)
    requirements = [wheel_path, f"pyspark=={spark_release}.*", "hypothesis", "pytest"]
    environment = create_environment(
        tmp_path / "env", *requirements, python=base_environment.python, java_home=base_environment.java_home
    )
    test_id = f"{SCENARIO_TEST}[ansi]"
    assert_tests_pass_on_package(environment.python, environment.directory, tmp_path, test_id, **environment.variables)


def resolve_versions(python_version, *pins):
    """Return the version of each package, by name. Only pyspark may lack a wheel."""
    command = [*UV_COMMAND, "pip", "compile", REPOSITORY_ROOT / "pyproject.toml", "-"]
    command += ["--python-version", python_version]
    options = ["--only-binary", ":all:", "--no-binary", "pyspark", "--no-header", "--no-annotate"]
    result = subprocess.run(
        [*command, *options], input="\n".join(pins), capture_output=True, text=True, timeout=PROCESS_TIMEOUT_SECONDS
    )
    assert result.returncode == 0, result.stderr
    return dict(line.split("==") for line in result.stdout.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("python_version", PYTHON_VERSIONS)
def test_every_python_resolves_to_wheels_and_the_newest_supported_spark(python_version):
    versions = resolve_versions(python_version)
    assert parse_spark_release(versions["pyspark"]) == max(SPARK_RELEASES)
    assert versions["delta-spark"] == SPARK_RELEASES[max(SPARK_RELEASES)].delta_version


@pytest.mark.slow
@pytest.mark.parametrize("python_version", ["3.11", "3.12"])
def test_numpy_1_resolves_to_a_pyarrow_that_imports_with_it(python_version):
    versions = resolve_versions(python_version, "pyspark[connect]==3.5.*")
    assert versions["numpy"].startswith("1.")
    assert int(versions["pyarrow"].split(".")[0]) < 26
