"""Navigation in the report: the URL fragment holds the whole view state."""

import html

from drift_spark.core.calendar.windows import HOUR, Calendar
from tests.views.browser import (
    capture_chart_image,
    click_and_wait,
    enter_window_label,
    open_report,
    read_definition_list,
    read_inner_text,
    read_table_column,
    wait_until_rendered,
)
from tests.views.synthetic_store import build_baseline_row, build_result_row


def capture_snapshot(page):
    """Return the page's text, its selected window and an image of each chart."""
    chart_ids = page.locator("figure:has(canvas)").evaluate_all("figures => figures.map((figure) => figure.id)")
    chart_images = [capture_chart_image(page, chart_id) for chart_id in chart_ids]
    return read_inner_text(page, "main"), page.locator("#window").input_value(), chart_images


def drag_across_chart(page, chart_id, start_fraction, end_fraction):
    """Drag the mouse between two fractions of a chart's width."""
    box = page.locator(f"#{chart_id} .u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] * start_fraction, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end_fraction, box["y"] + 20, steps=2)
    page.mouse.up()
    wait_until_rendered(page)


def test_back_forward_and_reload_restore_each_view(page, loans_report):
    steps = [
        lambda: page.get_by_role("link", name="Features").click(),
        lambda: page.get_by_role("button", name="Missing").click(),
        lambda: page.get_by_role("link", name="debt ratio").click(),
        lambda: page.get_by_label("Segment").select_option("region is null"),
        lambda: enter_window_label(page, "2024-01-09"),
        lambda: page.locator("#bins tbody tr:not(.chosen) button").first.click(),
        lambda: page.get_by_label("Zoom").select_option("14"),
        lambda: page.get_by_role("link", name="Model", exact=True).click(),
        lambda: page.get_by_label("Metric").select_option("accuracy"),
    ]
    open_report(page, loans_report)
    snapshots = [capture_snapshot(page)]
    for step in steps:
        step()
        page.mouse.move(0, 0)
        wait_until_rendered(page)
        snapshots.append(capture_snapshot(page))
        assert snapshots[-1] not in snapshots[:-1]
    for expected in snapshots[-2::-1]:
        page.go_back()
        wait_until_rendered(page)
        assert capture_snapshot(page) == expected
    for expected in snapshots[3::3]:
        page.evaluate("new Promise((resolve) => { onhashchange = () => resolve(); history.go(3); })")
        page.reload()
        wait_until_rendered(page)
        assert capture_snapshot(page) == expected


def test_back_and_reload_restore_the_search(page, loans_report):
    open_report(page, loans_report, "#page=features")
    page.keyboard.type("/RATIO")
    assert read_table_column(page, "features", "Feature") == ["debt ratio"]
    page.get_by_role("link", name="debt ratio").click()
    page.go_back()
    page.reload()
    wait_until_rendered(page)
    assert read_table_column(page, "features", "Feature") == ["debt ratio"]


def test_chart_drag_zooms_and_click_selects_a_window(page, loans_report):
    open_report(page, loans_report, "#feature=age")
    drag_across_chart(page, "psi-chart", 5.5 / 30, 14.5 / 30)
    assert read_inner_text(page, "#share-chart small") == "Whole table · 2024-01-06 to 2024-01-15"
    assert page.locator("#window").input_value() == "2024-01-15"
    drag_across_chart(page, "share-chart", 0.25, 0.25)
    assert page.locator("#window").input_value() == "2024-01-08"
    page.keyboard.press("ArrowLeft")
    wait_until_rendered(page)
    assert read_inner_text(page, "#evidence .covers").startswith("Whole table · 2024-01-07")


def test_heat_map_cell_links_to_its_feature_segment_and_window(page, loans_report):
    open_report(page, loans_report, "#page=features&segment=region+%3D+south")
    strip = page.locator("#features tr", has_text="tenure").locator("svg")
    click_and_wait(page, strip, position={"x": strip.bounding_box()["width"] * 9.5 / 30, "y": 10})
    assert read_inner_text(page, "#evidence h2") == "tenure"
    assert read_inner_text(page, "#evidence .covers").startswith("region = south · 2024-01-10")


def test_typed_time_selects_its_window_and_repeated_dst_hour_has_a_distinct_url(open_monitor):
    midnight = 1_729_980_000  # 2024-10-27 in Paris, when the clocks went back from 03:00 to 02:00
    results = [build_result_row(0, n_rows=hour + 1, window_start=midnight + hour * HOUR) for hour in range(5)]
    baseline = build_baseline_row(calendar=Calendar("1h", "Europe/Paris"))
    page = open_monitor("#feature=age", results=results, baselines=[baseline])
    for text, expected_rows in (("2024-10-27", "1"), ("2024-10-27 01:30", "2"), ("2024-10-27 02:00 +0100", "4")):
        enter_window_label(page, text)
        page.reload()
        wait_until_rendered(page)
        assert read_definition_list(page)["Rows"] == expected_rows
    for text in ("2024-10-28", "2023", "yesterday"):
        enter_window_label(page, text)
        assert "Type a date from" in page.locator("#window").evaluate("input => input.validationMessage")
        assert read_definition_list(page)["Rows"] == "4"


def test_date_that_does_not_exist_is_refused(open_monitor):
    page = open_monitor("#feature=age&window=2024-02-30", results=[build_result_row(day) for day in (55, 65)])
    assert "no window “2024-02-30”" in page.get_by_role("alert").inner_text()
    enter_window_label(page, "2024-02-29")
    for text in ("2024-02-31", "2024-02-27 25:00", "2024-02-00"):
        enter_window_label(page, text)
        assert f"“{text}” is not a date" in page.locator("#window").evaluate("input => input.validationMessage")
        assert read_inner_text(page, "#evidence .covers").startswith("Whole table · 2024-02-29")


def test_each_unknown_url_parameter_shows_a_warning(page, loans_report):
    open_report(page, loans_report, "#feature=height&segment=moon&window=1999-01-01&page=constructor")
    assert len(page.get_by_role("alert").all_inner_texts()) == 4


def test_links_work_inside_a_notebook_iframe(page, loans_report, tmp_path):
    notebook = tmp_path / "notebook.html"
    escaped_report = html.escape(loans_report.read_text("utf-8"))
    notebook.write_text(f'<iframe width=1200 height=800 srcdoc="{escaped_report}">', "utf-8")
    page.goto(notebook.as_uri())
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Incidents", exact=True).click()
    frame.locator("#search").fill("partner")
    frame.locator("#incidents a").click()
    assert frame.locator("#evidence h2").inner_text() == "tenure"
