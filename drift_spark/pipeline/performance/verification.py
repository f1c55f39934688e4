"""Verify a reference performance that was stored in format 1 or 2, which did not test the labels against chance.

This is the one step of the migration that needs the source, so the performance step runs it.
"""

import math

from drift_spark.config.model import ModelConfig
from drift_spark.core.errors import SourceAbsentError
from drift_spark.pipeline.performance.reference_performance import (
    ReferencePerformance,
    ReferencePerformanceFitter,
    annotate_performance,
    is_more_complete,
    is_reference_final,
)
from drift_spark.store.tables.baselines import StoredBaseline


def needs_verification(performance: ReferencePerformance, model: ModelConfig) -> bool:
    """Return whether the labels must be joined again, as the stored metrics alone cannot show that they are valid."""
    if performance.verified:
        return False
    metric_baselines = performance.norms[0]
    has_true_positives = "recall" in metric_baselines and metric_baselines["recall"].value > 0
    if not model.score:
        return not has_true_positives
    has_valid_predictions = has_true_positives or not model.prediction
    return not ("roc_auc" in metric_baselines and has_valid_predictions)


def refit_unverified_reference(
    fitter: ReferencePerformanceFitter, old: ReferencePerformance
) -> tuple[StoredBaseline, bool]:
    """Refit as `fitter.fit_performance` does, but also if the unverified `old` is final and `needs_verification`.

    Returns the baseline, and whether `old` misread the classes, which invalidates the windows measured against it.
    """
    stored_baseline = fitter.stored_baseline
    must_verify = needs_verification(old, fitter.model)
    is_final = is_reference_final(fitter.model, stored_baseline, fitter.now)
    if is_final and not must_verify:
        return stored_baseline, False
    try:
        new = fitter.measure_performance(may_use_reference=old.estimates_only and must_verify)
    except SourceAbsentError:
        if not is_final:
            raise
        new = None  # A final reference may have been deleted. Its stored metrics have passed their tests.

    if new and _corrects_classes(new, old):
        return fitter.apply_performance(new), True
    if new and not is_final and is_more_complete(new, old):
        return fitter.apply_performance(new), False
    if not must_verify:
        return stored_baseline, False
    if new is None:
        fitter.log.add_note("The reference has no readable labels, so only its stored metrics were tested for skill")
    return annotate_performance(stored_baseline, verified=True), False


def _corrects_classes(new: ReferencePerformance, old: ReferencePerformance) -> bool:
    """Return whether `old` misread the classes: the same labels give `new` another accuracy."""
    if (new.n_rows, new.n_matched) != (old.n_rows, old.n_matched):
        return False
    new_accuracy = new.norms[0].get("accuracy")
    old_accuracy = old.norms[0].get("accuracy")
    if new_accuracy is None or old_accuracy is None:
        return new_accuracy is not old_accuracy
    return not math.isclose(new_accuracy.value, old_accuracy.value)
