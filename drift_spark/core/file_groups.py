"""A bounded-size record of a directory's files, used to detect which files changed between runs.

Files are sorted by modification time, and adjacent files form a group. A group stores a hash of its files and the
time span of their rows. While that hash matches the listing, none of the group's files needs to be opened.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import xxhash

MAX_FILE_GROUPS = 400
_HASH_MODULUS = 2**56


class FileInfo(NamedTuple):
    path: str
    """The path in Hadoop's format: with a scheme, and without percent-encoding."""
    size: int
    modified: int
    """The modification time in milliseconds since 1970."""

    @property
    def fingerprint(self) -> int:
        description = f"{self.path} {self.size} {self.modified}"
        return xxhash.xxh64_intdigest(description.encode()) % _HASH_MODULUS


class TimeCoverage(NamedTuple):
    """The time range of the rows in a set of files."""

    span: tuple[int, int] | None = None
    """The instants in [start, end), or None if no row has a relevant timestamp."""
    without_time: int = 0
    """The number of rows without a timestamp."""

    def overlaps(self, spans: Iterable[tuple[int, int | None]]) -> bool:
        """Return whether the rows overlap any [start, end) in `spans`. An end of None is unbounded."""
        if self.span is None:
            return False
        rows_start, rows_end = self.span
        return any(rows_end > start and (end is None or rows_start < end) for start, end in spans)

    def merge_with(self, other: "TimeCoverage") -> "TimeCoverage":
        rows_without_time = self.without_time + other.without_time
        spans = [span for span in (self.span, other.span) if span]
        if not spans:
            return TimeCoverage(None, rows_without_time)
        merged_start = min(start for start, _ in spans)
        merged_end = max(end for _, end in spans)
        return TimeCoverage((merged_start, merged_end), rows_without_time)


class FileGroup(NamedTuple):
    """Files that are adjacent in the order of modification time."""

    first_hash: int
    """The fingerprint of the first file, which locates the group in a listing."""
    n_files: int
    hash_sum: int
    """The sum of all its files' fingerprints, modulo 2**56."""
    contents: TimeCoverage


class DirectoryChanges:
    """The difference between a directory listing and the groups that an earlier run recorded."""

    def __init__(self, files: Iterable[FileInfo], recorded_groups: Iterable[FileGroup]) -> None:
        self._files = sorted(files, key=lambda file: (file.modified, file.path))
        self._fingerprints = [file.fingerprint for file in self._files]
        self._unchanged_groups: dict[int, FileGroup] = {}
        """The recorded groups that match the listing, by the index of their first file."""
        self.invalidated_coverage: list[TimeCoverage] = []
        """The coverage of each recorded group in which a file was rewritten or deleted."""

        index_by_fingerprint = {fingerprint: index for index, fingerprint in enumerate(self._fingerprints)}
        for group in recorded_groups:
            first_index = index_by_fingerprint.get(group.first_hash)
            if first_index is not None and self._sum_fingerprints(first_index, group.n_files) == group.hash_sum:
                self._unchanged_groups[first_index] = group
            else:
                self.invalidated_coverage.append(group.contents)

        unchanged_indices: set[int] = set()
        for first_index, group in self._unchanged_groups.items():
            unchanged_indices.update(range(first_index, first_index + group.n_files))
        self.changed_files = [file for index, file in enumerate(self._files) if index not in unchanged_indices]
        """The files that belong to no unchanged group."""

    def select_files_to_read(self, spans: Sequence[tuple[int, int | None]]) -> list[FileInfo]:
        """Return the changed files and the files that may have rows in `spans`, sorted by path."""
        files = list(self.changed_files)
        for first_index, group in self._unchanged_groups.items():
            if group.contents.overlaps(spans):
                files.extend(self._files[first_index : first_index + group.n_files])
        return sorted(files)

    @property
    def newest_file(self) -> FileInfo:
        return self._files[-1]

    def build_file_groups(self, coverage_by_file: Mapping[FileInfo, TimeCoverage]) -> list[FileGroup]:
        """Return at most MAX_FILE_GROUPS groups for the next run. `coverage_by_file` must cover `changed_files`."""
        groups: list[FileGroup] = []
        file_index = 0
        while file_index < len(self._files):
            group = self._unchanged_groups.get(file_index)
            if group is None:
                fingerprint = self._fingerprints[file_index]
                coverage = coverage_by_file[self._files[file_index]]
                group = FileGroup(first_hash=fingerprint, n_files=1, hash_sum=fingerprint, contents=coverage)
            groups.append(group)
            file_index += group.n_files
        while len(groups) > MAX_FILE_GROUPS:
            groups = _merge_shortest_pairs(groups)
        return groups

    def _sum_fingerprints(self, first_index: int, file_count: int) -> int:
        return sum(self._fingerprints[first_index : first_index + file_count]) % _HASH_MODULUS


def _merge_shortest_pairs(groups: Sequence[FileGroup]) -> list[FileGroup]:
    """Merge the adjacent pairs with the shortest combined time span, so that a change invalidates few windows."""
    pair_indices = range(0, len(groups) - 1, 2)
    merged_pairs = {index: _merge_groups(groups[index], groups[index + 1]) for index in pair_indices}

    def get_merge_cost(index: int) -> tuple[int, int]:
        start, end = merged_pairs[index].contents.span or (0, 0)
        return end - start, merged_pairs[index].n_files

    merge_count = min(len(groups) - MAX_FILE_GROUPS, len(groups) // 4)
    selected_indices = set(heapq.nsmallest(merge_count, merged_pairs, key=get_merge_cost))
    remaining_groups = []
    for index, group in enumerate(groups):
        if index in selected_indices:
            remaining_groups.append(merged_pairs[index])
        elif index - 1 not in selected_indices:
            remaining_groups.append(group)
    return remaining_groups


def _merge_groups(first: FileGroup, second: FileGroup) -> FileGroup:
    return FileGroup(
        first_hash=first.first_hash,
        n_files=first.n_files + second.n_files,
        hash_sum=(first.hash_sum + second.hash_sum) % _HASH_MODULUS,
        contents=first.contents.merge_with(second.contents),
    )
