"""Locate the rows from which a baseline is built: the reference and the calibration windows."""

from collections.abc import Sequence
from dataclasses import replace

from drift_spark.config.model import Config
from drift_spark.core.calendar.windows import DAY, Calendar, Span, Window
from drift_spark.core.errors import ConfigError
from drift_spark.pipeline.context import baseline_settings
from drift_spark.pipeline.context.sources import MonitorSources
from drift_spark.pipeline.planning import planner
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.source import Source

MAX_CALIBRATION_WINDOWS = 1000
_MONDAY = 0
_FRIDAY = 4
_SATURDAY = 5


def find_reference(
    config: Config, sources: MonitorSources, span: Span | None, now: float, monitored_columns: Sequence[str] = ()
) -> tuple[ReferenceRows, list[Window]]:
    """Return the reference's rows in `span`, and its complete windows, of which it has none without a timestamp.

    Raises ConfigError if the reference is empty or lacks one of `monitored_columns`, which default to those that the
    config names.
    """
    source = sources.open_reference()
    calendar = config.calendar
    if span and span[1] > now:
        raise ConfigError(f"reference.end: {calendar.format_instant(span[1])} is in the future")
    required_columns = monitored_columns or list(baseline_settings.get_column_roles(config, []))
    baseline_settings.validate_source_columns(config, source, required_columns)

    windows = []
    if source.timestamp_parser is None:
        row_count = create_scanner(source).count_rows()
    else:
        index = create_scanner(source).build_window_index(calendar, *(span or ()))
        row_count = index.row_counts.total()
        windows = _list_complete_windows(calendar, span, planner.find_nonempty_windows(index.row_counts, now))
        if span:
            # Files after the period must not contribute columns or types to the reference.
            source = index.prune_source(index.row_counts)
        else:
            row_count += index.null_timestamp_count
    if not row_count:
        raise _build_empty_reference_error(calendar, source, span)
    _validate_reference_features(source, monitored_columns or config.listed_features)
    return ReferenceRows(source, span, row_count), windows


def resolve_date_partition(config: Config, live_source: Source | None) -> str | None:
    """Return `source.date_partition`, or else the date partition column detected in `live_source`, if any."""
    if config.source.date_partition or live_source is None:
        return config.source.date_partition
    span = None if config.reference.source else baseline_settings.get_reference_span(config)
    return create_scanner(live_source).find_date_partition(span)


def find_calibration_windows(
    config: Config, sources: MonitorSources, reference_windows: list[Window], now: float
) -> tuple[list[Window], bool]:
    """Return the calibration windows, and whether they are part of the reference.

    If only some windows of the calibration period overlap the reference, those are dropped.
    """
    if config.calibration is None:
        return reference_windows, True
    calendar = config.calendar
    start = calendar.to_instant(config.calibration.start)
    end = min(calendar.to_instant(config.calibration.end), int(now))
    index = create_scanner(sources.open_live()).build_window_index(calendar, start, end)
    windows = _list_complete_windows(calendar, (start, end), list(index.row_counts))
    if not windows:
        raise ConfigError(f"calibration: the period has no whole window of {config.window} with rows")

    reference_span = baseline_settings.get_reference_span(config) if config.reference.source is None else None
    if not reference_span:
        return windows, False
    reference_start, reference_end = reference_span
    disjoint_windows = [window for window in windows if window.end <= reference_start or window.start >= reference_end]
    if disjoint_windows:
        return disjoint_windows, False
    return windows, True


def _validate_reference_features(source: Source, features: Sequence[str]) -> None:
    """Raise ConfigError if the reference period lacks one of `features`. A struct is present through its fields."""
    names = [
        name for name in features if source.find_field(name) or not baseline_settings.is_container_column(source, name)
    ]
    period_source = replace(source, location="the reference period")
    if problems := period_source.describe_invalid_columns("features", names):
        raise ConfigError(*problems)


def _list_complete_windows(calendar: Calendar, span: Span | None, nonempty_windows: Sequence[Window]) -> list[Window]:
    """Return the windows that `span` contains, from the first to the last of `nonempty_windows`.

    An adjacent empty weekend is included, since it may be the only evidence that weekends are idle. Other empty
    windows at the ends may predate the table or still be loading. The range is limited to the last
    MAX_CALIBRATION_WINDOWS + 1 window widths.
    """
    if not nonempty_windows:
        return []
    start = nonempty_windows[0].start
    end = nonempty_windows[-1].end
    if span:
        if calendar.width <= DAY:
            start, end = _extend_over_weekends(calendar, start, end)
        start = max(span[0], start)
        end = min(span[1], end)
    start = max(start, end - (MAX_CALIBRATION_WINDOWS + 1) * calendar.width)
    return calendar.get_contained_windows(start, end)


def _extend_over_weekends(calendar: Calendar, start: int, end: int) -> Span:
    """Move a `start` on a Monday back to Saturday, and an `end` on a Friday or Saturday forward to Monday."""
    weeks = Calendar("1w", calendar.zone)
    days = Calendar("1d", calendar.zone)
    if calendar.to_local_datetime(start).weekday() == _MONDAY:
        sunday = days.get_window_at(weeks.get_window_at(start).start - 1)
        start = days.get_window_at(sunday.start - 1).start
    if calendar.to_local_datetime(end - 1).weekday() in (_FRIDAY, _SATURDAY):
        end = weeks.get_window_at(end - 1).end
    return start, end


def _build_empty_reference_error(calendar: Calendar, source: Source, span: Span | None) -> ConfigError:
    """Return an error that gives the source's time range, if the source has rows outside `span`."""
    if not span:
        return ConfigError(f"reference: {source.location} has no rows")
    nonempty_windows = list(create_scanner(source).build_window_index(calendar).row_counts)
    if not nonempty_windows:
        return ConfigError(f"reference: {source.location} has no rows with a time")
    first = calendar.format_instant(nonempty_windows[0].start)
    last = calendar.format_instant(nonempty_windows[-1].start)
    return ConfigError(f"reference: the period has no rows; those of {source.location} run from {first} to {last}")
