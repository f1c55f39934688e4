"""Stores of synthetic results, in memory or written with delta-rs, so that the tests of views do not need Spark."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, write_deltalake

from drift_spark.config.model import StoreConfig
from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.stats.distances import compute_js_distance, compute_psi_terms
from drift_spark.store import schema
from drift_spark.store.readers.delta_rs_reader import DeltaRsReader
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from tests.memory.store import MemoryReader, MemoryTables

CALENDAR = Calendar("1d", "America/New_York")
START = CALENDAR.to_instant(datetime(2024, 1, 1))
NOW = START + 30.5 * DAY
PSI_THRESHOLD = 0.1
DRIFT_WINDOWS = 5
"""The number of windows, at the end of the history, in which features drift."""
DRIFT_FEATURE_STEP = 7
"""Every seventh feature, starting with the first, drifts in the whole table."""


def write_monitor_tables(directory, monitor="loans", **tables):
    """Append one monitor's rows to the store in `directory`, and return `directory`.

    Each table is an Arrow table or a list of dicts. Omitted columns are null.
    """
    memory_tables = _build_memory_tables(monitor, tables)
    for table_name in memory_tables.rows:
        _append_rows(directory / table_name, memory_tables.export_table(table_name))
    return directory


def create_memory_reader(monitor="loans", **tables):
    """Return a reader of an in-memory store that holds `tables`, which are as for `write_monitor_tables`."""
    return RedactingReader(MemoryReader(_build_memory_tables(monitor, tables), StoreConfig(path="/memory"), monitor))


def create_reader(directory, monitor="loans"):
    return RedactingReader(DeltaRsReader(StoreConfig(path=str(directory)), monitor))


def _append_rows(table_path, rows):
    is_new_table = not table_path.exists()
    write_deltalake(table_path, rows, mode="append")
    if is_new_table:
        properties = {schema.FORMAT_PROPERTY: str(schema.FORMAT_VERSION)}
        DeltaTable(table_path).alter.set_table_properties(properties, raise_if_not_exists=False)


def _build_memory_tables(monitor, rows_by_table):
    memory_tables = MemoryTables()
    for table_spec in schema.TABLES:
        rows = rows_by_table.get(table_spec.name, [])
        if not len(rows):
            continue
        if not isinstance(rows, pa.Table):
            rows = pa.Table.from_pylist(rows, table_spec.arrow_schema)
        rows = rows.append_column("monitor", pa.repeat(monitor, len(rows)))
        columns = {}
        for name, column_type in table_spec.column_types.items():
            columns[name] = rows[name] if name in rows.column_names else pa.nulls(len(rows), column_type.arrow)
        memory_tables.replace_rows(table_spec, pa.table(columns))
    return memory_tables


def build_baseline_row(feature="age", calendar=CALENDAR, **overrides):
    metadata = BaselineMetadata(
        comparable={"window": calendar.window, "timezone": calendar.zone},
        fit_settings={},
        default_features=[],
        families={},
        segments=[],
        source_columns=None,
        date_partition=None,
        reference_span=None,
        scoring_start=None,
        calibration_windows=[],
        calibrated_on_reference=True,
    )
    version_columns = {"baseline_version": 1, "created_at": NOW - DAY, "terms": metadata.model_dump_json()}
    return {"feature": feature, "kind": "categorical", "role": "feature", **version_columns, **overrides}


def build_result_row(day, feature="age", status="ok", **overrides):
    window = {"window_start": START + day * DAY, "window_end": START + (day + 1) * DAY}
    return {**window, "feature": feature, "status": status, "baseline_version": 1, **overrides}


def build_bins(counts):
    """Build a result's bins from (label, reference count, window count) tuples."""
    return [
        {"label": label, "reference_count": reference_count, "count": count} for label, reference_count, count in counts
    ]


def build_run_row(started_at, **overrides):
    counts = {"windows_written": 1, "rows_counted": 50_000}
    return {"command": "run", "started_at": float(started_at), "status": "succeeded", **counts, **overrides}


def build_alert_row(incident_id, start, feature, **overrides):
    return {
        "alert_id": f"{incident_id}-{start}-{feature}",
        "incident_id": incident_id,
        "window_start": int(start),
        "window_end": CALENDAR.get_window_at(int(start)).end,
        "feature": feature,
        "kind": "shift",
        "severity": "critical",
        "state": "active",
        "message": f"{feature or 'The table'} moved on {CALENDAR.format_instant(start)}.",
        "incident_state": "open",
        "created_at": float(start + DAY),
        **overrides,
    }


def build_degraded_performance_rows():
    """Build two windows: accuracy falls in the first, and estimated log loss rises in the second. ROC AUC is normal."""
    labelled = {"window_start": START, "verdict": "check_labels"}
    unlabelled = {"window_start": START + DAY, "verdict": "awaiting_labels"}
    return [
        {**labelled, "metric": "roc_auc", "value": 0.9, "threshold": 0.85},
        {**labelled, "metric": "log_loss", "value": 0.3, "threshold": 0.4},
        {**labelled, "metric": "accuracy", "value": 0.71, "threshold": 0.86, "alert": "Accuracy fell."},
        {**unlabelled, "metric": "roc_auc", "estimate": 0.9, "threshold": 0.85},
        {**unlabelled, "metric": "log_loss", "estimate": 0.5, "threshold": 0.4, "alert": "Log loss rose."},
    ]


def build_region_segment(value):
    return {"segment_key": "region", "segment_value": value}


def build_monitor_tables(
    features, n_windows, labels, segments=("north", "south", None), rows=50_000, segment_bins=True
):
    """Build every table of a monitor whose second baseline starts at the middle window.

    `labels` are each feature's bin labels, without the missing-value bin. The second baseline lacks the first label.
    `rows` is the mean row count of a window. `_build_alerts` describes the incidents.
    """
    rng = np.random.default_rng(0)
    windows = CALENDAR.get_overlapping_windows(START, START + (n_windows + 1) * DAY)
    starts = np.array([window.start for window in windows][:n_windows])
    window_indices_by_version = dict(enumerate(np.array_split(np.arange(n_windows), 2), start=1))

    result_tables = []
    for segment in _list_segment_columns(segments):
        divisor = len(segments) if segment else 1
        row_counts = (rows * rng.uniform(0.85, 1.15, n_windows) / divisor).astype(int)
        for version, window_indices in window_indices_by_version.items():
            is_drifted = np.zeros((len(features), len(window_indices)), dtype=bool)
            if version == 2 and not segment:
                is_drifted[::DRIFT_FEATURE_STEP, -DRIFT_WINDOWS:] = True
            elif version == 2 and segment == build_region_segment(segments[0]):
                is_drifted[1:2, -DRIFT_WINDOWS:] = True
            version_labels = labels if version == 1 else labels[1:]
            results = _build_results(
                rng, features, starts[window_indices], row_counts[window_indices], version_labels, is_drifted
            )
            if segment and not segment_bins:
                results = results.drop_columns(["bins", "recent_shares"])
            result_tables.append(_append_constant_columns(results, {"baseline_version": version, **segment}))
    return {
        "results": pa.concat_tables(result_tables, promote_options="default"),
        "baselines": list(_build_baselines(features, starts, rows)),
        "alerts": list(_build_alerts(features, starts, segments)),
        "performance": list(_build_performance_rows(rng, starts, segments)),
        "joint_drift": list(_build_joint_drift_rows(rng, starts, features)),
        "runs": [build_run_row(start + DAY + 600) for start in starts],
    }


def _list_segment_columns(regions):
    """Return the segment columns of the whole table, which has none, and of each region."""
    return [{}, *map(build_region_segment, regions)]


def _append_constant_columns(results, value_by_column):
    for name, value in value_by_column.items():
        scalar = pa.scalar(value, schema.RESULTS.column_types[name].arrow)
        results = results.append_column(name, pa.repeat(scalar, len(results)))
    return results


def _build_results(rng, features, starts, row_counts, labels, is_drifted):
    """Build the results of one segment under one baseline.

    `is_drifted` has shape [feature, window]. Proportions and counts have shape [feature, window, bin].
    """
    bin_count = len(labels) + 1
    shape = (*is_drifted.shape, bin_count)
    value_proportions = rng.dirichlet(np.full(len(labels), 30.0), (len(features), 1)) * 0.98
    missing_proportions = np.full((len(features), 1, 1), 0.02)
    reference_proportions = np.concatenate([value_proportions, missing_proportions], axis=2)

    window_proportions = reference_proportions * rng.lognormal(0, 0.06, shape)
    window_proportions[is_drifted] *= np.geomspace(0.3, 3, bin_count)
    window_proportions /= window_proportions.sum(axis=2, keepdims=True)
    recent_proportions = reference_proportions * rng.lognormal(0, 0.02, shape)
    recent_proportions /= recent_proportions.sum(axis=2, keepdims=True)

    reference_counts = np.round(reference_proportions * row_counts[0] * 30).astype(np.int64)
    reference_counts = np.broadcast_to(reference_counts, shape)
    counts = rng.multinomial(row_counts, window_proportions)
    psi_terms = compute_psi_terms(reference_counts, counts)
    cdf_differences = np.cumsum(counts / row_counts[:, None] - reference_proportions, axis=2)
    scalar_columns = {
        "window_start": starts,
        "window_end": [CALENDAR.get_window_at(int(start)).end for start in starts],
        "n_rows": row_counts,
        "missing_rate": counts[..., -1] / row_counts,
        "psi": psi_terms.sum(axis=2),
        "psi_recent": compute_psi_terms(recent_proportions, counts).sum(axis=2),
        "threshold": PSI_THRESHOLD * rng.uniform(1, 1.1, is_drifted.shape),
        "calibrated": True,
        "js_distance": compute_js_distance(reference_counts, counts),
        "ks": np.abs(cdf_differences).max(axis=2),
    }
    columns = {name: np.broadcast_to(values, is_drifted.shape).ravel() for name, values in scalar_columns.items()}
    feature_indices = np.repeat(np.arange(len(features)), len(starts))
    columns["feature"] = pa.array(features).take(feature_indices)
    columns["status"] = pc.if_else(is_drifted.ravel(), "drift", "ok")

    result_count = is_drifted.size
    label_indices = np.tile(np.arange(bin_count), result_count)
    bin_labels = pa.array([*labels, "(missing)"]).take(label_indices)
    bin_values = [pa.array(values.ravel()) for values in (reference_counts, counts, psi_terms)]
    bins = pa.StructArray.from_arrays([bin_labels, *bin_values], fields=list(schema.BIN_STRUCT.arrow))
    list_offsets = np.arange(result_count + 1) * bin_count
    columns["bins"] = pa.ListArray.from_arrays(list_offsets, bins)
    columns["recent_shares"] = pa.ListArray.from_arrays(list_offsets, recent_proportions.ravel())
    return pa.table(columns)


def _build_baselines(features, starts, rows_per_window):
    first_start = int(starts[0])
    middle_start = int(starts[len(starts) // 2])
    for version, reference_end, reason in ((1, first_start, None), (2, middle_start, "Retrained")):
        for feature_index, feature in enumerate(features):
            yield build_baseline_row(
                feature,
                importance=0.5 ** (feature_index + 1),
                reference_start=CALENDAR.get_window_at(reference_end - 30 * DAY).start,
                reference_end=reference_end,
                baseline_version=version,
                reason=reason,
                created_at=float(reference_end),
                n_rows=rows_per_window * 30,
            )


def _build_alerts(features, starts, regions):
    """Yield the alerts of these incidents.

    - "drift0", "drift1" and so on (open): each feature that drifts in the whole table.
    - "segment" (open): the second feature in the first region.
    - "model" (open): accuracy in the second region.
    - "break" (ended): two features, one region's row count and joint drift together.
    """
    first_region = build_region_segment(regions[0])
    second_region = build_region_segment(regions[1])
    for start in starts[-DRIFT_WINDOWS:]:
        for index, feature in enumerate(features[::DRIFT_FEATURE_STEP]):
            yield build_alert_row(f"drift{index}", start, feature)
        yield build_alert_row("segment", start, features[1], **first_region)
        if start != starts[-1]:
            yield build_alert_row("model", start, None, kind="performance", severity="warning", **second_region)
    for start in starts[2:4]:
        ended = {"incident_state": "ended", "incident_end": int(starts[4]), "reference": "recent"}
        severity = "critical" if start == starts[2] else "warning"
        yield build_alert_row(
            "break", start, features[-1], kind="missing_values", severity=severity, slice="partner = 'C'", **ended
        )
        ended_warning = {**ended, "severity": "warning"}
        yield build_alert_row("break", start, features[0], **second_region, **ended_warning)
        yield build_alert_row(
            "break", start, None, kind="volume", observed=90, expected=900, **first_region, **ended_warning
        )
        yield build_alert_row("break", start, None, kind="joint_drift", **ended_warning)


def _build_performance_rows(rng, starts, regions):
    """Yield two metrics per window and segment. Accuracy drops in the second region; the last window has no labels."""
    for segment in _list_segment_columns(regions):
        is_second_region = segment == build_region_segment(regions[1])
        for window_index, start in enumerate(starts):
            is_harmed = is_second_region and window_index >= len(starts) - DRIFT_WINDOWS
            has_labels = window_index < len(starts) - 1
            if not has_labels:
                verdict = "awaiting_labels"
            elif is_harmed:
                verdict = "harmful_drift"
            else:
                verdict = "healthy"
            for metric, reference_value in (("accuracy", 0.9), ("roc_auc", 0.8)):
                is_degraded = is_harmed and metric == "accuracy"
                values = _build_metric_values(rng, reference_value, is_degraded, has_labels)
                yield {**values, **segment, "window_start": int(start), "metric": metric, "verdict": verdict}


def _build_metric_values(rng, reference_value, is_degraded, has_labels):
    value_drop = 0.1 if is_degraded else 0
    estimate_drop = 0.06 if is_degraded else 0
    value = reference_value - value_drop + rng.normal(0, 0.008)
    values = {
        "estimate": reference_value - estimate_drop + rng.normal(0, 0.003),
        "reference_value": reference_value,
        "threshold": reference_value - 0.04,
        "alert": "Accuracy fell." if is_degraded and has_labels else None,
    }
    if has_labels:
        values.update(n_labelled=900, coverage=0.9, value=value, value_low=value - 0.015, value_high=value + 0.015)
    else:
        values.update(n_labelled=0, coverage=0.0)
    return values


def _build_joint_drift_rows(rng, starts, features):
    """Yield both methods for each window. The third and fourth windows drift."""
    for window_index, start in enumerate(starts):
        is_drifted = window_index in (2, 3)
        shift_in_margins = 2 if is_drifted else 0
        for method, null_value, margin in (("classifier", 0.5, 0.1), ("mmd", 0.0, 0.002)):
            yield {
                "window_start": int(start),
                "method": method,
                "value": null_value + margin * (shift_in_margins + rng.normal(0, 0.15)),
                "threshold": null_value + margin,
                "p_value": 0.0002 if is_drifted else rng.uniform(),
                "status": "drift" if is_drifted else "ok",
                "n_rows": 1000,
                "features": list(features[:2]) if method == "classifier" else None,
            }
