"""Detects the separator, the line ending and the header of a CSV file from its first lines, without Spark."""

import csv
import io
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from drift_spark.core.errors import ConfigError

_SEPARATORS = (",", ";", "\t", "|")
_UNIT_SEPARATOR = "\x1f"
"""A substitute for a separator of several characters, which the `csv` module does not support."""


@dataclass(frozen=True)
class CsvLayout:
    """The structure of a CSV file. Files with equal layouts are read together."""

    separator: str
    line_end: str
    header: tuple[str, ...]
    titles: tuple[str, ...]
    """The first cell of each line above the header."""
    sample_rows: list[list[str]] = field(compare=False, repr=False)
    """Some of the lines below the header."""

    def get_column_samples(self) -> dict[str, list[str]]:
        """Return the non-empty sample values of each named column."""
        samples = {}
        for index, name in enumerate(self.header):
            if name:
                samples[name] = [row[index] for row in self.sample_rows if index < len(row) and row[index]]
        return samples


def detect_csv_layout(
    file_name: str, text: str, options: Mapping[str, str], baseline_separator: str | None
) -> CsvLayout | None:
    """Detect the layout from `text`, the beginning of the file. Return None if it has no cells.

    `options` are Spark's reader options, with lower-case keys. `baseline_separator` is kept unless another separator
    fits more lines.
    """
    configured_separator = options.get("sep") or options.get("delimiter")
    candidates = [configured_separator.replace("\\t", "\t")] if configured_separator else _SEPARATORS
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    rows_by_separator = {candidate: _parse_rows(text, candidate, options) for candidate in candidates}
    separator = _choose_separator(rows_by_separator, baseline_separator)
    rows = rows_by_separator[separator]
    if not rows:
        return None
    width = _get_modal_width(rows)
    if width < 2:
        raise ConfigError(f"{file_name} reads as a single column. Set source.options.sep", example=rows[0][0][:60])
    line_end = "\r" if "\r" in text and "\n" not in text else "\n"  # The \r of \r\n is trimmed as whitespace.

    if options.get("header") == "false":
        generated_header = tuple(f"_c{index}" for index in range(width))
        return CsvLayout(separator, line_end, generated_header, (), rows)
    header_index = _find_header_index(rows, width)
    header = tuple(rows[header_index])
    duplicate_names = [name for name, count in Counter(header).items() if name and count > 1]
    if duplicate_names:
        raise ConfigError(
            f"{file_name} has two columns with the same name. Rename one, or add the missing header",
            example=duplicate_names[0][:60],
        )
    titles = tuple(row[0] for row in rows[:header_index])
    return CsvLayout(separator, line_end, header, titles, rows[header_index + 1 :])


def _parse_rows(text: str, separator: str, options: Mapping[str, str]) -> list[list[str]]:
    """Split `text` into rows of stripped cells. Blank rows are omitted."""
    if len(separator) > 1:
        text = text.replace(separator, _UNIT_SEPARATOR)
        separator = _UNIT_SEPARATOR
    lines = io.StringIO(text.replace("\0", ""), newline="")
    reader = csv.reader(lines, delimiter=separator, quotechar=options.get("quote") or '"', skipinitialspace=True)
    rows = []
    for raw_row in reader:
        row = [cell.strip() for cell in raw_row]
        if any(row):
            rows.append(row)
    return rows


def _choose_separator(rows_by_separator: Mapping[str, list[list[str]]], baseline_separator: str | None) -> str:
    """Return the separator that splits the most lines, including the header, into the same number of cells.

    A tie goes to `baseline_separator`, and then to the separator that gives more columns.
    """

    def rank_separator(separator: str) -> tuple[bool, int, bool, int]:
        rows = rows_by_separator[separator]
        width = _get_modal_width(rows)
        matching_row_count = sum(len(row) == width for row in rows)
        return width > 1, matching_row_count, separator == baseline_separator, width

    return max(rows_by_separator, key=rank_separator)


def _find_header_index(rows: list[list[str]], width: int) -> int:
    """Return the index of the first row that is as wide as the data and mostly non-empty, or else 0.

    `width` is the number of cells in a data row, which may include an empty one after a trailing separator.
    """
    data_rows = [row for row in rows if len(row) == width]
    min_width = width if any(row[-1] for row in data_rows) else width - 1
    max_filled_count = max(map(_count_filled_cells, data_rows))
    min_filled_count = max(2, max_filled_count // 2 + 1)
    for index, row in enumerate(rows):
        if len(row) >= min_width and _count_filled_cells(row) >= min_filled_count:
            return index
    return 0


def _count_filled_cells(row: list[str]) -> int:
    return len(row) - row.count("")


def _get_modal_width(rows: list[list[str]]) -> int:
    """Return the most frequent number of cells in a row. A tie goes to the larger, and no rows give 0."""
    row_count_by_width = Counter(map(len, rows))
    return max(row_count_by_width, key=lambda width: (row_count_by_width[width], width), default=0)
