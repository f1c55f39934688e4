"""The Arrow scan: Spark's tasks read Parquet with pyarrow and count with numpy."""
