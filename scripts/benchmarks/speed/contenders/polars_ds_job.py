"""Compute PSI on ten bins with polars-ds, one day's files at a time.

`psi_w_breakpoints` on frozen deciles takes 0.7 times as long as `psi`, which recomputes them in each call. polars-ds
requires Polars 1.
"""

import json
from pathlib import Path

import polars as pl
import polars_ds as pds

from speed.job import Job, JobReport, run_requested_step

REFERENCE_FILE = "reference.arrow"
EDGES_FILE = "edges.json"


def fit(job: Job) -> JobReport:
    """Save the reference rows and their deciles. polars-ds has no fitted state, and needs the rows in each call."""
    numeric_columns = pl.col(job.numeric_features).cast(pl.Float64)
    reference = pl.read_parquet(job.files).select(numeric_columns, *job.categorical_features)
    reference.write_ipc(Path(job.baseline_directory, REFERENCE_FILE))
    edges = {}
    for name in job.numeric_features:
        deciles = {reference[name].quantile(i / 10) for i in range(1, 10)}
        edges[name] = sorted(deciles)
    Path(job.baseline_directory, EDGES_FILE).write_text(json.dumps(edges))
    return {}


def score(job: Job) -> JobReport:
    reference = pl.read_ipc(Path(job.baseline_directory, REFERENCE_FILE)).rechunk()
    edges = json.loads(Path(job.baseline_directory, EDGES_FILE).read_text())
    psi_expressions = []
    for name in job.numeric_features:
        bins = pds.psi_w_breakpoints(pl.col(name).cast(pl.Float64), reference[name], edges[name])
        psi_expressions.append(bins.struct.field("psi_bin").sum().alias(name))
    for name in job.categorical_features:
        psi_expressions.append(pds.psi_discrete(name, reference[name]).alias(name))
    daily_results = []
    for day, files in job.files_by_day.items():
        daily_results.append(pl.scan_parquet(files).select(*psi_expressions, day=pl.lit(day)).collect())
    results = pl.concat(daily_results).unpivot(index="day", variable_name="feature", value_name="psi")
    results.write_parquet(Path(job.output_directory, "psi.parquet"))
    return {"results": results["psi"].count()}


if __name__ == "__main__":
    run_requested_step(fit, score)
