import pytest

from tests.deployment.environments import UV_COMMAND
from tests.processes import REPOSITORY_ROOT, run_process


@pytest.fixture(scope="session")
def wheel_path(tmp_path_factory):
    """The wheel, built from the source distribution."""
    output_directory = tmp_path_factory.mktemp("dist")
    run_process([*UV_COMMAND, "--quiet", "build", "--out-dir", output_directory, REPOSITORY_ROOT], output_directory)
    return next(output_directory.glob("*.whl"))


@pytest.fixture(autouse=True)
def prune_uv_cache(request):
    """Remove unused cache entries after a slow test.

    With an index that sends no cache validators, uv keeps another 1 GB copy of pyspark's source for each resolution.
    """
    yield
    if request.node.get_closest_marker("slow"):
        run_process([*UV_COMMAND, "--quiet", "cache", "prune"], REPOSITORY_ROOT)
