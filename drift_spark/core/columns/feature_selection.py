"""The columns that are monitored, and the type as which each is monitored."""

from dataclasses import dataclass, field

from drift_spark.core.columns.descriptors import EMBEDDING_DESCRIPTORS, TEXT_DESCRIPTORS, get_descriptor_names


@dataclass
class FeatureSelection:
    """The values of the config keys `features`, `categorical`, `text` and `embeddings`."""

    features: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    embeddings: list[str] = field(default_factory=list)
    exclusion_reasons: dict[str, str] = field(default_factory=dict)
    """The reason for each column that is not monitored. It is "" if the config gives the column another use."""

    @property
    def expanded_features(self) -> list[str]:
        """The feature names in the store's tables: text and embedding columns are replaced by their descriptors."""
        descriptors_by_column: dict[str, tuple[str, ...]] = dict.fromkeys(self.text, TEXT_DESCRIPTORS)
        descriptors_by_column.update(dict.fromkeys(self.embeddings, EMBEDDING_DESCRIPTORS))
        feature_names = []
        for column in self.features:
            if column in descriptors_by_column:
                feature_names.extend(get_descriptor_names(column, descriptors_by_column[column]))
            else:
                feature_names.append(column)
        return feature_names

    def exclude_column(self, name: str, reason: str) -> None:
        self.exclusion_reasons[name] = reason
        for names in (self.features, self.categorical, self.text, self.embeddings):
            if name in names:
                names.remove(name)

    def rename_column(self, old_name: str, new_name: str) -> None:
        for names in (self.features, self.categorical, self.text, self.embeddings):
            names[:] = [new_name if name == old_name else name for name in names]

    def __or__(self, other: "FeatureSelection") -> "FeatureSelection":
        return FeatureSelection(
            list(dict.fromkeys(self.features + other.features)),
            self.categorical + other.categorical,
            self.text + other.text,
            self.embeddings + other.embeddings,
            self.exclusion_reasons | other.exclusion_reasons,
        )
