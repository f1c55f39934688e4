"""The config models. The JSON Schema for editors is generated from them, including their docstrings."""

import hashlib
import os
from collections.abc import Callable
from datetime import datetime
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from drift_spark.config import validators
from drift_spark.config.validators import format_suggestion as format_suggestion
from drift_spark.config.validators import parse_datetime as parse_datetime
from drift_spark.core.calendar.windows import Calendar, parse_duration
from drift_spark.core.columns.class_names import find_positive_index, normalize_class

MAX_FEATURES = 2000
MAX_SEGMENT_COLUMNS = 10
MAX_SEGMENT_VALUES = 500
DATAFRAME_TABLE = "DataFrame"
"""The value of `source.table` when the Python API supplies a DataFrame and the config names no source."""

ConfigDatetime = Annotated[datetime, BeforeValidator(parse_datetime), WithJsonSchema({"type": "string"})]
Duration = Annotated[str, AfterValidator(validators.validate_duration)]
Location = Annotated[str, Field(min_length=1), AfterValidator(validators.reject_variable_references)]
SqlExpression = Annotated[str, Field(min_length=1), AfterValidator(validators.reject_variable_references)]
ScalarString = Annotated[
    str, BeforeValidator(validators.convert_boolean_to_string, json_schema_input_type=str | float | bool)
]
SourceFormat = Literal["delta", "parquet", "orc", "json", "csv"]


class ConfigSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        populate_by_name=True,
        hide_input_in_errors=True,
    )


class SourceConfig(ConfigSection):
    path: Location | None = None
    """A file or directory. A relative path is resolved against the config file's directory."""
    table: Location | None = None
    """A table or view of the catalog."""
    format: SourceFormat | None = None
    """The file format. Default: detected from the files."""
    options: dict[str, ScalarString] = Field(default={}, repr=False)
    """Spark reader options."""
    where: str | None = None
    """A SQL condition that selects the rows to monitor."""
    columns: dict[Annotated[str, Field(min_length=1)], SqlExpression] = {}
    """Spark SQL expressions by name, each usable wherever a column is."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers in CSV or JSON text. The other mark may then group thousands."""
    date_partition: str | None = None
    """A partition column of dates, none earlier than its rows' day. Default: detected when a baseline is frozen."""
    scan: Literal["sql", "arrow"] = "sql"
    """The implementation that counts rows. Both give the same counts."""

    @model_validator(mode="after")
    def _require_path_or_table(self) -> "SourceConfig":
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`")
        return self


class Period(ConfigSection):
    start: ConfigDatetime
    end: ConfigDatetime
    """The end of the period, exclusive."""


class ReferenceConfig(ConfigSection):
    start: ConfigDatetime | None = None
    end: ConfigDatetime | None = None
    """The end of the period, exclusive."""
    source: SourceConfig | None = None
    """A separate table, such as the training set. It need not have the timestamp column."""

    @model_validator(mode="after")
    def _require_period_or_source(self) -> "ReferenceConfig":
        has_start = self.start is not None
        has_end = self.end is not None
        if has_start != has_end or (not has_start and self.source is None):
            raise ValueError("give both `start` and `end`, or a `source`")
        return self


class LabelsConfig(ConfigSection):
    source: SourceConfig | None = None
    """The table that holds the label column. Default: the monitor's source."""
    key: str | list[str] | None = None
    """The columns that join the labels to the monitor's source."""
    time: str | None = None
    """A time column of the labels' table. If a key has several labels, the latest is used."""
    absent_means: ScalarString | None = None
    """The label of a row that has none, once its window has matured."""
    matures_after: Duration = "0d"
    """The time after a window's end before which it gets no performance verdict."""
    horizon: Duration = "90d"
    """How long after it matures a window is still restated."""
    min_labels: int = Field(default=100, ge=1)
    """The minimum number of labels for a performance verdict."""

    @property
    def key_columns(self) -> list[str]:
        if isinstance(self.key, str):
            return [self.key]
        return self.key or []

    @model_validator(mode="after")
    def _require_join_key(self) -> "LabelsConfig":
        if self.source and not self.key:
            raise ValueError("`source` needs `key`, the column that joins labels to rows")
        return self


class ModelConfig(ConfigSection):
    task: Literal["binary", "multiclass", "regression"]
    score: str | None = None
    """The model's output; for a classifier, the probability of the positive class, or a vector of each class's."""
    score_direction: Literal["higher_is_positive", "lower_is_positive"] = "higher_is_positive"
    """Which end of a binary model's score means the positive class."""
    prediction: str | None = None
    version: str | None = None
    """A column that names the model's version. It is a segment column too."""
    label: str | None = None
    positive: ScalarString | None = None
    """The positive class of a binary model. Default: 1 or true."""
    classes: Annotated[list[ScalarString], Field(min_length=2)] | None = None
    """A classifier's labels, in the order of the probabilities in `score`. Default: 0, 1, 2 and so on."""
    labels: LabelsConfig = LabelsConfig()

    @model_validator(mode="after")
    def _validate_columns(self) -> "ModelConfig":
        if not (self.score or self.prediction):
            raise ValueError("give `score`, `prediction` or both")
        if self.classes:
            self._validate_classes(self.classes)
        if self.score_direction == "lower_is_positive" and not (self.task == "binary" and self.score):
            raise ValueError("`score_direction` is for a binary model with a `score`")
        if self.labels.source and not self.label:
            raise ValueError("`labels.source` needs `label`, the name of its label column")
        return self

    def _validate_classes(self, classes: list[str]) -> None:
        if self.task == "regression" or not self.score:
            raise ValueError("`classes` is for a binary or multiclass model with a `score`")
        distinct_classes = set(map(normalize_class, classes))
        if len(distinct_classes) < len(classes):
            raise ValueError("`classes` lists a class twice")
        if self.task != "binary":
            return
        if len(classes) != 2:
            raise ValueError(f"`classes` must list two classes for a binary model, and lists {len(classes)}")
        if find_positive_index(classes, self.positive) is None:
            raise ValueError(f"`positive` must be one of `classes`: {classes[0]!r} or {classes[1]!r}")

    @model_serializer(mode="wrap")
    def _omit_unused_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit the keys that change no stored hash of the settings while they have their default value."""
        fields: dict[str, Any] = serialize(self)
        for name in ("classes", "score_direction"):
            if getattr(self, name) == ModelConfig.model_fields[name].default:
                fields.pop(name, None)
        return fields


class Channel(ConfigSection):
    """A notification channel. Its Apprise URL is a secret, so the config gives only the place to read it from."""

    url_env: Annotated[str, AfterValidator(validators.validate_variable_name)] | None = None
    """The environment variable that holds the URL."""
    url_file: Annotated[str, AfterValidator(validators.validate_secret_path)] | None = None
    """The absolute path of a file on the driver that holds the URL."""
    url: SkipJsonSchema[
        Annotated[Callable[[], str], PlainSerializer(lambda _: "function", when_used="json")] | None
    ] = None
    """A function that returns the URL. It is available only in the Python API."""
    severity: Literal["warning", "critical"] = "warning"
    """The lowest severity that is sent."""

    @property
    def name(self) -> str:
        """The channel's identifier in the `notifications` table and in messages. It never contains the URL."""
        if self.url_env:
            return self.url_env
        if self.url_file:
            return self.url_file
        url_hash = hashlib.sha256(self.read_secret_url().encode()).hexdigest()
        return f"url {url_hash[:8]}"

    def read_secret_url(self) -> str:
        """Return the Apprise URL, or "" if its variable is unset or its file is unreadable."""
        if self.url_file:
            if not os.access(self.url_file, os.R_OK):
                return ""
            return Path(self.url_file).read_text().strip()
        if self.url:
            return self.url().strip()
        return os.environ.get(self.url_env or "", "").strip()

    @model_validator(mode="after")
    def _require_one_url_source(self) -> "Channel":
        url_sources = [source for source in (self.url_env, self.url_file, self.url) if source is not None]
        if len(url_sources) != 1:
            raise ValueError("give `url_env`, the environment variable that holds the URL, or `url_file`")
        return self


class StoreConfig(ConfigSection):
    path: Location | None = None
    """A directory for the tables."""
    schema_: Location | None = Field(default=None, alias="schema")
    """A schema of the catalog for the tables."""
    storage_options: dict[str, ScalarString] | None = Field(default=None, repr=False)
    """Options of delta-rs. If given, even as {}, a remote store is read without Spark."""

    @model_validator(mode="after")
    def _require_path_or_schema(self) -> "StoreConfig":
        if (self.path is None) == (self.schema_ is None):
            raise ValueError("give either `path` or `schema`")
        return self


class BinningConfig(ConfigSection):
    bins: int = Field(default=10, ge=2, le=100)
    """The number of PSI bins of a numeric feature."""
    top_categories: int = Field(default=20, ge=1, le=256)
    """The number of most frequent categories that get a dedicated PSI bin."""
    segment_values: int = Field(default=50, ge=1, le=MAX_SEGMENT_VALUES)
    """The number of values of a segment column that get a separate segment. The remaining values are pooled."""


class AlertsConfig(ConfigSection):
    false_incidents_per_month: float = Field(default=1.0, gt=0, le=100)
    """False incidents that the whole monitor may open in a month, on data that behaves like the reference."""
    min_rows: int = Field(default=300, ge=1)
    """A window or segment with fewer rows is `low_sample`."""
    psi: float = Field(default=0.1, gt=0)
    """The minimum PSI threshold."""
    psi_by_feature: dict[str, Annotated[float, Field(gt=0)]] = {}
    """The minimum PSI threshold of individual features, overriding `psi`."""
    epsilon: float = Field(default=1e-4, gt=0, lt=0.1)
    """The lower bound on both proportions in the PSI formula."""
    holidays: Annotated[str, AfterValidator(validators.validate_holiday_code)] | None = None
    """The country whose public holidays may have unusual numbers of rows, such as US, or a region, such as DE-BY."""

    def compute_false_alarm_rate(self, calendar: Calendar) -> float:
        """Return the expected number of false incidents per window of `calendar`."""
        return self.false_incidents_per_month * calendar.width / parse_duration("1mo")


class ScheduleConfig(ConfigSection):
    delay: Duration = "0m"
    """The time after a window's end at which it becomes due for scoring."""
    lookback: int = Field(default=3, ge=0)
    """The number of most recently scored windows that each run checks for late rows."""
    start: ConfigDatetime | None = None
    """Where scoring begins. Default: the reference's end, or else the source's first row."""
    stale_after: int = Field(default=1, ge=0)
    """The number of due windows without new rows that raises the `stale` alert. 0 disables the alert."""


class Config(ConfigSection):
    """One drift-spark monitor."""

    name: Annotated[str, AfterValidator(validators.validate_monitor_name)]
    """The name that identifies this monitor's rows in the store."""
    source: SourceConfig
    moved_from: Location | None = None
    """The previous absolute path or table name of a source that has moved."""
    timestamp: str
    """The column that assigns a row to a window."""
    timestamp_format: str | None = None
    """A Spark datetime pattern such as dd/MM/yyyy, for text timestamps that are ambiguous."""
    window: Annotated[str, AfterValidator(validators.validate_window)] = "1d"
    """15m, 1h, 6h, 1d, 1w (from Monday) or 1mo."""
    timezone: Annotated[str, AfterValidator(validators.validate_timezone)] = "UTC"
    """The zone of windows, of naive timestamps and of the dates in this file."""
    reference: ReferenceConfig
    calibration: Period | None = None
    """A period of normal source data from which thresholds are learned. Default: the reference."""
    features: Annotated[list[str], Field(min_length=1, max_length=MAX_FEATURES)] | None = None
    """The columns or nested elements to monitor. Default: those that `init` would select."""
    categorical: list[str] = []
    """Numeric columns to treat as categories."""
    text: list[str] = []
    """Free-text columns, which are monitored by length, script and unknown words."""
    embeddings: list[str] = []
    """Vector columns, which are monitored by cluster, distance, topic and norm."""
    segments: list[str] = Field(default=[], max_length=MAX_SEGMENT_COLUMNS)
    """Columns to segment by, each independently of the others."""
    show_values: list[str] = []
    """Columns whose values may be stored and shown, even if they are long-tailed or look like personal data."""
    importance: Annotated[dict[str, float] | str | None, BeforeValidator(validators.parse_importance)] = None
    """Each feature's importance to the model, or the path of a two-column CSV file of them. Default: learned."""
    model: ModelConfig | None = None
    joint: bool = False
    """Whether to test for drift in the joint distribution that no single column shows."""
    notify: list[Channel] = []
    owner: str | None = None
    """The person or team responsible for the monitor, named in notifications."""
    link: str | None = None
    """The URL of the monitor's report or runbook, included in notifications."""
    store: StoreConfig
    binning: BinningConfig = BinningConfig()
    alerts: AlertsConfig = AlertsConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    defaults: str | None = None
    """A YAML file of default settings, which this config extends and overrides."""

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.window, self.timezone)

    @property
    def sources(self) -> list[SourceConfig]:
        """The monitored source, then the reference's and the labels' sources if they are separate."""
        labels_source = self.model.labels.source if self.model else None
        return [source for source in (self.source, self.reference.source, labels_source) if source]

    @property
    def uses_catalog(self) -> bool:
        return bool(self.store.schema_) or any(source.table for source in self.sources)

    @property
    def listed_features(self) -> list[str]:
        """The distinct columns under `features`, `text` and `embeddings`."""
        features = self.features or []
        return list(dict.fromkeys([*features, *self.text, *self.embeddings]))

    @property
    def segment_columns(self) -> list[str]:
        """The distinct columns under `segments` and `model.version`."""
        columns = list(self.segments)
        if self.model and self.model.version:
            columns.append(self.model.version)
        return list(dict.fromkeys(columns))

    @model_validator(mode="after")
    def _require_disjoint_column_types(self) -> "Config":
        columns_by_key = {"categorical": self.categorical, "text": self.text, "embeddings": self.embeddings}
        for first_key, second_key in combinations(columns_by_key, 2):
            shared_columns = set(columns_by_key[first_key]) & set(columns_by_key[second_key])
            if shared_columns:
                raise ValueError(f"{second_key}: {min(shared_columns)!r} is also under `{first_key}`; choose one")
        return self

    @model_validator(mode="after")
    def _require_start_before_end(self) -> "Config":
        for key, period in (("reference", self.reference), ("calibration", self.calibration)):
            if period and period.start and period.end:
                start = self.calendar.to_instant(period.start)
                end = self.calendar.to_instant(period.end)
                if start >= end:
                    raise ValueError(f"{key}.end: must be after `start`; the end is not included")
        return self
