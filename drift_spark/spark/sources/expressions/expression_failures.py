"""Finds the `columns` or `where` expression that made a Spark job fail on a row.

Spark fuses these expressions into every scan, and its error does not identify them. After a failure, each is therefore
evaluated alone, with one Spark job that stops at the first failing row.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.sources.expressions.derived_columns import add_derived_columns
from drift_spark.spark.sources.expressions.sql_syntax import find_column_references
from drift_spark.spark.sources.source import Source

_ERROR_CLASS_LIST = re.compile(r"Spark failed with ([\w.]+(?:, [\w.]+)*)\.")


def get_row_error_classes(error: Exception) -> set[str]:
    """Return the error classes in the formatted message of a failure on a row. The set is empty for other errors."""
    match = _ERROR_CLASS_LIST.match(format_exception_message(error))
    return set(match[1].split(", ")) if match else set()


@dataclass(frozen=True)
class ExpressionProbe:
    """The inputs for re-evaluating a source's expressions one at a time after a failure."""

    source: Source
    """The source before `columns` and `where` are applied."""
    definitions: Mapping[str, str]
    where: str | None
    error_classes: set[str]
    """The error classes of the original failure. An expression that fails in another way is not its cause."""

    def find_failing_key(self) -> str | None:
        """Return "where" or "columns.NAME", or None if no expression reproduces the failure."""
        expressions = [*self.definitions.values(), self.where or ""]
        if self._reproduces_failure({}, None, self._find_names(expressions)):
            return None  # The inputs themselves cannot be read.

        where_fails = bool(self.where) and self._reproduces_failure(self.definitions, self.where, [])
        if self.where and where_fails:
            inputs = self._find_names([self.where])
            if not self._reproduces_failure(self.definitions, None, inputs):
                return "where"

        definitions_so_far = {}
        for name, expression in self.definitions.items():
            definitions_so_far[name] = expression
            if self.where and not where_fails:
                # A run never evaluates the column on rows that the filter excludes.
                is_cause = self._reproduces_failure(self.definitions, self.where, [name])
            else:
                is_cause = self._reproduces_failure(definitions_so_far, None, [name])
            if is_cause:
                return f"columns.{name}"
        return None

    def _find_names(self, expressions: Iterable[str]) -> list[str]:
        """Return the top-level columns and the definitions that `expressions` reference."""
        referenced_names: set[str] = set()
        for expression in expressions:
            for reference in find_column_references(expression):
                referenced_names.update((reference.identifiers[0].lower(), reference.path.lower()))
        names = set(self.definitions)
        for schema_group in self.source.schema_groups:
            names.update(name for name, _alias in schema_group.top_level_columns)
        return [name for name in names if name.lower() in referenced_names]

    def _reproduces_failure(self, definitions: Mapping[str, str], where: str | None, names: Iterable[str]) -> bool:
        """Apply `definitions` and `where`, and evaluate the columns `names` on every row."""
        lower_names = {name.lower() for name in names}
        try:
            for schema_group in add_derived_columns(self.source, definitions, where).schema_groups:
                aliases = [alias for name, alias in schema_group.top_level_columns if name.lower() in lower_names]
                aggregates = [f"max(length(CAST({alias} AS STRING)))" for alias in aliases]
                schema_group.frame.selectExpr("count(1)", *aggregates).collect()
        except (PySparkException, Py4JError) as error:
            return bool(get_row_error_classes(error) & self.error_classes)
        return False
