"""`scan: arrow` is suggested for a large eligible source, and reports why another source is ineligible."""

import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from drift_spark import ConfigError, Monitor
from drift_spark.commands.init.proposal import propose_config
from drift_spark.config.model import SourceConfig
from drift_spark.core.bins import (
    BinSpec,
)
from drift_spark.core.calendar.windows import DAY
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.arrow import eligibility
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import open_source
from tests.deployed import write_source_and_config
from tests.spark.counting.scan_comparison import count_and_compare_scans, open_arrow_source


@pytest.mark.slow
def test_check_and_init_suggest_the_arrow_scan_for_a_large_source(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(eligibility, "LARGE_SOURCE_BYTES", 1)
    monitor = Monitor(spark, write_source_and_config(tmp_path))
    assert any("`scan: arrow`" in note for note in monitor.check().notes)
    proposal = propose_config(spark, monitor.config.source, None, None, None, "UTC", time.time())
    assert "`scan: arrow`" in proposal.scan_recommendation


def test_a_text_timestamp_makes_every_feature_fall_back_to_sql_with_a_note(spark, tmp_path):
    pq.write_table(pa.table({"at": ["1970-01-01 03:00"], "x": [1.0]}), tmp_path / "rows.parquet")
    request = CountRequest([(0, DAY)], [BinSpec("x", "numeric", cuts=(0.5,))])
    source = open_arrow_source(spark, tmp_path, TimestampParser("at", None, "UTC"))
    counts, notes = count_and_compare_scans(source, request)
    assert counts.row_counts.tolist() == [[1]]
    assert "cannot read 'at'" in notes[0]


def test_the_arrow_scan_is_suggested_only_for_a_large_source(spark, tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "rows.parquet")
    config = SourceConfig(path=str(tmp_path / "rows.parquet"))
    source = open_source(spark, config)
    assert eligibility.suggest_arrow_scan(source, config) is None
    monkeypatch.setattr(eligibility, "LARGE_SOURCE_BYTES", 1)
    assert "`scan: arrow`" in eligibility.suggest_arrow_scan(source, config)


def test_an_ineligible_source_is_rejected_with_the_reason(spark, tmp_path):
    table = pa.table({"x": [1, 2]})
    pq.write_table(table, tmp_path / "rows.parquet")
    (tmp_path / "rows.csv").write_text("x,y\n1,2\n")
    write_deltalake(tmp_path / "deletion_vectors", table, configuration={"delta.enableDeletionVectors": "true"})
    spark.range(1).createOrReplaceTempView("arrow_scan_view")
    parquet_path = str(tmp_path / "rows.parquet")
    settings_by_reason = {
        "deletion vectors": {"path": str(tmp_path / "deletion_vectors")},
        "not Parquet": {"path": str(tmp_path / "rows.csv")},
        "a view": {"table": "arrow_scan_view"},
        "`where`": {"path": parquet_path, "where": "x % 2 = 0"},
        "'datetimeRebaseMode'": {"path": parquet_path, "options": {"datetimeRebaseMode": "LEGACY"}},
    }
    for reason, settings in settings_by_reason.items():
        config = SourceConfig(**settings, scan="arrow")
        source = open_source(spark, config)
        with pytest.raises(ConfigError, match=reason):
            eligibility.apply_scan_config(source, config)
        source.close()
