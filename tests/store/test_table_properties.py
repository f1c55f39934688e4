"""The store's tables keep protocol (1, 2), whatever the session's Delta defaults are."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from drift_spark.config.model import StoreConfig
from drift_spark.store.commits import CommitId
from drift_spark.store.filters import in_windows
from drift_spark.store.schema import JOINT_DRIFT
from drift_spark.store.table_properties import TableProperties
from drift_spark.store.writer import DeltaWriter
from tests.stores import read_arrow_table

DEFAULTS_PREFIX = "spark.databricks.delta.properties.defaults."
NON_BOOLEAN_DEFAULTS = {
    "minReaderVersion": "3",
    "minWriterVersion": "7",
    "feature.timestampNtz": "supported",
    "columnMapping.mode": "name",
    "checkpointPolicy": "v2",
    "universalFormat.enabledFormats": "iceberg",
}


def list_feature_switches(spark):
    """Return every `enable*` property of the installed Delta, so that a new release's features are tested too."""
    configs = getattr(getattr(spark._jvm.org.apache.spark.sql.delta, "DeltaConfigs$"), "MODULE$")
    keys = []
    for method in configs.getClass().getMethods():
        if method.getParameterCount() == 0 and method.getReturnType().getSimpleName() == "DeltaConfig":
            keys.append(getattr(configs, method.getName())().key().removeprefix("delta."))
    return [key for key in keys if key.startswith("enable")]


@pytest.fixture
def feature_defaults(spark):
    switches = list_feature_switches(spark)
    assert "enableTypeWidening" in switches
    defaults = dict.fromkeys([*switches, "appendOnly"], "true") | NON_BOOLEAN_DEFAULTS
    for key, value in defaults.items():
        spark.conf.set(DEFAULTS_PREFIX + key, value)
    yield
    for key in defaults:
        spark.conf.unset(DEFAULTS_PREFIX + key)


@pytest.mark.every_spark
@pytest.mark.usefixtures("feature_defaults")
@pytest.mark.parametrize("in_catalog", [False, True], ids=["path", "catalog"])
def test_a_table_inherits_no_feature_from_the_session(spark, tmp_path, request, in_catalog):
    config = StoreConfig(path=str(tmp_path))
    if in_catalog:
        spark.sql(f"CREATE DATABASE feature_defaults LOCATION '{tmp_path}'")
        request.addfinalizer(lambda: spark.sql("DROP DATABASE feature_defaults CASCADE"))
        config = StoreConfig(schema="feature_defaults")
    store = DeltaWriter(spark, config, "shop", "run")
    first_commit = store.commit(JOINT_DRIFT, pa.table({"window_start": [0], "revision": [1]}), CommitId())
    store.commit(JOINT_DRIFT, pa.table({"window_start": [0], "revision": [2]}), first_commit, [in_windows([0])])

    protocol = DeltaTable(tmp_path / JOINT_DRIFT.name).protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)
    assert read_arrow_table(tmp_path / JOINT_DRIFT.name)["revision"].to_pylist() == [2]


def test_an_unknown_override_is_dropped_by_two_overlapping_creates():
    properties = TableProperties()
    created_tables = []

    def execute(statement):
        table_name = statement.split()[0]
        if "delta.enableVariantShredding" not in statement:
            created_tables.append(table_name)
            return
        if table_name == "first":
            properties.create_table(execute, "second")
        raise RuntimeError("[DELTA_UNKNOWN_CONFIGURATION] Unknown configuration: delta.enableVariantShredding")

    properties.create_table(execute, "first")
    assert created_tables == ["second", "first"]
