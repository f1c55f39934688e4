from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from drift_spark.core import file_groups
from drift_spark.core.file_groups import DirectoryChanges, FileInfo, TimeCoverage

SIZES_AND_MODIFICATION_TIMES = st.tuples(st.integers(1, 5), st.integers(0, 3))
LISTINGS = st.dictionaries(st.sampled_from("abcdefghijkl"), SIZES_AND_MODIFICATION_TIMES, min_size=1)


def get_row_span(file):
    """Return the time span of a file's rows. In these tests, a file's size doubles as the time of its rows."""
    return file.size, file.size + 1


def record_groups(files, previous_groups=()):
    changes = DirectoryChanges(files, previous_groups)
    coverage_by_file = {file: TimeCoverage(get_row_span(file), without_time=1) for file in changes.changed_files}
    return changes.build_file_groups(coverage_by_file)


@given(st.lists(LISTINGS, min_size=2, max_size=4), st.integers(1, 5))
def test_every_change_is_detected_and_every_file_with_requested_rows_is_read(listings, requested_time):
    previous_files = set()
    groups = []
    with patch.object(file_groups, "MAX_FILE_GROUPS", 4):
        for listing in listings:
            files = {FileInfo(path, size, modified) for path, (size, modified) in listing.items()}
            changes = DirectoryChanges(files, groups)
            assert files - previous_files <= set(changes.changed_files)
            for removed_file in previous_files - files:
                removed_span = get_row_span(removed_file)
                assert any(coverage.overlaps([removed_span]) for coverage in changes.invalidated_coverage)
            files_to_read = changes.select_files_to_read([(requested_time, requested_time + 1)])
            assert {file for file in files if file.size == requested_time} <= set(files_to_read)

            previous_files = files
            groups = record_groups(files, groups)
            assert len(groups) <= 4
            assert sum(group.contents.without_time for group in groups) == len(files)
            repeated_changes = DirectoryChanges(files, groups)
            assert not repeated_changes.changed_files
            assert not repeated_changes.invalidated_coverage


def test_one_rewritten_file_in_ten_thousand_causes_at_most_100_reads():
    files = [FileInfo(f"{index}.csv", index, 1000 * index) for index in range(10_000)]
    groups = record_groups(files)
    assert len(groups) == file_groups.MAX_FILE_GROUPS
    files[5000] = files[5000]._replace(modified=10**9)
    assert len(DirectoryChanges(files, groups).select_files_to_read([(10_000, None)])) <= 100
