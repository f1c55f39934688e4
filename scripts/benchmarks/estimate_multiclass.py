"""Compare the error of drift-spark's multiclass estimate with that of NannyML's CBPE, on NannyML's example data.

    python scripts/benchmarks/estimate_multiclass.py [--nannyml DIRECTORY]

Neither tool gets labels after the reference. DIRECTORY is NannyML's virtual environment, built on first use.
"""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from deltalake import DeltaTable
from estimate_comparison import ensure_nannyml_environment, summarize_errors
from pyspark.sql import SparkSession
from sklearn import metrics
from speed import environments

from drift_spark import Monitor, start_session

CLASSES = ["highstreet_card", "prepaid_card", "upmarket_card"]
PROBABILITY_COLUMNS = [f"y_pred_proba_{name}" for name in CLASSES]
METRIC_NAMES = {"roc_auc": "macro_auc", "accuracy": "accuracy", "f1": "macro_f1"}
"""drift-spark's name for each of NannyML's metrics."""
WINDOW_BY_PERIOD = {"D": "1d", "W": "1w"}
"""drift-spark's `window` for each of NannyML's chunk periods."""
CBPE_SCRIPT = f"""
import sys, nannyml, numpy
directory = sys.argv[1]
reference, live, labels = nannyml.load_synthetic_multiclass_classification_dataset()
reference.to_parquet(directory + "/reference")
live.merge(labels).to_parquet(directory + "/live")
for period in {list(WINDOW_BY_PERIOD)}:
    numpy.random.seed(0)
    cbpe = nannyml.CBPE(
        y_pred_proba={dict(zip(CLASSES, PROBABILITY_COLUMNS, strict=True))}, y_pred="y_pred", y_true="y_true",
        timestamp_column_name="timestamp", metrics={list(METRIC_NAMES)}, chunk_period=period,
        problem_type="classification_multiclass",
    ).fit(reference.copy())
    result = cbpe.estimate(live).filter(period="analysis").to_df()
    result.set_index(("chunk", "start_date")).xs("value", axis=1, level=1).to_csv(directory + "/" + period)
"""


def compute_realised_metrics(rows: pd.DataFrame) -> dict[str, float]:
    one_hot_labels = pd.get_dummies(rows["y_true"])[CLASSES]
    return {
        "macro_auc": metrics.roc_auc_score(one_hot_labels, rows[PROBABILITY_COLUMNS]),
        "accuracy": metrics.accuracy_score(rows["y_true"], rows["y_pred"]),
        "macro_f1": metrics.f1_score(rows["y_true"], rows["y_pred"], average="macro"),
    }


def compute_realised_by_window(rows: pd.DataFrame, period: str) -> pd.DataFrame:
    window_starts = pd.to_datetime(rows["timestamp"]).dt.to_period(period).dt.start_time
    windows = rows.groupby(window_starts)
    return pd.DataFrame({start: compute_realised_metrics(window_rows) for start, window_rows in windows}).T


def write_source(rows: pd.DataFrame, path: Path, label_columns: list[str]) -> None:
    """Write `rows` as Parquet, with the class probabilities in one array column, `p`."""
    probabilities = list(rows[PROBABILITY_COLUMNS].to_numpy())
    source_rows = rows[["timestamp", "acq_channel", "y_pred", *label_columns]].assign(p=probabilities)
    source_rows.to_parquet(path, index=False)


def estimate_with_drift_spark(
    spark: SparkSession, directory: Path, reference: pd.DataFrame, live: pd.DataFrame, window: str
) -> pd.DataFrame:
    """Run a monitor and print a summary of its warnings. Return its estimates, with one row per window."""
    write_source(reference, directory / "reference.parquet", label_columns=["y_true"])
    write_source(live, directory / "live.parquet", label_columns=[])
    config = {
        "name": "cards",
        "source": {"path": str(directory / "live.parquet")},
        "reference": {"source": {"path": str(directory / "reference.parquet")}},
        "timestamp": "timestamp",
        "window": window,
        "model": {"task": "multiclass", "score": "p", "classes": CLASSES, "prediction": "y_pred", "label": "y_true"},
        "schedule": {"stale_after": 0},
        "store": {"path": str(directory / window)},
    }
    Monitor(spark, config).run()
    performance = DeltaTable(directory / window / "performance").to_pandas(engine="datafusion")
    warning_starts = performance["window_start"][performance["alert"].notna()]
    print(f"\nWindows of {window}; warnings from {warning_starts.min()}, in {len(warning_starts)} windows")
    return performance.pivot(index="window_start", columns="metric", values="estimate").tz_localize(None)


def main() -> None:
    python = ensure_nannyml_environment(__doc__)
    print(f"Mean absolute error per window; NannyML {environments.read_pinned_version('nannyml')}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        command = [str(python), "-W", "ignore", "-c", CBPE_SCRIPT, temporary_directory]
        subprocess.run(command, check=True, env=environments.build_variables(python))
        reference = pd.read_parquet(directory / "reference")
        live = pd.read_parquet(directory / "live")
        reference_metrics = compute_realised_metrics(reference)
        with start_session() as spark:
            for period, window in WINDOW_BY_PERIOD.items():
                realised = compute_realised_by_window(live, period)
                cbpe_estimates = pd.read_csv(directory / period, index_col=0, parse_dates=True)
                cbpe_estimates = cbpe_estimates.rename(columns=METRIC_NAMES)
                drift_spark_estimates = estimate_with_drift_spark(spark, directory, reference, live, window)
                summary = summarize_errors(realised, drift_spark_estimates, cbpe_estimates, reference_metrics)
                print(f"{len(realised)} windows\n{summary.to_string(float_format='%.5f')}", flush=True)


if __name__ == "__main__":
    main()
