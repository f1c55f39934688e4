"""Track the open breaks, which determine the windows that a forecast may use.

The masks are a function of each window's break states and of the acceptances, whatever the order in which those were
recorded. A window's findings contain its break states, so a backfill equals a window-by-window run.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from drift_spark.core.bins import BoolArray, IntArray
from drift_spark.core.counts import Segment
from drift_spark.core.findings import Acceptance, Finding
from drift_spark.detection.history import WindowHistory
from drift_spark.detection.proportions.catalog import find_check
from drift_spark.detection.proportions.index import GROUPS_PER_FEATURE, get_missing_group, get_present_group
from drift_spark.detection.signals import BreakState
from drift_spark.stats.comparison_windows import NO_WINDOW, ComparisonWindows


class TrackerSnapshot(NamedTuple):
    open_breaks: list[BreakState]
    groups: list[int]
    """The groups of `open_breaks`."""
    is_discarded: BoolArray
    """[window, index in `groups`]"""


class BreakTracker:
    """The open breaks by group: a feature's missing values, its present values, or a segment's row count.

    While a break is open, its windows set the level against which a second break is detected. When it ends, they are
    discarded from the history, unless the break was accepted.
    """

    def __init__(
        self,
        history: WindowHistory,
        skewed_group_mask: BoolArray,
        previous_findings: Iterable[Finding],
        acceptances: Iterable[Acceptance],
    ) -> None:
        """Restore the state from `previous_findings`, and discard the calibration windows of the skewed groups."""
        self.history = history
        self.first_volume_group = len(skewed_group_mask)
        """The group of the whole table's row count. The groups of the other segments follow it."""
        self.window_starts = np.array([window.start for window in history.windows])
        group_count = self.first_volume_group + len(history.segments)
        self._is_untracked = np.zeros((len(history.windows), group_count), dtype=bool)
        """[window, group]: whether the window is abnormal without a tracked break. No acceptance changes that."""
        self._is_untracked[: history.first_scored_index, : self.first_volume_group] = skewed_group_mask
        self._is_untracked[:, 1 : self.first_volume_group : GROUPS_PER_FEATURE] |= history.has_broken_column
        self.is_broken = self._is_untracked.copy()
        """[window, group]: whether a break was open, and has not been accepted."""
        self.is_discarded = self._is_untracked.copy()
        """[window, group]: whether forecasts exclude the window."""
        self.accepted_from = np.full(group_count, -np.inf)
        """[group]: the start of the latest accepted break, or minus infinity."""
        self.changed_at = self.accepted_from.copy()
        """[group]: the start of the latest open or accepted break, or minus infinity."""
        self._pending_acceptances = sorted(acceptances, key=lambda acceptance: acceptance.until)
        self.applied_acceptances: list[Acceptance] = []
        """The acceptances that end at or before the start of the current window, in that order."""
        self._breaks_by_group: dict[int, list[BreakState]] = defaultdict(list)
        self._unaccepted_states: dict[int, dict[Hashable, dict[int, BreakState]]] = defaultdict(dict)
        """By group, break identity and window index: the states that no applied acceptance covers."""
        self._restore_from_findings(previous_findings)

    @property
    def open_breaks(self) -> list[BreakState]:
        """All open breaks, in order of group."""
        breaks = []
        for group in sorted(self._breaks_by_group):
            breaks += self._breaks_by_group[group]
        return breaks

    def get_open_breaks(self, group: int) -> Sequence[BreakState]:
        return self._breaks_by_group.get(group, ())

    def reduce_to_features(self, mask: BoolArray) -> BoolArray:
        """Reduce a [window, group] mask to [window, feature]: true if it is true for either group of the feature."""
        missing_mask = mask[:, 0 : self.first_volume_group : GROUPS_PER_FEATURE]
        present_mask = mask[:, 1 : self.first_volume_group : GROUPS_PER_FEATURE]
        return np.asarray(missing_mask | present_mask)

    def apply_acceptances(self, window_index: int) -> None:
        """End the open breaks that an acceptance covers, among those that end at or before this window's start."""
        while self._pending_acceptances and self._pending_acceptances[0].until <= self.window_starts[window_index]:
            self._apply_acceptance(self._pending_acceptances.pop(0))
        # This applies in every window, because a break that was too large for its acceptance may have shrunk since.
        remaining_breaks = [
            state
            for state in self.open_breaks
            if not any(_is_accepted(state, acceptance) for acceptance in self.applied_acceptances)
        ]
        self._replace_open_breaks(remaining_breaks)

    def advance_to_window(self, window_index: int, open_breaks: Sequence[BreakState]) -> None:
        """Record that exactly `open_breaks` are open in this window, and discard the windows of the ended breaks."""
        self._replace_open_breaks(open_breaks)
        for group, breaks in self._breaks_by_group.items():
            self.is_broken[window_index, group] = True
            for state in breaks:
                self._record_state(group, window_index, state)

    def restore_snapshot(self, snapshot: TrackerSnapshot) -> None:
        """Undo the ending of breaks since `create_snapshot`, so that the same window can be recorded again."""
        self._set_open_breaks(snapshot.open_breaks)
        self.is_discarded[:, snapshot.groups] = snapshot.is_discarded

    def create_snapshot(self) -> TrackerSnapshot:
        groups = list(self._breaks_by_group)
        return TrackerSnapshot(self.open_breaks, groups, self.is_discarded[:, groups])

    def get_comparison_masks(self, comparison: ComparisonWindows, groups: IntArray) -> tuple[BoolArray, BoolArray]:
        """Return which windows a forecast may use, and which may set its level, as [group, comparison window]."""
        window_indices = comparison.flat_indices
        is_usable = (window_indices != NO_WINDOW) & ~self.is_discarded[window_indices[None], groups[:, None]]
        is_current = self.window_starts[window_indices] >= self.changed_at[groups, None]
        return is_usable, is_current

    def get_usable_window_indices(self, comparison: ComparisonWindows, feature_index: int) -> IntArray:
        """Return the comparison windows' indices, with NO_WINDOW where the feature's present values are discarded."""
        is_discarded = self.is_discarded[comparison.flat_indices, get_present_group(feature_index)]
        return np.where(is_discarded, NO_WINDOW, comparison.flat_indices)

    def _apply_acceptance(self, acceptance: Acceptance) -> None:
        """Forget the accepted states. A window becomes normal unless it has the state of another break."""
        self.applied_acceptances.append(acceptance)
        for group in self._list_accepted_groups(acceptance):
            for state_by_window in self._unaccepted_states[group].values():
                for window_index, state in list(state_by_window.items()):
                    if _is_accepted_window(state, acceptance):
                        del state_by_window[window_index]
            self.accepted_from[group] = max(self.accepted_from[group], acceptance.start)
            self._rebuild_masks(group)

    def _record_state(self, group: int, window_index: int, state: BreakState) -> None:
        self._unaccepted_states[group].setdefault(state.identity, {})[window_index] = state

    def _rebuild_masks(self, group: int) -> None:
        self.is_broken[:, group] = self._is_untracked[:, group]
        self.is_discarded[:, group] = self._is_untracked[:, group]
        open_identities = {state.identity for state in self.get_open_breaks(group)}
        for identity, state_by_window in self._unaccepted_states[group].items():
            window_indices = list(state_by_window)
            self.is_broken[window_indices, group] = True
            self.is_discarded[window_indices, group] |= identity not in open_identities

    def _replace_open_breaks(self, breaks: Sequence[BreakState]) -> None:
        """Make `breaks` the open ones, and discard the unaccepted windows of those that thereby end."""
        open_identities = {state.identity for state in breaks}
        for group, earlier_breaks in self._breaks_by_group.items():
            for state in earlier_breaks:
                if state.identity not in open_identities:
                    self.is_discarded[list(self._unaccepted_states[group][state.identity]), group] = True
        self._set_open_breaks(breaks)

    def _set_open_breaks(self, breaks: Iterable[BreakState]) -> None:
        self._breaks_by_group = defaultdict(list)
        self.changed_at = self.accepted_from.copy()
        for state in breaks:
            group = self._find_break_group(state)
            if group is not None:
                self._breaks_by_group[group].append(state)
                self.changed_at[group] = max(self.changed_at[group], state.since)

    def _restore_from_findings(self, findings: Iterable[Finding]) -> None:
        history = self.history
        previous_indices = range(history.first_scored_index, history.first_new_index)
        index_by_start = {history.windows[index].start: index for index in previous_indices}
        last_window_breaks = []
        for finding in findings:
            window_index = index_by_start.get(finding.window_start)
            group = self._find_finding_group(finding)
            if window_index is None or group is None:
                continue
            if finding.since is not None:
                state = BreakState.from_finding(finding)
                self._record_state(group, window_index, state)
                if window_index == history.first_new_index - 1:
                    last_window_breaks.append(state)
            elif finding.reference is None and finding.severity == "critical":
                self._is_untracked[window_index, group] = True
        self._set_open_breaks(last_window_breaks)
        self.is_broken = self._is_untracked.copy()
        self.is_discarded = self._is_untracked.copy()
        for group in self._unaccepted_states:
            self._rebuild_masks(group)

    def _find_break_group(self, state: BreakState) -> int | None:
        signal = state.signal
        if signal.feature is None:
            return self._find_volume_group(signal.segment)
        return self._find_feature_group(signal.feature, _measures_missing(signal.check))

    def _find_finding_group(self, finding: Finding) -> int | None:
        if finding.feature is None:
            is_volume = finding.kind in ("volume", "gap")
            return self._find_volume_group(finding.segment) if is_volume else None
        return self._find_feature_group(finding.feature, _measures_missing(finding.check))

    def _find_volume_group(self, segment: Segment) -> int | None:
        segment_index = self.history.find_segment_index(segment)
        if segment_index is None:
            return None
        return self.first_volume_group + segment_index

    def _find_feature_group(self, feature: str, measures_missing: bool) -> int | None:
        feature_index = self.history.proportion_index.feature_index_by_name.get(feature)
        if feature_index is None:
            return None
        return get_missing_group(feature_index) if measures_missing else get_present_group(feature_index)

    def _list_accepted_groups(self, acceptance: Acceptance) -> Sequence[int]:
        """Return a feature's groups, or a row count's group. The whole table's row count covers all segments."""
        if acceptance.feature is not None:
            sides = (True, False) if acceptance.measures_missing is None else (acceptance.measures_missing,)
            groups = [self._find_feature_group(acceptance.feature, measures_missing) for measures_missing in sides]
            return [group for group in groups if group is not None]
        group = self._find_volume_group(acceptance.segment)
        if group is None:
            return []
        if group == self.first_volume_group:
            return range(group, group + len(self.history.segments))
        return [group]


def _is_accepted(state: BreakState, acceptance: Acceptance) -> bool:
    """Return whether `acceptance` covers the break, at its latest magnitude."""
    signal = state.signal
    measures_missing = None if signal.feature is None else _measures_missing(signal.check)
    if not acceptance.covers_break(signal.segment, signal.feature, state.since, measures_missing):
        return False
    return acceptance.covers_magnitude(signal.magnitude, signal.magnitude_error, signal.is_severe)


def _is_accepted_window(state: BreakState, acceptance: Acceptance) -> bool:
    """Return whether `acceptance` covers the window of `state`, which is in one of the acceptance's groups."""
    signal = state.signal
    if not acceptance.start <= signal.window_start < acceptance.until:
        return False
    # Accepting the table's row count also accepts its effect on the row count of each segment.
    if acceptance.feature is None and signal.segment != acceptance.segment:
        return state.since not in acceptance.other_onsets
    return _is_accepted(state, acceptance)


def _measures_missing(check_name: str | None) -> bool:
    check = find_check(check_name)
    return check is not None and check.measures_missing
