"""Descriptors: per-row numbers and categories through which free text and embeddings are monitored."""

from dataclasses import dataclass, field

from drift_spark.core.bins import BinSpec

TEXT_DESCRIPTORS = ("empty", "length", "script", "unknown_words")
EMBEDDING_DESCRIPTORS = ("cluster", "distance", "topic", "norm")
KNOWN_TOPIC = "known topic"
NEW_TOPIC = "new topic"
TOPICS = (KNOWN_TOPIC, NEW_TOPIC)
"""The categories of an embedding's `topic`."""


@dataclass(frozen=True)
class EmbeddingCovariance:
    """A low-rank model of the covariance of the reference's unit vectors."""

    mean: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...]
    """The principal components."""
    variances: tuple[float, ...]
    """The variance along each of `axes`."""
    residual_variance: float
    """The variance in each direction orthogonal to `axes`."""
    inflation: float = 1.0
    """The standard deviation of held-out rows, divided by the one that this model predicts."""


@dataclass(frozen=True)
class EmbeddingClusters:
    """The clusters that are fitted to the reference's values of one embedding column."""

    centres: tuple[tuple[float, ...], ...]
    """The cluster centres of the unit vectors, largest cluster first."""
    typical_norm: float
    covariance: EmbeddingCovariance


@dataclass(frozen=True)
class FittedDescriptors:
    """The descriptor parameters that are fitted to the reference, by column. They are stored with the baseline."""

    vocabularies: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Short hashes of the frequent words. Many words share each hash, so a hash does not reveal its word."""
    clusters: dict[str, EmbeddingClusters] = field(default_factory=dict)

    def __or__(self, other: "FittedDescriptors") -> "FittedDescriptors":
        return FittedDescriptors(self.vocabularies | other.vocabularies, self.clusters | other.clusters)


def get_descriptor_names(column: str, kinds: tuple[str, ...]) -> list[str]:
    return [f"{column}.{kind}" for kind in kinds]


def get_topic_feature_name(column: str) -> str:
    return f"{column}.topic"


def is_topic_feature(bin_spec: BinSpec) -> bool:
    """Return whether `bin_spec` is an embedding's `topic` descriptor, and not a source column with such a name."""
    topic_suffix = get_topic_feature_name("")
    return bin_spec.name.endswith(topic_suffix) and bin_spec.categories == TOPICS
