"""Matches the columns of a training set to those of an inference log that nests or spells them differently."""

import re
from collections import defaultdict
from collections.abc import Sequence

from drift_spark.core.columns.names import format_element_name, split_last_step, split_name_into_words
from drift_spark.core.sql import quote_identifier
from drift_spark.spark.sources.source import Source


def list_normalized_names(source: Source, name: str) -> list[str]:
    """Return the column's full name and its last path step, both without case and punctuation."""
    container, step = split_last_step(name) or (name, name)
    if isinstance(step, int):
        vector_field = source.find_field(container)
        if vector_field:
            step = dict(vector_field.element_names).get(step, name)
    return ["".join(split_name_into_words(variant)) for variant in (name, str(step))]


def find_matching_columns(
    training: Source, names: Sequence[str], log: Source, log_names: Sequence[str]
) -> dict[str, list[str]]:
    """Map each of the training set's `names` to its best matches in `log_names`. Several matches are a tie."""
    by_full_name = defaultdict(list)
    by_last_step = defaultdict(list)
    for log_name in log_names:
        full_name, last_step = list_normalized_names(log, log_name)
        by_full_name[full_name].append(log_name)
        by_last_step[last_step].append(log_name)
    matches = {}
    for name in names:
        full_name, last_step = list_normalized_names(training, name)
        exact_matches = [log_name for log_name in by_full_name[full_name] if log_name.lower() == name.lower()]
        matches_by_priority = [
            exact_matches,
            by_full_name[full_name],
            by_last_step[full_name],
            by_full_name[last_step],
            by_last_step[last_step],
        ]
        matches[name] = next((candidates for candidates in matches_by_priority if candidates), [])
    return matches


def column_name_to_sql(source: Source, name: str) -> str:
    """Return the SQL expression that selects the column `name`, for use under the config key `columns`."""
    field = source.find_field(name)
    assert field is not None
    container_and_step = split_last_step(name)
    if field.keys and container_and_step:
        container_name, step = container_and_step
        container_sql = column_name_to_sql(source, container_name)
        if isinstance(step, int):
            return format_element_name(container_sql, step)
        if re.search(r"['\\]", step):
            return f"{container_sql}.{quote_identifier(step)}"
        return f"{container_sql}['{step}']"
    needs_quotes = not all(re.fullmatch(r"[A-Za-z_]\w*", step) for step in field.path)
    return ".".join(map(quote_identifier, field.path) if needs_quotes else field.path)
