"""Compute the label sums of in-memory rows in Spark."""

import pandas as pd
import pyarrow as pa

from drift_spark.config.model import ModelConfig
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.spark.labels.label_join import LabelJoin
from drift_spark.spark.labels.label_sums import sum_labels
from drift_spark.spark.sources.source import create_frame_source
from drift_spark.store.spark_arrow import arrow_to_dataframe


def compute_label_sums(spark, rows, model, labels=None, segments=(WHOLE_TABLE,), classes=(), bin_specs=()):
    """Return the label sums of `rows` over all time, one for each of `segments`."""

    def create_source(data):
        table = pa.Table.from_pandas(pd.DataFrame(data), preserve_index=False)
        return create_frame_source(arrow_to_dataframe(spark, table))

    model_config = ModelConfig(**model)
    source = create_source(rows)
    label_source = None if labels is None else create_source(labels)
    label_join = LabelJoin(model_config, source, label_source, 1, dict(classes))
    sums = sum_labels(label_join, CountRequest([ALL_TIME], bin_specs, segments))
    return [sums[0, segment_index] for segment_index in range(len(segments))]


def get_metric_values(metrics):
    return {name: metric.value for name, metric in metrics.items()}
