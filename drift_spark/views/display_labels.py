"""Display text and status level for the codes stored in the tables."""

from typing import Literal, NamedTuple, get_args

StatusLevel = Literal["critical", "warning", "none", "good"]
STATUS_LEVELS: tuple[StatusLevel, ...] = get_args(StatusLevel)
"""The levels, most severe first."""


class DisplayLabel(NamedTuple):
    """The text shown for a code, and the status level that selects its colour."""

    text: str
    tone: StatusLevel = "none"


DISPLAY_LABELS = {
    "ok": DisplayLabel("OK", "good"),
    "drift": DisplayLabel("Drift", "warning"),
    "low_sample": DisplayLabel("Too few rows"),
    "no_data": DisplayLabel("No rows"),
    "missing_column": DisplayLabel("Missing column", "critical"),
    "type_changed": DisplayLabel("Type changed", "critical"),
    "warning": DisplayLabel("Warning", "warning"),
    "critical": DisplayLabel("Critical", "critical"),
    "healthy": DisplayLabel("Healthy", "good"),
    "benign_drift": DisplayLabel("Benign drift", "warning"),
    "harmful_drift": DisplayLabel("Harmful drift", "critical"),
    "check_labels": DisplayLabel("Check labels", "critical"),
    "succeeded": DisplayLabel("Succeeded", "good"),
    "failed": DisplayLabel("Failed", "critical"),
    "roc_auc": DisplayLabel("ROC AUC"),
    "macro_auc": DisplayLabel("Macro AUC"),
    "macro_f1": DisplayLabel("Macro F1"),
    "rmse": DisplayLabel("RMSE"),
    "mae": DisplayLabel("MAE"),
    "classifier": DisplayLabel("Classifier's held-out AUC"),
    "mmd": DisplayLabel("Squared maximum mean discrepancy"),
}


def get_display_label(code: str) -> DisplayLabel:
    """Return the label of `code`. An unlisted code is capitalised, with spaces for underscores."""
    if code in DISPLAY_LABELS:
        return DISPLAY_LABELS[code]
    return DisplayLabel(code.replace("_", " ").capitalize())
