"""The behaviour that the pipeline needs from a `Scanner`, on both scans and in memory. pandas gives the answers."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tests.memory.scanner  # noqa: F401 - registers MemoryScanner
from drift_spark.config.model import ModelConfig, SourceConfig
from drift_spark.core.bins import build_categorical_bin_spec, build_numeric_bin_spec, get_quantile_levels
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.spark.counting.arrow.eligibility import apply_scan_config
from drift_spark.spark.labels.grouped_sums import ALL_WINDOWS
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.schema_groups import compute_file_fingerprint
from drift_spark.spark.sources.source import open_source
from drift_spark.stats.performance.metrics import compute_metrics
from tests.memory.files import MemoryListing, read_parquet_files

ZONE = "America/New_York"
CALENDAR = Calendar("1d", ZONE)
START = pd.Timestamp("2024-01-01", tz=ZONE)
WINDOWS = CALENDAR.get_overlapping_windows(int(START.timestamp()), int(START.timestamp()) + 3 * 86_400)
SPANS = [window.span for window in WINDOWS]
ROW_COUNT = 1500
NULL_TIMESTAMP_COUNT = 5
LEVELS = get_quantile_levels(10, "feature")
X_BINS = build_numeric_bin_spec("x", (4 * LEVELS - 2).tolist())
SCORE_BINS = build_numeric_bin_spec("score", LEVELS.tolist())
COLOUR_BINS = build_categorical_bin_spec("colour", ["red", "green", "blue"])

SQL = pytest.param("sql", marks=pytest.mark.spark)
ARROW = pytest.param("arrow", marks=pytest.mark.spark)
on_every_scan = pytest.mark.parametrize("scan", ["memory", SQL, ARROW], scope="module")
on_sql_and_memory = pytest.mark.parametrize("scan", ["memory", SQL], scope="module")
"""For the operations that the Arrow scanner inherits."""


def generate_rows():
    """Return rows in three days, with nulls and infinities. `day` is the window index, or -1 without a timestamp."""
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 3 * 86_400, ROW_COUNT))
    rows = pd.DataFrame({"id": np.arange(ROW_COUNT), "day": seconds // 86_400})
    rows["ts"] = (START + pd.to_timedelta(seconds, unit="s")).as_unit("us")
    rows["x"] = random.normal(size=ROW_COUNT).round(2)
    rows.loc[::50, "x"] = np.nan
    rows.loc[7::300, "x"] = np.inf
    rows["colour"] = random.choice(["red", "green", "blue", None], ROW_COUNT, p=[0.5, 0.3, 0.15, 0.05])
    rows["shop"] = random.choice(["north", "south"], ROW_COUNT)
    rows["score"] = random.random(ROW_COUNT).round(2)
    rows["y"] = (random.random(ROW_COUNT) < rows["score"]).astype(int)
    rows.loc[: NULL_TIMESTAMP_COUNT - 1, ["ts", "day"]] = [pd.NaT, -1]
    return rows


ROWS = generate_rows()
DAYS = [ROWS[ROWS["day"] == day] for day in range(3)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A source whose two files each span two windows, and labels for the even ids, first wrong and then corrected."""
    directory = tmp_path_factory.mktemp("contract")
    (directory / "data").mkdir()
    ROWS[:700].to_parquet(directory / "data" / "first.parquet", index=False)
    ROWS[700:].to_parquet(directory / "data" / "second.parquet", index=False)
    labels = ROWS.loc[::2, ["id", "y"]]
    wrong_labels = labels.assign(y=1 - labels["y"], sequence=1)
    pd.concat([labels.assign(sequence=2), wrong_labels]).to_parquet(directory / "labels.parquet", index=False)
    return directory


@pytest.fixture(scope="module")
def open_path(request, scan):
    def open_in_memory(path):
        listing = MemoryListing(SourceConfig(path=str(path)), read_parquet_files(path))
        return listing.open_files(listing.files)

    if scan == "memory":
        return open_in_memory
    spark = request.getfixturevalue("spark")

    def open_with_spark(path):
        config = SourceConfig(path=str(path), scan=scan)
        return apply_scan_config(open_source(spark, config), config)

    return open_with_spark


@pytest.fixture(scope="module")
def scanner(open_path, directory):
    return create_scanner(open_path(directory / "data").with_timestamp_parser(TimestampParser("ts", None, ZONE)))


def compute_cell_indices(bin_spec, values):
    missing_cell = bin_spec.cell_count - 1
    if bin_spec.kind == "numeric":
        return np.where(values.isna(), missing_cell, np.digitize(values, bin_spec.cuts))
    return np.array([missing_cell if pd.isna(value) else bin_spec.categories.index(value) for value in values])


def select_finite_values(rows):
    return rows["x"][np.isfinite(rows["x"])]


@on_sql_and_memory
def test_rows_without_a_timestamp_are_counted_only_without_spans(scanner):
    assert scanner.count_rows() == ROW_COUNT
    assert scanner.count_rows([SPANS[0], SPANS[2]]) == len(DAYS[0]) + len(DAYS[2])


@on_sql_and_memory
def test_the_window_index_has_row_counts_and_the_windows_of_new_files(scanner):
    _, second_file = sorted(scanner.source.schema_groups[0].files)
    fingerprint = compute_file_fingerprint(second_file)
    index = scanner.build_window_index(CALENDAR, WINDOWS[1].start, new_file_fingerprints={fingerprint})

    assert list(index.row_counts.items()) == [(WINDOWS[1], len(DAYS[1])), (WINDOWS[2], len(DAYS[2]))]
    assert index.null_timestamp_count == NULL_TIMESTAMP_COUNT
    assert index.windows_with_new_files == set(WINDOWS[1:])
    coverage = index.contents_by_fingerprint[fingerprint]
    assert [coverage.overlaps([span]) for span in SPANS] == [False, True, True]


@on_sql_and_memory
def test_unpartitioned_files_with_zoned_timestamps_have_no_date_partition_and_no_naive_times(scanner):
    assert scanner.find_date_partition(None) is None
    assert not scanner.has_naive_times(SPANS[0])


@on_sql_and_memory
def test_the_file_fingerprint_changes_when_a_file_is_rewritten(open_path, tmp_path):
    fingerprints = []
    for rows in (ROWS[:10], ROWS[10:30]):
        rows.to_parquet(tmp_path / "rows.parquet")
        fingerprints.append(create_scanner(open_path(tmp_path)).compute_file_fingerprint())
    assert None not in fingerprints
    assert fingerprints[0] != fingerprints[1]


@on_every_scan
def test_cells_are_counted_by_window_and_segment(scanner):
    request = CountRequest([SPANS[0], SPANS[2]], [X_BINS, COLOUR_BINS], [WHOLE_TABLE, Segment("shop", "north")])
    counts = scanner.count_cells(request)

    for bin_spec, cells in zip(request.bin_specs, counts.cells, strict=True):
        for window_cells, rows in zip(cells, [DAYS[0], DAYS[2]], strict=True):
            for segment_cells, segment_rows in zip(window_cells, [rows, rows[rows["shop"] == "north"]], strict=True):
                cell_indices = compute_cell_indices(bin_spec, segment_rows[bin_spec.name])
                np.testing.assert_array_equal(segment_cells, np.bincount(cell_indices, minlength=bin_spec.cell_count))
    assert not counts.nan_counts.any()  # pandas writes NaN as null.


@on_sql_and_memory
def test_quantiles_are_finite_values_of_the_column(scanner):
    levels = [0.0, 0.33, 0.5, 1.0]
    quantiles = scanner.compute_quantiles(["x", "absent"], levels, [SPANS[1]])

    values = select_finite_values(DAYS[1])
    assert set(quantiles["x"]) <= set(values)
    assert quantiles["x"] == pytest.approx(values.quantile(levels).tolist(), abs=0.02)
    assert quantiles["absent"] == []


@on_every_scan
def test_ranges_and_histograms_cover_the_finite_values(scanner):
    values = select_finite_values(DAYS[1])
    assert scanner.compute_value_ranges(SPANS[1], ["x", "absent"]) == {"x": (values.min(), values.max())}

    histogram = scanner.compute_log_histograms([(SPANS[1], "x")])[SPANS[1], "x"]
    # Values with two decimals are further apart than a bucket is wide.
    assert np.repeat(histogram.minimums, histogram.row_counts).tolist() == sorted(values)


@on_every_scan
def test_the_most_frequent_values_omit_the_excluded_ones(scanner):
    excluded_hashes = {"colour": [PrivacyPolicy().get_hash_range("green")]}
    frequencies = scanner.find_most_frequent_values([(SPANS[0], "colour")], 3, excluded_hashes)

    colours = DAYS[0]["colour"]
    expected = [("red", (colours == "red").sum()), ("blue", (colours == "blue").sum()), (None, colours.isna().sum())]
    assert frequencies == {(SPANS[0], "colour"): expected}


@on_sql_and_memory
def test_a_sampled_source_has_about_the_requested_fraction_of_the_rows(scanner):
    sampled_source = scanner.sample_source(0.5, SPANS[1])
    sample = create_scanner(sampled_source).read_values(["id"], [SPANS[1]])["id"]

    rows = ROWS.loc[[int(value) for value in sample.values]]
    assert len(rows) == pytest.approx(len(DAYS[1]) / 2, rel=0.2)
    assert set(rows["day"]) == {1}
    assert list(sample.times) == [timestamp.timestamp() for timestamp in rows["ts"]]


@on_sql_and_memory
def test_a_binned_sample_has_whole_rows_and_respects_its_size(scanner):
    request = CountRequest(SPANS[:2], [X_BINS, COLOUR_BINS])
    whole_window, limited = scanner.sample_binned_rows(request, [len(DAYS[0]), len(DAYS[1])], [ROW_COUNT, 100])

    def list_binned_rows(rows):
        columns = [compute_cell_indices(bin_spec, rows[bin_spec.name]) for bin_spec in request.bin_specs]
        return np.column_stack(columns).tolist()

    assert sorted(whole_window.tolist()) == sorted(list_binned_rows(DAYS[0]))
    assert 80 <= len(limited) <= 100
    assert set(map(tuple, limited.tolist())) <= set(map(tuple, list_binned_rows(DAYS[1])))


@on_sql_and_memory
def test_a_slice_sample_has_local_hours_categories_and_cells(scanner):
    table = scanner.sample_slice_rows(CountRequest(SPANS[:2], [X_BINS]), [1, 0.5], ["shop"], ["x"], ROW_COUNT)
    sample = table.to_pandas()
    sample = sample.loc[sample.index.repeat(sample["count"])]

    rows = DAYS[0]
    expected = zip(rows["ts"].dt.hour, rows["shop"], compute_cell_indices(X_BINS, rows["x"]), strict=True)
    first_window = sample.loc[sample["window_index"] == 0, ["hour", "c0", "cell_v0"]]
    assert sorted(first_window.itertuples(index=False, name=None)) == sorted(expected)
    assert (sample["window_index"] == 1).sum() == pytest.approx(len(DAYS[1]) / 2, rel=0.2)


@on_sql_and_memory
def test_binary_label_sums_use_the_newest_label_of_each_key(scanner, open_path, directory):
    labels_path = directory / "labels.parquet"
    labels_config = {"source": {"path": str(labels_path)}, "key": "id", "time": "sequence"}
    model = ModelConfig(task="binary", score="score", label="y", labels=labels_config)
    label_join = LabelJoin(model, scanner.source, open_path(labels_path), mature_until=None)
    request = CountRequest(SPANS, [SCORE_BINS], [WHOLE_TABLE, Segment("shop", "north")])
    sums_by_index = scanner.sum_labels(label_join, request, all_windows=True)

    rows_by_index = {(ALL_WINDOWS, 0): pd.concat(DAYS), (1, 1): DAYS[1][DAYS[1]["shop"] == "north"]}
    for index, rows in rows_by_index.items():
        sums = sums_by_index[index]
        labelled = rows[rows["id"] % 2 == 0]
        values = {name: metric.value for name, metric in compute_metrics("binary", sums).items()}
        assert (sums.n_rows, sums.n_labelled) == (len(rows), len(labelled))
        assert values["roc_auc"] == pytest.approx(metrics.roc_auc_score(labelled["y"], labelled["score"]))
        assert values["f1"] == pytest.approx(metrics.f1_score(labelled["y"], labelled["score"] >= 0.5))
        positive_cells = compute_cell_indices(SCORE_BINS, labelled.loc[labelled["y"] == 1, "score"])
        expected_positives = np.bincount(positive_cells, minlength=SCORE_BINS.cell_count - 1)
        np.testing.assert_array_equal(sums.by_cell[0].positives, expected_positives)


@on_sql_and_memory
def test_regression_and_multiclass_label_sums_give_the_metrics_of_scikit_learn(scanner):
    def measure_model(**settings):
        label_join = LabelJoin(ModelConfig(**settings), scanner.source, None, mature_until=None)
        sums = scanner.sum_labels(label_join, CountRequest(SPANS[:1]))[0, 0]
        return compute_metrics(settings["task"], sums)

    rows = DAYS[0]
    regression = measure_model(task="regression", prediction="score", label="y")
    assert regression["mae"].value == pytest.approx(metrics.mean_absolute_error(rows["y"], rows["score"]))
    assert regression["rmse"].value == pytest.approx(metrics.root_mean_squared_error(rows["y"], rows["score"]))

    multiclass = measure_model(task="multiclass", prediction="day", label="y")
    assert multiclass["accuracy"].value == pytest.approx(metrics.accuracy_score(rows["y"], rows["day"]))
    assert multiclass["macro_f1"].value == pytest.approx(metrics.f1_score(rows["y"], rows["day"], average="macro"))
