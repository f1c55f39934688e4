"""Follow-up scans for details that cell counts lack. They read only the requested windows and columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from drift_spark.core.bins import MAX_EXACT_CATEGORIES, BinSpec
from drift_spark.core.columns.respelling import count_respelled_rows
from drift_spark.core.counts import ValueProfile
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.core.privacy.private_values import find_private_window_values
from drift_spark.spark.column_batches import map_column_batches
from drift_spark.spark.profiling.value_summaries import (
    ProfileRequest,
    ValueFrequencies,
)
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source
from drift_spark.stats.log_histogram import build_value_profile

_MAX_REPORTED_VALUES = 5
_TYPICAL_BUCKETS_PER_HISTOGRAM = 25_000
"""About the number that a continuous feature fills, whatever its row count: 1,000 for each power of two."""
_MAX_BUCKETS_PER_JOB = 2_500_000
"""Bounds the driver's memory."""


def compute_value_profiles(
    source: Source, requests: Mapping[ProfileRequest, int], bin_specs: Mapping[str, BinSpec], privacy: PrivacyPolicy
) -> dict[ProfileRequest, ValueProfile]:
    """Return a profile for each request. `requests` maps (window, column) to the window's row count."""

    def profile_batch(names: Sequence[str]) -> list[tuple[ProfileRequest, ValueProfile]]:
        categorical_requests = []
        numeric_requests = {}
        for (window, name), row_count in requests.items():
            if name not in names:
                continue
            if bin_specs[name].kind == "categorical":
                categorical_requests.append((window, name))
            else:
                numeric_requests[window, name] = row_count

        profiles = []
        with ThreadPoolExecutor(1) as executor:  # Spark plans one job while the other runs.
            categorical_future = executor.submit(_profile_categories, source, categorical_requests, bin_specs, privacy)
            for request_batch in _batch_requests(numeric_requests):
                for request, histogram in create_scanner(source).compute_log_histograms(request_batch).items():
                    profiles.append((request, build_value_profile(histogram)))
        return [*profiles, *categorical_future.result().items()]

    requested_names = sorted({name for _, name in requests})
    return dict(map_column_batches(requested_names, profile_batch))


def find_unknown_values(
    source: Source,
    requests: Collection[ProfileRequest],
    known_labels: Mapping[str, Sequence[str | None]],
    limit: int,
    privacy: PrivacyPolicy,
) -> dict[ProfileRequest, ValueFrequencies]:
    """Return each request's `limit` most frequent values that are not in its column's `known_labels`.

    Private values are returned as digests. Runs one Spark job.
    """
    frequencies_by_request = _fetch_unknown_values(source, requests, _get_known_hashes(known_labels, privacy), limit)
    return {
        (window, name): _label_new_values(name, frequencies, known_labels[name], privacy)[:limit]
        for (window, name), frequencies in frequencies_by_request.items()
    }


def _profile_categories(
    source: Source, requests: Collection[ProfileRequest], bin_specs: Mapping[str, BinSpec], privacy: PrivacyPolicy
) -> dict[ProfileRequest, ValueProfile]:
    """Return the profile of each request for a categorical feature. Runs one Spark job."""
    known_labels = {name: [*bin_specs[name].categories, None] for _, name in requests}
    known_hashes = _get_known_hashes(known_labels, privacy)
    frequencies_by_request = _fetch_unknown_values(source, requests, known_hashes, _MAX_REPORTED_VALUES)
    profiles = {}
    for (window, name), frequencies in frequencies_by_request.items():
        label_counts = _label_new_values(name, frequencies, known_labels[name], privacy)[:_MAX_REPORTED_VALUES]
        values = tuple((str(label), row_count) for label, row_count in label_counts)
        respelled_count = None
        if bin_specs[name].long_tail:
            row_counts = {str(value): row_count for value, row_count in frequencies}
            respelled_count = count_respelled_rows(row_counts, filter(None, known_hashes[name]))
        profiles[window, name] = ValueProfile(values=values, respelled_count=respelled_count)
    return profiles


def _get_known_hashes(
    known_labels: Mapping[str, Sequence[str | None]], privacy: PrivacyPolicy
) -> dict[str, list[range | None]]:
    """Return the hash range of each label, by column. A null label stays None."""
    known_hashes = {}
    for name, labels in known_labels.items():
        known_hashes[name] = [None if label is None else privacy.get_hash_range(label) for label in labels]
    return known_hashes


def _fetch_unknown_values(
    source: Source,
    requests: Collection[ProfileRequest],
    known_hashes: Mapping[str, Sequence[range | None]],
    limit: int,
) -> dict[ProfileRequest, ValueFrequencies]:
    """Return at least the `limit` most frequent source values outside `known_hashes`, unmasked."""
    if not requests:
        return {}
    # Whether a value is private depends on how many other new values its window has.
    fetch_limit = max(limit, MAX_EXACT_CATEGORIES + 2)
    return create_scanner(source).find_most_frequent_values(requests, fetch_limit, known_hashes)


def _label_new_values(
    column: str, frequencies: ValueFrequencies, known_labels: Sequence[str | None], privacy: PrivacyPolicy
) -> ValueFrequencies:
    """Replace the private values in `frequencies` by their digests, and sort by descending row count."""
    row_counts = {value: row_count for value, row_count in frequencies if value is not None}
    private_values = find_private_window_values(row_counts, [label for label in known_labels if label is not None])
    label_counts = privacy.with_private_values({column: private_values}).count_by_label(column, row_counts)
    labelled: ValueFrequencies = list(label_counts.items())
    labelled += [(value, row_count) for value, row_count in frequencies if value is None]
    return sorted(labelled, key=lambda entry: -entry[1])


def _batch_requests(requests: Mapping[ProfileRequest, int]) -> Iterator[list[ProfileRequest]]:
    """Yield batches of about `_MAX_BUCKETS_PER_JOB` buckets, in time order, so that they read different windows."""
    batch = []
    bucket_count = 0
    for request, row_count in sorted(requests.items()):
        batch.append(request)
        bucket_count += min(row_count, _TYPICAL_BUCKETS_PER_HISTOGRAM)
        if bucket_count >= _MAX_BUCKETS_PER_JOB:
            yield batch
            batch = []
            bucket_count = 0
    if batch:
        yield batch
