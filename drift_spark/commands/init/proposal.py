"""Profiles a table, and optionally a training set, and proposes a config for them."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import date
from itertools import chain
from statistics import median

from pyspark.sql import SparkSession
from pyspark.sql import types as T

from drift_spark.commands.init.holiday_calendar import propose_holidays
from drift_spark.commands.init.name_matching import column_name_to_sql, find_matching_columns
from drift_spark.config.model import AlertsConfig, SourceConfig
from drift_spark.config.template import ConfigProposal
from drift_spark.core.calendar.windows import DAY, Calendar, Window
from drift_spark.core.columns.feature_selection import FeatureSelection
from drift_spark.core.errors import ConfigError
from drift_spark.pipeline.baseline.column_classification import TIME_COLUMN_REASON, has_time_like_name
from drift_spark.pipeline.baseline.feature_selection import select_columns
from drift_spark.pipeline.planning.planner import find_nonempty_windows
from drift_spark.spark.counting.arrow.eligibility import suggest_arrow_scan
from drift_spark.spark.profiling.reference_rows import ReferenceRows
from drift_spark.spark.scanners.selection import create_scanner
from drift_spark.spark.sources.expressions.timestamp_parser import TimestampParser
from drift_spark.spark.sources.source import Source, open_source

_REFERENCE_WINDOWS = {"1h": 7 * 24, "1d": 28, "1w": 26, "1mo": 12}
"""The maximum number of reference windows for each window size, from the shortest size to the longest."""
_MIN_WINDOW_COUNT = 4
_MAX_LISTED_EXCLUSIONS = 12


def propose_config(
    spark: SparkSession,
    config: SourceConfig,
    training: SourceConfig | None,
    timestamp: str | None,
    pattern: str | None,
    zone: str,
    now: float,
) -> ConfigProposal:
    """Propose a window size, a reference period and features for the source `config`.

    `timestamp` names the time column, which is detected if it is None. `pattern` is its format, and `zone` the
    monitor's time zone. With `training`, the features are those of the training set.
    """
    with ExitStack() as exit_stack:
        source = exit_stack.enter_context(closing(open_source(spark, config)))
        timestamp = timestamp or _detect_timestamp_column(source)
        timed_source = source.with_timestamp_parser(TimestampParser(timestamp, pattern, zone))
        index = create_scanner(timed_source).build_window_index(Calendar("1h", zone))
        hourly_counts = {hour: index.row_counts[hour] for hour in find_nonempty_windows(index.row_counts, now)}
        if not hourly_counts:
            raise ConfigError(
                f"timestamp: {timestamp!r} has no timestamp in the past; name another column with --timestamp"
            )

        calendar, row_counts = _choose_calendar(hourly_counts, zone)
        start, end = _choose_reference_period(calendar, row_counts, now)
        reference_counts = {hour: count for hour, count in hourly_counts.items() if start <= hour.start < end}
        reference = ReferenceRows(index.prune_source(reference_counts), (start, end), sum(reference_counts.values()))
        selection = _select_features(reference, timestamp)
        median_row_count = int(median(row_counts.values()))
        proposal = ConfigProposal(timestamp, pattern, calendar, median_row_count, start, end, selection, config)
        if calendar.width <= DAY:
            daily_row_counts = _count_complete_days(calendar, row_counts, now)
            proposal = replace(proposal, holidays=propose_holidays(daily_row_counts, zone))
        if training:
            training_set = exit_stack.enter_context(closing(open_source(spark, training)))
            proposal = _match_training_features(replace(proposal, training_source=training), source, training_set)
        if not proposal.column_selection.features:
            exclusions = list(proposal.column_selection.exclusion_reasons.items())[:_MAX_LISTED_EXCLUSIONS]
            reasons = "; ".join(f"{name}: {reason}" for name, reason in exclusions)
            raise ConfigError(f"There is no column to monitor ({reasons})")
        return replace(proposal, scan_recommendation=suggest_arrow_scan(index.source, config))


def _select_features(rows: ReferenceRows, timestamp: str) -> FeatureSelection:
    """Select the features, and declare numbers with a unit categorical, because a run would otherwise reject them."""
    selection = select_columns(rows, [field.name for field in rows.source.fields], {timestamp: ""})
    classified_names = {*selection.categorical, *selection.text, *selection.embeddings}
    unclassified_names = [name for name in selection.features if name not in classified_names]
    for name, profile in rows.profile_untyped_columns(unclassified_names).items():
        ambiguity = profile.describe_type_ambiguity(name)
        if not ambiguity:
            continue
        if profile.has_unparsed_commas:
            raise ConfigError(ambiguity, example=profile.example)
        selection.categorical.append(name)
    return selection


def _match_training_features(proposal: ConfigProposal, log: Source, training_set: Source) -> ConfigProposal:
    """Select the training set's features, and add `columns` that give each the same name in both sources.

    The training set's name is used, unless it is nested and the log's is not.
    """
    assert proposal.training_source is not None
    selection = _select_features(ReferenceRows.from_source(training_set), proposal.timestamp)
    log_selection = proposal.column_selection
    # Excluded columns are candidates too: a feature that is empty in the log is a fault that the monitor must report.
    excluded_names = [
        name for name in log_selection.exclusion_reasons if not name.endswith(".*") and log.find_field(name)
    ]
    matches = find_matching_columns(training_set, selection.features, log, [*log_selection.features, *excluded_names])
    match_counts = Counter(chain.from_iterable(matches.values()))

    log_columns = {}
    training_columns = {}
    for name, candidates in matches.items():
        if not candidates:
            selection.exclude_column(name, "only in the training set")
            continue
        log_name = candidates[0]
        if log_name.lower() == name.lower():
            continue
        if len(candidates) > 1 or match_counts[log_name] > 1:
            alternatives = " or ".join(map(repr, candidates))
            selection.exclude_column(name, f"it may be {alternatives} in the log; if so, map it under source.columns")
        elif _is_nested(training_set, name) and not _is_nested(log, log_name):
            training_columns[log_name] = column_name_to_sql(training_set, name)
            selection.rename_column(name, log_name)
        else:
            log_columns[name] = column_name_to_sql(log, log_name)

    log_reasons = log_selection.exclusion_reasons | dict.fromkeys(log_selection.features, "only in the log")
    unmatched_reasons = {name: reason for name, reason in log_reasons.items() if name not in match_counts}
    selection.exclusion_reasons = unmatched_reasons | selection.exclusion_reasons
    return replace(
        proposal,
        column_selection=selection,
        source=proposal.source.model_copy(update={"columns": log_columns}),
        training_source=proposal.training_source.model_copy(update={"columns": training_columns}),
    )


def _is_nested(source: Source, name: str) -> bool:
    field = source.find_field(name)
    return bool(field and (field.keys or len(field.path) > 1))


def _detect_timestamp_column(source: Source) -> str:
    """Return a column of a time type, or else a column or key whose values look like times.

    Timestamps are preferred to dates, and then names that suggest a time.
    """
    names = [field.name for field in source.fields if field.type_category == "time"]
    if not names:
        selection = select_columns(ReferenceRows.from_source(source), [field.name for field in source.fields], {})
        names = [name for name, reason in selection.exclusion_reasons.items() if reason == TIME_COLUMN_REASON]
    if not names:
        raise ConfigError(f"{source.location} has no column that looks like a time; name one with --timestamp")
    date_columns = {field.name for field in source.fields if isinstance(field.type, T.DateType)}
    return min(names, key=lambda name: (name in date_columns, not has_time_like_name(name)))


def _choose_calendar(hourly_counts: Mapping[Window, int], zone: str) -> tuple[Calendar, Counter[Window]]:
    """Choose the window size, and return its calendar and its row count per window.

    The choice is the shortest size from one day up that gives enough windows with enough rows each. One hour is
    chosen only if no longer size qualifies.
    """
    counts_by_size: dict[str, Counter[Window]] = {}
    for size in _REFERENCE_WINDOWS:
        calendar = Calendar(size, zone)
        counts_by_size[size] = Counter()
        for hour, row_count in hourly_counts.items():
            counts_by_size[size][calendar.get_window_at(hour.start)] += row_count

    min_rows = AlertsConfig().min_rows
    with_enough_rows = [size for size, counts in counts_by_size.items() if median(counts.values()) >= min_rows]
    with_enough_windows = [size for size, counts in counts_by_size.items() if len(counts) >= _MIN_WINDOW_COUNT]
    suitable_sizes = [size for size in with_enough_rows if size in with_enough_windows]
    if suitable_sizes:
        chosen_size = next((size for size in suitable_sizes if size != "1h"), "1h")
    elif with_enough_rows:
        chosen_size = with_enough_rows[0]
    elif with_enough_windows:
        chosen_size = with_enough_windows[-1]
    else:
        chosen_size = "1d"
    return Calendar(chosen_size, zone), counts_by_size[chosen_size]


def _count_complete_days(calendar: Calendar, row_counts: Mapping[Window, int], now: float) -> Counter[date]:
    """Sum `row_counts` by local date, without the current day."""
    today = calendar.to_local_datetime(now).date()
    daily_row_counts = Counter[date]()
    for window, row_count in row_counts.items():
        day = calendar.to_local_datetime(window.start).date()
        if day < today:
            daily_row_counts[day] += row_count
    return daily_row_counts


def _choose_reference_period(calendar: Calendar, row_counts: Mapping[Window, int], now: float) -> tuple[int, int]:
    """Return [start, end) of the earliest closed windows: at least one, and otherwise at most half of them."""
    windows = [window for window in row_counts if window.end <= now] or list(row_counts)
    starts_mid_window = row_counts[windows[0]] < median(row_counts.values()) / 2
    if len(windows) > 2 and starts_mid_window:
        windows = windows[1:]
    window_count = max(1, min(_REFERENCE_WINDOWS[calendar.window], len(windows) // 2))
    return windows[0].start, windows[window_count - 1].end
