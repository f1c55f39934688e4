"""Build a baseline, or extend one with the features and segment columns that were added to the config."""

import getpass
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from drift_spark.config.model import Config
from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BinSpec, IntArray, TypeCategory
from drift_spark.core.calendar.windows import ALL_TIME, split_span
from drift_spark.core.columns.descriptors import TOPICS, FittedDescriptors, get_topic_feature_name
from drift_spark.core.columns.feature_selection import FeatureSelection
from drift_spark.core.count_request import CountRequest
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.core.errors import ConfigError
from drift_spark.detection.reference_outliers import describe_reference_outliers
from drift_spark.pipeline.baseline.feature_selection import expand_listed_features, select_baseline_features
from drift_spark.pipeline.baseline.reference_data import (
    MAX_CALIBRATION_WINDOWS,
    find_calibration_windows,
    find_reference,
    resolve_date_partition,
)
from drift_spark.pipeline.context import baseline_settings, column_definitions
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.spark.counting.container_keys import KNOWN_KEY_MIN_FRACTION, find_used_keys
from drift_spark.spark.descriptors.descriptor_columns import add_descriptor_columns, fit_descriptors
from drift_spark.spark.descriptors.topics import TopicAssigner
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source
from drift_spark.stats.topics import get_max_windows_per_scan
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from drift_spark.store.tables.baselines import BaselineOrigin, StoredBaseline, assemble_baseline

_MAX_CALIBRATION_CELLS = 12_000_000
"""The driver holds every calibration window's counts, so a very wide monitor keeps only the latest windows."""
_MIN_CALIBRATION_WINDOW_LIMIT = 7
"""The number of windows that _MAX_CALIBRATION_CELLS always allows."""
_NEW_BASELINE_HINT = "Build a new one with `drift-spark baseline --reason`"


@dataclass(frozen=True)
class BaselineBuilder:
    """A builder of baselines from the reference. It commits nothing."""

    config: Config
    sources: MonitorSources
    reader: RedactingReader
    """The store's reader. Long-tailed columns that a fit finds are added to its privacy policy."""
    now: float
    log: RunLog

    def build_baseline(self, version: int, reason: str | None) -> StoredBaseline:
        """Select the features, fit their bins, and count the reference and the calibration windows."""
        config = self.config
        span = baseline_settings.get_reference_span(config)
        has_separate_reference = config.reference.source is not None
        self.log.report_progress("Reading the reference")
        reference, reference_windows = find_reference(config, self.sources, span, self.now)
        live_source = self.sources.open_live_if_exists()
        date_partition = resolve_date_partition(config, live_source)
        selection = select_baseline_features(config, reference, live_source, date_partition, self.log)
        names = list(baseline_settings.get_column_roles(config, selection.expanded_features))
        baseline_settings.validate_features(config, names)

        self.log.report_progress(f"Fitting bin edges on {reference.row_count:,} rows")
        segments = [WHOLE_TABLE, *reference.fit_segments(config.segment_columns, config.binning.segment_values)]
        baseline_settings.validate_series_count(len(names), len(segments))
        reference, descriptors = self._add_descriptors(reference, selection, FittedDescriptors())
        bin_specs = self._fit_bin_specs(reference, names, selection)
        bin_specs, segments = self._mask_private_values(reference, bin_specs, segments)
        windows, calibrated_on_reference = find_calibration_windows(config, self.sources, reference_windows, self.now)
        window_limit = _compute_calibration_window_limit(bin_specs, segments, descriptors)

        monitored_source = live_source if has_separate_reference else reference.source
        source_columns = None
        text_formats = {}
        if monitored_source:
            source_columns = [field.name for field in monitored_source.fields]
            source_columns += self._find_container_keys(reference, names)
            if monitored_source.text_format:
                text_formats["source"] = monitored_source.text_format
        if has_separate_reference and reference.source.text_format:
            text_formats["reference"] = reference.source.text_format
        metadata = BaselineMetadata(
            comparable=baseline_settings.get_comparability_settings(config),
            fit_settings=baseline_settings.get_fit_settings(config),
            default_features=[spec.name for spec in bin_specs if self._is_default_feature(spec.name, spec.role)],
            opened=[name for name in [*config.listed_features, *selection.features] if name not in names],
            columns=column_definitions.get_effective_definitions(config, None),
            score_elements=column_definitions.find_score_elements(config, reference.source),
            descriptors=descriptors,
            families=_get_type_categories(reference.source, bin_specs),
            segments=segments,
            source_columns=source_columns,
            date_partition=date_partition,
            reference_span=span,
            scoring_start=span[1] if span and not has_separate_reference else None,
            calibration_windows=windows[-window_limit:],
            calibrated_on_reference=calibrated_on_reference,
            long_tailed=reference.find_long_tailed_columns(),
            show_values=config.show_values,
            text_formats=text_formats,
        )

        self.log.report_progress(f"Counting the reference: {len(bin_specs):,} features")
        reference_cells, calibration_cells = self._count_cells(reference, metadata, bin_specs)
        baseline = assemble_baseline(metadata, bin_specs, reference_cells, calibration_cells)
        self._log_sample_size_notes(reference, baseline)
        for note in describe_reference_outliers(baseline, config.calendar):
            self.log.add_note(note)
        return StoredBaseline(version, metadata, self._build_origin(reference, reason), baseline)

    def extend_baseline(self, stored_baseline: StoredBaseline) -> StoredBaseline | None:
        """Return `stored_baseline` with the config's new features and segment columns, or None if there are none.

        Existing bins and counts are unchanged. Raises ConfigError if the reference has changed since it was built.
        """
        config = self.config
        old_metadata = stored_baseline.metadata
        old_baseline = stored_baseline.baseline
        added_names, segment_columns = baseline_settings.find_added_columns(config, old_metadata)
        if not added_names and not segment_columns:
            return None
        added_list = ", ".join(repr(name) for name in [*added_names, *segment_columns])
        reference = self._find_unchanged_reference(stored_baseline, added_list)
        selection = expand_listed_features(config, reference, added_names, self.log)
        expanded_features = selection.expanded_features
        containers = [name for name in [*added_names, *selection.features] if name not in expanded_features]
        new_features = [name for name in expanded_features if name not in old_metadata.families]
        features = list(dict.fromkeys([*old_metadata.default_features, *new_features]))
        roles = baseline_settings.get_column_roles(config, features)
        baseline_settings.validate_features(config, list(roles))
        if not new_features and not segment_columns:
            return None

        reference, descriptors = self._add_descriptors(reference, selection, old_metadata.descriptors)
        new_segments = reference.fit_segments(segment_columns, config.binning.segment_values)
        feature_count = len(old_baseline.bin_specs) + len(new_features)
        segment_count = len(old_baseline.segments) + len(new_segments)
        baseline_settings.validate_series_count(feature_count, segment_count)
        new_bin_specs = self._fit_bin_specs(reference, new_features, selection)
        new_bin_specs, new_segments = self._mask_private_values(reference, new_bin_specs, new_segments)

        default_features = [name for name in features if self._is_default_feature(name, roles.get(name, "feature"))]
        score_elements = column_definitions.find_score_elements(config, reference.source)
        source_columns = old_metadata.source_columns
        if source_columns:
            source_columns = [*source_columns, *self._find_container_keys(reference, new_features)]
        metadata = old_metadata.model_copy(
            update={
                "default_features": default_features,
                "opened": [*old_metadata.opened, *containers],
                "columns": column_definitions.get_effective_definitions(config, old_metadata),
                "score_elements": old_metadata.score_elements | score_elements,
                "descriptors": descriptors,
                "source_columns": source_columns,
                "families": old_metadata.families | _get_type_categories(reference.source, new_bin_specs),
                "segments": [*old_baseline.segments, *new_segments],
                "long_tailed": [*old_metadata.long_tailed, *reference.find_long_tailed_columns()],
            }
        )

        bin_specs = [*old_baseline.bin_specs, *new_bin_specs]
        reference_cells, calibration_cells = self._count_cells(reference, metadata, bin_specs)
        _restore_stored_counts(old_baseline, reference_cells, calibration_cells)
        self.log.add_note(f"Added {added_list} to baseline {stored_baseline.version}")
        baseline = assemble_baseline(metadata, bin_specs, reference_cells, calibration_cells)
        origin = self._build_origin(reference, f"Added {added_list}")
        return replace(stored_baseline, metadata=metadata, origin=origin, baseline=baseline)

    def _find_unchanged_reference(self, stored_baseline: StoredBaseline, added_list: str) -> ReferenceRows:
        """Return the baseline's reference. Raises ConfigError if its source or its row count has changed."""
        metadata = stored_baseline.metadata
        error_prefix = f"{added_list} cannot be added to baseline {stored_baseline.version}"
        if not baseline_settings.is_reference_unchanged(self.config, stored_baseline):
            raise ConfigError(f"{error_prefix}: `reference.source` has changed. {_NEW_BASELINE_HINT}")
        monitored_columns = list(baseline_settings.get_column_roles(self.config, metadata.default_features))
        reference, _ = find_reference(self.config, self.sources, metadata.reference_span, self.now, monitored_columns)
        stored_row_count = stored_baseline.baseline.reference[0][0].sum()
        if reference.row_count != stored_row_count:
            raise ConfigError(
                f"{error_prefix}: its reference had {stored_row_count:,} rows, and now has {reference.row_count:,}. "
                f"{_NEW_BASELINE_HINT}"
            )
        return reference

    def _is_default_feature(self, name: str, role: str) -> bool:
        return role == "feature" or baseline_settings.is_class_score(self.config, name)

    def _add_descriptors(
        self, reference: ReferenceRows, selection: FeatureSelection, existing_descriptors: FittedDescriptors
    ) -> tuple[ReferenceRows, FittedDescriptors]:
        """Fit the descriptors of the text and embedding columns in `selection`, and set them on `sources`.

        Returns `reference` with the new descriptor columns, and the existing and new descriptors together.
        """
        new_descriptors = fit_descriptors(reference, selection.text, selection.embeddings)
        descriptors = existing_descriptors | new_descriptors
        self.sources.descriptors = descriptors
        source = add_descriptor_columns(reference.source, new_descriptors)
        return replace(reference, source=source), descriptors

    def _fit_bin_specs(
        self, reference: ReferenceRows, names: Sequence[str], selection: FeatureSelection
    ) -> list[BinSpec]:
        configured_roles = baseline_settings.get_column_roles(self.config, names)
        roles = {name: configured_roles.get(name, "feature") for name in names}
        declared_categorical = baseline_settings.find_declared_categorical(self.config, reference.source, names)
        categorical_names = [*declared_categorical, *selection.categorical]
        cluster_features = {f"{name}.cluster" for name in selection.embeddings}
        topic_features = {get_topic_feature_name(name) for name in selection.embeddings}
        bin_specs = []
        for bin_spec in reference.fit_bin_specs(roles, categorical_names, self.config.binning):
            if bin_spec.name in topic_features:
                bin_spec = replace(bin_spec, categories=TOPICS)
            if bin_spec.name in cluster_features or bin_spec.name in topic_features:
                # Drift is most visible in the smallest clusters, so each category has a PSI bin of its own.
                bin_spec = replace(bin_spec, top_category_count=len(bin_spec.categories))
            bin_specs.append(bin_spec)
        return bin_specs

    def _find_container_keys(self, reference: ReferenceRows, names: Sequence[str]) -> list[str]:
        """Return the keys of the live source's monitored maps and JSON, so that later windows can detect new keys."""
        has_separate_reference = bool(self.config.reference.source)
        source = self.sources.open_live_if_exists() if has_separate_reference else reference.source
        if source is None or not any(_reads_container_key(source, name) for name in names):
            return []
        rows = reference
        if has_separate_reference:
            span = None
            if period := self.config.calibration:
                calendar = self.config.calendar
                span = (calendar.to_instant(period.start), calendar.to_instant(period.end))
            rows = ReferenceRows.from_source(source, span)
        spans = rows.spans or [ALL_TIME]
        return find_used_keys(rows.source, names, spans, rows.row_count / 2, KNOWN_KEY_MIN_FRACTION)[0]

    def _mask_private_values(
        self, reference: ReferenceRows, bin_specs: Sequence[BinSpec], segments: Sequence[Segment]
    ) -> tuple[list[BinSpec], list[Segment]]:
        """Mask the categories and segment values that must not be stored, and update the reader's privacy policy."""
        self.reader.privacy = self.reader.privacy.with_long_tails(reference.find_long_tailed_columns())
        privacy = self.reader.privacy.with_private_values(reference.find_private_values())
        masked_bin_specs = [privacy.mask_bin_spec(bin_spec) for bin_spec in bin_specs]
        return masked_bin_specs, privacy.label_segments(segments)

    def _count_cells(
        self, reference: ReferenceRows, metadata: BaselineMetadata, bin_specs: Sequence[BinSpec]
    ) -> tuple[list[IntArray], list[IntArray]]:
        """Return the reference's counts and the calibration windows' counts, each with one array for each bin spec.

        The arrays have the shapes (segments, cells) and (windows, segments, cells). One scan counts both if the
        calibration windows are part of the reference. Otherwise there are two.
        """

        def count_source(source: Source, request: CountRequest) -> list[IntArray]:
            source = TopicAssigner(metadata.descriptors).assign_topics(source, request)
            return create_scanner(source).count_cells(request, self.log.add_note).cells

        windows = metadata.calibration_windows
        windows_in_reference = windows if metadata.calibrated_on_reference else []
        spans = split_span(metadata.reference_span or ALL_TIME, windows_in_reference)
        request = CountRequest(spans, bin_specs, metadata.segments, self.reader.privacy)
        cells_by_feature = count_source(reference.source, request)
        reference_cells = [cells.sum(axis=0) for cells in cells_by_feature]
        if not metadata.calibrated_on_reference:
            request = replace(request, windows=[window.span for window in windows])
            cells_by_feature = count_source(self.sources.open_calibration(metadata), request)

        span_starts = [start for start, _ in request.windows]
        window_indices = np.searchsorted(span_starts, [window.start for window in windows])
        # Popping frees each array as soon as its windows are copied.
        calibration_cells = [cells_by_feature.pop(0)[window_indices] for _ in bin_specs]
        return reference_cells, calibration_cells

    def _build_origin(self, reference: ReferenceRows, reason: str | None) -> BaselineOrigin:
        return BaselineOrigin(reference.source.location, reference.source.version, reason, get_system_user(), self.now)

    def _log_sample_size_notes(self, reference: ReferenceRows, baseline: Baseline) -> None:
        """Log a note if there are no calibration windows, or if they or the reference are under `alerts.min_rows`."""
        min_rows = self.config.alerts.min_rows
        row_counts = baseline.calibration.rows[:, 0]
        if row_counts.any():
            median_row_count = np.median(row_counts[row_counts > 0])
            if median_row_count < min_rows:
                self.log.add_note(
                    f"A typical window has {median_row_count:,.0f} rows, and one under {min_rows:,} is "
                    "`low_sample`: it alerts only for severe breaks, and drift is tested on pooled windows"
                )
        else:
            self.log.add_note(
                "The reference has no windows to learn its normal variation from, so thresholds are uncalibrated, and "
                "no shift is critical until five windows are scored. Set `calibration` to a period of normal data"
            )
        if reference.row_count < min_rows:
            self.log.add_note(f"The reference has only {reference.row_count:,} rows, too few to compare with")


def get_system_user() -> str:
    """Return the operating system's user name, or "unknown" if there is none, as may happen in a container."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def _compute_calibration_window_limit(
    bin_specs: Sequence[BinSpec], segments: Sequence[Segment], descriptors: FittedDescriptors
) -> int:
    """Return how many of the latest calibration windows the baseline keeps."""
    cells_per_window = len(segments) * sum(bin_spec.cell_count for bin_spec in bin_specs)
    memory_limit = max(_MAX_CALIBRATION_CELLS // cells_per_window, _MIN_CALIBRATION_WINDOW_LIMIT)
    return min(MAX_CALIBRATION_WINDOWS, memory_limit, get_max_windows_per_scan(descriptors))


def _restore_stored_counts(
    old_baseline: Baseline, reference_cells: list[IntArray], calibration_cells: list[IntArray]
) -> None:
    """Overwrite, in place, the recounted cells of the features and segments that `old_baseline` already has."""
    stored_counts = zip(old_baseline.reference, old_baseline.calibration.cells, strict=True)
    for feature_index, (stored_reference, stored_calibration) in enumerate(stored_counts):
        segment_count = len(stored_reference)
        reference_cells[feature_index][:segment_count] = stored_reference
        calibration_cells[feature_index][:, :segment_count] = stored_calibration


def _reads_container_key(source: Source, name: str) -> bool:
    field = source.find_field(name)
    return bool(field and field.keys)


def _get_type_categories(source: Source, bin_specs: Sequence[BinSpec]) -> dict[str, TypeCategory]:
    return {bin_spec.name: source.get_type_category(bin_spec.name) for bin_spec in bin_specs}
