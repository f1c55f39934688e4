"""Fill the values that rows written in format 1 or 2 lack.

The migration writes the filled values back, and `RedactingReader` fills them on read, so other code sees only
current rows. Filling is idempotent, and changes no row of the current format.
"""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.config.model import ModelConfig
from drift_spark.incidents.model import get_incident_type
from drift_spark.store.tables.baseline_metadata import BaselineMetadata

UNKNOWN_HASH = ""
"""Equals no computed hash, so the window's labels are joined again when its settings change."""


class ColumnFill(NamedTuple):
    context_columns: tuple[str, ...]
    """The other columns that `compute_values` reads."""
    compute_values: Callable[[pa.Table], pa.Array | pa.ChunkedArray]
    """Returns the whole column, with its stored values unchanged."""


def _fill_incident_types(alerts: pa.Table) -> pa.ChunkedArray:
    kinds = alerts["kind"].unique()
    types_by_kind = pa.array([get_incident_type(kind) for kind in kinds.to_pylist()], pa.string())
    implied_types = types_by_kind.take(pc.index_in(alerts["kind"], kinds))
    return pc.coalesce(alerts["incident_type"], implied_types)


def _fill_milestones(alerts: pa.Table) -> pa.ChunkedArray:
    """Count every alert as a milestone. The first run after the migration derives the actual ones."""
    return alerts["is_milestone"].fill_null(True)


def _fill_measuring_hashes(performance: pa.Table) -> pa.ChunkedArray:
    is_first_row = performance["figures_hash"].is_valid()
    return pc.if_else(is_first_row, performance["measuring_hash"].fill_null(UNKNOWN_HASH), None)


def _fill_label_times(performance: pa.Table) -> pa.ChunkedArray:
    """Use the time at which a window with labels was written, which is the latest at which they can have arrived."""
    has_labels = pc.greater(performance["n_matched"], 0)
    return pc.coalesce(performance["labelled_at"], pc.if_else(has_labels, performance["written_at"], None))


def _fill_finding_checks(results: pa.Table) -> pa.Array | pa.ChunkedArray:
    """Set `check` in findings about missing values. It tells the detector which of a feature's values were broken."""
    column = results["findings"]
    findings = pc.list_flatten(column)
    is_about_missing_values = pc.equal(pc.struct_field(findings, "kind"), "missing_values")
    if not pc.struct_field(findings, "check").filter(is_about_missing_values).null_count:
        return column
    findings_by_row = column.to_pylist()
    for row_findings in findings_by_row:
        for finding in row_findings or ():
            if finding["kind"] == "missing_values" and finding["check"] is None:
                finding["check"] = "missing"
    return pa.array(findings_by_row, column.type)


COLUMN_FILLS = {
    "incident_type": ColumnFill(("kind",), _fill_incident_types),
    "is_milestone": ColumnFill((), _fill_milestones),
    "measuring_hash": ColumnFill(("figures_hash",), _fill_measuring_hashes),
    "labelled_at": ColumnFill(("n_matched", "written_at"), _fill_label_times),
    "findings": ColumnFill((), _fill_finding_checks),
}


def fill_legacy_values(rows: pa.Table) -> pa.Table:
    """Return `rows` with each of their COLUMN_FILLS applied. `rows` must also have the context columns."""
    for name, fill in COLUMN_FILLS.items():
        if name in rows.column_names:
            rows = rows.set_column(rows.column_names.index(name), rows.field(name), fill.compute_values(rows))
    return rows


def fill_score_element(metadata: BaselineMetadata, model: ModelConfig | None) -> BaselineMetadata:
    """Return `metadata` with the index of a binary model's score in `score_elements`, if it counts that score.

    Formats 1 and 2 derived the index from `model.positive`. The migration lacks the monitors' configs, so the index is
    filled on read.
    """
    if model is None or model.task != "binary" or model.score is None or model.score not in metadata.families:
        return metadata
    index = 0 if model.positive in ("0", "0.0") else 1
    return metadata.model_copy(update={"score_elements": {model.score: index} | metadata.score_elements})
