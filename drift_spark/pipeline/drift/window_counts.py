"""Counts windows of the live source against a baseline, and records schema changes and new segments."""

from collections.abc import Mapping, Sequence

import numpy as np

from drift_spark.config.model import Config
from drift_spark.core.bins import OTHER_LABEL, BinSpec, TypeCategory
from drift_spark.core.calendar.windows import Window
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import Counts, FeatureState, Segment
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.pipeline.context import baseline_settings
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.drift.renamed_columns import record_similar_columns
from drift_spark.spark.counting.container_keys import (
    COMMON_KEY_MIN_FRACTION,
    count_rows_with_keys,
    find_new_keys,
    find_used_keys,
)
from drift_spark.spark.descriptors.descriptor_columns import add_descriptor_columns
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.profiling.reference_rows import MAX_UNPARSABLE_FRACTION
from drift_spark.spark.profiling.value_profiles import find_unknown_values
from drift_spark.spark.profiling.value_summaries import ProfileRequest
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sources.window_index import WindowIndex
from drift_spark.store.tables.baselines import StoredBaseline

_MIN_EXPECTED_KEY_ROWS = 20
"""A key that is expected in fewer rows of a window may be absent by chance."""
_MAX_NAMED_SEGMENTS = 10
"""The limit on named new values per segment column and window. Further values are pooled."""


def count_windows(
    config: Config,
    index: WindowIndex,
    windows: Sequence[Window],
    stored: StoredBaseline,
    topics: TopicAssigner,
    privacy: PrivacyPolicy,
    log: RunLog,
) -> Counts:
    """Count consecutive `windows` of the live source, reading only the files that hold their rows."""
    groups_by_window = {window: index.get_schema_groups(window) for window in windows}
    return count_source_rows(config, index.prune_source(windows), groups_by_window, stored, topics, privacy, log)


def count_source_rows(
    config: Config,
    source: Source,
    groups_by_window: Mapping[Window, Sequence[SchemaGroup]],
    stored: StoredBaseline,
    topics: TopicAssigner,
    privacy: PrivacyPolicy,
    log: RunLog,
) -> Counts:
    """Count consecutive windows in one scan. Further scans run only to identify new segments or container keys.

    `groups_by_window` maps each window to the schema groups that hold its rows. A source without a timestamp parser
    has all its rows in one window.
    """
    windows = list(groups_by_window)
    bin_specs = stored.baseline.bin_specs
    segments = stored.baseline.segments
    counts = Counts.empty(windows, len(segments), bin_specs)
    feature_indices = _select_feature_indices(config, stored)
    counts.state[:] = FeatureState.UNMONITORED
    counts.state[:, feature_indices] = FeatureState.COUNTED
    if not any(groups_by_window.values()):
        return counts

    segment_keys = (None, *config.segment_columns)
    segment_indices = [index for index, segment in enumerate(segments) if segment.key in segment_keys]
    source = add_descriptor_columns(source, stored.metadata.descriptors)
    request = CountRequest(
        [window.span for window in windows],
        [bin_specs[index] for index in feature_indices],
        [segments[index] for index in segment_indices],
        privacy,
    )
    source_with_topics = topics.assign_topics(source, request)
    scanned = create_scanner(source_with_topics).count_cells(request, log.add_note)
    counts.rows[:, segment_indices] = scanned.row_counts
    for feature_index in feature_indices:
        counts.cells[feature_index][:, segment_indices] = scanned.cells.pop(0)

    for window_index, schema_groups in enumerate(groups_by_window.values()):
        if not schema_groups:
            continue
        counts.details[window_index].added_columns = _list_added_columns(config, schema_groups, stored)
        nan_counts = scanned.nan_counts[window_index].tolist()
        for feature_index, nan_count in zip(feature_indices, nan_counts, strict=True):
            bin_spec = bin_specs[feature_index]
            baseline_type = stored.metadata.families[bin_spec.name]
            has_unparsable_values = invalidate_changed_column(
                counts, window_index, feature_index, schema_groups, bin_spec, baseline_type, nan_count
            )
            if has_unparsable_values:
                log.add_note(f"A few values of {bin_spec.name!r} are not numbers, and count as missing")
    _record_key_changes(source, counts, feature_indices, stored)
    record_similar_columns(source, counts, stored.baseline, privacy)
    _record_new_segments(source, counts, {index: segments[index] for index in segment_indices[1:]}, privacy)
    return counts


def _select_feature_indices(config: Config, stored: StoredBaseline) -> list[int]:
    """Return the indices of the baseline's features that `config` monitors, or of all if it monitors none of them."""
    bin_specs = stored.baseline.bin_specs
    roles = baseline_settings.get_column_roles(config, stored.metadata.default_features)
    feature_indices = [index for index, bin_spec in enumerate(bin_specs) if bin_spec.name in roles]
    return feature_indices or list(range(len(bin_specs)))


def invalidate_changed_column(
    counts: Counts,
    window_index: int,
    feature_index: int,
    schema_groups: Sequence[SchemaGroup],
    bin_spec: BinSpec,
    baseline_type: TypeCategory,
    nan_count: int,
) -> bool:
    """Zero a feature's counts in one window, in place, if its column is missing or has changed type.

    Returns whether the column has unparsable numbers that are few enough to count as missing values.
    """
    cells = counts.cells[feature_index][window_index]
    candidates = [group.find_field(bin_spec.name) for group in schema_groups]
    fields = [field for field in candidates if field]
    new_type = _find_new_type(fields, bin_spec, baseline_type)
    is_untyped = any(field.type_category == "untyped" for field in fields)
    unparsable_count = nan_count if is_untyped else 0
    if unparsable_count > MAX_UNPARSABLE_FRACTION * (cells[0, :-1].sum() + unparsable_count):
        new_type = "text that cannot be parsed as numbers"
    if new_type:
        counts.details[window_index].new_types[bin_spec.name] = new_type
        counts.state[window_index, feature_index] = FeatureState.TYPE_CHANGED
        cells[:] = 0
    elif not fields:
        counts.state[window_index, feature_index] = FeatureState.MISSING_COLUMN
        cells[:] = 0
    return bool(unparsable_count) and not new_type


def _find_new_type(fields: Sequence[SourceField], bin_spec: BinSpec, baseline_type: TypeCategory) -> str | None:
    """Return the type name of the first of `fields` that cannot be counted with `bin_spec`, if there is one."""
    compatible_types: tuple[TypeCategory, ...] = (baseline_type,)
    if bin_spec.kind == "numeric":
        compatible_types = ("number",)
    elif baseline_type in ("untyped", "empty"):
        compatible_types = ("number", "text", "boolean")
    for field in fields:
        if field.type_category not in (*compatible_types, "untyped", "empty"):
            return "text" if field.type_category == "text" else field.type.simpleString()
    return None


def _list_added_columns(config: Config, schema_groups: Sequence[SchemaGroup], stored: StoredBaseline) -> list[str]:
    """Return the sorted names of the source columns that the baseline does not have, ignoring case and the label."""
    metadata = stored.metadata
    if metadata.source_columns is None:
        return []
    label_column = config.model.label if config.model else None
    known_names = {name.lower() for name in [*metadata.source_columns, *metadata.families, label_column or ""]}
    added_names = set()
    for group in schema_groups:
        for field in group.fields:
            if not field.is_computed and field.name.lower() not in known_names:
                added_names.add(field.name)
    return sorted(added_names)


def _record_key_changes(source: Source, counts: Counts, feature_indices: Sequence[int], stored: StoredBaseline) -> None:
    """Record added and removed keys of map and JSON columns as column changes. The schema does not show them."""
    keyed_features = {}
    for feature_index in feature_indices:
        name = stored.baseline.bin_specs[feature_index].name
        field = source.find_field(name)
        if field and field.keys:
            keyed_features[name] = feature_index
    if not keyed_features:
        return
    if stored.metadata.source_columns is not None:
        _record_added_keys(source, counts, list(keyed_features), set(stored.metadata.source_columns))
    _record_missing_keys(source, counts, keyed_features, stored)


def _record_added_keys(source: Source, counts: Counts, feature_names: list[str], known_columns: set[str]) -> None:
    row_counts = counts.rows[:, 0]
    median_row_count = float(np.median(row_counts[row_counts > 0]))
    spans = [window.span for window in counts.windows]
    keys_by_window = find_used_keys(source, feature_names, spans, median_row_count, COMMON_KEY_MIN_FRACTION)
    for details, used_keys in zip(counts.details, keys_by_window, strict=True):
        details.added_columns = sorted({*details.added_columns, *find_new_keys(used_keys, known_columns)})


def _record_missing_keys(
    source: Source, counts: Counts, keyed_features: Mapping[str, int], stored: StoredBaseline
) -> None:
    """Mark an all-null feature as a missing column if no row has its key. `keyed_features` maps names to indices."""
    row_counts = counts.rows[:, 0]
    all_null: list[tuple[int, str]] = []
    for name, feature_index in keyed_features.items():
        reference_cells = stored.baseline.reference[feature_index][0]
        expected_non_null = row_counts * reference_cells[:-1].sum() / max(reference_cells.sum(), 1)
        is_counted = counts.state[:, feature_index] == FeatureState.COUNTED
        is_all_null = counts.cells[feature_index][:, 0, -1] == row_counts
        is_unexpected = is_counted & is_all_null & (expected_non_null >= _MIN_EXPECTED_KEY_ROWS)
        all_null.extend((window_index, name) for window_index in np.flatnonzero(is_unexpected).tolist())
    if not all_null:
        return

    window_indices = sorted({window_index for window_index, _ in all_null})
    names = sorted({name for _, name in all_null})
    spans = [counts.windows[window_index].span for window_index in window_indices]
    key_row_counts = count_rows_with_keys(source, names, spans)
    for window_index, name in all_null:
        if not key_row_counts.get((window_indices.index(window_index), name)):
            feature_index = keyed_features[name]
            counts.state[window_index, feature_index] = FeatureState.MISSING_COLUMN
            counts.cells[feature_index][window_index] = 0


def _record_new_segments(
    source: Source, counts: Counts, segments: Mapping[int, Segment], privacy: PrivacyPolicy
) -> None:
    """Record the segment values of the rows that are in none of `segments`, which is keyed by segment index."""
    known_values = {}
    unassigned: dict[ProfileRequest, tuple[int, int]] = {}  # The values are (window index, row count).
    for column in dict.fromkeys(str(segment.key) for segment in segments.values()):
        segment_indices = [index for index, segment in segments.items() if segment.key == column]
        known_values[column] = [segments[index].value for index in segment_indices]
        unassigned_counts = counts.rows[:, 0] - counts.rows[:, segment_indices].sum(axis=1)
        for window_index in np.flatnonzero(unassigned_counts).tolist():
            span = counts.windows[window_index].span
            unassigned[span, column] = (window_index, int(unassigned_counts[window_index]))

    unknown_values = find_unknown_values(source, list(unassigned), known_values, _MAX_NAMED_SEGMENTS, privacy)
    for (span, column), value_counts in unknown_values.items():
        window_index, unassigned_count = unassigned[span, column]
        new_segments = [(Segment(column, value), count) for value, count in value_counts if value != OTHER_LABEL]
        pooled_count = unassigned_count - sum(count for _, count in new_segments)
        if pooled_count:
            new_segments.append((Segment(column, OTHER_LABEL), pooled_count))
        counts.details[window_index].new_segments += new_segments
