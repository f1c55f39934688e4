"""Isolation of out-of-memory failures between the monitors of one `run`, in a separate JVM with a 1 GB heap."""

import pytest
import yaml

from tests import stores
from tests.processes import CLI_EXECUTABLE, run_process

pytestmark = pytest.mark.slow


def test_long_texts_fit_and_the_monitor_after_one_that_runs_out_of_memory_still_runs(tmp_path):
    rows = stores.generate_days(0, 12)
    stores.write_source_file(tmp_path, "all", rows)
    long_texts = [f"{index:010}" * 10_000 for index in rows.index]  # 1.2 GB in total, which exceeds the heap.
    rows.assign(body=long_texts).to_parquet(tmp_path / "long.parquet")
    sources = {
        "long": {"path": str(tmp_path / "long.parquet")},
        "oversized": {"path": str(tmp_path / "data"), "where": "array_max(sequence(0L, 1000000000 + size)) > 0"},
        "regular": {"path": "data"},
    }
    for name, source in sources.items():
        settings = stores.build_settings(tmp_path, name=name, source=source)
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(settings))

    config_names = [f"{name}.yaml" for name in sources]
    run_process([CLI_EXECUTABLE, "run", *config_names], tmp_path, expected_status=1, SPARK_DRIVER_MEMORY="1g")
    runs = stores.read_store_table(tmp_path, "runs").set_index("monitor")
    assert runs.status.to_dict() == {"oversized": "failed", "long": "succeeded", "regular": "succeeded"}
    assert "out of memory" in runs.error["oversized"]
    assert sum(path.stat().st_size for path in (tmp_path / "store").rglob("*.parquet")) < 1_000_000
