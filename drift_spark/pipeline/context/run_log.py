"""The notes and progress messages of a run."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from drift_spark.config.secrets import redact_secrets

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunLog:
    monitor: str
    secrets: Sequence[str] = field(default=(), repr=False)
    notes: list[str] = field(default_factory=list)

    def add_note(self, text: str) -> None:
        """Log `text` as a warning, without secrets, and keep it for the `runs` table. Duplicates are dropped."""
        text = redact_secrets(text, self.secrets)
        if text not in self.notes:
            self.notes.append(text)
            logger.warning("%s: %s", self.monitor, text)

    def report_progress(self, text: str) -> None:
        logger.info("%s: %s", self.monitor, text)

    def iterate_with_progress(self, activity: str, batches: Sequence[Sequence[T]]) -> Iterator[Sequence[T]]:
        """Yield each batch of windows after logging a progress message that starts with `activity`."""
        total_count = sum(map(len, batches))
        done_count = 0
        for batch in batches:
            self.report_progress(f"{activity} windows {done_count + 1} to {done_count + len(batch)} of {total_count}")
            done_count += len(batch)
            yield batch
