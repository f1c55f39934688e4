"""Cluster centres of a sample of embeddings."""

import numpy as np

from drift_spark.core.bins import FloatArray
from drift_spark.core.columns.descriptors import EmbeddingClusters
from drift_spark.stats.topics import fit_covariance

MAX_CLUSTERS = 64
MIN_CLUSTER_ROWS = 20
"""Smaller clusters are dropped, because their centre is little more than one row's vector."""
_ROWS_PER_CLUSTER = 300
"""With fewer, new rows lie so much further from the centres than the training rows that they appear drifted."""
_CENTRE_DECIMALS = 4


def fit_clusters(vectors: FloatArray) -> EmbeddingClusters | None:
    """Fit k-means to `vectors`, of shape [row, dimension], after scaling them to unit length.

    Zero and non-finite vectors are ignored. Return None if fewer than MIN_CLUSTER_ROWS vectors remain.
    """
    from sklearn.cluster import KMeans

    norms = np.linalg.norm(vectors.astype(float), axis=1)
    is_valid = np.isfinite(norms) & (norms > 0)
    valid_count = int(is_valid.sum())
    if valid_count < MIN_CLUSTER_ROWS:
        return None

    unit_vectors = (vectors[is_valid] / norms[is_valid, None]).astype(np.float32)
    # `np.unique` sorts, so the centres do not depend on the row order.
    distinct_vectors, duplicate_counts = np.unique(unit_vectors, axis=0, return_counts=True)
    supported_cluster_count = max(valid_count // _ROWS_PER_CLUSTER, 1)
    cluster_count = min(MAX_CLUSTERS, supported_cluster_count, len(distinct_vectors))
    model = KMeans(cluster_count, n_init=1, max_iter=30, random_state=0)
    model.fit(distinct_vectors, sample_weight=duplicate_counts)

    cluster_sizes = np.bincount(model.labels_, duplicate_counts, cluster_count)
    largest_first = np.argsort(-cluster_sizes, kind="stable")
    kept_clusters = [cluster for cluster in largest_first if cluster_sizes[cluster] >= MIN_CLUSTER_ROWS]
    centres = model.cluster_centers_[kept_clusters].astype(float).round(_CENTRE_DECIMALS)
    median_norm = float(np.median(norms[is_valid]))
    covariance = fit_covariance(distinct_vectors.repeat(duplicate_counts, axis=0))
    return EmbeddingClusters(tuple(map(tuple, centres.tolist())), median_norm, covariance)
