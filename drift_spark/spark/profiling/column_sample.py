"""Draws a seeded sample of columns that fits in the driver's memory. The sample is inspected but never stored."""

import re
from collections.abc import Sequence
from typing import Any

from drift_spark.spark.profiling.column_values import ColumnSample, ColumnValues, is_container_field
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source

_JSON_CONTAINER_START = re.compile(r'\s*(\{\s*["}]|\[\s*([-\d"{\[\]]|true|false|null|NaN))')
_MAX_SAMPLE_ROWS = 5000
_MAX_SAMPLE_VALUES = 2_000_000
_PREVIEW_ROWS = 200
_MAX_CONTAINER_SAMPLE_BYTES = 30_000_000
_MIN_CONTAINER_SAMPLE_ROWS = 20


def sample_columns(rows: ReferenceRows, names: Sequence[str]) -> dict[str, ColumnSample]:
    """Return a sample of each column in `names`. Maps and arrays are returned as JSON strings.

    Runs one Spark job per 50 columns, and two more if any column is a container.
    """
    sample_size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // max(len(names), 1))
    container_names = [name for name in names if is_container_field(rows.source.find_field(name))]
    scalar_names = [name for name in names if name not in container_names]
    sampled_source = sample_reference_rows(rows, sample_size).source
    samples = create_scanner(sampled_source).read_values(scalar_names, rows.spans)
    container_names += [name for name, sample in samples.items() if has_container_values(sample.values)]
    if container_names:
        sample_size = min(sample_size, _compute_container_row_limit(rows, container_names))
        sampled_source = sample_reference_rows(rows, sample_size).source
        samples |= create_scanner(sampled_source).read_values(container_names, rows.spans, as_json=True)
    return {name: samples[name] for name in names}


def read_first_values(source: Source, names: Sequence[str]) -> dict[str, ColumnValues]:
    """Return the values of `names` in the first `_PREVIEW_ROWS` rows, which needs no full scan."""
    samples = create_scanner(source).read_values(names, spans=None, limit=_PREVIEW_ROWS)
    return {name: sample.values for name, sample in samples.items()}


def has_container_values(values: ColumnValues) -> bool:
    """Return whether over 90% of the non-empty `values` are maps, arrays, or their JSON, which may be truncated."""
    present_values = [value for value in values if value not in (None, "")]
    container_count = sum(map(_is_container_value, present_values))
    return container_count > 0.9 * len(present_values)


def sample_reference_rows(rows: ReferenceRows, size: int) -> ReferenceRows:
    """Return a seeded sample of about `size` of `rows`. Rows are sampled before any JSON is parsed."""
    if rows.row_count <= size:
        return rows
    sampled_source = create_scanner(rows.source).sample_source(size / rows.row_count, rows.span)
    return ReferenceRows(sampled_source, rows.span, size)


def _compute_container_row_limit(rows: ReferenceRows, names: Sequence[str]) -> int:
    """Estimate from the first rows how many rows of the containers `names` fit in `_MAX_CONTAINER_SAMPLE_BYTES`."""
    previews = create_scanner(rows.source).read_values(names, rows.spans, _PREVIEW_ROWS, as_json=True)
    row_size_terms = []
    for _, values in previews.values():
        row_size_terms += [len(value or "") / len(values) for value in values]
    mean_row_bytes = sum(row_size_terms)
    return max(int(_MAX_CONTAINER_SAMPLE_BYTES / (mean_row_bytes + 1)), _MIN_CONTAINER_SAMPLE_ROWS)


def _is_container_value(value: Any) -> bool:
    return isinstance(value, dict | list) or bool(_JSON_CONTAINER_START.match(str(value)))
