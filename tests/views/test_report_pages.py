"""The content and layout of the report's pages, on screen and in print."""

import math
import re
from dataclasses import replace

import pyarrow as pa
import pytest

from drift_spark.store import schema
from drift_spark.views.report import monitor_page, performance, trends
from drift_spark.views.report.loader import load_report_data
from tests.views.browser import (
    capture_chart_image,
    click_and_wait,
    enter_window_label,
    is_in_viewport,
    navigate_to,
    open_report,
    read_definition_list,
    read_inner_text,
    read_table_column,
    read_table_rows,
)
from tests.views.conftest import write_report
from tests.views.synthetic_store import (
    NOW,
    START,
    build_monitor_tables,
    build_region_segment,
    build_result_row,
    build_run_row,
    create_memory_reader,
)

MARKUP_TEXT = "</script><img src=x onerror=\"document.title='ran'\"><!-- {{ 1 }} & é#=%"
PAGE_FRAGMENTS = [
    "",
    "#page=incidents",
    "#page=features",
    "#page=segments",
    "#page=model",
    "#page=runs",
    "#incident=break",
]


def test_the_overview_shows_the_state_and_every_open_incident(page, loans_report):
    open_report(page, loans_report)
    assert "3 open incidents, 2 critical" in read_inner_text(page, "#state")
    assert "1 of 4 features drifted" in read_inner_text(page, "#state")
    assert read_table_column(page, "incidents", "Incident") == [
        "age in region = north",
        "income",
        "model performance in region = south",
    ]


def test_worst_incident_and_the_date_are_readable_on_the_first_screen_of_a_phone(page, loans_report):
    page.set_viewport_size({"width": 360, "height": 640})
    open_report(page, loans_report)
    assert is_in_viewport(page, "#state")
    assert is_in_viewport(page, "#incidents tbody tr")
    assert page.locator("#window").evaluate("input => input.scrollWidth <= input.clientWidth")


def test_segment_drift_is_counted_in_the_whole_table_feature_list(page, loans_report):
    open_report(page, loans_report, "#page=features")
    click_and_wait(page, page.get_by_role("button", name="In drift"))
    rows = read_table_rows(page, "features")
    headings = ("Feature", "Incident", "Status", "In drift")
    assert [rows[0][heading] for heading in headings] == ["income", "Critical", "Drift", "5"]
    assert [rows[1][heading] for heading in headings] == ["age", "Critical", "OK", "5"]
    assert read_table_column(page, "features", "Importance")[:2] == ["50.0%", "25.0%"]


def test_tables_sort_by_value_with_nulls_last(open_monitor):
    psi_by_feature = {"x2": 9.0, "x10": 10.0, "none": None, "y": 0.5}
    results = [build_result_row(0, feature, psi=psi) for feature, psi in psi_by_feature.items()]
    page = open_monitor("#page=features", results=results)
    for heading, expected_order in (("Feature", "none x2 x10 y"), ("PSI", "x10 x2 y none"), ("PSI", "y x2 x10 none")):
        click_and_wait(page, page.get_by_role("button", name=heading))
        assert read_table_column(page, "features", "Feature") == expected_order.split()


def test_segment_list_shows_the_selected_window_with_dashes_if_unevaluated(open_monitor):
    north = build_region_segment("north")
    results = [
        build_result_row(0, "age", psi=0.01, n_rows=900),
        build_result_row(0, "size", psi=0.01, n_rows=900),
        build_result_row(1, "age", psi=0.01, n_rows=900),
        build_result_row(1, "size", psi=0.01, n_rows=900),
        build_result_row(0, "age", "drift", psi=0.3, n_rows=500, **north),
        build_result_row(0, "size", "ok", psi=0.4, n_rows=500, **north),
        build_result_row(1, "age", "low_sample", psi=0.9, n_rows=7, **north),
        build_result_row(1, "size", "low_sample", psi=0.9, n_rows=7, **north),
    ]
    page = open_monitor(results=results)
    assert "Too few rows: region = north" in read_inner_text(page, "#gaps")
    click_and_wait(page, page.get_by_role("link", name="Segments"))
    for window, expected in (
        ("2024-01-02", ["Too few rows", "7", "–", "–", "–"]),
        ("2024-01-01", ["Drift", "500", "1", "age", "0.300"]),
    ):
        enter_window_label(page, window)
        [row] = read_table_rows(page, "segments")
        assert [row[name] for name in ("Status", "Rows", "Features in drift", "Most shifted", "Its PSI")] == expected


def test_each_window_shows_the_bins_of_its_own_baseline(page, loans_report):
    open_report(page, loans_report, "#feature=age")
    for window, version, labels in (("2024-01-04", "1", "abcd"), ("2024-01-21", "2", "bcd")):
        enter_window_label(page, window)
        assert read_definition_list(page)["Baseline"] == version
        assert sorted(read_table_column(page, "bins", "Bin")) == ["(missing)", *labels]


def test_contributions_stored_with_another_epsilon_are_shown_unchanged(open_monitor):
    bin_values = [("a", 50, 100, 0.5 * math.log(2)), ("(missing)", 50, 0, 0.49 * math.log(50))]
    bins = [dict(zip(schema.BIN_STRUCT.arrow.names, values, strict=True)) for values in bin_values]
    page = open_monitor("#feature=age", results=[build_result_row(0, psi=2.26, bins=bins)])
    assert read_table_column(page, "bins", "Adds to PSI") == ["1.917", "0.347"]


def test_feature_page_shows_gaps_nulls_and_counts_above_32_bits(open_monitor):
    bins = [{"label": "(missing)", "reference_count": 5, "count": 6_000_000_001, "contribution": 0.0}]
    results = [
        build_result_row(0, psi=0.0, n_rows=6_000_000_001, bins=bins),
        build_result_row(3, status="no_data", n_rows=0),
    ]
    page = open_monitor("#feature=age", results=results)
    for day, *expected in ((4, "No rows", "–", "0"), (2, "No result", "–", "–"), (1, "OK", "0.000", "6,000,000,001")):
        enter_window_label(page, f"2024-01-0{day}")
        statistics = read_definition_list(page)
        assert [statistics[name] for name in ("Status", "PSI", "Rows")] == expected


def test_each_status_has_a_distinct_heat_map_shape(open_monitor):
    statuses = ["ok", "drift", "low_sample", "missing_column"]
    page = open_monitor(results=[build_result_row(day, status=status, psi=0.2) for day, status in enumerate(statuses)])
    outlines = page.locator("#features path").evaluate_all("paths => paths.map((path) => path.getAttribute('d'))")
    assert len({re.sub(r"M\d+", "", outline) for outline in outlines}) == 4


def test_markup_in_user_text_is_escaped(open_monitor):
    tables = build_monitor_tables(
        [MARKUP_TEXT, "__proto__"], 12, ["a", MARKUP_TEXT], segments=[MARKUP_TEXT, "constructor"]
    )
    tables["runs"] = [build_run_row(START, status="failed", error=MARKUP_TEXT, notes=[MARKUP_TEXT])]
    page = open_monitor(monitor=MARKUP_TEXT, **tables)
    click_and_wait(page, page.locator("#features").get_by_role("link", name=MARKUP_TEXT))
    assert read_inner_text(page, "#evidence h2") == MARKUP_TEXT
    assert MARKUP_TEXT in read_table_column(page, "bins", "Bin")
    for fragment in PAGE_FRAGMENTS:
        navigate_to(page, fragment)
        page.get_by_text(MARKUP_TEXT).locator("visible=true").nth(1).wait_for()
        assert page.locator("img").count() == 0
    assert MARKUP_TEXT in page.title()


@pytest.mark.parametrize("table_names", [[], ["results"], ["alerts", "performance", "joint_drift"]])
def test_any_table_may_be_empty(open_monitor, table_names):
    tables = build_monitor_tables(["a", "b"], 12, ["x", "y"])
    page = open_monitor(**{name: tables[name] for name in table_names})
    expected_state = "open incident" if table_names else "Nothing scored yet"
    assert expected_state in read_inner_text(page, "#state")
    for link in page.locator("nav a").all():
        click_and_wait(page, link)
        assert page.locator("main .card:visible").count()


def test_narrow_viewport_keeps_every_column_without_horizontal_scrolling(open_monitor):
    tables = build_monitor_tables(["a_very_long_name_" * 10, "b"], 30, ["a", "long label " * 20], ["wide " * 30, "x"])
    page = open_monitor(**tables)
    for fragment in PAGE_FRAGMENTS:
        page.set_viewport_size({"width": 1280, "height": 900})
        navigate_to(page, fragment)
        visible_cells = page.locator("button.sort:visible, td:not(:empty):visible")
        desktop_cell_count = visible_cells.count()
        page.set_viewport_size({"width": 375, "height": 700})
        assert visible_cells.count() == desktop_cell_count
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, fragment
    bin_labels = page.locator("#bins button")
    assert (
        bin_labels.evaluate_all("labels => labels.map((label) => label.scrollWidth > label.clientWidth)") == [False] * 3
    )


def test_charts_follow_dark_mode_and_print_light_within_two_pages(page, loans_report):
    open_report(page, loans_report, "#incident=break")
    light_image = capture_chart_image(page, "psi-chart")
    page.emulate_media(color_scheme="dark")
    page.reload()
    page.wait_for_selector("body[data-shown]")
    assert capture_chart_image(page, "psi-chart") != light_image
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert capture_chart_image(page, "psi-chart") == light_image
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) <= 2


def test_report_over_size_limits_keeps_incident_data_and_lists_omissions(page, loans_reader, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor_page, "MAX_BYTES", 0)
    monkeypatch.setattr(monitor_page, "MIN_BIN_BYTES", 2500)
    monkeypatch.setattr(trends, "MAX_SEGMENT_RESULTS", 30)
    monkeypatch.setattr(performance, "MAX_SEGMENT_ROWS", 1)
    report = write_report(loans_reader, tmp_path)
    open_report(page, report, "#incident=segment&window=2024-01-26")
    assert len(read_table_rows(page, "bins")) == 4
    assert "2 segments had no results, or exceeded" in read_inner_text(page, "#view")
    enter_window_label(page, "2024-01-01")
    assert "bins were omitted" in read_inner_text(page, "#evidence")
    open_report(page, report, "#incident=model")
    assert read_table_column(page, "metric-segments", "Segment") == ["Whole table", "region = south"]


def test_report_is_independent_of_row_order(loans_reader):
    data = load_report_data(loans_reader, NOW)
    reversed_tables = {name: table[::-1] for name, table in vars(data).items() if isinstance(table, pa.Table)}
    reversed_data = replace(data, **reversed_tables)
    assert monitor_page.render_monitor_page(reversed_data) == monitor_page.render_monitor_page(data)


def test_report_includes_the_uplot_licence(loans_report):
    report_html = loans_report.read_text("utf-8")
    assert "Copyright (c) 2022 Leon Sorokin" in report_html
    assert "The above copyright notice and this permission notice shall be included" in report_html


def test_500_features_by_365_windows_fit_in_15_mb(tmp_path):
    features = [f"f{i}" for i in range(500)]
    labels = list("abcdefghij")
    tables = build_monitor_tables(features, 365, labels, ["north", "south"], rows=1_000_000, segment_bins=False)
    assert 10_000_000 < write_report(create_memory_reader(**tables), tmp_path).stat().st_size < 15_000_000
