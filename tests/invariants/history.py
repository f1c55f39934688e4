"""The vocabulary of a history: a table, faults and steps. The `repr` of each is the Python code that rebuilds it."""

from dataclasses import dataclass, fields
from datetime import date, timedelta
from typing import NamedTuple

FIRST_DATE = date(2024, 1, 1)
"""Day 0, a Monday."""
NUMERIC_FEATURES = ("amount", "balance")
FEATURES = (*NUMERIC_FEATURES, "channel")
REGION = "north"
"""The value of the segment column `region` that faults can target."""


def get_date(day):
    return FIRST_DATE + timedelta(days=day)


class Subject(NamedTuple):
    """What a fault or a message is about: a feature with the aspect "missing" or "values", or another `name`."""

    name: str
    aspect: str | None = None


ROWS = Subject("rows")
MODEL = Subject("model")
LABELS = Subject("labels")
_SUBJECT_BY_KIND = {"loss": ROWS, "fade": ROWS, "model": MODEL, "labels_stop": LABELS}


class _Record:
    def __repr__(self):
        """Return the constructor call, without the arguments that have their default."""
        changed_fields = [field for field in fields(self) if getattr(self, field.name) != field.default]
        arguments = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in changed_fields)
        return f"{type(self).__name__}({arguments})"


_record = dataclass(frozen=True, repr=False)


@_record
class Fault(_Record):
    kind: str
    """A key of _SUBJECT_BY_KIND, or null, drop_column, constant, scale_up, scale_down, shift or new_category."""
    strength: float = 1.0
    """The proportion of the rows that it affects. For a fade, the proportion that is lost each day."""
    feature: str | None = None
    segment: str | None = None
    """REGION or a model version. None is the whole table."""

    @property
    def subject(self):
        if self.feature is None:
            return _SUBJECT_BY_KIND[self.kind]
        return Subject(self.feature, "missing" if self.kind in ("null", "drop_column") else "values")


@_record
class Table(_Record):
    seed: int = 0
    row_count: int = 1000
    """The rows of a weekday, before trend and noise."""
    weekend: tuple[float, float] = (1, 1)
    """The row counts of Saturday and Sunday, as proportions of `row_count`."""
    trend: float = 0.0
    """The relative change of the row count per day."""
    noise: float = 0.03
    """The standard deviation of the log of a day's row count."""
    has_erratic_nulls: bool = False
    """Whether the missing rate of `balance` varies from day to day, between 0 and 30%."""
    has_regions: bool = False
    label_lag: int | None = None
    """The days by which labels follow their rows. None for a table without a model."""
    has_versions: bool = False
    reference_days: int = 28
    bad_days: tuple[int, ...] = ()
    """The days of the reference that have `reference_faults`."""
    reference_faults: tuple[Fault, ...] = ()

    @property
    def has_model(self):
        return self.label_lag is not None


@_record
class StartFault(_Record):
    """Apply `fault` to the following days. It replaces the active fault with the same subject."""

    fault: Fault


@_record
class EndFault(_Record):
    """End the active fault with the subject of `fault`. Labels that had stopped arrive with the next day."""

    fault: Fault


@_record
class AddDays(_Record):
    day_count: int = 1


@_record
class DelayRows(_Record):
    """Withhold a `proportion` of the next day's rows until the first day that is added after a run."""

    proportion: float


@_record
class RewriteDay(_Record):
    """Replace the last day's file: with `retained` of its rows, and with `fault` as its only fault in a feature."""

    retained: float = 1.0
    fault: Fault | None = None


@_record
class DeployVersion(_Record):
    """Give a new model version a `proportion` of the rows. The previous version gets the rest."""

    proportion: float = 1.0


@_record
class Run(_Record):
    failure: str | None = None
    """One of crash, store_error, pager_down, chat_down, channels_down, join_error and join_crash."""
    write_count: int = 0
    """The number of writes to the store that succeed before a crash or a store_error."""
    compare_backfill: bool = False


@_record
class Acknowledge(_Record):
    index: int = 0
    """The position among the incidents that are open in the chat channel, newest first, modulo their number."""


@_record
class Accept(_Record):
    index: int = 0
    """As for `Acknowledge`."""


@_record
class Mute(_Record):
    day_count: int
    feature: str | None = None
    kind: str | None = None


@_record
class NewBaseline(_Record):
    reference: str
    """One of original, recent (the last three weeks) and training_set."""


@_record
class ChangeSetting(_Record):
    name: str
    """A key under `alerts`."""
    value: float


@_record
class RemoveFeature(_Record):
    feature: str


def format_history(table, steps):
    """Return the call of `tests.invariants.simulation.replay_history` that repeats a history."""
    lines = "".join(f"    {record!r},\n" for record in (table, *steps))
    return f"replay_history(\n{lines})"
