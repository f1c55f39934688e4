"""The state of one alert's audit, and the checks of observed and expected figures that its clauses share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from scripts.audit.displayed_numbers import is_displayed_as
from scripts.audit.quantities import Quantity
from scripts.audit.source_rows import Segment, SourceRows
from scripts.audit.standing_breaks import replace_break_rows

Method = Literal["recomputed", "bounded", "stored", "statement", "location", "chart"]
"""How a claim is checked. docs/benchmarks/audit.md defines each method."""
_RECENT_DAY_COUNT = 7
_SAME_WEEKDAY_COUNT = 4
_REPLACEMENT_TOLERANCE = 0.01
_MAX_HISTORY = pd.Timedelta(weeks=9)


class Check(NamedTuple):
    method: Method
    is_true: bool
    detail: str
    subject: str
    """The window and the message of the alert or incident."""


class MainFigure(NamedTuple):
    """The first figure of a message, which its chart shows."""

    observed_text: str
    expected_text: str | None
    quantity: Quantity | None = None
    is_increase: bool = False


@dataclass
class AlertAudit:
    source: SourceRows
    alert: Any
    """A row of the `alerts` table."""
    checks: list[Check] = field(default_factory=list)
    main_figure: MainFigure | None = None
    pooled_days: list[pd.Timestamp] | None = None
    replaces_break: bool = False

    @cached_property
    def day(self) -> pd.Timestamp:
        return self.source.get_day(self.alert.window_start)

    @cached_property
    def segment(self) -> Segment:
        return Segment.from_row(self.alert)

    @property
    def feature(self) -> str:
        return self.alert.feature

    @property
    def evidence(self) -> list[dict[str, Any]]:
        return [] if self.alert.evidence is None else list(self.alert.evidence)

    @cached_property
    def observed_values(self) -> pd.Series:
        """The values that the message describes. It must first be read after the clause on pooling."""
        days = self.pooled_days or [self.day]
        if self.replaces_break:
            return replace_break_rows(self.source, self.feature, days, self.reference_days)
        return self.source.select_values(self.feature, days, self.segment)

    @cached_property
    def reference_days(self) -> list[pd.Timestamp]:
        """The days of the reference that are no outliers in the feature."""
        subject_pattern = rf"the (?:missing rate|distribution) of [^;]*{re.escape(repr(self.feature))}"
        return self.source.list_normal_reference_days(subject_pattern)

    @cached_property
    def reference_values(self) -> pd.Series:
        return self.source.select_values(self.feature, self.reference_days, self.segment)

    @cached_property
    def recent_values(self) -> pd.Series | None:
        """The values of the recent normal days, or None if no candidate set of days gives the stored proportions."""
        stored_proportions = self.source.get_result(self.day, self.segment, self.feature).recent_shares
        for days in self._list_recent_day_candidates():
            values = self.source.select_values(self.feature, days, self.segment)
            if np.allclose(self.source.compute_bin_proportions(self.feature, values), stored_proportions, atol=1e-6):
                return values
        return None

    def add_check(self, method: Method, is_true: bool, detail: str) -> None:
        self.checks.append(Check(method, bool(is_true), detail, f"{self.day:%F} {self.alert.message}"))

    def check_number(self, method: Method, text: str, value: float) -> None:
        self.add_check(method, is_displayed_as(value, text), f"{text} is shown for {value:.6g}")

    def check_observed(self, text: str, value: float) -> None:
        """Check a figure of `observed_values`. Replaced rows are fractional, so such a figure has a tolerance."""
        if not self.replaces_break:
            self.check_number("recomputed", text, value)
            return
        is_true = any(is_displayed_as(value * (1 + sign * _REPLACEMENT_TOLERANCE), text) for sign in (-1, 0, 1))
        self.add_check("bounded", is_true, f"{text} is shown for {value:.6g}")

    def set_main_figure(self, figure: MainFigure) -> None:
        self.main_figure = self.main_figure or figure

    def check_quantity(
        self, quantity: Quantity, observed_text: str, expected_text: str | None, is_reference: bool
    ) -> None:
        """Check an observed figure and, unless `expected_text` is None, the figure that it is compared with."""
        observed_value = quantity.compute(self.observed_values)
        self.check_observed(observed_text, observed_value)
        expected_value = 0.0
        if expected_text is not None:
            expected_value = self._check_expected(quantity, expected_text, is_reference)
        self.set_main_figure(MainFigure(observed_text, expected_text, quantity, observed_value > expected_value))

    def check_forecast(self, text: str, forecast: float, earlier_values: pd.Series) -> None:
        """Check that `text` shows the stored `forecast`, and that it lies in the range of `earlier_values`."""
        self.check_number("stored", text, forecast)
        lowest = earlier_values.min()
        highest = earlier_values.max()
        is_in_range = is_displayed_as(np.clip(forecast, lowest, highest), text)
        self.add_check("bounded", is_in_range, f"{text} is outside the earlier days' {lowest:.6g} to {highest:.6g}")

    def _check_expected(self, quantity: Quantity, text: str, is_reference: bool) -> float:
        """Check an expected figure against its basis, and return its value."""
        basis_values = self.reference_values
        if not is_reference:
            figure = self._find_expected_figure(text)
            if figure is None:
                self.add_check("stored", False, f"{text} is not an expected value of the evidence")
                return np.nan
            if figure["basis"] == "forecast" or self.recent_values is None:
                series = self.source.compute_daily_series(quantity, self.feature, self.segment)
                self.check_forecast(text, figure["expected"], series[series.index < self.day])
                return figure["expected"]
            basis_values = self.recent_values
        value = quantity.compute(basis_values)
        self.check_number("recomputed", text, value)
        return value

    def _find_expected_figure(self, text: str) -> dict[str, Any] | None:
        """Return the figure whose expected value `text` shows. Values that vanished are shown by their sum."""
        figures = self.evidence
        fallen = [figure for figure in figures if figure["observed"] < (figure["expected"] or 0)]
        if len(fallen) > 1:
            figures.append(fallen[0] | {"expected": sum(figure["expected"] for figure in fallen)})
        for figure in figures:
            has_expectation = figure["basis"] in ("forecast", "recent") and figure["expected"] is not None
            if has_expectation and is_displayed_as(figure["expected"], text):
                return figure
        return None

    def _list_recent_day_candidates(self) -> Iterator[list[pd.Timestamp]]:
        """Yield the latest days without a break in the feature, those of the same weekday, and the reference."""
        broken_days = self.source.get_breaks_by_day(self.feature)
        outlier_days = set(self.source.reference_days).difference(self.reference_days)
        first_day = max(self.source.days[0], self.day - _MAX_HISTORY)
        calendar_days = pd.date_range(first_day, self.day, inclusive="left").union(self.source.reference_days)
        normal_days = [day for day in calendar_days if day not in broken_days and day not in outlier_days]
        days_with_rows = set(self.source.days)
        for days in (normal_days, [day for day in normal_days if day in days_with_rows]):
            yield days[-_RECENT_DAY_COUNT:]
        oldest_day = self.day - pd.Timedelta(weeks=_SAME_WEEKDAY_COUNT)
        yield [day for day in normal_days if day >= oldest_day and day.weekday() == self.day.weekday()]
        yield self.reference_days
