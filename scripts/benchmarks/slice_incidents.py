"""Measure the slice search on real incidents: python -m scripts.benchmarks.slice_incidents FILE [--simulate SEED]

FILE is a Parquet table of RobustSpot's incidents. Each row has `incident`, `minutes_before` (0 in the faulty minute),
`row_count`, `bad_count` and `cause`, a JSON list of objects from attribute to value. All other columns are attributes,
and are null where an incident lacks them. Spark is not used.
"""

import argparse
import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd

from drift_spark.stats.slices.sample import SliceSample
from drift_spark.stats.slices.selection import find_slice
from scripts.benchmarks.simulated_incidents import NON_ATTRIBUTE_COLUMNS, simulate_incidents

Cause = frozenset[tuple[str, str]]
"""One value for each of some attributes."""


def find_causes(rows: pd.DataFrame) -> set[Cause]:
    """Search the rows of one incident. A term with several values gives one cause per value."""
    attributes = rows.drop(columns=NON_ATTRIBUTE_COLUMNS).dropna(axis="columns", how="all")
    encodings = [pd.factorize(attributes[name], sort=True) for name in attributes]
    # Each input row becomes two weighted rows: its bad viewers, and the others.
    sample = SliceSample(
        codes=np.tile([codes + 1 for codes, _ in encodings], 2),
        weights=np.concatenate([rows.bad_count, rows.row_count - rows.bad_count]).astype(float),
        is_flagged=np.tile(rows.minutes_before == 0, 2),
        is_ordered=[False] * len(encodings),
        window_indices=np.tile(rows.minutes_before, 2),
    )
    result = find_slice(sample, np.repeat([True, False], len(rows)))

    causes: set[Cause] = set()
    for conjunction in result.conjunctions if result else ():
        terms = []
        for column, codes in conjunction.items():
            _, values = encodings[column]
            terms.append([(attributes.columns[column], values[code - 1]) for code in codes])
        causes.update(map(frozenset, itertools.product(*terms)))
    return causes


def evaluate_incidents(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row per incident: its half of the split, the shape of its cause, and the outcome."""
    incident_ids = sorted(table.incident.unique(), key=lambda value: hashlib.sha256(str(value).encode()).hexdigest())
    outcomes = []
    for index, incident_id in enumerate(incident_ids):
        rows = table[table.incident == incident_id]
        expected_causes = {frozenset(cause.items()) for cause in json.loads(rows.cause.iloc[0])}
        causes = find_causes(rows)
        shape = "Several causes" if len(expected_causes) > 1 else f"{max(map(len, expected_causes))}-column cause"
        half = "Test half" if index % 2 else "Design half"
        outcomes.append((half, shape, causes == expected_causes, not causes))
    return pd.DataFrame(outcomes, columns=["half", "shape", "is_exact", "has_no_slice"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--simulate", type=int, metavar="SEED", help="replace the real causes by simulated ones")
    options = parser.parse_args()
    table = pd.read_parquet(options.file)
    is_simulated = options.simulate is not None
    outcomes = evaluate_incidents(simulate_incidents(table, options.simulate) if is_simulated else table)
    halves = [] if is_simulated else outcomes.groupby("half")
    print("| | Incidents | Exactly right | No slice named |")
    print("|---|--:|--:|--:|")
    for title, group in [*halves, *outcomes.groupby("shape"), ("All", outcomes)]:
        exact = f"{group.is_exact.sum()} ({group.is_exact.mean():.0%})"
        print(f"| {title} | {len(group)} | {exact} | {group.has_no_slice.sum()} |")


if __name__ == "__main__":
    main()
