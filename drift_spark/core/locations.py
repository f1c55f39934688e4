"""Paths and URLs of sources and stores."""

import re


def strip_file_scheme(location: str) -> str:
    """Remove a leading `file:` or `file://`. Any other `location` is unchanged."""
    return re.sub("^file:(//)?", "", location)
