"""Find the elements of a multiclass model's vector of probabilities, for a new baseline."""

import json
from collections import Counter

from drift_spark.config.model import ModelConfig
from drift_spark.core.columns.names import PathStep, format_element_name, is_nested_in
from drift_spark.core.errors import ConfigError
from drift_spark.core.privacy.digests import contains_personal_data
from drift_spark.spark.profiling.column_sample import has_container_values, sample_columns
from drift_spark.spark.profiling.reference_rows import ReferenceRows

MAX_CLASSES = 50
"""The limit is low because each class's probability has about 1,000 cells in every window and segment."""
_MIN_COMPLETE_PROPORTION = 0.9
"""The proportion of the sampled vectors that must have exactly the same classes."""


def find_class_score_columns(model: ModelConfig, rows: ReferenceRows) -> list[str]:
    """Return the column name of each class's probability. Empty unless a multiclass model's score has elements."""
    score = model.score
    source = rows.source
    if model.task != "multiclass" or score is None or source.get_type_category(score) == "number":
        return []
    if source.find_field(score) is None:  # The source lists a struct's fields, and not the struct itself.
        names = [field.name for field in source.fields if is_nested_in(field.name, score)]
    else:
        names = [format_element_name(score, step) for step in _sample_element_steps(score, rows)]
    if len(names) > MAX_CLASSES:
        raise ConfigError(
            f"model.score: {score!r} has {len(names):,} classes, and the limit is {MAX_CLASSES}. "
            "Give `model.prediction`, with the likeliest class's probability as the score"
        )
    if model.classes and names and len(model.classes) != len(names):
        raise ConfigError(
            f"model.classes: lists {len(model.classes)} classes, and {score!r} has {len(names)} probabilities"
        )
    return names


def _sample_element_steps(score: str, rows: ReferenceRows) -> tuple[PathStep, ...]:
    """Return the most common set of array indices or map keys in a sample of the column `score`."""
    vectors = sample_columns(rows, [score])[score].values
    if not has_container_values(vectors):
        return ()
    counts_by_steps = Counter(_parse_element_steps(vector) for vector in vectors if vector)
    steps, vector_count = counts_by_steps.most_common(1)[0]
    if vector_count < _MIN_COMPLETE_PROPORTION * counts_by_steps.total() or len(steps) < 2:
        raise ConfigError(f"model.score: {score!r} must have a probability for every class, in every row")
    if any(contains_personal_data(str(step)) for step in steps):
        raise ConfigError(f"model.score: the keys of {score!r} look personal, and would be stored as column names")
    return steps


def _parse_element_steps(vector_json: str) -> tuple[PathStep, ...]:
    """Return the sorted keys of a JSON object, or the indices of a JSON array. Empty for any other text."""
    try:
        vector = json.loads(vector_json)
    except ValueError:
        return ()
    if isinstance(vector, dict):
        return tuple(sorted(vector))
    if isinstance(vector, list):
        return tuple(range(len(vector)))
    return ()
