"""Detects decimal marks and the order of day and month from the first values of text files, without Spark.

Evidence is collected per column, so a value in one column cannot change how another is parsed. The baseline's text
format applies to every file that does not contradict it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from drift_spark.core.columns.text_format import DecimalMark, TextFormat

T = TypeVar("T")
_NUMBER_LIKE = re.compile(r"[-+]?[\d.,' \u00a0\u202f]*\d([eE][-+]?\d+)?")
_PROVES_COMMA = re.compile(r"[-+]?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d{1,3}([.' \u00a0\u202f]\d{3})+,\d+)([eE].*)?")
"""A number that is valid only with a decimal comma."""
_PROVES_POINT = re.compile(
    r"[-+]?(\d*\.(\d{1,2}|\d{4,})|(0|\d{4,})?\.\d+|\d{1,3}([,' \u00a0\u202f]\d{3})+\.\d+|\d{1,3}(,\d{3}){2,})([eE].*)?"
)
"""A number that is valid only with a decimal point."""
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2\d{4}\b")
_MARK_NAMES = {".": "point", ",": "comma"}
_MIN_DECIMAL_COMMA_COUNT = 3
"""The number of distinct values with a decimal comma from which a file's ambiguous points are thousands separators."""


@dataclass(frozen=True)
class LocaleEvidence:
    """The decimal marks and date orders that the first values of one file prove. Column names are in lower case."""

    file_name: str
    separator: str | None
    decimal_by_column: dict[str, DecimalMark]
    ambiguous_point_columns: list[str]
    """The columns with numbers such as 10.143, whose point may be a decimal mark or a thousands separator."""
    decimal_comma_count: int
    """The number of distinct values that prove a decimal comma, summed over the columns that use one."""
    day_first: dict[str, bool]

    @classmethod
    def from_sample(
        cls, file_name: str, separator: str | None, column_samples: Mapping[str, Sequence[str]]
    ) -> "LocaleEvidence":
        """Collect the evidence in `column_samples`. `separator` is None for JSON, which always has a decimal point."""
        decimal_by_column: dict[str, DecimalMark] = {}
        ambiguous_point_columns = []
        decimal_comma_count = 0
        day_first = {}
        for name, sample in column_samples.items():
            column = name.lower()
            values = set(sample)
            is_day_first = _detect_day_first(values)
            if is_day_first is not None:
                day_first[column] = is_day_first

            numbers = [value for value in values if _NUMBER_LIKE.fullmatch(value)]
            if separator is None or 2 * len(numbers) < len(values):
                continue
            comma_proof_count = _count_matches(_PROVES_COMMA, numbers)
            point_proof_count = _count_matches(_PROVES_POINT, numbers)
            with_comma_count = sum("," in number for number in numbers)
            point_last_count = sum(number.rfind(".") > number.rfind(",") for number in numbers)
            # A single 1,2 among prices such as 10.143 must not turn them into thousands.
            if comma_proof_count > point_proof_count and with_comma_count >= point_last_count:
                decimal_by_column[column] = ","
                decimal_comma_count += comma_proof_count
            elif point_proof_count > comma_proof_count:
                decimal_by_column[column] = "."
            elif point_last_count:
                ambiguous_point_columns.append(column)
        return cls(file_name, separator, decimal_by_column, ambiguous_point_columns, decimal_comma_count, day_first)


def resolve_text_formats(
    files: Sequence[LocaleEvidence], configured_decimal: DecimalMark | None, baseline_format: TextFormat | None
) -> tuple[list[TextFormat], list[str]]:
    """Return the text format of each of `files`, and notes on ambiguous values and on changes from the baseline."""
    consensus = _build_consensus_format(files)
    baseline_day_first = baseline_format.day_first if baseline_format else {}
    text_formats = []
    file_names_by_note: dict[str, list[str]] = {}
    for file in files:
        day_first = consensus.day_first | baseline_day_first | file.day_first
        if configured_decimal or file.separator is None:
            text_format = TextFormat(file.separator, configured_decimal, {}, day_first)
        else:
            default_mark, decimal_by_column = _resolve_decimal_marks(file, consensus, baseline_format)
            text_format = TextFormat(file.separator, default_mark, decimal_by_column, day_first)
        text_formats.append(text_format)

        notes = []
        if configured_decimal is None:
            notes += _describe_ambiguous_points(file, text_format, baseline_format)
        if baseline_format:
            notes += _describe_format_changes(file, text_format, baseline_format, configured_decimal is not None)
        for note in notes:
            file_names_by_note.setdefault(note, []).append(file.file_name)
    return text_formats, [_format_note(note, file_names) for note, file_names in file_names_by_note.items()]


def _build_consensus_format(files: Sequence[LocaleEvidence]) -> TextFormat:
    """Return the decimal marks and the date orders on which all evidence agrees."""
    marks: list[DecimalMark] = []
    for file in files:
        marks.extend(file.decimal_by_column.values())
    return TextFormat(
        decimal=_get_unanimous_value(marks),
        decimal_by_column=_merge_unanimous_entries([file.decimal_by_column for file in files]),
        day_first=_merge_unanimous_entries([file.day_first for file in files]),
    )


def _resolve_decimal_marks(
    file: LocaleEvidence, consensus: TextFormat, baseline_format: TextFormat | None
) -> tuple[DecimalMark | None, dict[str, DecimalMark]]:
    """Return the default decimal mark of `file`, and the mark of each column.

    A column's own evidence takes precedence, then the baseline, and then the consensus of other columns and files.
    """
    file_mark = _get_unanimous_value(file.decimal_by_column.values())
    baseline_mark = None
    baseline_marks: dict[str, DecimalMark] = {}
    if baseline_format and baseline_format.separator == file.separator:
        baseline_mark = baseline_format.decimal
        baseline_marks = baseline_format.decimal_by_column
    elif baseline_format:
        # Another program or locale wrote this file, so its own columns are the better evidence.
        for name, mark in baseline_format.decimal_by_column.items():
            if name not in file.ambiguous_point_columns:
                baseline_marks[name] = file_mark or mark

    ambiguous_mark: DecimalMark = "."
    if baseline_mark:
        ambiguous_mark = baseline_mark
    elif file_mark == "," and file.separator != "," and file.decimal_comma_count >= _MIN_DECIMAL_COMMA_COUNT:
        ambiguous_mark = ","
    ambiguous_marks = dict.fromkeys(file.ambiguous_point_columns, ambiguous_mark)

    default_mark = baseline_mark or file_mark or consensus.decimal
    if default_mark == "," and file.separator == ",":  # In such a file, "1,2" is more likely a list than a number.
        default_mark = None
    return default_mark, consensus.decimal_by_column | ambiguous_marks | baseline_marks | file.decimal_by_column


def _describe_ambiguous_points(
    file: LocaleEvidence, text_format: TextFormat, baseline_format: TextFormat | None
) -> list[str]:
    """Return a note for each ambiguous column that is read with a decimal point, if `file` has decimal commas too."""
    if "," not in file.decimal_by_column.values() or file.separator == ",":
        return []
    baseline_marks = baseline_format.decimal_by_column if baseline_format else {}
    return [
        f"the point in {name!r} could mark decimals or thousands, and is read as a decimal point. "
        "Set source.decimal if that is wrong"
        for name in file.ambiguous_point_columns
        if text_format.get_decimal_mark(name) == "." and name not in baseline_marks
    ]


def _describe_format_changes(
    file: LocaleEvidence, text_format: TextFormat, baseline_format: TextFormat, is_decimal_configured: bool
) -> list[str]:
    """Return a note for each separator, decimal mark and date order of `file` that differs from the baseline's."""
    notes = []
    if file.separator and baseline_format.separator and file.separator != baseline_format.separator:
        notes.append(
            f"cells are separated by {file.separator!r}, and were by {baseline_format.separator!r} in the reference"
        )
    if not is_decimal_configured:
        for name in [*file.decimal_by_column, *file.ambiguous_point_columns]:
            mark = text_format.get_decimal_mark(name) or "."
            baseline_mark = baseline_format.get_decimal_mark(name) or "."
            if mark != baseline_mark:
                notes.append(f"{name!r} is read with a decimal {_MARK_NAMES[mark]}, unlike in the reference")
    for name, is_day_first in file.day_first.items():
        if baseline_format.day_first.get(name, is_day_first) != is_day_first:
            first_component = "day" if is_day_first else "month"
            notes.append(f"{name!r} is read with the {first_component} first, unlike in the reference")
    return notes


def _format_note(note: str, file_names: Sequence[str]) -> str:
    if len(file_names) > 1:
        return f"{file_names[0]} and {len(file_names) - 1:,} more files: {note}"
    return f"{file_names[0]}: {note}"


def _detect_day_first(values: Iterable[str]) -> bool | None:
    """Return whether the day precedes the month, which a component above 12 proves, or None if that is undecided."""
    votes = []
    for value in values:
        if match := _DAY_AND_MONTH.match(value):
            first = int(match[1])
            second = int(match[3])
            if min(first, second) <= 12 < max(first, second) <= 31:
                votes.append(first > 12)
    return _get_unanimous_value(votes)


def _count_matches(pattern: re.Pattern[str], values: Iterable[str]) -> int:
    return sum(1 for value in values if pattern.fullmatch(value))


def _get_unanimous_value(votes: Iterable[T]) -> T | None:
    """Return the only distinct value in `votes`, or None if there are none or several."""
    distinct_votes = set(votes)
    return distinct_votes.pop() if len(distinct_votes) == 1 else None


def _merge_unanimous_entries(mappings: Sequence[Mapping[str, T]]) -> dict[str, T]:
    """Return the entries, sorted by key, on which all the `mappings` that have the key agree."""
    keys: set[str] = set()
    for mapping in mappings:
        keys.update(mapping)
    merged = {}
    for key in sorted(keys):
        value = _get_unanimous_value(mapping[key] for mapping in mappings if key in mapping)
        if value is not None:
            merged[key] = value
    return merged
