"""Read and write the versions of a monitor's baseline in the `baselines` table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from drift_spark.config.model import ModelConfig
from drift_spark.core.baseline import Baseline
from drift_spark.core.bins import BinSpec, IntArray
from drift_spark.core.counts import WHOLE_TABLE, Counts, FeatureState, Segment, WindowDetails
from drift_spark.core.privacy.digests import PrivacyPolicy
from drift_spark.store.arrow_conversion import build_matrix_column, list_column_to_arrays, records_to_arrow
from drift_spark.store.commits import COMMIT_COLUMNS, CommitId
from drift_spark.store.filters import equals
from drift_spark.store.interface import TableWriter
from drift_spark.store.migrations.digest_collisions import (
    find_colliding_cells,
    merge_colliding_cells,
    strip_collision_suffix,
)
from drift_spark.store.migrations.legacy_rows import fill_score_element
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.schema import BASELINES
from drift_spark.store.tables.baseline_metadata import BaselineMetadata


@dataclass(frozen=True)
class BaselineOrigin:
    """The provenance of a baseline. The fields are columns of `baselines`."""

    source: str
    source_version: int | None
    reason: str | None
    created_by: str
    created_at: float


@dataclass(frozen=True)
class StoredBaseline:
    version: int
    metadata: BaselineMetadata
    origin: BaselineOrigin
    baseline: Baseline
    joint_sample: Mapping[str, IntArray] = field(default_factory=dict)
    """By feature, the cell index of each reference row that was sampled for joint drift."""
    importance: Mapping[str, float] = field(default_factory=dict)
    """Each feature's share of the model's importance. Empty if it is not known."""


class BaselineRepository:
    """A snapshot of a monitor's baselines, taken at construction and updated by the writes made through it."""

    def __init__(self, store: TableWriter, reader: RedactingReader, model: ModelConfig | None) -> None:
        self._store = store
        self._model = model
        self._reader = reader
        commits = reader.count_by(BASELINES, ["baseline_version", *COMMIT_COLUMNS])
        self.last_commit = CommitId.from_rows(commits)
        self.versions: set[int] = set(commits["baseline_version"].to_pylist())
        self.newest = self._read_baseline(max(self.versions)) if self.versions else None
        self._older_baseline_cache: dict[int, StoredBaseline] = {}

    def __getitem__(self, version: int) -> StoredBaseline:
        if self.newest and version == self.newest.version:
            return self.newest
        if version not in self._older_baseline_cache:
            # The cache holds one entry, because a baseline may be large.
            self._older_baseline_cache = {version: self._read_baseline(version)}
        return self._older_baseline_cache[version]

    def add_baseline(self, stored_baseline: StoredBaseline) -> None:
        """Commit a new version, or extend the newest version with the features and segments that it lacks."""
        previous_metadata = None
        if self.newest and self.newest.version == stored_baseline.version:
            previous_metadata = self.newest.metadata
        rows = _baseline_to_rows(stored_baseline, previous_metadata, self._reader.privacy.key)
        self.last_commit = self._store.commit(BASELINES, rows, self.last_commit)
        self.newest = stored_baseline
        self.versions.add(stored_baseline.version)

    def amend_baseline(self, stored_baseline: StoredBaseline) -> None:
        """Replace the newest version's metadata, joint sample and importance. Its counts and edges are unchanged."""
        version_filter = [equals("baseline_version", stored_baseline.version)]
        rows = self._store.reader.read_table(BASELINES, where=version_filter).sort_by("commit_number")
        origin_index = rows["terms"].is_valid().index(True).as_py()
        updates = []
        for row_index, row in enumerate(rows.select(["feature", "segment_key"]).to_pylist()):
            update: dict[str, Any] = {}
            if row_index == origin_index:
                update["terms"] = stored_baseline.metadata.model_dump_json()
            if row["segment_key"] is None:
                update["sample_cells"] = stored_baseline.joint_sample.get(row["feature"])
                update["importance"] = stored_baseline.importance.get(row["feature"])
            updates.append(update)
        updated_columns = records_to_arrow(BASELINES, updates)
        for name in ("terms", "sample_cells", "importance"):
            rows = rows.drop_columns([name]).append_column(name, updated_columns[name])
        self.last_commit = self._store.commit(BASELINES, rows, self.last_commit, version_filter)
        self.newest = stored_baseline

    def _read_baseline(self, version: int) -> StoredBaseline:
        rows = self._reader.read_table(BASELINES, where=[equals("baseline_version", version)])
        return _parse_baseline(rows, self._reader.privacy, self._model)


def _baseline_to_rows(
    stored_baseline: StoredBaseline, previous_metadata: BaselineMetadata | None, digest_key: str
) -> pa.Table:
    """Return a row for each (feature, segment) that `previous_metadata` lacks. The first row holds the metadata."""
    baseline = stored_baseline.baseline
    reference_start, reference_end = stored_baseline.metadata.reference_span or (None, None)
    shared_columns = {
        "baseline_version": stored_baseline.version,
        "reference_start": reference_start,
        "reference_end": reference_end,
        **vars(stored_baseline.origin),
    }
    rows: list[dict[str, Any]] = []
    cell_counts = []
    window_counts = []
    features = zip(baseline.bin_specs, baseline.reference, baseline.calibration.cells, strict=True)
    for bin_spec, reference, calibration in features:
        existing_segments = []
        if previous_metadata and bin_spec.name in previous_metadata.families:
            existing_segments = previous_metadata.segments
        new_indexes = [index for index, segment in enumerate(baseline.segments) if segment not in existing_segments]
        for index in new_indexes:
            row = _build_feature_row(bin_spec, baseline.segments[index], reference[index], stored_baseline)
            rows.append(shared_columns | row)
        cell_counts.append(reference[new_indexes])
        # [window, segment, cell] becomes [segment, window * cell].
        by_segment = calibration[:, new_indexes].transpose(1, 0, 2)
        window_counts.append(by_segment.reshape(len(new_indexes), len(calibration) * bin_spec.cell_count))
    rows[0] |= {"terms": stored_baseline.metadata.model_dump_json(), "digest_key": digest_key}
    table = records_to_arrow(BASELINES, rows).drop_columns(["cell_counts", "window_counts"])
    table = table.append_column("cell_counts", build_matrix_column(cell_counts))
    return table.append_column("window_counts", build_matrix_column(window_counts))


def _build_feature_row(
    bin_spec: BinSpec, segment: Segment, cell_counts: IntArray, stored_baseline: StoredBaseline
) -> dict[str, Any]:
    """Return the columns of one (feature, segment) row, except the lists of counts."""
    row: dict[str, Any] = {
        "segment_key": segment.key,
        "segment_value": segment.value,
        "feature": bin_spec.name,
        "kind": bin_spec.kind,
        "role": bin_spec.role,
        "n_rows": int(cell_counts.sum()),
        "n_missing": int(cell_counts[-1]),
    }
    if bin_spec.kind == "numeric":
        row["edges"] = bin_spec.edges
    else:
        row["categories"] = bin_spec.categories[: bin_spec.top_category_count]
        row["long_tail"] = bin_spec.long_tail
    if segment != WHOLE_TABLE:
        return row

    if bin_spec.kind == "numeric":
        row["cell_cuts"] = bin_spec.cuts
        row["cell_marks"] = bin_spec.cut_values
    else:
        row["cell_categories"] = bin_spec.categories
    row["sample_cells"] = stored_baseline.joint_sample.get(bin_spec.name)
    row["importance"] = stored_baseline.importance.get(bin_spec.name)
    return row


def _parse_baseline(rows: pa.Table, privacy: PrivacyPolicy, model: ModelConfig | None) -> StoredBaseline:
    """Parse all `rows` of one version. The origin comes from its first commit, and the metadata from its last."""
    metadata_rows = rows.filter(rows["terms"].is_valid()).sort_by("commit_number")
    origin_row = metadata_rows.select([*BaselineOrigin.__annotations__, "baseline_version"]).to_pylist()[0]
    version = origin_row.pop("baseline_version")
    metadata = _parse_metadata(metadata_rows["terms"][-1].as_py(), privacy)
    metadata = fill_score_element(metadata, model)

    whole_table_rows = rows.drop_columns(["window_counts", "terms"]).filter(rows["segment_key"].is_null())
    bin_spec_rows = whole_table_rows.drop_columns(["sample_cells", "cell_counts"]).to_pylist()
    bin_specs_by_name = {row["feature"]: _parse_bin_spec(row) for row in bin_spec_rows}
    bin_specs = [bin_specs_by_name[name] for name in metadata.families]

    reference, calibration = _parse_counts(rows, bin_specs, metadata.segments)
    baseline = assemble_baseline(metadata, bin_specs, reference, calibration)
    joint_sample = _parse_joint_sample(whole_table_rows, bin_specs_by_name)
    importance = {}
    for row in bin_spec_rows:
        if row["importance"] is not None:
            importance[row["feature"]] = row["importance"]
    return StoredBaseline(version, metadata, BaselineOrigin(**origin_row), baseline, joint_sample, importance)


def _parse_metadata(metadata_json: str, privacy: PrivacyPolicy) -> BaselineMetadata:
    """Parse the column `terms`, masking private segment values and merging segments that share a digest."""
    metadata = BaselineMetadata.model_validate_json(metadata_json)
    segments = [strip_collision_suffix(privacy.mask_stored_segment(*segment)) for segment in metadata.segments]
    metadata.segments = list(dict.fromkeys(segments))
    if len(metadata.segments) < len(segments):
        metadata.performance = None  # It is stored by segment, so the next run must recompute it.
    return metadata


def _parse_counts(
    rows: pa.Table, bin_specs: Sequence[BinSpec], segments: Sequence[Segment]
) -> tuple[list[IntArray], list[IntArray]]:
    """Return each feature's reference counts [segment, cell] and calibration counts [window, segment, cell].

    The counts of segments or cells that share a digest are summed.
    """
    row_indexes = defaultdict(list)
    key_columns = [rows[name].to_pylist() for name in ("feature", "segment_key", "segment_value")]
    for row_index, (feature, segment_key, segment_value) in enumerate(zip(*key_columns, strict=True)):
        segment = strip_collision_suffix(Segment(segment_key, segment_value))
        row_indexes[feature, segment].append(row_index)
    cell_counts = list_column_to_arrays(rows["cell_counts"])
    window_counts = list_column_to_arrays(rows["window_counts"])
    reference = []
    calibration = []
    for bin_spec in bin_specs:
        reference_by_segment = []
        calibration_by_segment = []
        for segment in segments:
            indexes = row_indexes[bin_spec.name, segment]
            reference_by_segment.append(_sum_lists(cell_counts, indexes))
            calibration_by_segment.append(_sum_lists(window_counts, indexes).reshape(-1, bin_spec.cell_count))
        feature_reference = np.stack(reference_by_segment)
        feature_calibration = np.stack(calibration_by_segment, axis=1)
        merge_colliding_cells(bin_spec, feature_reference)
        merge_colliding_cells(bin_spec, feature_calibration)
        reference.append(feature_reference)
        calibration.append(feature_calibration)
    return reference, calibration


def _parse_joint_sample(whole_table_rows: pa.Table, bin_specs: Mapping[str, BinSpec]) -> dict[str, IntArray]:
    """Return the sampled cell indexes by feature. Cells that share a digest map to the first of them."""
    features = whole_table_rows["feature"].to_pylist()
    samples = list_column_to_arrays(whole_table_rows["sample_cells"])
    joint_sample = {}
    for feature, sample in zip(features, samples, strict=True):
        if not len(sample):
            continue
        sample_cells = sample.astype(np.int64)
        for cell, first_cell in find_colliding_cells(bin_specs[feature]).items():
            sample_cells[sample_cells == cell] = first_cell
        joint_sample[feature] = sample_cells
    return joint_sample


def _sum_lists(lists: Sequence[IntArray], indexes: Sequence[int]) -> IntArray:
    return reduce(np.add, (lists[index] for index in indexes))


def assemble_baseline(
    metadata: BaselineMetadata,
    bin_specs: Sequence[BinSpec],
    reference: Sequence[IntArray],
    calibration: Sequence[IntArray],
) -> Baseline:
    """Build a Baseline from each feature's `reference` [segment, cell] and `calibration` [window, segment, cell]."""
    windows = metadata.calibration_windows
    row_counts = calibration[0].sum(axis=-1)
    feature_states = np.full((len(windows), len(bin_specs)), FeatureState.COUNTED, dtype=np.int8)
    details = [WindowDetails() for _ in windows]
    calibration_counts = Counts(windows, row_counts, calibration, feature_states, details)
    return Baseline(bin_specs, metadata.segments, reference, calibration_counts, metadata.calibrated_on_reference)


def _parse_bin_spec(row: Mapping[str, Any]) -> BinSpec:
    return BinSpec(
        name=row["feature"],
        kind=row["kind"],
        role=row["role"],
        cuts=tuple(row["cell_cuts"] or ()),
        cut_values=tuple(row["cell_marks"] or ()),
        edges=tuple(row["edges"] or ()),
        categories=tuple(row["cell_categories"] or ()),
        top_category_count=len(row["categories"] or ()),
        long_tail=bool(row["long_tail"]),
    )
