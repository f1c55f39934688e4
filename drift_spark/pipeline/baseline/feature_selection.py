"""Resolve a config to the features of a new baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from drift_spark.config.model import MAX_FEATURES, Config, format_suggestion
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.columns.feature_selection import FeatureSelection
from drift_spark.core.columns.names import is_nested_in
from drift_spark.core.errors import ConfigError
from drift_spark.pipeline.baseline.class_columns import find_class_score_columns
from drift_spark.pipeline.baseline.column_classification import TIME_COLUMN_REASON, classify_columns
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.spark.counting.container_keys import KNOWN_KEY_MIN_FRACTION, count_rows_with_keys, find_used_keys
from drift_spark.spark.descriptors.descriptor_columns import TEXT_TYPE_CATEGORIES
from drift_spark.spark.descriptors.embeddings import field_to_vector_sql
from drift_spark.spark.profiling.column_sample import has_container_values, read_first_values, sample_columns
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.sources.expressions import element_access
from drift_spark.spark.sources.schema_groups import MONITORABLE_TYPE_CATEGORIES
from drift_spark.spark.sources.source import Source

_MAX_NAMES_PER_NOTE = 30
_UNREPORTED = ""
"""The exclusion reason of a column whose use is evident from the config. It appears in no note."""


def select_columns(rows: ReferenceRows, names: Sequence[str], reserved_columns: Mapping[str, str]) -> FeatureSelection:
    """Select features automatically from the columns `names`, as `init` and a config without `features` do.

    Maps, arrays and JSON are expanded to their elements. `reserved_columns` maps the columns that have another use to
    their exclusion reason.
    """
    source = rows.source
    reserved_reasons = dict(reserved_columns)
    for name, reserved_reason in reserved_columns.items():
        if field := source.find_field(name):
            reserved_reasons[field.name] = reserved_reason  # The source may spell the name differently.
    exclusion_reasons = {}
    for name in names:
        reason = reserved_reasons[name] if name in reserved_reasons else _find_exclusion_by_schema(source, name)
        if reason is not None:
            exclusion_reasons[name] = reason

    samples = sample_columns(rows, [name for name in names if name not in exclusion_reasons])
    selection = classify_columns(samples, rows.row_count, reserved_reasons)
    selection.exclusion_reasons = exclusion_reasons | selection.exclusion_reasons
    scalar_features = [name for name in selection.features if name not in selection.embeddings]
    for name in scalar_features:
        if source.get_type_category(name) not in MONITORABLE_TYPE_CATEGORIES:
            selection.exclude_column(name, "holds neither numbers, text nor booleans")
    for name in selection.features[MAX_FEATURES:]:
        selection.exclude_column(name, f"over the limit of {MAX_FEATURES:,} features")
    return selection


def select_baseline_features(
    config: Config, rows: ReferenceRows, live_source: Source | None, date_partition: str | None, log: RunLog
) -> FeatureSelection:
    """Return the features of a new baseline, followed by any class scores. Excluded columns are logged in notes."""
    class_scores = FeatureSelection()
    if config.model:
        class_scores = FeatureSelection(find_class_score_columns(config.model, rows))
    if config.features:
        return expand_listed_features(config, rows, config.listed_features, log) | class_scores

    selection = _select_automatically(config, rows, live_source, date_partition, log)
    _log_exclusions(selection.exclusion_reasons, log)
    if selection.features or config.model:
        return selection | class_scores
    if config.reference.source:
        raise ConfigError(
            "features: the reference and the source share no column to monitor; `init --reference` matches their names"
        )
    raise ConfigError(f"features: {rows.source.location} has no column of numbers, text or booleans to monitor")


def expand_listed_features(config: Config, rows: ReferenceRows, names: Sequence[str], log: RunLog) -> FeatureSelection:
    """Return the features `names`, with each struct, map, array or JSON column expanded to its nested features.

    Raises ConfigError if a column has the wrong type, or if the config names a key that the reference lacks.
    """
    source = rows.source
    json_columns = _find_json_columns(config, source, names)
    selection = FeatureSelection()
    for name in dict.fromkeys(names):
        if name in config.text or name in config.embeddings:
            text = [name] if name in config.text else []
            embeddings = [name] if name in config.embeddings else []
            selection |= FeatureSelection(features=[name], text=text, embeddings=embeddings)
            continue
        class_scores = []
        if config.model and name == config.model.score:
            class_scores = find_class_score_columns(config.model, rows)
        field = source.find_field(name)
        if class_scores:
            selection |= FeatureSelection(class_scores)
        elif field and name not in json_columns and not element_access.is_container_type(field.type):
            selection |= FeatureSelection([name])
        else:
            selection |= _expand_container(config, rows, name, names, log)
    _validate_selection(config, rows, selection)
    return selection


def _select_automatically(
    config: Config, rows: ReferenceRows, live_source: Source | None, date_partition: str | None, log: RunLog
) -> FeatureSelection:
    """Select the features of a config without `features`, from all columns of the reference."""
    declared_names = [*config.text, *config.embeddings]
    reserved_columns = _get_reserved_columns(config)
    if date_partition:
        reserved_columns[date_partition] = "the date partition"
    reserved_columns |= dict.fromkeys(declared_names, _UNREPORTED)
    selection = select_columns(rows, [field.name for field in rows.source.fields], reserved_columns)
    for name in list(selection.features):
        if _is_missing(name, live_source):
            selection.exclude_column(name, "only in the reference")  # For example, a training set's target.

    # A column for which the config has a setting is a feature, whatever the classification says.
    for name in [*config.categorical, *config.alerts.psi_by_feature, *config.show_values]:
        field = rows.source.find_field(name)
        if field is None or field.name not in selection.exclusion_reasons:
            continue
        if name not in reserved_columns and not _is_missing(name, live_source):
            declared_names.append(name)
            del selection.exclusion_reasons[field.name]
    categorical_names = {*config.categorical, *config.show_values}
    selection.text = [name for name in selection.text if name not in categorical_names]
    return selection | expand_listed_features(config, rows, declared_names, log)


def _is_missing(name: str, live_source: Source | None) -> bool:
    """Return whether `live_source` exists and lacks the column `name`."""
    return live_source is not None and live_source.find_field(name) is None


def _find_json_columns(config: Config, source: Source, names: Sequence[str]) -> list[str]:
    """Return the text columns among `names` whose first values are JSON containers, unless their kind is declared."""
    declared_names = {*config.text, *config.embeddings, *config.categorical}
    text_columns = [
        name for name in names if name not in declared_names and source.get_type_category(name) in ("text", "untyped")
    ]
    first_values = read_first_values(source, text_columns)
    return [name for name, values in first_values.items() if any(values) and has_container_values(values)]


def _expand_container(
    config: Config, rows: ReferenceRows, container: str, listed_names: Sequence[str], log: RunLog
) -> FeatureSelection:
    """Return the features nested in `container`, except those that `listed_names` has separately in any spelling."""
    source = rows.source
    if source.find_field(container):
        columns = [container]
    else:  # The source lists a struct's fields, and not the struct itself.
        columns = [field.name for field in source.fields if is_nested_in(field.name, container)]
    selection = select_columns(rows, columns, _get_reserved_columns(config))
    if not selection.features:
        reasons = "; ".join(dict.fromkeys(selection.exclusion_reasons.values()))
        raise ConfigError(f"features: {container!r} has no element to monitor ({reasons}). List its elements by name")
    _log_exclusions(selection.exclusion_reasons, log)

    listed_fields = [source.find_field(name) for name in listed_names if name != container]
    separately_listed = {field.name for field in listed_fields if field}
    for name in list(selection.features):
        if name in separately_listed:
            selection.exclude_column(name, _UNREPORTED)
    return selection


def _validate_selection(config: Config, rows: ReferenceRows, selection: FeatureSelection) -> None:
    """Raise a ConfigError that lists each text or embedding column of the wrong type, and each absent key."""
    problems = []
    for name in selection.text:
        field = rows.source.find_field(name)
        if field and field.type_category not in TEXT_TYPE_CATEGORIES:
            problems.append(f"text: {name!r} holds {field.type.simpleString()}, and not text")
    for name in selection.embeddings:
        field = rows.source.find_field(name)
        if field and field_to_vector_sql(field) is None:
            problems.append(f"embeddings: {name!r} holds {field.type.simpleString()}, and not arrays of numbers")

    configured_names = {*config.listed_features, *config.categorical} & set(selection.features)
    configured_names.update(config.segment_columns)
    if config.model:
        configured_names.update(name for name in (config.model.score, config.model.prediction) if name)
    problems += _describe_absent_keys(rows, sorted(configured_names))
    if problems:
        raise ConfigError(*problems)


def _describe_absent_keys(rows: ReferenceRows, names: Sequence[str]) -> list[str]:
    """Return an error message for each of `names` that reads a map key or array index that no reference row has.

    The schema cannot show a misspelt key. The first rows confirm most keys, and only the rest are counted in full.
    """
    source = rows.source
    spans = rows.spans or [ALL_TIME]
    keyed_names = []
    for name in names:
        field = source.find_field(name)
        if field and field.keys:
            keyed_names.append(name)
    first_values = read_first_values(source, keyed_names)
    unconfirmed_names = [name for name, values in first_values.items() if not any(values)]
    row_counts = count_rows_with_keys(source, unconfirmed_names, spans)
    present_names = {name for (_, name), row_count in row_counts.items() if row_count}
    absent_names = [name for name in unconfirmed_names if name not in present_names]
    used_keys = find_used_keys(source, absent_names, spans, rows.row_count, KNOWN_KEY_MIN_FRACTION)[0]
    return [
        f"{name!r} reads a key or a position that no row of the reference has{format_suggestion(name, used_keys)}"
        for name in absent_names
    ]


def _get_reserved_columns(config: Config) -> dict[str, str]:
    """Map each column that the config uses for something other than a feature to its exclusion reason."""
    reasons: dict[str | None, str] = {config.timestamp: _UNREPORTED}
    if model := config.model:
        reasons |= dict.fromkeys(model.labels.key_columns, "the labels' key")
        reasons[model.version] = "the model's version"
        reasons[model.label] = "the label"
        # The outputs are monitored in their own roles.
        reasons[model.score] = _UNREPORTED
        reasons[model.prediction] = _UNREPORTED
    return {name: reason for name, reason in reasons.items() if name}


def _find_exclusion_by_schema(source: Source, name: str) -> str | None:
    """Return the exclusion reason that follows from the column's type or metadata, or None."""
    field = source.find_field(name)
    assert field is not None
    if field.element_names and all(_is_derived_element(source, element) for _, element in field.element_names):
        return "assembled from other columns"
    is_supported = field.type_category in MONITORABLE_TYPE_CATEGORIES or element_access.is_container_type(field.type)
    if field.error_message or is_supported:
        return field.error_message
    if field.type_category == "time":
        return TIME_COLUMN_REASON
    return f"holds {field.type.typeName()} values"


def _is_derived_element(source: Source, element_name: str) -> bool:
    """Return whether an element of a Spark ML Vector is named after a column of `source`.

    A one-hot element is named by its column and a category, as in `colour_red`.
    """
    return any(element_name == field.name or element_name.startswith(f"{field.name}_") for field in source.fields)


def _log_exclusions(exclusion_reasons: Mapping[str, str], log: RunLog) -> None:
    """Log one note for each reason, which lists its columns."""
    names_by_reason = defaultdict(list)
    for name, reason in exclusion_reasons.items():
        if reason != _UNREPORTED:
            names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        name_list = ", ".join(names[:_MAX_NAMES_PER_NOTE])
        if len(names) > _MAX_NAMES_PER_NOTE:
            name_list += f" and {len(names) - _MAX_NAMES_PER_NOTE:,} more"
        log.add_note(f"Not monitored ({reason}): {name_list}")
