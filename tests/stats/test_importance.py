"""Given and learned importance, without Spark."""

import numpy as np
import pytest

from drift_spark.core.bins import build_categorical_bin_spec, build_numeric_bin_spec, get_quantile_levels
from drift_spark.stats.importance import estimate_importances, normalize_importances

ROW_COUNT = 6000


def bin_column(name, values, role="feature"):
    """Return a column's bin spec and the cell of each value. An integer column is categorical."""
    if values.dtype.kind == "i":
        categories = [str(code) for code in range(values.max() + 1)]
        return build_categorical_bin_spec(name, categories, role=role), values
    quantiles = np.nanquantile(values, get_quantile_levels(10, role), method="lower")
    bin_spec = build_numeric_bin_spec(name, quantiles, role=role)
    cells = np.searchsorted(bin_spec.cuts, values, side="right")
    return bin_spec, np.where(np.isnan(values), bin_spec.cell_count - 1, cells)


def estimate_from_columns(features, output, role="score"):
    columns = [bin_column(name, values) for name, values in features.items()]
    columns.append(bin_column("out", output, role))
    bin_specs, cells = zip(*columns, strict=True)
    return estimate_importances(bin_specs, np.column_stack(cells))


def draw_features(feature_count):
    columns = np.random.default_rng(0).normal(size=(feature_count, ROW_COUNT))
    return {f"x{index}": column for index, column in enumerate(columns)}


@pytest.mark.parametrize("feature_count", [8, 150])
def test_importances_of_a_linear_model_equal_the_fractions_of_variance(feature_count):
    features = draw_features(feature_count)
    importances = estimate_from_columns(features, 3 * features["x7"] - 2 * features["x1"] + features["x2"])
    assert [importances[name] for name in ("x7", "x1", "x2")] == pytest.approx([9 / 14, 4 / 14, 1 / 14], abs=0.04)
    assert sum(importances.values()) == pytest.approx(1, abs=1e-4)
    assert len(importances) == feature_count


def test_categorical_missing_and_nonlinear_effects_are_important_but_a_correlated_feature_is_not():
    rng = np.random.default_rng(1)
    features = draw_features(4)
    features["shop"] = rng.integers(0, 30, ROW_COUNT)
    features["correlated"] = features["x0"] + rng.normal(0, 0.5, ROW_COUNT)
    features["x1"][rng.random(ROW_COUNT) < 0.4] = np.nan
    output = features["x0"] ** 2 + 2 * np.isnan(features["x1"]) + 2 * (features["shop"] % 2)
    importances = estimate_from_columns(features, output)
    assert {name for name, importance in importances.items() if importance > 0.03} == {"x0", "x1", "shop"}


def test_predicted_class_is_the_target_without_a_score():
    features = draw_features(5)
    predictions = np.argmax([features["x0"], features["x1"], features["x2"]], axis=0)
    importances = estimate_from_columns(features, predictions, "prediction")
    assert list(importances.values()) == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0, 0], abs=0.05)


def test_features_that_do_not_predict_the_score_get_no_importance():
    features = draw_features(6)
    unrelated_output = features.pop("x5")
    assert estimate_from_columns(features, unrelated_output) == {}
    assert estimate_from_columns({"x": features["x0"]}, np.ones(ROW_COUNT)) == {}


def test_names_from_training_pipelines_are_matched_to_features():
    codes = np.arange(3)
    columns = {"age": codes.astype(float), "shop": codes, "shop_id": codes, "z": codes}
    bin_specs = [bin_column(name, values)[0] for name, values in columns.items()]
    user_importances = {"num__Age": -4, "shop=a": 1, "cat__shop_b_c": 2, "shop_id_7": 1, "age_squared": 9}
    importances, unmatched_names = normalize_importances(user_importances, bin_specs)
    assert importances == {"age": 0.5, "shop": 0.375, "shop_id": 0.125, "z": 0}
    assert unmatched_names == ["age_squared"]


def test_importance_of_a_text_column_is_divided_among_its_descriptors():
    bin_specs = [bin_column(name, np.arange(3.0))[0] for name in ("comment.length", "comment.script", "comments")]
    expected = {"comment.length": 0.375, "comment.script": 0.375, "comments": 0.25}
    assert normalize_importances({"Comment": 3, "comments": 1}, bin_specs) == (expected, [])
