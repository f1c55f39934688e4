import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import spatial, stats

from drift_spark.core.bins import build_numeric_bin_spec, get_quantile_levels
from drift_spark.stats import distances


def fit_bin_spec(values, bin_count=10):
    quantiles = np.quantile(values, get_quantile_levels(bin_count), method="inverted_cdf")
    return build_numeric_bin_spec("x", quantiles, bin_count)


def count_cells(bin_spec, values):
    return np.bincount(np.searchsorted(bin_spec.cuts, values, side="right"), minlength=bin_spec.cell_count)


def test_psi_matches_the_optbinning_tutorial():
    reference = np.array([565, 803, 807, 729, 1015, 565, 417, 752, 823, 845])
    window = np.array([236, 334, 331, 310, 416, 269, 185, 298, 407, 352])
    assert distances.compute_psi(reference, window) == pytest.approx(0.004776, abs=1e-6)


@pytest.mark.parametrize(
    ("reference_size", "window_size", "expected"), [(100, 100, 0.338), (400, 400, 0.085), (200, 1000, 0.102)]
)
def test_critical_values_match_yurdakul_and_naranjo(reference_size, window_size, expected):
    assert distances.compute_psi_critical_value(reference_size, window_size, 10, 0.05) == pytest.approx(
        expected, abs=5e-4
    )


def test_bin_below_epsilon_adds_no_psi():
    assert distances.compute_psi_terms(np.array([999_995, 5]), np.array([1000, 0]))[1] == 0


def test_equal_proportions_have_a_p_value_of_one_at_any_sample_size():
    assert distances.compute_chi_square_p_value(np.array([300, 900]), np.array([30, 90])) == pytest.approx(1)


def test_huge_samples_make_a_negligible_shift_significant():
    reference = np.array([500_000, 500_000])
    window = np.array([505_000, 495_000])
    assert distances.compute_chi_square_p_value(reference, window) == pytest.approx(1.5e-12, rel=0.05)
    assert distances.compute_psi(reference, window) == pytest.approx(0.0001, rel=0.01)


def test_disjoint_samples_are_at_distance_one():
    assert distances.compute_js_distance(np.array([5, 5, 0]), np.array([0, 0, 9])) == pytest.approx(1)


@given(st.lists(st.tuples(st.integers(1, 10**9), st.integers(0, 10**9)), min_size=2, max_size=12))
def test_distances_match_scipy(pairs):
    reference, window = np.array([*pairs, (1, 1)]).T
    expected = stats.chi2_contingency([reference, window], correction=False).pvalue
    assert distances.compute_chi_square_p_value(reference, window) == pytest.approx(expected, abs=1e-9)
    expected = np.nan_to_num(spatial.distance.jensenshannon(reference, window, base=2))
    assert distances.compute_js_distance(reference, window) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("distribution", ["normal", "exponential", "poisson"])
def test_binned_ks_and_wasserstein_are_near_the_exact_ones(distribution):
    rng = np.random.default_rng(1)
    reference = getattr(rng, distribution)(3, size=20_000).astype(float)
    window = getattr(rng, distribution)(3.5, size=20_000).astype(float)
    bin_spec = fit_bin_spec(reference)
    reference_cells = count_cells(bin_spec, reference)
    window_cells = count_cells(bin_spec, window)
    ks_distance = distances.compute_ks_distance(reference_cells, window_cells)
    assert ks_distance == pytest.approx(stats.ks_2samp(reference, window).statistic, abs=0.02)
    wasserstein_distance = distances.compute_wasserstein_distance(bin_spec, reference_cells, window_cells)
    assert wasserstein_distance == pytest.approx(stats.wasserstein_distance(reference, window), rel=0.08)


@given(
    st.lists(st.floats(-1e30, 1e30) | st.sampled_from([0.0, -0.0, 1.0]), min_size=1, max_size=60), st.integers(2, 30)
)
def test_cells_enclose_the_reference_and_refine_the_bins(values, bin_count):
    bin_spec = fit_bin_spec(values, bin_count)
    counts = count_cells(bin_spec, values)
    assert counts[0] == counts[-2] == 0
    expected_bin_counts = np.bincount(
        np.searchsorted(bin_spec.edges, values, side="right"), minlength=len(bin_spec.edges) + 2
    )
    assert bin_spec.to_bins(counts).tolist() == expected_bin_counts.tolist()
    assert len(bin_spec.bin_labels) == len(expected_bin_counts)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=60))
@example([sys.float_info.max])
@example([-sys.float_info.max, 0.0, sys.float_info.max])
def test_cuts_are_finite_and_strictly_increasing_for_any_reference(values):
    cuts = fit_bin_spec(values).cuts
    assert np.isfinite(cuts).all()
    assert list(cuts) == sorted(set(cuts))


def test_dominant_value_gets_its_own_labelled_bin():
    assert fit_bin_spec([0.0] * 95 + [1.0, 2, 3, 4, 5]).bin_labels == ("< 0", "= 0", "> 0", "(missing)")
