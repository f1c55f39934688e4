"""Select a Java that the current environment's pyspark supports. Run by scripts/setup.

Links `java-home` in the environment to that Java. If it is not the default Java, a .pth file sets JAVA_HOME
in every Python process of the environment. Exits with 1 if no supported Java is installed.
"""

import sys
import sysconfig
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from drift_spark.spark.runtime.java import find_default_java_home, read_java_version
from drift_spark.spark.runtime.versions import SPARK_RELEASES, parse_java_major, parse_spark_release

JAVA_HOME_PATTERNS = {
    Path("/"): [
        "usr/lib/jvm/*",
        "Library/Java/JavaVirtualMachines/*/Contents/Home",
        "opt/homebrew/opt/openjdk*/libexec/openjdk.jdk/Contents/Home",
        "usr/local/opt/openjdk*/libexec/openjdk.jdk/Contents/Home",
    ],
    Path.home(): [".sdkman/candidates/java/*"],
}


def list_java_homes() -> list[Path]:
    """Return the directories where package managers install Java."""
    java_homes: list[Path] = []
    for root, patterns in JAVA_HOME_PATTERNS.items():
        for pattern in patterns:
            java_homes.extend(sorted(root.glob(pattern)))
    return java_homes


def select_java_home(spark_version: str, default_home: Path | None, other_homes: Iterable[Path]) -> Path | None:
    """Return `default_home` if Spark supports it, else the newest supported one of `other_homes`, else None."""
    supported_majors = {}
    for home in filter(None, [default_home, *other_homes]):
        java_version = read_java_version(home)
        if java_version is None or not (home / "bin" / "java").exists():
            continue
        major = parse_java_major(java_version)
        if major in SPARK_RELEASES[parse_spark_release(spark_version)].supported_java_majors:
            supported_majors[home] = major
    if default_home in supported_majors:
        return default_home
    return max(supported_majors, key=supported_majors.__getitem__, default=None)


def main() -> int:
    link = Path(sys.prefix, "java-home")
    startup_file = Path(sysconfig.get_path("purelib"), "java_home.pth")
    default_home = find_default_java_home()
    java_home = select_java_home(version("pyspark"), default_home, list_java_homes())
    if java_home is None:
        return 1
    link.unlink(missing_ok=True)
    link.symlink_to(java_home)
    if java_home == default_home:
        startup_file.unlink(missing_ok=True)
    else:
        startup_file.write_text(f"import os; os.environ['JAVA_HOME'] = {str(java_home)!r}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
