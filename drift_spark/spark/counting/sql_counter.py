"""Computes exact counts per window, segment, feature and cell in SQL. Each feature's column is read once.

Each row is encoded as one integer key per feature and segment column, and Spark counts the keys, because its fastest
hash map supports only primitive keys.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from drift_spark.core.bins import IntArray
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.column_batches import get_column_group_size, map_column_batches, split_into_groups
from drift_spark.spark.counting import map_scan
from drift_spark.spark.counting.bucketize import (
    BucketSpec,
    add_window_and_buckets,
    build_bucket_sql,
    build_feature_buckets,
    build_segment_buckets,
)
from drift_spark.spark.counting.cut_search import CutSearch, add_cut_search
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import union_frames
from drift_spark.store.spark_arrow import dataframe_to_arrow

_HASHABLE_TYPE_CATEGORIES = ("text", "untyped", "number", "boolean")
_NUMERIC_TYPE_NAMES = ("double", "float", "bigint", "int", "smallint", "tinyint")
_MIN_POSITION_COUNT = 2048
_MIN_SEARCH_DEPTH = 3
"""Most feature groups need no more than these two minimums, and therefore generate the same code."""


@dataclass(frozen=True)
class CellCounts:
    cells: list[IntArray]
    """For each bin spec, row counts of shape [window, segment, cell]."""
    nan_counts: IntArray
    """Shape [window, bin spec]: the missing values that are NaN. In CSV or JSON, NaN marks an unparsable value."""

    @property
    def row_counts(self) -> IntArray:
        """Row counts of shape [window, segment]."""
        return np.asarray(self.cells[0].sum(axis=-1))


def count_with_sql(source: Source, request: CountRequest) -> CellCounts:
    """Count the cells of each bin spec in `request`, in one Spark job per 50 bin specs.

    The last cell counts null, NaN, and all rows of a column that is absent or has the wrong type.
    """
    segment_columns = [build_segment_buckets(column, request) for column in request.segment_columns]
    counter = _SqlCounter(source, request, segment_columns)
    features = [
        _Feature.from_buckets(source, build_feature_buckets(bin_spec, request.privacy))
        for bin_spec in request.bin_specs
    ]
    # Groups with the same conversion and type share their generated code, which the JVM then compiles once.
    features.sort(key=lambda feature: (feature.conversion, feature.parent_map, feature.type_name))
    names = [feature.buckets.name for feature in features]
    counts_by_name = dict(zip(names, map_column_batches(features, counter.count_features), strict=True))

    cells = [counts_by_name[bin_spec.name].cells for bin_spec in request.bin_specs]
    nan_counts = [counts_by_name[bin_spec.name].nan_counts for bin_spec in request.bin_specs]
    return CellCounts(cells, np.stack(nan_counts, axis=1))


class _FeatureCounts(NamedTuple):
    cells: IntArray
    """Shape [window, segment, cell]."""
    nan_counts: IntArray
    """Shape [window]."""


class _Conversion(NamedTuple):
    """SQL that converts the exploded column `raw`, of type `raw_type`, to the double that is bucketed."""

    raw_type: str
    sql: str


_ALREADY_CONVERTED = _Conversion("", "raw")


@dataclass(frozen=True)
class _Feature:
    """A feature to count, with the way in which its values are read."""

    buckets: BucketSpec
    type_name: str
    conversion: _Conversion
    """Hashing a category or parsing a number generates much code, so it is done after the explode where possible."""
    parent_map: str
    """The name of the map that contains the feature, or "". All keys of one map share a scan."""

    @classmethod
    def from_buckets(cls, source: Source, buckets: BucketSpec) -> "_Feature":
        field = source.find_field(buckets.name)
        type_name = field.type.simpleString() if field else ""
        parent_map = map_scan.find_parent_map(source, buckets.name)
        conversions = {
            _build_conversion(schema_group, buckets, is_in_map=bool(parent_map))
            for schema_group in source.schema_groups
        }
        conversion = conversions.pop() if len(conversions) == 1 else _ALREADY_CONVERTED
        if conversion == _ALREADY_CONVERTED:
            parent_map = ""
        return cls(buckets, type_name, conversion, parent_map)

    def build_raw_sql(self, schema_group: SchemaGroup) -> str:
        """Return SQL for the value before the explode, which is the input of `conversion`."""
        field = schema_group.find_field(self.buckets.name)
        if field and self.conversion != _ALREADY_CONVERTED:
            return field.sql
        return self.buckets.build_value_sql(schema_group)


def _build_conversion(schema_group: SchemaGroup, buckets: BucketSpec, is_in_map: bool) -> _Conversion:
    """Return the conversion that a feature needs after the explode, in one schema group."""
    field = schema_group.find_field(buckets.name)
    deferred_type_categories = _HASHABLE_TYPE_CATEGORIES if buckets.hashed else ("untyped",)
    if field is None or not (is_in_map or field.type_category in deferred_type_categories):
        return _ALREADY_CONVERTED
    exploded_group = replace(schema_group, all_fields=(replace(field, alias="raw"),))
    value_sql = replace(buckets, name=field.name).build_value_sql(exploded_group)
    return _Conversion(field.type.simpleString(), value_sql)


def _group_features(features: Sequence[_Feature], group_size: int) -> Iterator[Sequence[_Feature]]:
    """Split each run of features with the same conversion and parent map into groups of about equal size."""
    for (_, parent_map), run_iterator in groupby(features, lambda feature: (feature.conversion, feature.parent_map)):
        run = list(run_iterator)
        is_numeric = all(feature.type_name in _NUMERIC_TYPE_NAMES and not feature.buckets.hashed for feature in run)
        # Numbers need less generated code and less memory than strings.
        max_group_size = 2 * group_size if is_numeric else group_size
        group_count = 1 if parent_map else math.ceil(len(run) / max_group_size)
        yield from split_into_groups(run, math.ceil(len(run) / group_count))


@dataclass(frozen=True)
class _SqlCounter:
    """Encodes rows as integer keys, counts the keys in Spark, and decodes the counts.

    A key is a flat index into [window, segment column, segment bucket, position], where the position identifies a
    bucket of one feature in a group (see `CutSearch`). The first three axes are the key's series. Each axis is kept
    short, because Spark's hash map distinguishes keys by their lowest bits.
    """

    source: Source
    request: CountRequest
    segment_columns: Sequence[BucketSpec]

    def count_features(self, features: Sequence[_Feature]) -> list[_FeatureCounts]:
        """Return the counts of `features`, in the same order, from one Spark job."""
        groups = list(_group_features(features, get_column_group_size(self.source.expected_row_count)))
        searches = []
        frames = []
        for group_index, group in enumerate(groups):
            search = CutSearch.from_cuts([feature.buckets.cuts for feature in group])
            key_counts = self._select_keys(group, search).groupBy("key").count()
            searches.append(search)
            frames.append(key_counts.selectExpr(f"{group_index} AS group", "key", "count"))
        table = dataframe_to_arrow(union_frames(frames))
        group_indices, keys, row_counts = (column.to_numpy() for column in table.columns)

        feature_counts = []
        for group_index, (group, search) in enumerate(zip(groups, searches, strict=True)):
            is_in_group = group_indices == group_index
            feature_counts += self._decode_keys(group, search, keys[is_in_group], row_counts[is_in_group])
        return feature_counts

    @property
    def _segment_shape(self) -> tuple[int, int]:
        """The number of segment columns and their maximum number of buckets. Both are at least 1."""
        column_count = max(len(self.segment_columns), 1)
        bucket_count = max((len(buckets.targets) for buckets in self.segment_columns), default=1)
        return column_count, bucket_count

    def _select_keys(self, group: Sequence[_Feature], search: CutSearch) -> DataFrame:
        """Return one `key` per row, feature in `group` and segment column.

        Values are exploded before the cut search, so that one copy of the search code handles all the features.
        """
        segment_columns = {f"s{index}": buckets for index, buckets in enumerate(self.segment_columns)}
        names = [feature.buckets.name for feature in group]
        is_map = bool(group[0].parent_map)

        def build_columns(schema_group: SchemaGroup) -> list[str]:
            if is_map:
                features_sql = map_scan.get_parent_map_sql(schema_group, names[0])
            else:
                raw_values = [feature.build_raw_sql(schema_group) for feature in group]
                features_sql = f"array({', '.join(raw_values)})"
            columns = [f"{features_sql} AS features"]
            for alias, buckets in segment_columns.items():
                columns.append(f"{buckets.build_value_sql(schema_group)} AS {alias}")
            return columns

        frame = self.source.select_rows(build_columns, self.request.spans)
        frame = add_window_and_buckets(frame, segment_columns, self.request)
        series = self._build_series_sql(segment_columns, _get_position_bits(search))
        has_multiple_series = len(series) > 1
        series_sql = f"array({', '.join(series)})" if has_multiple_series else series[0]
        frame = frame.selectExpr("features", f"{series_sql} AS series")

        # `place` is the feature's index in `group`.
        if is_map:
            frame = map_scan.explode_map_values(frame, self.source, self.request, names)
        else:
            frame = frame.selectExpr("series", "posexplode(features) AS (place, raw)")
        frame = frame.selectExpr("series", "place", f"{group[0].conversion.sql} AS value")
        frame, position_sql = add_cut_search(
            frame, {"value": search}, kept_columns=["series"], column_index_sql="place", min_depth=_MIN_SEARCH_DEPTH
        )
        series_column = "explode(series) AS series" if has_multiple_series else "series"
        frame = frame.selectExpr(f"{position_sql['value']} AS position", series_column)
        return frame.selectExpr("series | position AS key")

    def _build_series_sql(self, segment_columns: dict[str, BucketSpec], position_bits: int) -> list[str]:
        """Return SQL for the high bits of the key: one expression per segment column, or one if there is none."""
        column_count, bucket_count = self._segment_shape
        series = []
        for index, (alias, buckets) in enumerate(segment_columns.items()):
            bucket_sql = build_bucket_sql(alias, buckets.null_bucket)
            series.append(f"(window_index * {column_count}L + {index}) * {bucket_count} + {bucket_sql}")
        if not series:
            series.append("CAST(window_index AS BIGINT)")
        return [f"shiftleft({series_sql}, {position_bits})" for series_sql in series]

    def _decode_keys(
        self, group: Sequence[_Feature], search: CutSearch, keys: IntArray, row_counts: IntArray
    ) -> list[_FeatureCounts]:
        """Convert the `keys` of one group and their `row_counts` to the counts of each feature."""
        key_shape = (len(self.request.windows), *self._segment_shape, 1 << _get_position_bits(search))
        window_indices, segment_column_indices, segment_buckets, positions = np.unravel_index(keys, key_shape)
        feature_indices = np.searchsorted(search.column_offsets, positions, side="right") - 1
        feature_buckets = positions - search.column_offsets[feature_indices]
        decoded = np.stack([window_indices, segment_column_indices, segment_buckets, feature_buckets, row_counts])
        return [
            self._accumulate_cells(feature.buckets, *decoded[:, feature_indices == feature_index])
            for feature_index, feature in enumerate(group)
        ]

    def _accumulate_cells(
        self,
        buckets: BucketSpec,
        window_indices: IntArray,
        segment_column_indices: IntArray,
        segment_buckets: IntArray,
        feature_buckets: IntArray,
        row_counts: IntArray,
    ) -> _FeatureCounts:
        """Sum the decoded keys of one feature into dense arrays. Each array argument has one element per key."""
        window_count = len(self.request.windows)
        cells = np.zeros((window_count, len(self.request.segments), buckets.targets[-1] + 1), dtype=np.int64)
        cell_indices = buckets.targets[feature_buckets]

        # Each segment column counts every row once, so the whole table (segment 0) is the sum over the first one.
        is_first_column = segment_column_indices == 0
        whole_table_indices = (window_indices[is_first_column], 0, cell_indices[is_first_column])
        np.add.at(cells, whole_table_indices, row_counts[is_first_column])
        for column_index, segment_column in enumerate(self.segment_columns):
            segment_indices = segment_column.targets.take(segment_buckets, mode="clip")
            mask = (segment_column_indices == column_index) & (segment_indices >= 0)
            np.add.at(cells, (window_indices[mask], segment_indices[mask], cell_indices[mask]), row_counts[mask])

        nan_counts = np.zeros(window_count, dtype=np.int64)
        is_nan = is_first_column & (feature_buckets == buckets.nan_bucket)
        np.add.at(nan_counts, window_indices[is_nan], row_counts[is_nan])
        return _FeatureCounts(cells, nan_counts)


def _get_position_bits(search: CutSearch) -> int:
    """Return the number of low bits that a key reserves for the position."""
    position_count = max(len(search.cuts), _MIN_POSITION_COUNT)
    return (position_count - 1).bit_length()
