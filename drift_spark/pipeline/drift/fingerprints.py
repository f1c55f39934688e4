"""The drift step's fingerprint of settings. Its fingerprint of inputs is that of the files, which the planner has."""

from collections.abc import Mapping

from drift_spark.core.calendar.windows import Window
from drift_spark.pipeline.planning.staleness import Fingerprints, WindowAction, choose_window_action
from drift_spark.store.tables.scored_windows import ScoredWindowRepository


def find_windows_to_reevaluate(
    scored_windows: ScoredWindowRepository,
    *,
    settings_hashes: Mapping[int, str] | None = None,
    processed_commit: int | None = None,
) -> list[Window]:
    """Return the windows whose stored counts must be evaluated again, in ascending order.

    The fingerprint is the hash of the alert settings, and the last commit to the window or to an earlier window of
    the same baseline. `settings_hashes` has the current hash by baseline version; the windows of any other version
    keep theirs. Commits up to `processed_commit`, by default all, make no later window stale.
    """
    settings_hashes = settings_hashes or {}
    if processed_commit is None:
        processed_commit = scored_windows.last_commit.number
    windows = []
    history_commit_by_version: dict[int, int] = {}
    for window, entry in scored_windows.entries.items():
        version = entry.baseline_version
        settings_hash = settings_hashes.get(version, entry.alert_settings)
        has_new_history = entry.commit_number > processed_commit or version in history_commit_by_version
        if not has_new_history and settings_hash == entry.alert_settings:
            continue  # This is nearly every window of a long history.
        history_commit = max(entry.commit_number, history_commit_by_version.get(version, 0))
        if history_commit > processed_commit:
            history_commit_by_version[version] = history_commit
        stored = Fingerprints(settings=(entry.alert_settings, entry.commit_number))
        current = Fingerprints(settings=(settings_hash, history_commit))
        if choose_window_action(stored, current) == WindowAction.REEVALUATE:
            windows.append(window)
    return windows
