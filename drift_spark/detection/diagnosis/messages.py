"""Render a finding's message from its evidence. Every figure in a message is one of the evidence's."""

import unicodedata
from collections.abc import Sequence

from drift_spark.core.bins import BinSpec
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.columns.text_format import normalize_category
from drift_spark.core.counts import Segment
from drift_spark.core.evidence import Evidence, Figure
from drift_spark.core.formatting import (
    describe_unit_conversion,
    format_interval,
    format_list,
    format_number,
    format_percent,
    format_row_count,
    quote_value,
)
from drift_spark.detection.checks.volume import DECLINE_CHECK_NAME
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.detection.signals import Signal

SKEW_MESSAGE_PREFIX = "Training-serving skew in "
_MAX_PRECISE_FACTOR_RATIO = 1.25
"""If a factor's bounds are further apart, the message gives them, and names no unit conversion."""


def format_feature_message(
    bin_spec: BinSpec, segment: Segment, kind: str, evidence: Evidence, calendar: Calendar
) -> str:
    """Format a feature's finding. `bin_spec` supplies the reference's range and its categories."""
    figures = [figure for figure in evidence if figure.measure != "psi"]
    description = _format_pooling(evidence[0], calendar) + _describe_change(bin_spec, kind, figures)
    if evidence[-1].measure == "psi":
        description += f" (PSI {evidence[-1].observed:.2g})"
    return f"{quote_value(bin_spec.name)}{_format_segment(segment)}: {description}."


def format_volume_message(signal: Signal, evidence: Evidence) -> str:
    (figure,) = evidence
    rows = format_row_count(int(figure.observed)) if figure.observed else "no rows"
    message = f"The window has {rows}{_format_segment(signal.segment)}, against about {figure.expected:,.0f} expected."
    if signal.check == DECLINE_CHECK_NAME:
        message += " The latest windows are below the long-term level."
    return message


def format_low_sample_message(figure: Figure) -> str:
    """Format the low-sample warning, whose `figure` counts the rows of its pooled windows or else of the reference."""
    subject = f"the last {len(figure.pooled_starts)} windows have" if figure.pooled_starts else "the reference has"
    return (
        f"Drift cannot be evaluated: {subject} only {format_row_count(int(figure.observed))}, "
        f"and alerts.min_rows is {figure.threshold:,.0f}. Only large breaks can alert."
    )


def _format_segment(segment: Segment) -> str:
    if segment.key is None:
        return ""
    return f" where {quote_value(segment.key)} = {quote_value(segment.value)}"


def _format_pooling(figure: Figure, calendar: Calendar) -> str:
    """Return the prefix that names the pooled windows, or "" for a single window."""
    starts = figure.pooled_starts
    if not starts:
        return ""
    prefix = f"since {calendar.format_instant(starts[0])}, "
    if len(starts) < len(calendar.get_overlapping_windows(starts[0], starts[-1] + 1)):
        prefix += f"in the {len(starts)} windows without a break, "
    if figure.excludes_break:
        prefix += "with reference values in place of its open break, "
    return prefix


def _format_comparison(figure: Figure, expected_text: str) -> str:
    if figure.basis == "reference":
        return f"against {expected_text} in the reference"
    return f"against {expected_text} expected"


def _format_observed_proportion(figure: Figure) -> str:
    qualifier = "" if figure.observed_low is None else "about "
    unit = "rows" if figure.measure == "row_proportion" else "values"
    return f"{qualifier}{format_percent(figure.observed)} of {unit}"


def _format_proportions(figure: Figure) -> str:
    if figure.expected is None:
        return _format_observed_proportion(figure)
    return f"{_format_observed_proportion(figure)}, {_format_comparison(figure, format_percent(figure.expected))}"


def _format_value(figure: Figure) -> str:
    """Format the single value that `figure` selects."""
    if figure.selection == "category":
        return quote_value(figure.label)
    return str(figure.label) if figure.observed_low is None else f"near {figure.label}"


def _describe_change(bin_spec: BinSpec, kind: str, figures: Sequence[Figure]) -> str:
    figure = figures[0]
    if figure.selection == "check":
        template = get_check(figure.label).message or ""
        comparison = _format_comparison(figure, format_percent(figure.expected or 0))
        description = template.format(observed=format_percent(figure.observed), comparison=comparison)
        return "; ".join([description, *map(_describe_figure, figures[1:])])
    match kind:
        case "unit_change":
            return _describe_unit_change(figure)
        case "out_of_range":
            return _describe_out_of_range(bin_spec, figures)
        case "stuck_value" if figure.selection != "range":
            return f"the single value {_format_value(figure)} is {_format_proportions(figure)}"
        case "new_category":
            return _describe_new_category(bin_spec, figures)
        case "vanished_category":
            vanished_values = [other for other in figures if other.observed < (other.expected or 0)]
            gained_values = figures[len(vanished_values) :]
            return "; ".join([_describe_vanished_values(vanished_values), *map(_describe_figure, gained_values)])
        case _ if figures[-1].selection == "missing" and len(figures) > 1:
            return _describe_selective_loss(figure, figures[-1])
        case "top_tail":
            return f"the top tail, {figure.label}, is {_format_proportions(figure)}"
    return "; ".join(map(_describe_figure, figures))


def _describe_figure(figure: Figure) -> str:
    """Describe one figure in a clause that implies no cause."""
    if figure.measure == "median":
        observed_median = format_interval(figure.observed_low or 0, figure.observed_high or 0)
        if figure.expected is None:
            return f"the median is {observed_median}"
        expected_median = format_interval(figure.expected_low or 0, figure.expected_high or 0)
        return f"the median is {observed_median}, {_format_comparison(figure, expected_median)}"
    if figure.measure == "row_count":
        return f"{_format_value(figure)} has {format_row_count(int(figure.observed))} in the whole table"
    match figure.selection:
        case "missing":
            return f"missing in {_format_proportions(figure)}"
        case "range":
            return f"the range {figure.label} holds {_format_proportions(figure)}"
        case "other_values":
            return f"the infrequent values together are {_format_proportions(figure)}"
    return f"{_format_value(figure)} is {_format_proportions(figure)}"


def _describe_unit_change(figure: Figure) -> str:
    compared_values = "the reference's" if figure.basis == "reference" else "the usual ones"
    description = f"values are about {_format_factor(figure.observed)} times {compared_values}"
    low = figure.observed_low or figure.observed
    high = figure.observed_high or figure.observed
    if high <= _MAX_PRECISE_FACTOR_RATIO * low:
        return description + describe_unit_conversion(figure.observed)
    return f"{description} (a factor of {_format_factor(low)} to {_format_factor(high)}, given their usual variation)"


def _format_factor(factor: float) -> str:
    return format_number(float(f"{factor:.2g}"))


def _describe_selective_loss(lost: Figure, missing: Figure) -> str:
    return (
        f"values in the range {lost.label} are missing: they are {_format_proportions(lost)}, "
        f"while nulls are {_format_proportions(missing)}"
    )


def _describe_out_of_range(bin_spec: BinSpec, figures: Sequence[Figure]) -> str:
    figure = figures[0]
    minimum = format_number(bin_spec.cut_values[0])
    maximum = format_number(bin_spec.cut_values[-1])
    side = "below" if figure.upper is not None and figure.upper <= bin_spec.cuts[0] else "above"
    proportion = _format_observed_proportion(figure)
    is_single_value = figure.selection == "number"
    if bin_spec.cut_values[0] == bin_spec.cut_values[-1]:
        new_value = _format_value(figure) if is_single_value else f"{side} that"
        description = f"was constant at {minimum} in the reference, and is now {new_value} in {proportion}"
    else:
        value = f"{_format_value(figure)}, " if is_single_value else ""
        description = f"{proportion} are {value}{side} the reference's range of {minimum} to {maximum}"
    if figure.expected:
        description += f", {_format_comparison(figure, format_percent(figure.expected))}"
    return "; ".join([description, *map(_describe_figure, figures[1:])])


def _describe_new_category(bin_spec: BinSpec, figures: Sequence[Figure]) -> str:
    figure = figures[0]
    subject = "rare or new values" if bin_spec.long_tail else "new values"
    is_group = bin_spec.long_tail and figure.first_cell == figure.last_cell
    if is_group:
        description = f"one group of {subject} is {_format_proportions(figure)}"
    else:
        description = f"{subject} are {_format_proportions(figure)}"
    new_values = [other for other in figures[1:] if other.measure == "row_count"]
    if new_values:
        listed_values = [_describe_new_value(new_value, bin_spec.categories) for new_value in new_values]
        description += f"{_choose_list_introduction(figure, new_values, is_group)} {format_list(listed_values)}"
    vanished_values = figures[1 + len(new_values) :]
    if vanished_values:
        description += f"; {_describe_vanished_values(vanished_values)}"
    return description


def _choose_list_introduction(figure: Figure, new_values: Sequence[Figure], is_group: bool) -> str:
    """Return "led by" only if the first of `new_values` is among the rows of `figure`, and outnumbers the unlisted."""
    if new_values[0].is_whole_table or is_group:
        return "; the whole table has"
    unlisted_count = figure.observed * (figure.n_rows or 0) - sum(new_value.observed for new_value in new_values)
    return ", led by" if new_values[0].observed >= unlisted_count else ", including"


def _describe_new_value(figure: Figure, categories: tuple[str, ...]) -> str:
    """Describe a new value and, if it looks the same as one of `categories`, how the two differ."""
    value = str(figure.label)
    rows = format_row_count(int(figure.observed))
    normalized_value = normalize_category(value)
    for category in categories:
        if normalize_category(category) == normalized_value:
            return f"{quote_value(value)} ({rows}: {quote_value(category)} {_describe_variant(value, category)})"
    return f"{quote_value(value)} ({rows})"


def _describe_variant(value: str, category: str) -> str:
    if category.split() == value.split():
        return "with a trailing space" if value.rstrip() == category else "with other spaces"
    if unicodedata.normalize("NFKC", category) == unicodedata.normalize("NFKC", value):
        is_decomposed = unicodedata.normalize("NFD", category) == value
        return "in decomposed Unicode, NFD" if is_decomposed else "in another Unicode form"
    return "in another case" if category.casefold() == value.casefold() else "spelt differently"


def _describe_vanished_values(figures: Sequence[Figure]) -> str:
    """Describe the sum of `figures`, each of which selects a single value."""
    names = format_list([_format_value(figure) for figure in figures])
    expected_percent = format_percent(sum(figure.expected or 0 for figure in figures))
    observed_percent = format_percent(sum(figure.observed for figure in figures))
    return f"{names} fell from {expected_percent} to {observed_percent} of values"
