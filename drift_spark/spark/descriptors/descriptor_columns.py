"""Adds the descriptors of text and embedding columns to a source, as ordinary columns."""

from collections.abc import Sequence
from dataclasses import replace

from drift_spark.core.columns.descriptors import (
    EMBEDDING_DESCRIPTORS,
    TEXT_DESCRIPTORS,
    FittedDescriptors,
    get_descriptor_names,
)
from drift_spark.spark.descriptors.embeddings import (
    build_embedding_descriptors,
    field_to_vector_sql,
    fit_embedding_clusters,
)
from drift_spark.spark.descriptors.text_descriptors import build_text_descriptors_sql, fit_vocabulary
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField
from drift_spark.spark.sources.source import Source

TEXT_TYPE_CATEGORIES = ("text", "untyped", "empty")


def fit_descriptors(reference: ReferenceRows, text: Sequence[str], embeddings: Sequence[str]) -> FittedDescriptors:
    """Fit a vocabulary to each column in `text`, and clusters to each column in `embeddings`."""
    return FittedDescriptors(
        vocabularies={column: fit_vocabulary(reference, column) for column in text},
        clusters={column: fit_embedding_clusters(reference, column) for column in embeddings},
    )


def add_descriptor_columns(source: Source, descriptors: FittedDescriptors) -> Source:
    """Return `source` with descriptor columns, which replace any from another baseline.

    Spark computes only the descriptors that a scan reads.
    """
    schema_groups = [_add_descriptors(schema_group, descriptors) for schema_group in source.schema_groups]
    return replace(source, schema_groups=schema_groups)


def _add_descriptors(schema_group: SchemaGroup, descriptors: FittedDescriptors) -> SchemaGroup:
    for column, vocabulary in descriptors.vocabularies.items():
        field = schema_group.find_field(column)
        if field is None:
            continue
        if field.type_category in TEXT_TYPE_CATEGORIES:
            sql_by_descriptor = build_text_descriptors_sql(field.sql, vocabulary)
            schema_group = _add_columns(schema_group, column, field, sql_by_descriptor)
        else:
            schema_group = _mark_unsupported(schema_group, get_descriptor_names(column, TEXT_DESCRIPTORS), field)

    for column, clusters in descriptors.clusters.items():
        field = schema_group.find_field(column)
        if field is None:
            continue
        vector_sql = field_to_vector_sql(field)
        if vector_sql:
            prefix = schema_group.generate_alias()
            frame, sql_by_descriptor = build_embedding_descriptors(schema_group.frame, vector_sql, clusters, prefix)
            schema_group = _add_columns(replace(schema_group, frame=frame), column, field, sql_by_descriptor)
        else:
            schema_group = _mark_unsupported(schema_group, get_descriptor_names(column, EMBEDDING_DESCRIPTORS), field)
    return schema_group


def _add_columns(
    schema_group: SchemaGroup, column: str, field: SourceField, sql_by_descriptor: dict[str, str]
) -> SchemaGroup:
    """Add a column named `<column>.<descriptor>` for each entry of `sql_by_descriptor`."""
    aliases = {descriptor: f"{schema_group.generate_alias()}_{descriptor}" for descriptor in sql_by_descriptor}
    expressions = [f"{sql} AS {aliases[descriptor]}" for descriptor, sql in sql_by_descriptor.items()]
    schema_group = replace(schema_group, frame=schema_group.frame.selectExpr("*", *expressions))
    for descriptor, alias in aliases.items():
        schema_group = schema_group.with_column(f"{column}.{descriptor}", alias, keys=field.keys)
    return schema_group


def _mark_unsupported(schema_group: SchemaGroup, names: Sequence[str], field: SourceField) -> SchemaGroup:
    """Give the descriptors `names` an unsupported type, so that each reports its column's change as `type_changed`."""
    null_field = replace(field, type_category="unsupported", alias="NULL", error_message=None, parent_map_sql=None)
    for name in names:
        schema_group = schema_group.with_synonym(name, null_field)
    return schema_group
