"""Read a CSV file of feature importance, with two columns: the feature's name and its value."""

import math
import re
from pathlib import Path

from pyspark.sql import SparkSession

from drift_spark.config.load import is_remote
from drift_spark.config.secrets import redact_secrets
from drift_spark.core.errors import ConfigError
from drift_spark.spark.sources.expressions.value_sql import MISSING_NUMBER_TOKENS
from drift_spark.spark.sources.formats.csv_layout import detect_csv_layout
from drift_spark.spark.sources.formats.locale_detection import LocaleEvidence
from drift_spark.spark.sources.storage import read_bytes
from drift_spark.stats.importance import is_sum_of, is_total_label

MAX_FILE_BYTES = 5_000_000
_FORMAT_HINT = "It must be CSV with two columns: a feature's name, and its importance"


def read_importance(spark: SparkSession, location: str) -> dict[str, float]:
    """Read and parse the local or remote file at `location`. Raises ConfigError if it is unreadable or malformed."""
    error_prefix = f"importance: {redact_secrets(location)}"
    try:
        if is_remote(location):
            content = read_bytes(spark, location)
        else:
            with Path(location).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{error_prefix} is over the limit of {MAX_FILE_BYTES:,} bytes. {_FORMAT_HINT}")
        return parse_importance(error_prefix, content.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{error_prefix} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{error_prefix} is not text in UTF-8. Save it as CSV in UTF-8") from None


def parse_importance(error_prefix: str, text: str) -> dict[str, float]:
    """Parse CSV `text` into each feature's importance. Every error message starts with `error_prefix`.

    The columns may come in either order, with or without a header, title lines and a saved row index.
    """
    try:
        layout = detect_csv_layout(error_prefix, text, {"header": "false"}, _guess_separator(text))
    except ConfigError:
        layout = None
    if layout is None:
        raise ConfigError(f"{error_prefix} is empty, or has a single column. {_FORMAT_HINT}")
    names, values = _extract_names_and_values(error_prefix, layout.sample_rows, len(layout.header))
    decimal_mark = _detect_decimal_mark(error_prefix, layout.separator, values)

    importance_by_name: dict[str, float] = {}
    for name, value in zip(names, values, strict=True):
        if decimal_mark is None and "," in value:
            raise ConfigError(
                f"{error_prefix} has a comma that could mark decimals or thousands. Write plain numbers such as 1234.5",
                example=value,
            )
        importance = _parse_number(error_prefix, value, has_decimal_comma=decimal_mark == ",")
        if name not in importance_by_name:
            importance_by_name[name] = importance
            continue
        # A repeated name is allowed only for a totals row, which may share its name with a feature.
        is_totals_row = is_total_label(name) and is_sum_of(importance, list(importance_by_name.values()))
        if not is_totals_row:
            raise ConfigError(f"{error_prefix} lists a feature twice. Keep one line for each", example=name)
    return importance_by_name


def _guess_separator(text: str) -> str:
    """Prefer any other separator to the comma: in a line such as `age;0,4`, the comma is the decimal mark."""
    for separator in "\t;|":
        if separator in text:
            return separator
    return ","


def _detect_decimal_mark(error_prefix: str, separator: str, values: list[str]) -> str | None:
    """Return the decimal mark of `values`, or None if they do not determine it."""
    numbers = [value.rstrip("% ") for value in values]
    evidence = LocaleEvidence.from_sample(error_prefix, separator, {"": numbers})
    return evidence.decimal_by_column.get("")


def _extract_names_and_values(
    error_prefix: str, rows: list[list[str]], column_count: int
) -> tuple[list[str], list[str]]:
    """Return the column of feature names and the column of values, without the header."""
    data_rows = _select_data_rows(error_prefix, rows, column_count)
    header = []
    if data_rows and _is_header(data_rows[0]):
        header = [cell.lower() for cell in data_rows[0]]
        data_rows = data_rows[1:]
    columns = [list(column) for column in zip(*data_rows, strict=True)]
    if "feature" in header and "importance" in header and columns:
        return columns[header.index("feature")], columns[header.index("importance")]

    columns = [column for column in columns if any(column)]
    if len(columns) == 3 and all(cell.isdigit() for cell in columns[0]):  # pandas saves its row index first.
        columns = columns[1:]
    if len(columns) != 2:
        raise ConfigError(f"{error_prefix} has {len(columns) or 'no'} columns of names and numbers. {_FORMAT_HINT}")
    names, values = sorted(columns, key=_count_numeric_cells)
    return names, values


def _select_data_rows(error_prefix: str, rows: list[list[str]], column_count: int) -> list[list[str]]:
    """Return the rows with two or more non-empty cells, padded or truncated to `column_count`.

    A row with one cell is a title, a footnote, a feature without a value, or the header of a pandas Series.
    """
    data_rows = []
    for row in rows:
        if any(row[column_count:]):
            raise ConfigError(f"{error_prefix} has a line with more cells than the others. {_FORMAT_HINT}")
        nonempty_cells = [cell for cell in row if cell]
        if len(nonempty_cells) > 1:
            padded_row = row + [""] * column_count
            data_rows.append(padded_row[:column_count])
    return data_rows


def _is_header(row: list[str]) -> bool:
    """Return whether `row` has no number, or has the names that pandas gives unnamed columns: `index`, 0 and 1."""
    return _count_numeric_cells(row) == 0 or row[-2:] in (["index", "0"], ["0", "1"])


def _count_numeric_cells(cells: list[str]) -> int:
    return sum(_looks_numeric(cell) for cell in cells)


def _looks_numeric(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?[\d.,'\s]*\d\.?([eE][-+]?\d+)?\s*%?", cell))


def _parse_number(error_prefix: str, cell: str, has_decimal_comma: bool) -> float:
    """Parse a finite number with optional thousands separators and percent sign. A missing value is 0."""
    if cell.lower() in MISSING_NUMBER_TOKENS:
        return 0.0
    digits = re.sub(r"['\s%]", "", cell).replace("\u2212", "-")
    if has_decimal_comma:
        thousands_pattern = "[.]"
        normalized = digits.replace(".", "").replace(",", ".")
    else:
        thousands_pattern = ","
        normalized = digits.replace(",", "")
    try:
        value = float(normalized)
    except ValueError:
        value = math.nan
    # A thousands separator precedes exactly three digits and never follows a leading 0. This rejects 0.4 in a file
    # with decimal commas, and 0,4 in a file with decimal points.
    misplaced_separator = re.search(rf"{thousands_pattern}(?!\d{{3}}(?!\d))|^0{thousands_pattern}", digits)
    if misplaced_separator or not math.isfinite(value):
        raise ConfigError(
            f"{error_prefix} has an importance that is not a number like the others. Correct it", example=cell
        )
    return value / 100 if cell.endswith("%") else value
