"""The rule that decides whether a window's stored result is stale, for drift, performance and joint drift.

Each step supplies two fingerprints, as they were when the result was written and as they are now. They are built
from stored columns on each run, and are not stored themselves.
"""

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple


class Fingerprints(NamedTuple):
    """Two values that identify what one step's result for one window depends on. Only their equality matters."""

    inputs: Hashable | None = ()
    """Changes with the rows that the step reads from the source. None means unknown, and matches no value."""
    settings: Hashable = ()
    """Changes with everything else that the result depends on, such as thresholds and other stored results."""


class WindowAction(Enum):
    SKIP = auto()
    """The stored result is current."""
    REEVALUATE = auto()
    """Evaluate the stored statistics again. The source is not read."""
    SCAN = auto()
    """Read the window's rows from the source."""


def choose_window_action(
    stored: Fingerprints | None, current: Fingerprints, *, can_reevaluate: bool = True
) -> WindowAction:
    """Return what a step must do for one window. `stored` is None if the step has no result for it.

    `can_reevaluate` is False if the stored statistics do not suffice for the current settings. A change of settings
    then needs a scan.
    """
    if stored is None or current.inputs is None or stored.inputs != current.inputs:
        return WindowAction.SCAN
    if stored.settings == current.settings:
        return WindowAction.SKIP
    return WindowAction.REEVALUATE if can_reevaluate else WindowAction.SCAN
