"""The joint checks on cell indices, without Spark."""

import numpy as np
import pytest
from scipy import special
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

from drift_spark.core.bins import BinSpec, build_categorical_bin_spec
from drift_spark.stats.joint import detector as joint
from drift_spark.stats.joint import mmd

CUTS = tuple(special.ndtri(np.arange(1, 50) / 50))
BIN_SPECS = [BinSpec(f"x{i}", "numeric", cuts=CUTS) for i in range(10)]
ALPHA = 0.002


@pytest.fixture(autouse=True)
def limit_threads():
    with threadpool_limits(1):
        yield


def draw_cells(rng, correlation=0.7, row_count=2000, shift=0.0):
    values = rng.standard_normal((row_count, len(BIN_SPECS)))
    values[:, 7] = correlation * values[:, 2] + np.sqrt(1 - correlation**2) * values[:, 7]
    return np.searchsorted(CUTS, values + shift)


def fit_detector(windows):
    """Return a detector and its calibration, with a reference sample of the first rows of each of `windows`."""
    rows_per_window = joint.REFERENCE_SAMPLE_ROWS // len(windows)
    reference = np.vstack([window[:rows_per_window] for window in windows])
    overlapping_rows = list(np.arange(len(reference)).reshape(len(windows), rows_per_window))
    calibration = joint.fit_joint_calibration(BIN_SPECS, reference, windows, overlapping_rows)
    return joint.JointDriftDetector(BIN_SPECS, reference, calibration), calibration


def evaluate_uncalibrated(reference, window):
    detector = joint.JointDriftDetector(BIN_SPECS, reference, joint.JointCalibration())
    return detector.evaluate_window(window, ALPHA)


def test_both_methods_find_a_flipped_correlation_and_the_classifier_names_the_pair():
    rng = np.random.default_rng(0)
    detector, _ = fit_detector([draw_cells(rng) for _ in range(20)])
    flipped = [detector.evaluate_window(draw_cells(rng, -0.7), ALPHA) for _ in range(20)]
    assert all(classifier.is_drifted and kernel.is_drifted for classifier, kernel in flipped)
    assert all(set(classifier.features) == {"x2", "x7"} for classifier, _ in flipped)
    unchanged = [
        detector.evaluate_window(draw_cells(rng, row_count=row_count), ALPHA) for row_count in (2000, 300) * 50
    ]
    assert sum(classifier.is_drifted or kernel.is_drifted for classifier, kernel in unchanged) <= 2


def test_p_values_are_uniform_under_the_null_hypothesis():
    rng = np.random.default_rng(1)
    results = [
        evaluate_uncalibrated(draw_cells(rng, row_count=300), draw_cells(rng, row_count=200)) for _ in range(150)
    ]
    p_values = np.array([(classifier.p_value, kernel.p_value) for classifier, kernel in results])
    assert (p_values < 0.5).mean(axis=0) == pytest.approx(0.5, abs=0.12)
    assert (p_values < 0.1).mean(axis=0) == pytest.approx(0.1, abs=0.07)


def test_mmd_approximates_that_of_the_exact_kernel():
    rng = np.random.default_rng(2)
    reference = rng.normal(0, 1, (400, 5)).astype("f4")
    window = rng.normal(0.5, 1.3, (300, 5)).astype("f4")
    gamma = 0.5 / reference.var(axis=0).sum()
    reference_term = (rbf_kernel(reference, reference, gamma=gamma).sum() - 400) / (400 * 399)
    window_term = (rbf_kernel(window, window, gamma=gamma).sum() - 300) / (300 * 299)
    cross_term = 2 * rbf_kernel(reference, window, gamma=gamma).mean()

    frequencies = mmd.sample_frequencies(reference, rng)
    reference_features = mmd.compute_fourier_features(reference, frequencies)
    window_features = mmd.compute_fourier_features(window, frequencies)
    result = mmd.run_mmd_test(reference_features, window_features, rng)
    assert result.value == pytest.approx(reference_term + window_term - cross_term, rel=0.15)


def test_results_do_not_depend_on_row_order():
    rng = np.random.default_rng(3)
    reference = draw_cells(rng)
    window = draw_cells(rng, 0.2)
    first_results = evaluate_uncalibrated(rng.permutation(reference), rng.permutation(window))
    second_results = evaluate_uncalibrated(rng.permutation(reference), rng.permutation(window))
    assert first_results == second_results


def test_unstable_features_neither_alert_nor_mask_a_flipped_correlation():
    rng = np.random.default_rng(4)

    def draw_day(correlation):
        cells = draw_cells(rng, correlation, shift=rng.normal(0, 0.4))
        cells[:, 0] = rng.integers(50)
        return cells

    detector, calibration = fit_detector([draw_day(0.7) for _ in range(20)])
    assert calibration.left_out == ("x0",)
    for _ in range(10):
        assert not any(result.is_drifted for result in detector.evaluate_window(draw_day(0.7), ALPHA))
    for _ in range(10):
        assert all(result.is_drifted for result in detector.evaluate_window(draw_day(-0.7), ALPHA))


def test_changed_dependence_of_categories_is_detected_beside_constant_and_empty_columns():
    rng = np.random.default_rng(5)
    bin_specs = [build_categorical_bin_spec(name, list("abcd")) for name in ("city", "shop", "same")]
    bin_specs.append(BinSpec("empty", "numeric"))

    def draw_sample(offset):
        city = rng.integers(0, 4, 1000)
        return np.column_stack([city, (city + offset) % 4, np.zeros(1000, int), np.ones(1000, int)])

    detector = joint.JointDriftDetector(bin_specs, draw_sample(0), joint.JointCalibration())
    classifier, kernel = detector.evaluate_window(draw_sample(1), ALPHA)
    assert classifier.is_drifted and kernel.is_drifted
    assert set(classifier.features) == {"city", "shop"}
    assert not any(result.is_drifted for result in detector.evaluate_window(draw_sample(0), ALPHA))


def test_identical_rows_are_not_drift():
    sample = np.zeros((100, len(BIN_SPECS)), dtype=np.int64)
    classifier, kernel = evaluate_uncalibrated(sample, sample)
    assert (classifier.value, kernel.value, kernel.p_value, kernel.is_drifted) == (0.5, 0, 1, False)
