import numpy as np
import pytest

from drift_spark.core.counts import ValueProfile
from drift_spark.stats.log_histogram import LogHistogram, build_value_profile


def test_percentiles_have_a_relative_error_below_one_thousandth():
    values = np.random.default_rng(0).lognormal(3, 2, 50_000)
    first = LogHistogram.from_values(values[:20_000])
    second = LogHistogram.from_values(values[20_000:])
    profile = build_value_profile(first.merge_with(second))
    assert profile == build_value_profile(LogHistogram.from_values(values))
    assert profile.quantiles == pytest.approx(np.percentile(values, range(1, 100)), rel=1e-3)


def test_a_placeholder_in_three_rows_is_a_point_mass():
    values = np.concatenate([np.random.default_rng(0).normal(50, 10, 50_000), [-999] * 3, [-0.0] * 400, [np.nan] * 900])
    assert str(build_value_profile(LogHistogram.from_values(values)).point_masses) == "((-999.0, 3), (0.0, 400))"


def test_profile_has_the_proportion_of_values_with_few_decimals():
    assert build_value_profile(LogHistogram.from_values(np.array([1, 2, 2.5, 3.25]))).rounded[:3] == (0.5, 0.75, 1)


def test_the_largest_doubles_give_finite_percentiles():
    assert np.isfinite(build_value_profile(LogHistogram.from_values(np.array([-1.7e308, 1.7e308]))).quantiles).all()


def test_without_a_finite_value_the_profile_is_empty():
    assert build_value_profile(LogHistogram.from_values(np.array([np.nan, np.inf]))) == ValueProfile(finite_count=0)
