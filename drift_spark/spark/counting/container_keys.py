"""Scans for the keys of maps and JSON objects and the lengths of arrays, which a table's schema does not show."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pyspark.sql import functions as F

from drift_spark.core.calendar.windows import Span
from drift_spark.core.columns.names import format_element_name, split_last_step
from drift_spark.core.count_request import CountRequest
from drift_spark.core.privacy.digests import contains_personal_data
from drift_spark.spark.column_batches import map_column_batches
from drift_spark.spark.counting.bucketize import add_window_and_buckets
from drift_spark.spark.sources.schema_groups import ContainerKey, SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.unpivot import unpivot_columns
from drift_spark.store.spark_arrow import dataframe_to_arrow

COMMON_KEY_MIN_FRACTION = 0.01
"""A key in a smaller fraction of the rows neither becomes a feature nor is reported as new."""
KNOWN_KEY_MIN_FRACTION = 0.001
"""A key in this fraction of the reference's rows is known, so that sampling noise cannot report it as new later."""
KEY_SAMPLE_ROWS = 10_000
"""The sample size for a typical window. A key that is in 1% of the rows appears about 100 times."""
_MIN_ROWS_PER_KEY = 5


def find_used_keys(
    source: Source, features: Sequence[str], windows: Sequence[Span], typical_row_count: float, min_fraction: float
) -> list[list[str]]:
    """Return, for each window, the sorted names of the elements that at least `min_fraction` of its rows have.

    Only containers that `features` read from are scanned. Runs one Spark job, or none if no feature is an element.
    """
    containers = _list_containers(source, features)
    if not containers:
        return [[] for _ in windows]
    request = CountRequest(windows)

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        key_lists = [_build_all_keys_sql(schema_group, feature, key.container) for feature, key in containers]
        is_sampled = f"rand(0) < {KEY_SAMPLE_ROWS / max(typical_row_count, 1)}D"
        return [f"IF({is_sampled}, CAST(array({', '.join(key_lists)}) AS ARRAY<ARRAY<STRING>>), NULL) AS lists"]

    rows = add_window_and_buckets(source.select_rows(build_columns, request.spans), {}, request)
    rows = rows.selectExpr("window_index", "posexplode(lists) AS (container, keys)")
    # Each row also emits a null key, so that the same job counts the rows.
    rows = rows.selectExpr("window_index", "container", "explode(concat(array(NULL), coalesce(keys, array()))) AS key")
    counts = rows.groupBy("window_index", "container", "key").count()
    counts = counts.selectExpr("*", "max(`count`) OVER (PARTITION BY window_index, container) AS n_rows")
    min_count_sql = f"greatest({min_fraction}D * n_rows, {_MIN_ROWS_PER_KEY})"
    common_keys = counts.where(f"key IS NOT NULL AND `count` >= {min_count_sql}")

    names_by_window = defaultdict(list)
    for row in dataframe_to_arrow(common_keys).to_pylist():
        if contains_personal_data(row["key"]):
            continue
        _, key = containers[row["container"]]
        step = int(row["key"]) if isinstance(key.step, int) else row["key"]
        names_by_window[row["window_index"]].append(format_element_name(key.container, step))
    return [sorted(names_by_window[window_index]) for window_index in range(len(windows))]


def find_new_keys(used_names: Sequence[str], known_names: Collection[str]) -> list[str]:
    """Return the element names in `used_names` that are not in `known_names`.

    An array index is new only if it exceeds every known index: an array that has become shorter ends at another
    index, which is not new.
    """
    max_index_by_array: dict[str, int] = {}
    for container, step in filter(None, map(split_last_step, known_names)):
        if isinstance(step, int):
            max_index_by_array[container] = max(step, max_index_by_array.get(container, 0))

    new_names = []
    for name in dict.fromkeys(used_names):
        if name in known_names:
            continue
        container, step = split_last_step(name) or ("", "")
        if isinstance(step, str) or step > max_index_by_array.get(container, -1):
            new_names.append(name)
    return new_names


def count_rows_with_keys(source: Source, features: Sequence[str], windows: Sequence[Span]) -> Counter[tuple[int, str]]:
    """Count, by (window index, feature), the rows that have every key that the feature reads.

    A key with a null value counts as present. Runs one Spark job per 50 features.
    """
    request = CountRequest(windows)

    def count_batch(names: Sequence[str]) -> list[tuple[tuple[int, str], int]]:
        rows = unpivot_columns(source, request.spans, names, _build_has_keys_sql)
        rows = add_window_and_buckets(rows, {}, request)
        counts = rows.groupBy("window_index", "col").agg(F.count_if("value")).collect()
        return [((window_index, names[name_index]), row_count) for window_index, name_index, row_count in counts]

    if not features:
        return Counter()
    return Counter(dict(map_column_batches(features, count_batch)))


def _list_containers(source: Source, features: Sequence[str]) -> list[tuple[str, ContainerKey]]:
    """Return one (feature, key) pair for each container that `features` read from."""
    pairs_by_container = {}
    for feature in features:
        field = source.find_field(feature)
        if field is None:
            continue
        for key in field.keys:
            pairs_by_container[key.container] = (feature, key)
    return list(pairs_by_container.values())


def _build_all_keys_sql(schema_group: SchemaGroup, feature: str, container: str) -> str:
    """Return SQL for all keys of `container`, or NULL if `feature` does not read from it in `schema_group`."""
    field = schema_group.find_field(feature)
    if field is None:
        return "NULL"
    for key in field.keys:
        if key.container == container:
            return key.all_keys_sql
    return "NULL"


def _build_has_keys_sql(schema_group: SchemaGroup, feature: str) -> str:
    field = schema_group.find_field(feature)
    if field is None:
        return "false"
    conditions = [key.is_present_sql for key in field.keys]
    return " AND ".join(["true", *conditions])
