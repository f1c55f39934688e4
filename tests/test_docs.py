"""Run the documentation's examples unmodified, and check its reference pages and links."""

import re
import typing
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

from drift_spark.config.load import parse_config
from drift_spark.config.model import Config
from drift_spark.store.schema import TABLES
from scripts.document_tables import render_tables_page
from tests import format_1
from tests.stores import get_day_start, read_store_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_config_loads():
    assert parse_config(yaml.safe_load(read_code_blocks("README.md", "yaml")[0])).name == "orders"


def test_the_full_config_example_loads():
    assert parse_config(yaml.safe_load(read_code_blocks("docs/config.md", "yaml")[0])).joint


def find_section_model(field):
    """Return the pydantic model in the annotation of `field`, or None if it has none."""
    for candidate in [field.annotation, *typing.get_args(field.annotation)]:
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            return candidate
    return None


def list_config_keys(model, prefix=""):
    """Return the dotted leaf keys of `model`. A nested `source` section counts as one key."""
    keys = []
    for name, field in model.model_fields.items():
        section_model = find_section_model(field)
        key = prefix + (field.alias or name)
        if section_model and not key.endswith(".source"):
            keys.extend(list_config_keys(section_model, f"{key}."))
        else:
            keys.append(key)
    return keys


def test_every_config_key_is_documented():
    page = (ROOT / "docs" / "config.md").read_text()
    assert [key for key in list_config_keys(Config) if f"`{key}`" not in page] == []


def test_python_examples_run_and_write_results(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in read_code_blocks("docs/python.md", "python"):
        exec(block, {"spark": spark})
    assert (tmp_path / "out" / "drift" / "results").is_dir()


@pytest.mark.slow
def test_a_spark_ml_model_is_monitored_from_its_own_output(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = read_code_blocks("docs/columns.md", "python")
    namespace = {"spark": spark}
    exec(example, namespace)
    monitor = namespace["monitor"]

    results = monitor.table("results").toPandas()
    assert set(results.feature) == {"income", "debt", "probability", "prediction"}
    drifted_features = set(results[results.status == "drift"].feature)
    assert {"income", "probability"} <= drifted_features <= set(results.feature) - {"debt"}

    reference = namespace["scored"].where("ts < TIMESTAMP'2024-01-09 00:00:00Z'")
    reference_rows = reference.select("probability").collect()
    baseline = monitor.table("baselines").where("feature = 'probability'").first()
    assert baseline.cell_marks[-1] == max(row.probability[1] for row in reference_rows)
    assert monitor.table("performance").where("metric = 'roc_auc' AND value > 0.7").count()


def test_sql_cookbook_queries_return_expected_rows(spark, tmp_path):
    format_1.unpack_store(tmp_path)
    query_results = []
    for query in read_code_blocks("docs/sql.md", "sql"):
        for table in TABLES:
            subquery = f"SELECT * FROM delta.`{tmp_path}/store/{table.name}` WHERE monitor = 'shop'"
            query = re.sub(rf"drift\.{table.name}\b", f"({subquery})", query)
        query_results.append(spark.sql(query).collect())
    (
        most_drifted,
        bins,
        drift_starts,
        segments,
        daily_results,
        verdicts,
        missing_rates,
        restatements,
        incident_counts,
        last_runs,
    ) = query_results
    assert (most_drifted[0].feature, most_drifted[0].windows_in_drift) == ("x", 1)
    assert bins[0].label.startswith(">")
    assert (drift_starts[0].feature, drift_starts[0].since.timestamp()) == ("x", get_day_start(12).timestamp())
    assert {(row.segment_value, row.status) for row in segments} == {("north", "drift"), ("south", "drift")}
    assert (len(daily_results), daily_results[0].revision) == (4 * 3, 2)
    performance = read_store_table(tmp_path, "performance")
    assert [row.verdict for row in verdicts] == ["healthy", "benign_drift", "healthy", "healthy"]
    assert verdicts[0].value in set(performance.value)
    assert {row.missing_rate for row in missing_rates} == {0}
    assert [(row.rows_at_first, row.rows_now) for row in restatements] == [(950, 1000)]
    assert [(row.feature, row.incidents) for row in incident_counts] == [("x", 1)]
    assert [(row.monitor, row.last_status) for row in last_runs] == [("shop", "succeeded")]


def test_tables_page_matches_the_schema():
    assert (ROOT / "docs" / "tables.md").read_text() == render_tables_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
