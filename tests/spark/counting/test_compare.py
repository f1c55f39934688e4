"""`compare` on degenerate distributions, special values and unusual column names. One call covers all the cases."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F
from scipy.stats import norm

from drift_spark import ConfigError, compare
from drift_spark.store.spark_arrow import arrow_to_dataframe

CASE_ROW_COUNT = 2000
ADJACENT_IDS = range(1234567890123456780, 1234567890123456784)
MAX_DOUBLE = np.finfo(float).max


def repeat_by_percent(*pairs):
    """Return `CASE_ROW_COUNT` values, from (value, percent) `pairs`."""
    values = []
    for value, percent in pairs:
        values.extend([value] * round(CASE_ROW_COUNT * percent / 100))
    return values


def build_case_columns():
    """Return the (reference, current) values of each feature. None stands for an absent column."""
    rng = np.random.default_rng(0)
    tutorial_rng = np.random.RandomState(0)
    tutorial_samples = [
        tutorial_rng.normal(mean, deviation, CASE_ROW_COUNT)
        for mean, deviation in ((45, 12), (53, 16), (38, 9), (38, 9))
    ]
    normal = compute_normal_quantiles(0)
    shifted = compute_normal_quantiles(1)
    tenths = np.resize([0.1, 0.2, 0.3], CASE_ROW_COUNT)
    one_to_hundred = np.resize(np.arange(1, 101), CASE_ROW_COUNT)
    codes = np.resize(np.arange(1, 31), CASE_ROW_COUNT)
    reference_postcodes = [f"P{code}" for code in rng.integers(0, 5000, CASE_ROW_COUNT)]
    current_postcodes = [f"P{code}" for code in rng.integers(0, 5000, CASE_ROW_COUNT)]
    return {
        "heavy low": (repeat_by_percent((0, 95), (1, 5)), repeat_by_percent((0, 50), (1, 50))),
        "heavy high": (repeat_by_percent((1, 95), (0, 5)), repeat_by_percent((0, 50), (1, 50))),
        "heavy middle": (repeat_by_percent((0, 2.5), (1, 95), (2, 2.5)), repeat_by_percent((0, 25), (1, 50), (2, 25))),
        "constant same": (repeat_by_percent((7, 100)), repeat_by_percent((7, 100))),
        "constant up": (repeat_by_percent((7, 100)), repeat_by_percent((8, 100))),
        "constant down": (repeat_by_percent((7, 100)), repeat_by_percent((6, 100))),
        "float32": (tenths, tenths.astype(np.float32)),
        "out of range": (
            one_to_hundred,
            np.r_[one_to_hundred[: CASE_ROW_COUNT // 2], np.full(CASE_ROW_COUNT // 2, 1000)],
        ),
        "shifted": (normal, shifted),
        "outlier": (normal, np.r_[shifted[:-1], 9999]),
        "empty bin": (
            np.arange(CASE_ROW_COUNT),
            np.linspace(CASE_ROW_COUNT / 10, CASE_ROW_COUNT - 1, CASE_ROW_COUNT).round(),
        ),
        "nulls rise": (repeat_by_percent(("a", 50), ("b", 50)), repeat_by_percent(("a", 2.5), ("b", 2.5), (None, 95))),
        "always null": (pa.nulls(CASE_ROW_COUNT, pa.float64()), pa.nulls(CASE_ROW_COUNT, pa.float64())),
        "was null": (pa.nulls(CASE_ROW_COUNT, pa.float64()), normal),
        "now null": (normal, pa.nulls(CASE_ROW_COUNT, pa.float64())),
        "nan": (normal, [*normal[:1700], *repeat_by_percent((float("nan"), 10), (None, 5))]),
        "infinite": (np.r_[normal[:-2], np.inf, -np.inf], np.r_[normal[:-2], np.inf, -np.inf]),
        "largest double": (
            np.r_[normal[:-200], [MAX_DOUBLE] * 200],
            np.r_[normal[::2], [MAX_DOUBLE, -MAX_DOUBLE] * 500],
        ),
        "signed zero": (repeat_by_percent((0.0, 50), (1.0, 50)), repeat_by_percent((-0.0, 50), (1.0, 50))),
        "new category": (repeat_by_percent(("a", 50), ("b", 50)), repeat_by_percent(("a", 45), ("b", 45), ("c", 10))),
        "disjoint": (repeat_by_percent(("a", 100)), repeat_by_percent(("b", 100))),
        "postcodes": (reference_postcodes, current_postcodes),
        "codes": (codes, np.where(codes == 11, 12, codes)),
        "widened": (one_to_hundred.astype(np.int32), one_to_hundred.astype(float)),
        "widened codes": (codes, codes.astype(float)),
        "decimal": ([Decimal(int(value)) / 4 for value in one_to_hundred], one_to_hundred / 4),
        "boolean": (repeat_by_percent((True, 50), (False, 50)), repeat_by_percent((True, 50), (False, 50))),
        "now text": (one_to_hundred, [str(value) for value in one_to_hundred]),
        "dropped": (one_to_hundred, None),
        "constant far": (repeat_by_percent((7, 100)), repeat_by_percent((700, 100))),
        "19 digits": (
            repeat_by_percent(*zip(ADJACENT_IDS, [25] * 4, strict=True)),
            repeat_by_percent(*zip(ADJACENT_IDS, [70, 10, 10, 10], strict=True)),
        ),
        "o'brien (${x}) `%`": (
            repeat_by_percent(("it's ${java.home}\\", 50), ("é", 50)),
            repeat_by_percent(("it's ${java.home}\\", 50), ("<b>", 50)),
        ),
        "tutorial drift": tutorial_samples[:2],
        "tutorial no drift": tutorial_samples[2:],
    }


def compute_normal_quantiles(mean):
    return norm.ppf((np.arange(CASE_ROW_COUNT) + 0.5) / CASE_ROW_COUNT, mean)


@pytest.fixture(scope="module")
def comparison(spark):
    columns = build_case_columns()
    reference = pa.table({name: values for name, (values, _) in columns.items()})
    current = pa.table({name: values for name, (_, values) in columns.items() if values is not None})
    reference_frame = arrow_to_dataframe(spark, reference)
    current_frame = arrow_to_dataframe(spark, current)
    return compare(reference_frame, current_frame, categorical=["codes", "widened codes"])


@pytest.fixture(scope="module")
def results(comparison):
    return comparison.table.set_index("feature")


@pytest.mark.parametrize(
    ("feature", "psi", "tolerance", "status"),
    [
        ("heavy low", 1.324998, 1e-6, "drift"),
        ("heavy high", 1.324998, 1e-6, "drift"),
        ("heavy middle", 1.324998, 1e-6, "drift"),
        ("constant same", 0, 0, "ok"),
        ("constant up", 18.4188, 1e-4, "drift"),
        ("constant down", 18.4188, 1e-4, "drift"),
        ("float32", 0, 0, "ok"),
        ("shifted", 0.93, 0.02, "drift"),
        ("outlier", 0.93, 0.02, "drift"),
        ("empty bin", 0.7006, 1e-4, "drift"),
        ("nulls rise", 11.5461, 1e-4, "drift"),
        ("always null", 0, 0, "ok"),
        ("was null", 17.7, 0.8, "drift"),
        ("now null", 16.11, 0.01, "drift"),
        ("infinite", 0, 0, "ok"),
        ("largest double", 0.9445, 1e-3, "drift"),
        ("signed zero", 0, 0, "ok"),
        ("new category", 0.700621, 1e-6, "drift"),
        ("widened", 0, 0, "ok"),
        ("widened codes", 0, 0, "ok"),
        ("decimal", 0, 0, "ok"),
        ("boolean", 0, 0, "ok"),
        ("19 digits", 0.876, 1e-3, "drift"),
        ("tutorial drift", 0.361, 0.003, "drift"),
        ("tutorial no drift", 0.008, 0.003, "ok"),
    ],
)
def test_each_case_has_the_expected_psi_and_status(results, feature, psi, tolerance, status):
    assert results.psi[feature] == pytest.approx(psi, abs=tolerance)
    assert results.status[feature] == status


def test_values_outside_the_range_are_counted_and_alert(results):
    assert sum(cell["count"] for cell in results.bins["out of range"]) == CASE_ROW_COUNT
    assert results.status["out of range"] == "drift"


def test_nan_is_missing_and_not_the_top_bin(results):
    assert results.n_missing["nan"] == 300
    assert results.bins["nan"][-2]["count"] == 0


def test_alerts_name_the_cause(results):
    assert "'c'" in results.message["new category"]
    assert "missing" in results.message["nulls rise"]
    assert results.status["codes"] == "drift"
    assert results.js_distance["disjoint"] == pytest.approx(1)


def test_two_long_tail_samples_of_one_distribution_do_not_drift(results):
    assert results.status["postcodes"] == "ok"


def test_a_retyped_or_missing_column_has_a_status_and_no_psi(results):
    assert results.status[["now text", "dropped"]].tolist() == ["type_changed", "missing_column"]
    assert results.psi[["now text", "dropped"]].isna().all()


def test_special_characters_in_names_and_values_are_escaped(comparison, results):
    row = results.loc["o'brien (${x}) `%`"]
    counts_by_label = {cell["label"]: cell["count"] for cell in row.bins}
    assert counts_by_label["it's ${java.home}\\"] == CASE_ROW_COUNT / 2
    assert "<b>" in row.message
    assert "<b>" not in comparison._repr_html_()


def test_a_dotted_name_and_a_nested_field_are_both_compared(spark):
    def build_frame(dotted_value):
        return spark.range(1000).select(F.lit(dotted_value).alias("a.b"), F.struct(F.lit(1).alias("b")).alias("a"))

    table = compare(build_frame(1), build_frame(2)).table
    assert dict(zip(table.feature, table.status, strict=True)) == {"`a.b`": "drift", "a.b": "ok"}


def test_an_array_and_a_misspelt_column_are_reported_before_any_scan(spark):
    frame = spark.range(1).selectExpr("array(1) AS tags", "CAST(raise_error('scanned') AS INT) AS amount")
    with pytest.raises(ConfigError, match=r"(?s)did you mean 'amount'.*'tags' holds array<int>"):
        compare(frame, frame, ["tags", "amonut"])


def test_a_changed_constant_has_no_wasserstein_distance(results):
    assert results.wasserstein["constant same"] == 0
    assert np.isnan(results.wasserstein["constant far"])


@pytest.mark.parametrize("column", ["map('a', 1) AS x", "array(1) AS x", "id + 1 AS x, id AS x"])
def test_compare_rejects_an_unsupported_or_duplicate_column(spark, column):
    frame = spark.sql(f"SELECT id, {column} FROM range(10)")
    with pytest.raises(ConfigError, match="'x'"):
        compare(frame, frame)


@pytest.mark.slow
def test_a_thousand_features_are_compared(spark):
    values = np.random.default_rng(0).integers(0, 3, (20, 1000))
    columns = {f"f{index}": column for index, column in enumerate(values.T)}
    frame = arrow_to_dataframe(spark, pa.table(columns)).coalesce(1)
    table = compare(frame, frame).table
    assert len(table) == 1000
    assert table.psi.max() == 0
    assert set(table.status) == {"low_sample"}
