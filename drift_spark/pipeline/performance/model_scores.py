"""Find the bin specs of a baseline that hold the model's scores, and the class of each."""

from collections.abc import Sequence
from dataclasses import dataclass

from drift_spark.config.model import ModelConfig
from drift_spark.core.bins import BinSpec
from drift_spark.core.columns.names import PathStep, is_nested_in, split_last_step
from drift_spark.core.errors import ConfigError


@dataclass(frozen=True)
class ModelScores:
    """The model's score columns in one baseline."""

    class_columns: dict[str, str]
    """For a multiclass model with a vector of probabilities, the column of each class's element. Otherwise empty."""
    bin_specs: list[BinSpec]
    """The bin specs of those elements, or of a binary model's score. Empty if one had no value in the reference."""


def find_model_scores(model: ModelConfig, bin_specs: Sequence[BinSpec]) -> ModelScores:
    """Select the scores from `bin_specs`. Raises ConfigError if a multiclass model's classes cannot be determined."""
    class_columns = _find_class_columns(model, bin_specs) if model.task == "multiclass" else {}
    score_names = [model.score or ""] if model.task == "binary" else list(class_columns.values())
    bin_specs_by_name = {bin_spec.name: bin_spec for bin_spec in bin_specs}
    score_bin_specs = []
    for name in score_names:
        bin_spec = bin_specs_by_name.get(name)
        if bin_spec is None or not bin_spec.cuts:
            return ModelScores(class_columns, [])
        score_bin_specs.append(bin_spec)
    return ModelScores(class_columns, score_bin_specs)


def _find_class_columns(model: ModelConfig, bin_specs: Sequence[BinSpec]) -> dict[str, str]:
    """Map each class to the column of its probability.

    The classes of a map are its keys. Those of an array are `model.classes`, or else its indices.
    """
    score = model.score or ""
    columns_by_step = {}
    for bin_spec in bin_specs:
        if bin_spec.role == "score" and is_nested_in(bin_spec.name, score):
            columns_by_step[_get_element_step(score, bin_spec.name)] = bin_spec.name
    if not columns_by_step and not model.prediction:
        raise ConfigError(
            f"model.score: {model.score!r} holds one value per row. The labels of a multiclass model need a "
            "probability for each class there, as an array, a Vector or a map, or else `model.prediction`"
        )
    is_array = any(isinstance(step, int) for step in columns_by_step)
    if not (model.classes and is_array):
        return {str(step): column for step, column in columns_by_step.items()}
    if len(model.classes) != len(columns_by_step):
        raise ConfigError(
            f"model.classes: lists {len(model.classes)} classes, "
            f"and {model.score!r} has {len(columns_by_step)} probabilities"
        )
    return {class_name: columns_by_step[index] for index, class_name in enumerate(model.classes)}


def _get_element_step(score: str, element_name: str) -> PathStep:
    """Return the index, key or field name of `element_name` within the column `score`."""
    container, step = split_last_step(element_name) or ("", "")
    if container.lower() == score.lower():
        return step
    return element_name[len(score) + 1 :]  # The name of a struct's field may itself contain dots.
