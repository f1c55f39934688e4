"""Convert the labels of formats 1 and 2, for the migration and for readers of a store that is not migrated yet.

Format 1 stored private values in clear. Format 2 stored their whole 52-bit hash, encrypted with `digest_key`.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow.compute as pc

from drift_spark.core.bins import OTHER_LABEL
from drift_spark.core.counts import Segment
from drift_spark.core.privacy.digests import ERASED, HASH_BITS, KEY_PREFIX, PrivacyPolicy, is_private_label
from drift_spark.core.privacy.private_values import MIN_PUBLIC_ROWS, find_private_window_values
from drift_spark.store.filters import is_null, not_null
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import BASELINES, RESULTS, RESULTS_HISTORY

FORMAT_2_DIGEST = re.compile(r"#[0-9a-f]{13}")
_HALF_BITS = HASH_BITS // 2
_FEISTEL_ROUNDS = 10
_MAX_ERASED_SHARE = 0.01
"""An erased category gets no rows in later windows, so together they must be too rare to trigger a check."""

ColumnLabel = tuple[str, str]
"""A column's name in lower case, and a label."""


@dataclass(frozen=True)
class LegacyPrivacy(PrivacyPolicy):
    """A policy that also converts the labels of older formats. Labels of the current format are unchanged."""

    format_2_key: str | None = field(default=None, repr=False)
    erased: frozenset[ColumnLabel] = frozenset()
    """Digests that `mask_stored_value` replaces with ERASED."""
    segment_labels: Mapping[ColumnLabel, str] = field(default_factory=dict, repr=False)
    """By stored label, the suffixed digest of each segment that collides with another segment of its column."""

    def mask_stored_value(self, column: str, label: str) -> str:
        converted = self.convert_label(column, label)
        return ERASED if (column.lower(), converted) in self.erased else converted

    def mask_stored_segment(self, key: str | None, value: str | None) -> Segment:
        if key is None or value is None:
            return Segment(key, value)
        return Segment(key, self.segment_labels.get((key.lower(), value)) or self.convert_label(key, value))

    def convert_label(self, column: str, label: str) -> str:
        if self.format_2_key is not None and FORMAT_2_DIGEST.fullmatch(label):
            return self.digest_hash(_decrypt_digest(label, self.format_2_key))
        return super().mask_stored_value(column, label)


def derive_key(secret: str) -> str:
    """Return a key of the current format, from which `secret` cannot be recovered."""
    return KEY_PREFIX + hashlib.sha256(secret.encode()).hexdigest()[:32]


def load_legacy_privacy(reader: TableReader, privacy: PrivacyPolicy, format_2_key: str | None) -> LegacyPrivacy:
    """Extend `privacy` with the conversions that depend on all of one monitor's stored labels."""
    legacy = LegacyPrivacy(privacy.key, privacy.long_tail_columns, privacy.allowed_columns, format_2_key=format_2_key)
    columns = ["feature", "cell_categories", "cell_counts", "long_tail"]
    where = [is_null("segment_key"), not_null("cell_categories")]
    feature_rows = reader.read_table(BASELINES, columns, where).to_pylist()
    segment_rows = reader.count_by(BASELINES, ["segment_key", "segment_value"], [not_null("segment_value")])
    segments = [(row["segment_key"], row["segment_value"]) for row in segment_rows.to_pylist()]
    known_labels = defaultdict[str, set[str]](set)
    for feature_row in feature_rows:
        known_labels[feature_row["feature"].lower()].update(feature_row["cell_categories"])
    for column, label in segments:
        known_labels[column.lower()].add(label)

    new_values = _read_new_values(reader)
    private_values = {}
    for column, row_counts in new_values.items():
        rare_counts = {label: row_count for label, row_count in row_counts.items() if row_count < MIN_PUBLIC_ROWS}
        private_values[column] = find_private_window_values(rare_counts, known_labels[column])
    legacy = legacy.with_private_values(private_values)
    return replace(
        legacy,
        erased=_find_erased_labels(legacy, feature_rows, new_values),
        segment_labels=_number_colliding_segments(legacy, segments),
    )


def _read_new_values(reader: TableReader) -> dict[str, Counter[str]]:
    """Return, by column and label, the highest row count in any stored value profile or list of new segments."""
    new_values = defaultdict[str, Counter[str]](Counter)
    for table in (RESULTS, RESULTS_HISTORY):
        rows = reader.read_table(table, ["value_profiles", "new_segments"], [not_null("alert_settings")])
        entries = pc.list_flatten(rows["new_segments"]).to_pylist()
        for profile in pc.list_flatten(rows["value_profiles"]).to_pylist():
            entries += [entry | {"key": profile["feature"]} for entry in profile["values"]]
        for entry in entries:
            if entry["value"] not in (None, OTHER_LABEL):
                row_counts = new_values[entry["key"].lower()]
                row_counts[entry["value"]] = max(row_counts[entry["value"]], entry["n_rows"])
    return new_values


def _find_erased_labels(
    privacy: LegacyPrivacy, feature_rows: list[dict[str, Any]], new_values: Mapping[str, Counter[str]]
) -> frozenset[ColumnLabel]:
    """Return the digests that were stored only because their values sort first among rare values.

    Older formats broke ties in frequency by value. The fact that a value is among the lowest of its column would
    single it out from the candidates of its digest.
    """
    occurrences: list[tuple[str, str, bool]] = []
    for feature_row in feature_rows:
        occurrences.extend(_list_categories(feature_row))
    for column, row_counts in new_values.items():
        occurrences += [(column, label, row_count < MIN_PUBLIC_ROWS) for label, row_count in row_counts.items()]
    chosen_by_value = set()
    chosen_by_frequency = set()
    for column, label, is_chosen_by_value in occurrences:
        converted = privacy.convert_label(column, label)
        if is_chosen_by_value and is_private_label(converted):
            chosen_by_value.add((column, converted))
        else:
            chosen_by_frequency.add((column, converted))
    return frozenset(chosen_by_value - chosen_by_frequency)


def _list_categories(feature_row: Mapping[str, Any]) -> Iterator[tuple[str, str, bool]]:
    """Yield each category's column and label, and whether it is in the tie at which a long tail was cut off."""
    labels = feature_row["cell_categories"]
    row_counts = feature_row["cell_counts"][: len(labels)]
    lowest_count = min(row_counts, default=0)
    tied_row_count = lowest_count * row_counts.count(lowest_count)
    is_erasable = feature_row["long_tail"] and tied_row_count <= _MAX_ERASED_SHARE * sum(feature_row["cell_counts"])
    for label, row_count in zip(labels, row_counts, strict=True):
        yield feature_row["feature"].lower(), label, bool(is_erasable and row_count == lowest_count)


def _number_colliding_segments(privacy: LegacyPrivacy, segments: list[tuple[str, str]]) -> dict[ColumnLabel, str]:
    """Give the second segment with a digest the suffix `-2`, and so on, so that stored rows keep distinct keys."""
    occurrence_counts = Counter[ColumnLabel]()
    labels = {}
    for column, label in sorted({(column.lower(), label) for column, label in segments}):
        converted = privacy.convert_label(column, label)
        occurrence_counts[column, converted] += 1
        occurrence_count = occurrence_counts[column, converted]
        if occurrence_count > 1:
            labels[column, label] = f"{converted}-{occurrence_count}"
    return labels


def _decrypt_digest(digest: str, key: str) -> int:
    """Return the 52-bit hash that format 2's Feistel network encrypted."""
    left, right = divmod(int(digest[1:], 16), 1 << _HALF_BITS)
    for round_index in reversed(range(_FEISTEL_ROUNDS)):
        mixed = hashlib.blake2b(f"{round_index}:{right}".encode(), key=key.encode(), digest_size=4).digest()
        next_right = left ^ (int.from_bytes(mixed, "big") % (1 << _HALF_BITS))
        left = right
        right = next_right
    return right << _HALF_BITS | left
