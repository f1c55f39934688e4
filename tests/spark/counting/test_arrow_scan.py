"""`scan: arrow` gives the same counts, profiles and stored tables as the SQL scan."""

import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from hypothesis import strategies as st
from pyspark import cloudpickle

import drift_spark
from drift_spark import Monitor
from drift_spark.config.model import SourceConfig
from drift_spark.core.bins import (
    OTHER_LABEL,
    BinSpec,
    build_categorical_bin_spec,
    build_numeric_bin_spec,
    get_quantile_levels,
)
from drift_spark.core.calendar.windows import ALL_TIME, DAY, Calendar
from drift_spark.core.columns.text_format import truncate_category
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.spark.counting.arrow import task_distribution
from drift_spark.spark.counting.arrow.counting_task import CountingTask
from drift_spark.spark.counting.arrow.filter_parser import parse_value_filters
from drift_spark.spark.counting.arrow.row_group_reader import FileSplit, RowGroupReader
from drift_spark.spark.counting.arrow.series_counter import SeriesCounter
from drift_spark.spark.counting.bucketize import build_feature_buckets
from drift_spark.spark.counting.sql_counter import count_with_sql
from drift_spark.spark.profiling.value_profiles import compute_value_profiles
from drift_spark.spark.scanners import sql_scanner
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import open_source
from tests.deployed import create_local_run_assertion, write_source_and_config
from tests.spark.counting.generated_columns import NUMBERS, TEXTS, generate_columns
from tests.spark.counting.scan_comparison import count_and_compare_scans, open_arrow_source

ROW_COUNT = 4000
START_TIME = int(datetime(2024, 3, 30, 22, tzinfo=UTC).timestamp())
"""Three hours before Berlin's clocks go forward."""
HOURS = [(START_TIME + hour * 3600, START_TIME + (hour + 1) * 3600) for hour in (0, 1, 2, 3, 5)]
UTC_PARSER = TimestampParser("at", None, "UTC")
KEY_COLUMNS = ("s", "k", "at", "wall")
"""The segment and timestamp columns of the generated table. Its other columns are features."""
CATEGORICAL_PREFIXES = ("text", "code", "flag", "long_tail", "pandas", "fraction", "empty")
PRIVACY = PrivacyPolicy(long_tail_columns=frozenset({"long_tail"}))
SEGMENTS = [
    WHOLE_TABLE,
    *(Segment("s", value) for value in ("p", "q", None)),
    *(Segment("k", value) for value in ("1", None, OTHER_LABEL)),
]


def generate_table():
    """Return a table whose rows are sampled from the values that Hypothesis generates for each column."""
    rng = np.random.default_rng(0)

    def sample_values(values, data_type):
        return pa.array(values, data_type).take(rng.integers(0, len(values), ROW_COUNT))

    column_specs = {
        "double": (NUMBERS, pa.float64(), 12),
        "float": (st.none() | st.floats(width=32), pa.float32(), 2),
        "long": (st.none() | st.integers(-(2**63), 2**63 - 1), pa.int64(), 2),
        "unsigned": (st.integers(0, 2**64 - 1), pa.uint64(), 2),
        "decimal": (st.none() | st.decimals(-(10**20), 10**20, places=7), pa.decimal128(38, 7), 3),
        "text": (TEXTS | st.sampled_from(["é" * 150, "é" * 201]), pa.string(), 6),
        "code": (st.none() | st.integers(-3, 3), pa.int16(), 2),
        "flag": (st.none() | st.booleans(), pa.bool_(), 2),
    }
    columns = {}
    for name, (strategy, data_type, column_count) in column_specs.items():
        _minimal_example, *examples = generate_columns(strategy, column_count + 1)
        for index, values in enumerate(examples):
            columns[f"{name}_{index}"] = sample_values(values, data_type)
    seconds = np.sort(rng.integers(START_TIME - 600, START_TIME + 7 * 3600, ROW_COUNT))
    columns |= {
        "cents": sample_values([Decimal(n) / 100 for n in range(40)], pa.decimal128(9, 2)),
        "zeros": sample_values([0.0, -0.0, 5e-324, -5e-324, np.inf, -np.inf, np.nan, None], pa.float64()),
        "long_tail": sample_values([f"P{n}" for n in range(1000)], pa.string()),
        "pandas.category": sample_values(["a", "b", None], pa.string()).dictionary_encode(),
        "fraction_code": sample_values([0.1, 2.0, None], pa.float64()),
        "empty": pa.nulls(ROW_COUNT),
        "s": sample_values(["p", "q", "new", None], pa.string()),
        "k": sample_values([1, 2, None], pa.int32()),
        "at": pa.array(seconds * 10**6 + 999_999, pa.timestamp("us", "UTC"), mask=rng.random(ROW_COUNT) < 0.02),
        "wall": pa.array((seconds + 5400) * 10**9, pa.timestamp("ns")),
    }
    return pa.table(columns)


def fit_bin_spec(name, column):
    if name.startswith(CATEGORICAL_PREFIXES):
        texts = column.cast(pa.string()).drop_null().to_pylist()
        categories = list(dict.fromkeys(map(truncate_category, texts)))
        known_categories = categories[:-1]
        return PRIVACY.mask_bin_spec(build_categorical_bin_spec(name, known_categories))
    values = np.array(column.drop_null().to_pylist(), dtype=float)
    finite_values = values[np.isfinite(values)]
    if name.startswith(("decimal", "cents", "zeros")):  # A cut at each value reveals an error in its last bit.
        return BinSpec(name, "numeric", cuts=tuple(np.unique(finite_values + 0.0)))
    if not len(finite_values):
        return build_numeric_bin_spec(name, [])
    quantiles = np.quantile(finite_values, get_quantile_levels(10), method="inverted_cdf")
    return build_numeric_bin_spec(name, quantiles)


def open_sql_source(spark, directory):
    return open_source(spark, SourceConfig(path=str(directory))).with_timestamp_parser(UTC_PARSER)


def select_hour(rows, start_time):
    """Return the rows whose column `at` is in the hour of `start_time`, in epoch seconds."""
    microseconds = np.nan_to_num(rows["at"].cast(pa.int64()).to_numpy())
    return rows.filter(microseconds // 3600e6 == start_time // 3600)


@pytest.fixture
def sql_fallback_features(monkeypatch):
    """Return a list that collects the names of the features for which the Arrow scan falls back to SQL."""
    names = []

    def record_and_count(source, request):
        names.extend(bin_spec.name for bin_spec in request.bin_specs)
        return count_with_sql(source, request)

    monkeypatch.setattr(sql_scanner, "count_with_sql", record_and_count)
    return names


@pytest.fixture(scope="module")
def generated_files(tmp_path_factory):
    """Return a directory of two Parquet files, and the bin specs of their features.

    One file is sorted by time. The other has the same rows, shuffled and in several row groups.
    """
    table = generate_table()
    directory = tmp_path_factory.mktemp("generated")
    pq.write_table(table, directory / "in order.parquet")
    shuffled_table = table.take(np.random.default_rng(1).permutation(ROW_COUNT))
    pq.write_table(shuffled_table, directory / "100%.parquet", row_group_size=900)
    return directory, [fit_bin_spec(name, table[name]) for name in table.column_names if name not in KEY_COLUMNS]


@pytest.mark.every_spark
@pytest.mark.usefixtures("code_generation")
def test_both_scans_give_equal_counts_for_generated_columns(spark, generated_files, sql_fallback_features, monkeypatch):
    monkeypatch.setattr(task_distribution, "_SPLIT_BYTES", 100_000)
    directory, bin_specs = generated_files
    absent_bin_spec = BinSpec("absent", "numeric", cuts=(0.5,))
    request = CountRequest(HOURS, [*bin_specs, absent_bin_spec], SEGMENTS, PRIVACY)
    counts, notes = count_and_compare_scans(open_arrow_source(spark, directory, UTC_PARSER), request)
    assert sql_fallback_features == ["fraction_code"]
    assert notes == []
    assert counts.row_counts.all()
    assert counts.nan_counts.any()


def test_a_small_source_gives_equal_counts_with_its_larger_column_groups(spark, generated_files):
    directory, bin_specs = generated_files
    source = open_arrow_source(spark, directory, UTC_PARSER)
    small_source = replace(source, expected_row_count=2 * ROW_COUNT)
    count_and_compare_scans(small_source, CountRequest(HOURS, bin_specs, SEGMENTS, PRIVACY))


@pytest.mark.parametrize(
    ("timestamp_parser", "windows"),
    [
        (TimestampParser("wall", None, "Europe/Berlin"), HOURS),
        (UTC_PARSER, [(ALL_TIME[0], START_TIME), (START_TIME, ALL_TIME[1])]),
        (None, [ALL_TIME]),
    ],
    ids=["clock change", "null timestamps", "no timestamp column"],
)
def test_both_scans_assign_rows_to_the_same_windows(
    spark, generated_files, sql_fallback_features, timestamp_parser, windows
):
    directory, bin_specs = generated_files
    source = open_arrow_source(spark, directory, timestamp_parser)
    counts, _ = count_and_compare_scans(source, CountRequest(windows, bin_specs[:3]))
    assert counts.row_counts.all()
    assert not sql_fallback_features


@pytest.mark.every_spark
def test_both_scans_give_equal_numeric_value_profiles(spark, generated_files):
    directory, bin_specs = generated_files
    names = ("double_0", "double_1", "long_0", "cents", "zeros")
    bin_specs_by_name = {bin_spec.name: bin_spec for bin_spec in bin_specs if bin_spec.name in names}
    windows = Calendar("1h", "UTC").get_overlapping_windows(START_TIME, START_TIME + 3 * 3600)
    requests = {(window.span, name): ROW_COUNT for window in windows for name in names}
    del requests[windows[0].span, names[0]]  # Not every window requests every column.

    arrow_source = open_arrow_source(spark, directory, UTC_PARSER)
    arrow_profiles = compute_value_profiles(arrow_source, requests, bin_specs_by_name, PRIVACY)
    sql_profiles = compute_value_profiles(open_sql_source(spark, directory), requests, bin_specs_by_name, PRIVACY)
    assert arrow_profiles == sql_profiles

    last_window_rows = select_hour(pq.read_table(directory), windows[-1].start)
    cents = np.array(last_window_rows["cents"].to_pylist(), dtype=float)
    profile = arrow_profiles[windows[-1].span, "cents"]
    assert profile.quantiles == pytest.approx(np.percentile(cents, range(1, 100)), rel=1e-3)
    assert profile.point_masses[0] == (0, np.sum(cents == 0))


@pytest.mark.every_spark
def test_both_scans_find_the_finite_range_of_a_column(spark, generated_files):
    directory, _ = generated_files
    for source in (open_sql_source(spark, directory), open_arrow_source(spark, directory, UTC_PARSER)):
        ranges = create_scanner(source).compute_value_ranges(ALL_TIME, ["zeros", "cents", "empty"])
        assert ranges == {"zeros": (-5e-324, 5e-324), "cents": (0, 0.39)}


@pytest.mark.every_spark
def test_both_scans_find_the_same_frequent_categories(spark, generated_files):
    directory, _ = generated_files
    names = ["text_0", "code_0", "flag_0", "pandas.category", "fraction_code", "empty", "s"]
    requests = [(window, name) for window in HOURS[:2] for name in names]
    del requests[0]  # Not every window requests every column.
    excluded_hash_ranges = {"s": [PRIVACY.get_hash_range("p"), None], "pandas.category": [PRIVACY.get_hash_range("b")]}

    arrow_scanner = create_scanner(open_arrow_source(spark, directory, UTC_PARSER))
    frequencies = arrow_scanner.find_most_frequent_values(requests, 3, excluded_hash_ranges)
    scanner = create_scanner(open_sql_source(spark, directory))
    assert frequencies == scanner.find_most_frequent_values(requests, 3, excluded_hash_ranges)

    window = HOURS[1]
    window_rows = select_hour(pq.read_table(directory), window[0])
    expected_values_by_name = {"s": ["q", "new"], "pandas.category": ["a", None], "fraction_code": ["0.1", None]}
    for name, expected_values in expected_values_by_name.items():
        window_values = window_rows[name].cast(pa.string()).to_pylist()
        row_counts = dict(frequencies[window, name])
        for value in expected_values:
            assert row_counts[value] == window_values.count(value), name
    assert len(frequencies[window, "s"]) == 2


def test_both_scans_select_the_same_rows_for_a_where_clause(spark, generated_files):
    directory, bin_specs = generated_files
    source = open_arrow_source(spark, directory, where="`S` not in ('q', 'a AND b') AND k = 1 and long_tail<>'P7'")
    counts, _ = count_and_compare_scans(source, CountRequest([ALL_TIME], bin_specs[:1]))
    assert 0 < counts.row_counts.sum() < ROW_COUNT / 2


def test_only_comparisons_with_a_literal_of_the_column_type_become_value_filters(spark, generated_files):
    directory, _ = generated_files
    schema_groups = open_sql_source(spark, directory).schema_groups
    assert parse_value_filters("flag_0 = TRUE", schema_groups) == [("flag_0", ["true"], False)]
    unsupported_clauses = [
        "k = '01'",
        "s = 1",
        "k = 1.5",
        "k = 1 OR k = 2",
        "s = 'p' 'q'",
        "s = 'it\\'s'",
        "zeros = 0",
        "k = 1 + 1",
    ]
    for where in unsupported_clauses:
        assert parse_value_filters(where, schema_groups) is None, where


@pytest.mark.every_spark
@pytest.mark.parametrize("source_format", ["delta", "parquet"])
def test_partition_columns_give_the_window_and_segment_and_old_files_may_lack_a_column(
    spark, tmp_path, sql_fallback_features, source_format
):
    def build_day_rows(day, **extra_columns):
        days = pa.array([day] * 3, pa.date32())
        return pa.table({"day": days, "s": ["a b/c%", "p", None], "x": [1, 2, 3], **extra_columns})

    partition_columns = ["day", "s"]
    old_rows = build_day_rows(10)
    new_rows = build_day_rows(11, y=["u", "v", "u"])
    if source_format == "delta":
        # The files of day 9 stay on disk after the overwrite.
        write_deltalake(tmp_path, build_day_rows(9), partition_by=partition_columns)
        write_deltalake(tmp_path, old_rows, mode="overwrite", partition_by=partition_columns)
        write_deltalake(tmp_path, new_rows, mode="append", partition_by=partition_columns, schema_mode="merge")
    else:
        pq.write_to_dataset(old_rows, tmp_path, partition_cols=partition_columns)
        pq.write_to_dataset(new_rows, tmp_path, partition_cols=partition_columns)

    bin_specs = [
        BinSpec("x", "numeric", cuts=(1.5,)),
        build_categorical_bin_spec("y", ["u"]),
        build_categorical_bin_spec("s", ["p"]),
    ]
    segments = [WHOLE_TABLE, Segment("s", "a b/c%"), Segment("s", None)]
    request = CountRequest([(day * DAY, (day + 1) * DAY) for day in (9, 10, 11)], bin_specs, segments)
    source = open_arrow_source(spark, tmp_path, TimestampParser("day", None, "UTC"))
    counts, _ = count_and_compare_scans(source, request)
    assert counts.row_counts.tolist() == [[0, 0, 0], [3, 1, 1], [3, 1, 1]]
    assert not sql_fallback_features


@pytest.mark.usefixtures("memory_store")
def test_a_monitor_stores_the_same_tables_on_either_scan(spark, tmp_path, sql_fallback_features):
    assert_matches_sql_run = create_local_run_assertion(spark, tmp_path / "sql")
    sql_fallback_features.clear()
    config_path = write_source_and_config(tmp_path / "arrow", source={"path": "data", "scan": "arrow"})
    Monitor(spark, config_path).run()
    assert not sql_fallback_features
    assert_matches_sql_run(tmp_path / "arrow")


@pytest.mark.parametrize("series_count", [1, 3, 500])
def test_the_series_counter_equals_numpy_for_few_and_many_series(series_count):
    """The counter sorts the values of few series, and searches the cuts for those of many."""
    rng = np.random.default_rng(0)
    values = rng.choice([np.nan, -np.inf, -0.0, 0.5, 1, 2, np.inf], 5000)
    series = rng.integers(0, series_count, 5000)
    buckets = build_feature_buckets(BinSpec("x", "numeric", cuts=(0.0, 1.0)), PRIVACY)
    bucket_spec = task_distribution.to_arrow_bucket_spec(buckets)
    counts = SeriesCounter([series], series_count).count_cells(bucket_spec, pa.array(values))

    expected_counts = np.zeros((series_count, 4), dtype=int)
    cell_indices = np.where(np.isnan(values), 3, np.digitize(values, [0, 1]))
    np.add.at(expected_counts, (series, cell_indices), 1)
    assert counts.tolist() == expected_counts.tolist()


def test_a_task_runs_where_drift_spark_cannot_be_imported(generated_files):
    directory, bin_specs = generated_files
    features = [
        task_distribution.to_arrow_bucket_spec(build_feature_buckets(bin_spec, PRIVACY))
        for bin_spec in bin_specs
        if bin_spec.name in ("zeros", "text_0")
    ]
    task = CountingTask(window_count=1, segment_count=1, features=features, segment_columns=[])
    reader = RowGroupReader(
        windows=[ALL_TIME], include_all_rows=True, timestamp_column=None, filters=[], categorical_columns=["text_0"]
    )
    column_names = {feature.name: feature.name for feature in features}
    split = FileSplit(
        path=f"file:{directory}/in order.parquet",
        first_row_group=0,
        step=1,
        size_bytes=0,
        columns=column_names,
        partition_values={},
        wall_clock_zone=None,
    )

    def run_task():
        row_groups = reader.read_row_groups([split])
        return next(task.count_row_groups(row_groups)).to_pydict()

    cloudpickle.register_pickle_by_value(drift_spark)
    program = "import pickle, sys; sys.modules['drift_spark'] = None; print(pickle.load(sys.stdin.buffer)())"
    process = subprocess.run([sys.executable, "-c", program], input=cloudpickle.dumps(run_task), capture_output=True)
    assert process.stdout.decode().strip() == str(run_task()), process.stderr.decode()
