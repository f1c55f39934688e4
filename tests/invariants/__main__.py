"""The long mode: check many histories, and report every one that fails."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.invariants.noise import MAX_MONTHLY_RATES, MONTH_DAYS
from tests.invariants.search import SEEDS_PER_TABLE, check_seed, configure_worker

_RATES = [
    ("Without faults", "clean: pages", "clean: days", "pages"),
    ("Without faults", "clean: incidents", "clean: days", "incidents"),
    ("In all histories, unexplained", "noise: unexplained pages", "noise: days", "pages"),
]
"""The label of each rate, the statistics that are its numerator and its denominator, and the name of its limit."""


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.invariants", description=__doc__)
    parser.add_argument("--histories", type=int, default=1000, help="the number of histories, one for each seed")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--shorten", action="store_true", help="remove the steps that a failure does not need")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.histories)
    statistics = Counter()
    failure_count = 0
    cpu_seconds = 0.0
    with ProcessPoolExecutor(arguments.processes, initializer=configure_worker) as executor:
        check = partial(check_seed, should_shorten=arguments.shorten)
        for outcome in executor.map(check, seeds, chunksize=SEEDS_PER_TABLE):
            statistics.update(outcome.statistics)
            cpu_seconds += outcome.cpu_seconds
            if outcome.report:
                failure_count += 1
                print(outcome.report, end="\n\n", flush=True)

    for name, count in sorted(statistics.items()):
        print(f"{count:8,}  {name}")
    is_noisy = False
    for label, count_name, days_name, name in _RATES:
        rate = MONTH_DAYS * statistics[count_name] / max(statistics[days_name], MONTH_DAYS)
        is_noisy |= rate > MAX_MONTHLY_RATES[name]
        print(f"{label}: {rate:.2f} {name} per {MONTH_DAYS} days, of at most {MAX_MONTHLY_RATES[name]}")
    print(f"{failure_count:,} of {len(seeds):,} histories failed. {cpu_seconds / len(seeds):.2f} CPU seconds each")
    return int(failure_count > 0 or is_noisy)


if __name__ == "__main__":
    sys.exit(main())
