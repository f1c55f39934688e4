"""Describes a set of rows that share one schema: its DataFrame, and the name, SQL and type of each field."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from drift_spark.config.secrets import redact_secrets
from drift_spark.core.bins import TypeCategory
from drift_spark.core.columns.names import PathStep, format_element_name, split_last_step
from drift_spark.core.columns.text_format import TextFormat
from drift_spark.core.errors import ConfigError
from drift_spark.core.file_groups import FileInfo
from drift_spark.core.sql import quote_identifier
from drift_spark.spark.sources.expressions import element_access
from drift_spark.spark.sources.formats.parquet_footers import FileTimeRange

V = TypeVar("V")
MONITORABLE_TYPE_CATEGORIES = ("number", "text", "boolean", "untyped", "empty")
FILE_FINGERPRINT_COLUMN = "_drift_spark_file_stamp"
_SIZE_BITS = 20
_SIZE_MODULUS = 1_000_003
_ROW_INDEX_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__|__natural_order__|Unnamed: 0(\.\d+)*")
_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def is_row_index(name: str) -> bool:
    """Return whether pandas, Dask or pandas-on-Spark saves a frame's unnamed index under `name`."""
    return bool(_ROW_INDEX_PATTERN.fullmatch(name))


class ContainerKey(NamedTuple):
    """A key of a map or a JSON object, or an index of an array, which a row may or may not have."""

    container: str
    step: PathStep
    is_present_sql: str
    """SQL for whether the row has the key, even with a null value."""
    all_keys_sql: str
    """SQL for an array of the container's keys, as strings. For an array, it holds only the last index."""


@dataclass(frozen=True)
class SourceField:
    """A column, a nested field or a container's element, and the SQL that reads it."""

    name: str
    """The name in the config: a.b for a nested field, and `a.b` for a top-level column whose name collides with it."""
    path: tuple[str, ...]
    alias: str
    """The column name in the schema group's frame, or SQL on that frame's columns."""
    type: T.DataType
    type_category: TypeCategory
    is_naive_nanoseconds: bool = False
    """Whether it is a Parquet timestamp without a time zone that Spark reads as a long."""
    error_message: str | None = None
    """The reason why its values cannot be read, if any."""
    is_computed: bool = False
    """Whether it is derived from other columns, and so cannot be read directly from the files."""
    keys: tuple[ContainerKey, ...] = ()
    """The container keys that its value depends on, outermost first."""
    parent_map_sql: str | None = None
    """SQL for the map that holds it, if its value is exactly that of its last key."""
    vector_struct_sql: str | None = None
    """SQL for the underlying struct of an ML Vector, which `type` and `sql` present as an array."""
    element_names: tuple[tuple[int, str], ...] = ()
    """The index and the name of each Vector element that VectorAssembler has named."""

    @property
    def is_wall_clock(self) -> bool:
        """Whether it holds timestamps or dates without a time zone."""
        return self.is_naive_nanoseconds or isinstance(self.type, T.TimestampNTZType | T.DateType)

    @property
    def sql(self) -> str:
        """SQL for the value. Raises ConfigError if the field is unreadable."""
        if self.error_message:
            raise ConfigError(self.error_message)
        return self.alias

    def resolve_element(self, step: PathStep) -> "SourceField | None":
        """Return the element at the key or index `step` of this map, array, Vector or JSON text, if it can exist."""
        if self.error_message:
            return None
        if self.vector_struct_sql:
            element = element_access.resolve_vector_element(self.vector_struct_sql, step)
        else:
            element = element_access.resolve_container_element(self.sql, self.type, step)
        if element is None:
            return None

        name = format_element_name(self.name, step)
        keys = self.keys
        if element.all_keys_sql:
            keys = (*keys, ContainerKey(self.name, step, element.is_present_sql, element.all_keys_sql))
        # Serving systems store numbers in maps of strings, and in JSON.
        type_category = _classify_type(element.type, None, is_text=True)
        return SourceField(
            name,
            (name,),
            element.sql,
            element.type,
            type_category,
            is_computed=True,
            keys=keys,
            parent_map_sql=element.parent_map_sql,
        )


@dataclass(frozen=True)
class SchemaGroup:
    """The rows of a source that share one schema and, for CSV or JSON, one text format."""

    frame: DataFrame
    """One aliased column for each field and each struct, and FILE_FINGERPRINT_COLUMN if the rows come from files."""
    all_fields: tuple[SourceField, ...]
    top_level_columns: tuple[tuple[str, str], ...]
    """The name and the alias of each column that is not nested."""
    text_format: TextFormat | None = None
    """None unless the rows are CSV or JSON."""
    files: Sequence[FileInfo] = ()
    """Empty for a table or a DataFrame."""
    unresolved_columns: tuple[tuple[str, str], ...] = ()
    """The name of each of the config's `columns` that cannot be computed on these rows, and Spark's reason."""
    time_ranges: Mapping[FileInfo, Mapping[str, FileTimeRange]] = dataclasses.field(default_factory=dict)
    """The time ranges in the Parquet footers, by file and column."""
    is_filtered: bool = False
    """Whether the frame may lack some rows of the files."""

    @classmethod
    def from_frame(
        cls,
        frame: DataFrame,
        *,
        files: Sequence[FileInfo] = (),
        text_format: TextFormat | None = None,
        footer_types: Mapping[str, pa.DataType] | None = None,
        unreadable_columns: Mapping[str, str] | None = None,
    ) -> "SchemaGroup":
        """Alias the columns of `frame`, and create a field for each leaf of its schema.

        `footer_types` maps columns to the types that `files` declare. `unreadable_columns` maps each column of `files`
        that `frame` lacks to the reason.
        """
        aliases = []
        columns_by_alias = {}
        for index, column in enumerate(frame.schema):
            if column.name == FILE_FINGERPRINT_COLUMN:
                aliases.append(FILE_FINGERPRINT_COLUMN)
            else:
                alias = f"_ds{index}"
                aliases.append(alias)
                columns_by_alias[alias] = column

        fields, projections = _build_fields(columns_by_alias, footer_types or {}, is_text=text_format is not None)
        for name, reason in (unreadable_columns or {}).items():
            message = f"Spark cannot read the column {name!r} of {redact_secrets(files[0].path)}: it {reason}"
            fields.append(SourceField(name, (name,), "NULL", T.BinaryType(), "unsupported", error_message=message))

        frame = frame.toDF(*aliases)
        if projections:
            frame = frame.selectExpr("*", *projections)
        frame, fields = _convert_vectors_to_arrays(frame, fields)

        vector_aliases = {field.path: field.alias for field in fields if field.vector_struct_sql}
        top_level_columns = tuple(
            (column.name, vector_aliases.get((column.name,), alias)) for alias, column in columns_by_alias.items()
        )
        return cls(frame, tuple(fields), top_level_columns, text_format, files)

    def with_filtered_frame(self, frame: DataFrame) -> "SchemaGroup":
        """Return a copy with `frame`, which holds a subset of the rows."""
        return replace(self, frame=frame, is_filtered=True)

    def generate_alias(self) -> str:
        """Return an unused alias for the next column that is added to the frame."""
        return f"_ds_new{len(self.frame.columns)}"

    def with_column(
        self, name: str, alias: str, *, is_text: bool = False, keys: tuple[ContainerKey, ...] = ()
    ) -> "SchemaGroup":
        """Register the frame's column `alias` as the computed column `name`, replacing any column of that name.

        With `is_text`, strings are "untyped", so they may be parsed as numbers.
        """
        column = T.StructField(name, self.frame.schema[alias].dataType)
        fields = []
        for leaf in _iterate_leaves(column, None):
            field = SourceField(
                ".".join(leaf.path),
                leaf.path,
                _build_leaf_sql(alias, leaf.path),
                leaf.spark_type,
                _classify_type(leaf.spark_type, None, is_text),
                is_computed=True,
                keys=keys,
            )
            fields.append(field)
        frame, fields = _convert_vectors_to_arrays(self.frame, fields)
        column_sql = fields[0].alias if fields[0].path == (name,) else alias
        return replace(self, frame=frame)._replace_column(name, column_sql, fields)

    def with_synonym(self, name: str, field: SourceField) -> "SchemaGroup":
        """Register `field` under the additional `name`, with the same decimal mark and date order."""
        text_format = self.text_format
        if text_format:
            old_key = field.name.lower()
            new_key = name.lower()
            text_format = replace(
                text_format,
                decimal_by_column=_copy_entry(text_format.decimal_by_column, old_key, new_key),
                day_first=_copy_entry(text_format.day_first, old_key, new_key),
            )
        synonym = replace(field, name=name, path=(name,), is_computed=True)
        return replace(self, text_format=text_format)._replace_column(name, field.sql, [synonym])

    def without_column(self, name: str) -> "SchemaGroup":
        """Unregister the column `name`, in any letter case, and its nested fields. The frame is unchanged."""
        lower_name = name.lower()
        fields = [field for field in self.all_fields if lower_name not in (field.path[0].lower(), field.name.lower())]
        columns = [(column, alias) for column, alias in self.top_level_columns if column.lower() != lower_name]
        return replace(self, all_fields=tuple(fields), top_level_columns=tuple(columns))

    def _replace_column(self, name: str, sql: str, fields: Sequence[SourceField]) -> "SchemaGroup":
        remainder = self.without_column(name)
        return replace(
            remainder,
            all_fields=(*remainder.all_fields, *fields),
            top_level_columns=(*remainder.top_level_columns, (name, sql)),
        )

    @cached_property
    def fields(self) -> tuple[SourceField, ...]:
        """The fields except a saved row index, whose presence depends on how the writer's frame was filtered."""
        return tuple(field for field in self.all_fields if not is_row_index(field.name))

    @property
    def is_text(self) -> bool:
        """Whether the rows are CSV or JSON."""
        return self.text_format is not None

    @property
    def location(self) -> str:
        """The name of these rows in a message: the path of the first file, without credentials."""
        return redact_secrets(self.files[0].path) if self.files else "the source"

    def find_field(self, name: str) -> SourceField | None:
        """Return the field or the container element `name`, or None if there is none.

        Letter case matters only in keys, and between columns that differ in nothing else. Any key of a map or of JSON
        text resolves, since only the data shows whether it exists.
        """
        for lookup_key in (name, name.lower()):
            if lookup_key in self._fields_by_name:
                return self._fields_by_name[lookup_key]
        container_and_step = split_last_step(name)
        if container_and_step is None:
            return None
        container_name, step = container_and_step
        if container := self.find_field(container_name):
            return container.resolve_element(step)
        return self._fields_by_name.get(f"{container_name}.{step}".lower())

    @cached_property
    def _fields_by_name(self) -> dict[str, SourceField]:
        """Each field by its name and by its quoted path, both in the original case and in lower case."""
        by_quoted_path = {".".join(map(quote_identifier, field.path)): field for field in self.all_fields}
        by_exact_name = by_quoted_path | {field.name: field for field in self.all_fields}
        by_lower_name = {name.lower(): field for name, field in by_exact_name.items()}
        return by_lower_name | by_exact_name


def add_file_fingerprint(frame: DataFrame) -> DataFrame:
    """Add FILE_FINGERPRINT_COLUMN, as in `compute_file_fingerprint`, if `frame` has file metadata."""
    modified_sql = "unix_millis(_metadata.file_modification_time)"
    fingerprint_sql = f"shiftleft({modified_sql}, {_SIZE_BITS}) | _metadata.file_size % {_SIZE_MODULUS}"
    try:
        fingerprinted_frame = frame.selectExpr("*", f"{fingerprint_sql} AS {FILE_FINGERPRINT_COLUMN}")
        fingerprinted_frame.schema  # noqa: B018 - Spark Connect analyses lazily
    except AnalysisException:
        return frame
    return fingerprinted_frame


def compute_file_fingerprint(file: FileInfo) -> int:
    """Return a number that increases with the modification time of `file`, and changes with its size."""
    return (file.modified << _SIZE_BITS) | (file.size % _SIZE_MODULUS)


def decode_modification_time(fingerprint: int) -> float:
    """Return the modification time in a file's `fingerprint`, in epoch seconds."""
    return (fingerprint >> _SIZE_BITS) / 1000


class _Leaf(NamedTuple):
    """A field of a schema that is not a struct."""

    path: tuple[str, ...]
    spark_type: T.DataType
    footer_type: pa.DataType | None


def _build_fields(
    columns_by_alias: Mapping[str, T.StructField], footer_types: Mapping[str, pa.DataType], *, is_text: bool
) -> tuple[list[SourceField], list[str]]:
    """Return a field for each leaf of the columns, and the SQL projections that nested fields and durations need."""
    aliased_leaves = []
    element_names: dict[tuple[str, ...], tuple[tuple[int, str], ...]] = {}
    for alias, column in columns_by_alias.items():
        element_names[(column.name,)] = element_access.get_ml_attribute_names(column)
        for leaf in _iterate_leaves(column, footer_types.get(column.name)):
            aliased_leaves.append((alias, leaf))
    path_counts = Counter(leaf.path for _, leaf in aliased_leaves)
    nested_names = {".".join(path) for path in path_counts if len(path) > 1}

    fields = []
    projections: list[str] = []
    for alias, (path, spark_type, footer_type) in aliased_leaves:
        name = ".".join(path)
        if len(path) == 1 and name in nested_names:
            name = quote_identifier(name)
        value_sql = _build_leaf_sql(alias, path)
        if isinstance(footer_type, pa.DurationType):  # Spark reads the raw number, in the unit of each file.
            value_sql = f"CAST({value_sql} AS DOUBLE) * {_NANOSECONDS_PER_UNIT[footer_type.unit]}"
            spark_type = T.DoubleType()

        error_message = None
        if path_counts[path] > 1:
            error_message = f"There are {path_counts[path]} columns named {name!r}. Rename or drop all but one"
        elif value_sql != alias:
            alias = f"_ds_{len(projections)}"
            projections.append(f"{value_sql} AS {alias}")

        type_category = _classify_type(spark_type, footer_type, is_text)
        is_nanoseconds = type_category == "time" and isinstance(spark_type, T.LongType)
        field = SourceField(
            name,
            path,
            alias,
            spark_type,
            type_category,
            is_naive_nanoseconds=is_nanoseconds and footer_type is not None and footer_type.tz is None,
            error_message=error_message,
            element_names=element_names.get(path, ()),
        )
        fields.append(field)
    return fields, projections


def _build_leaf_sql(column_alias: str, path: tuple[str, ...]) -> str:
    return ".".join([column_alias, *map(quote_identifier, path[1:])])


def _copy_entry(mapping: Mapping[str, V], old_key: str, new_key: str) -> dict[str, V]:
    """Return a copy of `mapping` in which `new_key` has the value of `old_key`, if that is present."""
    result = dict(mapping)
    if old_key in mapping:
        result[new_key] = mapping[old_key]
    return result


def _convert_vectors_to_arrays(frame: DataFrame, fields: Sequence[SourceField]) -> tuple[DataFrame, list[SourceField]]:
    """Present each ML Vector as an array. SQL cannot access a Vector until it is unwrapped, which needs no MLlib."""
    converted_fields = list(fields)
    for index, field in enumerate(fields):
        if not element_access.is_vector_type(field.type) or field.error_message:
            continue
        struct_sql = field.alias
        if isinstance(field.type, T.UserDefinedType):
            struct_sql = f"_ds_vector{len(frame.columns)}"
            frame = frame.withColumn(struct_sql, F.unwrap_udt(F.expr(field.alias)))
        array_sql = element_access.vector_to_array_sql(struct_sql)
        array_type = T.ArrayType(T.DoubleType())
        converted_fields[index] = replace(field, alias=array_sql, type=array_type, vector_struct_sql=struct_sql)
    return frame, converted_fields


def _iterate_leaves(field: T.StructField, footer_type: pa.DataType | None) -> Iterator[_Leaf]:
    """Yield the leaves of `field`, depth first. An ML Vector is a leaf."""
    if not isinstance(field.dataType, T.StructType) or element_access.is_vector_type(field.dataType):
        yield _Leaf((field.name,), field.dataType, footer_type)
        return
    child_footer_types = {}
    if isinstance(footer_type, pa.StructType):
        child_footer_types = {child.name: child.type for child in footer_type}
    for child in field.dataType:
        for leaf in _iterate_leaves(child, child_footer_types.get(child.name)):
            yield leaf._replace(path=(field.name, *leaf.path))


def _classify_type(spark_type: T.DataType, footer_type: pa.DataType | None, is_text: bool) -> TypeCategory:
    if isinstance(spark_type, T.NullType) or (footer_type is not None and pa.types.is_null(footer_type)):
        return "empty"
    if isinstance(spark_type, T.DateType | T.TimestampType | T.TimestampNTZType):
        return "time"
    if isinstance(footer_type, pa.TimestampType):  # Spark reads nanosecond timestamps as longs.
        return "time"
    if isinstance(spark_type, T.StringType | T.VarcharType | T.CharType):
        return "untyped" if is_text else "text"
    if isinstance(spark_type, T.NumericType):
        return "number"
    if isinstance(spark_type, T.BooleanType):
        return "boolean"
    return "unsupported"
