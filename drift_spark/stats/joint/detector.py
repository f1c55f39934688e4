"""Joint drift: tests of whether a window's rows differ from the reference's in any way, based on cell indices.

Samples have shape [row, feature]. The results do not depend on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from drift_spark.core.bins import BinSpec, BoolArray, FloatArray, IntArray
from drift_spark.stats import distances
from drift_spark.stats.joint import domain_classifier, mmd

JOINT_METHODS = ("classifier", "mmd")
WINDOW_SAMPLE_ROWS = 2000
REFERENCE_SAMPLE_ROWS = 4000
MIN_SAMPLE_ROWS = 50
"""Below this size, half a sample is too small to train the classifier on."""
MAX_FEATURES = 200
"""The classifier's cost grows with the square of the number of features."""
NUMERIC_LEVELS = 5
CATEGORY_LEVELS = 16
MIN_AUC = 0.55
"""The lowest threshold for the classifier. A lower AUC is too small an effect for an alert."""
MIN_CALIBRATION_WINDOWS = 5
"""Fewer calibration windows are not enough to estimate their spread."""
CALIBRATION_MARGIN = 1.5
"""Calibration windows come from one season, and later windows vary more than they do."""
TIME_PROXY_DISTANCE = 0.5
"""A feature is a proxy for time if its median total variation distance over the calibration windows exceeds this."""
NONSTATIONARY_P_VALUE = 0.01
"""A numeric feature is nonstationary if its median chi-square p-value over the calibration windows is below this."""
RANDOM_SEED = 20130101


class JointTestResult(NamedTuple):
    method: str
    value: float
    threshold: float
    p_value: float
    null_error: float
    """The standard deviation of `value` if both samples have the same distribution."""
    null_skew: float = 0.0
    features: tuple[str, ...] = ()

    @property
    def is_drifted(self) -> bool:
        return self.value > self.threshold


@dataclass(frozen=True)
class JointCalibration:
    """The parameters that are fitted on the calibration windows. The field names are stored as JSON keys."""

    left_out: tuple[str, ...] = ()
    """Proxies for time, such as the day of the month. Each alone separates windows, and would mask all other drift."""
    wandering: tuple[str, ...] = ()
    """Nonstationary numeric features. Only their ranks within a window are compared."""
    aucs: tuple[float, ...] = ()
    """The classifier's AUC for each calibration window."""
    discrepancies: tuple[float, ...] = ()
    """The squared MMD of each calibration window."""


class JointDriftDetector:
    """A reference sample, encoded once and compared with any number of windows."""

    def __init__(self, bin_specs: Sequence[BinSpec], reference: IntArray, calibration: JointCalibration) -> None:
        self._calibration = calibration
        self._feature_indices: list[int] = []
        self._bin_specs: list[BinSpec] = []
        self._cell_ranks: list[FloatArray] = []
        self._cell_levels: list[IntArray] = []
        for feature_index, bin_spec in enumerate(bin_specs):
            if bin_spec.name in calibration.left_out:
                continue
            cell_ranks = _compute_cell_ranks(bin_spec, reference[:, feature_index])
            self._feature_indices.append(feature_index)
            self._bin_specs.append(bin_spec)
            self._cell_ranks.append(cell_ranks)
            self._cell_levels.append(_assign_cell_levels(bin_spec, cell_ranks))
        self._level_counts = np.array([cell_levels[-1] + 1 for cell_levels in self._cell_levels])

        self._reference_order = _compute_shuffle_order(reference)
        self._reference_levels, reference_points = self._encode_sample(reference[self._reference_order])
        self._frequencies = mmd.sample_frequencies(reference_points, np.random.default_rng(RANDOM_SEED))
        self._reference_features = mmd.compute_fourier_features(reference_points, self._frequencies)

    def evaluate_window(self, window: IntArray, alpha: float) -> tuple[JointTestResult, JointTestResult]:
        """Return the results of the classifier test and the MMD test.

        Each test reports drift with probability about `alpha` for a window that is like the calibration windows.
        """
        classifier_result, mmd_result = self.compute_statistics(window)
        feature_names: tuple[str, ...] = ()
        if classifier_result.auc > _compute_null_auc_quantile(classifier_result.null_error, alpha):
            feature_names = tuple(self._bin_specs[index].name for index in classifier_result.feature_indices)

        classifier_test = JointTestResult(
            method="classifier",
            value=classifier_result.auc,
            threshold=compute_joint_threshold("classifier", self._calibration, alpha, classifier_result.null_error),
            p_value=domain_classifier.compute_auc_p_value(classifier_result),
            null_error=classifier_result.null_error,
            features=feature_names,
        )
        mmd_threshold = compute_joint_threshold(
            "mmd", self._calibration, alpha, mmd_result.null_error, mmd_result.null_skew
        )
        mmd_test = JointTestResult(
            method="mmd",
            value=mmd_result.value,
            threshold=mmd_threshold,
            p_value=mmd_result.p_value,
            null_error=mmd_result.null_error,
            null_skew=mmd_result.null_skew,
        )
        return classifier_test, mmd_test

    def compute_statistics(
        self, window: IntArray, excluded_rows: IntArray | None = None
    ) -> tuple[domain_classifier.ClassifierResult, mmd.MmdResult]:
        """Compare `window` with the reference sample, without the reference rows at the indices `excluded_rows`."""
        reference_levels = self._reference_levels
        reference_features = self._reference_features
        if excluded_rows is not None:
            is_kept = ~np.isin(self._reference_order, excluded_rows)
            reference_levels = reference_levels[is_kept]
            reference_features = reference_features[is_kept]

        window_levels, window_points = self._encode_sample(window[_compute_shuffle_order(window)])
        window_features = mmd.compute_fourier_features(window_points, self._frequencies)
        rng = np.random.default_rng(RANDOM_SEED)
        classifier_result = domain_classifier.run_classifier_test(
            reference_levels, window_levels, self._level_counts, rng
        )
        mmd_result = mmd.run_mmd_test(reference_features, window_features, rng)
        return classifier_result, mmd_result

    def _encode_sample(self, sample: IntArray) -> tuple[IntArray, mmd.PointArray]:
        """Encode `sample` as [row, feature] levels for the classifier and [row, dimension] points for the kernel.

        In a point, a numeric feature is a rank with unit variance and a missing-value indicator. A categorical feature
        is one-hot encoded.
        """
        rng = np.random.default_rng(RANDOM_SEED)
        level_columns = []
        point_columns: list[FloatArray | BoolArray] = []
        for index, bin_spec in enumerate(self._bin_specs):
            cells = sample[:, self._feature_indices[index]]
            levels = self._cell_levels[index][cells]
            ranks = self._cell_ranks[index][cells]
            is_missing = cells == bin_spec.cell_count - 1
            if bin_spec.name in self._calibration.wandering:
                ranks = _rank_within_sample(cells, is_missing, rng)
                is_missing = np.zeros_like(is_missing)
                levels = (ranks * NUMERIC_LEVELS).astype(np.int64)

            level_columns.append(levels)
            if bin_spec.kind == "numeric":
                point_columns.append((ranks - 0.5) * np.sqrt(12))
                point_columns.append(is_missing)
            else:
                point_columns.extend(levels == np.arange(self._level_counts[index])[:, None])
        return np.column_stack(level_columns), np.array(point_columns, dtype=np.float32).T


def compute_joint_threshold(
    method: str, calibration: JointCalibration, alpha: float, null_error: float, null_skew: float = 0.0
) -> float:
    """Compute the threshold of `method`, which is one of JOINT_METHODS.

    The bound is computed on the probit of the AUC, or the root of the squared MMD. Both are distances between the
    samples, which are unbounded and have little skew.
    """
    if method == "classifier":
        calibration_probits = special.ndtri(np.clip(calibration.aucs, 1e-6, 1 - 1e-6))
        null_probit = special.ndtri(_compute_null_auc_quantile(null_error, alpha))
        probit_bound = _compute_upper_bound(null_probit, calibration_probits, alpha)
        return float(max(MIN_AUC, special.ndtr(probit_bound)))
    calibration_roots = np.sqrt(np.maximum(calibration.discrepancies, 0))
    null_root = mmd.compute_null_quantile(null_error, null_skew, alpha) ** 0.5
    return _compute_upper_bound(null_root, calibration_roots, alpha) ** 2


def fit_joint_calibration(
    bin_specs: Sequence[BinSpec],
    reference: IntArray,
    windows: Sequence[IntArray],
    overlapping_rows: Sequence[IntArray] | None = None,
) -> JointCalibration:
    """Compare each of the calibration `windows` with the `reference` sample.

    `overlapping_rows` has, for each window, the indices of the reference rows that come from it. They are excluded from
    that window's comparison.
    """
    if len(windows) < MIN_CALIBRATION_WINDOWS:
        return JointCalibration()
    if not overlapping_rows:
        overlapping_rows = [np.empty(0, np.int64) for _ in windows]

    calibration = _find_unstable_features(bin_specs, reference, windows)
    detector = JointDriftDetector(bin_specs, reference, calibration)
    aucs = []
    discrepancies = []
    for window, excluded_rows in zip(windows, overlapping_rows, strict=True):
        if len(reference) - len(excluded_rows) < MIN_SAMPLE_ROWS:
            continue
        classifier_result, mmd_result = detector.compute_statistics(window, excluded_rows)
        aucs.append(round(classifier_result.auc, 6))
        discrepancies.append(mmd_result.value)
    return replace(calibration, aucs=tuple(aucs), discrepancies=tuple(discrepancies))


def _find_unstable_features(
    bin_specs: Sequence[BinSpec], reference: IntArray, windows: Sequence[IntArray]
) -> JointCalibration:
    """Find the features whose marginal variation between `windows` would mask a change in the joint distribution."""
    time_proxies = []
    nonstationary_features = []
    for feature_index, bin_spec in enumerate(bin_specs):
        cell_ranks = _compute_cell_ranks(bin_spec, reference[:, feature_index])
        cell_levels = _assign_cell_levels(bin_spec, cell_ranks)
        reference_counts = _count_levels(cell_levels, reference[:, feature_index])
        window_counts = np.array([_count_levels(cell_levels, window[:, feature_index]) for window in windows])
        differences = distances.compute_proportions(window_counts) - distances.compute_proportions(reference_counts)
        total_variation_distances = np.abs(differences).sum(axis=1) / 2
        if np.median(total_variation_distances) > TIME_PROXY_DISTANCE:
            time_proxies.append(bin_spec.name)
        elif bin_spec.kind == "numeric":
            p_values = distances.compute_chi_square_p_value(reference_counts, window_counts)
            if np.median(p_values) < NONSTATIONARY_P_VALUE:
                nonstationary_features.append(bin_spec.name)

    if len(time_proxies) == len(bin_specs):
        time_proxies = []  # The tests need at least one feature.
    return JointCalibration(left_out=tuple(time_proxies), wandering=tuple(nonstationary_features))


def _count_levels(cell_levels: IntArray, cells: IntArray) -> IntArray:
    return np.bincount(cell_levels[cells], minlength=cell_levels[-1] + 1)


def _compute_null_auc_quantile(null_error: float, alpha: float) -> float:
    """Compute the AUC that two samples from one distribution exceed with probability `alpha`."""
    return float(0.5 - special.ndtri(alpha) * null_error)


def _compute_upper_bound(noise_bound: float, calibration_values: FloatArray, alpha: float) -> float:
    """Raise `noise_bound` by CALIBRATION_MARGIN times the excess of Student's prediction bound over it."""
    window_count = len(calibration_values)
    if window_count < MIN_CALIBRATION_WINDOWS:
        return float(noise_bound)
    prediction_error = calibration_values.std(ddof=1) * np.sqrt(1 + 1 / window_count)
    prediction_bound = calibration_values.mean() - special.stdtrit(window_count - 1, alpha) * prediction_error
    calibration_bound = max(prediction_bound, calibration_values.max())
    return float(noise_bound + CALIBRATION_MARGIN * max(calibration_bound - noise_bound, 0))


def _compute_cell_ranks(bin_spec: BinSpec, reference_cells: IntArray) -> FloatArray:
    """Compute each cell's mid-rank, from 0 to 1, among the non-missing reference values. The missing cell gets 0.5."""
    counts = np.bincount(reference_cells, minlength=bin_spec.cell_count)[:-1]
    mid_ranks = (np.cumsum(counts) - counts / 2) / max(int(counts.sum()), 1)
    return np.append(mid_ranks, 0.5)


def _rank_within_sample(cells: IntArray, is_missing: BoolArray, rng: np.random.Generator) -> FloatArray:
    """Rank `cells` evenly from 0 to 1. Ties are broken at random, and missing values get a random rank."""
    ranks = rng.random(len(cells))
    jittered_cells = (cells + ranks)[~is_missing]
    integer_ranks = np.argsort(np.argsort(jittered_cells))
    ranks[~is_missing] = (integer_ranks + 0.5) / max(len(integer_ranks), 1)
    return ranks


def _assign_cell_levels(bin_spec: BinSpec, cell_ranks: FloatArray) -> IntArray:
    """Map each cell to a level: a quintile of the reference, or a frequent category. The last level is missing."""
    if bin_spec.kind == "numeric":
        quintiles = np.minimum(cell_ranks[:-1] * NUMERIC_LEVELS, NUMERIC_LEVELS - 1).astype(np.int64)
        return np.append(quintiles, NUMERIC_LEVELS)
    other_level = min(len(bin_spec.categories), CATEGORY_LEVELS)
    category_levels = np.minimum(np.arange(bin_spec.cell_count - 1), other_level)
    return np.append(category_levels, other_level + 1)


def _compute_shuffle_order(sample: IntArray) -> IntArray:
    """Return row indices that shuffle `sample` into an order that depends only on its content."""
    sorted_order = np.lexsort(sample.T)
    return np.asarray(np.random.default_rng(RANDOM_SEED).permutation(sorted_order), dtype=np.int64)
