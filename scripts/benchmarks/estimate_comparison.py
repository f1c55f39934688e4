"""What the binary and the multiclass estimate benchmarks share: NannyML's environment and the error summary."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from speed import environments

DEFAULT_ENVIRONMENT = environments.REPOSITORY_ROOT / "out" / "bench" / "envs" / "nannyml"


def ensure_nannyml_environment(description: str | None) -> Path:
    """Parse the command line, build the environment that `--nannyml` names if needed, and return its interpreter."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--nannyml", type=Path, default=DEFAULT_ENVIRONMENT, metavar="DIRECTORY")
    directory = parser.parse_args().nannyml
    return environments.ensure_environment("nannyml", directory, environments.PEER_PYTHON)


def summarize_errors(
    realised: pd.DataFrame,
    drift_spark_estimates: pd.DataFrame,
    cbpe_estimates: pd.DataFrame,
    reference_metrics: Mapping[str, float],
) -> pd.DataFrame:
    """Return each tool's mean absolute error over the windows, and the standard error of their difference.

    Each frame has one row per window and one column per metric. The last row of the result is the error of using
    `reference_metrics` as a constant estimate.
    """
    drift_spark_errors = (drift_spark_estimates[realised.columns] - realised).abs()
    cbpe_errors = (cbpe_estimates[realised.columns] - realised).abs()
    assert drift_spark_errors.notna().all(axis=None)
    assert cbpe_errors.notna().all(axis=None)
    differences = drift_spark_errors - cbpe_errors
    constant_estimate_errors = (realised - pd.Series(reference_metrics)).abs()
    summary = {
        "drift-spark": drift_spark_errors.mean(),
        "CBPE": cbpe_errors.mean(),
        "difference": differences.mean(),
        "its standard error": differences.sem(),
        "reference's value as the estimate": constant_estimate_errors.mean(),
    }
    return pd.DataFrame(summary).T
