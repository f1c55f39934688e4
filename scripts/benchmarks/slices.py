"""Measure how often the affected slice is identified: python -m scripts.benchmarks.slices [--data DIRECTORY]

Every sixth day, a fault changes one numeric feature, either in a slice that holds about 5% of the rows or in a random
5% of the rows. drift-spark's detector evaluates the days in time order, and its slice search runs on each break that
starts on such a day. Spark is not used.
DIRECTORY holds online_retail.parquet (UCI 352) and beijing_air.parquet (UCI 501).
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from drift_spark.cli.demo import flights
from drift_spark.config.model import AlertsConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BinSpec, BoolArray, FloatArray, IntArray
from drift_spark.core.findings import Finding
from drift_spark.detection.detector import DriftDetector
from drift_spark.detection.diagnosis.slice_localization import (
    count_control_windows,
    is_break_onset,
    locate_affected_slice,
)
from drift_spark.stats.slices.sample import SliceSample, match_conjunctions
from scripts.benchmarks.alerts.tables import DAILY, REFERENCE_DAYS, Table, split_by_day
from tests.detection.synthetic import run_detector
from tests.memory.stages import build_baseline, build_counts

FAULT_INTERVAL_DAYS = 6
SEED_COUNT = 4
MIN_SLICE_FRACTION = 0.04
MAX_SLICE_FRACTION = 0.07
RANDOM_ROW_FRACTION = 0.05
MIN_JACCARD_INDEX = 0.9
"""The overlap between the reported slice's rows and the faulty rows at which the answer is correct."""
FAULTS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "null": lambda values: values * np.nan,
    "-999": lambda values: values * 0 - 999,
    "zero": lambda values: values * 0,
    "times 100": lambda values: values * 100,
    "divided by 12": lambda values: values / 12,
}
OnsetKey = tuple[int, str | None]
"""The start of a window, and a feature."""


@dataclass(frozen=True)
class Dataset:
    table: Table
    numeric_features: list[str]
    slice_columns: list[str]
    """The integer-coded columns that may define a slice. The last is "hour"."""


@dataclass(frozen=True)
class Injection:
    day_index: int
    feature: str
    fault: str
    is_faulty: BoolArray
    """The mask of the day's rows that the fault changed."""


@dataclass(frozen=True)
class Outcome:
    table_name: str
    fault: str
    slice_width: int
    """The number of columns that define the faulty slice, or 0 for random rows."""
    is_correct: bool | None
    """None if the fault raised no break. For random rows, the correct answer is to report no slice."""
    has_real_break: bool
    """Whether a break of the feature begins on that day without the fault too. Its true slice is unknown."""


def build_dataset(
    name: str, rows: pd.DataFrame, timestamps: pd.Series, numeric_features: list[str], text_columns: list[str]
) -> Dataset:
    """Encode `text_columns` and the hour as integers from 1, and split the rows into days."""
    codes = {}
    for column in text_columns:
        column_codes, _ = pd.factorize(rows[column], use_na_sentinel=False)
        codes[column] = column_codes + 1
    codes["hour"] = timestamps.dt.hour + 1
    table = split_by_day(name, rows[numeric_features].assign(**codes), timestamps, [*numeric_features, *codes])
    return Dataset(table, numeric_features, list(codes))


def load_datasets(data_directory: Path | None) -> Iterator[Dataset]:
    rows = flights.read_flights()
    local_times = rows.time_hour.dt.tz_convert("America/New_York").dt.tz_localize(None)
    numeric_features = ["dep_delay", "air_time", "distance", "dep_time"]
    yield build_dataset("Flights", rows, local_times, numeric_features, ["carrier", "origin", "dest"])
    if not data_directory:
        return
    rows = pd.read_parquet(data_directory / "online_retail.parquet")
    yield build_dataset("Retail", rows, rows.InvoiceDate, ["Quantity", "UnitPrice"], ["Country"])
    rows = pd.read_parquet(data_directory / "beijing_air.parquet").query("time < '2014-09-01'").reset_index(drop=True)
    yield build_dataset("Air", rows, rows.time, ["PM2.5", "NO2", "TEMP", "PRES"], ["station", "wd"])


def list_candidate_slices(codes: IntArray, slice_width: int) -> list[BoolArray]:
    """Return the row mask of each slice on `slice_width` columns that holds 4% to 7% of the rows.

    `codes` has the shape [column, row]. A slice on two columns must need both: each condition alone must match more
    than 1.5 times the slice's rows.
    """
    masks = []
    for columns in itertools.combinations(codes, slice_width):
        for values, row_count in Counter(zip(*columns, strict=True)).items():
            if not MIN_SLICE_FRACTION <= row_count / codes.shape[1] <= MAX_SLICE_FRACTION:
                continue
            conditions = [column == value for column, value in zip(columns, values, strict=True)]
            if slice_width == 1 or all(condition.sum() > 1.5 * row_count for condition in conditions):
                masks.append(np.all(conditions, axis=0))
    return masks


class SliceTrial:
    """One pass over a data set, with faults in slices on `slice_width` columns, or in random rows if it is 0."""

    def __init__(self, dataset: Dataset, slice_width: int, seed: int) -> None:
        self.dataset = dataset
        self.slice_width = slice_width
        self.seed = seed
        # For each day: the codes of the slice columns as [column, row], and the numeric features by name.
        self.codes: list[IntArray] = []
        self.days: list[dict[str, FloatArray]] = []
        for day in dataset.table.days:
            self.codes.append(np.array([day.get(name, []) for name in dataset.slice_columns], dtype=np.int64))
            self.days.append({name: day[name] for name in dataset.numeric_features} if day else {})

    def detect_onsets(self) -> tuple[Baseline, dict[OnsetKey, Finding]]:
        """Evaluate `self.days`, and return the baseline and the findings with which a break begins."""
        table = self.dataset.table
        baseline = build_baseline(self.days[:REFERENCE_DAYS], table.windows[:REFERENCE_DAYS])
        scored_days = self.days[REFERENCE_DAYS:]
        counts = build_counts(baseline.bin_specs, baseline.segments, table.windows[REFERENCE_DAYS:], scored_days)
        findings = run_detector(DriftDetector(baseline, AlertsConfig(), DAILY), counts, scored_days).findings
        onsets = {(finding.window_start, finding.feature): finding for finding in findings if is_break_onset(finding)}
        return baseline, onsets

    def run(self, real_onsets: Collection[OnsetKey]) -> list[Outcome]:
        """Inject the faults and locate them. `real_onsets` are those of the unchanged table."""
        table = self.dataset.table
        injections = self._inject_faults()
        baseline, onsets = self.detect_onsets()
        outcomes = []
        for injection in injections:
            key = (table.windows[injection.day_index].start, injection.feature)
            onset = onsets.get(key)
            is_correct = None
            if onset is not None:
                bin_spec = baseline.bin_specs[self.dataset.numeric_features.index(injection.feature)]
                is_correct = self._is_located_correctly(injection, onset, bin_spec)
            outcomes.append(Outcome(table.name, injection.fault, self.slice_width, is_correct, key in real_onsets))
        return outcomes

    def _inject_faults(self) -> list[Injection]:
        """Inject a fault into `self.days` on every sixth day that has a suitable slice."""
        rng = np.random.default_rng([self.seed, self.slice_width])
        first_day_index = REFERENCE_DAYS + FAULT_INTERVAL_DAYS + self.seed
        injections = []
        for day_index in range(first_day_index, len(self.days), FAULT_INTERVAL_DAYS):
            row_count = self.codes[day_index].shape[1]
            if not row_count:
                continue
            if self.slice_width:
                candidates = list_candidate_slices(self.codes[day_index], self.slice_width)
            else:
                candidates = [rng.random(row_count) < RANDOM_ROW_FRACTION]
            if not candidates:
                continue
            is_faulty = candidates[rng.integers(len(candidates))]
            feature = rng.choice(self.dataset.numeric_features)
            fault = rng.choice(list(FAULTS))
            values = self.days[day_index][feature]
            self.days[day_index][feature] = np.where(is_faulty, FAULTS[fault](values), values)
            injections.append(Injection(day_index, feature, fault, is_faulty))
        return injections

    def _select_sample_days(self, faulty_day_index: int) -> list[int]:
        """Return the indices of the control days, followed by `faulty_day_index`."""
        earlier_indices = [index for index in range(faulty_day_index) if self.days[index]]
        control_count = count_control_windows([self.codes[index].shape[1] for index in earlier_indices])
        return [*earlier_indices, faulty_day_index][-1 - control_count :]

    def _is_located_correctly(self, injection: Injection, onset: Finding, bin_spec: BinSpec) -> bool:
        day_indices = self._select_sample_days(injection.day_index)
        values = np.concatenate([self.days[index][injection.feature] for index in day_indices])
        value_cells = np.searchsorted(bin_spec.cuts, values, side="right")
        cells = np.where(np.isnan(values), bin_spec.cell_count - 1, value_cells)
        sample_codes = np.hstack([self.codes[index] for index in day_indices])
        is_in_faulty_day = np.arange(len(values)) >= len(values) - len(injection.is_faulty)
        is_ordered = [name == "hour" for name in self.dataset.slice_columns]
        window_indices = np.repeat(day_indices, [self.codes[index].shape[1] for index in day_indices])
        sample = SliceSample(sample_codes, np.ones(len(values)), is_in_faulty_day, is_ordered, window_indices)

        located_slice = locate_affected_slice(onset, bin_spec, sample, cells, values)
        conjunctions = located_slice.conjunctions if located_slice else ()
        if not self.slice_width:
            return not conjunctions
        is_reported = match_conjunctions(self.codes[injection.day_index], conjunctions)
        intersection_count = (is_reported & injection.is_faulty).sum()
        union_count = (is_reported | injection.is_faulty).sum()
        return bool(intersection_count >= MIN_JACCARD_INDEX * union_count)


def format_accuracy(outcomes: Sequence[Outcome]) -> str:
    """Format the percentage of correct answers, the number of breaks and, in parentheses, the number of faults."""
    answers = [outcome.is_correct for outcome in outcomes if outcome.is_correct is not None]
    if not answers:
        return "no case"
    return f"{np.mean(answers):.1%} of {len(answers)} ({len(outcomes)})"


def print_row(title: str, outcomes: Sequence[Outcome]) -> None:
    cells = []
    for slice_width in (1, 2, 0):
        cells.append(format_accuracy([outcome for outcome in outcomes if outcome.slice_width == slice_width]))
    print(f"| {title} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    table_names = []
    outcomes = []
    for dataset in load_datasets(parser.parse_args().data):
        table_names.append(dataset.table.name)
        _, real_onsets = SliceTrial(dataset, slice_width=0, seed=0).detect_onsets()
        for slice_width, seed in itertools.product((0, 1, 2), range(SEED_COUNT)):
            outcomes += SliceTrial(dataset, slice_width, seed).run(real_onsets)

    print("| Of the breaks (and faults) | One column: right | Two columns: right | Random rows: none named |")
    print("|---|--:|--:|--:|")
    for table_name in table_names:
        print_row(table_name, [outcome for outcome in outcomes if outcome.table_name == table_name])
    for fault in FAULTS:
        print_row(fault, [outcome for outcome in outcomes if outcome.fault == fault])
    print_row("All", outcomes)
    print_row("All without a real break", [outcome for outcome in outcomes if not outcome.has_real_break])


if __name__ == "__main__":
    main()
