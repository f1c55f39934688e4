"""The report explains the model's verdict, a joint drift status and a digest wherever it shows them."""

from drift_spark.core.calendar.windows import DAY
from tests.views.browser import (
    click_and_wait,
    enter_window_label,
    navigate_to,
    open_report,
    read_definition_list,
    read_inner_text,
    read_table_column,
)
from tests.views.synthetic_store import (
    START,
    build_alert_row,
    build_degraded_performance_rows,
    build_region_segment,
    build_result_row,
)


def test_verdict_names_the_metric_that_fell_on_every_page(open_monitor):
    # A segment has no alert of its own while the whole table has one.
    segment_rows = [row | build_region_segment("north") | {"alert": None} for row in build_degraded_performance_rows()]
    results = [build_result_row(day) for day in (0, 1)]
    page = open_monitor(results=results, performance=[*build_degraded_performance_rows(), *segment_rows])
    model_text = " ".join(read_inner_text(page, "#model").split())
    assert "Check labels 2024-01-01: Accuracy fell to 0.71, below its threshold of 0.86" in model_text
    assert "2024-01-02: The estimate of Log loss rose to 0.5, above its threshold of 0.4" in model_text
    assert "ROC AUC" not in model_text

    navigate_to(page, "#page=model&window=2024-01-01")
    assert read_inner_text(page, "#evidence h2") == "Accuracy"
    navigate_to(page, "#page=model&window=2024-01-01&metric=roc_auc")
    assert read_definition_list(page)["Verdict on all metrics"] == "Check labels worse: Accuracy"
    assert read_table_column(page, "metric-segments", "Verdict") == ["Check labels worse: Accuracy"] * 2
    click_and_wait(page, page.get_by_role("button", name="Accuracy fell to 0.71"))
    assert read_definition_list(page)["Realised"] == "0.71"


def test_small_p_value_beside_an_ok_status_is_explained(open_monitor):
    rows = [
        {"window_start": START + day * DAY, "method": "classifier", "status": status, "p_value": p_value, "value": 0.6}
        for day, (status, p_value) in enumerate([("ok", 5e-32), ("ok", 0.4), ("drift", 5e-32)])
    ]
    page = open_monitor("#page=model", joint_drift=rows)
    for window, is_explained in (("2024-01-01", True), ("2024-01-02", False), ("2024-01-03", False)):
        enter_window_label(page, window)
        assert ("The status is OK because" in read_inner_text(page, "#joint")) == is_explained


def test_digest_is_explained_in_each_card_that_shows_one(open_monitor, loans_report):
    bins = [{"label": label, "reference_count": 5, "count": 5} for label in ("#h3fa9", "(missing)")]
    page = open_monitor(
        results=[build_result_row(0, status="drift", psi=0.2, bins=bins)],
        alerts=[build_alert_row("i", START, "age", message="'age': '#h3fa9' is new.", reference="recent")],
    )
    assert "#h3fa9 is the hash of a private value" in read_inner_text(page, "#open-incidents")
    assert page.locator(".digest").count() == 1
    navigate_to(page, "#feature=age")
    assert "drift-spark find CONFIG COLUMN h3fa9" in read_inner_text(page, "#evidence")
    open_report(page, loans_report, "#feature=age")
    assert page.locator(".digest").count() == 0
