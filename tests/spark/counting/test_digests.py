"""Private values through the scans: collisions, the values of a window, and `find`."""

import pandas as pd
import pytest

from drift_spark import compare
from drift_spark.config.model import SourceConfig
from drift_spark.core.bins import build_categorical_bin_spec
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.spark.counting.arrow.eligibility import apply_scan_config
from drift_spark.spark.profiling.example_rows import find_digest_rows
from drift_spark.spark.profiling.value_profiles import find_unknown_values
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import open_source
from tests.digests import compute_hash_prefix, find_colliding_values

PRIVACY = PrivacyPolicy("3:test")
KNOWN_VALUE, COLLIDING_VALUE = find_colliding_values()
PUBLIC_VALUE = next(
    f"shop {number}"
    for number in range(10**6)
    if compute_hash_prefix(f"shop {number}") == compute_hash_prefix(KNOWN_VALUE)
)
NEW_VALUE = "555-9999"


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("callers")
    callers = [KNOWN_VALUE] * 3 + [COLLIDING_VALUE] * 20 + [PUBLIC_VALUE] * 7 + [NEW_VALUE] * 11 + [None]
    pd.DataFrame({"caller": callers}).to_parquet(directory / "rows.parquet")
    return directory


@pytest.mark.parametrize("scan", ["sql", "arrow"])
def test_colliding_values_are_counted_together_and_a_public_value_separately(spark, source_directory, scan):
    config = SourceConfig(path=str(source_directory), scan=scan)
    source = apply_scan_config(open_source(spark, config), config)
    bin_spec = PRIVACY.mask_bin_spec(build_categorical_bin_spec("caller", [KNOWN_VALUE, PUBLIC_VALUE]))
    segments = [WHOLE_TABLE, *(Segment("caller", label) for label in bin_spec.categories)]
    notes = []
    counts = create_scanner(source).count_cells(CountRequest([ALL_TIME], [bin_spec], segments, PRIVACY), notes.append)
    assert not notes
    assert counts.cells[0][0].tolist() == [[23, 7, 11, 1], [23, 0, 0, 0], [0, 7, 0, 0]]
    value_request = (ALL_TIME, "caller")
    new_values = find_unknown_values(source, [value_request], {"caller": [*bin_spec.categories, None]}, 5, PRIVACY)
    assert new_values == {value_request: [(PRIVACY.compute_digest(NEW_VALUE), 11)]}


def test_find_returns_the_most_frequent_value_of_a_digest_first(spark, source_directory):
    source = open_source(spark, SourceConfig(path=str(source_directory)))
    rows = find_digest_rows(source, "caller", PRIVACY.compute_digest(KNOWN_VALUE), PRIVACY, limit=28)
    assert [row["caller"] for row in rows] == [COLLIDING_VALUE] * 20 + [PUBLIC_VALUE] * 7 + [KNOWN_VALUE]


def test_compare_reports_new_categories_and_hides_values_that_are_unique_per_row(spark):
    colours = ["red", "green", "blue", "red"] * 100
    phones = [f"555-{number:04}" for number in range(1, 257)]
    reference = pd.DataFrame({"all_rows": colours * 8, "some_rows": colours * 8, "category": colours * 8})
    reference["band"] = ["30000-50000", "500-1000"] * 1600
    reference["agent"] = (phones * 13)[:3200]
    current = pd.DataFrame({"all_rows": [f"Secret {i}" for i in range(400)]})
    current["some_rows"] = colours[:360] + [f"Secret {i}" for i in range(40)]
    current["category"] = colours[:300] + ["n/a"] * 50 + ["violet"] * 50
    current["band"] = ["30000-50000", "500-1000", "100000-150000", "500-1000"] * 100
    current["agent"] = phones + [NEW_VALUE] * 144
    comparison = compare(spark.createDataFrame(reference), spark.createDataFrame(current))
    table = comparison.table.set_index("feature")

    assert set(table.status) == {"drift"}
    assert "Secret" not in table.to_json()
    assert "555-" not in table.to_json()
    assert "'n/a' (50 rows)" in table.message["category"]
    assert "'violet' (50 rows)" in table.message["category"]
    assert "'100000-150000'" in table.message["band"]
    assert "new values" in table.message["agent"]
