"""The snapshot of the store that one attempt of a run works on.

It is read before the source is opened, and a commit succeeds only if no other run has committed since. Results from
an older snapshot of the source therefore never replace those from a newer one.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from drift_spark.config.model import Config
from drift_spark.core.errors import DriftError
from drift_spark.core.findings import Acceptance
from drift_spark.incidents.silences import Action
from drift_spark.store.commits import CommitId
from drift_spark.store.interface import Store
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.tables.acceptances import read_acceptances
from drift_spark.store.tables.actions import read_actions
from drift_spark.store.tables.baselines import BaselineRepository
from drift_spark.store.tables.checkpoint import Checkpoint, read_last_checkpoint
from drift_spark.store.tables.measured_windows import MeasuredWindowRepository
from drift_spark.store.tables.scored_windows import ScoredWindowRepository


@dataclass(frozen=True)
class StoredState:
    store: Store
    reader: RedactingReader
    baselines: BaselineRepository
    scored_windows: ScoredWindowRepository
    measured_windows: MeasuredWindowRepository | None
    """None without `model.label`."""
    last_run_commit: CommitId
    checkpoint: Checkpoint
    """The last run's checkpoint. Each step updates its own fields in place."""
    acceptances: Mapping[str, Sequence[Acceptance]]
    """Keyed by incident id."""
    actions: Sequence[Action]


def read_stored_state(store: Store, config: Config) -> StoredState:
    """Read the tables concurrently, because the first read of each one blocks on loading its Delta log."""
    with ThreadPoolExecutor() as pool:
        checkpoint_future = pool.submit(read_last_checkpoint, store.reader)
        reader = RedactingReader(store.reader, config.show_values)
        actions_future = pool.submit(read_actions, reader)
        baselines_future = pool.submit(BaselineRepository, store, reader, config.model)
        scored_windows_future = pool.submit(ScoredWindowRepository, store, reader, config.calendar)
        measured_windows = MeasuredWindowRepository(store) if config.model and config.model.label else None
    baselines = baselines_future.result()
    scored_windows = scored_windows_future.result()
    last_run_commit, checkpoint = checkpoint_future.result()
    actions = actions_future.result()
    acceptances = read_acceptances(reader, actions)
    return StoredState(
        store, reader, baselines, scored_windows, measured_windows, last_run_commit, checkpoint, acceptances, actions
    )


def check_baselines_present(state: StoredState) -> None:
    """Raise DriftError if `results` refers to a baseline version that `baselines` no longer has.

    A new baseline could reuse that version number, and `results` would then mix two sets of bins under it.
    """
    scored_versions = {entry.baseline_version for entry in state.scored_windows.entries.values()}
    missing_versions = sorted(scored_versions - state.baselines.versions)
    if not missing_versions:
        return
    raise DriftError(
        f"The `results` table has windows of {state.store.monitor!r} that were scored against baseline "
        f"{', '.join(map(str, missing_versions))}, which is missing from the `baselines` table. Restore that table, "
        "with Delta's RESTORE or from a backup. To start a new history, choose another `name` or `store`"
    )
