"""An outage is first a `stale` alert, and then a `gap` when later rows arrive. It is one incident."""

from tests.invariants.channels import NOTIFY, Chat, Pager, record_messages
from tests.memory.daily_table import DailyTable


def test_outage_is_announced_once_and_ends_as_recovered():
    table = DailyTable()
    monitor = table.create_monitor(reference_days=14, notify=NOTIFY)
    pager = Pager()
    for day in range(18):
        table.write_day(day, 0 if day == 16 else 400)
        if day >= 15:
            with record_messages(day, pager, Chat()):
                monitor.run()
    assert [event.run_index for event in pager.announcements] == [16]
    assert not pager.open_pages
    assert table.list_alerts() == [(16, "gap", "critical")]
    assert table.platform.read_table("incidents").end_reason.tolist() == ["recovered"]
