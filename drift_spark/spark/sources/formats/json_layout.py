"""Detects the layout of a JSON file from its first characters, without Spark."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from drift_spark.core.errors import DriftError

_RECORD_SEPARATOR = re.compile(r"[\s,\[\]]*")


class JsonLayout(NamedTuple):
    multiline: bool
    """Whether the file is one document that spans several lines, rather than one document per line."""
    column_samples: dict[str, list[str]]
    """Sample string values of each field, by its dotted path."""


class _Record(NamedTuple):
    value: Any
    end_offset: int


def detect_json_layout(file_name: str, text: str) -> JsonLayout | None:
    """Detect the layout from `text`, the beginning of the file. Return None if it is blank."""
    text = text.strip()
    if not text:
        return None
    records = list(_parse_records(text))
    column_samples = defaultdict(list)
    for record in records:
        for field_name, value in _iterate_strings(record.value):
            column_samples[field_name].append(value)

    first_line = text.partition("\n")[0].rstrip()
    if text.startswith("["):
        return JsonLayout(not first_line.endswith("]"), column_samples)
    if not records:
        return JsonLayout(first_line == "{", column_samples)
    multiline = "\n" in text[: records[0].end_offset]
    if multiline and len(records) > 1:  # Spark would read the first object, and silently drop the others.
        raise DriftError(f"{file_name} holds indented JSON objects that are not in an array. Save one object per line")
    return JsonLayout(multiline, column_samples)


def _parse_records(text: str) -> Iterator[_Record]:
    """Yield the records of `text`, up to the first that is truncated or invalid."""
    decoder = json.JSONDecoder()
    offset = 0
    while separator := _RECORD_SEPARATOR.match(text, offset):
        try:
            value, offset = decoder.raw_decode(text, separator.end())
        except ValueError:
            return
        yield _Record(value, offset)


def _iterate_strings(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the value of each string in nested objects. Arrays are skipped."""
    if isinstance(value, str):
        yield ".".join(path), value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _iterate_strings(child, (*path, key))
