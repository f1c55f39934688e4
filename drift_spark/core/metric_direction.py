"""The direction in which each performance metric improves."""

HIGHER_IS_BETTER = ("roc_auc", "macro_auc", "accuracy", "macro_f1", "f1", "precision", "recall")
LOWER_IS_BETTER = ("log_loss", "rmse", "mae")
"""Bias and calibration error have no threshold: where they matter, RMSE and log loss rise with them."""


def get_metric_direction(metric: str) -> int:
    """Return 1 if higher is better, -1 if lower is better, and 0 for a metric without a threshold."""
    if metric in HIGHER_IS_BETTER:
        return 1
    if metric in LOWER_IS_BETTER:
        return -1
    return 0


def is_worse_than_threshold(metric: str, value: float | None, threshold: float | None) -> bool:
    """Return whether `value` is strictly worse than `threshold`. Return False if either is None."""
    if value is None or threshold is None:
        return False
    return get_metric_direction(metric) * (threshold - value) > 0
