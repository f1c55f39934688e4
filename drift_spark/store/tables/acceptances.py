"""Convert the acceptances in `actions` to what the detector needs."""

from collections import defaultdict
from collections.abc import Sequence

from drift_spark.core.counts import Segment
from drift_spark.core.findings import Acceptance
from drift_spark.incidents.escalation import Level
from drift_spark.incidents.model import JOINT_DRIFT_KIND, MISSING_VALUES_ASPECT, ROW_COUNT_ASPECT, Subject
from drift_spark.incidents.silences import Action
from drift_spark.store.migrations.legacy_levels import fill_accepted_breaks
from drift_spark.store.readers.table_reader import TableReader


def read_acceptances(reader: TableReader, actions: Sequence[Action]) -> dict[str, list[Acceptance]]:
    """Return the acceptances among `actions` by incident id: one for each segment and subject."""
    last_actions = {}
    for action in sorted(actions, key=lambda action: action.created_at):
        if action.action == "accept" and action.incident_id:
            last_actions[action.incident_id] = action
    filled_actions = fill_accepted_breaks(reader, list(last_actions.values()))

    acceptances = {}
    for incident_id, action in zip(last_actions, filled_actions, strict=True):
        if incident_acceptances := _build_acceptances(action):
            acceptances[incident_id] = incident_acceptances
    return acceptances


def _build_acceptances(action: Action) -> list[Acceptance]:
    levels = [Level(**level) for level in action.levels or () if level["kind"] != JOINT_DRIFT_KIND]
    if not levels or action.window_end is None:
        return []
    levels_by_target: defaultdict[tuple[Segment, Subject], list[Level]] = defaultdict(list)
    for level in levels:
        levels_by_target[level.segment, level.subject].append(level)
    start = min(level.window_start for level in levels)

    acceptances = []
    for (segment, subject), target_levels in levels_by_target.items():
        if subject.feature is None and subject.aspect != ROW_COUNT_ASPECT:
            continue  # A new column or segment has no level that the detector could adopt.
        own_onsets = {level.onset for level in target_levels}
        magnitudes = [level.magnitude for level in target_levels if level.magnitude is not None]
        acceptances.append(
            Acceptance(
                segment,
                subject.feature,
                start,
                action.window_end,
                measures_missing=None if subject.feature is None else subject.aspect == MISSING_VALUES_ASPECT,
                other_onsets=frozenset(onset for onset in action.other_onsets or () if onset not in own_onsets),
                magnitude=max(magnitudes, default=None),
                is_severe=any(level.is_severe for level in target_levels),
            )
        )
    return acceptances
