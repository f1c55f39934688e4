"""Classification of sampled columns as features or exclusions. Needs no Spark."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drift_spark.core.columns.names import format_element_name, split_last_step
from drift_spark.pipeline.baseline.column_classification import classify_columns
from drift_spark.spark.profiling.column_values import ColumnSample

ROW_COUNT = 2000
RNG = np.random.default_rng(0)
ROW_INDEXES = np.arange(ROW_COUNT)


def encode_json_arrays(matrix):
    return [json.dumps(row) for row in matrix.tolist()]


def classify_with_income(name, values):
    """Classify the column `name` together with a numeric column `income`."""
    columns = {name: values, "income": RNG.random(ROW_COUNT)}
    samples = {}
    for column_name, column_values in columns.items():
        samples[column_name] = ColumnSample(ROW_INDEXES.tolist(), [str(value) for value in column_values])
    return classify_columns(samples, ROW_COUNT, {})


@pytest.mark.parametrize(
    ("name", "values", "expected_class"),
    [
        ("salary", RNG.integers(10**4, 10**7, ROW_COUNT), "features"),
        ("children", RNG.integers(0, 5, ROW_COUNT), "features"),
        ("birth_year", RNG.integers(1940, 2005, ROW_COUNT), "features"),
        ("visits_per_day", RNG.integers(0, 30, ROW_COUNT), "features"),
        ("pension_contribution", RNG.random(ROW_COUNT), "features"),
        ("app_version", RNG.choice(["1.2.0", "1.3.1"], ROW_COUNT), "features"),
        ("exchange_rate", 1.0001 + ROW_INDEXES / 7001, "features"),
        ("error", ["none"] * ROW_COUNT, "features"),
        ("unused", [""] * ROW_COUNT, "empty in the reference"),
        ("status", RNG.choice([200, 404, 500], ROW_COUNT), "categorical"),
        ("store_id", RNG.integers(0, 30, ROW_COUNT), "categorical"),
        ("review", [f"the parcel {i} came a day late" for i in ROW_INDEXES], "text"),
        ("review", [f"荷物は一日遅れて届きました{i}" for i in ROW_INDEXES], "text"),
        ("item_vector", encode_json_arrays(RNG.normal(size=(ROW_COUNT, 32))), "embeddings"),
        ("output", encode_json_arrays(RNG.normal(size=(ROW_COUNT, 200))), "embeddings"),
        ("CustomerID", RNG.integers(0, 900, ROW_COUNT), "an id"),
        ("trace", [f"t{i}" for i in ROW_INDEXES], "an id"),
        ("row", RNG.permutation(ROW_COUNT), "an id"),
        ("served", np.cumsum(RNG.integers(0, 50, ROW_COUNT) // 10), "a counter, which rises with time"),
        ("month", RNG.integers(1, 13, ROW_COUNT), "a calendar field"),
        ("modelVersion", ["3"] * ROW_COUNT, "the model's version"),
        ("shap_income", RNG.random(ROW_COUNT), "explains the model's output"),
        ("income_contribution", RNG.random(ROW_COUNT), "explains the model's output"),
        ("attributions", ['{"income": 0.5}'] * ROW_COUNT, "explains the model's output"),
        ("basket", [json.dumps([1] * (i % 5)) for i in ROW_INDEXES], "lists of varying length"),
        (
            "friends",
            [json.dumps({f"p{i % 9}@example.org": 1}) for i in ROW_INDEXES],
            "its keys look like personal data",
        ),
        ("sent", ["2024-01-31 10:00"] * ROW_COUNT, "a time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_column_is_classified_by_name_and_values(name, values, expected_class):
    classification = classify_with_income(name, values)
    if name in classification.exclusion_reasons:
        assert classification.exclusion_reasons[name] == expected_class
    else:
        classes = [
            key for key in ("categorical", "text", "embeddings", "features") if name in getattr(classification, key)
        ]
        assert classes[:1] == [expected_class]


def test_json_is_expanded_at_any_depth_and_rare_keys_are_excluded_as_a_group():
    requests = [
        {"id": f"r{i}", "user": {"a.b": i % 7 / 2}, "x": [i % 3, 0.5], f"note{i // 8}": 1} for i in range(ROW_COUNT)
    ]
    classification = classify_with_income("request", map(json.dumps, requests))
    assert classification.features == ["request.user['a.b']", "request.x[0]", "request.x[1]", "income"]
    assert classification.exclusion_reasons == {
        "request.id": "an id",
        "request.*": "250 keys that under 1% of the rows have",
    }


def test_array_named_features_is_not_an_embedding():
    classification = classify_with_income("features", encode_json_arrays(RNG.normal(size=(ROW_COUNT, 50))))
    assert (len(classification.features), classification.embeddings) == (51, [])


@given(st.text("ab.[]'\"` \n1", max_size=6) | st.integers(0, 999))
def test_element_name_round_trips_any_key_or_index(step):
    assert split_last_step(format_element_name("m", step)) == ("m", step)
