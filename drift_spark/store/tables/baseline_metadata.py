"""The metadata of a baseline, which is stored as JSON in the column `terms`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from drift_spark.core.bins import TypeCategory
from drift_spark.core.calendar.windows import Span, Window
from drift_spark.core.columns.descriptors import FittedDescriptors
from drift_spark.core.columns.text_format import TextFormat
from drift_spark.core.counts import Segment


class SourceBinding(BaseModel):
    """The location of the source that a monitor reads."""

    location: str
    """An absolute path or a table name, without credentials."""
    path_from_store: str | None = None
    """The same path relative to `store.path`. None if the source or the store is in a catalog."""


class BaselineMetadata(BaseModel):
    """Everything that is frozen with a baseline except its counts.

    The field names are stored. A field that a later release adds needs a default, because older baselines lack it.
    """

    model_config = ConfigDict(populate_by_name=True)

    comparable: dict[str, str | None]
    """By config key, the settings that must be unchanged for rows to be comparable with the baseline."""
    fit_settings: dict[str, Any] = Field(validation_alias="recipe")
    """By config key, the settings with which the baseline was fitted. Changing one requires a new baseline."""
    default_features: list[str]
    """All features except the model's outputs and the elements of a multiclass model's score."""
    opened: list[str] = []
    """The configured columns that expand to several features: text, embeddings, and whole structs, maps or arrays."""
    columns: dict[str, dict[str, str]] = {}
    """The config's `columns`, under the keys source, reference and labels."""
    score_elements: dict[str, int | str | None] = {}
    """By a binary model's score column, the index or key that its bins were fitted on. None for a scalar score."""
    descriptors: FittedDescriptors = FittedDescriptors()
    families: dict[str, TypeCategory]
    """The type category of each feature's column, in feature order."""
    segments: list[Segment]
    source_columns: list[str] | None
    """The source's columns, including the keys of monitored maps and JSON. None if the source did not exist yet."""
    source_binding: SourceBinding | None = None
    """None until a run has read a source that has a path or a table name."""
    date_partition: str | None
    reference_span: Span | None
    scoring_start: int | None
    """The reference's end; None if the reference is a separate table."""
    calibration_windows: list[Window]
    calibrated_on_reference: bool
    long_tailed: list[str] = []
    """The features and segment columns with so many values that each may identify a person."""
    show_values: list[str] = []
    text_formats: dict[str, TextFormat] = {}
    """The detected formats of CSV or JSON files, under the keys source, reference and labels."""
    learned_importance: dict[str, float] = {}
    """The feature importance learned from the reference. It applies whenever the config specifies none."""
    performance: dict[str, Any] | None = None
    joint: dict[str, Any] | None = None
