"""Trials on an untidy history: a reference with bad windows, or lasting breaks that nobody accepts."""

from dataclasses import replace

import numpy as np

from scripts.benchmarks.alerts import faults
from scripts.benchmarks.alerts.tables import REFERENCE_DAYS
from scripts.benchmarks.alerts.trial import Trial

SHORT_DAY_POSITIONS = (4, 13, 19)
NULL_DAY_POSITIONS = (8, 9)
STUCK_DAY_POSITIONS = (15, 16)
"""All three are positions among the reference's days with rows."""
STANDING_BREAK_LEAD_DAYS = 7
"""The number of days between the start of the standing breaks and the first injection."""


def add_bad_reference_windows(trial: Trial) -> Trial:
    """Return `trial` with short, null and stuck days in the reference, and with row losses among its faults.

    The columns at even indices are null on the null days, and the others are stuck on the stuck days.
    """
    table = trial.table
    rng = np.random.default_rng(0)
    days = list(table.days)
    day_indices = [index for index in range(REFERENCE_DAYS) if days[index]]
    for position in SHORT_DAY_POSITIONS:
        days[day_indices[position]] = faults.drop_rows(days[day_indices[position]], rng)
    column_faults = (
        (NULL_DAY_POSITIONS, table.features[::2], faults.ALL_NULL),
        (STUCK_DAY_POSITIONS, table.features[1::2], faults.STUCK),
    )
    for positions, features, fault in column_faults:
        for position in positions:
            day = days[day_indices[position]]
            faulty_columns = {name: fault.inject(day[name], faults.ReferenceStatistics(), rng) for name in features}
            days[day_indices[position]] = {**day, **faulty_columns}
    return replace(trial, table=replace(table, days=days), includes_row_losses=True)


def add_standing_breaks(trial: Trial) -> Trial:
    """Return `trial` with `STANDING_FAULTS` on every scored day, and with its injections limited to those features.

    Each fault goes to the first monitored feature of its kind that has none yet, if there is one.
    """
    table = trial.table
    rng = np.random.default_rng(0)
    days = list(table.days)
    candidates = [feature for feature in table.features if feature in trial.monitor.monitored_features]
    broken_features = []
    for fault in faults.STANDING_FAULTS:
        feature = next((name for name in candidates if table.get_kind(name) == fault.applies_to), None)
        if feature is None:
            continue
        candidates.remove(feature)
        broken_features.append(feature)
        statistics = faults.ReferenceStatistics.from_values(table.get_reference(feature))
        for index in range(REFERENCE_DAYS, len(days)):
            if days[index]:
                days[index] = {**days[index], feature: fault.inject(days[index][feature], statistics, rng)}
    return replace(
        trial,
        table=replace(table, days=days),
        broken_features=tuple(broken_features),
        first_fault_day=STANDING_BREAK_LEAD_DAYS,
    )
