"""Assigns values to buckets in built-in SQL: numbers by their value, and categories by their hash."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from drift_spark.core.bins import OTHER_LABEL, BinSpec, IntArray
from drift_spark.core.count_request import CountRequest
from drift_spark.core.privacy.digests import DIGEST_SHIFT, HASH_BITS, PrivacyPolicy
from drift_spark.core.sql import quote_identifier
from drift_spark.spark.counting.cut_search import CutSearch, add_cut_search
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_number_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sql import prevent_pushdown


@dataclass(frozen=True)
class BucketSpec:
    """The buckets of one column: those that `cuts` delimit, then one for NaN and one for null."""

    name: str
    hashed: bool
    cuts: tuple[float, ...]
    targets: IntArray
    """The cell index or segment index of each bucket, or -1 for none."""

    @property
    def nan_bucket(self) -> int:
        return len(self.cuts) + 1

    @property
    def null_bucket(self) -> int:
        return self.nan_bucket + 1

    def build_value_sql(self, schema_group: SchemaGroup) -> str:
        """Return SQL for the double that is bucketed."""
        if not self.hashed:
            return build_number_sql(schema_group, self.name)
        category_sql = build_category_sql(schema_group, self.name)
        field = schema_group.find_field(self.name)
        nullable_sql = category_sql
        if field and field.type_category in ("text", "untyped"):
            nullable_sql = field.sql  # Testing the raw column for null is cheaper.
        return f"IF({nullable_sql} IS NULL, NULL, CAST({build_hash_sql(category_sql)} AS DOUBLE))"


def build_hash_sql(text_sql: str) -> str:
    """Return the SQL equivalent of `digests.compute_category_hash`."""
    return f"shiftrightunsigned(xxhash64(CAST({text_sql} AS BINARY)), {64 - HASH_BITS})"


def build_feature_buckets(bin_spec: BinSpec, privacy: PrivacyPolicy) -> BucketSpec:
    """Return buckets whose targets are the cell indices of `bin_spec`."""
    missing_cell = bin_spec.cell_count - 1
    if bin_spec.kind == "categorical":
        category_count = len(bin_spec.categories)
        label_cells = list(zip(bin_spec.categories, range(category_count), strict=True))
        other_cells = range(category_count, category_count + bin_spec.other_cell_count)
        return _build_label_buckets(bin_spec.name, label_cells, other_cells, missing_cell, privacy)
    # Joint drift samples rows by a hash of their buckets, so this numbering must not change.
    if bin_spec.cuts:
        cuts = bin_spec.cuts
        cells = list(range(missing_cell))
    else:
        cuts = (0.0,)
        cells = [0, 0]
    return BucketSpec(bin_spec.name, hashed=False, cuts=cuts, targets=np.array([*cells, missing_cell, missing_cell]))


def build_segment_buckets(column: str, request: CountRequest) -> BucketSpec:
    """Return buckets whose targets are indices into `request.segments`, or -1 for a value not in the reference."""
    index_by_value = {segment.value: index for index, segment in enumerate(request.segments) if segment.key == column}
    label_targets = [
        (value, index) for value, index in index_by_value.items() if value is not None and value != OTHER_LABEL
    ]
    other_target = index_by_value.get(OTHER_LABEL, -1)
    missing_target = index_by_value.get(None, -1)
    return _build_label_buckets(column, label_targets, [other_target], missing_target, request.privacy)


def _build_label_buckets(
    name: str,
    label_targets: Sequence[tuple[str, int]],
    other_targets: Sequence[int],
    missing_target: int,
    privacy: PrivacyPolicy,
) -> BucketSpec:
    """Return buckets for (label, target) pairs. If several labels share a digest, the first one gets its rows."""
    targets_by_hash: dict[int, int] = {}
    targets_by_prefix: dict[int, int] = {}
    for label, target in label_targets:
        hashes = privacy.get_hash_range(label)
        if len(hashes) == 1:
            targets_by_hash[hashes.start] = target
        elif hashes:
            targets_by_prefix.setdefault(hashes.start >> DIGEST_SHIFT, target)
    return build_hashed_buckets(name, targets_by_hash, other_targets, missing_target, targets_by_prefix)


def add_window_and_buckets(frame: DataFrame, columns: Mapping[str, BucketSpec], request: CountRequest) -> DataFrame:
    """Add a bucket column for each of `columns`, and `window_index`, an index into `request.windows`."""
    cuts_by_column: dict[str, Sequence[float]] = {alias: buckets.cuts for alias, buckets in columns.items()}
    window_index_sql = "0"
    window_cuts = tuple(start for start, _ in request.windows[1:])
    if window_cuts:
        cuts_by_column["t"] = window_cuts
        window_index_sql = build_bucket_sql("t", null_bucket=0)
    if cuts_by_column:
        frame = add_bucket_columns(frame, cuts_by_column)
    return frame.selectExpr("*", f"{window_index_sql} AS window_index")


def add_bucket_columns(frame: DataFrame, cuts_by_column: Mapping[str, Sequence[float]]) -> DataFrame:
    """Add `bucket_<column>` for each column in `cuts_by_column`. Read it with `build_bucket_sql`.

    Bucket i is [cuts[i-1], cuts[i]), and the first and last are unbounded. NaN gets the bucket after the last, and
    null stays null.
    """
    kept_columns = [quote_identifier(name) for name in frame.columns]
    searches = {column: CutSearch.from_cuts([cuts]) for column, cuts in cuts_by_column.items()}
    frame, position_sql_by_column = add_cut_search(frame, searches, kept_columns)
    bucket_columns = []
    for column, position_sql in position_sql_by_column.items():
        bucket_sql = prevent_pushdown(f"IF({column} IS NULL, NULL, {position_sql})")
        bucket_columns.append(f"{bucket_sql} AS bucket_{column}")
    return frame.selectExpr(*kept_columns, *bucket_columns)


def build_bucket_sql(column: str, null_bucket: int) -> str:
    """Return SQL for the bucket of `column` as a non-nullable int, which removes null checks from generated code."""
    return f"coalesce(bucket_{column}, {null_bucket})"


def build_hashed_buckets(
    name: str,
    targets_by_hash: Mapping[int, int],
    other_targets: Sequence[int],
    missing_target: int,
    targets_by_prefix: Mapping[int, int] | None = None,
) -> BucketSpec:
    """Return buckets over the hash range. The first of these rules that applies gives a hash its target.

    1. A hash in `targets_by_hash` has its own bucket, [hash, hash + 1).
    2. A hash whose high bits (its digest) are in `targets_by_prefix` has that prefix's target.
    3. The hash range is divided equally among `other_targets`.
    """
    targets_by_prefix = targets_by_prefix or {}
    other_width = 2**HASH_BITS // len(other_targets)
    bounds = set(range(other_width, 2**HASH_BITS + 1, other_width))
    for value_hash in targets_by_hash:
        bounds |= {value_hash, value_hash + 1}
    for prefix in targets_by_prefix:
        bounds |= {prefix << DIGEST_SHIFT, (prefix + 1) << DIGEST_SHIFT}
    cuts = sorted(bounds)

    targets = []
    for lower_bound in [0, *cuts]:
        other_target = other_targets[min(lower_bound // other_width, len(other_targets) - 1)]
        default_target = targets_by_prefix.get(lower_bound >> DIGEST_SHIFT, other_target)
        targets.append(targets_by_hash.get(lower_bound, default_target))
    targets += [missing_target, missing_target]
    return BucketSpec(name, hashed=True, cuts=tuple(map(float, cuts)), targets=np.array(targets))
