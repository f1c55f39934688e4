"""A missing column's alert names the added column that has its distribution."""

import pytest

from tests.memory.daily_table import DailyTable


def score_renamed_column(transform):
    """Return the table and its monitor, after a day on which `x` is replaced by `lead_days` and `nights`."""
    table = DailyTable()
    for day in range(14):
        table.write_day(day, 1000)
    rows = table.write_day(14, 1000)
    rows = rows.assign(lead_days=transform(rows.x), nights=rows.y + 2, note="text").drop(columns="x")
    table.advance_to_day(15, hour=1)
    table.platform.write_file("day14", rows)
    table.advance_to_day(16, hour=0)
    table.create_monitor(reference_days=14).run()
    return table


def read_message(table):
    return table.read_alerts().query("kind == 'missing_column'").message.item()


def test_renamed_column_is_named_also_after_a_reevaluation():
    table = score_renamed_column(lambda x: x)
    message = read_message(table)
    assert message.startswith("Column 'x' is gone. The new column 'lead_days' has its distribution (PSI 0.0")

    table.create_monitor(reference_days=14, alerts={"psi": 0.2}).run()

    assert read_message(table) == message
    assert table.read_alerts().query("kind == 'missing_column'").evidence.item()[0]["threshold"] == pytest.approx(0.2)


def test_added_column_with_another_distribution_is_not_named():
    assert read_message(score_renamed_column(lambda x: 3 * x)) == "Column 'x' is gone."
