"""Check invariants 1 to 5, and that pages are not noise. It imports nothing from the product.

Its inputs are the injected truth, the user's actions, the notes of `baseline`, and what the channels received.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.invariants import episodes, noise
from tests.invariants.channels import NOT_RESTATED, Chat, Pager
from tests.invariants.episodes import is_covered_by, is_major, is_measurable, is_same_kind, is_severe
from tests.invariants.history import FEATURES, LABELS, MODEL, ROWS, Subject, get_date
from tests.invariants.source import RUN_HOUR, get_instant

NOISE = "noise"
LABEL_TIMEOUT_DAYS = 21
RESOLVE_TIMEOUT_DAYS = 28
"""After this many days without a fault, every earlier page must be resolved."""
MAX_OUTLIER_PROPORTION = 0.25
"""A fault on more of a reference's days, or on one weekday in most weeks, is a pattern that the user accepted."""
_SUBJECTS = (ROWS, MODEL, *(Subject(feature, aspect) for feature in FEATURES for aspect in ("missing", "values")))
_SUBJECT_BY_MUTED_KIND = {"volume": ROWS, "performance": MODEL}


class InvariantViolation(AssertionError):
    def __init__(self, invariant, rule, detail):
        super().__init__(f"invariant {invariant}, {rule}: {detail}")
        self.invariant = invariant
        self.rule = rule


class _Run(NamedTuple):
    time: float
    day_count: int
    failure: str | None


class _Mute(NamedTuple):
    start: float
    end: float
    feature: str | None
    kind: str | None

    def covers_subject(self, subject):
        is_missing_values = self.kind == "missing_values" and subject.aspect == "missing"
        has_kind = self.kind is None or is_missing_values or _SUBJECT_BY_MUTED_KIND.get(self.kind) == subject
        return has_kind and self.feature in (None, subject.name)


class _Action(NamedTuple):
    run_count: int
    incident_id: str
    subjects: list[Subject]
    is_acceptance: bool


class Oracle:
    def __init__(self, table):
        self.pager = Pager()
        self.chat = Chat()
        self.runs = []
        self.truths = []
        """The truth of each day as of the last run."""
        self.statistics = Counter()
        self._table = table
        self._first_day = table.reference_days
        self._mutes = []
        self._actions = []
        self._accepted_faults = defaultdict(list)
        """By subject, an `Acceptance` for each fault that an `accept` or a reference has declared normal."""
        self._baseline_days = []
        """The number of scored days at each baseline."""
        self._outlier_subjects = set()
        self._removed_features = set()
        self._has_raised_minimum = False
        """Whether a setting suppresses changes in a distribution that the defaults report."""
        self._first_run_index = {}
        """By (day, fault), the first run that could see it."""
        self._settled = set()
        """The requirements that are met or waived."""
        self._lag_days = []
        """For each day that got late rows, the days after which a run saw them."""
        self._shortened_days = {}
        """For each day that lost rows or a column, the index of the next run, and the fault if it lost a column."""
        self.unexplained_page_count = 0
        self._causes = Counter()
        """The number of deployments, changes of settings and restatements."""

    def record_mute(self, start, end, feature, kind):
        self._mutes.append(_Mute(start, end, feature, kind))

    def record_deployment(self):
        self._causes["deployment"] += 1

    def record_setting(self, name):
        self._has_raised_minimum |= name in ("psi", "min_rows")
        self._causes["setting"] += 1

    def record_removal(self, feature):
        self._removed_features.add(feature)
        self.record_setting("features")

    def record_rewrite(self, day, retained, fault):
        self._causes["restatement"] += 1
        truth = self.truths[day]
        loses_column = fault is not None and fault.kind == "drop_column" and truth.faults.get(fault.subject) != fault
        if (retained < 1 or loses_column) and truth.row_count >= episodes.MIN_ROWS:
            self._shortened_days.setdefault(day, (len(self.runs), fault if retained == 1 else None))

    def record_action(self, incident_id, features, is_acceptance):
        """Record an `ack` or an `accept`. It does not apply to a subject that only another incident has described."""
        open_incidents = self.chat.open_incidents
        events = open_incidents[incident_id]
        own_subjects = {event.subject for event in events}
        other_subjects = {event.subject for others in open_incidents.values() for event in others} - own_subjects
        names = set(features).union(*(event.names for event in events))
        subjects = [subject for subject in _SUBJECTS if subject.name in names and subject not in other_subjects]
        self._actions.append(_Action(len(self.runs), incident_id, subjects, is_acceptance))
        self.statistics[f"premise 2: {'accept' if is_acceptance else 'ack'} applied"] += 1
        if is_acceptance:
            for subject in subjects:
                self._accept_faults(subject, self.truths[events[0].since_day :])

    def _accept_faults(self, subject, truths, baseline_number=None):
        for fault in _list_faults(truths, subject):
            self._accepted_faults[subject].append(episodes.Acceptance(fault, len(self.truths), baseline_number))

    def check_baseline(self, truths, days, notes):
        """Check that `notes` name each of the reference's `days` that has a severe fault in the whole table."""
        self._baseline_days.append(len(self.truths))
        self._outlier_subjects = set()
        text = " ".join(note for note in notes if "outlier" in note)
        # The reference extends from its first row to its last one.
        nonempty_days = [day for day in days if truths[day].row_count]
        days = range(nonempty_days[0], nonempty_days[-1] + 1) if nonempty_days else ()
        for subject in _SUBJECTS:
            faulty_days = [day for day in days if subject in truths[day].faults]
            weekday_count = max(Counter(day % 7 for day in faulty_days).values(), default=0)
            is_weekly = 2 * weekday_count > len(days) / 7
            if is_weekly or len(faulty_days) > MAX_OUTLIER_PROPORTION * len(days):
                self._accept_faults(subject, [truths[day] for day in days], len(self._baseline_days))
                continue
            for day in faulty_days:
                fault = truths[day].faults[subject]
                if not is_severe(fault) or fault.segment or not is_measurable(truths[day], subject, None):
                    continue
                if subject.name in self._removed_features or day in self._shortened_days:
                    continue
                self._outlier_subjects.add(subject)
                self.statistics["premise 5: bad day in a reference"] += 1
                # A long list of windows ends with their number.
                if str(get_date(day)) not in text and " more, in " not in text:
                    raise InvariantViolation(5, "outlier not named", f"{fault} on day {day}. Notes: {notes}")

    def check_run(self, truths, time, failure):
        """Check the invariants after a run. `failure` names what was made to fail in it."""
        for day in range(self._first_day, len(truths)):
            if day < len(self.truths) and truths[day].faults != self.truths[day].faults:
                self._causes["restatement"] += 1
                if truths[day].row_count > self.truths[day].row_count:
                    self._lag_days.append(len(truths) - day)
            for subject, fault in truths[day].faults.items():
                if subject == LABELS or truths[day].get_sample_size(subject, fault.segment):
                    self._first_run_index.setdefault((day, fault), len(self.runs))
        self.truths = list(truths)
        self.runs.append(_Run(time, len(truths), failure))
        self._check_end_reasons()
        self._check_noise()
        if failure in ("crash", "store_error"):
            return
        is_pager_up = failure not in ("pager_down", "channels_down")
        is_chat_up = failure not in ("chat_down", "channels_down")
        for subject in _SUBJECTS:
            is_join_failed = subject == MODEL and failure in ("join_error", "join_crash")
            if subject.name in self._removed_features or is_join_failed or self._is_muted(subject, time):
                continue
            if is_pager_up:
                self._check_severe_faults(subject)
            if is_chat_up:
                self._check_major_faults(subject)
        if failure is None:
            self._check_fading_rows()
            self._check_stopped_labels()
            self._check_shortened_days()
            self._check_resolved_pages()

    def _list_loaded_days(self):
        """Return the truths before the first recent day that lacks rows, if rows have been that late before.

        A lag that occurred only once justifies waiting for one day.
        """
        lags = sorted(self._lag_days, reverse=True)
        usual_lag = lags[1] if len(lags) > 1 else len(lags)
        first_recent_day = len(self.truths) - math.ceil(1.25 * usual_lag - RUN_HOUR / 24)
        for day in range(first_recent_day, len(self.truths)):
            if ROWS in self.truths[day].faults:
                return self.truths[:day]
        return self.truths

    def _check_severe_faults(self, subject):
        """Invariant 1: each severe episode pages, and the page stays open for as long as the fault does."""
        for episode in episodes.list_severe_episodes(self._list_loaded_days(), self._first_day, subject):
            if not episode.due_days or self._is_accepted(episode.peak, episode.days[0]):
                continue
            invariant = 2 if self._has_grown(episode) else 1
            self._require_announcement(invariant, "no page", self.pager, episode)
            last_day = len(self.truths) - 1 - (self._table.label_lag or 0) * (subject == MODEL)
            is_standing = episode.due_days[-1] == last_day and last_day >= self._baseline_days[-1]
            if is_standing and not self._is_accepted(self.truths[last_day].faults[subject], episode.days[0]):
                self._require_open_page(episode)

    def _check_major_faults(self, subject):
        """Invariants 2 and 5: a major fault is announced if it grew from a small one, or the reference had it."""
        if subject.aspect is None or (subject == Subject("balance", "missing") and self._table.has_erratic_nulls):
            return
        for episode in episodes.list_major_episodes(self._list_loaded_days(), self._first_day, subject):
            if is_severe(episode.peak) or self._is_accepted(episode.peak):
                continue
            sample_sizes = [self.truths[day].get_sample_size(subject, episode.peak.segment) for day in episode.days]
            if max(sample_sizes) < episodes.MIN_LABELS:
                continue
            if self._has_grown(episode):
                self._require_announcement(2, "growth not announced", self.chat, episode)
            elif subject in self._outlier_subjects:
                self._require_announcement(5, "outliers hide a fault", self.chat, episode)

    def _require_announcement(self, invariant, rule, channel, episode):
        subject = episode.peak.subject
        keys = [(day, self.truths[day].faults[subject]) for day in episode.days]
        requirements = {(channel, key) for key in keys}
        is_settled = not requirements.isdisjoint(self._settled)
        self._settled |= requirements
        if is_settled:
            return
        first_index = min(self._first_run_index[key] for key in keys)
        if any(event.run_index >= first_index and subject.name in event.names for event in channel.announcements):
            self.statistics[f"premise {invariant}: {episode.peak.kind} announced"] += 1
            if subject in self._outlier_subjects:
                self.statistics["premise 5: fault that the reference had"] += 1
            return
        exemption = self._find_exemption(episode, first_index)
        if exemption is None:
            raise InvariantViolation(invariant, rule, f"{episode.peak} on days {episode.due_days}")
        self.statistics[f"exemption: {exemption}"] += 1
        if exemption == "muted":  # A later day of the episode may be outside the mute.
            self._settled -= requirements

    def _find_exemption(self, episode, first_index):
        subject = episode.peak.subject
        if any(action.run_count > first_index and subject in action.subjects for action in self._actions):
            return "acknowledged at this magnitude"
        if episodes.recurs_weekly(self.truths, subject, episode.days[0]):
            return "recurs weekly"
        if all(self._is_day_muted(subject, day) for day in episode.due_days):
            return "muted"
        was_announced = any(
            subject.name in event.names for events in self.chat.open_incidents.values() for event in events
        )
        if self._has_raised_minimum and subject.aspect == "values" and not (is_severe(episode.peak) or was_announced):
            return "below a minimum that the user raised"
        return None

    def _require_open_page(self, episode):
        name = episode.peak.subject.name
        open_ids = {page.incident_id for page in self.pager.open_pages.values()}
        first_index = self._first_run_index[episode.days[0], self.truths[episode.days[0]].faults[episode.peak.subject]]
        pages = [page for page in self.pager.announcements if name in page.names]
        if not any(page.run_index >= first_index for page in pages):
            return
        self.statistics["premise 3: standing fault has an open page"] += 1
        if not any(page.incident_id in open_ids for page in pages):
            raise InvariantViolation(3, "resolved during the fault", f"{episode.peak} on days {episode.due_days}")

    def _check_end_reasons(self):
        """Invariants 2 and 3: every end gives a reason, and the reason is true."""
        accepted_ids = {action.incident_id for action in self._actions if action.is_acceptance}
        has_restated = self._causes["restatement"] or self._causes["setting"]
        for event in self.chat.events:
            if event.run_index != len(self.runs) - 1 or not event.is_end:
                continue
            self.statistics[f"premise 3: ended as {event.end_reason}"] += 1
            # An alert on an empty source, or on an estimate, is provisional. Labels can also revise the reference.
            is_provisional = event.subject == ROWS or event.subject.aspect is None
            is_true_by_reason = {
                "recovered": self._has_recovered(event),
                "accepted": event.incident_id in accepted_ids,
                "new baseline": len(self._baseline_days) > 1,
                "no longer monitored": bool(self._removed_features),
                "segment retired": self._causes["deployment"] or _list_faults(self.truths, ROWS),
                "withdrawn": has_restated or is_provisional,
                "merged into another incident": has_restated or is_provisional,
            }
            if not is_true_by_reason.get(event.end_reason):
                invariant = 2 if event.end_reason == "accepted" else 3
                raise InvariantViolation(invariant, f"false end reason ({event.end_reason})", event.text)

    def _has_recovered(self, event):
        """Return whether a day with data, and without the fault, follows the major fault that opened the incident."""
        subject = event.subject
        fault = self.truths[event.since_day].faults.get(subject) if event.since_day < len(self.truths) else None
        if fault is None or self._accepted_faults[subject] or not (subject == LABELS or is_major(fault)):
            return True
        earlier = self.truths[event.since_day - 1].faults.get(subject)
        for truth in self.truths[event.since_day + 1 :]:
            later = truth.faults.get(subject)
            if subject == LABELS:
                if later is None:
                    return True
                continue
            continues = later and is_same_kind(later, fault) and is_major(later) and later.segment == fault.segment
            if later and later == earlier != fault:  # The incident was about growth from `earlier`, which is undone.
                continues = False
            if not continues and truth.get_sample_size(subject, fault.segment):
                return True
        return False

    def _check_fading_rows(self):
        """Invariant 4: an incident about the row count is open by the time half the rows have faded."""
        if len(self._list_loaded_days()) < len(self.truths):
            return
        truth = self.truths[-1]
        fault = truth.faults.get(ROWS)
        if not fault or fault.kind != "fade" or not is_severe(fault) or self._accepted_faults[ROWS]:
            return
        # In a smaller sample, or with more daily noise, a day's row count can be far from half.
        if fault.strength > 0.5 + self._table.noise and truth.get_sample_size(ROWS, fault.segment) >= 300:
            self._require_open_incident(ROWS, "fading rows")

    def _check_stopped_labels(self):
        """Invariant 4: an incident is open once no label has arrived for LABEL_TIMEOUT_DAYS."""
        recent_truths = self.truths[-LABEL_TIMEOUT_DAYS:]
        if all(LABELS in truth.faults and truth.faults.get(ROWS) is None for truth in recent_truths):
            self._require_open_incident(LABELS, "stopped labels")

    def _require_open_incident(self, subject, description):
        if self._is_muted(subject, self.runs[-1].time):
            return
        self.statistics[f"premise 4: {description}"] += 1
        if not any(event.subject == subject for events in self.chat.open_incidents.values() for event in events):
            raise InvariantViolation(4, f"no alert on {description}", f"day {len(self.truths) - 1}")

    def _check_shortened_days(self):
        """Invariant 4: a scored day whose file has lost rows or a column raises an alert."""
        if self._is_muted(NOT_RESTATED, self.runs[-1].time):
            return
        for day, (run_index, fault) in self._shortened_days.items():
            if (NOT_RESTATED, day) in self._settled:
                continue
            self._settled.add((NOT_RESTATED, day))
            if fault and fault.feature in self._removed_features:
                continue
            if fault and fault in _list_faults(self.truths[day + 1 :], fault.subject):
                continue  # Later days lack the column too, and invariant 1 applies to them.
            self.statistics["premise 4: day that lost rows or a column"] += 1
            subjects = [event.subject for event in self.chat.announcements if event.run_index >= run_index]
            if NOT_RESTATED not in subjects and ROWS not in subjects:
                raise InvariantViolation(4, "no alert on a result that was not restated", f"day {day}")

    def _check_resolved_pages(self):
        """Invariant 3: a page is resolved once its fault is long over, unless the user has redefined normal."""
        first_day = len(self.truths) - RESOLVE_TIMEOUT_DAYS
        if first_day < self._first_day or any(truth.faults for truth in self.truths[first_day:]):
            return
        if any(self._accepted_faults.values()):
            return
        self.statistics["premise 3: four weeks without a fault"] += 1
        for page in self.pager.open_pages.values():
            if page.subject != NOT_RESTATED and self.runs[page.run_index].day_count <= first_day:
                raise InvariantViolation(3, "page never resolved", page.text)

    def _check_noise(self):
        """Check that the pages that follow no change in their subject or in the monitor are few enough for noise."""
        page_counts = Counter(page.subject.name for page in self.pager.announcements)
        shared_count = len(self._baseline_days) - 1 + self._causes["setting"]
        shared_count += sum(run.failure in ("crash", "store_error") for run in self.runs)  # Delivery is at least once.
        excess_counts = [
            max(count - self._count_changes(name) - shared_count, 0) for name, count in page_counts.items()
        ]
        self.unexplained_page_count = sum(excess_counts)
        if self.unexplained_page_count > noise.compute_max_page_count(len(self.truths) - self._first_day):
            pages = "".join(f"\n  run {page.run_index}: {page.text}" for page in self.pager.announcements)
            raise InvariantViolation(NOISE, "too many pages", pages)

    def _count_changes(self, name):
        """Count the changes in the truth about `name` that may each page."""
        if name == NOT_RESTATED.name:
            return len(self._shortened_days) + 1
        change_count = self._causes["restatement"] + (self._causes["deployment"] if name == MODEL.name else 0)
        for subject in _SUBJECTS:
            if subject.name == name:
                has_acceptance = bool(self._accepted_faults[subject])
                change_count += noise.count_fault_changes(self.truths[self._first_day :], subject, has_acceptance)
        return change_count

    def _has_grown(self, episode):
        """Return whether the episode directly follows a smaller fault of its kind."""
        previous = self.truths[episode.days[0] - 1].faults.get(episode.peak.subject)
        is_related = previous is not None and previous.kind == episode.peak.kind != "fade"
        return is_related and not is_covered_by(episode.peak, previous)

    def _is_accepted(self, fault, first_day=0):
        """Return whether the user accepted `fault`, which began on `first_day`."""
        return any(
            acceptance.covers_fault(fault) and acceptance.is_in_force(self.truths, self._baseline_days, first_day)
            for acceptance in self._accepted_faults[fault.subject]
        )

    def _is_muted(self, subject, time):
        return any(mute.covers_subject(subject) and mute.start <= time < mute.end for mute in self._mutes)

    def _is_day_muted(self, subject, day):
        """Return whether a mute was active throughout `day`, or at the first run that saw its fault."""
        run = self.runs[self._first_run_index[day, self.truths[day].faults[subject]]]
        is_inside = self._is_muted(subject, get_instant(day)) and self._is_muted(subject, get_instant(day + 1))
        return is_inside or self._is_muted(subject, run.time)


def _list_faults(truths, subject):
    return [truth.faults[subject] for truth in truths if subject in truth.faults]
