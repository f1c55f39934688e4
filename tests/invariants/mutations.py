"""The mutation check: with one invariant's mechanism disabled, generated histories must violate that invariant."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import numpy as np

from drift_spark.detection import reference_outliers
from drift_spark.detection.break_state import BreakTracker
from drift_spark.detection.checks.severe_faults import SevereFaultDetector
from drift_spark.detection.checks.volume import VolumeBreakDetector
from drift_spark.incidents import lifecycle
from drift_spark.incidents.escalation import EscalationTracker, KnownLevels
from drift_spark.pipeline import missing_evidence
from tests.invariants.search import check_seed, configure_worker
from tests.invariants.simulation import clear_reference_cache

MAX_HISTORIES = 500


@dataclass(frozen=True)
class Mutation:
    invariant: int
    first_seed: int
    """A seed at or shortly before one that detects the mutation. It only saves time."""
    owner: object
    attribute: str
    replacement: Callable


def _return_nothing(*_):
    return []


def _announce_only_first_alert(tracker, alert, *_):
    return None if tracker.list_escalations() else "new_cause"


def _cover_every_alert(known_levels, *_):
    return any(known_levels._levels.values())


def _select_no_outliers(distances, *_):
    return np.zeros(distances.shape, dtype=bool)


MUTATIONS = {
    "no_test_for_severe_faults": Mutation(1, 1686, SevereFaultDetector, "detect_faults", _return_nothing),
    "no_escalation": Mutation(2, 7, EscalationTracker, "classify_alert", _announce_only_first_alert),
    "acknowledgement_without_magnitude": Mutation(2, 7, KnownLevels, "covers_alert", _cover_every_alert),
    "recovery_without_evidence": Mutation(3, 0, lifecycle, "find_end_reason", lambda *_: "recovered"),
    "no_alert_on_declining_rows": Mutation(4, 36, VolumeBreakDetector, "_detect_declines", _return_nothing),
    "no_alert_on_stopped_labels": Mutation(4, 133, missing_evidence, "_find_label_outages", _return_nothing),
    "no_alert_on_kept_results": Mutation(4, 32, missing_evidence, "_find_kept_results", _return_nothing),
    "no_reference_outliers": Mutation(5, 18, reference_outliers, "select_outliers", _select_no_outliers),
    "no_break_state_between_runs": Mutation(6, 0, BreakTracker, "_restore_from_findings", _return_nothing),
}


def find_violation(mutation):
    """Return the first outcome that violates the mutation's invariant and passes without the mutation, or None."""
    for seed in range(mutation.first_seed, mutation.first_seed + MAX_HISTORIES):
        with mock.patch.object(mutation.owner, mutation.attribute, mutation.replacement):
            if seed == mutation.first_seed:
                clear_reference_cache()
            outcome = check_seed(seed)
        # A severe fault that does not page violates invariant 1, even if it grew and is reported under 2.
        if outcome.invariant == mutation.invariant or (mutation.invariant, outcome.rule) == (1, "no page"):
            clear_reference_cache()
            is_detected = check_seed(seed).invariant is None
            clear_reference_cache()
            if is_detected:
                return outcome
    clear_reference_cache()
    return None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.invariants.mutations", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MUTATION", help=f"default: all of {', '.join(MUTATIONS)}")
    names = parser.parse_args().names or list(MUTATIONS)
    if unknown_names := set(names) - set(MUTATIONS):
        parser.error(f"unknown mutations: {', '.join(sorted(unknown_names))}")
    configure_worker()
    survivor_count = 0
    for name in names:
        outcome = find_violation(MUTATIONS[name])
        survivor_count += outcome is None
        result = outcome.report.splitlines()[0] if outcome else f"NOT DETECTED in {MAX_HISTORIES} histories"
        print(f"{name}: {result}", flush=True)
    return int(survivor_count > 0)


if __name__ == "__main__":
    sys.exit(main())
