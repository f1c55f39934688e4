"""Quoting of user-supplied values and names for SQL text."""

import itertools
import re
from collections.abc import Iterable


def quote_literal(text: str) -> str:
    """Return a SQL string expression for `text` that no quoting mode or ${...} substitution can alter."""
    if re.fullmatch(r"[\w ./:+-]*", text):
        return f"'{text}'"
    return f"CAST(X'{text.encode().hex()}' AS STRING)"


def quote_display_literal(text: str) -> str:
    """Return a readable SQL string expression for `text`, which starts with a string literal.

    It has no escape sequence, since `spark.sql.parser.escapedStringLiterals` changes the meaning of a backslash, and
    Spark 3.5 drops a doubled quote. It has no `${`, which Spark substitutes even in a literal. Text with an apostrophe
    is in double quotes, which a session with `spark.sql.ansi.doubleQuotedIdentifiers` rejects as an unknown column.
    """
    quote = '"' if "'" in text and '"' not in text else "'"
    unsafe_characters = {quote, "\\"}
    if "${" in text:
        unsafe_characters.add("$")

    def is_safe(character: str) -> bool:
        return character.isprintable() and character not in unsafe_characters

    operands = []
    if not text or not is_safe(text[0]):
        operands.append("''")
    for is_safe_run, characters in itertools.groupby(text, is_safe):
        if is_safe_run:
            operands.append(quote + "".join(characters) + quote)
        else:
            operands += map(_build_character_sql, characters)
    return " || ".join(operands)


def _build_character_sql(character: str) -> str:
    if character.isascii():
        return f"chr({ord(character)})"
    return f"CAST(X'{character.encode().hex()}' AS STRING)"


def build_in_list_sql(expression: str, values: Iterable[str]) -> str:
    """Return SQL for `expression IN (values)`, or `false` if `values` is empty."""
    literals = ", ".join(map(quote_literal, values))
    if not literals:
        return "false"
    return f"{expression} IN ({literals})"


def quote_identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def quote_table_name(table_name: str) -> str:
    """Quote each identifier in `catalog.schema.name`. Identifiers that are already quoted are not quoted twice."""
    identifiers = []
    for quoted_name, plain_name in re.findall(r"`((?:[^`]|``)+)`|([^.]+)", table_name):
        name = quoted_name.replace("``", "`") or plain_name
        identifiers.append(quote_identifier(name))
    return ".".join(identifiers)
