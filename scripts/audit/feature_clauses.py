"""The clauses about one feature's values."""

import re

import numpy as np
import pandas as pd

from scripts.audit.alert_audit import AlertAudit, MainFigure
from scripts.audit.clauses import QUOTED_PATTERN, parse_quoted, register_clause
from scripts.audit.displayed_numbers import NUMBER_PATTERN, is_displayed_as, parse_number
from scripts.audit.quantities import (
    MISSING,
    Median,
    Proportion,
    Selection,
    compute_psi,
    select_interval,
    select_other_values,
    select_values,
)
from scripts.audit.source_rows import WHOLE_TABLE, Segment

SEGMENT_TEMPLATE = "(?: where {key:quoted} = {segment_value:quoted})?"
_PROPORTIONS = "{observed:percent} of {unit:unit}(?:, against {expected:percent} {basis:basis})?"
_VALUE = rf"(?:{QUOTED_PATTERN}|{NUMBER_PATTERN})"
_COUNTED_VALUE = rf"({QUOTED_PATTERN}) \(([\d,]+) rows?\)"
_REFERENCE_BASIS = "in the reference"
_FACTOR_TOLERANCE = 1.25
"""The ratio by which "about x times" may differ from the typical ratio of the quantiles."""
_MIN_ROUNDED_PROPORTION = 0.9
"""The reference's number of decimals is the smallest that this proportion of its values have."""
_CONVERSION_FACTORS = {
    ("miles", "kilometres"): 1.609,
    ("kilograms", "pounds"): 2.205,
    ("inches", "centimetres"): 2.54,
    ("metres", "feet"): 3.281,
    ("minutes", "seconds"): 60,
    ("units", "hundredths"): 100,
    ("units", "thousandths"): 1000,
    ("hours", "seconds"): 3600,
}


def check_segment(audit: AlertAudit, key: str | None, segment_value: str | None) -> None:
    segment = Segment(parse_quoted(key), parse_quoted(segment_value))
    audit.add_check("statement", segment == audit.segment, f"the alert's segment is {audit.segment}")


@register_clause("{feature:quoted}" + SEGMENT_TEMPLATE + ": ")
def check_subject(audit: AlertAudit, feature: str, key: str | None, segment_value: str | None) -> None:
    audit.add_check("statement", parse_quoted(feature) == audit.feature, f"the alert's feature is {audit.feature}")
    check_segment(audit, key, segment_value)


@register_clause(
    "since {since:date}, (?:in the {day_count:number} windows without a break, )?"
    "(?P<replacement>with reference values in place of its open break, )?"
)
def check_pooling(audit: AlertAudit, since: str, day_count: str | None, replacement: str | None) -> None:
    audit.replaces_break = replacement is not None
    audit.pooled_days = list(pd.date_range(since, audit.day))
    starts = pd.to_datetime(list(audit.evidence[0]["pooled_starts"]), unit="s", utc=True)
    stored_days = [audit.source.get_day(start) for start in starts]
    if day_count is not None:
        audit.check_number("stored", day_count, len(stored_days))
        audit.pooled_days = [day for day in audit.pooled_days if day in stored_days]
    is_true = audit.pooled_days == stored_days and f"{stored_days[0]:%F}" == since
    audit.add_check("stored", is_true, "the evidence pools other days")


@register_clause("(?:missing in|, while nulls are) " + _PROPORTIONS)
def check_missing(audit: AlertAudit, **proportions: str) -> None:
    _check_proportion(audit, MISSING, **proportions)


@register_clause("(?:the range|the top tail,) {interval:range}(?: holds|, is) " + _PROPORTIONS)
def check_range(audit: AlertAudit, interval: str, **proportions: str) -> None:
    _check_proportion(audit, _select_range(audit, interval), **proportions)


@register_clause("values in the range {interval:range} are missing: they are " + _PROPORTIONS)
def check_selective_loss(audit: AlertAudit, interval: str, **proportions: str) -> None:
    check_range(audit, interval, **proportions)
    audit.add_check("statement", not audit.main_figure.is_increase, "the range has gained rows")


@register_clause("(?:the single value )?{value:value} is " + _PROPORTIONS)
def check_value(audit: AlertAudit, value: str, **proportions: str) -> None:
    _check_proportion(audit, _select_value(audit, value), **proportions)


@register_clause("the infrequent values together are " + _PROPORTIONS)
def check_infrequent_values(audit: AlertAudit, **proportions: str) -> None:
    labels = audit.source.get_baseline(audit.feature).categories
    frequent_values = audit.source.resolve_labels(audit.feature, labels)
    _check_proportion(audit, select_other_values("infrequent", frequent_values), **proportions)


@register_clause("(?P<rare>rare or )?new values are " + _PROPORTIONS)
def check_new_values(audit: AlertAudit, rare: str | None, **proportions: str) -> None:
    _check_proportion(audit, _select_new_values(audit, includes_rare=rare is not None), **proportions)


@register_clause(
    rf"(?P<introduction>, led by|, including|; the whole table has) (?P<items>(?:{_COUNTED_VALUE}(?:, | and )?)+)"
)
def check_listed_values(audit: AlertAudit, introduction: str, items: str) -> None:
    segment = WHOLE_TABLE if "whole table" in introduction else audit.segment
    values = audit.source.select_values(audit.feature, [audit.day], segment)
    row_counts = []
    for label, row_count_text in re.findall(_COUNTED_VALUE, items):
        row_counts.append(_select_value(audit, label).match(values).sum())
        audit.check_number("recomputed", row_count_text, row_counts[-1])
    if "led by" in introduction:
        new_values = values[audit.main_figure.quantity.selection.match(values)]
        audit.add_check("statement", row_counts[0] >= new_values.value_counts().max(), "another value has more rows")


@register_clause("{value:value} has {row_count:number} rows? in the whole table")
def check_table_row_count(audit: AlertAudit, value: str, row_count: str) -> None:
    values = audit.source.select_values(audit.feature, [audit.day])
    audit.check_number("recomputed", row_count, _select_value(audit, value).match(values).sum())


@register_clause(
    rf"(?P<items>(?:{_VALUE}(?:, | and )?)+?)(?: and {{more_count:number}} more)? "
    "fell from {expected:percent} to {observed:percent} of values"
)
def check_vanished_values(audit: AlertAudit, items: str, more_count: str | None, expected: str, observed: str) -> None:
    value_texts = re.findall(_VALUE, items)
    if more_count is not None:
        figures = [figure for figure in audit.evidence[len(value_texts) :] if figure["observed"] < figure["expected"]]
        audit.check_number("stored", more_count, len(figures))
        value_texts += [repr(f["label"]) if f["selection"] == "category" else f["label"] for f in figures]
    selections = [_select_value(audit, text) for text in value_texts]
    selection = Selection(str(value_texts), lambda values: sum(part.match(values) for part in selections) > 0)
    is_reference = audit.alert.reference == "frozen"
    audit.check_quantity(Proportion(selection, of_all_rows=False), observed, expected, is_reference)


@register_clause(
    "{observed:percent} of {unit:unit} are (?:{value:value}, )?(?P<side>above|below) the reference's range of "
    "{minimum:number} to {maximum:number}(?:, against {expected:percent} {basis:basis})?"
)
def check_out_of_range(
    audit: AlertAudit, value: str | None, side: str, minimum: str, maximum: str, **proportions: str
) -> None:
    reference_values = audit.source.select_values(audit.feature, audit.source.reference_days)
    audit.check_number("recomputed", minimum, reference_values.min())
    audit.check_number("recomputed", maximum, reference_values.max())
    selection = select_interval(reference_values.max(), np.inf, "right")
    if side == "below":
        selection = select_interval(-np.inf, reference_values.min(), "left")
    if value is not None:
        number = parse_number(value.removeprefix("near "))
        audit.add_check("statement", selection.match(pd.Series([number])).all(), f"{value} is not {side} the range")
        selection = _select_value(audit, value)
    _check_proportion(audit, selection, **proportions)


@register_clause("infinite in " + _PROPORTIONS)
def check_infinite_values(audit: AlertAudit, **proportions: str) -> None:
    _check_proportion(audit, select_values("infinite", [-np.inf, np.inf]), **proportions)


@register_clause("numbers with more decimals than the reference's are " + _PROPORTIONS)
def check_extra_decimals(audit: AlertAudit, **proportions: str) -> None:
    reference_values = audit.source.select_values(audit.feature, audit.source.reference_days).dropna()
    decimals = 0
    while np.isclose(reference_values, reference_values.round(decimals)).mean() < _MIN_ROUNDED_PROPORTION:
        decimals += 1
    selection = Selection("extra decimals", lambda values: (values - values.round(decimals)).abs() > 1e-9)
    _check_proportion(audit, selection, **proportions)


@register_clause("numbers (?:in ranges that are empty in|that lie between those of) the reference are " + _PROPORTIONS)
def check_empty_ranges(audit: AlertAudit, **proportions: str) -> None:
    cuts = audit.source.get_baseline(audit.feature).cell_cuts
    reference_values = audit.source.select_values(audit.feature, audit.reference_days).dropna()
    occupied_cells = np.unique(np.searchsorted(cuts, reference_values))
    selection = Selection(
        "empty ranges", lambda values: values.notna() & ~np.isin(np.searchsorted(cuts, values), occupied_cells)
    )
    _check_proportion(audit, selection, **proportions)


@register_clause("the median is {observed:estimate}(?:, against {expected:estimate} {basis:basis})?")
def check_median(audit: AlertAudit, observed: str, expected: str | None, basis: str | None) -> None:
    audit.check_quantity(Median(), observed, expected, basis == _REFERENCE_BASIS)
    audit.add_check("statement", observed != expected, "the two medians show no change")


@register_clause(
    "values are about {factor:number} times (?P<basis>the usual ones|the reference's)"
    r"(?:, as from (?P<old_unit>\w+) to (?P<new_unit>\w+))?"
    r"(?: \(a factor of {low:number} to {high:number}, given their usual variation\))?"
)
def check_scale_factor(
    audit: AlertAudit,
    factor: str,
    basis: str,
    old_unit: str | None,
    new_unit: str | None,
    low: str | None,
    high: str | None,
) -> None:
    figure = audit.evidence[0]
    audit.set_main_figure(MainFigure(factor, None))
    for text, key in ((factor, "observed"), (low, "observed_low"), (high, "observed_high")):
        if text is not None:
            audit.check_number("stored", text, float(f"{figure[key]:.2g}"))
    basis_values = audit.reference_values if basis == "the reference's" else audit.recent_values
    if basis_values is None:
        audit.add_check("recomputed", False, "the recent normal days were not identified")
        return
    levels = np.arange(0.1, 1, 0.1)
    ratios = audit.observed_values.quantile(levels) / basis_values.quantile(levels)
    ratio = ratios[np.isfinite(ratios)].median()
    lowest = min(parse_number(low or factor), parse_number(factor) / _FACTOR_TOLERANCE)
    highest = max(parse_number(high or factor), parse_number(factor) * _FACTOR_TOLERANCE)
    audit.add_check("bounded", lowest <= ratio <= highest, f"the deciles' median ratio is {ratio:.3g}")
    if old_unit is not None:
        conversion = _CONVERSION_FACTORS.get((old_unit, new_unit)) or 1 / _CONVERSION_FACTORS[new_unit, old_unit]
        audit.add_check("statement", abs(ratio / conversion - 1) < 0.1, f"the ratio {ratio:.3g} is another conversion")


@register_clause(r" \(PSI {psi:number}\)")
def check_psi(audit: AlertAudit, psi: str) -> None:
    source = audit.source
    observed_proportions = source.compute_bin_proportions(audit.feature, audit.observed_values)
    is_reference = audit.evidence[-1]["basis"] == "reference"
    basis_values = audit.reference_values if is_reference else audit.recent_values
    if basis_values is None:
        stored_proportions = source.get_result(audit.day, audit.segment, audit.feature).recent_shares
        audit.check_number("stored", psi, _round_psi(compute_psi(stored_proportions, observed_proportions)))
        return
    expected_proportions = source.compute_bin_proportions(audit.feature, basis_values)
    audit.check_observed(psi, _round_psi(compute_psi(expected_proportions, observed_proportions)))


def _round_psi(psi: float) -> float:
    """Round a PSI of 100 or more to the two significant digits that messages show."""
    return float(f"{psi:.2g}") if psi >= 100 else psi


def _check_proportion(
    audit: AlertAudit, selection: Selection, observed: str, unit: str, expected: str | None, basis: str | None
) -> None:
    audit.check_quantity(Proportion(selection, unit == "rows"), observed, expected, basis == _REFERENCE_BASIS)


def _select_new_values(audit: AlertAudit, includes_rare: bool) -> Selection:
    if includes_rare:
        labels = audit.source.get_baseline(audit.feature).cell_categories
        return select_other_values("rare or new", audit.source.resolve_labels(audit.feature, labels))
    reference_values = audit.source.select_values(audit.feature, audit.source.reference_days)
    return select_other_values("new", reference_values.unique().tolist())


def _select_value(audit: AlertAudit, text: str) -> Selection:
    """Select a quoted category, or the most frequent observed number that `text` displays."""
    if re.fullmatch(QUOTED_PATTERN, text):
        return select_values(text, audit.source.resolve_labels(audit.feature, [parse_quoted(text)]))
    number_text = text.replace("near", "about")
    candidates = audit.source.select_values(audit.feature, [audit.day]).value_counts().index.tolist()
    number = parse_number(text.removeprefix("near "))
    if number not in candidates:
        number = next((candidate for candidate in candidates if is_displayed_as(candidate, number_text)), number)
    return select_interval(number, number)


def _select_range(audit: AlertAudit, text: str) -> Selection:
    """Select the interval `text`, such as "(1, 2]" or ">= 3"."""
    if text[0] in "[(":
        lower, upper = (_resolve_bound(audit, bound) for bound in text[1:-1].split(", "))
        inclusive = {"[]": "both", "[)": "left", "(]": "right", "()": "neither"}[text[0] + text[-1]]
        return select_interval(lower, upper, inclusive)
    operator, bound_text = text.split(" ")
    bound = _resolve_bound(audit, bound_text)
    if operator == "=":
        return select_interval(bound, bound)
    if operator.startswith(">"):
        return select_interval(bound, np.inf, "both" if operator == ">=" else "right")
    return select_interval(-np.inf, bound, "both" if operator == "<=" else "left")


def _resolve_bound(audit: AlertAudit, text: str) -> float:
    """Return the reference value that the bound `text` is rounded from. Every bound is one."""
    marks = audit.source.get_baseline(audit.feature).cell_marks
    mark = float(marks[np.abs(marks - parse_number(text)).argmin()])
    audit.check_number("stored", text, mark)
    return mark
