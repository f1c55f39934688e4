"""A monitor's history is protected from a copied config and from the loss of its baselines."""

import re
import shutil
from types import SimpleNamespace

import pytest

from drift_spark import ConfigError, DriftError
from drift_spark.config.load import parse_config
from drift_spark.pipeline.context.source_binding import build_binding, check_binding
from tests import format_1, format_2
from tests.stores import (
    build_settings,
    create_delta_monitor,
    create_memory_monitor,
    create_test_monitor,
    generate_day_rows,
    generate_days,
    get_day_start,
    read_store_table,
    read_table_versions,
    write_source_file,
)


def build_config(source, store, **changes):
    key = "path" if "/" in source else "table"
    required = {"name": "shop", "timestamp": "ts", "reference": {"start": "2024-01-01", "end": "2024-01-11"}}
    return parse_config(required | {"source": {key: source}, "store": {"path": store}} | changes)


def build_baseline(config, is_bound):
    """Return the fields of a stored baseline that the check reads. Formats 1 and 2 stored no binding."""
    binding = build_binding(config) if is_bound else None
    origin = SimpleNamespace(source=config.source.path or config.source.table)
    return SimpleNamespace(metadata=SimpleNamespace(source_binding=binding, scoring_start=0), origin=origin)


@pytest.mark.parametrize("is_bound", [True, False])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("/a/rows", "/a/store"), ("file:///a/rows/", "/a/store")),
        (("/a/rows", "/a/store"), ("/a/rows", "/b/store")),
        (("/a/rows", "/a/out/store"), ("/mnt/b/rows", "/mnt/b/out/store")),
        (("s3a://key:old@lake/rows", "/a/store"), ("s3a://key:new@lake/rows", "/a/store")),
        (("sales.Orders", "/a/store"), ("`sales`.orders", "/a/store")),
        (("/a/rows", "/a/store"), ("DataFrame", "/a/store")),
    ],
)
def test_the_same_source_is_accepted_under_another_spelling_or_mount(before, after, is_bound):
    assert check_binding(build_config(*after), build_baseline(build_config(*before), is_bound)) is False


@pytest.mark.parametrize("is_bound", [True, False])
@pytest.mark.parametrize(
    ("old_source", "new_source"),
    [
        ("/a/rows", "/a/other"),
        ("/a/eu/rows", "/a/us/rows"),
        ("/a/rows", "/b/rows"),
        ("s3a://eu/rows", "s3a://us/rows"),
        ("sales.orders", "sales.returns"),
        ("/a/rows", "sales.rows"),
    ],
)
def test_different_source_is_rejected_unless_moved_from_names_the_bound_source(old_source, new_source, is_bound):
    baseline = build_baseline(build_config(old_source, "/a/store"), is_bound)
    for changes in ({}, {"moved_from": "/a/unrelated"}):
        with pytest.raises(ConfigError, match=re.escape(f"`moved_from: {old_source}`")):
            check_binding(build_config(new_source, "/a/store", **changes), baseline)
    assert check_binding(build_config(new_source, "/a/store", moved_from=old_source), baseline) is True


def test_a_copied_config_writes_nothing_and_a_moved_table_keeps_its_history(scored):
    write_source_file(scored / "other", "all", generate_days(0, 13, shift=3))
    versions_before = read_table_versions(scored)
    copied_monitor = create_memory_monitor(scored, today=13, source=build_settings(scored / "other")["source"])
    for command in (
        copied_monitor.run,
        copied_monitor.score,
        copied_monitor.check,
        lambda: copied_monitor.baseline("a reason"),
    ):
        with pytest.raises(ConfigError, match=r"another `name`.*moved_from") as raised:
            command()
    assert read_table_versions(scored) == versions_before

    write_source_file(scored, "day13", generate_day_rows(13))
    moved_source = {"path": str((scored / "data").rename(scored / "moved"))}
    moved_from = re.search(r"`moved_from: (.*)`", str(raised.value))[1]
    summary = create_memory_monitor(scored, today=14, source=moved_source, moved_from=moved_from).run()
    assert summary.windows_written == {get_day_start(13).timestamp()}
    assert set(read_store_table(scored, "results").revision) == {1}
    assert create_memory_monitor(scored, today=14, source=moved_source).run().windows_written == set()
    with pytest.raises(ConfigError, match="moved_from"):
        create_memory_monitor(scored, today=14).run()


@pytest.mark.parametrize("old_format", [format_1, format_2])
def test_a_copied_config_does_not_migrate_an_older_store(spark, tmp_path, old_format):
    old_format.unpack_store(tmp_path)
    versions_before = read_table_versions(tmp_path)
    copied_monitor = create_test_monitor(spark, tmp_path, today=14, source={"path": str(tmp_path / "other")})
    with pytest.raises(ConfigError, match="Nothing was written"):
        copied_monitor.run()
    assert read_table_versions(tmp_path) == versions_before


def test_results_without_their_baseline_are_rejected_with_recovery_steps(spark, scored_in_delta):
    shutil.rmtree(scored_in_delta / "store" / "baselines")
    results_version = read_table_versions(scored_in_delta)["results"]
    rebinned_monitor = create_delta_monitor(spark, scored_in_delta, today=13, binning={"bins": 4})
    for command in (rebinned_monitor.run, rebinned_monitor.check):
        with pytest.raises(DriftError, match=r"baseline 1, which is missing.*Restore that table.*another `name`"):
            command()
    assert "baselines" not in read_table_versions(scored_in_delta)
    assert read_table_versions(scored_in_delta)["results"] == results_version
