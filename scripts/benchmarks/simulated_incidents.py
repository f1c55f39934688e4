"""Simulate incidents with known causes on the background of real ones, for `slice_incidents`.

An incident's earliest minute becomes the faulty one, and the next three are its control. The fault turns good rows bad,
so it is additive, unlike the search's model. Its strength varies by leaf and by value, and it may begin in the control.
"""

import json

import numpy as np
import pandas as pd

from drift_spark.core.bins import BoolArray, FloatArray

NON_ATTRIBUTE_COLUMNS = ["incident", "minutes_before", "row_count", "bad_count", "cause"]
CAUSE_WIDTHS = ((1,), (2,), (3,), (1, 2))
"""For each type of incident, the number of columns in each of its causes."""
_CAUSE_ROW_FRACTIONS = (0.03, 0.4)
_MIN_TERM_RATIO = 1.5
"""Without any one of its terms, a cause must match this multiple of its rows."""
_MAX_OVERLAP = 0.3
_MAX_ATTEMPTS = 60
_EXCESS_RATIOS = (0.5, 5.0)
"""The range of the added bad rows, as a multiple of the faulty minute's own."""
_MIN_BAD_COUNT = 30
_MAX_FAULT_RATE = 0.6
_DISPERSIONS = (0.2, 0.8)
"""The range of the standard deviation of the fault's log strength."""
_EARLY_ONSET_PROBABILITY = 0.25


def simulate_incidents(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return a table like `table`, with up to one incident per background and entry of CAUSE_WIDTHS."""
    rng = np.random.default_rng(seed)
    incidents = []
    for _, rows in table[table.minutes_before > 0].groupby("incident"):
        background = rows.dropna(axis="columns", how="all")
        background = background.assign(minutes_before=rows.minutes_before.max() - rows.minutes_before)
        for widths in CAUSE_WIDTHS:
            if causes := _draw_causes(background[background.minutes_before == 0], widths, rng):
                bad_counts = _inject_fault(background, causes, rng)
                cause = json.dumps(causes)
                incidents.append(background.assign(incident=len(incidents), bad_count=bad_counts, cause=cause))
    return pd.concat(incidents, ignore_index=True)


def _match_cause(rows: pd.DataFrame, cause: dict[str, str]) -> BoolArray:
    is_matched = np.ones(len(rows), dtype=bool)
    for attribute, value in cause.items():
        is_matched &= (rows[attribute] == value).to_numpy()
    return is_matched


def _draw_causes(rows: pd.DataFrame, widths: tuple[int, ...], rng: np.random.Generator) -> list[dict[str, str]]:
    """Draw one identifiable cause per width from the faulty minute's `rows`. Return [] if none is found."""
    attributes = rows.columns.drop(NON_ATTRIBUTE_COLUMNS)
    if max(widths) > len(attributes):
        return []
    fractions = (rows.row_count / rows.row_count.sum()).to_numpy()
    probabilities = np.sqrt(fractions) / np.sqrt(fractions).sum()
    causes: list[dict[str, str]] = []
    for _ in range(_MAX_ATTEMPTS * len(widths)):
        leaf = rows.iloc[rng.choice(len(rows), p=probabilities)]
        cause = {name: leaf[name] for name in rng.choice(attributes, widths[len(causes)], replace=False)}
        if _is_identifiable(rows, fractions, cause, causes):
            causes.append(cause)
        if len(causes) == len(widths):
            return causes
    return []


def _is_identifiable(
    rows: pd.DataFrame, fractions: FloatArray, cause: dict[str, str], other_causes: list[dict[str, str]]
) -> bool:
    """Return whether `cause` has a suitable size, needs each of its terms, and overlaps little with `other_causes`."""
    is_matched = _match_cause(rows, cause)
    fraction = fractions @ is_matched
    if not _CAUSE_ROW_FRACTIONS[0] < fraction < _CAUSE_ROW_FRACTIONS[1]:
        return False
    for removed_attribute in cause:
        remainder = {attribute: value for attribute, value in cause.items() if attribute != removed_attribute}
        if fractions @ _match_cause(rows, remainder) <= _MIN_TERM_RATIO * fraction:
            return False
    for other_cause in other_causes:
        is_other = _match_cause(rows, other_cause)
        if fractions @ (is_matched & is_other) >= _MAX_OVERLAP * min(fraction, fractions @ is_other):
            return False
    return True


def _inject_fault(rows: pd.DataFrame, causes: list[dict[str, str]], rng: np.random.Generator) -> pd.Series:
    """Return the bad counts of `rows` with the fault."""
    is_faulty_minute = rows.minutes_before == 0
    excess_ratio = np.exp(rng.uniform(*np.log(_EXCESS_RATIOS)))
    excess_count = excess_ratio * max(rows.bad_count[is_faulty_minute].sum(), _MIN_BAD_COUNT) / len(causes)
    strengths = is_faulty_minute.astype(float)
    if rng.random() < _EARLY_ONSET_PROBABILITY:
        strengths[rows.minutes_before == 1] = rng.uniform(0.3, 1)

    # Half of the variance is by leaf, and half by value.
    leaf_dispersion = rng.uniform(*_DISPERSIONS) / np.sqrt(2)
    log_factors = rng.normal(0, leaf_dispersion, len(rows))
    attributes = rows.columns.drop(NON_ATTRIBUTE_COLUMNS)
    for attribute in attributes:
        codes, values = pd.factorize(rows[attribute])
        log_factors += rng.normal(0, leaf_dispersion / np.sqrt(len(attributes)), len(values))[codes]

    bad_counts = rows.bad_count
    for cause in causes:
        is_matched = _match_cause(rows, cause)
        fault_rate = min(excess_count / rows.row_count[is_matched & is_faulty_minute].sum(), _MAX_FAULT_RATE)
        rates = np.minimum(fault_rate * is_matched * strengths * np.exp(log_factors), 1)
        bad_counts = bad_counts + rng.binomial(rows.row_count - bad_counts, rates)
    return bad_counts
