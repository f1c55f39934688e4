"""The columns that a SQL expression references, and the `where` conditions that the Arrow scan supports."""

import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest
from pyspark.sql import types as T

from drift_spark.config.model import SourceConfig
from drift_spark.spark.counting.arrow.filter_parser import parse_value_filters
from drift_spark.spark.sources.expressions.derived_columns import add_derived_columns
from drift_spark.spark.sources.expressions.sql_syntax import (
    find_column_references,
    list_function_names,
    parse_sole_reference,
    replace_references,
)
from drift_spark.spark.sources.schema_groups import SourceField
from drift_spark.spark.sources.source import open_source

COLUMNS = {"a", "b", "x", "date", "show", "order", "my col", "it`s"}


def mark_columns(sql):
    def get_marked_path(reference):
        return f"<{reference.path}>" if reference.identifiers[0].lower() in COLUMNS else None

    return replace_references(sql, get_marked_path)


@pytest.mark.parametrize(
    "expected",
    [
        "<a> > 0 -- don't use b\nAND <b> = 'x'",
        "<a> -- continued \\\n b\n + <x>",
        "<a> /* it's /* nested */ b */ + <b>",
        "<a> = '-- b' OR <b> = '/*' OR <x> = '*/'",
        r"<a> = 'it\'s b' OR <b> = 'c:\\' OR <x> = " + '"b\'s"',
        r"<a> = r'c:\' OR <b> = R" + '"x"',
        "<`my col`> + <`it``s`> + `a b`",
        "<a.b[0].x> + <a['b.x']> + <a>[<b> + 1].x + f(<a>).b",
        "transform(<a>, x -> X.b + f(x, <b>))[0] + <x>",
        "aggregate(<x>, <a>, (a, `x`) -> a + x + <b>, b -> b + <a>)",
        "date(<date>) > DATE'2024-01-01' AND CAST(<a> AS date) = <b>::date AND <x>:a = x'ff'",
        "<show> = 1 AND <order> by <a>",
        "'\U0001f600é' = <a>\r\n\tAND <b><-1L",
        "a = 'unclosed",
    ],
)
def test_only_columns_are_replaced_and_all_other_text_is_kept(expected):
    sql = expected
    for marker in ("<a", "<b", "<x", "<`", "<date", "<show", "<order"):
        while marker in sql:
            before, _, remainder = sql.partition(marker)
            sql = before + marker[1:] + remainder.replace(">", "", 1)
    assert mark_columns(sql) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("a = '02134'", "text"),
        ("a /* zip */ <> r'0'", "text"),
        ('a not in ("x")', "text"),
        ("a.b NOT ILIKE x", "text"),
        ("a = '2024-01-05'", None),
        ("a > '5'", None),
        ("a = b", None),
        ("a['k'] = 'x'", None),
        ("end = 'x'", None),
        ("a <=> -.5", "number"),
        ("a IN (1L)", "number"),
        ("a NOT BETWEEN 1e3 AND b", "number"),
    ],
)
def test_a_comparison_is_classified_by_its_literal(sql, expected):
    assert find_column_references(sql)[0].comparison == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("get_json_object(a, '$.b[0]')", "a.b[0]"),
        ("TRY_ELEMENT_AT(a.b, '$k')", "a.b['$k']"),
        (r"element_at(a, 'it\'s')", "a['it''s']"),
        ("element_at(a, b)", None),
        ("concat(a, 'b')", None),
    ],
)
def test_a_lookup_with_a_literal_key_names_its_element(sql, expected):
    assert find_column_references(sql)[0].lookup_path == expected


def test_a_name_may_start_with_a_digit():
    references = find_column_references("30d_sales + t.1st + 2e_x > 30d + 1L + 1BD + 1.5e-3F + 1e3 + .5")
    assert [reference.path for reference in references] == ["30d_sales", "t.1st", "2e_x"]


def test_an_expression_that_is_one_reference_is_recognized():
    assert parse_sole_reference('`a`.b["k"][0] -- first').path == "`a`.b['k'][0]"
    assert [parse_sole_reference(sql) for sql in ("a + 1", "a(b)", "'a'", "a[b]", "")] == [None] * 5


def test_functions_in_strings_and_comments_are_not_listed():
    assert list_function_names("EXPLODE (split(a, 'stack(')) -- inline(a)") == ["explode", "split"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("show = 'a AND b' -- don't\nand `k` != -1", [("show", ["a AND b"], False), ("k", ["-1"], True)]),
        ("k NOT IN (1, 20)", [("k", ["1", "20"], True)]),
        ("k = 1 -- AND k = 2", [("k", ["1"], False)]),
        ("-- k = 1", None),
        ("k = 1 AND", None),
        ("k IN ()", None),
        ("k IN (1) OR k IN (2)", None),
        ("k = 1 0", None),
        ("k = 01", None),
        ("k = 1L", None),
        ("k = 1st", None),
        ("k = '1'", None),
        ("show = 'a''b'", None),
        ("show = '${a}'", None),
        ('show = "a"', None),
        ("show = 'a", None),
    ],
)
def test_the_arrow_scan_takes_only_conditions_that_spark_evaluates_alike(where, expected):
    schema = T.StructType([T.StructField("show", T.StringType()), T.StructField("k", T.LongType())])
    fields = {
        "show": SourceField("show", ("show",), "show", T.StringType(), "text"),
        "k": SourceField("k", ("k",), "k", T.LongType(), "number"),
    }
    schema_group = SimpleNamespace(find_field=fields.get, frame=SimpleNamespace(columns=schema.names, schema=schema))
    assert parse_value_filters(where, [schema_group]) == expected


def test_sql_that_sqlglot_cannot_parse_is_not_logged(caplog):
    caplog.set_level(logging.DEBUG)
    for sql in ("SHOW secret", "secret = 'unclosed", "get_json_object(a, '$..secret[')"):
        find_column_references(sql)
    assert "secret" not in caplog.text


def test_sqlglot_is_not_imported_without_an_expression():
    code = "import sys, drift_spark.spark.sources.expressions.sql_syntax; assert 'sqlglot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_csv_columns_are_typed_after_a_comment_and_not_inside_a_lambda(spark, tmp_path):
    (tmp_path / "a.csv").write_text("a,2nd,x\n10,9,01\n9,10,01\n10,9,1\n")
    source = open_source(spark, SourceConfig(path=str(tmp_path / "a.csv")))
    definitions = {"matches": "exists(array('k'), x -> x = 'k')"}
    where = "true -- don't compare as text\nAND a > 2nd AND x = '01'"
    (schema_group,) = add_derived_columns(source, definitions, where).schema_groups
    columns = [schema_group.find_field(name).sql for name in ("a", "matches")]
    assert [tuple(row) for row in schema_group.frame.selectExpr(*columns).collect()] == [("10", True)]
