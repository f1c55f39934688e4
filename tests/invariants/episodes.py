"""The oracle's definitions: which faults are severe, and which days belong to one occurrence of a fault."""

from dataclasses import dataclass, field

from tests.invariants.history import MODEL, ROWS, Fault

MIN_ROWS = 60
"""Fewer rows need not show a fault, nor its end."""
MIN_LABELS = 300
"""The same for the model. The standard error of its AUC is then about a tenth of the distance to chance."""
SEVERE_STRENGTH = 0.5
MAJOR_STRENGTH = 0.4
FADE_PAGE_STRENGTH = 0.9
"""Rows that fade must raise an alert when half are gone, and must page when a tenth remain."""
GROWTH_FACTOR = 3
_MILD_KINDS = ("shift", "new_category")


def is_severe(fault):
    """Return whether all rows are constant, or most are null, off by orders of magnitude, lost or randomly labelled."""
    if fault.kind == "constant":
        return fault.strength == 1
    return fault.kind not in _MILD_KINDS and fault.strength > SEVERE_STRENGTH


def is_major(fault):
    """Return whether `fault` is severe, or differs from a severe fault in a feature only by affecting fewer rows."""
    if fault.feature is None:
        return is_severe(fault)
    return fault.kind not in _MILD_KINDS and fault.strength >= MAJOR_STRENGTH


def is_same_kind(fault, other):
    return fault.subject == other.subject and (fault.kind == other.kind or fault.subject == ROWS)


def is_covered_by(fault, earlier):
    """Return whether `fault` is the `earlier` one, and has neither spread, become severe nor grown markedly.

    Growth is marked if the proportion of affected rows triples, or if it reaches all rows from at most 70%.
    """
    if not is_same_kind(fault, earlier) or earlier.segment not in (None, fault.segment):
        return False
    if is_severe(fault) and not is_severe(earlier):
        return False
    if fault.subject != MODEL and fault.strength == 1 and earlier.strength <= 0.7:
        return False
    return fault.strength < GROWTH_FACTOR * earlier.strength


def is_measurable(truth, subject, segment):
    return truth.get_sample_size(subject, segment) >= (MIN_LABELS if subject == MODEL else MIN_ROWS)


@dataclass
class Episode:
    """One occurrence of a fault. It ends at a day that shows its absence, or when the fault grows markedly."""

    peak: Fault
    days: list[int] = field(default_factory=list)
    due_days: list[int] = field(default_factory=list)
    """The days that must be reported: those with enough rows, and for a fade only the late ones."""
    is_ongoing: bool = True


@dataclass(frozen=True)
class Acceptance:
    """A fault that an `accept`, or a reference in which it is common, has declared normal."""

    fault: Fault
    day_count: int
    """The number of scored days when it was made."""
    baseline_number: int | None = None
    """The number of the baseline whose reference has the fault, from 1. None for an `accept`."""

    def covers_fault(self, fault):
        """Return whether `fault` is no worse than the accepted one. Rows are lost relative to the accepted count."""
        if fault.subject not in (ROWS, MODEL):
            return is_covered_by(fault, self.fault)
        minimum = 1 - FADE_PAGE_STRENGTH if fault.kind == "fade" else 0.35
        return 1 - fault.strength >= minimum * (1 - self.fault.strength)

    def is_in_force(self, truths, baseline_days, day):
        """Return whether it holds on `day`: until the next baseline, or for an `accept` until its fault ends.

        An accepted row count stays normal.
        """
        subject = self.fault.subject
        if subject == ROWS:
            return True
        if self.baseline_number is not None:
            return all(day < baseline_day for baseline_day in baseline_days[self.baseline_number :])
        return not any(
            subject not in truth.faults and is_measurable(truth, subject, self.fault.segment)
            for truth in truths[self.day_count - 1 : day]
        )


def list_severe_episodes(truths, first_day, subject):
    return _list_episodes(truths, first_day, subject, is_severe, is_severe)


def list_major_episodes(truths, first_day, subject):
    """List the episodes of major faults. A milder fault does not end one."""
    return _list_episodes(truths, first_day, subject, is_major, lambda fault: True)


def _list_episodes(truths, first_day, subject, is_selected, is_continuation):
    episodes = []
    is_gradual = False
    for day in range(first_day, len(truths)):
        truth = truths[day]
        fault = truth.faults.get(subject)
        is_gradual = fault is not None and (is_gradual or fault.kind == "fade")
        ongoing = [episode for episode in episodes if episode.is_ongoing]
        for episode in ongoing:
            continues = fault and is_same_kind(fault, episode.peak) and is_continuation(fault)
            lacks_column = fault is not None and fault.kind == "drop_column"  # Its values are still missing.
            if not (continues or lacks_column) and is_measurable(truth, subject, episode.peak.segment):
                episode.is_ongoing = False
        if not fault or not is_selected(fault) or not truth.get_sample_size(subject, fault.segment):
            continue
        covering = [episode for episode in ongoing if episode.is_ongoing and is_covered_by(fault, episode.peak)]
        if not covering:
            episodes.append(Episode(fault))
        episode = (covering or episodes)[-1]
        if fault.strength > episode.peak.strength and fault.segment == episode.peak.segment:
            episode.peak = fault
        episode.days.append(day)
        if is_measurable(truth, subject, fault.segment) and (not is_gradual or fault.strength >= FADE_PAGE_STRENGTH):
            episode.due_days.append(day)
    return episodes


def recurs_weekly(truths, subject, day):
    """Return whether the fault that begins on `day` also began a week earlier, at no lower level."""
    earlier = truths[day - 7].faults.get(subject)
    has_begun = earlier is not None and earlier != truths[day - 8].faults.get(subject)
    return has_begun and is_covered_by(truths[day].faults[subject], earlier)
