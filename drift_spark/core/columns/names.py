"""Names of elements nested in a column, such as `request.amount`, `features['a.b']` and `probability[1]`."""

import re

PathStep = str | int
"""A key of a map or of a JSON object, a field of a struct, or an array index."""

_LAST_STEP_PATTERN = re.compile(
    r"(?P<container>.+?)"
    r"""(?:\.(?P<plain>[^.\[\]`]+)|\.`(?P<ticked>[^`]+)`|\[(?P<index>[0-9]{1,9})\]"""
    r"""|\['(?P<single>(?:[^']|'')*)'\]|\["(?P<double>[^"]*)"\])""",
    re.DOTALL,
)


def format_element_name(container: str, step: PathStep) -> str:
    """Return the name of the element `step` of `container`. A key with special characters is quoted."""
    if isinstance(step, int):
        return f"{container}[{step}]"
    if re.fullmatch(r"[^.\[\]`'\"]+", step):
        return f"{container}.{step}"
    escaped_key = step.replace("'", "''")
    return f"{container}['{escaped_key}']"


def split_last_step(name: str) -> tuple[str, PathStep] | None:
    """Split `name` into its container and last step, or return None if it is not nested.

    This inverts `format_element_name`, and also accepts steps in backticks or double quotes, as SQL does.
    """
    match = _LAST_STEP_PATTERN.fullmatch(name)
    if match is None:
        return None
    container = match["container"]
    step_syntax = str(match.lastgroup)
    step_text = match[step_syntax]
    if step_syntax == "index":
        return container, int(step_text)
    if step_syntax == "single":
        return container, step_text.replace("''", "'")
    return container, step_text


def is_nested_in(name: str, container: str) -> bool:
    """Return whether `name` is an element of `container` at any depth, ignoring case."""
    prefixes = (f"{container.lower()}.", f"{container.lower()}[")
    return name.lower().startswith(prefixes)


def split_name_into_words(name: str) -> list[str]:
    """Return the lower-case words of `name`. `CustomerID`, `customer_id` and `customer id` give the same result."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced_name.lower())
