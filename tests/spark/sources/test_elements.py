"""Nested elements of a column, and the derived columns that `columns` computes from them."""

import pytest
from pyspark.ml.linalg import Vectors

from drift_spark.config.model import SourceConfig
from drift_spark.core.bins import BinSpec, build_categorical_bin_spec
from drift_spark.core.calendar.windows import ALL_TIME
from drift_spark.core.count_request import CountRequest
from drift_spark.spark.counting.sql_counter import count_with_sql
from drift_spark.spark.sources.expressions.derived_columns import add_derived_columns
from drift_spark.spark.sources.expressions.value_sql import build_category_sql
from drift_spark.spark.sources.source import create_frame_source, open_source


def read_categories(source, names):
    """Return the category of each row, by column name."""

    def build_columns(schema_group):
        return [f"{build_category_sql(schema_group, name)} AS v{index}" for index, name in enumerate(names)]

    rows = source.select_rows(build_columns).collect()
    categories_by_name = {}
    for index, name in enumerate(names):
        categories_by_name[name] = [row[f"v{index}"] for row in rows]
    return categories_by_name


@pytest.mark.every_spark
def test_vector_map_array_struct_and_json_elements_are_read(spark):
    request = r"""{"user": {"age": 7}, "it's": "a", "items": [{"sku": "x"}], "inner": "{\"n\": 2}"}"""
    rows = [
        (Vectors.dense(1, 2, 3), {"a.b": 1.5, "k": 2.0}, {7: "seven"}, [1, 2], request),
        (Vectors.sparse(3, {2: 9}), {}, {}, [5], "not JSON"),
        (None, None, None, None, None),
    ]
    frame = spark.createDataFrame(rows, ["v", "m", "codes", "a", "request"])
    frame = frame.selectExpr("*", "named_struct('m', m, 'v', v) AS s", "array(named_struct('n', a[0])) AS structs")
    expected = {
        "v[1]": ["2", "0", None],
        "v[2]": ["3", "9", None],
        "v[3]": [None, None, None],
        "s.v[2]": ["3", "9", None],
        "M['a.b']": ["1.5", None, None],
        's["m"].k': ["2", None, None],
        "m.K": [None, None, None],
        "codes[7]": ["seven", None, None],
        "a[1]": ["2", None, None],
        "structs[0].n": ["1", "5", None],
        "request.user.age": ["7", None, None],
        "request['it''s']": ["a", None, None],
        "request.items[0].sku": ["x", None, None],
        "request.inner.n": ["2", None, None],
        "second": ["20", None, None],
        "largest": ["3", "9", None],
        "age": ["7", None, None],
        "pair.left": ["2", None, None],
    }
    columns = {
        "second": "a[1] * 10",
        "largest": "array_max(v)",
        "age": "try_cast(get_json_object(request, '$.user.age') AS double)",
        "pair": "named_struct('left', m['k'])",
    }
    if spark.version >= "4":
        frame = frame.selectExpr("*", "try_parse_json(request) AS variant")
        expected |= {"variant.user.age": ["7", None, None], "variant.items[0].sku": ["x", None, None]}
    source = add_derived_columns(create_frame_source(frame), columns, None)
    assert read_categories(source, list(expected)) == expected


@pytest.mark.every_spark
def test_map_and_json_keys_are_counted_at_any_position_in_a_row(spark):
    maps = [{"a": 1.0, "b": 5.0}, {"b": 5.0, "a": 1.0}, {"c": 1.0, "b": 1.0}, {"a": None}, {}, None]
    frame = spark.createDataFrame([(entries,) for entries in maps], "m map<string, double>")
    frame = frame.selectExpr("map_from_entries(IF(m['b'] = 5, reverse(map_entries(m)), map_entries(m))) AS m")
    source = create_frame_source(frame.selectExpr("m", "to_json(m) AS j"))
    bin_specs = [BinSpec(name, "numeric", cuts=(2.0,)) for name in ("m.a", "m.b", "j.a", "j.b")]
    bin_specs.append(build_categorical_bin_spec("m.c", ["1"]))
    counts = count_with_sql(source, CountRequest([ALL_TIME], bin_specs))
    cells_by_name = {
        bin_spec.name: cells[0, 0].tolist() for bin_spec, cells in zip(bin_specs, counts.cells, strict=True)
    }
    assert cells_by_name == {"m.a": [2, 0, 4], "m.b": [1, 2, 3], "j.a": [2, 0, 4], "j.b": [1, 2, 3], "m.c": [1, 0, 5]}


def test_derived_columns_treat_csv_values_as_numbers(spark, tmp_path):
    (tmp_path / "old.csv").write_text("net;cap\n9,5;10\n2,25;1\nNA;3\n")
    (tmp_path / "older.csv").write_text("price;cap\n4,5;2\n")
    csv_source = open_source(spark, SourceConfig(path=str(tmp_path)))
    source = add_derived_columns(csv_source, {"price": "net", "gross": "price * 2", "over": "price > cap"}, "cap > 1")
    values_by_column = read_categories(source, ["gross", "over"])
    csv_source.close()
    assert set(zip(*values_by_column.values(), strict=True)) == {("19", "false"), (None, None), ("9", "true")}
