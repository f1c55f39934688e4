"""Describes free text in built-in SQL. Neither the text nor any of its words reaches the driver."""

from collections.abc import Sequence

from drift_spark.core.sql import quote_literal
from drift_spark.spark.profiling.column_sample import sample_reference_rows
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.sources.schema_groups import SchemaGroup
from drift_spark.spark.sql import NULL_TEXT, build_bitset_lookup_sql

MAX_ANALYZED_CHARACTERS = 2000
"""The script and the words come from a prefix of this length, which bounds the cost per row."""
_SAMPLE_ROWS = 50_000
_MAX_VOCABULARY_SIZE = 5000
_MIN_ROWS_PER_WORD = 20
"""A rarer word counts as unknown. Otherwise the vocabulary would overfit the reference, and later windows differ."""
_WORD_HASH_COUNT = 2**17
_WORD = r"[\p{IsHan}\p{IsHiragana}\p{IsKatakana}\p{IsThai}]|[\p{L}\p{M}&&[^\p{IsHan}\p{IsHiragana}\p{IsKatakana}]]+"
"""In scripts without spaces, each character is a word."""
_NON_WHITESPACE = r"(?U)\S"
_LATIN_LETTER = r"\p{IsLatin}"
_NON_LATIN_LETTER = r"[\p{L}&&[^\p{IsLatin}]]"
_PATTERNS_BY_SCRIPT = {
    "Japanese": r"[\p{IsHiragana}\p{IsKatakana}]",
    "Hangul": r"\p{IsHangul}",
    "Han": r"\p{IsHan}",
    "Cyrillic": r"\p{IsCyrillic}",
    "Arabic": r"\p{IsArabic}",
    "Devanagari": r"\p{IsDevanagari}",
    "Bengali": r"\p{IsBengali}",
    "Tamil": r"\p{IsTamil}",
    "Thai": r"\p{IsThai}",
    "Hebrew": r"\p{IsHebrew}",
    "Greek": r"\p{IsGreek}",
}
"""The first pattern that matches determines the script."""


def fit_vocabulary(reference: ReferenceRows, column: str) -> tuple[int, ...]:
    """Return the sorted hashes of the most common words in a sample of `column`. Runs one Spark job."""

    def build_columns(schema_group: SchemaGroup) -> list[str]:
        field = schema_group.find_field(column)
        prefix_sql = _build_prefix_sql(field.sql) if field else NULL_TEXT
        return [f"array_distinct({_build_word_hashes_sql(prefix_sql)}) AS hashes"]

    sample = sample_reference_rows(reference, _SAMPLE_ROWS)
    words = sample.source.select_rows(build_columns, sample.spans).selectExpr("explode(hashes) AS word")
    common_words = words.groupBy("word").count().where(f"`count` >= {_MIN_ROWS_PER_WORD}")
    top_rows = common_words.orderBy(["count", "word"], ascending=False).take(_MAX_VOCABULARY_SIZE)
    return tuple(sorted(word_hash for word_hash, _ in top_rows))


def build_text_descriptors_sql(text_sql: str, vocabulary: Sequence[int]) -> dict[str, str]:
    """Return SQL for each descriptor. For a null or blank text, `empty` is true and the others are null."""
    prefix_sql = _build_prefix_sql(text_sql)
    is_empty = f"coalesce(NOT {prefix_sql} RLIKE {quote_literal(_NON_WHITESPACE)}, true)"
    is_known_word = build_bitset_lookup_sql("word", vocabulary, _WORD_HASH_COUNT)
    unknown_count = f"size(filter(words, word -> NOT {is_known_word}))"
    word_hashes = _build_word_hashes_sql(prefix_sql)
    unknown_fraction = f"transform(array({word_hashes}), words -> {unknown_count} / nullif(size(words), 0))[0]"
    return {
        "empty": is_empty,
        "length": f"IF({is_empty}, NULL, length({text_sql}))",
        "script": f"IF({is_empty}, NULL, {_build_script_sql(prefix_sql)})",
        "unknown_words": f"IF({is_empty}, NULL, coalesce({unknown_fraction}, 1D))",
    }


def _build_prefix_sql(text_sql: str) -> str:
    return f"left(CAST({text_sql} AS STRING), {MAX_ANALYZED_CHARACTERS})"


def _build_word_hashes_sql(text_sql: str) -> str:
    words_sql = f"regexp_extract_all(lower({text_sql}), {quote_literal(_WORD)}, 0)"
    return f"transform({words_sql}, word -> CAST(xxhash64(word) & {_WORD_HASH_COUNT - 1} AS INT))"


def _build_script_sql(text_sql: str) -> str:
    """Return SQL for the name of a text's script.

    It is Latin unless at least a third of the letters are non-Latin, since most languages write some names in Latin.
    """

    def build_match_sql(pattern: str) -> str:
        return f"{text_sql} RLIKE {quote_literal(pattern)}"

    def build_count_sql(pattern: str) -> str:
        return f"regexp_count({text_sql}, {quote_literal(pattern)})"

    branches = [
        f"WHEN NOT {build_match_sql(_NON_LATIN_LETTER)} "
        f"THEN IF({build_match_sql(_LATIN_LETTER)}, 'Latin', 'no letters')",
        f"WHEN {build_count_sql(_LATIN_LETTER)} > 2 * {build_count_sql(_NON_LATIN_LETTER)} THEN 'Latin'",
    ]
    for script, pattern in _PATTERNS_BY_SCRIPT.items():
        branches.append(f"WHEN {build_match_sql(pattern)} THEN '{script}'")
    return f"CASE {' '.join(branches)} ELSE 'another script' END"
