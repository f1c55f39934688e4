"""Assertions that open each incident in a report and compare its evidence with the rows in the store."""

from collections import Counter, defaultdict

from pytest import approx

from drift_spark.store import schema
from drift_spark.views.status import read_monitor_status
from tests.views.browser import navigate_to, open_report, read_definition_list, read_inner_text, read_table_rows

_PERFORMANCE_COLUMN_BY_TITLE = {
    "Realised": "value",
    "Estimated": "estimate",
    "Threshold": "threshold",
    "Labels": "n_labelled",
}
_RESULT_COLUMN_BY_TITLE = {
    "PSI": "psi",
    "PSI against recent": "psi_recent",
    "Threshold": "threshold",
    "Missing": "missing_rate",
}


def verify_incident_pages(page, report, reader):
    """Check every subject of every active incident, and return the number of subjects checked for each panel."""
    calendar = read_monitor_status(reader, 0).calendar
    rows_by_table = {}
    for table in (schema.RESULTS, schema.PERFORMANCE, schema.JOINT_DRIFT):
        rows_by_table[table.name] = _group_by_segment_and_window(reader.read_table(table), calendar)
    incident_rows = {row["incident_id"]: row for row in reader.read_table(schema.INCIDENTS).to_pylist()}
    alerts_by_incident = defaultdict(list)
    for alert in reader.read_table(schema.ALERTS).to_pylist():
        if alert["state"] == "active":
            alerts_by_incident[alert["incident_id"]].append(alert)

    open_report(page, report)
    checked_panels = []
    for incident_id, alerts in alerts_by_incident.items():
        navigate_to(page, "#page=incidents&incidents.all=1")
        incident_link = page.locator(f"[data-incident='{incident_id}'] a")
        navigate_to(page, incident_link.get_attribute("href"))
        _check_summary(page, alerts, incident_rows.get(incident_id), calendar)
        checked_panels.extend(_check_subjects(page, incident_id, alerts, rows_by_table, calendar))
    return dict(Counter(checked_panels))


def _check_subjects(page, incident_id, alerts, rows_by_table, calendar):
    """Check the evidence of each subject of one incident, and return the name of each one's panel."""
    navigate_to(page, f"#incident={incident_id}&subjects.all=1")
    fragments = page.locator("#subjects tbody a").evaluate_all("links => links.map((link) => link.hash)")
    has_subject_table = bool(fragments)
    if not has_subject_table:
        fragments = [f"#incident={incident_id}"]

    shown_subjects = set()
    panels = []
    for fragment in fragments:
        navigate_to(page, fragment)
        segment_name, window_label = read_inner_text(page, "#evidence .covers").split(" · ")[:2]
        if has_subject_table:
            title = read_inner_text(page, "#subjects .chosen th").split(" · ")[0]
        else:
            title, _ = _get_subject(alerts[0])
        subject = (title, segment_name)
        shown_subjects.add(subject)

        subject_alerts = [alert for alert in alerts if _get_subject(alert) == subject]
        window_alerts = [
            alert for alert in subject_alerts if calendar.format_instant(alert["window_start"]) == window_label
        ]
        assert window_alerts, f"{fragment} selects window {window_label}, in which its subject has no alert"
        page_text = _collapse_whitespace(read_inner_text(page, "#view"))
        for alert in window_alerts:
            assert _collapse_whitespace(alert["message"]) in page_text

        window_rows = {name: rows[segment_name, window_label] for name, rows in rows_by_table.items()}
        panels.append(_check_evidence(page, window_alerts, segment_name, window_rows))
    assert shown_subjects == {_get_subject(alert) for alert in alerts}
    return panels


def _collapse_whitespace(text):
    return " ".join(text.split())


def _format_segment(row):
    key = row.get("segment_key")
    value = row.get("segment_value")
    if key is None:
        return "Whole table"
    if value is None:
        return f"{key} is null"
    return f"{key} = {value}"


def _get_subject(alert):
    """Return the (title, segment name) under which the report should list `alert`."""
    if alert["feature"]:
        title = alert["feature"]
    elif "performance" in alert["kind"]:
        title = "Model performance"
    elif alert["kind"] == "joint_drift":
        title = "Joint drift"
    else:
        title = "Rows"
    return title, _format_segment(alert)


def _group_by_segment_and_window(table, calendar):
    groups = defaultdict(list)
    for row in table.to_pylist():
        groups[_format_segment(row), calendar.format_instant(row["window_start"])].append(row)
    return groups


def _parse_number(text):
    if text == "–":
        return None
    digits = text.split()[0].replace(",", "").rstrip("%")
    return float(digits) / 100 if "%" in text else float(digits)


def _assert_shows_value(text, stored_value):
    """Assert that `text` equals `stored_value`, to the precision that the page shows."""
    expected = None if stored_value is None else approx(stored_value, rel=6e-4, abs=6e-4)
    assert _parse_number(text) == expected


def _format_context(alert, calendar):
    return f"{_format_segment(alert)} · {calendar.format_instant(alert['window_start'])}"


def _check_summary(page, alerts, incident_row, calendar):
    details = read_definition_list(page, "incident")
    window_starts = {alert["window_start"] for alert in alerts}
    assert details["Since"] == calendar.format_instant(min(window_starts))
    assert _parse_number(details["Windows with alerts"]) == len(window_starts)
    if incident_row:
        context, message = read_inner_text(page, "#incident .lead").split("\n", 1)
        assert message == incident_row["message"]
        assert context in [_format_context(alert, calendar) for alert in alerts if message.startswith(alert["message"])]
        assert details.get("Slice") == incident_row["slice"]


def _check_evidence(page, alerts, segment_name, window_rows):
    """Compare the evidence panel with `window_rows`, the stored rows by table name. Return the panel's name."""
    alert = alerts[0]
    statistics = read_definition_list(page)
    results = window_rows[schema.RESULTS.name]
    for caption in page.locator("#evidence figcaption").all_inner_texts():
        assert segment_name in caption

    if "performance" in alert["kind"]:
        [row] = [row for row in window_rows[schema.PERFORMANCE.name] if row["alert"]]
        assert page.locator("#metric-picker").input_value() == row["metric"]
        for title, column in _PERFORMANCE_COLUMN_BY_TITLE.items():
            _assert_shows_value(statistics[title], row[column])
        return "performance"

    if alert["kind"] == "joint_drift":
        row = min(window_rows[schema.JOINT_DRIFT.name], key=lambda row: row["method"])
        _assert_shows_value(statistics["Value"], row["value"])
        _assert_shows_value(statistics["Threshold"], row["threshold"])
        return "joint"

    if alert["feature"] is None or alert["kind"] == "column_added":
        assert _parse_number(statistics["Rows"]) == max((row["n_rows"] for row in results), default=None)
        return "volume"

    [row] = [row for row in results if row["feature"] == alert["feature"]]
    for title, column in _RESULT_COLUMN_BY_TITLE.items():
        _assert_shows_value(statistics.get(title, "–"), row[column])
    assert _parse_number(statistics["Rows"]) == row["n_rows"]
    if row["psi"] is not None:
        has_forecast = any(other["evidence"] and other["evidence"][0]["basis"] == "forecast" for other in alerts)
        is_segment = alert["segment_key"] is not None
        _check_bins(page, row, None if is_segment and has_forecast else row["recent_shares"])
    return "feature"


def _check_bins(page, result, recent_proportions):
    bins = result["bins"]
    index_by_label = {stored_bin["label"]: index for index, stored_bin in enumerate(bins)}
    row_count = sum(stored_bin["count"] for stored_bin in bins)
    reference_row_count = sum(stored_bin["reference_count"] for stored_bin in bins)

    shown_rows = read_table_rows(page, "bins")
    top_bin = max(bins, key=lambda stored_bin: stored_bin["contribution"])
    assert top_bin["label"] in [shown_row["Bin"] for shown_row in shown_rows]
    for shown_row in shown_rows:
        bin_index = index_by_label[shown_row["Bin"]]
        stored_bin = bins[bin_index]
        recent_proportion = recent_proportions[bin_index] if recent_proportions else None
        _assert_shows_value(shown_row["Window"], stored_bin["count"] / row_count)
        _assert_shows_value(shown_row["Reference"], stored_bin["reference_count"] / reference_row_count)
        _assert_shows_value(shown_row.get("Recent", "–"), recent_proportion)
        _assert_shows_value(shown_row["Adds to PSI"], stored_bin["contribution"])
