"""Builds SQL that reads the timestamp column as epoch seconds, independently of the session's time zone.

"Wall-clock seconds" are a local date and time without a zone, counted in seconds since 1970-01-01 00:00:00.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import types as T

from drift_spark.core.calendar.windows import DAY, Calendar
from drift_spark.core.errors import ConfigError
from drift_spark.core.file_groups import FileInfo
from drift_spark.core.sql import quote_literal
from drift_spark.spark.sources.formats.parquet_footers import FileTimeRange
from drift_spark.spark.sources.schema_groups import SchemaGroup, SourceField

DATE_LIKE_PATTERN = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})"
    r"([ T]\d\d?:.*)?"
)
EPOCH_FORMAT = "epoch"
NAIVE_EPOCH_FORMAT = "local_epoch"
_MAX_PRUNING_SPANS = 30
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_MAX_EPOCH = 10**11
"""A number below this is in seconds (until the year 5138); below 1,000 times this, in milliseconds; and so on."""
_MAX_LONG = 2**63 - 1
# An integer in this range is a date in the format yyyyMMdd.
_MIN_INTEGER_DATE = 19000101
_MAX_INTEGER_DATE = 21991231
ISO_DATE_PATTERN = r"^\s*\d{4}-\d\d?-\d\d?"
NAIVE_ISO_PATTERN = ISO_DATE_PATTERN + r"([ T][\d:.]+)?\s*$"
ZONED_ISO_PATTERN = ISO_DATE_PATTERN + r"[ T][\d:.]+ ?(Z|(UTC|GMT)?[-+]\d\d?(:?\d\d)?|UTC|GMT|[A-Za-z]+/[\w/+-]+)\s*$"
"""ISO 8601 with a zone that Spark's cast parses correctly. It reads PST in July as daylight time, and rejects PDT."""
_TIME_ENDINGS = (r":\d\d", " [AP]M", *(rf"\.\d{{{digit_count}}}" for digit_count in range(1, 10)))
_AFTER_TIME = "|".join(f"(?<={ending})" for ending in _TIME_ENDINGS)
ZONE_SUFFIX_PATTERN = rf"(?:{_AFTER_TIME}) ?((?![AP]M)[A-Z]{{1,5}}|[-+](0\d|1[0-4])(:?[0-5]\d)?)\s*$"
"""A zone abbreviation or offset after a time. Python also uses it, so each look-behind has a fixed width."""
_OFFSET_HOURS_BY_ABBREVIATION = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8,
    "HST": -10, "BRT": -3, "SAST": 2, "SGT": 8, "HKT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11,
    "NZST": 12, "NZDT": 13,
}  # fmt: skip
"""UTC offsets. The abbreviations of the monitor's zone take precedence, so CST is UTC+8 in Asia/Shanghai."""
_UNAMBIGUOUS_DATE_FORMATS = (
    "yyyy/M/d",
    "yyyy.M.d",
    "yyyy-M-d",
    "d MMM yyyy",
    "d-MMM-yyyy",
    "d MMMM yyyy",
    "MMM d, yyyy",
    "MMMM d, yyyy",
)
_DATE_FORMATS_BY_DAY_FIRST = {
    None: ("d.M.yyyy",),
    True: ("d.M.yyyy", "d/M/yyyy", "d-M-yyyy"),
    False: ("M.d.yyyy", "M/d/yyyy", "M-d-yyyy"),
}
"""The formats that depend on whether the day precedes the month. The key is None if the order is unknown."""
_SECOND_FRACTION_PATTERN = r"(?<=:\d\d)[.,]\d+"
_ISO_SEPARATOR_PATTERN = r"(?<=\d)T(?=\d)"
_TIME_OF_DAY_FORMAT = "[ h:mm[:ss] a][ H:mm[:ss]]"
_AMBIGUOUS_DATE_PATTERN = re.compile(
    r"\s*\d\d?(?P<separator>[-/. ])\d\d?\1(?P<year>\d+)(?P<time> \d\d?:\d\d(?P<seconds>:\d\d)?)?(?P<am_pm> ?[AP]M)?"
)


@dataclass(frozen=True)
class TimestampParser:
    """The settings that determine each row's time."""

    column: str
    format: str | None
    """A Spark datetime pattern, EPOCH_FORMAT, NAIVE_EPOCH_FORMAT, or None to detect the format of each value."""
    zone: str
    """The time zone of values that have none."""
    date_partition: str | None = None
    """A partition column by which scans may skip files, as from `find_date_partition`."""

    @property
    def pattern(self) -> str | None:
        """`format`, if it is a Spark datetime pattern."""
        return None if self.format in (EPOCH_FORMAT, NAIVE_EPOCH_FORMAT) else self.format

    def get_timestamp_field(self, schema_group: SchemaGroup) -> SourceField:
        """Return the field of `column`. Raise ConfigError if it is missing, unreadable or of an unsupported type."""
        field = schema_group.find_field(self.column)
        if field is None:
            raise ConfigError(f"timestamp: {schema_group.location} has no column {self.column!r}")
        if field.error_message:
            raise ConfigError(f"timestamp: {field.error_message}")
        if field.type_category in ("boolean", "unsupported"):
            raise ConfigError(f"timestamp: {self.column!r} holds {field.type.simpleString()}, which is not a time")
        return field

    def build_epoch_seconds_sql(self, schema_group: SchemaGroup) -> str:
        """Return SQL for the row's time as a BIGINT, which is null if the value is null or unparseable."""
        field = self.get_timestamp_field(schema_group)
        value = field.sql
        if field.type_category == "empty":
            return "CAST(NULL AS BIGINT)"
        if isinstance(field.type, T.TimestampType):
            return f"unix_seconds({value})"
        if isinstance(field.type, T.TimestampNTZType):
            return self._build_localization_sql(_build_wall_seconds_sql(value))
        if isinstance(field.type, T.DateType):
            return self._build_localization_sql(f"unix_date({value}) * {DAY}L")
        if field.type_category == "time":  # Nanoseconds, which Spark reads as a long.
            seconds = f"{value} DIV 1000000000"
            return self._build_localization_sql(seconds) if field.is_naive_nanoseconds else f"({seconds})"
        if self.pattern:
            return self._build_pattern_parsing_sql(f"trim(CAST({value} AS STRING))", self.pattern)
        if field.type_category == "number":
            return self._build_integer_parsing_sql(f"try_cast({value} AS BIGINT)")
        text_format = schema_group.text_format
        day_first = text_format.day_first.get(field.name.lower()) if text_format else None
        return self._build_text_parsing_sql(value, day_first)

    def get_file_time_range(self, schema_group: SchemaGroup, file: FileInfo) -> FileTimeRange | None:
        """Return the range of the rows of `file` in epoch seconds, or None unless its footer determines it exactly."""
        field = self.get_timestamp_field(schema_group)
        if field.is_computed or len(field.path) > 1 or field.type_category != "time":
            return None
        footer_range = schema_group.time_ranges.get(file, {}).get(field.path[0])
        if footer_range is None or not 0 <= footer_range.first <= footer_range.last < _MAX_EPOCH:
            return None
        if not field.is_wall_clock:
            return footer_range
        first = self._localize_wall_seconds(footer_range.first)
        last = self._localize_wall_seconds(footer_range.last)
        if last - first != footer_range.last - footer_range.first:
            # Across a change of UTC offset, the first and the last wall-clock time need not enclose the others.
            return None
        return FileTimeRange(footer_range.row_count, first, last)

    def build_pruning_sql(self, schema_group: SchemaGroup, start: int, end: int | None) -> str:
        """Return a condition on raw columns, by which Spark skips files. Every row in [start, end) satisfies it."""
        field = self.get_timestamp_field(schema_group)
        conditions = [self._build_raw_range_sql(field, start, end)]
        partition = schema_group.find_field(self.date_partition) if self.date_partition else None
        if partition:
            earliest_date = quote_literal(get_earliest_partition_date(start).isoformat())
            if isinstance(partition.type, T.DateType):
                earliest_date = f"DATE{earliest_date}"
            conditions.append(f"{partition.sql} >= {earliest_date} OR {partition.sql} IS NULL")
        return " AND ".join(f"({condition})" for condition in conditions)

    def build_span_pruning_sql(self, schema_group: SchemaGroup, spans: Sequence[tuple[int, int | None]]) -> str:
        """Return a pruning condition that every row in the ascending `spans` satisfies."""
        if len(spans) > _MAX_PRUNING_SPANS:
            spans = [(spans[0][0], spans[-1][1])]
        return " OR ".join(self.build_pruning_sql(schema_group, start, end) for start, end in spans)

    def _build_raw_range_sql(self, field: SourceField, start: int, end: int | None) -> str:
        """Return a condition on the unconverted `field` that holds in [start, end). For text it is always true."""

        def build_range_sql(lower_bound: str, upper_bound: str) -> str:
            if end is None:
                return f"{field.sql} >= {lower_bound}"
            return f"{field.sql} >= {lower_bound} AND {field.sql} < {upper_bound}"

        start_seconds = start
        end_seconds = start if end is None else end
        if isinstance(field.type, T.TimestampType):
            return build_range_sql(f"timestamp_seconds({start_seconds})", f"timestamp_seconds({end_seconds})")

        local_start = min(self._list_local_times(start_seconds))
        local_end = max(self._list_local_times(end_seconds))
        if isinstance(field.type, T.TimestampNTZType):
            return build_range_sql(f"TIMESTAMP_NTZ'{local_start}'", f"TIMESTAMP_NTZ'{local_end}'")
        if isinstance(field.type, T.DateType):
            end_date = (local_end + timedelta(seconds=DAY - 1)).date()
            return build_range_sql(f"DATE'{local_start.date()}'", f"DATE'{end_date}'")
        if field.type_category not in ("number", "time") or (field.type_category == "number" and self.pattern):
            return "true"

        # An integer may be a yyyyMMdd date, or an epoch time in any unit.
        last_date = str(_MAX_INTEGER_DATE) if end is None else f"{local_end:%Y%m%d}"
        conditions = [f"{field.sql} BETWEEN {local_start:%Y%m%d} AND {last_date}"]
        if field.is_naive_nanoseconds or self.format == NAIVE_EPOCH_FORMAT:
            start_seconds = _get_wall_seconds(local_start)
            end_seconds = _get_wall_seconds(local_end)
        if end is None:
            end_seconds = _MAX_EPOCH
        for units_per_second in _UNITS_PER_SECOND:
            lower_bound = min(start_seconds * units_per_second, _MAX_LONG)
            upper_bound = min(end_seconds * units_per_second, _MAX_LONG)
            conditions.append(f"{field.sql} >= {lower_bound} AND {field.sql} < {upper_bound}")
        return " OR ".join(conditions)

    def _list_local_times(self, instant: int) -> list[datetime]:
        """Return the naive local time of `instant` under the UTC offsets of one day earlier and of one day later."""
        calendar = Calendar("1d", self.zone)
        local_times = []
        for shift in (-DAY, DAY):
            shifted_time = calendar.to_local_datetime(instant + shift).replace(tzinfo=None)
            local_times.append(shifted_time - timedelta(seconds=shift))
        return local_times

    def _localize_wall_seconds(self, wall_seconds: int) -> int:
        """Convert wall-clock seconds in `zone` to epoch seconds."""
        local_time = datetime(1970, 1, 1, tzinfo=ZoneInfo(self.zone)) + timedelta(seconds=wall_seconds)
        return int(local_time.timestamp())

    def _build_localization_sql(self, wall_seconds: str) -> str:
        """Return SQL that converts wall-clock seconds in `zone` to epoch seconds."""
        if self.zone == "UTC":
            return f"({wall_seconds})"
        return f"unix_seconds(to_utc_timestamp(timestamp_seconds({wall_seconds}), {quote_literal(self.zone)}))"

    def _build_pattern_parsing_sql(self, text: str, pattern: str) -> str:
        """Return SQL that parses `text` with the Spark datetime `pattern`."""
        pattern_letters = re.sub("'[^']*'", "", pattern)
        has_zone = re.search("[VzOXxZ]", pattern_letters)
        if has_zone:
            return f"unix_seconds(try_to_timestamp({text}, {quote_literal(pattern)}))"
        # Parse as UTC, so that a change of offset in the session's zone cannot shift the value.
        utc_timestamp = f"try_to_timestamp(concat({text}, '@Z'), {quote_literal(pattern + '@X')})"
        return self._build_localization_sql(f"unix_seconds({utc_timestamp})")

    def _build_integer_parsing_sql(self, integer: str) -> str:
        """Return SQL that reads `integer` as a yyyyMMdd date, or as an epoch time whose magnitude gives its unit."""
        date_seconds = self._build_pattern_parsing_sql(f"CAST({integer} AS STRING)", "yyyyMMdd")
        clauses = [f"WHEN {integer} BETWEEN {_MIN_INTEGER_DATE} AND {_MAX_INTEGER_DATE} THEN {date_seconds}"]
        for units_per_second in _UNITS_PER_SECOND:
            seconds = f"{integer} DIV {units_per_second}"
            if self.format == NAIVE_EPOCH_FORMAT:
                seconds = self._build_localization_sql(seconds)
            if units_per_second == _UNITS_PER_SECOND[-1]:
                condition = f"{integer} > 0"
            else:
                min_value = -_MAX_EPOCH // 10 * units_per_second
                max_value = _MAX_EPOCH * units_per_second - 1
                condition = f"{integer} BETWEEN {min_value} AND {max_value}"
            clauses.append(f"WHEN {condition} THEN {seconds}")
        return f"CASE {' '.join(clauses)} END"

    def _build_text_parsing_sql(self, text: str, day_first: bool | None) -> str:
        """Return SQL that parses `text` as ISO 8601, as a number, or else in another common format."""
        naive_seconds = self._build_localization_sql(_build_wall_seconds_sql(f"try_cast({text} AS TIMESTAMP_NTZ)"))
        number_pattern = quote_literal(r"^\d{8,}(\.\d*)?$")
        number_seconds = self._build_integer_parsing_sql(f"try_cast(try_cast({text} AS DECIMAL(38, 9)) AS BIGINT)")
        # A lambda keeps this long SQL out of a scan's generated method, which would be too large to compile.
        lambda_body = self._build_non_iso_parsing_sql("spelt", day_first)
        return (
            f"CASE WHEN {text} RLIKE {quote_literal(NAIVE_ISO_PATTERN)} THEN {naive_seconds} "
            f"WHEN {text} RLIKE {quote_literal(ZONED_ISO_PATTERN)} THEN unix_seconds(try_cast({text} AS TIMESTAMP)) "
            f"WHEN {text} RLIKE {number_pattern} THEN {number_seconds} "
            f"ELSE transform(array({text}), spelt -> {lambda_body})[0] END"
        )

    def _build_non_iso_parsing_sql(self, text: str, day_first: bool | None) -> str:
        """Return SQL that tries each known date format on `text`. An unknown zone abbreviation gives null."""
        suffix = f"regexp_extract({text}, {quote_literal(ZONE_SUFFIX_PATTERN)}, 1)"
        zone_entries = ", ".join(
            f"{quote_literal(name)}, {quote_literal(zone)}" for name, zone in self._get_zones_by_suffix().items()
        )
        zone = f"IF({suffix} RLIKE {quote_literal('^[-+]')}, {suffix}, try_element_at(map({zone_entries}), {suffix}))"

        normalized = f"regexp_replace({text}, {quote_literal(ZONE_SUFFIX_PATTERN)}, '')"
        # Without fractional seconds and ISO's T, one format covers every time of day.
        normalized = f"regexp_replace({normalized}, {quote_literal(_SECOND_FRACTION_PATTERN)}, '')"
        normalized = f"regexp_replace({normalized}, {quote_literal(_ISO_SEPARATOR_PATTERN)}, ' ')"
        normalized = f"concat(trim({normalized}), '@Z')"

        attempts = []
        for date_format in (*_DATE_FORMATS_BY_DAY_FIRST[day_first], *_UNAMBIGUOUS_DATE_FORMATS):
            pattern = quote_literal(f"{date_format}{_TIME_OF_DAY_FORMAT}@X")
            attempts.append(f"try_to_timestamp({normalized}, {pattern})")
        return f"unix_seconds(to_utc_timestamp(coalesce({', '.join(attempts)}), {zone}))"

    def _get_zones_by_suffix(self) -> dict[str, str]:
        """Map each zone abbreviation, and the empty suffix, to a zone id or an offset that Spark accepts."""
        zones = {name: f"{hours:+03d}:00" for name, hours in _OFFSET_HOURS_BY_ABBREVIATION.items()}
        for month in (1, 7):  # Standard time and daylight saving time.
            local_time = datetime(2024, month, 1, tzinfo=ZoneInfo(self.zone))
            zones[f"{local_time:%Z}"] = f"{local_time:%z}"
        zones[""] = self.zone
        return zones


def get_earliest_partition_date(instant: int) -> date:
    """Return the earliest date that `instant`, in epoch seconds, has in any time zone."""
    return date(1970, 1, 1) + timedelta(days=(instant - DAY // 2) // DAY)


def build_timestamp_parse_error(parser: TimestampParser, schema_group: SchemaGroup, example: str) -> ConfigError:
    """Return the error for a mostly unparseable timestamp column, with a fix that suits the value `example`."""
    problem = f"timestamp: most values of {parser.column!r} cannot be read as a time, as in {schema_group.location}"
    return ConfigError(f"{problem}. {_suggest_fix(parser, example)}", example=example[:100])


def _suggest_fix(parser: TimestampParser, example: str) -> str:
    if parser.format:
        return f"Check timestamp_format, which is {parser.format!r}"
    if match := _AMBIGUOUS_DATE_PATTERN.match(example):
        separator = match["separator"]
        year_and_time = _infer_year_and_time_format(match)
        return (
            f"Set timestamp_format: 'd{separator}M{separator}{year_and_time}' if the day comes first, "
            f"or 'M{separator}d{separator}{year_and_time}' if the month does"
        )
    if re.search(r":\d\d(\.\d+)? ?(?![AP]M)[A-Z]{2,5}$", example):
        return "Their zone's abbreviation is unknown or ambiguous: set `timezone` to the zone that uses it"
    return "Set timestamp_format to a Spark datetime pattern, such as 'd/M/yyyy H:mm'"


def _infer_year_and_time_format(match: re.Match[str]) -> str:
    """Return the Spark datetime pattern for what follows the day and the month in an _AMBIGUOUS_DATE_PATTERN match."""
    pattern = "yyyy" if len(match["year"]) == 4 else "yy"
    if match["time"]:
        pattern += " h:mm" if match["am_pm"] else " H:mm"
    if match["seconds"]:
        pattern += ":ss"
    if match["am_pm"]:
        pattern += " a"
    return pattern


def _get_wall_seconds(naive_time: datetime) -> int:
    return int((naive_time - datetime(1970, 1, 1)).total_seconds())


def _build_wall_seconds_sql(timestamp_ntz: str) -> str:
    return f"CAST({timestamp_ntz} - TIMESTAMP_NTZ'1970-01-01 00:00:00' AS BIGINT)"
