"""Rewrite the private values of formats 1 and 2 as digests of format 3, and replace the key that decrypts them.

The migration writes back what `RedactingReader` reads, including the values that `legacy_rows` fills. That reader
derives its conversion from `results` and `baselines`, so those tables are rewritten last, and the key is replaced in
the last commit. Rows are matched by their old values and their commit number, so a migration changes nothing that a
concurrent one has already rewritten.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from drift_spark.core.privacy.digests import PrivacyPolicy, is_private_label
from drift_spark.core.sql import quote_literal
from drift_spark.incidents.model import compute_short_hash, list_all_incidents
from drift_spark.store.commits import CommitId
from drift_spark.store.filters import RowFilter, in_windows
from drift_spark.store.migrations.legacy_privacy import FORMAT_2_DIGEST
from drift_spark.store.migrations.legacy_rows import COLUMN_FILLS, fill_legacy_values
from drift_spark.store.migrations.row_updates import update_rows
from drift_spark.store.readers.redacting_reader import LABEL_COLUMNS, RedactingReader
from drift_spark.store.schema import (
    ALERTS,
    BASELINES,
    PERFORMANCE,
    PERFORMANCE_HISTORY,
    RESULTS,
    RESULTS_HISTORY,
    RUNS,
    TableDefinition,
)
from drift_spark.store.tables.alert_rows import read_alerts
from drift_spark.store.tables.incident_rows import save_incidents
from drift_spark.store.writer import DeltaWriter

_ROWS_PER_COMMIT = 200_000
"""Bounds the driver's memory."""
_SEGMENT = ("segment_key", "segment_value")
_RESULT_KEY = ("window_start", "revision", *_SEGMENT, "feature")
_PERFORMANCE_KEY = ("window_start", "revision", *_SEGMENT, "metric")
_KEY_COLUMNS = {
    RUNS.name: ("run_id", "error"),
    ALERTS.name: ("alert_id", "window_start", *_SEGMENT, "feature", "kind"),
    PERFORMANCE_HISTORY.name: _PERFORMANCE_KEY,
    PERFORMANCE.name: _PERFORMANCE_KEY,
    RESULTS_HISTORY.name: _RESULT_KEY,
    RESULTS.name: _RESULT_KEY,
    BASELINES.name: ("baseline_version", *_SEGMENT, "feature"),
}
_OTHER_COLUMNS = ("window_verdict", "window_facts", "window_state", "figures_hash", "terms", "digest_key")
"""Columns that depend on private values, and that `RedactingReader` does not convert."""
_FORMAT_1_JSON_COLUMNS = ("window_verdict", "window_facts", "window_state")


def rewrite_private_values(store: DeltaWriter, reader: RedactingReader) -> None:
    """Rewrite the rows of the monitor that `store` and `reader` are for, and derive its incidents from its alerts."""
    _rewrite_table(store, reader, RUNS)
    _rewrite_table(store, reader, ALERTS)
    save_incidents(store, list_all_incidents(read_alerts(reader)), CommitId())
    for table in (PERFORMANCE_HISTORY, PERFORMANCE, RESULTS_HISTORY, RESULTS, BASELINES):
        _rewrite_table(store, reader, table)


def _rewrite_table(store: DeltaWriter, reader: RedactingReader, table: TableDefinition) -> None:
    key_columns = [*_KEY_COLUMNS[table.name], "commit_number"]
    fill_contexts = [fill.context_columns for fill in COLUMN_FILLS.values()]
    context_columns = chain(*LABEL_COLUMNS.values(), *fill_contexts)
    candidates = dict.fromkeys([*key_columns, *LABEL_COLUMNS, *context_columns, *COLUMN_FILLS, *_OTHER_COLUMNS])
    columns = [name for name in candidates if name in table.column_types]
    for batch_filter in _split_into_batches(reader, table):
        old_rows = reader.unredacted_reader.read_table(table, columns, batch_filter)
        new_rows = reader.hide_private_values(table, fill_legacy_values(old_rows), columns)
        new_rows = _convert_other_columns(store.monitor, reader.privacy, table, old_rows, new_rows)
        changed_columns = [name for name in columns if _has_changed(old_rows[name], new_rows[name])]
        if changed_columns:
            indexes = _find_distinct_rows(old_rows.select(key_columns))
            keys = old_rows.select(key_columns).take(indexes)
            values = new_rows.select(changed_columns).take(indexes)
            update_rows(store, table, keys, values, [f"old.monitor = {quote_literal(store.monitor)}"])


def _find_distinct_rows(keys: pa.Table) -> pa.ChunkedArray:
    """Return the index of one row for each key. Two new segments that share a digest repeat a key once rewritten."""
    indexed = keys.append_column("index", pa.array(range(len(keys)), pa.int64()))
    return indexed.group_by(keys.column_names, use_threads=False).aggregate([("index", "min")])["index_min"]


def _has_changed(old_column: pa.ChunkedArray, new_column: pa.ChunkedArray) -> bool:
    """Return whether the columns differ. A NaN counts as a difference, which costs only a redundant commit."""
    return not old_column.equals(new_column)


def _split_into_batches(reader: RedactingReader, table: TableDefinition) -> Iterator[RowFilter]:
    """Yield filters for batches of consecutive whole windows. A table without windows is one batch."""
    if "window_start" not in table.column_types:
        yield ()
        return
    starts = []
    row_count = 0
    for window in reader.count_by(table, ["window_start"]).sort_by("window_start").to_pylist():
        starts.append(window["window_start"])
        row_count += window["count"]
        if row_count >= _ROWS_PER_COMMIT:
            yield [in_windows(starts)]
            starts = []
            row_count = 0
    if starts:
        yield [in_windows(starts)]


def _convert_other_columns(
    monitor: str, privacy: PrivacyPolicy, table: TableDefinition, old_rows: pa.Table, rows: pa.Table
) -> pa.Table:
    """Return the masked `rows` with their _OTHER_COLUMNS and alert ids converted too."""
    replacements: dict[str, Sequence[str | None]] = {}
    for name in _FORMAT_1_JSON_COLUMNS:
        if name in table.column_types:
            replacements[name] = [None] * len(rows)
    if table is BASELINES:
        replacements["terms"] = [terms and _convert_terms(terms, privacy) for terms in rows["terms"].to_pylist()]
        replacements["digest_key"] = [terms and privacy.key for terms in replacements["terms"]]
    elif table is ALERTS:
        replacements["alert_id"] = _convert_alert_ids(monitor, old_rows, rows)
    elif "figures_hash" in table.column_types:
        replacements["figures_hash"] = _clear_figure_hashes(old_rows, rows)
    for name, values in replacements.items():
        rows = rows.set_column(rows.column_names.index(name), rows.field(name), pa.array(values, pa.string()))
    return rows


def _convert_terms(terms: str, privacy: PrivacyPolicy) -> str:
    metadata = json.loads(terms)
    segments = [list(privacy.mask_stored_segment(*segment)) for segment in metadata["segments"]]
    if segments == metadata["segments"]:
        return terms
    return json.dumps(metadata | {"segments": segments})


def _convert_alert_ids(monitor: str, old_rows: pa.Table, rows: pa.Table) -> list[str]:
    """Return the alert ids, recomputing each one that is a hash of a private segment value in clear."""
    hashed_columns = _KEY_COLUMNS[ALERTS.name][1:]  # The key without `alert_id`.
    alert_ids = []
    for alert, was_in_clear in zip(rows.to_pylist(), _find_segments_in_clear(old_rows, rows), strict=True):
        if was_in_clear:
            hashed_values = [alert[name] for name in hashed_columns]
            alert_ids.append(compute_short_hash(monitor, *hashed_values))
        else:
            alert_ids.append(alert["alert_id"])
    return alert_ids


def _clear_figure_hashes(old_rows: pa.Table, rows: pa.Table) -> list[str | None]:
    """Return `figures_hash`, blanked in each window that had a private segment value in clear, since it hashes them."""
    was_in_clear = pa.array(_find_segments_in_clear(old_rows, rows), pa.bool_())
    affected_starts = rows["window_start"].filter(was_in_clear).unique()
    is_affected = pc.and_(pc.is_in(rows["window_start"], affected_starts), rows["figures_hash"].is_valid())
    return list(pc.if_else(is_affected, "", rows["figures_hash"]).to_pylist())


def _find_segments_in_clear(old_rows: pa.Table, rows: pa.Table) -> list[bool]:
    """Return for each row whether its segment's value is private, and was stored in clear."""
    pairs = zip(old_rows["segment_value"].to_pylist(), rows["segment_value"].to_pylist(), strict=True)
    return [old != new and not FORMAT_2_DIGEST.fullmatch(old) and not is_private_label(old) for old, new in pairs]
