"""The columns of every store table. Users' SQL depends on them: see docs/tables.md.

On the driver, TIMESTAMP_SECONDS is whole epoch seconds and TIMESTAMP_FRACTIONAL is fractional epoch seconds. In Delta
both are timestamps. `migrations.steps` adds a column that is added here to older stores.
"""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

FORMAT_VERSION = 3
FORMAT_PROPERTY = "drift_spark.format_version"


class ColumnType(NamedTuple):
    """A column's type in Delta (`sql`) and on the driver (`arrow`)."""

    sql: str
    arrow: pa.DataType
    field_sql: tuple[tuple[str, str], ...] = ()
    """For a struct or an array of structs, the name and the Delta type of each field."""


TEXT = ColumnType("STRING", pa.string())
INT = ColumnType("INT", pa.int32())
LONG = ColumnType("BIGINT", pa.int64())
DOUBLE = ColumnType("DOUBLE", pa.float64())
BOOLEAN = ColumnType("BOOLEAN", pa.bool_())
TIMESTAMP_SECONDS = ColumnType("TIMESTAMP", pa.int64())
TIMESTAMP_FRACTIONAL = ColumnType("TIMESTAMP", pa.float64())


def _array_type(element_type: ColumnType) -> ColumnType:
    return ColumnType(f"ARRAY<{element_type.sql}>", pa.list_(element_type.arrow), element_type.field_sql)


def _struct_type(**field_types: ColumnType) -> ColumnType:
    sql_fields = ", ".join(f"`{name}`: {field_type.sql}" for name, field_type in field_types.items())
    arrow_fields = [(name, field_type.arrow) for name, field_type in field_types.items()]
    field_sql = tuple((name, field_type.sql) for name, field_type in field_types.items())
    return ColumnType(f"STRUCT<{sql_fields}>", pa.struct(arrow_fields), field_sql)


BIN_STRUCT = _struct_type(label=TEXT, reference_count=LONG, count=LONG, contribution=DOUBLE)
_FIGURE_STRUCT = _struct_type(
    measure=TEXT,
    observed=DOUBLE,
    expected=DOUBLE,
    basis=TEXT,
    selection=TEXT,
    label=TEXT,
    threshold=DOUBLE,
    n_rows=LONG,
    observed_low=DOUBLE,
    observed_high=DOUBLE,
    expected_low=DOUBLE,
    expected_high=DOUBLE,
    first_cell=INT,
    last_cell=INT,
    first_bin=INT,
    last_bin=INT,
    lower=DOUBLE,
    upper=DOUBLE,
    pooled_starts=_array_type(LONG),
    excludes_break=BOOLEAN,
    is_whole_table=BOOLEAN,
)
"""The fields of core.evidence.Figure, in the same order."""
EVIDENCE = _array_type(_FIGURE_STRUCT)
FINDING_STRUCT = _struct_type(
    segment_key=TEXT,
    segment_value=TEXT,
    feature=TEXT,
    kind=TEXT,
    severity=TEXT,
    message=TEXT,
    reference=TEXT,
    observed=DOUBLE,
    expected=DOUBLE,
    first_cell=INT,
    last_cell=INT,
    slice=TEXT,
    cause=TEXT,
    check=TEXT,
    since=LONG,
    rising=BOOLEAN,
    level=DOUBLE,
    tolerance=DOUBLE,
    carried=BOOLEAN,
    normal_rows=LONG,
    magnitude=DOUBLE,
    magnitude_error=DOUBLE,
    is_severe=BOOLEAN,
    evidence=EVIDENCE,
)
"""The fields of core.findings.Finding, except its window."""
_VALUE_PROFILE_STRUCT = _struct_type(
    feature=TEXT,
    quantiles=_array_type(DOUBLE),
    values=_array_type(_struct_type(value=TEXT, n_rows=LONG)),
    point_masses=_array_type(_struct_type(value=DOUBLE, n_rows=LONG)),
    rounded=_array_type(DOUBLE),
    n_finite=LONG,
    n_respelled=LONG,
)
_LEVEL_STRUCT = _struct_type(
    segment_key=TEXT,
    segment_value=TEXT,
    feature=TEXT,
    kind=TEXT,
    window_start=LONG,
    onset=LONG,
    severity=TEXT,
    is_severe=BOOLEAN,
    magnitude=DOUBLE,
    magnitude_error=DOUBLE,
)
"""The fields of incidents.escalation.Level."""


class ColumnDefinition(NamedTuple):
    name: str
    type: ColumnType
    comment: str


@dataclass(frozen=True)
class TableDefinition:
    name: str
    comment: str
    data_columns: tuple[ColumnDefinition, ...]

    @property
    def columns(self) -> tuple[ColumnDefinition, ...]:
        return (_MONITOR, *self.data_columns, *_COMMIT_ID)

    @property
    def column_types(self) -> dict[str, ColumnType]:
        return {column.name: column.type for column in self.columns}

    @property
    def arrow_schema(self) -> pa.Schema:
        """The schema of the columns that a caller supplies. The writer adds `monitor`, `run_id` and `commit_number`."""
        return pa.schema([(column.name, column.type.arrow) for column in self.data_columns])


_MONITOR = ColumnDefinition("monitor", TEXT, "The monitor's name")
_COMMIT_ID = (
    ColumnDefinition("run_id", TEXT, "The run that wrote the row"),
    ColumnDefinition("commit_number", LONG, "Counts the monitor's commits to the table; it orders concurrent writers"),
)
_WINDOW_START = ColumnDefinition("window_start", TIMESTAMP_SECONDS, "The window's first instant")
_WINDOW = (_WINDOW_START, ColumnDefinition("window_end", TIMESTAMP_SECONDS, "The first instant after the window"))
_SEGMENT = (
    ColumnDefinition("segment_key", TEXT, "The segment column; null for the whole table"),
    ColumnDefinition(
        "segment_value",
        TEXT,
        "Its value as text, or as a digest; null for the whole table and for null; (other) when pooled",
    ),
)
_FEATURE = ColumnDefinition("feature", TEXT, "The monitored column")
_BASELINE_VERSION = ColumnDefinition("baseline_version", INT, "The baseline's version, from 1")
_REVISION = ColumnDefinition("revision", INT, "From 1; rises each time the window is restated")
_WRITTEN_AT = ColumnDefinition("written_at", TIMESTAMP_FRACTIONAL, "When this revision was written")
_SUPERSEDED_AT = ColumnDefinition("superseded_at", TIMESTAMP_FRACTIONAL, "When the next revision replaced this one")
_END_REASON = ColumnDefinition(
    "end_reason",
    TEXT,
    "Why the incident ended: recovered, accepted, segment_retired, unmonitored, new_baseline, withdrawn or merged",
)

BASELINES = TableDefinition(
    "baselines",
    "The fitted reference distributions: one row per version, segment and feature",
    (
        _BASELINE_VERSION,
        *_SEGMENT,
        _FEATURE,
        ColumnDefinition("kind", TEXT, "numeric or categorical"),
        ColumnDefinition("role", TEXT, "feature, score or prediction"),
        ColumnDefinition("edges", _array_type(DOUBLE), "The inner PSI edges, ascending; a bin is [lo, hi)"),
        ColumnDefinition(
            "categories", _array_type(TEXT), "The categories with a PSI bin of their own, most frequent first"
        ),
        ColumnDefinition("n_rows", LONG, "Reference rows in the segment"),
        ColumnDefinition("n_missing", LONG, "Rows whose value is null or NaN"),
        ColumnDefinition("cell_cuts", _array_type(DOUBLE), "The inner edges of the finer cells; on whole-table rows"),
        ColumnDefinition("cell_marks", _array_type(DOUBLE), "The reference value beside each cut; on whole-table rows"),
        ColumnDefinition(
            "cell_categories", _array_type(TEXT), "The categories with a cell of their own; on whole-table rows"
        ),
        ColumnDefinition("long_tail", BOOLEAN, "Whether the reference has more categories than cells"),
        ColumnDefinition("cell_counts", _array_type(LONG), "Reference rows per cell; the last cell is missing"),
        ColumnDefinition(
            "window_counts", _array_type(LONG), "The cell counts of each calibration window, concatenated"
        ),
        ColumnDefinition(
            "sample_cells", _array_type(INT), "The cell of each row sampled for joint drift; on whole-table rows"
        ),
        ColumnDefinition("source", TEXT, "The path or table from which the reference was read"),
        ColumnDefinition("source_version", LONG, "The reference's Delta version, if it has one"),
        ColumnDefinition("reference_start", TIMESTAMP_SECONDS, "The reference period's first instant"),
        ColumnDefinition("reference_end", TIMESTAMP_SECONDS, "The first instant after the reference period"),
        ColumnDefinition("reason", TEXT, "Why the baseline was built"),
        ColumnDefinition("created_by", TEXT, "The system user who built the baseline"),
        ColumnDefinition("created_at", TIMESTAMP_FRACTIONAL, "When the row was created"),
        ColumnDefinition(
            "terms", TEXT, "JSON, on one row of each commit: the baseline's metadata and the settings of its fit"
        ),
        ColumnDefinition("digest_key", TEXT, "The monitor's random key for the digests of private values"),
        ColumnDefinition(
            "importance", DOUBLE, "The feature's share of the model's importance, if known; on whole-table rows"
        ),
    ),
)

RESULTS = TableDefinition(
    "results",
    "Current drift metrics: one row per window, segment and feature",
    (
        *_WINDOW,
        *_SEGMENT,
        _FEATURE,
        _BASELINE_VERSION,
        _REVISION,
        ColumnDefinition("n_rows", LONG, "Rows in the window and segment"),
        ColumnDefinition("n_missing", LONG, "Rows whose value is null or NaN"),
        ColumnDefinition("missing_rate", DOUBLE, "n_missing / n_rows"),
        ColumnDefinition("psi", DOUBLE, "Population stability index against the reference"),
        ColumnDefinition("band", TEXT, "stable, moderate (PSI from 0.1) or major (above 0.25)"),
        ColumnDefinition("threshold", DOUBLE, "The PSI above which this row raises an alert by PSI alone"),
        ColumnDefinition("calibrated", BOOLEAN, "Whether the threshold was learned from real windows"),
        ColumnDefinition("status", TEXT, "ok, drift, low_sample, no_data, no_baseline, missing_column or type_changed"),
        ColumnDefinition("js_distance", DOUBLE, "Jensen-Shannon distance over the bins, base 2"),
        ColumnDefinition("ks", DOUBLE, "Kolmogorov-Smirnov statistic over the cells; numeric features"),
        ColumnDefinition("wasserstein", DOUBLE, "Wasserstein distance over the cells, within the reference's range"),
        ColumnDefinition("p_value", DOUBLE, "Chi-square test over the bins; it is not used for alerts"),
        ColumnDefinition(
            "bins", _array_type(BIN_STRUCT), "Each PSI bin's label, reference count, count and share of the PSI"
        ),
        ColumnDefinition("cell_counts", _array_type(LONG), "Rows per cell of the baseline; the last cell is missing"),
        ColumnDefinition("source_version", LONG, "The Delta version of the source that was counted, if it has one"),
        _WRITTEN_AT,
        ColumnDefinition(
            "psi_recent", DOUBLE, "PSI against the recent normal windows, as they were when this one was evaluated"
        ),
        ColumnDefinition(
            "recent_shares", _array_type(DOUBLE), "The recent normal windows' proportion of rows in each bin"
        ),
        ColumnDefinition(
            "counts_revision",
            INT,
            "On a window's first row only, like the next eight: the last revision that changed counts",
        ),
        ColumnDefinition("alert_settings", TEXT, "A hash of the alert settings with which the window was evaluated"),
        ColumnDefinition("segment_columns", _array_type(TEXT), "The segment columns by which it was counted"),
        ColumnDefinition(
            "judged_segments", _array_type(_struct_type(key=TEXT, value=TEXT)), "The segments that could be evaluated"
        ),
        ColumnDefinition(
            "findings", _array_type(FINDING_STRUCT), "The findings of the checks, from which alerts are derived"
        ),
        ColumnDefinition(
            "added_columns", _array_type(TEXT), "Columns that the source did not have when the baseline was built"
        ),
        ColumnDefinition(
            "new_types",
            _array_type(_struct_type(feature=TEXT, type=TEXT)),
            "The new type of each feature whose type changed",
        ),
        ColumnDefinition(
            "new_segments", _array_type(_struct_type(key=TEXT, value=TEXT, n_rows=LONG)), "Segments without a baseline"
        ),
        ColumnDefinition(
            "value_profiles",
            _array_type(_VALUE_PROFILE_STRUCT),
            "The value profiles of flagged features, from the follow-up scan",
        ),
        ColumnDefinition(
            "similar_columns",
            _array_type(_struct_type(feature=TEXT, name=TEXT, psi=DOUBLE)),
            "For a missing feature, the added column with the lowest PSI against its reference",
        ),
        ColumnDefinition("window_verdict", TEXT, "JSON that format 1 kept in place of the columns above; now null"),
        ColumnDefinition("window_facts", TEXT, "As window_verdict"),
    ),
)

RESULTS_HISTORY = TableDefinition(
    "results_history", "Each superseded row of results", (*RESULTS.data_columns, _SUPERSEDED_AT)
)

ALERTS = TableDefinition(
    "alerts",
    "One row per window, segment, feature and kind",
    (
        ColumnDefinition("alert_id", TEXT, "Stays the same when the window is restated"),
        ColumnDefinition(
            "incident_id", TEXT, "Shared by the alerts of one cause, across windows, features and segments"
        ),
        *_WINDOW,
        *_SEGMENT,
        ColumnDefinition("feature", TEXT, "The column; null if the alert is about the whole table or the model"),
        ColumnDefinition("kind", TEXT, "The check that fired"),
        ColumnDefinition("severity", TEXT, "warning or critical"),
        ColumnDefinition("state", TEXT, "active, or withdrawn when a restated window no longer supports it"),
        ColumnDefinition("message", TEXT, "What changed, and from what"),
        ColumnDefinition("incident_state", TEXT, "open or ended"),
        ColumnDefinition(
            "incident_end", TIMESTAMP_SECONDS, "The start of the first window in which the incident no longer held"
        ),
        ColumnDefinition("created_at", TIMESTAMP_FRACTIONAL, "When the alert was first raised"),
        ColumnDefinition("withdrawn_at", TIMESTAMP_FRACTIONAL, "When it was withdrawn"),
        ColumnDefinition(
            "reference", TEXT, "What the window was compared with: frozen or recent; null if with neither"
        ),
        ColumnDefinition("observed", DOUBLE, "The value that the check measured, such as a proportion of the rows"),
        ColumnDefinition("expected", DOUBLE, "The value expected from that reference"),
        ColumnDefinition("incident_type", TEXT, "break, drift or performance"),
        ColumnDefinition(
            "slice", TEXT, "A SQL condition on the source that selects the affected rows, if one was found"
        ),
        ColumnDefinition("importance", DOUBLE, "The feature's share of the model's importance, if known"),
        _BASELINE_VERSION,
        ColumnDefinition("magnitude", DOUBLE, "The distance from normal; comparable between windows of one fault"),
        ColumnDefinition("magnitude_error", DOUBLE, "Its standard error"),
        ColumnDefinition("is_severe", BOOLEAN, "Whether the window shows a severe fault"),
        ColumnDefinition(
            "escalation", TEXT, "Why it is announced: new_cause, critical, severe, grown or recurred; null if it is not"
        ),
        _END_REASON,
        ColumnDefinition("evidence", EVIDENCE, "The figures that the message quotes, the main one first"),
        ColumnDefinition("is_milestone", BOOLEAN, "Internal, like the next four: whether later runs read the row"),
        ColumnDefinition("cause", TEXT, "The key of a tracked break's cause"),
        ColumnDefinition("onset", TIMESTAMP_SECONDS, "The start of the window in which the break began"),
        ColumnDefinition("window_number", LONG, "The incident's number of windows with alerts so far"),
        ColumnDefinition("cooldown", LONG, "The seconds without an alert after which a recurring incident ends"),
    ),
)

INCIDENTS = TableDefinition(
    "incidents",
    "One row per incident, derived from its alerts",
    (
        ColumnDefinition("incident_id", TEXT, "As in alerts"),
        ColumnDefinition("type", TEXT, "break, drift or performance"),
        ColumnDefinition("severity", TEXT, "The highest severity of its alerts so far"),
        ColumnDefinition("state", TEXT, "open, ended, or withdrawn when all its alerts are"),
        ColumnDefinition("features", _array_type(TEXT), "The features of its alerts, the most important first"),
        ColumnDefinition(
            "slice", TEXT, "A SQL condition on the source that selects the affected rows, if one was found"
        ),
        ColumnDefinition("message", TEXT, "The description of the change"),
        *_SEGMENT,
        ColumnDefinition("feature", TEXT, "The feature of its leading alert, whose segment the two columns above give"),
        ColumnDefinition("kinds", _array_type(TEXT), "The kinds of its alerts"),
        ColumnDefinition("since", TIMESTAMP_SECONDS, "The start of its first window"),
        ColumnDefinition("ended", TIMESTAMP_SECONDS, "The start of the first window in which it no longer held"),
        ColumnDefinition("windows", LONG, "The number of windows with one of its alerts"),
        _END_REASON,
    ),
)

PERFORMANCE = TableDefinition(
    "performance",
    "Current model metrics: one row per window, segment and metric",
    (
        *_WINDOW,
        *_SEGMENT,
        _BASELINE_VERSION,
        _REVISION,
        ColumnDefinition("metric", TEXT, "roc_auc, accuracy, f1, rmse and so on"),
        ColumnDefinition("value", DOUBLE, "The metric on the labelled rows"),
        ColumnDefinition("value_low", DOUBLE, "The lower end of its 95% interval"),
        ColumnDefinition("value_high", DOUBLE, "The upper end of its 95% interval"),
        ColumnDefinition("estimate", DOUBLE, "The metric expected from the scores alone; classifiers"),
        ColumnDefinition("reference_value", DOUBLE, "The metric in the reference or calibration period"),
        ColumnDefinition("threshold", DOUBLE, "The worst value that is still within the reference's own range"),
        ColumnDefinition("n_rows", LONG, "Rows in the window and segment"),
        ColumnDefinition("n_labelled", LONG, "Rows with a label and a model output"),
        ColumnDefinition("n_conflicting", LONG, "Rows left unlabelled because their labels disagree"),
        ColumnDefinition("coverage", DOUBLE, "n_labelled / n_rows"),
        ColumnDefinition("verdict", TEXT, "healthy, benign_drift, harmful_drift, check_labels or awaiting_labels"),
        ColumnDefinition("next_action", TEXT, "The recommended action for the verdict"),
        ColumnDefinition(
            "note", TEXT, "Why the value is null or there is no verdict, and which rows the estimate covers"
        ),
        ColumnDefinition(
            "alert", TEXT, "On the metric that raises an alert, its message; a warning while labels are awaited"
        ),
        _WRITTEN_AT,
        ColumnDefinition(
            "alert_magnitude", DOUBLE, "With a drop: the fraction of the way from the reference to chance"
        ),
        ColumnDefinition("alert_magnitude_error", DOUBLE, "The standard error of alert_magnitude"),
        ColumnDefinition("alert_is_severe", BOOLEAN, "Whether the alert is about a severe fault"),
        ColumnDefinition("alert_evidence", EVIDENCE, "The figures that the alert quotes, as in alerts.evidence"),
        ColumnDefinition("value_error", DOUBLE, "The standard error of the value"),
        ColumnDefinition("value_n", DOUBLE, "The sample size behind value_error, such as the positives for recall"),
        ColumnDefinition("value_note", TEXT, "Why the value is null"),
        ColumnDefinition(
            "label_rates",
            _array_type(_array_type(DOUBLE)),
            "Where only some scores get labels, on a segment's first row: the labelled share along each score",
        ),
        ColumnDefinition(
            "results_revision", INT, "On a window's first row only, like the next eight: the revision of results"
        ),
        ColumnDefinition("first_written_at", TIMESTAMP_FRACTIONAL, "When the window was first measured"),
        ColumnDefinition("labelled_at", TIMESTAMP_FRACTIONAL, "When a run first found a label for it"),
        ColumnDefinition("mature", BOOLEAN, "Whether its labels had matured"),
        ColumnDefinition("n_matched", LONG, "Its rows for which any label was found"),
        ColumnDefinition("definition_hash", TEXT, "A hash of the settings that define the label and the model outputs"),
        ColumnDefinition("measuring_hash", TEXT, "A hash of all the settings that affect the values"),
        ColumnDefinition(
            "judging_hash", TEXT, "A hash of the settings and the reference metrics that affect the verdicts"
        ),
        ColumnDefinition("figures_hash", TEXT, "A hash of the window's rows; a new one makes a new revision"),
        ColumnDefinition("window_state", TEXT, "JSON that format 1 kept in place of the columns above; now null"),
    ),
)

PERFORMANCE_HISTORY = TableDefinition(
    "performance_history", "Each superseded row of performance", (*PERFORMANCE.data_columns, _SUPERSEDED_AT)
)

JOINT_DRIFT = TableDefinition(
    "joint_drift",
    "Multivariate checks: one row per window and method",
    (
        *_WINDOW,
        _BASELINE_VERSION,
        ColumnDefinition("revision", INT, "The revision of results that the row belongs to"),
        ColumnDefinition("method", TEXT, "classifier or mmd"),
        ColumnDefinition("value", DOUBLE, "The classifier's held-out AUC, or the squared maximum mean discrepancy"),
        ColumnDefinition("threshold", DOUBLE, "The value above which the window counts as drift"),
        ColumnDefinition(
            "p_value", DOUBLE, "The probability of such a value if the rows were drawn from the reference"
        ),
        ColumnDefinition("status", TEXT, "ok, drift, low_sample or no_data"),
        ColumnDefinition("n_rows", LONG, "Rows sampled from the window"),
        ColumnDefinition(
            "features", _array_type(TEXT), "The features that the classifier relied on, most important first"
        ),
        ColumnDefinition(
            "null_error", DOUBLE, "The value's standard deviation if the rows were drawn from the reference"
        ),
        ColumnDefinition("null_skew", DOUBLE, "The value's skewness in that case"),
    ),
)

RUNS = TableDefinition(
    "runs",
    "One row per run that ended, including failed runs",
    (
        ColumnDefinition("command", TEXT, "baseline, score or run"),
        ColumnDefinition("started_at", TIMESTAMP_FRACTIONAL, "When the run began"),
        ColumnDefinition("finished_at", TIMESTAMP_FRACTIONAL, "When the run ended"),
        ColumnDefinition("status", TEXT, "succeeded or failed"),
        ColumnDefinition("error", TEXT, "The error message of a failed run"),
        _BASELINE_VERSION,
        ColumnDefinition("source_version", LONG, "The Delta version of the source that was read, if it has one"),
        ColumnDefinition("windows_written", INT, "Windows scored or restated"),
        ColumnDefinition("rows_counted", LONG, "Source rows in the windows that were counted"),
        ColumnDefinition("rows_without_time", LONG, "Scanned rows whose timestamp is null or unreadable"),
        ColumnDefinition("stray_rows", LONG, "Scanned rows whose timestamp is far from all others, or in the future"),
        ColumnDefinition("notes", _array_type(TEXT), "The notes that the run printed"),
        ColumnDefinition("config_hash", TEXT, "Changes when the config does"),
        ColumnDefinition("package_version", TEXT, "The release of drift-spark"),
        ColumnDefinition("seen", TEXT, "JSON: the checkpoint, by which the next run skips what has not changed"),
    ),
)

NOTIFICATIONS = TableDefinition(
    "notifications",
    "One row per attempt to deliver a notification, and incident in it",
    (
        ColumnDefinition("channel", TEXT, "The environment variable or the file that holds the URL, or a hash of it"),
        ColumnDefinition("dedup_key", TEXT, "The same for every attempt with the same events"),
        ColumnDefinition("events", _array_type(TEXT), "Each as incident_id:event"),
        ColumnDefinition("status", TEXT, "delivered or failed"),
        ColumnDefinition("attempted_at", TIMESTAMP_FRACTIONAL, "When it was sent"),
        ColumnDefinition("incident_id", TEXT, "The incident of these events; null in rows of formats 1 and 2"),
        ColumnDefinition("levels", _array_type(_LEVEL_STRUCT), "Internal: the magnitudes that were announced"),
    ),
)

ACTIONS = TableDefinition(
    "actions",
    "User actions on alerts: one row per acknowledgement, acceptance, mute or unmute",
    (
        ColumnDefinition("action", TEXT, "acknowledge, accept, mute or unmute"),
        ColumnDefinition("incident_id", TEXT, "The incident that was acknowledged or accepted"),
        ColumnDefinition("severity", TEXT, "Its severity at the time"),
        ColumnDefinition("feature", TEXT, "The feature that is muted; null for all"),
        ColumnDefinition("kind", TEXT, "The kind of alert that is muted; null for all"),
        ColumnDefinition("until", TIMESTAMP_FRACTIONAL, "When the mute ends"),
        ColumnDefinition("reason", TEXT, "The reason that the user gave"),
        ColumnDefinition("created_by", TEXT, "The system user"),
        ColumnDefinition("created_at", TIMESTAMP_FRACTIONAL, "When the action was recorded"),
        ColumnDefinition("window_end", TIMESTAMP_SECONDS, "The end of the incident's latest window at the time"),
        ColumnDefinition("levels", _array_type(_LEVEL_STRUCT), "Internal: the incident's magnitudes at the time"),
        ColumnDefinition("other_onsets", _array_type(LONG), "Internal: the breaks that an acceptance leaves open"),
    ),
)

TABLES = (
    RESULTS,
    RESULTS_HISTORY,
    ALERTS,
    INCIDENTS,
    PERFORMANCE,
    PERFORMANCE_HISTORY,
    JOINT_DRIFT,
    NOTIFICATIONS,
    ACTIONS,
    RUNS,
    BASELINES,
)
