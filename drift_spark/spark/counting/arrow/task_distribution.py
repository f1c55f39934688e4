"""Distributes a source's Parquet row groups among Spark tasks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame

import drift_spark
from drift_spark.core.count_request import CountRequest
from drift_spark.core.errors import ConfigError
from drift_spark.core.file_groups import FileInfo
from drift_spark.core.privacy.digests import compute_category_hash
from drift_spark.spark.counting.arrow.eligibility import find_nonempty_field
from drift_spark.spark.counting.arrow.partitions import PartitionsByPath, get_path_partitions, read_delta_partitions
from drift_spark.spark.counting.arrow.row_group_reader import FileSplit, RowGroup, RowGroupReader
from drift_spark.spark.counting.arrow.scan_spec import ValueFilter
from drift_spark.spark.counting.arrow.series_counter import ArrowBucketSpec
from drift_spark.spark.counting.bucketize import BucketSpec, build_hashed_buckets
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import get_shuffle_partition_count

_SPLIT_BYTES = 256 << 20
_TASK_BYTES = 512 << 20
_MIN_TASKS = 4
_MAX_TASKS_PER_SHUFFLE_PARTITION = 4
"""More tasks would not balance the load better, and a Python worker needs 0.1 seconds to start each one."""

RowGroupMapper = Callable[[Iterator[RowGroup]], Iterator[pa.RecordBatch]]


def to_arrow_bucket_spec(buckets: BucketSpec) -> ArrowBucketSpec:
    return ArrowBucketSpec(buckets.name, buckets.hashed, np.array(buckets.cuts), buckets.targets)


def map_row_groups(
    source: Source,
    request: CountRequest,
    is_categorical_by_column: Mapping[str, bool],
    mapper: RowGroupMapper,
    schema: str,
) -> DataFrame:
    """Call `mapper` once per Spark task, on the task's row groups that have rows in `request.windows`.

    `is_categorical_by_column` must list every column that `mapper` reads. `schema` describes its output.
    """
    scan_spec = source.arrow_scan_spec
    assert scan_spec is not None
    filters = [_build_filter_buckets(value_filter) for value_filter in scan_spec.filters]
    is_categorical_by_column = dict(is_categorical_by_column)
    for filter_buckets in filters:
        is_categorical_by_column[filter_buckets.name] = True
    timestamp_column = source.timestamp_parser.column if source.timestamp_parser else None
    reader = RowGroupReader(
        windows=request.windows,
        include_all_rows=request.spans is None or timestamp_column is None,
        timestamp_column=timestamp_column,
        filters=filters,
        categorical_columns=[name for name, is_categorical in is_categorical_by_column.items() if is_categorical],
    )

    names = list(is_categorical_by_column)
    if timestamp_column:
        names.append(timestamp_column)
    splits: list[FileSplit] = []
    for schema_group in source.schema_groups:
        splits.extend(_generate_splits(source, schema_group, request, names))
    spark = source.schema_groups[0].frame.sparkSession
    task_count = _choose_task_count(splits, get_shuffle_partition_count(spark))

    def run_task(batches: Any) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for task_index in batch["id"].to_pylist():
                # Adjacent files usually cover the same windows, so a contiguous range keeps the task's output small.
                start = len(splits) * task_index // task_count
                end = len(splits) * (task_index + 1) // task_count
                yield from mapper(reader.read_row_groups(splits[start:end]))

    # The task carries its own code, so executors need no drift-spark installation and cannot run another version.
    cloudpickle.register_pickle_by_value(drift_spark)  # type: ignore[no-untyped-call]
    return spark.range(0, task_count, 1, task_count).mapInArrow(run_task, schema)


def _choose_task_count(splits: Sequence[FileSplit], shuffle_partition_count: int) -> int:
    total_bytes = sum(split.size_bytes for split in splits)
    preferred_count = max(_MIN_TASKS, math.ceil(total_bytes / _TASK_BYTES))
    max_count = min(len(splits), _MAX_TASKS_PER_SHUFFLE_PARTITION * shuffle_partition_count)
    return max(1, min(preferred_count, max_count))


def _build_filter_buckets(value_filter: ValueFilter) -> ArrowBucketSpec:
    """Return buckets whose target is 1 for a row that passes `value_filter`, and 0 otherwise."""
    listed_target = int(not value_filter.negated)
    unlisted_target = int(value_filter.negated)
    targets_by_hash = {compute_category_hash(value): listed_target for value in value_filter.values}
    buckets = build_hashed_buckets(value_filter.column, targets_by_hash, [unlisted_target], missing_target=0)
    return to_arrow_bucket_spec(buckets)


def _generate_splits(
    source: Source, schema_group: SchemaGroup, request: CountRequest, names: Sequence[str]
) -> Iterator[FileSplit]:
    """Yield splits of about `_SPLIT_BYTES` or less for the files of `schema_group`. They read the columns `names`."""
    fields = {}
    for name in names:
        field = find_nonempty_field(schema_group, name)
        if field:
            fields[name] = field
    columns = {name: field.path[0] for name, field in fields.items()}

    wall_clock_zone = None
    parser = source.timestamp_parser
    if parser and parser.column in fields and fields[parser.column].is_wall_clock:
        wall_clock_zone = parser.zone

    sizes_by_path, partitions = _list_files(source, schema_group, request, list(fields.values()))
    for path, size_bytes in sizes_by_path.items():
        split_count = max(1, math.ceil(size_bytes / _SPLIT_BYTES))
        for split_index in range(split_count):
            yield FileSplit(
                path=path,
                first_row_group=split_index,
                step=split_count,
                size_bytes=size_bytes // split_count,
                columns=columns,
                partition_values=partitions[path],
                wall_clock_zone=wall_clock_zone,
            )


def _list_files(
    source: Source, schema_group: SchemaGroup, request: CountRequest, fields: Sequence[SourceField]
) -> tuple[dict[str, int], PartitionsByPath]:
    """Return the size in bytes of each file to read, and its values for the partition columns among `fields`."""
    scan_spec = source.arrow_scan_spec
    assert scan_spec is not None
    partition_fields = [field for field in fields if field.path[0] in scan_spec.partition_columns]
    if source.file_listing:
        files = [file for file in schema_group.files if _may_overlap_windows(source, schema_group, file, request)]
        partitions = get_path_partitions(source.file_listing, schema_group.files, partition_fields)
        return {file.path: file.size for file in files}, partitions

    if partition_fields:
        partitions = read_delta_partitions(source, partition_fields, request.spans)
    else:
        # Delta skips the files that its statistics rule out.
        paths = source.select_rows(lambda _: [], request.spans).inputFiles()
        if scan_spec.file_count and not (paths or scan_spec.filters or schema_group.frame.inputFiles()):
            raise ConfigError(f"scan: arrow needs the files of {source.location}, which Spark hides. Use `scan: sql`")
        partitions = {path: {} for path in paths}
    # Delta does not expose the sizes of individual files.
    mean_size_bytes = scan_spec.size_bytes // max(scan_spec.file_count, 1)
    return dict.fromkeys(sorted(partitions), mean_size_bytes), partitions


def _may_overlap_windows(source: Source, schema_group: SchemaGroup, file: FileInfo, request: CountRequest) -> bool:
    """Return False if the footer of `file` shows that none of its rows is in `request.windows`."""
    if source.timestamp_parser is None:
        return True
    time_range = source.timestamp_parser.get_file_time_range(schema_group, file)
    if time_range is None:
        return True
    return any(start <= time_range.last and time_range.first < end for start, end in request.windows)
