"""Resolves the effective `columns` definitions. Those stored with a baseline apply until the next baseline."""

from dataclasses import replace

from drift_spark.config.model import Config, SourceConfig
from drift_spark.core.columns.names import PathStep, is_nested_in
from drift_spark.spark.sources.expressions.class_scores import find_class_score, select_class_score
from drift_spark.spark.sources.expressions.derived_columns import add_derived_columns
from drift_spark.spark.sources.source import Source
from drift_spark.store.tables.baseline_metadata import BaselineMetadata

ColumnDefinitions = dict[str, dict[str, str]]
"""Spark SQL expressions by column name, under the source keys `source`, `reference` and `labels`."""
CONFIG_SECTIONS = {"source": "source", "reference": "reference.source", "labels": "model.labels.source"}
"""The config section of each source key."""


def get_effective_definitions(config: Config, metadata: BaselineMetadata | None) -> ColumnDefinitions:
    """Return the baseline's definitions, plus the new ones that do not redefine a column that it has counted."""
    configured: ColumnDefinitions = {}
    for source_key, source in get_source_configs(config).items():
        if source and source.columns:
            configured[source_key] = source.columns
    if metadata is None:
        return configured

    segment_columns = [segment.key for segment in metadata.segments if segment.key]
    counted_columns = [config.timestamp, *metadata.families, *segment_columns]
    definitions = {source_key: dict(columns) for source_key, columns in metadata.columns.items()}
    for source_key, columns in configured.items():
        for name, sql in columns.items():
            is_counted = any(column.lower() == name.lower() or is_nested_in(column, name) for column in counted_columns)
            if source_key == "labels" or not is_counted:
                definitions.setdefault(source_key, {}).setdefault(name, sql)
    return definitions


def find_pending_definitions(config: Config, metadata: BaselineMetadata) -> list[str]:
    """Return the config keys of the definitions that differ from the effective ones, ignoring whitespace."""
    definitions = get_effective_definitions(config, metadata)
    monitored_columns = [*metadata.families, *(segment.key for segment in metadata.segments)]
    pending_keys = []
    for source_key, source in get_source_configs(config).items():
        if not source:
            continue
        effective = definitions.get(source_key, {})
        monitored_names = [name for name in effective if name in monitored_columns]
        for name in [*source.columns, *monitored_names]:
            if source.columns.get(name, "").split() != effective.get(name, "").split():
                pending_keys.append(f"{CONFIG_SECTIONS[source_key]}.columns.{name}")
    return pending_keys


def are_definitions_compatible(older: BaselineMetadata, newer: BaselineMetadata) -> bool:
    """Return whether `newer` defines the derived columns and the features of `older` in the same way."""
    older_columns = older.columns.get("source", {})
    newer_columns = newer.columns.get("source", {})
    names = [*older_columns, *older.families]
    has_same_columns = all(older_columns.get(name) == newer_columns.get(name) for name in names)
    return has_same_columns and have_same_score_elements(older, newer)


def have_same_score_elements(older: BaselineMetadata, newer: BaselineMetadata) -> bool:
    """Return whether both baselines count the same element of a binary model's class probabilities."""
    for score, step in newer.score_elements.items():
        older_step = older.score_elements.get(score)
        if step is not None and older_step not in (None, step):
            return False
    return True


def defer_source_filter(source: SourceConfig) -> SourceConfig:
    """Remove `where` from a source that has `columns`: it may refer to them, so it is applied after them."""
    return source.model_copy(update={"where": None}) if source.columns else source


def apply_column_definitions(
    source: Source, config: Config, source_key: str, metadata: BaselineMetadata | None
) -> Source:
    """Add the derived columns and the deferred filter to a source that was opened with `defer_source_filter`."""
    source_config = get_source_configs(config)[source_key]
    assert source_config is not None
    definitions = get_effective_definitions(config, metadata).get(source_key, {})
    deferred_filter = source_config.where if source_config.columns else None
    source = add_derived_columns(source, definitions, deferred_filter)
    model = config.model
    if model and model.task == "binary" and model.score and source_key != "labels":
        baseline_step = metadata.score_elements.get(model.score) if metadata else None
        schema_groups = [select_class_score(group, model, baseline_step) for group in source.schema_groups]
        source = replace(source, schema_groups=schema_groups)
    return source


def find_score_elements(config: Config, reference: Source) -> dict[str, PathStep | None]:
    """Return the entry of `BaselineMetadata.score_elements` for the config's binary score, if it has one."""
    model = config.model
    if not (model and model.task == "binary" and model.score):
        return {}
    class_score = find_class_score(reference, model)
    return {model.score: class_score.step if class_score else None}


def get_source_configs(config: Config) -> dict[str, SourceConfig | None]:
    labels = config.model.labels.source if config.model else None
    return {"source": config.source, "reference": config.reference.source, "labels": labels}
