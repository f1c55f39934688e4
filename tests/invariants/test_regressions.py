"""Short histories that once violated an invariant. `replay_history` applies the oracle to each run."""

from dataclasses import replace

import pytest

from tests.invariants.history import (
    Accept,
    Acknowledge,
    AddDays,
    ChangeSetting,
    DelayRows,
    DeployVersion,
    EndFault,
    Fault,
    Mute,
    NewBaseline,
    RewriteDay,
    Run,
    StartFault,
    Table,
)
from tests.invariants.simulation import replay_history

TABLE = Table(row_count=500, reference_days=21)


def list_pages(simulation):
    return [page.subject.name for page in simulation.oracle.pager.announcements]


def test_backfill_excludes_windows_without_the_column_as_daily_runs_do():
    fault = Fault("drop_column", feature="amount")
    replay_history(TABLE, StartFault(fault), AddDays(2), EndFault(fault), AddDays(1), Run(compare_backfill=True))


def test_repeated_value_with_close_neighbours_pages_once():
    fault = Fault("constant", 0.7, "amount")
    simulation = replay_history(Table(row_count=2000, reference_days=21), StartFault(fault), AddDays(12), Run())
    assert list_pages(simulation) == ["amount"]


def test_few_normal_rows_do_not_end_a_break():
    simulation = replay_history(
        Table(seed=4465, weekend=(0.2, 0.01)),
        *(StartFault(Fault("constant", 0.7, "balance")), AddDays(3)),
        *(StartFault(Fault("loss", 0.3)), AddDays(4), Run()),
    )
    assert [page.subject.name for page in simulation.oracle.pager.open_pages.values()] == ["balance"]


def test_collapsed_row_count_opens_no_second_incident():
    table = Table(seed=13, weekend=(0.2, 0.01), noise=0.1, reference_days=21)
    simulation = replay_history(table, StartFault(Fault("fade", 0.15)), AddDays(24), Run())
    assert list_pages(simulation) == ["rows"]


def test_incidents_stay_separate_when_a_new_baseline_finds_their_faults_together():
    simulation = replay_history(
        TABLE,
        *(StartFault(Fault("null", 0.7, "amount")), AddDays(3)),
        *(StartFault(Fault("null", 0.7, "balance")), AddDays(1), Run()),
        *(NewBaseline("original"), AddDays(3), Run()),
    )
    assert sorted(list_pages(simulation)) == ["amount", "balance"]
    assert len(simulation.oracle.pager.open_pages) == 2


@pytest.mark.parametrize("actions", [[], [Acknowledge()]])
def test_growth_pages_after_a_crash_between_a_page_and_its_record(actions):
    fault = Fault("null", 0.12, "amount")
    simulation = replay_history(
        TABLE,
        *(StartFault(fault), AddDays(1), Run("crash", write_count=3), *actions),
        *(StartFault(Fault("null", 1.0, "amount")), AddDays(1), Run()),
        *(EndFault(fault), AddDays(1), Run()),
    )
    assert list_pages(simulation) == ["amount", "amount"]
    assert simulation.oracle.pager.open_pages == {}


def test_alert_of_another_kind_does_not_raise_the_level_from_which_a_fault_grows():
    table = Table(seed=7668, weekend=(0.2, 0.01), reference_days=21)
    simulation = replay_history(
        table,
        *(StartFault(Fault("loss", 0.3)), StartFault(Fault("scale_up", 0.12, "balance")), AddDays(21), Run()),
        *(EndFault(Fault("loss")), StartFault(Fault("scale_up", 0.4, "balance")), AddDays(4), Run()),
    )
    assert list_pages(simulation) == ["balance", "balance"]


def test_lost_rows_page_after_a_new_baseline_on_a_training_set():
    steps = [NewBaseline("training_set"), StartFault(Fault("loss", 0.9)), AddDays(2), Run()]
    assert list_pages(replay_history(TABLE, *steps)) == ["rows"]


def test_idle_weekend_stays_normal_after_a_new_baseline_on_a_training_set():
    table = Table(weekend=(0.2, 0.01), reference_days=21)
    assert replay_history(table, NewBaseline("training_set"), AddDays(8), Run()).oracle.chat.events == []


def test_labels_that_stop_before_the_reference_has_all_of_its_own_raise_an_alert():
    table = Table(row_count=500, reference_days=21, label_lag=2)
    simulation = replay_history(table, StartFault(Fault("labels_stop")), AddDays(21), Run())
    assert [event.subject.name for event in simulation.oracle.chat.events] == ["labels"]


def test_values_far_beyond_a_heavy_tail_page_in_a_small_table():
    table = Table(seed=5405, row_count=500, weekend=(0.2, 0.01))
    simulation = replay_history(table, AddDays(10), StartFault(Fault("scale_up", 0.12, "amount")), AddDays(1), Run())
    assert list_pages(simulation) == ["amount"]


def test_page_for_a_change_of_mix_names_the_rows_that_were_lost_with_it():
    steps = [DelayRows(0.7), StartFault(Fault("constant", 0.7, "channel")), AddDays(3), Run()]
    (page,) = replay_history(TABLE, *steps).oracle.pager.announcements
    assert page.names == {"channel", "rows"}


def test_new_windows_continue_the_stored_findings_of_recounted_ones():
    simulation = replay_history(
        Table(seed=484, weekend=(0.7, 0.5), noise=0.1),
        *(AddDays(1), StartFault(Fault("loss", 0.9)), AddDays(4), Run()),
        *(StartFault(Fault("scale_down", 0.7, "amount")), AddDays(4), Run()),
        *(RewriteDay(), StartFault(Fault("fade", 0.04)), AddDays(6), Run("crash", write_count=3)),
        *(Accept(1), AddDays(3), Run()),
    )
    assert "amount" in {page.subject.name for page in simulation.oracle.pager.open_pages.values()}


def test_decline_is_detected_when_the_reference_ends_with_four_outlier_days():
    table = Table(seed=729, weekend=(0.2, 0.01), reference_days=21)
    simulation = replay_history(
        table,
        *(StartFault(Fault("loss", 0.7)), AddDays(4), Run(), NewBaseline("recent")),
        *(EndFault(Fault("loss")), AddDays(1), StartFault(Fault("fade", 0.15)), AddDays(6), Run()),
    )
    assert simulation.oracle.statistics["premise 4: fading rows"] == 1


def test_stuck_value_that_still_holds_most_rows_has_not_recovered():
    simulation = replay_history(
        TABLE,
        *(StartFault(Fault("constant", 1.0, "channel")), AddDays(1), Run()),
        *(StartFault(Fault("constant", 0.7, "channel")), AddDays(2), Run()),
    )
    assert [event.transition for event in simulation.oracle.chat.events] == ["opened"]


def test_outlier_on_the_first_day_of_a_month_is_named():
    table = Table(
        row_count=500, reference_days=35, bad_days=(31,), reference_faults=(Fault("constant", 1.0, "amount"),)
    )
    assert replay_history(table).oracle.statistics["premise 5: bad day in a reference"] == 1


def test_fault_that_ends_during_a_long_outage_of_the_pager_still_pages():
    fault = Fault("loss", 0.9)
    steps = [StartFault(fault), AddDays(1), Run("pager_down"), EndFault(fault), AddDays(4), Run()]
    assert list_pages(replay_history(TABLE, *steps)) == ["rows"]


def test_smaller_fault_without_a_break_is_no_precedent_for_a_severe_one():
    simulation = replay_history(
        TABLE,
        *(NewBaseline("training_set"), ChangeSetting("psi", 1)),
        *(StartFault(Fault("scale_down", 0.4, "amount")), AddDays(7), Run(), Acknowledge()),
        *(StartFault(Fault("scale_down", 0.7, "amount")), AddDays(2), Run()),
    )
    assert simulation.oracle.pager.announcements[-1].run_index == 1


@pytest.mark.parametrize("earlier_steps", [[], [AddDays(1), Run()]])
def test_ended_fault_pages_days_after_a_crash_before_its_notification(earlier_steps):
    fault = Fault("null", 1.0, "amount")
    simulation = replay_history(
        TABLE,
        *earlier_steps,
        *(StartFault(fault), AddDays(1), EndFault(fault), AddDays(1), Run("crash", write_count=2)),
        *(AddDays(5), Run()),
    )
    assert list_pages(simulation) == ["amount"]


def test_long_outage_does_not_delay_the_page_for_the_next_one():
    fault = Fault("loss")
    simulation = replay_history(
        TABLE,
        *(StartFault(fault), AddDays(15), EndFault(fault), AddDays(8), Run()),
        *(StartFault(fault), AddDays(2), Run()),
    )
    assert [page.subject.name for page in simulation.oracle.pager.open_pages.values()] == ["rows"]


def test_drift_does_not_recover_while_a_break_replaces_its_alerts():
    simulation = replay_history(
        TABLE,
        *(NewBaseline("training_set"), ChangeSetting("psi", 1)),
        *(StartFault(Fault("scale_down", 0.4, "amount")), AddDays(7), Run()),
        *(StartFault(Fault("scale_down", 0.7, "amount")), AddDays(16), Run()),
    )
    assert len(simulation.oracle.chat.open_incidents) == 2
    simulation.apply_step(EndFault(Fault("scale_down", 0.7, "amount")))
    simulation.apply_step(AddDays(16))
    simulation.apply_step(Run())
    assert simulation.oracle.chat.open_incidents == {}


def test_low_sunday_stays_normal_when_the_previous_one_was_in_a_break():
    reference_faults = (Fault("loss", 0.9),)
    table = Table(
        6736, 500, (0.7, 0.5), noise=0.1, reference_days=21, bad_days=(13, 14), reference_faults=reference_faults
    )
    fault = Fault("loss")
    simulation = replay_history(table, AddDays(1), StartFault(fault), AddDays(5), EndFault(fault), AddDays(8), Run())
    assert list_pages(simulation) == ["rows"]


def test_one_empty_reference_day_does_not_make_its_weekday_idle():
    table = Table(4817, 500, (0, 0), reference_days=21, bad_days=(8, 9, 10), reference_faults=(Fault("loss"),))
    simulation = replay_history(table, AddDays(1), Run(), StartFault(Fault("loss")), AddDays(1), Run())
    assert len(simulation.oracle.pager.open_pages) == 1


def test_backfill_equals_daily_runs_when_an_older_break_ends_after_an_acceptance():
    replay_history(
        TABLE,
        *(StartFault(Fault("scale_down", 1.0, "balance")), AddDays(7), Run()),
        *(StartFault(Fault("scale_up", 0.4, "balance")), AddDays(2), Run()),
        *(Accept(), AddDays(2), Run(compare_backfill=True)),
    )


def test_fault_that_fills_half_of_a_reference_pages_when_it_becomes_severe():
    simulation = replay_history(
        TABLE,
        *(StartFault(Fault("scale_down", 0.4, "balance")), AddDays(10), Run(), NewBaseline("recent")),
        *(StartFault(Fault("scale_down", 0.7, "balance")), AddDays(1), Run()),
    )
    assert list_pages(simulation) == ["balance", "balance"]


@pytest.mark.parametrize(
    ("table", "steps"),
    [
        pytest.param(Table(5625, weekend=(0, 0), reference_days=21), [AddDays(7)], id="empty weekends"),
        pytest.param(TABLE, [StartFault(Fault("loss", 0.95)), AddDays(17), EndFault(Fault("loss"))], id="small days"),
    ],
)
def test_outliers_are_named_among_days_with_few_rows(table, steps):
    fault = Fault("scale_down", 0.7, "balance")
    simulation = replay_history(table, *steps, StartFault(fault), AddDays(4), NewBaseline("recent"))
    assert simulation.oracle.statistics["premise 5: bad day in a reference"] == 4


@pytest.mark.parametrize(
    ("table", "first_day_count", "second_day_count"),
    [
        pytest.param(Table(5534, 500, (0.2, 0.01)), 26, 1, id="on a Saturday"),
        pytest.param(Table(6518, weekend=(0.2, 0.01), trend=0.005), 6, 2, id="after a tiny Sunday"),
    ],
)
def test_loss_of_most_rows_pages_after_one_that_was_too_small_to_alert(table, first_day_count, second_day_count):
    simulation = replay_history(
        table,
        *(StartFault(Fault("loss", 0.3)), AddDays(first_day_count)),
        *(StartFault(Fault("loss", 0.7)), AddDays(second_day_count), Run()),
    )
    assert list_pages(simulation) == ["rows"]
    assert [event.subject.name for event in simulation.oracle.chat.events] == ["rows"]


def test_standing_loss_in_a_segment_opens_no_incident_for_the_table():
    table = Table(9434, 2000, (0.7, 0.5), trend=-0.002, noise=0.1, has_regions=True)
    simulation = replay_history(table, AddDays(3), StartFault(Fault("loss", 0.7, segment="north")), AddDays(42), Run())
    assert len(simulation.oracle.chat.events) == 1


def test_fault_that_began_before_an_expired_mute_pages_in_a_backfill():
    fault = Fault("null", 1.0, "amount")
    steps = [StartFault(fault), AddDays(1), Mute(5), AddDays(3), EndFault(fault), AddDays(4), Run()]
    assert list_pages(replay_history(TABLE, *steps)) == ["amount"]


def test_pause_between_runs_does_not_delay_the_alert_on_stopped_labels():
    table = Table(row_count=500, reference_days=21, label_lag=2)
    steps = [AddDays(1), Run(), AddDays(14), Run(), StartFault(Fault("labels_stop")), AddDays(21), Run()]
    assert replay_history(table, *steps).oracle.statistics["premise 4: stopped labels"] == 1


def test_stopped_labels_outlast_a_new_baseline_on_a_training_set():
    simulation = replay_history(
        Table(row_count=500, reference_days=21, label_lag=0),
        *(StartFault(Fault("labels_stop")), AddDays(21), Run()),
        *(NewBaseline("training_set"), AddDays(1), Run()),
    )
    assert [event.transition for event in simulation.oracle.chat.events] == ["opened"]


def test_slice_does_not_depend_on_the_run_that_found_the_onset():
    table = Table(row_count=500, has_regions=True, reference_days=21)
    replay_history(table, StartFault(Fault("null", 1.0, "amount", "north")), AddDays(2), Run(compare_backfill=True))


def test_day_that_lost_rows_alerts_after_a_crash_has_moved_the_lookback():
    steps = [AddDays(1), Run(), RewriteDay(0.3), AddDays(4), Run("crash", write_count=1), Run()]
    assert list_pages(replay_history(TABLE, *steps)) == ["not_restated"]


def test_loss_in_a_segment_pages_soon_after_a_loss_in_the_table():
    simulation = replay_history(
        Table(row_count=500, has_regions=True, reference_days=21),
        *(StartFault(Fault("loss", 0.7)), AddDays(9), EndFault(Fault("loss")), AddDays(1), Run()),
        *(StartFault(Fault("loss", 0.7, segment="north")), AddDays(1), Run()),
    )
    assert list_pages(simulation) == ["rows", "rows"]


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        (Table(7, 500, has_erratic_nulls=True, reference_days=21), Fault("null", 0.7, "balance")),
        (Table(7, 500, (0, 0), label_lag=7, reference_days=21), Fault("model")),
    ],
)
def test_severe_reference_days_are_named_among_erratic_or_few_days(table, fault):
    simulation = replay_history(replace(table, bad_days=(1, 2, 3), reference_faults=(fault,)))
    assert simulation.oracle.statistics["premise 5: bad day in a reference"] == 3


def test_drift_that_grows_is_announced_whatever_its_diagnosis():
    simulation = replay_history(
        TABLE,
        *(NewBaseline("training_set"), StartFault(Fault("scale_down", 0.12, "amount")), AddDays(4), Run()),
        *(StartFault(Fault("scale_down", 0.4, "amount")), AddDays(1), Run()),
    )
    assert [event.transition for event in simulation.oracle.chat.events] == ["opened", "worse"]


def test_empty_day_pages_during_an_acknowledged_loss():
    simulation = replay_history(
        TABLE,
        *(StartFault(Fault("loss", 0.7)), AddDays(2), Run(), Acknowledge()),
        *(StartFault(Fault("loss")), AddDays(1), StartFault(Fault("loss", 0.7)), AddDays(1), Run()),
    )
    assert list_pages(simulation) == ["rows", "rows"]


def test_failed_version_with_half_of_the_rows_does_not_cover_its_successor():
    simulation = replay_history(
        Table(reference_days=21, label_lag=0, has_versions=True),
        *(DeployVersion(0.5), StartFault(Fault("model", segment="v2")), AddDays(1), Run()),
        *(DeployVersion(0.5), StartFault(Fault("model", segment="v3")), AddDays(1), Run()),
    )
    assert list_pages(simulation) == ["model", "model"]


def test_severe_fault_in_a_segment_pages_after_the_tables_has_become_milder():
    simulation = replay_history(
        Table(row_count=500, reference_days=21, has_regions=True),
        *(StartFault(Fault("null", 1.0, "amount")), AddDays(1)),
        *(StartFault(Fault("null", 0.4, "amount")), AddDays(1), Run()),
        *(StartFault(Fault("null", 1.0, "amount", "north")), AddDays(1), Run()),
    )
    assert list_pages(simulation) == ["amount", "amount"]


def test_only_reference_days_with_values_are_not_excluded():
    fault = Fault("null", 1.0, "amount")
    simulation = replay_history(
        TABLE,
        *(StartFault(fault), AddDays(19), Run(), NewBaseline("recent")),
        *(EndFault(fault), StartFault(Fault("scale_up", 1.0, "amount")), AddDays(1), Run()),
    )
    assert simulation.oracle.pager.announcements[-1].run_index == 1


def test_model_that_fails_again_in_a_segment_pages_after_a_milder_drop_in_the_table():
    fault = Fault("model", segment="north")
    simulation = replay_history(
        Table(reference_days=21, label_lag=0, has_regions=True),
        *(StartFault(fault), AddDays(1), StartFault(Fault("model", 0.25)), AddDays(1), Run()),
        *(StartFault(fault), AddDays(1), Run()),
    )
    assert list_pages(simulation) == ["model", "model"]
