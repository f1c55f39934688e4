"""A `columns` or `where` expression that throws on one row."""

import traceback

import pandas as pd
import pytest

from drift_spark import DriftError
from drift_spark.config.load import parse_config
from drift_spark.pipeline.context.run_log import RunLog
from drift_spark.pipeline.context.sources import InputFrames, MonitorSources
from tests.stores import (
    build_settings,
    create_memory_monitor,
    create_test_monitor,
    dump_store_text,
    generate_days,
    get_day_start,
    read_store_table,
    write_source_file,
)
from tests.webhook import WEBHOOK_CHANNELS

pytestmark = pytest.mark.usefixtures("memory_store")

SECRET = "Jane Roe"
CAST = "CAST(code AS INT)"


@pytest.fixture(autouse=True)
def enable_ansi_mode(spark):
    previous = spark.conf.get("spark.sql.ansi.enabled")
    spark.conf.set("spark.sql.ansi.enabled", "true")
    yield
    spark.conf.set("spark.sql.ansi.enabled", previous)


@pytest.fixture
def data_path(tmp_path):
    rows = pd.DataFrame({"ts": get_day_start(0), "code": ["1", SECRET, "3"], "quantity": [1, 2, 0]})
    write_source_file(tmp_path, "rows", rows)
    return str(tmp_path / "data")


def scan_and_get_error(spark, config, open_source):
    """Read every column of the source that `open_source` returns, and return the error's message."""
    with pytest.raises(DriftError) as raised, MonitorSources(spark, config, InputFrames(), RunLog("shop")) as sources:
        for schema_group in open_source(sources).schema_groups:
            schema_group.frame.collect()
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


@pytest.mark.parametrize(
    ("columns", "where", "expected_key"),
    [
        ({"good": "quantity + 1", "bad": CAST, "dependent": "bad + 1"}, None, "columns.bad"),
        ({"bad": "10 / quantity"}, None, "columns.bad"),
        ({"bad": "array(1, 2)[quantity]"}, None, "columns.bad"),
        ({"bad": "IF(quantity = 2, raise_error(code), 1)"}, None, "columns.bad"),
        ({"guarded": "1 / quantity", "bad": "1 / (quantity - 1)"}, "quantity > 0", "columns.bad"),
        ({"bad": CAST}, "bad > 0", "columns.bad"),
        ({"good": "quantity + 1"}, f"{CAST} > good", "where"),
        ({}, f"{CAST} > 0", "where"),
    ],
)
def test_error_names_failing_expression_without_value(spark, tmp_path, data_path, columns, where, expected_key):
    config = parse_config(build_settings(tmp_path, source={"path": data_path, "columns": columns, "where": where}))
    message = scan_and_get_error(spark, config, MonitorSources.open_live)
    assert message.startswith(f"source.{expected_key} cannot be evaluated")


def test_error_names_column_that_calls_udf(spark, tmp_path, data_path):
    spark.udf.register("parse_code", lambda code: int(code), "int")
    config = parse_config(build_settings(tmp_path, source={"path": data_path, "columns": {"bad": "parse_code(code)"}}))
    assert scan_and_get_error(spark, config, MonitorSources.open_live).startswith("source.columns.bad ")


def test_error_names_reference_source(spark, tmp_path, data_path):
    config = parse_config(build_settings(tmp_path, reference={"source": {"path": data_path, "columns": {"bad": CAST}}}))
    assert scan_and_get_error(spark, config, MonitorSources.open_reference).startswith("reference.source.columns.bad ")


def test_error_names_labels_source(spark, tmp_path, data_path):
    labels = {"source": {"path": data_path, "columns": {"label": CAST}}, "key": "quantity"}
    model = {"task": "binary", "score": "p", "label": "label", "labels": labels}
    config = parse_config(build_settings(tmp_path, model=model))
    message = scan_and_get_error(spark, config, lambda sources: sources.label_source)
    assert message.startswith("model.labels.source.columns.label ")


def test_failure_in_callers_dataframe_is_not_attributed_to_config(spark, tmp_path, data_path):
    frame = spark.read.parquet(data_path).selectExpr("ts", f"{CAST} AS number")
    config = parse_config(build_settings(tmp_path, source={"path": data_path, "columns": {"good": "number + 1"}}))
    with pytest.raises(Exception, match="CAST_INVALID_INPUT") as raised:  # noqa: SIM117
        with MonitorSources(spark, config, InputFrames(source=frame), RunLog("shop")) as sources:
            sources.open_live().schema_groups[0].frame.collect()
    assert not isinstance(raised.value, DriftError)


def test_failure_in_a_run_is_stored_and_sent_without_value(spark, tmp_path, hook):
    write_source_file(tmp_path, "rows", generate_days(0, 11, n=300).assign(code=SECRET))
    source = {"path": str(tmp_path / "data"), "columns": {"bad": CAST}}
    with pytest.raises(DriftError, match=r"source\.columns\.bad cannot be evaluated"):
        create_test_monitor(spark, tmp_path, today=11, source=source, features=["bad"], notify=WEBHOOK_CHANNELS).run()
    assert read_store_table(tmp_path, "runs").error.iloc[-1].startswith("source.columns.bad ")
    assert hook.received[0]["message"].startswith("source.columns.bad ")
    assert SECRET not in dump_store_text(tmp_path) + str(hook.received)


def test_failed_performance_step_names_labels_column(spark, tmp_path):
    rows = generate_days(0, 11, n=300).assign(p=0.5).reset_index(names="id")
    write_source_file(tmp_path, "rows", rows)
    rows[["id"]].assign(code=SECRET).to_parquet(tmp_path / "labels.parquet")
    labels = {"source": {"path": str(tmp_path / "labels.parquet"), "columns": {"label": CAST}}, "key": "id"}
    model = {"task": "binary", "score": "p"}
    settings = {"today": 11, "features": ["x"], "importance": {}}
    create_memory_monitor(tmp_path, model=model, **settings).run()
    with pytest.raises(DriftError, match=r"performance step failed: model\.labels\.source\.columns\.label "):
        create_test_monitor(spark, tmp_path, model=model | {"label": "label", "labels": labels}, **settings).run()
    assert SECRET not in dump_store_text(tmp_path)
