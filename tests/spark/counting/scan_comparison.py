"""Run the Arrow scan and the SQL scan on one source, and compare their counts."""

from drift_spark.config.model import SourceConfig
from drift_spark.spark.counting.arrow.eligibility import apply_scan_config
from drift_spark.spark.counting.sql_counter import count_with_sql
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import open_source


def open_arrow_source(spark, path, timestamp_parser=None, **settings):
    """Open `path` with `scan: arrow` and the further source `settings`."""
    config = SourceConfig(path=str(path), scan="arrow", **settings)
    source = apply_scan_config(open_source(spark, config), config)
    if timestamp_parser is None:
        return source
    return source.with_timestamp_parser(timestamp_parser)


def count_and_compare_scans(source, request):
    """Assert that both scans give the same counts for `request`, and return the Arrow scan's counts and notes."""
    notes = []
    arrow_counts = create_scanner(source).count_cells(request, notes.append)
    sql_counts = count_with_sql(source, request)
    for bin_spec, arrow_cells, sql_cells in zip(request.bin_specs, arrow_counts.cells, sql_counts.cells, strict=True):
        assert arrow_cells.tolist() == sql_cells.tolist(), bin_spec.name
    assert arrow_counts.nan_counts.tolist() == sql_counts.nan_counts.tolist()
    return arrow_counts, notes
