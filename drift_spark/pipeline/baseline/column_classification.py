"""Distinguish features from ids, counters, timestamps and other columns, by name and by a sample of values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drift_spark.core.bins import LONG_TAIL_CATEGORIES, MAX_EXACT_CATEGORIES
from drift_spark.core.columns.feature_selection import FeatureSelection
from drift_spark.core.columns.names import split_name_into_words
from drift_spark.pipeline.baseline import container_columns
from drift_spark.spark.profiling.column_sample import has_container_values
from drift_spark.spark.profiling.column_values import ColumnSample, ColumnValues
from drift_spark.spark.sources.expressions.timestamp_parser import DATE_LIKE_PATTERN
from drift_spark.spark.sources.expressions.value_sql import MISSING_NUMBER_TOKENS

TIME_COLUMN_REASON = "a time"
_MAX_SPARSE_CODES = 12
"""An integer column with up to this many distinct values is categorical if they are far apart."""
_NUMBER_PATTERN = re.compile(r"[-+]?(\d[\d.,' ]*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE)
_INTEGER_PATTERN = re.compile(r"-?[0-9]{1,40}")
_NUMERIC_TIME_PATTERN = re.compile(r"(19|20)\d{6}|1\d{9}(\d{3}){0,3}(\.\d+)?|1\.\d+E9")
"""A date as yyyyMMdd, or an epoch time in seconds to nanoseconds."""
_UNSPACED_SCRIPT_PATTERN = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")
"""A character of a script without spaces between words: Thai, Japanese or Chinese."""
_CALENDAR_WORDS = {"year", "yr", "quarter", "season", "seasons", "month", "mnth", "week", "weekday", "dow", "day"}
_NON_CALENDAR_WORDS = {"per", "birth", "last", "past", "built", "model"}
"""Words that mark a feature whose name ends in a calendar word, such as `birth_year` or `visits_per_day`."""
_ID_WORDS = {"id", "uuid", "guid", "key", "no", "number", "nr", "index", "idx", "offset", "seq", "token", "hash"}
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode", "type", "class", "category", "number", "no"}
_ATTRIBUTION_PATTERN = re.compile(
    r"\b(shap|shapley|explanations?|attributions|contribs|feature (attribution|contribution|importance)s?)\b"
)
_AMBIGUOUS_ATTRIBUTION_PATTERN = re.compile(r"\b(attribution|contribution|contrib|importance)s?\b")
"""Words that may also name a feature, such as a pension contribution."""
_MODEL_VERSION_PATTERN = re.compile(r"\bmodel (version|ver|name|id|uri|tag)$|^version$")


def classify_columns(
    samples: Mapping[str, ColumnSample], row_count: int, reserved_columns: Mapping[str, str]
) -> FeatureSelection:
    """Classify each column as a kind of feature, or exclude it with a reason.

    `samples` are drawn from `row_count` rows. `reserved_columns` maps the columns that have another use to their
    exclusion reason, and is matched case-insensitively. A map or array that is no embedding is replaced by its
    elements, recursively.
    """
    selection = FeatureSelection()
    reserved_reasons = {name.lower(): reason for name, reason in reserved_columns.items()}
    normalized_names = {_normalize_name(name) for name in [*samples, *reserved_reasons]}
    # A stack, so that a container's elements are visited in its place in the column order.
    pending = list(reversed(list(samples.items())))
    while pending:
        name, sample = pending.pop()
        if name.lower() in reserved_reasons:
            selection.exclusion_reasons[name] = reserved_reasons[name.lower()]
            continue
        is_container = has_container_values(sample.values)
        if reason := _find_exclusion_by_name(name, normalized_names, is_container):
            selection.exclusion_reasons[name] = reason
        elif is_container:
            elements = _classify_container(selection, name, sample)
            pending.extend(reversed(elements))
        else:
            _classify_scalar(selection, name, sample, row_count)
    return selection


def has_time_like_values(name: str, values: ColumnValues) -> bool:
    """Return whether most non-null `values` are dates or times. Numbers count only if `name` suggests a time."""
    texts = [str(value) for value in values if value is not None]
    allows_numbers = has_time_like_name(name)
    time_count = 0
    for text in texts:
        if DATE_LIKE_PATTERN.fullmatch(text) or (allows_numbers and _NUMERIC_TIME_PATTERN.fullmatch(text)):
            time_count += 1
    return time_count > len(texts) / 2


def has_time_like_name(name: str) -> bool:
    return bool(re.search(r"time|date|epoch|\b(ts|dt|day|at)$", _normalize_name(name)))


def _normalize_name(name: str) -> str:
    return " ".join(split_name_into_words(name))


def _find_exclusion_by_name(name: str, normalized_names: set[str], is_container: bool) -> str | None:
    """Return the exclusion reason that follows from `name`, or None. `normalized_names` are those of all columns."""
    normalized_name = _normalize_name(name)
    # An ambiguous word marks an attribution if the column is a container, or the rest of its name is another column.
    remainder = _AMBIGUOUS_ATTRIBUTION_PATTERN.sub("", normalized_name).strip()
    has_ambiguous_word = remainder != normalized_name
    is_attribution = has_ambiguous_word and (is_container or remainder in normalized_names)
    if is_attribution or _ATTRIBUTION_PATTERN.search(normalized_name):
        return "explains the model's output"
    if normalized_name == "raw prediction" and "probability" in normalized_names:
        return "repeats the model's probability"
    if _MODEL_VERSION_PATTERN.search(normalized_name):
        return "the model's version"
    return None


def _classify_container(selection: FeatureSelection, name: str, sample: ColumnSample) -> list[tuple[str, ColumnSample]]:
    """Add a map or array column to `selection`, or return the names and samples of the elements that replace it."""
    values = [container_columns.parse_container(value) for value in sample.values]
    if container_columns.is_embedding(name, values):
        selection.features.append(name)
        selection.embeddings.append(name)
        return []
    if reason := container_columns.find_exclusion_reason(values):
        selection.exclusion_reasons[name] = reason
        return []
    elements = container_columns.extract_elements(name, values, selection.exclusion_reasons)
    return [(element_name, ColumnSample(sample.times, element_values)) for element_name, element_values in elements]


def _classify_scalar(selection: FeatureSelection, name: str, sample: ColumnSample, row_count: int) -> None:
    """Add a column of scalars to `selection`, as a feature or as an exclusion."""
    cells = [_format_as_category(value) for value in sample.values]
    values = []
    times = []
    for cell, time in zip(cells, sample.times, strict=False):
        if cell and cell.lower() not in MISSING_NUMBER_TOKENS:
            values.append(cell)
            times.append(time)
    distinct_values = set(values)
    words = split_name_into_words(name) or [""]
    number_count = sum(bool(_NUMBER_PATTERN.fullmatch(value)) for value in values)
    is_numeric = number_count > len(values) / 2
    is_integer = is_numeric and all(_INTEGER_PATTERN.fullmatch(value) for value in distinct_values)
    is_text = not is_numeric and _is_free_text(values)
    may_be_id = not is_text and (is_integer or not is_numeric)

    if all(cell in (None, "", "nan", "NaN") for cell in cells):
        selection.exclusion_reasons[name] = "empty in the reference"
    elif has_time_like_values(name, values):
        selection.exclusion_reasons[name] = TIME_COLUMN_REASON
    elif _is_calendar_field(words, distinct_values):
        selection.exclusion_reasons[name] = "a calendar field"
    elif may_be_id and _is_id(words, values, is_integer, row_count):
        selection.exclusion_reasons[name] = "an id"
    elif is_integer and _increases_with_time(values, times):
        selection.exclusion_reasons[name] = "a counter, which rises with time"
    else:
        selection.features.append(name)
        if is_text:
            selection.text.append(name)
        elif is_integer and _is_code_column(words, distinct_values):
            selection.categorical.append(name)


def _is_calendar_field(words: Sequence[str], distinct_values: set[str]) -> bool:
    """Return whether the column is a calendar field of the row's own time, such as its month or weekday."""
    if words[-1] not in _CALENDAR_WORDS or _NON_CALENDAR_WORDS.intersection(words):
        return False
    max_distinct_count = 3 if words[-1] in ("year", "yr") else 366
    has_decimals = any("." in value for value in distinct_values)
    return len(distinct_values) <= max_distinct_count and not has_decimals


def _is_free_text(values: Sequence[str]) -> bool:
    """Return whether `values` are sentences, as opposed to names.

    That takes many distinct values, with an average of five words or of ten characters of an unspaced script.
    """
    word_break_count = sum(_estimate_word_breaks(value) for value in values)
    return word_break_count >= 4 * len(values) and len(set(values)) > LONG_TAIL_CATEGORIES


def _estimate_word_breaks(text: str) -> float:
    return text.count(" ") + len(_UNSPACED_SCRIPT_PATTERN.findall(text)) * 0.4


def _is_id(words: Sequence[str], values: Sequence[str], is_integer: bool, row_count: int) -> bool:
    """Return whether the column identifies rows or entities.

    Nearly unique integers may be amounts, so they must also be named like an id or be as dense as row numbers.
    """
    distinct_values = set(values)
    is_nearly_unique = len(distinct_values) > max(LONG_TAIL_CATEGORIES, 0.98 * len(values))
    if words[-1] in ("id", "uuid", "guid"):
        return is_nearly_unique or len(distinct_values) > MAX_EXACT_CATEGORIES
    if not is_nearly_unique:
        return False
    if not is_integer or words[-1] in _ID_WORDS:
        return True
    numbers = [int(value) for value in distinct_values]
    return len(distinct_values) == len(values) and max(numbers) - min(numbers) < 2 * row_count


def _increases_with_time(values: Sequence[str], times: Sequence[int]) -> bool:
    """Return whether the rank correlation of `values` and `times` exceeds 0.95. Each needs four distinct values."""
    numbers = [float(value) for value in values]
    _, value_ranks = np.unique(numbers, return_inverse=True)
    _, time_ranks = np.unique(times, return_inverse=True)
    if value_ranks.max() < 3 or time_ranks.max() < 3:
        return False
    correlation = np.corrcoef(value_ranks, time_ranks)[0, 1]
    return bool(correlation > 0.95)


def _is_code_column(words: Sequence[str], distinct_values: set[str]) -> bool:
    """Return whether a column of integers holds category codes, such as 200, 404 and 500.

    Dense values, such as counts from 0 to 5, stay numeric, which loses no information.
    """
    numbers = [int(value) for value in distinct_values]
    is_sparse = 2 < len(numbers) <= _MAX_SPARSE_CODES and max(numbers) - min(numbers) > 3 * len(numbers)
    has_leading_zeros = any(re.match(r"0\d", value) for value in distinct_values)
    return is_sparse or words[-1] in _CODE_WORDS or has_leading_zeros


def _format_as_category(value: Any) -> str | None:
    """Format `value` as Spark formats a category: 2.0 as "2", and True as "true". None stays None."""
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
