"""Reads CSV and JSON with every value as a string, because Spark's type inference reads 1,5 as 15.

Files with different layouts are read separately, because Spark binds CSV columns by position.
"""

import codecs
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from drift_spark.config.secrets import redact_secrets
from drift_spark.core.columns.text_format import TextFormat, merge_text_formats
from drift_spark.core.errors import ConfigError, DriftError
from drift_spark.core.file_groups import FileInfo
from drift_spark.core.sql import build_in_list_sql, quote_identifier, quote_literal
from drift_spark.spark.error_messages import SQL_ERROR_PREFIX
from drift_spark.spark.sources.file_listing import FileListing
from drift_spark.spark.sources.formats.csv_layout import CsvLayout, detect_csv_layout
from drift_spark.spark.sources.formats.json_layout import detect_json_layout
from drift_spark.spark.sources.formats.locale_detection import LocaleEvidence, resolve_text_formats
from drift_spark.spark.sources.schema_groups import SchemaGroup, add_file_fingerprint
from drift_spark.spark.sources.storage import escape_glob

_SAMPLE_BYTES = 100_000
_EXTENDED_SAMPLE_BYTES = 2_000_000
"""The sample size if _SAMPLE_BYTES hold fewer than _MIN_SAMPLE_LINES lines."""
_MIN_SAMPLE_LINES = 20
_SPARK_SAMPLE_LINES = 500
"""The sample size for a file that only Spark can read."""
_MAX_CACHED_ROW_BYTES = 4000
"""Spark caches 10,000 rows at a time, which must fit in memory."""
_ARROW_CODECS_BY_EXTENSION = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd"}
_HADOOP_CODEC_EXTENSIONS = ("deflate", "lz4", "snappy")
_BINARY_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\x1f\x8b": "compressed with gzip. End its name in .gz",
    b"PAR1\x15": "Parquet. Check source.format",
}


class TextReadResult(NamedTuple):
    schema_groups: list[SchemaGroup]
    notes: list[str]
    should_cache: bool


class _FileSample(NamedTuple):
    """The properties that are inferred from the first lines of a file."""

    layout: CsvLayout | bool
    """The layout of a CSV file or, for JSON, whether a document spans several lines."""
    evidence: LocaleEvidence
    mean_row_bytes: float


class _GroupKey(NamedTuple):
    """What the files of one schema group have in common."""

    layout: CsvLayout | bool
    locale_key: Hashable
    partition_columns: tuple[str, ...]


def read_text_schema_groups(
    listing: FileListing, files: Sequence[FileInfo], baseline_format: TextFormat | None
) -> TextReadResult:
    """Read `files` as one schema group for each combination of layout, locale and partition columns."""
    samples = _sample_files(listing, files, baseline_format)
    evidence = [sample.evidence for sample in samples.values()]
    text_formats, notes = resolve_text_formats(evidence, listing.config.decimal, baseline_format)

    groups = defaultdict[_GroupKey, dict[FileInfo, TextFormat]](dict)
    for (file, sample), text_format in zip(samples.items(), text_formats, strict=True):
        key = _GroupKey(sample.layout, _build_locale_key(text_format), listing.get_partition_columns(file))
        groups[key][file] = text_format

    schema_groups = []
    for key, formats_by_file in groups.items():
        group_files = list(formats_by_file)
        if isinstance(key.layout, CsvLayout):
            frame = _load_csv(listing, key.layout, group_files)
        else:
            frame = _load_json(listing, key.layout, group_files)
        group_format = merge_text_formats(formats_by_file.values())
        schema_groups.append(SchemaGroup.from_frame(frame, files=group_files, text_format=group_format))

    should_cache = all(sample.mean_row_bytes <= _MAX_CACHED_ROW_BYTES for sample in samples.values())
    return TextReadResult(schema_groups, notes, should_cache)


def _sample_files(
    listing: FileListing, files: Sequence[FileInfo], baseline_format: TextFormat | None
) -> dict[FileInfo, _FileSample]:
    """Analyze the first lines of each of `files`. Blank files are omitted."""

    def sample_stream(file: FileInfo, stream: Any) -> _FileSample | None:
        if file.path.endswith(_HADOOP_CODEC_EXTENSIONS):
            return sample_with_spark(file)
        return _analyze_head(listing, redact_secrets(file.path), _read_first_lines(file, stream), baseline_format)

    def sample_with_spark(file: FileInfo) -> _FileSample | None:
        lines = listing.spark.read.text(escape_glob(file.path))
        rows = lines.selectExpr("CAST(value AS BINARY)").take(_SPARK_SAMPLE_LINES)
        head = b"\n".join(row[0] for row in rows)
        return _analyze_head(listing, redact_secrets(file.path), head, baseline_format)

    samples = listing.storage.map_file_streams(files, sample_stream, sample_with_spark)
    return {file: sample for file, sample in zip(files, samples, strict=True) if sample}


def _build_locale_key(text_format: TextFormat) -> Hashable:
    """Return a key that is equal for formats under which every value is parsed the same way."""
    comma_columns = frozenset(name for name, mark in text_format.decimal_by_column.items() if mark == ",")
    point_columns = None
    if text_format.decimal == ",":
        point_columns = frozenset(text_format.decimal_by_column) - comma_columns
    return comma_columns, point_columns, frozenset(text_format.day_first.items())


def _read_first_lines(file: FileInfo, stream: Any) -> bytes:
    """Read and decompress the beginning of `file`, without a trailing partial line."""
    extension = file.path.rpartition(".")[2]
    byte_limit = _SAMPLE_BYTES
    try:
        with pa.input_stream(stream, compression=_ARROW_CODECS_BY_EXTENSION.get(extension)) as content:
            head = bytes(content.read(byte_limit))
            if len(head) == byte_limit and head.count(b"\n") < _MIN_SAMPLE_LINES:
                byte_limit = _EXTENDED_SAMPLE_BYTES
                head += content.read(byte_limit - len(head))
    except OSError as error:
        raise DriftError(f"{redact_secrets(file.path)} cannot be read: {error}") from None
    last_line_break = max(head.rfind(b"\n"), head.rfind(b"\r"))
    if len(head) == byte_limit and last_line_break > 0:
        return head[: last_line_break + 1]
    return head


def _analyze_head(
    listing: FileListing, file_name: str, head: bytes, baseline_format: TextFormat | None
) -> _FileSample | None:
    """Detect a file's layout and locale from `head`, its first lines. Return None if they are only whitespace."""
    text = _decode_head(file_name, head, listing.options)
    if listing.format == "json":
        json_layout = detect_json_layout(file_name, text)
        if json_layout is None:
            return None
        evidence = LocaleEvidence.from_sample(file_name, None, json_layout.column_samples)
        object_count = max(text.count("}"), 1)
        return _FileSample(json_layout.multiline, evidence, len(head) / object_count)

    baseline_separator = baseline_format.separator if baseline_format else None
    csv_layout = detect_csv_layout(file_name, text, listing.options, baseline_separator)
    if csv_layout is None:
        return None
    evidence = LocaleEvidence.from_sample(file_name, csv_layout.separator, csv_layout.get_column_samples())
    line_count = len(csv_layout.sample_rows) + 1
    return _FileSample(replace(csv_layout, sample_rows=[]), evidence, len(head) / line_count)


def _decode_head(file_name: str, head: bytes, options: Mapping[str, str]) -> str:
    """Decode `head` with the encoding in `options`, and strip a byte order mark."""
    for signature, description in _BINARY_SIGNATURES.items():
        if head.startswith(signature):
            raise DriftError(f"{file_name} is not text, but {description}")
    encoding = options.get("encoding") or options.get("charset") or "utf-8"
    try:
        decoder = codecs.getincrementaldecoder(encoding)()
        return decoder.decode(head).lstrip("\ufeff")
    except (UnicodeError, LookupError):
        raise ConfigError(
            f"{file_name} is not {encoding} text. Set source.options.encoding, often to windows-1252 or utf-16"
        ) from None


def _load_json(listing: FileListing, multiline: bool, files: Sequence[FileInfo]) -> DataFrame:
    default_options = {"primitivesasstring": "true", "mode": "FAILFAST", "multiline": str(multiline).lower()}
    return add_file_fingerprint(listing.load_files(files, default_options | listing.options))


def _load_csv(listing: FileListing, layout: CsvLayout, files: Sequence[FileInfo]) -> DataFrame:
    """Load the data rows of `files`, with the column names in `layout.header`. Unnamed columns are dropped."""
    default_options = {
        "sep": layout.separator,
        "multiline": "true",
        "escape": '"',
        "mode": "PERMISSIVE",
        "linesep": layout.line_end,  # Spark would assume the first line's ending for all lines.
        "ignoreleadingwhitespace": "true",
        "ignoretrailingwhitespace": "true",
    }
    options = default_options | listing.options | {"header": "false"}
    aliases = [f"_cell{index}" for index in range(len(layout.header))]
    schema = T.StructType([T.StructField(alias, T.StringType()) for alias in [*aliases, "_extra"]])
    frame = add_file_fingerprint(listing.load_files(files, options, schema))

    names_by_alias = {alias: name for alias, name in zip(aliases, layout.header, strict=True) if name}
    is_data_row = _build_data_row_sql(layout, aliases, names_by_alias)
    frame = frame.where(f"IF(_extra IS NULL, {is_data_row}, {_build_extra_cell_error_sql(layout)} IS NULL)")

    # Keep the partition columns that the header does not shadow, and the file fingerprint.
    reserved_names = {*aliases, "_extra", *(name.lower() for name in names_by_alias.values())}
    other_columns = [name for name in frame.columns if name.lower() not in reserved_names]
    frame = frame.selectExpr(*names_by_alias, *map(quote_identifier, other_columns))
    return frame.toDF(*names_by_alias.values(), *other_columns)


def _build_data_row_sql(layout: CsvLayout, aliases: Sequence[str], names_by_alias: Mapping[str, str]) -> str:
    """Return SQL that is false for blank lines, titles and the header, which are matched by value at any position."""
    # The first name may follow a byte order mark. The last two of the others identify the header.
    compared_columns = list(names_by_alias.items())[1:][-2:]
    is_header = " AND ".join(f"{alias} <=> {quote_literal(name)}" for alias, name in compared_columns)
    titles = []
    for title in layout.titles:
        titles.extend([title, f"\ufeff{title}"])
    is_title = f"coalesce({build_in_list_sql(aliases[0], titles)} AND {aliases[-1]} IS NULL, false)"
    return f"coalesce({', '.join(aliases)}) IS NOT NULL AND NOT ({is_header}) AND NOT {is_title}"


def _build_extra_cell_error_sql(layout: CsvLayout) -> str:
    """Return SQL that raises the error for a line with more cells than the header."""
    prefix = quote_literal(f"{SQL_ERROR_PREFIX}A line of ")
    suffix = quote_literal(
        f" has more cells than its header, which has {len(layout.header)}. "
        f"Quote cells that hold {layout.separator!r}, or set source.options.sep"
    )
    return f"raise_error(concat({prefix}, _metadata.file_path, {suffix}))"
