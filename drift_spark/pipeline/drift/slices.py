"""Localizes a break to a slice of the rows, using a sample of the break's first window."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import OTHER_LABEL, BinSpec
from drift_spark.core.calendar.windows import HOUR, Window
from drift_spark.core.columns.names import is_nested_in
from drift_spark.core.columns.text_format import KEPT_PREFIX_LENGTH
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import Segment
from drift_spark.core.findings import Finding
from drift_spark.core.formatting import format_percent
from drift_spark.core.privacy.digests import PrivacyPolicy, is_private_label
from drift_spark.core.privacy.private_values import find_private_window_values
from drift_spark.detection.diagnosis.slice_localization import (
    SLICE_SAMPLE_ROWS,
    count_control_windows,
    is_break_onset,
    locate_affected_slice,
    measure_affected_rates,
)
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.display_conditions import (
    build_disjunction_sql,
    build_hour_condition_sql,
    build_value_condition_sql,
)
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source
from drift_spark.stats.slices.sample import EXCLUDED_CODE, Conjunction, SliceSample
from drift_spark.stats.slices.selection import Slice

MAX_SLICE_COLUMNS = 24
"""The limit on candidate columns. Segment columns take priority."""
_VALUES_PER_COLUMN = 128
_FEATURES_PER_WINDOW = 60
_HASHED_NUMERIC_COLUMNS = 3
_WINDOWS_PER_JOB = 40
_FEATURES_PER_JOB = 60


@dataclass(frozen=True)
class SliceFinder:
    open_source_since: Callable[[int], Source]
    """A function that opens the source with at least the rows from a given instant on."""
    baseline: Baseline
    topics: TopicAssigner
    privacy: PrivacyPolicy
    window_row_counts: Mapping[Window, int]
    """The row counts of the windows with breaks, and of the known earlier windows."""

    def attach_slices(self, findings: Sequence[Finding], starts: Collection[int]) -> list[Finding]:
        """Return `findings` with a slice on each break that begins in a window whose start is in `starts`.

        One Spark job runs per batch of up to `_WINDOWS_PER_JOB` windows.
        """
        breaks = [finding for finding in findings if finding.window_start in starts and is_break_onset(finding)]
        replacements: dict[int, Finding] = {}  # Keyed by the id() of the original finding.
        breaks_by_start: dict[int, list[Finding]] = {}
        for finding in breaks:
            if finding.segment.key:
                replacements[id(finding)] = replace(finding, slice=self._build_segment_condition(finding))
            if finding.feature:
                window_breaks = breaks_by_start.setdefault(finding.window_start, [])
                if len(window_breaks) < _FEATURES_PER_WINDOW:
                    window_breaks.append(finding)
        for batch in _split_into_jobs(breaks_by_start):
            replacements |= self._localize_breaks(batch)
        return [replacements.get(id(finding), finding) for finding in findings]

    def _localize_breaks(self, breaks_by_start: Mapping[int, Sequence[Finding]]) -> dict[int, Finding]:
        """Sample the source once, and return the localized findings by the id() of the originals."""
        sampled_by_window = self._select_sampled_windows(breaks_by_start)
        windows = sorted(set(chain.from_iterable(sampled_by_window.values())))
        feature_names = _collect_features(breaks_by_start.values())
        bin_specs = [bin_spec for bin_spec in self.baseline.bin_specs if bin_spec.name in feature_names]
        feature_indices: dict[str | None, int] = {bin_spec.name: index for index, bin_spec in enumerate(bin_specs)}
        output_names = {bin_spec.name for bin_spec in bin_specs if bin_spec.role != "feature"}
        columns = self._list_candidate_columns()
        source = self.open_source_since(windows[0].start)
        table = self._sample_rows(source, windows, bin_specs, columns)

        replacements = {}
        for window, sampled_windows in sampled_by_window.items():
            window_indices = [windows.index(sampled_window) for sampled_window in sampled_windows]
            rows = table.filter(pc.field("window_index").isin(window_indices))
            breaks = breaks_by_start[window.start]
            # A column that has a break itself would select the affected rows by their symptom, not their cause.
            broken_features = {finding.feature for finding in breaks}
            candidates = {name: rows[f"c{index}"] for index, name in enumerate(columns) if name not in broken_features}
            privacy = self._extend_privacy(candidates, rows["count"])
            include_hour = window.end - window.start > HOUR
            sample = _EncodedSample(candidates, rows, windows.index(window), include_hour, privacy)
            uniform_causes = set()
            for finding in sorted(breaks, key=lambda finding: finding.feature in output_names):
                # An output may react to a uniform fault of an input in one slice only. That slice is not the cause.
                if finding.feature in output_names and finding.cause in uniform_causes:
                    continue
                feature_index = feature_indices[finding.feature]
                cells = rows[f"cell_v{feature_index}"].to_numpy()
                values = rows[f"v{feature_index}"].to_numpy()
                search_rows = sample.exclude_normal_siblings(finding, breaks)
                affected_slice = locate_affected_slice(finding, bin_specs[feature_index], search_rows, cells, values)
                if not affected_slice:
                    continue
                if not affected_slice.conjunctions and finding.feature not in output_names:
                    uniform_causes.add(finding.cause)
                # A slice outside the finding's segment would describe rows that did not raise the finding.
                if not finding.segment.key or sample.has_segment_term(affected_slice, finding.segment):
                    rates = measure_affected_rates(finding, sample.rows, affected_slice, cells, values)
                    rates_text = _format_rates(rates, is_sampled=self.window_row_counts[window] > SLICE_SAMPLE_ROWS)
                    replacements[id(finding)] = _attach_slice(source, finding, sample, affected_slice, rates_text)
        return replacements

    def _select_sampled_windows(self, starts: Collection[int]) -> dict[Window, list[Window]]:
        """Map each non-empty window whose start is in `starts` to its control windows, followed by itself."""
        nonempty_windows = sorted(window for window, row_count in self.window_row_counts.items() if row_count)
        row_counts = [self.window_row_counts[window] for window in nonempty_windows]
        sampled_by_window = {}
        for index, window in enumerate(nonempty_windows):
            if window.start in starts:
                control_count = count_control_windows(row_counts[:index])
                sampled_by_window[window] = nonempty_windows[index - control_count : index + 1]
        return sampled_by_window

    def _sample_rows(
        self, source: Source, windows: list[Window], bin_specs: list[BinSpec], columns: list[str]
    ) -> pa.Table:
        """Sample about `SLICE_SAMPLE_ROWS` rows of each window."""
        request = CountRequest([window.span for window in windows], bin_specs, privacy=self.privacy)
        fractions = [min(SLICE_SAMPLE_ROWS / max(self.window_row_counts[window], 1), 1) for window in windows]
        numeric_columns = [bin_spec.name for bin_spec in self._list_source_bin_specs() if bin_spec.kind == "numeric"]
        scanner = create_scanner(self.topics.assign_topics(source, request))
        return scanner.sample_slice_rows(
            request,
            fractions,
            columns,
            numeric_columns[:_HASHED_NUMERIC_COLUMNS],
            limit=10 * SLICE_SAMPLE_ROWS * len(windows),
        )

    def _extend_privacy(self, columns: Mapping[str, pa.ChunkedArray], weights: pa.ChunkedArray) -> PrivacyPolicy:
        """Return the policy plus the values that are not in the baseline and are private by the sample's counts."""
        private_values = {}
        for name, column in columns.items():
            weighted_values = pa.table({"value": column, "rows": weights}).drop_null()
            sums = weighted_values.group_by("value").aggregate([("rows", "sum")])
            row_counts = dict(zip(sums["value"].to_pylist(), sums["rows_sum"].to_pylist(), strict=True))
            known_labels: list[str] = []
            for bin_spec in self.baseline.bin_specs:
                if bin_spec.name == name:
                    known_labels += bin_spec.categories
            known_labels += [value for key, value in self.baseline.segments if key == name and value is not None]
            private_values[name] = find_private_window_values(row_counts, known_labels)
        return self.privacy.with_private_values(private_values)

    def _list_candidate_columns(self) -> list[str]:
        """List the columns that may define a slice. A SQL condition can refer to no private value or descriptor."""
        columns = [segment.key for segment in self.baseline.segments if segment.key]
        for bin_spec in self._list_source_bin_specs():
            if bin_spec.role == "feature" and not all(map(is_private_label, bin_spec.categories)):
                columns.append(bin_spec.name)
        return list(dict.fromkeys(columns))[:MAX_SLICE_COLUMNS]

    def _list_source_bin_specs(self) -> list[BinSpec]:
        """List the baseline's bin specs, except those of text and embedding descriptors."""
        described_columns = [*self.topics.descriptors.vocabularies, *self.topics.descriptors.clusters]
        return [
            bin_spec
            for bin_spec in self.baseline.bin_specs
            if not any(is_nested_in(bin_spec.name, column) for column in described_columns)
        ]

    def _build_segment_condition(self, finding: Finding) -> str | None:
        """Return the SQL condition for the finding's segment, or None if its value is pooled or private."""
        key, value = finding.segment
        if value == OTHER_LABEL or is_private_label(value or ""):
            return None
        return build_value_condition_sql(self.open_source_since(finding.window_start), str(key), [value])


class _EncodedSample:
    """The sampled rows of one window and of its control windows, with each column's values encoded as integers.

    Code `i + 1` of column `c` stands for `values[c][i]`, and code 0 for any value that may not be shown. With
    `include_hour`, the hour is an additional last column.
    """

    def __init__(
        self,
        columns: Mapping[str, pa.ChunkedArray],
        table: pa.Table,
        window_index: int,
        include_hour: bool,
        privacy: PrivacyPolicy,
    ) -> None:
        self.names = list(columns)
        self.values: list[list[str | None]] = []
        codes = []
        for name, column in columns.items():
            values = _select_displayable_values(name, column, privacy)
            self.values.append(values)
            value_indices = pc.index_in(column, pa.array(values, pa.string())).fill_null(-1)
            codes.append(value_indices.to_numpy() + 1)
        is_ordered = [False] * len(columns)
        if include_hour:
            codes.append(table["hour"].to_numpy() + 1)
            is_ordered.append(True)
        self.rows = SliceSample(
            np.array(codes, dtype=np.int64).reshape(len(codes), len(table)),
            table["count"].to_numpy().astype(float),
            table["window_index"].to_numpy() == window_index,
            is_ordered,
            table["window_index"].to_numpy().astype(np.int64),
        )

    def decode_values(self, column_index: int, codes: Iterable[int]) -> list[str | None]:
        return [self.values[column_index][code - 1] for code in codes]

    def exclude_normal_siblings(self, finding: Finding, breaks: Sequence[Finding]) -> SliceSample:
        """Return the rows, with EXCLUDED_CODE for each sibling of the finding's segment that may be normal.

        A segment is compared with its own history, so its abnormal values may be normal in a sibling. A sibling stays
        if `breaks` has one in it for the same feature, or if the fault replaces values and the control has its rows.
        """
        if finding.segment.key not in self.names:
            return self.rows
        column_index = self.names.index(finding.segment.key)
        broken_segments = {other.segment for other in breaks if other.feature == finding.feature}
        kept_codes = []
        for code, value in enumerate(self.values[column_index], start=1):
            if Segment(finding.segment.key, value) in broken_segments:
                kept_codes.append(code)
        codes = self.rows.codes.copy()
        if get_check(finding.check).replaces_values:
            kept_codes += np.unique(codes[column_index, ~self.rows.is_flagged]).tolist()
        codes[column_index, ~np.isin(codes[column_index], kept_codes)] = EXCLUDED_CODE
        return replace(self.rows, codes=codes)

    def has_segment_term(self, affected_slice: Slice, segment: Segment) -> bool:
        """Return whether a term of `affected_slice` selects the value of `segment` in its column."""
        terms = chain.from_iterable(conjunction.items() for conjunction in affected_slice.conjunctions)
        for column_index, codes in terms:
            is_segment_column = column_index < len(self.names) and self.names[column_index] == segment.key
            if is_segment_column and segment.value in self.decode_values(column_index, codes):
                return True
        return False


def _select_displayable_values(name: str, column: pa.ChunkedArray, privacy: PrivacyPolicy) -> list[str | None]:
    """Return the most frequent values of `column`, except those that are masked or may be truncated."""
    value_counts = pc.value_counts(column).to_pylist()
    value_counts.sort(key=lambda entry: (-entry["counts"], entry["values"] or ""))
    values = []
    for entry in value_counts[:_VALUES_PER_COLUMN]:
        value = entry["values"]
        if value is None or (privacy.mask_value(name, value) == value and len(value) < KEPT_PREFIX_LENGTH):
            values.append(value)
    return values


def _format_rates(rates: tuple[float, float] | None, is_sampled: bool) -> str:
    """Return the clause on the rates inside and outside a slice, with its leading colon, or "" if `rates` is None."""
    if rates is None:
        return ""
    inside_rate, outside_rate = map(format_percent, rates)
    clause = f": {inside_rate} of those rows are affected, and {outside_rate} of the rest"
    return f"{clause}, in a sample" if is_sampled else clause


def _attach_slice(
    source: Source, finding: Finding, sample: _EncodedSample, affected_slice: Slice, rates_text: str
) -> Finding:
    """Return `finding` with the SQL condition of `affected_slice`, and with a sentence on it in its message."""
    if not affected_slice.conjunctions:
        return replace(finding, message=f"{finding.message} The affected rows are not concentrated in any slice.")
    alternatives = sorted(_build_terms_sql(source, sample, conjunction) for conjunction in affected_slice.conjunctions)
    condition = build_disjunction_sql(alternatives)
    return replace(finding, slice=condition, message=f"{finding.message} It is where {condition}{rates_text}.")


def _build_terms_sql(source: Source, sample: _EncodedSample, conjunction: Conjunction) -> list[str]:
    """Return the SQL condition of each term of `conjunction`, in the order of the columns."""
    terms = []
    for column_index, codes in sorted(conjunction.items()):
        if sample.rows.is_ordered[column_index]:
            terms.append(build_hour_condition_sql(source, min(codes) - 1, max(codes) - 1))
        else:
            values = sample.decode_values(column_index, codes)
            terms.append(build_value_condition_sql(source, sample.names[column_index], values))
    return terms


def _collect_features(finding_groups: Iterable[Sequence[Finding]]) -> set[str | None]:
    return {finding.feature for finding in chain.from_iterable(finding_groups)}


def _split_into_jobs(breaks_by_start: Mapping[int, list[Finding]]) -> list[dict[int, list[Finding]]]:
    """Split the windows into batches of at most `_WINDOWS_PER_JOB` windows and `_FEATURES_PER_JOB` features."""
    batches: list[dict[int, list[Finding]]] = []
    for start, findings in breaks_by_start.items():
        batch = batches[-1] if batches else {}
        features = _collect_features([*batch.values(), findings])
        if not batches or len(batch) == _WINDOWS_PER_JOB or len(features) > _FEATURES_PER_JOB:
            batches.append({})
        batches[-1][start] = findings
    return batches
