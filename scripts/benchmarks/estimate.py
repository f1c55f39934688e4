"""Compare the error of drift-spark's performance estimate with that of NannyML's CBPE, on the flights.

    python scripts/benchmarks/estimate.py [--nannyml DIRECTORY]

Both get the same scores and days, without Spark. DIRECTORY is NannyML's virtual environment, built on first use.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from estimate_comparison import ensure_nannyml_environment, summarize_errors
from sklearn import metrics
from speed import environments

from drift_spark.cli.demo import flights
from drift_spark.core.bins import build_numeric_bin_spec, get_quantile_levels
from drift_spark.stats.performance.calibration import fit_score_calibration
from drift_spark.stats.performance.estimation import estimate_binary_metrics

METRICS = ["roc_auc", "accuracy", "precision", "recall", "f1"]
INPUTS_BY_MODEL = {"at departure": flights.MODEL_INPUT_COLUMNS, "from the schedule": flights.MODEL_INPUT_COLUMNS[1:]}
REFERENCE_END_DATES = ("2013-02-01", "2013-04-01")
CBPE_SCRIPT = """
import sys, nannyml, numpy, pandas
numpy.random.seed(0)
directory, *metrics = sys.argv[1:]
cbpe = nannyml.CBPE(
    y_pred_proba="score", y_pred="predicted", y_true="late", timestamp_column_name="day",
    metrics=metrics, chunk_period="D", problem_type="classification_binary",
).fit(pandas.read_parquet(directory + "/reference"))
result = cbpe.estimate(pandas.read_parquet(directory + "/live")).filter(period="analysis").to_df()
result.set_index(("chunk", "key")).xs("value", axis=1, level=1).to_csv(directory + "/estimates")
"""


def compute_realised_metrics(rows: pd.DataFrame) -> dict[str, float]:
    labels = rows["late"]
    predictions = rows["predicted"]
    return {
        "roc_auc": metrics.roc_auc_score(labels, rows["score"]),
        "accuracy": metrics.accuracy_score(labels, predictions),
        "precision": metrics.precision_score(labels, predictions),
        "recall": metrics.recall_score(labels, predictions),
        "f1": metrics.f1_score(labels, predictions),
    }


def estimate_with_drift_spark(reference: pd.DataFrame, live: pd.DataFrame) -> pd.DataFrame:
    """Return the estimates, with one row per day of `live` and one column per metric."""
    quantiles = np.quantile(reference["score"], get_quantile_levels(10, "score"), method="lower")
    bin_spec = build_numeric_bin_spec("score", quantiles.tolist(), role="score")

    def count_cells(rows: pd.DataFrame) -> np.ndarray:
        cells = np.searchsorted(bin_spec.cuts, rows["score"], side="right")
        return np.bincount(cells, minlength=bin_spec.cell_count)

    reference_days = [rows for _, rows in reference.groupby("day")]
    row_counts = np.array([count_cells(rows) for rows in reference_days])
    positive_counts = np.array([count_cells(rows[rows["late"] == 1]) for rows in reference_days])
    # The last cell counts null scores.
    calibration = fit_score_calibration(row_counts[:, :-1], positive_counts[:, :-1])
    assert calibration is not None

    estimates_by_day = {}
    for day, rows in live.groupby("day"):
        estimates = estimate_binary_metrics(bin_spec, calibration, count_cells(rows), rows["predicted"].mean())
        estimates_by_day[day] = {metric: estimate.value for metric, estimate in estimates.items()}
    return pd.DataFrame(estimates_by_day).T


def estimate_with_cbpe(python: Path, reference: pd.DataFrame, live: pd.DataFrame) -> pd.DataFrame:
    """Run CBPE with the interpreter `python`, and return one row per day of `live`."""
    with tempfile.TemporaryDirectory() as directory:
        reference.to_parquet(f"{directory}/reference", index=False)
        live.drop(columns="late").to_parquet(f"{directory}/live", index=False)
        command = [str(python), "-W", "ignore", "-c", CBPE_SCRIPT, directory, *METRICS]
        subprocess.run(command, check=True, env=environments.build_variables(python))
        return pd.read_csv(f"{directory}/estimates", index_col=0, parse_dates=True)


def compare_errors(python: Path, reference: pd.DataFrame, live: pd.DataFrame) -> pd.DataFrame:
    """Run both tools on the days of `live`, and return the summary of their errors."""
    realised = pd.DataFrame({day: compute_realised_metrics(rows) for day, rows in live.groupby("day")}).T
    drift_spark_estimates = estimate_with_drift_spark(reference, live)
    cbpe_estimates = estimate_with_cbpe(python, reference, live)
    return summarize_errors(realised, drift_spark_estimates, cbpe_estimates, compute_realised_metrics(reference))


def main() -> None:
    python = ensure_nannyml_environment(__doc__)
    table = flights.read_flights()
    days = pd.to_datetime(table[["year", "month", "day"]])
    rows = pd.DataFrame({"day": days, "late": flights.compute_late_labels(table)})
    print(f"Mean absolute error per day; NannyML {environments.read_pinned_version('nannyml')}")
    for title, input_columns in INPUTS_BY_MODEL.items():
        rows["score"] = flights.predict_probabilities(table, rows["late"], input_columns)
        if input_columns == flights.MODEL_INPUT_COLUMNS:
            threshold = 0.5
        else:
            # The weaker model's score seldom reaches 0.5, so its threshold is January's 75th percentile.
            threshold = rows["score"][table["month"] == 1].quantile(0.75)
        rows["predicted"] = (rows["score"] >= threshold).astype(int)
        for reference_end in REFERENCE_END_DATES:
            reference = rows[rows["day"] < reference_end]
            live = rows[rows["day"] >= reference_end]
            print(f"\nPredicted {title}; reference until {reference_end}; {live['day'].nunique()} days")
            print(compare_errors(python, reference, live).to_string(float_format="%.5f"), flush=True)


if __name__ == "__main__":
    main()
