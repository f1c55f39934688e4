"""Turns a Spark failure on a row into an error that names the config key of the expression that caused it."""

from contextlib import closing

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from drift_spark.config.model import SourceConfig
from drift_spark.core.columns.text_format import TextFormat
from drift_spark.core.errors import DriftError
from drift_spark.pipeline.context.column_definitions import CONFIG_SECTIONS
from drift_spark.spark.error_messages import format_exception_message
from drift_spark.spark.sources.expressions.expression_failures import ExpressionProbe, get_row_error_classes
from drift_spark.spark.sources.source import create_frame_source, open_source


def attribute_to_expression(
    spark: SparkSession,
    error: Exception,
    source_key: str,
    config: SourceConfig,
    frame: DataFrame | None,
    text_format: TextFormat | None,
) -> DriftError | None:
    """Return None unless an expression in `config.columns` or `config.where` reproduces `error`.

    The source is opened again, or taken from `frame`. The row's value appears only in the result's `example`.
    """
    error_classes = get_row_error_classes(error)
    if not error_classes or not (config.columns or config.where):
        return None
    unfiltered = config.model_copy(update={"where": None})
    try:
        source = (
            open_source(spark, unfiltered, baseline_format=text_format) if frame is None else create_frame_source(frame)
        )
        with closing(source):
            failing_key = ExpressionProbe(source, config.columns, config.where, error_classes).find_failing_key()
    except (DriftError, PySparkException, Py4JError, OSError):
        return None  # The caller reports the original error.
    if failing_key is None:
        return None
    return DriftError(
        f"{CONFIG_SECTIONS[source_key]}.{failing_key} cannot be evaluated on a row of {source.location}: "
        f"{format_exception_message(error)}",
        example=format_exception_message(error, with_values=True),
    )
