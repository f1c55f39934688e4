"""Read the inputs of performance evaluation: the stored counts of the model's outputs, and its metrics."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drift_spark.core.bins import OTHER_LABEL, IntArray
from drift_spark.core.counts import WHOLE_TABLE, Segment
from drift_spark.stats.performance.label_rates import LabelRates, compute_label_rates
from drift_spark.stats.performance.metrics import LabelSums, MetricValue, ModelTask, compute_metrics
from drift_spark.store.arrow_conversion import list_column_to_arrays
from drift_spark.store.filters import in_windows, is_in
from drift_spark.store.readers.table_reader import TableReader
from drift_spark.store.schema import PERFORMANCE, RESULTS
from drift_spark.store.tables.measured_windows import MeasuredWindow
from drift_spark.store.tables.scored_windows import ScoredWindow

Row = dict[str, Any]

_METRIC_VALUE_COLUMNS = ("value", "value_low", "value_high", "value_error", "value_n", "value_note")
"""The columns of `performance` that hold the fields of a MetricValue, in field order."""


@dataclass
class ModelOutputCounts:
    """The stored `results` of the model's outputs in one window and segment."""

    n_rows: int = 0
    drifted: bool = False
    """Whether any output column has the status `drift`."""
    cells: dict[str, IntArray] = field(default_factory=dict)
    """The cell counts, by column name."""


@dataclass(frozen=True)
class MeasuredMetrics:
    """The metrics of one window and segment, computed from labels or read from `performance`."""

    n_rows: int
    n_labelled: int
    n_conflicting: int
    n_matched: int
    measures: Mapping[str, MetricValue]
    """The values, by metric name."""
    label_rates: Sequence[LabelRates]
    """One entry for each of the model's scores. Empty unless labelling is selective."""

    @classmethod
    def from_label_sums(cls, task: ModelTask, sums: LabelSums) -> "MeasuredMetrics":
        """Compute the metrics of `sums`, whose cells must be those of `coarsen_bin_spec`."""
        row_counts = [counts.rows for counts in sums.by_cell]
        labelled_counts = [counts.labelled for counts in sums.by_cell]
        label_rates = compute_label_rates(row_counts, labelled_counts)
        return cls(
            n_rows=sums.n_rows,
            n_labelled=sums.n_labelled,
            n_conflicting=sums.n_conflicting,
            n_matched=sums.n_matched,
            measures=compute_metrics(task, sums),
            label_rates=label_rates if any(label_rates) else [],
        )

    @classmethod
    def from_stored_rows(cls, rows: Sequence[Row], n_matched: int) -> "MeasuredMetrics":
        """Parse the `performance` rows of one window and segment, one row for each metric."""
        measures = {}
        label_rates = []
        for row in rows:
            fields = [row[name] for name in _METRIC_VALUE_COLUMNS]
            measures[row["metric"]] = MetricValue(*fields)
            for score_rates in row["label_rates"] or ():
                label_rates.append(tuple(score_rates))
        return cls(
            n_rows=rows[0]["n_rows"],
            n_labelled=rows[0]["n_labelled"],
            n_conflicting=rows[0]["n_conflicting"],
            n_matched=n_matched,
            measures=measures,
            label_rates=label_rates,
        )


# Both are keyed by window start. A window has the whole table and each segment that has rows.
OutputsByWindow = dict[int, dict[Segment, ModelOutputCounts]]
MetricsByWindow = dict[int, dict[Segment, MeasuredMetrics]]


def read_model_outputs(reader: TableReader, entries: Sequence[ScoredWindow], columns: Iterable[str]) -> OutputsByWindow:
    """Read the `results` of the output `columns` in the windows of `entries`."""
    scalar_columns = ["window_start", "segment_key", "segment_value", "feature", "n_rows", "status"]
    where = [in_windows(entry.window.start for entry in entries), is_in("feature", columns)]
    table = reader.read_table(RESULTS, [*scalar_columns, "cell_counts"], where)
    rows = table.select(scalar_columns).to_pylist()
    cell_counts = list_column_to_arrays(table["cell_counts"])

    outputs: OutputsByWindow = {}
    for entry in entries:
        outputs[entry.window.start] = defaultdict(ModelOutputCounts, {WHOLE_TABLE: ModelOutputCounts(entry.n_rows)})
    for row, cells in zip(rows, cell_counts, strict=True):
        is_other_without_baseline = row["status"] == "no_baseline" and row["segment_value"] == OTHER_LABEL
        if not row["n_rows"] or is_other_without_baseline:
            continue
        segment = Segment(row["segment_key"], row["segment_value"])
        output_counts = outputs[row["window_start"]][segment]
        output_counts.n_rows = row["n_rows"]
        if row["status"] == "drift":
            output_counts.drifted = True
        if len(cells):
            output_counts.cells[row["feature"]] = cells
    return outputs


def read_measured_metrics(reader: TableReader, windows: Mapping[int, MeasuredWindow]) -> MetricsByWindow:
    """Read the stored metrics of `windows`, which is keyed by window start. No label is read."""
    if not windows:
        return {}
    rows_by_window: dict[int, dict[Segment, list[Row]]] = {start: defaultdict(list) for start in windows}
    for row in reader.read_table(PERFORMANCE, where=[in_windows(windows)]).to_pylist():
        segment = Segment(row["segment_key"], row["segment_value"])
        rows_by_window[row["window_start"]][segment].append(row)
    metrics: MetricsByWindow = {}
    for start, rows_by_segment in rows_by_window.items():
        matched_count = windows[start].n_matched
        metrics[start] = {
            segment: MeasuredMetrics.from_stored_rows(rows, matched_count) for segment, rows in rows_by_segment.items()
        }
    return metrics
