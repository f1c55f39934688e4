"""The sections of the alert benchmark, each of which prints one Markdown table."""

import argparse
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from scripts.benchmarks.alerts import faults, peers, simulated, tables, variants
from scripts.benchmarks.alerts.tables import REFERENCE_DAYS
from scripts.benchmarks.alerts.trial import FAULT_INTERVAL_DAYS, Outcome, Trial
from tests.memory.windowed_rows import ColumnsByName

SEVERE_SECTION_TITLES = {
    "severe": "Severe faults",
    "bad-reference": "Bad windows in the reference",
    "standing-break": "A standing break",
}
SECTIONS = (*SEVERE_SECTION_TITLES, "peers", "subtle", "simulated")
SEEDS = range(FAULT_INTERVAL_DAYS)
"""Each seed starts its faults on a different day, so that together they put a fault on every day."""
PEER_TABLES = ("flights", "retail", "air")
SUBTLE_FAULTS_BY_FEATURES = {
    tables.FLIGHT_FEATURES: faults.FLIGHT_FAULTS,
    tables.OTHER_FLIGHT_FEATURES: faults.OTHER_FLIGHT_FAULTS,
    tables.JOINED_FLIGHT_FEATURES: faults.JOINED_FLIGHT_FAULTS,
}
FAULT_TABLE_HEADER = (
    "Incidents a month",
    "Pages a month",
    "Faults",
    "Found",
    "Paged",
    "Cause stated",
    "Cause right",
    "Most often not paged",
    "Not monitored",
)
SIMULATED_WINDOW_COUNT = 360
SIMULATIONS = (
    # Features, rows per window, standard deviation of the daily mean, shift.
    (50, 500, 0.0, 0.5),
    (50, 100_000, 0.0, 0.5),
    (1000, 500, 0.0, 0.5),
    (1000, 100_000, 0.0, 0.5),
    (50, 5000, 0.1, 1),
    (50, 5000, 0.2, 1),
)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"## {title}\n")
    separator = ["---"] * len(header)
    for cells in itertools.chain([header, separator], rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print()


def format_percentage(flags: Iterable[bool]) -> str:
    return f"{np.mean(list(flags)):.1%}"


def format_detection_cells(outcomes: Sequence[Outcome]) -> list[str]:
    """Format the number of faults, and the percentages found, paged, with a stated cause, and with the right one.

    The last two are of the faults that were found, and of those with a stated cause.
    """
    cause_verdicts = [outcome.is_cause_right for outcome in outcomes if outcome.is_found]
    return [
        f"{len(outcomes):,}",
        format_percentage(outcome.is_found for outcome in outcomes),
        format_percentage(outcome.is_paged for outcome in outcomes),
        format_percentage(verdict is not None for verdict in cause_verdicts),
        format_percentage(verdict for verdict in cause_verdicts if verdict is not None),
    ]


def format_most_frequent(outcomes: Iterable[Outcome]) -> str:
    """List the four most frequent (feature, fault) pairs of `outcomes`."""
    counts = Counter(outcome.injection.description for outcome in outcomes)
    return ", ".join(f"{description} ({count})" for description, count in counts.most_common(4))


def format_unmonitored(outcomes: Sequence[Outcome]) -> str:
    """List the columns that the baseline excluded, each with the number of faults that were injected into it."""
    fault_counts = Counter(outcome.injection.feature for outcome in outcomes if not outcome.is_monitored)
    return ", ".join(f"`{feature}` ({count})" for feature, count in sorted(fault_counts.items()))


def measure_monthly_rates(trial: Trial) -> tuple[str, str]:
    """Return the incidents and the pages per month without injections, formatted."""
    history = trial.control_history
    months = trial.table.months
    return f"{len(history.incidents) / months:.1f}", f"{len(history.pages) / months:.1f}"


def collect_outcomes(trial: Trial, injected_faults: Sequence[faults.Fault], seeds: Iterable[int]) -> list[Outcome]:
    outcomes = []
    for seed in seeds:
        outcomes += trial.measure_outcomes(trial.plan_injections(injected_faults, seed))
    return outcomes


def select_monitored(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.is_monitored]


def build_fault_row(trial: Trial, outcomes: Sequence[Outcome]) -> list[str]:
    """Return the table's name, followed by the cells of `FAULT_TABLE_HEADER`."""
    monitored_outcomes = select_monitored(outcomes)
    return [
        trial.table.name,
        *measure_monthly_rates(trial),
        *format_detection_cells(monitored_outcomes),
        format_most_frequent(outcome for outcome in monitored_outcomes if not outcome.is_paged),
        format_unmonitored(outcomes),
    ]


def load_trial(table_name: str, options: argparse.Namespace) -> Trial:
    logging.getLogger("drift_spark").setLevel(logging.ERROR)  # A worker process does not inherit the level.
    return Trial(tables.load_table(table_name, options.data_directory, options.days), options.daily)


def measure_severe_faults(
    section: str, options: argparse.Namespace, table_name: str
) -> tuple[list[str], list[Outcome]]:
    """Return the row and the outcomes of one table in one of `SEVERE_SECTION_TITLES`."""
    trial = load_trial(table_name, options)
    if section == "bad-reference":
        trial = variants.add_bad_reference_windows(trial)
    elif section == "standing-break":
        trial = variants.add_standing_breaks(trial)
    outcomes = collect_outcomes(trial, faults.SEVERE_FAULTS, options.seeds)
    return build_fault_row(trial, outcomes), outcomes


def generate_severe_fault_rows(section: str, options: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row for each of `options.tables`, and then the totals."""
    all_outcomes = []
    with ProcessPoolExecutor(options.jobs) as executor:
        for row, outcomes in executor.map(partial(measure_severe_faults, section, options), options.tables):
            all_outcomes += outcomes
            yield row
    yield ["All monitored columns", "", "", *format_detection_cells(select_monitored(all_outcomes)), "", ""]
    yield ["All columns", "", "", *format_detection_cells(all_outcomes), "", ""]


def measure_peer(trial: Trial, seed: int, flag_days: Callable[[Sequence[ColumnsByName]], peers.DailyFlags]) -> str:
    """Return a peer's pages per month on the unchanged table, and how many of the faults of `seed` it finds."""
    reference_days = trial.table.days[:REFERENCE_DAYS]
    injections = trial.plan_injections(faults.SEVERE_FAULTS, seed)
    unchanged_flags = flag_days([*reference_days, *trial.scored_days])[REFERENCE_DAYS:]
    faulty_flags = flag_days([*reference_days, *trial.apply_injections(injections)])[REFERENCE_DAYS:]
    found_count = 0
    for injection in injections:
        if faulty_flags[injection.day_index] & {injection.feature, peers.ANY_FEATURE}:
            found_count += 1
    return f"{peers.count_pages(unchanged_flags) / trial.table.months:.1f} / {found_count}"


def build_peer_row(trial: Trial, seed: int, gate_python: Path | None) -> list[object]:
    outcomes = trial.measure_outcomes(trial.plan_injections(faults.SEVERE_FAULTS, seed))
    found_count = sum(outcome.is_found for outcome in outcomes)
    _, pages_per_month = measure_monthly_rates(trial)
    elementary_cell = measure_peer(trial, seed, partial(peers.flag_with_elementary, features=trial.table.features))
    gate_cell = ""
    if gate_python:
        gate_cell = measure_peer(trial, seed, partial(peers.flag_with_gate, python=gate_python))
    return [trial.table.name, len(outcomes), f"{pages_per_month} / {found_count}", elementary_cell, gate_cell]


def generate_subtle_fault_rows(seeds: Sequence[int], run_every_day: bool) -> Iterator[list[str]]:
    for features, injected_faults in SUBTLE_FAULTS_BY_FEATURES.items():
        trial = Trial(tables.load_flights(features, name=", ".join(features)), run_every_day)
        yield build_fault_row(trial, collect_outcomes(trial, injected_faults, seeds))


def build_simulation_row(feature_count: int, row_count: int, daily_mean_sd: float, shift: float) -> list[object]:
    incident_rate = simulated.measure_monthly_incidents(
        feature_count, row_count, SIMULATED_WINDOW_COUNT, 0, daily_mean_sd
    )
    detection_rate = simulated.measure_detection_rate(
        feature_count, row_count, SIMULATED_WINDOW_COUNT, 0, shift, daily_mean_sd
    )
    ramp_cell = ""
    if not daily_mean_sd:
        first_alert_days = simulated.measure_ramp_delays(feature_count, row_count, 0)
        ramp_cell = f"{np.median(first_alert_days):.0f}"
    return [
        f"{feature_count:,}",
        f"{row_count:,}",
        daily_mean_sd,
        f"{incident_rate:.1f}",
        f"{shift} SD: {detection_rate:.0%}",
        ramp_cell,
    ]


def print_sections(options: argparse.Namespace) -> None:
    """Measure and print each of `options.sections`."""
    logging.getLogger("drift_spark").setLevel(logging.ERROR)
    for section, title in SEVERE_SECTION_TITLES.items():
        if section in options.sections:
            print_table(title, ["Table", *FAULT_TABLE_HEADER], generate_severe_fault_rows(section, options))
    if "peers" in options.sections:
        trials = (load_trial(name, options) for name in PEER_TABLES if name in options.tables)
        print_table(
            "Other tools",
            ["Pages a month / faults found", "Faults", "drift-spark", "Elementary's rule", "gate-drift"],
            (build_peer_row(trial, options.seeds[0], options.gate) for trial in trials),
        )
    if "subtle" in options.sections:
        rows = generate_subtle_fault_rows(options.seeds, options.daily)
        print_table("Subtle faults", ["Columns", *FAULT_TABLE_HEADER], rows)
    if "simulated" in options.sections:
        print_table(
            "Simulated features",
            ["Features", "Rows", "SD of the daily mean", "Incidents a month", "Found", "Ramp found on day"],
            (build_simulation_row(*simulation) for simulation in SIMULATIONS),
        )
