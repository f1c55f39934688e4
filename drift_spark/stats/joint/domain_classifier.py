"""A classifier two-sample test, which tries to distinguish a window's rows from the reference's.

The classifier is a logistic regression on the levels of single features and of pairs. One matrix product gives the
contingency table of every pair, so it finds a change between two of many features, which a greedy tree often misses.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from drift_spark.core.bins import FloatArray, IntArray

MAX_SINGLE_TERMS = 10
MAX_PAIR_TERMS = 5
MIN_TERM_Z = 3.0
"""The z-score that the chi-square of a feature or pair must exceed. The best feature and pair are always included."""
PENALTY_C = 0.3
MIN_RELATIVE_IMPORTANCE = 0.25
"""A feature is reported if shuffling it lowers the AUC by this fraction of the largest such loss."""
MAX_REPORTED_FEATURES = 5

Term = tuple[int, ...]
"""The index of one feature, or the indices of a pair."""


class ClassifierResult(NamedTuple):
    auc: float
    """The AUC on the held-out half of the rows."""
    null_error: float
    """The standard deviation of `auc` if both samples have the same distribution."""
    feature_indices: tuple[int, ...]
    """The features that the classifier relied on, the most important first."""


@dataclass(frozen=True)
class _DesignMatrixLayout:
    """A mapping from each level of each term to a column of the design matrix."""

    terms: list[Term]
    level_counts: IntArray

    def assign_columns(self, levels: IntArray) -> tuple[IntArray, int]:
        """Map [row, feature] `levels` to [row, term] column indices. Also return the total number of columns."""
        columns = []
        offset = 0
        for term in self.terms:
            shape = self.level_counts[list(term)]
            term_levels = tuple(levels[:, feature_index] for feature_index in term)
            columns.append(offset + np.ravel_multi_index(term_levels, shape))
            offset += int(shape.prod())
        return np.column_stack(columns), offset


@dataclass(frozen=True)
class _Classifier:
    layout: _DesignMatrixLayout
    coefficients: FloatArray

    def compute_auc(self, levels: IntArray, reference_count: int) -> float:
        """Compute the AUC on `levels`, whose first `reference_count` rows are the reference's. Ties count half."""
        columns, _ = self.layout.assign_columns(levels)
        scores = self.coefficients[columns].sum(axis=1).round(9)
        reference_scores = np.sort(scores[:reference_count])
        window_scores = scores[reference_count:]
        lower_counts = np.searchsorted(reference_scores, window_scores, "left")
        lower_or_equal_counts = np.searchsorted(reference_scores, window_scores, "right")
        pair_count = reference_count * len(window_scores)
        return float((lower_counts + lower_or_equal_counts).sum() / (2 * pair_count))


def encode_one_hot(levels: IntArray, level_counts: IntArray) -> NDArray[np.float32]:
    """Encode [row, feature] `levels` with one indicator column for each level of each feature."""
    indicators = np.zeros((len(levels), level_counts.sum()), dtype=np.float32)
    np.put_along_axis(indicators, levels + _get_first_columns(level_counts), 1, axis=1)
    return indicators


def run_classifier_test(
    reference: IntArray, window: IntArray, level_counts: IntArray, rng: np.random.Generator
) -> ClassifierResult:
    """Train on the even rows of both samples and evaluate on the odd rows.

    Both samples have shape [row, feature], with levels below `level_counts`, and must be in random order.
    """
    terms = _select_terms(reference[::2], window[::2], level_counts)
    classifier = _fit_classifier(_DesignMatrixLayout(terms, level_counts), reference[::2], window[::2])

    test_levels = np.vstack([reference[1::2], window[1::2]])
    reference_count = len(reference) // 2
    window_count = len(window) // 2
    auc = classifier.compute_auc(test_levels, reference_count)

    auc_losses = {}
    for feature_index in sorted(set().union(*terms)):
        shuffled_levels = test_levels.copy()
        shuffled_levels[:, feature_index] = rng.permutation(shuffled_levels[:, feature_index])
        auc_losses[feature_index] = auc - classifier.compute_auc(shuffled_levels, reference_count)

    null_variance = (reference_count + window_count + 1) / (12 * reference_count * window_count)
    return ClassifierResult(auc, float(np.sqrt(null_variance)), _select_reported_features(auc_losses))


def compute_auc_p_value(result: ClassifierResult) -> float:
    """Compute the p-value of the one-sided Mann-Whitney test on the held-out rows."""
    return float(special.ndtr((0.5 - result.auc) / result.null_error))


def _get_first_columns(level_counts: IntArray) -> IntArray:
    """Return the index of each feature's first column in the one-hot encoding."""
    return np.cumsum(level_counts) - level_counts


def _select_reported_features(auc_losses: dict[int, float]) -> tuple[int, ...]:
    """Select the features whose shuffling lowers the AUC most, given `auc_losses` by feature index."""
    ranked_indices = sorted(auc_losses, key=lambda index: -auc_losses[index])[:MAX_REPORTED_FEATURES]
    min_loss = MIN_RELATIVE_IMPORTANCE * auc_losses[ranked_indices[0]]
    return tuple(index for index in ranked_indices if auc_losses[index] > 0 and auc_losses[index] >= min_loss)


def _select_terms(reference: IntArray, window: IntArray, level_counts: IntArray) -> list[Term]:
    """Select the features and pairs whose contingency tables differ most between the samples.

    A pair is scored on the difference that its two features do not explain individually.
    """
    reference_count = len(reference)
    window_count = len(window)
    reference_tables = _count_level_pairs(reference, level_counts)
    window_tables = _count_level_pairs(window, level_counts)
    pooled_tables = reference_tables + window_tables
    differences = reference_tables / reference_count - window_tables / window_count
    chi_square_terms = reference_count * window_count * differences**2 / np.maximum(pooled_tables, 1)

    # These matrices are [feature, feature], with the single features on the diagonal.
    degrees_of_freedom = _sum_by_feature_pair(pooled_tables > 0, level_counts) - 1
    excess = _sum_by_feature_pair(chi_square_terms, level_counts) - degrees_of_freedom

    single_excess = np.diag(excess)
    single_z_scores = single_excess / np.sqrt(2 * np.maximum(np.diag(degrees_of_freedom), 1))
    first_features, second_features = np.triu_indices(len(level_counts), 1)
    pair_excess = (
        excess[first_features, second_features] - single_excess[first_features] - single_excess[second_features]
    )
    pair_z_scores = pair_excess / np.sqrt(2 * degrees_of_freedom[first_features, second_features] + 1)

    terms: list[Term] = [(index,) for index in _select_significant(single_z_scores, MAX_SINGLE_TERMS)]
    for pair_index in _select_significant(pair_z_scores, MAX_PAIR_TERMS):
        terms.append((int(first_features[pair_index]), int(second_features[pair_index])))
    return terms


def _count_level_pairs(levels: IntArray, level_counts: IntArray) -> NDArray[np.float32]:
    """Count the rows for each pair of one-hot columns. Each block of the result is one contingency table."""
    indicators = encode_one_hot(levels, level_counts)
    return np.asarray(indicators.T @ indicators)


def _sum_by_feature_pair(values: NDArray[np.generic], level_counts: IntArray) -> FloatArray:
    """Sum the blocks of `values`, indexed by one-hot columns, into a [feature, feature] matrix."""
    first_columns = _get_first_columns(level_counts)
    row_sums = np.add.reduceat(np.asarray(values, dtype=np.float64), first_columns, axis=0)
    return np.add.reduceat(row_sums, first_columns, axis=1)


def _select_significant(z_scores: FloatArray, max_count: int) -> list[int]:
    """Return the index of the highest z-score, followed by those above MIN_TERM_Z, up to `max_count` in total."""
    ranked_indices: list[int] = np.argsort(-z_scores, kind="stable")[:max_count].tolist()
    return ranked_indices[:1] + [index for index in ranked_indices[1:] if z_scores[index] > MIN_TERM_Z]


def _fit_classifier(layout: _DesignMatrixLayout, reference: IntArray, window: IntArray) -> _Classifier:
    """Fit a logistic regression with balanced class weights, in which `window` is the positive class."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    columns, column_count = layout.assign_columns(np.vstack([reference, window]))
    row_count, term_count = columns.shape
    row_starts = np.arange(row_count + 1, dtype=np.int32) * term_count
    design_matrix = sparse.csr_matrix(
        (np.ones(columns.size), columns.ravel(), row_starts), shape=(row_count, column_count)
    )
    is_window_row = np.arange(row_count) >= len(reference)
    class_sizes = np.where(is_window_row, len(window), len(reference))
    balanced_weights = row_count / (2 * class_sizes)
    # Scaling the weights equals `C=PENALTY_C`. scikit-learn 1.10 deprecates `C`, and earlier releases lack `alpha`.
    model = LogisticRegression(solver="newton-cg")
    model.fit(design_matrix, is_window_row, sample_weight=PENALTY_C * balanced_weights)
    return _Classifier(layout, np.asarray(model.coef_[0], dtype=float))
