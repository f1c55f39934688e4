"""Execute a history's steps on the in-memory platform, and report each action and each run to the oracle."""

import itertools
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from unittest import mock

from drift_spark import ConfigError, DriftError
from tests.invariants import history
from tests.invariants.backfill import find_backfill_difference
from tests.invariants.channels import NOTIFY, record_messages
from tests.invariants.history import FEATURES, format_history, get_date
from tests.invariants.oracle import InvariantViolation, Oracle
from tests.invariants.source import DAY_SECONDS, LOAD_HOUR, RUN_HOUR, Source, get_instant
from tests.memory.monitor import MemoryPlatform
from tests.memory.scanner import MemoryScanner
from tests.memory.store import MemoryStore

_RECENT_REFERENCE_DAYS = 21


class _ProcessKilled(BaseException):
    """Ends a run without its error handling, as SIGKILL does."""


class Simulation:
    """A monitor with its first baseline, to which steps are applied. A step that does not apply has no effect."""

    def __init__(self, table):
        source, platform, notes = _build_reference(table)
        self.table = table
        self.steps = []
        self.source = source.copy()
        self.platform = platform.copy()
        self.settings = _build_settings(table)
        self.oracle = Oracle(table)
        self._scored_day_count = table.reference_days
        self._save_fork_point()
        with self._report_history():
            self.oracle.check_baseline(self.source.truths, range(table.reference_days), notes)

    def apply_step(self, step):
        """Apply `step`. Raises InvariantViolation, or the product's error, with the history as a note."""
        self.steps.append(step)
        with self._report_history():
            if not self._change_source(step):
                self._use_monitor(step)
                self._save_fork_point()

    def _change_source(self, step):
        """Apply `step` and return True if it concerns only the source."""
        source = self.source
        match step:
            case history.StartFault(fault):
                source.start_fault(fault)
            case history.EndFault(fault):
                source.faults.pop(fault.subject, None)
            case history.DelayRows(proportion):
                source.next_withheld = proportion
            case history.DeployVersion(proportion):
                source.deploy_version(proportion)
                self.oracle.record_deployment()
            case history.RewriteDay(retained, fault):
                if self.table.reference_days < source.day_count == self._scored_day_count:
                    source.rewrite_last_day(retained, fault, self.platform.now)
                    day = source.day_count - 1
                    # Late rows replace the file again before the next run, which restores a dropped column.
                    self.oracle.record_rewrite(day, retained, None if source.awaits_late_rows(day) else fault)
                    self._scored_day_count -= 1
            case history.AddDays(day_count):
                source.deliver_late_rows(len(self.oracle.truths), get_instant(source.day_count + 1, LOAD_HOUR))
                for _ in range(day_count):
                    source.add_day()
            case _:
                return False
        self._pending_writes += _load_files(source, self.platform)
        return True

    def _use_monitor(self, step):
        match step:
            case history.Run():
                self._run_monitor(step)
            case history.Acknowledge() | history.Accept():
                self._act_on_incident(step)
            case history.Mute(day_count, feature, kind):
                now = self.platform.now
                self._create_monitor().mute(f"{24 * day_count - 1}h", "a test", feature=feature, kind=kind)
                self.oracle.record_mute(now, now + day_count * DAY_SECONDS - 3600, feature, kind)
            case history.NewBaseline(reference):
                self._create_baseline(reference)
            case history.ChangeSetting(name, value):
                self.settings["alerts"] = self.settings["alerts"] | {name: value}
                self.oracle.record_setting(name)
            case history.RemoveFeature(feature):
                self.settings["features"] = [name for name in FEATURES if name != feature]
                self.oracle.record_removal(feature)

    def _run_monitor(self, step):
        oracle = self.oracle
        pager = None if step.failure in ("pager_down", "channels_down") else oracle.pager
        chat = None if step.failure in ("chat_down", "channels_down") else oracle.chat
        failure = step.failure if pager is None or chat is None else None
        with record_messages(len(oracle.runs), pager, chat), _inject_failure(step) as raised_errors:
            try:
                self._create_monitor().run()
            except (DriftError, _ProcessKilled):
                if not raised_errors:
                    raise
                failure = step.failure
        if failure is None:
            self._scored_day_count = self.source.day_count
        oracle.check_run(self.source.truths, self.platform.now, failure)
        if step.compare_backfill and failure is None and self._pending_writes:
            difference = find_backfill_difference(self._fork_point, self._pending_writes, self.platform, self.settings)
            oracle.statistics["premise 6: backfill compared"] += difference is not None
            if difference:
                raise InvariantViolation(6, "backfill differs", difference)

    def _act_on_incident(self, step):
        incident_ids = list(reversed(self.oracle.chat.open_incidents))
        if not incident_ids:
            return
        incident_id = incident_ids[step.index % len(incident_ids)]
        monitor = self._create_monitor()
        is_acceptance = isinstance(step, history.Accept)
        try:
            (monitor.accept if is_acceptance else monitor.acknowledge)(incident_id, "a test")
        except ConfigError:  # It is not a break, or it was withdrawn while the chat channel was down.
            return
        # The user sees the incident's current features, which a muted or unavailable channel has not received.
        (incident,) = [incident for incident in monitor.incidents() if incident.incident_id == incident_id]
        self.oracle.record_action(incident_id, incident.features, is_acceptance)

    def _create_baseline(self, reference):
        days = range(self.table.reference_days)
        if reference == "recent":
            days = range(self.source.day_count - _RECENT_REFERENCE_DAYS, self.source.day_count)
        settings = self.settings | {"reference": {"start": get_date(days.start), "end": get_date(days.stop)}}
        if reference == "training_set":
            days = range(0)
            self.source.write_training_set(self.platform.now)
            _load_files(self.source, self.platform)
            settings["reference"] = {"source": {"path": self.platform.get_path("training")}}
        with record_messages(len(self.oracle.runs), self.oracle.pager, self.oracle.chat):
            try:
                notes = self.platform.create_monitor(**settings).baseline("a test").notes
            except ConfigError:  # A reference without rows, or without a column, is refused.
                if all(self.source.truths[day].faults for day in days if self.source.truths[day].row_count):
                    return
                raise
        self.settings = settings
        self.oracle.check_baseline(self.source.truths, days, notes)

    def _create_monitor(self):
        return self.platform.create_monitor(**self.settings)

    def _save_fork_point(self):
        """Keep the platform as it is now, so that the following days can be repeated with one run for each."""
        self._fork_point = self.platform.copy()
        self._pending_writes = []

    @contextmanager
    def _report_history(self):
        try:
            yield
        except Exception as error:
            error.add_note(format_history(self.table, self.steps))
            raise


def replay_history(table, *steps):
    """Apply `steps` to a new simulation of `table`, and return it."""
    simulation = Simulation(table)
    for step in steps:
        simulation.apply_step(step)
    return simulation


def clear_reference_cache():
    _build_reference.cache_clear()


@lru_cache(maxsize=4)
def _build_reference(table):
    """Return the source and the platform after the first `baseline`, and that command's notes."""
    source = Source(table)
    for day in range(table.reference_days):
        source.faults = {fault.subject: fault for fault in table.reference_faults if day in table.bad_days}
        source.add_day()
    source.faults = {}
    platform = MemoryPlatform()
    _load_files(source, platform)
    summary = platform.create_monitor(**_build_settings(table) | {"notify": []}).baseline()
    return source, platform, summary.notes


def _build_settings(table):
    settings = {
        "reference": {"start": get_date(0), "end": get_date(table.reference_days)},
        "schedule": {"start": get_date(table.reference_days)},
        "features": list(FEATURES),
        "segments": ["region"] if table.has_regions else [],
        "importance": {"amount": 1},
        "alerts": {},
        "notify": NOTIFY,
    }
    if table.has_model:
        labels = {"source": {"path": MemoryPlatform.get_path("labels")}, "key": "id"}
        version = "version" if table.has_versions else None
        settings["model"] = {"task": "binary", "score": "score", "label": "label", "labels": labels, "version": version}
    return settings


def _load_files(source, platform):
    """Move the source's writes to `platform`, advance its clock to the next run, and return the writes."""
    writes = source.writes
    source.writes = []
    for instant, directory, name, rows in writes:
        platform.now = max(platform.now, instant)
        platform.write_file(name, rows, directory)
    platform.now = max(platform.now, get_instant(source.day_count, RUN_HOUR))
    return writes


@contextmanager
def _inject_failure(step):
    """Make the store or the label join fail as `step` says. Yields a list of the errors that were raised."""
    raised_errors = []
    call_numbers = itertools.count()

    def patch_method(owner, name, success_count):
        method = getattr(owner, name)

        def call_or_fail(*arguments, **keywords):
            if next(call_numbers) < success_count:
                return method(*arguments, **keywords)
            raised_errors.append(_ProcessKilled() if "crash" in step.failure else OSError("an injected failure"))
            raise raised_errors[-1]

        return mock.patch.object(owner, name, call_or_fail)

    with ExitStack() as stack:
        if step.failure in ("crash", "store_error"):
            for name in ("commit", "append", "archive_revisions"):
                stack.enter_context(patch_method(MemoryStore, name, step.write_count))
        elif step.failure in ("join_error", "join_crash"):
            stack.enter_context(patch_method(MemoryScanner, "sum_labels", 0))
        yield raised_errors
