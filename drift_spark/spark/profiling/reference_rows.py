"""Fits bin specs and segments to the reference rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from pyspark.sql import functions as F
from pyspark.sql import types as T

from drift_spark.config.model import MAX_SEGMENT_VALUES, BinningConfig
from drift_spark.core.bins import (
    LONG_TAIL_CATEGORIES,
    MAX_EXACT_CATEGORIES,
    OTHER_LABEL,
    BinSpec,
    FeatureRole,
    build_categorical_bin_spec,
    build_numeric_bin_spec,
    get_quantile_levels,
)
from drift_spark.core.calendar.windows import ALL_TIME, Span
from drift_spark.core.counts import Segment
from drift_spark.core.errors import ConfigError
from drift_spark.core.privacy.identifiers import is_identifier_column, round_long_quantiles
from drift_spark.core.privacy.private_values import find_private_reference_values
from drift_spark.spark.column_batches import map_column_batches
from drift_spark.spark.profiling.value_summaries import (
    ValueFrequencies,
)
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.expressions.value_sql import build_number_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import NULL_TEXT
from drift_spark.spark.unpivot import unpivot_columns

QUANTILE_SAMPLE_ROWS = 100_000
"""Bin edges need not be exact quantiles, because the reference's proportions are counted afterwards."""
MAX_UNPARSABLE_FRACTION = 0.01
"""The largest fraction of unparsable values in a numeric CSV or JSON column. Those values count as missing."""
_NUMBER_WITH_UNIT = re.compile(r"[-+]?([$€£¥] ?-?\d[\d.,]*|\d[\d.,]* ?[%$€£¥]|\d+[.,]\d+ [A-Za-z°/]+)")
_NUMBER_WITH_COMMAS = re.compile(r"[-+]?\d[\d.]*,\d+(,\d{3})*(\.\d+)?")


@dataclass(frozen=True)
class NumericParseProfile:
    """The result of parsing a CSV or JSON column as numbers."""

    non_null_count: int
    unparsable_count: int
    example: str | None
    """One of the unparsable values."""

    @property
    def is_numeric(self) -> bool:
        return self.unparsable_count <= MAX_UNPARSABLE_FRACTION * self.non_null_count

    @property
    def has_unparsed_commas(self) -> bool:
        return bool(self.example and _NUMBER_WITH_COMMAS.fullmatch(self.example))

    def describe_type_ambiguity(self, name: str) -> str | None:
        """Return an error message if the column could be numeric or categorical. It quotes no source value."""
        if self.is_numeric:
            return None
        alternative = "If it holds codes, list it under `categorical`"
        if self.has_unparsed_commas:
            return f"{name!r} holds numbers with commas: set source.decimal to '.' or ','. {alternative}"
        if _NUMBER_WITH_UNIT.fullmatch(self.example or ""):
            return f"{name!r} holds numbers with a unit: save them without their unit. {alternative}"
        if self.unparsable_count < self.non_null_count / 2:
            remedy = "if that means missing, set source.options.nullValue"
            return f"{name!r} holds numbers, and also other text: {remedy}. {alternative}"
        return None


@dataclass(frozen=True)
class ReferenceRows:
    """The rows that a baseline is fitted on."""

    source: Source
    span: Span | None
    """None selects all rows, including those without a timestamp."""
    row_count: int
    _frequencies: dict[str, ValueFrequencies] = field(default_factory=dict)
    """A cache of the most frequent values of each column that was read as categorical."""

    @classmethod
    def from_source(cls, source: Source, span: Span | None = None) -> "ReferenceRows":
        """Select the rows of `source` in `span`, and count them in one Spark job."""
        spans = [span] if span else None
        row_count = create_scanner(source).count_rows(spans)
        return cls(source, span, row_count)

    @property
    def spans(self) -> list[Span] | None:
        return [self.span] if self.span else None

    def profile_untyped_columns(self, names: Sequence[str]) -> dict[str, NumericParseProfile]:
        """Return a parse profile for each CSV or JSON column in `names`, in one Spark job per 50 columns."""

        def profile_batch(batch_names: Sequence[str]) -> list[tuple[str, NumericParseProfile]]:
            values = unpivot_columns(self.source, self.spans, batch_names, _build_unparsable_text_sql)
            statistics = values.groupBy("col").agg(
                F.expr("count(value)"), F.expr("count_if(value <> '')"), F.expr("max(nullif(value, ''))")
            )
            return [
                (batch_names[name_index], NumericParseProfile(non_null_count, unparsable_count, example))
                for name_index, non_null_count, unparsable_count, example in statistics.collect()
            ]

        untyped_names = [name for name in names if self.source.get_type_category(name) == "untyped"]
        return dict(map_column_batches(untyped_names, profile_batch))

    def find_numeric_columns(self, names: Sequence[str]) -> list[str]:
        """Return the numeric columns in `names`. Raise ConfigError if a CSV or JSON column's type is ambiguous."""
        profiles = self.profile_untyped_columns(names)
        problems = []
        examples = []
        for name, profile in profiles.items():
            problem = profile.describe_type_ambiguity(name)
            if problem:
                problems.append(problem)
                examples.append(profile.example)
        if problems:
            raise ConfigError(*problems, example=examples[0])
        parsed_names = {name for name, profile in profiles.items() if profile.non_null_count and profile.is_numeric}
        return [name for name in names if name in parsed_names or self.source.get_type_category(name) == "number"]

    def fit_bin_specs(
        self, roles: Mapping[str, FeatureRole], categorical: Sequence[str], binning: BinningConfig
    ) -> list[BinSpec]:
        """Return a bin spec for each name in `roles`, in that order. Categories are raw values, not digests."""
        numeric_names = self.find_numeric_columns([name for name in roles if name not in categorical])
        bin_specs: dict[str, BinSpec] = {}
        for role in dict.fromkeys(roles.values()):
            role_names = [name for name in numeric_names if roles[name] == role]
            fit_batch = partial(self._fit_numeric_bin_specs, role=role, bin_count=binning.bins)
            for bin_spec in map_column_batches(role_names, fit_batch):
                bin_specs[bin_spec.name] = bin_spec

        categorical_names = [name for name in roles if name not in bin_specs]
        top_values = self._fetch_top_values(categorical_names, MAX_EXACT_CATEGORIES + 2)
        for name, values in zip(categorical_names, top_values, strict=True):
            categories = [value for value in values if value is not None]
            bin_specs[name] = build_categorical_bin_spec(name, categories, binning.top_categories, roles[name])
        return [bin_specs[name] for name in roles]

    def fit_segments(self, columns: Sequence[str], limit: int) -> list[Segment]:
        """Return a segment for each of the `limit` most frequent values of each column.

        A column with further values also gets a segment for null, and one that pools the remaining values.
        """
        segments = []
        for column, values in zip(columns, self._fetch_top_values(columns, limit + 1), strict=True):
            segment_values = [value for value in values[:limit] if value != OTHER_LABEL]
            if len(segment_values) < len(values):
                segment_values = list(dict.fromkeys([*segment_values, None, OTHER_LABEL]))
            segments += [Segment(column, value) for value in segment_values]
        return segments

    def find_long_tailed_columns(self) -> list[str]:
        """Return the columns read as categorical whose cardinality is so high that a value may identify a person."""
        names = []
        for name, frequencies in self._frequencies.items():
            row_counts = [row_count for value, row_count in frequencies if value is not None]
            distinct_count = len(row_counts)
            is_mostly_distinct = distinct_count > max(LONG_TAIL_CATEGORIES, sum(row_counts) / 2)
            if distinct_count > MAX_EXACT_CATEGORIES or is_mostly_distinct:
                names.append(name)
        return names

    def find_private_values(self) -> dict[str, set[str]]:
        """Return, for each column that was read as categorical, the values that its counts show to be private."""
        private_values = {}
        for name, frequencies in self._frequencies.items():
            row_counts = {value: row_count for value, row_count in frequencies if value is not None}
            private_values[name] = find_private_reference_values(row_counts)
        return private_values

    def _fetch_top_values(self, names: Sequence[str], limit: int) -> list[list[str | None]]:
        """Return each column's `limit` most frequent values, including null. A column is scanned only once."""
        scanner = create_scanner(self.source)

        def count_batch(batch_names: Sequence[str]) -> list[tuple[str, ValueFrequencies]]:
            requests = [(self.span or ALL_TIME, name) for name in batch_names]
            frequencies_by_request = scanner.find_most_frequent_values(requests, MAX_SEGMENT_VALUES + 1)
            return [(name, frequencies) for (_, name), frequencies in frequencies_by_request.items()]

        uncached_names = [name for name in names if name not in self._frequencies]
        self._frequencies.update(map_column_batches(uncached_names, count_batch))
        top_values = []
        for name in names:
            top_values.append([value for value, _ in self._frequencies[name][:limit]])
        return top_values

    def _fit_numeric_bin_specs(self, names: Sequence[str], role: FeatureRole, bin_count: int) -> list[BinSpec]:
        """Fit bin specs to `names`. Features that hold identifiers are omitted, and so become categorical."""
        levels = get_quantile_levels(bin_count, role).tolist()
        bin_specs = []
        for name, quantiles in self._compute_quantiles(names, levels).items():
            if role == "feature" and is_identifier_column(name, quantiles, self._may_hold_integers(name)):
                continue
            bin_specs.append(build_numeric_bin_spec(name, round_long_quantiles(quantiles), bin_count, role))
        return bin_specs

    def _compute_quantiles(self, names: Sequence[str], levels: list[float]) -> dict[str, list[float]]:
        """Return approximate quantiles of each column's finite values, in one Spark job.

        Above `QUANTILE_SAMPLE_ROWS` rows they come from a sample, and a second job finds the exact extremes.
        """
        scanner = create_scanner(self.source)
        fraction = QUANTILE_SAMPLE_ROWS / max(self.row_count, QUANTILE_SAMPLE_ROWS)
        quantiles_by_name = scanner.compute_quantiles(names, levels, self.spans, fraction)
        if fraction == 1:
            return quantiles_by_name

        for name, (minimum, maximum) in scanner.compute_value_ranges(self.span or ALL_TIME, names).items():
            # The sample may contain no finite value of a sparse column.
            quantiles = quantiles_by_name[name] or np.linspace(minimum, maximum, len(levels))
            quantiles_by_name[name] = [minimum, *quantiles[1:-1], maximum]
        return quantiles_by_name

    def _may_hold_integers(self, name: str) -> bool:
        source_field = self.source.find_field(name)
        return source_field is None or not isinstance(source_field.type, T.DoubleType | T.FloatType)


def _build_unparsable_text_sql(schema_group: SchemaGroup, name: str) -> str:
    """Return SQL that gives null for a missing value, '' for a number, and otherwise the unparsable text."""
    source_field = schema_group.find_field(name)
    if source_field is None:
        return NULL_TEXT
    number_sql = build_number_sql(schema_group, name)
    return f"IF(isnan({number_sql}), CAST({source_field.sql} AS STRING), IF({number_sql} IS NULL, NULL, ''))"
