"""The limits on pages and incidents that no fault explains."""

from dataclasses import replace

from scipy import special

MONTH_DAYS = 30
MAX_MONTHLY_RATES = {"pages": 1, "incidents": 2}
"""The limits on unchanged data, over all histories."""
HISTORY_COUNT = 10_000
FALSE_FAILURE_PROBABILITY = 0.05
"""The probability that a detector at the limit fails any of HISTORY_COUNT histories."""


def compute_max_page_count(day_count):
    """Return the page count that a detector at the limit rarely exceeds in one history: a Poisson quantile."""
    expected_count = MAX_MONTHLY_RATES["pages"] * day_count / MONTH_DAYS
    page_count = 0
    while special.pdtrc(page_count, expected_count) > FALSE_FAILURE_PROBABILITY / HISTORY_COUNT:
        page_count += 1
    return page_count


def count_fault_changes(truths, subject, has_acceptance):
    """Count the changes of the fault in `subject` that may each page. A fade may page at each halving.

    After an acceptance, a fault that shrinks is a change from the accepted level too.
    """
    change_count = 0
    previous = None
    for truth in truths:
        fault = truth.faults.get(subject)
        if fault and fault.kind == "fade":
            fault = replace(fault, strength=int(1 / (1 - fault.strength)).bit_length())
        has_shrunk = fault is None or (previous is not None and _is_milder(fault, previous))
        change_count += fault != previous and (not has_shrunk or has_acceptance)
        previous = fault
    return change_count


def _is_milder(fault, other):
    return fault.strength < other.strength and replace(fault, strength=other.strength) == other
