import os
import shutil
import time
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.session_settings import (
    CODE_GENERATION_SETTINGS,
    INTERPRETER_SETTINGS,
    build_jvm_options,
    override_session_conf,
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The process, the session and the monitors are all in different zones, so that a mix-up shows.
os.environ["TZ"] = "Asia/Kolkata"
time.tzset()
# Delta keeps the state of every table that a session has opened, and the tests open hundreds.
os.environ.setdefault("SPARK_DRIVER_MEMORY", "4g")


def pytest_addoption(parser):
    parser.addoption(
        "--code-generation",
        choices=["always", "on-request", "never"],
        default="on-request",
        help="when Spark runs generated code; on-request means in the tests that use the `code_generation` fixture",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that need Spark, so that the others can run beside them."""
    for item in items:
        if "spark" in item.fixturenames or item.path.parent.name == "deployment":
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def spark(pytestconfig):
    """The session that all tests share. `--code-generation` selects which queries it interprets."""
    from drift_spark import start_session

    use_interpreter = pytestconfig.option.code_generation != "always"
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SPARK_SUBMIT_OPTS", build_jvm_options(use_interpreter), prepend=" ")
            session = stack.enter_context(start_session())
        session.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
        yield session


@pytest.fixture
def code_generation(spark, pytestconfig):
    """Run the test's queries as generated code, as the product does."""
    settings = INTERPRETER_SETTINGS if pytestconfig.option.code_generation == "never" else CODE_GENERATION_SETTINGS
    with override_session_conf(spark, settings):
        yield


@pytest.fixture
def memory_store(monkeypatch):
    """Replace the Delta store of every `Monitor` in the test, including those of the CLI, with an in-memory store."""
    from tests import stores

    monkeypatch.setattr("drift_spark.api.DeltaStore", stores.open_memory_store)


@pytest.fixture(scope="session")
def initial_memory_directory(tmp_path_factory):
    """A source of 13 days, and an in-memory store in which days 10 to 12 are scored. Tests must not change it."""
    from tests import stores

    directory = tmp_path_factory.mktemp("memory")
    stores.write_initial_source(directory)
    stores.create_memory_monitor(directory, today=13).run()
    return directory


@pytest.fixture(scope="session")
def initial_delta_directory(spark, tmp_path_factory):
    """Like `initial_memory_directory`, with a Delta store."""
    from tests import stores

    directory = tmp_path_factory.mktemp("delta")
    stores.write_initial_source(directory)
    stores.create_delta_monitor(spark, directory, today=13).run()
    return directory


@pytest.fixture
def scored(initial_memory_directory, tmp_path, memory_store):
    """A copy of `initial_memory_directory`. Every monitor in the test uses an in-memory store."""
    from tests import stores

    return stores.copy_with_memory_store(initial_memory_directory, tmp_path / "scored")


@pytest.fixture
def scored_in_delta(initial_delta_directory, tmp_path):
    """A copy of `initial_delta_directory`."""
    return shutil.copytree(initial_delta_directory, tmp_path / "scored")


@pytest.fixture(autouse=True)
def no_waits_between_attempts(monkeypatch):
    monkeypatch.setattr("drift_spark.notifications.sender.RETRY_DELAYS_SECONDS", (0, 0, 0))


@pytest.fixture
def hook(monkeypatch):
    """The webhook that HOOK_URL names."""
    from tests.webhook import start_webhook_server

    with start_webhook_server() as server:
        server.url = f"json://127.0.0.1:{server.server_port}/hunter2?rto=1"
        monkeypatch.setenv("HOOK_URL", server.url)
        yield server
