"""Join each source row to its label, and select the model's outputs in a normalized form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from drift_spark.config.model import ModelConfig
from drift_spark.core.calendar.windows import Span
from drift_spark.core.columns.class_names import find_positive_index, normalize_class
from drift_spark.core.errors import ConfigError
from drift_spark.core.sql import quote_literal
from drift_spark.spark.labels.class_sql import (
    build_binary_class_sql,
    build_binary_column_sql,
    build_class_index_sql,
    build_class_name_sql,
)
from drift_spark.spark.sources.expressions.class_scores import bind_positive_score, find_class_score
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.expressions.value_sql import build_category_sql, build_finite_sql, build_number_sql
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sources.source import Source
from drift_spark.spark.sql import NULL_NUMBER, NULL_TEXT, get_shuffle_partition_count

_COUNTED_SCORE = "counted_score"
_ORDER_TYPE = "DECIMAL(38, 6)"
"""A type that holds a label's time in seconds, or its sequence number, exactly."""
_LABELS_PER_PARTITION = 500_000
"""With more labels in a partition, the join would spill to disk."""


@dataclass(frozen=True)
class LabelJoin:
    """The join of a source's rows to their labels."""

    model: ModelConfig
    source: Source
    label_source: Source | None
    """None if the label is a column of `source`."""
    mature_until: int | None
    """`absent_means` applies to rows before this instant. If None, it applies to no row."""
    class_scores: Mapping[str, str] = field(default_factory=dict)
    """For a multiclass model with a vector of probabilities, the column of each class's probability."""

    @property
    def score_columns(self) -> list[str]:
        """The score columns of `select_labelled_rows`: one for each entry of `class_scores`, or else a single one."""
        return [f"score{index}" for index in range(len(self.class_scores) or 1)]

    @property
    def counted_columns(self) -> list[str]:
        """The columns of `select_labelled_rows` to which the scores' bin specs apply.

        They are `score_columns`, unless a binary model's bin spec was fitted on the other class's probability.
        """
        class_score = find_class_score(self.source, self.model)
        if class_score and class_score.positive:
            return [_COUNTED_SCORE]
        return self.score_columns

    @property
    def _key_aliases(self) -> list[str]:
        return [f"key{index}" for index in range(len(self.model.labels.key_columns))]

    def select_labelled_rows(
        self, spans: Sequence[Span] | None, build_extra_columns: Callable[[SchemaGroup], Sequence[str]]
    ) -> DataFrame:
        """Return one row for each source row in `spans`.

        The columns include `t`, `score_columns`, `prediction`, `label`, `matched`, `conflicting` and those of
        `build_extra_columns`. A label or prediction is null where the row has none. Otherwise it is:

        - binary: 1, 0 or UNKNOWN_CLASS;
        - multiclass: an index into `class_scores` or UNKNOWN_CLASS, or text if `class_scores` is empty;
        - regression: a double.

        If a key's newest labels have the same time and disagree, `conflicting` is true and `label` is null.
        """

        def build_columns(schema_group: SchemaGroup) -> list[str]:
            if self.label_source:
                label_columns = self._build_key_columns(schema_group)
            else:
                label_columns = [f"{self._build_label_sql(schema_group)} AS low"]
            return [*self._build_output_columns(schema_group), *build_extra_columns(schema_group), *label_columns]

        frame = self.source.select_rows(build_columns, spans)
        conflicting = "false"
        if self.label_source:
            # Prevent a broadcast join: it passes through the driver, and Spark chooses it by compressed file size.
            labels = self._select_newest_labels(self.label_source).hint("merge")
            frame = frame.join(labels, self._key_aliases, "left")
            conflicting = "coalesce(low <> high, false)"
        label = f"IF({conflicting}, NULL, coalesce(low, {self._build_absent_label_sql()}))"
        return frame.selectExpr("*", f"{label} AS label", "low IS NOT NULL AS matched", f"{conflicting} AS conflicting")

    def _select_newest_labels(self, label_source: Source) -> DataFrame:
        """Return one row for each key, with the minimum (`low`) and maximum (`high`) of its newest non-null labels."""
        time_column = self.model.labels.time

        def build_columns(schema_group: SchemaGroup) -> list[str]:
            columns = [*self._build_key_columns(schema_group), f"{self._build_label_sql(schema_group)} AS label"]
            if time_column:
                order_sql = self._build_order_sql(schema_group, time_column)
                columns.append(f"coalesce({order_sql}, CAST(-1e30 AS {_ORDER_TYPE})) AS at")
            return columns

        labels = label_source.select_rows(build_columns).where("label IS NOT NULL")
        row_count, _ = label_source.row_count_and_fingerprint
        partition_count = row_count // _LABELS_PER_PARTITION
        if partition_count > get_shuffle_partition_count(labels.sparkSession):
            labels = labels.repartition(partition_count, *self._key_aliases)
        if time_column:
            low_sql = "min(struct(-at, label)).label"
            high_sql = "max(struct(at, label)).label"
        else:
            low_sql = "min(label)"
            high_sql = "max(label)"
        return labels.groupBy(*self._key_aliases).agg(F.expr(low_sql).alias("low"), F.expr(high_sql).alias("high"))

    def _build_key_columns(self, schema_group: SchemaGroup) -> list[str]:
        return [
            f"{self._build_key_sql(schema_group, column_name)} AS {alias}"
            for column_name, alias in zip(self.model.labels.key_columns, self._key_aliases, strict=True)
        ]

    def _build_key_sql(self, schema_group: SchemaGroup, column_name: str) -> str:
        """Return SQL for a join key as text, so that 7 in one table matches 7.0 or "7" in the other.

        A key that is an integer throughout both tables stays an integer, which joins faster.
        """
        column = schema_group.find_field(column_name)
        if column and self._is_integer_key(column_name):
            return f"CAST({column.sql} AS BIGINT)"
        if column and column.type_category in ("time", "unsupported"):
            return f"CAST({column.sql} AS STRING)"
        return build_category_sql(schema_group, column_name)

    def _is_integer_key(self, column_name: str) -> bool:
        """Return whether `column_name` has an integral type in every schema group of both sources."""
        schema_groups = list(self.source.schema_groups)
        if self.label_source:
            schema_groups += self.label_source.schema_groups
        columns = [schema_group.find_field(column_name) for schema_group in schema_groups]
        return all(column and isinstance(column.type, T.IntegralType) for column in columns)

    def _build_order_sql(self, schema_group: SchemaGroup, column_name: str) -> str:
        """Return SQL for a label's sort key: a time to the microsecond, or any number that increases with time."""
        column = schema_group.find_field(column_name)
        if column is None or column.type_category == "empty":
            return "NULL"
        number_sql = f"try_cast({column.sql} AS {_ORDER_TYPE})"
        timestamp_sql = f"CAST(try_cast({column.sql} AS TIMESTAMP) AS {_ORDER_TYPE})"
        if isinstance(column.type, T.NumericType):
            return number_sql
        if column.type_category == "time":
            return timestamp_sql
        source_parser = self.source.timestamp_parser or TimestampParser(column_name, None, "UTC")
        candidates = [number_sql, timestamp_sql]
        for pattern in dict.fromkeys([source_parser.format, None]):
            parser = TimestampParser(column_name, pattern, source_parser.zone)
            candidates.append(parser.build_epoch_seconds_sql(schema_group))
        return f"coalesce({', '.join(candidates)})"

    def _build_output_columns(self, schema_group: SchemaGroup) -> list[str]:
        """Return the select expressions of `score_columns`, `prediction` and `counted_columns`."""
        model = self.model
        score_sql = NULL_NUMBER
        if model.score:
            score_sql = _build_finite_number_sql(bind_positive_score(schema_group, model.score), model.score)
        prediction_sql = self._build_prediction_sql(schema_group, score_sql)
        if self.class_scores:
            scores = [_build_finite_number_sql(schema_group, name) for name in self.class_scores.values()]
        elif model.task == "binary":
            scores = [score_sql]
        else:
            scores = [NULL_NUMBER]
        columns = [f"{sql} AS {alias}" for sql, alias in zip(scores, self.score_columns, strict=True)]
        columns.append(f"{self._encode_class(prediction_sql)} AS prediction")
        if model.score and _COUNTED_SCORE in self.counted_columns:
            columns.append(f"{_build_finite_number_sql(schema_group, model.score)} AS {_COUNTED_SCORE}")
        return columns

    def _build_prediction_sql(self, schema_group: SchemaGroup, score_sql: str) -> str:
        """Return SQL for the prediction. A regression without `model.prediction` uses `score_sql`."""
        column_name = self.model.prediction
        if self.model.task == "regression":
            return _build_finite_number_sql(schema_group, column_name) if column_name else score_sql
        if self.model.task == "binary":
            return build_binary_column_sql(schema_group, column_name, self.model, is_prediction=True)
        return build_class_name_sql(schema_group, column_name) if column_name else NULL_TEXT

    def _build_label_sql(self, schema_group: SchemaGroup) -> str:
        column_name = self.model.label or ""
        if self.model.task == "regression":
            return _build_finite_number_sql(schema_group, column_name)
        if self.model.task == "binary":
            return build_binary_column_sql(schema_group, column_name, self.model)
        return self._encode_class(f"nullif({build_class_name_sql(schema_group, column_name)}, '')")

    def _encode_class(self, value_sql: str) -> str:
        """Return SQL for the index of `value_sql` in `class_scores`, or `value_sql` itself if that is empty."""
        if not self.class_scores:
            return value_sql
        return build_class_index_sql(value_sql, list(self.class_scores))

    def _build_absent_label_sql(self) -> str:
        """Return SQL for the label of an unmatched row: `absent_means` if the row is mature, and else null."""
        absent_means = self.model.labels.absent_means
        if absent_means is None or self.mature_until is None:
            return "NULL"
        literal = quote_literal(normalize_class(absent_means))
        if self.model.task == "regression":
            label_sql = f"try_cast({literal} AS DOUBLE)"
        elif self.model.task == "multiclass":
            label_sql = self._encode_class(literal)
        elif self.model.classes:
            # `absent_means` is a class, never an index: 0 must not select the first of `classes`.
            is_positive = find_positive_index([absent_means], self.model.positive) is not None
            label_sql = "1" if is_positive else "0"
        else:
            label_sql = build_binary_class_sql(literal, self.model)
        return f"IF(t < {self.mature_until}, {label_sql}, NULL)"


def validate_label_columns(model: ModelConfig, source: Source, label_source: Source | None) -> None:
    """Raise a ConfigError that lists every missing or invalid label, key and time column."""
    labels = model.labels
    problems = (label_source or source).describe_invalid_columns("model.label", [model.label or ""])
    if label_source:
        time_columns = [labels.time] if labels.time else []
        problems += source.describe_invalid_columns("model.labels.key", labels.key_columns)
        problems += label_source.describe_invalid_columns("model.labels.key", labels.key_columns)
        problems += label_source.describe_invalid_columns("model.labels.time", time_columns)
    if problems:
        raise ConfigError(*problems)


def _build_finite_number_sql(schema_group: SchemaGroup, column_name: str) -> str:
    return build_finite_sql(build_number_sql(schema_group, column_name))
