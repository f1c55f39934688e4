import pytest

from drift_spark.core.sql import quote_display_literal
from drift_spark.spark.sources.expressions.sql_syntax import find_column_references

DISPLAY_LITERALS = {
    "AT&T": "'AT&T'",
    "O'Hare": '"O\'Hare"',
    "Paris, TX": "'Paris, TX'",
    "São Paulo (50%); $5 -- /*": "'São Paulo (50%); $5 -- /*'",
    '12" pipe': "'12\" pipe'",
    "x' OR 'a' = 'a": "\"x' OR 'a' = 'a\"",
    "5'9\"": "'5' || chr(39) || '9\"'",
    "C:\\new\\": "'C:' || chr(92) || 'new' || chr(92)",
    "${spark.app.name}": "'' || chr(36) || '{spark.app.name}'",
    "a\nb": "'a' || chr(10) || 'b'",
    "a\u202eb": "'a' || CAST(X'e280ae' AS STRING) || 'b'",
    "": "''",
}


@pytest.mark.parametrize(("text", "expected_sql"), DISPLAY_LITERALS.items())
def test_display_literal_is_readable_and_compared_as_text(text, expected_sql):
    sql = quote_display_literal(text)
    assert sql == expected_sql
    assert find_column_references(f"partner = {sql}")[0].comparison == "text"
