import subprocess

import pytest

from drift_spark.spark.runtime.jvm_output import open_filtered_stderr

SCRIPT = """
echo 'WARNING: Using incubator modules: jdk.incubator.vector' >&2
echo 'Invalid maximum heap size: -Xmx1x' >&2
echo 'WARNING: package sun.security.action not in java.base' >&2
exit 1
"""


def test_a_failed_launch_shows_its_error_without_the_startup_warnings(capfd):
    with pytest.raises(subprocess.CalledProcessError), open_filtered_stderr() as stderr:
        subprocess.run(["sh", "-c", SCRIPT], stderr=stderr, check=True)
    assert capfd.readouterr().err == "Invalid maximum heap size: -Xmx1x\n"
