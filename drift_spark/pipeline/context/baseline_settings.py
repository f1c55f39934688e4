"""Derives the monitored columns from a config, and checks a config against a stored baseline."""

from collections.abc import Sequence
from typing import Any

from drift_spark.config.model import MAX_FEATURES, Config, format_suggestion
from drift_spark.config.secrets import redact_secrets
from drift_spark.core.bins import FeatureRole
from drift_spark.core.calendar.windows import Span
from drift_spark.core.columns.names import is_nested_in
from drift_spark.core.errors import ConfigError
from drift_spark.core.privacy.digests import DIGEST_PATTERN
from drift_spark.pipeline.context import column_definitions
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.spark.sources.expressions.derived_columns import describe_unresolved_columns
from drift_spark.spark.sources.expressions.element_access import is_container_type
from drift_spark.spark.sources.schema_groups import MONITORABLE_TYPE_CATEGORIES, is_row_index
from drift_spark.spark.sources.source import FRAME_LOCATION, Source
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from drift_spark.store.tables.baselines import StoredBaseline

MAX_SERIES = 50_000
"""The limit on the number of features times the number of segments."""


def get_comparability_settings(config: Config) -> dict[str, str | None]:
    """Return the settings that must equal a baseline's for results to be comparable with it."""
    where = " ".join(config.source.where.split()) if config.source.where else None
    return {
        "window": config.window,
        "timezone": config.timezone,
        "timestamp": config.timestamp.lower(),
        "source.where": where,
    }


def is_comparable(config: Config, older: BaselineMetadata, newest: BaselineMetadata) -> bool:
    """Return whether the source, read with `config` and the columns of `newest`, can be counted against `older`."""
    if older.comparable != get_comparability_settings(config):
        return False
    return column_definitions.are_definitions_compatible(older, newest)


def get_fit_settings(config: Config) -> dict[str, Any]:
    """Return the settings that take effect only when a baseline is built."""
    keys = {"reference": {"start", "end"}, "calibration": True, "binning": True}
    settings = config.model_dump(mode="json", include=keys)  # type: ignore[arg-type]
    settings["reference.source.where"] = config.reference.source.where if config.reference.source else None
    return settings


def get_reference_span(config: Config) -> Span | None:
    reference = config.reference
    if not (reference.start and reference.end):
        return None
    return config.calendar.to_instant(reference.start), config.calendar.to_instant(reference.end)


def is_reference_unchanged(config: Config, stored: StoredBaseline) -> bool:
    """Return whether `config` still names the reference of `stored`. Only then may `stored` be extended from it."""
    source = config.reference.source
    had_separate_reference = stored.metadata.scoring_start is None
    if source is None:
        return not had_separate_reference
    if not had_separate_reference:
        return False
    has_same_filter = stored.metadata.fit_settings.get("reference.source.where", source.where) == source.where
    location = redact_secrets(str(source.path or source.table))
    return has_same_filter and stored.origin.source in (location, FRAME_LOCATION)


def require_usable_baseline(config: Config, newest: StoredBaseline | None, log: RunLog) -> StoredBaseline:
    """Return `newest`, or raise ConfigError if it is None or incompatible with `config`.

    Each changed setting that applies only from the next baseline gets a note.
    """
    if newest is None:
        raise ConfigError(f"{config.name} has no baseline yet: use `drift-spark run`, or `drift-spark baseline` first")
    metadata = newest.metadata
    require_comparable_settings(config, metadata)
    added_features, _ = find_added_columns(config, metadata)
    if not added_features:  # Otherwise the features are validated when the baseline is extended.
        validate_features(config, list(get_column_roles(config, metadata.default_features)))
    for key in _find_pending_settings(config, newest):
        log.add_note(
            f"`{key}` has changed since baseline {newest.version}, and applies from the next `drift-spark baseline`"
        )
    return newest


def _find_pending_settings(config: Config, stored: StoredBaseline) -> list[str]:
    """Return the config keys that have changed since `stored` was built and need a new baseline to take effect."""
    metadata = stored.metadata
    is_changed = {}
    for key, value in get_fit_settings(config).items():
        if "." not in key:
            is_changed[key] = value != metadata.fit_settings.get(key)
    is_changed["reference.source"] = not is_reference_unchanged(config, stored)
    is_changed["categorical"] = any(
        bin_spec.kind == "numeric" and bin_spec.name in config.categorical for bin_spec in stored.baseline.bin_specs
    )
    is_changed["text"] = any(name in metadata.families for name in config.text)
    is_changed["embeddings"] = any(
        name in metadata.opened and name not in metadata.descriptors.clusters for name in config.embeddings
    )
    for key in column_definitions.find_pending_definitions(config, metadata):
        is_changed[key] = True
    is_changed["show_values"] = _has_masked_labels(stored, config.show_values)
    return [key for key in is_changed if is_changed[key]]


def _has_masked_labels(stored: StoredBaseline, columns: Sequence[str]) -> bool:
    """Return whether a category or a segment value of one of `columns` is stored as a digest."""
    labels = [value for key, value in stored.metadata.segments if key in columns]
    for bin_spec in stored.baseline.bin_specs:
        if bin_spec.name in columns:
            labels.extend(bin_spec.categories)
    return any(DIGEST_PATTERN.fullmatch(label or "") for label in labels)


def get_column_roles(config: Config, default_features: Sequence[str]) -> dict[str, FeatureRole]:
    """Return the role of each monitored column, in order. Container columns expand to their nested features."""
    output_roles: dict[str | None, FeatureRole] = {}
    if config.model:
        output_roles[config.model.prediction] = "prediction"
        score_columns: list[str | None] = [name for name in default_features if is_class_score(config, name)]
        for score_column in score_columns or [config.model.score]:
            output_roles[score_column] = "score"

    listed_features = config.features or [name for name in default_features if not is_row_index(name)]
    baseline_features = set(default_features)
    names = []
    for name in [*listed_features, *config.text, *config.embeddings]:
        if name in baseline_features:
            names.append(name)
        else:
            nested_features = [feature for feature in default_features if is_nested_in(feature, name)]
            names.extend(nested_features or [name])
    names.extend(output for output in output_roles if output)
    return {name: output_roles.get(name, "feature") for name in names}


def is_class_score(config: Config, name: str) -> bool:
    """Return whether `name` is an element of a multiclass model's probability vector."""
    model = config.model
    return bool(model and model.task == "multiclass" and model.score and is_nested_in(name, model.score))


def find_added_columns(config: Config, metadata: BaselineMetadata) -> tuple[list[str], list[str]]:
    """Return the features and the segment columns that `config` has and the baseline lacks."""
    baseline_columns = {*metadata.families, *metadata.opened}
    configured_features = [*config.listed_features, *get_column_roles(config, metadata.default_features)]
    added_features = [name for name in dict.fromkeys(configured_features) if name not in baseline_columns]
    segment_keys = {segment.key for segment in metadata.segments}
    added_segment_columns = [column for column in config.segment_columns if column not in segment_keys]
    return added_features, added_segment_columns


def find_declared_categorical(config: Config, source: Source, names: Sequence[str]) -> list[str]:
    """Return those of `names` that the config makes categorical regardless of their type."""
    model = config.model
    declared_names = list(config.categorical)
    if model and model.version:
        declared_names.append(model.version)
    if model and model.prediction and model.task != "regression":
        declared_names.append(model.prediction)
    declared_paths = {field.path for field in map(source.find_field, declared_names) if field}
    categorical_names = []
    for name in names:
        field = source.find_field(name)
        if field and field.path in declared_paths:
            categorical_names.append(name)
    return categorical_names


def validate_source_columns(config: Config, source: Source, names: Sequence[str]) -> None:
    """Raise a ConfigError that lists every unknown or unsupported column. No rows are read."""
    expandable_names = list(config.listed_features)
    if config.model and config.model.task == "multiclass" and config.model.score:
        expandable_names.append(config.model.score)
    containers = [name for name in expandable_names if is_container_column(source, name)]
    columns_by_key = {
        "text": config.text,
        "embeddings": config.embeddings,
        "features": [name for name in names if name not in (*config.text, *config.embeddings)],
        "segments": config.segment_columns,
        "categorical": config.categorical,
    }
    problems = list(describe_unresolved_columns(source))
    if not problems:
        for key, columns in columns_by_key.items():
            checked_columns = [name for name in columns if key == "segments" or name not in containers]
            problems += list_unsupported_column_errors(source, key, checked_columns)
    problems += source.describe_invalid_columns("show_values", config.show_values)
    if problems:
        raise ConfigError(*problems)


def validate_features(config: Config, names: Sequence[str]) -> None:
    problems = list_unknown_threshold_errors(config, names)
    if len(names) > MAX_FEATURES:
        problems.append(f"features: there are {len(names):,}, and the limit is {MAX_FEATURES:,}; list fewer")
    if problems:
        raise ConfigError(*problems)


def is_container_column(source: Source, name: str) -> bool:
    """Return whether the column `name` is a struct, a map or an array."""
    field = source.find_field(name)
    if field:
        return is_container_type(field.type)
    return any(is_nested_in(leaf.name, name) for leaf in source.fields)


def list_unsupported_column_errors(source: Source, key: str, names: Sequence[str]) -> list[str]:
    """Return an error, under the config key `key`, for each of `names` that is unknown or of an unsupported type."""
    errors = list(source.describe_invalid_columns(key, names))
    for name in names:
        field = source.find_field(name)
        if field and field.type_category not in MONITORABLE_TYPE_CATEGORIES:
            type_name = "a time" if field.type_category == "time" else field.type.simpleString()
            errors.append(f"{key}: {name!r} holds {type_name}; only numbers, text and booleans can be monitored")
    return errors


def list_unknown_threshold_errors(config: Config, names: Sequence[str]) -> list[str]:
    return [
        f"alerts.psi_by_feature: {name!r} is not a monitored feature{format_suggestion(name, list(names))}"
        for name in config.alerts.psi_by_feature
        if name not in names
    ]


def validate_series_count(n_features: int, n_segments: int) -> None:
    if n_features * n_segments > MAX_SERIES:
        raise ConfigError(
            f"segments: {n_features:,} features by {n_segments:,} segments is over the limit of {MAX_SERIES:,}; "
            "lower binning.segment_values, or split the monitor"
        )


def require_comparable_settings(config: Config, metadata: BaselineMetadata, keys: Sequence[str] | None = None) -> None:
    """Raise ConfigError if a comparability setting differs from the baseline's. `keys` limits the check."""
    current_settings = get_comparability_settings(config)
    problems = []
    for key, baseline_value in metadata.comparable.items():
        current_value = current_settings[key]
        if baseline_value == current_value or (keys is not None and key not in keys):
            continue
        if key in ("window", "timezone"):
            remedy = "give the monitor a new `name`"
        else:
            remedy = "build a new baseline with `drift-spark baseline --reason`"
        problems.append(
            f"{key}: was {baseline_value!r} when the baseline was built, and is now {current_value!r}, "
            f"so results could not be compared. Change it back, or {remedy}"
        )
    if problems:
        raise ConfigError(*problems)
