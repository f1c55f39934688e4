"""Measure how often the labels confirm a warning on estimated performance, on the flights.

    python -m scripts.benchmarks.estimate_warnings

Each monitor runs twice: first with only the labels of January, which is its reference, and then with all labels.
"""

import tempfile
from pathlib import Path

import pandas as pd
from deltalake import DeltaTable
from pyspark.sql import SparkSession

from drift_spark import Monitor, start_session
from drift_spark.cli.demo import flights


def build_cases(table: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, tuple[str, ...]]]:
    """Return the model's input rows and input columns, by title. A fault affects every sixth day from April on."""
    day_of_year = pd.to_datetime(table[["year", "month", "day"]]).dt.dayofyear
    is_faulty_day = (day_of_year % 6 == 0) & (table["month"] > 3)
    is_every_fourth_row = table["id"] % 4 == 0
    with_zeros = table.assign(dep_delay=table["dep_delay"].mask(is_faulty_day, 0))
    with_nulls = table.assign(dep_delay=table["dep_delay"].mask(is_faulty_day & is_every_fourth_row))
    return {
        "the demo's model": (table, flights.MODEL_INPUT_COLUMNS),
        "from the schedule alone": (table, flights.MODEL_INPUT_COLUMNS[1:]),
        "dep_delay is 0": (with_zeros, flights.MODEL_INPUT_COLUMNS),
        "dep_delay is 25% null": (with_nulls, flights.MODEL_INPUT_COLUMNS),
    }


def find_alerting_days(spark: SparkSession, directory: Path, labels: pd.DataFrame, kind: str) -> set[pd.Timestamp]:
    """Run the monitor with `labels`, and return the days that have an active alert of `kind`."""
    labels.to_parquet(directory / "labels.parquet", index=False)
    label_config = {"source": {"path": str(directory / "labels.parquet")}, "key": "id"}
    config = {
        "name": "flights",
        "source": {"path": str(directory / "rows.parquet")},
        "timestamp": "time_hour",
        "timezone": "America/New_York",
        "reference": {"start": "2013-01-01", "end": "2013-02-01"},
        "features": ["origin"],
        "segments": ["origin"],
        "model": {"task": "binary", "score": "probability", "label": "late", "labels": label_config},
        "schedule": {"stale_after": 0},
        "store": {"path": str(directory / "store")},
    }
    Monitor(spark, config).run()
    alerts = DeltaTable(directory / "store" / "alerts").to_pandas(engine="datafusion")
    is_match = (alerts["kind"] == kind) & (alerts["state"] == "active")
    return set(alerts["window_start"][is_match])


def main() -> None:
    table = flights.read_flights()
    labels = pd.DataFrame({"id": table["id"], "late": flights.compute_late_labels(table)})
    january_labels = labels[table["month"] == 1]
    with start_session() as spark:
        for title, (input_rows, input_columns) in build_cases(table).items():
            with tempfile.TemporaryDirectory() as temporary_directory:
                directory = Path(temporary_directory)
                scores = flights.predict_probabilities(input_rows, labels["late"], input_columns)
                rows = table[["id", "time_hour", "origin"]].assign(probability=scores)
                rows.to_parquet(directory / "rows.parquet", index=False)
                warning_days = find_alerting_days(spark, directory, january_labels, "estimated_performance")
                degraded_days = find_alerting_days(spark, directory, labels, "performance")
            false_count = len(warning_days - degraded_days)
            print(
                f"{title}: warned on {len(warning_days)} days, {false_count} falsely; {len(degraded_days)} fell",
                flush=True,
            )


if __name__ == "__main__":
    main()
