"""Helpers to open and read a report in headless Chromium, found through $CHROMIUM or else on PATH."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_DISABLED_FEATURES = (
    # Chromium's own toolbar is a set of web pages, which it would render again at each navigation.
    "InitialWebUI",
    "PreloadTopChromeWebUI",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxFullPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
    # These create a process or a frame host for each navigation.
    "BackForwardCache",
    "RenderDocument",
    "SpareRendererForSitePerProcess",
    # The flag replaces Playwright's list, which has these background services.
    "MediaRouter",
    "OptimizationHints",
    "PaintHolding",
    "Translate",
)
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
]
_WAIT_UNTIL_RENDERED_SCRIPT = """async () => {
  const deadline = Date.now() + 20000;
  while (document.body.dataset.shown !== location.hash) {
    if (Date.now() > deadline) throw new Error(`${location.hash} was not rendered within 20 seconds`);
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
}"""
_READ_TABLE_ROWS_SCRIPT = """(tableId) => {
  const readText = (cell) => cell.innerText.replace(/\\s+/g, " ").trim();
  const rows = [...document.getElementById(tableId).rows];
  const [headings, ...bodyRows] = rows.map((row) => [...row.cells].map(readText));
  return bodyRows.map((texts) => Object.fromEntries(texts.map((text, index) => [headings[index], text])));
}"""
_READ_DEFINITION_LIST_SCRIPT = """(cardId) => {
  const entries = [...document.querySelector(`#${cardId} dl`).children];
  return entries.map((entry) => [...entry.children].map((element) => element.innerText));
}"""

_READ_LEGEND_SCRIPT = """(chartId) => {
  const values = [...document.querySelectorAll(`#${chartId} .key b`)];
  return values.map((value) => [value.previousSibling.textContent, value.textContent]);
}"""
_IS_IN_VIEWPORT_SCRIPT = """(selector) => {
  const { top, bottom, right } = document.querySelector(selector).getBoundingClientRect();
  const headerBottom = document.querySelector("header").getBoundingClientRect().bottom;
  return top >= Math.max(headerBottom, 0) && bottom <= innerHeight && right <= innerWidth;
}"""


def find_chromium():
    """Return the path of the Chromium executable, or None if there is none."""
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else ["chromium", "chromium-browser"]
    for name in names:
        path = shutil.which(name)
        if path:
            return path
    return None


@contextmanager
def launch_chromium():
    path = find_chromium()
    if path is None:
        raise RuntimeError("Chromium was not found; put it on PATH, or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


def open_report(page, path, fragment=""):
    page.goto(path.resolve().as_uri() + fragment)
    wait_until_rendered(page)


def wait_until_rendered(page):
    """Wait until the page shows the view that its URL fragment describes."""
    page.evaluate(_WAIT_UNTIL_RENDERED_SCRIPT)


def navigate_to(page, fragment):
    page.evaluate("(fragment) => { location.hash = fragment; }", fragment)
    wait_until_rendered(page)


def click_and_wait(page, locator, **options):
    locator.click(**options)
    wait_until_rendered(page)


def enter_window_label(page, text):
    page.locator("#window").fill(text)
    page.keyboard.press("Enter")
    wait_until_rendered(page)


def wait_for_paint(page):
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def read_table_rows(page, table_id):
    """Return each body row of a table as a dict from column heading to cell text."""
    return page.evaluate(_READ_TABLE_ROWS_SCRIPT, table_id)


def read_table_column(page, table_id, heading):
    return [row[heading] for row in read_table_rows(page, table_id)]


def read_definition_list(page, card_id="evidence"):
    """Return the first definition list in a card as a dict from name to value text."""
    return dict(page.evaluate(_READ_DEFINITION_LIST_SCRIPT, card_id))


def read_legend(page, chart_id):
    """Return the entries of a chart's legend that have a value, as a dict from label to value text."""
    return dict(page.evaluate(_READ_LEGEND_SCRIPT, chart_id))


def read_inner_text(page, selector):
    return page.evaluate("(selector) => document.querySelector(selector).innerText", selector)


def is_in_viewport(page, selector):
    """Return whether the first element that matches `selector` is entirely on the screen, and below the header."""
    return page.evaluate(_IS_IN_VIEWPORT_SCRIPT, selector)


def capture_chart_image(page, chart_id):
    return page.locator(f"#{chart_id} canvas").evaluate("canvas => canvas.toDataURL()")
