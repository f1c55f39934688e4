"""Parsing of importance files, and feature importance in complete monitor runs."""

import pandas as pd
import pytest
from scipy import special

from drift_spark import DriftError
from drift_spark.core.bins import build_categorical_bin_spec
from drift_spark.core.errors import ConfigError
from drift_spark.pipeline.baseline.importance_file import read_importance
from drift_spark.stats import importance as statistics
from tests.memory.scanner import MemoryScanner
from tests.stores import (
    create_memory_monitor,
    generate_days,
    read_store_table,
    read_table_versions,
    write_source_file,
)

EXPECTED_IMPORTANCE = {"income": 0.4, "Größe": 0.125, "age": -0.05}
SERIES = pd.Series(EXPECTED_IMPORTANCE)
FRAME = SERIES.rename_axis("feature").reset_index(name="importance")
MODEL = {"task": "binary", "score": "p"}


def parse_importance_content(tmp_path, content):
    if isinstance(content, str):
        content = content.encode()
    (tmp_path / "importance.csv").write_bytes(content)
    return read_importance(None, str(tmp_path / "importance.csv"))


@pytest.mark.parametrize(
    "content",
    [
        SERIES.to_csv(),
        SERIES.to_csv(header=False),
        SERIES.to_csv(header=False, sep=";", decimal=","),
        SERIES.to_csv(header=False, sep="\t", decimal=","),
        SERIES.reset_index().to_csv(index=False),
        SERIES.reset_index().to_csv(),
        FRAME.assign(std=0.01).to_csv(),
        FRAME.sort_values("importance").to_csv(),
        FRAME[["importance", "feature"]].to_csv(index=False, quoting=1),
        "\ufeffModel 7;;\r\n;;\r\nfeature;gain;\r\nincome ;40 %;\r\nGröße;12,5 %;\r\n\r\nage;-5 %;\r\nDraft;;\r\n",
    ],
)
def test_pandas_and_spreadsheet_exports_are_parsed(tmp_path, content):
    assert parse_importance_content(tmp_path, content) == pytest.approx(EXPECTED_IMPORTANCE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("income\nage\n", "single column"),
        ("feature,importance\n", "no columns of names and numbers"),
        ("feature,mean,std\na,0.4,0.1\nb,0.2,0.1\n", "3 columns"),
        ("a,0.4\nb,0,2\nc,0.1\n", "more cells"),
        ("name,gain\na,high\nb,0.4\nc,0.1\n", "not a number"),
        ("a;0,4\nb;0.2\nc;0,1\n", "not a number"),
        ("a;1,250\nb;980\n", "decimals or thousands"),
        ("a,0.4\na,0.2\n", "twice"),
        ("a,0.4\n".encode("utf-16"), "UTF-8"),
        (b"a,1\n" * 1_300_000, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_invalid_or_ambiguous_file_is_rejected_with_the_cause(tmp_path, content, cause):
    with pytest.raises(ConfigError, match=rf"importance: \S*importance\.csv .*{cause}"):
        parse_importance_content(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "expected_shares", "expected_unmatched"),
    [
        ("a,6\nb,4\nTotal,10\n", {"a": 0.6, "b": 0.4}, []),
        ("Итого,1\na,0.6\nb,-0.4\n", {"a": 0.6, "b": 0.4}, []),
        ("a,33%\nb,33%\nc,33%\n合計,100%\n", {"a": 1 / 3, "b": 1 / 3, "c": 1 / 3}, []),
        ("a,30%\nb,20%\nGRAND TOTAL:,100%\n", {"a": 0.6, "b": 0.4}, []),
        ("a,6\nb,4\nother,5\nGesamt,15\n", {"a": 0.6, "b": 0.4}, ["other"]),
        ("misspelt,0.5\na,0.3\nb,0.2\n", {"a": 0.6, "b": 0.4}, ["misspelt"]),
        ("a,3\nb,2\nTotal,5\n", {"a": 0.3, "b": 0.2, "total": 0.5}, []),
        ("a,3\ntotal,5\nb,2\nTotal,10\n", {"a": 0.3, "b": 0.2, "total": 0.5}, []),
        ("a,3\ntotal,5\nb,2\ntotal,10\n", {"a": 0.3, "b": 0.2, "total": 0.5}, []),
    ],
)
def test_total_row_is_ignored_and_feature_named_total_counts(tmp_path, content, expected_shares, expected_unmatched):
    bin_specs = [build_categorical_bin_spec(name, ["yes", "no"]) for name in expected_shares]
    shares, unmatched = statistics.normalize_importances(parse_importance_content(tmp_path, content), bin_specs)
    assert shares == pytest.approx(expected_shares, abs=1e-5)
    assert unmatched == expected_unmatched


def test_feature_name_matches_in_decomposed_unicode():
    bin_specs = [build_categorical_bin_spec("Größe", ["S", "M"])]
    assert statistics.normalize_importances({"Gro\u0308ße": 2}, bin_specs) == ({"Größe": 1}, [])


def write_scored_rows(directory):
    rows = generate_days(0, 12)
    write_source_file(directory, "all", rows.assign(p=special.expit(2 * (rows.x - 10) + 2 * (rows.colour == "red"))))


def read_stored_importance(directory):
    baselines = read_store_table(directory, "baselines").query("segment_key.isna()")
    return baselines.set_index("feature").importance.dropna().to_dict()


def test_configured_importance_overrides_learned_importance_until_removed(tmp_path, monkeypatch):
    # Force subsampling, as for a large reference.
    monkeypatch.setattr(statistics, "IMPORTANCE_SAMPLE_ROWS", 900)
    write_scored_rows(tmp_path)
    create_memory_monitor(tmp_path, 11, model=MODEL).run()
    learned = read_stored_importance(tmp_path)
    assert learned == pytest.approx({"x": 0.8, "colour": 0.2, "size": 0, "shop": 0}, abs=0.1)

    (tmp_path / "gain.csv").write_text("feature,gain\nsize,30\nshop_north,10\ngone,5\n")
    monitor_with_file = create_memory_monitor(tmp_path, 11, model=MODEL, importance=str(tmp_path / "gain.csv"))
    assert any("'gone'" in note for note in monitor_with_file.run().notes)
    assert read_stored_importance(tmp_path) == {"x": 0, "colour": 0, "size": 0.75, "shop": 0.25}

    (tmp_path / "gain.csv").unlink()
    version_before = read_table_versions(tmp_path)["baselines"]
    with pytest.raises(DriftError, match=r"importance step failed.*gain\.csv cannot be read"):
        create_memory_monitor(tmp_path, 12, model=MODEL, importance=str(tmp_path / "gain.csv")).run()
    assert read_table_versions(tmp_path)["baselines"] == version_before
    assert read_store_table(tmp_path, "results").window_start.nunique() == 2

    create_memory_monitor(tmp_path, 12, model=MODEL).run()
    assert read_stored_importance(tmp_path) == learned


def test_incident_ranks_features_by_importance_configured_later(scored):
    rows = generate_days(13, 14).astype({"size": float})
    rows.loc[:400, ["x", "size", "colour"]] = None
    write_source_file(scored, "day13", rows)
    for order in (["size", "colour", "x"], ["x", "size", "colour"]):
        create_memory_monitor(scored, 14, importance=dict(zip(order, [5, 2, 1], strict=True))).run()
        assert read_store_table(scored, "incidents").features.map(list).tolist() == [order]


def test_a_failure_to_learn_does_not_fail_the_baseline(tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError("too wide")

    monkeypatch.setattr(MemoryScanner, "sample_binned_rows", raise_memory_error)
    write_scored_rows(tmp_path)
    notes = create_memory_monitor(tmp_path, 11, model=MODEL).baseline().notes
    assert any("could not be learned" in note for note in notes)
    assert read_stored_importance(tmp_path) == {}
