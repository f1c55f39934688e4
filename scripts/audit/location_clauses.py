"""The clauses that state where a break is. They describe the whole table, even in the alert of a segment."""

import numpy as np
import pandas as pd
from sqlglot import exp

from scripts.audit.alert_audit import AlertAudit
from scripts.audit.clauses import register_clause
from scripts.audit.conditions import evaluate_expression, list_terms, parse_condition
from scripts.audit.quantities import Proportion
from scripts.audit.source_rows import DAY_COLUMN, HOUR_COLUMN, WHOLE_TABLE

UNIFORM_STATEMENT = "The affected rows are not concentrated in any slice"
_CONTROL_DAY_COUNT = 7
_MIN_EXCESS_FRACTION = 0.5
"""The fraction of the excess affected rows that a slice must hold."""
_MAX_UNIFORM_RATIO = 2.0
_MAX_UNIFORM_Z = 5.0
"""Two rates are unlike if they exceed both limits. A window has some hundred slices, so chance reaches a z of 3.5."""


@register_clause(
    "It is where (?P<sql>.*?)"
    r"(?:: {inside_rate:percent} of those rows are affected, and {outside_rate:percent} of the rest)?\.$"
)
def check_slice(audit: AlertAudit, sql: str, inside_rate: str | None, outside_rate: str | None) -> None:
    audit.add_check("location", sql == audit.alert.slice, f"the alert's slice is {audit.alert.slice}")
    rows, control = _select_samples(audit)
    condition = parse_condition(sql)
    for term in list_terms(condition):
        is_selected = evaluate_expression(term, rows)
        audit.add_check("location", is_selected.any() and not is_selected.all(), f"{term} holds for no row or for all")

    is_inside = evaluate_expression(condition, rows)
    is_control_inside = evaluate_expression(condition, control)
    partitions = [(rows[is_inside], control[is_control_inside]), (rows[~is_inside], control[~is_control_inside])]
    if inside_rate is None:
        inside_shift, outside_shift = (_measure_shift(audit, part, earlier, control) for part, earlier in partitions)
        detail = f"{inside_shift:.0%} of the slice's rows moved, and {outside_shift:.0%} of the rest"
        audit.add_check("location", inside_shift > outside_shift, detail)
        return
    if not _has_affected_rows(audit):
        audit.add_check("location", False, "the message does not identify affected rows")
        return
    excess_counts = []
    for rate, (part, earlier) in zip((inside_rate, outside_rate), partitions, strict=True):
        is_affected = _match_affected_rows(audit, part)
        audit.check_number("recomputed", rate, is_affected.mean())
        excess_counts.append(is_affected.sum() - len(part) * _compute_normal_rate(audit, earlier))
    has_most_excess = excess_counts[0] > _MIN_EXCESS_FRACTION * sum(excess_counts) and excess_counts[0] > 0
    audit.add_check("location", has_most_excess, f"the excess rows inside and outside are {np.round(excess_counts)}")
    _check_listed_values(audit, condition, rows[is_inside])


def _check_listed_values(audit: AlertAudit, condition: exp.Expression, inside_rows: pd.DataFrame) -> None:
    """Check that each value of a list has more affected rows than it normally has on earlier days."""
    for term in condition.find_all(exp.In):
        earlier_rows = audit.source.select_rows(audit.source.list_earlier_days(audit.day))
        for item in term.expressions:
            equality = term.this.eq(item)
            rate = _match_affected_rows(audit, inside_rows[evaluate_expression(equality, inside_rows)]).mean()
            normal_rate = _compute_normal_rate(audit, earlier_rows[evaluate_expression(equality, earlier_rows)])
            audit.add_check("location", rate > normal_rate, f"{equality} normally has a rate of {normal_rate:.0%}")


@register_clause(UNIFORM_STATEMENT)
def check_uniformity(audit: AlertAudit) -> None:
    rows, control = _select_samples(audit)
    is_affected, is_control_affected = _match_increased_rows(audit, rows, control)
    slice_masks = _list_slice_masks(audit, pd.concat([rows, control]))
    unlike_slices = []
    for name, mask in slice_masks.items():
        fault_rates = []
        variance = 0.0
        for is_selected in (mask, ~mask):
            observed = is_affected[is_selected[: len(rows)]]
            earlier = is_control_affected[is_selected[len(rows) :]]
            normal_rate = (earlier.sum() + is_control_affected.mean()) / (len(earlier) + 1)
            unaffected_count = max(len(observed) * (1 - normal_rate), 1e-9)
            fault_rates.append((observed.sum() - len(observed) * normal_rate) / unaffected_count)
            variance += len(observed) * is_affected.var() / unaffected_count**2 if len(observed) else np.inf
        is_significant = abs(fault_rates[0] - fault_rates[1]) > _MAX_UNIFORM_Z * np.sqrt(variance)
        if is_significant and max(fault_rates) > _MAX_UNIFORM_RATIO * min(fault_rates):
            unlike_slices.append(f"{name} ({fault_rates[0]:.0%} against {fault_rates[1]:.0%})")
    audit.add_check("location", not unlike_slices, f"the rates differ in {unlike_slices[:3]}")
    audit.add_check("location", pd.isna(audit.alert.slice), f"the alert's slice is {audit.alert.slice}")


def check_implicit_slice(audit: AlertAudit) -> None:
    """Check that a slice which the message does not state selects exactly the alert's segment."""
    if pd.isna(audit.alert.slice) or audit.alert.slice in audit.alert.message:
        return
    rows = audit.source.select_rows([*audit.source.list_earlier_days(audit.day)[-_CONTROL_DAY_COUNT:], audit.day])
    is_inside = evaluate_expression(parse_condition(audit.alert.slice), rows)
    is_segment = audit.segment != WHOLE_TABLE and is_inside.equals(audit.source.match_segment(rows, audit.segment))
    audit.add_check("location", is_segment, f"{audit.alert.slice} is not the alert's segment")


def _select_samples(audit: AlertAudit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of the alert's day, and those of the preceding days."""
    control_days = audit.source.list_earlier_days(audit.day)[-_CONTROL_DAY_COUNT:]
    return audit.source.select_rows([audit.day]), audit.source.select_rows(control_days)


def _has_affected_rows(audit: AlertAudit) -> bool:
    figure = audit.main_figure
    return figure is not None and isinstance(figure.quantity, Proportion) and figure.is_increase


def _match_affected_rows(audit: AlertAudit, rows: pd.DataFrame) -> pd.Series:
    return audit.main_figure.quantity.selection.match(rows[audit.feature])


def _compute_normal_rate(audit: AlertAudit, rows: pd.DataFrame) -> float:
    """Return the median daily rate of affected rows, which an earlier fault does not raise. It is 0 without rows."""
    return _match_affected_rows(audit, rows).groupby(rows[DAY_COLUMN]).mean().median() if len(rows) else 0.0


def _measure_shift(audit: AlertAudit, rows: pd.DataFrame, earlier: pd.DataFrame, control: pd.DataFrame) -> float:
    """Return the proportion of `rows` that moved, relative to `earlier`, or to `control` if that is empty.

    It is Kuiper's distance for a numeric feature, and otherwise the total variation distance of the PSI bins.
    """
    samples = [rows[audit.feature], (earlier if len(earlier) else control)[audit.feature]]
    if audit.source.get_baseline(audit.feature).kind == "numeric":
        return float(np.ptp(_compute_cdf_differences(*samples)))
    observed, expected = (audit.source.compute_bin_proportions(audit.feature, values) for values in samples)
    return float(np.abs(observed - expected).sum() / 2)


def _compute_cdf_differences(values: pd.Series, control_values: pd.Series) -> pd.Series:
    """Return the difference of the two distribution functions, by value. Missing values count as infinite."""
    observed, expected = (sample.fillna(np.inf).value_counts(normalize=True) for sample in (values, control_values))
    increases = observed.sub(expected, fill_value=0)
    increases[-np.inf] = increases.get(-np.inf, 0)
    return increases.sort_index().cumsum()


def _match_increased_rows(audit: AlertAudit, *samples: pd.DataFrame) -> list[np.ndarray]:
    """Return a mask for the day's rows and for the control: the message's rows, or else the values that increased."""
    if _has_affected_rows(audit):
        return [_match_affected_rows(audit, rows).to_numpy() for rows in samples]
    value_samples = [rows[audit.feature] for rows in samples]
    if audit.source.get_baseline(audit.feature).kind == "numeric":
        differences = _compute_cdf_differences(*value_samples)
        split = differences.abs().idxmax()
        return [(values <= split).to_numpy() == (differences[split] > 0) for values in value_samples]
    observed, expected = (audit.source.compute_bin_proportions(audit.feature, values) for values in value_samples)
    return [(observed > expected)[audit.source.assign_bins(audit.feature, values)] for values in value_samples]


def _list_slice_masks(audit: AlertAudit, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return a mask for each frequent value of the columns that have no alert on this day, and for each split hour."""
    settings = audit.source.record.settings
    alerts = audit.source.record.tables["alerts"]
    alerted_features = set(alerts.feature[alerts.window_start == audit.alert.window_start])
    columns = [name for name in settings["features"] if audit.source.get_baseline(name).kind == "categorical"]
    masks = {f"hour < {hour}": (rows[HOUR_COLUMN] < hour).to_numpy() for hour in range(1, 24)}
    for column in {*columns, *settings.get("segments", ())} - alerted_features:
        for value in rows[column].value_counts().index[:20]:
            masks[f"{column} = {value}"] = (rows[column] == value).to_numpy()
    return masks
