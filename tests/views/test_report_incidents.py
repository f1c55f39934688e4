"""The report's incident pages, to which notifications link."""

import pytest

from drift_spark.core.calendar.windows import DAY
from drift_spark.views.report import incidents
from tests import format_1
from tests.views.browser import (
    click_and_wait,
    is_in_viewport,
    navigate_to,
    open_report,
    read_definition_list,
    read_inner_text,
    read_table_column,
    read_table_rows,
    wait_until_rendered,
)
from tests.views.conftest import write_report
from tests.views.incident_assertions import verify_incident_pages
from tests.views.synthetic_store import (
    NOW,
    START,
    build_alert_row,
    build_baseline_row,
    build_bins,
    build_degraded_performance_rows,
    build_region_segment,
    build_result_row,
    create_memory_reader,
    create_reader,
)


def search_incidents(page, search_text):
    """Type `search_text`, and return the ids of the listed incidents."""
    page.locator("#search").fill(search_text)
    rows = page.locator("#incidents tbody tr")
    return set(rows.evaluate_all("rows => rows.map((row) => row.dataset.incident)"))


def test_incident_evidence_matches_the_stored_rows(page, loans_report, loans_reader):
    subject_counts = verify_incident_pages(page, loans_report, loans_reader)
    assert subject_counts == {"feature": 4, "performance": 1, "volume": 1, "joint": 1}


def test_incident_evidence_matches_the_stored_rows_in_format_1(page, tmp_path):
    format_1.unpack_store(tmp_path)
    reader = create_reader(tmp_path / "store", "shop")
    subject_counts = verify_incident_pages(page, write_report(reader, tmp_path), reader)
    assert subject_counts["feature"] >= 1


def test_incident_page_selects_the_primary_alert(page, loans_report):
    open_report(page, loans_report, "#incident=break")
    assert read_inner_text(page, "#incident h1") == "tenure and 1 more"
    assert read_inner_text(page, "#evidence h2") == "tenure"
    assert page.locator("#window").input_value() == "2024-01-03"
    assert read_definition_list(page, "incident")["Ended"] == "2024-01-05"
    assert "(missing)" in read_inner_text(page, "#share-chart h3")
    click_and_wait(page, page.locator("#alerts tr", has_text="income moved on 2024-01-04").get_by_role("link"))
    assert read_inner_text(page, "#evidence .covers").startswith("region = south · 2024-01-04")


def test_links_from_a_feature_keep_its_feature_segment_and_window(page, loans_report):
    feature_fragment = "#feature=income&segment=region+%3D+south&window=2024-01-04"
    open_report(page, loans_report, feature_fragment)
    click_and_wait(page, page.get_by_role("link", name="Open its incident"))
    assert read_inner_text(page, "#incident h1") == "tenure and 1 more"
    assert read_inner_text(page, "#evidence h2") == "income"
    assert read_inner_text(page, "#evidence .covers").startswith("region = south · 2024-01-04")
    navigate_to(page, feature_fragment)
    click_and_wait(page, page.locator("[data-incident=break] a"))
    assert read_inner_text(page, "#subjects .chosen th") == "income · region = south"


def test_each_figure_is_shown_with_its_own_window_and_segment(open_monitor):
    performance = {"kind": "performance", "message": "Accuracy fell to 0.7102."}
    alerts = [
        build_alert_row("i", START, "age", severity="warning"),
        build_alert_row("i", START + 2 * DAY, None, **performance, **build_region_segment("north")),
    ]
    page = open_monitor(results=[build_result_row(day) for day in range(3)], alerts=alerts)
    [row] = read_table_rows(page, "incidents")
    assert row["Since"].startswith("2024-01-01")
    assert row["What happened"].startswith("region = north · 2024-01-03 Accuracy fell to 0.7102.")
    navigate_to(page, "#incident=i")
    assert read_inner_text(page, "#incident .lead").startswith("region = north · 2024-01-03\nAccuracy fell")
    assert read_table_column(page, "subjects", "Since") == ["2024-01-03", "2024-01-01"]
    assert "alerts since 2024-01-03" in read_inner_text(page, "#evidence .alerts")
    assert read_table_column(page, "alerts", "Subject") == ["Model performance region = north", "age Whole table"]


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 700}, {"width": 360, "height": 640}])
def test_choosing_an_alert_reveals_its_evidence_and_keeps_the_list_and_the_focus(page, loans_report, viewport):
    page.set_viewport_size(viewport)
    open_report(page, loans_report, "#incident=break")
    page.locator("#alerts-row-limit").press("Enter")
    page.wait_for_selector("#alerts-row-limit:focus:has-text('Show fewer')")
    last_link = page.locator("#alerts a").last
    for _ in range(2):  # The second time, the URL does not change.
        last_link.press("Enter")
        wait_until_rendered(page)
        assert len(read_table_rows(page, "alerts")) == 8
        assert read_inner_text(page, "#evidence h2") == "Rows"
        assert is_in_viewport(page, "#evidence .alerts")
        assert last_link.evaluate("link => link === document.activeElement")
        page.evaluate("scrollTo(0, document.body.scrollHeight)")


def test_search_matches_every_alert_and_the_names_of_metrics(open_monitor):
    alerts = [
        build_alert_row("model", START, None, kind="performance", message="ROC AUC fell."),
        build_alert_row("model", START + DAY, None, kind="performance", message="Accuracy fell."),
        build_alert_row("nulls", START, "age", kind="missing_values"),
    ]
    page = open_monitor("#page=incidents", alerts=alerts)
    for search_text, expected_ids in (("ROC AUC", {"model"}), ("Missing values", {"nulls"}), ("2024-02-31", set())):
        assert search_incidents(page, search_text) == expected_ids, search_text


def test_category_with_the_largest_shift_is_listed_first(open_monitor):
    counts = [(f"c{i}", 100, 100) for i in range(20)] + [("(missing)", 10, 700)]
    bins = build_bins(counts)
    page = open_monitor(
        "#incident=i",
        results=[build_result_row(0, status="drift", psi=1.0, bins=bins)],
        alerts=[build_alert_row("i", START, "age")],
    )
    assert read_table_column(page, "bins", "Bin")[0] == "(missing)"


def test_drift_under_the_threshold_is_explained(open_monitor):
    alerts = [build_alert_row("i", START, "age", kind="new_category")]
    page = open_monitor(
        "#feature=age", results=[build_result_row(0, status="drift", psi=0.02, threshold=0.1)], alerts=alerts
    )
    assert "under its threshold" in read_inner_text(page, "#evidence")
    assert "New category" in read_inner_text(page, "#evidence .alerts")


def test_date_search_matches_incidents_open_on_that_date(page, loans_report):
    open_report(page, loans_report, "#page=incidents")
    for search_text, expected_ids in (
        ("2024-01-02", set()),
        ("2024-01-04", {"break"}),
        ("2024-01-05", set()),
        ("2024-01-28", {"drift0", "segment", "model"}),
        ("2024-01 north", {"break", "segment"}),
        ("partner", {"break"}),
    ):
        assert search_incidents(page, search_text) == expected_ids, search_text


def test_withdrawn_or_unknown_incident_shows_a_notice(open_monitor):
    withdrawn = build_alert_row("gone", START, "age", state="withdrawn", incident_state="ended", incident_end=START)
    page = open_monitor("#incident=gone", results=[build_result_row(0)], alerts=[withdrawn])
    assert "no longer support it" in read_inner_text(page, "#incident")
    page.goto(page.url.replace("gone", "newer"))
    assert "no incident “newer”" in page.get_by_role("alert").inner_text()
    assert "No open incidents" in read_inner_text(page, "#state")


def test_stale_source_alert_has_a_window_after_the_last_result(open_monitor):
    page = open_monitor(
        "#incident=s",
        results=[build_result_row(0, n_rows=9)],
        alerts=[build_alert_row("s", START + 9 * DAY, None, kind="stale")],
    )
    assert read_inner_text(page, "#evidence .covers") == "Whole table · 2024-01-10"
    assert read_definition_list(page)["Rows"] == "–"


def test_stopped_labels_are_shown_with_the_model_and_not_with_the_row_count(open_monitor):
    performance = [row | {"n_labelled": 0} for row in build_degraded_performance_rows()]
    alert = build_alert_row("s", START + DAY, None, kind="labels_stopped")
    page = open_monitor("#incident=s", performance=performance, alerts=[alert])
    assert read_definition_list(page)["Labels"] == "0"


def test_incidents_on_added_or_missing_columns_have_evidence(page, tmp_path):
    results = [build_result_row(0, psi=0.01, n_rows=9), build_result_row(1, status="missing_column", n_rows=8)]
    alerts = [
        build_alert_row("removed", START + DAY, "age", kind="missing_column"),
        build_alert_row("added", START + DAY, "height", kind="column_added"),
    ]
    reader = create_memory_reader(baselines=[build_baseline_row()], results=results, alerts=alerts)
    assert verify_incident_pages(page, write_report(reader, tmp_path), reader) == {"feature": 1, "volume": 1}


def test_acknowledgements_and_mutes_are_shown_while_active(open_monitor):
    acknowledged = {"action": "acknowledge", "incident_id": "a", "severity": "critical", "created_by": "on-call"}
    actions = [
        {**acknowledged, "reason": "A fix is coming", "created_at": NOW - 9},
        {"action": "mute", "feature": "b", "until": NOW + 1, "reason": "Planned move", "created_at": NOW - 9},
        {"action": "mute", "feature": "c", "until": NOW - 1, "created_at": NOW - 9},
    ]
    page = open_monitor(alerts=[build_alert_row(name, START, name) for name in "abc"], actions=actions)
    assert read_table_column(page, "incidents", "State") == ["Acknowledged", "Muted", "Open"]
    assert "Planned move" in read_inner_text(page, "#gaps")
    click_and_wait(page, page.get_by_role("link", name="a", exact=True))
    assert "by on-call on 2024-01-31 11:59: A fix is coming" in read_inner_text(page, "#incident")


def test_incidents_and_alerts_over_the_limits_are_counted(page, loans_reader, tmp_path, monkeypatch):
    monkeypatch.setattr(incidents, "MAX_INCIDENTS", 1)
    monkeypatch.setattr(incidents, "MAX_ALERTS", 2)
    open_report(page, write_report(loans_reader, tmp_path), "#page=incidents")
    assert len(read_table_rows(page, "incidents")) == 1
    assert "3 older or less severe incidents did not fit" in read_inner_text(page, "#view")
    click_and_wait(page, page.locator("#incidents a"))
    assert read_table_column(page, "alerts", "Window") == ["2024-01-30", "2024-01-29"]
    assert "3 older alerts did not fit" in read_inner_text(page, "#view")
