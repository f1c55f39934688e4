"""Cases that measure how drift-spark's time and memory grow with its input."""

from collections.abc import Iterator

from speed.columns import SEGMENT_CARDINALITY, SEGMENT_COLUMNS
from speed.data import TableSpec
from speed.inputs import (
    FEATURE_COUNT_VARIANTS,
    HUGE,
    LARGE,
    MANY_WINDOWS,
    MEDIUM,
    SHAPE_VARIANTS,
    WIDE,
    build_monitor_spec,
)
from speed.job import Job
from speed.measure import Measurement
from speed.output import ResultRow
from speed.runner import CONFIG_FILE, Runner

WIDE_MIN_ROWS = 20
"""`alerts.min_rows` for the wide table. Its segments have 40 rows, and none may skip the checks as `low_sample`."""
SEGMENTS_TITLE = f"{len(SEGMENT_COLUMNS)} segment columns of {SEGMENT_CARDINALITY} values"


def measure_score(runner: Runner, title: str, table: TableSpec, name: str = "plain", **settings: object) -> ResultRow:
    """Measure `drift-spark score` on `table`, scaled by `--scale`. `name` must be unique to `settings`."""
    table = table.scale_rows(runner.scale)
    monitor = build_monitor_spec(runner, table, name, **settings)
    measurement = runner.score_table(monitor, table).measurement
    return ResultRow(title, str(table), measurement, f"{measurement.python_cpu_seconds:.1f} s of Python CPU")


def compare_row_counts(runner: Runner) -> Iterator[ResultRow]:
    """Compare a table with one that has ten times the rows."""
    for table in (MEDIUM, LARGE):
        yield measure_score(runner, "score", table)


def compare_feature_counts(runner: Runner) -> Iterator[ResultRow]:
    """Compare a table with one that has ten times the features."""
    for table in FEATURE_COUNT_VARIANTS:
        yield measure_score(runner, "score", table)


def compare_window_counts(runner: Runner) -> Iterator[ResultRow]:
    """Compare a table with one that has ten times the windows and the same number of rows."""
    for table in (MEDIUM, MANY_WINDOWS):
        yield measure_score(runner, "score", table)


def measure_segment_overhead(runner: Runner) -> Iterator[ResultRow]:
    """Compare two segment columns with none."""
    yield measure_score(runner, "No segments", LARGE)
    yield measure_score(runner, SEGMENTS_TITLE, LARGE, "segments", segments=SEGMENT_COLUMNS)


def compare_table_shapes(runner: Runner) -> Iterator[ResultRow]:
    """Measure a mostly categorical table, and one with up to a million categories in a feature."""
    for table in (MEDIUM, *SHAPE_VARIANTS):
        yield measure_score(runner, table.shape.name, table)


def measure_wide_table(runner: Runner) -> Iterator[ResultRow]:
    """Measure 1,000 features in 365 windows, and then only the driver's statistics and checks."""
    yield measure_score(runner, "No segments", WIDE)
    table = WIDE.scale_rows(runner.scale)
    score_run = runner.score_table(build_monitor_spec(runner, table), table)
    job = Job(str(runner.create_run_directory("checks")), config_path=str(score_run.directory / CONFIG_FILE))
    report = runner.run_contender("checks", "evaluate_stored_counts", job).job_report
    measurement = Measurement(float(report["checks"]))
    yield ResultRow("Statistics and checks", str(table), measurement, f"{report['findings']} alerts")


def measure_wide_table_with_segments(runner: Runner) -> Iterator[ResultRow]:
    """Measure 1,000 features in 365 windows, with two segment columns."""
    alerts = {"min_rows": WIDE_MIN_ROWS}
    yield measure_score(runner, SEGMENTS_TITLE, WIDE, "segments", segments=SEGMENT_COLUMNS, alerts=alerts)


def measure_huge_table(runner: Runner) -> Iterator[ResultRow]:
    """Measure the default scan on 200 million rows."""
    yield measure_score(runner, "score", HUGE)
