"""Compare the chart of each alert in the rendered report with its message and with the source rows."""

import base64
import gzip
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from scripts.audit.alert_audit import AlertAudit
from scripts.audit.displayed_numbers import is_displayed_as
from scripts.audit.quantities import Median, Proportion

_HISTORY_TOLERANCE = 1e-6


class ReportCharts:
    """The alerts that a report lists. A report limits their number, so some alerts may be absent."""

    def __init__(self, report_html: str) -> None:
        script = re.search(r'id="report-data">(.*?)</script>', report_html, re.DOTALL)
        payload = json.loads(script[1])
        figures = json.loads(gzip.decompress(base64.b64decode(payload["figures"])))
        self._days = pd.to_datetime(payload["windows"])
        self._histories = figures["histories"]
        self._checked_histories: set[tuple[int, object]] = set()
        self._rows_by_key: dict[tuple[str, str, str], dict[str, Any]] = {}
        for incident in figures["incidents"]:
            for subject in incident["subjects"]:
                for row in subject["alerts"]:
                    self._rows_by_key[incident["id"], row["when"], row["message"]] = row

    def check_chart(self, audit: AlertAudit) -> bool:
        """Check the chart of an alert whose message has been checked. Return whether the report has such a chart."""
        row = self._rows_by_key.get((audit.alert.incident_id, f"{audit.day:%F}", audit.alert.message))
        chart = row and row["chart"]
        if not chart:
            return False
        figure = audit.main_figure
        if figure is None:
            audit.add_check("chart", False, "the chart has a figure, and the message has none")
            return True
        for name, text in (("observed", figure.observed_text), ("expected", figure.expected_text)):
            if text is not None:
                value = chart[name]
                is_equal = value is not None and is_displayed_as(value, text)
                audit.add_check("chart", is_equal, f"the chart's {name} value is {value}")
        if isinstance(figure.quantity, Proportion | Median):
            self._check_bins(audit, chart["bins"])
            if chart["history"] is not None:
                self._check_history(audit, chart["history"])
        return True

    def _check_bins(self, audit: AlertAudit, highlighted_bins: list[int]) -> None:
        """Check that the highlighted bins contain the selected rows, or the median."""
        quantity = audit.main_figure.quantity
        values = audit.observed_values
        if isinstance(quantity, Median):
            selected_values = pd.Series([quantity.compute(values)])
        else:
            selected_values = values[quantity.selection.match(values)]
        bins = set(audit.source.assign_bins(audit.feature, selected_values).tolist())
        if highlighted_bins:
            audit.add_check("chart", bins <= set(highlighted_bins), f"bins {highlighted_bins} are shown for {bins}")

    def _check_history(self, audit: AlertAudit, history_index: int) -> None:
        """Check a history in every window. One with another label shows the figure's cell, so it is an upper bound."""
        quantity = audit.main_figure.quantity
        if (history_index, quantity) in self._checked_histories:
            return
        self._checked_histories.add((history_index, quantity))
        history = self._histories[history_index]
        series = audit.source.compute_daily_series(quantity, audit.feature, audit.segment).reindex(self._days)
        lows = np.array(history["lows"] or history["values"], dtype=float)
        highs = np.array(history["highs"] or history["values"], dtype=float)
        is_shown = ~np.isnan(highs)
        if history["label"] != "Window":
            lows = np.zeros_like(lows)
        is_right = series.between(lows - _HISTORY_TOLERANCE, highs + _HISTORY_TOLERANCE)
        wrong_days = self._days[is_shown & ~is_right].strftime("%F").tolist()
        audit.add_check("chart", not wrong_days, f"the history differs on {len(wrong_days)} days: {wrong_days[:3]}")
