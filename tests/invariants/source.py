"""Generate a table's daily files with the active faults, and record the truth about each day."""

import copy
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time

import numpy as np
import pyarrow as pa

from tests.invariants.history import FEATURES, LABELS, MODEL, REGION, ROWS, Fault, Subject, get_date

DAY_SECONDS = 86_400
LOAD_HOUR = 1
RUN_HOUR = 12
_REGION_PROPORTION = 0.35
_MIN_FADED_PROPORTION = 0.04
_CHANNELS = pa.array(["web", "app", "shop", "phone", "n/a"])
_CHANNEL_PROBABILITIES = [0.4, 0.3, 0.2, 0.1, 0]
_SCALE_FACTORS = {"scale_up": 1000, "scale_down": 0.001}
_TRAINING_DAY = 1000
"""The day whose random numbers and row ids the training set uses."""


def get_instant(day, hour=0):
    return datetime.combine(get_date(day), time(hour), UTC).timestamp()


@dataclass(frozen=True)
class DayTruth:
    """What the source holds for one day."""

    row_count: int
    faults: dict[Subject, Fault]
    """The strength of a fault in ROWS is the proportion that is lost. A segment with all rows is the whole table."""
    sample_sizes: dict[tuple[Subject, str | None], float]
    """By subject and segment, the number of rows that can show a fault. For ROWS, the number without a fault."""

    def get_sample_size(self, subject, segment=None):
        return self.sample_sizes.get((subject, segment), 0)


@dataclass(frozen=True)
class _DayPlan:
    faults: dict[Subject, Fault]
    versions: dict[str, float]
    withheld: float = 0.0
    has_labels: bool = False
    has_lost_rows: bool = False


class Source:
    """The files of one table. Each change is appended to `writes`, as (instant, directory, name, rows)."""

    def __init__(self, table):
        self.table = table
        self.truths = []
        self.writes = []
        self.faults = {}
        self.versions = {"v1": 1.0}
        self.next_withheld = 0.0
        self._fault_starts = {}
        self._plans = []

    @property
    def day_count(self):
        return len(self.truths)

    def copy(self):
        source = copy.copy(self)
        vars(source).update({name: copy.copy(value) for name, value in vars(self).items()})
        return source

    def start_fault(self, fault):
        self.faults[fault.subject] = fault
        self._fault_starts[fault.subject] = self.day_count

    def deploy_version(self, proportion):
        newest = list(self.versions)[-1]
        self.versions = {newest: 1 - proportion, f"v{int(newest[1:]) + 1}": proportion}

    def add_day(self):
        """Load the next day's rows and the labels that are due, early on the following day."""
        day = self.day_count
        faults = dict(self.faults)
        if ROWS in faults and faults[ROWS].kind == "fade":
            remaining = (1 - faults[ROWS].strength) ** (day + 1 - self._fault_starts[ROWS])
            faults[ROWS] = replace(faults[ROWS], strength=1 - max(remaining, _MIN_FADED_PROPORTION))
        withheld = 0.0 if ROWS in faults else self.next_withheld
        self.next_withheld = 0.0
        self._plans.append(_DayPlan(faults, self.versions, withheld))
        self.truths.append(None)
        instant = get_instant(day + 1, LOAD_HOUR)
        self._write_day(day, instant)
        if self.table.has_model and LABELS not in faults:
            for labelled_day in range(day + 1 - self.table.label_lag):
                if not self._plans[labelled_day].has_labels:
                    self._write_labels(labelled_day, instant)

    def awaits_late_rows(self, day):
        return bool(self._plans[day].withheld)

    def deliver_late_rows(self, end_day, instant):
        """Complete the files of the days before `end_day`."""
        for day, plan in enumerate(self._plans[:end_day]):
            if plan.withheld:
                self._plans[day] = replace(plan, withheld=0.0)
                self._write_day(day, instant)

    def rewrite_last_day(self, retained, fault, instant):
        day = self.day_count - 1
        plan = self._plans[day]
        faults = {subject: other for subject, other in plan.faults.items() if other.feature is None}
        if fault:
            faults[fault.subject] = fault
        rows, _, _ = _generate_day(self.table, day, replace(plan, faults=faults))
        if len(rows):
            self.writes.append((instant, "data", f"day{day}", rows.slice(0, int(retained * len(rows)))))

        # The monitor keeps the stored counts of a day that has lost rows, and of a lost column, so their truth stays.
        if retained < 1:
            self._plans[day] = replace(plan, withheld=0.0, has_lost_rows=True)
            return
        if fault and fault.kind == "drop_column":
            del faults[fault.subject]
            faults |= {subject: other for subject, other in plan.faults.items() if other.feature == fault.feature}
        self._plans[day] = replace(plan, faults=faults)
        _, _, self.truths[day] = _generate_day(self.table, day, self._plans[day])

    def write_training_set(self, instant):
        table = replace(self.table, row_count=5000, weekend=(1, 1), trend=0.0)
        rows, labels, _ = _generate_day(table, _TRAINING_DAY, _DayPlan({}, self.versions))
        self.writes.append((instant, "training", "rows", rows.drop_columns("ts")))
        if table.has_model:
            self.writes.append((instant, "labels", "training", labels))

    def _write_day(self, day, instant):
        rows, _, self.truths[day] = _generate_day(self.table, day, self._plans[day])
        if len(rows):
            self.writes.append((instant, "data", f"day{day}", rows))

    def _write_labels(self, day, instant):
        self._plans[day] = replace(self._plans[day], has_labels=True)
        _, labels, truth = _generate_day(self.table, day, self._plans[day])
        if not self._plans[day].has_lost_rows:
            self.truths[day] = truth
        if len(labels):
            self.writes.append((instant, "labels", f"day{day}", labels))


def _generate_day(table, day, plan):
    """Return a day's rows, labels and truth. The random numbers depend only on the table's seed and the day."""
    random = np.random.default_rng([table.seed, day])
    weekday_factor = (1, 1, 1, 1, 1, *table.weekend)[day % 7]
    expected_count = table.row_count * weekday_factor * (1 + table.trend) ** day
    row_count = int(random.poisson(expected_count * random.lognormal(0, table.noise)))
    version_indices = np.searchsorted(np.cumsum(list(plan.versions.values())), random.random(row_count))
    masks = {None: np.ones(row_count, dtype=bool), REGION: random.random(row_count) < _REGION_PROPORTION}
    masks |= {version: version_indices == index for index, version in enumerate(plan.versions)}

    faults = dict(plan.faults)
    if plan.withheld:
        faults[ROWS] = Fault("loss", plan.withheld)

    def select_affected(subject):
        draws = random.random(row_count)
        fault = faults.get(subject)
        if fault is None or fault.segment not in masks:
            return ~masks[None]
        return masks[fault.segment] & (draws < fault.strength)

    is_retained = ~select_affected(ROWS)
    is_visible = {MODEL: is_retained & plan.has_labels}
    seconds = np.linspace(0, DAY_SECONDS - 1, row_count).astype(np.int64) + int(get_instant(day))
    columns = {"ts": pa.array(seconds, pa.timestamp("s", "UTC"))}
    for feature in FEATURES:
        missing_rate = 0.02 if feature == "amount" else 0
        if feature == "balance" and table.has_erratic_nulls:
            # A training set pools the rows of many days.
            missing_rate = 0.3 * random.random(row_count if day == _TRAINING_DAY else None) ** 3
        is_null = select_affected(Subject(feature, "missing")) | (random.random(row_count) < missing_rate)
        subject = Subject(feature, "values")
        columns[feature] = _generate_feature(random, feature, faults.get(subject), select_affected(subject), is_null)
        is_visible[Subject(feature, "missing")] = is_retained
        is_visible[subject] = is_retained & ~is_null
    for fault in faults.values():
        if fault.kind == "drop_column":
            del columns[fault.feature]
    if table.has_regions:
        columns["region"] = pa.array(["south", REGION]).take(masks[REGION].astype(np.int8))
    if table.has_versions:
        columns["version"] = pa.array(list(plan.versions)).take(version_indices)

    labels = None
    if table.has_model:
        scores = 1 / (1 + np.exp(-random.normal(0, 2, row_count)))
        is_positive = random.random(row_count) < np.where(select_affected(MODEL), 0.5, scores)
        columns["id"] = day * 100_000 + np.arange(row_count)
        columns["score"] = scores
        labels = pa.table({"id": columns["id"], "label": is_positive.astype(np.int64)})

    sample_sizes = {(ROWS, None): expected_count, (ROWS, REGION): expected_count * _REGION_PROPORTION}
    for subject, subject_mask in is_visible.items():
        for segment, mask in masks.items():
            sample_sizes[subject, segment] = int(np.count_nonzero(subject_mask & mask))
    truth = DayTruth(int(is_retained.sum()), _resolve_versions(faults, plan.versions), sample_sizes)
    rows = pa.table(columns)
    return rows if is_retained.all() else rows.filter(is_retained), labels, truth


def _generate_feature(random, feature, fault, is_affected, is_null):
    kind = fault.kind if fault else None
    if feature == "channel":
        indices = random.choice(len(_CHANNELS), len(is_null), p=_CHANNEL_PROBABILITIES)
        indices[is_affected] = 0 if kind == "constant" else len(_CHANNELS) - 1
        return _CHANNELS.take(pa.array(indices, mask=is_null))
    values = random.normal(size=len(is_null))
    if kind == "shift":
        values[is_affected] += 1
    if kind == "constant":
        values[is_affected] = 0.25
    values = np.exp(3 + 0.6 * values) if feature == "amount" else 100 * values
    values[is_affected] *= _SCALE_FACTORS.get(kind, 1)
    return pa.array(values, mask=is_null)


def _resolve_versions(faults, versions):
    """Drop the faults of a version without rows, and assign those of the only version to the whole table."""
    resolved_faults = {}
    for subject, fault in faults.items():
        if versions.get(fault.segment) == 1:
            resolved_faults[subject] = replace(fault, segment=None)
        elif fault.segment in (None, REGION) or versions.get(fault.segment):
            resolved_faults[subject] = fault
    return resolved_faults
