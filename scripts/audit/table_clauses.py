"""The clauses about row counts, segments, the model's metrics and the joint distribution."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from sklearn import metrics

from scripts.audit.alert_audit import AlertAudit, MainFigure
from scripts.audit.clauses import register_clause
from scripts.audit.displayed_numbers import parse_number
from scripts.audit.feature_clauses import SEGMENT_TEMPLATE, check_segment
from scripts.audit.source_rows import DAY_COLUMN, WHOLE_TABLE

_METRICS: dict[str, tuple[str, Callable[..., float]]] = {
    "roc_auc": ("score", metrics.roc_auc_score),
    "log_loss": ("score", metrics.log_loss),
    "accuracy": ("prediction", metrics.accuracy_score),
    "f1": ("prediction", metrics.f1_score),
    "precision": ("prediction", metrics.precision_score),
    "recall": ("prediction", metrics.recall_score),
}
"""By metric: the model's setting that names its output column, and a function of the labels and that column."""
_METRIC_TITLE = "(?:ROC AUC|Log loss|Accuracy|F1|Precision|Recall)"
_METRIC_CHANGE = "from {reference:number} to {value:number}"
_THRESHOLD = "(?P<side>below|above) the threshold of {threshold:number}"
_LATEST_DAY_COUNT = 7
_ADVICE = (
    "Investigate the drift, then retrain",
    "Check the labels and their join; if they are right, suspect a concept change",
    "Check what moved the scores",
)


@register_clause("|".join(_ADVICE))
def skip_advice(audit: AlertAudit) -> None:
    """Accept a sentence that makes no claim."""


@register_clause(
    "The window has (?:{row_count:number}|no) rows?" + SEGMENT_TEMPLATE + ", against about {expected:number} expected"
)
def check_volume(audit: AlertAudit, row_count: str | None, expected: str, **segment: str) -> None:
    check_segment(audit, **segment)
    row_counts = _count_daily_rows(audit)
    audit.check_number("recomputed", row_count or "0", row_counts[audit.day])
    audit.check_forecast(expected, audit.evidence[0]["expected"], row_counts.iloc[:-1])
    audit.set_main_figure(MainFigure(row_count or "0", expected))


@register_clause("The latest windows are below the long-term level")
def check_decline(audit: AlertAudit) -> None:
    row_counts = _count_daily_rows(audit)
    latest_mean = row_counts.iloc[-_LATEST_DAY_COUNT:].mean()
    long_term_mean = row_counts.iloc[:-_LATEST_DAY_COUNT].rolling(4 * _LATEST_DAY_COUNT, min_periods=1).mean().max()
    audit.add_check(
        "statement", latest_mean < long_term_mean, f"the latest days have {latest_mean:.0f} rows on average"
    )


@register_clause("{key:quoted} = {segment_value:quoted} has {row_count:number} rows?, and none in the reference")
def check_new_segment(audit: AlertAudit, row_count: str, **segment: str) -> None:
    check_segment(audit, **segment)
    audit.check_number("recomputed", row_count, len(audit.source.select_rows([audit.day], audit.segment)))
    reference_rows = audit.source.select_rows(audit.source.reference_days, audit.segment)
    audit.add_check("statement", reference_rows.empty, "the reference has such rows")


@register_clause(
    f"(?P<title>{_METRIC_TITLE}) (?:fell|rose) {_METRIC_CHANGE} on {{label_count:number}} labels, {_THRESHOLD}"
)
def check_metric(audit: AlertAudit, title: str, label_count: str, reference: str, value: str, **threshold: str) -> None:
    metric = _get_metric_name(title)
    rows = _select_labelled_rows(audit, [audit.day])
    audit.check_number("recomputed", label_count, len(rows))
    audit.check_number("recomputed", value, _compute_metric(audit, metric, rows))
    _check_metric_comparison(audit, metric, reference, value, **threshold)


@register_clause(f"(?P<title>{_METRIC_TITLE}) is estimated to have (?:fallen|risen) {_METRIC_CHANGE}, {_THRESHOLD}")
def check_estimate(audit: AlertAudit, title: str, reference: str, value: str, **threshold: str) -> None:
    metric = _get_metric_name(title)
    audit.check_number("stored", value, _get_performance_row(audit, metric).estimate)
    _check_metric_comparison(audit, metric, reference, value, **threshold)


@register_clause(f"Also worse: (?P<titles>{_METRIC_TITLE}(?:, {_METRIC_TITLE})*)")
def check_other_metrics(audit: AlertAudit, titles: str) -> None:
    for metric in map(_get_metric_name, titles.split(", ")):
        if audit.alert.kind == "estimated_performance":
            value = _get_performance_row(audit, metric).estimate
        else:
            value = _compute_metric(audit, metric, _select_labelled_rows(audit, [audit.day]))
        is_lower = value < _compute_reference_metric(audit, metric)
        audit.add_check("statement", is_lower != (metric == "log_loss"), f"{metric} is no worse than in the reference")


@register_clause("This comes from the scores of {row_count:number} rows, whose labels allow no verdict yet")
def check_unlabelled_rows(audit: AlertAudit, row_count: str) -> None:
    model = audit.source.record.settings["model"]
    rows = audit.source.select_rows([audit.day], audit.segment)
    audit.check_number("recomputed", row_count, rows[model["score"]].count())


@register_clause(
    "(?P<has_drifted>The model's output drifted too, or its data has a critical alert)"
    "|No drift was detected in the model's output, and its data has no critical alert"
)
def check_drift_statement(audit: AlertAudit, has_drifted: str | None) -> None:
    model = audit.source.record.settings["model"]
    alerts = audit.source.record.tables["alerts"]
    alerts = alerts[(alerts.window_start == audit.alert.window_start) & (alerts.state == "active")]
    if audit.segment != WHOLE_TABLE:
        alerts = alerts[alerts.segment_key.isna() | (alerts.segment_value == audit.segment.value)]
    is_critical = ((alerts.severity == "critical") & (alerts.incident_type != "performance")).any()
    output_names = [model[setting] for setting in ("score", "prediction") if setting in model]
    statuses = [audit.source.get_result(audit.day, audit.segment, name).status for name in output_names]
    is_true = bool(has_drifted) == (is_critical or "drift" in statuses)
    audit.add_check("statement", is_true, f"the outputs' statuses are {statuses}, and critical alerts: {is_critical}")


@register_clause("The joint distribution of the rows differs from the reference: ")
def skip_joint_introduction(audit: AlertAudit) -> None:
    """Accept the introduction of the clauses that `check_joint_test` checks."""


@register_clause(
    r"(?:, and )?(?P<phrase>a classifier separates them with AUC|their squared MMD is) {value:number} "
    r"\(threshold {threshold:number}\)"
)
def check_joint_test(audit: AlertAudit, phrase: str, value: str, threshold: str) -> None:
    row = _get_joint_row(audit, "classifier" if "classifier" in phrase else "mmd")
    audit.check_number("stored", value, row.value)
    audit.check_number("stored", threshold, row.threshold)
    audit.add_check("statement", parse_number(value) > parse_number(threshold), "the value shows no excess")
    audit.set_main_figure(MainFigure(value, None))


@register_clause(r"The classifier relied on (?P<names>.*)(?=\.$)")
def check_joint_features(audit: AlertAudit, names: str) -> None:
    stored_names = ", ".join(_get_joint_row(audit, "classifier").features)
    audit.add_check("stored", names == stored_names, f"the stored features are {stored_names}")


def _count_daily_rows(audit: AlertAudit) -> pd.Series:
    """Count the segment's rows on each calendar day, up to and including the alert's."""
    days = pd.date_range(audit.source.days[0], audit.day)
    return audit.source.select_values(DAY_COLUMN, days, audit.segment).value_counts().reindex(days, fill_value=0)


def _check_metric_comparison(
    audit: AlertAudit, metric: str, reference: str, value: str, side: str, threshold: str
) -> None:
    audit.check_number("recomputed", reference, _compute_reference_metric(audit, metric))
    audit.check_number("stored", threshold, audit.evidence[0]["threshold"])
    numbers = [parse_number(text) for text in (value, threshold, reference)]
    audit.add_check("statement", numbers == sorted(numbers, reverse=side == "above"), "the figures are out of order")
    audit.set_main_figure(MainFigure(value, reference))


def _get_metric_name(title: str) -> str:
    return title.lower().replace(" ", "_")


def _select_labelled_rows(audit: AlertAudit, days: list[pd.Timestamp]) -> pd.DataFrame:
    return audit.source.select_rows(days, audit.segment).dropna(subset=audit.source.record.settings["model"]["label"])


def _compute_metric(audit: AlertAudit, metric: str, rows: pd.DataFrame) -> float:
    model = audit.source.record.settings["model"]
    output_setting, compute_score = _METRICS[metric]
    return compute_score(rows[model["label"]], rows[model[output_setting]])


def _compute_reference_metric(audit: AlertAudit, metric: str) -> float:
    days = audit.source.list_normal_reference_days("the model's metrics")
    return _compute_metric(audit, metric, _select_labelled_rows(audit, days))


def _get_performance_row(audit: AlertAudit, metric: str) -> Any:
    return audit.source.get_stored_row("performance", audit.day, audit.segment, metric)


def _get_joint_row(audit: AlertAudit, method: str) -> Any:
    return audit.source.get_stored_row("joint_drift", audit.day, WHOLE_TABLE, method)
