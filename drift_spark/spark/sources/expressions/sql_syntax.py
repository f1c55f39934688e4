"""Find the columns and functions in a user's Spark SQL expression, with sqlglot's tokenizer.

sqlglot's parser is not used: it rejects some valid Spark SQL, and logs the SQL that it does not support. SQL is never
regenerated either. A rewrite replaces character ranges of the original text, and Spark alone validates the result.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from sqlglot.tokens import Tokenizer

TokenKind = Literal["word", "quoted_name", "string", "number", "symbol"]
ComparisonKind = Literal["text", "number"]

_MULTI_CHARACTER_OPERATORS = ("==", "<>", "!=", "<=>", "<=", ">=", "->", "::")
_PATTERN_OPERATORS = ("LIKE", "ILIKE", "RLIKE", "REGEXP")
_EQUALITY_OPERATORS = ("=", "==", "<>", "!=", "<=>", "IN")
_ORDER_OPERATORS = ("<", "<=", ">", ">=", "BETWEEN")
_NON_COLUMN_PREFIXES = (".", ":", "::", "AS")
"""A name after one of these is a field, a type or an alias."""
_JSON_LOOKUP_FUNCTIONS = ("GET_JSON_OBJECT", "VARIANT_GET", "TRY_VARIANT_GET")
_MAP_LOOKUP_FUNCTIONS = ("ELEMENT_AT", "TRY_ELEMENT_AT")
_NUMBER_LITERAL = re.compile(r"[0-9]+[LSY]|[0-9]+(\.[0-9]*)?(E[-+]?[0-9]+)?(BD|D|F)?", re.IGNORECASE)
"""Spark reads any other token that starts with a digit, such as `30d_sales`, as a name."""
_DATE_PREFIX = re.compile(r"\d{4}-\d\d?-\d")


class SqlToken(NamedTuple):
    kind: TokenKind
    text: str
    """The characters [start, end) of the expression."""
    value: str
    """A string or a quoted name without its quotes and escapes. For other kinds, the same as `text`."""
    start: int
    end: int

    @property
    def keyword(self) -> str:
        """`text` in upper case. That of a string or a quoted name has quotes, and so equals no keyword."""
        return self.text.upper()

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted_name")


class ColumnReference(NamedTuple):
    """A name with its `.field`, `[index]` and `['key']` steps, at the characters [start, end) of an expression.

    Spark reserves almost no keyword, so `AND` is a reference too. The caller's schema decides which ones are columns.
    """

    path: str
    """The whole reference, in the syntax of `SchemaGroup.find_field`."""
    identifiers: tuple[str, ...]
    """The unquoted names before the first subscript."""
    start: int
    end: int
    comparison: ComparisonKind | None
    """The kind of literal that follows its operator. None for a date, for no literal, and after a subscript."""
    lookup_path: str | None
    """The element that it is looked up for, as `m['a']` in `element_at(m, 'a')`."""


def tokenize_sql(sql: str) -> list[SqlToken]:
    """Return the tokens of `sql` without its comments, or no tokens if a quote or a comment is not closed."""
    from sqlglot.errors import TokenError  # Importing sqlglot takes over 100 ms, and most monitors have no SQL.

    # In Spark, a backslash before the line break continues a `--` comment.
    tokenized_sql = sql.replace("\\\n", "\\ ")
    try:
        sqlglot_tokens = _create_tokenizer_class()(dialect="spark").tokenize(tokenized_sql)
    except TokenError:
        return []
    tokens = []
    for token in sqlglot_tokens:
        end = token.end + 1
        text = sql[token.start : end]
        kind = _classify_token(token.token_type.name, text)
        value = token.text if kind in ("string", "quoted_name") else text
        tokens.append(SqlToken(kind, text, value, token.start, end))
    return tokens


def get_keyword(tokens: Sequence[SqlToken], index: int) -> str:
    """Return the `keyword` of the token at `index`, or "" if `index` is negative or past the end."""
    return tokens[index].keyword if 0 <= index < len(tokens) else ""


def list_function_names(sql: str) -> list[str]:
    """Return the lower-case names that precede an opening parenthesis in `sql`."""
    tokens = tokenize_sql(sql)
    return [
        token.value.lower()
        for index, token in enumerate(tokens)
        if token.is_name and get_keyword(tokens, index + 1) == "("
    ]


def find_column_references(sql: str) -> list[ColumnReference]:
    """Return the references of `sql` in order. Functions, typed literals and lambda parameters are not references."""
    tokens = tokenize_sql(sql)
    parameter_indices = _find_lambda_parameter_uses(tokens)
    references = []
    for index, token in enumerate(tokens):
        if not token.is_name or index in parameter_indices or get_keyword(tokens, index - 1) in _NON_COLUMN_PREFIXES:
            continue
        reference = _parse_reference(tokens, index)
        if reference:
            references.append(reference)
    return references


def parse_sole_reference(sql: str) -> ColumnReference | None:
    """Return the reference that is all of `sql`, apart from comments. Return None for any other expression."""
    tokens = tokenize_sql(sql)
    if not tokens or not tokens[0].is_name:
        return None
    reference = _parse_reference(tokens, 0)
    return reference if reference and reference.end == tokens[-1].end else None


def replace_references(sql: str, get_replacement: Callable[[ColumnReference], str | None]) -> str:
    """Return `sql` with each reference replaced, unless its replacement is None. All other text is unchanged."""
    for reference in reversed(find_column_references(sql)):
        replacement = get_replacement(reference)
        if replacement is not None:
            sql = sql[: reference.start] + replacement + sql[reference.end :]
    return sql


@cache
def _create_tokenizer_class() -> "type[Tokenizer]":
    from sqlglot.dialects.spark import Spark

    class ExpressionTokenizer(Spark.Tokenizer):
        # Without keywords, each word is one token. After a column named `show`, the rest would be a single string.
        KEYWORDS = {operator: Spark.Tokenizer.KEYWORDS[operator] for operator in _MULTI_CHARACTER_OPERATORS}  # noqa: RUF012

    return ExpressionTokenizer


def _classify_token(token_type: str, text: str) -> TokenKind:
    if token_type in ("STRING", "RAW_STRING"):
        return "string"
    if token_type == "IDENTIFIER":
        return "quoted_name"
    if text[0].isdigit():
        return "number" if _NUMBER_LITERAL.fullmatch(text) else "word"
    return "word" if token_type == "VAR" else "symbol"


def _get_kind(tokens: Sequence[SqlToken], index: int) -> TokenKind | None:
    return tokens[index].kind if index < len(tokens) else None


def _parse_reference(tokens: Sequence[SqlToken], first_index: int) -> ColumnReference | None:
    """Parse the reference that starts at `first_index`. Return None for a function or a typed literal, as DATE'...'."""
    path = tokens[first_index].text
    identifiers = [tokens[first_index].value]
    has_subscript = False
    index = first_index + 1
    while index + 1 < len(tokens):
        step = tokens[index + 1]
        is_subscript = tokens[index].text == "[" and get_keyword(tokens, index + 2) == "]"
        if tokens[index].text == "." and step.is_name:
            path += f".{step.text}"
            if not has_subscript:
                identifiers.append(step.value)
            index += 2
        elif is_subscript and (step.kind == "string" or step.text.isdigit()):
            path += _format_key_step(step.value) if step.kind == "string" else f"[{step.text}]"
            has_subscript = True
            index += 3
        else:
            break
    if get_keyword(tokens, index) == "(" or _get_kind(tokens, index) == "string":
        return None
    is_keyword = path.upper() in ("END", "NOT")  # As in `CASE ... END = 'a'` and `NOT IN ('a')`.
    comparison = None if has_subscript else _classify_comparison(tokens, index)
    return ColumnReference(
        path=path,
        identifiers=tuple(identifiers),
        start=tokens[first_index].start,
        end=tokens[index - 1].end,
        comparison=None if is_keyword and comparison == "text" else comparison,
        lookup_path=_find_lookup_path(tokens, first_index, index, path),
    )


def _format_key_step(key: str) -> str:
    escaped_key = key.replace("'", "''")
    return f"['{escaped_key}']"


def _classify_comparison(tokens: Sequence[SqlToken], index: int) -> ComparisonKind | None:
    """Classify the operator at `index` by its right operand. Pattern matching and equality with a string are "text"."""
    if get_keyword(tokens, index) == "NOT":
        index += 1
    operator = get_keyword(tokens, index)
    if operator in _PATTERN_OPERATORS:
        return "text"
    if operator not in _EQUALITY_OPERATORS + _ORDER_OPERATORS:
        return None
    index += 1
    if operator == "IN":
        if get_keyword(tokens, index) != "(":
            return None
        index += 1
    if operator in _EQUALITY_OPERATORS and _get_kind(tokens, index) == "string":
        return None if _DATE_PREFIX.match(tokens[index].value) else "text"
    while get_keyword(tokens, index) in ("+", "-", "."):
        index += 1
    return "number" if _get_kind(tokens, index) == "number" else None


def _find_lookup_path(tokens: Sequence[SqlToken], first_index: int, end_index: int, path: str) -> str | None:
    """Return the element's path if the tokens [first_index, end_index) are a container looked up by a literal key."""
    is_first_argument = get_keyword(tokens, first_index - 1) == "(" and get_keyword(tokens, end_index) == ","
    if not is_first_argument or _get_kind(tokens, end_index + 1) != "string":
        return None
    function_name = get_keyword(tokens, first_index - 2)
    key = tokens[end_index + 1].value
    if function_name in _MAP_LOOKUP_FUNCTIONS:
        return path + _format_key_step(key)
    if function_name in _JSON_LOOKUP_FUNCTIONS and key.startswith("$"):
        return path + key.removeprefix("$")
    return None


def _find_lambda_parameter_uses(tokens: Sequence[SqlToken]) -> set[int]:
    """Return the indices of the tokens that declare or use a lambda's parameter, which shadows a column's name."""
    indices = set()
    for arrow_index, arrow in enumerate(tokens):
        if arrow.text != "->" or arrow_index == 0:
            continue
        first_index = arrow_index - 1
        if tokens[first_index].text == ")":
            while first_index > 0 and tokens[first_index].text != "(":
                first_index -= 1
        parameters = {token.value.lower() for token in tokens[first_index:arrow_index] if token.is_name}
        for index in range(first_index, _find_argument_end(tokens, arrow_index)):
            if tokens[index].is_name and tokens[index].value.lower() in parameters:
                indices.add(index)
    return indices


def _find_argument_end(tokens: Sequence[SqlToken], start_index: int) -> int:
    """Return the index of the comma or the parenthesis that ends the function argument around `start_index`."""
    depth = 0
    for index in range(start_index, len(tokens)):
        text = tokens[index].text
        if depth == 0 and text in (",", ")"):
            return index
        if text == "(":
            depth += 1
        elif text == ")":
            depth -= 1
    return len(tokens)
