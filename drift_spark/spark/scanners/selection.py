"""Selects the scanner of a source."""

from functools import singledispatch

from drift_spark.spark.scanners.arrow_scanner import ArrowScanner
from drift_spark.spark.scanners.interface import Scanner
from drift_spark.spark.scanners.sql_scanner import SqlScanner
from drift_spark.spark.sources.source import Source


@singledispatch
def create_scanner(source: Source) -> Scanner:
    """Return the scanner that the config selects for `source`. A subclass of `Source` may register its own."""
    if source.arrow_scan_spec:
        return ArrowScanner(source)
    return SqlScanner(source)
