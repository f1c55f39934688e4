"""Selects a binary model's score from an array, a Vector, a map or a struct of class probabilities."""

from dataclasses import dataclass

from pyspark.sql import types as T

from drift_spark.config.model import ModelConfig
from drift_spark.core.columns.class_names import NEGATIVE_ALIASES, find_positive_index, normalize_class
from drift_spark.core.columns.names import PathStep, is_nested_in
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sources.source import Source


@dataclass(frozen=True, kw_only=True)
class ClassScore(SourceField):
    """The element of `model.score` that is counted in the baseline's bins."""

    step: PathStep
    """Its index or key."""
    positive: SourceField | None
    """The positive class's element, if that is not the counted one. Metrics are computed from it."""


def select_class_score(schema_group: SchemaGroup, model: ModelConfig, baseline_step: PathStep | None) -> SchemaGroup:
    """Rebind the name `model.score` to one element of its container. A scalar score is left unchanged.

    The element is `baseline_step`, on which the baseline's bins were fitted, or else that of the positive class.
    """
    score = model.score or ""
    positive_step = _find_positive_step(schema_group, model)
    if positive_step is None:
        return schema_group
    step = positive_step
    if baseline_step is not None and type(baseline_step) is type(positive_step):
        step = baseline_step
    counted_element = _find_element(schema_group, score, step)
    if counted_element is None:
        return schema_group
    positive = None
    if step != positive_step:
        positive = _find_element(schema_group, score, positive_step)
    return schema_group.with_synonym(score, ClassScore(**vars(counted_element), step=step, positive=positive))


def find_class_score(source: Source, model: ModelConfig) -> ClassScore | None:
    """Return the counted element of `model.score`, or None if the score is a scalar."""
    field = source.find_field(model.score or "")
    return field if isinstance(field, ClassScore) else None


def bind_positive_score(schema_group: SchemaGroup, score: str) -> SchemaGroup:
    """Rebind the name `score` to the positive class's element, if another element is counted."""
    field = schema_group.find_field(score)
    if isinstance(field, ClassScore) and field.positive:
        return schema_group.with_synonym(score, field.positive)
    return schema_group


def _find_positive_step(schema_group: SchemaGroup, model: ModelConfig) -> PathStep | None:
    """Return the positive class's index in an array, or its key in a map or a struct. None for other types."""
    score = model.score or ""
    container = schema_group.find_field(score)
    if container is None:  # A struct is represented only by its fields.
        keys = [field.name[len(score) + 1 :] for field in schema_group.fields if is_nested_in(field.name, score)]
        index = find_positive_index(keys, model.positive)
        return None if index is None else keys[index]
    index = find_positive_index(model.classes or [], model.positive)
    if isinstance(container.type, T.MapType):
        if model.classes and index is not None:
            return model.classes[index]
        return model.positive or "1"
    if not isinstance(container.type, T.ArrayType):
        return None
    if index is not None:
        return index
    return 0 if normalize_class(model.positive or "1").lower() in NEGATIVE_ALIASES else 1


def _find_element(schema_group: SchemaGroup, score: str, step: PathStep) -> SourceField | None:
    container = schema_group.find_field(score)
    if container:
        return container.resolve_element(step)
    return schema_group.find_field(f"{score}.{step}")
