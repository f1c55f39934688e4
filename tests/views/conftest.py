"""Fixtures for the report's tests, which share one browser page."""

import os

import pytest

from drift_spark.config.model import StoreConfig
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.views.report.monitor_page import build_monitor_report
from tests.memory.store import MemoryReader
from tests.views.browser import find_chromium, launch_chromium, open_report
from tests.views.synthetic_store import NOW, build_baseline_row, build_monitor_tables, create_memory_reader


@pytest.fixture(scope="package")
def browser_session():
    """Yield a page, and a list that collects its console messages, exceptions and non-file requests."""
    if find_chromium() is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH, or in $CHROMIUM")
    errors = []

    def record_external_request(request):
        if not request.url.startswith("file:"):
            errors.append(request.url)

    with launch_chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(10_000)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", record_external_request)
        yield page, errors


@pytest.fixture
def page(browser_session):
    """Yield the shared page. Fail the test on a console message, an exception or a non-file request."""
    page, errors = browser_session
    page.set_viewport_size({"width": 1280, "height": 900})
    page.emulate_media(color_scheme="light")
    errors.clear()
    yield page
    assert errors == []


def write_report(reader, directory, now=NOW):
    """Write a monitor's report to `directory`, and return its path."""
    path = directory / "report.html"
    path.write_text(build_monitor_report(reader, now), encoding="utf-8")
    return path


def create_platform_reader(platform):
    """Return a reader of the monitor that `MemoryPlatform.create_monitor` creates by default."""
    return RedactingReader(MemoryReader(platform.tables, StoreConfig(path=platform.get_path("store")), "shop"))


@pytest.fixture(scope="package")
def loans_reader():
    tables = build_monitor_tables(["income", "age", "debt ratio", "tenure"], 30, ["a", "b", "c", "d"])
    return create_memory_reader(**tables)


@pytest.fixture(scope="package")
def loans_report(loans_reader, tmp_path_factory):
    return write_report(loans_reader, tmp_path_factory.mktemp("loans"))


@pytest.fixture
def open_monitor(page, tmp_path):
    """Return a function that opens the report of `tables`, with a default baseline if they have none."""

    def write_and_open(fragment="", monitor="loans", **tables):
        tables.setdefault("baselines", [build_baseline_row()])
        open_report(page, write_report(create_memory_reader(monitor, **tables), tmp_path), fragment)
        return page

    return write_and_open
