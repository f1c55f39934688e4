"""Rendering of the Jinja templates."""

import math
from dataclasses import replace
from datetime import datetime
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from drift_spark.core.calendar.windows import Calendar
from drift_spark.views.display_labels import get_display_label
from drift_spark.views.formatting import format_count


def render_template(template: str, zone: str, **values: Any) -> str:
    """Render `template` with `values`, which are HTML-escaped. Every time is formatted in the time zone `zone`."""

    def format_time(timestamp: datetime) -> str:
        return f"{timestamp.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}"

    def format_window(start: datetime, calendar: Calendar) -> str:
        return replace(calendar, zone=zone).format_instant(start.timestamp())

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False, "sort_keys": True}
    environment.filters.update(
        format_number=_format_number,
        format_count=format_count,
        format_window=format_window,
        format_time=format_time,
    )
    environment.globals.update(get_label=get_display_label, inline_files=_inline_files, zone=zone)
    return environment.get_template(template).render(values)


def _format_number(value: float | None, format_spec: str = ",.0f") -> str:
    if value is None or not math.isfinite(value):
        return "–"
    return format(value, format_spec)


def _inline_files(*paths: str) -> Markup:
    """Concatenate the files at `paths`, relative to this package, without escaping them."""
    package_directory = files(__package__)
    contents = [package_directory.joinpath(path).read_text(encoding="utf-8") for path in paths]
    return Markup("\n".join(contents))
