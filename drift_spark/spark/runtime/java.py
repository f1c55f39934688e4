"""Locate the Java installation that Spark's launch scripts will run."""

import os
import re
import shutil
import subprocess
from pathlib import Path

_PROBE_TIMEOUT_SECONDS = 60


def find_default_java_home() -> Path | None:
    """Return JAVA_HOME, or else the home of the `java` on PATH. None if there is neither."""
    if java_home := os.environ.get("JAVA_HOME"):
        return Path(java_home)
    executable = shutil.which("java")
    if executable is None:
        return None
    home = Path(executable).resolve().parent.parent
    if (home / "release").is_file():
        return home
    # A launcher stub, as on macOS or with a version manager. Only the JVM itself knows its home.
    command = [executable, "-XshowSettings:properties", "-version"]
    probe = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_TIMEOUT_SECONDS)
    match = re.search(r"^\s*java\.home = (.+)$", probe.stderr, re.MULTILINE)
    return Path(match[1]) if match else None


def read_java_version(java_home: Path) -> str | None:
    """Return a version such as 25.0.1 from the `release` file, without starting a JVM. None if it is unreadable."""
    try:
        release = (java_home / "release").read_text()
    except OSError:
        return None
    match = re.search(r'^JAVA_VERSION="(\d.*)"', release, re.MULTILINE)
    return match[1] if match else None
