"""Fetches a few raw source rows for a user with read access to the source. They are displayed but never stored."""

import math
from collections.abc import Callable, Sequence

from pyspark.sql import functions as F

from drift_spark.core.bins import BinSpec
from drift_spark.core.calendar.windows import Span
from drift_spark.core.counts import Segment
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.spark.counting.bucketize import build_feature_buckets, build_hash_sql
from drift_spark.spark.sources.expressions.value_sql import build_category_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import NULL_TEXT

ExampleRow = dict[str, str | None]
"""A row's values as strings, by column name."""
_MAX_VALUE_LENGTH = 200


def fetch_example_rows(
    source: Source,
    build_condition: Callable[[SchemaGroup], str],
    spans: Sequence[Span] | None,
    limit: int,
    build_rank: Callable[[SchemaGroup], str] | None = None,
) -> list[ExampleRow]:
    """Return up to `limit` rows in `spans` that satisfy a condition, in ascending order of rank if one is given.

    `build_condition` and `build_rank` return SQL for a schema group.
    """
    names = [field.name for field in source.fields if not field.error_message]

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        values = [_build_display_value_sql(schema_group, name) for name in names]
        rank_sql = build_rank(schema_group) if build_rank else "0"
        return [
            f"{build_condition(schema_group)} AS wanted",
            f"array({', '.join(values)}) AS cells",
            f"{rank_sql} AS row_rank",
        ]

    frame = source.select_rows(build_columns, spans).where("wanted")
    if build_rank:
        frame = frame.orderBy("row_rank")
    rows = frame.select("cells").take(limit)
    return [dict(zip(names, row[0], strict=True)) for row in rows]


def find_digest_rows(source: Source, column: str, digest: str, privacy: PrivacyPolicy, limit: int) -> list[ExampleRow]:
    """Return up to `limit` rows whose `column` has `digest`, those of the most frequent value first. Two Spark jobs."""

    def build_value_hash(schema_group: SchemaGroup) -> str:
        return build_hash_sql(build_category_sql(schema_group, column))

    def build_digest_filter(schema_group: SchemaGroup) -> str:
        return build_segment_filter_sql(schema_group, Segment(column, digest), privacy)

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        return [f"{build_digest_filter(schema_group)} AS has_digest", f"{build_value_hash(schema_group)} AS value_hash"]

    counts = source.select_rows(build_columns, None).where("has_digest").groupBy("value_hash").count()
    top_rows = counts.orderBy(F.desc("count"), "value_hash").take(limit)
    if not top_rows:
        return []
    hash_literals = ", ".join(f"{row[0]}L" for row in top_rows)

    def build_rank(schema_group: SchemaGroup) -> str:
        return f"array_position(array({hash_literals}), {build_value_hash(schema_group)})"

    def build_condition(schema_group: SchemaGroup) -> str:
        return f"({build_digest_filter(schema_group)} AND {build_rank(schema_group)} > 0)"

    return fetch_example_rows(source, build_condition, spans=None, limit=limit, build_rank=build_rank)


def build_segment_filter_sql(schema_group: SchemaGroup, segment: Segment, privacy: PrivacyPolicy) -> str:
    """Return a condition that a row is in `segment`. It compares hashes, because `segment.value` may be a digest."""
    category_sql = build_category_sql(schema_group, str(segment.key))
    if segment.value is None:
        return f"{category_sql} IS NULL"
    hashes = privacy.get_hash_range(segment.value)
    hash_sql = build_hash_sql(category_sql)
    return f"({category_sql} IS NOT NULL AND {hash_sql} BETWEEN {hashes.start}L AND {hashes.stop - 1}L)"


def build_cell_filter_sql(schema_group: SchemaGroup, bin_spec: BinSpec, cells: range, privacy: PrivacyPolicy) -> str:
    """Return a condition that a row's value is in one of `cells`.

    If `cells` includes the cell of missing values, the condition matches only missing values.
    """
    buckets = build_feature_buckets(bin_spec, privacy)
    value_sql = buckets.build_value_sql(schema_group)
    missing_cell = bin_spec.cell_count - 1
    if missing_cell in cells:
        return f"coalesce(isnan({value_sql}) OR {value_sql} IS NULL, true)"

    bounds = [-math.inf, *buckets.cuts, math.inf]
    range_literals = []
    for bucket, cell in enumerate(buckets.targets[: buckets.nan_bucket]):
        if cell in cells:
            range_literals.append(f"array(double('{bounds[bucket]}'), double('{bounds[bucket + 1]}'))")
    ranges_sql = ", ".join(range_literals).replace("inf", "Infinity")
    # The last bucket is closed above, so that it contains infinity.
    is_in_range = f"{value_sql} >= r[0] AND ({value_sql} < r[1] OR r[1] = double('Infinity'))"
    return f"(NOT isnan({value_sql}) AND exists(array({ranges_sql}), r -> {is_in_range}))"


def _build_display_value_sql(schema_group: SchemaGroup, name: str) -> str:
    field = schema_group.find_field(name)
    if field is None or field.error_message:
        return NULL_TEXT
    return f"left(CAST({field.sql} AS STRING), {_MAX_VALUE_LENGTH})"
