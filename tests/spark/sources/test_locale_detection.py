"""Decimal marks, separators and the order of day and month are detected once, and no later cell changes them."""

import pytest
from pydantic import TypeAdapter

from drift_spark.core.columns.text_format import TextFormat, merge_text_formats
from drift_spark.spark.sources.formats.csv_layout import detect_csv_layout
from drift_spark.spark.sources.formats.locale_detection import LocaleEvidence, resolve_text_formats


def detect_formats(*texts, stored_format=None):
    separator = None if stored_format is None else stored_format.separator
    layouts = [detect_csv_layout("a.csv", text, {}, separator) for text in texts]
    evidence = [
        LocaleEvidence.from_sample(f"{i}.csv", layout.separator, layout.get_column_samples())
        for i, layout in enumerate(layouts)
    ]
    return resolve_text_formats(evidence, None, stored_format)


def build_stored_format(*texts):
    """Return the merged format of `texts` after the JSON round trip that a baseline applies."""
    adapter = TypeAdapter(TextFormat)
    text_formats, _ = detect_formats(*texts)
    return adapter.validate_json(adapter.dump_json(merge_text_formats(text_formats)))


@pytest.mark.parametrize(
    "text",
    [
        'price,note\n10.143,"1,2"\n11.250,fine\n12.999,good\n',
        'price,note\n10.143,"1,2"\n11.250,"3,4"\n12.999,"5,6"\n',
        "price;note\n10.143;1,2\n11.250;fine\n12.999;good\n",
        "price;note\n10.143;1,2\n11.250;\n12.999;\n",
        "price;note\n10.143;a\n11.250;b\n12.999;c\n1,2;d\n",
    ],
    ids=["among words", "lists", "semicolons", "alone in its column", "among the prices"],
)
def test_an_isolated_comma_does_not_make_a_point_a_thousands_separator(text):
    (text_format,), _ = detect_formats(text)
    assert text_format.get_decimal_mark("price") == "."


def test_other_columns_of_a_german_file_make_a_point_a_thousands_mark():
    (text_format,), notes = detect_formats("units;price\n1.200;1,5\n2.400;2,25\n950;3,75\n")
    assert text_format.get_decimal_mark("units") == ","
    assert text_format.get_decimal_mark("Price") == ","
    assert notes == []


def test_an_ambiguous_decimal_mark_is_reported_in_a_note():
    _, notes = detect_formats("price;n\n10.143;1,2\n11.250;3\n")
    assert "'price' could mark decimals or thousands" in notes[0]


def test_the_stored_format_applies_to_an_ambiguous_file():
    stored_format = build_stored_format("day;price\n31/01/2024;1,5\n")
    (text_format,), notes = detect_formats(
        "day;price\n01/02/2024;1,250\n02/02/2024;1.000\n", stored_format=stored_format
    )
    assert text_format.get_decimal_mark("price") == ","
    assert text_format.day_first == {"day": True}
    assert notes == []


def test_a_later_column_of_commas_does_not_change_the_stored_decimal_mark():
    stored_format = build_stored_format("price;note\n10.143;a\n11.250;b\n")
    (text_format,), _ = detect_formats("price;note\n10.143;1,2\n11.250;3,4\n12.999;5,6\n", stored_format=stored_format)
    assert text_format.get_decimal_mark("price") == "."


def test_a_file_that_contradicts_the_stored_format_uses_its_own_and_is_reported():
    stored_format = build_stored_format("day,price\n31/01/2024,1.5\n")
    (old_format, new_format), notes = detect_formats(
        "day,price\n01/02/2024,1.250\n", "day;price\n02/13/2024;2,5\n", stored_format=stored_format
    )
    assert (old_format.get_decimal_mark("price"), old_format.day_first) == (".", {"day": True})
    assert (new_format.get_decimal_mark("price"), new_format.day_first) == (",", {"day": False})
    assert notes == [
        "1.csv: cells are separated by ';', and were by ',' in the reference",
        "1.csv: 'price' is read with a decimal comma, unlike in the reference",
        "1.csv: 'day' is read with the month first, unlike in the reference",
    ]


def test_without_a_stored_format_a_later_file_does_not_change_an_earlier_one():
    (old_format, new_format), _ = detect_formats("n,price\n1,10.143\n", "n;price\n1;2,5\n")
    assert (old_format.get_decimal_mark("price"), new_format.get_decimal_mark("price")) == (".", ",")


def test_the_stored_separator_breaks_a_tie():
    text = "id;size, colour, make\n1;S, red, a\n"
    assert detect_csv_layout("a.csv", text, {}, None).separator == ","
    assert detect_csv_layout("a.csv", text, {}, ";").separator == ";"
