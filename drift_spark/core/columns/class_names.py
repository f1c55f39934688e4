"""Normalization of class names, so that one class compares equal across types and spellings."""

import re

POSITIVE_ALIASES = ("1", "true", "yes")
NEGATIVE_ALIASES = ("0", "-1", "false", "no")
WHOLE_NUMBER_PATTERN = r"^(-?[0-9]+)\.0+$"
"""Matches an integer that was formatted as a float. It is valid in Python and in Java."""
BOOLEAN_CLASSES = {"true": "1", "false": "0"}


def normalize_class(name: str) -> str:
    """Return "2" for "2.0" and " 2", and "1" for "True". Names such as "02", "1.10" and "Cat" are unchanged."""
    trimmed = name.strip(" ")
    return BOOLEAN_CLASSES.get(trimmed.lower()) or re.sub(WHOLE_NUMBER_PATTERN, r"\1", trimmed)


def list_aliases(name: str) -> tuple[str, ...]:
    """Return the lower-case normalized values that denote the binary class `name`."""
    normalized = normalize_class(name).lower()
    if normalized in POSITIVE_ALIASES:
        return POSITIVE_ALIASES
    if normalized in NEGATIVE_ALIASES and normalized != "-1":
        return tuple(alias for alias in NEGATIVE_ALIASES if alias != "-1")
    return (normalized,)


def find_positive_index(classes: list[str], positive: str | None) -> int | None:
    """Return the index of the class `positive` (default: 1, true or yes) in `classes`, or None if it is absent."""
    aliases = list_aliases(positive or "1")
    for index, name in enumerate(classes):
        if normalize_class(name).lower() in aliases:
            return index
    return None
