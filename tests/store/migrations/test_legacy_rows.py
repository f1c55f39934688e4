"""Rows of format 1 read as current rows, and their incidents continue."""

import pyarrow as pa
import pytest

from drift_spark.config.model import ModelConfig, StoreConfig
from drift_spark.core.calendar.windows import Calendar
from drift_spark.core.counts import WHOLE_TABLE
from drift_spark.core.findings import Finding
from drift_spark.detection.proportions.catalog import get_check
from drift_spark.incidents.lifecycle import derive_alerts
from drift_spark.incidents.model import Alert, WindowObservation
from drift_spark.pipeline.context.column_definitions import have_same_score_elements
from drift_spark.store.arrow_conversion import arrow_to_records, records_to_arrow
from drift_spark.store.migrations.legacy_rows import UNKNOWN_HASH, fill_legacy_values, fill_score_element
from drift_spark.store.readers.delta_rs_reader import DeltaRsReader
from drift_spark.store.readers.redacting_reader import RedactingReader
from drift_spark.store.schema import ALERTS, PERFORMANCE, RESULTS, RUNS
from drift_spark.store.tables.baseline_metadata import BaselineMetadata
from tests import format_1, format_2


def open_store(directory, old_format, monitor):
    old_format.unpack_store(directory)
    return DeltaRsReader(StoreConfig(path=str(directory / "store")), monitor)


def test_alerts_of_format_1_are_read_with_an_incident_type(tmp_path):
    stored = open_store(tmp_path, format_1, "shop")
    assert stored.read_table(ALERTS)["incident_type"].to_pylist() == [None, None]
    reader = RedactingReader(stored)
    types_by_kind = {alert["kind"]: alert["incident_type"] for alert in reader.read_table(ALERTS).to_pylist()}
    assert types_by_kind == {"shift": "break", "joint_drift": "drift"}
    assert reader.read_table(ALERTS)["is_milestone"].to_pylist() == [True, True]
    only_types = reader.read_table(ALERTS, ["incident_type"]).sort_by("incident_type")
    assert only_types.to_pydict() == {"incident_type": ["break", "drift"]}


@pytest.mark.parametrize("table", [ALERTS, RESULTS, PERFORMANCE], ids=lambda table: table.name)
def test_rows_written_in_format_2_are_unchanged(tmp_path, table):
    """The fixture's `joint_drift` alert belongs to a break, which its kind alone would not imply."""
    columns = [name for name in table.column_types if name not in ("labelled_at", "is_milestone")]
    rows = open_store(tmp_path, format_2, "shop").read_table(table, columns)
    assert len(rows)
    assert str(fill_legacy_values(rows).to_pylist()) == str(rows.to_pylist())


def test_a_window_with_labels_gets_its_write_time_as_the_time_of_its_first_label():
    rows = pa.table({"n_matched": [5, 0, None, 5], "written_at": [9.0] * 4, "labelled_at": [None, None, None, 2.0]})
    assert fill_legacy_values(rows)["labelled_at"].to_pylist() == [9.0, None, None, 2.0]


def test_only_the_first_row_of_a_window_gets_a_measuring_hash():
    rows = pa.table({"figures_hash": ["a", None, "b"], "measuring_hash": [None, None, "c"]})
    assert fill_legacy_values(rows)["measuring_hash"].to_pylist() == [UNKNOWN_HASH, None, "c"]


def test_a_finding_about_missing_values_gets_a_check_that_measures_them():
    findings = [{"kind": "missing_values"}, {"kind": "shift"}, {"kind": "missing_values", "check": "missing_alone"}]
    rows = records_to_arrow(RESULTS, [{"findings": findings}, {}, {"findings": []}])
    filled_findings, *other_rows = fill_legacy_values(rows)["findings"].to_pylist()
    assert get_check(filled_findings[0]["check"]).measures_missing
    assert [finding["check"] for finding in filled_findings[1:]] == [None, "missing_alone"]
    assert other_rows == [None, []]


@pytest.mark.parametrize(("positive", "expected_index"), [(None, 1), ("0", 0), ("no", 1)])
def test_a_baseline_gets_the_score_index_that_it_was_fitted_on(positive, expected_index):
    model = ModelConfig(task="binary", score="p", positive=positive)
    old = fill_score_element(BaselineMetadata.model_construct(families={"p": "number"}), model)
    assert old.score_elements == {"p": expected_index}
    for index in (0, 1):
        current = old.model_copy(update={"score_elements": {"p": index}})
        assert fill_score_element(current, model).score_elements == {"p": index}
        assert have_same_score_elements(old, current) == (index == expected_index)


@pytest.mark.parametrize("old_format", [format_1, format_2], ids=["format 1", "format 2"])
def test_runs_has_the_current_columns_so_that_a_failed_migration_can_be_recorded(tmp_path, old_format):
    description = open_store(tmp_path, old_format, "shop").describe_table(RUNS)
    assert set(description.columns) == set(RUNS.column_types)


def test_an_open_break_of_format_1_continues_as_the_same_incident(tmp_path):
    reader = RedactingReader(open_store(tmp_path, format_1, "people"))
    stored_alerts = arrow_to_records(reader.read_table(ALERTS), Alert)
    (stored_alert,) = [alert for alert in stored_alerts if alert.feature == "card"]
    window = Calendar("1d", "UTC").get_window_at(stored_alert.window_end)
    finding = Finding(window.start, WHOLE_TABLE, "card", "new_category", "critical", "", "recent", since=window.start)
    observation = WindowObservation(window, 1, has_rows=True, evaluated_segments=frozenset([WHOLE_TABLE]))

    alerts = derive_alerts("people", [finding], [observation], stored_alerts, now=window.end)

    card_alerts = [(alert.incident_id, alert.incident_state) for alert in alerts if alert.feature == "card"]
    assert card_alerts == [(stored_alert.incident_id, "open")] * 2
