"""Mask private values on read. A store may hold them in clear if its format is older or `show_values` has changed.

The reader also fills the values that rows of an older format lack, so an unmigrated store reads like a migrated one.
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.bins import MAX_EXACT_CATEGORIES, OTHER_LABEL
from drift_spark.core.formatting import MAX_QUOTED_LENGTH
from drift_spark.core.privacy.digests import KEY_PREFIX, PrivacyPolicy, redact_personal_data
from drift_spark.store.arrow_conversion import build_list_column
from drift_spark.store.filters import RowFilter
from drift_spark.store.migrations.legacy_privacy import LegacyPrivacy, derive_key, load_legacy_privacy
from drift_spark.store.migrations.legacy_rows import COLUMN_FILLS, fill_legacy_values
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import ALERTS, BASELINES, RUNS, TableDefinition
from drift_spark.store.tables.baseline_metadata import BaselineMetadata

_BASELINE_SUMMARY_COLUMNS = (
    "baseline_version",
    "feature",
    "kind",
    "long_tail",
    "segment_key",
    "segment_value",
    "n_rows",
    "terms",
)
LABEL_COLUMNS = {
    "segment_value": ["segment_key"],
    "bins": ["feature"],
    "categories": ["feature"],
    "cell_categories": ["feature"],
    "message": ["feature", "segment_key", "segment_value", "reference"],
    "judged_segments": [],
    "new_segments": [],
    "value_profiles": [],
    "findings": [],
    "error": [],
}
"""The store columns that may hold a source value, each with the columns that identify the value's source column."""
_WINDOW_COLUMNS = ("judged_segments", "new_segments", "value_profiles", "findings")
_QUOTED_STRING = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_SOURCE_EXCERPT = re.compile(r" The line begins: .*|(?<=time), such as '.*?'(?=\. )", re.DOTALL)
"""The parts of a stored error message that quote source data."""


class RedactingReader(TableReader):
    """A wrapper around one monitor's reader that replaces each private value with its digest."""

    def __init__(self, reader: TableReader, show_values: Collection[str] | None = None) -> None:
        """Load the monitor's privacy policy. `show_values` defaults to the setting of the newest baseline."""
        self.config = reader.config
        self.monitor = reader.monitor
        self.unredacted_reader = reader
        baseline_rows = reader.read_table(BASELINES, [*_BASELINE_SUMMARY_COLUMNS, "digest_key", "commit_number"])
        self.privacy = _load_privacy_policy(reader, baseline_rows, show_values)
        is_categorical = pc.equal(baseline_rows["kind"], "categorical")
        self._categorical_features = baseline_rows["feature"].filter(is_categorical).unique()

    def read_table(
        self, table: TableDefinition, columns: Sequence[str] | None = None, where: RowFilter = ()
    ) -> pa.Table:
        column_types = table.column_types
        requested_columns = list(column_types) if columns is None else list(columns)
        context_columns = []
        for name in requested_columns:
            context_columns += [context for context in LABEL_COLUMNS.get(name, ()) if context in column_types]
            if name in COLUMN_FILLS:
                context_columns += COLUMN_FILLS[name].context_columns
        columns_to_read = list(dict.fromkeys([*requested_columns, *context_columns]))
        rows = fill_legacy_values(self.unredacted_reader.read_table(table, columns_to_read, where))
        return self.hide_private_values(table, rows, requested_columns).select(requested_columns)

    def count_by(self, table: TableDefinition, by: Sequence[str], where: RowFilter = ()) -> pa.Table:
        rows = self.unredacted_reader.count_by(table, by, where)
        return self.hide_private_values(table, rows, by)

    def hide_private_values(self, table: TableDefinition, rows: pa.Table, columns: Sequence[str]) -> pa.Table:
        """Return stored `rows` with `columns` masked. `rows` must also have their context columns in LABEL_COLUMNS."""
        if not len(rows):
            return rows
        masked_rows = rows
        for name in columns:
            masked_values = self._mask_column(table, rows, name)
            if masked_values is not None:
                field = rows.field(name)
                column_index = rows.column_names.index(name)
                masked_rows = masked_rows.set_column(column_index, field, pa.array(masked_values, field.type))
        return masked_rows

    def _mask_column(self, table: TableDefinition, rows: pa.Table, name: str) -> pa.Array | list[Any] | None:
        """Return the masked values of the column `name`, or None if it needs no masking."""
        if name == "segment_value" and rows[name].null_count < len(rows):
            segment_keys = rows["segment_key"].combine_chunks()
            return _mask_labels(segment_keys, rows[name].combine_chunks(), self._mask_segment_value)
        if name in ("bins", "categories", "cell_categories"):
            return self._mask_category_lists(rows["feature"], rows[name].combine_chunks())
        if name == "message" and table is ALERTS:
            alerts = rows.select([name, *LABEL_COLUMNS[name]]).to_pylist()
            return [redact_alert_message(self.privacy, alert) for alert in alerts]
        if name == "levels":
            return [self._mask_entries(name, entries) for entries in rows[name].to_pylist()]
        if name == "error" and table is RUNS:
            return [_redact_error(message) for message in rows[name].to_pylist()]
        # In the current format, `window_columns` masks these columns as it parses them.
        if name in _WINDOW_COLUMNS and isinstance(self.privacy, LegacyPrivacy):
            return [self._mask_entries(name, entries) for entries in rows[name].to_pylist()]
        return None

    def _mask_segment_value(self, key: str, value: str | None) -> str | None:
        return self.privacy.mask_stored_segment(key, value).value

    def _mask_entries(self, column: str, entries: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        if entries is None:
            return None
        return [self._mask_entry(column, entry) for entry in entries]

    def _mask_entry(self, column: str, entry: dict[str, Any]) -> dict[str, Any]:
        """Mask one element of a list in `levels` or in one of the _WINDOW_COLUMNS."""
        if column == "levels":
            return entry | {"segment_value": self._mask_segment_value(entry["segment_key"], entry["segment_value"])}
        if column == "findings":
            segment_value = self._mask_segment_value(entry["segment_key"], entry["segment_value"])
            return entry | {"segment_value": segment_value, "message": redact_alert_message(self.privacy, entry)}
        if column == "value_profiles":
            value_counts = []
            for value_count in entry["values"]:
                label = self.privacy.mask_stored_value(entry["feature"], value_count["value"])
                value_counts.append(value_count | {"value": label})
            return entry | {"values": value_counts}
        return entry | {"value": self._mask_segment_value(entry["key"], entry["value"])}

    def _mask_category_lists(self, features: pa.ChunkedArray, lists: pa.ListArray) -> pa.Array:
        """Mask lists of categories, or of bin structs by their label. Lists of numeric features are unchanged."""
        is_categorical = pc.is_in(features, self._categorical_features)
        categorical_features = pc.if_else(is_categorical, features, None).combine_chunks()
        element_features = categorical_features.take(pc.list_parent_indices(lists))
        elements = lists.flatten()
        if pa.types.is_struct(elements.type):
            labels, *other_fields = elements.flatten()
            masked_labels = _mask_labels(element_features, labels, self.privacy.mask_stored_value)
            elements = pa.StructArray.from_arrays([masked_labels, *other_fields], fields=list(elements.type))
        else:
            elements = _mask_labels(element_features, elements, self.privacy.mask_stored_value)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        is_null = lists.is_null().to_numpy(zero_copy_only=False)
        return build_list_column(elements, lengths, is_null)


def _load_privacy_policy(
    reader: TableReader, baseline_rows: pa.Table, show_values: Collection[str] | None
) -> PrivacyPolicy:
    """Return the policy that `baseline_rows` imply. It is a LegacyPrivacy if they are in an older format."""
    metadata_rows = baseline_rows.filter(baseline_rows["terms"].is_valid()).sort_by("commit_number")
    metadata_texts = metadata_rows["terms"].to_pylist()
    metadata_history = [BaselineMetadata.model_validate_json(text) for text in metadata_texts]
    if show_values is None:
        show_values = metadata_history[-1].show_values if metadata_history else ()
    long_tail_columns = _find_long_tail_columns(baseline_rows)
    for metadata in metadata_history:
        long_tail_columns += metadata.long_tailed
    allowed_columns = frozenset(map(str.lower, show_values))
    privacy = PrivacyPolicy(allowed_columns=allowed_columns).with_long_tails(long_tail_columns)

    stored_key = pc.min(baseline_rows["digest_key"]).as_py()
    if stored_key and stored_key.startswith(KEY_PREFIX):
        return replace(privacy, key=stored_key)
    if not metadata_texts:
        return privacy
    # Every reader and every migration must derive the same key. Format 1 has only metadata to derive it from.
    derived_key = derive_key(stored_key or metadata_texts[0])
    return load_legacy_privacy(reader, replace(privacy, key=derived_key), stored_key)


def _mask_labels(columns: pa.Array, labels: pa.Array, mask_label: Callable[[str, str], str | None]) -> pa.Array:
    """Apply `mask_label` once to each distinct (column, label) pair. Where either is null, the label is unchanged."""
    pairs = pc.binary_join_element_wise(columns, labels, "\0").dictionary_encode()
    distinct_labels = [mask_label(*pair.split("\0", 1)) for pair in pairs.dictionary.to_pylist()]
    masked_labels = pa.array(distinct_labels, pa.string()).take(pairs.indices)
    return pc.coalesce(masked_labels, labels)


def _redact_error(message: str | None) -> str | None:
    if not message:
        return message
    return redact_personal_data(_SOURCE_EXCERPT.sub("", message))


def redact_alert_message(privacy: PrivacyPolicy, alert: Mapping[str, Any]) -> str:
    """Return the message of a stored alert or finding, with each quoted private value replaced by its digest.

    Format 1, whose alerts have no `reference`, quoted only column names, the segment's value and values of the
    feature. Later messages also quote the public values of a slice's columns, so the slice is left unchanged.
    """
    message = str(alert["message"])
    if alert["reference"] and not isinstance(privacy, LegacyPrivacy):
        return message
    statement, separator, slice_text = message.partition(" It is where ")
    redacted_statement = _QUOTED_STRING.sub(lambda match: _redact_literal(privacy, alert, match[0]), statement)
    return redacted_statement + separator + slice_text


def _redact_literal(privacy: PrivacyPolicy, alert: Mapping[str, Any], literal: str) -> str:
    """Return the replacement for a quoted `literal` in the message of `alert`.

    Messages truncate a long string to MAX_QUOTED_LENGTH, so names and values are matched by prefix.
    """
    feature = alert["feature"]
    segment_key = alert["segment_key"]
    segment_value = alert["segment_value"]
    try:
        text = ast.literal_eval(literal)
    except (SyntaxError, ValueError):
        return literal
    is_column_name = any(name and name.startswith(text) for name in (feature, segment_key))
    if is_column_name:
        return literal
    if segment_key and segment_value and segment_value.startswith(text):
        label = privacy.mask_stored_segment(segment_key, segment_value).value
        return literal if label == segment_value else repr(label)
    if not feature:
        return literal
    if len(text) == MAX_QUOTED_LENGTH:
        text = _restore_truncated_value(privacy, text)
    label = privacy.mask_stored_value(feature, text)
    return literal if label == text else repr(label)


def _restore_truncated_value(privacy: PrivacyPolicy, prefix: str) -> str:
    """Return the first known private value that starts with `prefix`, or else `prefix`."""
    for _, value in sorted(privacy.private_values):
        if value.startswith(prefix):
            return value
    return prefix


def _find_long_tail_columns(baseline_rows: pa.Table) -> list[str]:
    """Return the long-tailed features, and the segment columns whose pooled row count proves a long tail."""
    columns: list[str] = baseline_rows["feature"].filter(baseline_rows["long_tail"]).unique().to_pylist()
    has_segment = baseline_rows["segment_value"].is_valid()
    segment_rows = baseline_rows.select(["baseline_version", "segment_key", "segment_value", "n_rows"]).filter(
        has_segment
    )
    row_counts_by_column: dict[tuple[int, str], dict[str, int]] = {}
    for version, key, value, row_count in zip(*segment_rows.to_pydict().values(), strict=True):
        row_counts = row_counts_by_column.setdefault((version, key), {})
        row_counts[value] = max(row_counts.get(value, 0), row_count)
    for (_, column), row_counts in row_counts_by_column.items():
        pooled_row_count = row_counts.pop(OTHER_LABEL, 0)
        if not row_counts:
            continue
        # No pooled value has more rows than the smallest segment, which gives a lower bound on their number.
        smallest_row_count = max(min(row_counts.values()), 1)
        min_value_count = len(row_counts) + pooled_row_count / smallest_row_count
        if min_value_count > MAX_EXACT_CATEGORIES:
            columns.append(column)
    return columns
