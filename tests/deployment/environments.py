"""Python environments other than the current one, for subprocesses."""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.processes import REPOSITORY_ROOT, run_process, run_script

UV_COMMAND = [sys.executable, "-m", "uv", "--system-certs", "--no-config"]


@dataclass(frozen=True)
class Environment:
    """A virtual environment that has pyspark, and a Java that this pyspark supports."""

    directory: Path
    java_home: Path | None = None
    """None selects the Java of the current process."""

    @property
    def python(self):
        return self.directory / "bin" / "python"

    @property
    def cli_executable(self):
        return self.directory / "bin" / "drift-spark"

    @property
    def spark_home(self):
        return next(self.directory.glob("lib/*/site-packages/pyspark"))

    @property
    def spark_submit(self):
        return self.spark_home / "bin" / "spark-submit"

    @property
    def variables(self):
        """The environment variables that select this Python, Spark and Java."""
        variables = {"PYSPARK_PYTHON": self.python, "SPARK_HOME": self.spark_home}
        if self.java_home:
            variables["JAVA_HOME"] = self.java_home
        return variables


@cache
def set_up_environment(name):
    """Run `scripts/setup name`, and return its environment."""
    run_script("setup", name)
    directory = REPOSITORY_ROOT / f".venv-{name}"
    return Environment(directory, (directory / "java-home").resolve())


def create_environment(directory, *requirements, python=sys.executable, java_home=None):
    """Create an environment in `directory`, and install `requirements` without constraints."""
    environment = Environment(directory, java_home)
    run_process([*UV_COMMAND, "venv", "--python", python, directory], directory.parent)
    run_process([*UV_COMMAND, "pip", "install", "--python", environment.python, *requirements], directory.parent)
    return environment
