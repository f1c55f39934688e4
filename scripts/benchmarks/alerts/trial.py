"""Inject faults into a table, and measure how its monitor responds to them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drift_spark.incidents.model import Alert
from scripts.benchmarks.alerts.causes import is_cause_stated, is_cause_true
from scripts.benchmarks.alerts.daily_runs import DailyMonitor, MonitorHistory
from scripts.benchmarks.alerts.faults import Fault, ReferenceStatistics, drop_rows
from scripts.benchmarks.alerts.tables import REFERENCE_DAYS, Table
from tests.memory.windowed_rows import ColumnArray, ColumnsByName

FAULT_INTERVAL_DAYS = 6
ROW_LOSS_INTERVAL = 10
"""If a trial includes row losses, every tenth injection is one."""
MIN_CHANGED_FRACTION = 0.04
"""The fraction of a day's values that a fault must change. Rainfall times 100, for example, changes no dry day."""


@dataclass(frozen=True)
class Injection:
    """One fault on one day."""

    day_index: int
    """0 is the first day after the reference."""
    feature: str | None
    """None for a loss of rows."""
    description: str
    columns: ColumnsByName
    """The day's rows, with the fault."""


@dataclass(frozen=True)
class Outcome:
    """The alerts' response to one injection. `slow_drift` alerts are ignored."""

    injection: Injection
    is_monitored: bool
    """Whether the baseline selected the feature."""
    is_found: bool
    """Whether the feature has an alert on that day. The alerts that a standing break raises anyway do not count."""
    is_paged: bool
    """Whether that day sends a trigger for an incident in which that alert is critical."""
    is_cause_right: bool | None = None
    """Whether every cause that the feature's alerts state is the injected one. None if they state none."""


@dataclass(frozen=True)
class Trial:
    """A monitor with default settings on one table, whose first `REFERENCE_DAYS` days are the reference."""

    table: Table
    run_every_day: bool = False
    """Whether to run after every day, and not only where that can change the pages."""
    includes_row_losses: bool = False
    broken_features: tuple[str, ...] = ()
    """The features that have a standing break. If there are any, only they receive injections."""
    first_fault_day: int = 0

    @cached_property
    def monitor(self) -> DailyMonitor:
        return DailyMonitor(self.table)

    @cached_property
    def scored_days(self) -> list[ColumnsByName]:
        """The days after the reference, without faults."""
        return self.table.days[REFERENCE_DAYS:]

    @cached_property
    def control_history(self) -> MonitorHistory:
        """The incidents and pages without injections."""
        return self.monitor.score_days(self.scored_days, self.run_every_day)

    def plan_injections(self, faults: Sequence[Fault], seed: int) -> list[Injection]:
        """Plan one injection every `FAULT_INTERVAL_DAYS` days. `seed` also selects the first day.

        The applicable (feature, fault) pairs are shuffled once, and then used in rotation. A pair that changes less
        than `MIN_CHANGED_FRACTION` of the day's values is skipped. A day without rows gets no injection.
        """
        rng = np.random.default_rng(seed)
        statistics = self._compute_reference_statistics()
        pairs = self._list_applicable_pairs(faults)
        rotation = itertools.cycle([pairs[index] for index in rng.permutation(len(pairs))])
        injections = []
        first_day_index = self.first_fault_day + seed % FAULT_INTERVAL_DAYS
        for day_index in range(first_day_index, len(self.scored_days), FAULT_INTERVAL_DAYS):
            day = self.scored_days[day_index]
            if not day:
                continue
            if self.includes_row_losses and (len(injections) + 1) % ROW_LOSS_INTERVAL == 0:
                injections.append(Injection(day_index, None, "a tenth of the rows", drop_rows(day, rng)))
                continue
            for feature, fault in itertools.islice(rotation, len(pairs)):
                values = day[feature]
                if _is_nan(values).all():
                    continue
                faulty_values = fault.inject(values, statistics[feature], rng)
                if _compute_changed_fraction(values, faulty_values) >= MIN_CHANGED_FRACTION:
                    description = f"`{feature}` {fault.name}"
                    injections.append(Injection(day_index, feature, description, {**day, feature: faulty_values}))
                    break
        return injections

    def apply_injections(self, injections: Sequence[Injection]) -> list[ColumnsByName]:
        """Return a copy of `scored_days` with the faulty values."""
        days = list(self.scored_days)
        for injection in injections:
            days[injection.day_index] = injection.columns
        return days

    def measure_outcomes(self, injections: Sequence[Injection]) -> list[Outcome]:
        """Run the monitor with `injections` applied, and return one outcome for each."""
        history = self.monitor.score_days(self.apply_injections(injections), self.run_every_day)
        alerts_by_key = _group_alerts(history)
        paged_keys = {(page.window_start, feature) for page in history.pages for feature in page.features}
        control_alerts_by_key = _group_alerts(self.control_history)
        outcomes = []
        for injection in injections:
            key = (self.monitor.windows[injection.day_index].start, injection.feature)
            is_monitored = injection.feature in (None, *self.monitor.monitored_features)
            is_paged = key in paged_keys
            new_kinds = {alert.kind for alert in alerts_by_key[key]}
            if self.broken_features:
                new_kinds -= {alert.kind for alert in control_alerts_by_key[key]}
            is_cause_right = self._check_causes(injection, alerts_by_key[key], control_alerts_by_key[key])
            outcomes.append(Outcome(injection, is_monitored, is_paged or bool(new_kinds), is_paged, is_cause_right))
        return outcomes

    def _check_causes(self, injection: Injection, alerts: list[Alert], control_alerts: list[Alert]) -> bool | None:
        """Return `Outcome.is_cause_right`. An alert with the same figure as without the injection is not about it."""
        if injection.feature is None:
            return None
        values = self.scored_days[injection.day_index][injection.feature]
        faulty_values = injection.columns[injection.feature]
        control_figures = {(alert.kind, alert.observed) for alert in control_alerts}
        verdicts = []
        for alert in alerts:
            if is_cause_stated(alert.kind, alert.evidence) and (alert.kind, alert.observed) not in control_figures:
                verdicts.append(is_cause_true(alert.kind, alert.evidence, values, faulty_values))
        return all(verdicts) if verdicts else None

    def _compute_reference_statistics(self) -> dict[str, ReferenceStatistics]:
        return {name: ReferenceStatistics.from_values(self.table.get_reference(name)) for name in self.table.features}

    def _list_applicable_pairs(self, faults: Sequence[Fault]) -> list[tuple[str, Fault]]:
        pairs = []
        for feature in self.broken_features or self.table.features:
            kind = self.table.get_kind(feature)
            pairs += [(feature, fault) for fault in faults if fault.applies_to in ("all", kind)]
        return pairs


def _group_alerts(history: MonitorHistory) -> defaultdict[tuple[int, str | None], list[Alert]]:
    """Return the alerts other than `slow_drift`, by window start and feature."""
    alerts_by_key = defaultdict(list)
    for incident in history.incidents:
        for alert in incident.alerts:
            if alert.kind != "slow_drift":
                alerts_by_key[alert.window_start, alert.feature].append(alert)
    return alerts_by_key


def _is_nan(values: ColumnArray) -> ColumnArray:
    """Return a mask of the NaN values. Unlike `np.isnan`, this accepts an array of objects."""
    return values != values


def _compute_changed_fraction(values: ColumnArray, faulty_values: ColumnArray) -> float:
    both_nan = _is_nan(values) & _is_nan(faulty_values)
    return float(np.mean((faulty_values != values) & ~both_nan))
