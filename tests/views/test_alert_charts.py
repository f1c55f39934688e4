"""An alert's chart shows the figures of its message. The expected histories are computed from the rows with pandas."""

import re
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

from drift_spark.core.calendar.windows import DAY
from drift_spark.core.evidence import Figure
from drift_spark.incidents.model import Alert
from drift_spark.store.arrow_conversion import arrow_to_records
from drift_spark.views.formatting import format_segment
from drift_spark.views.report import alert_charts
from drift_spark.views.report.axes import ReportAxes
from drift_spark.views.report.loader import load_report_data
from tests.memory.daily_table import DailyTable, get_day_start
from tests.views.browser import navigate_to, open_report, read_inner_text, read_legend, read_table_column
from tests.views.conftest import create_platform_reader, write_report
from tests.views.synthetic_store import START, build_alert_row, build_bins, build_result_row

ROW_COUNT = 2000
REFERENCE_DAYS = 14
FAULT_DAY = 17
FEATURES = ["shifted", "nulls", "sentinel", "colour", "scaled", "size"]


def generate_columns(rng, has_faults):
    """Generate one day. A tenth of `sentinel` is always null, so its shares of rows and of values differ."""
    columns = {feature: rng.normal(100, 10, ROW_COUNT) for feature in ("shifted", "nulls", "sentinel", "scaled")}
    columns["region"] = rng.choice(["north", "south", "west"], ROW_COUNT, p=[0.45, 0.4, 0.15])
    columns["colour"] = rng.choice(["red", "green", "blue"], ROW_COUNT)
    columns["size"] = rng.choice(list("SMLX"), ROW_COUNT)
    if has_faults:
        columns["shifted"] += 8 * rng.random(ROW_COUNT) + 4
        columns["nulls"][(columns["region"] == "west") & (rng.random(ROW_COUNT) < 0.15)] = np.nan
        columns["sentinel"][rng.random(ROW_COUNT) < 0.2] = -999
        columns["colour"][rng.random(ROW_COUNT) < 0.2] = "pink"
        columns["scaled"] *= 100
        columns["size"] = rng.choice(list("SM"), ROW_COUNT)
    columns["sentinel"][rng.random(ROW_COUNT) < 0.1] = np.nan
    return columns


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    table = DailyTable()
    days = [table.write_day(day, ROW_COUNT, **generate_columns(table.rng, day == FAULT_DAY)) for day in range(19)]
    table.create_monitor(REFERENCE_DAYS, features=FEATURES, segments=["region"]).run()
    reader = create_platform_reader(table.platform)
    data = load_report_data(reader, table.platform.now)
    alerts = arrow_to_records(data.alerts, Alert)
    return SimpleNamespace(
        days=days[REFERENCE_DAYS:],
        data=data,
        alerts=[alert for alert in alerts if alert.window_start == get_day_start(FAULT_DAY).timestamp()],
        report=write_report(reader, tmp_path_factory.mktemp("charts"), table.platform.now),
    )


def find_alert(shop, feature):
    return next(alert for alert in shop.alerts if alert.feature == feature)


def build_chart(shop, feature):
    """Return the chart of the feature's alert, and its history or None."""
    builder = alert_charts.AlertChartBuilder(shop.data, ReportAxes.from_report_data(shop.data))
    chart = builder.build_chart(find_alert(shop, feature))
    return chart, None if chart.history is None else builder.histories[chart.history]


def open_alert(page, shop, alert):
    params = {"feature": alert.feature, "segment": format_segment(alert.segment), "window": "2024-01-18"}
    navigate_to(page, f"#{urlencode(params)}")


def test_each_chart_shows_the_figures_of_its_message(page, shop):
    assert {alert.feature for alert in shop.alerts} == set(FEATURES)
    open_report(page, shop.report)
    for alert in shop.alerts:
        open_alert(page, shop, alert)
        legend = read_legend(page, f"{alert.kind}-chart")
        observed_text = legend.get("Alert") or legend["Window"]
        assert re.search(rf"(?<![\d.]){re.escape(observed_text)}(?!\.?\d)", alert.message), (legend, alert.message)
        assert read_inner_text(page, f"#{alert.kind}-chart small").startswith(format_segment(alert.segment))
        assert "Recent" not in legend
        for expected_text in re.findall(
            r"(?:against|fell from) (.+?) (?:expected|in the ref|to \S+ of)", alert.message
        )[:1]:
            assert expected_text in legend.values(), (legend, alert.message)


@pytest.mark.parametrize(
    ("feature", "expected_title", "compute_share"),
    [
        ("nulls", "rows with a missing value", lambda rows: rows[rows.region == "west"].nulls.isna().mean()),
        ("sentinel", "values equal to -999", lambda rows: (rows.sentinel.dropna() == -999).mean()),
        ("colour", "values that are new or rare in the reference", lambda rows: (rows.colour == "pink").mean()),
        ("size", "values equal to 'L' and 'X'", lambda rows: rows["size"].isin(["L", "X"]).mean()),
    ],
)
def test_history_of_a_share_equals_that_of_the_source_rows(shop, feature, expected_title, compute_share):
    chart, history = build_chart(shop, feature)
    shares = [compute_share(rows) for rows in shop.days]
    assert sorted(chart.title.split()[-len(expected_title.split()) :]) == sorted(expected_title.split())
    assert chart.observed == pytest.approx(shares[FAULT_DAY - REFERENCE_DAYS])
    # The sentinel's history is that of its cell, in which a normal day may have a value below the reference's range.
    assert history.values == pytest.approx(shares, abs=1e-3 if feature == "sentinel" else 1e-6)


def test_median_is_charted_within_its_bounds_and_its_bin_is_marked(page, shop):
    chart, history = build_chart(shop, "shifted")
    medians = pd.Series([rows.shifted.median() for rows in shop.days])
    assert chart.title == "Median"
    assert medians.between(history.lows, history.highs).all()
    open_report(page, shop.report)
    open_alert(page, shop, find_alert(shop, "shifted"))
    lower, upper = re.findall(r"[\d.]+", read_inner_text(page, "#bins .chosen th"))
    assert float(lower) < medians[FAULT_DAY - REFERENCE_DAYS] <= float(upper)


def test_segment_shows_no_recent_share_beside_the_forecast(page, shop):
    open_report(page, shop.report)
    open_alert(page, shop, find_alert(shop, "nulls"))
    assert read_inner_text(page, "#evidence .covers").startswith("region = west")
    assert "Recent" not in read_inner_text(page, "#bins")
    open_alert(page, shop, find_alert(shop, "colour"))
    assert "Recent" in read_inner_text(page, "#bins")


def test_history_over_the_size_limit_leaves_the_figures(shop, monkeypatch):
    monkeypatch.setattr(alert_charts, "MAX_HISTORY_VALUES", 1)
    chart, history = build_chart(shop, "colour")
    assert history is None
    assert chart.observed_text in find_alert(shop, "colour").message


def test_chart_is_of_the_range_and_the_forecast_in_the_message_and_not_of_the_largest_shift(open_monitor):
    figure = Figure("value_proportion", 0.4, 0.12, "forecast", "range", "(102, 109]", first_bin=0, last_bin=0)
    figure = figure._replace(first_cell=1, last_cell=1)
    bins = build_bins([("<= 137", 500, 450), ("(137, 152]", 490, 50), ("(missing)", 10, 500)])
    results = [
        build_result_row(0, psi=0.0, bins=bins, cell_counts=[85, 5, 10, 0]),
        build_result_row(
            1, status="drift", psi=2.0, bins=bins, cell_counts=[250, 200, 50, 500], recent_shares=[0.0048] * 3
        ),
        build_result_row(2, psi=0.0, baseline_version=2, cell_counts=[1, 1, 0]),
    ]
    alert = build_alert_row(
        "i", START + DAY, "age", reference="recent", baseline_version=1, evidence=[figure._asdict()]
    )
    page = open_monitor("#incident=i", results=results, alerts=[alert])
    assert read_inner_text(page, "#shift-chart h3") == "Share of the non-missing values in the range (102, 109]"
    assert read_legend(page, "shift-chart") == {"Window": "40%", "Expected (forecast)": "12%"}
    assert page.locator("#share-chart").count() == 0
    assert page.locator("#bins .chosen th").all_inner_texts() == ["<= 137"]
    assert "“Expected” is a forecast" in read_inner_text(page, "#evidence")
    for window_fraction, expected_share in (
        (0.5 / 3, "5.0%"),
        (2.5 / 3, "–"),
    ):  # The last has another baseline's cells.
        plot = page.locator("#shift-chart .u-over")
        plot.hover(position={"x": plot.bounding_box()["width"] * window_fraction, "y": 20})
        page.wait_for_selector(f"#shift-chart .key b:text-is('{expected_share}') >> nth=0")
        assert read_legend(page, "shift-chart")["Window"] == expected_share


def test_pooled_figure_is_told_apart_from_that_of_the_window(open_monitor):
    figure = Figure("row_proportion", 0.2, 0.01, "reference", "missing", pooled_starts=(START, START + DAY))
    results = [build_result_row(0, cell_counts=[90, 10]), build_result_row(1, status="drift", cell_counts=[70, 30])]
    alert = build_alert_row("i", START + DAY, "age", kind="slow_drift", evidence=[figure._asdict()])
    page = open_monitor("#incident=i", results=results, alerts=[alert])
    expected_legend = {"Window": "30.0%", "Reference": "1%", "Alert, on pooled windows": "20%"}
    assert read_legend(page, "slow_drift-chart") == expected_legend


def test_metric_chart_shows_the_reference_figure_of_the_message(open_monitor):
    figure = Figure("metric", 0.7, 0.84, "reference", label="accuracy", threshold=0.8)
    row = {"window_start": START, "metric": "accuracy", "value": 0.7, "reference_value": 0.9, "alert": "It fell."}
    alert = build_alert_row("i", START, None, kind="performance", evidence=[figure._asdict()])
    page = open_monitor("#incident=i", performance=[row], alerts=[alert])
    assert read_legend(page, "performance-chart") == {"Realised": "0.7", "Reference": "0.84"}


def test_alert_without_evidence_shows_only_stored_figures_and_says_so(open_monitor):
    bins = build_bins([("a", 981, 740), ("(missing)", 19, 260)])
    alerts = [
        build_alert_row("nulls", START, "age", kind="missing_values", reference="recent", observed=0.9, expected=0.011),
        build_alert_row("rows", START, None, kind="volume", observed=1000, expected=9000),
    ]
    results = [build_result_row(0, status="drift", psi=0.7, n_rows=1000, bins=bins, recent_shares=[0.985, 0.015])]
    page = open_monitor("#incident=nulls", results=results, alerts=alerts)
    assert read_legend(page, "share-chart") == {"Window": "26.0%", "Reference": "1.9%", "Recent": "1.5%"}
    assert "stored without its figures" in read_inner_text(page, "#evidence")
    assert read_table_column(page, "bins", "Bin")[0] == "(missing)"
    navigate_to(page, "#incident=rows")
    assert read_legend(page, "volume-chart") == {"Rows": "1,000", "Expected": "9,000"}
