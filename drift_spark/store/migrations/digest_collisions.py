"""Sum stored counts whose labels share a digest, because later windows count those values together.

Labels can collide in a baseline that an older format built, or that was built while `show_values` listed the column.
"""

from drift_spark.core.bins import BinSpec, IntArray
from drift_spark.core.counts import Segment
from drift_spark.core.privacy.digests import DIGEST_PATTERN, extract_digest


def strip_collision_suffix(segment: Segment) -> Segment:
    """Return the segment in which the rows of a stored `segment` are counted now."""
    if segment.value is not None and DIGEST_PATTERN.fullmatch(segment.value):
        return Segment(segment.key, extract_digest(segment.value))
    return segment


def find_colliding_cells(bin_spec: BinSpec) -> dict[int, int]:
    """Map each cell that shares its digest with an earlier cell to the first cell with that digest."""
    first_cells: dict[str, int] = {}
    collisions = {}
    for cell, label in enumerate(bin_spec.categories):
        digest = extract_digest(label)
        if digest is None:
            continue
        first_cell = first_cells.setdefault(digest, cell)
        if first_cell != cell:
            collisions[cell] = first_cell
    return collisions


def merge_colliding_cells(bin_spec: BinSpec, counts: IntArray) -> None:
    """Move the counts of each colliding cell to the first cell with its digest. Cells are the last axis of `counts`."""
    for cell, first_cell in find_colliding_cells(bin_spec).items():
        counts[..., first_cell] += counts[..., cell]
        counts[..., cell] = 0
