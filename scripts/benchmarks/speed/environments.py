"""Each peer's virtual environment, and the environment variables with which contenders run."""

import os
import shutil
import subprocess
from pathlib import Path

from speed.measure import BenchmarkError

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = PACKAGE_DIRECTORY.parents[2]
PEER_PYTHON = "python3.11"
"""The version on which the requirements were pinned. whylogs needs a pyarrow that has no wheel for a later one."""
TELEMETRY_OPT_OUTS = {
    "NML_DISABLE_USAGE_LOGGING": "1",
    "WHYLOGS_NO_ANALYTICS": "1",
    "DO_NOT_TRACK": "1",
    "EVIDENTLY_DISABLE_TELEMETRY": "1",
}


def get_requirements_path(peer: str) -> Path:
    return PACKAGE_DIRECTORY / "requirements" / f"{peer}.txt"


def read_pinned_version(peer: str) -> str:
    requirements = get_requirements_path(peer).read_text().split()
    versions = dict(requirement.split("==") for requirement in requirements)
    return versions[peer]


def ensure_environment(peer: str, directory: Path, base_python: str) -> Path:
    """Create the peer's environment on first use, update it if its requirements changed, and return its Python."""
    python = directory / "bin" / "python"
    requirements_path = get_requirements_path(peer)
    installed_path = directory / "installed.txt"
    if installed_path.exists() and installed_path.read_text() == requirements_path.read_text():
        return python
    if not python.exists() and not shutil.which(base_python):
        raise BenchmarkError(f"{base_python} is not on PATH; pass a Python 3.11 with --peer-python")
    try:
        if not python.exists():
            # PYENV_VERSION makes a pyenv shim ignore the checkout's .python-version.
            variables = {"PYENV_VERSION": "3.11"} | os.environ
            subprocess.run([base_python, "-m", "venv", directory], check=True, env=variables)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements_path], check=True)
    except subprocess.CalledProcessError as error:
        raise BenchmarkError(f"could not create the environment {directory}: {error}") from None
    shutil.copy(requirements_path, installed_path)
    return python


def build_variables(python: Path) -> dict[str, str]:
    """Build the variables that activate the environment of `python`.

    The process uses that environment's own Spark, can import this checkout, and sends no telemetry.
    """
    inherited_variables = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
    return {
        **inherited_variables,
        **TELEMETRY_OPT_OUTS,
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{PACKAGE_DIRECTORY.parent}{os.pathsep}{REPOSITORY_ROOT}",
        "PYSPARK_PYTHON": str(python),
        "PYSPARK_DRIVER_PYTHON": str(python),
    }
