"""A monitor on a Delta source restates the windows whose rows change after they were scored."""

import shutil

from deltalake import DeltaTable, write_deltalake

from tests.stores import ROWS_PER_DAY, create_test_monitor, generate_day_rows, generate_days, get_day_start


def test_a_day_updated_after_nine_days_and_rows_ten_days_late_are_restated(spark, scored):
    source_path = scored / "data"
    shutil.rmtree(source_path)
    rows = generate_days(10, 22)
    write_deltalake(source_path, rows.assign(day_number=rows.ts.dt.day - 1), partition_by=["day_number"])
    create_test_monitor(spark, scored, today=22).run()

    DeltaTable(source_path).update({"x": "x + 0.001"}, predicate="day_number = 13")
    DeltaTable(source_path).update({"colour": "'red'"}, predicate="day_number = 13 AND size = 1")
    late_rows = generate_day_rows(12, n=3000, seed=1).assign(day_number=12)
    write_deltalake(source_path, late_rows, mode="append")
    summary = create_test_monitor(spark, scored, today=22).run()
    assert {get_day_start(12).timestamp(), get_day_start(13).timestamp()} <= summary.windows_written
    assert summary.rows_counted == 2 * ROWS_PER_DAY + len(late_rows)
