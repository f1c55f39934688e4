"""Transfer Arrow tables between Spark and the driver."""

from typing import Any, cast

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession


def is_spark_connect(spark: SparkSession) -> bool:
    """Return whether `spark` is a Spark Connect session, whose JVM is not accessible from Python."""
    return type(spark).__module__.startswith("pyspark.sql.connect")


def dataframe_to_arrow(frame: DataFrame) -> pa.Table:
    """Collect `frame` to the driver. Runs one Spark job."""
    if hasattr(DataFrame, "toArrow"):
        return frame.toArrow()

    # Spark 3.5 has only private APIs for this.
    if is_spark_connect(frame.sparkSession):
        client = cast(Any, frame.sparkSession).client
        plan = cast(Any, frame)._plan.to_proto(client)
        return client.to_table(plan)[0]
    from pyspark.sql.pandas.types import to_arrow_schema

    batches = cast(Any, frame)._collect_as_arrow()
    if not batches:
        return to_arrow_schema(frame.schema).empty_table()
    return pa.Table.from_batches(batches)


def arrow_to_dataframe(spark: SparkSession, table: pa.Table) -> DataFrame:
    if hasattr(DataFrame, "toArrow"):
        return spark.createDataFrame(table)
    import pandas as pd
    from pyspark.sql.pandas.types import from_arrow_schema

    rows: Any = pd.DataFrame(table.to_pydict(), dtype=object)  # Spark 3.5 accepts Arrow only through pandas.
    return spark.createDataFrame(rows, from_arrow_schema(table.schema))
