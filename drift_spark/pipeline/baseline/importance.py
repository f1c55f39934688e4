"""Set a baseline's feature importance: from the config if it has any, and else estimated from the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import SparkSession

from drift_spark.config.model import Config
from drift_spark.core.bins import BinSpec, IntArray
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.core.errors import ConfigError
from drift_spark.core.formatting import format_list, quote_value
from drift_spark.core.privacy.digests import PrivacyPolicy, redact_personal_data
from drift_spark.pipeline.baseline.importance_file import read_importance
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.profiling.column_sample import sample_reference_rows
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.stats import importance
from drift_spark.store.tables.baselines import BaselineRepository, StoredBaseline


def load_configured_importance(spark: SparkSession, config: Config) -> Mapping[str, float] | None:
    """Return `config.importance`, read from its file if it is a path. Names are not yet matched to features."""
    if isinstance(config.importance, str):
        return read_importance(spark, config.importance)
    return config.importance


def add_baseline_importance(
    spark: SparkSession,
    config: Config,
    stored_baseline: StoredBaseline,
    sources: MonitorSources,
    privacy: PrivacyPolicy,
    log: RunLog,
) -> StoredBaseline:
    """Return a new baseline with its feature importance.

    Without `config.importance`, it is estimated in one Spark job. If that fails, a note is logged and
    `stored_baseline` is returned unchanged.
    """
    bin_specs = _select_features_and_outputs(stored_baseline.baseline.bin_specs)
    if config.importance is None and bin_specs:
        log.report_progress("Estimating feature importance")
        try:
            sample = _sample_reference(stored_baseline, sources, bin_specs, privacy)
            estimated_importance = importance.estimate_importances(bin_specs, sample)
        except Exception as error:
            message = redact_personal_data(format_exception_message(error))
            log.add_note(f"The features' importance could not be learned: {message}")
            return stored_baseline
        metadata = stored_baseline.metadata.model_copy(update={"learned_importance": estimated_importance})
        stored_baseline = replace(stored_baseline, metadata=metadata)
    return replace(stored_baseline, importance=_resolve_importance(spark, config, stored_baseline, log))


def update_importance(spark: SparkSession, config: Config, baselines: BaselineRepository, log: RunLog) -> None:
    """Apply the config's importance to the newest baseline. Nothing is committed if it is unchanged."""
    newest = baselines.newest
    if newest is None:
        return
    current_importance = _resolve_importance(spark, config, newest, log)
    if current_importance != newest.importance:
        baselines.amend_baseline(replace(newest, importance=current_importance))


def _resolve_importance(
    spark: SparkSession, config: Config, stored_baseline: StoredBaseline, log: RunLog
) -> Mapping[str, float]:
    """Return the configured importance, normalized to proportions, or the estimated one if the config has none."""
    configured = load_configured_importance(spark, config)
    if configured is None:
        return stored_baseline.metadata.learned_importance
    if not configured:
        return {}
    bin_specs = stored_baseline.baseline.bin_specs
    proportions, unmatched_names = importance.normalize_importances(configured, bin_specs)
    if not proportions:
        features = [quote_value(bin_spec.name) for bin_spec in bin_specs if bin_spec.role == "feature"]
        raise ConfigError(
            f"importance: no monitored feature has a value other than 0. The features are {format_list(features)}",
            example=next(iter(configured)),
        )
    if unmatched_names:
        name_list = format_list([quote_value(name) for name in unmatched_names])
        log.add_note(redact_personal_data(f"importance: ignored names that are not monitored features: {name_list}"))
    return proportions


def _select_features_and_outputs(bin_specs: Sequence[BinSpec]) -> list[BinSpec]:
    """Return the features, followed by the model's outputs. Empty unless there are both.

    The prediction is used only if there is no score, which is more informative.
    """
    features = [bin_spec for bin_spec in bin_specs if bin_spec.role == "feature"]
    scores = [bin_spec for bin_spec in bin_specs if bin_spec.role == "score"]
    predictions = [bin_spec for bin_spec in bin_specs if bin_spec.role == "prediction"]
    outputs = scores or predictions
    if not (features and outputs):
        return []
    return [*features, *outputs]


def _sample_reference(
    stored_baseline: StoredBaseline, sources: MonitorSources, bin_specs: Sequence[BinSpec], privacy: PrivacyPolicy
) -> IntArray:
    """Return a sample of the reference's rows as cell indices of `bin_specs`."""
    span = stored_baseline.metadata.reference_span
    row_count = int(stored_baseline.baseline.reference[0][0].sum())
    reference = ReferenceRows(sources.open_reference(), span, row_count)
    # Subsample first, because `sample_binned_rows` bins and shuffles all of its input.
    subsample = sample_reference_rows(reference, 10 * importance.IMPORTANCE_SAMPLE_ROWS)
    request = CountRequest([span or ALL_TIME], bin_specs, privacy=privacy)
    scanner = create_scanner(subsample.source)
    samples = scanner.sample_binned_rows(request, [subsample.row_count], [importance.IMPORTANCE_SAMPLE_ROWS])
    return samples[0]
