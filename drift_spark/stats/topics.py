"""Detection of a new topic among a window's embeddings, by Fisher's linear discriminant.

A single row of a new topic is no more of an outlier than many normal rows. Together, such rows shift the window's
mean, and along that shift they lie far beyond the reference. Each row is projected on the direction that is estimated
from the other folds of its window, so that it cannot influence its own test (cross-fitting).
"""

from dataclasses import replace

import numpy as np

from drift_spark.core.bins import FloatArray
from drift_spark.core.columns.descriptors import EmbeddingCovariance, FittedDescriptors
from drift_spark.stats import tuning

FOLD_COUNT = 4
_MAX_AXIS_ELEMENTS = 150_000
"""The maximum size of the principal axes in a baseline. It allows all axes of a 384-dimensional embedding."""
_ROWS_PER_AXIS = 4
_SHRINKAGE = 0.1
"""The fraction of the mean variance that is added to each axis, since small variances are estimated worst."""
_HELD_OUT_BATCHES = 8
_AXIS_DECIMALS = 5
_MAX_WEIGHTS_PER_SCAN = 2_000_000


def get_max_windows_per_scan(descriptors: FittedDescriptors) -> int:
    """Return the maximum number of windows in one scan, since each window adds its weights to the query."""
    dimension_count = sum(len(clusters.covariance.mean) for clusters in descriptors.clusters.values())
    weights_per_window = FOLD_COUNT * max(dimension_count, 1)
    return max(_MAX_WEIGHTS_PER_SCAN // weights_per_window, 1)


def fit_covariance(unit_vectors: FloatArray) -> EmbeddingCovariance:
    """Fit probabilistic PCA to 80% of `unit_vectors`, of shape [row, dimension].

    The held-out rows measure by how much the fit understates the spread of new rows.
    """
    shuffled_vectors = np.random.default_rng(0).permutation(unit_vectors).astype(float)
    held_out_vectors, training_vectors = np.split(shuffled_vectors, [len(shuffled_vectors) // 5])
    training_count, dimension_count = training_vectors.shape
    mean = training_vectors.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(training_vectors - mean, full_matrices=False)
    variances = singular_values**2 / training_count

    axis_count = min(dimension_count, _MAX_AXIS_ELEMENTS // dimension_count, training_count // _ROWS_PER_AXIS)
    regularization = max(_SHRINKAGE * variances.sum() / dimension_count, 1e-9)
    kept_axes = axes[:axis_count].round(_AXIS_DECIMALS)
    axis_variances = variances[:axis_count] + regularization
    residual_variance = variances[axis_count:].sum() / max(dimension_count - axis_count, 1) + regularization
    covariance = EmbeddingCovariance(
        tuple(mean.tolist()),
        tuple(map(tuple, kept_axes.tolist())),
        tuple(axis_variances.tolist()),
        float(residual_variance),
    )
    return replace(covariance, inflation=_estimate_inflation(covariance, held_out_vectors - mean))


def compute_topic_boundaries(
    covariance: EmbeddingCovariance, vector_sums: FloatArray, row_counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute weights of shape [window, fold, dimension] and thresholds of shape [window, fold].

    A unit vector belongs to a new topic if its dot product with the weights exceeds the threshold. `vector_sums` are
    the sums of the unit vectors and have the shape of the weights. `row_counts` has the shape of the thresholds.
    """
    mean = np.array(covariance.mean)
    fold_shifts = vector_sums - row_counts[..., None] * mean
    other_fold_shifts = fold_shifts.sum(axis=1, keepdims=True) - fold_shifts
    weights = _compute_discriminants(covariance, other_fold_shifts)
    thresholds = weights @ mean + tuning.NEW_TOPIC_Z * covariance.inflation
    return weights, thresholds


def _estimate_inflation(covariance: EmbeddingCovariance, centred_vectors: FloatArray) -> float:
    """Estimate the standard deviation of held-out rows along discriminants from other held-out rows, at least 1."""
    direction_vectors, projected_vectors = np.array_split(centred_vectors, 2)
    batches = np.array_split(direction_vectors, min(_HELD_OUT_BATCHES, len(direction_vectors)))
    batch_means = np.array([batch.mean(axis=0) for batch in batches])
    projections = projected_vectors @ _compute_discriminants(covariance, batch_means).T
    return max(float(np.sqrt(np.mean(projections**2))), 1.0)


def _compute_discriminants(covariance: EmbeddingCovariance, shifts: FloatArray) -> FloatArray:
    """Multiply each shift by the inverse covariance, scaled so that the reference's projections have variance 1."""
    axes = np.array(covariance.axes)
    axis_coordinates = shifts @ axes.T
    residuals = shifts - axis_coordinates @ axes
    weights = (axis_coordinates / covariance.variances) @ axes + residuals / covariance.residual_variance
    projection_variances = np.maximum((weights * shifts).sum(axis=-1, keepdims=True), 1e-12)
    return np.asarray(weights / np.sqrt(projection_variances))
