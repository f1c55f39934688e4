"""A registry of the clauses that messages consist of. Text that matches no clause is a failure."""

import ast
import re
from collections.abc import Callable

from scripts.audit.alert_audit import AlertAudit
from scripts.audit.displayed_numbers import ESTIMATE_PATTERN, NUMBER_PATTERN, PERCENT_PATTERN

ClauseCheck = Callable[..., None]
"""Takes the `AlertAudit`, and the text of each field as a keyword argument. An absent optional field is None."""
QUOTED_PATTERN = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_FIELD_PATTERNS = {
    "number": NUMBER_PATTERN,
    "percent": PERCENT_PATTERN,
    "estimate": ESTIMATE_PATTERN,
    "quoted": f"{QUOTED_PATTERN}|null",
    "value": rf"{QUOTED_PATTERN}|(?:near )?{NUMBER_PATTERN}",
    "range": rf"[\[(]{NUMBER_PATTERN}, {NUMBER_PATTERN}[\])]|[<>]?=? {NUMBER_PATTERN}",
    "date": r"\d{4}-\d\d-\d\d",
    "basis": "expected|in the reference",
    "unit": "rows|values",
}
_SEPARATOR = re.compile(r"[.;] |\.$")
_CLAUSES: list[tuple[re.Pattern[str], ClauseCheck]] = []


def register_clause(template: str) -> Callable[[ClauseCheck], ClauseCheck]:
    """Register a check for `template`, a regular expression in which `{name:type}` is a field."""

    def expand_field(match: re.Match[str]) -> str:
        return f"(?P<{match['name']}>{_FIELD_PATTERNS[match['type']]})"

    def register(check: ClauseCheck) -> ClauseCheck:
        pattern = re.sub(r"\{(?P<name>[a-z_]+):(?P<type>[a-z]+)\}", expand_field, template)
        _CLAUSES.append((re.compile(pattern), check))
        return check

    return register


def check_message(audit: AlertAudit) -> None:
    """Check each clause of the alert's message, from left to right. The longest matching clause applies."""
    message = audit.alert.message
    offset = 0
    while offset < len(message):
        matches = [(match, check) for pattern, check in _CLAUSES if (match := pattern.match(message, offset))]
        if matches:
            match, check = max(matches, key=lambda entry: entry[0].end())
            check(audit, **match.groupdict())
        elif not (match := _SEPARATOR.match(message, offset)):
            audit.add_check("statement", False, f"no clause matches {message[offset:]!r}")
            return
        offset = match.end()


def parse_quoted(text: str | None) -> str | None:
    return None if text in (None, "null") else ast.literal_eval(text)
