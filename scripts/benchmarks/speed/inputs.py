"""The tables and monitors that the cases share. Table sizes are those at `--scale 1`."""

from speed.columns import HUNDRED_FEATURES, LONG_TAILED, MOSTLY_CATEGORICAL, THOUSAND_FEATURES
from speed.data import TableSpec, build_reference_spec
from speed.runner import MonitorSpec, Runner

LARGE = TableSpec(20_000_000)
HUGE = TableSpec(200_000_000, copy_count=10)
MEDIUM = TableSpec(2_000_000)
SMALL = TableSpec(200_000)
MANY_WINDOWS = TableSpec(MEDIUM.row_count, day_count=300)
SHAPE_VARIANTS = [TableSpec(MEDIUM.row_count, shape=shape) for shape in (MOSTLY_CATEGORICAL, LONG_TAILED)]
FEATURE_COUNT_VARIANTS = [TableSpec(SMALL.row_count, shape=shape) for shape in (HUNDRED_FEATURES, THOUSAND_FEATURES)]
WIDE = TableSpec(365 * 400, day_count=365, shape=THOUSAND_FEATURES)
LARGE_REFERENCE = build_reference_spec(5_000_000)
REFERENCE_ROWS_BY_SHAPE = {HUNDRED_FEATURES: 60_000, THOUSAND_FEATURES: 15_000}
DEFAULT_REFERENCE_ROWS = 120_000
"""The reference size of cases that time only scoring. It has enough rows per day to calibrate each segment."""

HISTORY = TableSpec(362 * 1_000, day_count=362)
DAILY_ROWS = 100_000
LOOKBACK_DAYS = 3


def build_monitor_spec(runner: Runner, table: TableSpec, name: str = "plain", **settings: object) -> MonitorSpec:
    """Build a monitor with a small reference of the table's shape. `name` must be unique to `settings`."""
    row_count = REFERENCE_ROWS_BY_SHAPE.get(table.shape, DEFAULT_REFERENCE_ROWS)
    reference = build_reference_spec(row_count, table.shape).scale_rows(runner.scale)
    return MonitorSpec(f"{name}-{table.shape.name}", reference, settings)


def build_daily_specs(scale: float) -> tuple[TableSpec, TableSpec, TableSpec]:
    """Return the tables of the daily case: the history, the lookback days and the new day.

    The history has small windows. The lookback days have the full size, because a run may recount them.
    """
    history = HISTORY.scale_rows(scale)
    lookback = TableSpec(DAILY_ROWS * LOOKBACK_DAYS, LOOKBACK_DAYS, history.end_day).scale_rows(scale)
    new_day = TableSpec(lookback.row_count // LOOKBACK_DAYS, 1, lookback.end_day)
    return history, lookback, new_day


def generate_inputs(runner: Runner) -> None:
    """Generate the shared tables and their references, so that no case has to on first use."""
    unscaled_tables = (LARGE, MEDIUM, SMALL, MANY_WINDOWS, *SHAPE_VARIANTS, *FEATURE_COUNT_VARIANTS, WIDE)
    tables = [table.scale_rows(runner.scale) for table in unscaled_tables]
    references = [LARGE_REFERENCE.scale_rows(runner.scale)]
    references += [build_monitor_spec(runner, table).reference for table in tables]
    for table in (*tables, *references, *build_daily_specs(runner.scale)):
        runner.data.ensure_parquet(table)
    runner.data.ensure_csv(MEDIUM.scale_rows(runner.scale))
    runner.data.ensure_delta(MEDIUM.scale_rows(runner.scale))
