"""Keep giving verdicts under a new baseline whose reference has no labels, or none yet."""

from drift_spark.config.model import ModelConfig
from drift_spark.pipeline.performance.reference_performance import (
    ReferencePerformance,
    load_reference_performance,
    set_performance,
)
from drift_spark.store.tables.baselines import BaselineRepository, StoredBaseline


def inherit_reference_metrics(
    stored_baseline: StoredBaseline, baselines: BaselineRepository, model: ModelConfig
) -> StoredBaseline:
    """Return `stored_baseline`, with an earlier baseline's whole-table metrics if it has none that allow a verdict.

    Segments and score calibrations depend on a baseline's bins, and are not inherited. Nothing is stored.
    """
    performance = load_reference_performance(stored_baseline, model)
    if performance and not performance.estimates_only:
        return stored_baseline
    earlier_performance = _find_earlier_performance(stored_baseline.version, baselines, model)
    if earlier_performance is None:
        return stored_baseline
    if performance is None:
        performance = earlier_performance.model_copy(update={"calibrations": [], "class_calibrations": []})
    inherited = performance.model_copy(update={"norms": earlier_performance.norms[:1], "estimates_only": False})
    return set_performance(stored_baseline, inherited)


def _find_earlier_performance(
    version: int, baselines: BaselineRepository, model: ModelConfig
) -> ReferencePerformance | None:
    """Return the newest reference performance before `version` that allows verdicts under the current settings."""
    for earlier_version in sorted((other for other in baselines.versions if other < version), reverse=True):
        performance = load_reference_performance(baselines[earlier_version], model)
        if performance and not performance.estimates_only:
            return performance
    return None
