"""Measure the power, false alarm rate and CPU time of the joint checks, on generated rows and on the flights.

    python -m scripts.benchmarks.joint [--windows 200]

Spark is not used.
"""

import argparse
import time
from collections.abc import Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from drift_spark.cli.demo import flights
from drift_spark.core.bins import (
    BinSpec,
    IntArray,
    build_categorical_bin_spec,
    build_numeric_bin_spec,
    get_quantile_levels,
)
from drift_spark.stats.joint import detector as joint

ALPHA = 0.0017
"""The significance level of each method in a daily monitor with default settings."""
REFERENCE_COUNT = 10
"""The number of independent references for each generated case."""
REFERENCE_WINDOWS = 30
FLIGHT_FEATURES = ["dep_delay", "arr_delay", "air_time", "distance", "sched_dep_time", "carrier", "origin", "dest"]

WindowResult = tuple[joint.JointTestResult, joint.JointTestResult]
"""The results of the classifier test and of the MMD test on one window."""


def fit_bin_spec(column: pd.Series) -> BinSpec:
    name = str(column.name)
    if not pd.api.types.is_numeric_dtype(column):
        return build_categorical_bin_spec(name, list(column.value_counts().index))
    quantiles = np.quantile(column.dropna(), get_quantile_levels(10), method="lower")
    return build_numeric_bin_spec(name, quantiles.tolist())


def assign_cells(bin_specs: Sequence[BinSpec], rows: pd.DataFrame) -> IntArray:
    """Return the cell index of each value, with the shape [row, feature]. Nulls go to the last cell."""
    columns = []
    for bin_spec in bin_specs:
        values = rows[bin_spec.name]
        if bin_spec.kind == "numeric":
            cells = np.searchsorted(bin_spec.cuts, values, side="right")
        else:
            cells = pd.Index(bin_spec.categories).get_indexer(values)
            cells[cells < 0] = len(bin_spec.categories)
        columns.append(np.where(values.isna(), bin_spec.cell_count - 1, cells))
    return np.column_stack(columns)


def fit_detector(
    reference_windows: Sequence[pd.DataFrame], rng: np.random.Generator
) -> tuple[list[BinSpec], joint.JointDriftDetector]:
    rows = pd.concat(reference_windows)
    bin_specs = [fit_bin_spec(rows[name]) for name in rows]
    sampled_rows = rng.choice(len(rows), joint.REFERENCE_SAMPLE_ROWS, replace=False)
    sample_cells = assign_cells(bin_specs, rows.iloc[sampled_rows])

    window_indices = np.arange(len(reference_windows))
    window_sizes = [len(window) for window in reference_windows]
    sample_window_indices = np.repeat(window_indices, window_sizes)[sampled_rows]
    sample_rows_by_window = [np.flatnonzero(sample_window_indices == index) for index in window_indices]

    window_cells = [assign_cells(bin_specs, window) for window in reference_windows]
    calibration = joint.fit_joint_calibration(bin_specs, sample_cells, window_cells, sample_rows_by_window)
    return bin_specs, joint.JointDriftDetector(bin_specs, sample_cells, calibration)


def generate_window(feature_count: int, correlation: float, rng: np.random.Generator) -> pd.DataFrame:
    """Generate standard normal features, of which x0 and x1 have the given `correlation`."""
    rows = rng.standard_normal((joint.WINDOW_SAMPLE_ROWS, feature_count))
    rows[:, 1] = correlation * rows[:, 0] + np.sqrt(1 - correlation**2) * rows[:, 1]
    return pd.DataFrame(rows).add_prefix("x")


def format_alert_rates(results: Sequence[WindowResult]) -> str:
    by_classifier = np.array([classifier.is_drifted for classifier, _ in results])
    by_mmd = np.array([mmd.is_drifted for _, mmd in results])
    by_either = by_classifier | by_mmd
    return f"classifier {by_classifier.mean():.1%}, mmd {by_mmd.mean():.1%}, either {by_either.mean():.1%}"


def print_results(
    title: str,
    unchanged: Sequence[WindowResult],
    changed: Sequence[WindowResult],
    expected_pair: set[str],
    cpu_seconds: float,
) -> None:
    """Print the alert rates, and how often the classifier's top two features are `expected_pair`."""
    pair_rate = np.mean([set(classifier.features[:2]) == expected_pair for classifier, _ in changed])
    print(f"{title}: {cpu_seconds / (len(unchanged) + len(changed)):.3f} s a window")
    print(f"  {len(unchanged)} unchanged windows: {format_alert_rates(unchanged)}")
    changed_rates = format_alert_rates(changed)
    print(f"  {len(changed)} changed windows:   {changed_rates}; pair named first {pair_rate:.1%}", flush=True)


def benchmark_flipped_correlation(feature_count: int, correlation: float, window_count: int) -> None:
    """Evaluate generated windows in which the correlation of x0 and x1 changes its sign."""
    unchanged = []
    changed = []
    cpu_seconds = 0.0
    for seed in range(REFERENCE_COUNT):
        rng = np.random.default_rng(seed)
        reference_windows = [generate_window(feature_count, correlation, rng) for _ in range(REFERENCE_WINDOWS)]
        bin_specs, detector = fit_detector(reference_windows, rng)
        for _ in range(window_count // REFERENCE_COUNT):
            unchanged_cells = assign_cells(bin_specs, generate_window(feature_count, correlation, rng))
            changed_cells = assign_cells(bin_specs, generate_window(feature_count, -correlation, rng))
            start_time = time.process_time()
            unchanged.append(detector.evaluate_window(unchanged_cells, ALPHA))
            changed.append(detector.evaluate_window(changed_cells, ALPHA))
            cpu_seconds += time.process_time() - start_time
    title = f"{feature_count} features, correlation {correlation} flips"
    print_results(title, unchanged, changed, {"x0", "x1"}, cpu_seconds)


def benchmark_shuffled_flights(column: str, correlated_column: str) -> None:
    """Shuffle `column` among each day's flights, as a wrong join would. The reference is 30 random days."""
    rng = np.random.default_rng(0)
    days = [day[FLIGHT_FEATURES] for _, day in flights.read_flights().groupby(["month", "day"])]
    days = [days[index] for index in rng.permutation(len(days))]
    bin_specs, detector = fit_detector(days[:REFERENCE_WINDOWS], rng)
    unchanged_cells = []
    changed_cells = []
    for day in days[REFERENCE_WINDOWS:]:
        shuffled_day = day.assign(**{column: rng.permutation(day[column])})
        unchanged_cells.append(assign_cells(bin_specs, day))
        changed_cells.append(assign_cells(bin_specs, shuffled_day))
    start_time = time.process_time()
    unchanged = [detector.evaluate_window(cells, ALPHA) for cells in unchanged_cells]
    changed = [detector.evaluate_window(cells, ALPHA) for cells in changed_cells]
    cpu_seconds = time.process_time() - start_time
    print_results(f"Flights, {column} shuffled", unchanged, changed, {column, correlated_column}, cpu_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=200, help="windows of each kind, for each generated case")
    window_count = parser.parse_args().windows
    with threadpool_limits(1):
        for feature_count, correlation in ((10, 0.8), (10, 0.3), (50, 0.8)):
            benchmark_flipped_correlation(feature_count, correlation, window_count)
        benchmark_shuffled_flights("air_time", "distance")
        benchmark_shuffled_flights("arr_delay", "dep_delay")


if __name__ == "__main__":
    main()
