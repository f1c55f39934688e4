"""The segments that are evaluated, and the reference that each is compared with."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from drift_spark.core.bins import OTHER_LABEL, BoolArray, IntArray
from drift_spark.core.counts import WHOLE_TABLE, Counts, Segment, WindowDetails


@dataclass(frozen=True)
class SegmentLayout:
    """The segments of detection and performance: the baseline's segments, then one for all new model versions.

    A model version is a segment like any other, except that its row count is expected to change. A version without a
    reference of its own inherits the whole table's: its counts and history in detection, its metrics in performance.
    """

    baseline_segments: Sequence[Segment]
    version_column: str | None = None

    @cached_property
    def segments(self) -> list[Segment]:
        if not self._version_indices:
            return list(self.baseline_segments)
        return [*self.baseline_segments, Segment(self.version_column, OTHER_LABEL)]

    @cached_property
    def reference_indices(self) -> IntArray:
        """[segment]: the baseline's segment that it is compared with. For a new version, that is the whole table."""
        indices = np.arange(len(self.segments))
        indices[len(self.baseline_segments) :] = 0
        return indices

    @cached_property
    def inherits_reference(self) -> BoolArray:
        """[segment]: whether it is compared with another segment's reference."""
        return np.asarray(self.reference_indices != np.arange(len(self.segments)))

    def is_version(self, segment: Segment) -> bool:
        """Return whether the segment holds the rows of one model version."""
        return segment.key is not None and segment.key == self.version_column

    def is_whole_model(self, segment: Segment) -> bool:
        """Return whether the segment holds all rows of a model: it is the whole table or a version."""
        return segment.key is None or self.is_version(segment)

    def get_reference_segment(self, segment: Segment, segments_with_reference: Container[Segment]) -> Segment:
        """Return the segment whose reference applies to `segment`: the whole table for a version that has none."""
        if self.is_version(segment) and segment not in segments_with_reference:
            return WHOLE_TABLE
        return segment

    def find_index(self, segment: Segment) -> int | None:
        """Return the index at which the segment's rows are counted, or None if they are not counted separately."""
        if segment in self.segments:
            return self.segments.index(segment)
        if self._version_indices and self.is_version(segment):
            return len(self.baseline_segments)
        return None

    def get_segment(self, index: int, details: WindowDetails) -> Segment:
        """Return a window's segment at `index`. New versions are counted together, so only a single one is named."""
        if index < len(self.baseline_segments):
            return self.segments[index]
        new_versions = [segment for segment, _ in details.new_segments if self.is_version(segment)]
        return new_versions[0] if len(new_versions) == 1 else self.segments[index]

    def find_exact_index(self, segment: Segment, details: WindowDetails) -> int | None:
        """Return the index that holds the segment's rows in a window and no others, or None if there is none."""
        index = self.find_index(segment)
        if index is None or self.get_segment(index, details) != segment:
            return None
        return index

    def extend_array(self, counts: IntArray) -> IntArray:
        """Extend axis 1 of `counts` from the baseline's segments to `segments`."""
        if not self._version_indices:
            return counts
        new_version_counts = counts[:, :1] - counts[:, self._version_indices].sum(axis=1, keepdims=True)
        return np.concatenate([counts, new_version_counts], axis=1)

    def extend_counts(self, counts: Counts) -> Counts:
        """Extend the segment axis of `counts` from the baseline's segments to `segments`. `details` is shared."""
        cells = [self.extend_array(cell_counts) for cell_counts in counts.cells]
        return replace(counts, rows=self.extend_array(counts.rows), cells=cells)

    @cached_property
    def _version_indices(self) -> list[int]:
        return [index for index, segment in enumerate(self.baseline_segments) if self.is_version(segment)]
